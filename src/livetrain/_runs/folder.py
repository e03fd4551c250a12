"""A run folder, as its one writer sees it."""

import json
import uuid
from collections.abc import Mapping, Sequence
from datetime import datetime
from pathlib import Path
from typing import Any

from livetrain._control import BadInput, Finding, History, RunExists, RunInUse, Series, sync
from livetrain._runs import checkpoints, journal, manifest
from livetrain._runs.checkpoints import (
    STATE,
    WEIGHTS,
    DamagedCheckpoint,
    SavedCheckpoint,
    damage_report,
)
from livetrain._runs.lock import FolderLock
from livetrain._runs.scores import Score


class RunFolder:
    """Writes nothing before `lock`, and no content before `begin`. One thread at a time."""

    def __init__(self, path: Path, *, resume: bool) -> None:
        self.path = path
        self._resume = resume
        self._manifest: dict[str, Any] = {}
        self._lock: FolderLock | None = None
        self._recovered: list[SavedCheckpoint] | None = None
        self._damaged: dict[SavedCheckpoint, DamagedCheckpoint] = {}

    def lock(self) -> None:
        """Become the folder's writer, until `close`. Call that also if this raises."""
        try:
            self._check()  # before anything is written, even the lock
            self.path.mkdir(parents=True, exist_ok=True)
            self._lock = FolderLock(self.path)
        except OSError as error:
            raise BadInput(
                f"The run folder {self.path} cannot be used: {error}. Choose one that is writable."
            ) from error
        self._check()  # another writer may have finished meanwhile
        if self._recovered not in (None, self.checkpoints()):
            raise RunInUse(
                f"Another worker has trained {self.path} since it was opened here. Stop this "
                "run, and open the folder again."
            )
        self._serial = max((stored.serial for stored in self.checkpoints()), default=0)

    def close(self) -> None:
        if self._lock:
            self._lock.release()

    def checkpoints(self) -> list[SavedCheckpoint]:
        return SavedCheckpoint.all_in(self.path)

    def recover(self) -> tuple[SavedCheckpoint | None, History, list[Finding], list[Finding]]:
        """Return the checkpoint to resume, its history, the findings, and the damage."""
        self._check()
        self._recovered, damaged = self.checkpoints(), self._damaged
        for stored in reversed([stored for stored in self._recovered if stored.resumable]):
            try:
                stored.verify()
            except DamagedCheckpoint as error:
                damaged[stored] = error
                continue
            history, lost = journal.read_history(self.path, stored.step)
            if damaged:
                lost.append(damage_report(list(damaged.values()), stored))
            return stored, history, journal.read_findings(self.path), lost
        if damaged:
            raise BadInput(
                f"Every checkpoint in {self.path} is damaged. {next(iter(damaged.values()))} "
                "Restore the folder from a backup, or start a new run in another folder."
            )
        return None, History(), [], []

    def begin(self, settings: Mapping[str, Any]) -> None:
        """Record the settings, over those of the run that is resumed."""
        try:
            json.dumps(dict(settings))
        except (TypeError, ValueError) as error:
            raise BadInput(f"settings must be plain JSON data: {error}.") from error
        old = self._manifest
        self._identity = old.get("id") or uuid.uuid4().hex
        created = old.get("created") or datetime.now().astimezone().isoformat(timespec="seconds")
        kept = old.get("settings", {}) if self.checkpoints() else {}
        try:
            manifest.write(self.path, self._identity, created, {**kept, **settings})
            sync(self.path.parent)
        except OSError as error:
            if not old:  # a full disk should not keep an existing run from being opened
                raise BadInput(
                    f"Cannot write to {self.path}: {error}. Use another folder."
                ) from error
        checkpoints.remove_partial(self.path)
        for damaged in self._damaged:
            damaged.set_aside()

    def check_present(self) -> None:
        """Raise if the folder has gone, or now holds someone else's run."""
        if not (self.path / manifest.NAME).exists():
            raise FileNotFoundError("the folder has vanished")
        if manifest.read(self.path)["id"] != self._identity:
            raise FileExistsError("another run has taken the folder's place")

    def append_history(self, first_step: int, last_step: int, curves: Mapping[str, Series]) -> None:
        journal.append_history(self.path, first_step, last_step, curves)

    def write_findings(self, findings: Sequence[Finding]) -> None:
        journal.write_findings(self.path, findings)

    def write_checkpoint(
        self, epoch: int, step: int, weights: Any, state: Any, score: Score | None
    ) -> SavedCheckpoint:
        """Write a checkpoint; without ``state``, one that cannot be resumed."""
        self._serial += 1
        stored = SavedCheckpoint(step, epoch, self._serial, state is not None, self.path)
        stored.write({WEIGHTS: weights} | ({} if state is None else {STATE: state}), score)
        return stored

    def _check(self) -> None:
        if (self.path / manifest.NAME).exists():
            self._manifest = manifest.read(self.path)
            if self.checkpoints() and not self._resume:
                raise RunExists(
                    f"{self.path} already holds a run. Continue it with resume=True or "
                    "`livetrain resume`, or choose another folder."
                )
        elif self.checkpoints() or any((self.path / name).exists() for name in _OWN_FILES):
            raise BadInput(
                f"{self.path} has no {manifest.NAME}, but files that a new run would overwrite. "
                "Choose another folder."
            )


_OWN_FILES = (journal.HISTORY, journal.FINDINGS)
