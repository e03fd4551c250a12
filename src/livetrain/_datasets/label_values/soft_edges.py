"""Masks whose edges were blurred by anti-aliasing, resizing or an earlier JPEG.

Blur leaves crumbs along the edges: tiny patches of one value, which lie between the values on
their two sides. Small objects, thin classes and strokes may be crumbs or lie between two values,
but they are not both, with several values, along most edges.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from skimage import measure

from livetrain._control import BadInput, Remedy, Setting
from livetrain._datasets.label_values.photographs import check_no_photograph, check_not_swapped
from livetrain._datasets.labels import Ignore, LabelImage, sample_boxes
from livetrain._datasets.levels import Levels
from livetrain._io.stack import Stack

_CRUMB = 4  # pixels
_MANY_VALUES = 12
_POOLED_FILES = 12
_SOFT = "has soft edges, as from anti-aliasing, resizing or an earlier JPEG"
_REMEDY = (
    "Save the labels again from their source as PNG or TIFF, with no smoothing, and resize them "
    "only with nearest-neighbour interpolation."
)

Softness = Literal["blurred", "noisy"] | None


def without_soft_edges(
    labels: Sequence[LabelImage], images: Sequence[Stack], ignore: Ignore
) -> list[LabelImage]:
    """Round soft masks to the values that they had, or refuse them where those are unclear."""
    result, verdicts = list(labels), dict[int, Softness]()
    groups = defaultdict[object, list[int]](list)
    for index, (each, image) in enumerate(zip(labels, images, strict=True)):
        if each.kind == "rois" or (each.prediction and each.prediction.holds):
            continue
        result[index] = each = _with_hard_alpha(each) if each.is_transparent else each
        planes = check_no_photograph(replace(each, is_on_white=False), image)
        verdict = _worst(planes)
        if each.palette:  # its indices may be in no order, so that blur shows only in the colours
            in_colours = replace(each, kind="colours")
            if by_colour := _worst(_shades(in_colours)):
                verdict, result[index] = by_colour, in_colours
        if verdict:
            verdicts[index] = verdict
        groups[result[index].kind == "colours", each.stack.pixels.dtype].append(index)
    for members in groups.values():
        soft = [index for index in members if index in verdicts]
        levels = _levels_of([result[index] for index in soft], ignore) if soft else None
        for index in members:
            if not (levels and index in verdicts):
                check_not_swapped(result[index], images[index], is_speckled=index in verdicts)
            if index in verdicts or 2 * len(soft) >= len(members):
                result[index] = _rounded(result[index], levels, verdicts.get(index), ignore)
    return result


def softness(plane: NDArray[Any]) -> Softness:
    """Return whether a plane's edges are blurred, or else noisy as a JPEG's are."""
    values = np.unique(plane[:, 1:][plane[:, 1:] != plane[:, :-1]])
    if len(values) < 4 or min(plane.shape) < 8:
        return None
    is_between = np.zeros(plane.shape, bool)
    for view, marks in ((plane, is_between), (plane.T, is_between.T)):
        before, own, after = view[:-2], view[1:-1], view[2:]
        marks[1:-1] |= ((before < own) & (own < after)) | ((before > own) & (own > after))
    parts = measure.label(plane.astype(np.int64), background=int(plane.min()) - 1, connectivity=2)
    is_crumb = (np.bincount(parts.ravel()) <= _CRUMB)[parts]
    if not is_crumb.any():
        return None
    if _has_faint_ripples(plane, is_crumb):
        return "noisy"
    if _share_of_edges(plane, is_crumb | is_between) < 0.5:
        return None
    share, is_repeated = is_between[is_crumb].mean(), is_crumb.sum() > 3 * len(values)
    counts = np.unique(plane[is_between], return_counts=True)[1]
    is_varied = len(np.unique(plane[is_crumb & is_between])) >= 3
    if share >= 0.65 and is_varied and counts.max() < 0.7 * counts.sum() and not is_crumb.all():
        return "blurred"
    return "noisy" if is_repeated and len(values) >= _MANY_VALUES and share >= 0.05 else None


def _share_of_edges(plane: NDArray[Any], marks: NDArray[np.bool_]) -> float:
    """Return the share of the unequal neighbours of which one is marked."""
    edges = marked = 0.0
    for values, own in ((plane, marks), (plane.T, marks.T)):
        is_edge = values[1:] != values[:-1]
        edges += is_edge.sum()
        marked += (is_edge & (own[1:] | own[:-1])).sum()
    return marked / edges


def _shades(labels: LabelImage) -> list[NDArray[Any]]:
    """Return a sample in which white is still white."""
    return replace(labels, is_on_white=False).sample()


def _has_faint_ripples(plane: NDArray[Any], is_crumb: NDArray[np.bool_]) -> bool:
    """Whether it is off by one here and there, which is all that the finest JPEG does."""
    values, where = np.unique(plane.astype(np.int64), return_inverse=True)
    pixels, crumbs = (np.bincount(where.ravel(), marks) for marks in (None, is_crumb.ravel()))
    solid, strays = values[2 * crumbs < pixels], values[(2 * crumbs >= pixels) & (crumbs >= 3)]
    is_few = 1 < len(solid) < _MANY_VALUES and np.ptp(solid) >= 64 and len(strays) >= 2
    return bool(is_few and np.abs(strays[:, None] - solid).min(axis=1).max() <= 2)


def _worst(planes: Sequence[NDArray[Any]]) -> Softness:
    return min(filter(None, map(softness, planes)), default=None)


def _with_hard_alpha(labels: LabelImage) -> LabelImage:
    alphas = (labels.stack.read(box)[3].squeeze() for box in sample_boxes(labels.shape)[:3])
    if soft := [alpha for alpha in alphas if alpha.ndim == 2 and softness(alpha)]:
        note = f"{_SOFT}. Pixels that are less than half painted are read as background."
        return labels.noting(note, least_alpha=int(soft[0].max()) // 2 + 1)
    return labels


def _levels_of(soft: Sequence[LabelImage], ignore: Ignore) -> Levels | None:
    """Return one set of levels for all the files, so that they agree on the values."""

    def find(files: Sequence[LabelImage]) -> Levels | None:
        planes = [plane for each in files for plane in _shades(each)]
        if isinstance(ignore, int) and ignore < 0:  # it is no shade
            planes = [plane * (plane != ignore) for plane in planes]
        return Levels.find(planes, is_colour=soft[0].kind == "colours")

    pool = list(soft[:: -(-len(soft) // _POOLED_FILES)])
    levels = find(pool)
    for each in soft:  # a rare class may be in none of those
        if levels and each not in pool and (own := find([each])) and not levels.cover(own):
            pool.append(each)
            levels = find(pool)
    # Blur along Z leaves even areas on a slice, which would pass for classes.
    is_volume = any(each.stack.size("Z") > 1 for each in soft)
    return None if levels and is_volume and len(levels.values) > 2 else levels


def _rounded(
    labels: LabelImage, levels: Levels | None, verdict: Softness, ignore: Ignore
) -> LabelImage:
    # With no verdict, too little may be drawn to tell, though most of the other files are soft.
    if levels and (verdict or any(map(levels.explain, _shades(labels)))):
        shown = " or ".join(f"#{v:06x}" if levels.is_colour else str(v) for v in levels.values)
        return labels.noting(f"{_SOFT}. Each pixel is rounded to {shown}.", levels=levels)
    is_beyond_doubt = verdict and len(np.unique(labels.sample()[0])) > 4 * _MANY_VALUES
    if verdict == "blurred" or is_beyond_doubt:
        name = labels.stack.name
        raise BadInput(f"{name} {_SOFT}, so the values along them are not labels. {_REMEDY}")
    if not verdict or ignore is not None or labels.prediction:
        return labels
    cause = f"{labels.stack.name} is speckled, so it may be that it {_SOFT}."
    remedy = Remedy("If each speck is a label, {}.", Setting.IGNORE, "none")
    return replace(labels, doubt=BadInput(cause, _REMEDY, remedy))
