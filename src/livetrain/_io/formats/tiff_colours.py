"""The colours of a TIFF that is neither plain grey nor RGB."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC, TiffPage, TiffPageSeries

from livetrain._io.axes import COLOUR
from livetrain._io.formats.raw import RawImage
from livetrain._io.lazy import OnDemand
from livetrain._io.regions import Box

_ALPHA = (EXTRASAMPLE.ASSOCALPHA,), (EXTRASAMPLE.UNASSALPHA,)
_PICTURES = ("generic", "uniform")  # the kinds of file that photo editors write
_OTHER_SPACES = (PHOTOMETRIC.YCBCR, PHOTOMETRIC.CIELAB, PHOTOMETRIC.ICCLAB, PHOTOMETRIC.ITULAB)
_JPEG = (COMPRESSION.JPEG, COMPRESSION.OJPEG, COMPRESSION.APERIO_JP2000_YCBC)  # decoded as RGB
_WHITE_IS_0 = (
    "shows 0 as white, and is read with its stored values, as ImageJ reads it. To use it as it "
    "looks, invert it."
)


def with_colours_of(page: TiffPage, image: RawImage, series: TiffPageSeries) -> RawImage:
    """Return grey with alpha as RGBA, and CMYK as RGB, as they are read from PNG and JPEG."""
    # tifffile saves each boolean mask so, whatever it is to look like.
    if page.photometric == PHOTOMETRIC.MINISWHITE and page.bitspersample > 1:
        return replace(image, notes=(*image.notes, _WHITE_IS_0))
    if (axis := series.axes.find(COLOUR)) < 0:
        return image
    if page.photometric in _OTHER_SPACES and page.compression not in _JPEG:
        space = PHOTOMETRIC(page.photometric).name
        note = (
            f"has its colours as {space}, and is read so. For red, green and blue, save it as RGB."
        )
        return replace(image, notes=(*image.notes, note))
    has_alpha = series.kind in _PICTURES and page.extrasamples in _ALPHA
    if page.photometric == PHOTOMETRIC.MINISBLACK and has_alpha:
        return _converted(image, axis, 4, lambda samples: samples[[0, 0, 0, 1]])
    is_cmyk = page.photometric == PHOTOMETRIC.SEPARATED and page.samplesperpixel >= 4
    if is_cmyk and image.pixels.dtype.kind == "u":
        return _converted(image, axis, 3, _from_inks)
    return image


def _from_inks(inks: NDArray[Any]) -> NDArray[Any]:
    full = np.iinfo(inks.dtype).max
    return np.round((full - inks[:3]) * (1 - inks[3] / full)).astype(inks.dtype)


def _converted(
    image: RawImage, axis: int, count: int, convert: Callable[[NDArray[Any]], NDArray[Any]]
) -> RawImage:
    stored = image.pixels

    def read(box: Box) -> NDArray[Any]:
        samples = stored[(*box[:axis], slice(0, stored.shape[axis]), *box[axis + 1 :])]
        return np.moveaxis(convert(np.moveaxis(samples, axis, 0))[box[axis]], 0, axis)

    pixels = OnDemand((*stored.shape[:axis], count, *stored.shape[axis + 1 :]), stored.dtype, read)
    axes = image.axes[:axis] + COLOUR + image.axes[axis + 1 :]
    return replace(image, pixels=pixels, axes=axes, has_alpha=True)
