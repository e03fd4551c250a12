"""The way from the user's strokes to the worker and to the run folder."""

import logging
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import suppress
from pathlib import Path

from livetrain._control import BadInput, RunInUse, State, run_into
from livetrain._workbench.draft import SAVE_BY_HAND, Draft
from livetrain._workbench.handle import StrokeTaker
from livetrain._workbench.layers import Captured, Pair
from livetrain._workbench.strokes import StrokeStore

_logger = logging.getLogger("livetrain")
_MAX_REST = 0.5  # seconds between two looks at the layers: strokes are to be saved within two
_RETRY_SECONDS = 1.0
_REPAIR, _REOPEN = "Make the run folder usable again", "Open the run again"


class StrokeFeed:
    """Looks at a run's layers after each change, and again and again while that fails.

    What the run folder cannot take goes to the layers' drafts. ``save_problem`` then says so.
    ``is_set_aside`` says that the folder has a copy of the strokes that this run ended with.
    """

    def __init__(self, run: StrokeTaker, store: StrokeStore) -> None:
        self.store = store
        self.has_changes = True  # there may be some from while the run was getting ready
        self.save_problem = ""
        self._run = run
        self._learnt = store.pieces
        self.is_set_aside = False
        self.replaces_strokes = False  # those in the folder, which an earlier training has used
        self._due_at = 0.0

    @property
    def is_due(self) -> bool:
        """Also now and then with no change, because the folder may have been moved or deleted."""
        return time.monotonic() >= self._due_at + (0 if self.has_changes else _RETRY_SECONDS)

    def sender(self, pairs: Sequence[Pair], drafts: Sequence[Draft]) -> Callable[[], list[str]]:
        """Return a blocking call that passes on what the layers hold, and returns any notes."""
        began, had_changes, self.has_changes = time.monotonic(), self.has_changes, False
        captured = run_into(Future[list[Captured]](), lambda: [pair.capture() for pair in pairs])

        def send() -> list[str]:
            folder, notes = self._run.folder, []
            try:
                is_lost = folder and not self.store.is_saved_in(folder)
                if had_changes or is_lost or self.save_problem or any(x.file for x in drafts):
                    notes = self._take(captured.result(), drafts)
            except Exception as error:
                self.has_changes, self._due_at = True, time.monotonic() + _RETRY_SECONDS
                self._save_drafts(drafts, error)
                raise
            self._due_at = (now := time.monotonic()) + min(2 * (now - began), _MAX_REST)
            return notes

        return send

    def undo_late_strokes(self) -> None:
        """Save only the strokes that the run was trained on, once the others are a new run's."""
        if self.is_set_aside:
            self.store.pieces = self._learnt
            with suppress(_NotSaved):  # its as-trained folder has them
                self._write(self.store.save)

    def _take(self, captured: Sequence[Captured], drafts: Sequence[Draft]) -> list[str]:
        run, store, new = self._run, self.store, []
        is_finished = run.status.state is State.FINISHED
        store.read(captured)
        self.is_set_aside &= is_finished  # another process may train the run further
        if is_finished and store.pieces != self._learnt and not self.is_set_aside:
            self._write(store.set_aside)
            self.is_set_aside = True
        elif self.replaces_strokes:
            self._write(store.set_aside)
        self.replaces_strokes = False
        try:
            if not is_finished and store.pieces != self._learnt:
                new, self._learnt = run.set_examples(store.examples), store.pieces
        finally:
            if run.folder and not store.is_up_to_date_in(run.folder):
                self._write(store.save)
            self.save_problem = ""
            for number, draft in enumerate(drafts):
                with suppress(BadInput):  # the run is about to get the newer strokes too
                    draft.note_saved(store.labels_of(number))
        if store.has_unusable:
            raise BadInput(
                "Some strokes are outside the parts of the image that the run has kept, and are "
                "not used. Press Stop, open the image and choose it, then press Train."
            )
        return [f"Now also learning label {', '.join(map(str, new))}."] if new else []

    def _write(self, write: Callable[[Path], None]) -> None:
        try:
            if self._run.folder:
                self._run.claim_folder()
                write(self._run.folder)
        except RunInUse as error:
            raise _NotSaved("another window or program has taken it over", _REOPEN) from error
        except BadInput as error:  # not even its lock can be written
            raise _NotSaved(str(error.__cause__ or error).rstrip(".")) from error
        except OSError as error:
            raise _NotSaved(error.strerror or str(error)) from error

    def _save_drafts(self, drafts: Sequence[Draft], error: Exception) -> None:
        """Keep what a failure has left unsaved. If it is the folder's, raise where that went."""
        is_folder_error, is_kept = isinstance(error, _NotSaved), True
        for draft in drafts:
            draft.in_run = None if is_folder_error else draft.in_run
            with suppress(Exception):  # the draft has logged it
                draft.save()
            is_kept &= not draft.has_failed
        if not isinstance(error, _NotSaved):
            return
        text = f"The strokes could not be saved in {self._run.folder}: {error}. "
        if is_kept and (files := [str(draft.file) for draft in drafts if draft.file]):
            text += (
                f"They are kept in {', '.join(files)} instead. {error.remedy}, or choose "
                "Model > Start over to start a new run on them."
            )
        else:
            text += SAVE_BY_HAND
        if text != self.save_problem:  # after closing, the log is all that the user sees
            _logger.warning("%s", text)
        self.save_problem = text
        raise BadInput(text) from error


class _NotSaved(Exception):
    """The run folder has refused a write."""

    def __init__(self, cause: str, remedy: str = _REPAIR) -> None:
        super().__init__(cause)
        self.remedy = remedy
