"""Whether the values of labels number objects or stand for classes."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from skimage import measure

from livetrain._control import BadInput, Remedy, Setting
from livetrain._datasets.labels import LabelImage

MANY_CLASSES = 20
_FEW_CLASSES = 4
_TASKS = {"objects": "instance", "classes": "semantic"}


def are_objects(labels: Sequence[LabelImage], said: bool | None) -> bool:
    """Go by the user's word, by what the files say, or by their look; refuse any doubt. Blocks.

    The labels must have been opened as objects.
    """
    stated = {holds: each for each in labels if (holds := _stated(each))}
    if len(stated) > 1:
        raise BadInput(
            f"{stated['classes'].stack.name} holds classes, but {stated['objects'].stack.name} "
            "holds objects. Measure each kind by itself."
        )
    holds = next(iter(stated), None)
    if said is None:
        return _by_look([each for each in labels if not _stated(each)], holds) != "classes"
    # A prediction of one class is a binary mask, whose connected parts may be counted.
    is_binary = holds == "classes" and len(_values([x for x in labels if _stated(x)])) < 2
    if holds and said != (holds == "objects") and (stated[holds].kind == "rois" or not is_binary):
        raise BadInput(
            f"{stated[holds].stack.name} was written by livetrain and holds {holds}, so its values "
            "cannot be measured as the other kind.",
            Remedy("Name no task, or {}.", Setting.TASK, _TASKS[holds]),
        )
    return said


def _stated(labels: LabelImage) -> str | None:
    """Return what labels hold, if livetrain wrote that into their file."""
    if labels.kind == "rois":
        has_several = labels.annotations and len(labels.annotations.class_values) > 1
        return "classes" if labels.has_classes or has_several else None
    return labels.prediction.holds if labels.prediction else None


def _by_look(labels: Sequence[LabelImage], stated: str | None) -> str | None:
    """Binary masks, colours and outlines come apart into objects, so they may be either."""
    masks = [each for each in labels if each.kind in ("numbers", "grey") and not _is_binary(each)]
    if not masks:
        return stated
    look = "objects" if len(_values(masks)) > MANY_CLASSES else _look_of(masks)
    if not look or stated not in (None, look):
        others = f" Other files hold {stated}." if stated else ""
        raise BadInput(
            f"The values in {masks[0].stack.name} may number objects or stand for classes.{others}",
            Remedy("For a row for each object, {}.", Setting.TASK, "instance"),
            Remedy("For one for each class, {}.", Setting.TASK, "semantic"),
        )
    return look


def _look_of(masks: Sequence[LabelImage]) -> str | None:
    """An object is one piece. A class is in many, or lies against another as a nucleus does."""
    planes = [plane for each in masks for plane in each.sample()]
    counts = [_count_pieces(plane) for plane in planes]
    values, pieces = sum(map(len, counts)), sum(map(sum, counts))
    if pieces >= 3 * values > 0:
        return "classes"
    if len(_values(masks)) <= _FEW_CLASSES and 2 * sum(map(_is_nested, planes)) > len(planes):
        return "classes" if len(masks) > 2 and len({tuple(x.values) for x in masks}) == 1 else None
    return "objects" if pieces <= 1.5 * values else None


def _values(labels: Sequence[LabelImage]) -> set[int]:
    return {value for each in labels for value in each.counted_values if value}


def _is_binary(labels: LabelImage) -> bool:
    """With no 0, one of two values is the background, unless a model predicted both."""
    is_one_of_two = len(labels.values) == 2 and not labels.prediction
    return is_one_of_two or len(_values([labels])) < 2


def _count_pieces(plane: NDArray[Any]) -> list[int]:
    """Return the number of each value's pieces, without crumbs."""
    parts = measure.label(plane, connectivity=2)
    sizes = (np.bincount(parts[plane == value]) for value in np.unique(plane) if value)
    return [int((each > each.max() / 20).sum()) for each in sizes]


def _is_nested(plane: NDArray[Any]) -> bool:
    """Whether most of some value's outline runs along one other value."""
    plane = np.pad(plane, 1)
    own = np.concatenate([x.ravel() for x in (plane[1:], plane[:-1], plane[:, 1:], plane[:, :-1])])
    other = np.concatenate(
        [x.ravel() for x in (plane[:-1], plane[1:], plane[:, :-1], plane[:, 1:])]
    )
    own, other = own[own != other], other[own != other]
    for value in np.unique(own[own != 0]):
        neighbours, lengths = np.unique(other[own == value], return_counts=True)
        if 2 * lengths[neighbours != 0].max(initial=0) > lengths.sum():
            return True
    return False
