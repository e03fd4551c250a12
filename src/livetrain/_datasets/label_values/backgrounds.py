"""Masks whose background is not 0, such as black objects on white."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from skimage import measure

from livetrain._datasets.labels import GREY, WHITE, LabelImage, sample_boxes


def with_background(labels: LabelImage, value: int | None, *, as_objects: bool) -> LabelImage:
    """Swap the background that the user has named with 0. Outlines have none."""
    if value == WHITE and labels.kind != "colours":  # white is also the highest grey
        value = 65_535 if labels.stack.pixels.dtype == np.uint16 else 255
    colours = labels.palette if as_objects and labels.kind == "numbers" else ()
    if value is None and 0 in colours[1:] and any(colour % GREY for colour in colours):
        around = value_around(labels) or 0  # among colours, black all around leaves no doubt
        value = around if colours[0] and colours[around : around + 1] == (0,) else None
    return with_zero_for(labels, value) if value and labels.kind != "rois" else labels


def with_zero_for(labels: LabelImage, value: int) -> LabelImage:
    """Return labels in which a value and 0 have changed places."""
    shown = f"#{value:06x}" if labels.kind == "colours" else value
    return labels.noting(f"is read with {shown} as its background.", background=value)


def needs_its_background(labels: Sequence[LabelImage]) -> bool | None:
    """Return whether the value that has swapped with 0 is right for a set; None if unclear."""
    moved = [each for each in labels if each.background and each.background in each.values]
    if said := {each.prediction.holds for each in moved if each.prediction} - {None}:
        return said == {"classes"} and not any(0 in each.values for each in labels)
    if not moved:
        return False
    plain = {value_around(replace(each, background=0)) for each in moved}
    if any(len(each.values) > 2 for each in moved):
        if moved[0].background in plain:
            return True
        # Beside a 0 it is one of the objects. With no 0 it may be either.
        return False if any(0 in each.values for each in moved) else None
    is_right = any(value_around(each) == 0 for each in moved)
    return None if is_right == (0 in plain) else is_right


def value_around(labels: LabelImage) -> int | None:
    """Return the value that lies around the others, as a background does, if one clearly does."""
    planes = labels.sample() if labels.ignore is None else _without_ignored(labels)
    verdicts = {_background_in(plane) for plane in planes} - {None}
    return verdicts.pop() if len(verdicts) == 1 else 0 if 0 in verdicts else None


def _without_ignored(labels: LabelImage) -> list[NDArray[Any]]:
    """Return a sample, with the ignored pixels as the commonest of the other values."""
    box = sample_boxes(labels.shape)[0]
    values, ignored = labels[box], labels.is_ignored(box)
    if ignored is None:
        return labels.sample()
    present, counts = np.unique(values[~ignored], return_counts=True)
    if len(present) < 2 or 0 in present or (labels.ignore == 0 and len(present) > 2):
        return []
    return [np.where(ignored, present[counts.argmax()], values).reshape(values.shape[-2:])]


def _background_in(plane: NDArray[Any]) -> int | None:
    """Return the value that lies around the others, if one clearly does."""
    sides = plane[0], plane[-1], plane[:, 0], plane[:, -1]
    border = np.concatenate(sides)
    values, counts = np.unique(border, return_counts=True)
    value, share = int(values[counts.argmax()]), counts.max() / len(border)
    if value == 0 and share > 0.75:
        return 0
    present, areas = np.unique(plane, return_counts=True)
    if len(present) == 2 and present[0] == 0:
        return _of_binary(plane != 0, int(present[1]), float((border != 0).mean()))
    if value == 0:
        return 0
    area, others = areas[present == value][0], areas[(present != value) & (present != 0)]
    # An object that is numbered 0 is of the others' size. A larger 0 is the background itself.
    if areas[present == 0].sum() > 3 * others.max():
        return 0
    if len(present) == 2:  # as ilastik writes them, with no 0
        return value if share > 0.5 else None
    surrounds = all((side == value).any() for side in sides) and share > 0.3
    return value if surrounds and area > 2 * others.max() else None


def _of_binary(mask: NDArray[np.bool_], value: int, share: float) -> int | None:
    """Decide between 0 and ``value``, which has this share of the border."""
    ours, theirs = (measure.label(part, connectivity=2) for part in (mask, ~mask))
    sizes = np.bincount(ours.ravel())[1:]
    if sizes.max() < 0.8 * sizes.sum():  # it is in pieces, as objects are
        return 0
    at_border = np.concatenate([theirs[0], theirs[-1], theirs[:, 0], theirs[:, -1]])
    enclosed = theirs.max() - np.count_nonzero(np.unique(at_border))
    is_around = mask.mean() > 0.5 and share > 0.5 and enclosed >= (1 if share > 0.9 else 2)
    return value if is_around else None
