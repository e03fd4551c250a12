"""Making a project's run. These functions block, and import torch."""

import hashlib
import shutil
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import livetrain as lt
from livetrain._control import BadInput
from livetrain._io.classes import LabelClass
from livetrain._workbench import starting
from livetrain._workbench.handle import DockHandle
from livetrain._workbench.project.feed import Edits, ProjectFeed
from livetrain._workbench.project.reading import Reader, Reading
from livetrain._workbench.settings import Settings
from livetrain._workbench.starting import DockRun
from livetrain.recipes import RecipeConfig, list_recipes

_TOO_OLD = (
    "This run is from an earlier release, and cannot learn from new labels. Choose Model > "
    "Start over."
)


@dataclass(eq=False)
class ProjectRun(DockRun):
    """A run that learns from a project, through ``project_feed``."""

    project_feed: ProjectFeed | None = None


@dataclass(frozen=True)
class RunMaker:
    """Holds what a project was like at the moment when the user asked for a run."""

    reader: Reader
    edits: Edits
    settings: Settings
    classes: Sequence[LabelClass]

    def new(self, parent: Path) -> DockRun:
        with starting.in_new_folder(parent, "run") as folder:
            run = self._trainable(self.settings.recipe_config(), folder, self.settings.epochs)
        if self.settings.is_rate_chosen:
            run.handle.set_learning_rate(self.settings.learning_rate)
        return run

    def continued(self, folder: Path) -> DockRun:
        saved = lt.load_run(folder)
        epochs = self.settings.epochs and saved.epoch + self.settings.epochs
        run = self._trainable(RecipeConfig.of(saved), folder, epochs, resumed=saved)
        if self.settings.is_rate_chosen:
            run.handle.set_learning_rate(self.settings.learning_rate)
        return run

    def reopened(self, folder: Path) -> DockRun:
        """Bring a run back, paused. One that cannot be trained here is followed."""
        config, obstacle = RecipeConfig.of(saved := lt.load_run(folder)), ""
        handle = starting.following(saved, config)
        if handle.takes_strokes:
            if config.advice and list_recipes()[config.kind].finds_objects:
                return DockRun(handle, config, (), obstacle=_TOO_OLD)
            return ProjectRun(handle, config, (), project_feed=self._feed(config))
        try:
            if not (handle.seen.alive or config.advice):
                planned = saved.settings["epochs"] or 0
                epochs = planned if planned > saved.epoch else 0
                run = self._trainable(config, folder, epochs, resumed=saved, defer_lock=True)
                run.handle.request_pause()
                return run
        except BadInput as problem:
            obstacle = f"The last network cannot be trained further. {problem}"
        return DockRun(handle, config, (), obstacle=obstacle)

    def _feed(self, config: RecipeConfig) -> ProjectFeed:
        settings = replace(self.settings, kind=config.kind, ndim=config.ndim or 2)
        return ProjectFeed(self.reader, Reading.of(settings))

    def _trainable(
        self, config: RecipeConfig, folder: Path, epochs: int, **options: Any
    ) -> DockRun:
        feed, refusals = self._feed(config), []
        options |= {"device": self.settings.device, "on_fault": "pause", "classes": self.classes}
        if list_recipes()[config.kind].makes_images:  # its folder has all that it learns from
            data = starting.training_data(config, None, folder)
            handle = DockHandle(None, data, folder, epochs or None, **options)
            return DockRun(handle, data.config, (), handle.worker)
        for examples in filter(None, feed.first_choices(self.edits)):
            data = starting.training_data(config, examples, folder)
            try:
                handle = DockHandle(None, data, folder, epochs or None, **options)
            except BadInput as refusal:
                refusals.append(feed.with_names(refusal))
            else:
                feed.start_with(examples, self.edits)
                return ProjectRun(handle, data.config, (), handle.worker, project_feed=feed)
        nothing = f"Nothing is painted yet. {list_recipes()[config.kind].instructions}"
        raise BadInput(next(iter([*refusals, *feed.problems.values()]), nothing))


def copied_model(file: Path, pretrained: str | None, models: Path) -> DockRun:
    """Load a model file, and keep a copy, so that the project has it also if that file goes."""
    run = starting.loaded_model(file, pretrained)
    try:
        with file.open("rb") as stream:
            copy = models / hashlib.file_digest(stream, "sha256").hexdigest()[:12] / file.name
        if not copy.exists():
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, copy)
    except OSError as error:
        raise BadInput(f"Cannot copy {file} to {models}: {error}. Make room there.") from error
    return replace(run, model_file=copy)
