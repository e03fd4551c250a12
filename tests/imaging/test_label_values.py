"""Labels that other tools wrote in ways that would be misread, and healthy ones that look alike."""

import io

import numpy as np
import pytest
import tifffile
from PIL import Image
from scipy import ndimage
from skimage import draw, measure

import livetrain as lt
from livetrain._datasets.datasets import background_of, open_pair, with_same_values
from livetrain._datasets.label_values.ambiguity import check_one_reading
from livetrain._datasets.notes import notes_on_pairs
from livetrain._datasets.pairing import pair
from livetrain._io.axes import AxisHints
from livetrain._io.regions import cover, whole
from livetrain._migrations.recipe_runs import with_guessed_backgrounds

RNG = np.random.default_rng(0)
Y, X = np.indices((96, 128))
IDS = np.uint8((1 + Y // 32 * 4 + X // 32) * (np.hypot(Y % 32 - 15.3, X % 32 - 16) < 11))
BINARY = np.uint8(IDS > 0) * 255
CLASSES = np.uint8((IDS > 0) * (1 + IDS % 2))
COLOURS = np.uint8([(0, 0, 0), (255, 0, 0), (0, 255, 0)])
IMAGE = np.uint8(RNG.normal(40 + 140 * (IDS > 0), 8))
FEW_PHOTONS = np.uint8(np.random.default_rng(0).poisson(0.5 + 3 * (IDS > 0)))


@pytest.fixture
def read(tmp_path):
    """Return the labels of some masks as a set, and the notes on them."""

    def read_(*masks, as_objects=False, image=IMAGE, sparse=False, guesses=False, **options):
        tifffile.imwrite(tmp_path / "image.tif", image)
        found = []
        for number, mask in enumerate(masks):
            if isinstance(mask, Image.Image):
                mask.save(path := tmp_path / f"{number}.png")
            else:
                tifffile.imwrite(path := tmp_path / f"{number}.tif", mask)
            found += open_pair(tmp_path / "image.tif", path, AxisHints())
        found = with_same_values(found, background_of(found), as_objects=as_objects, **options)
        found = with_guessed_backgrounds(found) if guesses else found
        labels = [each.labels for each in found]
        if not (guesses or "as_stored" in options):
            said = {"background": options.get("background_value"), "ignore": options.get("ignore")}
            check_one_reading(labels, as_objects=as_objects, sparse=sparse, **said)
        return labels, " ".join(notes_on_pairs(found))

    return read_


def blurred(mask):
    return ndimage.uniform_filter(mask, (3, 3, 1)[: mask.ndim])


def resized(mask, how=Image.Resampling.LANCZOS):
    return np.asarray(Image.fromarray(mask).resize((171, 130), 0).resize((128, 96), how))


def once_a_jpeg(mask, quality=80):
    Image.fromarray(mask).save(file := io.BytesIO(), "JPEG", quality=quality, subsampling=0)
    return np.asarray(Image.open(file))


def with_palette(indices, colours):
    picture = Image.fromarray(np.uint8(indices))
    picture.putpalette(np.uint8(colours).tobytes())
    return picture


@pytest.mark.parametrize("soften", [blurred, resized, once_a_jpeg, lambda m: once_a_jpeg(m, 100)])
@pytest.mark.parametrize("mask", [BINARY, 255 - BINARY, COLOURS[CLASSES], 255 - COLOURS[CLASSES]])
def test_soft_edges_are_rounded_with_a_note(read, soften, mask):
    (labels,), notes = read(soften(mask))
    right = read(mask)[0][0].read()
    assert "soft edges" in notes
    assert np.unique(labels.read()).tolist() == np.unique(right).tolist()
    assert (labels.read() == right).mean() > 0.98


def test_a_soft_mask_of_16_bits_agrees_with_a_hard_one(read):
    mask = np.uint16(IDS > 0) * 65_535
    labels, _ = read(ndimage.gaussian_filter(mask, 1), mask)
    assert [np.unique(each.read()).tolist() for each in labels] == [[0, 65_535]] * 2


def test_a_grey_class_does_not_grow_on_the_edges_of_a_white_one(read):
    mask = np.uint8([0, 128, 255])[(np.hypot(Y - 48, X % 64 - 32) < 28) * (1 + X // 64)]
    (labels,), _ = read(blurred(mask))
    assert (labels.read() == mask).mean() > 0.995
    assert 128 not in labels.read()[:, 64:]
    for box in cover(whole(mask.shape), (23, 37)):
        np.testing.assert_array_equal(labels[box], labels.read()[box])


def test_soft_edges_in_a_palette_or_in_transparency(read):
    paint = Image.fromarray(np.dstack([COLOURS[IDS * 0 + 1], blurred(BINARY)]))
    for picture in (Image.fromarray(blurred(BINARY)).convert("RGB").quantize(), paint):
        (labels,), notes = read(picture)
        assert ("soft edges" in notes, len(np.unique(labels.read()))) == (True, 2)
        assert ((labels.read() > 0) == (IDS > 0)).mean() > 0.99


@pytest.mark.parametrize("mask", [blurred(IDS), resized(IDS * 20), once_a_jpeg(IDS * 20)])
def test_soft_edges_between_many_values_are_refused(read, mask):
    with pytest.raises(lt.BadInput, match=r"0\.tif has soft edges.*nearest-neighbour"):
        read(mask, as_objects=True)


def strokes():
    labels = np.zeros_like(IDS)
    for number in range(40):
        labels[draw.line(*RNG.integers(96, size=4))] = 30 * (1 + number % 8)
    return labels


HEALTHY = {
    "tiny objects": np.uint16((1 + Y // 3 * 43 + X // 3) * (X < 100)),
    "points": np.uint16((1 + Y * 128 + X) * (Y % 5 + X % 5 == 0)),
    "tissue": np.uint16(1 + (Y + X // 9) // 8 * 20 + X // 8),
    "thin rings": np.uint8(50 * ndimage.distance_transform_cdt(IDS).clip(0, 5)),
    "thin border": BINARY // (2 - ndimage.binary_erosion(IDS).astype(np.uint8)),
    "strokes": strokes(),
    "clicks": np.uint8(20 * IDS * (RNG.random(IDS.shape) < 0.2)),
    "speckled": np.uint8(np.digitize(IMAGE, [35, 45, 170, 190]) * 60),
    "cells between lines": np.uint8(Y % 16 * (X % 16) > 0) * 255,
    "empty": IDS * 0,
}


@pytest.mark.parametrize("as_objects", [False, True])
@pytest.mark.parametrize("name", HEALTHY)
def test_healthy_labels_are_read_as_they_are(read, name, as_objects):
    for image in (IMAGE, BINARY):  # a simulated image may be as even as labels
        (labels,), notes = read(HEALTHY[name], as_objects=as_objects, image=image)
        assert notes == ""
        np.testing.assert_array_equal(labels.read(), HEALTHY[name])


@pytest.mark.parametrize("name", ["nuclei", "isbi2012", "nerve", "vessels", "worms", "plant3d"])
def test_real_labels_get_no_note(real_data, name):
    for labels in (real_data / name / "train").glob("[ms]*"):
        pairs = pair(labels.with_name("images"), labels).matched[:8]
        found = [each for files in pairs for each in open_pair(*files, AxisHints())]
        for as_objects in (False, True):
            agreed = with_same_values(found, None, as_objects=as_objects)
            assert not any(each.labels.stack.notes for each in agreed)
            check_one_reading([each.labels for each in agreed], as_objects=as_objects)


@pytest.mark.parametrize(
    "mask",
    [
        255 - np.uint8(ndimage.binary_erosion(Y % 16 * (X % 16))) * 255,
        np.uint8(np.hypot(Y - 48, X - 64) < 72) * 255,
        np.uint8(np.hypot(Y, X - 64) > 20) * 255,
    ],
    ids=["a network, or dense cells", "a large cell, or four in the corners", "a cell at the edge"],
)
def test_what_lies_along_all_sides_is_a_class_but_may_be_no_object(read, mask):
    for options in ({}, {"as_objects": True, "background_value": 0}):
        (labels,), notes = read(mask, **options)
        assert (np.array_equal(labels.read(), mask), notes) == (True, "")
    with pytest.raises(lt.BadInput, match="background=255"):
        read(mask, as_objects=True)


def test_palettes_are_matched_by_colour(read):
    orders = [0, 1, 2], [0, 2, 1], [2, 0, 1]
    masks = [with_palette(np.argsort(order)[CLASSES], COLOURS[order]) for order in orders]
    only_green = with_palette(CLASSES == 2, COLOURS[[0, 2]])
    (*labels, green), notes = read(*masks, only_green)
    assert all((each.read() == CLASSES).all() for each in labels)
    assert ((green.read() == CLASSES // 2 * 2).all(), "by colour" in notes) == (True, True)
    for mask in (masks[1], COLOURS[CLASSES]):
        assert (read(mask, palette=[0, 0xFF0000, 0xFF00])[0][0].read() == CLASSES).all()


def test_palettes_that_only_show_the_same_indices_keep_them(read):
    table = np.vstack([COLOURS, [(0, 0, 255)]])
    labels, _ = read(with_palette(CLASSES, table), with_palette(CLASSES, table // 2))
    assert all((each.read() == CLASSES).all() for each in labels)
    assert read(with_palette(CLASSES, COLOURS), with_palette(IDS > 0, COLOURS[:2]))[1] == ""


def test_palettes_that_were_cut_down_to_other_colours_are_refused(read):
    with pytest.raises(lt.BadInput, match=r"1\.png shows the index 1 in another colour.*as RGB"):
        read(with_palette(IDS > 0, COLOURS[:2]), with_palette(IDS > 0, COLOURS[::2]))


def test_a_palette_agrees_with_files_in_colour_or_in_grey(read):
    greys = with_palette(IDS > 0, [(0, 0, 0), (255, 255, 255)])
    for masks in [(COLOURS[CLASSES], with_palette(CLASSES, COLOURS)), (BINARY, greys)]:
        np.testing.assert_array_equal(*(each.read() for each in read(*masks)[0]))


ON_ANOTHER_BACKGROUND = [
    (255 - BINARY, 255),
    (np.dstack([255 - BINARY] * 3), 255),
    (np.uint8(IDS > 0) + 1, 1),
    (IDS + 1, 1),
    (IDS - np.uint16(1), 65_535),
    (IDS - np.int16(1), -1),
    (np.uint8([(68, 1, 84), (250, 230, 30), (30, 140, 140)])[CLASSES], 0x440154),
    (np.uint8([(68, 1, 84), (255, 255, 255)])[BINARY // 255], 0x440154),
    (blurred(255 - BINARY), 255),
]


@pytest.mark.parametrize(("mask", "value"), ON_ANOTHER_BACKGROUND)
def test_objects_on_another_background_than_0_need_its_value(read, mask, value):
    with pytest.raises(lt.BadInput, match=rf"background=({value}\b|'#{value:06x}')"):
        read(mask, as_objects=True)
    for option in ({"background_value": value}, {"guesses": True}):
        (labels,), _ = read(mask, as_objects=True, **option)
        if option.get("background_value") or not labels.is_on_white:
            assert measure.label(labels.read()).max() == 12
            assert ((labels.read() != 0) == (IDS > 0)).mean() > 0.99


@pytest.mark.parametrize(
    "mask", [np.uint8(IDS == 0), 255 - BINARY, np.where(IDS == 0, 13, IDS * (IDS > 1))]
)
def test_a_sheet_with_gaps_is_one_object_once_the_user_says_so(read, mask):
    with pytest.raises(lt.BadInput, match="background=0"):
        read(mask, as_objects=True)
    np.testing.assert_array_equal(
        read(mask, as_objects=True, background_value=0)[0][0].read(), mask
    )
    np.testing.assert_array_equal(read(mask)[0][0].read(), mask)  # as classes it needs no word


def test_black_around_the_colours_of_a_palette_is_the_background(read):
    (labels,), _ = read(with_palette(2 - CLASSES, COLOURS[::-1]), as_objects=True)
    np.testing.assert_array_equal(labels.read() > 0, IDS > 0)


@pytest.mark.parametrize("as_objects", [False, True])
@pytest.mark.parametrize("value", [None, 255])
def test_files_with_opposite_backgrounds_are_refused(read, as_objects, value):
    with pytest.raises(lt.BadInput, match="If their backgrounds differ"):
        read(BINARY, 255 - BINARY, as_objects=as_objects, background_value=value)


def test_a_background_that_no_file_has_is_refused(read):
    with pytest.raises(lt.BadInput, match="no labels have that value"):
        read(IDS, as_objects=True, background_value=255)


def test_a_stored_run_gives_each_file_its_own_background(read):
    masks = 255 - BINARY, 255 - BINARY, BINARY, IDS * 0 + 255
    labels, _ = read(*masks, as_objects=True, guesses=True)
    assert [measure.label(each.read()).max() for each in labels] == [12, 12, 12, 0]


@pytest.mark.parametrize("as_objects", [False, True])
def test_white_beside_black_may_be_a_label(read, as_objects):
    mask = np.uint8([(255, 255, 255), (0, 0, 0), (255, 0, 0)])[CLASSES]
    with pytest.raises(lt.BadInput, match=r"background=white.*background=black"):
        read(mask, as_objects=as_objects)
    for value, which in ((0xFFFFFF, 0), (0, 1)):
        (labels,), _ = read(mask, as_objects=as_objects, background_value=value)
        np.testing.assert_array_equal(labels.read() == 0, which == CLASSES)


def test_strokes_on_a_white_canvas_are_refused(read):
    mask = np.uint8([255, 0, 128])[CLASSES]
    with pytest.raises(lt.BadInput, match="background=255"):
        read(mask, sparse=True)
    (labels,), _ = read(mask, sparse=True, background_value=255)
    np.testing.assert_array_equal(labels.read() > 0, IDS > 0)


@pytest.mark.parametrize("as_objects", [False, True])
@pytest.mark.parametrize(
    ("mask", "mark"),
    [(IDS > 0, 255), (CLASSES, 255), (IDS, 65_535), (CLASSES, -1), (HEALTHY["tissue"] % 200, 255)],
)
def test_a_value_that_stands_apart_needs_a_word(read, as_objects, mask, mark):
    mask = np.where((X < 5) & (Y < 5), mark, np.int32(mask))
    with pytest.raises(lt.BadInput, match=f"ignore={mark}[.].*ignore=none"):
        read(mask, as_objects=as_objects)
    with pytest.raises(lt.BadInput, match=f"ignore={mark}[.]"):
        read(mask, as_objects=as_objects, ignore=999)
    assert mark not in read(mask, as_objects=as_objects, ignore=mark)[0][0].read()
    assert mark in read(mask, as_objects=as_objects, ignore="none")[0][0].read()


def test_a_mark_is_found_on_any_slice_and_in_any_file(read):
    volume = np.stack([CLASSES] * 40)
    volume[37, 0, 0] = 255
    with pytest.raises(lt.BadInput, match="ignore=255"):
        read(volume, image=np.stack([IMAGE] * 40))
    with pytest.raises(lt.BadInput, match=r"1\.tif has the value 255"):
        read(CLASSES, BINARY)
    read(IDS, BINARY, as_objects=True)
    read(np.uint8([0, 40, 255])[CLASSES])


def test_speckles_that_may_be_a_jpegs_need_a_word(read):
    mask = np.uint8(IDS * 3 + RNG.integers(4, size=IDS.shape) * (IDS > 0) * (blurred(BINARY) < 255))
    with pytest.raises(lt.BadInput, match=r"speckled.*ignore=none"):
        read(mask)
    np.testing.assert_array_equal(read(mask, ignore="none")[0][0].read(), mask)


def test_an_ignored_frame_is_no_background(read):
    mask = np.where(np.hypot(Y - 48, X - 64) < 45, IDS, 255)
    assert read(mask, as_objects=True, ignore=255)[0][0].background == 0


@pytest.mark.parametrize(
    "image", [IMAGE, IMAGE / 255, np.dstack([IMAGE, IMAGE // 2, IMAGE]), FEW_PHOTONS]
)
def test_the_wrong_order_is_refused(read, image):
    with pytest.raises(lt.BadInput, match="give the images first"):
        read(image, image=IDS)


def test_an_image_is_no_labels(read):
    with pytest.raises(lt.BadInput, match="looks like an image"):
        read(IMAGE)


def test_the_first_release_corrected_nothing(read):
    mask = blurred(255 - BINARY)
    (labels,), notes = read(mask, as_objects=True, as_stored=True)
    assert ((labels.read() == mask).all(), notes) == (True, "")
