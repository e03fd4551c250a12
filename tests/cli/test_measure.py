"""``livetrain measure``."""

import csv
from pathlib import Path

import numpy as np
import pytest
import tifffile
from helpers import cells, contents, script
from PIL import Image

from livetrain._io.classes import LabelClass, Prediction
from livetrain._io.stack import Stack
from livetrain._io.writing import write_tiff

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


def predicted(name, labels, *said):
    Path(path := f"masks/{name}.tif").unlink()
    prediction = Prediction(*said) if said else None
    write_tiff(Path(path), [(Stack.of(labels, 2), labels)], prediction=prediction)


@pytest.mark.parametrize(("task", "other"), [("semantic", "instance"), ("instance", "semantic")])
def test_a_prediction_says_what_it_holds(livetrain, task, other):
    livetrain("train", "images", "masks", "--task", task, "--run", "run", "--epochs", 0)
    livetrain("predict", "run", "images", "--out", "found")
    status, printed, _ = livetrain("measure", "images", "found", "--out", "out")
    assert (status, "the classes in" in printed) == (0, task == "semantic")
    status, _, errors = livetrain("measure", "images", "found", "--out", "out", "--task", other)
    assert (status, f"give --task {task}" in errors) == (2, True)


def test_predicted_classes_bring_their_names_and_do_not_mix(livetrain):
    ids, classes = (
        cells(gap=4)[1],
        (LabelClass(1, "Background", "#000000"), LabelClass(2, "Zelle ä", "#ff0000")),
    )
    for name in "ab":
        predicted(name, np.uint8(ids > 0) + 1, "classes", classes)
    assert livetrain(*MEASURE)[0] == 0
    assert [row["class"] for row in rows("out/objects.csv")] == ["Background", "Zelle ä"] * 2
    assert float(rows("out/images.csv")[0]["area_fraction"]) == pytest.approx((ids > 0).mean())
    assert livetrain(*MEASURE, "--background", 1, "--task", "instance")[0] == 0
    assert int(rows("out/images.csv")[0]["count"]) == ids.max()
    predicted("b", np.uint8(ids > 0), "classes", (LabelClass(1, "Cell", "#000000"),))
    assert "from one model" in livetrain(*MEASURE)[2]
    predicted("b", np.uint16(ids), "objects")
    assert "each kind by itself" in livetrain(*MEASURE)[2]


@pytest.mark.parametrize("said", [(), ("objects",)])
def test_a_predicted_sheet_is_one_object(livetrain, said):
    for name in "ab":
        predicted(name, np.uint8(cells(gap=4)[1] == 0), *said)
    assert livetrain(*MEASURE)[0] == 0
    assert [row["count"] for row in rows("out/images.csv")] == ["1", "1"]


def test_other_labels_go_by_their_look(livetrain):
    def outcome(labels, save=lambda name, x: tifffile.imwrite(f"masks/{name}.tif", x)):
        for name in "ab":
            save(name, np.uint8(labels))
        status, printed, errors = livetrain(*MEASURE)
        assert not status or "--task semantic" in errors
        return "refused" if status else "classes" if "classes" in printed else "objects"

    ids = cells(gap=4)[1]
    y, x = np.indices(ids.shape)
    assert outcome((ids > 0) * (1 + ids % 2)) == "classes"
    assert "area_fraction_2" in rows("out/images.csv")[0]
    assert outcome((ids > 0) + 1, predicted) == "classes"  # as earlier releases wrote them
    assert outcome(ids, predicted) == outcome(ids * (ids < 3)) == "objects"
    assert outcome((ids > 0) * (ids < 5) * (1 + ids % 2)) == "refused"
    assert outcome(np.digitize(-np.hypot(y - 30, x - 30), [-20, -9])) == "refused"


@pytest.mark.parametrize(
    ("shape", "metadata", "words"),
    [
        ((), {"unit": "nm"}, "areas in nm²"),
        ((), {}, "an unknown unit"),
        ((2,), {"axes": "ZYX"}, "volumes in pixels"),
    ],
)
def test_size_limits_need_one_unit(livetrain, shape, metadata, words):
    image, ids = (np.tile(each, (*shape, 1, 1)) for each in cells(gap=4))
    tifffile.imwrite("images/b.tif", image, imagej=True, resolution=(2, 2), metadata=metadata)
    tifffile.imwrite("masks/b.tif", ids)
    status, _, errors = livetrain(*MEASURE, "--max-size", 50)
    assert (status, "areas in µm²" in errors, words in errors) == (2, True, True), errors
    assert not Path("out").exists()
    assert livetrain(*MEASURE, "--drop-edge")[0] == 0


def test_it_loads_no_torch():
    script(f"""
        from livetrain._cli import app
        app({list(MEASURE)}, standalone_mode=False)
        assert "torch" not in sys.modules
    """)
    assert len(rows("out/images.csv")) == 2
