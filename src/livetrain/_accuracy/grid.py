"""Cutting an image into squares that hold about a dozen objects each."""

import math
from bisect import bisect_right
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from livetrain._io.regions import Box

_OBJECTS = 12
_SIDES = [round(16 * 2 ** (n / 4)) for n in range(33)]  # in pixels
# A network that finds too little must not ask the user to correct all of a large image.
_LEAST_LIMIT, _LIMIT_IN_DIAMETERS = 256, 16


def grid_for_objects(
    density: NDArray[Any], diameter: float, ndim: int, anisotropy: float
) -> tuple[int, ...]:
    """Return the number of squares along each axis. ``density`` adds up to 1 in each object."""

    def misfit(grid: tuple[int, ...]) -> float:
        counts = sums_in(density, grid)
        # A square is drawn for the objects in it, so empty ones hardly count.
        return abs(math.log((counts**2).sum() / counts.sum() / _OBJECTS))

    limit = max(_LEAST_LIMIT, _LIMIT_IN_DIAMETERS * diameter)
    sides = [side for side in _SIDES if side <= limit]
    grids = list(dict.fromkeys(grid_of(density.shape, side, ndim, anisotropy) for side in sides))
    return min(grids, key=misfit) if density.any() else grids[-1]


def grid_of(shape: Sequence[int], side: float, ndim: int, anisotropy: float) -> tuple[int, ...]:
    """Each frame has squares of its own. In a volume they are cubes."""
    sides = [1] * (len(shape) - ndim) + [max(1, side / anisotropy), side, side][-ndim:]
    return tuple(max(1, round(length / each)) for length, each in zip(shape, sides, strict=True))


def sums_in(values: NDArray[Any], grid: Sequence[int]) -> NDArray[np.float64]:
    for axis, parts in reversed(list(enumerate(grid))):
        values = np.add.reduceat(values, _edges(values.shape[axis], parts)[:-1], axis, np.float64)
    return values


def sizes_in(shape: Sequence[int], grid: Sequence[int]) -> NDArray[np.float64]:
    """Return the number of pixels in each square."""
    sides = (np.diff(_edges(*each)) for each in zip(shape, grid, strict=True))
    return math.prod(np.ix_(*sides), start=np.ones(grid))


def box_of(cell: Sequence[int], shape: Sequence[int], grid: Sequence[int]) -> Box:
    edges = (_edges(*each) for each in zip(shape, grid, strict=True))
    return tuple(slice(own[n], own[n + 1]) for own, n in zip(edges, cell, strict=True))


def cell_of(pixel: Sequence[int], shape: Sequence[int], grid: Sequence[int]) -> tuple[int, ...]:
    sides = zip(pixel, shape, grid, strict=True)
    return tuple(bisect_right(_edges(length, parts), at) - 1 for at, length, parts in sides)


def _edges(length: int, parts: int) -> list[int]:
    return [length * n // parts for n in range(parts + 1)]
