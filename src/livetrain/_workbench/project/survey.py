"""Predicting all of a project's images in the background, to count and to find mistakes."""

import json
import math
import time
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from livetrain._control import AnySnapshot, LivetrainError, SerialExecutor, State
from livetrain._drawing.uncertainty import Place, UnsurePlaces
from livetrain._io.regions import middle_of, padded, start_of, whole
from livetrain._jobs import MeasureSettings, TrainedModel, measure, use_threads_here
from livetrain._workbench.background import Cancelled, is_exiting
from livetrain._workbench.project.images import ImageList, ProjectImage
from livetrain._workbench.project.reading import OpenImage, Reading
from livetrain.recipes import PredictSettings, RecipeConfig

if TYPE_CHECKING:
    from livetrain._workbench.project.project import Project

SURVEY_FILE = "survey.json"
_REST = 3  # times the length of a task, while training needs the cores
_MAX_PIXELS = 2**26  # of a larger image only the middle is searched, and nothing is counted
_MIDDLE = (64, 1024, 1024)
_BATCH_SECONDS = 0.25  # images are taken for so long, so that small ones need not wait for a poll
_MAX_BATCH = 32


class _Result(NamedTuple):
    image: ProjectImage
    opened: OpenImage | None = None
    objects: int | None = None
    places: list[Place] | None = None  # None if it was not predicted
    problem: str = ""
    unusual: str = ""


class _Basis(NamedTuple):
    """What an image's count and places depend on, besides the work on it."""

    snapshot: AnySnapshot | None
    config: RecipeConfig | None
    reading: Reading
    settings: MeasureSettings


class Survey:
    """Goes round the images, the longest unseen first, until all are up to date."""

    def __init__(self, project: "Project") -> None:
        self._project, self._executor = project, SerialExecutor("livetrain-survey")
        self._basis: _Basis | None = None
        self._generation = 0
        self._seen: dict[ProjectImage, tuple[int, int]] = {}  # the generation and the edits
        self._task: tuple[Future[list[_Result]], _Basis, dict[ProjectImage, Any], float] | None = (
            None
        )
        self._due_at = 0.0
        self._model: tuple[AnySnapshot, TrainedModel] | None = None  # for the executor's thread
        self._is_cancelled = False

    @property
    def is_up_to_date(self) -> bool:
        return self._task is None and self._basis == self._present_basis() and not self._due()

    def poll(self) -> None:
        if (basis := self._present_basis()) != self._basis:
            self._basis, self._generation = basis, self._generation + 1
        if self._task and self._task[0].done():
            (future, asked, marks, began), self._task = self._task, None
            for result in future.result() if asked.reading == basis.reading else ():
                self._seen[result.image] = marks[result.image]
                self._take(result)
            run = self._project.bench.run
            is_training = bool(run and run.handle.status.state is State.RUNNING)
            self._due_at = time.monotonic() + is_training * _REST * (time.monotonic() - began)
        if not self._task and time.monotonic() >= self._due_at:
            self._due_at = time.monotonic() + _BATCH_SECONDS
            if images := self._due()[:_MAX_BATCH]:
                marks = {image: (self._generation, image.edits) for image in images}
                future = self._executor.submit(partial(self._look_at_some, images, basis))
                self._task = future, basis, marks, time.monotonic()

    def forget(self) -> None:
        """Drop what an earlier network, or other settings, have found."""
        for image in self._project.images:
            image.is_predicted, image.count, image.places, image.visited = False, None, [], []
            image.unusual = ""
        self._seen = {}

    def close(self) -> None:
        self._is_cancelled = True

    def _present_basis(self) -> _Basis:
        bench = self._project.bench
        run = None if bench.settings.makes_images else bench.trained_run
        model = (run.trained_snapshot, run.config) if run else (None, None)
        return _Basis(*model, self._project.reading, bench.measurements.settings)

    def _due(self) -> list[ProjectImage]:
        basis, seen = self._basis, self._seen
        assert basis

        def is_due(image: ProjectImage) -> bool:
            is_wanted = basis.snapshot or image.is_checked(basis.reading.label_files)
            return bool(is_wanted) and seen.get(image) != (self._generation, image.edits)

        return sorted(filter(is_due, self._project.images), key=lambda x: seen.get(x, (0, 0))[0])

    def _take(self, result: _Result) -> None:
        image = result.image
        image.problem, image.count, image.unusual = result.problem, result.objects, result.unusual
        image.is_predicted, image.places = result.places is not None, result.places or []
        if result.opened:
            self._project.note_opened(result.opened)

    # On the executor's thread

    def _look_at_some(self, images: list[ProjectImage], basis: _Basis) -> list[_Result]:
        results, end = [], time.monotonic() + _BATCH_SECONDS
        with suppress(Cancelled):
            for image in images:
                try:
                    results.append(self._look_at(image, basis))
                except (LivetrainError, MemoryError, RuntimeError) as error:
                    results.append(_Result(image, problem=str(error)))
                if time.monotonic() > end:
                    break
        return results

    def _look_at(self, image: ProjectImage, basis: _Basis) -> _Result:
        reader, as_objects = self._project.reader, basis.reading.finds_objects
        opened = reader.open(image, basis.reading)
        stack, drawn, labels, places = opened.stack, reader.drawn_on(opened), None, None
        box, unusual = whole(stack.extent), ""
        if drawn.checked is None and basis.snapshot:
            if math.prod(stack.extent) > _MAX_PIXELS:
                box = middle_of(box, padded(_MIDDLE, len(box), 1))
            unsure = UnsurePlaces(stack.extent)
            settings = PredictSettings(region=box, uncertainty=unsure, progress=self._go_on)
            model = self._model_for(basis)
            labels, unusual = model.predict(stack, settings), model.why_unusual(stack)
            places = [place.moved(start_of(box)) for place in unsure.places]
        has_all = drawn.checked is not None or (labels is not None and box == whole(stack.extent))
        if not (has_all and as_objects):
            return _Result(image, opened, None, places, unusual=unusual)
        with drawn.large_result(labels, partial(self._go_on, 1)) as result:
            rows = measure(stack, result, basis.settings, with_shapes=False)["label"]
        return _Result(image, opened, len(rows), places, unusual=unusual)

    def _model_for(self, basis: _Basis) -> TrainedModel:
        assert basis.snapshot
        assert basis.config
        use_threads_here(1)
        if not self._model or self._model[0] is not basis.snapshot:
            network = basis.config.recipe.load_model(basis.snapshot.state_dict())
            self._model = basis.snapshot, TrainedModel(basis.config, network)
        return self._model[1]

    def _go_on(self, fraction: float) -> None:
        if self._is_cancelled or is_exiting():
            raise Cancelled


def survey_as_text(images: ImageList) -> str:
    rows = [
        [x.name, x.series, x.is_predicted, x.count, x.places, x.visited]
        for x in images
        if x.is_predicted or x.count is not None
    ]
    return json.dumps(rows)


def read_survey(file: Path) -> Callable[[ImageList], None]:
    """Return what gives images their saved state. The survey soon finds what is lost. Blocks."""
    rows: list[Any] = []
    with suppress(Exception):
        for name, series, is_predicted, count, *both in json.loads(file.read_bytes()):
            places = [[Place(float(u), tuple(map(int, at))) for u, at in x] for x in both]
            rows.append((str(name), int(series), bool(is_predicted), count and int(count), *places))

    def restore(images: ImageList) -> None:
        for name, series, *state in rows:
            if image := images.find(name, series):
                image.is_predicted, image.count, image.places, image.visited = state

    return restore
