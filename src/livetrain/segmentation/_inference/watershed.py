"""From the network's maps to objects: a seed for each, and a watershed from the seeds."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage
from skimage.segmentation import watershed
from torch import Tensor

from livetrain._io.components import Components
from livetrain._io.regions import around, shape_of
from livetrain.segmentation._inference.tiles import MapTiles, smallest_type

MIN_HEIGHT = 1e-3
_FLOOD = 64  # the network's pixels around a tile from which a seed may flood it


class WatershedInput(NamedTuple):
    """``weights`` sum over a seed to about its object's size.

    With ``evidence``, an object needs no seed, but this must sum over it to more than 0.
    """

    inside: NDArray[np.bool_]
    height: NDArray[np.float32]
    seeds: NDArray[np.bool_]
    weights: NDArray[Any]
    evidence: NDArray[np.float32] | None = None


def label_objects(
    tiles: MapTiles, read: Callable[[Tensor], WatershedInput], smallest: float, margin: int = 0
) -> Any:
    """Number the objects in all tiles. ``read`` turns a tile's maps into a watershed's input."""
    config, shape = tiles.model.config, tiles.shape
    heights, seeds = tiles.array(np.float16), Components(tiles.array(np.uint32), tiles.size)
    evidence = None
    for target, inner, maps in tiles.maps(0.8, margin):
        inside, height, marks, weights, *more = (
            part[inner].reshape(shape_of(target)) for part in read(maps) if part is not None
        )
        if more:
            evidence = tiles.array(np.float16) if evidence is None else evidence
            evidence[target] = (more[0] * inside).astype(np.float16)
        heights[target] = (np.maximum(height, MIN_HEIGHT) * inside).astype(np.float16)
        seeds.add(target, marks, weights * tiles.has_data(target))
    seeds.join(smallest)
    labels = tiles.array(smallest_type([2**8, seeds.count]) if evidence is None else np.uint32)
    for _, core in tiles.visit():
        source, inner, _ = around(core, shape, [_FLOOD * n for n in config.bins])
        space = shape_of(source)[-config.ndim :]
        flood = flooded(heights[source].reshape(space), seeds[source].reshape(space))
        labels[core] = flood.reshape(shape_of(source))[inner]
    if evidence is not None:
        count = _add_unseeded(tiles, labels, seeds.count, heights, smallest)
        labels = _without_doubtful(tiles, labels, count, evidence)
    return tiles.without_no_data(labels)


def _add_unseeded(tiles: MapTiles, labels: Any, count: int, heights: Any, smallest: float) -> int:
    """Make an object of each piece of foreground that no seed has reached; return the new count."""
    rest = Components(tiles.array(np.uint32), tiles.size)
    for core in tiles.boxes:
        is_left = (heights[core] > 0) & (labels[core] == 0)
        rest.add(core, is_left, is_left * tiles.has_data(core))
    rest.join(smallest)
    for core in tiles.boxes if rest.count else ():
        numbers = rest[core]
        labels[core] = np.where(numbers > 0, numbers + count, labels[core])
    return count + rest.count


def _without_doubtful(tiles: MapTiles, labels: Any, count: int, evidence: Any) -> Any:
    sums = np.zeros(count + 1)
    for core in tiles.boxes:
        sums += np.bincount(labels[core].ravel(), evidence[core].ravel(), len(sums))
    is_kept = np.append(False, sums[1:] > 0)
    kept = tiles.array(smallest_type([2**8, int(is_kept.sum())]))
    numbers = (np.cumsum(is_kept) * is_kept).astype(kept.dtype)
    for core in tiles.boxes:
        kept[core] = numbers[labels[core]]
    return kept


def flooded(height: NDArray[np.floating], seeds: NDArray[Any]) -> NDArray[Any]:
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
