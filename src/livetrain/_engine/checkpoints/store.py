"""The one owner of a run's checkpoints, in memory and on disk.

A run keeps the best, the latest few, and fewer and fewer older ones.
"""

import threading
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from livetrain._control import BadInput, History, WrongState
from livetrain._engine.checkpoints.checkpoint import Checkpoint
from livetrain._engine.sharding import Parts
from livetrain._runs.storage import (
    STATE,
    WEIGHTS,
    Kind,
    SavedCheckpoint,
    Score,
    Share,
    best_of,
    read_whole,
)

KEEP = 12
MEMORY_BUDGET = 1 << 30
"""Bytes that checkpoints may take in memory; the latest and best always stay."""
_RECENT = 3


@dataclass(eq=False)
class Entry:
    """A kept checkpoint, which is in memory, on disk, or both. Only its store changes it."""

    epoch: int
    step: int
    kind: Kind
    score: Score | None
    checkpoint: Checkpoint | None = None
    saved: SavedCheckpoint | None = None
    share: Share | None = None

    def load(self) -> Checkpoint:
        """Any thread. Meanwhile another may move it to the disk, or back by a rewind."""
        checkpoint, saved = self.checkpoint, self.saved
        if checkpoint or not saved:
            return checkpoint or self.load()
        weights, rest = (saved.read(name, self.share) for name in (WEIGHTS, STATE))
        return Checkpoint(self.epoch, self.step, weights, rest, self.kind)


def _with_new(entries: Sequence[Entry], new: Entry, keep: int, nbytes: int) -> tuple[Entry, ...]:
    """Put an entry last, in place of any that it makes needless. ``nbytes`` is its size."""
    ends = [entry for entry in entries if entry.kind is Kind.EPOCH_END]
    if new.kind is Kind.EPOCH_END:
        return _prune([*(entry for entry in ends if entry.epoch < new.epoch), new], keep, nbytes)
    # One more from this epoch stays on disk, in case the newest should be damaged.
    spares = [e for e in entries if e.kind is Kind.MID_EPOCH and e.saved and e.step < new.step]
    return (*ends, *spares[-1:], new)


def _prune(entries: list[Entry], keep: int, nbytes: int) -> tuple[Entry, ...]:
    """Drop entries until ``keep`` are left, and those in memory fit the budget."""
    while len(entries) > keep and (spare := _least_needed(entries, entries)):
        entries.remove(spare)
    # With a folder, these are the ones that a slow or full disk has not yet taken.
    while len(held := [e for e in entries if e.checkpoint]) > MEMORY_BUDGET // max(1, nbytes):
        if not (spare := _least_needed(entries, [entry for entry in held if not entry.saved])):
            break
        entries.remove(spare)
    return tuple(entries)


def _least_needed(entries: list[Entry], among: list[Entry]) -> Entry | None:
    """Pick the entry whose loss leaves the smallest gap for its age, so that gaps grow with age."""
    best, now = best_of((entry, entry.score) for entry in entries), entries[-1].epoch

    def harm(index: int) -> tuple[bool, bool, float]:
        gap = entries[index + 1].epoch - entries[max(0, index - 1)].epoch
        is_recent = index >= len(entries) - _RECENT
        return is_recent, index == 0, gap / (now - entries[index].epoch)

    spare = [index for index, e in enumerate(entries[:-1]) if e is not best and e in among]
    return entries[min(spare, key=harm)] if spare else None


def _read_unless_undone(
    run: Path | None, rewound_to: list[int], known: int, epoch: int, step: int
) -> Mapping[str, Any]:
    """After a rewind, the folder has other weights for the same step."""

    def check() -> None:
        if any(each < step for each in rewound_to[known:]):
            raise WrongState(
                f"A rewind has undone step {step}, and the other ranks' parts of it are gone. Take "
                "a sharded snapshot's state_dict() before you rewind."
            )

    check()
    entries = read_whole(run, epoch, step)
    check()
    return entries


class LoadedEntry(NamedTuple):
    """An entry with its checkpoint in memory. It is valid until the next rewind."""

    entry: Entry
    checkpoint: Checkpoint
    rewinds: int


class CheckpointStore:
    """Knows which checkpoints are kept, and where. ``on_change`` asks for them to be saved.

    Attributes
    ----------
    entries : tuple of Entry
        Oldest first: ends of epochs, and then any from the epoch under way. Any thread may read.
    rank, parts
        Which this process is, and what it holds of a sharded model.
    """

    def __init__(self, keep: int, history: History, on_change: Callable[[], object]) -> None:
        self.rank, self.parts = 0, Parts()
        self.entries: tuple[Entry, ...] = ()
        self._keep = keep
        self._history = history
        self._on_change = on_change
        self._rewound_to: list[int] = []
        self._lock = threading.Lock()

    @property
    def rewinds(self) -> int:
        return len(self._rewound_to)

    @property
    def share(self) -> Share:
        return Share(self.rank, self.parts.find)

    @property
    def epoch_ends(self) -> dict[int, Entry]:
        return {entry.epoch: entry for entry in self.entries if entry.kind is Kind.EPOCH_END}

    @property
    def best_epoch(self) -> int | None:
        return best_of((epoch, entry.score) for epoch, entry in self.epoch_ends.items())

    def add(self, checkpoint: Checkpoint, score: Score | None, nbytes: int) -> None:
        """Put a checkpoint last. ``nbytes`` is the memory that it adds."""
        entry = Entry(
            checkpoint.epoch, checkpoint.step, checkpoint.kind, score, checkpoint, None, self.share
        )
        with self._lock:
            self.entries = _with_new(self.entries, entry, self._keep, nbytes)
            self._unload_saved()
        self._on_change()

    def load(self, epoch: int) -> LoadedEntry:
        """Return the checkpoint of an epoch. Any thread; may block on the disk."""
        rewinds, entry = self.rewinds, self._find(epoch)
        try:
            return LoadedEntry(entry, entry.load(), rewinds)
        except Exception:
            if self.rewinds != rewinds:  # that may have brought it back, with other files
                return self.load(epoch)
            self._find(epoch)  # says so, if it was dropped while it was being read
            raise

    def whole_reader(self, run: Path | None) -> Callable[[int, int], Mapping[str, Any]]:
        """Return what reads all ranks' weights of an epoch and a step, as the run now has them.

        The reader keeps no reference to the store.
        """
        return partial(_read_unless_undone, run, self._rewound_to, self.rewinds)

    def unload_latest(self) -> bool:
        """Let go of the latest checkpoint's memory if it is on disk, and say whether it is."""
        with self._lock:
            entry = self.entries[-1] if self.entries else None
            if not (entry and entry.saved and entry.saved.resumable):
                return False
            entry.checkpoint = None
            return True

    def rewind(self, to: LoadedEntry) -> None:
        """Make this the last entry, even if it has just been dropped, and cut the history there."""
        entry = to.entry
        with self._lock:
            entry.checkpoint = to.checkpoint
            entry.saved = entry.saved if entry in self.entries else None
            self.entries = (*(each for each in self.entries if each.epoch < entry.epoch), entry)
            self._rewound_to.append(entry.step)
            self._history.rewind(entry.step)
        self._on_change()

    # For the writer

    def adopt(self, saved: Sequence[SavedCheckpoint]) -> None:
        """Begin with the checkpoints of a run that is resumed."""
        for each in saved:
            entry = Entry(each.epoch, each.step, each.kind, each.score(), None, each, self.share)
            self.entries = _with_new(self.entries, entry, len(saved), 0)

    def read(self) -> tuple[tuple[Entry, ...], tuple[int, ...]]:
        """Return the entries, and the step to which each rewind so far went."""
        with self._lock:
            return self.entries, tuple(self._rewound_to)

    def mark_saved(self, entry: Entry, saved: SavedCheckpoint) -> None:
        with self._lock:
            entry.saved = saved
            self._unload_saved()

    def forget(self, gone: Collection[Entry]) -> None:
        """Note that the files of these are gone. One that is in memory stays, to be saved again."""
        with self._lock:
            for entry in gone:
                entry.saved = None if entry.checkpoint else entry.saved
            earlier = (e for e in self.entries[:-1] if e.checkpoint or e not in gone)
            self.entries = (*earlier, *self.entries[-1:])

    def _unload_saved(self) -> None:
        for entry in self.entries[:-1]:
            if entry.saved:
                entry.checkpoint = None

    def _find(self, epoch: int) -> Entry:
        if epoch not in (by_epoch := self.epoch_ends):
            raise BadInput(
                f"There is no checkpoint of epoch {epoch!r}. Choose one of {[*by_epoch]}."
            )
        return by_epoch[epoch]
