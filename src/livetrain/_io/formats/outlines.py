"""Outlines, drawn as a label image. A pixel is inside if its centre is.

Their coordinates are those of Fiji and QuPath, which show some images another way up: they ignore
the orientation tag, and show the rows of an MRC file from the bottom up.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from operator import itemgetter
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from livetrain._control import BadInput
from livetrain._io.classes import LabelClass
from livetrain._io.formats.arranging import ORIENTATIONS
from livetrain._io.lazy import OnDemand
from livetrain._io.regions import Box, box_at, shape_of, start_of, within
from livetrain._io.stack import Stack, describe

Ring = NDArray[np.float64]
"""The corners of a closed line as (y, x), where (0, 0) is the first pixel's outer corner."""

_FARTHEST = 2**40


@dataclass(frozen=True, eq=False)
class Outline:
    """An area on one plane, with its label value. A ring inside another is a hole."""

    rings: Sequence[Ring]
    frame: tuple[int, ...]
    value: int


class Drawing:
    """Outlines on an image's grid. Only the boxes that are read are drawn.

    Where two overlap, the later one wins. With ``keeps_nested`` it spares those that lie within it.
    `mask_of` and `pixels_in` give each value whole. ``classes`` has those that objects were given.
    """

    dtype = np.dtype(np.uint32)

    def __init__(
        self, path: Path, outlines: Sequence[Outline], image: Stack, *, keeps_nested: bool = False
    ) -> None:
        self.shape, self.outlines, self._keeps_nested = image.extent, outlines, keeps_nested
        self.classes = dict[int, LabelClass]()
        self._low, self._high = bounds([outline.rings for outline in outlines])
        self._values = np.array([0, *(outline.value for outline in outlines)], self.dtype)
        is_near = (self._low > -_FARTHEST) & (self._high < _FARTHEST)  # and so not NaN
        if not (is_near & (self._low < self.shape[-2:]) & (self._high > 0)).all():
            raise BadInput(
                f"{path} has outlines outside {image.name}, which is {describe(self.shape)}. Use "
                "outlines that were drawn on this image, at this size."
            )
        frames = np.array([outline.frame for outline in outlines], int)
        frames = frames.reshape(len(outlines), len(self.shape) - 2)
        self._starts = np.hstack([frames, np.floor(self._low).astype(int)])
        self._stops = np.hstack([frames + 1, np.ceil(self._high).astype(int)])

    def __getitem__(self, box: Box) -> NDArray[np.uint32]:
        numbers = np.zeros(shape_of(box), self.dtype)  # of the outline on top, from 1
        for index in self._reaching(box):
            place, inside = self._filled(index, box)
            patch = numbers[place]
            if self._keeps_nested and patch.any():
                inside &= ~np.isin(patch, self._nested(np.unique(patch[patch > 0]), index))
            patch[inside] = index + 1
        return self._values[numbers]

    def as_region(self) -> OnDemand:
        """Return a mask of all outlines. If they are on one plane, they hold for every plane."""
        frames = {outline.frame for outline in self.outlines}
        only = [slice(n, n + 1) for n in frames.pop()] if len(frames) == 1 else []

        def read(box: Box) -> NDArray[np.bool_]:
            return np.broadcast_to(self[(*only, *box[-2:]) if only else box] > 0, shape_of(box))

        return OnDemand(self.shape, np.dtype(bool), read)

    def mask_of(self, value: int, box: Box) -> NDArray[np.bool_]:
        """Return all pixels in a box that have a value, also where other outlines lie on them."""
        mask = np.zeros(shape_of(box), bool)
        for index in self._reaching(box, self._by_value[value]):
            place, inside = self._filled(index, box)
            mask[place] |= inside
        return mask

    def pixels_in(self, box: Box) -> Iterator[tuple[int, NDArray[np.intp]]]:
        """Yield each value in a box, from the least up, with the flat indices of all its pixels."""
        flat = np.arange(math.prod(shape_of(box))).reshape(shape_of(box))
        found = sorted((self.outlines[index].value, index) for index in self._reaching(box))
        for value, own in groupby(found, itemgetter(0)):
            parts = [flat[at][inside] for at, inside in (self._filled(i, box) for _, i in own)]
            yield value, parts[0] if len(parts) == 1 else np.unique(np.concatenate(parts))

    @cached_property
    def _by_value(self) -> dict[int, list[int]]:
        found = defaultdict[int, list[int]](list)
        for index, outline in enumerate(self.outlines):
            found[outline.value].append(index)
        return found

    def _reaching(self, box: Box, among: list[int] | None = None) -> list[int]:
        """Return the outlines whose bounds overlap a box."""
        rows = np.arange(len(self.outlines)) if among is None else np.array(among, int)
        start, stop = np.array([(span.start, span.stop) for span in box]).T
        return rows[
            ((self._starts[rows] < stop) & (start < self._stops[rows])).all(axis=1)
        ].tolist()

    def _filled(self, index: int, box: Box) -> tuple[Box, NDArray[np.bool_]]:
        """Return the part of a box that an outline reaches, and which of its pixels are inside."""
        low = list(map(max, self._starts[index].tolist(), start_of(box)))
        stops = zip(low, self._stops[index].tolist(), box, strict=True)
        shape = [min(stop, span.stop) - start for start, stop, span in stops]
        inside = fill(self.outlines[index].rings, low[-2:], shape[-2:])
        return within(box_at(low, shape), box), inside.reshape(shape)

    def _nested(self, numbers: NDArray[Any], index: int) -> NDArray[Any]:
        low, high = self._low[numbers - 1], self._high[numbers - 1]
        margins = np.hstack([low - self._low[index], self._high[index] - high])
        return numbers[(margins >= 0).all(axis=1) & margins.any(axis=1)]


def bounds(areas: Sequence[Sequence[Ring]]) -> tuple[NDArray[Any], NDArray[Any]]:
    """Return the least and the greatest (y, x) of each area's rings."""
    corners = [np.concatenate(rings) for rings in areas]
    low, high = [each.min(axis=0) for each in corners], [each.max(axis=0) for each in corners]
    return np.reshape(low, (-1, 2)), np.reshape(high, (-1, 2))


def fill(rings: Sequence[Ring], origin: Sequence[int], shape: Sequence[int]) -> NDArray[np.bool_]:
    """Return which pixels of a box are inside an odd number of rings.

    A centre that is just on an edge goes to the left and upper side, as in ImageJ, so areas that
    share an edge share no pixel. scikit-image would give it to both, and is far slower.
    """
    y0, x0 = np.concatenate(rings).T
    y1, x1 = np.concatenate([part for ring in rings for part in (ring[1:], ring[:1])]).T
    first, last = (
        np.clip(np.floor(y + 0.5) - origin[0], 0, shape[0]).astype(int)
        for y in (np.minimum(y0, y1), np.maximum(y0, y1))
    )
    counts = last - first  # of the rows that each edge crosses
    edge = np.repeat(np.arange(len(counts)), counts)
    rows = first[edge] + np.arange(len(edge)) - (np.cumsum(counts) - counts)[edge]
    x = x0[edge] + (rows + origin[0] + 0.5 - y0[edge]) * (x1 - x0)[edge] / (y1 - y0)[edge]
    columns = np.clip(np.floor(x + 0.5) - origin[1], 0, shape[1]).astype(int)
    crossings = np.zeros((shape[0], shape[1] + 1), bool)
    np.logical_xor.at(crossings, (rows, columns), True)
    return np.logical_xor.accumulate(crossings, axis=1)[:, :-1]


def from_viewer(rings: Sequence[NDArray[Any]], image: Stack) -> list[NDArray[Any]]:
    """Bring rings of (y, x) from Fiji or QuPath onto an image's pixels."""
    if image.orientation == 1:
        return list(rings)
    order, is_flipped = _turn(image)
    swapped = (ring[:, order] for ring in rings)
    return [np.where(is_flipped, image.extent[-2:] - ring, ring) for ring in swapped]


def to_viewer(rings: Sequence[NDArray[Any]], image: Stack) -> list[NDArray[Any]]:
    """Bring rings of (x, y) from an image's pixels to Fiji or QuPath. They keep their direction."""
    if image.orientation == 1:
        return list(rings)
    order, is_flipped = _turn(image)
    step = -1 if (sum(is_flipped) + order[0]) % 2 else 1
    size = np.array(image.extent[:-3:-1], np.int32)
    return [np.where(is_flipped[::-1], size - ring, ring)[::step, order] for ring in rings]


def _turn(image: Stack) -> tuple[list[int], list[bool]]:
    """Return which of the viewer's axes the image's Y and X are, and whether each is flipped."""
    if image.orientation not in ORIENTATIONS:
        raise BadInput(
            f"The sections of {image.name} do not lie along Z, so Fiji and QuPath show other "
            "planes than livetrain reads. To use outlines, open it in Fiji and save it as TIFF."
        )
    flips, is_swapped = ORIENTATIONS[image.orientation]
    order = [1, 0] if is_swapped else [0, 1]
    return order, ["YX"[axis] in flips for axis in order]
