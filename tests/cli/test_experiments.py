"""``livetrain measure`` with rings, other labels, regions, names, tracks and channels' files."""

import json
import zipfile
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import pytest
import tifffile
from cell_images import read_table
from films import drawn, film, links
from scipy import ndimage
from skimage import draw

from livetrain._io.channel_files import join_channels, likely_parts
from livetrain._io.stack import Stack
from livetrain._jobs import Beside, Labelled, MeasureSettings, write_results
from livetrain._measuring import surroundings, totals
from livetrain._measuring.conditions import fields_of
from livetrain._measuring.tracks import tracks_of

MEASURE = "measure", "images", "masks", "--out", "out", "--task", "instance"


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(name, pixels, axes=None, **metadata):
    Path(name).parent.mkdir(exist_ok=True)
    metadata["axes"] = axes or "ZYX"[-pixels.ndim :]
    tifffile.imwrite(name, pixels, imagej=True, metadata=metadata)


def column(name, table="objects"):
    return [float(row[name] or "nan") for row in read_table(Path(f"out/{table}.csv"))]


def boxes(ndim=2):
    """Two neighbours that are four pixels apart, a lone one, and a speck beside that."""
    labels = np.zeros((40, 60), np.uint16)
    labels[5:15, 5:15], labels[5:15, 19:29], labels[25:35, 40:50], labels[30, 52] = 1, 2, 7, 9
    return labels if ndim == 2 else np.pad(np.stack([labels] * 3), [(3, 3), (0, 0), (0, 0)])


@pytest.mark.parametrize("tile", [1024, 16])
@pytest.mark.parametrize("ndim", [2, 3])
def test_a_ring_overlaps_no_neighbour_not_even_one_that_is_left_out(
    livetrain, monkeypatch, ndim, tile
):
    for module in totals, surroundings:
        monkeypatch.setattr(module, "TILE", {2: (tile,) * 2, 3: (4, tile, tile)})
    labels = boxes(ndim)
    image = np.random.default_rng(0).integers(1, 999, labels.shape, np.uint16)
    write("images/a.tif", image, spacing=2, unit="um")
    write("masks/a.tif", labels)
    assert livetrain(*MEASURE, "--ring", 3, "--min-size", 10)[0] == 0
    far = np.array(
        [ndimage.distance_transform_edt(labels != x, (2, 1, 1)[-ndim:]) for x in (1, 2, 7, 9)]
    )
    rings = [(far.argmin(0) == n) & (far[n] <= 3) & (labels == 0) for n in range(3)]
    means = [image[ring].mean() for ring in rings]
    # A few pixels are as near to the speck as to its neighbour.
    assert column("ring_mean_intensity_1") == pytest.approx(means, rel=0.01)
    assert column("ring_total_intensity_1")[:2] == [image[ring].sum() for ring in rings[:2]]
    assert column("ratio_to_ring_1")[0] == pytest.approx(image[labels == 1].mean() / means[0])
    assert column("background_intensity_1", "images") == [np.median(image[far.min(0) > 3])]


@pytest.mark.parametrize("option", [("--ignore", 255), ("--region", "tissue")])
def test_rings_and_the_background_leave_out_the_pixels_that_do_not_count(livetrain, option):
    labels, is_out = boxes(), np.indices((40, 60))[0] > 15
    labels[is_out] = 255 * (option[0] == "--ignore")
    write("images/a.tif", np.uint16(200 + 4000 * is_out)), write("masks/a.tif", labels)
    write("tissue/a.tif", np.uint8(~is_out))
    assert livetrain(*MEASURE, "--ring", 3, *option)[0] == 0
    assert (column("ratio_to_ring_1"), column("background_intensity_1")) == ([1, 1], [200, 200])


def test_a_lone_thin_object_stays_whole_but_a_binary_mask_is_split(livetrain):
    neuron = np.eye(40, 60, dtype=np.uint16)
    neuron[:9, :9] = 1
    for name, labels in {"a": boxes(), "b": neuron, "c": np.uint16(boxes() > 0)}.items():
        write(f"images/{name}.tif", labels), write(f"masks/{name}.tif", labels)
    assert livetrain(*MEASURE)[0] == 0
    assert column("count", "images") == [4, 1, 4]


def test_objects_keep_their_classes_from_qupath_also_through_their_outlines(livetrain):
    def cell(left, name):
        ring = [[left, 2], [left + 5, 2], [left + 5, 7], [left, 7]]
        said = {"objectType": "cell", "classification": {"name": name}}
        return {"geometry": {"type": "Polygon", "coordinates": [ring]}, "properties": said}

    write("images/a.tif", boxes())
    Path("a.geojson").write_text(json.dumps([cell(2, "Positive"), cell(20, "Negative")]))
    for labels, out in ("a.geojson", "first"), ("first/a.geojson", "out"):
        assert livetrain("measure", "images", labels, "--out", out, "--outlines", "geojson")[0] == 0
        rows = read_table(Path(out, "objects.csv"))
        assert [(x["class"], x["pixels"]) for x in rows] == [("Positive", "25"), ("Negative", "25")]


@pytest.mark.parametrize(
    ("said", "taken", "times"),
    [
        ({"TimeIncrement": 10}, [1, 11.2, 20.9], [0, 10, 20]),
        ({"TimeIncrement": 10}, [1, 11, 81], [0, 10, 80]),
        ({"TimeIncrement": 10}, [0, 0, 0], [0, 10, 20]),
        ({}, [1, 12, 22], [0, 11, 21]),
    ],
)
def test_time_goes_by_the_clock_if_the_interval_was_not_kept(livetrain, said, taken, times):
    write("masks/a.tif", labels := np.stack([boxes()] * 3), "TYX")
    tifffile.imwrite(
        "a.ome.tif", labels, metadata=said | {"axes": "TYX", "Plane": {"DeltaT": taken}}
    )
    assert livetrain("measure", "a.ome.tif", "masks/a.tif", *MEASURE[3:])[0] == 0
    assert column("time", "frames") == times


def test_a_cell_that_comes_into_view_is_no_daughter_of_one_that_leaves(livetrain):
    labels = np.zeros((10, 96, 96), np.uint16)
    for time, frame in enumerate(labels):
        for value, centre in enumerate([(30, 84 + 2 * time), (52, 113 - 2 * time), (50, 30)], 1):
            frame[draw.disk(centre, 8, shape=frame.shape)] = value
    write("images/a.tif", labels, "TYX"), write("masks/a.tif", labels, "TYX")
    assert livetrain(*MEASURE, "--track")[0] == 0
    assert (column("tracks", "images"), column("divisions", "images")) == ([3], [0])


def test_a_rod_divides_in_a_narrow_channel(livetrain):
    labels = np.zeros((4, 90, 16), np.uint16)
    labels[:, 20:74, 3:13], labels[2:, 47:74, 3:13] = 1, 2
    write("images/a.tif", labels, "TYX"), write("masks/a.tif", labels, "TYX")
    assert livetrain(*MEASURE, "--track")[0] == 0
    assert column("parent_track")[-2:] == [1, 1]


def test_outlines_on_one_frame_of_a_film_get_a_note(livetrain):
    write("images/a.tif", np.stack([boxes()] * 3), "TYX")
    square = {"type": "Polygon", "coordinates": [[[2, 2], [7, 2], [7, 7], [2, 7]]]}
    Path("a.geojson").write_text(json.dumps(square))
    status, _, output = livetrain("measure", "images", "a.geojson", "--out", "out")
    assert (status, "only one of its 3 planes" in " ".join(output.split())) == (0, True)


def test_a_field_named_time_gets_no_unit_in_excel(livetrain):
    write("images/24h.tif", boxes()), write("masks/24h.tif", boxes())
    assert livetrain(*MEASURE, "--names", "{time}h")[0] == 0
    with zipfile.ZipFile("out/results.xlsx") as book:
        assert b"<t>time</t>" in book.read("xl/worksheets/sheet1.xml")


def test_an_object_with_no_room_around_it_has_an_empty_ring(livetrain):
    labels = np.pad(np.uint8([[2]]), 4, constant_values=1)
    write("images/a.tif", labels), write("masks/a.tif", labels)
    assert livetrain(*MEASURE, "--ring", 2, "--background", 0)[0] == 0
    assert (column("ring_area"), np.isnan(column("ring_mean_intensity_1")).all()) == ([0, 0], True)


@pytest.mark.parametrize("is_binary", [False, True])
@pytest.mark.parametrize("ndim", [2, 3])
def test_each_spot_counts_where_most_of_it_lies(livetrain, ndim, is_binary):
    spots = np.zeros_like(labels := boxes(ndim))
    plane = spots if ndim == 2 else spots[4]
    plane[6:8, 6:8], plane[10, 10], plane[12, 12:17], plane[8, 16:20], plane[0, 0] = 1, 2, 3, 4, 5
    write("images/a.tif", labels), write("masks/a.tif", labels)
    write("spots/a.tif", np.uint8(255) * (spots > 0) if is_binary else spots)
    assert livetrain(*MEASURE, "--inside", "foci=spots")[0] == 0
    size = "area" if ndim == 2 else "volume"
    assert (column("foci_count"), column(f"foci_total_{size}")) == ([3, 0, 0, 0], [8, 1, 0, 0])
    assert column(f"foci_{size}_fraction", "images") == pytest.approx([9 / (labels > 0).sum()])


def test_a_region_limits_objects_and_shares(livetrain):
    region = np.zeros_like(labels := boxes())
    region[:20, :22] = 1
    write("images/a.tif", labels), write("masks/a.tif", labels), write("tissue/a.tif", region)
    assert livetrain(*MEASURE, "--region", "tissue")[0] == 0
    assert (column("label"), column("image_area", "images")) == ([1], [440])
    classes = "--task", "semantic", "--class", "0=Rest"
    assert livetrain(*MEASURE[:-2], *classes, "--region", "tissue")[0] == 0
    assert column("area_fraction") == pytest.approx(np.divide([310, 100, 30], 440))


def test_fields_of_names_become_columns_with_a_summary(livetrain):
    for value, name in enumerate(["01_=drug_high", "02_=drug_high", "03_control", "other"], 1):
        (
            write(f"images/{name}.tif", np.uint16(boxes() > 0) * value),
            write(f"masks/{name}.tif", boxes()),
        )
    status, _, output = livetrain(*MEASURE, "--names", "{well}_{condition}")
    assert (status, "1 names do not fit" in output) == (0, True)
    fields = [(x["well"], x["condition"]) for x in read_table(Path("out/images.csv"))]
    assert fields == [("01", "'=drug_high"), ("02", "'=drug_high"), ("03", "control"), ("", "")]
    rows = {
        (x["value"], x["table"], x["column"]): x for x in read_table(Path("out/conditions.csv"))
    }
    found = rows["'=drug_high", "objects", "mean_intensity_1"]
    spread = np.std([1] * 4 + [2] * 4, ddof=1)
    assert [float(found[x]) for x in ("n", "mean", "std")] == pytest.approx([8, 1.5, spread])
    assert fields_of("{plate}/{}f{site}", "all/p1/D03f00.ome.tif") == {"plate": "p1", "site": "00"}


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (("--names", "{well}_{dose}"), "fits no name"),
        (("--names", "well"), "no field"),
        (("--names", "{label}"), "column label already"),
        (("--inside", "masks"), "spots=spots/"),
        (("--ring", "0.2"), "from 1 to 256"),
        (("--track",), "--axes TYX"),
    ],
)
def test_what_cannot_be_done_is_refused(livetrain, options, words):
    write("images/a.tif", boxes(3)), write("masks/a.tif", boxes(3))
    status, _, output = livetrain(*MEASURE, *options)
    assert (status, words in " ".join(output.split())) == (2, True), output


@pytest.mark.parametrize(
    "films", [{}, {"speed": 0.5}, {"cells": 70}, {"shrinks": False}, {"ndim": 3, "side": 90}]
)
def test_of_the_links_in_a_film_98_percent_are_right(films):
    rows = film(10, **films)
    drift = np.random.default_rng(0).normal(0, 30, len(rows)) * (films == {})
    found = links(
        tracks_of(
            [x[:, 3:] + y + 200 for x, y in zip(rows, drift, strict=True)],
            [2 * x[:, 2] for x in rows],
            (700, 700),
        )
    )
    true = links((x[:, 0], x[:, 1]) for x in rows)
    assert len(true & found) >= 0.98 * max(len(true), len(found))


def test_tracks_are_in_the_tables_and_go_over_an_empty_frame(livetrain):
    labels = drawn(rows := film(1, cells=9, frames=16, speed=0.1, hidden=0))
    labels[2], rows[2] = 0, rows[2][:0]
    write("images/a.tif", labels, "TYX"), write("masks/a.tif", labels, "TYX")
    assert livetrain(*MEASURE, "--track")[0] == 0
    frame, track, parent = map(np.array, map(column, ("frame", "track", "parent_track")))
    found = links((track[frame == n][::-1], parent[frame == n][::-1]) for n in range(16))
    assert found == links((x[:, 0], x[:, 1]) for x in rows)
    assert column("divisions", "images") == [len(rows[-1]) - 9] != [0]


@pytest.mark.parametrize(
    ("pattern", "parts"),
    [
        ("A0{}_s1_{}.tif", ["w1", "w2"]),
        ("{1}-0{0}-A-00.tif", ["Channel 1", "Channel 2"]),
        ("AS_D0{}f00{}.tif", ["d0", "d1"]),
        ("{}-162hr{}2.tif", ["h2ax", "hoe"]),
    ],
)
def test_the_files_of_channels_are_one_image(livetrain, pattern, parts):
    for well in 1, 2:
        for value, part in enumerate(parts, 1):
            write(f"images/{pattern.format(well, part)}", np.uint16(boxes() > 0) * value * well)
        write(f"masks/{pattern.format(well, parts[1])}", boxes())
    assert likely_parts(sorted(Path("images").iterdir())) == parts
    assert "give --stack" in livetrain(*MEASURE)[2]
    for arguments in (
        (*MEASURE, "--stack"),
        ("measure", f"images/*{{{','.join(parts)}}}*", *MEASURE[2:]),
    ):
        assert livetrain(*arguments)[0] == 0
        assert (column("mean_intensity_1")[::4], column("mean_intensity_2")[::4]) == (
            [1, 2],
            [2, 4],
        )
    Path("images", pattern.format(2, parts[0])).unlink()
    assert "lacks a channel" in " ".join(livetrain(*arguments)[2].split())


def test_wells_and_numbered_images_are_not_taken_for_channels():
    for names in ("plate_C01", "plate_C02"), ("cells 1", "cells 2"), ("a_dapi", "b_dapi"):
        assert likely_parts([Path(f"{name}.tif") for name in names]) == []


def test_a_model_of_one_channel_takes_any(livetrain, model_file):
    for part in "dapi", "gfp":
        write(f"images/a_{part}.tif", np.uint16(boxes() > 0))
    arguments = "predict", model_file, "images/*{dapi,gfp}*", "--out", "masks"
    assert "give --channel" in " ".join(livetrain(*arguments)[2].split())
    assert livetrain(*arguments, "--channel", "gfp")[0] == 0
    assert livetrain("measure", arguments[2], "masks", "--out", "out")[0] == 0
    assert [row["name"] for row in read_table(Path("out/channels.csv"))] == ["dapi", "gfp"]


def test_a_well_that_is_named_like_a_channel_is_not_taken_for_one():
    wells = "B1", "B2", "C1", "C2"
    files = [Path(f"C{channel}-{well}.tif") for well in wells for channel in (1, 2)]
    joined = join_channels(files, likely_parts(files))
    assert {x.name for x in joined.values()} == {f"{{C1,C2}}-{well}.tif" for well in wells}


def test_the_braces_say_which_of_two_numbers_is_the_channel(livetrain):
    for site in 1, 2:
        write(f"masks/x_w_s{site}.tif", boxes())
        for channel in 1, 2:
            write(f"images/x_w{channel}_s{site}.tif", np.full((40, 60), 10 * channel + site, "u1"))
    assert livetrain("measure", "images/x_w{1,2}_s*.tif", *MEASURE[2:])[0] == 0
    assert column("mean_intensity_2") == [21] * 4 + [22] * 4
    assert "in two places" in "".join(livetrain("measure", "images/*{1,2}*", *MEASURE[2:])[1:])


@pytest.mark.parametrize("background", [None, 255])
def test_the_parts_of_classes_are_counted_inside_and_a_share_is_of_the_region(
    livetrain, background
):
    spots, region = np.zeros((2, 40, 60), np.uint8)
    spots[6, 6:14:2], spots[12, 6:12:2], region[5:15, 5:11] = 1, 2, 1
    write("images/a.tif", boxes())
    for name, labels in {"masks": boxes(), "spots": spots, "region": region}.items():
        write(f"{name}/a.tif", np.uint8(np.where(labels, labels, background or 0)))
    options = ["--background", background] if background else []
    assert livetrain(*MEASURE, "--inside", "spots=spots", "--region", "region", *options)[0] == 0
    assert (column("spots_count"), column("area_fraction", "images")) == ([7], [1])


def test_a_class_model_s_parts_are_written_with_the_results(tmp_path):
    image, mask = Stack("a.tif", boxes(), "YX"), boxes() > 0
    labelled = Labelled("a.tif", image, boxes(), beside=Beside({"tissue": mask}))
    files = [("a.tif", lambda: nullcontext([labelled]))]
    written = write_results(files, tmp_path, MeasureSettings(), print, with_labels=True)
    assert (written.problems, tifffile.imread("inside/tissue/a.tif").max()) == ([], 4)
