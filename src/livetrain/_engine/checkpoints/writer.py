"""Bringing a run folder up to date. After each step here, the folder can be resumed exactly."""

from collections.abc import Iterator, Mapping, Sequence

from livetrain._control import Series
from livetrain._engine.checkpoints.retention import Entry
from livetrain._engine.state.snapshot import ModelSnapshot
from livetrain._runs import RunFolder, SavedCheckpoint


class CheckpointWriter:
    """One save. ``stopped`` is the weights of a run that ended after the last of the entries."""

    def __init__(
        self, folder: RunFolder, entries: Sequence[Entry], stopped: ModelSnapshot | None
    ) -> None:
        self._folder, self._entries, self._stopped = folder, entries, stopped
        on_disk, wanted = folder.checkpoints(), {entry.saved for entry in entries}
        self._unsaved = [e for e in entries if e.checkpoint and e.saved not in on_disk]
        self._obsolete = [saved for saved in on_disk if saved not in wanted]
        is_rewound = any(saved.epoch > entries[-1].epoch for saved in on_disk)
        self.has_work = bool(self._unsaved or stopped or is_rewound)

    def write_history(self, first_step: int, curves: Mapping[str, Series]) -> None:
        for saved in self._obsolete:  # what a rewind has undone must go before its history does
            if saved.step > first_step:
                saved.remove()
        self._folder.append_history(first_step, (self._stopped or self._entries[-1]).step, curves)

    def write_checkpoints(self) -> Iterator[tuple[Entry, SavedCheckpoint]]:
        """Yield each entry once it is on the disk."""
        write = self._folder.write_checkpoint
        for entry in self._unsaved:
            own = entry.load()
            yield entry, write(entry.epoch, entry.step, own.entries, own.rest, entry.score)
        if stopped := self._stopped:
            write(stopped.epoch, stopped.step, stopped.entries, None, None)
        for saved in self._obsolete:  # only now is there anything to take their place
            saved.remove()
