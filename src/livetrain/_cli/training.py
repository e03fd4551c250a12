"""``livetrain train`` and ``livetrain resume``, in one process or under torchrun."""

import os
import signal
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext, redirect_stdout
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
import typer

from livetrain import BadInput, Rank, Run, load_run, process_group
from livetrain._cli.networks import parse_network
from livetrain._cli.progress import note, train_with_progress
from livetrain._cli.signals import exiting_on_sigterm
from livetrain._cli.terminal import quoted
from livetrain._datasets.folders import is_single, on_disk
from livetrain._jobs import (
    MAX_THREADS,
    PieceFolder,
    Trainer,
    TrainingData,
    check_outside_data,
    check_outside_run,
    data_of,
    in_order,
    read_data,
)
from livetrain._runs.handles import LocalRun
from livetrain.recipes import RecipeConfig

# A dock in another process previews the latest checkpoint, also inside a slow epoch.
_FOR_PAINTING: dict[str, Any] = {"takes_strokes": True, "checkpoint_every": 2}


def train(config: RecipeConfig, folder: Path, epochs: int | None, device: str | None) -> None:
    torch.manual_seed(config.seed)  # for the dropout in a network of the user's own
    # A run's files are not taken for images, so only the inside of a Zarr is out of bounds.
    check_outside_data(folder, filter(is_single, data_of(config, Path())))
    if config.start_from:
        check_outside_run(folder, Path(config.start_from))
    data = read_data(replace(config, threads=_use_threads(config.threads)))
    _train(data, folder, epochs, device)


def resume(
    folder: Path,
    *,
    epochs: int | None,
    threads: int | None,
    device: str | None,
    network: str | None,
) -> None:
    """Continue a run, on the data and with the settings that it records."""
    saved = load_run(folder)
    if "script" in saved.settings:
        raise BadInput(
            f"The script that trained {folder} has ended, and only a script knows how to go on. "
            "Let it load the weights of livetrain.load_run(folder).snapshot(), and run it again."
        )
    config = RecipeConfig.of(saved, parse_network(network))
    config = replace(config, threads=_use_threads(threads or config.threads))
    if epochs is None:
        epochs = saved.settings["epochs"]
    else:
        config = replace(config, seconds=None)
    paths = filter(None, (config.images, config.labels, config.strokes))
    if lost := [path for path in paths if not os.path.exists(on_disk(folder / path))]:  # noqa: PTH110
        raise BadInput(
            f"The run's data is no longer at {lost[0]}. Put it back, or start a new run from "
            f"this one: livetrain train IMAGES LABELS --from {quoted(folder)}"
        )
    data, strokes = read_data(config, folder), None
    # Ranks would each see new strokes at another step, and their networks would drift apart.
    if PieceFolder.suits(config) and "WORLD_SIZE" not in os.environ:
        try:
            pieces = (found := PieceFolder(folder)).read(config.ndim or 2)
            # In memory, since their files may change.
            data, strokes = replace(data, by_file={"": in_order(pieces)}), found
        except BadInput as error:  # its files are not the dock's alone
            note(f"New strokes will not reach this run. {error}")
    _train(data, folder, epochs, device, saved, strokes)


def _train(
    data: TrainingData,
    folder: Path,
    epochs: int | None,
    device: str | None,
    resumed: Run | None = None,
    strokes: PieceFolder | None = None,
) -> None:
    with _joined(device) as rank, exiting_on_sigterm():
        device, is_first = str(rank.device) if rank else device, not (rank and rank.index)
        options = _FOR_PAINTING if strokes else {}
        run = Trainer(data, folder, epochs, device=device, rank=rank, resumed=resumed, **options)
        following = strokes and strokes.following(data.config.ndim or 2, run.set_examples)
        with run.worker, following or nullcontext():
            start = f"Resuming from epoch {run.worker.status.epoch}, on {run.device}."
            typer.echo(start if resumed else _summary(run, data, rank))
            if is_first:
                note(*data.notes, *_notes(run, is_resumed=resumed is not None))
            signals = train_with_progress(
                LocalRun(run.worker), run.clock if data.config.seconds else None
            )
        if is_first:
            _report(run, folder, bool(signals))
        if signal.SIGTERM in signals:  # so that `train && predict` stops
            raise typer.Exit(128 + signal.SIGTERM)


@contextmanager
def _joined(device: str | None) -> Iterator[Rank | None]:
    """Under torchrun, join the other ranks, and let only the first one print."""
    with ExitStack() as stack:
        rank = stack.enter_context(process_group(device)) if "WORLD_SIZE" in os.environ else None
        if rank and rank.index:
            nowhere = stack.enter_context(Path(os.devnull).open("w", encoding="utf-8"))
            stack.enter_context(redirect_stdout(nowhere))
        yield rank


def _use_threads(threads: int | None) -> int:
    threads = threads or min(torch.get_num_threads(), MAX_THREADS)
    torch.set_num_threads(threads)
    return threads


def _summary(run: Trainer, data: TrainingData, rank: Rank | None) -> str:
    held_out = len(data.config.validation)
    ranks = f" with {rank.size} processes" if rank else ""
    return (
        f"Training in {data.config.ndim}D{ranks} on {len(data.by_file) - held_out} images and "
        f"validating on {held_out}; {run.describe()}. It runs on {run.device}."
    )


def _notes(run: Trainer, *, is_resumed: bool) -> Iterator[str]:
    status = run.worker.status
    if run.gpu_note:
        yield run.gpu_note
    if run.new_labels:
        yield (
            f"The labels have new classes: {run.new_labels}. The model's head grows by them, and "
            "keeps what it has learnt."
        )
    if status.epochs is None and run.config.seconds is None:
        yield "This run has no end. Stop it with Ctrl+C, or give --epochs."
    elif is_resumed and status.epochs is not None and status.epoch >= status.epochs:
        yield "The run is complete. To train further, give a higher total with --epochs."


def _report(run: Trainer, folder: Path, interrupted: bool) -> None:
    status = run.worker.status
    try:
        saved = load_run(folder)
        lack = f"holds epoch {saved.epoch} only" if saved.step < status.step else ""
    except BadInput:
        lack = "cannot be read any more"
    if lack:
        where = "The last warning above says where the rest is."
        typer.echo(f"Error: {folder} {lack}; later saves failed. {where}", err=True)
        raise typer.Exit(1)
    if interrupted:
        command = f"livetrain resume {quoted(folder)}"
        command += " --network FILE.py:FUNCTION" * callable(run.config.network)
        typer.echo(f"Stopped and saved after epoch {status.epoch}. To continue: {command}")
        return
    typer.echo(f"Trained for {status.epoch} epochs; the run is in {folder}.")
    if run.config.validation and saved.best_epoch:
        typer.echo(f"Predictions use the best epoch, {saved.best_epoch}.")
