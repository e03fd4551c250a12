"""The keeper of the live model: its snapshots, its last good epoch, and visits to it."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count

from livetrain._control import Barrier, State
from livetrain._engine import ownership
from livetrain._engine.checkpoint import Checkpoint, Modes, modes_of, set_modes
from livetrain._engine.replica import Blueprint, Factory, ReplicaSource
from livetrain._engine.snapshot import Snapshot
from livetrain._engine.task import Task
from livetrain._integrity import NoGuard, differing, is_finite, weights_of


class Keeper:
    """Publishes snapshots, and accounts for what happens to the model between steps.

    Any thread may read `latest`. All else is for the thread that owns the model at the
    time: the training thread, or the one that has a hold.
    """

    def __init__(self, task: Task, barrier: Barrier, guard: NoGuard) -> None:
        self._task = task
        self._barrier = barrier
        self._guard = guard
        self._ids = count()
        self._source: ReplicaSource = (
            Factory(task.replica, task.model) if task.replica else Blueprint(task.model)
        )
        self._editors = 0
        self._modes_to_restore: list[Modes] = []
        self.last_good: Checkpoint | None = None
        self.latest = self.take_snapshot(0, 0)

    def take_snapshot(self, epoch: int, step: int) -> Snapshot:
        model = self._task.model
        self._source = self._source.update(model)
        return Snapshot._take(model, self._source, next(self._ids), epoch, step)

    def publish(self) -> None:
        status = self._barrier.status
        self.latest = self.take_snapshot(status.epoch, status.step)

    def publish_if_stale(self) -> None:
        if self.latest.step != self._barrier.status.step:
            self.publish()

    def publish_if_changed(self) -> None:
        if self.latest.step != self._barrier.status.step or self._changed():
            self.publish()

    def mark_good(self) -> None:
        """Make the latest snapshot the place to return to after a fault."""
        self.last_good = Checkpoint.take(self._task, self.latest)

    def amend_last_good(self) -> None:
        """Keep a deliberate change through a later fault, if no step has run since the epoch."""
        if self.last_good and self.last_good.snapshot.step == self._barrier.status.step:
            self.mark_good()

    def roll_back(self, *, rng: bool) -> None:
        assert self.last_good
        good = self.last_good.snapshot
        self._barrier.set_position(good.epoch, good.step)
        try:
            self.last_good.restore(self._task, rng=rng)
        finally:
            self._guard.accept("the run went back to its last good epoch")
            self.publish()

    def check_untouched(self) -> None:
        """Report changes since the latest snapshot, which no edit has declared."""
        if self._barrier.status.state in (State.IDLE, State.FINISHED) or not self.last_good:
            return
        changed = self._changed()
        self._guard.check_untouched(changed)
        if changed:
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
                self._accept_edit()
            else:
                set_modes(model, modes)
                if outermost:
                    self.check_untouched()

    def _accept_edit(self) -> None:
        self._modes_to_restore[:] = [modes_of(self._task.model)] * len(self._modes_to_restore)
        self._guard.accept("the model was edited")
        ownership.renew(self._task.model)
        self.publish()
        if not self.last_good or self._barrier.status.state is State.FINISHED:
            return
        before, now = self.last_good.snapshot._weights, self.latest._weights
        if any(not is_finite(now[n]) and (n not in before or is_finite(before[n])) for n in now):
            return  # the edit itself is the fault to come back from
        if {n: t.shape for n, t in before.items()} != {n: t.shape for n, t in now.items()}:
            self.mark_good()  # the old state no longer fits the model
        else:
            self.amend_last_good()

    def _changed(self) -> list[str]:
        return differing(self.latest._weights, weights_of(self._task.model))
