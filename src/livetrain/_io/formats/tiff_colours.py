"""The colours of a TIFF that a photo editor has saved with transparency, or for print."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from tifffile import EXTRASAMPLE, PHOTOMETRIC, TiffPage

from livetrain._io.axes import COLOUR
from livetrain._io.formats.raw import RawImage
from livetrain._io.lazy import OnDemand
from livetrain._io.regions import Box

_ALPHA = (EXTRASAMPLE.ASSOCALPHA,), (EXTRASAMPLE.UNASSALPHA,)


def as_rgb(image: RawImage, page: TiffPage, axis: int) -> RawImage:
    """Return grey with alpha as RGBA, and CMYK as RGB, as they are read from PNG and JPEG."""
    if page.photometric == PHOTOMETRIC.MINISBLACK and page.extrasamples in _ALPHA:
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
