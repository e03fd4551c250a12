"""Telling a picture in colour from one channel that was only saved in colours."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

from livetrain._control import BadInput
from livetrain._io.axes import COLOUR
from livetrain._io.formats.raw import RawImage
from livetrain._io.lazy import OnDemand, indexed
from livetrain._io.normalising import windows_to_measure
from livetrain._io.regions import Box, cover, middle_of, whole
from livetrain._io.stack import Pixels, Stack, reading

_BEND, _STRAIGHT = 2, 0.8  # most of a lookup table lies this close to a line through its neighbours
_FALLING = 0.8  # Pillow sorts a grey picture's palette from bright to dark
_AS_IT_LOOKS = (
    "has a palette from bright to dark, and is read as it looks. If that is an inverted lookup "
    "table, save it as a TIFF from ImageJ to get the values under it."
)
_OFF_TINT = 0.15  # as a share of the brightness; a scale bar or JPEG noise is less


def as_bytes(palette: NDArray[Any]) -> NDArray[np.uint8]:
    """TIFF's palettes have 16 bits, though some programs fill only the lower 8."""
    return (palette >> 8 if palette.max(initial=0) > 255 else palette).astype(np.uint8)


def without_palette(image: RawImage) -> RawImage:
    """Return a picture's colours as a last axis, or the values that a lookup table only shows."""
    if image.palette is None:
        return image
    palette, indices = as_bytes(image.palette), image.pixels
    steps = np.diff(palette.astype(int), axis=0)
    # A lookup table rises, or changes smoothly. The palette of a photograph jumps about.
    is_straight = steps[1:].any(axis=1) & (abs(np.diff(steps, axis=0)) <= _BEND).all(axis=1)
    is_smooth = is_straight.sum() > _STRAIGHT * 256
    is_falling = is_smooth and palette[128:].sum() < _FALLING * palette[:128].sum()
    is_rising, shades = (steps >= 0).all(), palette.max(axis=1)
    is_one_tint = len(np.unique(shades)) == len(np.unique(palette, axis=0))
    if is_rising and is_one_tint and len(palette) < 256:  # it has only the shades that are in use
        values = OnDemand(
            indices.shape, shades.dtype, lambda x: shades.take(indices[x], mode="clip")
        )
        return replace(image, pixels=values, palette=None, no_data=None)
    if is_rising or (is_smooth and not is_falling):
        return replace(image, palette=None)

    def read(box: Box) -> NDArray[Any]:
        return palette.take(indices[box[:-1]], axis=0, mode="clip")[..., box[-1]]

    pixels = OnDemand((*indices.shape, 3), palette.dtype, read)
    axes, notes = image.axes + COLOUR, image.notes + (_AS_IT_LOOKS,) * bool(is_falling)
    return replace(image, pixels=pixels, axes=axes, notes=notes, palette=None, no_data=None)


def without_tint(name: str, image: RawImage) -> RawImage:
    """Return the brightness of a file that must hold one channel, in grey or in any one colour."""
    image = without_palette(image)
    if COLOUR not in image.axes:
        return image
    at, stored = image.axes.index(COLOUR), image.pixels
    size = [{"Y": 2048, "X": 2048, COLOUR: 4}.get(axis, 1) for axis in image.axes]
    with reading(name):
        sample = np.moveaxis(stored[middle_of(whole(stored.shape), size)], at, 0)[:3]
    colours = sample.reshape(len(sample), -1).astype(float)
    tint = np.linalg.eigh(colours @ colours.T)[1][:, -1]
    if abs(colours - np.outer(tint, tint @ colours)).sum() > _OFF_TINT * abs(colours).sum():
        raise BadInput(
            f"{name} is taken for one channel, but has several colours. Save each channel in grey "
            "or in one colour, and leave out any overlay."
        )

    def read(box: Box) -> NDArray[Any]:
        return np.max(stored[(*box[:at], slice(0, 3), *box[at:])], axis=at)

    pixels = OnDemand((*stored.shape[:at], *stored.shape[at + 1 :]), stored.dtype, read)
    return replace(image, pixels=pixels, axes=image.axes.replace(COLOUR, ""), names={})


def without_empty_colours(
    name: str, pixels: Pixels, axes: str, *, has_alpha: bool
) -> tuple[Pixels, str]:
    """Drop transparency, and the copies in grey that was saved as colour."""
    stack = Stack(name, pixels, axes)
    # Arrays of four channels are saved as RGBA too.
    if not (stack.channels == 3 or (stack.channels == 4 and (has_alpha or is_opaque(stack)))):
        return pixels, axes
    kept = 0 if is_grey(stack) else slice(0, 3)
    part = indexed(pixels, tuple(kept if axis == "C" else slice(None) for axis in axes))
    return part, axes if kept else axes.replace("C", "")


def is_grey(stack: Stack) -> bool:
    return all((crop[1:3] == crop[0]).all() for crop in _crops(stack))


def is_opaque(stack: Stack) -> bool:
    dtype = stack.pixels.dtype
    full = np.iinfo(dtype).max if dtype.kind in "ui" else 1
    return all((crop[3:] == full).all() for crop in _crops(stack))


def _crops(stack: Stack) -> Iterator[NDArray[Any]]:
    """Yield a sample, which is quick to show that something is not so, and then all."""
    boxes = chain(windows_to_measure(stack.extent), cover(whole(stack.extent), (2048, 2048)))
    return map(stack.read, boxes)
