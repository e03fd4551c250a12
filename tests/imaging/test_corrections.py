"""Labels that other tools wrote in ways that would be misread, and healthy ones that look alike."""

import io

import numpy as np
import pytest
import tifffile
from PIL import Image
from scipy import ndimage
from skimage import draw, measure

import livetrain as lt
from livetrain._imaging.axes import AxisHints
from livetrain._imaging.datasets import background_of, open_pair, with_same_values
from livetrain._imaging.notes import notes_on_pairs
from livetrain._imaging.pairing import pair
from livetrain._imaging.regions import cover, whole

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

    def read_(*masks, as_objects=False, image=IMAGE, **options):
        tifffile.imwrite(tmp_path / "image.tif", image)
        found = []
        for number, mask in enumerate(masks):
            if isinstance(mask, Image.Image):
                mask.save(path := tmp_path / f"{number}.png")
            else:
                tifffile.imwrite(path := tmp_path / f"{number}.tif", mask)
            found += open_pair(tmp_path / "image.tif", path, AxisHints())
        found = with_same_values(found, background_of(found), as_objects=as_objects, **options)
        return [each.labels for each in found], " ".join(notes_on_pairs(found))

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
    "network": 255 - np.uint8(ndimage.binary_erosion(Y % 16 * (X % 16))) * 255,
    "cells between lines": np.uint8(Y % 16 * (X % 16) > 0) * 255,
    "one large object": np.uint8(np.hypot(Y - 48, X - 64) < 72),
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
    labels, notes = read(with_palette(CLASSES, COLOURS), with_palette(CLASSES, COLOURS // 2))
    assert all((each.read() == CLASSES).all() for each in labels)
    assert "read by its indices" in notes
    assert read(with_palette(CLASSES, COLOURS), with_palette(IDS > 0, COLOURS[:2]))[1] == ""


def test_a_palette_agrees_with_files_in_colour_or_in_grey(read):
    greys = with_palette(IDS > 0, [(0, 0, 0), (255, 255, 255)])
    for masks in [(COLOURS[CLASSES], with_palette(CLASSES, COLOURS)), (BINARY, greys)]:
        np.testing.assert_array_equal(*(each.read() for each in read(*masks)[0]))


@pytest.mark.parametrize(
    "mask",
    [
        255 - BINARY,
        np.dstack([255 - BINARY] * 3),
        np.uint8(IDS > 0) + 1,
        IDS + 1,
        IDS - np.uint16(1),
        IDS - np.int16(1),
        np.uint8([(68, 1, 84), (250, 230, 30), (30, 140, 140)])[CLASSES],
        with_palette(2 - CLASSES, COLOURS[::-1]),
        blurred(255 - BINARY),
    ],
)
def test_objects_on_another_background_than_0(read, mask):
    (labels,), notes = read(mask, as_objects=True)
    assert (measure.label(labels.read()).max(), "background" in notes) == (12, True)
    assert ((labels.read() != 0) == (IDS > 0)).mean() > 0.99


def test_each_file_has_its_own_background_and_an_empty_one_follows_the_others(read):
    masks = 255 - BINARY, 255 - BINARY, BINARY, IDS * 0 + 255
    labels, _ = read(*masks, as_objects=True)
    assert [measure.label(each.read()).max() for each in labels] == [12, 12, 12, 0]


def test_classes_on_another_background_keep_their_values_with_a_note(read):
    (_, inverted), notes = read(BINARY, 255 - BINARY)
    assert ("1.tif seems to have 255 as its background" in notes, "0.tif" in notes) == (True, False)
    np.testing.assert_array_equal(inverted.read(), 255 - BINARY)
    assert read(np.uint8(IDS == 0) + 1)[1] == ""


def test_an_ignored_frame_is_no_background(read):
    mask = np.where(np.hypot(Y - 48, X - 64) < 45, IDS, 255)
    for ignore in (None, 255):
        assert read(mask, as_objects=True, ignore=ignore)[0][0].background == 0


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
