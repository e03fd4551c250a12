"""What the user has drawn on an image, and the result that this makes of a prediction."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from livetrain._drawing import editing
from livetrain._drawing.editing import Labels, Mask, Tool
from livetrain._drawing.squares import Square
from livetrain._io.regions import Box


@dataclass(frozen=True, eq=False, kw_only=True)
class Drawn:
    """Label images with an image's shape, each read by the box. The later action wins.

    These are classes of pixels, and `DrawnObjects` overrides what differs for objects. A frame
    spans the last ``ndim`` axes. The methods block.

    Attributes
    ----------
    kept
        The parts of the result that the user has kept or corrected.
    checked : array of bool, optional
        For each plane, whether ``kept`` has all of its result.
    settled
        The strokes as they were when those were made. Where they still are, they are overruled.
    loose
        The Inside strokes of an earlier release, which join no objects.
    squares : tuple of Square
        In these too, ``kept`` has all of the result.
    held
        Around the squares that are held out, 1 more than the training labels from before each was
        drawn. These take the place of all that is there now.
    has_volumes : bool
        Whether the objects in ``kept`` were made in 3D.
    class_values : tuple of int, optional
        What each class is in a result, if that is not the value that it is painted with.
    """

    as_objects: ClassVar[bool] = False
    dtype: ClassVar[np.dtype[Any]] = np.dtype(np.uint8)
    tools: ClassVar[Mapping[str, Tool]] = editing.FOR_CLASSES

    ndim: int = 2
    strokes: Any = None
    kept: Any = None
    checked: NDArray[np.bool_] | None = None
    settled: Any = None
    loose: Any = None
    squares: tuple[Square, ...] = ()
    held: Any = None
    has_volumes: bool = False
    class_values: tuple[int, ...] | None = None

    @property
    def is_checked(self) -> bool:
        """Whether all of the result is settled, so that it needs no prediction."""
        return self.checked is not None and bool(self.checked.all())

    def checked_in(self, box: Box | None) -> NDArray[np.bool_]:
        """Return which planes of a box are checked, in a shape that broadcasts to it."""
        if self.checked is None:
            return np.array(False)
        planes = self.checked
        if self.ndim == 3 and planes.ndim:  # a volume is checked as a whole
            planes = np.broadcast_to(planes.all(axis=-1, keepdims=True), planes.shape)
        return planes[..., None, None][box[-planes.ndim - 2 : -2] if box else ()]

    def result(self, predicted: Labels | None, box: Box | None = None) -> Labels:
        """Return the result in a box, or in all of the image. A checked one needs no prediction."""
        labels: Any = predicted
        if self.kept is not None:
            kept = read(self.kept, box)
            kept = kept if predicted is None else kept.reshape(predicted.shape)
            is_all = predicted is None or self.checked_in(box).all()
            labels = self._as_result(kept) if is_all else self._with_kept(labels, kept, box)
        if self.strokes is None or not (strokes := self._strokes_in(box)).any():
            return labels
        return self._with_strokes(labels, strokes.reshape(labels.shape))

    def training_labels(self, box: Box | None = None) -> Labels:
        """Return the strokes over what is kept, but nothing of the squares that are held out."""
        labels = self._strokes_in(box, to_learn=True) if self.kept is None else self._to_learn(box)
        if self.held is None or not (held := read(self.held, box)).any():
            return labels
        labels = self._clear_of_squares(labels, box)
        return np.where(held > 0, held - 1, labels).astype(labels.dtype)

    def value_for(self, labels: Labels, box: Box, chosen: int) -> int:
        """Return the value of what a tool adds to a frame's result. The user has chosen a class."""
        return chosen

    def completed(self, area: Mask, labels: Labels) -> Mask:
        """Return an area of a result, with all that can only be kept as a whole."""
        return area

    def keep(self, kept: Labels, labels: Labels, area: Mask) -> None:
        """Write an area of a frame's result into a copy of its ``kept``."""
        kept[area] = labels[area]

    def concerned(self, area: Mask, strokes: Labels) -> Mask:
        """Return where strokes say something of an area."""
        return area

    def _with_kept(self, predicted: Labels, kept: Labels, box: Box | None) -> Labels:
        return np.where((kept > 0) | self.checked_in(box), self._as_result(kept), predicted)

    def _with_strokes(self, labels: Labels, strokes: Labels) -> Labels:
        values = self._as_result(strokes)
        dtype = np.result_type(labels.dtype, np.min_scalar_type(values.max()))
        return np.where(strokes > 0, values, labels).astype(dtype)

    def _to_learn(self, box: Box | None) -> Labels:
        return self.result(np.zeros_like(read(self.kept, box)), box)

    def _clear_of_squares(self, labels: Labels, box: Box | None) -> Labels:
        """Drop the labels that reach out of ``held`` from a square that is held out."""
        return labels

    def _as_result(self, classes: Labels) -> Labels:
        if not (values := self.class_values):
            return classes
        return np.array(values, np.min_scalar_type(max(values))).take(classes, mode="clip")

    def _strokes_in(self, box: Box | None, *, to_learn: bool = False) -> Labels:
        """Return the strokes that are not overruled."""
        painted = read(self.strokes, box)
        if self.settled is None or self.kept is None:
            return painted
        return np.where(self._is_overruled(painted, read(self.kept, box) > 0, box), 0, painted)

    def _is_overruled(self, painted: Labels, is_kept: Mask, box: Box | None) -> Mask:
        is_settled = read(self.settled, box) == painted
        return is_settled & (self.checked_in(box) | self.concerned(is_kept, painted))


def read(labels: Any, box: Box | None) -> Labels:
    """A 3D network gives a lone plane a Z, so the box may have one axis more."""
    return np.asarray(labels if box is None else labels[box[-len(labels.shape) :]])
