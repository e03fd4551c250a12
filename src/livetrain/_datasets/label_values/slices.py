"""Whether the objects in a stack are volumes, or were found on each slice by itself."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from livetrain._datasets.labels import LabelImage, sample_boxes, values_in
from livetrain._io.formats.outlines import Drawing

_CLEARLY = 4  # times as many pixels lie above another object as above their own
_ENOUGH_SLICES, _FEW_PIXELS = 4, 200


def numbered_by_slice(labels: Sequence[LabelImage]) -> list[LabelImage]:
    """Return the stacks in which a number means nothing on the next slice. Blocks.

    Those that show too little are taken to be like the others.
    """
    stacks = [x for x in labels if x.stack.size("Z") > 1 and x.kind != "colours"]
    verdicts = {each: _is_by_slice(each) for each in stacks}
    return [x for x in stacks if verdicts[x] is not False] if any(verdicts.values()) else []


def _is_by_slice(labels: LabelImage) -> bool | None:
    if (said := labels.prediction) and said.ndim:
        return (said.holds, said.ndim) == ("objects", 2)
    if isinstance(drawing := labels.stack.pixels, Drawing):
        planes = Counter(value for value, _ in {(x.value, x.frame) for x in drawing.outlines})
        if max(planes.values(), default=0) <= 1:
            return bool(planes) or None
    if labels.stack.size("Z") < _ENOUGH_SLICES:
        return None
    own = other = 0
    counts_from_1, has_jumped = True, False
    for *frame, z, rows, columns in sample_boxes(labels.shape):
        first = min(z.start, labels.shape[-3] - 2)
        pair = labels[(*frame, slice(first, first + 2), rows, columns)].reshape(2, -1)
        on_objects = pair[:, pair.all(axis=0)]
        is_same, values = np.equal(*on_objects), [{*values_in(each)} - {0} for each in pair]
        own, other = own + int(is_same.sum()), other + int((~is_same).sum())
        counts_from_1 &= all(max(each, default=0) == len(each) for each in values)
        moved = {*values_in(on_objects)} - {*values_in(on_objects[:, is_same])}
        has_jumped |= bool(moved.intersection(*values))
    # Numbered row by row, most objects keep their number. It jumps when another comes or goes.
    if other > max(_CLEARLY * own, _FEW_PIXELS) or (counts_from_1 and has_jumped):
        return True
    return False if own > other and not counts_from_1 else None
