"""Helpers for the engine's threads, and for the futures that they return."""

import threading
import weakref
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, TypeVar

import torch

from livetrain._control import Barrier, InterruptibleFuture

T = TypeVar("T")


def apply_thread_limit() -> None:
    """Apply ``torch.set_num_threads`` to this thread now, by asking for the limit.

    torch would wait for the thread's first large elementwise op. Until then matrix products
    use every core, and on a busy machine those threads spin for longer than they compute.
    """
    torch.get_num_threads()


def cancel(future: Future[Any]) -> None:
    """Cancel a future that will never be run, and wake ``concurrent.futures.wait`` too."""
    future.cancel()
    future.set_running_or_notify_cancel()


class JobFuture(InterruptibleFuture[T]):
    """The future of a job for the training thread. A wait that could never end raises."""

    def __init__(self, barrier: Barrier) -> None:
        super().__init__()
        self._barrier = barrier

    def _await(self, timeout: float | None) -> None:
        if timeout is None and not self.done():
            self._barrier.refuse_blocking("Waiting for a submitted function")
        super()._await(timeout)


class Ticker:
    """Calls a method every few seconds on a thread of its own, until `stop` or its owner's end."""

    def __init__(self, name: str, seconds: float, method: Callable[[], None]) -> None:
        self._is_stopped = is_stopped = threading.Event()
        self._method = weakref.WeakMethod(method, lambda _: is_stopped.set())
        self._thread = threading.Thread(target=self._run, args=[seconds], name=name, daemon=True)
        self._thread.start()

    def stop(self) -> None:
        """Block until the thread has ended."""
        self._is_stopped.set()
        self._thread.join()

    def _run(self, seconds: float) -> None:
        while not self._is_stopped.wait(seconds) and (method := self._method()):
            method()
            del method
