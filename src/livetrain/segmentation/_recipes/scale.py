"""How a network should see the labelled objects: at what scale, and in which mix of channels."""

import copy
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import ndimage

from livetrain._datasets.examples import Example
from livetrain._drawing.object_labels import INSIDE, count_objects
from livetrain._networks import some
from livetrain.segmentation._networks.config import ModelConfig
from livetrain.segmentation._networks.inputs import ExampleInput, compressed
from livetrain.segmentation._networks.segmenter import Segmenter
from livetrain.segmentation._recipes import first_look, shapes
from livetrain.segmentation._recipes.losses import truth_of
from livetrain.segmentation._recipes.shapes import LabelledObject

Start = Callable[[ModelConfig], Segmenter]
"""Builds the pretrained model."""

_RADIUS, _IF_PRETRAINED = {2: 14, 3: 8}, {2: 9, 3: 8}  # of the objects that a network sees best
# Strokes teach less, so more context helps. The smallest quarter of the objects must still show.
_UNDER_STROKES, _SMALL_PERCENT = {2: 5, 3: 8}, 25
_SHOWS_WELL, _STILL_SHOWS = 5, 3.5  # a small radius, to go to a coarser scale and to stay at one
_SMALLEST, _LARGEST = 0.55, 1.6  # as ratios to such a radius, before the scale changes
_MEASURED_EXAMPLES, _MEASURED_OBJECTS, _LOOKED_AT = 24, 40, 6
_FAR = 3  # whole objects and strokes may call for scales that differ by up to this factor
_LARGE, _COARSE = {2: 12, 3: 6}, 3  # a radius that calls for a second look, and its binning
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
    return {"anisotropy": config.anisotropy} | _scale_of(objects, config)


def with_scale(
    config: ModelConfig, examples: Sequence[Example], painted: Sequence[Example], start: Start
) -> ModelConfig:
    """Return the same object, unless the labels call for other settings.

    Whole objects decide. Until there are some, those under the ``painted`` Inside strokes do.
    """
    earlier = config.earlier_binning
    fields = _scale_of(_some_objects(examples, config), config)
    if not (fields or config.mix):  # nothing measures them; a stored run stays as it is
        fields = {"binning": earlier or (config.binning if config.object_revision < 4 else 1)}
    elif not fields and (best := _best_under_strokes(config, painted, start)):
        # It is a guess, and an image that is too small costs much more than one that is too large.
        near = _binning_near(best, config, math.floor)
        fields = {"binning": earlier if best < _FAR * earlier else near}
    scaled = replace(config, **fields)
    return config if scaled == config else replace(scaled, built_for=config.layout)


def is_lost(earlier: Segmenter, painted: Sequence[Example], start: Start) -> bool:
    """Return whether the objects are too small for the scale of a model that is fine-tuned.

    It takes two signs, because strokes that correct a model lie on what it gets wrong.
    """
    if not 0 < _FAR * _best_under_strokes(earlier.config, painted, start) < earlier.config.binning:
        return False
    return first_look.is_mostly_wrong(copy.deepcopy(earlier).eval(), some(painted, _LOOKED_AT))


def with_mix(config: ModelConfig, labelled: Sequence[Example]) -> ModelConfig:
    """Return the same object, unless the objects are bright in quite another mix of channels."""
    plain = replace(config, mix=(), typical=1.0, smallest=0.0)
    contrasts = [_once(_contrast, plain, each) for each in some(labelled, _LOOKED_AT)]
    mix = np.sum([np.full(config.channels, 1e-6), *contrasts], axis=0)
    lengths = np.linalg.norm(mix) * np.linalg.norm(config.mix)
    if config.mix and (not labelled or mix @ config.mix > _SAME_MIX * lengths):
        return config
    # In mid-run, the weights that it has started from were for another mix.
    return replace(config, mix=tuple((mix / np.abs(mix).sum()).tolist()), start_share=0.0)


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


def _best_under_strokes(config: ModelConfig, painted: Sequence[Example], start: Start) -> float:
    """Return a binning that is not rounded, or 0 if there are too few objects to tell."""
    plain = replace(config, binning=1, earlier_binning=0, built_for=(), typical=1.0)
    plain = replace(plain, smallest=ModelConfig.smallest)
    radii = [r for x in some(painted, _LOOKED_AT) for r in _once(_radii, plain, x, start)]
    small = float(np.percentile(radii, _SMALL_PERCENT)) if len(radii) >= _FEW else 0
    return small / _UNDER_STROKES[config.ndim]


def _radii(config: ModelConfig, example: Example, start: Start) -> list[float]:
    """The network breaks large objects up or merges them, so it sees those on a smaller image."""
    radii = first_look.radii_under_labels(start(config).eval(), example, _FEW)
    if np.percentile(radii or [0], _SMALL_PERCENT) < _LARGE[config.ndim]:
        return radii
    coarse = start(replace(config, binning=_COARSE)).eval()
    return first_look.radii_under_labels(coarse, example, _FEW) or radii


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
    radii = np.array([each.depth(config.image_voxel).max() for each in objects])
    best = np.median(radii) / (_IF_PRETRAINED if config.mix else _RADIUS)[config.ndim]
    coarsest = max(1, round(best / 2), _showing_small_ones(objects, radii, config))
    return {
        "binning": min(_binning_near(best, config), coarsest),
        "typical": float(np.median(sizes)),
        "smallest": min(float(np.percentile(sizes, 20)) / 4, ModelConfig.smallest),
    }


def _showing_small_ones(
    objects: Sequence[LabelledObject], radii: NDArray[Any], config: ModelConfig
) -> int:
    """Return the coarsest such binning. Its two limits keep it from going back and forth."""
    is_at_edge = [each.mask[..., 1:-1, 1:-1].sum() < each.mask.sum() for each in objects]
    smaller, small = np.percentile(np.where(is_at_edge, radii.max(), radii), [15, 35])
    return int(max(smaller // _SHOWS_WELL, min(config.binning, small // _STILL_SHOWS)))


def _binning_near(best: Any, config: ModelConfig, rounded: Callable[[float], int] = round) -> int:
    """Another scale has to be learnt, so it changes only when it is clearly wrong."""
    is_right = _SMALLEST < best / config.binning < _LARGEST
    return config.binning if is_right else max(1, rounded(float(best)))
