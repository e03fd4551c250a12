"""The dock's run: its worker, its folder and its strokes, managed away from the GUI thread."""

import threading
from collections import deque
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from livetrain._control import Lane, State
from livetrain.plugin import _launches as launches
from livetrain.plugin._launches import Launch, News, Pair
from livetrain.plugin._strokes import Strokes

if TYPE_CHECKING:
    from livetrain import TrainingWorker


class Session:
    """Owns the dock's worker. It holds no Qt object, so it can outlive the widget.

    Its methods never block: importing torch, reading layers and writing files all happen
    on a lane, in order. What the user should hear of comes back through `take_news`.
    """

    def __init__(self) -> None:
        self.worker: TrainingWorker | None = None
        self.folder: Path | None = None
        self._lane = Lane("livetrain-dock", drops_at_exit=False)  # it may hold the last strokes
        self._lock = threading.Lock()
        self._ticket: object | None = None  # of the launch that is wanted
        self._news: deque[News] = deque()
        self._strokes: Strokes | None = None
        self._is_reading = False

    @property
    def is_busy(self) -> bool:
        launching, worker = self._ticket is not None, self.worker
        return launching or (worker is not None and worker.status.state is not State.FINISHED)

    def take_news(self) -> list[News]:
        return [self._news.popleft() for _ in range(len(self._news))]

    def train(
        self, layers: Pair, description: Mapping[str, Any], *, sparse: bool, epochs: int | None
    ) -> None:
        """Start a new run in a new folder."""
        self._launch(partial(launches.new_run, layers, description, sparse, epochs))

    def go_on(self, epochs: int | None) -> None:
        """Train the finished run further."""
        assert self.folder
        self._launch(partial(launches.continued_run, self.folder, self._strokes, epochs))

    def reopen(self, folder: Path) -> None:
        """Bring a run back, paused."""
        self._launch(partial(launches.reopened_run, folder))

    @property
    def is_reading(self) -> bool:
        """Whether the last call of `painted` is still at work."""
        return self._is_reading

    def painted(self, layers: Pair) -> None:
        """Save the layers' strokes, and hand them to the worker."""
        self._is_reading = True
        self._lane.post(partial(self._reporting, partial(self._follow, layers, self._strokes)))

    def stop(self) -> None:
        """Stop the worker, and call off a launch."""
        with self._lock:
            self._ticket = None
            if self.worker:
                self.worker.stop()

    def _launch(self, build: Callable[[], Launch]) -> None:
        self._ticket = ticket = object()

        def launch() -> None:
            try:
                if self._ticket is ticket:
                    self._install(build(), ticket)
            finally:
                with self._lock:
                    if self._ticket is ticket:
                        self._ticket = None

        self._lane.post(partial(self._reporting, launch))

    def _install(self, launch: Launch, ticket: object) -> None:
        worker = launch.worker
        with self._lock:
            if wanted := self._ticket is ticket:
                worker.start()
                self._news.extend(launch.news)
                self.worker, self.folder, self._strokes = worker, launch.folder, launch.strokes
        if not wanted:
            worker.stop()

    def _follow(self, layers: Pair, strokes: Strokes | None) -> None:
        try:
            if strokes is None or strokes is not self._strokes:  # they belong to an earlier run
                return
            changed = strokes.read(*layers)
            self._reporting(partial(launches.save_strokes, strokes, self.folder))
            if changed and self.worker and self.worker.status.state is not State.FINISHED:
                from livetrain.segmentation._training import teach

                if new := teach(self.worker, strokes.examples):
                    self._news.append(f"Now also learning label {', '.join(map(str, new))}.")
        finally:
            self._is_reading = False

    def _reporting(self, call: Callable[[], object]) -> None:
        try:
            call()
        except Exception as error:
            self._news.append(error)
