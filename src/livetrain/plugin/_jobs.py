"""Using a run's model from the dock: predicting a whole layer or a folder, and exporting."""

import threading
from collections.abc import Callable
from concurrent.futures import CancelledError
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from livetrain._control import BadInput, SerialExecutor, at_exit
from livetrain._imaging.pairing import find_images
from livetrain._jobs import TrainedModel
from livetrain.plugin._following import Followed
from livetrain.plugin._launch import Launch
from livetrain.plugin._layers import Picture
from livetrain.recipes import PredictSettings

if TYPE_CHECKING:
    from livetrain.recipes import RecipeConfig as Recipe
    from livetrain.segmentation._networks.segmenter import Segmenter

Progress = Callable[[float], None]
Work = Callable[["Segmenter", "Recipe", Progress], Any]

_exiting = threading.Event()
at_exit(_exiting.set)


@dataclass
class Job:
    """Work with a copy of the model, beside any training. ``outcome`` may be an exception."""

    fraction: float = 0.0
    outcome: Any = None
    is_done: bool = False
    is_cancelled: bool = False

    def start(self, run: Launch | Followed, work: Work) -> None:
        SerialExecutor("livetrain-job").post(partial(self._run, run, work))

    def _run(self, run: Launch | Followed, work: Work) -> None:
        try:
            assert run.recipe
            self.outcome = work(_model_of(run), run.recipe, self._progress)
        except CancelledError:
            self.outcome = "Cancelled."
        except Exception as error:
            self.outcome = error
        self.is_done = True

    def _progress(self, fraction: float) -> None:
        self.fraction = fraction
        if self.is_cancelled or _exiting.is_set():
            raise CancelledError


def predict_layer(
    picture: Picture, out: Path | None, model: "Segmenter", recipe: "Recipe", progress: Progress
) -> Any:
    """Return the labels of all of an image, or write them to a file."""
    trained = TrainedModel(recipe, model)
    if out is None:
        return trained.predict(picture.stack, PredictSettings(progress=progress))
    trained.predict_to_file([picture.stack], out, progress)
    return f"Wrote {out}."


def predict_folder(
    images: Path, out: Path, model: "Segmenter", recipe: "Recipe", progress: Progress
) -> str:

    files = find_images(images)
    problems, notes = TrainedModel(recipe, model).predict_files(
        files, out, lambda n: progress(n / len(files))
    )
    summary = f"Wrote {len(files) - len(problems)} label images to {out}."
    if problems:
        raise BadInput("\n".join([f"{summary} {len(problems)} were left out.", *problems[:5]]))
    return " ".join([summary, *notes])


def export(kind: str, out: Path, model: "Segmenter", recipe: "Recipe", progress: Progress) -> str:
    return TrainedModel(recipe, model).export(kind, out, out.stem)


def _model_of(run: Launch | Followed) -> "Segmenter":
    """Return the model that the command line would take: the best if there is validation."""
    from livetrain.segmentation import load_model

    if isinstance(run, Followed):
        return load_model(run.folder)
    weights = run.worker.snapshot().state_dict()
    model = (
        load_model(run.folder)
        if run.folder and run.recipe.validation
        else run.recipe.recipe.load_model(weights)
    )
    return model.to(weights["values"].device)
