"""Whether the objects in a stack are volumes, or were found on each slice by itself."""

from collections.abc import Sequence

import numpy as np

from livetrain._datasets.labels import LabelImage, sample_boxes

_CLEARLY = 4  # times as many pixels lie above another object as above their own
_ENOUGH_SLICES, _FEW_PIXELS = 4, 200


def numbered_by_slice(labels: Sequence[LabelImage]) -> list[LabelImage]:
    """Return the stacks in which a number means nothing on the next slice. Blocks.

    Those that show too little are taken to be like the others.
    """
    stacks = [x for x in labels if x.stack.size("Z") > 1 and x.kind in ("numbers", "grey")]
    verdicts = {each: _is_by_slice(each) for each in stacks}
    return [x for x in stacks if verdicts[x] is not False] if any(verdicts.values()) else []


def _is_by_slice(labels: LabelImage) -> bool | None:
    if (said := labels.prediction) and said.ndim:
        return (said.holds, said.ndim) == ("objects", 2)
    if labels.stack.size("Z") < _ENOUGH_SLICES:
        return None
    own = other = 0
    for *frame, z, rows, columns in sample_boxes(labels.shape):
        first = min(z.start, labels.shape[-3] - 2)
        pair = labels[(*frame, slice(first, first + 2), rows, columns)].reshape(2, -1)
        is_same = np.equal(*pair[:, pair.all(axis=0)])
        own, other = own + int(is_same.sum()), other + int((~is_same).sum())
    if other > max(_CLEARLY * own, _FEW_PIXELS):
        return True
    return False if own > other else None
