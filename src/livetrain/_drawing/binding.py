"""Making objects obey the user's strokes, whether or not the network has learnt them."""

import math
from collections.abc import Iterator
from itertools import count
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage
from skimage import measure, morphology, segmentation

from livetrain._drawing.object_labels import BACKGROUND, BORDER, INSIDE, LOOSE_INSIDE
from livetrain._io.regions import Box, around, box_at, start_of

Labels = NDArray[Any]
Mask = NDArray[np.bool_]

_SPECK = 4  # pixels
_THIN, _HAIR = 0.35, 2  # of an object's depth, and in pixels: a part that is no deeper is a sliver
_INEXACT = 6  # pixels by which a Border stroke may miss an object's outer edge
_CORE = 0.5  # of an object's depth; a stroke or a part that gets no deeper has only grazed it
_SIDES = 2.1, 3.9  # the distances from a Border stroke between which its two sides are looked for
_LINE = 1.25  # a stroke that is less elongated has no direction
_MAX_CLUMP = 50  # times the square of a border's length: it says too little of a larger object
_SIDE_VIEW = 2  # pixels; a stroke that is so thin along Y or X was painted from the side
_THICKEST = 16  # pixels; half the width of the widest loose stroke that a new one may cross


def bound(result: Labels, strokes: Labels, ndim: int) -> Labels:
    """Return objects that obey the strokes. They span the last ``ndim`` axes.

    An object that no stroke touches keeps its number and its pixels.
    """
    labels = result.astype(np.uint32)
    numbers = count(int(labels.max()) + 1)
    for frame in np.ndindex(labels.shape[:-ndim]):
        if strokes[frame].any():
            _separate(labels[frame], strokes[frame], numbers)
            _finish_borders(labels[frame], strokes[frame], numbers)
            _join(labels[frame], strokes[frame], numbers)
            _fill(labels[frame], strokes[frame] == LOOSE_INSIDE, numbers)
    return labels


def without(labels: Labels, taken: Mask, first_free: int) -> Labels:
    """Return what is left of the objects of a plane or a volume, but for mere rims."""
    labels, numbers = labels.astype(np.uint32), count(first_free)
    for value, box, mask in _pieces(labels, taken):
        parts = measure.label(mask & ~taken[box], connectivity=1)
        sizes = np.bincount(parts.ravel())
        is_kept = 2 * sizes > mask.sum()
        if sizes[1:][~is_kept[1:]].max(initial=0) >= _SPECK:
            is_kept |= _has(parts, _depth(parts > 0) > _CORE * _depth(mask).max())
        parts = _only(parts, is_kept)
        labels[box][mask] = _numbered(parts, parts > 0, value, numbers)[mask]
    return labels


def _separate(labels: Labels, strokes: Labels, numbers: Iterator[int]) -> None:
    """Clear what is under Background strokes, and cut objects along those and the borders."""
    for value, box, mask in _pieces(labels, (strokes == BACKGROUND) | (strokes == BORDER)):
        painted = strokes[box]
        left = mask & (painted != BACKGROUND)
        parts = measure.label(left & (painted != BORDER), connectivity=1)
        parts = _without_slivers(parts, mask, painted)
        is_deleted = painted[mask].all() and (painted[mask] == BACKGROUND).any()
        if not (parts.any() or is_deleted):  # a border alone deletes nothing
            parts = measure.label(left, connectivity=1)
            parts = _only(parts, 2 * np.bincount(parts.ravel()) > mask.sum())
        labels[box][mask] = _numbered(parts, left, value, numbers)[mask]


def _finish_borders(labels: Labels, strokes: Labels, numbers: Iterator[int]) -> None:
    """Cut the objects that still lie on both sides of a border.

    The border may stop short of their edge, or they may hang together by another way. In a
    volume it is painted on some slices, and cuts through the others too.
    """
    for box, stroke in _strokes(strokes == BORDER, margin=math.ceil(_SIDES[1])):
        extent = np.ptp(np.nonzero(stroke), axis=1) + 1
        flat = (int(extent.argmin()) if extent.min() <= _SIDE_VIEW else 0,) * (labels.ndim == 3)
        line = np.asarray(stroke.any(axis=flat, keepdims=True))
        sides = _sides_of(line.squeeze(flat)).reshape(line.shape)
        in_plane = stroke.any(axis=tuple({0, 1, 2} - {*flat}), keepdims=True) if flat else True
        for value in _values(labels[box][stroke]):
            beside = sides * ((labels[box] == value) & in_plane)
            sizes = np.bincount(beside.ravel(), minlength=sides.max() + 1)
            is_side = (sizes >= _SPECK) & (4 * sizes > sizes[1:].max(initial=0))
            if np.count_nonzero(is_side[1:]) < 2:
                continue
            wide, inner = _with_object(labels, value, box)
            mask = labels[wide] == value
            if mask.any(axis=flat).sum() > _MAX_CLUMP * extent.max() ** 2:
                continue
            through = tuple(slice(None) if n in flat else span for n, span in enumerate(inner))
            markers, painted = np.zeros(mask.shape, np.intp), strokes[wide].copy()
            markers[through] = _only(sides, is_side)
            np.copyto(painted[through], BORDER, where=line & (painted[through] == 0))
            free = mask & (painted != BORDER)
            parts = segmentation.watershed(-_depth(mask), markers * free, mask=free)
            if (parts := _without_slivers(parts, mask, painted)).max() > 1:
                new = _numbered(parts, mask, value, numbers)
                np.copyto(labels[wide], new, "unsafe", where=new > 0)


def _sides_of(line: Mask) -> Labels:
    """Number the bands along a stroke in a plane. They do not meet around its ends.

    The sides of a Y or a cross lie between its arms, and a dot has none.
    """
    spreads, axes = np.linalg.eigh(np.cov(np.nonzero(line), bias=True))
    along, distance = np.moveaxis(np.indices(line.shape), 0, -1) @ axes[:, 1], _distance(line)
    if spreads[1] > _LINE**2 * spreads[0]:
        is_beside = (along >= along[line].min()) & (along <= along[line].max())
    else:
        is_beside = ndimage.binary_dilation(morphology.convex_hull_image(line))
    return measure.label(is_beside & (distance > _SIDES[0]) & (distance < _SIDES[1]))


def _join(labels: Labels, strokes: Labels, numbers: Iterator[int]) -> None:
    """Make one object of each Inside stroke, and of all the objects that it runs through."""
    is_inside = strokes == INSIDE
    for box, stroke in _strokes(_across_loose(is_inside, strokes == LOOSE_INSIDE)):
        stroke &= is_inside[box]
        under = labels[box][stroke]
        number = next((x for x in _values(under) if np.mean(under == x) > 0.5), 0)
        for value in _values(under[under != number]):
            wide, inner = _with_object(labels, value, box)
            mask = labels[wide] == value
            if _runs_through(mask, inner, stroke):
                labels[wide][mask] = number = number or value
        labels[box][stroke] = number or next(numbers)


def _runs_through(mask: Mask, box: Box, stroke: Mask) -> bool:
    """Whether a stroke reaches an object's core, as that is seen on the slices that it is on."""
    spans = (span if span.stop - span.start == 1 else slice(None) for span in box[:-2])
    seen = mask[tuple(spans)]
    depth = _depth(seen[0])[None] if seen.ndim == 3 and len(seen) == 1 else _depth(seen)
    under = depth[(slice(None), *box[1:]) if len(seen) < len(mask) else box][stroke]
    return bool(under.max() >= _CORE * depth.max())


def _across_loose(is_inside: Mask, is_loose: Mask) -> Mask:
    """Lengthen strokes into the loose ones that they touch: painting over those leaves no trace."""
    joined = is_inside.copy()
    for box, loose in _strokes(is_loose, margin=1) if is_inside.any() else ():
        near = np.ones((3,) * loose.ndim, bool)
        if (start := loose & ndimage.binary_dilation(is_inside[box], near)).any():
            plane = loose.max(axis=0) if loose.ndim == 3 else loose
            steps = min(math.ceil(_depth(plane).max()), _THICKEST)
            joined[box] |= ndimage.binary_dilation(start, None, steps, loose)
    return joined


def _fill(labels: Labels, painted: Mask, numbers: Iterator[int]) -> None:
    """Give painted pixels that are background to an object beside them, or to a new one."""
    for box, stroke in _strokes(painted & (labels == 0), margin=1):
        beside = labels[box][ndimage.maximum_filter(stroke, 3)]
        labels[box][stroke] = beside.max() or next(numbers)


def _strokes(painted: Mask, margin: int = 0) -> Iterator[tuple[Box, Mask]]:
    """Yield each connected stroke's box, and its mask in that box."""
    if not painted.any():
        return
    (all_strokes,) = ndimage.find_objects(painted.view(np.uint8))
    parts = measure.label(painted[all_strokes])
    for number, own in enumerate(ndimage.find_objects(parts), 1):
        box = box_at(np.add(start_of(all_strokes), start_of(own)), parts[own].shape)
        wide, inner, _ = around(box, painted.shape, (margin,) * painted.ndim)
        stroke = np.zeros(painted[wide].shape, bool)
        stroke[inner] = parts[own] == number
        yield wide, stroke


def _pieces(labels: Labels, touched: Mask) -> Iterator[tuple[int, Box, Mask]]:
    """Yield the number, the box and the mask of each connected piece of an object that is touched.

    An object may be in several pieces, such as a worm that another one crosses.
    """
    values = _values(labels[touched])
    boxes = ndimage.find_objects(labels, max(values)) if values else []
    for value in values:
        pieces = measure.label(labels[box := boxes[value - 1]] == value)
        for piece in _values(pieces[touched[box]]):
            yield value, box, pieces == piece


def _with_object(labels: Labels, value: int, box: Box) -> tuple[Box, Box]:
    """Widen a box until it holds an object. Return that, and the first box within it."""
    wide, margin = around(box, labels.shape, (0,) * labels.ndim), 8
    while True:
        narrow, wide = wide, around(box, labels.shape, (margin,) * labels.ndim)
        sizes = {np.count_nonzero(labels[each.source] == value) for each in (narrow, wide)}
        if len(sizes) == 1:
            return narrow.source, narrow.inner
        margin *= 2


def _without_slivers(parts: Labels, mask: Mask, painted: Labels) -> Labels:
    """Drop the parts of an object that are only left over from an inexact stroke."""
    sizes = np.bincount(parts.ravel())
    is_kept = (2 * sizes > mask.sum()) | _has(parts, painted == INSIDE) & (sizes >= _SPECK)
    if sizes[1:][~is_kept[1:]].max(initial=0) >= _SPECK:
        deepest = _depth(mask).max()
        is_far = _distance(mask & (painted == BACKGROUND)) > _CORE * deepest
        is_far &= _distance(mask & (painted == BORDER)) > min(_CORE * deepest, _INEXACT)
        is_deep = _depth(parts > 0) > min(_THIN * deepest, _HAIR)
        is_kept |= _has(parts, is_far) & _has(parts, is_deep) & (sizes >= _SPECK)
    return _only(parts, is_kept)


def _numbered(parts: Labels, mask: Mask, first: int, numbers: Iterator[int]) -> Labels:
    """Grow the parts over all of the mask that they can reach. The largest is the ``first``."""
    pieces = measure.label(mask)
    is_reached = _has(pieces, parts > 0)[pieces] & mask
    if parts.max() <= 1:
        return is_reached * first
    largest = np.bincount(parts.ravel())[1:].argmax()
    new = [0, *(first if n == largest else next(numbers) for n in range(parts.max()))]
    nearest = ndimage.distance_transform_edt(parts == 0, None, False, True)
    return np.take(new, parts[tuple(nearest)]) * is_reached


def _has(parts: Labels, pixels: Mask) -> Mask:
    """Say for each number whether its part has any of some pixels."""
    return np.bincount(parts[pixels], minlength=parts.max() + 1) > 0


def _only(parts: Labels, is_kept: Mask) -> Labels:
    """Number some of the parts anew, and drop the others."""
    is_kept = np.r_[False, is_kept[1:]]
    return (np.cumsum(is_kept) * is_kept)[parts]


def _distance(to: Mask) -> NDArray[np.float64]:
    return ndimage.distance_transform_edt(~to) if to.any() else np.full(to.shape, np.inf)


def _depth(mask: Mask) -> NDArray[np.float64]:
    return ndimage.distance_transform_edt(np.pad(mask, 1))[(slice(1, -1),) * mask.ndim]


def _values(labels: Labels) -> list[int]:
    return np.unique(labels[labels > 0]).tolist()
