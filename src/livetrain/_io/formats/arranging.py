"""What several formats need done to their images: splitting, turning and scaling."""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import NDArray

from livetrain._control import Message, Remedy, Setting
from livetrain._io.axes import COLOUR, UNKNOWN
from livetrain._io.formats.raw import RawImage
from livetrain._io.lazy import OnDemand, flipped, indexed, transposed
from livetrain._io.regions import Box

SERIES = "P"
"""An axis along which lie separate images, such as stage positions or tiles."""

ORIENTATIONS = {
    2: ("X", False),
    3: ("YX", False),
    4: ("Y", False),
    5: ("", True),
    6: ("Y", True),
    7: ("YX", True),
    8: ("X", True),
}
"""For each value of the orientation tag: the stored axes to flip, and whether to swap them then."""
_SWAPS_UNDONE = {5: 5, 6: 8, 7: 7, 8: 6}
_TURNED = (
    "is turned as its orientation tag says. If a label image was made in a program that ignores "
    "the tag, such as ImageJ, save the image again from that program."
)
_NOT_TURNED = (
    "is not turned as its orientation tag says, because its labels fit it as it is stored."
)
_OPPOSITE = dict(zip("LRPAIS", "RLAPSI", strict=True))
_REALIGNED = "is stored in another orientation than its image, and is turned to fit it."
_NOT_REALIGNED = (
    "states another place in the scanner than its image, and is laid on it as it is stored. If "
    "its header is right, resample it to the image's grid."
)
_AS_CHANNELS = Message(
    "is read with its fourth axis as channels.", Remedy("If that is time, {}.", Setting.AXES)
)


def as_series(image: RawImage) -> list[RawImage]:
    """Split an image along its `SERIES` axes, and drop the axes of length 1."""
    sizes = list(zip(image.axes, image.pixels.shape, strict=True))
    # Each channel of a colour camera is a picture of its own.
    split = SERIES + "C" * any(axis == COLOUR and n > 1 for axis, n in sizes)
    is_kept = [axis in "YX" or (n > 1 and axis not in split) for axis, n in sizes]
    axes = "".join(axis for axis, kept in zip(image.axes, is_kept, strict=True) if kept)
    choices: list[Sequence[int | slice]] = [
        [slice(None)] if kept else range(n) for kept, (_, n) in zip(is_kept, sizes, strict=True)
    ]
    return [replace(image, pixels=indexed(image.pixels, at), axes=axes) for at in product(*choices)]


def upright(image: RawImage, orientation: object) -> RawImage:
    """Turn an image as the orientation tag of TIFF and Exif says, as photo viewers do."""
    if not isinstance(orientation, int) or orientation not in ORIENTATIONS:
        return image
    flips, is_swapped = ORIENTATIONS[orientation]
    pixels, spacing = flipped(image.pixels, tuple(map(image.axes.index, flips))), image.spacing
    if is_swapped:
        other = {"Y": "X", "X": "Y"}
        order = (image.axes.index(other[a]) if a in other else i for i, a in enumerate(image.axes))
        pixels = transposed(pixels, tuple(order))
        spacing = {other.get(axis, axis): step for axis, step in spacing.items()}
    notes = (*image.notes, _TURNED)
    return replace(image, pixels=pixels, spacing=spacing, notes=notes, orientation=orientation)


def calibrated(image: RawImage) -> RawImage:
    """Return an image with its ``scale`` applied. Whole numbers stay whole."""
    if image.scale is None or image.scale == (0, 1):
        return image
    (offset, slope), stored = image.scale, image.pixels
    ends = offset, offset + np.iinfo(stored.dtype).max
    whole_types = (np.int16, np.int32) if slope == 1 and offset % 1 == 0 else ()
    fitting = (t for t in whole_types if np.iinfo(t).min <= ends[0] and ends[1] <= np.iinfo(t).max)
    dtype = np.dtype(next(fitting, np.float32))

    def read(box: Box) -> NDArray[Any]:
        return (np.asarray(stored[box]) * np.float64(slope) + offset).astype(dtype)

    return replace(
        image, pixels=OnDemand(stored.shape, dtype, read), scale=None, applied=image.scale
    )


def other_reading(image: RawImage) -> RawImage | None:
    """Return what else a file may mean, where the shape of its labels can tell the two apart."""
    if image.orientation in _SWAPS_UNDONE and _TURNED in image.notes:
        notes = tuple(_NOT_TURNED if note == _TURNED else note for note in image.notes)
        stored = upright(image, _SWAPS_UNDONE[image.orientation])
        return replace(stored, notes=notes, orientation=1)
    if image.may_be_channels and "T" in image.axes and not {"C", COLOUR} & set(image.axes):
        return replace(image, axes=image.axes.replace("T", "C"), notes=(*image.notes, _AS_CHANNELS))
    return None


def aligned(labels: RawImage, image: RawImage) -> RawImage:
    """Turn labels so that their axes point as the image's do, if both fill the same space.

    Scripts often save labels in the image's order but with a blank header, and so somewhere else.
    """
    if not (labels.directions and image.directions):
        return labels
    own = {s: axis for axis, side in labels.directions.items() for s in (side, _OPPOSITE[side])}
    sources = {axis: own[side] for axis, side in image.directions.items() if axis in labels.axes}
    is_in_place = math.dist(labels.centre, image.centre) < image.spacing.get("X", 1)
    if not (is_in_place and set(sources.values()) == set(sources)):
        return replace(labels, notes=(*labels.notes, _NOT_REALIGNED))
    if labels.directions == image.directions:
        return labels
    flips = [old for new, old in sources.items() if labels.directions[old] != image.directions[new]]
    pixels = flipped(labels.pixels, tuple(map(labels.axes.index, flips)))
    order = tuple(labels.axes.index(sources.get(axis, axis)) for axis in labels.axes)
    return replace(labels, pixels=transposed(pixels, order), notes=(*labels.notes, _REALIGNED))


def unnamed_axes(shape: Sequence[int]) -> str:
    """Return the axes of a bare array: its last two that are longer than 1 are Y and X."""
    long = [index for index, length in enumerate(shape) if length > 1]
    y, x = long[-2:] if len(long) > 1 else (len(shape) - 2, len(shape) - 1)
    return "".join({y: "Y", x: "X"}.get(index, UNKNOWN) for index in range(len(shape)))
