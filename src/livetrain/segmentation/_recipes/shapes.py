"""What the labels of objects say: each pixel's targets, and the scale of the objects."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage
from skimage.measure import label

from livetrain._datasets.examples import Example
from livetrain._drawing.object_labels import (
    AROUND,
    BACKGROUND,
    BORDER,
    EMPTY,
    FIRST_OBJECT,
    INSIDE,
    LOOSE_INSIDE,
    count_objects,
    objects_in,
    shapes_of,
    unpacked,
)
from livetrain._io.regions import Box, around, start_of
from livetrain._networks import some
from livetrain.segmentation._inference.cores import CORE, DEEP
from livetrain.segmentation._networks.config import ModelConfig
from livetrain.segmentation._networks.inputs import ExampleInput
from livetrain.segmentation._training.sampling import spread

ON_NOTHING, ON_OBJECTS = 4, 5
"""The groups of patches, beside one for each kind of stroke."""
MIDDLE = 0.5
"""The depth from which a pixel is well inside its object."""
AROUND_WEIGHT = 5 / 16
"""Just outside an object is likely background. Where objects touch, their pixels outweigh it."""

_RADIUS = {2: 14, 3: 8}  # of the objects that the small network sees best
_SAME_SCALE = 1.6
_MEASURED_EXAMPLES, _MEASURED_OBJECTS = 24, 40
_FEW = 3  # whole objects among strokes that are enough to set the scale
_CRUMB = 100  # what is so many times smaller than large objects is left over from an edit
_ANCHORS_PER_OBJECT = 8


class _Object(NamedTuple):
    """``mask`` is in ``box``. ``extended`` is what it may cover, if it goes on unlabelled."""

    box: Box
    mask: NDArray[np.bool_]
    extended: NDArray[np.bool_] | None

    def depth(self, voxel: Sequence[float]) -> NDArray[np.float64]:
        mask = self.mask if self.extended is None else self.extended
        if mask.all():  # none of its outline is known
            return np.full(mask.shape, max(mask.shape) / 2)
        return ndimage.distance_transform_edt(mask, voxel)

    def relative_depth(self, voxel: Sequence[float]) -> NDArray[np.float64]:
        """If a narrow part would leave two cores apart, it is relative to the deepest nearby."""
        deepest = (depth := self.depth(voxel)).max()
        if len(np.unique(label(depth > DEEP * deepest)[depth > CORE * deepest])) > 1:
            nearby = [2 * round(deepest / side / 2) + 1 for side in voxel]
            deepest = ndimage.maximum_filter(depth, nearby)[self.mask]
        return depth[self.mask] / deepest


def by_group(strokes: Any, shapes: Any) -> dict[int, Any]:
    """Return where each group of patches has its labels."""
    return {
        BACKGROUND: strokes == BACKGROUND,
        INSIDE: (strokes == INSIDE) | (strokes == LOOSE_INSIDE),
        BORDER: strokes == BORDER,
        ON_NOTHING: shapes == EMPTY,
        ON_OBJECTS: shapes >= FIRST_OBJECT,
    }


def targets(
    seen: ExampleInput, config: ModelConfig
) -> tuple[NDArray[np.float16], dict[int, NDArray[np.intp]]]:
    """Return each pixel's stroke, and its shape's weight, depth and way inward; and the anchors."""
    strokes, shapes = _labels_of(seen, config)
    voxel, typical = config.voxel, config.typical / math.prod(config.bins)
    planes, anchors = np.zeros((3 + shapes.ndim, *shapes.shape), np.float16), []
    planes[1] = (shapes == EMPTY) + AROUND_WEIGHT * (shapes == AROUND)
    for each in _objects_in(shapes):
        depth, pixels = each.relative_depth(voxel), np.argwhere(each.mask)
        is_whole = each.extended is None
        inward = (pixels.mean(axis=0) - pixels) * voxel * is_whole
        inward /= np.sqrt((inward**2).sum(axis=1, keepdims=True) + 1)
        weight = np.clip(math.sqrt(typical / len(pixels)), 0.5, 3 if is_whole else 1)
        planes[1:, *each.box][:, each.mask] = [np.full_like(depth, weight), depth, *inward.T]
        # As many for each object, so that small ones are seen as often as large ones.
        chosen = pixels[np.linspace(0, len(pixels) - 1, _ANCHORS_PER_OBJECT).astype(int)]
        anchors.append(np.ravel_multi_index((chosen + start_of(each.box)).T, shapes.shape))
    groups = by_group(strokes, shapes)
    # A shape is more exact than a stroke, which counts only where it says something else.
    stands = {
        BACKGROUND: shapes != EMPTY,
        INSIDE: shapes < FIRST_OBJECT,
        BORDER: (shapes == 0) | (planes[2] > MIDDLE),
    }
    for stroke, where in stands.items():
        planes[:2, groups[stroke] & where] = [[stroke], [0]]
    found = {key: spread(x) for key, x in groups.items() if key != ON_OBJECTS and x.any()}
    return planes, found | ({ON_OBJECTS: np.concatenate(anchors)} if anchors else {})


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


def with_scale(config: ModelConfig, examples: Sequence[Example], first: ModelConfig) -> ModelConfig:
    """Return the same object, unless the whole objects call for other settings."""
    scale = _scale_of(_some_objects(examples, config), config)
    scaled = replace(config, **scale) if scale else replace(config, binning=first.binning)
    return config if scaled == config else replace(scaled, built_for=config.layout)


def _labels_of(seen: ExampleInput, config: ModelConfig) -> tuple[Any, Any]:
    ignored = seen.ignored()
    labels = seen.labels() if ignored is None else seen.labels() * ~ignored
    if config.sparse:
        return unpacked(labels)
    return np.zeros_like(labels), shapes_of(labels, ignored is None or ~ignored, labels.ndim)


def _objects_in(shapes: NDArray[Any]) -> Iterator[_Object]:
    parts = label(objects_in(shapes), connectivity=1)
    for number, box in enumerate(ndimage.find_objects(parts), 1):
        box = around(box, parts.shape, (1,) * parts.ndim).source
        mask, own, extended = parts[box] == number, shapes[box], None
        beside = () if own.all() else own[ndimage.binary_dilation(mask)]
        if np.sum(np.equal(beside, 0)) > np.sum(np.equal(beside, AROUND)):
            nearest = ndimage.distance_transform_edt(own == 0, None, False, True)
            extended = mask[tuple(nearest)]
        yield _Object(box, mask, extended)


def _some_objects(examples: Sequence[Example], config: ModelConfig) -> list[_Object]:
    """Return objects in the pixels of the image, and those that are cut off only if all are."""
    plain = replace(config, binning=1, anisotropy=1.0)
    labelled = [x for x in examples if (count_objects if config.sparse else any)(x.values)]
    found = [
        each
        for example in some(labelled, _MEASURED_EXAMPLES)
        for shapes in _labels_of(ExampleInput(plain, example), plain)[1:]
        for each in some(list(_objects_in(shapes)), _MEASURED_OBJECTS)
    ]
    found = [each for each in found if each.extended is None] or found
    crumb = np.percentile([each.mask.sum() for each in found] or [0], 90) / _CRUMB
    return [each for each in found if each.mask.sum() > crumb]


def _scale_of(objects: Sequence[_Object], config: ModelConfig) -> dict[str, Any]:
    if len(objects) < (_FEW if config.sparse else 1):
        return {}
    sizes = np.array([each.mask.sum() for each in objects])
    depth = np.median([each.depth(config.image_voxel).max() for each in objects])
    binning = max(1, float(depth) / _RADIUS[config.ndim])
    # Another scale has to be learnt, so it changes only when it is clearly wrong.
    is_right = 1 / _SAME_SCALE < binning / config.binning < _SAME_SCALE
    return {
        "binning": config.binning if is_right else round(binning),
        "typical": float(np.median(sizes)),
        "smallest": min(float(np.percentile(sizes, 20)) / 4, ModelConfig.smallest),
    }
