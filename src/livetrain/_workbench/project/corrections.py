"""Accepting and correcting the result of the image that a project shows."""

import math
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from livetrain._control import BadInput, SerialExecutor
from livetrain._drawing import editing
from livetrain._drawing.drawn import Drawn, concerned
from livetrain._drawing.editing import Line
from livetrain._drawing.object_labels import BACKGROUND
from livetrain._io.regions import box_at, whole
from livetrain._workbench.label_file import PackedLabels
from livetrain._workbench.layers import MAX_LAYER, Marks
from livetrain._workbench.project.shown import Painted, ShownImage, Undo, amendment
from livetrain._workbench.project.store import Role

if TYPE_CHECKING:
    from livetrain._workbench.project.project import Project

Labels = NDArray[Any]
Layers = dict[Role, Labels | Marks]
_RESULTS: tuple[Role, ...] = "accepted", "checked", "settled"


class _Change(NamedTuple):
    """All that is to stand of an image's result, and what is to be painted."""

    results: dict[Role, Labels]
    painted: Painted | None = None


Edit = Callable[[Drawn, Labels], _Change]
"""Takes what is drawn on the image, and a copy of the result in the box that it works on."""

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
_UNDO_STEPS = 50


class Corrections:
    """Each works on a copy in the background, in the order in which the user made them.

    A tool settles only what it touches, and overrules the strokes that are there by then.
    """

    def __init__(self, project: "Project") -> None:
        self._project, self._bench = project, project.bench
        self._executor = SerialExecutor("livetrain-corrections")
        self._queue: deque[Callable[[ShownImage], None]] = deque()
        self._target: ShownImage | None = None
        self._amended: object = None  # the version of the labels that it was last asked for

    @property
    def tools(self) -> dict[str, str]:
        """What each tool does, by its name."""
        settings = self._bench.settings
        return {} if settings.makes_images else TOOLS if settings.finds_objects else _FOR_CLASSES

    @property
    def is_busy(self) -> bool:
        is_predicting = self._target is not None and self._bench.jobs.current is not None
        return bool(self._queue) or "correction" in self._bench.background or is_predicting

    @property
    def can_correct(self) -> bool:
        has_result = self._project.checked or self._bench.trained_run
        return bool(self._project.shown and has_result and self.tools)

    @property
    def can_accept(self) -> bool:
        shown = self._project.shown
        return bool(shown and self.can_correct and (shown.amended or not shown.checked))

    @property
    def can_discard(self) -> bool:
        shown = self._project.shown
        return bool(shown and shown.result and shown.opened.label_role != "checked")

    @property
    def can_undo(self) -> bool:
        return bool((shown := self._project.shown) and shown.undo)

    def accept(self) -> None:
        """Settle the whole result as it is."""
        self._add(partial(self._edit, _accept, ()))

    def use(self, tool: str, points: Sequence[Sequence[float]]) -> None:
        """Use a tool along a line on one plane. Its points are in the image's pixels."""
        pixels, value = np.round(points).astype(np.intp), self._bench.brush.last_class

        def step(shown: ShownImage) -> None:
            shape = shown.opened.stack.extent
            lead = np.clip(pixels[0, :-2], 0, np.subtract(shape[:-2], 1)).tolist()
            frame = tuple(lead[: len(shape) - shown.drawn.ndim])
            line = Line(tuple(lead[len(frame) :]), pixels[:, -2:])
            self._edit(partial(_use, tool, value, frame, line), frame, shown)

        self._add(step)

    def discard(self) -> None:
        """Go back to what the network predicts."""
        self._add(partial(self._change, make=lambda: _Change({})))

    def undo(self) -> None:
        self._add(self._undo)

    def poll(self) -> None:
        bench, shown = self._bench, self._project.shown
        if self._target and not bench.jobs.current:
            self._target = None
        if self._queue and not self._target and "correction" not in bench.background:
            step = self._queue.popleft()
            with bench.messages.reporting("correction"):
                if shown:
                    step(shown)
        if shown and not self.is_busy and "amending" not in bench.background:
            self._amend(shown)

    def _add(self, step: Callable[[ShownImage], None]) -> None:
        self._queue.append(step)
        self.poll()

    def _amend(self, shown: ShownImage) -> None:
        """Keep a checked result up to date with the strokes."""

        def show(amended: Labels | None) -> None:
            if checked and shown.layers.get("checked") is checked and checked.edits == edits:
                shown.amend(amended)

        if not (checked := shown.layers.get("checked")) or shown.drawn.version == self._amended:
            return
        if checked.is_edited:  # with the viewer's brush, which is later than all strokes
            checked.is_edited, strokes = False, shown.drawn.strokes
            settling = self._executor.submit(lambda: Marks.of(strokes.astype(np.uint8)))
            self._expect(settling, partial(shown.set, "settled"))
            return
        drawn, edits = shown.drawn, checked.edits
        self._amended = drawn.version
        amending = self._executor.submit(partial(amendment, drawn))
        self._bench.background.expect("amending", amending, show)

    def _edit(self, edit: Edit, frame: tuple[int, ...], shown: ShownImage) -> None:
        if math.prod(shape := shown.opened.stack.extent) > MAX_LAYER:
            raise BadInput(
                f"This image is too large to correct by hand: the limit is {MAX_LAYER:,} pixels. "
                "Paint strokes on the mistakes instead."
            )
        bench, box = self._bench, (*box_at(frame, [1] * len(frame)), *whole(shape[len(frame) :]))
        previews = (x for x in bench.previews if x.pair is shown.pair and not x.past)
        predicted = next((x.predicted(box) for x in previews), None)

        def edit_now(predicted: Labels | None) -> None:
            drawn = shown.drawn
            dtype = np.uint32 if drawn.as_objects else np.uint8
            self._change(shown, lambda: edit(drawn, drawn.result(predicted, box).astype(dtype)))

        if shown.checked or predicted is not None:
            edit_now(predicted)
        elif bench.trained_run:
            bench.jobs.start(lambda job: job.predict(shown.opened.stack, box), edit_now)
            self._target = shown
        else:
            raise BadInput("There is no result to correct yet. Paint, and press Train.")

    def _change(self, shown: ShownImage, make: Callable[[], _Change]) -> None:
        def work() -> tuple[Undo, Layers]:
            results, painted = make()
            before = {role: PackedLabels.of(data) for role, data in standing.items()}
            return Undo(before, painted), _as_layers(results)

        def show(done: tuple[Undo, Layers]) -> None:
            shown.undo[:] = [*shown.undo[1 - _UNDO_STEPS :], done[0]]
            self._set(shown, done[0].painted, done[1])

        standing = {role: x.data for role, x in shown.layers.items() if role in _RESULTS}
        self._expect(self._executor.submit(work), show)

    def _undo(self, shown: ShownImage) -> None:
        if shown.undo:
            results, painted = shown.undo.pop()
            back = painted and Painted(painted.at, painted.after, painted.before)
            unpacking = self._executor.submit(
                lambda: _as_layers({role: x.unpack() for role, x in results.items()})
            )
            self._expect(unpacking, partial(self._set, shown, back))

    def _expect(self, future: Future[Any], then: Callable[[Any], None]) -> None:
        self._bench.background.expect("correction", future, then)

    def _set(self, shown: ShownImage, painted: Painted | None, layers: Layers) -> None:
        if painted:
            (at, before, after), strokes = painted, shown.layers["strokes"]
            now = strokes.data[at]  # what the user has painted there since stays
            strokes.data[at], strokes.needs_redraw = np.where(now == before, after, now), True
            strokes.note_edit()
        for role in _RESULTS:
            shown.set(role, layers.get(role))
        shown.amend(None)
        shown.note_strokes()
        self._project.saver.save(shown)


def _as_layers(results: dict[Role, Labels]) -> Layers:
    return {role: Marks.of(x) if role == "settled" else x for role, x in results.items()}


def _accept(drawn: Drawn, labels: Labels) -> _Change:
    return _Change({"checked": labels, "settled": drawn.strokes.astype(np.uint8)})


def _use(
    tool: str, value: int, frame: tuple[int, ...], line: Line, drawn: Drawn, labels: Labels
) -> _Change:
    """Use a tool on the result of one frame. ``value`` is the class that Redraw gives."""
    is_checked, strokes = drawn.checked is not None, drawn.strokes[frame]
    if tool == "Keep" and is_checked:
        raise BadInput("This image is checked, so all of its result is kept already.")
    standing, settled = (
        np.zeros(drawn.strokes.shape, dtype) if old is None else old.astype(dtype)
        for old, dtype in [
            (drawn.checked if is_checked else drawn.accepted, labels.dtype),
            (drawn.settled, np.uint8),
        ]
    )
    labels, first_free = labels.reshape(strokes.shape), int(max(labels.max(), standing.max())) + 1
    area, cleared = np.zeros((2, *labels.shape), bool)
    if drawn.as_objects:
        area, cleared = editing.correct(tool, labels, line, first_free)
    elif tool == "Keep":
        area = editing.regions_touched(labels, line)
    else:
        area[line.z] = line.enclosed(labels.shape)
        labels[area] = value
    if is_checked:
        standing[frame], settled[frame] = labels, strokes
        return _Change({"checked": standing, "settled": settled})
    if drawn.as_objects:
        editing.keep(standing[frame], labels, area | cleared, int(standing.max()) + 1)
    else:
        standing[frame][area] = labels[area]
    where = concerned(area, strokes, as_objects=drawn.as_objects)
    settled[frame][where], settled[frame][cleared] = strokes[where], 0
    at = (*(np.full(cleared.sum(), n) for n in frame), *np.nonzero(cleared))
    painted = Painted(at, strokes[cleared], np.full(cleared.sum(), BACKGROUND, np.uint8))
    results: dict[Role, Labels] = {"accepted": standing, "settled": settled}
    return _Change(results if standing.any() else {}, painted if cleared.any() else None)
