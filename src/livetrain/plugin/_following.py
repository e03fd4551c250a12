"""Looking on at a run that the dock cannot train: another process's, or another program's."""

import time
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from livetrain._control import BadInput
from livetrain.plugin._launch import Layers
from livetrain.plugin._models import Loaded
from livetrain.plugin._reopening import FileImage
from livetrain.plugin._starting import saved_pairs, saved_strokes

if TYPE_CHECKING:
    from livetrain import Run
    from livetrain.recipes import RecipeConfig as Recipe

_LEAST_INTERVAL = 1.0
_REST = 10  # times the length of a read: a long history on a network disk takes a while


@dataclass
class Followed:
    """A run folder as it was last read. It is never locked or written.

    Attributes
    ----------
    obstacle : str or None
        Why it cannot be trained here, other than that another process is writing it.
    recipe, model
        None if the run is not of the built-in recipe.
    """

    run: "Run"
    obstacle: str | None
    is_written: bool = False
    recipe: "Recipe | None" = None
    model: Loaded | None = None
    layers: Layers = ()
    due_at: float = field(default=0.0, repr=False)

    @property
    def folder(self) -> Path:
        return self.run.path

    @property
    def reason(self) -> str:
        if self.is_written:
            return "Another process is training this run."
        return self.obstacle or "The other process has ended. Continue trains the run here."

    def refresh(self) -> None:
        """Read the folder again. Blocks."""
        from livetrain import load_run
        from livetrain._runs.lock import is_locked

        began = time.monotonic()
        try:
            self.is_written, run = is_locked(self.folder), load_run(self.folder)
            if (run.epoch, run.step, run.findings) != (
                self.run.epoch,
                self.run.step,
                self.run.findings,
            ):
                self.run = run
            if self.recipe and run.step and (self.model is None or self.model.step != run.step):
                self.model = self.model_at(None)
        finally:
            now = time.monotonic()
            self.due_at = now + max(_LEAST_INTERVAL, _REST * (now - began))

    def model_at(self, epoch: int | None) -> Loaded:
        """Read the weights of a kept epoch, or the latest. Blocks."""
        assert self.recipe
        saved = self.run.snapshot("latest" if epoch is None else epoch)
        return Loaded(self.recipe.recipe.load_model(saved.state_dict()), saved.epoch, saved.step)


def follow(run: "Run", obstacle: str | None) -> Followed:
    """Start to follow a run, with whatever of its images can be reached from here. Blocks."""
    from livetrain._imaging.opening import open_images
    from livetrain._imaging.pairing import pair
    from livetrain.recipes import RecipeConfig as Recipe

    followed = Followed(run, obstacle)
    with suppress(BadInput):
        recipe = followed.recipe = Recipe.of(run)
        if strokes := saved_strokes(run, recipe):
            followed.layers = saved_pairs(run, strokes)
        else:
            (file, _), *_ = pair(run.path / recipe.images, run.path / recipe.labels).matched
            image, *_ = open_images(file, recipe.hints(recipe.axes))
            followed.layers = [FileImage.of(image)]
    followed.refresh()
    return followed
