"""Image files, as programs write them."""

import json
from itertools import product

import imagecodecs
import numpy as np
import pytest
import tifffile
import zarr
from PIL import ExifTags, Image, ImageOps

import livetrain as lt
from livetrain._datasets.datasets import open_pair
from livetrain._io import writing
from livetrain._io.axes import AxisHints
from livetrain._io.formats import tiff
from livetrain._io.formats.raw import calibration
from livetrain._io.opening import open_images
from livetrain._io.stack import Stack

PIXELS = np.random.default_rng(0).integers(0, 60_000, (4, 6, 7)).astype(np.uint16)
GREY = {"photometric": "minisblack"}


def last(pixels):
    return np.ascontiguousarray(np.moveaxis(pixels, 0, -1))


def one(path, **hints):
    (stack,) = open_images(path, AxisHints(**hints))
    return stack


def write_zarr(path, pixels, axes, version):
    group = zarr.open_group(path, mode="w", zarr_format=version)
    group.create_array("0", data=pixels, chunks=tuple(max(1, n // 2) for n in pixels.shape))
    transform = {"type": "scale", "scale": [0.5 if axis == "Z" else 0.25 for axis in axes]}
    multiscale = {
        "axes": [{"name": axis.lower(), "unit": "micrometer"} for axis in axes],
        "datasets": [{"path": "0", "coordinateTransformations": [transform]}],
    }
    described = {"multiscales": [multiscale]}
    group.attrs.update({"ome": described} if version == 3 else described)


@pytest.mark.parametrize("by_window", [False, True])
@pytest.mark.parametrize("kind", ["imagej", "ome", "described", "bare", "zarr2", "zarr3"])
@pytest.mark.slow
def test_any_array_reads_as_it_was_written(tmp_path, monkeypatch, kind, by_window):
    if by_window:
        monkeypatch.setattr(tiff, "READ_WHOLE_BYTES", 0)
    rng = np.random.default_rng(len(kind))
    for trial in range(20):
        lead = "TZC" if kind == "imagej" else rng.permutation(list("TZC"))
        axes = "".join(axis for axis in lead if rng.random() < 0.6) + "YX"
        if kind in ("bare", "zarr3"):
            axes = "".join(rng.permutation(list(axes)))
        types = "u1 u2 f4" if kind == "imagej" else "u1 i1 u2 i2 u4 i4 f4 f8"
        sizes = {axis: int(rng.integers(2, 40 if axis in "YX" else 6)) for axis in axes}
        pixels = rng.uniform(0, 120, list(sizes.values())).astype(rng.choice(types.split()))
        path = tmp_path / f"{trial}.{'zarr' if 'zarr' in kind else 'tif'}"
        if "zarr" in kind:
            write_zarr(path, pixels, axes, int(kind[-1]))
        else:
            options = {
                "compression": [None, "lzw", "zlib", "zstd", "packbits"][trial % 5],
                "byteorder": rng.choice(["<", ">"]),
                "metadata": {} if kind == "bare" else {"axes": axes},
                **({kind: True} if kind in ("imagej", "ome") else {"bigtiff": trial % 2 == 0}),
                **({"tile": (16, 16)} if kind != "imagej" and trial % 3 == 0 else {}),
            }
            tifffile.imwrite(path, pixels, **GREY, **options)
        stack = one(path, given=axes if kind == "bare" else None)
        assert dict(zip(stack.axes, stack.pixels.shape, strict=True)) == sizes
        expected = np.einsum(f"{axes}->{'C' * ('C' in axes)}{stack.order}", pixels)
        expected = expected.reshape(-1, *stack.extent)
        box = tuple(slice(int(rng.integers(n)), n) for n in stack.extent)
        np.testing.assert_array_equal(stack.read(), expected)
        np.testing.assert_array_equal(stack.read(box), expected[:, *box])


WRITERS = {
    "rgb.TIF": (3, lambda p: tifffile.imwrite(p, last(PIXELS[:3]), photometric="rgb")),
    "four channels.tif": (4, lambda p: tifffile.imwrite(p, last(PIXELS), photometric="rgb")),
    "padded.tif": (1, lambda p: tifffile.imwrite(p, PIXELS[:1, None, :, :, None])),
    "grey.png": (1, lambda p: Image.fromarray(PIXELS[0]).save(p)),
    "a png.jpg": (1, lambda p: Image.fromarray(PIXELS[0]).save(p, "png")),
    "a tiff.png": (1, lambda p: tifffile.imwrite(p, PIXELS[0])),
    "16-bit rgba.png": (3, lambda p: p.write_bytes(imagecodecs.png_encode(last(PIXELS)))),
    "grey as rgb.png": (1, lambda p: p.write_bytes(imagecodecs.png_encode(last(PIXELS[[0] * 3])))),
}


@pytest.mark.parametrize("name", WRITERS)
def test_colours_are_channels_unless_they_say_nothing(tmp_path, name):
    channels, write = WRITERS[name]
    write(tmp_path / name)
    np.testing.assert_array_equal(one(tmp_path / name).read(), PIXELS[:channels])


def test_a_palette_image_is_its_colours_and_a_jpeg_is_close(tmp_path):
    picture = Image.fromarray(np.uint8([[0, 1]] * 16).repeat(16, axis=1))
    picture.putpalette([9, 9, 200, 255, 0, 0])
    colours = np.moveaxis(np.asarray(picture.convert("RGB")), -1, 0)
    picture.save(tmp_path / "a.png")
    picture.convert("RGB").save(tmp_path / "a.jpeg", quality=100, subsampling=0)
    np.testing.assert_array_equal(one(tmp_path / "a.png").read(), colours)
    np.testing.assert_allclose(one(tmp_path / "a.jpeg").read(), colours, atol=3)


def test_unnamed_axes_are_refused_or_come_with_a_note(tmp_path):
    path = tmp_path / "stack.tif"
    for shape in [(5, 20, 20), (20, 20, 5), (12, 12, 20, 20)]:
        tifffile.imwrite(path, np.zeros(shape, np.uint8), **GREY)
        with pytest.raises(lt.BadInput, match=r"stack\.tif are ambiguous.*give axes"):
            one(path)
    with pytest.raises(lt.BadInput, match="axes ZYX do not fit"):
        one(path, given="ZYX")
    with tifffile.TiffWriter(path) as file:
        for plane in np.zeros((12, 20, 30), np.uint8):
            file.write(plane)
    assert (one(path).axes, "give axes" in one(path).notes[0]) == ("ZYX", True)
    assert one(path, labels_shape=(20, 30)).axes == "CYX"
    assert (one(path, likely="TYX").axes, one(path, given="TYX").notes) == ("TYX", ())


@pytest.mark.parametrize("fourth", [0, 65_535])
def test_a_flat_fourth_channel_is_alpha_only_if_it_is_opaque_and_last(tmp_path, fourth):
    pixels = np.concatenate([PIXELS[:3], np.full_like(PIXELS[:1], fourth)])
    tifffile.imwrite(tmp_path / "last.tif", last(pixels), photometric="rgb")
    tifffile.imwrite(tmp_path / "first.tif", pixels, photometric="rgb", planarconfig="separate")
    assert (one(tmp_path / "last.tif").channels, one(tmp_path / "first.tif").channels) == (
        4 - bool(fourth),
        4,
    )
    assert one(tmp_path / "first.tif", labels_shape=pixels.shape).axes == "ZYX"


@pytest.mark.parametrize(("mode", "shown"), [("LA", "L"), ("CMYK", "RGB")])
def test_a_tiff_from_a_photo_editor_is_read_as_it_looks(tmp_path, mode, shown):
    samples = np.random.default_rng(0).integers(256, size=(20, 30, len(mode)), dtype=np.uint8)
    picture = Image.frombytes(mode, (30, 20), samples.tobytes())
    picture.save(tmp_path / "a.tif")
    expected = np.moveaxis(np.atleast_3d(picture.convert(shown)), -1, 0)
    np.testing.assert_allclose(one(tmp_path / "a.tif").read(), expected, atol=1)


def test_a_mask_in_grey_with_alpha_is_the_same_in_tiff_and_png(tmp_path):
    mask = np.zeros((20, 30, 2), np.uint8)
    mask[2:8, 2:8], mask[10:15, 10:15] = (0, 255), (200, 255)
    tifffile.imwrite(image := tmp_path / "image.tif", np.zeros((20, 30), np.uint8))
    found = []
    for name in ("mask.tif", "mask.png"):
        Image.fromarray(mask).save(tmp_path / name)
        found.append(open_pair(image, tmp_path / name, AxisHints())[0].labels.read())
    np.testing.assert_array_equal(*found)
    assert len(np.unique(found[0])) == 3


def test_a_tint_is_one_channel(tmp_path):
    picture = Image.fromarray(grey := np.uint8(PIXELS[0] >> 8))
    picture.putpalette([part for level in range(256) for part in (0, level, 0)])
    picture.save(tmp_path / "green.png")
    np.testing.assert_array_equal(one(tmp_path / "green.png").read(), [grey])


@pytest.mark.parametrize(
    ("kind", "metadata", "spacing", "unit"),
    [
        ("ome", {"TimeIncrement": 2, "TimeIncrementUnit": "h"}, {"T": 7200}, "µm"),
        (
            "ome",
            {"PhysicalSizeX": 5, "PhysicalSizeXUnit": "Å", "PhysicalSizeZ": 1},
            {"Z": 1000, "X": 0.5},
            "nm",
        ),
        ("ome", {"PhysicalSizeX": 1e-10, "PhysicalSizeXUnit": "m"}, {"X": 1e-4}, "µm"),
        (
            "imagej",
            {"unit": "microns", "yunit": "nm", "spacing": -2},
            {"Z": 2, "Y": 1e-3, "X": 1},
            "µm",
        ),
        ("imagej", {"finterval": 3, "tunit": "fortnight"}, {}, None),
        ("bigtiff", {"spacing": [1, 2, 3], "range": [0, 9]}, {"Y": 1, "X": 1}, None),
    ],
)
def test_calibration_is_converted_or_left_out(tmp_path, kind, metadata, spacing, unit):
    options = {kind: True, "metadata": {"axes": "TZYX", **metadata}}
    tifffile.imwrite(tmp_path / "a.tif", PIXELS.reshape(2, 2, 6, 7), **GREY, **options)
    stack = one(tmp_path / "a.tif")
    assert (stack.spacing, stack.unit) == (pytest.approx(spacing), unit)


def test_each_file_of_an_ome_set_is_its_own_position(tmp_path):
    images = "".join(
        f'<Image ID="Image:{n}"><Pixels ID="Pixels:{n}" DimensionOrder="XYCZT" Type="uint16" '
        f'SizeX="7" SizeY="6" SizeC="1" SizeZ="1" SizeT="1"><Channel ID="Channel:{n}:0"/>'
        f'<TiffData PlaneCount="1"><UUID FileName="{n}.ome.tif">urn:uuid:{n}</UUID></TiffData>'
        "</Pixels></Image>"
        for n in range(3)
    )
    for n in range(2):  # the third is missing
        xml = f'<?xml version="1.0"?><OME UUID="urn:uuid:{n}">{images}</OME>'
        tifffile.imwrite(tmp_path / f"{n}.ome.tif", PIXELS[n], description=xml, metadata=None)
    for n in range(2):
        np.testing.assert_array_equal(one(tmp_path / f"{n}.ome.tif").read()[0], PIXELS[n])


def test_a_zarr_with_missing_chunks_comes_with_a_note(tmp_path):
    write_zarr(tmp_path / "a.zarr", PIXELS, "ZYX", 2)
    assert one(tmp_path / "a.zarr").notes == ()
    (tmp_path / "a.zarr/0/1.0.0").unlink()
    assert "lacks some chunks" in one(tmp_path / "a.zarr").notes[0]


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".tif"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_an_image_is_turned_as_viewers_show_it(tmp_path, suffix, orientation):
    path, exif = tmp_path / f"a{suffix}", Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    picture = Image.fromarray(last(np.uint8(PIXELS[:3] >> 8)))
    picture.save(path, exif=exif)
    with Image.open(path) as file:
        shown = np.moveaxis(np.asarray(ImageOps.exif_transpose(file)), -1, 0)
    stack = one(path)
    np.testing.assert_array_equal(stack.read(), shown)
    np.testing.assert_array_equal(stack.read((slice(1, 3), slice(2, 5))), shown[:, 1:3, 2:5])
    assert len(stack.notes) == (orientation > 1)


@pytest.mark.parametrize("orientation", range(5, 9))
def test_an_image_is_not_turned_if_its_labels_fit_it_only_as_stored(tmp_path, orientation):
    path, tag = tmp_path / "a.tif", (274, "H", 1, orientation, True)
    tifffile.imwrite(path, PIXELS[0], extratags=[tag], resolution=(2e4, 1e4), resolutionunit=3)
    turned, stored = one(path, labels_shape=(7, 6)), one(path, labels_shape=(6, 7))
    assert (turned.extent, turned.spacing) == ((7, 6), {"Y": 5e-5, "X": 1e-4})
    assert (stored.spacing, "not turned" in stored.notes[0]) == ({"Y": 1e-4, "X": 5e-5}, True)
    np.testing.assert_array_equal(stored.read(), PIXELS[:1])


def test_damaged_exif_is_passed_over(tmp_path):
    Image.fromarray(PIXELS[0]).save(tmp_path / "a.png", exif=b"Exif\0\0no tags at all")
    np.testing.assert_array_equal(one(tmp_path / "a.png").read(), PIXELS[:1])


@pytest.mark.parametrize("suffix", [".bmp", ".gif"])
def test_bmp_and_gif_keep_their_greys_and_colours(tmp_path, suffix):
    path, pixels = tmp_path / f"a{suffix}", np.uint8(PIXELS >> 8)
    Image.fromarray(pixels[0]).save(path)
    np.testing.assert_array_equal(one(path).read(), pixels[:1])
    Image.fromarray(last(pixels[:3])).save(path)
    np.testing.assert_array_equal(one(path).read(), pixels[:3])


def test_the_frames_of_an_animation_are_time_points(tmp_path):
    first, *others = map(Image.fromarray, pixels := np.uint8(PIXELS >> 8))
    first.save(tmp_path / "a.gif", save_all=True, append_images=others)
    assert one(tmp_path / "a.gif").axes == "TYX"
    np.testing.assert_array_equal(one(tmp_path / "a.gif").read()[0], pixels)


def test_a_pickle_is_never_opened(tmp_path):
    np.save(tmp_path / "a_seg.npy", {"masks": PIXELS})
    with pytest.raises(lt.BadInput, match=r"pickle.*Save masks as PNG"):
        one(tmp_path / "a_seg.npy")


def test_colour_pages_are_slices(tmp_path):
    pixels = np.stack([last(PIXELS[:3])] * 2)
    tifffile.imwrite(tmp_path / "a.tif", pixels, photometric="rgb", metadata=None)
    stack = one(tmp_path / "a.tif")
    assert (stack.axes, stack.channels, "give axes" in stack.notes[0]) == ("ZYXC", 3, True)


@pytest.mark.parametrize(
    ("shape", "examples"),
    [
        ((5, 20, 20), "ZYX, CYX or TYX"),
        ((20, 20, 5), "YXC"),
        ((12, 20, 20, 2), "ZYXC or TYXC"),
        ((2, 5, 20, 20), "ZCYX, CZYX, TZYX or TCYX"),
    ],
)
def test_the_axes_that_are_suggested_fit_the_file(tmp_path, shape, examples):
    tifffile.imwrite(tmp_path / "a.tif", np.zeros(shape, np.uint8), **GREY)
    with pytest.raises(lt.BadInput, match=f"such as {examples}.$"):
        one(tmp_path / "a.tif")


@pytest.mark.parametrize(
    ("dots", "options", "width"),
    [
        (72, {"resolutionunit": "INCH"}, None),
        (1200, {"resolutionunit": "INCH"}, None),
        (72, {"resolutionunit": "NONE"}, None),
        (118.11, {"resolutionunit": "CENTIMETER"}, None),
        (300, {"imagej": True, "metadata": {"unit": "inch"}}, None),
        (1, {"ome": True, "metadata": {"PhysicalSizeX": 352.7778, "PhysicalSizeY": 352.8}}, None),
        (50_800, {"resolutionunit": "INCH"}, (0.5, "µm")),
        (20_000, {"resolutionunit": "CENTIMETER"}, (5e-5, "cm")),
        (300, {"imagej": True, "metadata": {"unit": "um"}}, (1 / 300, "µm")),
    ],
)
def test_the_dpi_of_a_screen_or_printer_is_no_calibration(tmp_path, dots, options, width):
    tifffile.imwrite(tmp_path / "a.tif", PIXELS[0], resolution=(dots, dots), **options)
    stack = one(tmp_path / "a.tif")
    assert (stack.spacing.get("X"), stack.unit) == pytest.approx(width or (None, None))


def test_a_thumbnail_is_no_series(tmp_path):
    with tifffile.TiffWriter(tmp_path / "a.tif") as file:
        file.write(last(np.uint8(PIXELS[:3, :2, :5])), subfiletype=1, metadata=None)
        file.write(PIXELS[0], metadata=None)
    np.testing.assert_array_equal(one(tmp_path / "a.tif").read(), PIXELS[:1])


def test_zarr_labels_need_no_chunks_for_their_background(tmp_path):
    labels = np.zeros_like(PIXELS)
    labels[0, 0, 0] = 5
    write_zarr(tmp_path / "a.zarr/labels/cells", labels, "ZYX", 2)
    stack = one(tmp_path / "a.zarr/labels/cells")
    assert (stack.notes, stack.read().sum()) == ((), 5)


@pytest.mark.parametrize("version", [2, 3])
def test_a_plate_is_its_wells_and_not_its_tables(tmp_path, version):
    def group(name, said):
        attributes = {"ome": said} if version == 3 else said
        zarr.open_group(tmp_path / name, mode="a", zarr_format=version).attrs.update(attributes)

    group("p.zarr", {"plate": {"wells": [{"path": "B/9"}, {"path": "B/10"}]}})
    for well, pixels in zip(("B/9", "B/10"), PIXELS, strict=False):
        group(f"p.zarr/{well}", {"well": {"images": [{"path": "0"}]}})
        write_zarr(tmp_path / f"p.zarr/{well}/0", pixels, "YX", version)
    group("p.zarr/tables", {})
    zarr.create_array(tmp_path / "p.zarr/tables/X", data=PIXELS[3], zarr_format=version)
    np.testing.assert_array_equal(
        [s.read()[0] for s in open_images(tmp_path / "p.zarr")], PIXELS[:2]
    )


def test_zarr_axes_go_by_their_type(tmp_path):
    write_zarr(tmp_path / "a.zarr", PIXELS, "ZYX", 2)
    group = zarr.open_group(tmp_path / "a.zarr")
    (multiscale,) = group.attrs["multiscales"]
    for axis, name in zip(multiscale["axes"], ("depth", "row", "column"), strict=True):
        axis.update(name=name, type="space")
    group.attrs["multiscales"] = [multiscale]
    stack = one(tmp_path / "a.zarr")
    assert (stack.axes, stack.spacing, stack.unit) == (
        "ZYX",
        {"Z": 0.5, "Y": 0.25, "X": 0.25},
        "µm",
    )


def test_given_axes_overrule_metadata_and_likely_ones_do_not(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", PIXELS, imagej=True, metadata={"axes": "ZYX"})
    assert one(tmp_path / "a.tif", given="TYX").axes == "TYX"
    assert one(tmp_path / "a.tif", likely="TYX").axes == "ZYX"
    assert one(tmp_path / "a.tif", given="ZCYX").axes == "ZYX"


@pytest.mark.parametrize(
    "options",
    [
        {"imagej": True, "metadata": {"axes": "ZYX"}},
        {"ome": True, "metadata": {"axes": "ZYX"}},
        {"metadata": None},
        {"metadata": None, "compression": "lzw"},
        {"compression": "zlib", "tile": (16, 16)},
        None,
    ],
)
def test_a_file_cut_anywhere_is_refused_or_whole(tmp_path, options):
    pixels = np.random.default_rng(0).integers(1, 255, (12, 20, 20), np.uint8)
    path = tmp_path / ("cut.tif" if options else "cut.png")
    if options:
        tifffile.imwrite(path, pixels, **GREY, **options)
    else:
        Image.fromarray(pixels.reshape(-1, 20)).save(path)
    content, refusals = path.read_bytes(), []
    for length in range(0, len(content), 53):
        path.write_bytes(content[:length])
        try:
            assert one(path).read().tobytes() == pixels.tobytes(), length
        except lt.BadInput as error:
            refusals.append(str(error))
    assert len(refusals) > 50
    assert all(path.name in refusal for refusal in refusals)


def test_what_is_past_a_limit_is_refused_unread(tmp_path):
    zarr.create_array(tmp_path / "a.zarr", shape=(10**6, 10**6), chunks=(512, 512), dtype="u1")
    with pytest.raises(lt.BadInput, match=r"a\.zarr is too large"):
        one(tmp_path / "a.zarr")
    zarr.create_array(tmp_path / "b.zarr", shape=(10**5, 10**5), chunks=(10**5,) * 2, dtype="u1")
    with pytest.raises(lt.BadInput, match="limit is 4 GiB"):
        one(tmp_path / "b.zarr")


@pytest.mark.parametrize(("dtype", "axes"), list(product(["u1", "u2", "i4"], ["YX", "TZYX"])))
def test_results_keep_their_calibration(tmp_path, dtype, axes):
    labels = np.random.default_rng(0).integers(0, 200, (2, 3, 530, 20)[-len(axes) :]).astype(dtype)
    spacing = dict(list({"T": 30, "Z": 2, "Y": 0.25, "X": 0.5}.items())[-len(axes) :])
    image = Stack("image", labels, axes, spacing, "µm")
    writing.write_tiff(tmp_path / "a.tif", [(image, labels)])
    back = one(tmp_path / "a.tif")
    assert (back.axes, back.spacing, back.unit) == (axes, pytest.approx(spacing), "µm")
    np.testing.assert_array_equal(back.read()[0], labels)


@pytest.mark.parametrize(
    ("name", "expected"),
    {
        "files/imagej_zcyx_16bit.tif": '["ZCYX", [17, 2, 88, 89]]',
        "files/imagej_cyx_16bit.tif": '["CYX", [3, 350, 350]]',
        "files/imagej_tyx.tif": '["TYX", [3, 313, 313]]',
        "files/imagej_rgb.tif": '["YXC", [257, 280, 3]]',
        "files/lzw.tiff": '["YX", [1344, 1024]]',
        "files/multiseries.ome.tiff": '["CYX", [4, 5, 5]]' * 6,
        "files/grey_as_rgba.png": '["YX", [256, 256]]',
        "files/tubhiswt4D_sub.zarr": '["TCZYX", [3, 1, 2, 512, 512]]',
        "plant3d/train/images/1135.tif": '["ZYX", [100, 100, 100]]',
    }.items(),
)
def test_other_programs_files(real_data, name, expected):
    stacks = open_images(real_data / name)
    assert "".join(json.dumps([s.axes, s.pixels.shape]) for s in stacks) == expected
    assert all(stack.read().any() for stack in stacks)


@pytest.mark.parametrize(
    ("unit", "spellings"),
    [
        ("µm", r"um Microns micrometre \u00B5m meter"),
        ("nm", "nanometers NM Å A angstrom picometer"),
        ("mm", "millimetre"),
        ("in", "inch inches"),
        ("px", "px"),
        ("au", "au"),
        ("9**9**9", "9**9**9"),
    ],
)
def test_a_unit_is_known_by_any_spelling(unit, spellings):
    assert {calibration({"X": (1, each)})[1] for each in spellings.split()} == {unit}
    for written, seconds in {"usec": 1e-6, "us": 1e-6, "msec": 1e-3, "Sec": 1, "hr": 3600}.items():
        assert calibration({"T": (1, written)})[0] == {"T": seconds}
