"""Keeping a run folder's history up to date."""

import threading
from collections.abc import Callable

from livetrain._control import History
from livetrain._runs import RunFolder


class CurveWriter:
    """Appends what has changed. Up to ``saved_step``, the folder has this history already."""

    def __init__(self, history: History, folder: RunFolder, saved_step: int) -> None:
        self._history, self._folder = history, folder
        self._first = saved_step
        self._is_behind = self._awaits_checkpoint = False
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
            curves = self._history.since(self._first)
            if not may_write():
                return False
            last = max([step, *(series.steps[-1] for series in curves.values())])
            self._folder.check_present()
            self._folder.append_history(self._first, last, curves, ahead=ahead)
            self._first, self._is_behind = last, False
            self._awaits_checkpoint = not ahead
            return True
