"""Measuring the result that is on screen."""

import time
from collections.abc import Mapping
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from livetrain._control import SerialExecutor
from livetrain._io.regions import Box, shape_of, whole
from livetrain._io.stack import Stack
from livetrain._jobs import MeasureSettings, measure
from livetrain._workbench.layers import ImageData, LabelsLayer, is_small
from livetrain._workbench.previews import ImagePreview

if TYPE_CHECKING:
    from livetrain._workbench.workbench import Workbench

_REST = 4  # times the length of a measurement, before the next of the same result


class Measured(NamedTuple):
    """The rows of one result, as ``objects.csv`` has them, with napari's ``index`` column."""

    owner: LabelsLayer | ImagePreview
    features: Mapping[str, NDArray[Any]]
    text: str
    objects: int | None  # if it is of the whole image


class _Target(NamedTuple):
    owner: LabelsLayer | ImagePreview
    box: Box
    labels: NDArray[Any]
    version: object


class Measurements:
    """Follows the checked result of the current image, or else its preview."""

    def __init__(self, bench: "Workbench") -> None:
        self._bench, self._executor = bench, SerialExecutor("livetrain-measure")
        self._latest: Measured | None = None
        self._asked: tuple[object, ...] = ()
        self._due_at = 0.0

    @property
    def settings(self) -> MeasureSettings:
        bench = self._bench
        chosen, config = (
            bench.settings,
            bench.run.config if bench.run and not bench.project else None,
        )
        return MeasureSettings(
            as_objects=config.recipe.output == "objects" if config else chosen.finds_objects,
            classes=bench.result_classes,
            min_size=chosen.min_size,
            max_size=max(chosen.max_size, chosen.min_size) if chosen.max_size else None,
            drop_edge=chosen.drop_edge,
            outlines=chosen.outlines,
            slicewise=(config.ndim if config else chosen.ndim) != 3,
        )

    @property
    def current(self) -> Measured | None:
        """The latest measurement, if that is of what is on screen."""
        target, latest = self._target(), self._latest
        return latest if latest and target and latest.owner is target.owner else None

    @property
    def text(self) -> str:
        project = self._bench.project
        count = project.browser.wanted.count if project else None
        if current := self.current:
            return current.text
        return "" if count is None else _counted(count)

    def poll(self) -> None:
        bench, target, source = self._bench, self._target(), self._bench.workspace.source
        if not (target and source) or "measuring" in bench.background:
            return
        asked = target.owner, target.version, (settings := self.settings)
        is_new = not self._latest or self._latest.owner is not target.owner
        if asked != self._asked and (is_new or time.monotonic() >= self._due_at):
            self._asked, began = asked, time.monotonic()
            work = self._executor.submit(partial(_measure, source.capture(), target, settings))
            bench.background.expect("measuring", work, partial(self._take, began))

    def _take(self, began: float, measured: Measured) -> None:
        self._latest = measured
        self._due_at = time.monotonic() + _REST * (time.monotonic() - began)

    def _target(self) -> _Target | None:
        workspace, run = self._bench.workspace, self._bench.run
        if (run and run.makes_images and workspace.pairs) or self._bench.settings.makes_images:
            return None
        if layer := workspace.checked:
            box = whole(layer.data.shape)
            return (
                _Target(layer, box, layer.data, layer.edits) if is_small(layer.data.shape) else None
            )
        for preview in self._bench.visible_previews:
            is_current = workspace.source and preview.pair.source.layer is workspace.source.layer
            if is_current and not preview.past and (latest := preview.latest):
                return _Target(preview, latest.box, latest.labels, preview.arrivals)
        return None


def _measure(data: ImageData, target: _Target, settings: MeasureSettings) -> Measured:
    image, box = data.stack, target.box
    if not (is_whole := shape_of(box) == image.extent):
        image = Stack(image.name, image.read(box), "C" + image.order, image.spacing, image.unit)
    rows = measure(image, np.array(target.labels), settings)
    for name in () if is_whole else [x for x in rows if x in ("frame", "slice", "centroid_z")]:
        del rows[name]  # they would count from the box
    if settings.as_objects:
        text = _counted(len(rows["label"]))
    else:
        sizes = rows["area" if "area" in rows else "volume"]
        names = dict.fromkeys(rows["class"])
        shares = (f"{x} {sizes[rows['class'] == x].sum() / sizes.sum():.0%}" for x in names)
        text = ", ".join(shares)
    part = "this slice" if max(shape_of(box)[:-2], default=1) == 1 else "these slices"
    features = {"index": rows["label"], **rows}
    objects = len(rows["label"]) if is_whole and settings.as_objects else None
    return Measured(target.owner, features, text if is_whole else f"{text} in {part}", objects)


def _counted(count: int) -> str:
    return f"{count:,} object{'s' * (count != 1)}"
