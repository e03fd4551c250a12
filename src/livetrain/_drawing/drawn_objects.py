"""What the user has drawn on an image whose result is separate objects."""

from functools import cached_property
from typing import Any

import numpy as np
from scipy import ndimage

from livetrain._drawing import editing
from livetrain._drawing.binding import bound, without
from livetrain._drawing.drawn import Drawn, read
from livetrain._drawing.editing import Labels, Mask
from livetrain._drawing.object_labels import (
    AROUND,
    BACKGROUND,
    BORDER,
    INSIDE,
    LOOSE_INSIDE,
    objects_in,
    packed,
    shapes_of,
    unpacked,
)
from livetrain._drawing.squares import mask_of
from livetrain._io.regions import Box, whole

_BESIDE = 5  # pixels; the side of the square in which a border belongs to an object
_SLIPS = 0.1  # of what is painted


class DrawnObjects(Drawn):
    """Its strokes are Background, Inside and Border, and its training labels are `packed`."""

    as_objects = True
    dtype = np.dtype(np.uint32)
    tools = editing.FOR_OBJECTS

    def value_for(self, labels: Labels, box: Box, chosen: int) -> int:
        return int(max(labels.max(), 0 if self.kept is None else self.kept[box].max())) + 1

    def completed(self, area: Mask, labels: Labels) -> Mask:
        return np.isin(labels, labels[area]) & (labels > 0)

    def keep(self, kept: Labels, labels: Labels, area: Mask) -> None:
        first_free = int(kept.max()) + 1
        # What strokes have taken from an object must not come back as one of its own.
        kept[np.isin(kept, kept[area]) & (labels == 0)] = 0
        values, numbers = np.unique(labels[area], return_inverse=True)
        kept[area] = np.where(values > 0, first_free + np.arange(len(values)), 0)[numbers]

    def concerned(self, area: Mask, strokes: Labels) -> Mask:
        if not (is_border := strokes == BORDER).any():
            return area
        return area | is_border & ndimage.maximum_filter(area, _BESIDE, axes=(-2, -1))

    def _with_kept(self, predicted: Labels, kept: Labels, box: Box | None) -> Labels:
        """The kept objects stand exactly as they were, and in a square there are no others."""
        labels = (predicted * ~self.checked_in(box)).astype(np.uint32)
        is_taken = (kept > 0) | mask_of(self.squares, box or whole(kept.shape)).reshape(kept.shape)
        if self.strokes is not None:  # or a small object that they cut off is taken for a rim
            strokes = self._without_masks(read(self.strokes, box)).reshape(kept.shape)
            is_cut = (strokes == BACKGROUND) | (strokes == BORDER)
            is_cut[is_cut] = np.isin(labels[is_cut], labels[is_taken & (labels > 0)])
            labels = bound(labels, strokes * is_cut, self.ndim)
        highest = labels.max()
        for frame in np.ndindex(labels.shape[: -self.ndim]):
            if is_taken[frame].any():
                labels[frame] = without(labels[frame], is_taken[frame], int(highest) + 1)
                highest = max(highest, labels[frame].max())
        return np.where(kept > 0, kept + np.uint32(highest), labels).astype(np.uint32)

    def _with_strokes(self, labels: Labels, strokes: Labels) -> Labels:
        return bound(labels, strokes, self.ndim)

    def _to_learn(self, box: Box | None) -> Labels:
        kept = read(self.kept, box)
        strokes = None if self.strokes is None else self._strokes_in(box, to_learn=True)
        is_known = self.checked_in(box) | self._in_squares(box, kept.shape, is_held_out=False)
        return under_strokes(kept, strokes, is_known, self.ndim)

    def _clear_of_squares(self, labels: Labels, box: Box | None) -> Labels:
        """An object that has been redrawn may reach further than when its square was drawn."""
        objects = objects_in(shapes := unpacked(labels)[1])
        in_squares = self._in_squares(box, labels.shape, is_held_out=True)
        touching = self.completed(in_squares, objects)
        is_rim = ndimage.maximum_filter(touching, _BESIDE) & (shapes == AROUND)
        return np.where(is_rim, labels % 256, labels * ~touching)

    def _in_squares(self, box: Box | None, shape: tuple[int, ...], *, is_held_out: bool) -> Mask:
        squares = (each for each in self.squares if each.is_held_out == is_held_out)
        return mask_of(squares, box or whole(shape)).reshape(shape)

    @cached_property
    def _are_masks(self) -> bool:
        """Whether a layer of masks stands for the strokes. A few other pixels are only a slip."""
        counts = self.strokes.counts()
        return sum(n for value, n in counts.items() if value > BORDER) > _SLIPS * counts.total()

    def _without_masks(self, painted: Labels) -> Labels:
        if painted.max() <= BORDER:
            return painted
        return np.where((painted > BORDER) | self._are_masks, 0, painted).astype(np.uint8)

    def _strokes_in(self, box: Box | None, *, to_learn: bool = False) -> Labels:
        painted = read(self.strokes, box)
        strokes = painted if to_learn else self._without_masks(painted)
        if self.loose is not None:
            is_loose = (strokes == INSIDE) & (read(self.loose, box) == INSIDE)
            strokes = np.where(is_loose, np.uint8(LOOSE_INSIDE), strokes)
        if self.settled is None or self.kept is None:
            return strokes
        is_overruled = self._is_overruled(painted, is_kept := read(self.kept, box) > 0, box)
        strokes = np.where(is_overruled, 0, strokes)
        # As a loose stroke it joins nothing, but a new one can cross it.
        strokes[is_overruled & is_kept & (painted == INSIDE)] = LOOSE_INSIDE
        return strokes


def under_strokes(objects: Labels, strokes: Labels | None, is_known: Any, ndim: int) -> Labels:
    """Return `packed` labels, in which the objects obey the strokes."""
    if strokes is not None and strokes.any() and objects.any():
        values = np.r_[0, np.unique(objects[objects != 0]).astype(np.int64)]
        numbers = (np.searchsorted(values[1:], objects) + 1) * (objects != 0)
        obeying = bound(numbers, strokes, ndim)
        # The outline of what only a stroke has added is not known.
        is_added = (obeying >= len(values)) & ~np.isin(obeying, obeying[strokes == 0])
        values = np.r_[values, values.max() + 1 + np.arange(obeying.max())]
        objects = values[obeying] * (objects != 0) * ~is_added
    return packed(strokes, shapes_of(objects, is_known, ndim))
