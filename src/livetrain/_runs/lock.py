"""One writer for a folder."""

import errno
import logging
import os
import sys
import threading
import weakref
from pathlib import Path

from livetrain._control import RunInUse

_logger = logging.getLogger("livetrain")
_guard = threading.Lock()
_held: "weakref.WeakValueDictionary[tuple[int, int], FolderLock]" = weakref.WeakValueDictionary()


class FolderLock:
    """A lock that the system releases when its process dies.

    It is a POSIX record lock. An ``flock``, as lock libraries take, would live on in the
    forked DataLoader workers of a killed process. But a record lock does not exclude its own
    process, and closing any handle on the file drops it; hence the table of locks held here.
    """

    def __init__(self, folder: Path) -> None:
        path = folder / "lock"
        in_use = RunInUse(
            f"Another worker is writing to {folder}. Stop that one first, or use another folder; "
            "livetrain.load_run reads a run while it is being written."
        )
        with _guard:
            if path.exists() and _identity(path) in _held:
                raise in_use
            descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o666)
            self._close = weakref.finalize(self, os.close, descriptor)
            self._close.atexit = False  # a worker may still be saving then
            try:
                _lock(descriptor)
            except OSError as error:
                if error.errno in (errno.EACCES, errno.EAGAIN):
                    self._close()
                    raise in_use from None
                _logger.warning("%s cannot be locked (%s): give it one writer only.", folder, error)
            self._key = _identity(path)
            _held[self._key] = self

    def release(self) -> None:
        with _guard:
            if self._close.alive:
                self._close()
                del _held[self._key]


def is_locked(folder: Path) -> bool:
    """Whether a folder has a writer. It takes no lock, which might turn a starting job away."""
    path = folder / "lock"
    with _guard:
        try:
            if _identity(path) in _held:
                return True
            with path.open("rb") as file:
                if sys.platform == "win32":
                    file.read(1)  # its locks are mandatory
                else:
                    os.lockf(file.fileno(), os.F_TEST, 0)
        except OSError as error:
            return error.errno in (errno.EACCES, errno.EAGAIN) and os.access(path, os.R_OK)
    return False


def _identity(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_dev, status.st_ino


def _lock(descriptor: int) -> None:
    if sys.platform == "win32":
        import msvcrt

        msvcrt.locking(descriptor, msvcrt.LK_NBLCK, 1)
    else:
        import fcntl

        fcntl.lockf(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
