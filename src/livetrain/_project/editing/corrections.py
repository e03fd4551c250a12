"""Accepting and correcting the result of the image on screen, and undoing any edit."""

import math
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from livetrain._control import BadInput
from livetrain._drawing import editing
from livetrain._drawing.drawn import Drawn, concerned
from livetrain._drawing.editing import Line, Mask
from livetrain._drawing.holding_out import held_out
from livetrain._drawing.object_labels import BACKGROUND
from livetrain._drawing.packed import PackedLabels
from livetrain._drawing.squares import Square, mask_of
from livetrain._io.regions import Box, box_at, shape_of, whole
from livetrain._project.editing.editor import Editor
from livetrain._project.layers import MAX_LAYER, Source
from livetrain._project.messages import Messages
from livetrain._project.scheduler import Scheduler
from livetrain._project.settings import Settings

Labels = NDArray[Any]
Edit = Callable[[Drawn, Box, Labels], Drawn]
"""Takes an image's labels, one of its frames, and a copy of the result there."""
Predictor = Callable[[Source, Box], Callable[[], Labels]]
"""Returns what gives the network's own result in a box, in the values of the classes."""

TOOLS = {
    "Keep": "Click what is right. It stays as it is, and the network learns from it.",
    "Delete": "Click an object, or drag across several, to paint them as Background.",
    "Merge": "Drag from one object to another, to make them one.",
    "Split": "Drag a line right across an object, to cut it in two.",
    "Redraw": "Drag around an object, to add it or to give it a new outline.",
}
_FOR_CLASSES = {
    "Keep": TOOLS["Keep"],
    "Redraw": "Drag around an area, to give it the class that you chose last.",
}
KEY = "correction"


def tools_for(settings: Settings) -> dict[str, str]:
    """Return what each tool does, by its name."""
    if settings.makes_images or not settings.sparse:
        return {}
    return TOOLS if settings.finds_objects else _FOR_CLASSES


class Corrections:
    """They take effect in the order in which the user made them.

    A tool settles only what it touches, and overrules the strokes that are there by then.
    """

    def __init__(self, scheduler: Scheduler, messages: Messages, predictor: Predictor) -> None:
        self._scheduler, self._messages, self._predictor = scheduler, messages, predictor
        self._queue = deque[tuple[Editor, Callable[[], None]]]()

    @property
    def is_busy(self) -> bool:
        return bool(self._queue) or KEY in self._scheduler

    def accept(self, editor: Editor) -> None:
        """Settle all the result of the frame on screen."""
        self._add(editor, partial(self._edit, editor, editor.plane, _accept))

    def use(self, editor: Editor, tool: str, points: Sequence[Sequence[float]], value: int) -> None:
        """Use a tool along a line on one plane. ``value`` is the class that Redraw gives."""
        pixels, drawn = np.round(points).astype(np.intp), editor.drawn
        plane = np.clip(pixels[0, :-2], 0, np.subtract(drawn.strokes.shape[:-2], 1)).tolist()
        line = Line(tuple(plane[len(plane) + 2 - drawn.ndim :]), pixels[:, -2:])
        self._add(editor, partial(self._edit, editor, plane, partial(_use, tool, value, line)))

    def ask_to_discard(self, editor: Editor) -> None:
        text = "Drop all that is kept, checked or measured on this image? Undo brings it back."
        text += " Without its squares you have to measure again." * bool(editor.drawn.squares)
        self._messages.confirm(text, "Drop it", partial(self.discard, editor), "Leave it")

    def discard(self, editor: Editor) -> None:
        """Go back to what the network predicts."""
        nothing: dict[str, Any] = dict.fromkeys(["kept", "checked", "settled", "held"])
        self._add(editor, lambda: editor.apply(replace(editor.drawn, squares=(), **nothing)))

    def add_square(self, editor: Editor, square: Square, predicted: Labels) -> None:
        """``predicted`` is the network's own result for all of the image."""
        edit = partial(_add_square, square)
        self._add(
            editor,
            partial(self._edit, editor, square.start, edit, lambda _, box: lambda: predicted[box]),
        )

    def confirm_square(self, editor: Editor, done: Square) -> None:
        def confirm() -> None:
            squares = (done if x.number == done.number else x for x in editor.drawn.squares)
            editor.apply(replace(editor.drawn, squares=tuple(squares)))

        self._add(editor, confirm)

    def undo(self, editor: Editor) -> None:
        self._add(editor, editor.undo)

    def redo(self, editor: Editor) -> None:
        self._add(editor, editor.redo)

    def poll(self) -> None:
        while self._queue and KEY not in self._scheduler:
            editor, step = self._queue[0]
            if editor.is_open:
                editor.commit()
                if not editor.is_settled:
                    return
            self._queue.popleft()
            with self._messages.reporting(KEY):
                if editor.is_open:
                    step()

    def _add(self, editor: Editor, step: Callable[[], None]) -> None:
        if editor.is_locked:
            raise BadInput("First say whether the labels fit this image.")
        self._queue.append((editor, step))
        self.poll()

    def _edit(
        self, editor: Editor, plane: Sequence[int], edit: Edit, predictor: Predictor | None = None
    ) -> None:
        drawn, shape = editor.drawn, editor.drawn.strokes.shape
        if math.prod(shape) > MAX_LAYER:
            raise BadInput(
                f"This image is too large to correct by hand: the limit is {MAX_LAYER:,} pixels. "
                "Paint strokes on the mistakes instead."
            )
        frame = plane[: len(shape) - drawn.ndim]
        box = *box_at(frame, [1] * len(frame)), *whole(shape[len(frame) :])
        predictor = predictor or self._predictor
        predict = None if drawn.checked_in(box).all() else predictor(editor.source, box)

        def work() -> Drawn:
            result = drawn.result(predict() if predict else None, box)
            dtype = np.uint32 if drawn.as_objects else np.uint8
            return edit(drawn, box, result.astype(dtype).reshape(shape[len(frame) :]))

        def apply(edited: Drawn) -> None:
            again = partial(self._edit, editor, plane, edit, predictor)  # after a new stroke
            self._queue.appendleft(
                (editor, lambda: editor.apply(edited) if editor.drawn is drawn else again())
            )
            self.poll()

        self._scheduler.submit(KEY, work, apply)


def _accept(drawn: Drawn, box: Box, labels: Labels) -> Drawn:
    shape = drawn.strokes.shape
    checked = np.zeros(shape[:-2], bool) if drawn.checked is None else drawn.checked.copy()
    checked[box[:-2]] = True
    kept = _with(drawn.kept or PackedLabels(shape, labels.dtype), box, labels)
    settled = _with(drawn.settled or PackedLabels(shape), box, drawn.strokes[box])
    return replace(drawn, kept=kept, checked=checked, settled=settled)


def _use(tool: str, value: int, line: Line, drawn: Drawn, box: Box, labels: Labels) -> Drawn:
    if (is_checked := drawn.checked_in(box).all()) and tool == "Keep":
        raise BadInput("This is checked, so all of its result is kept already.")
    area, cleared = np.zeros((2, *labels.shape), bool)
    if drawn.as_objects:
        highest = max(labels.max(), drawn.kept[box].max() if drawn.kept else 0)
        area, cleared = editing.correct(tool, labels, line, int(highest) + 1)
    elif tool == "Keep":
        area = editing.regions_touched(labels, line)
    else:
        area[line.z] = line.enclosed(labels.shape)
        labels[area] = value
    if is_checked:
        return _accept(drawn, box, labels)
    drawn = _keep(drawn, box, labels, area, cleared)
    is_needed = drawn.kept.tiles or drawn.checked is not None or drawn.squares
    return drawn if is_needed else replace(drawn, kept=None, settled=None)


def _add_square(square: Square, drawn: Drawn, box: Box, labels: Labels) -> Drawn:
    """Its result is kept at once, so that it does not change while the user looks at it."""
    area = mask_of([square], box).reshape(labels.shape)
    area = np.isin(labels, labels[area]) & (labels > 0) if drawn.as_objects else area
    fields = held_out(drawn, square, box, area)
    return replace(_keep(drawn, box, labels, area, np.zeros_like(area)), **fields)


def _keep(drawn: Drawn, box: Box, labels: Labels, area: Mask, cleared: Mask) -> Drawn:
    """Settle the ``labels`` of a frame in an area, and paint what is ``cleared`` as Background."""
    all_kept = drawn.kept or PackedLabels(drawn.strokes.shape, labels.dtype)
    all_settled = drawn.settled or PackedLabels(drawn.strokes.shape)
    kept, settled, strokes = (
        x[box].reshape(labels.shape) for x in (all_kept, all_settled, drawn.strokes)
    )
    if drawn.as_objects:
        editing.keep(kept, labels, area | cleared, int(kept.max()) + 1)
    else:
        kept[area] = labels[area]
    where = concerned(area, strokes, as_objects=drawn.as_objects)
    settled[where], settled[cleared], strokes[cleared] = strokes[where], 0, BACKGROUND
    return replace(
        drawn,
        strokes=_with(drawn.strokes, box, strokes),
        kept=_with(all_kept, box, kept),
        settled=_with(all_settled, box, settled),
    )


def _with(packed: PackedLabels, box: Box, values: Labels) -> PackedLabels:
    return packed.with_part(box, values.reshape(shape_of(box)))
