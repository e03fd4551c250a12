"""Making the dock's run: a new one, a finished one that goes on, or one from the disk.

These functions block, and import torch. The worker that they make is not yet started.
"""

import copy
import re
import shutil
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from itertools import count
from pathlib import Path
from typing import Any

import platformdirs

import livetrain as lt
from livetrain._control import BadInput
from livetrain._handles import RemoteRun
from livetrain._imaging.opening import open_images
from livetrain._imaging.pairing import pair
from livetrain._jobs import MAX_THREADS, RecipeRun, TrainingData, read_data
from livetrain._workbench.layers import Pair
from livetrain._workbench.reopening import from_file, from_pieces
from livetrain._workbench.run import DockRun
from livetrain._workbench.settings import Settings
from livetrain._workbench.strokes import IMAGES, LABELS, Captured, StrokeStore
from livetrain.recipes import RecipeConfig, list_recipes


def runs_folder() -> Path:
    """Return where the dock keeps its runs: in the user's data directory."""
    return platformdirs.user_data_path("livetrain", appauthor=False) / "runs"


def new_run(settings: Settings, pairs: Sequence[Pair], captured: Sequence[Captured]) -> DockRun:
    """Make a run on layers, or on the folders that the settings name."""
    files = settings.image_folder
    config = RecipeConfig(
        kind=settings.kind,
        sparse=settings.sparse,
        images=str(files or IMAGES),
        labels=str((settings.label_folder or files) if files else LABELS),
        ndim=settings.ndim,
        size=settings.size,
        start_from=str(settings.start_from) if settings.start_from else None,
    )
    strokes = StrokeStore(settings.ndim) if pairs else None
    if strokes:
        strokes.read(captured)
    data, folder, problem = _data(config, strokes, None), None, ""
    pairs = pairs or [from_file(first.image) for first in data.training[:1]]
    try:
        folder = _new_folder(pairs[0].source.layer.name if strokes else Path(config.images).name)
        if strokes:
            strokes.save(folder)
    except OSError as error:
        folder, problem = None, f"This run is not being saved: {error}."
    rate = settings.learning_rate if settings.is_rate_chosen else None
    try:
        run = _trainable(
            data, strokes, pairs, folder, settings.epochs or None, settings.device, rate
        )
    except BadInput:
        if folder:
            shutil.rmtree(folder)  # it holds only copies of what is still in the viewer
        raise
    run.obstacle, run.notes, run.brings_layers = problem, data.notes, not strokes
    return run


def continued_run(
    last: DockRun, settings: Settings, pairs: Sequence[Pair], captured: Sequence[Captured]
) -> DockRun:
    """Train a finished run further: on these pairs, and at the learning rate of the settings."""
    assert last.config
    assert last.handle.folder
    saved, strokes = lt.load_run(last.handle.folder), copy.copy(last.strokes)
    if strokes:
        strokes.read(captured)
    epochs = saved.epoch + settings.epochs if settings.epochs else None
    data = _data(replace(last.config, seconds=None), strokes, saved.path)
    return _trainable(
        data,
        strokes,
        pairs,
        saved.path,
        epochs,
        settings.device,
        settings.learning_rate,
        resumed=saved,
    )


def rewound_run(last: DockRun, settings: Settings, epoch: int) -> DockRun:
    """Continue a finished run, paused at an earlier epoch."""
    run = continued_run(last, settings, last.pairs, [])
    run.handle.request_pause()
    if problem := run.handle.rewind(epoch).exception():
        run.notes = [str(problem)]
    return run


def opened_run(folder: Path, device: str | None) -> DockRun:
    """Bring a run back, paused, and write nothing. One that cannot be trained here is read-only."""
    saved, config, obstacle = lt.load_run(folder), None, ""
    pairs: Sequence[Pair] = ()
    try:
        config = replace(RecipeConfig.of(saved), seconds=None)
        strokes, pairs = _saved_layers(saved, config)
        if not saved.alive:
            planned = saved.settings["epochs"]
            epochs = planned if planned and planned > saved.epoch else None
            data = _data(config, strokes, saved.path)
            run = _trainable(
                data, strokes, pairs, saved.path, epochs, device, resumed=saved, defer_lock=True
            )
            run.handle.request_pause()
            return replace(run, brings_layers=True)
    except BadInput as problem:
        obstacle = f"This run cannot be trained here: {problem}"
    config = config if config and config.kind in list_recipes() else None
    return DockRun(
        RemoteRun(saved, config.recipe.load_model if config else None),
        config,
        pairs,
        obstacle=obstacle,
        brings_layers=True,
    )


def _saved_layers(saved: "lt.Run", config: RecipeConfig) -> tuple[StrokeStore | None, list[Pair]]:
    if "dock" not in saved.settings:
        (file, _), *_ = pair(saved.path / config.images, saved.path / config.labels).matched
        return None, [from_file(open_images(file, config.hints(config.axes))[0])]
    strokes = StrokeStore.load(saved.path, config.ndim or 2)
    return strokes, [
        from_pieces(
            description, {k.start: x for k, x in strokes.pieces.items() if k.pair == number}
        )
        for number, description in enumerate(saved.settings["dock"])
    ]


def _data(config: RecipeConfig, strokes: StrokeStore | None, folder: Path | None) -> TrainingData:
    import torch

    # torch's threads spin while the window has their core, so one core is left to it.
    config = replace(config, threads=min(max(1, torch.get_num_threads() - 1), MAX_THREADS))
    return TrainingData({"": strokes.examples}, config) if strokes else read_data(config, folder)


def _trainable(
    data: TrainingData,
    strokes: StrokeStore | None,
    pairs: Sequence[Pair],
    folder: Path | None,
    epochs: int | None,
    device: str | None,
    rate: float | None = None,
    **options: Any,
) -> DockRun:
    settings = {"dock": [pair.description for pair in pairs]} if strokes else {}
    run = RecipeRun(
        data, folder, epochs, device=device, settings=settings, on_fault="pause", **options
    )
    if rate is not None:
        run.set_learning_rate(rate)
    return DockRun(run, data.config, pairs, run, strokes)


def _new_folder(name: str) -> Path:
    stem = f"{datetime.now():%Y-%m-%d_%H%M%S}_" + re.sub(r"[^\w-]+", "_", name)[:40]
    runs_folder().mkdir(parents=True, exist_ok=True)
    for folder in (runs_folder() / (f"{stem}_{n}" if n else stem) for n in count()):
        with suppress(FileExistsError):
            folder.mkdir()
            break
    return folder
