"""Telling images from labels by their look, to catch the two being given in the wrong order."""

from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from skimage import measure

from livetrain._control import BadInput
from livetrain._datasets.labels import LabelImage, sample_boxes
from livetrain._io.opening import contents
from livetrain._io.regions import middle_of, whole
from livetrain._io.stack import Stack, reading

_MANY_VALUES = 16


def check_no_photograph(labels: LabelImage, image: Stack) -> list[NDArray[Any]]:
    """Refuse labels that are really an image. Return the sample of them that was looked at."""
    box = sample_boxes(labels.shape)[0]
    try:
        planes = labels.sample()
    except BadInput:  # such as fractions
        _check_planes(image.name, image.read(box)[0], labels.stack.name, labels.stack.read(box)[0])
        raise
    if planes and _is_photograph(planes[0]):
        _check_planes(image.name, image.read(box)[0], labels.stack.name, planes[0])
        if _commonest(planes[0]).mean() < 0.25 and len(np.unique(planes[0])) < planes[0].size / 4:
            raise BadInput(
                f"{labels.stack.name} looks like an image and not like labels: most pixels differ "
                "from their neighbours. Give labels, with one value for each class or object. If "
                "it is a mask with soft edges, as from resizing or JPEG, save it again unsmoothed."
            )
    return planes


def check_not_swapped(labels: LabelImage, image: Stack, *, is_speckled: bool) -> None:
    """Catch the images that pass for soft masks, such as saturated ones, by their even partner."""
    box = sample_boxes(labels.shape)[0]
    plane = labels.stack.read(box)[0]
    if _roughness(plane) > 0.15 and (is_speckled or _has_many_shades(plane)):
        other = image.read(box)[0]
        if other.min() < other.max() and _roughness(other) < 0.1:
            hint = " If the order is right, the labels have soft edges: save them unsmoothed."
            raise BadInput(_swapped(image.name, labels.stack.name) + hint)


def check_order(image: Path, labels: Path) -> None:
    """Raise if two files that do not open as a pair seem to be swapped."""
    planes = []
    with suppress(BadInput):
        for path in (image, labels):
            stored = next(iter(contents(path).values()))
            size = [1024 if axis in "YX" else 1 for axis in stored.axes]
            with reading(path):
                planes.append(
                    np.asarray(stored.pixels[middle_of(whole(stored.pixels.shape), size)])
                )
    if len(planes) == 2:
        _check_planes(str(image), planes[0], str(labels), planes[1])


def _check_planes(name: str, image: NDArray[Any], labels_name: str, labels: NDArray[Any]) -> None:
    if image.min() < image.max() and _roughness(image) < 0.2 and _is_photograph(labels):
        raise BadInput(_swapped(name, labels_name))


def _swapped(name: str, labels_name: str) -> str:
    return (
        f"The images and the labels seem to be swapped: {name} looks like labels, and "
        f"{labels_name} like an image. They are in the wrong order; give the images first."
    )


def _has_many_shades(plane: NDArray[Any]) -> bool:
    values, counts = np.unique(plane, return_counts=True)
    if len(values) <= _MANY_VALUES:
        return False
    # Tiny objects are rough too, but each value is one patch, of several pixels.
    patches = measure.label(np.searchsorted(values, plane).squeeze() + 1).max()
    return bool(patches >= min(2 * len(values), (plane.size - counts.max()) / 2))


def _is_photograph(plane: NDArray[Any]) -> bool:
    if _roughness(plane) < 0.3 or not np.isfinite(plane).all() or not _has_many_shades(plane):
        return False
    values, counts = np.unique(plane, return_counts=True)
    # A soft mask is rough too, but most of its pixels are near its least or its greatest value.
    shades = (values.astype(float) - values[0]) / (float(values[-1]) - float(values[0]))
    middle, ends = counts[abs(shades - 0.5) < 0.3].sum(), (shades < 0.1, shades > 0.9)
    is_mask = min(counts[end].sum() for end in ends) > 0.1 * middle
    return not is_mask or np.sort(counts)[-3:].sum() < 0.5 * plane.size


def _roughness(plane: NDArray[Any]) -> float:
    """Return how often two neighbours differ, outside the background."""
    values = plane.ravel()
    is_inside = ~_commonest(values)
    pairs = is_inside[1:] & is_inside[:-1]
    return float(np.count_nonzero(pairs & (values[1:] != values[:-1])) / max(1, pairs.sum()))


def _commonest(values: NDArray[Any]) -> NDArray[np.bool_]:
    some, counts = np.unique(values.ravel()[:: values.size // 4096 | 1], return_counts=True)
    return values == some[counts.argmax()]
