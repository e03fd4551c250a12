"""Writing files so that a crash leaves the old content or the new, and keeping them private."""

import errno
import os
import stat
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_PATIENCE = 0.01, 0.02, 0.05, 0.1, 0.2, 0.5


def sync(path: Path) -> None:
    """Force a file's content, or a folder's list of names, onto the disk."""
    if path.is_dir() and os.name == "nt":  # Windows cannot open a folder, and need not
        return
    descriptor = os.open(path, os.O_RDONLY if path.is_dir() else os.O_RDWR)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def rename(path: Path, target: Path) -> Path:
    """Rename a file or a folder, in place of a file at ``target``.

    Windows refuses while any program has one of their files open, as a reader of the run or a
    virus scanner has for a moment.
    """
    for seconds in _PATIENCE:
        with suppress(PermissionError):
            return path.replace(target)
        time.sleep(seconds)
    return path.replace(target)


def is_own_folder(path: Path) -> bool:
    """Whether it is the user's folder. In a shared place anyone may take a name, or link it."""
    try:
        found = path.lstat()
    except OSError:
        return False
    return stat.S_ISDIR(found.st_mode) and (os.name == "nt" or found.st_uid == os.geteuid())


def make_private_folder(path: Path, *, must_own: bool = False) -> None:
    """Make a folder, or an existing one, such that no other user can open it."""
    path.mkdir(0o700, parents=True, exist_ok=True)
    if must_own and not is_own_folder(path):
        raise PermissionError(errno.EACCES, "It is a link, or belongs to another user", str(path))
    if stat.S_IMODE(path.stat().st_mode) & 0o077:
        with suppress(OSError):  # many network drives have no modes
            path.chmod(0o700)


@contextmanager
def replacing(path: Path, *, durable: bool = True) -> Iterator[Path]:
    """Yield a path to write; it takes the place of ``path`` if the block succeeds.

    Unless it is ``durable``, a power cut may undo that or leave the file empty.
    """
    partial = path.with_name(f".{path.name}.partial")
    partial.unlink(missing_ok=True)  # if it is a link, writing would go through it
    try:
        yield partial
        if durable:
            sync(partial)
        rename(partial, path)
        if durable:
            sync(path.parent)
    finally:
        partial.unlink(missing_ok=True)


def as_cell_text(text: str) -> str:
    """Return a user's text for a CSV file, so that no spreadsheet takes it for a formula."""
    return "'" * text.lstrip(" ").startswith(("=", "+", "-", "@", "\t", "\r", "\n")) + text
