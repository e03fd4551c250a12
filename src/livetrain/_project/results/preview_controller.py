"""Deciding which weights to preview where, and when. The dock and `attach` both use it."""

import math
import time
from collections.abc import Callable
from concurrent.futures import Future
from typing import NamedTuple

import numpy as np

from livetrain._control import AnySnapshot, Preview, State
from livetrain._io.regions import Box, box_at, holds, padded, shape_of, start_of
from livetrain._runs.handles import RunHandle

_REST = 2.0  # times a preview's own length, before the next one for newer weights alone
_MAX_REST = 3.0


class PreviewPlan(NamedTuple):
    """What to preview: ``first`` as soon as possible, and then ``all``, in parts of this shape."""

    first: Box
    inputs: object  # when this changes, what is shown is out of date
    all: Box = ()  # if empty, the layer shows only the latest box
    part: tuple[int, ...] = ()
    shape: tuple[int, ...] = ()  # of the image; if given, a late result is shown while it fits

    def accepts(self, asked: "PreviewPlan") -> bool:
        """Whether the result of an earlier plan may be shown now."""
        return self.shape == asked.shape if self.shape else self.inputs == asked.inputs


class PreviewController:
    """Previews one image. One thread only.

    At most one request is under way, and the next is chosen only when that is done. So requests
    never pile up, and none is made for a view that the user has already left.
    """

    def __init__(self, request: Callable[[AnySnapshot, Box], Future[Preview]]) -> None:
        # The step and the epoch of what is shown where the user is looking.
        self.position: tuple[int, int] | None = None
        self.snapshot: AnySnapshot | None = None
        self._request = request
        self._pending: tuple[Future[Preview], Box, PreviewPlan] | None = None
        self._failure: BaseException | None = None
        self._basis: tuple[AnySnapshot, object] | None = None
        self._shown: list[Box] = []  # where the layer shows that basis
        self._all: Box = ()
        self._part = self._parts_left = 0
        self._was_first = False
        self._rest_until = 0.0

    @property
    def is_waiting(self) -> bool:
        return self._pending is not None

    def caption(self, run: RunHandle) -> str:
        """Say which weights are shown. Empty until some are."""
        if self.position is None:
            return ""
        step, epoch = self.position
        steps = run.steps_into_epoch(epoch, step)
        if steps:
            return f"The preview shows step {step}, during epoch {epoch + 1}."
        return f"The preview shows epoch {epoch}{'' if steps == 0 else f' · step {step}'}."

    def follow(self, latest: AnySnapshot | None, state: State, every: int) -> None:
        """Take the run's latest weights once in ``every`` epochs, and whenever it stands still.

        With 1, take each new snapshot, also those from inside an epoch.
        """
        last = self.snapshot
        is_still = state not in (State.RUNNING, State.PAUSING)
        is_due = not latest or not last or latest.epoch // every != last.epoch // every
        if latest and (is_still or is_due or every == 1):
            self.snapshot = latest

    def poll(self, plan: PreviewPlan) -> tuple[Box, Preview] | None:
        """Return a preview that has arrived, or else ask for the next. Raises while it fails."""
        if self._pending and self._pending[0].done():
            (future, box, asked), self._pending = self._pending, None
            if not future.cancelled() and plan.accepts(asked):
                self._failure = future.exception()
                if not self._failure:
                    if self._was_first or self.position is None or box == self._all:
                        self.position = future.result().step, future.result().epoch
                    return box, future.result()  # one redraw is enough for this turn of the GUI
        if not self._pending and self.snapshot and (wanted := self._next(self.snapshot, plan)):
            self._shown = [*self._shown[-7:], wanted] if plan.all else [wanted]
            self._send(self.snapshot, wanted, plan)
        if self._failure:
            raise self._failure
        return None

    def close(self) -> None:
        if self._pending:
            self._pending[0].cancel()

    def _send(self, snapshot: AnySnapshot, box: Box, plan: PreviewPlan) -> None:
        def rest(future: object) -> None:
            self._rest_until = (now := time.monotonic()) + min(_REST * (now - began), _MAX_REST)

        began = time.monotonic()
        try:
            self._pending = self._request(snapshot, box), box, plan
            self._pending[0].add_done_callback(rest)
        except Exception as error:
            self._failure = error

    def _next(self, snapshot: AnySnapshot, plan: PreviewPlan) -> Box | None:
        first, everything = plan.first, plan.all or plan.first
        shape = shape_of(everything)
        part = np.minimum(padded(plan.part or shape, len(shape), 1), shape)
        grid = -(-np.array(shape) // part)
        parts = int(grid.prod()) if first != everything else 0
        if parts == 1 and 2 * math.prod(shape_of(first)) > math.prod(shape):
            first, parts = everything, 0

        is_shown, last = False, self._basis
        if last and last[1] == plan.inputs:
            is_shown = any(holds(box, first) for box in self._shown)
        if last != (snapshot, plan.inputs):
            if is_shown and time.monotonic() < self._rest_until:
                return None
            self._basis, self._shown, self._all = (snapshot, plan.inputs), [], ()
            # Or else quick epochs would keep the rest of the image from ever having its turn.
            is_shown = is_shown and self._was_first and parts > 0
        if everything != self._all:
            self._all, self._parts_left = everything, parts
        if not is_shown:
            self._was_first = True
            return first
        if not self._parts_left:
            return None
        self._part, self._parts_left, self._was_first = self._part + 1, self._parts_left - 1, False
        start = part * np.unravel_index(self._part % grid.prod(), grid)
        return box_at(start + start_of(everything), np.minimum(part, shape - start))
