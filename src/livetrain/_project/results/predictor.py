"""Which of a project's images is predicted next in the background, and what is kept of that."""

import json
import time
from contextlib import suppress
from functools import lru_cache, partial
from typing import Any, NamedTuple

from numpy.typing import NDArray

from livetrain._control import AnySnapshot, State, parse_json
from livetrain._drawing.uncertainty import Place
from livetrain._project.images.image import ImageSource, ProjectImage
from livetrain._project.results.basis import Basis
from livetrain._project.results.surveying import BATCH_SECONDS, Prediction, Survey, survey
from livetrain._project.results.tables import LiveTables, table_for
from livetrain._project.scheduler import Scheduler
from livetrain._project.training.model import Model

_KEY = "predicting"
_REST = 3  # times the length of a task, while training needs the cores
_RETRY_SECONDS = 3.0  # for an image that has failed: its disk may be back
_MAX_BATCH = 32
_MAX_AHEAD, _AHEAD_SECONDS = 2**22, 20.0  # the pixels of the next image; and its labels' age
_Row = tuple[str, int, bool, int | None, list[Place], list[Place]]


class _Stamp(NamedTuple):
    """What a result was made of: counts of the changes to the basis, the tables and the image."""

    generation: int = 0
    request: int = 0
    edits: int = -1


class BackgroundPredictor:
    """Goes round the images until all are up to date: edited ones first, then the oldest.

    A missing table of the current image comes before all, and then the next image. The current
    prediction is kept for edits, and the next one for its preview.
    """

    def __init__(self, images: ImageSource, scheduler: Scheduler, saved: bytes) -> None:
        self.live = LiveTables(images)
        self._images, self._scheduler = images, scheduler
        self._basis: tuple[Basis, AnySnapshot | None] | None = None
        self._generation = 0
        self._seen: dict[ProjectImage, _Stamp] = {}
        self._kept: dict[ProjectImage, Prediction | None] = {}
        self._load = lru_cache(1)(Model.load)
        self._idle_until = self._retry_at = self._ahead_until = 0.0
        by_name = {(image.name, image.series): image for image in images.images}
        with suppress(ValueError):  # what is lost is soon found again
            for name, series, *state in parse_json(list[_Row], saved):
                if image := by_name.get((name, series)):
                    image.is_predicted, image.count, image.places, image.visited = state  # type: ignore[assignment]

    @property
    def is_up_to_date(self) -> bool:
        return self._basis is not None and not self.is_busy and not self._due()

    @property
    def is_busy(self) -> bool:
        return _KEY in self._scheduler

    def as_text(self) -> str:
        known = (x for x in self._images.images if x.is_predicted or x.count is not None)
        rows = [(x.name, x.series, x.is_predicted, x.count, x.places, x.visited) for x in known]
        return json.dumps(rows)

    def kept_for(self, version: object, model: Model) -> NDArray[Any] | None:
        """Return the labels that a model has given these pixels of the current image, if kept."""
        kept = self._kept.get(self._images.current) if self._images.current else None
        is_same = self._basis and self._basis[0].model is model and kept and kept.version == version
        return kept.labels if kept and is_same and _is_small(kept) else None

    def poll(self, basis: Basis, following: ProjectImage | None, *, is_urgent: bool) -> None:
        model, now, current = basis.model, time.monotonic(), self._images.current
        snapshot = model.snapshot if model and not model.makes_images else None
        if (basis, snapshot) != self._basis:
            if self._basis and self._basis[0].options != basis.options:
                self.forget()
            elif self._basis and self._basis[0].model is not model:
                self._scheduler.cancel(_KEY)
                self._kept = {}
            self._basis, self._generation = (basis, snapshot), self._generation + 1
            for image in self._images.with_results:
                image.is_stale = True
        is_next_awaited = bool(following and snapshot and following not in self._kept)
        is_table_awaited = bool(self.live.experiment and current and not self._turn(current)[0])
        is_awaited = is_next_awaited or is_table_awaited
        is_training = bool(model and model.state is State.RUNNING) and not is_urgent
        has_rested = self._scheduler.has_rested(
            _KEY, times=_REST * (is_training and not is_awaited)
        )
        if not has_rested or (now < self._idle_until and not is_awaited):
            return
        self._drop_gone()
        images = self._due()
        if is_table_awaited and current in images[:1]:
            images = images[:1]
        elif following and (is_next_awaited or (now > self._ahead_until and following in images)):
            images = [following]
        if not images and now >= self._retry_at and self._scheduler.has_rested(_KEY, times=_REST):
            images, self._retry_at = [x for x in self._seen if x.problem], now + _RETRY_SECONDS
            images.sort(key=self._seen.__getitem__)
        if not images:
            self._idle_until = now + BATCH_SECONDS
            return
        readers = {image: self._images.reader(image) for image in images[:_MAX_BATCH]}
        stamps = {image: self._stamp(image) for image in readers}
        live = self.live
        tabulate = live.experiment and partial(table_for, live.experiment, live.marks)
        work = partial(survey, readers, basis, snapshot, self._load, dict(self._kept), tabulate)
        self._scheduler.submit(_KEY, work, partial(self._take, stamps, following, basis, snapshot))

    def forget(self) -> None:
        """Drop what an earlier network, or other settings, have found."""
        self._scheduler.cancel(_KEY)
        for image in {*self._images.with_results, *self._seen}:
            image.is_predicted, image.count, image.places, image.visited = False, None, [], []
            image.unusual, image.figures, image.is_surveyed = "", None, False
        self._seen, self._idle_until, self._kept = {}, 0.0, {}

    def rest(self) -> None:
        """Nobody needs the results now. Drop them, because they would not be kept up to date."""
        if self._basis:
            for image in self._seen:
                image.problem = ""
            self.forget()
            self._basis = None

    def _drop_gone(self) -> None:
        for image in {*self._seen, *self._kept}.difference(self._images.with_results):
            self._seen.pop(image, None)
            self._kept.pop(image, None)

    def _stamp(self, image: ProjectImage) -> _Stamp:
        """Return the stamp of an up-to-date result. If no table is wanted, any request will do."""
        seen = self._seen.get(image, _Stamp())
        request = self.live.requests if self.live.experiment else seen.request
        return _Stamp(self._generation, request, image.edits)

    def _turn(self, image: ProjectImage) -> tuple[bool, bool, int, int]:
        seen, is_current = self._seen.get(image, _Stamp()), image is self._images.current
        lacks_table = is_current and (
            self.live.lacks(image) or seen.request != self._stamp(image).request
        )
        is_new = not is_current and seen.edits < 0
        return seen.edits == image.edits and not lacks_table, is_new, seen.generation, seen.request

    def _due(self) -> list[ProjectImage]:
        assert self._basis
        (basis, snapshot), live = self._basis, self.live

        def is_due(image: ProjectImage) -> bool:
            is_wanted = snapshot or live.experiment or image.is_checked(basis.options)
            is_old = self._seen.get(image) != self._stamp(image) or live.lacks(image)
            return bool(is_wanted) and is_old

        return sorted(filter(is_due, self._images.with_results), key=self._turn)

    def _take(
        self,
        stamps: dict[ProjectImage, _Stamp],
        following: ProjectImage | None,
        basis: Basis,
        snapshot: AnySnapshot | None,
        results: dict[ProjectImage, Survey],
    ) -> None:
        current, kept = self._images.current, self._kept
        if following in results:
            self._ahead_until = time.monotonic() + _AHEAD_SECONDS
        for image, result in results.items():
            self._seen[image], found = stamps[image], result.prediction
            kept[image] = found if found and (image is current or _is_small(found)) else None
            generation, _, edits = stamps[image]
            if snapshot or image.is_checked(basis.options):  # or else the saved count stays
                _note(image, result)
                image.is_stale = (generation, edits) != (self._generation, image.edits)
            if result.opened and edits == image.edits:  # or its files may be others by now
                self._images.note_opened(image, result.opened)
        self._kept = {x: kept[x] for x in (current, following) if x and x in kept}
        if self.live.experiment and stamps[next(iter(results))].request == self.live.requests:
            self.live.take({image: x.table or x.problem for image, x in results.items()})


def _note(image: ProjectImage, result: Survey) -> None:
    image.problem, image.unusual, image.is_surveyed = result.problem, result.unusual, True
    count = result.figures.found.get("count") if result.figures else None
    image.count, image.weight = None if count is None else round(count), result.weight
    image.figures = None if result.opened and result.opened.is_in_doubt else result.figures
    image.is_predicted, image.places = result.places is not None, result.places or []


def _is_small(found: Prediction) -> bool:
    return found.labels is not None and found.labels.size <= _MAX_AHEAD
