"""A project's own folder: the one home of all labels."""

import json
import logging
import re
import secrets
import shutil
import tempfile
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
from filelock import FileLock, Timeout
from numpy.typing import NDArray

from livetrain._control import BadInput, make_private_folder, parse_json, replacing
from livetrain._drawing.drawn import Drawn
from livetrain._drawing.packed import PackedLabels, read_metadata
from livetrain._drawing.squares import Square
from livetrain._project.settings import ReadOptions
from livetrain._project.storage.record import PROJECT_FILE, ImageRecord, as_json
from livetrain.recipes import list_recipes

_logger = logging.getLogger("livetrain")
_IMAGE_FILE = "image.json"
_ROLES = "strokes", "loose", "settled", "kept", "held"
_NO_VOLUMES = (
    "The objects in this stack were corrected slice by slice, so they are no volumes. Set Stacks "
    "back to 2D. To go on in 3D, press Discard there first, or add another model."
)
LOCK_SECONDS = 5  # a dock that has just been closed may still be saving


class _LabelFile(NamedTuple):
    labels: PackedLabels
    checked: NDArray[np.bool_] | None = None
    squares: tuple[Square, ...] = ()
    ndim: int | None = None  # of the objects, if that is known

    @classmethod
    def read(cls, file: Path) -> Self:
        try:
            ndim = read_metadata(file).get("ndim")
            return cls(PackedLabels.read(file), _checked_in(file), _squares_in(file), ndim)
        except Exception as error:  # a decoder may raise anything
            raise BadInput(
                f"Your work on this image, in {file}, cannot be read: {error}. Restore that file "
                "from a backup or delete it, and open the project again."
            ) from error


class ImageStore:
    """The labels of one image. Any thread. What is not yet written is read from memory.

    ``describe`` makes the record when that is next written. It may read the image.
    ``origins`` is as in that record.
    """

    def __init__(self, project: "ProjectStore", name: str) -> None:
        self.name, self._project = name, project
        self.origins: dict[str, int] = {}
        self.record: ImageRecord | None = None
        self.describe: Callable[[], ImageRecord] | None = None
        self.shape: tuple[int, ...] | None = None  # of the labels, if it has had any
        self._files: dict[str, bool] = {}  # with whether all planes are checked
        self._squares: dict[str, tuple[Square, ...]] = {}  # by the file
        self._unwritten: dict[str, _LabelFile | None] = {}
        # The strokes and the settled ones as another task has left them, so that an undo is exact;
        # and the settled ones now.
        self._left: dict[str, tuple[PackedLabels, PackedLabels, PackedLabels]] = {}
        self._lock = threading.Lock()

    def load(self) -> Self:
        """Find out what is on the disk. If the record is damaged, it has none. Blocks."""
        with suppress(OSError, ValueError):
            self.record = parse_json(ImageRecord, (self.folder / _IMAGE_FILE).read_bytes())
            self.shape, self.origins = self.record.shape, self.record.origins
        for file in self.folder.glob("[!.]*.tif"):
            self._files[file.name] = False
            with suppress(Exception):  # reading it says what is wrong
                checked = _checked_in(file) if file.name.startswith("kept") else None
                self._files[file.name] = _is_all(checked)
                self._squares[file.name] = _squares_in(file) if file.name.startswith("held") else ()
        return self

    def last_changed(self) -> int:
        """Blocks."""
        with suppress(OSError):
            return max((x.stat().st_mtime_ns for x in self.folder.glob("[!.]*.tif")), default=0)
        return 0

    @property
    def folder(self) -> Path:
        return self._project.path / "labels" / self.name

    @property
    def is_empty(self) -> bool:
        return not self._files

    def has_labels(self, kind: str) -> bool:
        return bool(self._files) and any(self.has(role, kind) for role in ("strokes", "kept"))

    def has(self, role: str, kind: str) -> bool:
        return _file_name(role, kind) in self._files

    def is_checked(self, kind: str) -> bool:
        return bool(self._files) and self._files.get(_file_name("kept", kind), False)

    def squares(self, options: ReadOptions) -> tuple[Square, ...]:
        """Those of planes say nothing about volumes."""
        own = self._squares.get(_file_name("held", options.kind), ()) if self._squares else ()
        return tuple(each for each in own if each.ndim == min(options.ndim, len(each.start)))

    def read(self, options: ReadOptions, shape: Sequence[int]) -> Drawn:
        """Return the labels for a recipe. There are always strokes, if only empty ones. Blocks."""
        found: dict[str, Any] = {"strokes": PackedLabels(tuple(shape))}
        for role in _ROLES:
            if content := self._content(_file_name(role, options.kind)):
                if content.labels.shape != tuple(shape):
                    raise BadInput("This image has changed its shape since you labelled it.")
                if content.ndim == 2 < min(options.ndim, len(shape)) and content.labels.tiles:
                    raise BadInput(_NO_VOLUMES)
                found |= {role: content.labels}
                if role == "kept":
                    has_volumes = content.ndim == 3 and bool(content.labels.tiles)
                    found |= {"checked": content.checked, "has_volumes": has_volumes}
        if "held" in found and not self.squares(options):
            del found["held"]
        elif "held" in found:
            found["squares"] = self.squares(options)
            found.setdefault("kept", PackedLabels(tuple(shape), options.drawn_type.dtype))
        return options.drawn_type(ndim=min(options.ndim, len(shape)), **found)

    def put(
        self,
        kind: str,
        drawn: Drawn,
        before: Drawn,
        in_file: Mapping[str, PackedLabels] = {},
    ) -> None:
        """Take what has changed. ``in_file`` is what a role has while nothing is stored for it."""
        for role in _ROLES:
            labels, checked = getattr(drawn, role), drawn.checked if role == "kept" else None
            squares = drawn.squares if role == "held" else ()
            is_same = {"kept": checked is before.checked, "held": squares == before.squares}
            if labels is getattr(before, role) and is_same.get(role, True):
                continue
            is_needed = labels and (labels.tiles or checked is not None or squares)
            if role in in_file:
                is_needed = labels and labels != in_file[role]
            is_of_objects = role == "kept" and drawn.as_objects
            ndim = (3 if drawn.has_volumes else drawn.ndim) if is_of_objects else None
            content = _LabelFile(labels, checked, squares, ndim) if is_needed else None
            self._set(_file_name(role, kind), content)
        self._left.pop(_file_name("settled", kind), None)
        for other in list_recipes().keys() - {kind} if drawn.strokes is not before.strokes else ():
            has_masks = "kept" in in_file and not list_recipes()[other].makes_images
            if has_masks or self.has("kept", other):
                with suppress(BadInput):  # that task says so when it reads the file
                    self._overrule(other, drawn.strokes, before.strokes, in_file.get("settled"))

    def _overrule(
        self, kind: str, strokes: PackedLabels, before: PackedLabels, in_file: PackedLabels | None
    ) -> None:
        """The tasks share their strokes, but those of one leave what another has kept as it is."""
        if (name := _file_name("settled", kind)) not in self._left:
            content = self._content(name)
            stored = content.labels if content else in_file or PackedLabels(strokes.shape)
            self._left[name] = before, stored, stored
        left, left_settled, settled = self._left[name]
        for box in strokes.differences(before):
            now = strokes[box]
            settled = settled.with_part(box, np.where(now == left[box], left_settled[box], now))
        self._left[name] = left, left_settled, settled
        self._set(name, _LabelFile(settled) if settled.tiles else None)

    def values(self, kind: str) -> set[int]:
        """Return all that are painted or kept. Blocks."""
        files = (self._content(_file_name(role, kind)) for role in ("strokes", "kept"))
        return {value for file in files if file for value in file.labels.values()}

    def copy_from(self, other: "ImageStore") -> None:
        """Blocks."""
        self.origins = other.origins | {other.name: other.last_changed()}
        for name in list(other._files):  # noqa: SLF001
            self._set(name, other._content(name))  # noqa: SLF001

    def write(self, folder: Path) -> None:
        """Write what is new. Blocks."""
        self.record = self.describe() if self.describe else self.record
        if self.record:  # first, so that no labels are ever without their image
            folder.mkdir(parents=True, exist_ok=True)
            write_text(folder / _IMAGE_FILE, as_json(self.record))
        for name, content in dict(self._unwritten).items():
            if content:
                checked = None if content.checked is None else content.checked.tolist()
                squares = {"squares": list(map(vars, content.squares))} if content.squares else {}
                ndim = {"ndim": content.ndim} if content.ndim else {}
                content.labels.write(folder / name, {"checked": checked, **squares, **ndim})
            else:
                (folder / name).unlink(missing_ok=True)
            with self._lock:
                if self._unwritten[name] is content:
                    del self._unwritten[name]

    def _set(self, name: str, content: _LabelFile | None) -> None:
        with self._lock:
            self._unwritten[name], self._squares[name] = content, content.squares if content else ()
            if content:
                self._files[name], self.shape = _is_all(content.checked), content.labels.shape
            else:
                self._files.pop(name, None)

    def _content(self, name: str) -> _LabelFile | None:
        with self._lock:
            if name in self._unwritten or name not in self._files:
                return self._unwritten.get(name)
        try:
            return _LabelFile.read(self.folder / name)
        except BadInput:
            if name in self._files:
                raise
            return None  # the user has just erased it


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


def safe_name(text: str) -> str:
    """Return the start of a name, with only what any file system takes."""
    return re.sub(r"[^\w-]+", "_", text)[:40]


def write_text(path: Path, text: str) -> None:
    with replacing(path) as partial:
        partial.write_text(text, "utf-8")


def _file_name(role: str, kind: str) -> str:
    return f"{role}.tif" if role in ("strokes", "loose") else f"{role}-{safe_name(kind)}.tif"


def _checked_in(file: Path) -> NDArray[np.bool_] | None:
    metadata = read_metadata(file)
    checked = metadata.get("checked")
    return (
        None
        if checked is None
        else np.broadcast_to(np.array(checked, bool), metadata["shape"][:-2])
    )


def _squares_in(file: Path) -> tuple[Square, ...]:
    return parse_json(
        tuple[Square, ...], json.dumps(read_metadata(file).get("squares", [])).encode()
    )


def _is_all(checked: NDArray[np.bool_] | None) -> bool:
    return checked is not None and bool(checked.all())
