"""Outlines are in the coordinates of Fiji and QuPath, which show some images another way up.

They ignore the orientation tag, and show the rows of an MRC file from the bottom up.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from livetrain._control import BadInput
from livetrain._io.formats.arranging import ORIENTATIONS
from livetrain._io.regions import Box
from livetrain._io.stack import Pixels, Stack


class Turned:
    """Pixels that this orientation tag makes of what Fiji shows; see `RawImage.orientation`."""

    def __init__(self, pixels: Pixels, orientation: int) -> None:
        self._pixels, self.orientation = pixels, orientation
        self.shape, self.dtype = pixels.shape, pixels.dtype

    def __getitem__(self, box: Box) -> Any:
        return self._pixels[box]


def is_turned(image: Stack) -> bool:
    return isinstance(image.pixels, Turned)


def from_viewer(rings: Sequence[NDArray[Any]], image: Stack) -> list[NDArray[Any]]:
    """Bring rings of (y, x) from Fiji or QuPath onto an image's pixels."""
    if not isinstance(image.pixels, Turned):
        return list(rings)
    order, is_flipped = _turn(image, image.pixels.orientation)
    swapped = (ring[:, order] for ring in rings)
    return [np.where(is_flipped, image.extent[-2:] - ring, ring) for ring in swapped]


def to_viewer(rings: Sequence[NDArray[Any]], image: Stack) -> list[NDArray[Any]]:
    """Bring rings of (x, y) from an image's pixels to Fiji or QuPath. They keep their direction."""
    if not isinstance(image.pixels, Turned):
        return list(rings)
    order, is_flipped = _turn(image, image.pixels.orientation)
    step = -1 if (sum(is_flipped) + order[0]) % 2 else 1
    size = np.array(image.extent[:-3:-1], np.int32)
    return [np.where(is_flipped[::-1], size - ring, ring)[::step, order] for ring in rings]


def _turn(image: Stack, orientation: int) -> tuple[list[int], list[bool]]:
    """Return which of the viewer's axes the image's Y and X are, and whether each is flipped."""
    if orientation not in ORIENTATIONS:
        raise BadInput(
            f"The sections of {image.name} do not lie along Z, so Fiji and QuPath show other "
            "planes than livetrain reads. To use outlines, open it in Fiji and save it as TIFF."
        )
    flips, is_swapped = ORIENTATIONS[orientation]
    order = [1, 0] if is_swapped else [0, 1]
    return order, ["YX"[axis] in flips for axis in order]
