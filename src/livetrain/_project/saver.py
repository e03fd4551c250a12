"""Saving a project as the user works: its record, its counts and its labels."""

import time
from collections.abc import Callable
from pathlib import Path

from livetrain._project.classes import ClassList
from livetrain._project.messages import Messages
from livetrain._project.scheduler import Scheduler
from livetrain._project.settings import Settings
from livetrain._project.storage.record import COUNTS_FILE, PROJECT_FILE, ProjectRecord, as_json
from livetrain._project.storage.store import ProjectStore

SAVING = "saving"
_SAVE_SECONDS, _RETRY_SECONDS = 0.25, 1.0  # strokes are to be on the disk within two seconds
_COUNTS_SECONDS = 30.0


class Saver:
    """``counts`` gives the text of what has been found in the images, if that is worth keeping."""

    def __init__(
        self,
        record: ProjectRecord,
        store: ProjectStore,
        settings: Settings,
        classes: ClassList,
        counts: Callable[[], str] | None,
        scheduler: Scheduler,
        messages: Messages,
    ) -> None:
        self._record, self._store, self._counts = record, store, counts
        self._settings, self._classes = settings, classes
        self._scheduler, self._messages = scheduler, messages
        self._record_at = self._counts_at = 0.0

    def poll(self) -> None:
        if (now := time.monotonic()) >= self._record_at:
            self._record_at = now + 2 * _SAVE_SECONDS
            self.hand_to_store(with_counts=now >= self._counts_at)
        rest = _RETRY_SECONDS if SAVING in self._messages.problems else _SAVE_SECONDS
        if self._store.has_unsaved and self._scheduler.has_rested(SAVING, rest):
            self._scheduler.submit(SAVING, self._store.flush)

    def save(self) -> None:
        """Begin to write all, without waiting for its turn."""
        self.hand_to_store()
        self._scheduler.submit(SAVING, self._store.flush)

    def hand_to_store(self, *, with_counts: bool = True) -> None:
        record, store = self._record, self._store
        if not store.is_used:  # looking at layers leaves nothing behind
            return
        record.settings = self._settings.to_save()
        record.classes, record.mask_values = self._classes.by_kind, self._classes.mask_values
        store.save_text(PROJECT_FILE, as_json(record))
        if self._counts and with_counts:
            self._counts_at = time.monotonic() + _COUNTS_SECONDS
            store.save_text(COUNTS_FILE, self._counts())

    def name_of(self, path: Path | None) -> str:
        """Return a path as the record has it: relative, if it lies in the project."""
        if path and path.is_relative_to(self._store.path):
            return path.relative_to(self._store.path).as_posix()
        return str(path or "")
