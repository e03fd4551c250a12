"""One writer for a folder."""

import errno
import logging
import os
import platform
import struct
import sys
import weakref
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from livetrain._control import RunInUse, after_fork

_NAME = "lock"
_TAKEN = (errno.EACCES, errno.EAGAIN)

_logger = logging.getLogger("livetrain")
_held: "weakref.WeakSet[FolderLock]" = weakref.WeakSet()


class FolderLock:
    """A lock that the system releases when its process dies.

    It belongs to one open file, so it holds whatever else the process opens and closes. Forked
    children close their copy at once: with a lock library, the DataLoader workers of a killed
    process would keep the folder locked. ``identity`` is as in `LockState`.
    """

    def __init__(self, folder: Path) -> None:
        descriptor = os.open(folder / _NAME, os.O_RDWR | os.O_CREAT, 0o666)
        self._close = weakref.finalize(self, os.close, descriptor)
        self._close.atexit = False  # a worker may still be saving then
        self._descriptor, self.identity = descriptor, ""
        _held.add(self)
        try:
            _set_lock(descriptor, locked=True)
            self.identity = _identity(os.fstat(descriptor))
        except OSError as error:
            self._close()
            if error.errno in _TAKEN:
                raise RunInUse(
                    f"Another worker is writing to {folder}. Stop that one first, or use another "
                    "folder; livetrain.load_run reads a run while it is being written."
                ) from None
            _logger.warning("%s cannot be locked (%s): give it one writer only.", folder, error)

    def release(self) -> None:
        if self._close.alive:
            with suppress(OSError):  # a child that has only just been forked still has its copy
                _set_lock(self._descriptor, locked=False)
            self._close()

    def leave_to_parent(self) -> None:
        self._close()


class LockState(NamedTuple):
    """``identity`` names the lock's file and this machine. It is empty where locks do not work."""

    is_held: bool
    identity: str


def probe_lock(folder: Path) -> LockState:
    """See whether a folder has a writer. It takes no lock, which might turn a starting job away."""
    identity = ""
    try:
        with (folder / _NAME).open("rb") as file:
            identity = _identity(os.fstat(file.fileno()))
            if sys.platform == "win32":
                file.read(1)  # its locks are mandatory
            else:
                os.lockf(file.fileno(), os.F_TEST, 0)
    except OSError as error:
        is_held = bool(identity) and error.errno in _TAKEN
        return LockState(is_held, identity if is_held else "")
    return LockState(False, identity)


def _identity(file: os.stat_result) -> str:
    return f"{platform.node()}:{file.st_dev}:{file.st_ino}"


def _set_lock(descriptor: int, *, locked: bool) -> None:
    if sys.platform == "win32":
        import msvcrt

        msvcrt.locking(descriptor, msvcrt.LK_NBLCK if locked else msvcrt.LK_UNLCK, 1)
        return
    import fcntl

    if sys.platform == "linux":  # where an flock and a record lock do not see each other
        whole_file = struct.pack("hhqqi0q", fcntl.F_WRLCK if locked else fcntl.F_UNLCK, 0, 0, 0, 0)
        fcntl.fcntl(descriptor, fcntl.F_OFD_SETLK, whole_file)
    else:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB if locked else fcntl.LOCK_UN)


@after_fork
def _leave_all_to_parent() -> None:
    for lock in list(_held):
        lock.leave_to_parent()
