"""A checkpoint on disk: a folder that appears and disappears by one rename."""

import json
import re
import shutil
import zlib
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from safetensors import SafetensorError

from livetrain._control import BadInput, Finding, Severity, sync
from livetrain._runs import codec
from livetrain._runs.scores import Score

FOLDER = "checkpoints"
WEIGHTS = "weights.safetensors"
STATE = "state.safetensors"
_INDEX = "checkpoint.json"
_NAME = re.compile(r"(epoch|stopped)-(\d+)-step-(\d+)-(\d+)")
_PARTIAL = ".partial"


class DamagedCheckpoint(BadInput):
    """A checkpoint is not as it was written."""


@dataclass(frozen=True, order=True)
class SavedCheckpoint:
    """A checkpoint's place in a run. They sort from the oldest to the newest.

    Attributes
    ----------
    serial : int
        Tells a checkpoint from the one that it replaces, after an edit.
    resumable : bool
        False for the bare weights of a run that was stopped in mid-epoch.
    """

    step: int
    epoch: int
    serial: int
    resumable: bool
    run: Path

    @classmethod
    def all_in(cls, run: Path) -> list[Self]:
        matches = (_NAME.fullmatch(path.name) for path in (run / FOLDER).glob("*"))
        return sorted(
            cls(int(m[3]), int(m[2]), int(m[4]), m[1] == "epoch", run) for m in matches if m
        )

    @property
    def path(self) -> Path:
        kind = "epoch" if self.resumable else "stopped"
        return self.run / FOLDER / f"{kind}-{self.epoch:06}-step-{self.step}-{self.serial}"

    def write(self, trees: dict[str, Any], score: Score | None) -> None:
        """Write ``{file name: tree}``. Whatever fails, no half checkpoint is left."""
        partial = self._partial_path()
        self.path.parent.mkdir(exist_ok=True)
        shutil.rmtree(partial, ignore_errors=True)
        partial.mkdir()
        try:
            for name, tree in trees.items():
                codec.save(tree, partial / name)
            index = {"score": score, "crc32": {name: _checksum(partial / name) for name in trees}}
            (partial / _INDEX).write_text(json.dumps(index))
            for name in trees:  # safetensors makes files that only their owner can read
                shutil.copymode(partial / _INDEX, partial / name)
            for path in (*partial.iterdir(), partial):
                sync(path)
            partial.rename(self.path)
            sync(self.path.parent)
        finally:
            shutil.rmtree(partial, ignore_errors=True)

    def score(self) -> Score | None:
        """Return the score, or None if there is none to read."""
        with suppress(OSError, ValueError, LookupError, TypeError):
            rule, value = json.loads((self.path / _INDEX).read_bytes())["score"]
            return Score(str(rule), float(value))
        return None

    def verify(self) -> None:
        for name in (WEIGHTS, STATE) if self.resumable else (WEIGHTS,):
            self._read(name, lambda path: None)

    def read(self, name: str) -> Any:
        return self._read(name, codec.load)

    def remove(self) -> None:
        with suppress(FileNotFoundError):
            shutil.rmtree(self.path.rename(self._partial_path()))

    def set_aside(self) -> None:
        """Take a damaged checkpoint out of the run, but leave its files to the user."""
        aside = self.path.with_name(f"damaged-{self.path.name}")
        shutil.rmtree(aside, ignore_errors=True)
        self.path.rename(aside)

    def _read(self, name: str, load: Callable[[Path], Any]) -> Any:
        try:
            if (
                _checksum(self.path / name)
                != json.loads((self.path / _INDEX).read_bytes())["crc32"][name]
            ):
                raise ValueError("its checksum is wrong")
            return load(self.path / name)
        except (FileNotFoundError, ValueError, LookupError, TypeError, SafetensorError) as error:
            raise DamagedCheckpoint(f"{self.path / name} is damaged or gone ({error}).") from error

    def _partial_path(self) -> Path:
        return self.path.with_name(f".{self.path.name}{_PARTIAL}")


def remove_partial(run: Path) -> None:
    """Remove what a writer that was killed left half written or half deleted."""
    for path in (run / FOLDER).glob(f".*{_PARTIAL}"):
        shutil.rmtree(path, ignore_errors=True)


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


def _checksum(path: Path) -> int:
    checksum = 0
    with path.open("rb") as file:
        while block := file.read(1 << 24):
            checksum = zlib.crc32(block, checksum)
    return checksum
