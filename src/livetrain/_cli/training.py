"""``livetrain train`` and ``livetrain resume``, in one process or under torchrun."""

import os
import shlex
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, redirect_stdout
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple, cast

import torch
import typer

from livetrain import BadInput, Rank, TrainingWorker, load_run, process_group
from livetrain._cli.progress import note, train_with_progress
from livetrain.segmentation import load_model
from livetrain.segmentation._data import Data, read_data, with_validation
from livetrain.segmentation._design import classes_of
from livetrain.segmentation._devices import MOST_THREADS
from livetrain.segmentation._network import Segmenter
from livetrain.segmentation._saved import Recipe
from livetrain.segmentation._training import new_classes, open_worker, seconds_trained


class _Place(NamedTuple):
    """Where this process trains. ``rank`` is None outside torchrun."""

    device: str | None
    rank: Rank | None = None

    @property
    def is_first(self) -> bool:
        return self.rank is None or self.rank.index == 0


def train(run: Path, *, epochs: int | None, device: str | None, **settings: Any) -> None:
    """Start a run. ``settings`` are those of a `Recipe`."""
    recipe = Recipe(**settings)
    earlier = load_model(recipe.start_from) if recipe.start_from else None
    data = with_validation(read_data(replace(recipe, threads=_use(recipe.threads))))
    with _placed(device) as place, _open(data, run, place, epochs=epochs) as worker:
        typer.echo(_summary(data, place, cast(Segmenter, worker.task.model)))
        _run(worker, data.recipe, run, place, data.notes + _notes_on_growth(earlier, data))


def resume(run: Path, *, epochs: int | None, threads: int | None, device: str | None) -> None:
    """Go on with a run, on the data and with the settings that it records."""
    saved = load_run(run)
    recipe = Recipe.of(saved)
    recipe = replace(recipe, threads=_use(threads or recipe.threads))
    if epochs is None:
        epochs = saved.settings["epochs"]
    else:
        recipe = replace(recipe, seconds=None)
    if lost := [path for path in (recipe.images, recipe.labels) if not (run / path).exists()]:
        raise BadInput(
            f"The run's data is no longer at {lost[0]}. Put it back, or start a new run from "
            f"this one: livetrain train IMAGES LABELS --from {shlex.quote(str(run))}"
        )
    data = read_data(recipe, run)
    with _placed(device) as place, _open(data, run, place, epochs=epochs, resumed=saved) as worker:
        typer.echo(f"Resuming from epoch {worker.status.epoch}.")
        notes = data.notes + _notes_on_growth(cast(Segmenter, worker.task.model), data)
        if epochs is None and recipe.seconds is None:
            notes.append("This run has no end. Stop it with Ctrl+C, or give --epochs.")
        elif epochs is not None and worker.status.epoch >= epochs:
            notes.append(
                "The run is complete. To train further, give a higher total with --epochs."
            )
        _run(worker, recipe, run, place, notes)


@contextmanager
def _placed(device: str | None) -> Iterator[_Place]:
    """Under torchrun, join the other ranks, and let only the first one speak."""
    if "WORLD_SIZE" not in os.environ:
        yield _Place(device)
        return
    with (
        process_group(device) as rank,
        Path(os.devnull).open("w", encoding="utf-8") as nowhere,
        redirect_stdout(nowhere) if rank.index else nullcontext(),
    ):
        yield _Place(str(rank.device), rank)


def _open(data: Data, run: Path, place: _Place, **options: Any) -> TrainingWorker:
    options |= place._asdict()
    return open_worker(data.recipe, data.training, data.validation, run, **options)


def _summary(data: Data, place: _Place, model: Segmenter) -> str:
    recipe, held_out = data.recipe, len(data.recipe.validation)
    classes = classes_of(data.training, recipe.kind, recipe.sparse)
    goal = f"the classes are {classes}" if recipe.kind == "semantic" else "it learns objects"
    ranks = f" with {place.rank.size} processes" if place.rank else ""
    if recipe.ndim == 3:
        goal += f", and slices are taken to be {model.design.anisotropy:.2g} pixels apart"
    return (
        f"Training in {recipe.ndim}D{ranks} on {len(data.by_file) - held_out} images and "
        f"validating on {held_out}; {goal}."
    )


def _notes_on_growth(model: Segmenter | None, data: Data) -> list[str]:
    if model is None or not (new := new_classes(model, data.training, data.recipe.sparse)):
        return []
    return [
        f"The labels have new classes: {new}. The model's head grows by them, and keeps what it "
        f"knew of {model.classes}."
    ]


def _use(threads: int | None) -> int:
    threads = threads or min(torch.get_num_threads(), MOST_THREADS)
    torch.set_num_threads(threads)
    return threads


def _run(
    worker: TrainingWorker, recipe: Recipe, run: Path, place: _Place, notes: list[str]
) -> None:
    if place.is_first:
        note(*notes)
    budget = (lambda: seconds_trained(worker.task), recipe.seconds) if recipe.seconds else None
    interrupted = train_with_progress(worker, budget)
    if not place.is_first:
        return
    saved, status = load_run(run), worker.status
    if saved.step < status.step:
        typer.echo(f"Error: {run} holds epoch {saved.epoch} only; later saves failed.", err=True)
        raise typer.Exit(1)
    if interrupted:
        command = f"livetrain resume {shlex.quote(str(run))}"
        typer.echo(f"Stopped and saved after epoch {status.epoch}. To go on: {command}")
        return
    typer.echo(f"Trained for {status.epoch} epochs; the run is in {run}.")
    if recipe.validation and saved.best_epoch:
        typer.echo(f"Predictions use the best epoch, {saved.best_epoch}.")
