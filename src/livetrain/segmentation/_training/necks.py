"""Choosing from the labels how narrow a neck must be to separate two objects."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage
from skimage.measure import label

from livetrain._imaging.examples import Example
from livetrain._imaging.object_labels import BORDER, INSIDE, objects_in, unpacked
from livetrain._imaging.regions import around, box_at, shape_of, start_of
from livetrain.recipes import PredictSettings, Recipe
from livetrain.segmentation._inference.necks import WIDEST_NECK, parts_between_necks
from livetrain.segmentation._networks.segmenter import Segmenter
from livetrain.segmentation._training.sampling import some

_EXAMPLES = 12
_REACH = {2: (176, 176), 3: (20, 40, 40)}  # from a label, in the network's pixels
_CAUTION = 7  # so no neck is cut once the widest cuts a tenth of what belongs together
_SLIPS = 0.04  # the share of Inside strokes that cross a contact, if the user paints no borders
_UNSEEN, _DOUBT, _FEW_BORDERS = 20, 1.5, 5
_SIDE = 0.15  # the share of a label that must lie beyond a neck


def choose_neck(recipe: Recipe, model: Segmenter, examples: Sequence[Example]) -> None:
    """Try the widest neck on the labelled objects. The more of them it cuts, the narrower it gets.

    With few labels, necks are trusted as far as the user has shown no other way to tell objects
    apart. A short stroke says little of an object, and counts as little.
    """
    assert model.neck is not None
    model.neck.zero_()
    was_training, tried, wrong, borders = model.average.training, 0.0, 0, 0
    model.average.eval()
    for example in some(examples, _EXAMPLES):
        labels = example.labels[example.box]
        strokes, shapes = unpacked(labels) if model.config.sparse else (0 * labels, labels)
        whole = objects_in(shapes) if model.config.sparse else shapes
        borders += label(strokes == BORDER).max() + len(np.unique(whole)) - 1
        if not len(places := np.argwhere(held := np.where(whole, whole, strokes == INSIDE))):
            continue
        reach = np.multiply(_REACH[example.ndim], model.config.bins)
        middle = box_at(places[len(places) // 2], [1] * held.ndim)
        box = around(middle, held.shape, reach.tolist()).source
        (inner,) = ndimage.find_objects((held[box] != 0).view(np.uint8))
        inner = box_at(np.add(start_of(box), start_of(inner)), shape_of(inner))
        box = around(inner, held.shape, (reach // 4).tolist()).source
        region = box_at(np.add(start_of(example.box), start_of(box)), shape := shape_of(box))
        with recipe.predict(model, example.image, PredictSettings(region=region)) as result:
            found = result[:].reshape(shape[-example.ndim :])
        share, cut = _try_necks(found, label(held[box].reshape(found.shape)), model)
        tried, wrong = tried + share, wrong + cut
    model.average.train(was_training)
    taught = borders / (borders + _FEW_BORDERS)
    share = (wrong + _DOUBT * taught) / (tried + _UNSEEN) - _SLIPS * (1 - taught)
    model.neck.fill_(np.clip(1 - _CAUTION * share, 0, WIDEST_NECK))


def _try_necks(found: NDArray[Any], held: NDArray[Any], model: Segmenter) -> tuple[float, int]:
    """Return how many objects the labels hold together, and how many of those would be cut."""
    found = np.where(np.isin(found, found[held > 0]), found, 0)
    tried = sum(
        np.sum(np.ptp(np.nonzero(held[box] * (found[box] == number)), axis=1) ** 2)
        / np.sum(np.square(shape_of(box)))
        for number, box in enumerate(ndimage.find_objects(found), 1)
        if box
    )
    wrong = 0
    for box, parts in parts_between_necks(found, model.config.image_voxel, WIDEST_NECK):
        own = held[box]
        shares = (np.bincount(parts[own == n])[1:] / np.sum(own == n) for n in np.unique(own) if n)
        wrong += any(np.sum(each > _SIDE) > 1 for each in shares)
    return float(tried), wrong
