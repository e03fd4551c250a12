"""The folder of results: tables, labels and outlines that agree, and never over someone's work."""

import csv
import json
import os
from contextlib import contextmanager, nullcontext
from unittest.mock import patch

import numpy as np
import pytest
import tifffile
from helpers import contents

from livetrain import BadInput
from livetrain._io.classes import LabelClass
from livetrain._io.opening import open_images
from livetrain._io.stack import Stack
from livetrain._jobs import Labelled, MeasureSettings, ResultPlaces, write_results
from livetrain._measuring import masks

CHECKSUMS = ".livetrain-checksums"
LABELS = np.zeros((8, 9), np.uint16)
LABELS[1, 1], LABELS[3:6, 2:6], LABELS[7, :3] = 1, 300, 7


def file(name, labels=LABELS, axes="YX", spacing=None):
    image = Stack(name, np.full(labels.shape, -2.5), axes, spacing or {}, "µm" if spacing else None)
    return name, lambda: nullcontext([Labelled(name, image, labels)])


def write(files, out, progress=float, inputs=(), **settings):
    settings = MeasureSettings(**{"outlines": "geojson"} | settings)
    return write_results(files, out, settings, progress, with_labels=True, inputs=inputs)[:2]


def cells_of(path, *names):
    with path.open(encoding="utf-8-sig", newline="") as table:
        return [tuple(row[name] for name in names) for row in csv.DictReader(table)]


def stained(name, names, shades):
    pixels = np.multiply.outer(shades, np.ones((2, *LABELS.shape)))
    image = Stack(name, pixels, "CTYX", channel_names=names)
    return name, lambda: nullcontext([Labelled(name, image, np.stack([LABELS] * 2))])


def test_a_number_is_one_stain_in_all_rows(tmp_path):
    files = [
        stained("a", ("DAPI", "GFP"), [1, 2]),
        stained("b", ("gfp", "=Cy5", "DAPI"), [2, 3, 1]),
        stained("c", (), [4, 5]),
        stained("d", ("", "GFP", "GFP"), [4, 2, 6]),
    ]
    assert "no name" in write(files, tmp_path)[1][0]
    names = ["DAPI", "GFP", "'=Cy5", "", "", "GFP"]
    assert cells_of(tmp_path / "channels.csv", "channel", "name") == [
        *zip("123456", names, strict=True)
    ]
    for table, kind, pixels in [
        ("objects", "max", 1),
        ("frames", "total", 16),
        ("images", "total", 32),
    ]:
        for n in range(1, 7):
            found = set(cells_of(tmp_path / f"{table}.csv", f"{kind}_intensity_{n}"))
            assert found == {("",), (str(n * pixels),)}


@pytest.mark.parametrize(
    ("start", "names", "expected"),
    [
        (0, {1: "A", 2: "B"}, ("0.75", "0.25")),
        (0, {0: "Glass", 1: "A", 2: "B"}, ("0.75", "0.25")),
        (1, {1: "Background", 2: "A", 3: "B"}, ("0.75", "0.25")),
        (1, {1: "Stroma", 2: "A", 3: "B"}, ("", "0.25")),
    ],
)
def test_the_share_of_classes_leaves_out_the_background(tmp_path, start, names, expected):
    classes = tuple(LabelClass(value, name, "#000000") for value, name in names.items())
    write(
        [file("a", np.uint8([[0, 1], [2, 2]]) + start)], tmp_path, as_objects=False, classes=classes
    )
    assert cells_of(tmp_path / "images.csv", "area_fraction", "area_fraction_A") == [expected]


def test_an_unusual_image_says_why_in_its_row(tmp_path):
    odd = Labelled("b", Stack.of(LABELS, 2), LABELS, "is dim")
    write([file("a"), ("b", lambda: nullcontext([odd]))], tmp_path)
    assert cells_of(tmp_path / "images.csv", "image", "unusual") == [("a", ""), ("b", "is dim")]


def test_labels_table_and_outlines_agree_and_mirror_subfolders(tmp_path):
    files = [file("day 1/a.png", spacing={"Y": 0.5, "X": 0.5}), file("empty.tif", 0 * LABELS)]
    assert write(files, tmp_path, min_size=0.5, drop_edge=True) == ([], [])
    rows = cells_of(tmp_path / "objects.csv", "image", "label", "area", "unit")
    assert rows == [("day 1/a.png", "300", "3", "µm")]
    rows = cells_of(tmp_path / "images.csv", "image", "count", "total_area", "mean_area")
    assert rows == [("day 1/a.png", "1", "3", "3"), ("empty.tif", "0", "0", "")]
    (written,) = open_images(tmp_path / "labels/day 1/a.tif")
    np.testing.assert_array_equal(written.read()[0], LABELS * (LABELS == 300))
    assert (written.spacing["X"], written.unit) == (0.5, "µm")
    (feature,) = json.loads((tmp_path / "day 1/a.geojson").read_text())["features"]
    assert feature["properties"]["name"] == "300"


def test_a_spreadsheet_gets_accents_text_and_numbers(tmp_path):
    names = ["=1+1.tif", "+a.tif", "-a.tif", "@a.tif", 'é, "µ".tif']
    classes = LabelClass(7, "=A1", "#000000"), LabelClass(9, "absent", "#000000")
    write([*map(file, names)], tmp_path, as_objects=False, classes=classes)
    rows = cells_of(tmp_path / "images.csv", "image", "total_area_=A1", "total_area_absent")
    assert rows == [(f"'{name}", "3", "0") for name in names[:4]] + [(names[4], "3", "0")]
    assert cells_of(tmp_path / "objects.csv", "class", "mean_intensity_1")[1] == ("'=A1", "-2.5")
    assert (tmp_path / "objects.csv").read_bytes().startswith(b"\xef\xbb\xbfimage,label,")


def test_planes_volumes_and_time_series_share_the_tables(tmp_path):
    stack = np.stack([LABELS, 0 * LABELS, LABELS])
    write([file("a.tif"), file("b.tif", stack, "ZYX"), file("c.tif", stack, "TYX")], tmp_path)
    rows = cells_of(tmp_path / "images.csv", "frames", "count", "total_area", "total_volume")
    assert rows == [("", "3", "16", ""), ("", "3", "", "32"), ("3", "6", "32", "")]
    assert cells_of(tmp_path / "frames.csv", "frame", "count") == [*zip("012", "303", strict=True)]
    np.testing.assert_array_equal(tifffile.imread(tmp_path / "labels/c.tif"), stack)
    write([file("a.tif")], tmp_path)
    assert not (tmp_path / "frames.csv").exists()


def test_series_are_read_one_at_a_time(tmp_path):
    def series():
        for number in (1, 2, 3):
            labels = LABELS * number
            yield Labelled("a.lif", Stack.of(LABELS, 2), labels)
            labels[:] = 0  # as a prediction is gone after its block

    told = []
    assert write([("a.lif", lambda: nullcontext(series()))], tmp_path, told.append) == ([], [])
    assert cells_of(tmp_path / "images.csv", "series", "count") == [*zip("123", "333", strict=True)]
    assert [each.read().max() for each in open_images(tmp_path / "labels/a.tif")] == [300, 600, 900]
    assert len(list(tmp_path.glob("a_series[123].geojson"))) == 3
    assert (told, told[-1]) == (sorted(told), 1)


def test_a_failing_file_leaves_nothing_and_the_others_go_on(tmp_path):
    @contextmanager
    def second_series_fails():
        image = Stack.of(LABELS, 2)
        yield [Labelled("bad", image, LABELS), Labelled("bad", image, LABELS[1:])]

    files = [("bad.tif", second_series_fails), *map(file, ["a.tif", "b.tif", "B.png", "../c.tif"])]
    problems, _ = write(files, tmp_path)
    causes = "shapes differ", "share one result", "share one result", "would lie outside"
    assert all(cause in problem for cause, problem in zip(causes, problems, strict=True))
    assert cells_of(tmp_path / "images.csv", "image") == [("a.tif",)]
    assert {path.stem for path in tmp_path.rglob("*.*")} == {
        "a",
        "objects",
        "results",
        "channels",
        "images",
        CHECKSUMS,
    }
    before = contents(tmp_path)
    write(files[:1], tmp_path)
    assert contents(tmp_path) == before


def test_cancelling_keeps_the_earlier_results(tmp_path):
    write([file("a.tif")], tmp_path)
    before = contents(tmp_path)
    with pytest.raises(ZeroDivisionError):
        write([file("a.tif")], tmp_path, lambda done: done > 0.5 and 1 / 0, min_size=2)
    assert contents(tmp_path) == before


@pytest.mark.parametrize("name", ["a.geojson", "labels/a.tif"])
def test_an_edited_file_is_kept_and_the_others_are_replaced(name, tmp_path):
    write(files := [file("a.tif"), file("b.tif")], tmp_path)
    (tmp_path / name).write_text("mine")
    (problem,), _ = write(files, tmp_path, min_size=2)
    assert (str(tmp_path / name) in problem, (tmp_path / name).read_text()) == (True, "mine")
    assert cells_of(tmp_path / "images.csv", "count") == [("2",), ("2",)]
    assert len(json.loads((tmp_path / "b.geojson").read_text())["features"]) == 2


def test_an_edited_table_is_refused_before_the_work(tmp_path):
    write([file("a.tif")], tmp_path)
    with (tmp_path / "objects.csv").open("a") as table:
        table.write("my note\n")
    before = contents(tmp_path)
    with pytest.raises(BadInput, match=r"objects\.csv, which has been edited"):
        write([file("a.tif")], tmp_path, min_size=2)
    assert contents(tmp_path) == before


def test_labels_that_are_read_are_not_replaced(tmp_path):
    write([file("a.tif")], tmp_path)
    with pytest.raises(BadInput, match="overwrite the data"):
        write([file("a.tif")], tmp_path, inputs=[tmp_path / "labels"], min_size=2)


def test_what_cannot_be_measured_is_noted(tmp_path, monkeypatch):
    monkeypatch.setattr(masks, "MAX_MASK", 10)
    files = [file("a.tif", np.stack([LABELS] * 2), "ZYX", {"Y": 2, "X": 2})]
    _, (calibration, shapes) = write(files, tmp_path)
    assert ("calibrated along Z" in calibration, "too large" in shapes) == (True, True)
    rows = cells_of(tmp_path / "objects.csv", "volume", "unit", "sphericity")
    assert (rows[-1], rows[0][2] != "") == (("24", "pixel", ""), True)


def test_checking_where_results_go_is_linear_in_the_number_of_images(tmp_path):
    def looks_at_the_disk(count):
        (folder := tmp_path / str(count) / "day 1").mkdir(parents=True)
        files = [folder / f"{number}.tif" for number in range(count)]
        for file in files:
            file.touch()
        with patch("os.stat", wraps=os.stat) as stat:
            places = ResultPlaces(folder.parent, [file.name for file in files], files)
            for file in files:
                places.tiff("labels", file.name, Stack(str(file), np.eye(2), "YX"))
                places.outlines(file.name, ".zip")
        return stat.call_count

    assert looks_at_the_disk(40) < 4.5 * looks_at_the_disk(10)
