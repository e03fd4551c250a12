"""Building the dock's worker: for a new run, a finished one, or one from the disk.

These functions block, and import torch.
"""

import re
import shutil
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Any

import platformdirs

from livetrain._control import BadInput
from livetrain._imaging.examples import Example
from livetrain._jobs import MAX_THREADS, RecipeRun, TrainingData, read_data
from livetrain.plugin._launch import Launch, Layers
from livetrain.plugin._layers import Held
from livetrain.plugin._reopening import FileImage, SavedPair
from livetrain.plugin._settings import Settings
from livetrain.plugin._strokes import IMAGES, LABELS, Strokes

if TYPE_CHECKING:
    from livetrain import Run
    from livetrain.recipes import RecipeConfig as Recipe


def runs_folder() -> Path:
    """Return where the dock keeps its runs: in the user's data directory."""
    return platformdirs.user_data_path("livetrain", appauthor=False) / "runs"


def new_run(
    settings: Settings, layers: Sequence[Held], described: list[Mapping[str, Any]]
) -> Launch:
    """Make a run on layers, or on the folders that the settings name."""
    recipe, strokes, news = _recipe(settings), None, list[Exception | str]()
    if settings.folders:
        data = read_data(recipe)
        recipe, examples, name = (
            data.config,
            (data.training, data.validation),
            Path(recipe.images).name,
        )
        news += data.notes
    else:
        strokes = Strokes(settings.ndim)
        strokes.read(layers)
        examples, name = (strokes.examples, []), described[0]["images"][0]
    folder: Path | None
    try:
        folder = _new_folder(name)
        if strokes:
            strokes.save(folder)
    except OSError as error:
        folder = None
        news.append(BadInput(f"This run is not being saved: {error}."))
    more = {"settings": {"dock": described} if strokes else {}, "device": settings.device}
    try:
        worker = _open(recipe, examples, folder, settings.epochs, **more)
    except BadInput:
        if folder:
            shutil.rmtree(folder)  # it holds only copies of what is still in the viewer
        raise
    if settings.rate:
        worker.set_learning_rate(settings.rate)
    shown = [] if strokes else [FileImage.of(examples[0][0].image)]
    return Launch(worker, recipe, folder, strokes, shown, news)


def continued_run(last: Launch, epochs: int | None, device: str | None) -> Launch:
    """Train a finished run for ``epochs`` more."""
    from livetrain import load_run

    assert last.folder
    run = load_run(last.folder)
    examples = _examples(run, last.recipe, last.strokes)
    total = epochs and run.epoch + epochs
    worker = _open(last.recipe, examples, run.path, total, resumed=run, device=device)
    return Launch(worker, last.recipe, run.path, last.strokes)


def reopened_run(run: "Run", device: str | None) -> Launch:
    """Bring a run back, to park before its next step."""
    from livetrain.recipes import RecipeConfig as Recipe

    recipe = replace(Recipe.of(run), seconds=None)
    strokes = saved_strokes(run, recipe)
    examples = _examples(run, recipe, strokes)
    planned = run.settings["epochs"]
    epochs = planned if planned and planned > run.epoch else None
    layers = saved_pairs(run, strokes) if strokes else [FileImage.of(examples[0][0].image)]
    worker = _open(recipe, examples, run.path, epochs, resumed=run, device=device)
    worker.worker.request_pause()
    return Launch(worker, recipe, run.path, strokes, layers)


def saved_strokes(run: "Run", recipe: "Recipe") -> Strokes | None:
    return Strokes.load(run.path, recipe.ndim or 2) if "dock" in run.settings else None


def saved_pairs(run: "Run", strokes: Strokes) -> Layers:
    return [
        SavedPair(described, {p: e for p, e in strokes.pieces.items() if p.pair == number})
        for number, described in enumerate(run.settings["dock"])
    ]


def _recipe(settings: Settings) -> "Recipe":
    from livetrain.recipes import RecipeConfig as Recipe

    images, labels = map(str, settings.folders or (IMAGES, LABELS))
    return Recipe(
        kind=settings.kind,
        sparse=settings.sparse,
        images=images,
        labels=labels,
        ndim=settings.ndim,
        size=settings.size,
        start_from=str(settings.start_from) if settings.start_from else None,
    )


def _examples(
    run: "Run", recipe: "Recipe", strokes: Strokes | None
) -> tuple[list[Example], list[Example]]:

    if strokes:
        return strokes.examples, []
    data = read_data(recipe, run.path)
    return data.training, data.validation


def _open(
    recipe: "Recipe",
    examples: tuple[list[Example], list[Example]],
    folder: Path | None,
    epochs: int | None,
    **more: Any,
) -> RecipeRun:
    import torch

    threads = min(max(1, torch.get_num_threads() - 1), MAX_THREADS)
    held_out = ["held out"] * bool(examples[1])
    recipe = replace(recipe, threads=threads)
    names = recipe.validation[:1] if held_out else [""]
    data = TrainingData({"training": examples[0], names[0]: examples[1]}, recipe)
    return RecipeRun(data, folder, epochs, on_fault="pause", **more)


def _new_folder(name: str) -> Path:
    stem = f"{datetime.now():%Y-%m-%d_%H%M%S}_" + re.sub(r"[^\w-]+", "_", name)[:40]
    runs_folder().mkdir(parents=True, exist_ok=True)
    for folder in (runs_folder() / (f"{stem}_{n}" if n else stem) for n in count()):
        with suppress(FileExistsError):
            folder.mkdir()
            break
    return folder
