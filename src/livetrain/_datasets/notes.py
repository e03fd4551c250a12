"""Telling the user what was assumed of their files, and what was left out."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace

from livetrain._control import Message
from livetrain._datasets.datasets import LabelledImage
from livetrain._datasets.pairing import Pairs
from livetrain._io.stack import Stack


def notes_on_pairs(found: Sequence[LabelledImage], pairs: Pairs | None = None) -> list[str]:
    """Say what was assumed of images and their labels, and what was left out."""
    images = (with_note_on_no_data(each.image, "They do not count.") for each in found)
    return notes_on([*images, *(each.labels.stack for each in found)], pairs)


def notes_on_ignoring(found: Sequence[LabelledImage]) -> list[str]:
    """Say if the value that is to be ignored does not occur."""
    ignore = found[0].labels.ignore if found else None
    if ignore is None or any(ignore in each.labels.values for each in found):
        return []
    return [f"No pixel has the label {ignore}, so ignoring it leaves nothing out."]


def with_note_on_no_data(image: Stack, effect: str) -> Stack:
    note = f'has pixels that are NaN or marked as "no data". {effect}'
    return replace(image, notes=(*image.notes, note)) if image.lacks_data else image


def with_note_if_unusual(image: Stack, why: str) -> Stack:
    note = f"is unusual: it {why}. Check the result."
    return replace(image, notes=(*image.notes, note)) if why else image


def notes_on(images: Iterable[Stack], pairs: Pairs | None = None) -> list[str]:
    """Say what was assumed and what was left out, each kind once."""
    names = defaultdict[str, list[str]](list)
    for image in images:
        for note in image.notes:
            names[note].append(image.name)
    notes = [
        Message(first, f"(like {len(others)} more)" * bool(others), note)
        for note, (first, *others) in names.items()
    ]
    return [*notes, *(pairs.notes if pairs else ())]
