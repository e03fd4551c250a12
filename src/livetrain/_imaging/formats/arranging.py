"""What several formats need done to their images: splitting, squeezing and turning."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import product

from livetrain._imaging.axes import COLOUR, UNKNOWN
from livetrain._imaging.formats.lazy import flipped, indexed, transposed
from livetrain._imaging.formats.raw import RawImage

SERIES = "P"
"""An axis along which lie separate images, such as stage positions or tiles."""

# For each value of the orientation tag: the stored axes to flip, and whether to swap them then.
_ORIENTATIONS = {
    2: ("X", False),
    3: ("YX", False),
    4: ("Y", False),
    5: ("", True),
    6: ("Y", True),
    7: ("YX", True),
    8: ("X", True),
}
_TURNED = "is turned as its orientation tag says, which some programs, such as ImageJ, ignore."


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
    if not isinstance(orientation, int) or orientation not in _ORIENTATIONS:
        return image
    flips, is_swapped = _ORIENTATIONS[orientation]
    pixels, spacing = flipped(image.pixels, tuple(map(image.axes.index, flips))), image.spacing
    if is_swapped:
        other = {"Y": "X", "X": "Y"}
        order = (image.axes.index(other[a]) if a in other else i for i, a in enumerate(image.axes))
        pixels = transposed(pixels, tuple(order))
        spacing = {other.get(axis, axis): step for axis, step in spacing.items()}
    return replace(image, pixels=pixels, spacing=spacing, notes=(*image.notes, _TURNED))


def unnamed_axes(shape: Sequence[int]) -> str:
    """Return the axes of a bare array: its last two that are longer than 1 are Y and X."""
    long = [index for index, length in enumerate(shape) if length > 1]
    y, x = long[-2:] if len(long) > 1 else (len(shape) - 2, len(shape) - 1)
    return "".join({y: "Y", x: "X"}.get(index, UNKNOWN) for index in range(len(shape)))
