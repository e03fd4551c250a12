"""Keeping a run folder up to date with the shelf, away from the training thread."""

import threading

from livetrain._control import Finding, FindingLog, History, Lane, Severity
from livetrain._engine.checkpoint import Checkpoint
from livetrain._engine.shelf import Kept, Shelf
from livetrain._engine.snapshot import Snapshot
from livetrain._runs import RunFolder


class Archive:
    """Brings the folder to the state of the shelf, whatever state it is in.

    There is no queue of writes. A slow disk skips checkpoints that have been thinned out
    meanwhile, and a save that failed is made good by the next one.
    """

    def __init__(self, folder: RunFolder, shelf: Shelf, history: History, log: FindingLog) -> None:
        self.lane = Lane("livetrain-saver")
        self._folder = folder
        self._shelf = shelf
        self._history = history
        self._log = log
        self._saving = threading.Lock()
        self._is_due = False
        self._is_open = True
        self._saved_step = 0  # up to here, the folder's history is this run's
        self._saved_findings: tuple[Finding, ...] = ()

    def recover(self) -> Checkpoint | None:
        """Fill the shelf, the history and the log from the folder; return where to go on."""
        newest, history, findings, damage = self._folder.recover()
        if newest is None:
            return None
        sound = (s for s in self._folder.checkpoints() if s.resumable and s <= newest)
        by_epoch = {s.epoch: Kept(s.epoch, s.step, s.score(), stored=s) for s in sound}
        self._shelf.entries = tuple(by_epoch.values())
        self._history._extend(history)
        self._saved_step = newest.step
        self._log.restore(findings)
        self._saved_findings = self._log.findings
        for finding in damage:
            self._log.report(finding, position=(newest.epoch, newest.step))
        return self._shelf.entries[-1].load()

    def save_soon(self) -> None:
        """Any thread; never blocks."""
        if self._is_open and not self._is_due:
            self._is_due = True
            self.lane.post(self._save)

    def close(self, last: Snapshot) -> None:
        """Save for the last time, with ``last`` if it is past the last checkpoint. Blocks."""
        self._save(last)
        with self._saving:
            self._is_open = False
            self._folder.close()

    def _save(self, last: Snapshot | None = None) -> None:
        with self._saving:
            self._is_due = False
            if not self._is_open:
                return
            try:
                self._folder.check_present()
                self._save_checkpoints(last)
                if (findings := self._log.findings) != self._saved_findings:
                    self._folder.write_findings(findings)
                    self._saved_findings = findings
            except Exception as error:
                self._log.report(self._failure(error))

    def _save_checkpoints(self, last: Snapshot | None) -> None:
        """Each step leaves a folder that resumes exactly, should the process die after it."""
        folder = self._folder
        with self._shelf.lock:
            entries = self._shelf.entries
            if not entries:
                return
            self._saved_step = first = int(min(self._saved_step, self._shelf.take_lowest_cut()))
            stopped = last if last and last.step > entries[-1].step else None
            end = (stopped or entries[-1]).step
            curves = self._history._between(first, end)

        on_disk = folder.checkpoints()
        unsaved = [kept for kept in entries if kept.checkpoint and kept.stored not in on_disk]
        if not (unsaved or stopped) and all(s.epoch <= entries[-1].epoch for s in on_disk):
            return
        # What a rewind has undone must go before the history is rewritten under it.
        for stored in on_disk:
            if stored.step > first and all(kept.stored != stored for kept in entries):
                stored.remove()
        folder.append_history(first, end, curves)
        self._saved_step = entries[-1].step
        for kept in unsaved:
            self._write(kept)
        wanted = [kept.stored for kept in entries]
        if stopped:
            weights = stopped._entries
            wanted.append(folder.write_checkpoint(stopped.epoch, stopped.step, weights, None, None))
        # Only now is there anything to take the place of what has been thinned out.
        for stored in on_disk:
            if stored not in wanted:
                stored.remove()
        with self._shelf.lock:
            for kept in self._shelf.entries[:-1]:
                if kept.stored in wanted:
                    kept.checkpoint = None

    def _write(self, kept: Kept) -> None:
        checkpoint = kept.load()
        kept.stored = self._folder.write_checkpoint(
            kept.epoch, kept.step, checkpoint.entries, checkpoint.rest, kept.score
        )

    def _failure(self, error: Exception) -> Finding:
        return Finding(
            code="save-failed",
            severity=Severity.WARNING,
            message=f"The run could not be saved to {self._folder.path}: {error}. Training goes "
            "on in memory, and the checkpoints that were saved before are unharmed.",
            hint="Free some space, or bring the folder back. Saving is tried again after each "
            "epoch, and catches up.",
        )
