"""The one owner of the live weights, optimizers and generators, and of the place in the data."""

import copy
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import torch

from livetrain._control import BadInput, Barrier, History, State, WrongState
from livetrain._engine import ownership
from livetrain._engine.checkpoints.checkpoint import Checkpoint, Modes, Place, modes_of
from livetrain._engine.checkpoints.store import CheckpointStore, Entry, LoadedEntry
from livetrain._engine.checkpoints.writer import CheckpointWriter
from livetrain._engine.snapshots.snapshot import ModelSnapshot, Snapshot
from livetrain._engine.state.data_cursor import DataCursor
from livetrain._engine.state.hyperparameters import Hyperparameters
from livetrain._engine.state.publisher import Publisher
from livetrain._engine.state.rate_keeper import RateKeeper
from livetrain._engine.stateful import set_global_rng
from livetrain._engine.task import Task, Trainable
from livetrain._integrity import Guard, Weights, differing
from livetrain._runs.storage import Kind, Others, Score

_BLOWN_UP = 1e4  # times the largest weight of the oldest checkpoint

Gather = Callable[[Mapping[str, Any]], list[Any]]
"""Takes this rank's own part of a checkpoint, and on rank 0 returns those of the others."""


@dataclass
class EpochProgress:
    """The epoch under way: its steps, their seconds, and each logged value's sum and count."""

    steps: int = 0
    seconds: float = 0.0
    totals: dict[str, tuple[float, int]] = field(default_factory=dict)

    def add_step(self, values: Mapping[str, float], seconds: float) -> None:
        self.steps += 1
        self.seconds += seconds
        for name, value in values.items():
            total, count = self.totals.get(name, (0.0, 0))
            self.totals[name] = total + value, count + 1

    def means(self) -> dict[str, float]:
        return {name: total / count for name, (total, count) in self.totals.items()}


class ModelState:
    """Takes checkpoints, and goes back to them.

    Any thread may call `rewind`. All else is for the thread that owns the model at the time: the
    training thread, or the one inside ``paused()``.
    """

    def __init__(
        self,
        task: Trainable,
        barrier: Barrier,
        guard: Guard,
        store: CheckpointStore,
        writer: CheckpointWriter,
        history: History,
        settings: Mapping[str, Any],
        preview_device: torch.device | None,
    ) -> None:
        self.task, self.barrier, self.guard, self.store = task, barrier, guard, store
        self.writer, self.history = writer, history
        self.cursor = DataCursor(task) if isinstance(task, Task) else None
        self.progress = EpochProgress()
        self.rates = RateKeeper(task)
        self.hyperparameters = Hyperparameters(task, settings)
        self.snapshots = Publisher(task, barrier, store, preview_device)
        self.accepted_modes: Modes = {}
        self.has_begun = False
        self.saves_alone = True  # or else a checkpoint needs all ranks
        self._last_good: Checkpoint | None = None
        self._is_epoch_whole = True  # the guard has seen all its steps

    def publish_checked(self) -> None:
        """Publish weights that are to become a checkpoint, unless the guard finds a fault."""
        self.snapshots.latest = self._checked_snapshot(*self.barrier.position())

    def publish_epoch(self, epoch: int, step: int) -> None:
        """Like `publish_checked`, at the end of an epoch. The next one begins."""
        snapshot = self._checked_snapshot(epoch, step)
        if self._is_epoch_whole:
            self.guard.check_epoch(self.progress.steps)
        self.snapshots.latest, self.progress, self._is_epoch_whole = snapshot, EpochProgress(), True

    def _checked_snapshot(self, epoch: int, step: int) -> ModelSnapshot:
        assert self.last_good
        snapshot = self.snapshots.take(epoch, step)
        self.guard.check_weights(self.last_good.weights, snapshot.weights)
        return snapshot

    @property
    def last_good(self) -> Checkpoint | None:
        """The checkpoint to return to after a fault."""
        if self._last_good is None and self.store.entries:
            self._last_good = self.store.entries[-1].load()
        return self._last_good

    def begin(self) -> None:
        """Take the model as it is before the first step."""
        self.guard.accept("")
        if self.snapshots.changed():
            self.snapshots.publish()
        if self.last_good:  # resumed; whatever has drawn from the RNGs since must not count
            self._restore_rng(self.last_good)
        self.has_begun = True
        self.save_checkpoint()

    def save_checkpoint(
        self, score: Score | None = None, gather: Gather | None = None, others: Others | None = None
    ) -> None:
        """Make the latest snapshot a checkpoint, and the place to return to after a fault."""
        if not (gather or self.saves_alone):
            return
        latest, entries = self.snapshots.latest, self.store.entries
        before, ranks = self._last_weights_and_ranks()
        replaces = entries and (entries[-1].epoch, entries[-1].step) == (latest.epoch, latest.step)
        if replaces and not differing(before, latest.weights):
            score = entries[-1].score  # the same weights keep their score
        if not latest.is_lazy and self.store.unload_latest():
            self._last_good = None  # so that two checkpoints need not fit in memory
        taken = Checkpoint.take(self.task, latest, self._place()).with_given(
            self.hyperparameters.given
        )
        taken = taken.with_ranks(gather(taken.own_part(self.task.model)) if gather else ranks)
        self._last_good = taken = replace(taken, others=others)
        if not latest.is_lazy:  # there is no way back to having no weights
            self.store.add(taken, score, taken.nbytes(beside=before))

    def rate_checkpoint(self, score: Score | None) -> None:
        """Give the last checkpoint a score that has come after it."""
        if score and (last := self.last_good) and self.store.entries[-1].score != score:
            self.store.add(last, score, last.nbytes(beside={}))

    def _last_weights_and_ranks(self) -> tuple[Weights, list[Any]]:
        last = self.last_good
        return (last.weights, last.rest.get("ranks", [])) if last else ({}, [])

    def _place(self) -> Place:
        data = self.cursor.get_place() if self.cursor else None
        if not self.progress.steps:
            return Place(Kind.EPOCH_END, data)
        kind = Kind.MID_EPOCH if self.cursor else Kind.WEIGHTS_ONLY
        return Place(kind, data, asdict(self.progress))

    def update_checkpoint(self, gather: Gather | None = None) -> None:
        """Keep a change through a later fault, if no step has run since the last checkpoint."""
        if self.last_good and self.last_good.step == self.barrier.status.step:
            self.save_checkpoint(gather=gather)

    def restore(self, checkpoint: Checkpoint, reason: str = "") -> None:
        """Put the task back to the store's last entry."""
        checkpoint = checkpoint.with_given(Hyperparameters.only_settings(self.writer.old_settings))
        self._last_good, place = checkpoint, checkpoint.place
        self.progress = EpochProgress(**copy.deepcopy(place.epoch or {}))
        self._is_epoch_whole = not self.progress.steps
        if self.cursor:
            self.cursor.set_place(place.data, checkpoint.epoch)
        try:
            checkpoint.restore(self.task)
            if changes := self.hyperparameters.apply(checkpoint.rest["given"]):
                self.history.mark(checkpoint.step, "settings", f"changed {', '.join(changes)}")
            if self.has_begun:
                self._restore_rng(checkpoint)
        finally:
            self.barrier.set_position(checkpoint.epoch, checkpoint.step)
            self.hyperparameters.remember_for_next_worker()
            self.accept(reason)

    def rewind(self, to: int | Snapshot, timeout: float | None) -> None:
        epoch = to.epoch if isinstance(to, Snapshot) else to
        loaded = self.snapshots.origins.get(to) if isinstance(to, Snapshot) else None
        loaded = loaded or self.store.load(epoch)  # now: training goes on until the hold is granted
        with self.barrier.hold("step", timeout):
            if self.barrier.status.state is State.FINISHED and not self.saves_alone:
                raise WrongState(
                    "This sharded run has finished, so the other ranks could not go back too. "
                    f"Load the whole weights of snapshot({epoch}).state_dict() instead."
                )
            if loaded.rewinds != self.store.rewinds:  # another rewind came first
                loaded = self.store.load(epoch)
            loaded.checkpoint.check_fits(self.task)
            self.writer.lock_folder()
            self.store.rewind(loaded)
            self._go_back(loaded.checkpoint)
            self.barrier.announce()

    def drop_diverged(self, steps: int) -> None:
        """Make `last_good` an epoch before the last ``steps``, with weights of a usual size."""
        store, last = self.store, self.last_good
        ends = sorted(store.epoch_ends.values(), key=lambda entry: -entry.step)
        if not (last and ends):
            return
        with suppress(BadInput):  # an older checkpoint may be damaged, or fit no longer
            limit = _BLOWN_UP * max(1.0, _largest(ends[-1].load(), self.task))
            sound_step = self.barrier.status.step - steps
            if last.step <= sound_step and _largest(last, self.task) < limit:
                return
            early = (
                store.load(entry.epoch)
                for entry in ends
                if entry.step <= max(sound_step, ends[-1].step)
            )
            if sound := next((x for x in early if _largest(x.checkpoint, self.task) < limit), None):
                sound.checkpoint.check_fits(self.task)
                store.rewind(sound)
                self._last_good = sound.checkpoint

    def follow_rewind(self, checkpoint: Checkpoint) -> None:
        """Go back to a checkpoint that only rank 0 has kept."""
        entry = Entry(checkpoint.epoch, checkpoint.step, checkpoint.kind, None)
        self.store.rewind(LoadedEntry(entry, checkpoint, self.store.rewinds))
        self._go_back(checkpoint)

    def _go_back(self, checkpoint: Checkpoint) -> None:
        reason = f"the run was rewound to epoch {checkpoint.epoch}"
        if self.cursor:
            self.restore(checkpoint, reason)
            return
        self._last_good, self.progress, self._is_epoch_whole = checkpoint, EpochProgress(), False
        checkpoint.restore_learnt(self.task)
        self.barrier.set_position(checkpoint.epoch, checkpoint.step)
        self.history.mark(
            checkpoint.step, "rewind", "only the weights and the optimizer; the data goes on"
        )
        self.accept(reason)

    def _restore_rng(self, checkpoint: Checkpoint) -> None:
        if ownership.is_alone(self.task.model):
            set_global_rng(checkpoint.rest["rng"])

    def accept(self, change: str) -> None:
        """Take the model as it now is, after a change that was made on purpose."""
        self.accepted_modes = modes_of(self.task.model)
        self.guard.accept(change)
        ownership.renew(self.task.model)
        self.snapshots.publish()


def _largest(checkpoint: Checkpoint, task: Trainable) -> float:
    weights = checkpoint.weights
    trained = (n for n, p in task.model.named_parameters() if p.requires_grad and n in weights)
    return max((weights[n].abs().max().item() for n in trained if weights[n].numel()), default=0.0)
