"""Outlines lie where Fiji and QuPath show them, also on images that livetrain reads otherwise."""

import json
from contextlib import nullcontext
from dataclasses import replace

import mrcfile
import numpy as np
import pytest
import tifffile
from roifile import ROI_TYPE, ImagejRoi

from livetrain import BadInput
from livetrain._datasets.labels import from_outlines
from livetrain._io.opening import open_images
from livetrain._io.stack import Stack
from livetrain._jobs import Labelled, MeasureSettings, write_results

SHOWN = np.zeros((10, 17), np.uint16)
SHOWN[1:4, 11:16] = 1
SUFFIXES = {"imagej": "zip", "geojson": "geojson"}


def write_mrc(path, stored, order):
    with mrcfile.new(path, stored) as file:
        file.header.mapc, file.header.mapr, file.header.maps = order
    return open_images(path)[0]


@pytest.fixture(params=[*range(1, 9), (1, 2, 3), (2, 1, 3)], ids=str)
def image(request, tmp_path):
    """An image that Fiji shows as `SHOWN`, on each slice."""
    if isinstance(request.param, tuple):
        return write_mrc(tmp_path / "a.mrc", np.stack([SHOWN[::-1]] * 2), request.param)
    tifffile.imwrite(tmp_path / "a.tif", SHOWN, extratags=[(274, "H", 1, request.param, True)])
    return open_images(tmp_path / "a.tif")[0]


def write_outlines(image, out, kind):
    files = [("a.tif", lambda: nullcontext([Labelled("a.tif", image, image.read()[0])]))]
    assert write_results(files, out, MeasureSettings(outlines=kind), float)[0] == []
    return out / f"a.{SUFFIXES[kind]}"


def first_plane(pixels):
    return pixels.reshape(-1, *pixels.shape[-2:])[0]


def test_drawn_outlines_lie_on_their_objects(image, tmp_path):
    box = {"top": 1, "bottom": 4, "left": 11, "right": 16}
    ImagejRoi(roitype=ROI_TYPE.RECT, position=1, **box).tofile(tmp_path / "a.roi")
    polygon = {"type": "Polygon", "coordinates": [[[11, 1], [16, 1], [16, 4], [11, 4], [11, 1]]]}
    (tmp_path / "a.geojson").write_text(json.dumps(polygon))
    for name in ("a.roi", "a.geojson"):
        labels = from_outlines(tmp_path / name, image).read()
        np.testing.assert_array_equal(first_plane(labels), first_plane(image.read()))


@pytest.mark.parametrize("kind", SUFFIXES)
def test_written_outlines_fit_what_fiji_shows_and_read_back(image, tmp_path, kind):
    path = write_outlines(image, tmp_path / "out", kind)
    np.testing.assert_array_equal(from_outlines(path, image).read(), image.read()[0])
    shown = Stack("a", np.broadcast_to(SHOWN, (*image.extent[:-2], *SHOWN.shape)), image.order)
    np.testing.assert_array_equal(first_plane(from_outlines(path, shown).read()), SHOWN)


@pytest.mark.parametrize("kind", SUFFIXES)
def test_outlines_that_were_written_unturned_stay_on_their_pixels(tmp_path, kind):
    image = write_mrc(tmp_path / "a.mrc", SHOWN, (1, 2, 3))
    path = write_outlines(replace(image, pixels=SHOWN), tmp_path / "out", kind)
    np.testing.assert_array_equal(from_outlines(path, image).read(), SHOWN)


def test_outlines_are_refused_on_a_map_whose_sections_are_not_its_slices(tmp_path):
    image = write_mrc(tmp_path / "a.mrc", np.stack([SHOWN] * 12), (3, 1, 2))
    ImagejRoi(roitype=ROI_TYPE.RECT, position=1, bottom=2, right=2).tofile(tmp_path / "a.roi")
    with pytest.raises(BadInput, match="save it as TIFF"):
        from_outlines(tmp_path / "a.roi", image)
