"""Boxes in an array, and covering an array with them, so that memory does not grow with it."""

import math
from collections.abc import Iterable, Iterator, Sequence
from itertools import product
from operator import index
from typing import Any, NamedTuple, SupportsIndex

import numpy as np
from numpy.typing import NDArray

Box = tuple[slice, ...]
"""A slice with a start and a stop for each axis."""


class Tile(NamedTuple):
    """``result[core] = function(image[source])[inner]``."""

    source: Box
    inner: Box
    core: Box


def whole(shape: Sequence[int]) -> Box:
    return tuple(slice(0, length) for length in shape)


def shape_of(box: Box) -> tuple[int, ...]:
    return tuple(span.stop - span.start for span in box)


def start_of(box: Box) -> tuple[int, ...]:
    return tuple(span.start for span in box)


def box_at(start: Iterable[SupportsIndex], shape: Iterable[SupportsIndex]) -> Box:
    pairs = zip(map(index, start), map(index, shape), strict=True)
    return tuple(slice(first, first + n) for first, n in pairs)


def within(box: Box, outer: Box) -> Box:
    """Return a box in the coordinates of one that holds it."""
    start = [a - b for a, b in zip(start_of(box), start_of(outer), strict=True)]
    return box_at(start, shape_of(box))


def holds(outer: Box, box: Box) -> bool:
    return all(a.start <= b.start and b.stop <= a.stop for a, b in zip(outer, box, strict=True))


def intersection(box: Box, other: Box) -> Box:
    """Return what two boxes share. If that is nothing, a side of it is 0 or less."""
    pairs = zip(box, other, strict=True)
    return tuple(slice(max(a.start, b.start), min(a.stop, b.stop)) for a, b in pairs)


def padded(values: Sequence[int], ndim: int, filler: int) -> tuple[int, ...]:
    """Extend values for the last axes to all axes."""
    return (filler,) * (ndim - len(values)) + tuple(values)


def middle_of(box: Box, most: Sequence[int]) -> Box:
    """Return the middle of a box, at most this long along its last axes."""
    limits = shape_of(box)[: max(0, len(box) - len(most))] + tuple(most[-len(box) :])
    cuts = (max(0, length - limit) for length, limit in zip(shape_of(box), limits, strict=True))
    pairs = zip(box, cuts, strict=True)
    return tuple(slice(span.start + cut // 2, span.stop - (cut + 1) // 2) for span, cut in pairs)


def spread(shape: Sequence[int], size: Sequence[int], count: int) -> list[tuple[int, ...]]:
    """Return the starts of boxes from all over an array. The first is in the middle."""
    # Multiples of irrational numbers spread evenly, and fall on no grid of wells or tiles.
    axes = list(zip((2, 3, 5, 7, 11, 13, 17, 19, 23, 29), shape, size, strict=False))
    return [
        tuple(
            int((0.5 + number * math.sqrt(prime)) % 1 * (n - side + 1)) for prime, n, side in axes
        )
        for number in range(count)
    ]


def around(
    core: Box, shape: Sequence[int], margin: Sequence[int], grid: Sequence[int] = ()
) -> Tile:
    """Give a box a margin along its last axes, and start it at a multiple of ``grid``."""
    margin, grid = padded(margin, len(shape), 0), padded(grid, len(shape), 1)
    source = tuple(
        slice(max(0, span.start - extra) // step * step, min(span.stop + extra, length))
        for span, length, extra, step in zip(core, shape, margin, grid, strict=True)
    )
    return Tile(source, within(core, source), core)


def cover(box: Box, size: Sequence[int]) -> Iterator[Box]:
    """Cut a box into boxes of ``size`` along its last axes, and of 1 along the others."""
    spans = (
        [slice(first, min(first + step, span.stop)) for first in range(span.start, span.stop, step)]
        for span, step in zip(box, padded(size, len(box), 1), strict=True)
    )
    return product(*spans)


def read_box(labels: Any, box: Box) -> NDArray[Any]:
    """Read labels in a box's shape. For a lone plane, only one of the two may have a Z."""
    return np.asarray(labels[(slice(0, 1), *box)[-len(labels.shape) :]]).reshape(shape_of(box))
