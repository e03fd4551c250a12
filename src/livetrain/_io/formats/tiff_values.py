"""ImageJ's calibration of pixel values, with which it also stores signed 16-bit images."""

from dataclasses import replace
from typing import Any

import numpy as np

from livetrain._io.axes import COLOUR
from livetrain._io.formats.arranging import calibrated
from livetrain._io.formats.raw import RawImage
from livetrain._io.regions import middle_of, padded, whole

_STRAIGHT_LINE, _NONE = 0, 20  # ImageJ's numbers for its functions
_SIGNED = -(2**15), 1
_NOT_APPLIED = (
    "has a calibration curve from ImageJ that is no rising straight line, and is read without it. "
    "To measure calibrated values, convert it to 32-bit in ImageJ."
)


def with_imagej_values(image: RawImage, said: dict[str, Any]) -> RawImage:
    """Give an image the ``scale`` that ImageJ measures it with."""
    function, scale = said.get("cf", _NONE), (said.get("c0"), said.get("c1"))
    if function == _NONE or image.pixels.dtype.kind != "u" or COLOUR in image.axes:
        return image
    is_line = function == _STRAIGHT_LINE and all(isinstance(c, int | float) for c in scale)
    if not is_line or not said["c1"] > 0 or (said.get("zeroclip") and said["c0"] < 0):
        return replace(image, notes=(*image.notes, _NOT_APPLIED))
    image = replace(image, scale=(said["c0"], said["c1"]))
    # Labels may only inherit their image's calibration. Truly signed ones are stored around 2**15.
    shape = image.pixels.shape
    middle = middle_of(whole(shape), padded((64, 64), len(shape), 1))
    is_signed = scale == _SIGNED and np.max(image.pixels[middle]) >= 2**14
    return calibrated(image) if is_signed else image
