"""A project's own folder: where its files are, and who may write there. All of it blocks."""

import hashlib
import os
import tempfile
import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal, NamedTuple

from filelock import FileLock, Timeout
from numpy.typing import NDArray

from livetrain._control import BadInput
from livetrain._workbench.label_file import PackedLabels, read_labels
from livetrain._workbench.places import projects_folder, safe_name
from livetrain._workbench.project.record import Record, write_text

Role = Literal["strokes", "accepted", "checked", "settled", "loose"]
"""The label images of an image, as `Drawn` names them."""
ROLES: tuple[Role, ...] = "strokes", "accepted", "checked", "settled", "loose"

_LOCK_SECONDS = 5  # a dock that has just been closed may still be saving
_RECENT = 10


class ImageId(NamedTuple):
    """A hash of an image file's name in the project, and the number of one of its series."""

    name_hash: str
    series: int


class ProjectStore:
    """Holds the project's lock until `release`.

    A label image's file is named after its image and a digest of that image's pixels. So strokes
    never go with another image that has taken the name, and they follow an image that is renamed.
    What cannot be written is kept in memory, and is read from there.
    """

    def __init__(self, path: Path) -> None:
        self.path, self.runs, self.models = path, path / "runs", path / "models"
        self._unwritten: dict[Path, PackedLabels | str | None] = {}
        self._lock = FileLock(path / "lock", timeout=_LOCK_SECONDS, thread_local=False)
        try:
            path.mkdir(parents=True, exist_ok=True)
            self._lock.acquire()
        except Timeout:
            raise BadInput("That folder is open in another window. Close it there first.") from None
        except OSError as error:
            raise BadInput(
                f"Your work could not be saved in {path}: {error}. Make that folder writable."
            ) from error

    @staticmethod
    def path_for(images: Path) -> Path:
        return (
            projects_folder() / f"{safe_name(images.name)}_{short_hash(os.path.normcase(images))}"
        )

    @property
    def has_unwritten(self) -> bool:
        return bool(self._unwritten)

    def release(self) -> None:
        self._lock.release()

    def file_of(self, role: Role, kind: str, name: str, series: int, digest: str) -> Path:
        stem = safe_name(unicodedata.normalize("NFC", Path(name).stem))
        return self._folder(role, kind) / f"{stem}_{short_hash(name)}_{series}_{digest}.tif"

    def files(self, kind: str) -> dict[ImageId, list[tuple[Role, Path]]]:
        """Return the label images that there are for a recipe."""
        found = defaultdict[ImageId, list[tuple[Role, Path]]](list)
        for role in ROLES:
            for file in self._folder(role, kind).glob("*_*_*_*.tif"):
                with suppress(ValueError):
                    *_, name_hash, series, _ = file.stem.split("_")
                    found[ImageId(name_hash, int(series))].append((role, file))
        return found

    def has(self, file: Path) -> bool:
        content = self._unwritten.get(file, file)
        return content is not None and (content is not file or file.exists())

    def read(self, file: Path) -> NDArray[Any] | None:
        if isinstance(content := self._unwritten.get(file), PackedLabels):
            return content.unpack()
        try:
            return read_labels(file) if self.has(file) else None
        except Exception as error:  # a decoder may raise anything
            raise BadInput(
                f"Your work on this image, in {file}, cannot be read: {error}. Restore that file "
                "from a backup, or delete it."
            ) from error

    def put(self, file: Path, content: PackedLabels | str | None) -> None:
        """Change a file, or with None delete it, at the next `flush`. Both are for one thread."""
        self._unwritten[file] = content

    def flush(self) -> None:
        errors = []
        for file, content in list(self._unwritten.items()):
            try:
                _write(file, content)
                del self._unwritten[file]
            except OSError as error:
                errors.append(error.strerror or str(error))
        if errors:
            raise BadInput(
                f"Your work could not be saved in {self.path}: {errors[0]}. Keep napari open, and "
                "make room there or make it writable. It is then saved by itself."
            )

    def rescue(self) -> Path:
        """Write what is left to a temporary folder, and return that."""
        folder = Path(tempfile.mkdtemp(prefix="livetrain-project-"))
        for file, content in self._unwritten.items():
            _write(folder / file.relative_to(self.path), content)
        return folder

    def _folder(self, role: Role, kind: str) -> Path:
        return self.path / (role if role in ("strokes", "loose") else f"{role}-{safe_name(kind)}")


def short_hash(name: str) -> str:
    """MacOS may give the accents of a name in another form than the one that it was saved in."""
    text = unicodedata.normalize("NFC", name).encode("utf-8", "surrogatepass")
    return hashlib.sha256(text).hexdigest()[:10]


def saved_projects() -> Iterable[tuple[Path, Record]]:
    """Yield each project's own folder and its record, the one that was last used first."""
    times = {}
    for path in projects_folder().glob("*"):
        with suppress(OSError):
            times[path] = Record.file_in(path).stat().st_mtime_ns
    for path in sorted(times, key=times.__getitem__, reverse=True):
        with suppress(Exception):  # opening it says what is wrong
            yield path, Record.read(path)


def recent_folders() -> list[Path]:
    return [Path(x.folder) for _, (_, x) in zip(range(_RECENT), saved_projects(), strict=False)]


def _write(file: Path, content: PackedLabels | str | None) -> None:
    if content is None:
        file.unlink(missing_ok=True)
        return
    file.parent.mkdir(parents=True, exist_ok=True)
    write_text(file, content) if isinstance(content, str) else content.write(file, {})
