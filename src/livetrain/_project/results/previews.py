"""The dock's preview of one image, with the recipe's own prediction."""

import math
from concurrent.futures import Future
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from livetrain._control import AnySnapshot, Preview
from livetrain._drawing.drawn import Drawn
from livetrain._io.regions import Box, holds, intersection, middle_of, shape_of, whole, within
from livetrain._jobs import TrainedModel, use_threads_here
from livetrain._measuring.scores import renumbered
from livetrain._project.layers import ImageData, Source, is_small
from livetrain._project.results.preview_controller import PreviewController, PreviewPlan
from livetrain._project.scheduler import Scheduler
from livetrain._project.settings import Settings
from livetrain._project.training.model import Model
from livetrain.recipes import PredictSettings

_QUICK_PIXELS = 512**2  # so small a slice is previewed at once, whatever part is visible
_MAX_FIRST = {2: (96, 1024, 1024), 3: (96, 384, 384)}  # the most that the user has to wait for
_SLAB = 48
_REMEMBERED = 9  # predictions; the controller asks again for any that it has shown before those


class View(NamedTuple):
    """What the user sees of an image. ``shown`` is the data of the preview's layer, if any."""

    plane: Box
    visible: Box
    rectangle: Box
    shown: Any = None


class PreviewResult(NamedTuple):
    """With ``keep``, the layer has the image's shape, and keeps what it shows outside the box.

    ``labels`` is an image with its channels first, if the recipe makes images.
    """

    box: Box
    labels: NDArray[Any]
    uncertainty: NDArray[np.uint8] | None
    keep: bool


class _Prediction:
    """The network's own labels, and what they became with what is ``drawn``.

    No dataclass: a worker rebuilds those in a preview's output, and ``drawn`` must stay itself.
    """

    def __init__(self, labels: NDArray[Any], result: PreviewResult, drawn: Drawn | None) -> None:
        self.labels, self.result, self.drawn = labels, result, drawn


@dataclass(eq=False)
class ImagePreview:
    """Previews a model's latest weights on one image, or else those of a ``past`` epoch.

    Strokes and corrections stand in it. When they change, the network is not run again.
    """

    model: Model
    source: Source
    settings: Settings
    scheduler: Scheduler
    past: AnySnapshot | None = None
    drawn: Drawn = field(default_factory=Drawn)
    is_partial: bool = False  # whether only the middle of the view is covered
    latest: PreviewResult | None = None  # of those that cover whole planes
    arrivals: int = 0  # counts those
    _predictions: list[_Prediction] = field(default_factory=list)  # the oldest first
    _predicted_for: object = None
    _rebound: PreviewResult | None = None
    _demands: int = 0
    _plan: PreviewPlan | None = None
    _shown: Any = None

    def __post_init__(self) -> None:
        self.shows_objects = self.model.config.recipe.output == "objects"
        self.shows_images = self.model.config.recipe.output == "images"
        self.controller = PreviewController(self._request)
        self.controller.snapshot = self.past
        self._key = f"binding {id(self)}"

    @property
    def is_binding(self) -> bool:
        return self._key in self.scheduler

    @property
    def awaits_binding(self) -> bool:
        return self.scheduler.is_working(self._key)

    def predicted(self, box: Box) -> NDArray[Any] | None:
        """Return the network's own labels, if the preview has them for all of a box."""
        for each in reversed(self._predictions):
            if holds(each.result.box, box):
                return each.labels[within(box, each.result.box)]
        return None

    @property
    def is_blank(self) -> bool:
        return not self._predictions

    def begin_with(self, labels: NDArray[Any]) -> None:
        """Show an earlier prediction of all of the image, until the first of its own comes."""
        settings = self.settings
        is_plain = not settings.show_uncertainty and settings.preview_region != "rectangle"
        if settings.preview_every and is_plain:
            result = PreviewResult(whole(labels.shape), labels, None, keep=True)
            self._predictions, self._predicted_for = (
                [_Prediction(labels, result, None)],
                self._inputs(),
            )

    def demand(self) -> None:
        """Preview the latest weights on the present view, once."""
        self.controller.snapshot, self._plan = self.model.snapshot, None
        self._demands += 1

    def poll(self, view: View) -> PreviewResult | None:
        every, controller = 0 if self.past else self.settings.preview_every, self.controller
        if every:
            controller.follow(self.model.snapshot, self.model.state, every)
        if every or self.past or not self._plan:
            self._plan = self._plan_for(view)
        if (inputs := self._inputs()) != self._predicted_for:  # they may not even fit the image
            self._predictions, self._predicted_for, self._rebound = [], inputs, None
        self._shown = view.shown
        if self._rebound:  # before any newer prediction
            return self._bind_again(view.plane)
        if arrived := controller.poll(self._plan._replace(inputs=inputs)):
            new: _Prediction = arrived[1].output
            rest = (x for x in self._predictions if not holds(new.result.box, x.result.box))
            self._predictions = [*rest, new][-_REMEMBERED if new.result.keep else -1 :]
            if new.drawn is self.drawn:  # or else the latest stroke would blink
                return self._note(new.result)
        return self._bind_again(view.plane)

    def _bind_again(self, plane: Box) -> PreviewResult | None:
        """Bring what is in view up to date with the strokes, one prediction at a time."""
        result, self._rebound = self._rebound, None
        in_view = (x for x in self._predictions if _overlap(x.result.box, plane))
        stale = next((x for x in in_view if x.drawn is not self.drawn), None)
        if stale and not self.is_binding:
            before = None if result else self._shown_in(stale.result.box)
            before = stale.result.labels if before is None else before
            bind = partial(self._bound, stale.result._replace(labels=stale.labels), before)
            self.scheduler.submit(self._key, bind, partial(self._take_bound, stale))
        return result

    def _take_bound(self, old: _Prediction, new: _Prediction) -> None:
        if old in self._predictions:
            at = self._predictions.index(old)
            self._predictions[at], self._rebound = new, self._note(new.result)
            for later in self._predictions[at + 1 :]:  # it is drawn over them
                if _overlap(later.result.box, new.result.box):
                    later.drawn = None

    def _note(self, result: PreviewResult) -> PreviewResult:
        if result.labels.shape[-2:] == self.source.shape[-2:]:
            self.latest, self.arrivals = result, self.arrivals + 1
        return result

    def _bound(self, predicted: PreviewResult, before: NDArray[Any] | None) -> _Prediction:
        """Objects keep the numbers that they had ``before``. Blocks."""
        drawn = self.drawn
        labels = drawn.result(predicted.labels, predicted.box)
        labels = renumbered(labels, before) if self.shows_objects else labels
        return _Prediction(predicted.labels, predicted._replace(labels=labels), drawn)

    def _shown_in(self, box: Box) -> NDArray[Any] | None:
        fits = self._shown is not None and self._shown.shape == self.source.shape
        return self._shown[box].copy() if fits and self.shows_objects else None

    def _inputs(self) -> tuple[ImageData, bool, int, int]:
        with_uncertainty = self.settings.show_uncertainty and not (self.past or self.shows_images)
        source = self.source
        return source.capture(), with_uncertainty, source.layer.revision, self._demands

    def _plan_for(self, view: View) -> PreviewPlan:
        shape = self.source.shape
        ndim = min(self.model.config.ndim or 2, len(shape))  # a 3D network also takes a lone plane
        wanted = rest = view.rectangle
        if self.settings.preview_region != "rectangle":
            is_quick = math.prod(shape_of(view.plane)) <= _QUICK_PIXELS
            wanted = view.plane if is_quick else view.visible
            rest = whole(shape) if self.settings.preview_region == "whole" else view.plane
        first = middle_of(wanted, _MAX_FIRST[ndim])
        self.is_partial = first != wanted and not is_small(shape)
        rest = () if not is_small(shape) else wanted if self.past else rest
        return PreviewPlan(first, None, rest, (_SLAB, *shape[-2:])[-ndim:])

    def _request(self, snapshot: AnySnapshot, box: Box) -> Future[Preview]:
        image, with_uncertainty, *_ = self._inputs()
        before, keep = self._shown_in(box), bool(self._plan and self._plan.all)
        uncertainty = np.zeros(shape_of(box), np.uint8) if with_uncertainty else None

        def predict(model: TrainedModel) -> _Prediction:
            use_threads_here(1)  # the other cores are training's and the window's
            settings = PredictSettings(region=box, uncertainty=uncertainty, quick=True)
            labels = model.predict(image.stack, settings)
            return self._bound(PreviewResult(box, labels, uncertainty, keep), before)

        return self.model.preview(snapshot, predict)


class PreviewList(list[ImagePreview]):
    """The preview of the image on screen, and a second one while a ``past`` epoch is shown."""

    def __init__(self, settings: Settings, scheduler: Scheduler) -> None:
        self.past: AnySnapshot | None = None
        self._settings, self._scheduler = settings, scheduler

    @property
    def present(self) -> ImagePreview | None:
        return next((preview for preview in self if not preview.past), None)

    def awaits(self, drawn: Drawn) -> bool:
        """Whether the latest strokes are still on their way to the screen."""
        return any(preview.is_binding or preview.drawn is not drawn for preview in self)

    def follow(self, model: Model | None, source: Source | None, drawn: Drawn) -> None:
        known = {(x.model, x.source, x.past): x for x in self}
        self.clear()
        if model and source and not drawn.is_checked:
            for past in dict.fromkeys([None, self.past]):
                if (key := (model, source, past)) in known:
                    self.append(known.pop(key))
                else:
                    self.append(ImagePreview(model, source, self._settings, self._scheduler, past))
                self[-1].drawn = drawn
        for preview in known.values():
            preview.controller.close()


def _overlap(first: Box, second: Box) -> bool:
    return min(shape_of(intersection(first, second))) > 0
