"""An image's labels as layers, and the one history of all that is done to them."""

import math
from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from itertools import count
from typing import Any

import numpy as np
from psygnal import Signal

from livetrain._control import BadInput
from livetrain._drawing.drawn import Drawn
from livetrain._drawing.holding_out import with_edit_held, with_edit_learnt
from livetrain._drawing.packed import PackedLabels
from livetrain._io.regions import Box, box_at, shape_of, whole
from livetrain._project.layers import LabelsLayer, Source
from livetrain._project.scheduler import Scheduler

_STEPS = 200
_QUICK_PIXELS = 2**21  # a larger layer is compared in the background
_REST = 4  # times the length of comparing a large layer that has only been drawn again
_numbers = count()
_Packed = tuple[PackedLabels, PackedLabels | None]


class History:
    """The states of an image's labels. They share all tiles but those that a step has changed."""

    def __init__(self, first: Drawn) -> None:
        self.past = deque[Drawn](maxlen=_STEPS)
        self.present = first
        self.future = deque[Drawn]()

    @property
    def has_new_square(self) -> bool:
        """Whether the last step has added a square, which the user has thus not begun."""
        squares = self.present.squares
        is_added = bool(self.past and squares) and self.past[-1].squares == squares[:-1]
        return is_added and not squares[-1].confirmed_with

    def add(self, state: Drawn) -> None:
        self.past.append(self.present)
        self.present, self.future = state, deque()

    def step(self, *, back: bool) -> bool:
        """Undo or redo. Return whether there was a state to go to."""
        source, target = (self.past, self.future) if back else (self.future, self.past)
        if has_one := bool(source):
            target.append(self.present)
            self.present = source.pop()
        return has_one


class Editor:
    """Turns what is painted on the layers into steps of the history, and shows all other steps.

    Attributes
    ----------
    result : LabelsLayer, optional
        What is kept. If the image is checked, all of its result, which may be painted on.
    in_file : PackedLabels, optional
        The result that the image's label file gives.
    plane : tuple of int
        The one that the user sees.
    is_locked : bool
        Whether the user has to answer a question before changing anything.
    is_measuring : bool
        Whether the user is correcting a square, so that the network must not learn the edits.
    """

    changed = Signal(Drawn, Drawn)  # the labels, and what they were before

    def __init__(
        self, source: Source, strokes: LabelsLayer, history: History, scheduler: Scheduler
    ) -> None:
        self.source, self.strokes, self.history = source, strokes, history
        self.result: LabelsLayer | None = None
        self.in_file: PackedLabels | None = None
        self.is_open, self.is_locked, self.is_measuring = True, False, False
        self.plane = (0,) * (len(source.shape) - 2)
        self._scheduler, self._key = scheduler, f"labels {next(_numbers)}"
        self._in_result: PackedLabels | None = None
        self._touched: dict[LabelsLayer, list[Box] | None] = {}  # None is anywhere
        self._is_step_open = self._is_refreshed = False
        self._amended_for: Drawn | None = None
        self._follow(strokes)
        self._show_result(self.drawn.kept)

    @property
    def drawn(self) -> Drawn:
        return self.history.present

    @property
    def is_settled(self) -> bool:
        """Whether `drawn` has all that is painted."""
        return not self._touched and self._key not in self._scheduler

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

    def read_layer(self) -> None:
        """Take what the layer has as the start, which no undo goes beyond."""
        self._touched[self.strokes], self._is_step_open = None, True
        self._end_step()

    def commit(self, *, at_once: bool = False) -> None:
        """Take in what has been painted. If much has to be read for that, it comes a bit later."""
        scheduler, shape = self._scheduler, self.drawn.strokes.shape
        if tuple(self.strokes.data.shape) != shape:  # its source of images says so
            self._touched = {}
        elif at_once and self._key in scheduler:
            scheduler.cancel(self._key)
            self._touched = dict.fromkeys(self._layers)
        if not self._touched or self._key in scheduler:
            return
        boxes = (box for own in self._touched.values() for box in own or [whole(shape)])
        is_quick = isinstance(self.strokes.data, np.ndarray) and _size_of(boxes) <= _QUICK_PIXELS
        if is_quick or at_once:
            self._take(self._packer()())
        else:
            scheduler.submit(self._key, self._packer(), self._take)

    def poll(self, *, is_dragging: bool) -> None:
        """All that one drag of the mouse paints is one step."""
        self.commit()
        self._is_step_open &= is_dragging or not self.is_settled
        drawn, key = self.drawn, f"{self._key} look"
        is_idle = (
            self.is_settled and not is_dragging and self._scheduler.has_rested(key, times=_REST)
        )
        if self._is_refreshed and is_idle and self.strokes.data.shape == drawn.strokes.shape:
            self._is_refreshed, self._touched = False, dict.fromkeys(self._layers)
            self._scheduler.submit(
                key, self._packer(), partial(self._take_if_at, drawn, self._in_result)
            )
        if drawn.is_checked and drawn is not self._amended_for and self.is_settled:
            self._amended_for = drawn
            amend = partial(_amended, drawn)
            self._scheduler.submit(f"{self._key} result", amend, partial(self._amend, drawn))

    def apply(self, drawn: Drawn) -> None:
        """Make a step. Like `step`, only while it `is_settled`."""
        before = self.drawn
        self.history.add(self._for_training(drawn, before))
        self._show(before)

    def step(self, *, back: bool) -> None:
        before = self.drawn
        if self.history.step(back=back):
            self._show(before)

    def close(self) -> None:
        self.is_open = False
        self.strokes.touched.disconnect(self._touch)
        self.strokes.refreshed.disconnect(self._note_refresh)
        self.strokes.edit_ended.disconnect(self._end_step)
        for key in (self._key, f"{self._key} look"):
            self._scheduler.cancel(key)

    @property
    def _layers(self) -> list[LabelsLayer]:
        """Those that the user can paint on."""
        return (
            [self.strokes, self.result] if self.result and self.drawn.is_checked else [self.strokes]
        )

    def _follow(self, layer: LabelsLayer) -> None:
        layer.touched.connect(self._touch)
        layer.refreshed.connect(self._note_refresh)
        layer.edit_ended.connect(self._end_step)

    def _touch(self, layer: LabelsLayer, box: Box | None) -> None:
        boxes = self._touched.get(layer, [])
        self._touched[layer] = None if box is None or boxes is None else [*boxes, box]

    def _note_refresh(self, layer: LabelsLayer) -> None:
        """Most often only the view has changed, so nothing waits for a large layer to be read."""
        if math.prod(self.source.shape) <= _QUICK_PIXELS:
            self._touch(layer, None)
        else:
            self._is_refreshed = True

    def _end_step(self) -> None:
        self.commit()
        self._is_step_open &= not self.is_settled

    def _packer(self) -> Callable[[], _Packed]:
        """Return what reads the touched parts of the layers."""
        touched, self._touched = self._touched, {}
        strokes, *result = ((x.data, touched.get(x, [])) for x in self._layers)
        last_strokes, last_result = self.drawn.strokes, self._in_result
        return lambda: (
            _packed(*strokes, last_strokes),
            _packed(*result[0], last_result) if result and last_result else None,
        )

    def _take_if_at(self, drawn: Drawn, shown: PackedLabels | None, packed: _Packed) -> None:
        if drawn is self.drawn and self.is_settled and shown is self._in_result:
            self._take(packed)
        else:
            self._is_refreshed = True

    def _take(self, packed: _Packed) -> None:
        (strokes, result), before = packed, self.drawn
        drawn = before if strokes == before.strokes else _with_strokes(before, strokes)
        if result and result != self._in_result:  # which is later than all strokes
            drawn, self._in_result = replace(drawn, kept=result, settled=drawn.strokes), result
        if drawn is before:
            return
        drawn = self._for_training(drawn, before)
        if self._is_step_open:
            self.history.present = drawn
        else:
            self.history.add(drawn)
        self._is_step_open = True
        self.changed.emit(drawn, before)

    def _for_training(self, drawn: Drawn, before: Drawn) -> Drawn:
        return (with_edit_held if self.is_measuring else with_edit_learnt)(drawn, before)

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


def _size_of(boxes: Iterable[Box]) -> int:
    return sum(math.prod(shape_of(box)) for box in boxes)


def _packed(data: Any, boxes: list[Box] | None, last: PackedLabels) -> PackedLabels:
    if tuple(data.shape) != last.shape:
        return last
    if boxes is None:
        return PackedLabels.of(data, last)
    for box in boxes:
        last = last.with_part(box, np.asarray(data[box]))
    return last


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
