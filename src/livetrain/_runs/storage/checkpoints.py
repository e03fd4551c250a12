"""A checkpoint on disk: a folder that appears and disappears by one rename."""

import re
import shutil
import uuid
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from enum import StrEnum
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Annotated, Any, Generic, NamedTuple, Self, TypeVar

from pydantic import BaseModel, Field
from safetensors import SafetensorError

from livetrain._control import BadInput, Finding, Severity, parse_json, rename, sync
from livetrain._runs.storage import codec
from livetrain._runs.storage.shards import FIXED, Share, name_for

T = TypeVar("T")
FOLDER = "checkpoints"
FROZEN = "frozen"
WEIGHTS = "weights.safetensors"
STATE = "state.safetensors"
INDEX = "checkpoint.json"
_NAME = re.compile(r"(epoch|mid|stopped)-(\d{1,18})-step-(\d{1,18})-(\d{1,18})")
_FROZEN_NAME = re.compile(r"(weights|state)-\d+\.safetensors")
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


class Score(NamedTuple):
    """An epoch's rating. The lowest ``value`` is the best among those with the same ``rule``."""

    rule: str
    value: float


def best_of(scored: Iterable[tuple[T, Score | None]]) -> T | None:
    """Return the best item by the rule of the last; among equals, the last."""
    rated = [(item, score) for item, score in scored if score is not None]
    comparable = [pair for pair in reversed(rated) if pair[1].rule == rated[-1][1].rule]
    return min(comparable, key=lambda pair: pair[1].value)[0] if comparable else None


class Kind(StrEnum):
    """Where a checkpoint was taken, as the start of its folder's name."""

    EPOCH_END = "epoch"
    MID_EPOCH = "mid"
    WEIGHTS_ONLY = "stopped"
    """In mid-epoch of a loop that keeps its own place, and so cannot go on from there."""


class DamagedCheckpoint(BadInput):
    """A checkpoint is not as it was written."""


class Index(BaseModel):
    """A checkpoint's files. ``frozen`` names the shared files of each, oldest first."""

    frozen: dict[str, list[Annotated[str, Field(pattern=f"^{_FROZEN_NAME.pattern}$")]]] = {}
    crc32: dict[str, int] = {}
    ranks: int = Field(default=1, ge=1, le=2**16)

    def files(self, checkpoint: "SavedCheckpoint", name: str) -> list[list[Path]]:
        """Return each rank's. Its own file comes last."""
        names = [FIXED, name] if name == WEIGHTS else [name]
        others = ([checkpoint.path / name_for(x, n) for x in names] for n in range(1, self.ranks))
        return [[*self.shared_files(checkpoint.run, name), checkpoint.path / name], *others]

    def shared_files(self, run: Path, name: str) -> list[Path]:
        """Return the files that hold the rest of the tensors of a checkpoint's file."""
        return [run / FROZEN / each for each in self.frozen.get(name, [])]


class _Scored(BaseModel):
    """The rest of ``checkpoint.json``. It is read apart: a bad score must not cost the weights."""

    score: Score | None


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
        folder = self._partial_path()
        check_writer()
        self.path.parent.mkdir(exist_ok=True)
        folder.mkdir()
        try:
            yield folder
            for path in (*folder.iterdir(), folder):
                sync(path)
            check_writer()
            rename(folder, self.path)
            sync(self.path.parent)
        finally:
            shutil.rmtree(folder, ignore_errors=True)

    def index(self) -> Index:
        return parse_json(Index, (self.path / INDEX).read_bytes())

    def score(self) -> Score | None:
        """Return the score, or None if there is none to read."""
        with suppress(OSError, ValueError):
            return parse_json(_Scored, (self.path / INDEX).read_bytes()).score
        return None

    def is_present(self) -> bool:
        """Whether all its files are still there. It reads none but the index."""
        try:
            index = self.index()
        except _UNREADABLE:
            return False
        return all(
            x.exists() for name in self.files for own in index.files(self, name) for x in own
        )

    def verify(self) -> None:
        for name in self.files:
            self._read(name, lambda files: None)

    def read_if_whole(self) -> dict[str, Any]:
        """Return each file's content. The files of several ranks are only verified."""

        def load(files: list[list[Path]]) -> Any:
            return codec.load(files) if len(files) == 1 else None

        return {x: tree for x in self.files if (tree := self._read(x, load)) is not None}

    def read(self, name: str, share: Share | None = None) -> Any:
        """Other ranks read only what rank 0 has verified."""
        return self._read(
            name, partial(codec.load, share=share), is_verified=bool(share and share.rank)
        )

    def remove(self) -> None:
        with suppress(FileNotFoundError):
            shutil.rmtree(rename(self.path, self._partial_path()))

    def set_aside(self) -> None:
        """Take a damaged checkpoint out of the run, but leave its files to the user."""
        aside = self.path.with_name(f"damaged-{self.path.name}")
        shutil.rmtree(aside, ignore_errors=True)
        with suppress(FileNotFoundError):
            rename(self.path, aside)

    def _read(
        self, name: str, load: Callable[[list[list[Path]]], Any], *, is_verified: bool = False
    ) -> Any:
        path = self.path / name
        try:
            index = self.index()
            files = index.files(self, name)
            for path in () if is_verified else chain(*files):
                if checksum(path) != index.crc32[path.name]:
                    raise ValueError("its checksum is wrong")
            return load(files)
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
    unused = {path for path in (run / FROZEN).glob("*") if _FROZEN_NAME.fullmatch(path.name)}
    for path in (run / FOLDER).glob(f"*/{INDEX}") if unused else ():
        with suppress(*_UNREADABLE):
            index = parse_json(Index, path.read_bytes())
            unused -= {*index.shared_files(run, WEIGHTS), *index.shared_files(run, STATE)}
    for path in unused:
        check_writer()
        path.unlink(missing_ok=True)


@dataclass(frozen=True)
class Intact(Generic[T]):
    """The checkpoints up to the newest intact one, what was read of that, and the damage above."""

    checkpoints: list[SavedCheckpoint]
    content: T | None = None
    damage: dict[SavedCheckpoint, DamagedCheckpoint] = field(default_factory=dict)

    def findings(self) -> list[Finding]:
        if not self.damage:
            return []
        errors, fallback = " ".join(map(str, self.damage.values())), self.checkpoints[-1]
        finding = Finding(
            code="run-damaged",
            severity=Severity.WARNING,
            message=f"{errors} The run falls back to epoch {fallback.epoch}.",
            hint=f"Continue from epoch {fallback.epoch}. If this happens again, check the disk.",
            epoch=fallback.epoch,
            step=fallback.step,
        )
        return [finding]


def find_intact(
    run: Path, read: Callable[[SavedCheckpoint], T], *, only_resumable: bool = False
) -> Intact[T]:
    """Verify the checkpoints from the newest down, and ``read`` the first that is intact."""

    def listing() -> list[SavedCheckpoint]:
        return [x for x in SavedCheckpoint.all_in(run) if x.resumable or not only_resumable]

    listed, damage = listing(), dict[SavedCheckpoint, DamagedCheckpoint]()
    while listed:
        try:
            listed[-1].verify()
            return Intact(listed, read(listed[-1]), damage)
        except DamagedCheckpoint as error:
            if (now := listing()) and listed[-1] not in now:  # the writer has moved on
                listed, damage = now, {}
            else:
                damage[listed.pop()] = error
    if damage:
        raise BadInput(
            f"Every checkpoint in {run} is damaged. {next(iter(damage.values()))} Restore the "
            "folder from a backup, or start a new run in another folder."
        )
    return Intact([])


def by_epoch(listed: Iterable[SavedCheckpoint]) -> dict[int, SavedCheckpoint]:
    return {saved.epoch: saved for saved in listed if saved.kind is Kind.EPOCH_END}


def checksum(path: Path) -> int:
    crc = 0
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            crc = zlib.crc32(block, crc)
    return crc
