"""Revision 1 of objects from masks: compact objects are found by their centres."""

import math
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import ndimage
from skimage import measure
from torch import Tensor
from torch.nn import functional

from livetrain._datasets.examples import Example
from livetrain._io.regions import around
from livetrain._migrations.classes import EarlierRecipe
from livetrain._migrations.objects import with_new_head
from livetrain.segmentation import Objects
from livetrain.segmentation._inference.tiles import MapTiles
from livetrain.segmentation._inference.watershed import WatershedInput, label_objects
from livetrain.segmentation._networks.config import ModelConfig
from livetrain.segmentation._networks.inputs import ExampleInput
from livetrain.segmentation._networks.segmenter import Segmenter
from livetrain.segmentation._training.augmenting import transform_directions
from livetrain.segmentation._training.objective import Patch

_STEPS, _STEP = 24, 1.5  # along the directions; in the network's pixels
_WALK = 12  # the network's pixels around a tile from which the foreground may walk into it
_ANCHORS = 4096
_CORE = 0.5  # the relative depth from which a pixel is in an object's core


class EarlierObjects(EarlierRecipe, Objects):
    def to_fine_tune(self, model: Segmenter) -> Segmenter:
        return with_new_head(model, torch.clone)

    def with_scale(self, config: ModelConfig, examples: Sequence[Example]) -> ModelConfig:
        return config

    def on_epoch(self, model: Segmenter, data: Any) -> Any:
        return None

    def groups(self, examples: Sequence[Example]) -> dict[int, Sequence[Example]]:
        return {0: examples, 1: [each for each in examples if any(each.values)] or examples}

    def turns(self, groups: Mapping[int, Any], patches: int, rng: np.random.Generator) -> Any:
        return [0] + [1] * (patches - 1)  # one patch from anywhere, and the others on objects

    def targets(
        self, seen: ExampleInput, example: Example, config: ModelConfig
    ) -> tuple[NDArray[Any], dict[int, NDArray[np.intp]]]:
        targets, anchors = _shape_targets(seen.labels(), config)
        if (ignored := seen.ignored()) is not None:
            targets[0][ignored] = 0
            anchors = {key: at[~ignored.ravel()[at]] for key, at in anchors.items()}
            anchors = {0: _some_of(~ignored), **anchors}
            anchors = {key: at for key, at in anchors.items() if len(at)}
        return targets, anchors

    def patch_targets(self, patch: Patch, example: Example, classes: list[int]) -> NDArray[Any]:
        weight, depth, *inward = patch.targets.astype(np.float32)
        directions = transform_directions(inward, patch.transform)
        return np.stack([weight * patch.is_inside, depth, *directions])

    def foreground(self, targets: NDArray[Any], classes: list[int]) -> NDArray[np.floating]:
        return np.where(targets[:, 0] > 0, targets[:, 1] > 0, np.nan)

    def loss(self, maps: Tensor, targets: Tensor) -> Tensor:
        weight, depth, inward = targets[:, 0], targets[:, 1], targets[:, 2:]
        inside = (depth > 0).float()
        loss = functional.binary_cross_entropy_with_logits(maps[:, 0], inside, reduction="none")
        loss = loss + 4 * (maps[:, 1] - depth).square()
        return (weight * (loss + inside * (maps[:, 2:] - inward).square().sum(1))).mean()

    def training_loss(
        self, model: Segmenter, maps: Tensor, targets: Tensor, images: Tensor
    ) -> tuple[Tensor, Tensor]:
        return (self.loss(maps, targets),) * 2

    def labelled_pixels(self, maps: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        known = targets[:, 0] > 0
        return maps[:, 0][known] > 0, targets[:, 1][known] > 0

    def label_tiles(self, tiles: MapTiles) -> Any:
        config = tiles.model.config
        return label_objects(tiles, partial(_watershed_input, config), config.smallest, _WALK)


def _shape_targets(
    labels: NDArray[Any], config: ModelConfig
) -> tuple[NDArray[np.float16], dict[int, NDArray[np.intp]]]:
    """Return each pixel's weight, relative depth and direction to the centre; and the anchors."""
    voxel, typical = config.voxel, config.typical / math.prod(config.bins)
    targets = np.zeros((2 + labels.ndim, *labels.shape), np.float16)
    targets[0] = 1
    anchors = []
    parts = measure.label(labels, connectivity=1)
    for number, box in enumerate(ndimage.find_objects(parts), 1):
        box = around(box, parts.shape, (1,) * parts.ndim).source
        mask = parts[box] == number
        depth = ndimage.distance_transform_edt(mask, voxel)[mask]
        pixels = np.argwhere(mask)
        inward = (pixels.mean(axis=0) - pixels) * voxel
        inward /= np.sqrt((inward**2).sum(axis=1, keepdims=True) + 1)
        weight = np.full(len(pixels), np.clip(math.sqrt(typical / len(pixels)), 0.5, 3))
        targets[:, *box][:, mask] = np.vstack([weight, depth / depth.max(), inward.T])
        chosen = pixels[np.linspace(0, len(pixels) - 1, 8).astype(int)]
        anchors.append(np.ravel_multi_index((chosen + [s.start for s in box]).T, labels.shape))
    return targets, {1: np.concatenate(anchors)} if anchors else {}


def _some_of(mask: NDArray[np.bool_]) -> NDArray[np.intp]:
    pixels = np.flatnonzero(mask)
    return pixels[:: len(pixels) // _ANCHORS | 1].copy()


def _watershed_input(config: ModelConfig, tensor: Tensor) -> WatershedInput:
    maps = tensor.cpu().numpy()
    inside, height = maps[0] > 0, maps[1]
    if config.is_compact:
        return WatershedInput(inside, height, *_sinks(config, inside, maps[2:]))
    cores = inside & (height > _CORE)
    return WatershedInput(inside, height, cores, 2 * cores)  # a core is about half of its object


def _sinks(
    config: ModelConfig, inside: NDArray[np.bool_], inward: NDArray[np.float32]
) -> tuple[NDArray[np.bool_], NDArray[Any]]:
    """Let a sample of the foreground walk along the directions, and see where it gathers."""
    bins = np.array(config.bins)[:, None]
    stride = bins * np.where(np.array(config.voxel)[:, None] < 1.5, 2, 1)
    sample = inside[tuple(slice(None, None, step) for step in stride.flat)]
    places = (np.array(np.nonzero(sample)) * stride + 0.5).astype(np.float32)
    pace = (_STEP * bins / np.array(config.voxel)[:, None]).astype(np.float32)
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
