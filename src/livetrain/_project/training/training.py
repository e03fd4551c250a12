"""Starting, opening and steering a project's run, or ending it for a model file."""

from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, Literal

import livetrain as lt
from livetrain._control import BadInput, LivetrainError, RunInUse, State
from livetrain._jobs import TAKES_STROKES
from livetrain._project.classes import ClassList
from livetrain._project.images.image import ImageSource, ProjectImage
from livetrain._project.images.run_layers import RunImage, read_run_images
from livetrain._project.images.viewer import ViewerImages
from livetrain._project.layers import LayerList, Source
from livetrain._project.messages import Messages, text_of
from livetrain._project.scheduler import Scheduler
from livetrain._project.settings import Settings
from livetrain._project.storage.store import ProjectStore
from livetrain._project.training.current import CurrentModel, ModelFile
from livetrain._project.training.feeder import Feeder
from livetrain._project.training.launcher import DockRun, Request, launch
from livetrain._project.training.model import Model
from livetrain._runs.remote import Link
from livetrain.recipes import RecipeConfig

START = "start"
_CHECK_SECONDS = 1.0  # between two looks at the run's folder
_PAUSES = State.PAUSING, State.PAUSED


class Training:
    """A project has a ``model``, which is that of its ``run`` or is loaded from a file."""

    def __init__(
        self,
        images: ImageSource,
        layers: LayerList,
        store: ProjectStore,
        settings: Settings,
        classes: ClassList,
        scheduler: Scheduler,
        messages: Messages,
    ) -> None:
        self.run: DockRun | None = None
        self.current = CurrentModel(images, store, settings, classes, messages)
        self._images, self._layers, self._store = images, layers, store
        self._settings, self._classes = settings, classes
        self._scheduler, self._messages = scheduler, messages
        self._link: Link | None = None
        self._rate: float | None = None
        self._feeder = Feeder(images, settings, classes, scheduler, messages)

    @property
    def model(self) -> Model | None:
        return self.current.model

    @property
    def is_starting(self) -> bool:
        return START in self._scheduler

    @property
    def is_busy(self) -> bool:
        """Whether a run in this process is starting, training or paused."""
        return self.is_starting or bool(self.run and self.run.trainer and self.run.is_live)

    @property
    def can_continue(self) -> bool:
        run = None if self.is_starting else self.run
        return bool(run and run.handle.folder and not run.obstacle and not run.is_live)

    @property
    def can_stop(self) -> bool:
        return self.is_starting or bool(self.run and self.run.is_live)

    @property
    def main_action(self) -> Literal["Train", "Pause", "Resume"]:
        """What the main button does."""
        if self.is_starting or not (self.run and self.run.is_live):
            return "Train"
        return "Resume" if self.run.handle.status.state in _PAUSES else "Pause"

    @property
    def can_press_main(self) -> bool:
        is_stopping = self.run and self.run.handle.status.state is State.STOPPING
        return not (self.is_starting or is_stopping)

    @property
    def left_out(self) -> dict[ProjectImage, str]:
        """Why the run does not learn from some images."""
        return self.run.feed.problems if self.run and self.run.feed and self.run.is_live else {}

    def press_main(self) -> None:
        """Pause, resume or train: the model further, if its settings still hold."""
        run, model, action = self.run, self.model, self.main_action
        if run and action == "Pause":
            self._scheduler.expect("pause", run.handle.request_pause())
        elif run and action == "Resume":
            self._resume(run)
        elif self.is_busy:
            return
        elif not model or self.current.has_other_settings:
            self.train()
        elif run and self.can_continue and not model.config.advice:
            self._launch(folder=run.handle.folder)
        elif self._settings.sparse and 0 in model.mask_values:
            text = (
                "This model has learnt classes from full masks. The dock cannot fine-tune it here."
            )
            self._messages.confirm(text, "Train a new network", self.train, "Keep the model")
        else:  # a run of an earlier release stays as it is, and a new one has its weights
            folder = run.handle.folder if run and self.can_continue else None
            self._launch(start_from=model.file or folder)

    def train(self) -> None:
        """Start a new network, unless one is being trained."""
        if not self.is_busy or (self.run and self.run.opened_at is not None):
            self._launch()

    def start_over(self) -> None:
        """Stop, and start a new network. The last one stays in its run folder."""
        self.leave()
        self._launch()

    def rewind(self, epoch: int, snapshot: Any = None) -> None:
        """Go back to an earlier epoch. A finished run is opened again for that, paused."""
        if self.run and self.can_continue:
            self._launch(folder=self.run.handle.folder, rewind_to=epoch)
        elif self.run:
            self._scheduler.expect("rewind", self.run.handle.rewind(snapshot or epoch))

    def open(self, folder: Path, *, takes_settings: bool) -> None:
        """Bring a run back with its images, paused. One that cannot be trained here is followed."""
        images, opened = self._images, self._layers.images

        def read() -> tuple[RecipeConfig | None, list[RunImage], str]:
            try:
                config = RecipeConfig.of(lt.load_run(folder, weights=False))
                return config, read_run_images(folder, opened, self._store), ""
            except BadInput as problem:
                return None, [], text_of(problem)

        def go_on(found: tuple[RecipeConfig | None, list[RunImage], str]) -> None:
            config, layers, problem = found
            if config and takes_settings:
                self._settings.take_config(config, keeps_strokes=False)
            if isinstance(images, ViewerImages):
                images.take_in(layers)
            self._launch(takes_settings, folder=folder, is_only_opened=True, problem=problem)

        if isinstance(images, ViewerImages):
            self._scheduler.submit(START, read, go_on)
        else:
            go_on((None, [], ""))

    def load_model(self, file: Path, *, takes_settings: bool) -> None:
        """Predict with a model file from now on. Any training stops, once that has been read."""

        def take(found: ModelFile) -> None:
            show = partial(self._show, takes_settings, None, found.model)
            self.current.if_classes_fit(found, show)

        read = self.current.reader(file, takes_settings=takes_settings)
        self._scheduler.submit(START, read, take)

    def set_learning_rate(self, rate: float) -> None:
        self._settings.learning_rate, self._settings.is_rate_chosen = rate, True
        if self.run and self.run.is_live:
            self._scheduler.expect("rate", self.run.handle.set_learning_rate(rate))

    def stop(self) -> None:
        """Call off a run that is starting, or else stop the run, also in another process."""
        run = None if self.is_starting else self.run
        self.feed()
        self.leave()
        if run and not run.trainer and run.is_live:
            self._scheduler.expect("stop", run.handle.stop())

    def feed(self) -> None:
        """Pass the changed labels on to a run that can take them."""
        if self.run and not (self.is_starting or self.current.has_other_labels):
            self._feeder.send(self.run)

    def leave(self) -> None:
        """End all training in this process."""
        self._scheduler.cancel(START)
        if self.run and (worker := self.run.worker):
            worker.stop()
            # Its folder and its device are free only then, and the next start comes after it.
            self._scheduler.finish(START, partial(_wait_for, worker))

    def poll(self, *, is_showing: bool) -> None:
        """While a stroke ``is_showing``, preparing it for training waits a moment for the core."""
        self.current.follow_channels()
        if not (run := self.run):
            return
        scheduler, status = self._scheduler, run.handle.status
        if "refresh" not in scheduler:
            scheduler.expect("refresh", run.handle.refresh())
        if run.opened_at is not None and (
            status.state is State.RUNNING or status.step != run.opened_at
        ):
            run.opened_at = None
        if (
            (rates := status.learning_rates)
            and rates[0] != self._rate
            and (run.trainer or run.is_live)
        ):
            self._rate = self._settings.learning_rate = rates[0]  # a rewind or a fault may set it
        if self.is_starting:
            return
        if not self.current.has_other_labels:
            self._feeder.poll(run, is_showing=is_showing)
        link = None if run.takes_labels else self._link
        if run.trainer and link and scheduler.has_rested("other trainer", _CHECK_SECONDS):
            scheduler.submit(
                "other trainer", partial(_has_trainer, link), partial(self._follow, run)
            )

    def _launch(
        self, takes_settings: bool = False, start_from: Path | None = None, **how: Any
    ) -> None:
        images, settings = self._images, self._settings.model_copy()
        settings.start_from, is_new = start_from or settings.start_from, "folder" not in how
        uses_layers = not (settings.image_folder or how.get("is_only_opened"))
        if (
            isinstance(images, ViewerImages)
            and uses_layers
            and (is_new or (self.run and self.run.feed))
        ):
            images.prepare_training(is_new_run=is_new)
        for editor in images.editors:
            editor.commit()
        target = images.target if isinstance(images, ViewerImages) else None
        request = Request(
            settings=settings,
            readers=self._feeder.first_readers(),
            classes=self._classes.for_results(None),
            store=self._store,
            is_of_layers=isinstance(images, ViewerImages),
            target=Source(target.siblings or [target]).capture() if target else None,
            **how,
        )
        self._feeder.begin(saved_classes=request.classes if is_new else ())
        if self.run and self.run.trainer:
            self.leave()
        show = partial(self._show_run, takes_settings, is_new, bool(settings.image_folder))
        self._scheduler.submit(START, partial(launch, request), show, _stop_unwanted)

    def _show_run(
        self, takes_settings: bool, is_new: bool, is_of_files: bool, run: DockRun
    ) -> None:
        if is_new:
            self._settings.model_files = []
        self._show(takes_settings, run, run.model)
        self._feeder.add(run.waiting)
        self._messages.note(*run.notes)
        if run.worker:
            run.worker.start()
        if not self.current.has_other_labels:
            self._feeder.include_learnt(run)
        folder = run.handle.folder if is_new and is_of_files else None
        if folder and isinstance(self._images, ViewerImages):
            read = partial(read_run_images, folder, self._layers.images, self._store)
            self._scheduler.submit("first image", read, self._images.take_in)

    def _show(self, takes_settings: bool, run: DockRun | None, model: Model | None) -> None:
        self.leave()
        self._feeder.cancel()
        for key in ("other trainer", "refresh"):
            self._scheduler.cancel(key)
        self.run, self._rate = run, None
        self._link = Link(run.handle.folder) if run and run.handle.folder else None
        self.current.take(model, takes_settings=takes_settings)

    def _resume(self, run: DockRun) -> None:
        def claim_and_resume() -> bool:
            assert run.worker
            try:  # or else the training thread would meet the lock as a fault
                run.worker.submit(lambda: None, edit=True).result()
            except RunInUse:
                return True
            run.worker.resume()
            return False

        if run.opened_at is None:
            self._scheduler.expect("pause", run.handle.resume())
        else:
            self._scheduler.submit("resume", claim_and_resume, partial(self._follow, run))

    def _follow(self, run: DockRun, is_taken_over: bool) -> None:
        if is_taken_over and run is self.run and not self.is_starting:
            self._launch(folder=run.handle.folder, is_only_opened=True)


def _wait_for(worker: "lt.TrainingWorker") -> None:
    with suppress(LivetrainError):
        worker.wait()


def _has_trainer(link: Link) -> bool:
    """Whether `livetrain resume` now trains a run."""
    with suppress(BadInput):
        if (seen := link.look()).listener and seen.is_sure:
            return lt.load_run(link.run, weights=False).settings.get(TAKES_STROKES) is True
    return False


def _stop_unwanted(run: DockRun) -> None:
    if run.worker:
        run.worker.stop()
