"""An example as the network learns it: normalised, binned, and with its targets."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from livetrain._imaging.examples import Example
from livetrain.segmentation._design import Design, objects_in

_ANCHORS, _CELL = 4096, 32
_ANCHORS_PER_OBJECT = 8


@dataclass(frozen=True, eq=False)
class Prepared:
    """What patches are cut from.

    Attributes
    ----------
    targets : array
        For classes, one plane of indices into the example's values. For whole objects, each
        pixel's weight, its relative depth in its object, and the direction to the centre.
    anchors : dict
        Flat indices of pixels to cut patches around, by label value; all objects count as 1.
    """

    image: NDArray[np.float32]
    targets: NDArray[Any]
    anchors: dict[int, NDArray[np.intp]]

    @classmethod
    def of(cls, example: Example, design: Design) -> Self:
        image, labels = example.image.normaliser(example.read_image()), example.read_labels()
        image, labels = np.ascontiguousarray(image), np.ascontiguousarray(labels)
        if design.learns_masks:
            centres = tuple(
                np.minimum(np.arange(n // 2, length + n // 2, n), length - 1)
                for n, length in zip(design.bins, labels.shape, strict=True)
            )
            return cls(binned(image, design.bins), *_shapes(labels[np.ix_(*centres)], design))
        indices = np.searchsorted(example.values, labels).astype(np.int16)
        wanted = (value for value in example.values if value or not design.sparse)
        anchors = {value: _spread(labels == value) for value in wanted}
        return cls(image, indices[np.newaxis], anchors)


def bytes_of(example: Example, design: Design) -> int:
    """Estimate the memory that an example takes once it is prepared."""
    planes = 2 * design.channels + (2 + design.ndim if design.learns_masks else 1)
    return 2 * planes * math.prod(example.shape) // math.prod(design.bins)


def binned(image: NDArray[np.float32], bins: Sequence[int]) -> NDArray[np.float32]:
    """Average blocks of pixels. A last block that is cut short repeats its edge."""
    if max(bins) == 1:
        return image
    rest = [(0, -length % n) for length, n in zip(image.shape[1:], bins, strict=True)]
    image = np.pad(image, [(0, 0), *rest], "edge")
    split = (
        side for length, n in zip(image.shape[1:], bins, strict=True) for side in (length // n, n)
    )
    blocks = image.reshape(len(image), *split)
    return blocks.mean(axis=tuple(range(2, blocks.ndim, 2)))


def _shapes(
    labels: NDArray[Any], design: Design
) -> tuple[NDArray[np.float16], dict[int, NDArray[np.intp]]]:
    voxel, typical = design.voxel, design.typical / math.prod(design.bins)
    targets = np.zeros((2 + labels.ndim, *labels.shape), np.float16)
    targets[0] = 1
    anchors = []
    for box, mask in objects_in(labels):
        depth = ndimage.distance_transform_edt(mask, voxel)[mask]
        pixels = np.argwhere(mask)
        inward = (pixels.mean(axis=0) - pixels) * voxel
        inward /= np.sqrt((inward**2).sum(axis=1, keepdims=True) + 1)
        weight = np.full(len(pixels), np.clip(math.sqrt(typical / len(pixels)), 0.5, 3))
        targets[:, *box][:, mask] = np.vstack([weight, depth / depth.max(), inward.T])
        # As many for each object, so that small ones are seen as often as large ones.
        chosen = pixels[np.linspace(0, len(pixels) - 1, _ANCHORS_PER_OBJECT).astype(int)]
        anchors.append(np.ravel_multi_index((chosen + [s.start for s in box]).T, labels.shape))
    return targets, {1: np.concatenate(anchors)} if anchors else {}


def _spread(mask: NDArray[np.bool_]) -> NDArray[np.intp]:
    """Pick as many pixels in each cell of a grid, so that a dab counts beside a filled area."""
    pixels = np.flatnonzero(mask)
    pixels = pixels[:: max(1, len(pixels) // (16 * _ANCHORS))]
    places = np.array(np.unravel_index(pixels, mask.shape)) // _CELL
    cells = np.asarray(np.ravel_multi_index(places, mask.shape))
    order = np.argsort(cells, kind="stable")
    _, starts, counts = np.unique(cells[order], return_index=True, return_counts=True)
    each = int(np.clip(_ANCHORS // len(starts), 1, 16))
    picks = starts[:, None] + counts[:, None] * (np.arange(each) + 0.5) / each
    return pixels[order[picks.astype(int).ravel()]]
