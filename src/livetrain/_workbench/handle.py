"""The handle of the dock's worker, which knows when the run folder is the dock's to write."""

from concurrent.futures import Future
from contextlib import suppress
from typing import Any

import livetrain as lt
from livetrain._control import BadInput, RunInUse, State, WrongState
from livetrain._jobs import RecipeRun
from livetrain._workbench.strokes import StrokeStore

IN_USE = (
    "Another window or program has taken over this run. Choose Model > Open a run, to get its "
    "latest state."
)


class DockHandle(RecipeRun):
    """A worker holds its folder's lock neither after its end, nor while it is only looked at.

    ``is_taken_over`` says that another writer came first, and that this worker was stopped.
    """

    def __init__(self, store: StrokeStore | None, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.is_taken_over = False
        self._store, self._has_locked = store, not options.get("defer_lock")

    def claim_folder(self) -> None:
        """Raise `RunInUse` unless a write would spare the work of others. Blocks."""
        if not self._has_locked and not self.is_taken_over:
            self._lock()
        is_holding = self._has_locked and self.status.state is not State.FINISHED
        if self.is_taken_over or (not is_holding and self._has_other_writer()):
            raise RunInUse(IN_USE)

    def resume(self) -> Future[None]:
        def claim_and_resume() -> None:
            self.claim_folder()  # or else the training thread would meet that as a fault
            self.worker.resume()

        return super().resume() if self._has_locked else self._executor.submit(claim_and_resume)

    def _lock(self) -> None:
        try:
            if self._has_other_strokes():
                raise RunInUse(IN_USE)
            self.worker.submit(lambda: None, edit=True).result()  # an edit takes the lock
            self._has_locked = True
        except RunInUse:
            self.is_taken_over = True
            self.worker.stop()
        except WrongState:  # it has finished, and can take no lock
            pass

    def _has_other_strokes(self) -> bool:
        return bool(self._store and self.folder and self._store.is_changed_in(self.folder))

    def _has_other_writer(self) -> bool:
        with suppress(BadInput):  # saving says what is wrong with the folder
            return self._has_other_strokes() or bool(self.folder and lt.load_run(self.folder).alive)
        return False
