"""Making the dock's run: a new one, a finished one that goes on, or one from the disk.

These functions block, and import torch. The worker that they make is not yet started.
"""

import copy
import shutil
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from datetime import datetime
from itertools import count
from pathlib import Path
from typing import Any

import livetrain as lt
from livetrain._control import AnySnapshot, BadInput, RunHandle, State
from livetrain._datasets.examples import Example
from livetrain._datasets.pairing import find_images, pair
from livetrain._handles import FixedModel
from livetrain._io.classes import LabelClass
from livetrain._io.opening import open_images
from livetrain._jobs import MAX_THREADS, TrainedModel, TrainingData, read_data
from livetrain._remote import Link
from livetrain._workbench.classes import read_classes
from livetrain._workbench.handle import IN_USE, DockHandle, FollowingHandle, StrokeTaker
from livetrain._workbench.image_copies import WithTarget, copied_examples
from livetrain._workbench.layers import Captured, Pair
from livetrain._workbench.places import runs_folder, safe_name
from livetrain._workbench.reopening import from_file, from_pieces
from livetrain._workbench.settings import Settings
from livetrain._workbench.stroke_feed import StrokeFeed
from livetrain._workbench.strokes import StrokeStore
from livetrain.recipes import RecipeConfig, list_recipes

_CANNOT_TRAIN = "This run cannot be trained here: "


@dataclass(eq=False)
class DockRun:
    """The run that the dock shows, with its layers."""

    handle: RunHandle
    config: RecipeConfig | None  # None if it is of the user's own model
    pairs: Sequence[Pair]
    worker: "lt.TrainingWorker | None" = None  # if this dock trains it
    feed: StrokeFeed | None = None  # if it learns from the pairs' labels
    store: StrokeStore | None = None  # its strokes, even if it is read-only
    obstacle: str = ""  # why it cannot be continued here
    notes: Sequence[str] = ()
    brings_layers: bool = False  # its pairs are from the disk, and not yet open
    model_file: Path | None = None  # if it is only a model that was loaded
    classes: Sequence[LabelClass] = ()  # if it brings names and colours
    where: str = ""  # about its device, if this dock trains it
    _is_told: bool = field(default=False, init=False)

    @property
    def trained_snapshot(self) -> AnySnapshot | None:
        """The latest weights of a recipe's model, once it has learnt something."""
        latest = self.handle.latest_snapshot if self.config else None
        return latest if latest and latest.step else None

    @property
    def makes_images(self) -> bool:
        return self.config is not None and list_recipes()[self.config.kind].makes_images

    @property
    def can_fine_tune(self) -> bool:
        """Whether it is a loaded model that can go on learning from strokes on whole images."""
        config = self.config if self.model_file else None
        return config is not None and (config.sparse or self.makes_images) and not config.channels

    @property
    def is_live(self) -> bool:
        """Whether it has not finished, here or in another process."""
        return self.handle.status.state is not State.FINISHED

    @property
    def can_steer(self) -> bool:
        return self.is_live and not self.handle.is_read_only

    def take_news_of_trainer(self) -> bool:
        """Say, once, that a process that takes strokes has begun to train this run."""
        handle = self.handle
        if not (isinstance(handle, StrokeTaker) and handle.has_new_trainer) or self._is_told:
            return False
        self._is_told = True
        return True

    def refresh(self) -> Future[None]:
        if isinstance(self.handle, DockHandle) and self.handle.is_taken_over:
            self.obstacle = IN_USE
        return self.handle.refresh()

    def wait_for_device(self) -> None:
        if isinstance(self.handle, DockHandle):
            self.handle.wait_for_device()

    def takes_over_from(self, last: "DockRun") -> bool:
        """Whether this is a new run, which saves all the strokes that the last one was saving."""
        has_all = {pair.labels for pair in last.pairs} <= {pair.labels for pair in self.pairs}
        return has_all and self.handle.folder not in (None, last.handle.folder)


def new_run(settings: Settings, pairs: Sequence[Pair], captured: Sequence[Captured]) -> DockRun:
    """Make a run on layers, or on the folders that the settings name."""
    config = settings.recipe_config()
    store = StrokeStore(settings.ndim, config) if pairs else None
    if store:
        store.read(captured)
    data, folder, obstacle = training_data(config, _examples(store), None), None, ""
    pairs = pairs or [from_file(first.image) for first in data.training[:1]]
    try:
        name = pairs[0].source.layer.name if store else Path(config.images).name
        folder = _new_folder(runs_folder(), name)
        if store:
            store.save(folder)
    except OSError as error:
        folder, obstacle = None, f"This run is not being saved: {error}."
    try:
        run = _trainable(data, store, pairs, folder, settings.epochs, settings.device)
    except Exception:
        if folder:
            shutil.rmtree(folder)  # it holds only copies of what is still in the viewer
        raise
    if settings.is_rate_chosen:
        run.handle.set_learning_rate(settings.learning_rate)
    return replace(run, obstacle=obstacle, notes=data.notes, brings_layers=not store)


def new_image_run(
    settings: Settings, parent: Path, name: str, read: Callable[[], Sequence[WithTarget]]
) -> DockRun:
    """Make a run of a recipe that needs no labels."""
    with in_new_folder(parent, name) as folder:
        examples, config = copied_examples(read(), settings.recipe_config(), folder)
        data = training_data(config, examples, folder)
        run = _trainable(data, None, (), folder, settings.epochs, settings.device)
    if settings.is_rate_chosen:
        run.handle.set_learning_rate(settings.learning_rate)
    return run


def continued_run(
    last: DockRun, settings: Settings, pairs: Sequence[Pair], captured: Sequence[Captured]
) -> DockRun:
    """Train a finished run further: on these pairs, and at the learning rate that is shown."""
    saved, store = lt.load_run(str(last.handle.folder)), last.store
    if store:
        if store.is_changed_in(saved.path):
            raise BadInput(IN_USE)
        store = copy.copy(store)  # the last run stays as it is, if this one is refused
        store.read(captured)
    data = training_data(RecipeConfig.of(saved), _examples(store), saved.path)
    epochs = settings.epochs and saved.epoch + settings.epochs
    run = _trainable(data, store, pairs, saved.path, epochs, settings.device, resumed=saved)
    if last.worker or settings.is_rate_chosen:  # the rate of a read-only run is not known
        run.handle.set_learning_rate(settings.learning_rate)
    if run.feed and last.store and not (last.feed and last.feed.is_set_aside):
        now = run.feed.store.pieces
        run.feed.replaces_strokes = any(now.get(k) is not x for k, x in last.store.pieces.items())
    return run


def rewound_run(continued: Callable[[], DockRun], epoch: int) -> DockRun:
    """Continue a finished run, paused at an earlier epoch."""
    run = continued()
    run.handle.request_pause()
    problem = run.handle.rewind(epoch).exception()
    return replace(run, notes=[str(problem)] if problem else [])


def loaded_model(file: Path, pretrained: str | None) -> DockRun:
    """Read a model file, to predict with. ``pretrained`` is that of the settings."""
    model = TrainedModel.open(file, network=pretrained)
    handle = FixedModel(model.model.state_dict(), model.config.recipe.load_model)
    return DockRun(handle, model.config, (), model_file=file, classes=model.classes)


def followed_run(folder: Path) -> DockRun:
    """Read a run as it is now, to follow it. It gets strokes if its process takes any."""
    return _followed(lt.load_run(folder))


def opened_run(folder: Path, device: str | None) -> DockRun:
    """Bring a run back, paused, and write nothing. One that cannot be trained here is followed."""
    run = _followed(saved := lt.load_run(folder))
    try:
        if run.config and not run.obstacle and not run.is_live:
            data = training_data(run.config, _examples(run.store), saved.path)
            planned = saved.settings["epochs"] or 0
            epochs = planned if planned > saved.epoch else 0
            options = {"resumed": saved, "defer_lock": True}
            run = _trainable(data, run.store, run.pairs, saved.path, epochs, device, **options)
            run.handle.request_pause()
    except BadInput as problem:
        run.obstacle = _CANNOT_TRAIN + str(problem)
    return replace(run, brings_layers=True, classes=read_classes(saved.path))


def following(saved: "lt.Run", config: RecipeConfig | None) -> FollowingHandle:
    link = Link(saved.path)
    return FollowingHandle(saved, link, link.settle(), config.recipe if config else None)


def _followed(saved: "lt.Run") -> DockRun:
    try:
        handle = following(saved, config := RecipeConfig.of(saved))
    except BadInput as problem:
        return DockRun(following(saved, None), None, (), obstacle=_CANNOT_TRAIN + str(problem))
    run = DockRun(handle, config, ())
    try:
        run.store, run.pairs = _saved_layers(saved, config)
    except BadInput as problem:
        run.obstacle = _CANNOT_TRAIN + str(problem)
    if run.store and handle.takes_strokes:
        handle.store, run.feed = run.store, StrokeFeed(handle, run.store)
    return run


def _saved_layers(saved: "lt.Run", config: RecipeConfig) -> tuple[StrokeStore | None, list[Pair]]:
    if "dock" not in saved.settings:
        images, labels = saved.path / config.images, saved.path / config.labels
        file = pair(images, labels).matched[0][0] if config.labels else find_images(images)[0]
        return None, [from_file(open_images(file, config.hints(config.axes))[0])]
    store = StrokeStore.load(saved.path, config.ndim or 2, config)
    descriptions = enumerate(saved.settings["dock"])
    return store, [from_pieces(x, store.of_pair(n), store.has_objects) for n, x in descriptions]


def _examples(store: StrokeStore | None) -> list[Example] | None:
    return store.examples if store else None


def training_data(
    config: RecipeConfig, examples: list[Example] | None, folder: Path | None
) -> TrainingData:
    """Return the examples, or else those of the files that the settings name."""
    import torch

    # torch's threads spin while the window has their core, so one core is left to it.
    threads = min(max(1, torch.get_num_threads() - 1), MAX_THREADS)
    config = replace(config, threads=threads, seconds=None)
    return read_data(config, folder) if examples is None else TrainingData({"": examples}, config)


def _trainable(
    data: TrainingData,
    store: StrokeStore | None,
    pairs: Sequence[Pair],
    folder: Path | None,
    epochs: int,
    device: str | None,
    **options: Any,
) -> DockRun:
    options["settings"] = {"dock": [pair.description for pair in pairs]} if store else {}
    run = DockHandle(
        store, data, folder, epochs or None, device=device, on_fault="pause", **options
    )
    feed = StrokeFeed(run, store) if store else None
    where = f"It trains on {run.device}. {run.gpu_note}".strip()
    return DockRun(run, data.config, pairs, run.worker, feed, store, where=where)


@contextmanager
def in_new_folder(parent: Path, name: str) -> Iterator[Path]:
    """Yield a folder for a run, which is removed if the block fails."""
    try:
        folder = _new_folder(parent, name)
    except OSError as error:
        raise BadInput(f"Cannot save a run in {parent}: {error}. Make room there.") from error
    try:
        yield folder
    except Exception:
        shutil.rmtree(folder)
        raise


def _new_folder(parent: Path, name: str) -> Path:
    stem = f"{datetime.now():%Y-%m-%d_%H%M%S}_{safe_name(name)}"
    parent.mkdir(parents=True, exist_ok=True)
    for folder in (parent / (f"{stem}_{n}" if n else stem) for n in count()):
        with suppress(FileExistsError):
            folder.mkdir()
            break
    return folder
