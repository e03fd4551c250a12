"""The dock's longer pieces of work, of which one runs at a time."""

import math
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from livetrain._control import BadInput, SerialExecutor
from livetrain._workbench.layers import MAX_LAYER, LabelsLayer
from livetrain._workbench.reopening import as_layers
from livetrain._workbench.selection import NO_IMAGE
from livetrain._workbench.using import Job

if TYPE_CHECKING:
    from livetrain._workbench.workbench import Workbench


class Jobs:
    """``last_export`` is the folder that Export results was last asked to write."""

    def __init__(self, bench: "Workbench") -> None:
        self.last_export: Path | None = None
        self._bench = bench
        self._latest: Job | None = None

    @property
    def current(self) -> Job | None:
        return self._latest if "job" in self._bench.background else None

    @property
    def can_use_model(self) -> bool:
        return bool(self._bench.trained_run and not self.current)

    @property
    def has_results(self) -> bool:
        bench, project = self._bench, self._bench.project
        if bench.trained_run or not project:
            return bench.trained_run is not None
        return any(image.is_checked(bench.settings.label_file_use) for image in project.images)

    @property
    def is_too_large_for_a_layer(self) -> bool:
        source = self._bench.workspace.source
        return source is not None and math.prod(source.shape) > MAX_LAYER

    def predict_image(self, out: Path | None = None) -> None:
        """Predict all of the current image, into a new layer or a file."""
        if not (source := self._bench.workspace.source):
            raise BadInput(NO_IMAGE)
        name, image, run = f"{source.layer.name} prediction", source.capture(), self._bench.run
        drawn = self._bench.workspace.drawn_on(source)

        def add(result: Any) -> None:
            if run and run.makes_images:
                return self._bench.selection.add(*as_layers(result, name, source))
            layer = LabelsLayer(
                name, result, source.geometry, origin="prediction", image=source.layer
            )
            return self._bench.selection.add(layer)

        if out:
            self.start(lambda job: job.predict_to_file(image.stack, drawn, out))
        else:
            self.start(lambda job: drawn.result(job.predict(image.stack)), add)

    def predict_folder(self, images: Path, out: Path) -> None:
        self.start(lambda job: job.predict_folder(images, out))

    def export(self, kind: str, out: Path) -> None:
        self.start(lambda job: job.export(kind, out))

    def save_model(self, out: Path) -> None:
        self.start(lambda job: job.save_model(out))

    def export_results(self, out: Path) -> None:
        """Write the label images, tables and outlines of all images."""
        bench = self._bench
        if not (bench.trained_run or bench.project) or not (files := bench.workspace.results()):
            raise BadInput("There are no results yet. Paint and press Train, or load a model.")
        out = bench.project.place_for_results(out) if bench.project else out
        self.start(
            partial(Job.export_results, files=files, out=out, settings=bench.measurements.settings)
        )
        self.last_export = out

    def cancel(self) -> None:
        if self.current:
            self.current.is_cancelled = True

    def start(self, work: Callable[[Job], Any], then: Callable[[Any], None] | None = None) -> None:
        """Work with a copy of the model. The result is a note, or goes to ``then``."""

        def show(result: Any) -> None:
            if isinstance(result, str):
                bench.messages.note(result)
            elif then:
                then(result)

        if self.current:
            raise BadInput("Other work is under way. Wait for it, or press Cancel.")
        bench = self._bench
        self._latest = job = Job(bench.trained_run, bench.settings.device, bench.result_classes)
        working = SerialExecutor("livetrain-job").submit(partial(job.do, work))
        bench.background.expect("job", working, show)
