"""Keeping a project's run supplied with its labels."""

import time
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from livetrain._control import BadInput
from livetrain._io.stack import as_volume
from livetrain._workbench import starting
from livetrain._workbench.handle import StrokeTaker
from livetrain._workbench.image_copies import WithTarget, evenly
from livetrain._workbench.project.feed import Edits
from livetrain._workbench.project.images import ProjectImage
from livetrain._workbench.project.reading import Reader, Reading
from livetrain._workbench.project.runs import ProjectRun, RunMaker, copied_model
from livetrain._workbench.settings import Settings
from livetrain._workbench.starting import DockRun

if TYPE_CHECKING:
    from livetrain._workbench.project.project import Project

_CHECK_SECONDS = 1.0  # between two looks at whether the run folder has copies of all labels
_MAX_UNLABELLED = 32  # images that a recipe learns from, if it needs no labels


class Training:
    """Starts a project's runs through the workbench, and passes changed labels on."""

    def __init__(self, project: "Project") -> None:
        self._project, self._bench = project, project.bench
        self._due_at = 0.0
        self._sent: Edits = {}

    @property
    def left_out(self) -> dict[ProjectImage, str]:
        """Why the run does not learn from some images."""
        run = self._bench.run
        return run.project_feed.problems if isinstance(run, ProjectRun) and run.project_feed else {}

    def image_of(self, pair: int) -> ProjectImage | None:
        run = self._bench.run
        feed = run.project_feed if isinstance(run, ProjectRun) else None
        return feed.image_of(pair) if feed else None

    def start(self, settings: Settings) -> None:
        project, runs = self._project, self._project.store.runs
        if not settings.makes_images:
            return self._bench.start(partial(self._maker(settings).new, runs))
        images = [project.images[n] for n in evenly(len(project.images), _MAX_UNLABELLED)]
        read = partial(_readable, project.reader, images, Reading.of(settings))
        return self._bench.start(partial(starting.new_image_run, settings, runs, "run", read))

    def go_on(self, folder: Path) -> None:
        self._bench.start(partial(self._maker(self._bench.settings).continued, folder))

    def rewind(self, folder: Path, epoch: int) -> None:
        continued = partial(self._maker(replace(self._bench.settings, epochs=0)).continued, folder)
        self._bench.start(partial(starting.rewound_run, continued, epoch))

    def reopen(self, folder: Path) -> None:
        self._bench.start(partial(self._maker(self._bench.settings).reopened, folder))

    def load_model(self, file: Path) -> None:
        pretrained, models = self._bench.settings.pretrained, self._project.store.models
        self._bench.start(partial(copied_model, file, pretrained, models))

    def reopen_model(self, file: Path) -> None:
        """The project's own names for the classes are newer than the model's."""

        def load() -> DockRun:
            return replace(starting.loaded_model(file, self._bench.settings.pretrained), classes=())

        self._bench.start(load)

    def poll(self) -> None:
        bench, run = self._bench, self._bench.run
        if not (isinstance(run, ProjectRun) and run.project_feed and run.is_live):
            return
        if bench.is_starting or "strokes" in bench.background or bench.has_other_settings:
            return
        assert isinstance(run.handle, StrokeTaker)
        if (edits := self._edits()) != self._sent or time.monotonic() >= self._due_at:
            self._sent, self._due_at = edits, time.monotonic() + _CHECK_SECONDS
            send = partial(run.project_feed.send, run.handle, edits)
            bench.background.expect("strokes", bench.background.executor.submit(send))

    def _maker(self, settings: Settings) -> RunMaker:
        project = self._project
        project.saver.save(project.shown)
        edits = dict.fromkeys(project.saver.pending, -1) | self._edits()
        return RunMaker(project.reader, edits, replace(settings), self._bench.result_classes)

    def _edits(self) -> dict[ProjectImage, int]:
        """The user's own work comes first, as only so many label files are taken."""
        label_files = self._bench.settings.label_file_use
        images = (image for image in self._project.images if image.has_labels(label_files))
        return {image: image.edits for image in sorted(images, key=lambda x: not x.roles)}


def _readable(reader: Reader, images: list[ProjectImage], reading: Reading) -> list[WithTarget]:
    """Leave out those that fail, as the list of images marks them. Blocks."""
    found, problems = list[WithTarget](), []
    for image in images:
        try:
            stack = reader.open(image, reading).stack
            found.append((as_volume(stack) if reading.ndim == 3 else stack, None))
        except BadInput as problem:
            problems.append(problem)
    if not found:
        raise problems[0]
    return found
