"""Refusing labels that can be read in two ways, until the user says which is meant."""

from collections import Counter
from collections.abc import Sequence
from itertools import pairwise

import numpy as np
from scipy import ndimage

from livetrain._control import BadInput, Remedy, Setting
from livetrain._datasets.label_values.backgrounds import value_around
from livetrain._datasets.labels import WHITE, Ignore, LabelImage

_MARKS = (255, 2**15 - 1, 2**16 - 1, 2**31 - 1, 2**32 - 1)  # the highest values of integer types
_FAR = 8  # times the other steps between values; shades such as 0, 40 and 255 are closer
_SAVE_AGAIN = (
    "Save the labels again with a black background, which is 0; for a binary mask, Fiji has Edit > "
    "Invert. If they are right as they are, draw them as ImageJ ROIs, or paint them here."
)


def check_one_reading(
    labels: Sequence[LabelImage],
    *,
    as_objects: bool,
    sparse: bool = False,
    background: int | None = None,
    ignore: Ignore = None,
) -> None:
    """Raise `BadInput` unless the labels, or the user's word on them, leave no doubt. Blocks.

    ``background`` and ``ignore`` are what the user has said of these very files.
    """
    masks = [each for each in labels if each.kind != "rois"]
    if doubt := next((each.doubt for each in masks if each.doubt), None):
        raise doubt
    _check_background_occurs(masks)
    masks = [each for each in masks if each.background or not each.prediction]
    if background is None:
        _check_white([each for each in masks if each.kind == "colours" and each.is_on_white])
    if background != 0:
        _check_backgrounds(masks, as_objects=as_objects, sparse=sparse, is_said=bool(background))
    if ignore != "none" and not any(ignore in each.values for each in masks):
        masks = [each for each in masks if each.kind != "colours"]
        # The number of an object means nothing in another file.
        for group in [[each] for each in masks] if as_objects else [masks]:
            _check_marks(group)


def _check_background_occurs(masks: Sequence[LabelImage]) -> None:
    moved = [each for each in masks if each.background]
    if moved and not any(each.background in each.values for each in moved):
        raise BadInput(
            f"The background is to be {_shown(moved[0], moved[0].background)}, but no labels have "
            f"that value; {moved[0].stack.name} has {_listed(moved[0])}.",
            Remedy(
                "{} with one of those.",
                Setting.BACKGROUND,
                otherwise="Use labels that are saved as those of the model's training were.",
            ),
        )


def _check_white(masks: Sequence[LabelImage]) -> None:
    """White is the background for certain if there is no black, and no other colour has more."""
    pixels = Counter[int]()
    for plane in (plane for each in masks for plane in each.sample()):
        pixels.update(dict(zip(*np.unique(plane, return_counts=True), strict=True)))
    if WHITE in pixels or (len(pixels) > 2 and pixels.most_common(1)[0][0]):
        name = next((x for x in masks if WHITE in x.values), masks[0]).stack.name
        raise BadInput(
            f"In {name}, white may be the background, or a label like the other colours.",
            Remedy("If it is the background, {}.", Setting.BACKGROUND, "white", _SAVE_AGAIN),
            Remedy("If not, {}, or its colour as '#rrggbb'.", Setting.BACKGROUND, "black"),
        )


def _check_backgrounds(
    masks: Sequence[LabelImage], *, as_objects: bool, sparse: bool, is_said: bool
) -> None:
    if not (as_objects or sparse):  # each value is a class, so only a part of the files can be off
        masks = [each for each in masks if len(each.values) == 2 and 0 in each.values]
    around = {each: value_around(each) for each in masks}
    if as_objects:
        around = {each: _spanning(each) if x is None else x for each, x in around.items()}
    if sparse:  # a class may be painted all around, but a white canvas has no strokes
        around = {each: value for each, value in around.items() if value in (*_MARKS, WHITE)}
    odd = [(each, value) for each, value in around.items() if value]
    usual = next((each for each, value in around.items() if value == 0), None)
    if not odd or not (usual or ((as_objects or sparse or odd[0][0].background) and not is_said)):
        return
    each, value = odd[0]
    own, other = (_shown(each, x) for x in (value * (value != each.background), each.background))
    kind = "an object" if as_objects else "a class"
    cause = (
        f"{each.stack.name} has {own} around its other values. That may be its background, or "
        f"{kind} that fills most of the image."
    )
    if usual:
        for_all = Remedy(
            f"If {other} is that of all, {{}}.", Setting.BACKGROUND, other, _SAVE_AGAIN
        )
        raise BadInput(
            f"{cause} {usual.stack.name} has {_shown(usual, usual.background)} there.",
            "If their backgrounds differ, save all with 0 as the background.",
            "" if is_said else for_all,
        )
    raise BadInput(
        cause,
        Remedy("If it is the background, {}.", Setting.BACKGROUND, own, _SAVE_AGAIN),
        Remedy(f"If it is {kind}, {{}}.", Setting.BACKGROUND, other),
        Remedy("If those pixels must not count, {}.", Setting.IGNORE, own),
    )


def _spanning(labels: LabelImage) -> int | None:
    """Return the value of a binary mask whose foreground is one piece that lies along all sides."""
    for plane in labels.sample() if len(labels.values) == 2 else ():
        parts = ndimage.label(plane)[0]
        sizes = np.bincount(parts.ravel())[1:]
        largest = parts == sizes.argmax() + 1
        sides = largest[0], largest[-1], largest[:, 0], largest[:, -1]
        is_around = min(largest.mean(), *map(np.mean, sides)) > 0.25
        if is_around and sizes.max() >= 0.8 * sizes.sum():
            return int(plane[largest][0])
    return None


def _check_marks(masks: Sequence[LabelImage]) -> None:
    """Refuse a value that stands apart from the others, as a mark for "not labelled" does."""
    values = sorted({0, *(v for each in masks for v in each.values if v != each.background)})
    steps = [b - a for a, b in pairwise(values)]
    if values[0] < 0 <= values[1]:
        mark = values[0]
    elif len(values) > 2 and values[-1] in _MARKS and steps[-1] > _FAR * max(steps[:-1]):
        mark = values[-1]
    else:
        return
    marked = next(each for each in masks if mark in each.values)
    if mark > 0 and all(len({0, *each.values}) <= 2 for each in masks):
        other = next(each for each in masks if values[-2] in each.values)
        cause = (
            f"The binary masks disagree on their foreground: {marked.stack.name} uses {mark}, but "
            f"{other.stack.name} uses {values[-2]}. If that is one class, save all with one value."
        )
    else:
        cause = (
            f"{marked.stack.name} has the value {mark}, which stands apart from the other labels. "
            "It may mark pixels that must not count, or be a label like the others."
        )
    save_again = (
        f"Save the labels again with another value for {mark}: {values[-1 if mark < 0 else -2] + 1}"
        " for a label, or 0 for none. Fiji does that with Process > Math > Set, after a threshold."
    )
    raise BadInput(
        cause,
        Remedy("To leave those pixels out, {}.", Setting.IGNORE, mark, save_again),
        Remedy("To keep them as a label, {}.", Setting.IGNORE, "none"),
        Remedy("If they are the background, {}.", Setting.BACKGROUND, mark),
    )


def _shown(labels: LabelImage, value: int) -> str:
    """Return a value as it is typed in a shell, where # would start a comment."""
    return f"'#{value:06x}'" if labels.kind == "colours" else str(value)


def _listed(labels: LabelImage) -> str:
    more = " and more" * (len(labels.values) > 6)
    return ", ".join(_shown(labels, value) for value in labels.values[:6]) + more
