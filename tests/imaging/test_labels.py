import numpy as np
import pytest
import tifffile
from PIL import Image
from roifile import ROI_TYPE, ImagejRoi, roiwrite
from skimage import measure

import livetrain as lt
from livetrain._datasets.datasets import background_of, open_pair, with_same_values
from livetrain._io.axes import AxisHints
from livetrain._io.components import Components

LABELS = np.random.default_rng(0).integers(0, 3, (6, 7)).astype(np.uint8)


@pytest.fixture
def opened(tmp_path):
    """Open a label file beside an image with the given axes."""

    def open_(name, shape=LABELS.shape, axes="YX"):
        tifffile.imwrite(tmp_path / "image.tif", np.zeros(shape), metadata={"axes": axes}, **GREY)
        return open_pair(tmp_path / "image.tif", tmp_path / name, AxisHints())[0]

    return open_


GREY = {"photometric": "minisblack"}


@pytest.mark.parametrize(
    "labels",
    [LABELS > 0, LABELS * np.float32(3), LABELS * np.uint64(2**40), (LABELS * 999.0).astype(">u2")],
)
def test_whole_numbers_of_any_type_keep_their_values(tmp_path, opened, labels):
    tifffile.imwrite(tmp_path / "l.tif", labels)
    read = opened("l.tif").labels.read()
    assert read.dtype.kind in "ui"
    np.testing.assert_array_equal(read, labels)


def test_a_palette_gives_its_indices_and_colours_agree_between_files(tmp_path, opened):
    picture = Image.fromarray(LABELS)
    picture.putpalette([255, 255, 255, 255, 0, 0, 0, 0, 255])
    for name in ("palette.png", "palette.tif"):
        picture.save(tmp_path / name)
        np.testing.assert_array_equal(opened(name).labels.read(), LABELS)
    picture.convert("RGBA").save(tmp_path / "colours.png")
    Image.new("RGB", (7, 6), "white").save(tmp_path / "empty.png")
    found = [opened("colours.png"), opened("empty.png")]
    for as_objects in (False, True):
        colours, empty = with_same_values(found, background_of(found), as_objects=as_objects)
        np.testing.assert_array_equal(colours.labels.read(), np.array([0, 0xFF0000, 0xFF])[LABELS])
        assert not empty.labels.read().any()


def test_paint_on_a_transparent_layer(tmp_path, opened):
    paints = np.uint8([(255, 0, 0, 0), (0, 0, 0, 255), (255, 0, 0, 128)])
    Image.fromarray(paints[LABELS]).save(tmp_path / "l.png")
    np.testing.assert_array_equal(opened("l.png").labels.read(), np.array([0, 1, 0xFF0000])[LABELS])


def test_one_hot_and_lossy_tiffs_are_refused(tmp_path, opened):
    tifffile.imwrite(tmp_path / "hot.tif", np.eye(3, dtype=np.uint16)[LABELS], photometric="rgb")
    tifffile.imwrite(tmp_path / "lossy.tif", LABELS, compression="jpeg")
    for name, cause in {"hot.tif": "argmax", "lossy.tif": "JPEG"}.items():
        with pytest.raises(lt.BadInput, match=cause):
            opened(name)


def test_labels_follow_their_image_by_name_or_else_by_order(tmp_path, opened):
    labels = np.arange(2 * 2 * 6 * 7, dtype=np.uint8).reshape(2, 2, 6, 7)
    tifffile.imwrite(tmp_path / "l.tif", labels, metadata={"axes": "ZTYX"}, **GREY)
    read = opened("l.tif", (2, 5, 2, 6, 7), "TCZYX").labels.read()
    np.testing.assert_array_equal(read, labels.swapaxes(0, 1))
    tifffile.imwrite(tmp_path / "l.tif", labels[0], imagej=True, metadata={"axes": "ZYX"})
    np.testing.assert_array_equal(opened("l.tif", (2, 6, 7), "TYX").labels.read(), labels[0])
    tifffile.imwrite(tmp_path / "l.tif", labels[0, 0, :, :6], imagej=True)
    np.testing.assert_array_equal(opened("l.tif", (6, 6), "XY").labels.read(), labels[0, 0, :, :6])
    tifffile.imwrite(tmp_path / "l.tif", labels[0, 0])
    read = opened("l.tif", (1, 1, 6, 7), "TZYX").labels.read()
    np.testing.assert_array_equal(read, labels[:1, :1])


@pytest.mark.parametrize(
    ("name", "labels", "cause"),
    [
        ("l.tif", LABELS / 2, "not whole numbers"),
        ("l.tif", np.where(LABELS, np.nan, 0), "NaN"),
        ("l.tif", LABELS.T, "6 x 7 .* is 7 x 6"),
        ("l.jpg", LABELS, "is a JPEG"),
    ],
)
def test_bad_labels_are_refused_by_name(tmp_path, opened, name, labels, cause):
    Image.fromarray(labels).save(tmp_path / name)
    with pytest.raises(lt.BadInput, match=cause) as refusal:
        opened(name).labels.read()
    assert name in str(refusal.value)


def test_rois_are_drawn_as_imagej_draws_them(tmp_path, opened):
    square = ImagejRoi(roitype=ROI_TYPE.RECT, left=1, top=2, right=4, bottom=6, name="a")
    oval = ImagejRoi(roitype=ROI_TYPE.OVAL, left=10, top=10, right=30, bottom=20, name="b")
    corner = ImagejRoi.frompoints([(35, 0), (45, 0), (45, 3), (35, 3)], name="c")
    rois = [square, oval, corner]
    roiwrite(tmp_path / "RoiSet.zip", rois)
    labels = opened("RoiSet.zip", (25, 40)).labels
    drawn = labels.read()
    assert (drawn[2:6, 1:4] == 1).all()
    assert np.bincount(drawn.ravel())[1:].tolist() == [12, pytest.approx(157, abs=4), 15]
    np.testing.assert_array_equal(labels[slice(12, 25), slice(15, 40)], drawn[12:, 15:])
    with pytest.raises(lt.BadInput, match="outside"):
        opened("RoiSet.zip")
    with pytest.raises(lt.BadInput, match="lies on no slice"):
        opened("RoiSet.zip", (5, 25, 40), "ZYX")
    for roi, position in zip(rois, (2, 2, 5), strict=True):
        roi.position = position
    roiwrite(tmp_path / "stack.zip", rois)
    for shape, axes in [((5, 25, 40), "ZYX"), ((5, 25, 40, 3), "ZYXC")]:
        drawn = opened("stack.zip", shape, axes).labels.read()
        assert drawn.max(axis=(1, 2)).tolist() == [0, 2, 0, 0, 3]


@pytest.mark.parametrize(("shape", "tile"), [((50, 41), (8, 16)), ((2, 9, 20, 20), (4, 8, 8))])
def test_parts_keep_one_number_across_tiles(shape, tile):
    values = np.random.default_rng(0).choice(3, shape, p=[0.3, 0.5, 0.2])
    parts = Components.of(values.__getitem__, np.zeros(shape, np.uint32), tile)
    frames = values.reshape(-1, *shape[-len(tile) :])
    whole = [measure.label(frame, connectivity=1) for frame in frames]
    expected = np.stack([(each + 1000 * n) * (each > 0) for n, each in enumerate(whole)])
    matches = set(zip(parts[...].ravel(), expected.ravel(), strict=True))
    assert len(matches) == len(np.unique(expected)) == parts.count + 1 == parts[...].max() + 1


def test_other_programs_labels(real_data):
    def values(name, labels=None):
        image = real_data / "files" / name
        return np.unique(open_pair(image, image / (labels or ""), AxisHints())[0].labels.read())

    assert values("imagej_labels_with_lut.tif").tolist() == list(range(8))
    assert values("imagej_mask_0_255.tif").tolist() == [0, 255]
    assert (len(colours := values("rgb_colour_mask.png")), colours[0]) == (12, 0)
    assert values("tubhiswt4D_sub.zarr", "labels").tolist()[:2] == [0, 1]
