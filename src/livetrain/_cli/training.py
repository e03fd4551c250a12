"""``livetrain train`` and ``livetrain resume``."""

import shlex
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
import typer

from livetrain import TrainingWorker, load_run
from livetrain._cli.progress import note, train_with_progress
from livetrain._imaging import Example, classes_of, pair, read_example
from livetrain.segmentation import load_model
from livetrain.segmentation._saved import Recipe
from livetrain.segmentation._training import MOST_THREADS, open_worker, seconds_trained

_LEAST_FOR_VALIDATION = 8
_MOST_HELD_OUT = 16


def train(
    images: Path,
    labels: Path,
    run: Path,
    *,
    sparse: bool,
    epochs: int | None,
    seconds: float | None,
    start_from: Path | None,
    seed: int,
    threads: int | None,
    device: str | None,
) -> None:
    """Start a run."""
    examples = [read_example(*files) for files in paired(images, labels)]
    classes = classes_of(examples, sparse=sparse)
    earlier = load_model(start_from) if start_from else None
    recipe = Recipe(
        sparse=sparse,
        images=str(images.resolve()),
        labels=str(labels.resolve()),
        validation=_hold_out(examples, sparse),
        seed=seed,
        seconds=seconds,
        start_from=str(start_from.resolve()) if start_from else None,
        threads=_use_threads(threads),
    )
    with open_worker(recipe, examples, run, epochs=epochs, device=device) as worker:
        held_out = len(recipe.validation)
        typer.echo(
            f"Training on {len(examples) - held_out} images and validating on {held_out}; "
            f"the classes are {classes}."
        )
        if earlier:
            _note_growth(earlier.classes, classes)
        _run(worker, recipe, run)


def resume(run: Path, *, epochs: int | None, threads: int | None, device: str | None) -> None:
    """Go on with a run, on the data and with the settings that it records."""
    saved = load_run(run)
    recipe = Recipe.of(saved)
    recipe = replace(recipe, threads=_use_threads(threads or recipe.threads))
    if epochs is None:
        epochs = saved.settings["epochs"]
    else:
        recipe = replace(recipe, seconds=None)
    examples = [read_example(*files) for files in paired(run / recipe.images, run / recipe.labels)]
    with open_worker(recipe, examples, run, epochs=epochs, device=device, resumed=saved) as worker:
        typer.echo(f"Resuming from epoch {worker.status.epoch}.")
        known = worker.snapshot().state_dict()["values"].tolist()
        _note_growth(known, classes_of(examples, sparse=recipe.sparse))
        if epochs is None and recipe.seconds is None:
            note("This run has no end. Stop it with Ctrl+C, or give --epochs.")
        elif epochs is not None and worker.status.epoch >= epochs:
            note("The run is complete. To train further, give a higher total with --epochs.")
        _run(worker, recipe, run)


def paired(images: Path, labels: Path) -> list[tuple[Path, Path]]:
    """Pair the files, and tell the user of the images that are left out."""
    pairs = pair(images, labels)
    if left_out := [file.name for file in pairs.unlabelled]:
        shown = ", ".join(left_out[:5]) + (", …" if len(left_out) > 5 else "")
        note(f"{len(left_out)} images have no labels and are left out: {shown}")
    return pairs.matched


def _note_growth(known: list[int], classes: list[int]) -> None:
    if new := [value for value in classes if value not in known]:
        note(
            f"The labels have new classes: {new}. The model's head grows by them, and keeps "
            f"what it knew of {known}."
        )


def _hold_out(examples: list[Example], sparse: bool) -> list[str]:
    """Choose about a seventh of the images for validation, but never a class's last one."""
    training = [example for example in examples if not sparse or any(example.values)]
    if len(training) < _LEAST_FOR_VALIDATION:
        return []
    wanted, held_out = min(round(len(training) / 7), _MOST_HELD_OUT), list[str]()
    for candidate in [training[i] for i in np.random.default_rng(0).permutation(len(training))]:
        others = {value for other in training if other is not candidate for value in other.values}
        if others.issuperset(candidate.values):
            training.remove(candidate)
            held_out.append(Path(candidate.name).name)
        if len(held_out) == wanted:
            break
    return sorted(held_out)


def _use_threads(threads: int | None) -> int:
    threads = threads or min(torch.get_num_threads(), MOST_THREADS)
    torch.set_num_threads(threads)
    return threads


def _run(worker: TrainingWorker, recipe: Recipe, run: Path) -> None:
    budget = (lambda: seconds_trained(worker.task), recipe.seconds) if recipe.seconds else None
    interrupted = train_with_progress(worker, budget)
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
