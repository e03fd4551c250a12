"""A worker's events, delivered late but in order on a thread of their own."""

import inspect
import logging
import threading
from collections.abc import Callable
from concurrent.futures import CancelledError
from functools import partial
from typing import Any, Generic, TypeVar

from livetrain._control.executor import SerialExecutor
from livetrain._control.findings import Finding
from livetrain._control.records import EpochResult, Status

T = TypeVar("T")
Listener = TypeVar("Listener", bound=Callable[..., Any])

_logger = logging.getLogger("livetrain")


class Signal(Generic[T]):
    """One kind of event.

    psygnal holds its lock while listeners run, so that ``connect`` on the GUI thread
    would wait for a slow listener; and there a listener that raises skips the rest.
    """

    def __init__(self, executor: SerialExecutor) -> None:
        self._executor = executor
        self._lock = threading.Lock()
        self._listeners: tuple[tuple[Callable[..., Any], bool], ...] = ()

    def connect(self, listener: Listener) -> Listener:
        """Call ``listener`` with each event, or with nothing if it takes no argument.

        Any thread; never blocks. The listener runs on the dispatcher thread, so it
        must not touch widgets. It may be slow, raise, or block on the worker.
        """
        entry = listener, _takes_argument(listener)
        with self._lock:
            self._listeners += (entry,)
        return listener

    def disconnect(self, listener: Callable[..., Any]) -> None:
        """Stop calling ``listener``, if it is connected. Any thread; never blocks."""
        with self._lock:
            self._listeners = tuple(e for e in self._listeners if e[0] != listener)

    def emit(self, event: T) -> None:
        if self._listeners:
            self._executor.post(partial(self._deliver, event))

    def _deliver(self, event: T) -> None:
        for listener, takes_argument in self._listeners:
            try:
                listener(event) if takes_argument else listener()
            except CancelledError:
                pass  # it waited for a preview, which a newer one or the exit has cancelled
            except BaseException:
                _logger.exception("The listener %r raised; training continues", listener)


class Events:
    """The events of one worker."""

    def __init__(self, executor: SerialExecutor) -> None:
        self.status_changed: Signal[Status] = Signal(executor)
        self.epoch_finished: Signal[EpochResult] = Signal(executor)
        self.finding_reported: Signal[Finding] = Signal(executor)


def _takes_argument(listener: Callable[..., Any]) -> bool:
    try:
        inspect.signature(listener).bind(None)
    except TypeError:
        return False
    except ValueError:  # some builtins have no signature
        pass
    return True
