"""Making a result obey the user's strokes, whether or not the network has learnt them."""

from collections.abc import Iterator
from itertools import count
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage
from skimage import measure, segmentation

from livetrain._imaging.object_labels import BACKGROUND, BORDER, INSIDE, LOOSE_INSIDE
from livetrain._imaging.regions import Box, around

Labels = NDArray[Any]
Mask = NDArray[np.bool_]

_SLIVER = 0.35  # of an object's depth; a part that is thinner is left over from an inexact stroke
_SPECK = 4  # pixels
_BOTH_SIDES = 0.7  # of the pixels around a Border stroke, if it runs through an object
_CORE = 0.5  # of an object's depth; an Inside stroke that gets no deeper has only grazed it


def bound(result: Labels, strokes: Labels, ndim: int, *, as_objects: bool) -> Labels:
    """Return a result in which the strokes stand. Objects span the last ``ndim`` axes.

    An object that no stroke touches keeps its number and its pixels.
    """
    if not as_objects:
        return np.where(strokes > 0, strokes, result)
    labels = result.astype(np.uint32)
    numbers = count(int(labels.max()) + 1)
    for frame in np.ndindex(labels.shape[:-ndim]):
        if strokes[frame].any():
            _separate(labels[frame], strokes[frame], numbers)
            _finish_borders(labels[frame], strokes[frame], numbers)
            _join(labels[frame], strokes[frame], numbers)
            _fill(labels[frame], strokes[frame] == LOOSE_INSIDE, numbers)
    return labels


def _separate(labels: Labels, strokes: Labels, numbers: Iterator[int]) -> None:
    """Clear what is under Background strokes, and cut objects along those and the borders."""
    boxes = ndimage.find_objects(labels)
    for value in _values(labels[(strokes == BACKGROUND) | (strokes == BORDER)]):
        own, painted = labels[boxes[value - 1]], strokes[boxes[value - 1]]
        mask = own == value
        left = mask & (painted != BACKGROUND)
        parts = _parts(left & (painted != BORDER), _depth(mask).max())
        parts = parts if parts.any() else _parts(left, _depth(mask).max())
        own[mask] = _numbered(parts, left, value, numbers)[mask]


def _finish_borders(labels: Labels, strokes: Labels, numbers: Iterator[int]) -> None:
    """Cut the objects that a border runs through, though it stops short of their edge.

    In a volume it is painted on one slice, and cuts through the others too.
    """
    for box, stroke in _strokes(strokes == BORDER, margin=2):
        sides = np.ptp(np.nonzero(stroke), axis=1) + 1
        flat = (int(sides.argmin()),) * (labels.ndim == 3)
        near = ndimage.maximum_filter(stroke, [1 if n in flat else 5 for n in range(labels.ndim)])
        beside = labels[box][near & ~stroke]
        for value in _values(beside):
            if np.mean(beside == value) < _BOTH_SIDES:
                continue
            own, line = _with_object(labels, value, box, stroke)
            mask = own == value
            distance = ndimage.distance_transform_edt(~line.any(axis=flat, keepdims=True))
            deepest = _depth(mask).max()
            for reach in np.linspace(0, sides.max() / 2, 6):
                if (parts := _parts(mask & (distance > reach), deepest - reach)).max() > 1:
                    own[mask] = _numbered(parts, mask, value, numbers)[mask]
                    break


def _join(labels: Labels, strokes: Labels, numbers: Iterator[int]) -> None:
    """Make one object of each Inside stroke, and of all the objects that it runs through."""
    for box, stroke in _strokes(strokes == INSIDE):
        under = labels[box][stroke]
        number = next((x for x in _values(under) if np.mean(under == x) > 0.5), 0)
        for value in _values(under[under != number]):
            own, line = _with_object(labels, value, box, stroke)
            depth = _depth(own == value)
            if depth[line].max() >= _CORE * depth.max():
                own[own == value] = number = number or value
        labels[box][stroke] = number or next(numbers)


def _fill(labels: Labels, painted: Mask, numbers: Iterator[int]) -> None:
    """Give painted pixels that are background to an object beside them, or to a new one."""
    for box, stroke in _strokes(painted & (labels == 0), margin=1):
        beside = labels[box][ndimage.maximum_filter(stroke, 3)]
        labels[box][stroke] = beside.max() or next(numbers)


def _strokes(painted: Mask, margin: int = 0) -> Iterator[tuple[Box, Mask]]:
    """Yield each connected stroke's box, and its mask in that box."""
    if painted.any():
        parts = measure.label(painted)
        for number, box in enumerate(ndimage.find_objects(parts), 1):
            wide = around(box, parts.shape, (margin,) * parts.ndim).source
            yield wide, parts[wide] == number


def _with_object(labels: Labels, value: int, box: Box, stroke: Mask) -> tuple[Labels, Mask]:
    """Return the labels and the stroke, in a box that is wide enough to hold an object too."""
    wide, margin = around(box, labels.shape, (0,) * labels.ndim), 8
    while True:
        narrow, wide = wide, around(box, labels.shape, (margin,) * labels.ndim)
        own, margin = labels[wide.source], 2 * margin
        if np.count_nonzero(own == value) == np.count_nonzero(labels[narrow.source] == value):
            line = np.zeros(own.shape, bool)
            line[wide.inner] = stroke
            return own, line


def _parts(mask: Mask, deepest: float) -> Labels:
    """Number the connected parts that are no slivers of an object with that depth."""
    parts = measure.label(mask, connectivity=1)
    is_thick = np.bincount(parts.ravel(), _depth(mask).ravel() > _SLIVER * deepest) > 0
    is_kept = is_thick & (np.bincount(parts.ravel()) >= _SPECK)
    is_kept[0] = False
    return (np.cumsum(is_kept) * is_kept)[parts]


def _numbered(parts: Labels, mask: Mask, first: int, numbers: Iterator[int]) -> Labels:
    """Grow the parts over all of the mask that they can reach, and give each a number."""
    new = [0, first, *(next(numbers) for _ in range(parts.max() - 1))]
    distance = ndimage.distance_transform_edt(parts == 0)
    return np.take(new, segmentation.watershed(distance, parts, mask=mask))


def _depth(mask: Mask) -> NDArray[np.float64]:
    return ndimage.distance_transform_edt(np.pad(mask, 1))[(slice(1, -1),) * mask.ndim]


def _values(labels: Labels) -> list[int]:
    return np.unique(labels[labels > 0]).tolist()
