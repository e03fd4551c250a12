"""Reading a run folder, also while it is being written."""

import copy
import logging
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from livetrain._control import BadInput, Finding, History
from livetrain._runs import journal, manifest
from livetrain._runs.checkpoints import (
    WEIGHTS,
    DamagedCheckpoint,
    Kind,
    SavedCheckpoint,
    damage_report,
)
from livetrain._runs.lock import is_locked
from livetrain._runs.scores import best_of

_logger = logging.getLogger("livetrain")


@dataclass(frozen=True, kw_only=True, eq=False)
class SavedSnapshot:
    """The weights of one checkpoint, in memory."""

    epoch: int
    step: int
    _entries: dict[str, Any] = field(repr=False)

    def state_dict(self) -> dict[str, Any]:
        """Return a copy, on the CPU, that ``model.load_state_dict`` takes."""
        return copy.deepcopy(self._entries)


@dataclass(frozen=True, kw_only=True, eq=False)
class Run:
    """A run folder as `load_run` found it.

    Attributes
    ----------
    epoch, step : int
        What was complete at the latest weights. Inside a long epoch, the history goes further.
    checkpoints : tuple of int
        The epochs that are kept.
    checkpoint_steps : mapping
        The step at which each of them ended.
    best_epoch : int or None
    alive : bool
        Whether a worker was writing to the folder.
    """

    path: Path
    settings: Mapping[str, Any]
    versions: Mapping[str, str]
    history: History = field(repr=False)
    findings: tuple[Finding, ...]
    epoch: int
    step: int
    checkpoints: tuple[int, ...]
    best_epoch: int | None
    checkpoint_steps: Mapping[int, int] = field(default_factory=dict, repr=False)
    alive: bool = False
    _latest: SavedSnapshot | None = field(repr=False)

    def snapshot(self, epoch: int | Literal["latest", "best"] = "latest") -> SavedSnapshot:
        """Read the latest weights, the best, or those of one of `checkpoints`."""
        if self._latest is None:
            raise BadInput(f"{self.path} holds no weights yet. Let the run train first.")
        if epoch == "latest" or (epoch == "best" and self.best_epoch is None):
            return self._latest
        wanted = self.best_epoch if epoch == "best" else epoch
        kept = _by_epoch(SavedCheckpoint.all_in(self.path))
        if wanted in kept:
            try:
                return _read(kept[wanted])
            except DamagedCheckpoint as error:
                if epoch != "best":
                    raise
                _logger.warning("%s The latest weights are used in place of the best.", error)
                return self._latest
        if epoch == "best" and (now := load_run(self.path)).best_epoch != wanted:
            return now.snapshot("best")  # the writer has found a better one meanwhile
        raise BadInput(f"{self.path} has no checkpoint of epoch {epoch!r}; it has {list(kept)}.")


def load_run(path: str | os.PathLike[str]) -> Run:
    """Read a run folder's settings, history, findings and weights.

    It takes no lock, writes nothing and runs no code from the folder, so it is safe on a run
    that is still being written, and on someone else's. Any thread; blocks on the disk.
    """
    path = Path(path).expanduser()
    description, alive = manifest.read(path), is_locked(path)
    intact, latest, damage = _newest_intact(path)
    history = History(max_points=None)
    resumable = max((stored.step for stored in intact if stored.resumable), default=0)
    ahead_to, lost = journal.read_history(path, history, resumable)
    history.truncate(max(latest.step if latest else 0, 0 if damage else ahead_to))
    if damage and intact:
        lost.append(damage_report(damage, intact[-1]))
    elif damage:
        raise BadInput(f"Every checkpoint is damaged. {damage[0]} Restore {path} from a backup.")
    for finding in lost:
        _logger.warning("%s", finding)
    kept = _by_epoch(intact)
    return Run(
        path=path,
        settings=description["settings"],
        versions=description["versions"],
        history=history,
        findings=(*journal.read_findings(path), *lost),
        epoch=latest.epoch if latest else 0,
        step=latest.step if latest else 0,
        checkpoints=tuple(kept),
        best_epoch=best_of((epoch, stored.score()) for epoch, stored in kept.items()),
        alive=alive,
        _latest=latest,
        checkpoint_steps={epoch: stored.step for epoch, stored in kept.items()},
    )


def _newest_intact(
    path: Path,
) -> tuple[list[SavedCheckpoint], SavedSnapshot | None, list[DamagedCheckpoint]]:
    """Return the checkpoints up to the newest intact one, its weights, and the damage above it."""
    listed, damage = SavedCheckpoint.all_in(path), list[DamagedCheckpoint]()
    while listed:
        try:
            listed[-1].verify()
            return listed, _read(listed[-1]), damage
        except DamagedCheckpoint as error:
            now = SavedCheckpoint.all_in(path)
            if now and listed[-1] not in now:  # the writer has moved on
                listed, damage = now, []
            else:
                listed.pop()
                damage.append(error)
    return [], None, damage


def _by_epoch(listed: Iterable[SavedCheckpoint]) -> dict[int, SavedCheckpoint]:
    return {stored.epoch: stored for stored in listed if stored.kind is Kind.EPOCH_END}


def _read(stored: SavedCheckpoint) -> SavedSnapshot:
    return SavedSnapshot(epoch=stored.epoch, step=stored.step, _entries=stored.read(WEIGHTS))
