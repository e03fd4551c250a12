"""Small helpers around ``concurrent.futures.Future``."""

from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, TypeVar

from livetrain._control import Barrier

T = TypeVar("T")


def fulfil(future: Future[T], call: Callable[[], T]) -> None:
    """Give a future the result or the exception of a call, unless it was cancelled."""
    if future.set_running_or_notify_cancel():
        try:
            result = call()
        except BaseException as error:
            future.set_exception(error)
        else:
            future.set_result(result)


def cancel(future: Future[Any]) -> None:
    """Cancel a future that will never be run, and wake ``concurrent.futures.wait`` too."""
    future.cancel()
    future.set_running_or_notify_cancel()


class JobFuture(Future[T]):
    """The future of a job for the training thread. Waiting for it in vain raises."""

    def __init__(self, barrier: Barrier) -> None:
        super().__init__()
        self._barrier = barrier

    def result(self, timeout: float | None = None) -> T:
        self._check(timeout)
        return super().result(timeout)

    def exception(self, timeout: float | None = None) -> BaseException | None:
        self._check(timeout)
        return super().exception(timeout)

    def _check(self, timeout: float | None) -> None:
        if timeout is None and not self.done():
            self._barrier.refuse_blocking("Waiting for a submitted function")
