"""Keeping a run in its folder, on threads of its own."""

import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, nullcontext, suppress
from functools import partial
from pathlib import Path
from time import monotonic, thread_time
from typing import Any

from livetrain._control import (
    BadInput,
    Finding,
    FindingLog,
    History,
    RunInUse,
    SerialExecutor,
    Severity,
)
from livetrain._engine.checkpoints.checkpoint import Checkpoint
from livetrain._engine.checkpoints.rescue import finish_rescue, rescue, taken_over
from livetrain._engine.checkpoints.store import CheckpointStore, Entry
from livetrain._engine.checkpoints.update import CurveWriter, FolderUpdate
from livetrain._engine.snapshots.snapshot import ModelSnapshot
from livetrain._engine.threads import Ticker
from livetrain._integrity import Guard
from livetrain._runs.remote import Inbox
from livetrain._runs.storage import (
    WEIGHTS,
    CannotBeStored,
    Kind,
    RunFolder,
    SavedCheckpoint,
    remove_waiting,
)

TICK_SECONDS = 0.5
_CURVE_SECONDS = 1.0  # how long the curves wait for a checkpoint to take them along
_CHECK_SECONDS = 2.0  # between saves that nothing has asked for, or 20 times what the last took


class CheckpointWriter:
    """Saves the store's checkpoints, the history and the findings. With no folder it does nothing.

    There is no queue of writes: each save brings the folder to the present state. So a slow disk
    skips checkpoints that were dropped meanwhile, and the next save makes up for one that failed.

    Attributes
    ----------
    cost : float
        The seconds of CPU that it took to write the last checkpoint.
    inbox : Inbox or None
        While this is the folder's writer.
    old_settings : mapping
        What the folder had recorded before this worker.
    taken_over : Finding or None
        After `close`, if another worker has become the writer.
    """

    def __init__(
        self, store: CheckpointStore, history: History, log: FindingLog, guard: Guard
    ) -> None:
        self.executor = SerialExecutor("livetrain-writer")
        self.cost = 0.0
        self.inbox: Inbox | None = None
        self.old_settings: Mapping[str, Any] = {}
        self.taken_over: Finding | None = None
        self._is_taken_over = False
        self._store, self._history, self._log = store, history, log
        self._lock = threading.Lock()
        self._folder: RunFolder | None = None
        self._is_writer = self._is_due = self._is_closing = False
        self._saved_findings: tuple[Finding, ...] = ()
        self._guard, self._saved_layers, self._saved_media = (
            guard,
            guard.layers,
            history.media.entries,
        )
        self._saved_rewinds = 0
        self._next_check = self._next_curves = 0.0
        self._ticker: Ticker | None = None

    def open(
        self,
        folder: RunFolder,
        settings: Mapping[str, Any],
        resume: Callable[[Checkpoint], None],
        defer_lock: bool,
    ) -> None:
        """Keep the run in a folder. If that holds one, call ``resume`` before any writing."""
        self._folder, self._settings = folder, settings
        with _unlocking_on_error(folder):
            if not defer_lock:
                folder.lock()
            if checkpoint := self._recover(folder):
                resume(checkpoint)
            if not defer_lock:
                folder.begin(settings)
                self._is_writer, self.inbox = True, folder.open_inbox()

    @property
    def has_folder(self) -> bool:
        return self._folder is not None

    @property
    def path(self) -> Path | None:
        return self._folder.path if self._folder else None

    def saved_latest(self) -> SavedCheckpoint:
        """Block until the latest checkpoint is in the folder, and return it."""
        self._save()
        if not (saved := self._store.entries[-1].saved):
            raise BadInput(
                f"{self.path} does not take the checkpoint that all ranks need. Make room."
            )
        return saved

    def check_present(self) -> None:
        """Raise `RunInUse` if another worker has taken over, or else what is wrong."""
        try:
            if folder := self._folder:
                folder.check_present()
        except RunInUse:
            self._is_taken_over = True
            raise

    def lock_folder(self) -> None:
        """Become the folder's writer, if that was deferred. Call it before the run changes."""
        if self._is_writer:
            return
        with self._lock:
            if (folder := self._folder) and not (self._is_writer or self._is_closing):
                with _unlocking_on_error(folder):
                    folder.lock()
                    folder.begin(self._settings)
                self._is_writer, self.inbox = True, folder.open_inbox()

    def start(self) -> None:
        """From now on write the curves as they grow, and look after the folder between saves."""
        if self._folder:
            self._next_curves = monotonic() + _CURVE_SECONDS
            self._ticker = Ticker("livetrain-curves", TICK_SECONDS, self._tick)

    def save_soon(self) -> None:
        """Any thread; never blocks."""
        if self._is_writer and not self._is_due:
            self._is_due = True
            self.executor.post(self._save)

    def save_now(self, snapshot: ModelSnapshot) -> bool:
        """Block until these are the folder's latest weights, and the curves are there too.

        Return False if a new checkpoint or a rewind has come between.
        """
        before = self._store.entries[-1:], self._store.rewinds
        is_saved = self._save()
        self._write_curves_ahead()
        with self._lock:
            if not ((folder := self._folder) and self._is_writer):
                return True
            if before != (self._store.entries[-1:], self._store.rewinds):
                return False
            if not is_saved:
                raise OSError(f"{folder.path} does not take the last checkpoint")
            entries, position = self._store.entries, (snapshot.epoch, snapshot.step)
            kept = {entry.saved for entry in entries}
            others = [x for x in folder.checkpoints() if not x.resumable and x not in kept]
            if entries and (entries[-1].epoch, entries[-1].step) != position:
                last, trees = entries[-1].checkpoint, {WEIGHTS: snapshot.entries}
                untrained = last.untrained_ids() if last else ()
                folder.write_checkpoint((Kind.WEIGHTS_ONLY, *position), trees, untrained, None)
            folder.remove(others)
            return True

    def close(self, sign_off: Callable[[], None]) -> None:
        """Save for the last time, in another place if the folder is unusable. Blocks.

        ``sign_off`` is called after that, while the folder is still locked.
        """
        self._is_closing = True
        if self._ticker:
            self._ticker.stop()
        is_safe = self._save()
        self._write_curves_ahead()  # up to a fault
        with self._lock:
            folder, self._is_writer = self._folder, False
        try:
            if folder and (self._is_taken_over or not is_safe):
                self._rescue(folder)
        finally:
            with closing(folder) if folder else nullcontext():
                sign_off()
            self._folder = self.inbox = None

    def _rescue(self, folder: RunFolder) -> None:
        entries, is_taken_over, finding = self._store.entries, self._is_taken_over, None
        if any(entry.step and entry.checkpoint for entry in entries):
            finding = rescue(folder, entries, self._history, self._log, is_taken_over=is_taken_over)
            finding = self._log.report(finding)
        if is_taken_over:
            is_told = finding and finding.severity is Severity.ERROR
            self.taken_over = finding if is_told else self._log.report(taken_over(folder.path))

    def _recover(self, folder: RunFolder) -> Checkpoint | None:
        finish_rescue(folder.path)
        found, self.old_settings = folder.recover(), folder.old_settings
        newest = found.checkpoints[-1] if found.checkpoints else None
        saved_step = newest.step if newest and newest.run == folder.path else 0
        self._curves = CurveWriter(self._history, folder, saved_step)
        if newest is None:
            return None
        self._store.adopt(found.checkpoints)
        self._history.copy_from(found.history)
        self._log.restore(found.findings)
        self._saved_findings = self._log.findings
        for finding in found.news:
            self._log.report(finding, position=(newest.epoch, newest.step))
        return self._store.entries[-1].load()

    def _tick(self) -> None:
        if monotonic() >= self._next_curves:
            self._write_curves_ahead()
        if monotonic() >= self._next_check:
            self.save_soon()

    def _write_curves_ahead(self) -> None:
        self._next_curves = monotonic() + _CURVE_SECONDS
        if self._is_writer:
            with suppress(Exception):  # the next save tries again, and reports it
                self._write_curves(None)

    def _write_curves(self, step: int | None) -> bool:
        # What a rewind has undone must leave the folder before its history does.
        return self._curves.write(step, lambda: self._store.rewinds == self._saved_rewinds)

    def _save(self) -> bool:
        """Return whether the folder has the latest checkpoint."""
        with self._lock:
            self._is_due, folder, began = False, self._folder, monotonic()
            if not (folder and self._is_writer):
                return True
            is_present = False
            try:
                folder.check_present()
                is_present = True
                if self._store.entries:
                    self._save_checkpoints(folder)
                if (findings := self._log.findings) != self._saved_findings:
                    folder.write_findings(findings)
                    self._saved_findings = findings
                if (media := self._history.media.entries) is not self._saved_media:
                    folder.write_media(media)
                    self._saved_media = media
                if (layers := self._guard.layers) and layers is not self._saved_layers:
                    folder.write_layers(layers)
                    self._saved_layers = layers
            except Exception as error:
                with suppress(Exception):  # a new writer removes what this one had half written
                    self.check_present()
                if not self._is_taken_over:
                    self._log.report(save_failed(folder.path, error))
            self._next_check = monotonic() + max(_CHECK_SECONDS, 20 * (monotonic() - began))
            latest = self._store.entries[-1:]
            return is_present and all(e.saved and e.saved.run == folder.path for e in latest)

    def _save_checkpoints(self, folder: RunFolder) -> None:
        store = self._store
        self._notice_vanished(folder)
        (entries, rewound_to), began_at = store.read(), monotonic()
        update = FolderUpdate(folder, entries)
        if undone_after := rewound_to[self._saved_rewinds :]:
            update.remove_undone(min(undone_after))
            self._saved_rewinds = len(rewound_to)
        try:
            if not update.making_room(partial(self._write_curves, entries[-1].step)):
                return  # another rewind has come, and has asked for another save
            for entry in update.unsaved:
                if entry is not entries[-1] and entry not in store.entries:
                    continue  # dropped meanwhile
                began = thread_time()
                store.mark_saved(entry, update.write(entry))
                self.cost = thread_time() - began
                if entry is entries[-1]:
                    self._next_curves = began_at + _CURVE_SECONDS
            update.remove_obsolete()
            held = [x.others.folder.name for e in store.entries if (x := e.checkpoint) and x.others]
            if held:  # the names rise, and the others may be ahead
                remove_waiting(folder.path, lambda name: name in held or name > held[-1])
        finally:
            store.forget(update.evicted(entries))

    def _notice_vanished(self, folder: RunFolder) -> None:
        if gone := [e for e in self._store.entries if e.saved and not e.saved.is_present()]:
            for saved in filter(None, (entry.saved for entry in gone)):
                folder.set_aside(saved)  # whatever is left of it
            self._store.forget(gone)
            self._log.report(_vanished(folder.path, gone))


@contextmanager
def _unlocking_on_error(folder: RunFolder) -> Iterator[None]:
    try:
        yield
    except BaseException:
        folder.close()
        raise


def save_failed(path: Path, error: Exception) -> Finding:
    return Finding(
        code="save-failed",
        severity=Severity.WARNING,
        message=f"The run could not be saved to {path}: {error}. Training continues in memory, "
        "and the newest and the best of the saved checkpoints are safe.",
        hint="Change that, and start a new run."
        if isinstance(error, CannotBeStored)
        else "Free some space, or bring the folder back. Saving is tried again until it works.",
    )


def _vanished(path: Path, gone: Sequence[Entry]) -> Finding:
    return Finding(
        code="run-damaged",
        severity=Severity.WARNING,
        message=f"The checkpoints of epochs {sorted({entry.epoch for entry in gone})} have "
        f"vanished from {path}. The latest state is saved again.",
        hint="Keep programs that clean up or synchronise files away from the folder.",
    )
