"""Which checkpoints a run keeps: the best, the latest few, and a thinning trail of older ones."""

import math
import threading
from dataclasses import dataclass

from livetrain._control import BadInput
from livetrain._engine.checkpoint import Checkpoint
from livetrain._runs import STATE, WEIGHTS, Score, Stored, best_of

KEEP = 12
MEMORY_BUDGET = 1 << 30
"""Bytes that checkpoints may take in memory; the latest and best always stay."""
_RECENT = 3


@dataclass(eq=False)
class Kept:
    """A checkpoint that is in memory, on disk, or both."""

    epoch: int
    step: int
    score: Score | None
    checkpoint: Checkpoint | None = None
    stored: Stored | None = None

    def load(self) -> Checkpoint:
        if checkpoint := self.checkpoint:
            return checkpoint
        assert self.stored
        return Checkpoint(self.epoch, self.step, self.stored.read(WEIGHTS), self.stored.read(STATE))


class Shelf:
    """The kept checkpoints, oldest first. Any thread may read `entries`.

    Attributes
    ----------
    lock
        Keeps the entries, and the history up to the last of them, from being cut.
    cuts : int
        The number of rewinds.
    """

    def __init__(self, keep: int) -> None:
        self.lock = threading.Lock()
        self.entries: tuple[Kept, ...] = ()
        self.cuts = 0
        self._keep = keep
        self._lowest_cut = math.inf

    def find(self, epoch: int) -> Kept:
        entries = self.entries
        for kept in entries:
            if kept.epoch == epoch:
                return kept
        raise BadInput(
            f"There is no checkpoint of epoch {epoch!r}. Choose one of worker.checkpoints: "
            f"{[kept.epoch for kept in entries]}."
        )

    def add(self, checkpoint: Checkpoint, score: Score | None) -> None:
        """Put a checkpoint last, in place of any of the same epoch."""
        in_memory = MEMORY_BUDGET // max(1, checkpoint.nbytes)
        with self.lock:
            entries = [kept for kept in self.entries if kept.epoch < checkpoint.epoch]
            entries.append(Kept(checkpoint.epoch, checkpoint.step, score, checkpoint))
            while len(entries) > self._keep and (spare := _most_dispensable(entries, entries)):
                entries.remove(spare)
            # With a folder, these are the ones that a slow or full disk has not yet taken.
            while len(held := [kept for kept in entries if kept.checkpoint]) > in_memory:
                unsaved = [kept for kept in held if not kept.stored]
                if not (spare := _most_dispensable(entries, unsaved)):
                    break
                entries.remove(spare)
            self.entries = tuple(entries)

    def cut_to(self, kept: Kept, checkpoint: Checkpoint) -> None:
        """Make ``kept`` the last entry, even if it has just been thinned out."""
        with self.lock:
            kept.checkpoint = checkpoint
            self.entries = (*(other for other in self.entries if other.epoch < kept.epoch), kept)
            self._lowest_cut = min(self._lowest_cut, kept.step)
            self.cuts += 1

    def take_lowest_cut(self) -> float:
        """Return the lowest step that the run has been cut to since the last call. Needs `lock`."""
        lowest, self._lowest_cut = self._lowest_cut, math.inf
        return lowest


def _most_dispensable(entries: list[Kept], among: list[Kept]) -> Kept | None:
    """Pick the entry whose loss leaves the smallest gap for its age, so that gaps grow with age."""
    best, now = best_of((kept, kept.score) for kept in entries), entries[-1].epoch

    def harm(index: int) -> tuple[bool, bool, float]:
        gap = entries[index + 1].epoch - entries[max(0, index - 1)].epoch
        is_recent = index >= len(entries) - _RECENT
        return is_recent, index == 0, gap / (now - entries[index].epoch)

    spare = [index for index, kept in enumerate(entries[:-1]) if kept is not best and kept in among]
    return entries[min(spare, key=harm)] if spare else None
