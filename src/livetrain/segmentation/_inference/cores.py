"""Telling the objects in one tile apart, by the depth that the network gives each pixel."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage, sparse
from torch import Tensor

from livetrain.segmentation._inference.necks import parts_between_necks
from livetrain.segmentation._inference.watershed import MIN_HEIGHT, WatershedInput, flooded
from livetrain.segmentation._networks.config import ModelConfig
from livetrain.segmentation._networks.segmenter import Segmenter

CORE, _FAINT_CORE = 0.6, 0.3  # depths
DEEP = 0.45  # about where a valley between two cores ends
# Two parts are one object if this share of their contact has this share of their cores' depth.
_BRIDGE, _BRIDGE_DEPTH = 0.2, 0.55
_NO_NECK = 0.3  # the depth separates those that are narrower
# How sure an object must be: from 0, as unsure as can be, to 1, as labelled ones are in the middle.
# In a volume, more of an object is near its surface, where the network is always unsure.
_SURE, _SURE_UP_TO_4 = {2: 0.8, 3: 0.7}, {2: 0.75, 3: 0.6}


def seeded_by_cores(model: Segmenter, smallest: float, maps: Tensor) -> WatershedInput:
    """Grow each core, and join those that no valley separates. The result seeds the whole image.

    One threshold for the depth would merge objects through the smallest gap in a valley, and
    break up those whose depth is near it.
    """
    assert model.confidence is not None
    foreground, config = maps[0].sigmoid().cpu().numpy(), model.config
    inside = foreground > 0.5
    depth = np.maximum(maps[1].cpu().numpy(), MIN_HEIGHT) * inside
    objects = _joined(flooded(depth, _cores(depth, smallest)), depth, config)
    if (neck := float(model.neck)) > _NO_NECK:
        count = objects.max()
        for box, parts in parts_between_necks(objects.copy(), config.image_voxel, neck):
            np.copyto(objects[box], count + parts, "unsafe", (parts > 0) & inside[box])
            count += parts.max()
    seeds = objects > 0
    seeds.flat[_contacts(objects).ravel()] = False
    # The depth weighs each pixel, because a rim is always unsure and is most of a small object.
    sure, weight = (_SURE, depth) if config.object_revision > 4 else (_SURE_UP_TO_4, 1)
    needed = 0.5 + sure[config.ndim] * (float(model.confidence) - 0.5)
    return WatershedInput(inside, depth, seeds, objects > 0, (foreground - needed) * weight)


def _cores(depth: NDArray[np.float32], smallest: float) -> NDArray[np.int32]:
    """Number the cores. A small or unclear object may have only a faint one."""
    cores, faint = (ndimage.label(depth > least)[0] for least in (CORE, _FAINT_CORE))
    cores *= (4 * np.bincount(cores.ravel()) >= smallest)[cores]
    is_alone = 2 * np.bincount(faint.ravel()) >= smallest
    is_alone[0] = is_alone[faint[cores > 0]] = False
    return np.where(is_alone[faint], faint + cores.max(), cores)


def _joined(
    parts: NDArray[np.int32], depth: NDArray[np.float32], config: ModelConfig
) -> NDArray[np.int32]:
    """Judge each valley beside its own cores, which may both be flat.

    A network with few labels also sees shallow valleys where there are none, so those count only
    if it has learnt from masks.
    """
    contacts, shape = _contacts(parts), (parts.max() + 1,) * 2
    peaks = np.zeros(shape[0], depth.dtype)
    np.maximum.at(peaks, parts.ravel(), depth.ravel())
    least = _BRIDGE_DEPTH * peaks[parts.flat[contacts]].mean(axis=0)
    most = DEEP if config.sparse and not config.has_seen_masks else 1
    least = DEEP if config.object_revision < 3 else least.clip(max=most)
    balance = (depth.flat[contacts].min(axis=0) > least) - _BRIDGE
    sums = sparse.csr_array((balance, np.sort(parts.flat[contacts], axis=0)), shape)
    return sparse.csgraph.connected_components(sums > 0, directed=False)[1][parts]


def _contacts(labels: NDArray[Any]) -> NDArray[np.intp]:
    """Return the flat indices of each two pixels with which two objects touch, as (2, count)."""
    found = []
    for axis, step in enumerate(np.cumprod([1, *labels.shape[:0:-1]])[::-1]):
        before, after = (labels[(slice(None),) * axis + (x,)] for x in np.s_[:-1, 1:])
        places = np.nonzero((before != after) & (before > 0) & (after > 0))
        found.append(np.add.outer([0, step], np.ravel_multi_index(places, labels.shape)))
    return np.concatenate(found, axis=1)
