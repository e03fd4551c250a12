"""What the labels of objects say: each pixel's targets."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage
from skimage.measure import label

from livetrain._drawing.object_labels import (
    AROUND,
    BACKGROUND,
    BORDER,
    EMPTY,
    FIRST_OBJECT,
    INSIDE,
    LOOSE_INSIDE,
    objects_in,
    shapes_of,
    unpacked,
)
from livetrain._io.regions import Box, around, start_of
from livetrain.segmentation._inference.cores import CORE, DEEP
from livetrain.segmentation._networks.config import ModelConfig
from livetrain.segmentation._networks.inputs import ExampleInput
from livetrain.segmentation._training.objective import PreparedExample
from livetrain.segmentation._training.sampling import spread

ON_NOTHING, ON_OBJECTS = 4, 5
"""The groups of patches, beside one for each kind of stroke."""
MIDDLE = 0.5
"""The depth from which a pixel is well inside its object."""
AROUND_WEIGHT = 5 / 16
"""That of the pixels just outside an object, beside another. Where they touch, it must lose."""

_ANCHORS_PER_OBJECT = 8


class LabelledObject(NamedTuple):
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
    strokes, shapes = labels_of(seen, config)
    voxel, typical = config.voxel, config.typical / math.prod(config.bins)
    planes, anchors = np.zeros((3 + shapes.ndim, *shapes.shape), np.float16), []
    planes[1] = (shapes == EMPTY) + AROUND_WEIGHT * (shapes == AROUND)
    for each in labelled_objects(shapes):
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


def objects_prepared(example: PreparedExample) -> int:
    """Its values would not tell: in a binary mask, all objects have the same."""
    return len(example.anchors.get(ON_OBJECTS, ())) // _ANCHORS_PER_OBJECT


def labels_of(seen: ExampleInput, config: ModelConfig) -> tuple[Any, Any]:
    ignored = seen.ignored()
    labels = seen.labels() if ignored is None else seen.labels() * ~ignored
    if config.sparse:
        return unpacked(labels)
    return np.zeros_like(labels), shapes_of(labels, ignored is None or ~ignored, labels.ndim)


def labelled_objects(shapes: NDArray[Any]) -> Iterator[LabelledObject]:
    parts = label(objects_in(shapes), connectivity=1)
    for number, box in enumerate(ndimage.find_objects(parts), 1):
        box = around(box, parts.shape, (1,) * parts.ndim).source
        mask, own, extended = parts[box] == number, shapes[box], None
        beside = () if own.all() else own[ndimage.binary_dilation(mask)]
        if np.sum(np.equal(beside, 0)) > np.sum(np.equal(beside, AROUND)):
            nearest = ndimage.distance_transform_edt(own == 0, None, False, True)
            extended = mask[tuple(nearest)]
        yield LabelledObject(box, mask, extended)
