"""The files of one image's labels in a project."""

import json
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple, Protocol, Self
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from livetrain._control import BadInput, parse_json
from livetrain._drawing.drawn import Drawn
from livetrain._drawing.packed import PackedLabels, read_metadata
from livetrain._drawing.squares import Square
from livetrain._project.settings import ReadOptions
from livetrain._project.storage.record import (
    ImageRecord,
    as_json,
    safe_name,
    write_text,
)
from livetrain.recipes import list_recipes

_IMAGE_FILE, _STROKES, _ERASED = "image.json", "strokes.tif", "erased.tif"
_ROLES = "strokes", "loose", "settled", "kept", "held"
_IN_COMMON = 0.1
_NO_VOLUMES = (
    "The objects in this stack were corrected slice by slice, so they are no volumes. Set Stacks "
    "back to 2D. To go on in 3D, press Discard there first, or add another model."
)


class _Project(Protocol):
    path: Path  # it changes with Save as


class _Header(NamedTuple):
    """What a label file says besides its pixels. ``ndim`` is that of its objects, if known.

    Strokes that are not marked as ``is_own`` may have taken in those of the image's label file.
    """

    checked: NDArray[np.bool_] | None = None
    squares: tuple[Square, ...] = ()
    ndim: int | None = None
    is_own: bool = False

    @classmethod
    def read(cls, file: Path) -> Self:
        said = read_metadata(file)
        if (checked := said.get("checked")) is not None:
            checked = np.broadcast_to(np.array(checked, bool), said["shape"][:-2])
        squares = parse_json(tuple[Square, ...], json.dumps(said.get("squares", [])).encode())
        return cls(checked, squares, said.get("ndim"), bool(said.get("is_own")))

    def as_metadata(self) -> dict[str, Any]:
        more = {"squares": list(map(vars, self.squares)), "ndim": self.ndim, "is_own": self.is_own}
        checked = None if self.checked is None else self.checked.tolist()
        return {"checked": checked} | {key: value for key, value in more.items() if value}


class _LabelFile(NamedTuple):
    labels: PackedLabels
    header: _Header = _Header()

    @classmethod
    def read(cls, file: Path) -> Self:
        try:
            return cls(PackedLabels.read(file), _Header.read(file))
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

    def __init__(self, project: _Project, name: str) -> None:
        self.name, self._project = name, project
        self.origins: dict[str, int] = {}
        self.record: ImageRecord | None = None
        self.describe: Callable[[], ImageRecord] | None = None
        self.shape: tuple[int, ...] | None = None  # of the labels, if it has had any
        self._files: dict[str, _Header] = {}
        self._unwritten: dict[str, _LabelFile | None] = {}
        # The strokes and the settled ones as another task has left them, so that an undo is exact;
        # and the settled ones now.
        self._left: dict[str, tuple[PackedLabels, PackedLabels, PackedLabels]] = {}
        self._before = WeakKeyDictionary[Drawn, dict[str, _LabelFile | None]]()  # for an undo
        self._lock = threading.Lock()

    def load(self) -> Self:
        """Find out what is on the disk. If the record is damaged, it has none. Blocks."""
        with suppress(OSError, ValueError):
            self.record = parse_json(ImageRecord, (self.folder / _IMAGE_FILE).read_bytes())
            self.shape, self.origins = self.record.shape, self.record.origins
        for file in self.folder.glob("[!.]*.tif"):
            self._files[file.name] = _Header()
            if file.name.startswith(("kept", "held")):
                with suppress(Exception):  # reading it says what is wrong
                    self._files[file.name] = _Header.read(file)
        return self

    def last_changed(self) -> int:
        """Blocks."""
        return latest_time(self.folder.glob("[!.]*.tif"))

    def last_saved(self) -> int:
        """Also an erasure of all its labels counts. Blocks."""
        return max(self.last_changed(), latest_time([self.folder / _IMAGE_FILE]))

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
        checked = self._header_of("kept", kind).checked
        return checked is not None and bool(checked.all())

    def squares(self, options: ReadOptions) -> tuple[Square, ...]:
        """Those of planes say nothing about volumes."""
        own = self._header_of("held", options.kind).squares
        return tuple(each for each in own if each.ndim == min(options.ndim, len(each.start)))

    def read(self, options: ReadOptions, shape: Sequence[int]) -> Drawn:
        """Return the labels for a recipe. There are always strokes, if only empty ones. Blocks."""
        found: dict[str, Any] = {"strokes": PackedLabels(tuple(shape))}
        for role in _ROLES:
            if content := self._content(_file_name(role, options.kind)):
                labels, header = content
                if labels.shape != tuple(shape):
                    raise BadInput("This image has changed its shape since you labelled it.")
                if header.ndim == 2 < min(options.ndim, len(shape)) and labels.tiles:
                    raise BadInput(_NO_VOLUMES)
                found |= {role: labels}
                if role == "kept":
                    has_volumes = header.ndim == 3 and bool(labels.tiles)
                    found |= {"checked": header.checked, "has_volumes": has_volumes}
        if "held" in found and not self.squares(options):
            del found["held"]
        elif "held" in found:
            found["squares"] = self.squares(options)
            found.setdefault("kept", PackedLabels(tuple(shape), options.drawn_type.dtype))
        return options.drawn_type(ndim=min(options.ndim, len(shape)), **found)

    def over_file(self, in_file: PackedLabels) -> PackedLabels:
        """Return a file of strokes with what the user has painted and erased. Blocks."""
        own, erased = self._changes_to(in_file)
        strokes, nothing = in_file, PackedLabels(in_file.shape)
        for box in (*erased.differences(nothing), *own.differences(nothing)):
            painted, filed = own[box], in_file[box]
            left = filed * (filed != erased[box])
            strokes = strokes.with_part(box, np.where(painted, painted, left))
        return strokes

    def put(
        self,
        kind: str,
        drawn: Drawn,
        before: Drawn,
        in_file: Mapping[str, PackedLabels] = {},
    ) -> None:
        """Take what has changed. ``in_file`` is what a role has while nothing is stored for it."""
        self._put_result(kind, drawn, before, in_file)
        self._left.pop(_file_name("settled", kind), None)
        if drawn.strokes is before.strokes:
            return
        self._put_strokes(drawn.strokes, before.strokes, in_file.get("strokes"))
        for other, recipe in list_recipes().items():
            has_masks = "kept" in in_file and not recipe.makes_images
            if other != kind and (has_masks or self.has("kept", other)):
                with suppress(BadInput):  # that task says so when it reads the file
                    self._overrule(other, drawn.strokes, before.strokes, in_file.get("settled"))

    def _put_result(
        self, kind: str, drawn: Drawn, before: Drawn, in_file: Mapping[str, PackedLabels]
    ) -> None:
        kept, held = _file_name("kept", kind), _file_name("held", kind)
        # In these two cases the labels on screen do not tell what the files hold.
        has_hidden_squares = held in self._files and not before.squares
        is_under_file = "kept" in in_file and kept in self._files and not self.is_checked(kind)
        if drawn.kept is not before.kept and (has_hidden_squares or is_under_file):
            self._before[before] = {name: self._content(name) for name in (kept, held)}
        for role in (each for each in _ROLES if each != "strokes"):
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
            content = _LabelFile(labels, _Header(checked, squares, ndim)) if is_needed else None
            self._set(_file_name(role, kind), content)
        if has_hidden_squares and drawn.kept is not before.kept and kept not in self._files:
            self._set(held, None)  # their truth is gone
        for name, content in self._before.pop(drawn, {}).items():
            self._set(name, content)

    def _put_strokes(
        self, strokes: PackedLabels, before: PackedLabels, in_file: PackedLabels | None
    ) -> None:
        own = strokes
        if in_file:
            own, erased = self._changes_to(in_file)
            for box in strokes.differences(before):
                now, filed = strokes[box], in_file[box]
                is_new = now != before[box]
                own = own.with_part(box, np.where(is_new, now * (now != filed), own[box]))
                erased = erased.with_part(box, np.where(is_new, filed * (now == 0), erased[box]))
            self._set(_ERASED, _LabelFile(erased) if erased.tiles else None)
        self._set(_STROKES, _LabelFile(own, _Header(is_own=True)) if own.tiles else None)

    def _changes_to(self, in_file: PackedLabels) -> tuple[PackedLabels, PackedLabels]:
        """Return what the user has painted over a file of strokes, and what they have erased."""
        own, erased = map(self._content, (_STROKES, _ERASED))
        if own and not own.header.is_own and _has_taken_in(own.labels, in_file):
            return own.labels, in_file
        nothing = PackedLabels(in_file.shape)
        return own.labels if own else nothing, erased.labels if erased else nothing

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
                content.labels.write(folder / name, content.header.as_metadata())
            else:
                (folder / name).unlink(missing_ok=True)
            with self._lock:
                if self._unwritten[name] is content:
                    del self._unwritten[name]

    def _header_of(self, role: str, kind: str) -> _Header:
        return self._files.get(_file_name(role, kind), _Header()) if self._files else _Header()

    def _set(self, name: str, content: _LabelFile | None) -> None:
        with self._lock:
            self._unwritten[name] = content
            if content:
                self._files[name], self.shape = content.header, content.labels.shape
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


def latest_time(files: Iterable[Path]) -> int:
    with suppress(OSError):
        return max((file.stat().st_mtime_ns for file in files), default=0)
    return 0


def _file_name(role: str, kind: str) -> str:
    return f"{role}.tif" if role in ("strokes", "loose") else f"{role}-{safe_name(kind)}.tif"


def _has_taken_in(strokes: PackedLabels, in_file: PackedLabels) -> bool:
    """A file that came later has next to nothing in common with them."""
    same = total = 0
    for box in in_file.differences(PackedLabels(strokes.shape)):
        is_painted = (filed := in_file[box]) > 0
        same, total = same + np.sum(is_painted & (strokes[box] == filed)), total + is_painted.sum()
    return bool(same > _IN_COMMON * total)
