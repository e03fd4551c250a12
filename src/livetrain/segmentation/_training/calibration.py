"""Choosing from the labels which necks separate objects, and what is too small to be one."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage
from skimage.measure import label

from livetrain._datasets.examples import Example
from livetrain._drawing.object_labels import BORDER, INSIDE, objects_in, unpacked
from livetrain._io.regions import Box, around, box_at, shape_of, start_of
from livetrain._measuring.scores import overlaps
from livetrain._networks import some
from livetrain.recipes import PredictSettings, Recipe
from livetrain.segmentation._inference.necks import WIDEST_NECK, parts_between_necks
from livetrain.segmentation._networks.inputs import ModelInput
from livetrain.segmentation._networks.segmenter import Segmenter

_EXAMPLES = 10
_REACH = {2: (160, 160), 3: (20, 40, 40)}  # from a label, in the network's pixels
_TOO_MANY = 0.18  # no neck is cut if the widest cuts this share of what belongs together
_SLIPS = 0.04  # the share of Inside strokes that cross a contact, if the user paints no borders
_FEW_BORDERS, _FEW = 5, 10  # so many borders teach a little, and so many objects prove a little
_SOME, _MANY = 3, 20  # objects; fewer say nothing of the rest, or little
_TINY = 4  # pixels; no labels show that a smaller object is more than noise
_SIDE = 0.15  # the share of a label that must lie beyond a neck


def calibrate(recipe: Recipe, model: Segmenter, examples: Sequence[Example]) -> None:
    """Set a model's ``neck`` and ``smallest``, by what it finds under the labels with neither.

    The more labelled objects the widest neck would cut, the narrower it gets. With few labels,
    necks are trusted as far as the user has shown no other way to tell objects apart.
    """
    model.neck.zero_()
    model.smallest.fill_(min(_TINY, model.config.smallest))
    was_training, sizes, tried, wrong, borders = model.average.training, [], 0.0, 0, 0
    model.average.eval()
    for example in some(examples, _EXAMPLES):
        strokes, whole = _labels_of(example, model)
        borders += label(strokes == BORDER).max() + len(np.unique(whole)) - 1
        # The model counts in its own pixels, and the result has those of the image.
        zoom = np.divide(ModelInput(model.config, example.image).extent, example.image.extent)
        zoom = zoom[-example.ndim :]
        found, held = _found_under_labels(recipe, model, example, zoom)
        sizes += (np.unique(found[found > 0], return_counts=True)[1] * zoom.prod()).tolist()
        tried += sum(_spans(found, held))
        wrong += sum(_are_cut(found, held, (zoom * model.config.image_voxel).tolist()))
    model.average.train(was_training)
    taught = borders / (borders + _FEW_BORDERS)
    share = max(0, wrong / (tried + _FEW) - _SLIPS * (1 - taught))
    doubt = taught * math.exp(-tried / _FEW) / 2
    model.neck.fill_(WIDEST_NECK * max(0, 1 - (share / _TOO_MANY) ** 2 - doubt))
    model.smallest.fill_(_smallest_of(sizes, model.config.smallest))


def _smallest_of(sizes: Sequence[float], usual: float) -> float:
    """Go below the ``usual`` limit only if the typical object is near it."""
    least = min(usual, float(np.median(sizes)) / 3) if len(sizes) >= _SOME else usual
    sizes = [size for size in sizes if size >= least]
    small = min(np.percentile(sizes or [0], [5, 20], method="lower") / [1.5, 4])
    return max(least, float(small) * len(sizes) / (len(sizes) + _MANY))


def _found_under_labels(
    recipe: Recipe, model: Segmenter, example: Example, zoom: Any
) -> tuple[Any, Any]:
    """In a part of an example, return the object that each label lies in, and the labels."""
    strokes, whole = _labels_of(example, model)
    if not (held := np.where(whole, whole, strokes == INSIDE)).any():
        return (np.zeros((1,) * example.ndim, int),) * 2
    reach = (np.multiply(_REACH[example.ndim], model.config.bins) / zoom).astype(int)
    box = around_labels(held, reach.tolist(), (reach // 4).tolist())
    region = box_at(np.add(start_of(example.box), start_of(box)), shape_of(box))
    with recipe.predict(model, example.image, PredictSettings(region=region)) as result:
        found = result[:].reshape(shape_of(box)[-example.ndim :])
    held = label(held[box].reshape(found.shape))
    return under_labels(found, held), held


def under_labels(found: NDArray[Any], held: NDArray[Any]) -> NDArray[Any]:
    """Keep only the object that has most of each numbered label."""
    main = {own: ours for (ours, own), _ in overlaps(found, held).most_common()[::-1] if own}
    return np.where(np.isin(found, list(main.values())), found, 0)


def _labels_of(example: Example, model: Segmenter) -> tuple[Any, Any]:
    """Return the strokes and the whole objects."""
    labels = example.labels[example.box]
    if not model.config.sparse:
        return 0 * labels, labels
    strokes, shapes = unpacked(labels)
    return strokes, objects_in(shapes)


def around_labels(held: NDArray[Any], reach: Sequence[int], margin: Sequence[int]) -> Box:
    """Return a box with the labels that are within ``reach`` of a middle one."""
    places = np.argwhere(held)
    is_near = (abs(places - places[len(places) // 2])[:, -len(reach) :] <= reach).all(axis=1)
    box = box_at(places[is_near].min(axis=0), np.ptp(places[is_near], axis=0) + 1)
    return around(box, held.shape, margin).source


def _spans(found: NDArray[Any], held: NDArray[Any]) -> Iterator[float]:
    """Yield how much of each object its labels span. A short stroke says little of its necks."""
    for number, box in enumerate(ndimage.find_objects(found), 1):
        if box:
            lengths = np.ptp(np.nonzero(held[box] * (found[box] == number)), axis=1)
            yield np.sum(lengths**2) / np.sum(np.square(shape_of(box)))


def _are_cut(found: NDArray[Any], held: NDArray[Any], voxel: Sequence[float]) -> Iterator[bool]:
    """Yield for each object with a neck whether one label runs through that."""
    for box, parts in parts_between_necks(found, voxel, WIDEST_NECK):
        own = held[box]
        shares = (np.bincount(parts[own == n])[1:] / np.sum(own == n) for n in np.unique(own) if n)
        yield any(np.sum(each > _SIDE) > 1 for each in shares)
