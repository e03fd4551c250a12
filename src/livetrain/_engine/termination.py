"""Saving the runs of this process before SIGTERM ends it.

A handler in Python would not do. Only the main thread can set one, and it runs only when that
thread runs Python, which it does not in an idle Qt event loop. The handler of `faulthandler` is in
C, and any thread may set it. It writes to a pipe here, which a thread of our own reads.
"""

import ctypes
import faulthandler
import math
import os
import signal
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from time import monotonic

from livetrain._control import EXIT_TIMEOUT

Stop = Callable[[], object]
_POLL_SECONDS = 0.1


class _SigtermHandler:
    """Has the handler while a run is live, and the program has none. Any thread."""

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._is_saving: dict[Stop, bool] = {}
        self._thread: threading.Thread | None = None
        self._pipe: tuple[int, int] | None = None  # never closed: a later handler may call ours
        self._handler: int | None = None
        self._has_come = False
        self._forking = threading.local()

    def add(self, stop: Stop) -> None:
        """From now on, SIGTERM calls ``stop``, and ends the process only after `remove`."""
        if not hasattr(faulthandler, "register"):  # Windows ends a process without a signal
            return
        with self._changed:
            self._is_saving[stop] = False
            self._install()
            if not self._thread:
                self._thread = threading.Thread(
                    target=self._watch, name="livetrain-sigterm", daemon=True
                )
                self._thread.start()

    def has_come(self) -> bool:
        with self._changed:
            if self._pipe and not self._has_come:
                with suppress(BlockingIOError):
                    self._has_come = bool(os.read(self._pipe[0], 1))
            return self._has_come

    def note_saving(self, stop: Stop) -> None:
        """Say that a run has left the user's code. It is now waited for however long it takes."""
        with self._changed:
            if stop in self._is_saving:
                self._is_saving[stop] = True

    def remove(self, stop: Stop) -> None:
        """After SIGTERM it never returns, or the program would go on as after a whole run."""
        with self._changed:
            if self._is_saving.pop(stop, None) is None:
                return
            if not self._is_saving:
                self._uninstall()
            self._changed.notify_all()
            while self.has_come():
                self._changed.wait()

    def _watch(self) -> None:
        with self._changed:
            while not self.has_come():
                if not self._is_saving:
                    self._thread = None
                    return
                self._install()  # the program may have had a handler only for a while
                self._changed.wait(_POLL_SECONDS)
        try:
            self._stop_all()
        finally:
            self._end_process()

    def _stop_all(self) -> None:
        deadline = monotonic() + EXIT_TIMEOUT
        while True:
            with self._changed:
                runs = dict(self._is_saving)
            if not runs or monotonic() > (math.inf if any(runs.values()) else deadline):
                return
            for stop in runs:
                stop()
            with self._changed:
                self._changed.wait_for(lambda: not self._is_saving, _POLL_SECONDS)

    def _end_process(self) -> None:
        self._uninstall()
        for stream in (sys.stdout, sys.stderr):
            with suppress(Exception):
                stream.flush()
        if not _real_handler():
            signal.raise_signal(signal.SIGTERM)
        os._exit(128 + signal.SIGTERM)  # the first process of a container outlives the signal

    def _install(self) -> None:
        if _real_handler():
            return
        if not self._pipe:
            self._pipe = os.pipe()
            for end in self._pipe:
                os.set_blocking(end, False)
        faulthandler.unregister(signal.SIGTERM)  # or it takes its handler to be still there
        # To read the stacks of other threads while they run could crash.
        faulthandler.register(signal.SIGTERM, self._pipe[1], all_threads=False)
        self._handler = _real_handler()

    def _uninstall(self) -> None:
        if self._handler and self._handler == _real_handler():
            faulthandler.unregister(signal.SIGTERM)
        self._handler = None

    # A child must not take a signal before it has dropped the pipe: that would end its parent.

    def before_fork(self) -> None:
        self._forking.mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])

    def after_fork(self) -> None:
        signal.pthread_sigmask(signal.SIG_SETMASK, self._forking.mask)

    def after_fork_in_child(self) -> None:
        self._uninstall()
        for end in self._pipe or ():
            os.close(end)
        self.after_fork()
        vars(self).update(vars(_SigtermHandler()))


def _real_handler() -> int | None:
    """Return its address, or None for the default. `signal.getsignal` knows only Python's."""
    get = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.c_int)(("PyOS_getsig", ctypes.pythonapi))
    return get(signal.SIGTERM)


sigterm = _SigtermHandler()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=sigterm.before_fork,
        after_in_parent=sigterm.after_fork,
        after_in_child=sigterm.after_fork_in_child,
    )
