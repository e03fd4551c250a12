"""How a network should see the labelled objects: at what scale, and in which mix of channels."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import torch
from scipy import ndimage
from skimage.measure import regionprops

from livetrain._datasets.examples import Example
from livetrain._drawing.object_labels import INSIDE, count_objects
from livetrain._networks import some
from livetrain.segmentation._networks.config import ModelConfig
from livetrain.segmentation._networks.inputs import ExampleInput, compressed
from livetrain.segmentation._recipes import shapes
from livetrain.segmentation._recipes.losses import truth_of
from livetrain.segmentation._recipes.shapes import LabelledObject

Finder = Callable[[ModelConfig, Example], Any]
"""Gives the objects that the pretrained network finds under an example's labels."""

_RADIUS, _IF_PRETRAINED = {2: 14, 3: 8}, {2: 9, 3: 8}  # of the objects that a network sees best
# Strokes teach less, so more context helps. The smallest quarter of the objects must still show.
_UNDER_STROKES, _SMALL_PERCENT = {2: 5, 3: 8}, 25
_SMALLEST, _LARGEST = 0.55, 1.6  # as ratios to such a radius, before the scale changes
_MEASURED_EXAMPLES, _MEASURED_OBJECTS, _LOOKED_AT = 24, 40, 6
_FEW = 3  # objects that are enough to set the scale, unless there are only full masks
_CRUMB = 100  # what is so many times smaller than large objects is left over from an edit
_SURROUNDINGS = 129  # the side of a square around a pixel
_SAME_MIX = 0.5  # the cosine between two

_known = WeakKeyDictionary[Example, dict[object, tuple[ModelConfig, Any]]]()


def measure(
    examples: Sequence[Example], config: ModelConfig, anisotropy: float | None
) -> dict[str, Any]:
    """Return the fields of a new `ModelConfig` that the whole objects decide."""
    objects = _some_objects(examples, config)
    whole = [each.mask for each in objects if each.extended is None]
    if anisotropy is None and config.ndim == 3 and whole:  # they are about as deep as wide
        ratios = [math.sqrt(math.prod(mask.shape[1:])) / len(mask) for mask in whole]
        anisotropy = float(np.clip(np.median(ratios), 1, 4))
    config = replace(config, anisotropy=anisotropy or 1.0)
    return {"anisotropy": config.anisotropy, "start_binning": 1} | _scale_of(objects, config)


def with_scale(
    config: ModelConfig, examples: Sequence[Example], painted: Sequence[Example], find: Finder
) -> ModelConfig:
    """Return the same object, unless the labels call for other settings.

    Whole objects decide. Until there are some, those under the ``painted`` Inside strokes do.
    """
    if not (fields := _scale_of(_some_objects(examples, config), config)):
        plain = replace(config, binning=1, typical=0.0, smallest=ModelConfig.smallest)
        looked_at = some(painted if config.mix else (), _LOOKED_AT)
        radii = [r for x in looked_at for r in _once(_radii, plain, x, find)]
        small = np.percentile(radii, _SMALL_PERCENT) if len(radii) >= _FEW else 0
        binning = _binning_near(small / _UNDER_STROKES[config.ndim], config)
        fields = {"binning": max(binning, config.start_binning or config.binning)}
    scaled = replace(config, **fields)
    return config if scaled == config else replace(scaled, built_for=config.layout)


def with_mix(config: ModelConfig, labelled: Sequence[Example]) -> ModelConfig:
    """Return the same object, unless the objects are bright in quite another mix of channels."""
    plain = replace(config, mix=(), typical=1.0, smallest=0.0)
    contrasts = [_once(_contrast, plain, each) for each in some(labelled, _LOOKED_AT)]
    mix = np.sum([np.full(config.channels, 1e-6), *contrasts], axis=0)
    lengths = np.linalg.norm(mix) * np.linalg.norm(config.mix)
    if config.mix and (not labelled or mix @ config.mix > _SAME_MIX * lengths):
        return config
    return replace(config, mix=tuple((mix / np.abs(mix).sum()).tolist()))


def _once(look: Callable[..., Any], config: ModelConfig, example: Example, *more: Any) -> Any:
    """After a stroke, only the example that has changed is looked at again."""
    known = _known.setdefault(example, {})
    if not (found := known.get(look)) or found[0] != config:
        found = known[look] = config, look(config, example, *more)
    return found[1]


def _contrast(config: ModelConfig, example: Example) -> Any:
    """Return how much brighter the middles of objects are than their surroundings, by channel.

    Background strokes would not tell: where the light is uneven, they may lie in a dark corner.
    """
    seen = ExampleInput(config, example)
    targets = torch.from_numpy(shapes.targets(seen, config)[0])
    is_inside = truth_of(targets[None])[0].numpy() == INSIDE
    pixels = compressed(torch.from_numpy(seen.pixels()), config).numpy()
    contrast = pixels - ndimage.uniform_filter(pixels, _SURROUNDINGS, axes=(-2, -1))
    return np.resize(contrast[:, is_inside].sum(1) / max(1, is_inside.sum()), config.channels)


def _radii(config: ModelConfig, example: Example, find: Finder) -> list[float]:
    masks = (
        np.pad(x.image, 1) for x in some(regionprops(find(config, example)), _MEASURED_OBJECTS)
    )
    return [ndimage.distance_transform_edt(mask, config.image_voxel).max() for mask in masks]


def _some_objects(examples: Sequence[Example], config: ModelConfig) -> list[LabelledObject]:
    """Return objects in the pixels of the image, and those that are cut off only if all are."""
    plain = replace(config, binning=1, anisotropy=1.0)
    labelled = [x for x in examples if (count_objects if config.sparse else any)(x.values)]
    found = [
        each
        for example in some(labelled, _MEASURED_EXAMPLES)
        for labels in shapes.labels_of(ExampleInput(plain, example), plain)[1:]
        for each in some(list(shapes.labelled_objects(labels)), _MEASURED_OBJECTS)
    ]
    found = [each for each in found if each.extended is None] or found
    crumb = np.percentile([each.mask.sum() for each in found] or [0], 90) / _CRUMB
    return [each for each in found if each.mask.sum() > crumb]


def _scale_of(objects: Sequence[LabelledObject], config: ModelConfig) -> dict[str, Any]:
    if len(objects) < (_FEW if config.sparse else 1):
        return {}
    sizes = np.array([each.mask.sum() for each in objects])
    radius = np.median([each.depth(config.image_voxel).max() for each in objects])
    best = (_IF_PRETRAINED if config.mix else _RADIUS)[config.ndim]
    return {
        "binning": _binning_near(radius / best, config),
        "typical": float(np.median(sizes)),
        "smallest": min(float(np.percentile(sizes, 20)) / 4, ModelConfig.smallest),
    }


def _binning_near(best: Any, config: ModelConfig) -> int:
    """Another scale has to be learnt, so it changes only when it is clearly wrong."""
    is_right = _SMALLEST < best / config.binning < _LARGEST
    return config.binning if is_right else max(1, round(float(best)))
