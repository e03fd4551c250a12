"""The dock's model: the project that is open, and going from one project to another."""

import os
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any
from weakref import WeakSet

from livetrain._control import EXIT_TIMEOUT, BadInput, at_exit
from livetrain._project.editing.brush import Brush
from livetrain._project.editing.corrections import tools_for
from livetrain._project.images.viewer import ViewerImages
from livetrain._project.layers import Layer, LayerList
from livetrain._project.messages import Messages
from livetrain._project.opening import (
    FoundProject,
    Location,
    locate,
    locate_run,
    place_in,
    read_project,
)
from livetrain._project.project import SAVING, Project
from livetrain._project.scheduler import Progress, Scheduler
from livetrain._project.settings import Settings
from livetrain._project.storage.catalog import place_for_layers
from livetrain._project.training.training import START

OPENING = "opening"
_workbenches: "WeakSet[Workbench]" = WeakSet()


class Workbench:
    """The GUI thread uses it, and calls `poll` often. Nothing blocks.

    Slow work runs in the `Scheduler`, whose results come only in `poll`, so it needs no lock.
    There is always a ``project``: if no folder is open, that of the viewer's ``layers``.
    ``is_user_dragging`` is set by the viewer: a layer must not be swapped meanwhile.
    """

    def __init__(self) -> None:
        self.settings, self.messages, self.brush = Settings(), Messages(), Brush()
        self.scheduler, self.layers = Scheduler(self.messages), LayerList()
        self.project = self._project_of(read_project(Location(place_for_layers())))
        self.is_user_dragging = self._is_between_projects = False
        self._next: Callable[[], None] | None = None
        self._process, self._is_closed = os.getpid(), False
        _workbenches.add(self)

    @property
    def is_starting(self) -> bool:
        return self.start_progress is not None

    @property
    def start_progress(self) -> Progress | None:
        """That of the project or the run that is on its way."""
        return self.scheduler.progress(OPENING) or self.scheduler.progress(START)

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
        if (folder := Path(folder).expanduser().resolve()) != self.project.folder:
            self.scheduler.submit(OPENING, partial(locate, folder), self._switch)

    def open_run(self, folder: str | os.PathLike[str]) -> None:
        if self.project.training.is_busy:
            raise BadInput("Stop the current run before you open another.")
        find = partial(locate_run, Path(folder).expanduser().resolve(), self.project.store.path)
        self.scheduler.submit(OPENING, find, self._switch)

    def save_project_as(self, folder: str | os.PathLike[str]) -> None:
        """Copy the project to a folder, and go on there. Its run comes back paused."""
        project, chosen = self.project, Path(folder).expanduser().resolve()
        name, own = project.folder.name if project.folder else "livetrain", project.store.path

        def find() -> Location:
            path = place_in(chosen, name, own)
            project.store.claim()
            return Location(path, project.folder, (f"The project is now saved in {path}.",), own)

        self.scheduler.submit(OPENING, find, self._switch)

    def close_project(self) -> None:
        self._set_project(read_project(Location(place_for_layers())))

    def load_model(self, file: str | os.PathLike[str]) -> None:
        path = Path(file).expanduser().absolute()
        self._once_open(lambda: self.project.training.load_model(path, takes_settings=True))

    def train(self) -> None:
        self._once_open(lambda: self.project.training.train())

    def stop(self) -> None:
        """Call off what is on its way, or else stop the run."""
        self._next = None
        self.scheduler.cancel(
            OPENING
        ) if OPENING in self.scheduler else self.project.training.stop()

    def pick_brush(self, value: int) -> None:
        """Paint with a class. An image that has no layer for strokes gets one."""
        images = self.project.images
        if isinstance(images, ViewerImages) and not (
            images.current and images.current.labels in self.layers
        ):
            images.add_labels()
        self.brush.pick(value)

    def poll(self) -> None:
        if self._is_closed:  # the dock has been shown again
            self.project, self._is_closed = (
                self._project_of(read_project(Location(place_for_layers()))),
                False,
            )
        self.scheduler.collect()
        if self._next and OPENING not in self.scheduler:
            command, self._next = self._next, None
            with self.messages.reporting("command"):
                command()
        if self._is_between_projects and OPENING in self.scheduler:
            return  # or else strokes would come back on layers that are about to be hidden
        self._is_between_projects = False
        self.project.poll(is_dragging=self.is_user_dragging)
        if self.brush.tool and self.brush.tool not in tools_for(self.settings):
            self.brush.pick_tool(None)

    def leave_run(self) -> None:
        """End all training in this process, and save the latest strokes."""
        if not self._is_closed:
            self.project.training.leave()
            self.project.save()

    def close(self) -> None:
        if self._process == os.getpid() and not self._is_closed:  # a forked child has no threads
            self._is_closed = True
            self.project.close()
            self.scheduler.post(SAVING, self.project.store.close)

    def close_at_exit(self) -> None:
        """Save on this thread, because no other can start now. Blocks."""
        if self._process == os.getpid() and not self._is_closed:  # a child has only old strokes
            self._is_closed = True
            self.project.close()
            self.scheduler.drain(EXIT_TIMEOUT, SAVING)
            self.project.store.close()

    def _once_open(self, command: Callable[[], None]) -> None:
        """A script may give a command right after opening a project, and mean that project."""
        self._next = command if OPENING in self.scheduler else None
        if not self._next:
            command()

    def _switch(self, location: Location) -> None:
        """The last project lets go first, as the next may be the same one."""
        self.close_project()
        self._is_between_projects = True

        def read() -> FoundProject:
            self.scheduler.drain(None, START, SAVING)
            return read_project(location)

        self.scheduler.submit(OPENING, read, self._set_project, lambda found: found.store.close())

    def _set_project(self, found: FoundProject) -> None:
        self.close()
        self.messages.problems.clear()
        self.project, self._is_closed = self._project_of(found), False

    def _project_of(self, found: FoundProject) -> Project:
        return Project(found, self.layers, self.settings, self.scheduler, self.messages)


@at_exit
def _close_all() -> None:
    for workbench in list(_workbenches):
        workbench.close_at_exit()
