"""Making the dock's run: a new one, one that goes on, or one that is opened to be looked at.

It blocks, and imports torch. The worker that it makes is not yet started.
"""

import shutil
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import datetime
from itertools import count
from pathlib import Path
from typing import Any

import livetrain as lt
from livetrain._control import BadInput, State
from livetrain._datasets.examples import Example
from livetrain._io.classes import LabelClass
from livetrain._jobs import (
    IMAGES,
    MAX_THREADS,
    TAKES_STROKES,
    PieceFolder,
    Trainer,
    TrainingData,
    read_data,
)
from livetrain._project.images.image import ProjectImage
from livetrain._project.images.run_layers import records_of
from livetrain._project.layers import ImageData
from livetrain._project.messages import text_of
from livetrain._project.settings import Settings
from livetrain._project.storage.store import ProjectStore
from livetrain._project.training.feed import TARGETS, Feed, Readers, copied_images
from livetrain._project.training.model import Model
from livetrain._runs.handles import FolderRun, LocalRun, RunHandle
from livetrain._runs.remote import Link
from livetrain.recipes import RecipeConfig, list_recipes

_CANNOT_TRAIN = "This run cannot be trained here: "


@dataclass(frozen=True, kw_only=True)
class Request:
    """What a project was like when the user asked for a run.

    Attributes
    ----------
    target : ImageData, optional
        What the image should become, for a recipe that makes images.
    folder : Path, optional
        The run that is to go on, if it is not a new one.
    is_only_opened : bool
        Whether that run stays paused, with nothing written to it.
    rewind_to : int, optional
        The epoch that it goes back to, paused.
    problem : str
        Why the images of a run that is opened could not be read. It is then only followed.
    """

    settings: Settings
    readers: Readers
    classes: Sequence[LabelClass]
    store: ProjectStore
    is_of_layers: bool
    target: ImageData | None = None
    folder: Path | None = None
    is_only_opened: bool = False
    rewind_to: int | None = None
    problem: str = ""


@dataclass(eq=False)
class DockRun:
    """The run that the dock shows.

    Attributes
    ----------
    model : Model, optional
        Unless it is a run of the user's own model.
    trainer : Trainer, optional
        If this process trains it.
    feed : Feed, optional
        If it learns from the project's labels. It has yet to be offered those in ``waiting``.
    opened_at : int, optional
        Its step, for as long as it is only looked at.
    obstacle : str
        Why it cannot be trained further here.
    """

    handle: RunHandle
    model: Model | None = None
    trainer: Trainer | None = None
    feed: Feed | None = None
    waiting: Sequence[ProjectImage] = ()
    opened_at: int | None = None
    obstacle: str = ""
    notes: list[str] = field(default_factory=list)

    @property
    def worker(self) -> "lt.TrainingWorker | None":
        return self.trainer.worker if self.trainer else None

    @property
    def is_live(self) -> bool:
        """Whether it has not finished, here or in another process."""
        return self.handle.status.state is not State.FINISHED

    @property
    def takes_labels(self) -> bool:
        """Whether the dock may write to its folder now."""
        if self.trainer:
            return self.is_live and self.opened_at is None
        return self.is_live and self.handle.settings.get(TAKES_STROKES) is True

    def learn(self, examples: list[Example]) -> list[int]:
        """Return the labels that are new. Another process gets the examples from the folder."""
        if self.trainer:
            return self.trainer.set_examples(examples)
        if self.model and (latest := self.model.snapshot):
            return self.model.config.recipe.new_labels(self.model.load(latest).model, examples)
        return []


def launch(request: Request) -> DockRun:
    if not request.folder:
        return _in_new_folder(request)
    saved = lt.load_run(request.folder)
    if not request.is_only_opened:
        return _trained_here(request, RecipeConfig.of(saved), saved.path, saved)
    link = Link(saved.path)
    run = DockRun(FolderRun(saved, link, seen := link.settle()))
    try:
        config = RecipeConfig.of(saved)
        run.handle = FolderRun(saved, link, seen, reads_weights=True)
        run.model = Model(config, run.handle, classes=RecipeConfig.classes_of(saved))
        if request.problem:
            run.obstacle = _CANNOT_TRAIN + request.problem
        elif run.is_live:
            run.feed, run.waiting = _feed_for(request, config, saved), list(request.readers)
        elif request.is_of_layers or not config.advice:  # that has not learnt from kept objects
            return _trained_here(request, config, saved.path, saved)
    except BadInput as problem:
        run.obstacle = _CANNOT_TRAIN + text_of(problem)
    return run


def _in_new_folder(request: Request) -> DockRun:
    config, runs = request.settings.recipe_config(), request.store.runs
    try:
        request.store.claim()
        folder = _new_folder(runs)
    except (OSError, BadInput) as error:
        problem = f"This run is not being saved: {error.__cause__ or error}."
        if request.settings.makes_images:
            raise BadInput(f"{problem} Make room in {runs}.") from error
        return replace(_trained_here(request, config, None, None), obstacle=problem)
    try:
        return _trained_here(request, config, folder, None)
    except BaseException:
        shutil.rmtree(folder)  # it holds only copies
        raise


def _trained_here(
    request: Request, config: RecipeConfig, folder: Path | None, saved: "lt.Run | None"
) -> DockRun:
    import torch

    settings, feed = request.settings, _feed_for(request, config, saved)
    # torch's threads spin while the window has their core, so one core is left to it.
    threads = min(max(1, torch.get_num_threads() - 1), MAX_THREADS)
    config = replace(config, threads=threads, seconds=None)
    if feed:
        choices = [TrainingData({"": x}, config) for x in feed.first_choices(request.readers)]
    elif folder and not saved and config.images == IMAGES:
        target, readers = (
            request.target.stack if request.target else None,
            [*filter(None, request.readers.values())],
        )
        examples = copied_images(readers, target, settings.read_options, folder)
        choices = [TrainingData({"": examples}, replace(config, labels=TARGETS if target else ""))]
    else:
        choices = [read_data(config, folder if saved else None)]

    options: dict[str, Any] = {"device": settings.device, "on_fault": "pause", "resumed": saved}
    options |= {"classes": request.classes, "defer_lock": request.is_only_opened}
    refusals = []
    for data in choices:
        try:
            trainer = Trainer(data, folder, _epochs(request, saved), **options)
            break
        except BadInput as refusal:
            refusals.append(feed.with_names(refusal) if feed else text_of(refusal))
    else:
        nothing = f"There are no strokes yet. {list_recipes()[config.kind].instructions}"
        raise BadInput(next(iter([*refusals, *(feed.problems.values() if feed else ())]), nothing))

    handle = LocalRun(trainer.worker, folder)
    classes = RecipeConfig.classes_of(saved) if saved and request.is_only_opened else ()
    model = Model(data.config, handle, trainer.worker, classes=classes)
    run = DockRun(handle, model, trainer, feed, notes=list(data.notes))
    run.waiting = feed.start_with(data.training) if feed else ()
    if request.is_only_opened:
        run.opened_at = handle.status.step
    elif feed and folder:
        with suppress(BadInput):  # it is tried again as the run goes on
            feed.save(folder)
    if request.is_only_opened or request.rewind_to is not None:
        handle.request_pause()
    elif settings.is_rate_chosen:
        handle.set_learning_rate(settings.learning_rate)
    if request.rewind_to is not None and (problem := handle.rewind(request.rewind_to).exception()):
        run.notes.append(text_of(problem))
    return run


def _feed_for(request: Request, config: RecipeConfig, saved: "lt.Run | None") -> Feed | None:
    """A run that has other labels than the project's goes on with its own."""
    records = records_of(saved) if saved else []
    is_of_layers = any(record.layers for record in records) if saved else request.is_of_layers
    if not PieceFolder.suits(config) or is_of_layers != request.is_of_layers:
        return None
    (settings := request.settings.model_copy()).take_config(config, keeps_strokes=False)
    only_strokes = bool(config.advice) and settings.finds_objects
    return Feed(settings.read_options, config, records, only_strokes=only_strokes)


def _epochs(request: Request, saved: "lt.Run | None") -> int | None:
    if saved and request.is_only_opened:
        planned = saved.settings["epochs"] or 0
        return planned if planned > saved.epoch else None
    more = request.settings.epochs if request.rewind_to is None else 0
    return more + (saved.epoch if saved else 0) if more else None


def _new_folder(parent: Path) -> Path:
    stem = f"{datetime.now():%Y-%m-%d_%H%M%S}_run"
    parent.mkdir(parents=True, exist_ok=True)
    for folder in (parent / (f"{stem}_{n}" if n else stem) for n in count()):
        with suppress(FileExistsError):
            folder.mkdir()
            break
    return folder
