"""What a model in eval mode sees under the labels, before it has learnt them."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from scipy import ndimage
from skimage.measure import label, regionprops

from livetrain._datasets.examples import Example
from livetrain._drawing.object_labels import BACKGROUND, INSIDE
from livetrain._io.regions import whole
from livetrain._networks import some
from livetrain.segmentation._inference.cores import seeded_by_cores
from livetrain.segmentation._inference.watershed import flooded
from livetrain.segmentation._networks.inputs import ExampleInput, compressed
from livetrain.segmentation._networks.segmenter import Segmenter
from livetrain.segmentation._recipes import shapes
from livetrain.segmentation._training.calibration import around_labels, under_labels

# In the network's pixels: from one label to the others in its part, and from those to the edge.
_REACH, _MARGIN = {2: (160, 160), 3: (8, 40, 40)}, {2: (48, 48), 3: (8, 24, 24)}
_PARTS, _OBJECTS = 6, 40  # at most, in an example and in a part


def radii_under_labels(model: Segmenter, example: Example, enough: int) -> list[float]:
    """Return them in the image's pixels, and within a slice: a stack may be thinner."""
    radii: list[float] = []
    for found, strokes in _parts(model, example):
        for each in some(regionprops(under_labels(found, label(strokes == INSIDE))), _OBJECTS):
            planes = each.image.reshape(-1, *each.image.shape[-2:])
            widest = np.pad(planes[planes.sum((1, 2)).argmax()], 1)
            radii.append(ndimage.distance_transform_edt(widest).max() * model.config.binning)
        if len(radii) >= enough:
            break
    return radii


def is_mostly_wrong(model: Segmenter, examples: Sequence[Example]) -> bool:
    """Return whether it misses most of the Inside strokes, or covers most of the Background."""
    parts = [each for example in examples for each in _parts(model, example)]
    for kind in INSIDE, BACKGROUND:
        is_wrong = [(found[strokes == kind] > 0) != (kind == INSIDE) for found, strokes in parts]
        if 2 * sum(map(np.sum, is_wrong)) > sum(map(len, is_wrong)):
            return True
    return False


def _parts(model: Segmenter, example: Example) -> Iterator[tuple[Any, Any]]:
    """Yield the objects and the strokes around some labels, and then around others."""
    config = model.config
    seen = ExampleInput(config, example)
    pixels, groups = seen.pixels(), shapes.by_group(*shapes.labels_of(seen, config))
    is_inside = groups[INSIDE] | groups[shapes.ON_OBJECTS]
    strokes = np.where(is_inside, np.uint8(INSIDE), groups[BACKGROUND] * np.uint8(BACKGROUND))
    for _ in range(_PARTS):
        if INSIDE not in strokes:
            return
        box = around_labels(strokes == INSIDE, _REACH[config.ndim], _MARGIN[config.ndim])
        yield _objects_in(model, pixels[:, *box]), strokes[box].copy()
        strokes[box] = 0


@torch.no_grad()
def _objects_in(model: Segmenter, pixels: Any) -> Any:
    network, config, space = model.average, model.config, pixels.shape[1:]
    pixels = np.pad(pixels, [(0, 0), *((0, n) for n in -np.array(space) % network.grid)], "edge")
    x = compressed(torch.from_numpy(pixels).to(model.device), config)
    maps = network(x.expand(1, config.channels, *x.shape[1:]), model.outputs)[0, :, *whole(space)]
    seeded = seeded_by_cores(model, config.smallest / math.prod(config.bins), maps)
    return flooded(seeded.height, label(seeded.seeds, connectivity=1))
