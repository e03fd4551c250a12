"""From a file to its images. What cannot be read for certain is refused, or comes with a note."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from livetrain._control import BadInput
from livetrain._imaging.axes import COLOUR, UNKNOWN, AxisHints, resolve
from livetrain._imaging.formats import ome_zarr, picture, tiff
from livetrain._imaging.formats.raw import RawImage
from livetrain._imaging.normalising import windows_to_measure
from livetrain._imaging.regions import cover, whole
from livetrain._imaging.stack import Pixels, Stack, reading

_FORMATS = {suffix: module for module in (tiff, picture) for suffix in module.SUFFIXES}
SUFFIXES = tuple(_FORMATS)


def open_images(path: Path, hints: AxisHints | None = None) -> list[Stack]:
    """Return a file's image, or several where it has several series."""
    return [as_image(name, stored, hints or AxisHints()) for name, stored in contents(path).items()]


def contents(path: Path) -> dict[str, RawImage]:
    """Return what a file holds, by the name that messages give each image."""
    suffix = path.suffix.lower()
    if path.is_file() and suffix not in SUFFIXES and not tiff.is_tiff(path):
        raise BadInput(
            f"{path} is not a TIFF, PNG, JPEG or Zarr file. Convert it to OME-TIFF, as Fiji can."
        )
    with reading(path):
        if path.exists() and not (path.is_file() or path.is_dir()):  # reading might never end
            raise ValueError("it is a pipe or a device")
        found = (ome_zarr if path.is_dir() else _FORMATS.get(suffix, tiff)).read(path)
    if len(found) == 1:
        return {str(path): found[0]}
    return {f"{path}, series {number}": each for number, each in enumerate(found, 1)}


def as_image(name: str, stored: RawImage, hints: AxisHints) -> Stack:
    pixels, found = stored.pixels, stored.axes
    if stored.palette is not None and (np.diff(stored.palette.astype(int), axis=0) < 0).any():
        pixels, found = _PaletteColours(pixels, stored.palette), found + COLOUR  # else it is a tint
    fits_whole = tuple(n for n in pixels.shape if n > 1) == hints.labels_shape
    if stored.is_ambiguous and (fits_whole or hints.likely):
        found = found.replace(COLOUR, UNKNOWN)
    axes, notes = resolve(name, found, pixels.shape, hints)
    if stored.is_ambiguous and COLOUR in axes:
        axes = axes.replace(COLOUR, "C")
        if not hints.given and not notes:
            notes = ["is read as having channels first. If they are slices or time, give --axes."]
    pixels, axes = without_unknown(pixels, axes)
    if len(set(axes.replace(COLOUR, "C"))) < len(axes) or not {"Y", "X"} <= set(axes):
        raise BadInput(
            f"{name} has the axes {axes} {pixels.shape}, which livetrain cannot read. "
            "Save it with Y and X, and at most one axis each for T, Z and channels."
        )
    if COLOUR in axes:
        pixels, axes = without_empty_colours(
            name, pixels, axes.replace(COLOUR, "C"), has_alpha=stored.has_alpha
        )
    return Stack(
        name,
        pixels,
        axes,
        {axis: step for axis, step in stored.spacing.items() if axis in axes},
        stored.unit,
        said=found,
        notes=(*stored.notes, *notes),
        known_range=stored.known_range,
    )


def without_unknown(pixels: Pixels, axes: str) -> tuple[Pixels, str]:
    """Drop the unnamed axes, which have length 1."""
    if UNKNOWN not in axes:
        return pixels, axes
    index = tuple(0 if axis == UNKNOWN else slice(None) for axis in axes)
    return _Subarray(pixels, index), axes.replace(UNKNOWN, "")


def without_empty_colours(
    name: str, pixels: Pixels, axes: str, *, has_alpha: bool
) -> tuple[Pixels, str]:
    """Drop transparency, and the copies in grey that was saved as colour."""
    stack = Stack(name, pixels, axes)
    # Arrays of four channels are saved as RGBA too.
    if not (stack.channels == 3 or (stack.channels == 4 and (has_alpha or is_opaque(stack)))):
        return pixels, axes
    kept = 0 if is_grey(stack) else slice(0, 3)
    part = _Subarray(pixels, tuple(kept if axis == "C" else slice(None) for axis in axes))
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


class _PaletteColours:
    """The colours of a palette image, as a last axis."""

    def __init__(self, indices: Pixels, palette: NDArray[Any]) -> None:
        self._indices, self._palette = indices, palette
        self.shape, self.dtype = (*indices.shape, 3), palette.dtype

    def __getitem__(self, box: tuple[slice, ...]) -> NDArray[Any]:
        return self._palette.take(self._indices[box[:-1]], axis=0, mode="clip")[..., box[-1]]


@dataclass
class _Subarray:
    """``pixels[index]``, not yet read. A slice in the index starts at 0."""

    pixels: Pixels
    index: tuple[int | slice, ...]

    @property
    def shape(self) -> tuple[int, ...]:
        pairs = zip(self.index, self.pixels.shape, strict=True)
        return tuple(len(range(n)[at]) for at, n in pairs if isinstance(at, slice))

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.pixels.dtype

    def __getitem__(self, box: tuple[slice, ...]) -> NDArray[Any]:
        spans = (slice(*span.indices(n)[:2]) for span, n in zip(box, self.shape, strict=True))
        full = tuple(
            next(spans) if isinstance(at, slice) else slice(at, at + 1) for at in self.index
        )
        dropped = tuple(axis for axis, at in enumerate(self.index) if isinstance(at, int))
        return np.asarray(self.pixels[full]).squeeze(dropped)
