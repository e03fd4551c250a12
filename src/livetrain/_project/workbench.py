"""The dock's model: the project that is open, and going from one project to another."""

import os
from collections import deque
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, Literal
from weakref import WeakSet

from livetrain._control import EXIT_TIMEOUT, BadInput, at_exit
from livetrain._project.editing.brush import Brush
from livetrain._project.editing.corrections import tools_for
from livetrain._project.exploring.explorer import MARK, REGION
from livetrain._project.images.viewer import ViewerImages
from livetrain._project.layers import Layer, LayerList
from livetrain._project.messages import Messages
from livetrain._project.opening import FoundProject, Location, locate, locate_run, read_project
from livetrain._project.project import Project
from livetrain._project.results.others import place_of_model
from livetrain._project.saver import SAVING
from livetrain._project.scheduler import Progress, Scheduler
from livetrain._project.settings import ProjectSettings, Settings
from livetrain._project.storage.catalog import place_for_layers
from livetrain._project.storage.record import safe_name
from livetrain._project.training.training import START

_OPENING, _CLOSING = "opening", "closing"
_workbenches: "WeakSet[Workbench]" = WeakSet()


Step = Literal["paint", "measure", "export"]
"""What the user is at, once there are images."""


class Workbench:
    """The GUI thread uses it, and calls `poll` often. Nothing blocks.

    Slow work runs in the `Scheduler`, whose results come only in `poll`, so it needs no lock.
    There is always a ``project``: if no folder is open, that of the viewer's ``layers``.
    ``is_user_dragging`` is set by the viewer: a layer must not be swapped meanwhile.
    """

    def __init__(self) -> None:
        self.settings, self.messages, self.brush = Settings(), Messages(), Brush()
        self.scheduler, self.layers = Scheduler(self.messages), LayerList()
        self.is_user_dragging = False
        self.step: Step = "paint"
        self._waiting = deque[Callable[[], None]]()
        self._tried: Path | None = None  # a folder that was asked for, and has not opened
        self._process, self._is_closed = os.getpid(), True
        self._begin(read_project(Location(place_for_layers())))
        _workbenches.add(self)

    @property
    def is_starting(self) -> bool:
        return self.start_progress is not None

    @property
    def start_progress(self) -> Progress | None:
        """That of the project or the run that is on its way."""
        return self.scheduler.progress(_OPENING) or self.scheduler.progress(START)

    def do(self, command: Callable[..., object], *arguments: Any) -> None:
        """Run a command of any part. It clears the last one's messages, and never raises."""
        self.poll()
        self.messages.clear()
        with self.messages.reporting("command"):
            command(*arguments)
        self.poll()

    def set_layers(self, layers: Sequence[Layer]) -> None:
        """Take note of the viewer's layers."""
        self.layers[:] = layers
        if isinstance(self.project.images, ViewerImages) and not self._is_closed:
            with self.messages.reporting("images"):
                self.project.images.update()

    def open_project(self, folder: str | os.PathLike[str]) -> None:
        """Open a folder of images with all the work on it, or a project's own folder."""
        if (folder := _resolved(folder)) != self.project.folder or self._tried:
            refused, self._tried = self._tried, folder
            self._open(partial(locate, folder, refused))

    def open_run(self, folder: str | os.PathLike[str]) -> None:
        if self.project.training.is_busy:
            raise BadInput("Stop the current run before you open another.")
        self._open(partial(locate_run, _resolved(folder), self.project.store.path))

    def close_project(self) -> None:
        self._set_project(read_project(Location(place_for_layers())))

    def save_project_as(self, folder: str | os.PathLike[str]) -> None:
        self._in_turn(lambda: self.project.save_as(_resolved(folder)))

    def go_to_model(self, name: str) -> None:
        """Work on another of the project's models. One that is new has the same images."""
        project, settings = self.project, self.settings
        if not project.folder:
            raise BadInput("Only a folder of images can have several models. Open one first.")
        if name not in project.explorer.models:
            name = safe_name(name.strip())
            if not name.strip("_-") or name.casefold() in map(
                str.casefold, project.explorer.models
            ):
                raise BadInput("Give the model a name that no other has, such as spots.")
            settings.others = settings.others | {name: "inside"}
        same = settings.model_dump(include={"ndim", "axes", "channel_files", "names"})
        first = ProjectSettings(kind="instance", label_files="unused", **same)
        place = place_of_model(project.store.path, name)
        self._open(partial(Location, place, project.folder, settings=first))

    def load_model(self, file: str | os.PathLike[str]) -> None:
        path = Path(file).expanduser().absolute()
        self._in_turn(lambda: self.project.training.load_model(path, takes_settings=True))

    def train(self) -> None:
        self._in_turn(lambda: self.project.training.train())

    def stop(self) -> None:
        """Call off what is on its way, or else stop the run."""
        self._waiting.clear()
        if _OPENING in self.scheduler:
            self.scheduler.cancel(_OPENING)
        else:
            self.project.training.stop()

    def go_to_step(self, step: Step) -> None:
        if step != self.step:
            self.step = step
            self.project.squares.withdraw()
            self._put_tool_down()

    def pick_brush(self, value: int) -> None:
        """Paint with a class. An image that has no layer for strokes gets one."""
        images = self.project.images
        if isinstance(images, ViewerImages):
            images.ensure_labels()
        self.brush.pick(value)

    def poll(self) -> None:
        if self._is_closed:  # the dock has been shown again
            self.close_project()
        self.scheduler.collect()
        while self._waiting and not self.is_starting:
            with self.messages.reporting("command"):
                self._waiting.popleft()()
        for editor in self.project.images.editors:
            editor.is_measuring = self.step == "measure"
        self.project.poll(is_dragging=self.is_user_dragging)
        exploring = (MARK, REGION) * self.project.explorer.is_open
        if self.brush.tool and self.brush.tool not in (*tools_for(self.settings), *exploring):
            self.brush.pick_tool(None)
        if self.step == "measure" and not tools_for(self.settings):
            self.go_to_step("paint")

    def leave_run(self) -> None:
        """End all training in this process, and save the latest strokes."""
        if not self._is_closed:
            self._waiting.clear()
            self.project.training.feed()
            self.project.training.leave()
            self.project.save()

    def close(self) -> None:
        self._waiting.clear()
        self._leave_project()

    def close_at_exit(self) -> None:
        """Save on this thread, because no other can start now. Blocks."""
        if self._process == os.getpid() and not self._is_closed:  # a child has only old strokes
            self._is_closed = True
            self.project.close()
            self.scheduler.drain(EXIT_TIMEOUT, SAVING)
            self.project.store.close()

    def _put_tool_down(self) -> None:
        if self.brush.tool:
            self.brush.pick_tool(None)

    def _in_turn(self, command: Callable[[], None]) -> None:
        """A script gives its commands at once, and means each for what the last has opened."""
        if self.is_starting:
            self._waiting.append(command)
        else:
            command()

    def _open(self, find: Callable[[], Location]) -> None:
        def once_saved() -> Location:
            self.scheduler.drain(None, SAVING, _CLOSING)  # it may be the one to open, or to copy
            return find()

        self._waiting.clear()
        self.project.save()
        self.scheduler.submit(_OPENING, once_saved, self._read)

    def _read(self, location: Location) -> None:
        """The project that is open stays so until the next has been read, unless that is itself."""

        def read() -> FoundProject:
            self.scheduler.drain(None, _CLOSING)
            return read_project(location)

        if location.path == self.project.store.path:
            if location.folder == self.project.folder:
                self._tried = None
                if location.run:
                    self.project.training.open(location.run, takes_settings=True)
                return
            self.close_project()
        self.scheduler.submit(_OPENING, read, self._set_project, lambda found: found.store.close())

    def _set_project(self, found: FoundProject) -> None:
        self._leave_project()
        if self.project.folder:  # its task and its filters say nothing of open layers
            self.settings.take_saved(ProjectSettings())
        self.messages.problems.clear()
        self.step = "paint"
        self._put_tool_down()
        self._begin(found)

    def _begin(self, found: FoundProject) -> None:
        self.project = Project(found, self.layers, self.settings, self.scheduler, self.messages)
        self._is_closed, self._tried = False, None

    def _leave_project(self) -> None:
        def close() -> None:
            scheduler.drain(None, SAVING)
            if problem := store.close():
                raise BadInput(problem)

        if self._process == os.getpid() and not self._is_closed:  # a forked child has no threads
            self._is_closed, store, scheduler = True, self.project.store, self.scheduler
            self.project.close()
            scheduler.finish(_CLOSING, close)


def _resolved(path: str | os.PathLike[str]) -> Path:
    return Path(path).expanduser().resolve()


@at_exit
def _close_all() -> None:
    for workbench in list(_workbenches):
        workbench.close_at_exit()
