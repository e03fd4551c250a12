"""Working on a folder of images."""

import time
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from livetrain._control import BadInput, SerialExecutor
from livetrain._drawing.drawn import Drawn
from livetrain._drawing.uncertainty import Place
from livetrain._io.axes import COLOUR
from livetrain._workbench.layer_axes import AxesChoice, possible_axes
from livetrain._workbench.layers import LabelsLayer, Layer, Pair, Source
from livetrain._workbench.project.advice import advice_on_project, describe_size
from livetrain._workbench.project.browser import Browser
from livetrain._workbench.project.corrections import Corrections
from livetrain._workbench.project.images import ImageList, ProjectImage
from livetrain._workbench.project.opening import FoundProject
from livetrain._workbench.project.reading import OpenImage, Reader, Reading
from livetrain._workbench.project.record import Record
from livetrain._workbench.project.saver import Saver
from livetrain._workbench.project.scanning import Scan, name_of_added, scan
from livetrain._workbench.project.shown import ShownImage
from livetrain._workbench.project.survey import SURVEY_FILE, Survey, survey_as_text
from livetrain._workbench.project.training import Training
from livetrain._workbench.settings import Settings
from livetrain._workbench.starting import DockRun
from livetrain._workbench.using import ResultFile, ResultImage
from livetrain._workbench.workspace import Workspace

if TYPE_CHECKING:
    from livetrain._workbench.workbench import Workbench

_SCAN_SECONDS, _SCAN_REST = 2.0, 50  # the least time between scans, and that in scans' lengths
_RECORD_SECONDS, _SURVEY_SECONDS = 0.5, 30.0  # between two looks at whether these need saving
_RESULTS = "livetrain results"


class Project(Workspace):
    """Shows one image at a time, and trains on all that have labels."""

    def __init__(self, bench: "Workbench", found: FoundProject) -> None:
        super().__init__(bench)
        self.folder, self.store, self.record = found.folder, found.store, found.record
        self.record.apply(bench.settings)
        bench.classes.reset(self.record.classes)
        self.saver = Saver(self.store, bench.messages)
        self.reader = Reader(self.store, self.record.mask_values, self.saver.wait_for)
        self.images = ImageList()
        self.reader.orphans = self.images.update(found.scan)
        found.restore_survey(self.images)
        last = self.images.find(*self.record.current) if self.record.current else None
        self.browser = Browser(self, last or self.images[0])
        self.corrections, self.survey = Corrections(self), Survey(self)
        self.training = Training(self)
        self._scanner = SerialExecutor("livetrain-scan")
        self._scan_at = time.monotonic() + _SCAN_SECONDS
        self._record_at = self._survey_at = 0.0
        self._last_reading = self.reading
        self._is_reopening = bool(self.record.run or self.record.model)
        self._to_show = ""
        bench.messages.note(*found.notes)

    @property
    def reading(self) -> Reading:
        return Reading.of(self.bench.settings)

    @property
    def shown(self) -> ShownImage | None:
        return self.browser.shown

    @property
    def source(self) -> Source | None:
        return self.shown.pair.source if self.shown else None

    @property
    def strokes(self) -> LabelsLayer | None:
        return self.shown.pair.labels if self.shown else None

    @property
    def checked(self) -> LabelsLayer | None:
        return self.shown.checked if self.shown else None

    @property
    def pairs(self) -> Sequence[Pair]:
        run = self.bench.run
        has_model = run and run.config and run.config.kind == self.bench.settings.kind
        return [self.shown.pair] if self.shown and has_model and not self.checked else []

    @property
    def visible_pairs(self) -> Sequence[Pair]:
        return self.pairs

    @property
    def problems(self) -> list[str]:
        image = self.browser.wanted
        left_out = self.training.left_out.get(image)
        return [
            image.problem,
            self.images.doubt,
            f"The network does not learn from this image. {left_out}" * bool(left_out),
        ]

    @property
    def axes(self) -> AxesChoice:
        if not self.shown:
            return AxesChoice("", "", possible_axes(self.browser.unclear_ndim))
        image = self.shown.opened.stack
        return AxesChoice(image.axes, describe_size(image), possible_axes(len(image.axes)))

    def set_axes(self, axes: str) -> None:
        """Name the axes of all files that have so many. Naming a file's own ends that."""
        said = self.shown.opened.stack.said.replace(COLOUR, "C") if self.shown else ""
        self.bench.settings.axes = None if axes == said else axes

    def drawn_on(self, source: Source) -> Drawn:
        shown = self.shown
        is_shown = shown and shown.pair.source is source and not self.bench.settings.makes_images
        return shown.drawn if shown and is_shown else Drawn()

    def advice(self) -> list[str]:
        return advice_on_project(self)

    def bring_back_model(self) -> None:
        if self.record.model:
            self.training.reopen_model(self.store.models / self.record.model)
        elif self.record.run:
            self.training.reopen(self.store.runs / self.record.run)

    def add_images(self, files: Sequence[Path]) -> None:
        """Take in files from any folder, and show the first. They stay where they are."""
        for file in reversed(files):
            file = file.expanduser().resolve()
            known = (image.name for image in self.images if image.file == file)
            if not (name := next(known, "")):
                if self.images.find(name := name_of_added(file)):
                    raise BadInput(f"The project has an image named {name}. Rename {file} first.")
                self.record.added.append(str(file))
            self._to_show = name
        self._scan()

    def train(self, settings: Settings) -> None:
        self.training.start(settings)

    def continue_training(self, run: DockRun) -> None:
        assert run.handle.folder
        if (
            run.config and run.config.advice
        ):  # that run stays as it is, and a new one has its weights
            self.train(replace(self.bench.settings, start_from=run.handle.folder))
        else:
            self.training.go_on(run.handle.folder)

    def follow(self, run: DockRun) -> None:
        assert run.handle.folder
        self.training.reopen(run.handle.folder)

    def rewind(self, run: DockRun, epoch: int) -> None:
        assert run.handle.folder
        self.training.rewind(run.handle.folder, epoch)

    def go_to(self, pair: int, point: tuple[int, ...]) -> None:
        if not (image := self.training.image_of(pair)):
            raise BadInput("That place is on an image that is no longer in the project.")
        self.browser.go_to(image, Place(1.0, point))

    def load_model(self, file: Path) -> None:
        self.training.load_model(file)

    def adopt(self, run: DockRun, last: DockRun | None) -> None:
        folder, model, record = run.handle.folder, run.model_file, self.record
        names = folder.name if folder else "", f"{model.parent.name}/{model.name}" if model else ""
        if self._is_reopening and names == (record.run, record.model):
            record.apply(self.bench.settings)  # the user may have changed them since that run
        elif names != (record.run, record.model):
            self.survey.forget()
        (record.run, record.model), self._is_reopening = names, False

    def results(self) -> list[ResultFile]:
        self.saver.save(self.shown)
        reading, has_model = self.reading, self.bench.trained_run is not None
        settled = [self.shown.image] if self.shown and self.checked else []
        return [
            ResultFile(name, partial(self._open_file, series[0], reading), series[0].file)
            for name, series in self.images.files.items()
            if has_model or any(x in settled or x.is_checked(reading.label_files) for x in series)
        ]

    def place_for_results(self, out: Path) -> Path:
        """Results go beside images only in a folder of their own, which is not searched."""
        out = out.expanduser().resolve()
        if (
            any(
                file.parent == out
                for image in self.images
                for file in (image.file, image.label_file)
                if file
            )
            or out == self.folder
        ):
            out /= _RESULTS
        if out.is_relative_to(self.folder):
            name = out.relative_to(self.folder).as_posix()
            if any(image.file.is_relative_to(out) for image in self.images):
                name = (out := out / _RESULTS).relative_to(self.folder).as_posix()
            self.record.exports += [name] * (name not in self.record.exports)
            self._save_record()
        return out

    def note_opened(self, opened: OpenImage) -> None:
        """Take in what has become known by opening an image."""
        image = opened.image
        self.images.note_series(image, opened.series_count)
        is_being_changed = image in self.saver.pending or image.edits != opened.edits
        if opened.roles != image.roles and not is_being_changed:
            image.roles, image.edits = opened.roles, image.edits + 1

    def layer_changed(self, layer: Layer) -> None:
        """The saver looks at the layers' counts of edits."""
        if self.shown and layer is self.strokes:
            self.shown.note_strokes()

    def poll(self) -> None:
        now, reading = time.monotonic(), self.reading
        self.saver.poll(self.shown)
        if reading != self._last_reading:
            self._last_reading = reading
            self.survey.forget()
            self._scan()
        for part in (self.corrections, self.browser, self.training, self.survey):
            part.poll()
        measured = self.bench.measurements.current
        if self.shown and measured and measured.objects is not None:  # the survey comes later
            self.shown.image.count = measured.objects
        if now >= self._scan_at and "scan" not in self.bench.background:
            self._scan()
        if now >= self._record_at:
            self._record_at = now + _RECORD_SECONDS
            self._save_record()
        if now >= self._survey_at:
            self._survey_at = now + _SURVEY_SECONDS
            self.saver.save_text(self.store.path / SURVEY_FILE, survey_as_text(self.images))

    def save(self) -> None:
        self.saver.save(self.shown)
        for file, text in self._texts().items():
            self.saver.save_text(file, text)

    def close(self) -> None:
        self.save()
        self.saver.close()
        self.survey.close()
        for topic in ("scan", "correction", "amending", "strokes"):
            self.bench.background.forget(topic)
        self.bench.settings.axes = None
        self.bench.classes.reset({})

    def save_at_exit(self, *, is_closed: bool) -> None:
        self.saver.close_at_exit(self.shown, self._texts())

    def _texts(self) -> dict[Path, str]:
        path = self.store.path
        return {
            Record.file_in(path): self._record_text(),
            path / SURVEY_FILE: survey_as_text(self.images),
        }

    def _save_record(self) -> None:
        self.saver.save_text(Record.file_in(self.store.path), self._record_text())

    def _record_text(self) -> str:
        record, image = self.record, self.browser.wanted
        record.take(self.bench.settings)
        record.classes, record.current = self.bench.classes.by_kind, [image.name, image.series]
        return record.as_text()

    def _scan(self) -> None:
        record, began = self.record, time.monotonic()
        places = self.folder, list(record.added), list(record.exports), self.store

        def work() -> Scan:
            self.saver.executor.drain()
            return scan(*places, kind)

        def take(found: Scan) -> None:
            self.reader.orphans = self.images.update(found)
            self._scan_at = (now := time.monotonic()) + max(
                _SCAN_SECONDS, _SCAN_REST * (now - began)
            )
            if image := self.images.find(self._to_show):
                self.browser.go_to(image)
            elif self.browser.wanted not in self.images:
                self.browser.go_to(self.images[0])
            self._to_show = ""

        kind, self._scan_at = self.bench.settings.kind, began + _SCAN_SECONDS
        self.bench.background.expect("scan", self._scanner.submit(work), take)

    def _open_file(self, first: ProjectImage, reading: Reading) -> list[ResultImage]:
        """Blocks."""
        opened = [self.reader.open(first, reading)]
        for series in range(1, opened[0].series_count):
            image = self.images.find(first.name, series)
            image = image or ProjectImage(
                first.file, first.name, series, label_file=first.label_file
            )
            opened.append(self.reader.open(image, reading))
        return [ResultImage(x.stack, partial(self.reader.drawn_on, x)) for x in opened]
