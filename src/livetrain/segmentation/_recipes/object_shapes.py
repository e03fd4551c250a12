"""Measuring the objects in full masks, and the maps that describe their shapes."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage
from skimage import measure

from livetrain._imaging.examples import Example
from livetrain._imaging.regions import Box, around
from livetrain.segmentation._inference.necks import elongation
from livetrain.segmentation._networks.config import ModelConfig
from livetrain.segmentation._networks.inputs import ExampleInput

_RADIUS = {2: 14, 3: 8}  # of the objects that the small network sees best
_MEASURED_EXAMPLES, _MEASURED_OBJECTS = 24, 40
_ANCHORS_PER_OBJECT = 8


def measure_objects(
    examples: Sequence[Example], config: ModelConfig, anisotropy: float | None
) -> dict[str, Any]:
    """Return the fields of a `ModelConfig` that the objects' sizes and shapes decide."""
    labelled = [example for example in examples if any(example.values)]
    inputs = (ExampleInput(config, example) for example in _some(labelled, _MEASURED_EXAMPLES))
    masks = [mask for each in inputs for mask in _some_masks(each.labels())]
    if anisotropy is None:  # objects are about as deep as they are wide
        ratio = np.median([math.sqrt(math.prod(m.shape[1:])) / len(m) for m in masks])
        anisotropy = float(np.clip(ratio, 1, 4))
    return {"anisotropy": anisotropy} | _scale_of(masks, (anisotropy, 1, 1)[-examples[0].ndim :])


def shape_targets(
    labels: NDArray[Any], config: ModelConfig
) -> tuple[NDArray[np.float16], dict[int, NDArray[np.intp]]]:
    """Return each pixel's weight, relative depth and direction to the centre; and the anchors."""
    voxel, typical = config.voxel, config.typical / math.prod(config.bins)
    targets = np.zeros((2 + labels.ndim, *labels.shape), np.float16)
    targets[0] = 1
    anchors = []
    for box, mask in _objects_in(labels):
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


def _objects_in(labels: NDArray[Any]) -> Iterator[tuple[Box, NDArray[np.bool_]]]:
    """Yield each connected object's box, with a rim of one pixel, and its mask in that box."""
    parts = measure.label(labels, connectivity=1)
    for number, box in enumerate(ndimage.find_objects(parts), 1):
        rimmed = around(box, parts.shape, (1,) * parts.ndim).source
        yield rimmed, parts[rimmed] == number


def _some_masks(labels: NDArray[Any]) -> list[NDArray[np.bool_]]:
    return _some([mask for _, mask in _objects_in(labels)], _MEASURED_OBJECTS)


def _some(things: list[Any], most: int) -> list[Any]:
    return things[:: max(1, -(-len(things) // most))]


def _scale_of(masks: list[NDArray[np.bool_]], voxel: tuple[float, ...]) -> dict[str, Any]:
    ndim = len(voxel)
    sizes = np.array([mask.sum() for mask in masks])
    depths = np.array([ndimage.distance_transform_edt(np.pad(m, 1), voxel).max() for m in masks])
    return {
        "binning": max(1, round(float(np.median(depths)) / _RADIUS[ndim])),
        "typical": float(np.median(sizes)),
        "smallest": float(np.percentile(sizes, 20)) / 4,
        "is_compact": bool(np.median(elongation(sizes, depths, voxel)) < 1.7**ndim),
    }
