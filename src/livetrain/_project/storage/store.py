"""A project's own folder: the one home of all labels."""

import logging
import secrets
import shutil
import tempfile
import threading
from contextlib import suppress
from pathlib import Path
from typing import Self

from filelock import FileLock, Timeout

from livetrain._control import BadInput, make_private_folder
from livetrain._project.storage.labels import ImageStore
from livetrain._project.storage.record import PROJECT_FILE, ImageRecord, safe_name, write_text

_logger = logging.getLogger("livetrain")
LOCK_SECONDS = 5  # a dock that has just been closed may still be saving


class ProjectStore:
    """Nothing is on the disk until `claim`, which takes the lock until `close`.

    `save` and `save_text` never block. One thread at a time calls `flush`.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self.images: list[ImageStore] = []
        self._unsaved: dict[ImageStore | str, object] = {}
        self._texts: dict[str, str] = {}
        self._guard, self._writing = threading.Lock(), threading.Lock()
        self._lock = FileLock(path / "lock", thread_local=False)

    @property
    def runs(self) -> Path:
        return self.path / "runs"

    @property
    def models(self) -> Path:
        return self.path / "models"

    @property
    def is_used(self) -> bool:
        return self._lock.is_locked or bool(self._unsaved)

    @property
    def has_unsaved(self) -> bool:
        return bool(self._unsaved)

    @property
    def records(self) -> dict[ImageStore, ImageRecord]:
        """Which image each has, of those that hold labels."""
        return {x: x.record for x in self.images if x.record and not x.is_empty}

    def load(self) -> Self:
        """Find the labelled images. Blocks."""
        folders = sorted(self.path.glob("labels/*/"))
        self.images = [ImageStore(self, folder.name).load() for folder in folders]
        return self

    def move_to(self, path: Path) -> None:
        """Go on in a copy. The folder so far stays as it is. Blocks."""
        other = ProjectStore(path)
        with self._writing:
            other.claim(patience=0)
            try:
                copy_project(self.path, path)
            except OSError as error:
                other.close()
                raise BadInput(f"The project could not be copied to {path}: {error}.") from error
            self._lock.release(force=True)
            self.path, self._lock = path, other._lock

    def claim(self, patience: float | None = None) -> None:
        """Blocks."""
        try:
            if not self._lock.is_locked:
                if not self.path.exists():
                    make_private_folder(self.path)
                self._lock.acquire(LOCK_SECONDS if patience is None else patience)
        except Timeout:
            raise BadInput(
                "That project is open in another window. Close it there first."
            ) from None
        except OSError as error:
            raise self._not_saved(error) from error

    def new_image(self, name: str) -> ImageStore:
        return ImageStore(self, f"{safe_name(Path(name).stem)}_{secrets.token_hex(4)}")

    def save(self, image: ImageStore) -> None:
        self.images += [image] * (image not in self.images)
        with self._guard:
            self._unsaved[image] = object()

    def save_text(self, name: str, text: str) -> None:
        if self._texts.get(name) != text:
            with self._guard:
                self._texts[name], self._unsaved[name] = text, object()

    def flush(self) -> None:
        """Write all that can be written. Blocks."""
        errors = []
        for item, mark in dict(self._unsaved).items():
            try:
                with self._writing:
                    self.claim()
                    self._write(item, self.path)
            except OSError as error:
                errors.append(error)
                continue
            with self._guard:
                if self._unsaved[item] is mark:
                    del self._unsaved[item]
        if errors:
            raise self._not_saved(errors[0])

    def close(self) -> str:
        """What cannot be written goes to a temporary folder. Return what says so. Blocks."""
        text = ""
        try:
            self.flush()
        except BadInput:
            advice = "It is lost."
            with suppress(OSError):
                folder = Path(tempfile.mkdtemp(prefix="livetrain-project-"))
                for item in self._unsaved:
                    self._write(item, folder)
                advice = f"It is in {folder}. Copy what is there into that folder."
            _logger.warning(
                "%s", text := f"Your latest work could not be saved in {self.path}. {advice}"
            )
            self._unsaved.clear()
        finally:
            self._lock.release(force=True)
        return text

    def _write(self, item: ImageStore | str, root: Path) -> None:
        if isinstance(item, ImageStore):
            item.write(root / "labels" / item.name)
        else:
            write_text(root / item, self._texts[item])

    def _not_saved(self, error: OSError) -> BadInput:
        return BadInput(
            f"Your work could not be saved in {self.path}: {error.strerror or error}. Keep napari "
            "open, and make room there or make it writable. It is then saved by itself."
        )


def copy_project(old: Path, new: Path, only_run: str | None = None) -> None:
    """The record comes last, so that a copy that is cut short is no project. Blocks."""
    files = [file for file in old.rglob("*") if file.is_file() and file.name != "lock"]
    for file in sorted(files, key=lambda file: file.name == PROJECT_FILE):
        parts = file.relative_to(old).parts
        if only_run is None or parts[0] != "runs" or parts[:2] == Path(only_run).parts:
            (copy := new.joinpath(*parts)).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, copy)
