"""Files that a command writes. Each ends with its own checksum, so that any edit shows."""

import hashlib
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from livetrain._control import BadInput, replacing

_MARK = "livetrain sha256 "
BLANK_CHECKSUM = _MARK + "0" * 64
"""A format that allows no bytes after its end must end with this. Others get it appended."""
_LENGTH = len(BLANK_CHECKSUM)


@contextmanager
def writing_output(path: Path, *, overwrite: bool = False) -> Iterator[Path]:
    """Yield a path to write. It replaces only an unchanged output, unless ``overwrite`` is set."""
    try:
        with replacing(path) as partial:
            yield partial
            checksum = _add_checksum(partial)
            # Only now: the file may have been edited meanwhile. One with no checksum is from an
            # earlier release, and nothing is lost if it has the same content.
            if not overwrite and not (path.is_file() and _checksum(path, 0) == checksum):
                check_replaceable(path)
    except OSError as error:
        raise BadInput(
            f"Cannot write {path}: {error.strerror or error}. Make sure that {path.parent} is "
            "writable and has room, or choose another place."
        ) from error


def check_replaceable(path: Path) -> None:
    """Raise if something is at ``path``, other than an output exactly as it was written."""
    if os.path.lexists(path) and not _is_unchanged(path):
        raise BadInput(
            f"The result would overwrite {path}, which has been edited, or was written by another "
            "program or an earlier livetrain. It is kept. Move it away, or choose another place."
        )


def _is_unchanged(path: Path) -> bool:
    with suppress(OSError):
        if path.is_file() and not path.is_symlink():
            ending = _ending(path)
            return ending.startswith(_MARK.encode()) and ending == _checksum(path, _LENGTH)
    return False


def _add_checksum(path: Path) -> bytes:
    blank = _LENGTH if _ending(path) == BLANK_CHECKSUM.encode() else 0
    checksum = _checksum(path, blank)
    with path.open("r+b") as file:
        file.seek(-blank, os.SEEK_END)
        file.write(checksum)
    return checksum


def _ending(path: Path) -> bytes:
    with path.open("rb") as file:
        file.seek(max(0, path.stat().st_size - _LENGTH))
        return file.read()


def _checksum(path: Path, without_last: int) -> bytes:
    digest, left = hashlib.sha256(), path.stat().st_size - without_last
    with path.open("rb") as file:
        while block := file.read(min(left, 1 << 20)):
            digest.update(block)
            left -= len(block)
    return (_MARK + digest.hexdigest()).encode()
