"""The dock's preview of one image, with the recipe's own prediction."""

import math
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from livetrain._control import AnySnapshot, Preview, RunHandle, SerialExecutor
from livetrain._drawing.drawn import Drawn
from livetrain._io.regions import Box, holds, intersection, middle_of, shape_of, whole, within
from livetrain._jobs import TrainedModel, use_threads_here
from livetrain._measuring.scores import renumbered
from livetrain._workbench.layers import ImageData, Pair, Source, is_small
from livetrain._workbench.preview_controller import PreviewController, PreviewPlan
from livetrain._workbench.settings import Settings
from livetrain._workbench.starting import DockRun
from livetrain.recipes import PredictSettings, RecipeConfig

_QUICK_PIXELS = 512**2  # so small a slice is previewed at once, whatever part is visible
_MAX_FIRST = {2: (96, 1024, 1024), 3: (96, 384, 384)}  # the most that the user has to wait for
_SLAB = 48
_COVERED = object()  # in place of a version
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


@dataclass(eq=False)
class _Prediction:
    """The network's own labels, and what they became under one ``version`` of the strokes."""

    labels: NDArray[Any]
    result: PreviewResult
    version: object


@dataclass(eq=False)
class ImagePreview:
    """Previews the run's latest weights on one image, or else those of a ``past`` epoch.

    Strokes and corrections stand in it. When they change, the network is not run again.
    """

    run: RunHandle
    config: RecipeConfig
    pair: Pair
    settings: Settings
    drawn_on: Callable[[Source], Drawn]
    past: AnySnapshot | None = None
    is_partial: bool = False  # whether only the middle of the view is covered
    latest: PreviewResult | None = None  # of those that cover whole planes
    arrivals: int = 0  # counts those
    _predictions: list[_Prediction] = field(default_factory=list)  # the oldest first
    _predicted_for: object = None
    _binding: tuple[_Prediction, Future[_Prediction]] | None = None
    _drawn: Drawn = field(default_factory=Drawn)
    _demands: int = 0
    _plan: PreviewPlan | None = None
    _shown: Any = None

    def __post_init__(self) -> None:
        self.shows_objects = self.config.recipe.output == "objects"
        self.shows_images = self.config.recipe.output == "images"
        self.controller = PreviewController(self.run, self._request)
        self.controller.snapshot = self.past
        self._executor = SerialExecutor("livetrain-binding")

    @property
    def is_binding(self) -> bool:
        return self._binding is not None and not self._binding[1].done()

    def predicted(self, box: Box) -> NDArray[Any] | None:
        """Return the network's own labels, if the preview has them for all of a box."""
        for each in reversed(self._predictions):
            if holds(each.result.box, box):
                return each.labels[within(box, each.result.box)]
        return None

    def demand(self) -> None:
        """Preview the latest weights on the present view, once."""
        self.controller.snapshot, self._plan = self.run.latest_snapshot, None
        self._demands += 1

    def poll(self, view: View) -> PreviewResult | None:
        every, controller = 0 if self.past else self.settings.preview_every, self.controller
        latest = self.run.latest_snapshot
        if every and latest and (latest.step or controller.snapshot):  # not an untrained network
            controller.follow(every)
        if every or self.past or not self._plan:
            self._plan = self._plan_for(view)
        if (inputs := self._inputs()) != self._predicted_for:  # they may not even fit the image
            self._predictions, self._predicted_for = [], inputs
        self._shown, self._drawn = view.shown, self.drawn_on(self.pair.source)
        if arrived := controller.poll(self._plan._replace(inputs=inputs)):
            new: _Prediction = arrived[1].output
            rest = (x for x in self._predictions if not holds(new.result.box, x.result.box))
            self._predictions = [*rest, new][-_REMEMBERED if new.result.keep else -1 :]
            if new.version == self._drawn.version:  # or else the latest stroke would blink
                return self._note(new.result)
        return self._bind_again(view.plane)

    def _bind_again(self, plane: Box) -> PreviewResult | None:
        """Bring what is in view up to date with the strokes, one prediction at a time."""
        result = None
        if self._binding and self._binding[1].done():
            (old, future), self._binding = self._binding, None
            if old in self._predictions:
                at = self._predictions.index(old)
                self._predictions[at] = new = future.result()
                for later in self._predictions[at + 1 :]:  # it is drawn over them
                    if _overlap(later.result.box, new.result.box):
                        later.version = _COVERED
                result = self._note(new.result)
        in_view = (x for x in self._predictions if _overlap(x.result.box, plane))
        stale = next((x for x in in_view if x.version != self._drawn.version), None)
        if stale and not self._binding:
            before = None if result else self._shown_in(stale.result.box)
            before = stale.result.labels if before is None else before
            bind = partial(self._bound, stale.result._replace(labels=stale.labels), before)
            self._binding = stale, self._executor.submit(bind)
        return result

    def _note(self, result: PreviewResult) -> PreviewResult:
        if result.labels.shape[-2:] == self.pair.source.shape[-2:]:
            self.latest, self.arrivals = result, self.arrivals + 1
        return result

    def _bound(self, predicted: PreviewResult, before: NDArray[Any] | None) -> _Prediction:
        """Objects keep the numbers that they had ``before``. Blocks."""
        drawn = self._drawn
        labels = drawn.result(predicted.labels, predicted.box)
        labels = renumbered(labels, before) if self.shows_objects else labels
        return _Prediction(predicted.labels, predicted._replace(labels=labels), drawn.version)

    def _shown_in(self, box: Box) -> NDArray[Any] | None:
        fits = self._shown is not None and self._shown.shape == self.pair.source.shape
        return self._shown[box].copy() if fits and self.shows_objects else None

    def _inputs(self) -> tuple[ImageData, bool, int, int]:
        with_uncertainty = self.settings.show_uncertainty and not (self.past or self.shows_images)
        source = self.pair.source
        return source.capture(), with_uncertainty, source.layer.revision, self._demands

    def _plan_for(self, view: View) -> PreviewPlan:
        shape = self.pair.source.shape
        ndim = min(self.config.ndim or 2, len(shape))  # a 3D network also takes a lone plane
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

        def predict(model: Any, _: None) -> _Prediction:
            use_threads_here(1)  # the other cores are training's and the window's
            settings = PredictSettings(region=box, uncertainty=uncertainty, quick=True)
            labels = TrainedModel(self.config, model).predict(image.stack, settings)
            return self._bound(PreviewResult(box, labels, uncertainty, keep), before)

        return self.run.preview(None, snapshot, predict)


class PreviewList(list[ImagePreview]):
    """One preview for each image, and a second one while a ``past`` epoch is shown."""

    def __init__(self, settings: Settings, drawn_on: Callable[[Source], Drawn]) -> None:
        self.past: AnySnapshot | None = None
        self._settings, self._drawn_on = settings, drawn_on

    def follow(self, run: DockRun | None, pairs: Sequence[Pair]) -> None:
        snapshots = dict.fromkeys([None, self.past])
        wanted = [(pair, past) for past in snapshots for pair in pairs if run and run.config]
        self._keep([preview for preview in self if (preview.pair, preview.past) in wanted])
        present = [(preview.pair, preview.past) for preview in self]
        for pair, past in wanted:
            if run and run.config and (pair, past) not in present:
                self.append(
                    ImagePreview(run.handle, run.config, pair, self._settings, self._drawn_on, past)
                )

    def show_past(self, past: AnySnapshot | None) -> None:
        self.past = past
        self._keep([preview for preview in self if not preview.past])

    def update_now(self) -> None:
        for preview in self:
            if not preview.past:
                preview.demand()

    def clear(self) -> None:
        self.past = None
        self._keep([])

    def _keep(self, kept: list[ImagePreview]) -> None:
        for preview in set(self) - set(kept):
            preview.controller.close()
        self[:] = kept


def _overlap(first: Box, second: Box) -> bool:
    return min(shape_of(intersection(first, second))) > 0
