"""The handles of the dock's runs, which know when a run folder is the dock's to write."""

from collections.abc import Sequence
from concurrent.futures import Future
from contextlib import suppress
from pathlib import Path
from time import monotonic
from typing import Any

import livetrain as lt
from livetrain._control import BadInput, RunInUse, State, WrongState, run_into
from livetrain._datasets.examples import Example
from livetrain._handles import RemoteRun
from livetrain._jobs import TAKES_STROKES, RecipeRun
from livetrain._remote import Link, Sighting
from livetrain._workbench.strokes import StrokeStore
from livetrain.recipes import Recipe

IN_USE = (
    "Another window or program has taken over this run. Choose Model > Open a run, to get its "
    "latest state."
)
_LOOK_SECONDS = 1.0
_EAGER_STEPS, _STEPS_APART = 64, 8  # after a stroke, previews do not wait for the epoch's end


class DockHandle(RecipeRun):
    """A worker holds its folder's lock neither after its end, nor while it is only looked at.

    ``is_taken_over`` says that another writer came first, and that this worker was stopped.
    ``has_new_trainer`` says that a process that takes strokes now trains the run.
    """

    def __init__(self, store: StrokeStore | None, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.is_taken_over = self.has_new_trainer = False
        self._link, self._look_at = self.folder and Link(self.folder), 0.0
        self._store, self._has_locked = store, not options.get("defer_lock")
        self._eager_steps = range(0)

    def set_examples(self, examples: Sequence[Example]) -> list[int]:
        new, step = super().set_examples(examples), self.status.step
        self._eager_steps = range(step + _STEPS_APART, step + _EAGER_STEPS)
        return new

    def claim_folder(self) -> None:
        """Raise `RunInUse` unless a write would spare the work of others. Blocks."""
        if not self._has_locked and not self.is_taken_over:
            self._lock()
        if self.is_taken_over or (not self._is_holding and self._has_other_writer()):
            raise RunInUse(IN_USE)

    def refresh(self) -> Future[None]:
        status, eager = self.status, self._eager_steps
        is_stale = status.step >= self.latest_snapshot.step + _STEPS_APART
        if status.state is State.RUNNING and status.step in eager and is_stale:
            return self._executor.submit(self._publish)
        if self._is_holding or monotonic() < self._look_at:
            return run_into(Future(), lambda: None)
        self._look_at = monotonic() + _LOOK_SECONDS
        return self._executor.submit(self._look_for_trainer)

    def resume(self) -> Future[None]:
        def claim_and_resume() -> None:
            self.claim_folder()  # or else the training thread would meet that as a fault
            self.worker.resume()

        return super().resume() if self._has_locked else self._executor.submit(claim_and_resume)

    @property
    def _is_holding(self) -> bool:
        return self._has_locked and self.status.state is not State.FINISHED

    def _publish(self) -> None:
        with suppress(WrongState):  # it has just finished
            self.worker.submit(self.worker.snapshot).result()

    def _look_for_trainer(self) -> None:
        with suppress(BadInput):
            is_trained = self._link and (seen := self._link.look()).listener and seen.is_sure
            self.has_new_trainer = bool(is_trained and _takes_strokes(self.folder))

    def _lock(self) -> None:
        try:
            if self._has_other_writer():
                raise RunInUse(IN_USE)
            self.worker.submit(lambda: None, edit=True).result()  # an edit takes the lock
            self._has_locked = True
        except RunInUse:
            self.is_taken_over = True
            self.worker.stop()
        except WrongState:  # it has finished, and can take no lock
            pass

    def _has_other_writer(self) -> bool:
        if self._store and self.folder and self._store.is_changed_in(self.folder):
            return True
        return bool(self._link and self._link.settle().alive)


class FollowingHandle(RemoteRun):
    """A run that another process trains, or has trained. It can be steered while that lives.

    ``store`` has the strokes that the dock writes into its folder, if it writes any.
    """

    def __init__(self, run: "lt.Run", link: Link, seen: Sighting, recipe: Recipe | None) -> None:
        super().__init__(run, link, seen, recipe.load_model if recipe else None)
        self.store: StrokeStore | None = None
        self._recipe, self._took_strokes = recipe, self.takes_strokes

    @property
    def is_read_only(self) -> bool:
        return self.seen.listener is None

    @property
    def takes_strokes(self) -> bool:
        return not self.is_read_only and self.settings.get(TAKES_STROKES) is True

    @property
    def has_new_trainer(self) -> bool:
        """Whether its process takes strokes, which none did when it was opened."""
        return self.takes_strokes and not self._took_strokes

    def claim_folder(self) -> None:
        """Raise `RunInUse` unless a write would spare the work of others. Blocks."""
        is_closed = self.link.look().alive and not _takes_strokes(self.folder)
        if is_closed or (self.store and self.store.is_changed_in(self.run.path)):
            raise RunInUse(IN_USE)

    def set_examples(self, examples: Sequence[Example]) -> list[int]:
        """Only check them, and return the labels that are new: they go through the folder."""
        if not (self._recipe and (latest := self.latest_snapshot)):
            return []
        return self._recipe.new_labels(self._load(latest), examples)


StrokeTaker = DockHandle | FollowingHandle


def _takes_strokes(folder: Path | None) -> bool:
    settings = lt.load_run(folder, weights=False).settings if folder else {}
    return settings.get(TAKES_STROKES) is True
