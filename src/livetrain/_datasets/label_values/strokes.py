"""Telling strokes from full masks by their look, to catch strokes that are given as masks."""

from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from livetrain._control import BadInput, Remedy, Setting
from livetrain._datasets.labels import LabelImage, sample_boxes
from livetrain._io.regions import shape_of
from livetrain._io.stack import Stack

_MOST_PAINTED = 0.15  # of a plane
_LONG = 8  # a stroke's area, in squares of its half width; a disc has 3
_FAINT = 0.2  # the step in brightness at a stroke's edge, in standard deviations of the image
_BESIDE = 0.3  # the share of a stroke that may lie next to another
_PLANES = 8


def check_no_strokes(pairs: Sequence[tuple[Stack, LabelImage]]) -> None:
    """Refuse masks in which one of several values is long and thin, and outlines nothing."""
    values = {value for _, labels in pairs for value in labels.counted_values} - {0}
    planes = list(islice(_painted_planes(pairs), _PLANES)) if 2 <= len(values) <= _PLANES else []
    if not planes or np.mean([np.mean(plane > 0) for _, plane in planes]) > _MOST_PAINTED:
        return
    for value in sorted(values):
        own = [(image, plane) for image, plane in planes if (plane == value).any()]
        if 2 * len(own) > len(planes) and all(_is_stroke(*each, value) for each in own):
            raise BadInput(
                f"{pairs[0][1].stack.name} looks like strokes, and not like a full mask: its "
                f"value {value} is on thin lines that follow nothing in the image.",
                Remedy("If 0 means that nothing is painted, {}.", Setting.SPARSE),
                Remedy("If 0 is the background, {}.", Setting.BACKGROUND, 0),
            )


def _painted_planes(pairs: Sequence[tuple[Stack, LabelImage]]) -> Iterator[tuple[Any, Any]]:
    for image, labels in pairs:
        box = next((x for x in sample_boxes(labels.shape) if labels[x].any()), None)
        if box:
            size = shape_of(box)[-2:]
            yield image.read(box).reshape(-1, *size), labels[box].reshape(size)


def _is_stroke(image: NDArray[Any], plane: NDArray[Any], value: int) -> bool:
    mask = plane == value
    if ndimage.maximum_filter((plane > 0) & ~mask, 5)[mask].mean() > _BESIDE:
        return False  # it is the outline of another value
    parts, count = ndimage.label(mask, np.ones((3, 3)))
    depths = ndimage.maximum(ndimage.distance_transform_edt(mask), parts, range(1, count + 1))
    if mask.sum() < _LONG * np.square(depths).sum():
        return False
    distance, image = ndimage.distance_transform_edt(~mask), image.astype(np.float32)
    step = image[:, mask].mean(axis=1) - image[:, (distance > 1) & (distance <= 3)].mean(axis=1)
    return bool((abs(step) <= _FAINT * image.std(axis=(1, 2))).all())
