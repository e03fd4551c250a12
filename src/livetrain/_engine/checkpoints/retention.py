"""Which checkpoints a run keeps: the best, the latest few, and fewer and fewer older ones."""

from collections.abc import Sequence
from dataclasses import dataclass

from livetrain._engine.checkpoints.checkpoint import Checkpoint
from livetrain._runs import STATE, WEIGHTS, Kind, SavedCheckpoint, Score, best_of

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

    def load(self) -> Checkpoint:
        if checkpoint := self.checkpoint:
            return checkpoint
        assert self.saved
        weights, rest = self.saved.read(WEIGHTS), self.saved.read(STATE)
        return Checkpoint(self.epoch, self.step, weights, rest, self.kind)


def with_new(entries: Sequence[Entry], new: Entry, keep: int, nbytes: int) -> tuple[Entry, ...]:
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
