"""From the network's maps to objects: a seed for each, and a watershed from the seeds."""

import math
from itertools import count
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage
from skimage.segmentation import watershed

from livetrain.segmentation._design import Design
from livetrain.segmentation._scores import overlaps

_STEPS, _STEP = 24, 1.5  # along the directions; in the network's pixels
_CORE = 0.5  # the relative depth from which a pixel is in an object's core
_FAINT_BORDER = 0.5  # the odds from which a border parts two seeds: a thin one is never sure
_LEAST_HEIGHT = 1e-3


class Relief(NamedTuple):
    """``height`` is 0 on the background. ``weights`` sum over a seed to about its object's size."""

    height: NDArray[np.float16]
    seeds: NDArray[np.bool_]
    weights: NDArray[Any]


def relief_of(design: Design, maps: NDArray[np.float32]) -> Relief:
    """Read the maps of a model that learnt masks, or the chances of one that learnt strokes."""
    if design.sparse:
        background, height, border = maps
        inside = background < 0.5
        weights = seeds = inside & (border < _FAINT_BORDER * height)
    else:
        inside, height = maps[0] > 0, maps[1]
        if design.is_compact:
            seeds, weights = _sinks(design, inside, maps[2:])
        else:
            seeds = inside & (height > _CORE)
            weights = 2 * seeds  # a core is about half of its object
    return Relief((np.maximum(height, _LEAST_HEIGHT) * inside).astype(np.float16), seeds, weights)


def flooded(height: NDArray[np.float16], seeds: NDArray[np.uint32]) -> NDArray[Any]:
    """Give each pixel of the foreground the number of the seed whose slope it is on."""
    inside = height > 0
    clumps, total = ndimage.label(inside)
    # Most objects lie alone, and a clump with one seed needs no watershed.
    in_clump, numbers = clumps[inside], seeds[inside]
    seeded = numbers > 0
    owner = np.zeros(total + 1, seeds.dtype)
    owner[in_clump[seeded]] = numbers[seeded]
    is_shared = np.zeros(total + 1, bool)
    is_shared[in_clump[seeded & (owner[in_clump] != numbers)]] = True
    labels = np.zeros_like(seeds)
    labels[inside] = owner[in_clump]
    boxes = ndimage.find_objects(clumps) if is_shared.any() else []
    for number in np.flatnonzero(is_shared):
        box = boxes[number - 1]
        clump = clumps[box] == number
        labels[box][clump] = watershed(-height[box].astype(float), seeds[box], mask=clump)[clump]
    return labels


def renumbered(labels: NDArray[Any], before: NDArray[Any] | None) -> NDArray[np.uint32]:
    """Give objects the numbers that they had before, so that a preview's colours hold still."""
    numbers, taken = np.zeros(int(labels.max()) + 1, np.uint32), {0}
    for (new, old), _ in overlaps(labels, before).most_common() if before is not None else ():
        if new and old not in taken and not numbers[new]:
            numbers[new] = old
            taken.add(old)
    free = (number for number in count(1) if number not in taken)
    for new in np.flatnonzero(numbers == 0)[1:]:
        numbers[new] = next(free)
    return numbers[labels]


def _sinks(
    design: Design, inside: NDArray[np.bool_], inward: NDArray[np.float32]
) -> tuple[NDArray[np.bool_], NDArray[Any]]:
    """Let a sample of the foreground walk along the directions, and see where it gathers."""
    bins = np.array(design.bins)[:, None]
    stride = bins * np.where(np.array(design.voxel)[:, None] < 1.5, 2, 1)
    sample = inside[tuple(slice(None, None, step) for step in stride.flat)]
    places = (np.array(np.nonzero(sample)) * stride + 0.5).astype(np.float32)
    pace = (_STEP * bins / np.array(design.voxel)[:, None]).astype(np.float32)
    last = np.array(inside.shape, np.float32)[:, None] - 0.5
    inward = inward.reshape(len(inward), -1)
    for _ in range(_STEPS):
        places += pace * inward.take(np.ravel_multi_index(places.astype(int), inside.shape), axis=1)
        places.clip(0, last, out=places)
    ends, counts = np.unique(places.astype(int) // bins * bins, axis=1, return_counts=True)
    ends, counts = ends[:, counts > 1], counts[counts > 1]
    seeds, weights = np.zeros_like(inside), np.zeros(inside.shape, np.float32)
    weights[*ends] = counts * math.prod(stride.flat)
    for offset in np.ndindex(*(bins.ravel() + 1)):  # wide enough to touch diagonal neighbours
        seeds[*np.minimum(ends + np.array(offset)[:, None], last.astype(int))] = True
    return seeds & inside, weights
