"""The user's code between two steps: what it has changed, and whether it has said so."""

from collections.abc import Iterator
from contextlib import contextmanager

from livetrain._control import BadInput, State
from livetrain._engine.checkpoints.checkpoint import load_weights, modes_of, set_modes
from livetrain._engine.snapshots.snapshot import Snapshot
from livetrain._engine.state.model_state import ModelState
from livetrain._integrity import (
    Weights,
    differing,
    is_finite,
    listing,
    sample_weights,
    versions_of,
    weights_of,
)


class UserAccess:
    """Keeps an edit, and reports any other change.

    Any thread may call `current_snapshot`. All else is for the thread that owns the model.
    """

    def __init__(self, state: ModelState) -> None:
        self._state, self._snapshots = state, state.snapshots
        self._task, self._barrier, self._guard = state.task, state.barrier, state.guard
        self._users = self._editors = 0
        self._is_edited = self._is_quick = False

    def current_snapshot(self) -> Snapshot:
        """Return the latest. A submitted function that asks for it gets one of this very step."""
        if self._is_quick and self._barrier.is_trainer_here:
            self._snapshots.publish_if_stale()
        return self._snapshots.latest

    def before_pause(self) -> None:
        self._guard.release_model()
        self._snapshots.publish_if_stale()

    def run_jobs(self, *, last: bool = False) -> None:
        for job in self._barrier.take_jobs(last=last):
            self._guard.release_model()
            job()

    @contextmanager
    def using(self, *, edit: bool) -> Iterator[None]:
        """Wrap the user's work with the model. The latest snapshot must be up to date."""
        state = self._state
        if edit:
            state.writer.lock_folder()
        if not self._users or (edit and not self._editors):
            self.check_unchanged()
        modes, accepted = modes_of(self._task.model), state.accepted_modes
        self._users, self._editors = self._users + 1, self._editors + edit
        try:
            yield
        finally:
            self._users, self._editors = self._users - 1, self._editors - edit
            if edit:
                self._is_edited |= bool(self._snapshots.changed())
                state.accept("the model was edited")
                self._keep_edit()
            else:
                is_newer = state.accepted_modes is not accepted  # by an edit or a rewind inside
                set_modes(self._task.model, state.accepted_modes if is_newer else modes)
                if not self._users:
                    self.check_unchanged()

    @contextmanager
    def using_quickly(self) -> Iterator[None]:
        """Like `using` with no edit, but it takes a snapshot only after a change."""
        model = self._task.model
        modes, sample, versions = modes_of(model), sample_weights(model), versions_of(model)
        self._is_quick = True
        try:
            yield
        finally:
            self._is_quick = False
            set_modes(model, modes)
            written = {name for name, _ in versions_of(model).items() - versions.items()}
            self._report(sorted(written.union(differing(sample, sample_weights(model)))))

    def check_unchanged(self) -> None:
        """Report changes since the latest snapshot, which no edit has declared."""
        if self._is_live():
            self._report(self._snapshots.changed())

    def take_edit(self) -> bool:
        """Return whether anything but training has changed the weights since the last call."""
        is_edited, self._is_edited = self._is_edited, False
        return is_edited

    def load_edit(self, weights: Weights, source: str) -> None:
        """Take over the weights that an edit has made on another rank."""
        self._task.buffers.make_writable()
        live = weights_of(self._task.model)
        shapes = ({(name, t.shape) for name, t in side.items()} for side in (live, weights))
        if names := sorted({name for name, _ in set.symmetric_difference(*shapes)}):
            raise BadInput(
                f"An edit on {source} has added, removed or resized {listing(names)}. Stop the "
                "run, change the layers on every rank, and continue with a new worker."
            )
        load_weights(live, weights)
        self._state.accept(f"the model was edited on {source}")

    def _report(self, changed: list[str]) -> None:
        self._guard.check_unchanged(changed)
        if changed:
            self._is_edited = True
            self._snapshots.publish()

    def _keep_edit(self) -> None:
        if not (self._is_live() and (last := self._state.last_good)):
            return
        before, now = last.weights, self._snapshots.latest.weights
        if any(not is_finite(now[n]) and (n not in before or is_finite(before[n])) for n in now):
            return  # the edit itself is the fault to come back from
        if last.mismatches(self._task):
            self._state.save_checkpoint()  # the old state no longer fits the task
        else:
            self._state.update_checkpoint()

    def _is_live(self) -> bool:
        return self._state.has_begun and self._barrier.status.state is not State.FINISHED
