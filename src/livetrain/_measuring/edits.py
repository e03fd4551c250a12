"""Which rows of a table are not the model's own."""

from collections import Counter
from collections.abc import Collection
from dataclasses import replace
from typing import Any, NamedTuple

from livetrain._io.regions import cover, whole
from livetrain._measuring.frames import Frame
from livetrain._measuring.scores import changed_objects, mistakes_in, overlaps
from livetrain._measuring.totals import TILE


class Edits(NamedTuple):
    """The labels whose pixels differ from a prediction, and how many of its objects are gone."""

    changed: Collection[int] = ()
    removed: int = 0


def edited_in(predicted: Any, frame: Frame) -> Edits:
    """With no prediction, all labels differ. Blocks."""
    if predicted is frame.labels:
        return Edits()
    counts = Counter[tuple[int, int]]()
    for box in cover(whole(frame.shape), TILE[len(frame.shape)]):
        labels = frame.read_labels(box)
        own = labels if predicted is None else replace(frame, labels=predicted).read_labels(box)
        counts.update(overlaps(own, labels))
    if predicted is None:
        return Edits({label for _, label in counts})
    return Edits(changed_objects(counts), mistakes_in(counts)["invented"])
