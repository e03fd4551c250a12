"""Whether the objects in a stack are volumes, or were found on each slice by itself."""

from collections.abc import Sequence

import numpy as np

from livetrain._datasets.labels import LabelImage, sample_boxes

_CLEARLY = 4  # times as many pixels lie above another object as above their own
_ENOUGH_SLICES = 4


def numbered_by_slice(labels: Sequence[LabelImage]) -> list[LabelImage]:
    """Return the stacks in which a number means nothing on the next slice. Blocks."""
    stacks = [x for x in labels if x.stack.size("Z") > 1 and x.kind in ("numbers", "grey")]
    unsaid = [x for x in stacks if not (x.prediction and x.prediction.ndim)]
    deep = [each for each in unsaid if each.stack.size("Z") >= _ENOUGH_SLICES]
    own, other = np.sum([(0, 0), *map(_neighbours, deep)], axis=0)
    said = [x for x in stacks if (it := x.prediction) and (it.holds, it.ndim) == ("objects", 2)]
    return said + unsaid * bool(other > _CLEARLY * own)


def _neighbours(labels: LabelImage) -> tuple[int, int]:
    """Count the labelled pixels that have their own value on the next slice, and another."""
    own = other = 0
    for *frame, z, rows, columns in sample_boxes(labels.shape):
        first = min(z.start, labels.shape[-3] - 2)
        pair = labels[(*frame, slice(first, first + 2), rows, columns)].reshape(2, -1)
        is_same = np.equal(*pair[:, pair.all(axis=0)])
        own, other = own + int(is_same.sum()), other + int((~is_same).sum())
    return own, other
