"""Separate objects, from full masks in which each value is one object."""

import math
from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from livetrain._imaging.examples import Example
from livetrain._imaging.labels import LabelImage
from livetrain._imaging.stack import Stack
from livetrain.recipes import Scores
from livetrain.segmentation._inference.scoring import score_objects
from livetrain.segmentation._inference.tiles import Tiles
from livetrain.segmentation._inference.watershed import WatershedInput, label_objects
from livetrain.segmentation._networks.config import ModelConfig
from livetrain.segmentation._networks.inputs import ExampleInput
from livetrain.segmentation._networks.segmenter import Segmenter
from livetrain.segmentation._recipes.base import SegmentationRecipe
from livetrain.segmentation._recipes.object_shapes import measure_objects, shape_targets
from livetrain.segmentation._training.augmenting import transform_directions
from livetrain.segmentation._training.objective import Patch

_STEPS, _STEP = 24, 1.5  # along the directions; in the network's pixels
_WALK = 12  # the network's pixels around a tile from which the foreground may walk into it
_ANCHORS = 4096
_CORE = 0.5  # the relative depth from which a pixel is in an object's core


class ObjectsFromMasks(SegmentationRecipe):
    """The recipe that learns the foreground, the depth in each object, and the way to its centre.

    Its best epoch has the lowest loss, because its IoU does not see merged objects.
    """

    kind = "instance"
    labels = output = "objects"

    def check_labels(self, values: set[int]) -> None:
        """Accept all: one object is enough."""

    def measure(
        self, examples: Sequence[Example], config: ModelConfig, anisotropy: float | None
    ) -> dict[str, Any]:
        return measure_objects(examples, config, anisotropy)

    def shape_maps(self, config: ModelConfig) -> int:
        return 2 + config.ndim

    def classes_in(self, examples: Sequence[Example]) -> list[int]:
        return []

    def groups(self, examples: Sequence[Example]) -> dict[int, Sequence[Example]]:
        return {0: examples, 1: [each for each in examples if any(each.values)] or examples}

    def turns(self, groups: int, patches: int, rng: np.random.Generator) -> Any:
        return [0] + [1] * (patches - 1)  # one patch from anywhere, and the others on objects

    def targets(
        self, seen: ExampleInput, example: Example, config: ModelConfig
    ) -> tuple[NDArray[Any], dict[int, NDArray[np.intp]]]:
        targets, anchors = shape_targets(seen.labels(), config)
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

    def labelled_pixels(self, maps: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        known = targets[:, 0] > 0
        return maps[:, 0][known] > 0, targets[:, 1][known] > 0

    def map_names(self, model: Segmenter) -> list[str]:
        return ["foreground", "depth", *(f"inward_{axis}" for axis in "zyx"[-model.config.ndim :])]

    def activate(self, maps: Tensor) -> Tensor:
        return torch.cat([maps[:, :1].sigmoid(), maps[:, 1:]], dim=1)

    def certainty(self, maps: Tensor) -> Tensor:
        return (2 * maps[0].sigmoid() - 1).abs()

    def label_tiles(self, tiles: Tiles) -> Any:
        return label_objects(tiles, partial(_watershed_input, tiles.model.config), _WALK)

    def score(self, model: Segmenter, labelled: Iterable[tuple[Stack, LabelImage]]) -> Scores:
        return score_objects(self, model, labelled)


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
