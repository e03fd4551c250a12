"""The one owner of a run's checkpoints, in memory and on disk."""

import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

from livetrain._control import BadInput, Finding, FindingLog, History, SerialExecutor, Severity
from livetrain._engine.checkpoints.checkpoint import Checkpoint
from livetrain._engine.checkpoints.retention import Entry, prune
from livetrain._engine.checkpoints.writer import CheckpointWriter
from livetrain._engine.state.snapshot import ModelSnapshot
from livetrain._runs import RunFolder, Score


class LoadedEntry(NamedTuple):
    """An entry with its checkpoint in memory. It is valid until the next rewind."""

    entry: Entry
    checkpoint: Checkpoint
    rewinds: int


class CheckpointStore:
    """Keeps checkpoints, and saves them with the history and the findings on its own thread.

    There is no queue of writes: each save brings the folder to the present state. So a slow disk
    skips checkpoints that were dropped meanwhile, and the next save makes up for one that failed.

    Attributes
    ----------
    entries : tuple of Entry
        Oldest first. Any thread may read them.
    """

    def __init__(self, keep: int, history: History, log: FindingLog) -> None:
        self.entries: tuple[Entry, ...] = ()
        self.rewinds = 0
        self.executor = SerialExecutor("livetrain-saver")
        self._keep = keep
        self._history = history
        self._log = log
        self._lock = threading.Lock()  # keeps a rewind from cutting the entries and the history
        self._folder_lock = threading.Lock()
        self._folder: RunFolder | None = None
        self._settings: Mapping[str, Any] = {}
        self._is_writer = self._is_due = False
        self._saved_step = 0  # up to here, the folder's history is this run's
        self._saved_findings: tuple[Finding, ...] = ()

    def add(self, checkpoint: Checkpoint, score: Score | None) -> None:
        """Put a checkpoint last, in place of any of the same epoch."""
        entry = Entry(checkpoint.epoch, checkpoint.step, score, checkpoint)
        nbytes = checkpoint.nbytes
        with self._lock:
            earlier = [each for each in self.entries if each.epoch < entry.epoch]
            self.entries = prune([*earlier, entry], self._keep, nbytes)
        self.save_soon()

    def load(self, epoch: int) -> LoadedEntry:
        """Return the checkpoint of an epoch. Any thread; may block on the disk."""
        rewinds, entry = self.rewinds, self._find(epoch)
        try:
            return LoadedEntry(entry, entry.load(), rewinds)
        except Exception:
            self._find(epoch)  # says so, if it was dropped while it was being read
            raise

    def rewind(self, to: LoadedEntry) -> None:
        """Make this the last entry, even if it has just been dropped, and cut the history there."""
        entry = to.entry
        with self._lock:
            entry.checkpoint = to.checkpoint
            self.entries = (*(each for each in self.entries if each.epoch < entry.epoch), entry)
            self._history.truncate(entry.step)
            self._saved_step = min(self._saved_step, entry.step)
            self.rewinds += 1
        self.save_soon()

    def _find(self, epoch: int) -> Entry:
        by_epoch = {entry.epoch: entry for entry in self.entries}
        if epoch not in by_epoch:
            raise BadInput(
                f"There is no checkpoint of epoch {epoch!r}. Choose one of {[*by_epoch]}."
            )
        return by_epoch[epoch]

    # The run folder

    def open_folder(
        self,
        folder: RunFolder,
        settings: Mapping[str, Any],
        resume: Callable[[Checkpoint], None],
        defer_lock: bool,
    ) -> None:
        """Keep the run in a folder. If that holds one, call ``resume`` before any writing."""
        self._folder, self._settings = folder, settings
        with self._unlocking_on_error(folder):
            if not defer_lock:
                folder.lock()
            if checkpoint := self._recover(folder):
                resume(checkpoint)
            if not defer_lock:
                folder.begin(settings)
                self._is_writer = True

    def lock_folder(self) -> None:
        """Become the folder's writer, if that was deferred. Call it before the run changes."""
        if self._is_writer:
            return
        with self._folder_lock:
            if (folder := self._folder) and not self._is_writer:
                with self._unlocking_on_error(folder):
                    folder.lock()
                    folder.begin(self._settings)
                self._is_writer = True

    def save_soon(self) -> None:
        """Any thread; never blocks."""
        if self._is_writer and not self._is_due:
            self._is_due = True
            self.executor.post(self._save)

    def close_folder(self, last: ModelSnapshot) -> None:
        """Save for the last time, with ``last`` if it is past the last checkpoint. Blocks."""
        self._save(last)
        with self._folder_lock:
            if self._folder:
                self._folder.close()
            self._folder, self._is_writer = None, False

    @contextmanager
    def _unlocking_on_error(self, folder: RunFolder) -> Iterator[None]:
        try:
            yield
        except BaseException:
            folder.close()
            raise

    def _recover(self, folder: RunFolder) -> Checkpoint | None:
        newest, history, findings, damage = folder.recover()
        if newest is None:
            return None
        intact = (s for s in folder.checkpoints() if s.resumable and s <= newest)
        by_epoch = {s.epoch: Entry(s.epoch, s.step, s.score(), saved=s) for s in intact}
        self.entries = tuple(by_epoch.values())
        self._history.extend(history)
        self._log.restore(findings)
        self._saved_step, self._saved_findings = newest.step, self._log.findings
        for finding in damage:
            self._log.report(finding, position=(newest.epoch, newest.step))
        return self.entries[-1].load()

    def _save(self, last: ModelSnapshot | None = None) -> None:
        with self._folder_lock:
            self._is_due, folder = False, self._folder
            if not (folder and self._is_writer):
                return
            try:
                folder.check_present()
                if self.entries:
                    self._save_checkpoints(folder, last)
                if (findings := self._log.findings) != self._saved_findings:
                    folder.write_findings(findings)
                    self._saved_findings = findings
            except Exception as error:
                self._log.report(_save_failed(folder, error))

    def _save_checkpoints(self, folder: RunFolder, last: ModelSnapshot | None) -> None:
        with self._lock:
            entries, first, rewinds = self.entries, self._saved_step, self.rewinds
            stopped = last if last and last.step > entries[-1].step else None
            curves = self._history.between(first, (stopped or entries[-1]).step)
        writer = CheckpointWriter(folder, entries, stopped)
        if not writer.has_work:
            return
        writer.write_history(first, curves)
        with self._lock:
            if rewinds == self.rewinds:
                self._saved_step = entries[-1].step
        for entry, saved in writer.write_checkpoints():
            entry.saved = saved
        with self._lock:
            for entry in self.entries[:-1]:
                if entry in entries:
                    entry.checkpoint = None


def _save_failed(folder: RunFolder, error: Exception) -> Finding:
    return Finding(
        code="save-failed",
        severity=Severity.WARNING,
        message=f"The run could not be saved to {folder.path}: {error}. Training continues in "
        "memory, and the checkpoints that were saved before are safe.",
        hint="Free some space, or bring the folder back. Saving is tried again after each epoch.",
    )
