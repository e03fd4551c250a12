"""``livetrain measure`` on labels from several tools, on predictions, and on channels' files."""

import json
from itertools import cycle
from pathlib import Path

import numpy as np
import pytest
import tifffile
from cell_images import read_table
from PIL import Image
from roifile import ImagejRoi, roiwrite
from skimage import data, measure

from livetrain._io.channel_files import likely_parts
from livetrain._io.classes import Prediction
from livetrain._io.opening import open_images
from livetrain._io.stack import Stack
from livetrain._io.writing import write_tiff
from livetrain._jobs import read_data
from livetrain.recipes import RecipeConfig

MEASURE = "measure", "images", "masks", "--out", "out"
IMAGE = np.random.default_rng(0).integers(1, 250, (40, 60), np.uint8)
CELLS, SPOTS, CORNER, HALF = np.zeros((4, *IMAGE.shape), np.uint8)
CELLS[5:15, 5:15], CELLS[5:15, 19:29], CELLS[25:35, 40:50] = 1, 2, 3
SPOTS[6:8, 6:8] = SPOTS[11:13, 11:13] = SPOTS[6:8, 20:22] = CORNER[:17, :17] = HALF[:20] = 1
HALF_A_MICRON = {"resolution": (2, 2), "imagej": True}


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def new(name):
    Path(name).parent.mkdir(exist_ok=True)
    return Path(name)


def write(name, pixels, **options):
    if pixels.ndim == 3 and not options:
        options = {"imagej": True, "metadata": {"axes": "ZYX"}}
    tifffile.imwrite(new(name), pixels, **options)


def predicted(name, labels, holds, ndim=2, axes=None):
    image = Stack(name, labels, axes or "ZYX"[-labels.ndim :])
    write_tiff(new(name), [(image, labels)], prediction=Prediction(holds, ndim=ndim))


def column(name, table="objects"):
    return [row[name] for row in read_table(Path(f"out/{table}.csv"))]


@pytest.mark.parametrize(
    ("cells", "spots", "background"),
    [
        (np.uint8(CELLS == 0) * 255, SPOTS * 255, 255),
        (np.uint8(CELLS == 0) * 255, 255 - SPOTS * 255, 255),
        (CELLS, SPOTS + 1, 1),
        (np.uint8(CELLS > 0) + 1, SPOTS, 1),
    ],
)
def test_the_background_holds_only_for_the_labels_that_have_it(livetrain, cells, spots, background):
    for folder, pixels in {"images": IMAGE, "masks": cells, "spots": spots}.items():
        write(f"{folder}/a.tif", pixels)
    status, _, notes = livetrain(*MEASURE, "--inside", "s=spots", "--background", background)
    assert (status, column("area"), column("s_count")) == (0, ["100"] * 3, ["2", "1", "0"])
    assert ("spots/a.tif is read with" in notes.replace("\\", "/")) == (spots[0, 0] == background)


def test_a_region_is_not_inverted_with_the_labels(livetrain):
    write("images/a.tif", IMAGE)
    write("masks/a.tif", np.uint8(CELLS == 0) * 255)
    write("corner/a.tif", CORNER * 255)
    write("half/a.tif", HALF * 255)
    assert livetrain(*MEASURE, "--region", "corner", "--background", 255)[0] == 0
    assert (column("count", "images"), column("image_area", "images")) == (["1"], ["289"])
    status, _, error = livetrain(*MEASURE, "--region", "half", "--background", 255)
    assert status == 2
    assert "may or may not be that of half" in error


def test_a_region_with_no_zero_takes_the_background(livetrain):
    write("images/a.tif", IMAGE)
    write("masks/a.tif", CELLS)
    write("tissue/a.tif", np.uint8(np.broadcast_to(1 + np.arange(60) // 18 % 3, IMAGE.shape)))
    assert livetrain(*MEASURE, "--region", "tissue", "--background", 1)[0] == 0
    assert (column("label"), column("image_area", "images")) == (["2", "3"], [str(36 * 40)])


@pytest.mark.parametrize("option", [("--inside", "s=spots"), ("--region", "spots")])
def test_classes_from_strokes_need_a_background(livetrain, option):
    write("images/a.tif", IMAGE)
    predicted("masks/a.tif", CELLS, "objects")
    predicted("spots/a.tif", (SPOTS if "--inside" in option else CORNER) + 1, "classes")
    status, _, error = livetrain(*MEASURE, *option)
    assert status == 2
    assert "--background 1" in error
    assert livetrain(*MEASURE, *option, "--background", 1)[0] == 0
    if "--inside" in option:
        assert column("s_count") == ["2", "1", "0"]
    else:
        assert (column("label"), column("area")) == (["1"], ["100"])


def numbered_anew():
    """Four slices with the same three cells, as a 2D tool numbers them."""
    return np.stack([np.uint8([0, *np.roll([1, 2, 3], z)])[CELLS] for z in range(4)])


@pytest.mark.parametrize("is_ours", [True, False])
def test_objects_that_were_found_slice_by_slice_have_no_volumes(livetrain, is_ours):
    write("images/a.tif", np.stack([IMAGE] * 4))
    if is_ours:
        predicted("masks/a.tif", np.stack([CELLS, 0 * CELLS] * 2), "objects")
    else:
        write("masks/a.tif", numbered_anew())
    status, _, notes = livetrain(*MEASURE, "--task", "instance")
    assert (status, column("area")) == (0, ["100"] * (6 if is_ours else 12))
    assert "were found slice by slice" in notes


def test_so_have_those_that_are_numbered_row_by_row_on_each_slice(livetrain):
    slices = [CELLS * (CELLS != 2)] * 4 + [CELLS] * 2
    write("images/a.tif", np.stack([IMAGE] * 6))
    write("masks/a.tif", np.uint8([measure.label(each) for each in slices]))
    assert (livetrain(*MEASURE, "--task", "instance")[0], column("area")) == (0, ["100"] * 14)


def write_rois(name, boxes, slices):
    rois = [ImagejRoi.frompoints(corners(*box)) for box in boxes for _ in slices]
    for number, (roi, position) in enumerate(zip(rois, cycle(slices))):
        roi.name, roi.position = str(number), position
    Path(name).parent.mkdir(exist_ok=True)
    roiwrite(name, rois)


def corners(low, high):
    return [[low, low], [high, low], [high, high], [low, high]]


def test_so_have_rois_and_the_outer_slices_are_no_edge(livetrain):
    write("images/a.tif", np.stack([IMAGE] * 4))
    write_rois("masks/a.zip", [(5, 15), (20, 30)], [1, 2, 3, 4])
    assert (livetrain(*MEASURE, "--drop-edge")[0], column("area")) == (0, ["100"] * 8)


def test_a_region_that_is_drawn_on_one_slice_holds_for_all(livetrain):
    write("images/a.tif", np.stack([IMAGE] * 4))
    write("masks/a.tif", np.stack([CELLS] * 4))
    write_rois("region/a.zip", [(0, 17)], [2])
    assert (livetrain(*MEASURE, "--region", "region")[0], column("volume")) == (0, ["400"])


def test_where_qupath_has_looked_is_a_region_and_no_object(livetrain):
    def feature(kind, *box):
        geometry = {"type": "Polygon", "coordinates": [corners(*box)]}
        return {"type": "Feature", "geometry": geometry, "properties": {"objectType": kind}}

    Path("masks").mkdir()
    for name, cells in {"a": [(2, 6), (10, 14)], "negative": []}.items():
        write(f"images/{name}.tif", IMAGE)
        features = [feature("annotation", 0, 30), *(feature("cell", *box) for box in cells)]
        Path(f"masks/{name}.geojson").write_text(json.dumps(features))
    assert livetrain(*MEASURE, "--region", "masks")[0] == 0
    rows = read_table(Path("out/images.csv"))
    assert [(x["count"], x["image_area"]) for x in rows] == [("2", "900"), ("0", "900")]


@pytest.mark.parametrize(
    ("first", "last"),
    [(["C1", "C2", "C3"], ["DAPI", "GFP"]), (["GFP", "RFP", "ctrl"], ["ch1", "ch2"])],
)
def test_a_well_or_a_condition_is_not_taken_for_a_channel(first, last):
    assert likely_parts([Path(f"{a}_{b}.tif") for a in first for b in last]) == last


def test_volumes_and_slices_are_not_measured_together(livetrain):
    for name, masks in {"a": np.stack([2 * CELLS] * 4), "b": numbered_anew()}.items():
        write(f"images/{name}.tif", np.stack([IMAGE] * 4))
        write(f"masks/{name}.tif", masks)
    status, _, error = livetrain(*MEASURE)
    assert status == 2
    assert "b.tif were found slice by slice, but not those in" in error


def test_objects_of_slices_are_not_counted_inside_volumes(livetrain):
    write("images/a.tif", np.stack([IMAGE] * 4))
    write("masks/a.tif", np.stack([CELLS] * 4))
    predicted("spots/a.tif", np.stack([SPOTS * n for n in range(1, 5)]), "objects")
    assert livetrain(*MEASURE)[0] == 0
    assert column("volume") == ["400"] * 3
    status, _, error = livetrain(*MEASURE, "--inside", "s=spots")
    assert status == 2
    assert "once on each slice" in error


@pytest.mark.parametrize(("masks", "ndim"), [(numbered_anew(), 2), (np.stack([CELLS] * 4), 3)])
def test_masks_that_number_each_slice_anew_train_in_2d(masks, ndim):
    write("images/a.tif", np.stack([IMAGE] * 4))
    write("masks/a.tif", masks)
    config = RecipeConfig(kind="instance", sparse=False, images="images", labels="masks")
    assert read_data(config).config.ndim == ndim


def test_a_film_is_measured_with_the_axes_that_it_was_predicted_with(livetrain):
    write("images/a.tif", np.stack([IMAGE] * 2))
    predicted("masks/a.tif", np.stack([CELLS] * 2), "objects", axes="TYX")
    assert livetrain(*MEASURE)[0] == 0
    assert column("frame") == ["0"] * 3 + ["1"] * 3
    assert livetrain(*MEASURE, "--axes", "ZYX")[0] == 0
    assert column("slice") == ["0"] * 3 + ["1"] * 3


def test_frames_in_files_of_their_own_are_tracked_only_as_one_film(livetrain):
    for frame, labels in enumerate(numbered_anew()):
        write(f"images/a_t{frame}.tif", IMAGE)
        write(f"masks/a_t{frame}.tif", labels)
    status, _, error = livetrain(*MEASURE, "--track")
    assert status == 2
    assert "--stack" in error
    assert livetrain(*MEASURE, "--track", "--stack")[0] == 0
    assert len(set(zip(column("track"), column("centroid_x"), strict=True))) == 3


def test_a_still_among_films_has_no_tracks(livetrain):
    write("images/a.tif", IMAGE)
    write("masks/a.tif", CELLS)
    write("images/b.tif", np.stack([IMAGE] * 2), imagej=True, metadata={"axes": "TYX"})
    write("masks/b.tif", np.stack([CELLS] * 2))
    status, _, notes = livetrain(*MEASURE, "--track")
    assert (status, column("track")) == (0, ["", "", "", *"123123"])
    assert "a.tif is no film" in notes


@pytest.mark.parametrize("name", ["A0{n}_{stain}", "site{n}_{stain}", "{stain}_{n}"])
def test_wells_beside_channels_are_no_slices(livetrain, name):
    for n in 1, 2, 3:
        write(f"images/{name.format(n=n, stain='dapi')}.tif", IMAGE)
        write(f"images/{name.format(n=n, stain='gfp')}.tif", 0 * IMAGE + n)
        write(f"masks/{name.format(n=n, stain='dapi')}.tif", CELLS)
    assert livetrain(*MEASURE, "--stack")[0] == 0
    assert column("mean_intensity_2") == [*"111222333"]


@pytest.mark.parametrize("tints", [[(1, 1, 1)] * 2, [(0, 0, 1), (1, 0.5, 0)]])
@pytest.mark.parametrize("as_palette", [False, True])
def test_files_of_channels_may_be_saved_in_any_colour(livetrain, tints, as_palette):
    write("masks/a.tif", CELLS)
    for number, tint in enumerate(tints, 1):
        picture = Image.fromarray(IMAGE // number)
        picture.putpalette(np.uint8(np.outer(range(256), tint)).tobytes())
        picture.convert("P" if as_palette else "RGB").save(new(f"images/a_ch{number}.png"))
    assert livetrain("measure", "images/*{ch1,ch2}*", "masks", "--out", "out")[0] == 0
    for n in 1, 2:
        assert column(f"total_intensity_{n}", "images") == [str((IMAGE // n)[CELLS > 0].sum())]


def test_an_overlay_is_no_channel(livetrain):
    write("masks/a.tif", CELLS)
    Image.fromarray(IMAGE).save(new("images/a_ch1.png"))
    Image.fromarray(np.dstack([IMAGE, IMAGE[::-1], 0 * IMAGE])).save("images/a_ch2.png")
    status, _, error = livetrain("measure", "images/*{ch1,ch2}*", "masks", "--out", "out")
    assert status == 2
    assert "has several colours" in error


@pytest.mark.parametrize(
    "stops",
    [
        {0: (0, 0, 255), 1: (1, 1, 1), 254: (254, 254, 254), 255: (255, 0, 0)},
        {0: (0, 0, 0), 50: (70, 0, 220), 130: (255, 80, 0), 210: (255, 235, 0), 255: (255,) * 3},
    ],
    ids=["marked ends", "fire"],
)
def test_a_lookup_table_only_shows_the_values(stops):
    ramps = (np.interp(range(256), list(stops), x) for x in zip(*stops.values(), strict=True))
    colours = np.column_stack(list(ramps)).round().astype(np.uint8)
    write("a.tif", IMAGE, photometric="palette", colormap=colours.T * np.uint16(257))
    picture = Image.fromarray(IMAGE)
    picture.putpalette(colours.tobytes())
    picture.save("a.png")
    for name in "a.tif", "a.png":
        np.testing.assert_array_equal(open_images(Path(name))[0].read(), [IMAGE])


def test_a_palette_from_bright_to_dark_is_read_as_it_looks():
    ramp = np.uint8(np.arange(1024) % 256).reshape(32, 32)
    Image.fromarray(ramp).quantize(256).save("a.png")
    (image,) = open_images(Path("a.png"))
    np.testing.assert_array_equal(image.read(), [ramp])
    assert "as it looks" in image.notes[0]


@pytest.mark.parametrize("colours", [16, 256])
@pytest.mark.parametrize("suffix", [".png", ".tif"])
def test_a_photograph_with_a_palette_keeps_its_colours(colours, suffix):
    picture = Image.fromarray(data.astronaut()).quantize(colours)
    picture.save(file := Path(f"a{suffix}"))
    expected = np.moveaxis(np.array(picture.convert("RGB")), -1, 0)
    np.testing.assert_array_equal(open_images(file)[0].read(), expected)


def test_slices_in_files_of_their_own_get_no_step_that_no_file_states(livetrain):
    for z in range(3):
        write(f"images/a_z{z}.tif", IMAGE, **HALF_A_MICRON, metadata={"unit": "um"})
    write("masks/a.tif", np.stack([CELLS] * 3))
    status, _, notes = livetrain(*MEASURE)
    assert (status, column("unit", "images")) == (0, ["pixel"])
    assert "not calibrated along Z" in notes


@pytest.mark.parametrize("spacing", [{}, {"Z": 2}, {"Y": 0.5, "X": 0.5}])
def test_a_result_gets_no_step_that_its_image_lacks(spacing):
    labels = np.stack([CELLS] * 3)
    write_tiff(Path("a.tif"), [(Stack("a", labels, "ZYX", spacing, "µm"), labels)])
    assert open_images(Path("a.tif"))[0].spacing == (spacing if "X" in spacing else {})


def test_a_ring_has_one_width_in_all_images(livetrain):
    write("images/a.tif", IMAGE, **HALF_A_MICRON, metadata={"unit": "um"})
    write("images/b.tif", IMAGE)
    for name in "ab":
        write(f"masks/{name}.tif", CELLS)
    status, _, error = livetrain(*MEASURE, "--ring", 2)
    assert status == 2
    assert "lengths in µm" in error


def test_labels_of_ten_digits_come_back_from_outlines(livetrain):
    write("images/a.tif", IMAGE)
    write("masks/a.tif", np.uint32([0, 5, 2**31 + 7, 70_000])[CELLS])
    assert livetrain(*MEASURE[:-1], "rois", "--outlines", "imagej", "--task", "instance")[0] == 0
    assert livetrain("measure", "images", "rois", "--out", "out")[0] == 0
    assert column("label") == ["5", "70000", str(2**31 + 7)]


def test_outlines_that_are_not_written_again_are_named(livetrain):
    for name in "ab":
        write(f"images/{name}.tif", IMAGE)
        write(f"masks/{name}.tif", CELLS)
    for _ in range(2):
        assert "from before" not in livetrain(*MEASURE, "--outlines", "geojson")[2]
    Path("images/b.tif").unlink()
    assert "b.geojson, are from before" in livetrain(*MEASURE, "--outlines", "geojson")[2]
    assert "a.geojson, are from before" in livetrain(*MEASURE, "--min-size", 200)[2]
