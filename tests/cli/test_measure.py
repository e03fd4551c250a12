"""``livetrain measure``."""

import csv
from pathlib import Path

import numpy as np
import pytest
import tifffile
from helpers import cells, contents, script
from PIL import Image

MEASURE = "measure", "images", "masks", "--out", "out"


@pytest.fixture(autouse=True)
def _images_and_masks(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("images").mkdir()
    Path("masks").mkdir()
    image, truth = cells(gap=4)
    calibration = {"imagej": True, "resolution": (2, 2), "metadata": {"unit": "um", "axes": "CYX"}}
    for name in "ab":
        tifffile.imwrite(f"images/{name}.tif", np.stack([image, 100 * image]), **calibration)
        tifffile.imwrite(f"masks/{name}.tif", truth)


def rows(path):
    with Path(path).open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def test_it_writes_the_tables_and_outlines_that_measure_the_same(livetrain):
    assert livetrain(*MEASURE, "--outlines", "imagej", "--class", "Nucleus")[0] == 0
    image, truth = cells(gap=4)
    first, (y, x) = rows("out/objects.csv")[0], np.nonzero(truth == 1)
    assert [first[name] for name in ("image", "label", "class", "unit")] == [
        "a.tif",
        "1",
        "Nucleus",
        "µm",
    ]
    figures = [
        float(first[name]) for name in ("area", "centroid_y", "centroid_x", "mean_intensity_2")
    ]
    assert figures == pytest.approx(
        [y.size / 4, y.mean() / 2, x.mean() / 2, 100 * image[y, x].mean()]
    )
    assert [int(row["count"]) for row in rows("out/images.csv")] == [truth.max()] * 2
    assert livetrain("measure", "images", "out", "--out", "again", "--class", "Nucleus")[0] == 0
    assert rows("again/objects.csv") == rows("out/objects.csv")


def test_binary_and_colour_masks_are_split_into_objects(livetrain):
    truth = cells(gap=4)[1]
    tifffile.imwrite("masks/a.tif", (truth > 0).astype(np.uint8) * 255)
    Path("masks/b.tif").unlink()
    palette = np.uint8([[255, 255, 255], [255, 0, 0], [0, 0, 255]])
    Image.fromarray(palette[(truth > 0) * (1 + truth % 2)]).save("masks/b.png")
    livetrain(*MEASURE)
    assert [int(row["count"]) for row in rows("out/images.csv")] == [truth.max()] * 2
    livetrain(*MEASURE, "--task", "semantic", "--class", "255=Cell#00ff00")
    found = [(row["image"], row["class"]) for row in rows("out/objects.csv")]
    assert found == [("a.tif", "Cell"), ("b.tif", "Cell"), ("b.tif", str(0xFF0000))]


def test_a_damaged_file_is_listed_and_the_rest_is_measured(livetrain):
    Path("masks/a.tif").write_bytes(b"II*\0")
    status, _, errors = livetrain(*MEASURE, "--drop-edge", "--min-size", 10, "--max-size", 99)
    assert (status, "a.tif" in errors) == (2, True)
    assert {(row["image"], row["touches_edge"]) for row in rows("out/objects.csv")} == {
        ("b.tif", "0")
    }


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--out masks --outlines imagej", "overwrite the data"),
        ("--out images/a.tif", "Cannot write"),
        ("--out out --min-size -1", "from 0 up"),
        ("--out out --task semantic --drop-edge", "Only objects are filtered"),
        ("--out out --task semantic --class Axon", "not understood"),
        ("--out out --task semantic --class 1=a --class 1=b", "twice"),
        ("--out out --class a --class b", "all of one class"),
    ],
)
def test_bad_options_are_refused_and_change_nothing(livetrain, options, message, tmp_path):
    before = contents(tmp_path)
    status, _, errors = livetrain("measure", "images", "masks", *options.split())
    assert (status, message in errors) == (2, True), errors
    assert contents(tmp_path) == before


def test_it_loads_no_torch():
    script(f"""
        from livetrain._cli import app
        app({list(MEASURE)}, standalone_mode=False)
        assert "torch" not in sys.modules
    """)
    assert len(rows("out/images.csv")) == 2
