"""The latest snapshot of the live model, and those of its kept epochs."""

from collections import OrderedDict
from dataclasses import replace
from itertools import count
from pathlib import Path
from weakref import WeakKeyDictionary

import torch

from livetrain._control import Barrier
from livetrain._engine.checkpoints.store import CheckpointStore, LoadedEntry
from livetrain._engine.devices import host_copies, is_on_accelerator
from livetrain._engine.snapshots.buffer_pool import BufferPool
from livetrain._engine.snapshots.replica import replica_source
from livetrain._engine.snapshots.snapshot import ModelSnapshot, Snapshot
from livetrain._engine.task import Trainable
from livetrain._integrity import Weights, differing, weights_of


class Publisher:
    """Any thread may read ``latest`` and call `of_epoch`. All else is for the model's owner.

    ``origins`` has the checkpoint of each result of `of_epoch`, so that an epoch that is shown
    can still be rewound to once the store has dropped it.
    """

    def __init__(
        self, task: Trainable, barrier: Barrier, store: CheckpointStore, device: torch.device | None
    ) -> None:
        self._task, self._barrier, self._store = task, barrier, store
        self._ids, self._pool = count(), BufferPool()
        self._replicas = replica_source(task.model, task.replica, device)
        self.origins: WeakKeyDictionary[Snapshot, LoadedEntry] = WeakKeyDictionary()
        self.run_dir: Path | None = None
        self.latest = self._take(0, 0, {})

    def take(self, epoch: int, step: int) -> ModelSnapshot:
        """Return a snapshot that is not yet published."""
        return self._take(epoch, step, self.latest.weights)

    def publish(self) -> None:
        self.latest = self.take(*self._barrier.position())

    def publish_if_stale(self) -> None:
        if self.latest.step != self._barrier.status.step:
            self.publish()

    def changed(self) -> list[str]:
        """Name the live weights that differ from those of ``latest``."""
        live = weights_of(self._task.model)
        away = {name: weight for name, weight in live.items() if is_on_accelerator(weight)}
        return differing(self.latest.weights, live | host_copies(away))

    def of_epoch(self, epoch: int) -> Snapshot:
        """Return the weights of a kept epoch. May block on the disk."""
        loaded = self._store.load(epoch)
        kept = loaded.checkpoint
        snapshot = replace(self.latest, weights=kept.weights, entries=OrderedDict(kept.entries))
        snapshot = replace(snapshot, layout=kept.buffer_layout(self._task))
        snapshot = replace(snapshot, id=next(self._ids), epoch=epoch, step=kept.step)
        self.origins[snapshot] = loaded
        return snapshot

    def _take(self, epoch: int, step: int, earlier: Weights) -> ModelSnapshot:
        model = self._task.model
        self._replicas = self._replicas.update(model)
        position = {"id": next(self._ids), "epoch": epoch, "step": step}
        read = self._store.whole_reader(self.run_dir)
        layout, replicas = self._task.buffers.take_layout(), self._replicas
        taken = ModelSnapshot.take(model, layout, replicas, self._pool, earlier, read, **position)
        self._store.parts.note(taken.weights.values())
        return taken
