"""The dock's run: its worker, its folder and its strokes, managed away from the GUI thread."""

import math
import threading
import time
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from livetrain._control import BadInput, RunInUse, SerialExecutor
from livetrain.plugin import _starting as starting
from livetrain.plugin._following import Followed, follow
from livetrain.plugin._jobs import Job
from livetrain.plugin._launch import Launch
from livetrain.plugin._layers import Held
from livetrain.plugin._models import Model, Snapped
from livetrain.plugin._settings import Settings

News = Exception | str

_LONGEST_REST = 0.5  # strokes are to be saved within two seconds


class Session:
    """Owns the dock's worker. It holds no Qt object, so it can outlive the widget.

    Its methods never block: importing torch, reading layers and writing files all happen
    on a executor, in order. What the user should hear of comes back through `take_news`.

    Attributes
    ----------
    past : Model or None
        The earlier epoch that the user has chosen to look at.
    """

    def __init__(self) -> None:
        self.current: Launch | Followed | None = None
        self.past: Model | None = None
        self.strokes_problem: Exception | None = None
        self.job: Job | None = None
        self._executor = SerialExecutor(
            "livetrain-dock", drops_at_exit=False
        )  # it may hold the last strokes
        self._lock = threading.Lock()
        self._ticket: object | None = None  # of the launch that is wanted
        self._news: deque[News] = deque()
        self._rested_at = 0.0

    @property
    def launch(self) -> Launch | None:
        current = self.current
        return current if isinstance(current, Launch) else None

    @property
    def is_starting(self) -> bool:
        return self._ticket is not None

    @property
    def is_busy(self) -> bool:
        return self.is_starting or (self.launch is not None and self.launch.is_live)

    @property
    def wants_strokes(self) -> bool:
        """Whether it has had a rest since it last looked for strokes, which a pan also asks for."""
        return time.monotonic() >= self._rested_at

    def report(self, news: News) -> None:
        self._news.append(news)

    def take_news(self) -> list[News]:
        return [self._news.popleft() for _ in range(len(self._news))]

    def train(
        self, settings: Settings, layers: Sequence[Held], described: list[Mapping[str, Any]]
    ) -> None:
        """Start a new run in a new folder."""
        last = self.launch

        def build() -> Launch:
            launch = starting.new_run(settings, layers, described)
            if last and launch.strokes and launch.folder:
                self._post(last.retire)
            return launch

        self._start(build)

    def go_on(self, epochs: int | None, device: str | None) -> None:
        """Train the finished run further, or the followed one if it is free by now."""
        if self.launch:
            self._start(partial(starting.continued_run, self.launch, epochs, device))
        elif self.current and self.current.folder:
            self.reopen(self.current.folder, device)

    def reopen(self, folder: Path, device: str | None) -> None:
        """Bring a run back, paused; or follow it, if it cannot be trained here."""
        self._start(partial(_reopened, folder, device))

    def painted(self, launch: Launch, layers: Sequence[Held]) -> None:
        """Save the strokes of a run's layers, and hand them to its worker."""
        self._rested_at = math.inf
        self._post(partial(self._take_strokes, launch, layers))

    def refresh(self) -> None:
        """Read a followed run again, if that is due."""
        if isinstance(followed := self.current, Followed) and time.monotonic() >= followed.due_at:
            followed.due_at = math.inf
            self._post(followed.refresh)

    def look_back(self, epoch: int | None) -> None:
        """Make a kept epoch the `past`, or none."""
        self._post(partial(self._load_past, self.current, epoch))

    def rewind(self, device: str | None) -> None:
        """Go back to the `past`. A finished run is opened again for that, paused."""
        if self.launch and self.launch.folder and not self.is_busy:
            self._start(partial(self._rewound, self.launch, device))
        else:
            self._post(self._rewind)

    def cancel_job(self) -> None:
        if self.job:
            self.job.is_cancelled = True

    def stop(self) -> None:
        """Stop the worker, and call off a launch."""
        with self._lock:
            self._ticket = None
            if self.launch:
                self.launch.worker.stop()

    # On the executor

    def _start(self, build: Callable[[], Launch | Followed]) -> None:
        self._ticket = ticket = object()

        def start() -> None:
            try:
                if self._ticket is ticket:
                    self._install(build(), ticket)
            finally:
                with self._lock:
                    if self._ticket is ticket:
                        self._ticket = None

        self._post(start)

    def _install(self, built: Launch | Followed, ticket: object) -> None:
        with self._lock:
            if wanted := self._ticket is ticket:
                if isinstance(built, Launch):
                    built.worker.start()
                    self._news.extend(built.news)
                self.current, self.past = built, None
        if not wanted and isinstance(built, Launch):
            built.worker.stop()

    def _take_strokes(self, launch: Launch, layers: Sequence[Held]) -> None:
        began = time.monotonic()
        try:
            if not launch.is_retired:
                launch.take_strokes(layers, self.report, again=self.strokes_problem is not None)
            self.strokes_problem = None
        except Exception as problem:
            self.strokes_problem = problem
        now = time.monotonic()
        self._rested_at = now + min(2 * (now - began), _LONGEST_REST)

    def _load_past(self, current: Launch | Followed | None, epoch: int | None) -> None:
        self.past = None
        if epoch is not None and isinstance(current, Launch):
            self.past = Snapped(current.worker, current.worker.snapshot(epoch))
        elif epoch is not None and isinstance(current, Followed) and current.recipe:
            self.past = current.model_at(epoch)

    def _rewind(self) -> None:
        past, self.past = self.past, None
        if isinstance(past, Snapped):
            past.worker.rewind(past.snapshot)

    def _rewound(self, last: Launch, device: str | None) -> Launch:
        past, launch = self.past, starting.continued_run(last, None, device)
        launch.worker.request_pause()
        try:
            if past:
                launch.worker.rewind(past.epoch)
        except BadInput as problem:
            launch.news.append(problem)
        return launch

    def _post(self, call: Callable[[], object]) -> None:
        def reporting() -> None:
            try:
                call()
            except Exception as error:
                self.report(error)

        self._executor.post(reporting)


def _reopened(folder: Path, device: str | None) -> Launch | Followed:
    from livetrain import load_run
    from livetrain._runs.lock import is_locked

    run = load_run(folder)
    try:
        if not is_locked(folder):  # or all its data would be read for nothing
            return starting.reopened_run(run, device)
        return follow(run, None)
    except RunInUse:
        return follow(run, None)
    except BadInput as problem:
        return follow(run, f"This run cannot be trained here: {problem}")
