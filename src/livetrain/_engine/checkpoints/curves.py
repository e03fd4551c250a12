"""Keeping a run folder's history up to date."""

import threading
from collections.abc import Callable

from livetrain._control import History, HistoryPart
from livetrain._runs import Line, RunFolder


class CurveWriter:
    """Appends what has changed. Up to ``saved_step``, the folder has this history already."""

    def __init__(self, history: History, folder: RunFolder, saved_step: int) -> None:
        self._history, self._folder = history, folder
        self._first = saved_step
        self._is_behind = self._awaits_checkpoint = False
        self._saved_abandoned: tuple[HistoryPart, ...] = ()
        self._lock = threading.Lock()

    def write(self, checkpoint_step: int | None, may_write: Callable[[], bool]) -> bool:
        """Save the history for a checkpoint, or ahead of any. Any thread.

        ``may_write`` is asked once the points have been read, and its answer is returned.
        """
        with self._lock:
            if (changed := self._history.take_first_change()) is not None:
                self._first, self._is_behind = min(self._first, changed), True
            ahead, step = checkpoint_step is None, max(checkpoint_step or 0, self._first)
            if not (self._is_behind or step > self._first or (ahead and self._awaits_checkpoint)):
                return may_write()
            part, abandoned = self._history.part(self._first), self._history.abandoned
            if not may_write():
                return False
            last = max(step, part.last_step)
            is_news = abandoned is not self._saved_abandoned or self._first == 0
            self._folder.append_history(
                Line(self._first, last, part, ahead, abandoned if is_news else None)
            )
            self._first, self._is_behind, self._saved_abandoned = last, False, abandoned
            self._awaits_checkpoint = not ahead
            return True
