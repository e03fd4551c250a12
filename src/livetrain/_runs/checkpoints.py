"""A checkpoint on disk: a folder that appears and disappears by one rename."""

import json
import re
import shutil
import uuid
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import Any, Self

from safetensors import SafetensorError

from livetrain._control import BadInput, Finding, Severity, rename, sync
from livetrain._runs import codec, frozen
from livetrain._runs.scores import Score

FOLDER = "checkpoints"
WEIGHTS = "weights.safetensors"
STATE = "state.safetensors"
INDEX = "checkpoint.json"
_NAME = re.compile(r"(epoch|mid|stopped)-(\d{1,18})-step-(\d{1,18})-(\d{1,18})")
_PARTIAL = ".partial"
_UNREADABLE = (
    FileNotFoundError,
    IsADirectoryError,
    NotADirectoryError,
    ValueError,
    LookupError,
    TypeError,
    AttributeError,
    OverflowError,
    RuntimeError,
    SafetensorError,
)


class Kind(StrEnum):
    """Where a checkpoint was taken, as the start of its folder's name."""

    EPOCH_END = "epoch"
    MID_EPOCH = "mid"
    WEIGHTS_ONLY = "stopped"
    """In mid-epoch of a loop that keeps its own place, and so cannot go on from there."""


class DamagedCheckpoint(BadInput):
    """A checkpoint is not as it was written."""


@dataclass(frozen=True, order=True)
class SavedCheckpoint:
    """A checkpoint's place in a run. They sort from the oldest to the newest.

    Attributes
    ----------
    serial : int
        Tells a checkpoint from the one that it replaces, after an edit.
    """

    step: int
    epoch: int
    serial: int
    kind: Kind
    run: Path

    @classmethod
    def all_in(cls, run: Path) -> list[Self]:
        matches = (_NAME.fullmatch(path.name) for path in (run / FOLDER).glob("*"))
        return sorted(cls(int(m[3]), int(m[2]), int(m[4]), Kind(m[1]), run) for m in matches if m)

    @property
    def path(self) -> Path:
        return self.run / FOLDER / f"{self.kind}-{self.epoch:06}-step-{self.step}-{self.serial}"

    @property
    def resumable(self) -> bool:
        return self.kind is not Kind.WEIGHTS_ONLY

    @property
    def files(self) -> tuple[str, ...]:
        return (WEIGHTS, STATE) if self.resumable else (WEIGHTS,)

    @contextmanager
    def writing(self, check_writer: Callable[[], None]) -> Iterator[Path]:
        """Yield a folder to fill. Whatever fails, no half checkpoint is left."""
        partial = self._partial_path()
        check_writer()
        self.path.parent.mkdir(exist_ok=True)
        partial.mkdir()
        try:
            yield partial
            for path in (*partial.iterdir(), partial):
                sync(path)
            check_writer()
            rename(partial, self.path)
            sync(self.path.parent)
        finally:
            shutil.rmtree(partial, ignore_errors=True)

    def score(self) -> Score | None:
        """Return the score, or None if there is none to read."""
        with suppress(OSError, *_UNREADABLE):
            rule, value = self._index()["score"]
            return Score(str(rule), float(value))
        return None

    def shared_files(self, name: str) -> list[Path]:
        """Return the files that hold the rest of the tensors of one of `files`, oldest first."""
        return _shared_files(self.run, self._index(), name)

    def checksums(self) -> dict[str, int]:
        return dict(self._index()["crc32"])

    def is_present(self) -> bool:
        """Whether all its files are still there. It reads none but the index."""
        try:
            shared = [path for name in self.files for path in self.shared_files(name)]
        except _UNREADABLE:
            return False
        return all(path.exists() for path in (*shared, *(self.path / name for name in self.files)))

    def verify(self) -> None:
        for name in self.files:
            self._read(name, lambda path, shared: None)

    def read(self, name: str) -> Any:
        return self._read(name, codec.load)

    def remove(self) -> None:
        with suppress(FileNotFoundError):
            shutil.rmtree(rename(self.path, self._partial_path()))

    def set_aside(self) -> None:
        """Take a damaged checkpoint out of the run, but leave its files to the user."""
        aside = self.path.with_name(f"damaged-{self.path.name}")
        shutil.rmtree(aside, ignore_errors=True)
        with suppress(FileNotFoundError):
            rename(self.path, aside)

    def _index(self) -> Any:
        return json.loads((self.path / INDEX).read_bytes())

    def _read(self, name: str, load: Callable[[Path, list[Path]], Any]) -> Any:
        path = self.path / name
        try:
            shared, checksums = self.shared_files(name), self.checksums()
            for path in (*shared, self.path / name):
                if checksum(path) != checksums[path.name]:
                    raise ValueError("its checksum is wrong")
            return load(path, shared)
        except _UNREADABLE as error:
            raise DamagedCheckpoint(f"{path} is damaged or gone ({error}).") from error

    def _partial_path(self) -> Path:
        """A writer and the one that has taken over from it come to the same `path`."""
        return self.path.with_name(f".{self.path.name}-{uuid.uuid4().hex[:8]}{_PARTIAL}")


def remove_partial(run: Path) -> None:
    """Remove what a writer that was killed left half written or half deleted."""
    for path in (run / FOLDER).glob(f".*{_PARTIAL}"):
        shutil.rmtree(path, ignore_errors=True)


def remove_unused_shared_files(run: Path, check_writer: Callable[[], None]) -> None:
    """Remove those that no checkpoint names, not even one that was set aside."""
    unused = {path for path in (run / frozen.FOLDER).glob("*") if frozen.NAME.fullmatch(path.name)}
    for index in (run / FOLDER).glob(f"*/{INDEX}") if unused else ():
        with suppress(*_UNREADABLE):
            for name in (WEIGHTS, STATE):
                unused -= set(_shared_files(run, json.loads(index.read_bytes()), name))
    for path in unused:
        check_writer()
        path.unlink(missing_ok=True)


def damage_report(damage: list[DamagedCheckpoint], fallback: SavedCheckpoint) -> Finding:
    """Say that a run has fallen back to an older checkpoint."""
    return Finding(
        code="run-damaged",
        severity=Severity.WARNING,
        message=f"{' '.join(map(str, damage))} The run falls back to epoch {fallback.epoch}.",
        hint=f"Continue from epoch {fallback.epoch}. If this happens again, check the disk.",
        epoch=fallback.epoch,
        step=fallback.step,
    )


def checksum(path: Path) -> int:
    crc = 0
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            crc = zlib.crc32(block, crc)
    return crc


def _shared_files(run: Path, index: Any, name: str) -> list[Path]:
    names = index.get("frozen", {}).get(name, [])
    if not all(map(frozen.NAME.fullmatch, names)):
        raise ValueError(f"{INDEX} names an unknown file")
    return [run / frozen.FOLDER / each for each in names]
