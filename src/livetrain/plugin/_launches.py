"""Building the dock's worker: for a new run, a finished one, or one from the disk.

These functions block, and import torch only once the input has proved usable.
"""

import re
import threading
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import datetime
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Any

import platformdirs

from livetrain._control import BadInput, State
from livetrain._imaging import Example, classes_of, pair, read_example
from livetrain.plugin._planes import Planes
from livetrain.plugin._reopening import Reopened
from livetrain.plugin._strokes import IMAGES, LABELS, Strokes

if TYPE_CHECKING:
    from livetrain import Run, TrainingWorker
    from livetrain.segmentation._saved import Recipe

Pair = tuple[Planes, Planes]
News = Exception | Reopened | str


@dataclass
class Launch:
    """A worker that is ready to start. ``strokes`` is None if its labels are not the dock's."""

    worker: "TrainingWorker"
    folder: Path | None
    strokes: Strokes | None
    news: list[News] = field(default_factory=list)

    @property
    def is_live(self) -> bool:
        return self.worker.status.state is not State.FINISHED


def runs_folder() -> Path:
    """Return where the dock keeps its runs: in the user's data directory."""
    return platformdirs.user_data_path("livetrain", appauthor=False) / "runs"


def new_run(
    layers: Pair, description: Mapping[str, Any], sparse: bool, epochs: int | None
) -> Launch:
    strokes, news = Strokes(), list[News]()
    strokes.read(*layers)
    classes_of(strokes.examples, sparse=sparse)
    folder: Path | None
    try:
        folder = _new_folder(layers[0].name)
        strokes.save(folder)
    except OSError as error:
        folder = None
        news.append(BadInput(f"This run is not being saved: {error}."))

    from livetrain.segmentation._saved import Recipe

    recipe = Recipe(sparse=sparse, images=IMAGES, labels=LABELS)
    worker = _open(recipe, strokes.examples, folder, epochs, settings={"dock": description})
    return Launch(worker, folder, strokes, news)


def continued_run(folder: Path, strokes: Strokes | None, epochs: int | None) -> Launch:
    """Train a finished run for ``epochs`` more."""
    run, recipe = _load(folder)
    examples = strokes.examples if strokes else _read_examples(folder, recipe)
    total = epochs and run.epoch + epochs
    return Launch(_open(recipe, examples, folder, total, resumed=run), folder, strokes)


def reopened_run(folder: Path) -> Launch:
    """Bring a run back, to park before its next step."""
    run, recipe = _load(folder)
    description = run.settings.get("dock")
    strokes = Strokes.load(folder) if description else None
    examples = strokes.examples if strokes else _read_examples(folder, recipe)
    reopened = Reopened(dict(strokes.planes) if strokes else {(): examples[0]}, description)
    planned = run.settings["epochs"]
    epochs = planned if planned and planned > run.epoch else None
    worker = _open(recipe, examples, folder, epochs, resumed=run)
    worker.request_pause()
    return Launch(worker, folder, strokes, [reopened])


def save_strokes(strokes: Strokes, folder: Path | None) -> None:
    try:
        if folder:
            strokes.save(folder)
    except OSError as error:
        raise BadInput(
            f"The strokes could not be saved: {error}. Free some space, or save the Labels layer "
            "elsewhere with File > Save Selected Layers."
        ) from error


def _load(folder: Path) -> tuple["Run", "Recipe"]:
    from livetrain import load_run
    from livetrain.segmentation._saved import Recipe

    run = load_run(folder)
    return run, replace(Recipe.of(run), seconds=None)


def _read_examples(folder: Path, recipe: "Recipe") -> list[Example]:
    pairs = pair(folder / recipe.images, folder / recipe.labels)
    return [read_example(*files) for files in pairs.matched]


def _open(
    recipe: "Recipe", examples: list[Example], folder: Path | None, epochs: int | None, **more: Any
) -> "TrainingWorker":
    import torch

    from livetrain.segmentation._training import MOST_THREADS, open_worker

    # torch's threads spin while the window has their core, so one core is left to it.
    threads = min(max(1, torch.get_num_threads() - 1), MOST_THREADS)
    recipe = replace(recipe, threads=threads)
    worker = open_worker(recipe, examples, folder, epochs=epochs, on_fault="pause", **more)
    worker.submit(lambda: _use_threads_here(threads))
    return worker


def _use_threads_here(threads: int) -> None:
    import torch

    default = torch.get_num_threads()
    torch.set_num_threads(threads)
    # That also set the default for later threads, which belong to other plugins: set it back.
    reset = threading.Thread(target=torch.set_num_threads, args=(default,))
    reset.start()
    reset.join()


def _new_folder(name: str) -> Path:
    stem = f"{datetime.now():%Y-%m-%d_%H%M%S}_" + re.sub(r"[^\w-]+", "_", name)[:40]
    runs_folder().mkdir(parents=True, exist_ok=True)
    for folder in (runs_folder() / (f"{stem}_{n}" if n else stem) for n in count()):
        with suppress(FileExistsError):
            folder.mkdir()
            break
    return folder
