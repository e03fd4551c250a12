"""A run that the dock trains."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from livetrain._control import BadInput, State
from livetrain._imaging.examples import Example
from livetrain._jobs import RecipeRun
from livetrain.plugin._layers import Held
from livetrain.plugin._reopening import FileImage, SavedPair
from livetrain.plugin._strokes import Place, Strokes

if TYPE_CHECKING:
    from livetrain import TrainingWorker
    from livetrain.recipes import RecipeConfig as Recipe

Layers = Sequence[SavedPair | FileImage]


@dataclass
class Launch:
    """A worker that is ready to start.

    Attributes
    ----------
    strokes : Strokes or None
        None if it trains on files.
    layers : sequence
        What the viewer should show for it, where the run did not come from the viewer.
    """

    handle: RecipeRun
    recipe: "Recipe"
    folder: Path | None
    strokes: Strokes | None
    layers: Layers = ()
    news: list[Exception | str] = field(default_factory=list)
    is_retired: bool = False
    _trained_on: dict[Place, Example] | None = None

    @property
    def worker(self) -> "TrainingWorker":
        return self.handle.worker

    @property
    def is_live(self) -> bool:
        return self.worker.status.state is not State.FINISHED

    def take_strokes(
        self, layers: Sequence[Held], tell: Callable[[str], None], *, again: bool
    ) -> None:
        """Hand the worker what has changed in the layers, and save it; ``again`` in any case."""
        assert self.strokes
        before, worker = self.strokes.pieces, self.worker
        if (changed := self.strokes.read(layers)) and not self.is_live and self._trained_on is None:
            self._trained_on = before
            self._save(self.strokes.set_aside)
        try:
            if (changed or again) and self.is_live:
                if new := self.handle.set_examples(self.strokes.examples):
                    tell(f"Now also learning label {', '.join(map(str, new))}.")
                if changed:
                    worker.history.mark(worker.status.step, "strokes")
        finally:
            self._save(self.strokes.save)
        self.strokes.check_placed()

    def retire(self) -> None:
        """Give a finished run its own strokes back: what was painted since is a new run's."""
        self.is_retired = True
        if self.strokes and self._trained_on is not None:
            self.strokes.pieces = self._trained_on
            self._save(self.strokes.save)

    def _save(self, write: Callable[[Path], None]) -> None:
        try:
            if self.folder:
                write(self.folder)
        except OSError as error:
            raise BadInput(
                f"The strokes could not be saved: {error}. Free some space, or save the Labels "
                "layer elsewhere with File > Save Selected Layers."
            ) from error
