"""A run's kept epochs: looking at one, and going back to it."""

from typing import NamedTuple
from weakref import WeakKeyDictionary

from livetrain._engine.assembly import Assembly
from livetrain._engine.checkpoint import Checkpoint
from livetrain._engine.shelf import Kept
from livetrain._engine.snapshot import Snapshot


class _Found(NamedTuple):
    """A checkpoint in memory, which stays good until the shelf is next cut."""

    kept: Kept
    checkpoint: Checkpoint
    cuts: int


class Past:
    """Any thread may call these. They block on the disk where there is a run folder."""

    def __init__(self, parts: Assembly) -> None:
        self._parts = parts
        # So that the epoch on show can still be rewound to once the shelf has thinned it out.
        self._behind: WeakKeyDictionary[Snapshot, _Found] = WeakKeyDictionary()

    def snapshot(self, epoch: int) -> Snapshot:
        found = self._find(epoch)
        snapshot = self._parts.keeper.snapshot_of(found.checkpoint)
        self._behind[snapshot] = found
        return snapshot

    def rewind(self, to: int | Snapshot, timeout: float | None) -> None:
        parts = self._parts
        epoch, found = (to.epoch, self._behind.get(to)) if isinstance(to, Snapshot) else (to, None)
        found = found or self._find(epoch)  # now: training goes on until the hold is granted
        with parts.barrier.hold("step", timeout):
            if parts.shelf.cuts != found.cuts:  # another rewind came first
                found = self._find(epoch)
            parts.keeper.rewind(found.kept, found.checkpoint)
            parts.history._truncate(found.checkpoint.step)
            parts.barrier.announce()

    def _find(self, epoch: int) -> _Found:
        shelf = self._parts.shelf
        cuts, kept = shelf.cuts, shelf.find(epoch)
        try:
            return _Found(kept, kept.load(), cuts)
        except Exception:
            shelf.find(epoch)  # says so, if it was thinned out while it was being read
            raise
