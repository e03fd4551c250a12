"""Strokes on top of masks, as ``train --strokes`` takes them."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from livetrain._control import BadInput
from livetrain._datasets.datasets import LabelledImage
from livetrain._datasets.examples import pieces
from livetrain._datasets.labels import LabelImage
from livetrain._drawing.drawn_objects import under_strokes
from livetrain._drawing.object_labels import BORDER, not_strokes
from livetrain._io.regions import Box, padded
from livetrain._io.stack import Stack

_NOTHING = -(2**62)  # the label of a pixel that has neither a mask nor a stroke
_CHUNK = 16, 512, 512


def with_strokes(
    masked: Sequence[LabelledImage], painted: Sequence[LabelledImage], *, as_objects: bool
) -> tuple[list[LabelledImage], str]:
    """Give each image its strokes, and say how they are read. With no mask, only they count."""
    meaning = {} if as_objects else _for_classes(masked, painted)
    check_object_strokes(painted if as_objects else ())
    found = {(each.path, each.image.name): each for each in masked}
    for each in painted:
        stored = each.labels.mapping
        mapping = meaning | {old: meaning.get(new, new) for old, new in stored.items()}
        strokes = replace(each.labels, mapping=mapping) if meaning else each.labels
        strokes = replace(strokes, ignore=_NOTHING if meaning else 0)
        key, extent = (each.path, each.image.name), each.image.extent
        nothing = Stack(strokes.stack.name, np.broadcast_to(_NOTHING, extent), each.image.order)
        without_mask = replace(each, labels=LabelImage(nothing, ignore=_NOTHING))
        found[key] = replace(found.get(key, without_mask), strokes=strokes)
    note = f"{len(painted)} of the images have strokes, which overrule the masks."
    note += " One Inside stroke makes one object." * as_objects
    pairs = [f"{stroke} is class {value}" for stroke, value in meaning.items() if stroke]
    return list(found.values()), note + f" In the strokes, {', '.join(pairs[:12])}." * bool(pairs)


def combined(each: LabelledImage, ndim: int, *, as_objects: bool) -> LabelImage:
    """Return an image's masks and strokes as one label image, compressed in memory. Blocks."""
    import zarr  # slow to import

    shape, stack = each.labels.shape, each.labels.stack
    ndim, dtype = min(ndim, len(shape)), np.uint32 if as_objects else np.int64
    chunks = padded(_CHUNK[-ndim:], len(shape), 1)
    store: Any = zarr.create_array({}, shape=shape, chunks=chunks, dtype=dtype)
    for source, inner, core in pieces(shape, ndim):
        masks, is_known = _read(each.labels, source)
        strokes, is_painted = _read(each.strokes, source) if each.strokes else (0 * masks, False)
        if as_objects:
            store[core] = under_strokes(masks, strokes, is_known, ndim)[inner]
        else:
            store[core] = np.where(is_painted, strokes, np.where(is_known, masks, _NOTHING))[inner]
    return LabelImage(
        Stack(stack.name, store, stack.order), ignore=None if as_objects else _NOTHING
    )


def _read(labels: LabelImage, box: Box) -> tuple[Any, Any]:
    values, ignored = labels[box].astype(np.int64), labels.is_ignored(box)
    return values, np.ones(values.shape, bool) if ignored is None else ~ignored


def check_object_strokes(painted: Sequence[LabelledImage]) -> None:
    """Refuse values that would be taken for shapes. Only the dock's own pieces may have those."""
    for each in painted:
        values = () if each.image.known_range else each.labels.counted_values
        if not all(0 <= value <= BORDER for value in values):
            raise not_strokes(f"{each.labels_path} has", values)


def _for_classes(
    masked: Sequence[LabelledImage], painted: Sequence[LabelledImage]
) -> dict[int, int]:
    """Return the class of each stroke, if that is not its own value.

    A class 0 cannot be painted, so strokes then count the classes from 1, as in the dock.
    """
    classes = sorted({value for each in masked for value in each.labels.counted_values})
    strokes = {value for each in painted for value in each.labels.values} - {0}
    counted = dict(enumerate(classes, 1))
    are_same, are_counted = strokes <= set(classes), strokes <= set(counted)
    if 0 not in classes or not strokes or (are_same and not are_counted):
        return {}
    if are_counted and not are_same:
        return counted | {0: _NOTHING}
    raise BadInput(
        f"The masks have the classes {classes[:12]} and the strokes the labels "
        f"{sorted(strokes)[:12]}, so it is not clear which class a stroke is. Paint the classes "
        f"with 1 to {len(classes)}, in that order, and the last one at least once."
    )
