"""Building and starting a worker away from the GUI thread."""

import threading
from collections.abc import Callable
from typing import TYPE_CHECKING

from livetrain._control import Lane

if TYPE_CHECKING:
    from livetrain import TrainingWorker


class Launcher:
    """Owns the dock's worker. It holds no Qt object, so it can outlive the widget.

    Importing torch and reading the layers take seconds, so they happen on a lane.
    """

    def __init__(self) -> None:
        self.worker: TrainingWorker | None = None
        self._lane = Lane("livetrain-launcher")
        self._lock = threading.Lock()
        self._ticket: object | None = None  # of the launch that is wanted
        self._error: Exception | None = None

    @property
    def is_launching(self) -> bool:
        return self._ticket is not None

    def launch(self, build: Callable[[], "TrainingWorker"]) -> None:
        """Replace the worker by a new one, once that is built. Never blocks."""
        self._ticket = ticket = object()
        self._lane.post(lambda: self._launch(build, ticket))

    def take_error(self) -> Exception | None:
        """Return what the last launch raised, once."""
        with self._lock:
            error, self._error = self._error, None
        return error

    def stop(self) -> None:
        """Stop the worker, and call off a launch. Never blocks."""
        with self._lock:
            self._ticket = None
            if self.worker:
                self.worker.stop()

    def _launch(self, build: Callable[[], "TrainingWorker"], ticket: object) -> None:
        worker, error = None, None
        try:
            worker = build()
        except Exception as raised:
            error = raised
        with self._lock:
            if self._ticket is not ticket:
                return
            if worker:
                worker.start()
                self.worker = worker
            self._error, self._ticket = error, None
