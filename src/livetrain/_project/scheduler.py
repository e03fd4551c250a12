"""All the dock's slow work. It runs on other threads, and its results come back to the GUI's."""

import math
import threading
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass
from time import monotonic
from typing import Any
from weakref import WeakValueDictionary

from livetrain._control import SerialExecutor, at_exit, reporting_progress
from livetrain._project.messages import Messages

Then = Callable[[Any], object]

_exiting = threading.Event()
at_exit(_exiting.set)


class Cancelled(BaseException):
    """Ends work that has been called off. It is no error, so nothing catches it on the way."""


@dataclass
class Progress:
    """What a piece of work last told `report_progress`. That raises once it ``is_cancelled``."""

    activity: str = ""
    fraction: float = 0.0
    is_cancelled: bool = False
    ended: float | None = None

    def report(self, activity: str, fraction: float) -> None:
        self.activity, self.fraction = activity, fraction
        if self.is_cancelled or _exiting.is_set():
            raise Cancelled


@dataclass
class _Request:
    future: Future[Any]
    then: Then | None
    if_dropped: Then | None
    progress: Progress
    began: float


class Scheduler:
    """The latest request for a key wins, and the work for one key runs in order.

    For the GUI thread. An error is shown under its key, until later work for that key succeeds.
    """

    def __init__(self, messages: Messages) -> None:
        self._messages = messages
        self._requests: dict[str, _Request] = {}
        self._finishing: list[tuple[str, Future[Any]]] = []
        self._ended: dict[str, tuple[float, float]] = {}  # when, and after how long
        self._threads = WeakValueDictionary[str, SerialExecutor]()  # each lives while it works

    def __contains__(self, key: str) -> bool:
        return key in self._requests

    def is_working(self, key: str) -> bool:
        """Whether a key has work whose result is not ready yet."""
        return key in self and not self._requests[key].future.done()

    def progress(self, key: str) -> Progress | None:
        return self._requests[key].progress if key in self else None

    def has_rested(self, key: str, seconds: float = 0, times: float = 0) -> bool:
        """Whether a key has been idle for so long, and for so many times its last work's length."""
        end, length = self._ended.get(key, (-math.inf, 0))
        return key not in self and monotonic() >= end + max(seconds, times * length)

    def submit(
        self,
        key: str,
        work: Callable[[], Any],
        then: Then | None = None,
        if_dropped: Then | None = None,
    ) -> None:
        """``then`` gets the result. If that is not wanted, ``if_dropped`` does, on any thread."""

        def run() -> Any:
            try:
                with reporting_progress(progress.report):
                    return work()
            finally:
                progress.ended = monotonic()

        self.cancel(key)
        progress = Progress()
        future = self._thread(key).submit(run)
        self._requests[key] = _Request(future, then, if_dropped, progress, monotonic())

    def expect(self, key: str, future: Future[Any], then: Then | None = None) -> None:
        """Take the result of work that runs elsewhere. Earlier work for the key goes on."""
        self._requests[key] = _Request(future, then, None, Progress(), monotonic())

    def finish(self, key: str, work: Callable[[], object]) -> None:
        """Queue work that nothing calls off. Only an error comes back."""
        self._finishing.append((key, self._thread(key).submit(work)))

    def cancel(self, key: str) -> None:
        def drop(future: Future[Any]) -> None:
            if request and request.if_dropped and not (future.cancelled() or future.exception()):
                request.if_dropped(future.result())

        if request := self._requests.pop(key, None):
            request.progress.is_cancelled = True
            if key in self._threads:
                request.future.cancel()
            request.future.add_done_callback(drop)

    def cancel_all(self) -> None:
        for key in list(self._requests):
            self.cancel(key)
        self._ended.clear()

    def collect(self) -> None:
        """Pass on each result that is ready."""
        for key, future in [each for each in self._finishing if each[1].done()]:
            self._finishing.remove((key, future))
            if not future.cancelled() and future.exception():
                with self._messages.reporting(key):
                    future.result()
        for key, request in list(self._requests.items()):
            if request.future.done() and self._requests.get(key) is request:
                del self._requests[key]
                ended = request.progress.ended or monotonic()
                self._ended[key] = ended, ended - request.began
                if request.future.cancelled() or isinstance(request.future.exception(), Cancelled):
                    self._messages.note("Cancelled.")
                    continue
                with self._messages.reporting(key):
                    result = request.future.result()
                    if request.then:
                        request.then(result)

    def drain(self, timeout: float | None, *keys: str) -> None:
        """Block until the work for some keys has run, or for all. Any thread."""
        for key in keys or list(self._threads):
            if thread := self._threads.get(key):
                thread.drain(timeout)

    def _thread(self, key: str) -> SerialExecutor:
        if (thread := self._threads.get(key)) is None:
            # At exit, a queue may hold the last strokes.
            thread = self._threads[key] = SerialExecutor(f"livetrain-{key}", drops_at_exit=False)
        return thread
