"""Predicting and measuring a few images, off the window's thread."""

import math
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

from numpy.typing import NDArray

from livetrain._accuracy import Figures, Weight, figures_of, weight_of
from livetrain._control import AnySnapshot, BadInput, report_progress
from livetrain._drawing.drawn import Drawn
from livetrain._drawing.large import large_result
from livetrain._drawing.uncertainty import Place, UnsurePlaces
from livetrain._io.regions import middle_of, padded, start_of, whole
from livetrain._jobs import TrainedModel, use_threads_here
from livetrain._project.images.image import OpenImage, ProjectImage, Reader
from livetrain._project.messages import text_of
from livetrain._project.results.basis import Basis
from livetrain._project.results.tables import MAX_PIXELS, Table
from livetrain._project.training.model import Model
from livetrain.recipes import PredictSettings

BATCH_SECONDS = 0.25
"""Images are taken for so long, so that small ones need not wait for a poll."""
_MIDDLE = (64, 1024, 1024)
_go_on = partial(report_progress, "")


class Prediction(NamedTuple):
    """What some weights make of one version of an image's pixels. ``labels`` cover all of it."""

    snapshot: AnySnapshot
    version: object
    labels: NDArray[Any] | None
    places: list[Place]
    unusual: str


class Survey(NamedTuple):
    """All that is found out about one image."""

    opened: OpenImage | None = None
    figures: Figures | None = None
    weight: Weight = Weight(0, 0)
    places: list[Place] | None = None  # None if it needs no prediction, or can have none
    unusual: str = ""
    problem: str = ""
    table: Table | str = ""
    prediction: Prediction | None = None


def survey(
    readers: dict[ProjectImage, Reader],
    basis: Basis,
    snapshot: AnySnapshot | None,
    load: Callable[[Model, AnySnapshot], TrainedModel],
    kept: dict[ProjectImage, Prediction | None],
    tabulate: Callable[..., Table | str] | None,
) -> dict[ProjectImage, Survey]:
    """Take the first image, and more while there is time. Blocks."""
    results, end, network = {}, time.monotonic() + BATCH_SECONDS, None
    for image, read in readers.items():
        try:
            if snapshot or tabulate:  # a table may need the project's other models
                use_threads_here(1)
            opened, found = read(basis.options), None
            drawn = basis.standing(None if opened.is_in_doubt else opened.drawn)
            is_needed = bool(drawn.squares) or not drawn.is_checked
            if basis.model and snapshot:
                network = load(basis.model, snapshot)
            if network and snapshot and (is_needed or tabulate):
                with suppress(*[BadInput] * (not is_needed)):
                    found = _predict(opened, network, snapshot, kept.get(image))
            result = _look_at(opened, drawn, basis, found if is_needed else None)
            table = tabulate(opened, basis, network, found and found.labels) if tabulate else ""
            results[image] = result._replace(table=table, prediction=found)
        except Exception as error:  # one image must not stop the others
            results[image] = Survey(problem=text_of(error))
        if time.monotonic() > end:
            break
    return results


def _predict(
    opened: OpenImage, network: TrainedModel, snapshot: AnySnapshot, kept: Prediction | None
) -> Prediction:
    if kept and kept.snapshot is snapshot and kept.version == opened.version:
        return kept
    stack, box = opened.stack, whole(opened.stack.extent)
    if is_large := math.prod(stack.extent) > MAX_PIXELS:
        box = middle_of(box, padded(_MIDDLE, len(box), 1))
    unsure = UnsurePlaces(stack.extent)
    labels = network.predict(
        stack, PredictSettings(region=box, uncertainty=unsure, progress=_go_on)
    )
    places, unusual = [x.moved(start_of(box)) for x in unsure.places], network.why_unusual(stack)
    return Prediction(snapshot, opened.version, None if is_large else labels, places, unusual)


def _look_at(opened: OpenImage, drawn: Drawn, basis: Basis, found: Prediction | None) -> Survey:
    labels = found.labels if found else None
    places, unusual = (found.places, found.unusual) if found else (None, "")
    if places and drawn.checked is not None:
        places = [x for x in places if not drawn.checked[x.point[:-2]]]
    if labels is None and not drawn.is_checked:
        return Survey(opened, places=places, unusual=unusual)
    with large_result(drawn, labels, partial(_go_on, 1)) as result:
        digest = opened.record.digest
        figures = figures_of(opened.stack, labels, result, drawn, basis.measuring, digest)
    weight = Weight(0, 0) if labels is None else weight_of(labels, opened.drawn)
    return Survey(opened, figures, weight, places, unusual)
