"""Which layers a run continues with. No stroke that it had is lost on the way."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from livetrain._control import BadInput
from livetrain._datasets.examples import Example
from livetrain._io.regions import box_at, padded
from livetrain._workbench.layers import ImageLayer, LabelsLayer, Marks, Pair
from livetrain._workbench.reopening import described
from livetrain._workbench.selection import Selection
from livetrain._workbench.strokes import StrokeStore, as_painted


def with_picked(
    pairs: Sequence[Pair], selection: Selection, store: StrokeStore, sparse: bool
) -> list[Pair]:
    """Return a run's pairs with the picked ones. Each takes its own image's place, or is added."""
    selection.bind_labels()
    pairs, picked = list(pairs), selection.pairs()
    for new in picked:
        taken = [other.labels for other in picked if other is not new]
        free = sorted(pairs, key=lambda old: old.labels is not new.labels)
        old = next((x for x in free if x.labels not in taken and _is_of(new, x, selection)), None)
        if old is None:
            pairs.append(described(new))
            continue
        number = pairs.index(old)
        source = old.source if _picked_image(new) in old.source.layers else new.source
        if source.shape != new.source.shape:
            new.capture()  # labels that fit neither have their own message
            raise BadInput(
                f"This run was trained with other channels of {source.layer.name!r}. Choose "
                "Model > Start over, or set Settings > Channels back and press New."
            )
        pairs[number] = replace(old, source=source, labels=new.labels)
        pairs[number].capture()  # refuses labels that do not fit
        if new.labels and new.labels is not old.labels:
            _copy_into(new.labels, store, number, sparse)
    return pairs


def catch_up(pairs: Sequence[Pair], then: StrokeStore, now: StrokeStore) -> None:
    """Give the layers what another process has painted since, where the user has not painted."""
    for number, pair in enumerate(pairs):
        old, new = then.as_saved().of_pair(number), now.of_pair(number)
        for start, piece in (old | new).items():
            before, after = (
                as_painted(x[start], now.has_objects)[0] if start in x else 0 for x in (old, new)
            )
            if pair.labels and np.any(before != after):
                pair.capture()  # refuses labels that do not fit
                part = _writable_part(pair.labels, start, piece)
                np.copyto(part, after, "unsafe", where=part == before)
                pair.labels.note_edit()


def _picked_image(pair: Pair) -> ImageLayer:
    """Return the layer that the user has picked, which need not be the first channel."""
    return (pair.labels and pair.labels.image) or pair.source.layer


def _is_of(new: Pair, old: Pair, selection: Selection) -> bool:
    """Whether a picked pair is of the same image as one of the run's."""
    if _picked_image(new) in old.source.layers:
        return True
    is_gone = selection.is_gone(old.source.layer)
    return is_gone and (new.labels is old.labels or old.source.looks_like(new.source))


def _copy_into(layer: LabelsLayer, store: StrokeStore, number: int, sparse: bool) -> None:
    """Put earlier strokes into the unlabelled parts of a layer."""
    if not layer.is_chosen:
        raise BadInput(
            f"This run was not trained on {layer.name!r}. Press New to get the run's strokes "
            "back and then Train, or choose Model > Start over to train on that layer alone."
        )
    has_gaps = sparse or layer.origin == "new"  # in a finished mask, 0 is not a gap
    for start, piece in store.of_pair(number).items():
        part = _writable_part(layer, start, piece)
        if has_gaps or not part.any():
            strokes, loose = as_painted(piece, store.has_objects)
            if loose.any():
                layer.loose = layer.loose or Marks.empty(layer.data.shape)
                layer.loose.add(start, np.where(part == 0, loose, 0))
            np.copyto(part, strokes, where=part == 0)
    layer.note_edit()


def _writable_part(layer: LabelsLayer, start: tuple[int, ...], piece: Example) -> NDArray[Any]:
    """Return where a piece belongs in a layer, which is made able to hold its labels."""
    dtype, layer.needs_redraw = np.result_type(layer.data.dtype, piece.read_labels()), True
    layer.data = np.require(layer.data, dtype, "W")
    part: NDArray[Any] = layer.data[box_at(start, padded(piece.shape, len(start), 1))]
    return part
