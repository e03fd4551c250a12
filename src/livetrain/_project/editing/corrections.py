"""Accepting and correcting the result of the image on screen, and undoing any edit."""

import math
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from livetrain._control import BadInput
from livetrain._drawing import settling
from livetrain._drawing.drawn import Drawn
from livetrain._drawing.editing import FOR_OBJECTS, Labels, Line
from livetrain._drawing.squares import Square
from livetrain._io.regions import Box, box_at, whole
from livetrain._project.editing.editor import Editor
from livetrain._project.layers import MAX_LAYER, Source
from livetrain._project.messages import Messages
from livetrain._project.scheduler import Scheduler
from livetrain._project.settings import Settings

Edit = Callable[[Drawn, Box, Labels], Drawn]
"""One of `settling`."""
Predictor = Callable[[Source, Box], Callable[[], Labels]]
"""Returns what gives the network's own result in a box, in the values of the classes."""

TOOLS = {name: tool.hint for name, tool in FOR_OBJECTS.items()}
KEY = "correction"


def tools_for(settings: Settings) -> dict[str, str]:
    """Return what each tool does, by its name."""
    if settings.makes_images or not settings.sparse:
        return {}
    return {name: tool.hint for name, tool in settings.read_options.drawn_type.tools.items()}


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
        self._add(editor, partial(self._edit, editor, editor.plane, settling.accept))

    def use(self, editor: Editor, tool: str, points: Sequence[Sequence[float]], value: int) -> None:
        """Use a tool along a line on one plane. ``value`` is the class that Redraw gives."""
        pixels, drawn = np.round(points).astype(np.intp), editor.drawn
        plane = np.clip(pixels[0, :-2], 0, np.subtract(drawn.strokes.shape[:-2], 1)).tolist()
        line = Line(tuple(plane[len(plane) + 2 - drawn.ndim :]), pixels[:, -2:])
        edit = partial(settling.use_tool, tool, value, line)
        self._add(editor, partial(self._edit, editor, plane, edit))

    def ask_to_discard(self, editor: Editor) -> None:
        text = "Drop all that is kept, checked or measured on this image? Undo brings it back."
        text += " Without its squares you have to measure again." * bool(editor.drawn.squares)
        self._messages.confirm(text, "Drop it", partial(self.discard, editor), "Leave it")

    def discard(self, editor: Editor) -> None:
        """Go back to the image's label file, or else to what the network predicts."""
        nothing: dict[str, Any] = dict.fromkeys(["kept", "checked", "settled", "held"])
        nothing |= {"squares": (), "has_volumes": False}
        if masks := editor.in_file:
            nothing |= {"kept": masks, "checked": np.ones(masks.shape[:-2], bool)}
        self._add(editor, lambda: editor.apply(replace(editor.drawn, **nothing)))

    def add_square(self, editor: Editor, square: Square, predicted: Labels) -> None:
        """``predicted`` is the network's own result for all of the image."""
        edit = partial(settling.add_square, square)
        self._add(
            editor,
            partial(self._edit, editor, square.start, edit, lambda _, box: lambda: predicted[box]),
        )

    def confirm_square(self, editor: Editor, done: Square) -> None:
        def confirm() -> None:
            squares = (done if x.number == done.number else x for x in editor.drawn.squares)
            editor.apply(replace(editor.drawn, squares=tuple(squares)))

        self._add(editor, confirm)

    def withdraw_square(self, editor: Editor) -> None:
        """Undo the last step if that has added a square."""
        if not editor.is_locked:
            self._add(
                editor, lambda: editor.step(back=True) if editor.history.has_new_square else None
            )

    def undo(self, editor: Editor) -> None:
        self._add(editor, partial(editor.step, back=True))

    def redo(self, editor: Editor) -> None:
        self._add(editor, partial(editor.step, back=False))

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
        if drawn.has_volumes and drawn.ndim == 2:
            raise BadInput(
                "The objects in this stack were corrected as volumes, and a correction of one "
                "slice would take them apart. Set Stacks to 3D, or press Discard first."
            )
        frame = plane[: len(shape) - drawn.ndim]
        box = *box_at(frame, [1] * len(frame)), *whole(shape[len(frame) :])
        predictor = predictor or self._predictor
        predict = None if drawn.checked_in(box).all() else predictor(editor.source, box)

        def work() -> Drawn:
            result = drawn.result(predict() if predict else None, box)
            return edit(drawn, box, result.astype(drawn.dtype).reshape(shape[len(frame) :]))

        def apply(edited: Drawn) -> None:
            again = partial(self._edit, editor, plane, edit, predictor)  # after a new stroke
            self._queue.appendleft(
                (editor, lambda: editor.apply(edited) if editor.drawn is drawn else again())
            )
            self.poll()

        self._scheduler.submit(KEY, work, apply)
