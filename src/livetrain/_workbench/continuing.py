"""Which layers a run continues with. No stroke that it had is lost on the way."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from livetrain._imaging.regions import box_at, padded
from livetrain._workbench.layers import LabelsLayer, Pair
from livetrain._workbench.reopening import described
from livetrain._workbench.selection import Selection
from livetrain._workbench.strokes import Pieces, StrokeStore


def with_picked(
    pairs: Sequence[Pair], selection: Selection, store: StrokeStore, sparse: bool
) -> list[Pair]:
    """Return a run's pairs with the picked ones. Each takes its own image's place, or is added."""
    pairs, picked = list(pairs), selection.pairs()
    for new in picked:
        taken = [other.labels for other in picked if other is not new]
        free = sorted(pairs, key=lambda old: old.labels is not new.labels)
        old = next((x for x in free if x.labels not in taken and _is_of(new, x, selection)), None)
        if old is None:
            pairs.append(described(new))
            continue
        number = pairs.index(old)
        source = old.source if new.source.layer in old.source.layers else new.source
        pairs[number] = replace(old, source=source, labels=new.labels)
        pairs[number].capture()  # refuses labels that do not fit
        if new.labels and new.labels is not old.labels:
            _copy_into(new.labels, store.of_pair(number), sparse)
    return pairs


def _is_of(new: Pair, old: Pair, selection: Selection) -> bool:
    """Whether a picked pair is of the same image as one of the run's."""
    if new.source.layer in old.source.layers:
        return True
    is_gone = selection.is_gone(old.source.layer)
    return is_gone and (new.labels is old.labels or old.source.looks_like(new.source))


def _copy_into(layer: LabelsLayer, pieces: Pieces, sparse: bool) -> None:
    """Put earlier strokes into the unlabelled parts of a layer."""
    for start, piece in pieces.items():
        labels, layer.needs_redraw = piece.read_labels(), True
        layer.data = np.require(layer.data, np.result_type(layer.data.dtype, labels), "W")
        part = layer.data[box_at(start, padded(piece.shape, len(start), 1))]
        if sparse or not part.any():  # in a full mask, 0 is not a gap
            np.copyto(part, labels, where=part == 0)
