"""The way from the user's strokes to the worker and to the run folder."""

import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from pathlib import Path

from livetrain._control import BadInput, SerialExecutor, State, run_into
from livetrain._jobs import RecipeRun
from livetrain._workbench.layers import Pair
from livetrain._workbench.strokes import Captured, StrokeStore

_MAX_REST = 0.5  # seconds between two looks at the layers: strokes are to be saved within two
_RETRY_SECONDS = 1.0


class StrokeFeed:
    """Looks at a run's layers after each change, and again and again while that fails."""

    def __init__(self, run: RecipeRun, store: StrokeStore) -> None:
        self.store = store
        self.has_changes = True  # there may be some from while the run was getting ready
        self.due_at = 0.0
        self._run = run
        self._learnt = store.pieces
        self._is_set_aside = False

    def send(self, pairs: Sequence[Pair], executor: SerialExecutor) -> Future[list[str]]:
        """Pass on what the layers hold now. The result is notes for the user. Never blocks."""
        began, self.has_changes = time.monotonic(), False
        captured = run_into(Future[list[Captured]](), lambda: [pair.capture() for pair in pairs])

        def take() -> list[str]:
            try:
                notes = self._take(captured.result())
            except Exception:
                self.has_changes, self.due_at = True, time.monotonic() + _RETRY_SECONDS
                raise
            self.due_at = (now := time.monotonic()) + min(2 * (now - began), _MAX_REST)
            return notes

        return executor.submit(take)

    def undo_late_strokes(self) -> None:
        """Save only the strokes that the run was trained on, once the others are a new run's."""
        if self._is_set_aside:
            self.store.pieces = self._learnt
            self._write(self.store.save)

    def _take(self, captured: Sequence[Captured]) -> list[str]:
        run, store, new = self._run, self.store, []
        is_finished = run.status.state is State.FINISHED
        if store.read(captured) and is_finished and not self._is_set_aside:
            self._is_set_aside = True
            self._write(store.set_aside)
        try:
            if not is_finished and store.pieces != self._learnt:
                new, self._learnt = run.set_examples(store.examples), store.pieces
                run.history.mark(run.status.step, "strokes")
        finally:
            self._write(store.save)
        if store.has_unusable:
            raise BadInput(
                "Some strokes are outside the parts of the image that the run has kept, and are "
                "not used. Press Stop, open the image and choose it, then press Continue."
            )
        return [f"Now also learning label {', '.join(map(str, new))}."] if new else []

    def _write(self, write: Callable[[Path], None]) -> None:
        try:
            if self._run.folder:
                write(self._run.folder)
        except OSError as error:
            raise BadInput(
                f"The strokes could not be saved: {error}. Free some space, or save the Labels "
                "layer elsewhere with File > Save Selected Layers."
            ) from error
