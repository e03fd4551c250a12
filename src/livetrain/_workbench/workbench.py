"""The dock's model: all that it shows, and all that it can do."""

import operator
import os
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import replace
from functools import partial, wraps
from pathlib import Path
from typing import Any, Concatenate, Literal, ParamSpec
from weakref import WeakSet

from livetrain._control import BadInput, Location, SerialExecutor, State, at_exit
from livetrain._io.classes import LabelClass
from livetrain._io.regions import padded
from livetrain._workbench import starting
from livetrain._workbench.background import BackgroundTasks, Progress
from livetrain._workbench.brush import Brush
from livetrain._workbench.classes import ClassList
from livetrain._workbench.jobs import Jobs
from livetrain._workbench.layers import LabelsLayer, Layer
from livetrain._workbench.measurements import Measurements
from livetrain._workbench.messages import Messages, text_of
from livetrain._workbench.open_layers import OpenLayers
from livetrain._workbench.previews import ImagePreview, PreviewList
from livetrain._workbench.project.opening import FoundProject, open_project, project_of_run
from livetrain._workbench.project.project import Project
from livetrain._workbench.settings import Settings
from livetrain._workbench.starting import DockRun
from livetrain._workbench.status import advice_on_run
from livetrain._workbench.strokes import PieceKey
from livetrain._workbench.workspace import Workspace

P = ParamSpec("P")
Command = Callable[Concatenate["Workbench", P], None]

_PAUSES = State.PAUSING, State.PAUSED
_workbenches: "WeakSet[Workbench]" = WeakSet()


def _command(method: Command[P]) -> Command[P]:
    """Make a method clear the messages of the last command, and report its own error."""

    @wraps(method)
    def run(self: "Workbench", /, *args: P.args, **kwargs: P.kwargs) -> None:
        self.poll()
        self.messages.clear()
        with self.messages.reporting("command"):
            method(self, *args, **kwargs)

    return run


class Workbench:
    """One thread uses it, and calls `poll` often. No method blocks, and none raises.

    Importing torch, reading layers and writing files happen in order on another thread. Their
    results change the workbench only in `poll`, so it needs no lock.
    """

    def __init__(self) -> None:
        self.settings = Settings()
        self.messages = Messages()
        self.background = BackgroundTasks(self.messages)
        self.classes = ClassList(self.settings)
        self.open_layers = OpenLayers(self)
        self.selection, self.drafts = self.open_layers.selection, self.open_layers.drafts
        self.project: Project | None = None
        self.brush = Brush(self)
        self.run: DockRun | None = None
        self.start_progress = Progress()
        self.previews = PreviewList(self.settings, lambda source: self.workspace.drawn_on(source))
        self.measurements = Measurements(self)
        self.jobs = Jobs(self)
        self.is_user_dragging = False  # set by the viewer: a layer must not be swapped meanwhile
        self._run_rate: float | None = None
        self._run_settings = self.settings.of_network
        self._process, self._is_closed = os.getpid(), False
        _workbenches.add(self)

    # What to show

    @property
    def workspace(self) -> Workspace:
        return self.project or self.open_layers

    @property
    def is_starting(self) -> bool:
        return "start" in self.background

    @property
    def is_busy(self) -> bool:
        """Whether a run of this dock is starting, training or paused."""
        return self.is_starting or bool(self.run and self.run.worker and self.run.is_live)

    @property
    def can_continue(self) -> bool:
        run = None if self.is_starting else self.run
        return bool(run and run.handle.folder and not run.obstacle and not run.is_live)

    @property
    def has_other_settings(self) -> bool:
        """Whether the user has since chosen another kind of network than the run has."""
        return self.run is not None and self.settings.of_network != self._run_settings

    @property
    def trained_run(self) -> DockRun | None:
        """The run, once it can predict; in a project, only if that is what the user asks for."""
        run = self.run
        if not (run and run.config and run.trained_snapshot):
            return None
        return None if self.project and run.config.kind != self.settings.kind else run

    @property
    def result_classes(self) -> tuple[LabelClass, ...]:
        """The names and colours of what is predicted. The classes of objects are only brushes."""
        run, settings = None if self.project else self.run, self.settings
        is_other = run and run.config and run.config.kind != settings.kind
        return () if settings.finds_objects or is_other else self.classes.all

    @property
    def main_action(self) -> Literal["Train", "Pause", "Resume"]:
        """What the main button does."""
        if self.is_starting or not (self.run and self.run.can_steer):
            return "Train"
        return "Resume" if self.run.handle.status.state in _PAUSES else "Pause"

    @property
    def can_press_main(self) -> bool:
        is_stopping = self.run and self.run.handle.status.state is State.STOPPING
        return not (self.is_starting or is_stopping)

    @property
    def can_stop(self) -> bool:
        return self.is_starting or bool(self.run and self.run.can_steer)

    @property
    def visible_previews(self) -> list[ImagePreview]:
        pairs = self.workspace.visible_pairs
        return [preview for preview in self.previews if preview.pair in pairs]

    @property
    def status(self) -> str:
        if self.is_starting or "open project" in self.background:
            activity = self.start_progress.activity if self.is_starting else ""
            return " ".join([f"{activity or 'Getting ready'}…", *self.messages.notes])
        where = self.run.where if self.run and self.run.is_live else ""
        lines = *advice_on_run(self), *self.workspace.advice(), where, *self.messages.notes
        return " ".join(map(text_of, filter(None, lines)))

    @property
    def problems(self) -> list[str]:
        obstacle = self.run.obstacle if self.run else ""
        found = *self.messages.problems.values(), obstacle, *self.workspace.problems
        return list(filter(None, dict.fromkeys(map(text_of, found))))

    # Commands

    @_command
    def do(self, command: Callable[..., object], *arguments: Any) -> None:
        """Run a command of one of the workbench's parts."""
        command(*arguments)

    @_command
    def add_labels(self) -> None:
        self.selection.add_labels()

    @_command
    def open_project(self, folder: str | os.PathLike[str]) -> None:
        """Open a folder of images, with all the work that has been done on it."""
        folder = Path(folder).expanduser().resolve()
        if not (self.project and self.project.folder == folder):
            opening = SerialExecutor("livetrain-open").submit(partial(open_project, folder))
            if earlier := self.background.forget("open project"):
                earlier.add_done_callback(_release_unwanted)
            self.background.expect("open project", opening, self._set_project)

    @_command
    def close_project(self) -> None:
        self._set_project(None)

    @_command
    def press_main(self) -> None:
        """Pause, resume or train: the run's network further, if its settings still hold."""
        run, action = self.run, self.main_action
        if run and action != "Train":
            command = run.handle.request_pause if action == "Pause" else run.handle.resume
            self.background.expect("pause", command())
        elif self.is_busy:
            return
        elif run and self.can_continue and run.config and not self.has_other_settings:
            self.workspace.continue_training(run)
        else:
            is_base = run and run.can_fine_tune and not self.has_other_settings
            start_from = run.model_file if run and is_base else self.settings.start_from
            self.workspace.train(replace(self.settings, start_from=start_from))

    @_command
    def train(self) -> None:
        """Start a new network, unless one is being trained."""
        if not self.is_busy:
            self.workspace.train(replace(self.settings))

    @_command
    def start_over(self) -> None:
        """Stop, and start a new network. The last one stays in its run folder."""
        self.leave_run()
        self.workspace.train(replace(self.settings))

    @_command
    def continue_training(self) -> None:
        if self.can_continue and self.run and self.run.config:
            self.workspace.continue_training(self.run)

    @_command
    def open_run(self, folder: str | os.PathLike[str]) -> None:
        if self.is_busy:
            raise BadInput("Stop the current run before you open another.")
        if not (images := project_of_run(folder := Path(folder))):
            self._set_project(None)
            self.start(partial(starting.opened_run, folder, self.settings.device))
        elif self.project and self.project.folder == images:
            self.project.training.reopen(folder.expanduser().resolve())
        else:
            opening = self.background.executor.submit(partial(open_project, images, folder))
            self.background.expect("open project", opening, self._set_project)

    @_command
    def load_model(self, file: str | os.PathLike[str]) -> None:
        """Predict with a model file from now on. Any training stops, once that has been read."""
        self.workspace.load_model(Path(file).expanduser().absolute())

    def set_learning_rate(self, rate: float) -> None:
        self.settings.learning_rate, self.settings.is_rate_chosen = rate, True
        if self.run and self.run.can_steer:
            self.background.expect("rate", self.run.handle.set_learning_rate(rate))

    def show_epoch(self, epoch: int | None) -> None:
        """Preview an earlier epoch beside the latest, or stop doing so."""
        self.background.forget("past")
        self.previews.show_past(None)
        if self.run and epoch is not None:
            self.background.expect("past", self.run.handle.snapshot(epoch), self.previews.show_past)

    @_command
    def go_to(self, location: Location) -> None:
        """Show the place that a finding of the run is about."""
        file = Path(location.image)
        if not (self.run and PieceKey.fits(file)):
            raise BadInput(f"That place is in {location.image}, which is not open here.")
        key = PieceKey.of(file)
        offset = padded(location.point, len(key.start), 0)
        self.workspace.go_to(key.pair, tuple(map(operator.add, key.start, offset)))

    @_command
    def rewind(self, epoch: int) -> None:
        """Go back to an earlier epoch. A finished run is opened again for that, paused."""
        if self.can_continue and self.run and self.run.worker:
            self.workspace.rewind(self.run, epoch)
        elif self.run:
            past = self.previews.past
            to = past if past and past.epoch == epoch else epoch
            self.background.expect("rewind", self.run.handle.rewind(to))

    def stop(self) -> None:
        """Call off a run that is starting, or else stop the run, also in another process."""
        run = None if self.is_starting else self.run
        self.leave_run()
        if run and not run.worker and run.can_steer:
            self.background.expect("stop", run.handle.stop())

    def leave_run(self) -> None:
        """End all training in this process, and save the latest strokes."""
        self.start_progress.is_cancelled = True
        if future := self.background.forget("start"):
            future.cancel()
            future.add_done_callback(_stop_unwanted)
        self._save()
        self._stop_here(self.run)

    def close(self) -> None:
        if self._process == os.getpid():  # a forked child has none of the threads
            self._is_closed = True  # until the next `poll`
            if opening := self.background.forget("open project"):
                opening.add_done_callback(_release_unwanted)
            self.leave_run()
            self.jobs.cancel()
            self.previews.clear()
            if self.project:
                self._set_project(None)

    def save_at_exit(self) -> None:
        """Save the latest strokes on this thread, because no other can start now. Blocks."""
        if self._process == os.getpid():  # a forked child has only old strokes
            for workspace in self._workspaces:
                workspace.save_at_exit(is_closed=self._is_closed)

    # For the workbench's parts

    def start(
        self, make: Callable[[], DockRun], then: Callable[[DockRun], None] | None = None
    ) -> None:
        """Make a run in the background. It then becomes the current one, or goes to ``then``."""
        if earlier := self.background.forget("start"):
            earlier.add_done_callback(_stop_unwanted)
        self.open_layers.send_strokes()
        self.start_progress.is_cancelled, self.start_progress = True, Progress()
        making = self.background.executor.submit(partial(self.start_progress.follow, make))
        self.background.expect("start", making, then or self.show_run)

    def show_run(self, run: DockRun) -> None:
        last = self._set_run(run)
        if run.worker:
            run.worker.start()
        if run.config:
            self.settings.show(run.config, keeps_strokes=bool(run.model_file))
            self.classes.take(run.classes)
        self._run_settings = self.settings.of_network
        self.workspace.adopt(run, last)
        self.messages.note(*run.notes)

    # Keeping up

    def layer_changed(self, layer: Layer) -> None:
        """Note that a layer's pixels may have changed. Painting calls this very often."""
        if isinstance(layer, LabelsLayer):
            layer.note_edit()
        for workspace in self._workspaces:
            workspace.layer_changed(layer)

    def poll(self) -> None:
        """Take the results of finished work, pass on new strokes, and catch up with the run."""
        background, self._is_closed = self.background, False
        background.collect()
        for workspace in self._workspaces:
            workspace.poll()
        self.previews.follow(self.run, self.workspace.pairs)
        self.brush.poll()
        self.measurements.poll()
        if not (run := self.run):
            return
        if "refresh" not in background:
            background.expect("refresh", run.refresh())
        if not self.is_starting and run.take_news_of_trainer():
            self.workspace.follow(run)
        rates = run.handle.status.learning_rates
        if (
            rates and (run.worker or run.can_steer) and rates[0] != self._run_rate
        ):  # a rewind or a fault may set it back
            self._run_rate = self.settings.learning_rate = rates[0]

    @property
    def _workspaces(self) -> list[Workspace]:
        """Open layers are looked after also while a project is shown."""
        return [self.open_layers, self.project] if self.project else [self.open_layers]

    def _save(self) -> None:
        for workspace in self._workspaces:
            workspace.save()

    def _stop_here(self, run: DockRun | None) -> None:
        if run and run.worker:
            run.handle.stop()
            self.background.executor.post(run.wait_for_device)  # the next run is made after it

    def _set_run(self, run: DockRun | None) -> DockRun | None:
        """Return the last run, which is stopped."""
        last, self.run, self._run_rate = self.run, run, None
        self._stop_here(last)
        self.previews.clear()
        self.background.forget("past")
        return last

    def _set_project(self, found: FoundProject | None) -> None:
        if not (found or self.project):
            return
        self.leave_run()
        self.jobs.cancel()
        last = self._set_run(None)
        if last and last.worker:  # its folder is free only then, and may be opened again next
            self.background.executor.post(last.worker.close)
        self.selection.set_run(())
        if self.project:
            self.project.close()
        self.project = Project(self, found) if found else None
        if self.project:
            self.project.bring_back_model()


@at_exit
def _save_all() -> None:
    for workbench in list(_workbenches):
        workbench.save_at_exit()


def _stop_unwanted(starting: Future[DockRun]) -> None:
    if not starting.cancelled() and not starting.exception() and starting.result().worker:
        starting.result().handle.stop()


def _release_unwanted(opening: Future[FoundProject]) -> None:
    if not opening.cancelled() and not opening.exception():
        opening.result().store.release()
