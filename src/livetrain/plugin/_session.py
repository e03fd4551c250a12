"""The dock's run: its worker, its folder and its strokes, managed away from the GUI thread."""

import threading
from collections import deque
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from livetrain._control import Lane
from livetrain.plugin import _launches as launches
from livetrain.plugin._launches import Launch, News, Pair


class Session:
    """Owns the dock's worker. It holds no Qt object, so it can outlive the widget.

    Its methods never block: importing torch, reading layers and writing files all happen
    on a lane, in order. What the user should hear of comes back through `take_news`.
    """

    def __init__(self) -> None:
        self.current: Launch | None = None
        self._lane = Lane("livetrain-dock", drops_at_exit=False)  # it may hold the last strokes
        self._lock = threading.Lock()
        self._ticket: object | None = None  # of the launch that is wanted
        self._news: deque[News] = deque()
        self._is_reading = False

    @property
    def is_busy(self) -> bool:
        return self._ticket is not None or (self.current is not None and self.current.is_live)

    def take_news(self) -> list[News]:
        return [self._news.popleft() for _ in range(len(self._news))]

    def train(
        self, layers: Pair, description: Mapping[str, Any], *, sparse: bool, epochs: int | None
    ) -> None:
        """Start a new run in a new folder."""
        self._launch(partial(launches.new_run, layers, description, sparse, epochs))

    def go_on(self, epochs: int | None) -> None:
        """Train the finished run further."""
        assert self.current
        assert self.current.folder
        self._launch(
            partial(launches.continued_run, self.current.folder, self.current.strokes, epochs)
        )

    def reopen(self, folder: Path) -> None:
        """Bring a run back, paused."""
        self._launch(partial(launches.reopened_run, folder))

    @property
    def is_reading(self) -> bool:
        """Whether the last call of `painted` is still at work."""
        return self._is_reading

    def painted(self, launch: Launch, layers: Pair) -> None:
        """Save the strokes of a run's layers, and hand them to its worker."""
        self._is_reading = True
        self._lane.post(partial(self._reporting, partial(self._follow, launch, layers)))

    def stop(self) -> None:
        """Stop the worker, and call off a launch."""
        with self._lock:
            self._ticket = None
            if self.current:
                self.current.worker.stop()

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
                self.current = launch
        if not wanted:
            worker.stop()

    def _follow(self, launch: Launch, layers: Pair) -> None:
        from livetrain.segmentation._training import teach

        try:
            assert launch.strokes
            launch.strokes.read(*layers)
            self._reporting(partial(launches.save_strokes, launch.strokes, launch.folder))
            if launch.is_live and (new := teach(launch.worker, launch.strokes.examples)):
                self._news.append(f"Now also learning label {', '.join(map(str, new))}.")
        finally:
            self._is_reading = False

    def _reporting(self, call: Callable[[], object]) -> None:
        try:
            call()
        except Exception as error:
            self._news.append(error)
