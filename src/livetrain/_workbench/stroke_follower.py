"""The way from a run folder to a worker, for strokes that a dock paints in another process."""

import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from livetrain._control import BadInput
from livetrain._jobs import RecipeRun, TrainingData
from livetrain._workbench.strokes import IMAGES, LABELS, StrokeStore
from livetrain.recipes import RecipeConfig

_POLL_SECONDS = 0.25
_REPORTED_FAILURE = 20  # earlier ones may only have met a change of which a part shows late

_logger = logging.getLogger("livetrain")


class StrokeFollower:
    """Reads the strokes in a run folder, and again whenever they change. It blocks."""

    def __init__(self, folder: Path, config: RecipeConfig) -> None:
        self._folder, self._store = folder, StrokeStore.load(folder, config.ndim or 2, config)
        self._learnt = self._store.pieces

    @staticmethod
    def suits(config: RecipeConfig) -> bool:
        """Whether a run learns from strokes that are kept in its own folder."""
        return (config.images, config.labels) == (IMAGES, LABELS)

    def in_place_of(self, data: TrainingData) -> TrainingData:
        """Return the examples as the dock has them: in memory, since their files may change."""
        return replace(data, by_file={"": self._store.examples})

    @contextmanager
    def feeding(self, run: RecipeRun) -> Iterator[None]:
        has_ended = threading.Event()
        thread = threading.Thread(
            target=self._follow, args=(run, has_ended), name="livetrain-strokes", daemon=True
        )
        thread.start()
        try:
            yield
        finally:
            has_ended.set()
            thread.join()

    def _follow(self, run: RecipeRun, has_ended: threading.Event) -> None:
        store, failures = self._store, 0
        while not has_ended.wait(_POLL_SECONDS):
            try:
                store.read_changes(self._folder)
                if store.pieces and store.pieces != self._learnt:
                    run.set_examples(store.examples)
                    self._learnt = store.pieces
                failures = 0
            except (BadInput, OSError) as error:
                if (failures := failures + 1) == _REPORTED_FAILURE:
                    _logger.warning("Training goes on with the earlier strokes. %s", error)
