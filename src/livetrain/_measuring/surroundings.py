"""What lies around an object, and what of other labels lies inside it."""

import math
from collections import Counter
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from livetrain._control import BadInput
from livetrain._io.regions import Box, around, cover, whole
from livetrain._measuring.frames import Frame
from livetrain._measuring.scores import overlaps
from livetrain._measuring.totals import TILE, Totals, add_up

MAX_RING = 256  # pixels
_MAX_BACKGROUND = 2**24  # pixels of a frame; of more, the median is that of an even sample


@dataclass(frozen=True)
class _Expanded:
    """A frame's labels, each grown by a width into the free pixels that are nearest to it."""

    frame: Frame
    width: float
    is_hollow: bool

    def __getitem__(self, box: Box) -> NDArray[Any]:
        from skimage.segmentation import expand_labels  # slow to import

        frame = self.frame
        margin = [math.ceil(self.width / step) for step in frame.spacing]
        source, inner, _ = around(box[len(frame.index) :], frame.shape, margin)
        if not (labels := frame.read_labels(source)).any():
            return labels[inner]
        grown = expand_labels(labels, self.width * (1 + 1e-9), frame.spacing)
        if self.is_hollow:
            grown *= (labels == 0) & frame.read_counted(source)
        return grown[inner]


def rings_of(frame: Frame, labels: NDArray[Any], width: float) -> Totals:
    """Return the totals of these objects' rings. Objects that are left out are neighbours too."""
    if not (step := min(frame.spacing)) <= width * (1 + 1e-9) <= MAX_RING * step:
        raise BadInput(
            f"The ring's width, {width:g}, is in the unit of {frame.image.name}, whose pixels are "
            f"{step:.3g} {frame.unit} wide. Give a width from 1 to {MAX_RING} such pixels."
        )
    rings = replace(frame, labels=_Expanded(frame, width, is_hollow=True))
    return add_up(rings, lambda done: None, with_zero=False).of(labels)


def background_of(frame: Frame, width: float) -> list[float]:
    """Return each channel's median of the pixels that count, outside objects and rings."""
    grown, parts = replace(frame, labels=_Expanded(frame, width, is_hollow=False)), []
    every = math.prod(frame.shape) * frame.image.channels // _MAX_BACKGROUND + 1
    for tile in _tiles(frame):
        chosen = np.flatnonzero((grown.read_labels(tile) == 0) & frame.read_counted(tile))
        parts.append(frame.read_intensities(tile, chosen[::every]))
    known = (values[np.isfinite(values)] for values in np.concatenate(parts, axis=1))
    return [float(np.median(values)) if values.size else math.nan for values in known]


def pixels_in_region(frame: Frame, labels: NDArray[Any]) -> NDArray[np.int64]:
    counts = Counter[tuple[int, int]]()
    for tile in _tiles(frame):
        is_inside = frame.read_region(tile).ravel()
        for own, chosen in frame.labelled_pixels(tile):
            counts.update(overlaps(own, is_inside[chosen]))
    return np.array([counts[label, True] for label in labels.tolist()], np.int64)


def inside_of(
    frame: Frame, labels: NDArray[Any], other: Any, *, with_zero: bool
) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Return for each label how many of the ``other`` objects it holds, and their pixels in it.

    Each of those counts once: where most of it lies, which may be outside all.
    """
    shared, outside = Counter[tuple[int, int]](), Counter[int]()
    for tile in _tiles(frame):
        theirs = frame.read_from(other, tile).ravel()
        is_outside = theirs != 0
        for own, chosen in frame.labelled_pixels(tile, with_zero=with_zero):
            shared.update(overlaps(own, theirs[chosen]))
            is_outside[chosen] = False
        values, sizes = np.unique(theirs[is_outside], return_counts=True)
        outside.update(dict(zip(values.tolist(), sizes.tolist(), strict=True)))
    owners, pixels = dict[int, int](), Counter[int]()
    for (label, inner), size in sorted(shared.items(), key=lambda x: (-x[1], x[0])):
        pixels[label] += size * (inner != 0)
        if inner and size >= outside[inner]:
            owners.setdefault(inner, label)
    counts, listed = Counter(owners.values()), labels.tolist()
    return np.array([counts[x] for x in listed], int), np.array([pixels[x] for x in listed], int)


def region_size(frame: Frame) -> int:
    """Return the number of pixels that are measured."""
    if frame.region is None:
        return math.prod(frame.shape)
    return sum(int(np.count_nonzero(frame.read_region(tile))) for tile in _tiles(frame))


def _tiles(frame: Frame) -> list[Box]:
    return list(cover(whole(frame.shape), TILE[len(frame.shape)]))
