"""The keeper of the live model: its snapshots, its checkpoints, and visits to it."""

from collections import OrderedDict
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from itertools import count
from typing import Any

from livetrain._control import BadInput, Barrier, State
from livetrain._engine import ownership
from livetrain._engine.checkpoint import Checkpoint, Modes, load_weights, modes_of, set_modes
from livetrain._engine.recycling import Recycler
from livetrain._engine.replica import Blueprint, Factory, ReplicaSource
from livetrain._engine.shelf import Kept, Shelf
from livetrain._engine.snapshot import Snapshot
from livetrain._engine.stateful import set_global_rng
from livetrain._engine.task import Task
from livetrain._integrity import NoGuard, Weights, differing, is_finite, listing, weights_of
from livetrain._runs import Score

Gather = Callable[[Mapping[str, Any]], list[Any]]
"""Takes this rank's own part of a checkpoint, and on rank 0 returns those of the others."""


class Keeper:
    """Publishes snapshots, and accounts for what happens to the model between steps.

    Any thread may read `latest` and call `snapshot_of`. All else is for the thread that owns
    the model at the time: the training thread, or the one that has a hold.

    Parameters
    ----------
    on_shelf_change : callable
        Called after each change to the shelf.

    Attributes
    ----------
    is_edited : bool
        Set when something other than training changes the weights.
    """

    def __init__(
        self,
        task: Task,
        barrier: Barrier,
        guard: NoGuard,
        shelf: Shelf,
        on_shelf_change: Callable[[], None],
    ) -> None:
        self._task = task
        self._barrier = barrier
        self._guard = guard
        self._shelf = shelf
        self._on_shelf_change = on_shelf_change
        self._ids = count()
        self._recycler = Recycler()
        self._source: ReplicaSource = (
            Factory(task.replica, task.model) if task.replica else Blueprint(task.model)
        )
        self._editors = 0
        self._modes_to_restore: list[Modes] = []
        self._has_begun = False
        self.is_edited = False
        self.last_good: Checkpoint | None = None
        self.latest = self.take_snapshot(0, 0)

    def take_snapshot(self, epoch: int, step: int) -> Snapshot:
        model = self._task.model
        self._source = self._source.update(model)
        return Snapshot._take(model, self._source, self._recycler, next(self._ids), epoch, step)

    def snapshot_of(self, checkpoint: Checkpoint) -> Snapshot:
        """Return a checkpoint's weights as a snapshot, on the model's devices. Any thread."""
        latest = self.latest
        weights = {
            name: weight.to(latest._weights.get(name, weight).device)
            for name, weight in checkpoint.weights.items()
        }
        return replace(
            latest,
            id=next(self._ids),
            epoch=checkpoint.epoch,
            step=checkpoint.step,
            _weights=weights,
            _entries=OrderedDict(checkpoint.entries),
        )

    def publish(self) -> None:
        self.latest = self.take_snapshot(*self._barrier.position())

    def publish_if_stale(self) -> None:
        if self.latest.step != self._barrier.status.step:
            self.publish()

    def begin(self) -> None:
        """Take the model as it is before the first step."""
        self._guard.accept("")
        if self._changed():
            self.publish()
        if self.last_good:  # resumed; whatever has drawn from the RNGs since must not count
            self._restore_rng(self.last_good)
        self._has_begun = True
        self.mark_good()

    def mark_good(self, score: Score | None = None, gather: Gather | None = None) -> None:
        """Make the latest snapshot a checkpoint, and the place to return to after a fault."""
        before, taken = self.last_good, Checkpoint.take(self._task, self.latest)
        if gather:
            taken = taken.with_ranks(gather(taken.own_part(self._task.model)))
        elif before:
            taken = taken.with_ranks(before.rest.get("ranks", []))
        self.last_good = taken
        replaces = before and before.epoch == self.latest.epoch and self._shelf.entries
        if before and replaces and before.has_weights(self.latest._weights):
            score = self._shelf.entries[-1].score  # the same weights keep their rating
        if not self.latest._is_lazy:  # there is no way back to having no weights
            self._shelf.add(self.last_good, score)
            self._on_shelf_change()

    def amend_last_good(self, gather: Gather | None = None) -> None:
        """Keep a deliberate change through a later fault, if no step has run since the epoch."""
        if self.last_good and self.last_good.step == self._barrier.status.step:
            self.mark_good(gather=gather)

    def go_to(self, checkpoint: Checkpoint, reason: str) -> None:
        """Put the task back to the shelf's last entry."""
        self.last_good = checkpoint
        try:
            checkpoint.restore(self._task)
            if self._has_begun:
                self._restore_rng(checkpoint)
        finally:
            self._barrier.set_position(checkpoint.epoch, checkpoint.step)
            self._accept(reason)

    def rewind(self, kept: Kept, checkpoint: Checkpoint) -> None:
        checkpoint.check_fits(self._task)
        self._shelf.cut_to(kept, checkpoint)
        self.go_to(checkpoint, f"the run was rewound to epoch {kept.epoch}")
        self._on_shelf_change()

    def adopt(self, weights: Weights, source: str) -> None:
        """Take over the weights that an edit has made elsewhere."""
        live = weights_of(self._task.model)
        shapes = ({(name, t.shape) for name, t in side.items()} for side in (live, weights))
        if odd := sorted({name for name, _ in set.symmetric_difference(*shapes)}):
            raise BadInput(
                f"An edit on {source} has added, removed or resized {listing(odd)}. Stop the "
                "run, change the layers on every rank, and train on with a new worker."
            )
        load_weights(live, weights)
        self._accept(f"the model was edited on {source}")

    def check_untouched(self) -> None:
        """Report changes since the latest snapshot, which no edit has declared."""
        if self._is_live():
            changed = self._changed()
            self._guard.check_untouched(changed)
            if changed:
                self.is_edited = True
                self.publish()

    @contextmanager
    def visit(self, *, edit: bool) -> Iterator[None]:
        """Span the user's access to the model. The latest snapshot must be current."""
        model = self._task.model
        outermost = not self._modes_to_restore
        if outermost or (edit and not self._editors):
            self.check_untouched()
        self._modes_to_restore.append(modes_of(model))
        self._editors += edit
        try:
            yield
        finally:
            self._editors -= edit
            modes = self._modes_to_restore.pop()
            if edit:
                self.is_edited |= bool(self._changed())
                self._accept("the model was edited")
                self._keep_edit()
            else:
                set_modes(model, modes)
                if outermost:
                    self.check_untouched()

    def _accept(self, change: str) -> None:
        self._modes_to_restore[:] = [modes_of(self._task.model)] * len(self._modes_to_restore)
        self._guard.accept(change)
        ownership.renew(self._task.model)
        self.publish()

    def _keep_edit(self) -> None:
        if not self._is_live() or not self.last_good:
            return
        before, now = self.last_good.weights, self.latest._weights
        if any(not is_finite(now[n]) and (n not in before or is_finite(before[n])) for n in now):
            return  # the edit itself is the fault to come back from
        if self.last_good.misfits(self._task):
            self.mark_good()  # the old state no longer fits the task
        else:
            self.amend_last_good()

    def _is_live(self) -> bool:
        return self._has_begun and self._barrier.status.state is not State.FINISHED

    def _restore_rng(self, checkpoint: Checkpoint) -> None:
        if ownership.is_alone(self._task.model):
            set_global_rng(checkpoint.rest["rng"])

    def _changed(self) -> list[str]:
        return differing(self.latest._weights, weights_of(self._task.model))
