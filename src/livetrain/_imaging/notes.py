"""Telling the user what was assumed of their files, and what was left out."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace

from livetrain._imaging.datasets import LabelledImage
from livetrain._imaging.examples import values_in
from livetrain._imaging.pairing import Pairs
from livetrain._imaging.regions import cover, whole
from livetrain._imaging.stack import Stack

_TILE = 2048, 2048


def notes_on_pairs(found: Sequence[LabelledImage], pairs: Pairs | None = None) -> list[str]:
    """Say what was assumed of images and their labels, and what was left out."""
    images = (with_note_on_no_data(each.image, "They do not count.") for each in found)
    return notes_on([*images, *(each.labels.stack for each in found)], pairs)


def notes_on_ignoring(
    found: Sequence[LabelledImage], ignore: int | None, values: Collection[int] | None = None
) -> list[str]:
    """Say if one of the labels' values looks like a mark for "ignore", or if none is ignored.

    Where the ``values`` are not known, those of a sample are taken.
    """
    if ignore is not None:
        boxes = ((e.labels, box) for e in found for box in cover(whole(e.labels.shape), _TILE))
        if any(labels.is_ignored(box) is not None for labels, box in boxes):
            return []
        return [f"No pixel has the label {ignore}, so --ignore {ignore} leaves nothing out."]
    if values is None:
        values = {v for each in found for plane in each.labels.sample() for v in values_in(plane)}
    below, above = [v for v in values if v < 0], sorted(v for v in values if v > 0)
    marks = below if len(below) == 1 else []
    if len(above) > 1 and above[-1] in (255, 65_535) and above[-2] < above[-1] // 4:
        marks.append(above[-1])
    return [
        f"Some pixels have the label {value}, which is read like any other. If it marks pixels "
        f"that must not count, give --ignore {value}."
        for value in marks
    ]


def with_note_on_no_data(image: Stack, effect: str) -> Stack:
    note = f'has pixels that are NaN or marked as "no data". {effect}'
    return replace(image, notes=(*image.notes, note)) if image.lacks_data else image


def notes_on(images: Iterable[Stack], pairs: Pairs | None = None) -> list[str]:
    """Say what was assumed and what was left out, each kind once."""
    names = defaultdict[str, list[str]](list)
    for image in images:
        for note in image.notes:
            names[note].append(image.name)
    notes = [
        f"{first}{f' (like {len(others)} more)' if others else ''} {note}"
        for note, (first, *others) in names.items()
    ]
    return [*notes, *(pairs.notes if pairs else ())]
