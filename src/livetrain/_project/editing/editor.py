"""An image's labels as layers, and the one history of all that is done to them."""

import math
from collections import deque
from dataclasses import replace
from functools import partial
from itertools import count
from typing import Any

import numpy as np
from psygnal import Signal

from livetrain._control import BadInput
from livetrain._drawing.drawn import Drawn
from livetrain._drawing.packed import PackedLabels
from livetrain._io.regions import box_at
from livetrain._project.layers import LabelsLayer, Source
from livetrain._project.scheduler import Scheduler

_STEPS = 200
_QUICK_PIXELS = 2**21  # a larger layer is compared in the background
_numbers = count()


class History:
    """The states of an image's labels. They share all tiles but those that a step has changed."""

    def __init__(self, first: Drawn) -> None:
        self.past = deque[Drawn](maxlen=_STEPS)
        self.present = first
        self.future = list[Drawn]()

    def add(self, state: Drawn) -> None:
        self.past.append(self.present)
        self.present, self.future = state, []

    def undo(self) -> None:
        self.future.append(self.present)
        self.present = self.past.pop()

    def redo(self) -> None:
        self.past.append(self.present)
        self.present = self.future.pop()


class Editor:
    """Turns what is painted on the layers into steps of the history, and shows all other steps.

    Attributes
    ----------
    result : LabelsLayer, optional
        What is kept. If the image is checked, all of its result, which may be painted on.
    plane : tuple of int
        The one that the user sees.
    """

    changed = Signal(Drawn, Drawn)  # the labels, and what they were before

    def __init__(
        self, source: Source, strokes: LabelsLayer, history: History, scheduler: Scheduler
    ) -> None:
        self.source, self.strokes, self.history = source, strokes, history
        self.result: LabelsLayer | None = None
        self.is_open = True
        self.plane = (0,) * (len(source.shape) - 2)
        self._scheduler, self._key = scheduler, f"labels {next(_numbers)}"
        self._in_result: PackedLabels | None = None
        self._is_touched = self._is_step_open = False
        self._amended_for: Drawn | None = None
        self._follow(strokes)
        self._show_result(self.drawn.kept)

    @property
    def drawn(self) -> Drawn:
        return self.history.present

    @property
    def is_settled(self) -> bool:
        """Whether `drawn` has all that is painted."""
        return not self._is_touched and self._key not in self._scheduler

    @property
    def is_amended(self) -> bool:
        """Whether later strokes change the result that was accepted."""
        return self._in_result is not None and self._in_result != self.drawn.kept

    @property
    def has_frames(self) -> bool:
        return math.prod(self.source.shape[: -self.drawn.ndim]) > 1

    @property
    def is_frame_checked(self) -> bool:
        box = box_at((*self.plane, 0, 0), [1] * len(self.source.shape))
        return bool(self.drawn.checked_in(box).all())

    def touch(self) -> None:
        self._is_touched = True

    def read_layer(self) -> None:
        """Take what the layer has as the start, which no undo goes beyond."""
        self._is_touched = self._is_step_open = True
        self._end_step()

    def commit(self, *, at_once: bool = False) -> None:
        """Take in what has been painted: if the layers are large, a moment later."""
        if not (self._is_touched or at_once):
            return
        shape, own = self.drawn.strokes.shape, tuple(self.strokes.data.shape)
        if own != shape:
            raise shapes_differ(self.source, self.strokes)
        is_quick = isinstance(self.strokes.data, np.ndarray) and math.prod(shape) <= _QUICK_PIXELS
        result = self.result.data if self.result and self.drawn.is_checked else None
        pack = partial(_pack, self.strokes.data, self.drawn.strokes, result, self._in_result)
        if is_quick or at_once:
            self._is_touched = False
            self._scheduler.cancel(self._key)
            self._take(pack())
        elif self._scheduler.has_rested(self._key, times=1):
            self._is_touched = False
            self._scheduler.submit(self._key, pack, self._take)

    def poll(self, *, is_dragging: bool) -> None:
        """All that one drag of the mouse paints is one step."""
        self.commit()
        self._is_step_open &= is_dragging or not self.is_settled
        drawn = self.drawn
        if drawn.is_checked and drawn is not self._amended_for and self.is_settled:
            self._amended_for = drawn
            amend = partial(_amended, drawn)
            self._scheduler.submit(f"{self._key} result", amend, partial(self._amend, drawn))

    def apply(self, drawn: Drawn) -> None:
        """Make a step. Like `undo` and `redo`, only while it `is_settled`."""
        before = self.drawn
        self.history.add(drawn)
        self._show(before)

    def undo(self) -> None:
        if self.history.past:
            before = self.drawn
            self.history.undo()
            self._show(before)

    def redo(self) -> None:
        if self.history.future:
            before = self.drawn
            self.history.redo()
            self._show(before)

    def close(self) -> None:
        self.is_open = False
        self.strokes.touched.disconnect(self.touch)
        self.strokes.edit_ended.disconnect(self._end_step)
        self._scheduler.cancel(self._key)

    def _follow(self, layer: LabelsLayer) -> None:
        layer.touched.connect(self.touch)
        layer.edit_ended.connect(self._end_step)

    def _end_step(self) -> None:
        if tuple(self.strokes.data.shape) == self.drawn.strokes.shape:
            self.commit()
            self._is_step_open &= not self.is_settled

    def _take(self, packed: tuple[PackedLabels, PackedLabels | None]) -> None:
        (strokes, result), before = packed, self.drawn
        drawn = before if strokes == before.strokes else _with_strokes(before, strokes)
        if result and result != self._in_result:  # which is later than all strokes
            drawn, self._in_result = replace(drawn, kept=result, settled=drawn.strokes), result
        if drawn is before:
            return
        if self._is_step_open:
            self.history.present = drawn
        else:
            self.history.add(drawn)
        self._is_step_open = True
        self.changed.emit(drawn, before)

    def _show(self, before: Drawn) -> None:
        self._is_step_open = False
        _repaint(self.strokes, before.strokes, self.drawn.strokes)
        if self.drawn.kept is not before.kept or self.drawn.is_checked != before.is_checked:
            self._show_result(self.drawn.kept)
        self._amended_for = None
        self.changed.emit(self.drawn, before)

    def _amend(self, drawn: Drawn, result: PackedLabels) -> None:
        if drawn is self.drawn and self.is_settled:
            self._show_result(result)
        else:
            self._amended_for = None

    def _show_result(self, labels: PackedLabels | None) -> None:
        name, source = "checked" if self.drawn.is_checked else "kept", self.source
        if labels and self._in_result and self.result and self.result.name == name:
            _repaint(self.result, self._in_result, labels)
        elif labels:
            self.result = LabelsLayer(name, labels.unpack(), source.geometry, image=source.layer)
            self._follow(self.result)
        else:
            self.result = None
        self._in_result = labels


def shapes_differ(source: Source, labels: LabelsLayer) -> BadInput:
    return BadInput(
        f"The shapes differ: {source.layer.name!r} is {source.shape}, but {labels.name!r} is "
        f"{tuple(map(int, labels.data.shape))}. Choose labels that were made on this image, or "
        "press New. If one axis is the channels, say so under Axes."
    )


def _pack(
    strokes: Any, last_strokes: PackedLabels, result: Any, last_result: PackedLabels | None
) -> tuple[PackedLabels, PackedLabels | None]:
    has_result = result is not None and result.shape == last_strokes.shape
    packed = PackedLabels.of(result, last_result) if has_result else None
    return PackedLabels.of(strokes, last_strokes), packed


def _with_strokes(drawn: Drawn, strokes: PackedLabels) -> Drawn:
    """A pixel whose stroke has changed is no longer settled, or loose."""
    marks: dict[str, Any] = {"settled": drawn.settled, "loose": drawn.loose}
    for box in strokes.differences(drawn.strokes):
        for role, old in marks.items():
            if old and any(old.tiles_in(box)):
                marks[role] = old.with_part(box, (part := old[box]) * (part == strokes[box]))
    return replace(drawn, strokes=strokes, **marks)


def _amended(drawn: Drawn) -> PackedLabels:
    """Return a checked result with the later strokes."""
    if not drawn.strokes.tiles or drawn.strokes == drawn.settled:
        return drawn.kept
    return PackedLabels.of(drawn.result(None).astype(drawn.kept.dtype), drawn.kept)


def _repaint(layer: LabelsLayer, before: PackedLabels, after: PackedLabels) -> None:
    if before.dtype != after.dtype:
        layer.data, layer.needs_redraw = after.unpack(), True
        return
    for box in after.differences(before):
        layer.data[box], layer.needs_redraw = after[box], True
