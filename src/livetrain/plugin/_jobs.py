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
from livetrain._imaging.regions import whole
from livetrain._imaging.writing import write_labels
from livetrain.plugin._following import Followed
from livetrain.plugin._launch import Launch
from livetrain.plugin._layers import Picture

if TYPE_CHECKING:
    from livetrain.segmentation._export import Format
    from livetrain.segmentation._network import Segmenter
    from livetrain.segmentation._saved import Recipe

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
    from livetrain.segmentation._data import picked
    from livetrain.segmentation._predicting import fitted, segmented

    image = fitted(model, picked(picture.stack, recipe))
    with segmented(model, image, progress=progress) as labels:
        if out is None:
            return labels[whole(labels.shape)].reshape(picture.stack.extent)
        write_labels(out, [(image, labels)])
    return f"Wrote {out}."


def predict_folder(
    images: Path, out: Path, model: "Segmenter", recipe: "Recipe", progress: Progress
) -> str:
    from livetrain.segmentation._applying import predict_files

    files = find_images(images)
    problems, notes = predict_files(model, recipe, files, out, lambda n: progress(n / len(files)))
    summary = f"Wrote {len(files) - len(problems)} label images to {out}."
    if problems:
        raise BadInput("\n".join([f"{summary} {len(problems)} were left out.", *problems[:5]]))
    return " ".join([summary, *notes])


def export(
    kind: "Format", out: Path, model: "Segmenter", recipe: "Recipe", progress: Progress
) -> str:
    from livetrain.segmentation import _export

    _export.export(model, kind, out, out.stem)
    return f"Wrote {out}."


def _model_of(run: Launch | Followed) -> "Segmenter":
    """Return the model that the command line would take: the best if there is validation."""
    from livetrain.segmentation._saved import load_model, model_from

    if isinstance(run, Followed):
        return load_model(run.folder)
    weights = run.worker.snapshot().state_dict()
    model = load_model(run.folder) if run.folder and run.recipe.validation else model_from(weights)
    return model.to(weights["values"].device)
