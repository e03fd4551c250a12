"""All the labels that an image is measured with. The live tables and the export both take these."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from livetrain._control import BadInput
from livetrain._drawing.large import large_result
from livetrain._io.lazy import OnDemand
from livetrain._io.regions import Box, read_box, shape_of, start_of
from livetrain._jobs import Beside, Labelled, MeasureSettings, Progress, TrainedModel
from livetrain._measuring.edits import edited_in
from livetrain._measuring.frames import dimensions_of
from livetrain._project.images.image import OpenImage
from livetrain._project.results.basis import Basis
from livetrain._project.results.others import OtherModel
from livetrain._project.storage.record import Outline, Region


class Experiment(NamedTuple):
    """``regions`` are those that the user has drawn, by the image's `key_of`."""

    measuring: MeasureSettings
    inside: Sequence[OtherModel] = ()
    within: Sequence[OtherModel] = ()
    regions: Mapping[str, Region] = {}


def key_of(image: OpenImage) -> str:
    return image.record.digest or image.record.name


@contextmanager
def labelling(
    name: str,
    image: OpenImage,
    basis: Basis,
    experiment: Experiment,
    model: TrainedModel | None,
    progress: Progress,
    predicted: Any = None,
) -> Iterator[tuple[Labelled, Any]]:
    """Yield the result, and the network's own labels, which may be given. Blocks."""
    if image.is_in_doubt:
        raise BadInput(
            "It has other pixels than when you labelled it. Go to it, and say whether its "
            "labels fit."
        )
    own, place = experiment.regions.get(key_of(image)), (image.record.name, image.record.series)
    if not own and any(each.image == place for each in experiment.regions.values()):
        raise BadInput(
            "It has other pixels than when you drew its region. Go to it, and under Explore press "
            "Clear or draw the region again."
        )
    outlines = own.outlines if own else []
    stack, drawn, unusual = image.stack, basis.standing(image.drawn), None
    if dimensions_of(stack, slicewise=experiment.measuring.slicewise) == 3:
        for other in experiment.inside:
            other.check_finds_volumes()
    with ExitStack() as arrays:
        with suppress(*[BadInput] * drawn.is_checked):  # that needs no network
            if not model:
                raise BadInput("It is not checked, and no network has been trained.")
            if predicted is None:
                predicted = arrays.enter_context(model.predicting(stack, progress))
        if model and not (drawn.is_checked or model.config.advice):
            unusual = model.why_unusual(stack)
        labels = arrays.enter_context(large_result(drawn, predicted, partial(progress, 1)))
        inside, within = (
            {
                x.name: arrays.enter_context(x.labels_of(image, basis.options, progress))
                for x in others
            }
            for others in (experiment.inside, experiment.within)
        )
        region = OnDemand(
            stack.extent, np.dtype(bool), partial(_in_all, outlines, [*within.values()])
        )
        beside = Beside(inside, region if outlines or within else None)
        edited = partial(edited_in, predicted)
        yield Labelled(name, stack, labels, unusual, edited, drawn.is_checked, beside), predicted


def _in_all(outlines: Sequence[Outline], others: Sequence[Any], box: Box) -> Any:
    """An outline holds on all slices and frames."""
    from PIL import Image, ImageDraw

    height, width = shape_of(box)[-2:]
    plane = Image.new("1", (width, height), not outlines)
    for outline in outlines:
        corners = np.subtract(outline, start_of(box)[-2:])[:, ::-1]
        ImageDraw.Draw(plane).polygon(corners.ravel().tolist(), 1)
    mask = np.broadcast_to(np.array(plane), shape_of(box))
    for labels in others:
        mask = mask & (read_box(labels, box) != 0)
    return mask
