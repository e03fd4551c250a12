"""What TIFFs say in ways of their own: pixel sizes, intensities, and that they are cut short."""

import struct

import numpy as np
import pytest
import tifffile

from livetrain import BadInput
from livetrain._datasets.datasets import open_file, open_pair
from livetrain._io.axes import AxisHints
from livetrain._io.formats import tiff

PIXELS = np.random.default_rng(0).integers(1, 4000, (3, 64, 48), np.uint16)


def one(path):
    (image,) = open_file(path, AxisHints(likely="ZYX"))
    return image


def in_microns(path):
    image = one(path)
    factor = {"nm": 1e-3, "µm": 1, None: 0}[image.unit]
    return pytest.approx({axis: step * factor for axis, step in image.spacing.items()})


@pytest.mark.parametrize(
    ("tag", "text", "expected"),
    [
        (34682, "[Scan]\r\nPixelWidth=2e-008\r\nPixelHeight=3e-008", {"Y": 0.03, "X": 0.02}),
        (34680, "[EScan]\r\nPixelWidth=2e-008", {"Y": 0.02, "X": 0.02}),
        (34682, "[Scan]\r\nPixelWidth=\r\n[Beam]\r\nHV=5000", {}),
        (
            34118,
            "0\r\nAP_IMAGE_PIXEL_SIZE\r\nImage Pixel Size = 930.4 pm",
            {"Y": 9304e-7, "X": 9304e-7},
        ),
        (34118, "0\r\nAP_PIXEL_SIZE\r\nPixel Size = 1.5 µm", {"Y": 1.5, "X": 1.5}),
        (
            34118,
            "0\r\n0\r\n0\r\n3.0e-009\r\nAP_PIXEL_SIZE\r\nPixel Size = 3 nm",
            {"Y": 0.064, "X": 0.064},
        ),
        (34118, "0\r\nAP_MAG\r\nMag = 10 K X", {}),
    ],
)
def test_electron_microscopes_give_their_pixel_size(tmp_path, tag, text, expected):
    tags = [(tag, "s", 0, text.encode("cp1252"), True)]
    tifffile.imwrite(tmp_path / "a.tif", PIXELS[0], extratags=tags, resolution=(96, 96))
    assert in_microns(tmp_path / "a.tif") == expected


@pytest.mark.parametrize("state", ["on", "off"])
def test_metaseries_gives_its_steps_if_it_is_calibrated(tmp_path, state):
    with tifffile.TiffWriter(tmp_path / "a.tif") as file:
        for z, plane in enumerate(PIXELS):
            said = {"state": ("bool", state), "x": ("float", 0.3), "y": ("float", 0.4)}
            said = {f"spatial-calibration-{key}": each for key, each in said.items()}
            said |= {
                "spatial-calibration-units": ("string", "um"),
                "z-position": ("float", 9 - 2 * z),
            }
            props = "".join(
                f'<prop id="{k}" type="{t}" value="{v}"/>' for k, (t, v) in said.items()
            )
            xml = f"<MetaData><PlaneInfo>{props}</PlaneInfo></MetaData>"
            file.write(plane, description=xml, software="MetaSeries", metadata=None)
    assert in_microns(tmp_path / "a.tif") == ({"Z": 2, "Y": 0.4, "X": 0.3} if state == "on" else {})


def test_a_metamorph_stack_gives_its_steps(tmp_path):
    def write(end):
        # Calibrated, X, Y, the unit, and an entry with no value, as MetaMorph often leaves.
        entries = 3, 1, 4, end, 5, end + 8, 6, end + 16, 16, 0
        planes = (3, 2, 2_455_000, 0, 2_455_000, 0) * 3
        tags = [(33628, "I", 10, entries, True), (33629, "2I", 9, planes, True)]
        tifffile.imwrite(path, PIXELS[0], extratags=tags, metadata=None)
        data = path.read_bytes() + PIXELS[1:].tobytes()
        # These two tags count entries and planes, and not numbers.
        data = data.replace(struct.pack("<HHI", 33628, 4, 10), struct.pack("<HHI", 33628, 4, 5))
        data = data.replace(struct.pack("<HHI", 33629, 5, 9), struct.pack("<HHI", 33629, 5, 3))
        path.write_bytes(data + struct.pack("<5I3s", 1, 4, 1, 2, 3, b"um"))
        return len(data)

    path = tmp_path / "a.stk"
    write(write(0))
    assert in_microns(path) == {"Z": 1.5, "Y": 0.5, "X": 0.25}
    np.testing.assert_array_equal(one(path).read()[0], PIXELS)


def write_calibrated(path, stored, offset, slope, function=0):
    said = {"cf": function, "c0": offset, "c1": slope, "vunit": "Gray Value"}
    tifffile.imwrite(path, stored, imagej=True, metadata=said)


@pytest.mark.parametrize(
    ("offset", "slope", "dtype"), [(-32768.0, 1.0, "i2"), (-33792.0, 1.0, "i4"), (-2.0, 0.25, "f4")]
)
def test_imagejs_straight_lines_give_intensities_but_no_labels(tmp_path, offset, slope, dtype):
    stored, mask = PIXELS[0] + 31_000, np.uint16(PIXELS[0] > 2000)
    write_calibrated(tmp_path / "a.tif", stored, offset, slope)
    write_calibrated(tmp_path / "mask.tif", mask, offset, slope)
    (found,) = open_pair(tmp_path / "a.tif", tmp_path / "mask.tif", AxisHints())
    assert found.image.pixels.dtype == dtype
    np.testing.assert_array_equal(found.image.read()[0], offset + slope * stored)
    np.testing.assert_array_equal(found.labels.read(), mask)


def test_signed_labels_and_each_file_of_a_sequence_have_their_own_offset(tmp_path):
    labels = PIXELS[:2].astype(int) % 4 - 1
    write_calibrated(tmp_path / "mask.tif", np.uint16(labels + 2**15), -32768.0, 1.0)
    for z in (0, 1):
        write_calibrated(tmp_path / f"a_z{z}.tif", PIXELS[z], -10.0 * z, 1.0)
    (found,) = open_pair(tmp_path / "a_z*.tif", tmp_path / "mask.tif", AxisHints())
    np.testing.assert_array_equal(found.image.read()[0], PIXELS[:2] - np.c_[[0, 10]][..., None])
    np.testing.assert_array_equal(found.labels.read(), labels)


@pytest.mark.parametrize(("function", "slope"), [(4, 2.0), (0, -1.0)])
def test_other_curves_leave_the_stored_values_and_say_so(tmp_path, function, slope):
    write_calibrated(tmp_path / "a.tif", PIXELS[0], 5.0, slope, function)
    image = one(tmp_path / "a.tif")
    np.testing.assert_array_equal(image.read(), PIXELS[:1])
    assert "32-bit" in image.notes[0]


@pytest.mark.parametrize("is_large", [False, True])
@pytest.mark.parametrize("left", [0.8, 0])
@pytest.mark.parametrize("layout", [{"rowsperstrip": 16}, {"tile": (16, 16)}])
@pytest.mark.parametrize("compression", [None, "lzw", "packbits", "zlib", "jpeg"])
def test_a_part_that_is_cut_short_is_refused(
    tmp_path, monkeypatch, compression, layout, left, is_large
):
    monkeypatch.setattr(tiff, "READ_WHOLE_BYTES", 0 if is_large else 2**26)
    tifffile.imwrite(
        path := tmp_path / "a.tif", PIXELS[0].astype("u1"), compression=compression, **layout
    )
    with tifffile.TiffFile(path, mode="r+b") as file:
        tag = file.pages[0].tags["TileByteCounts" if "tile" in layout else "StripByteCounts"]
        tag.overwrite((tag.value[0], int(tag.value[1] * left), *tag.value[2:]))
    with pytest.raises(BadInput, match="cannot be read"):
        one(path).read((slice(0, 16), slice(16, 32)) if "tile" in layout else (slice(16, 32),) * 2)
