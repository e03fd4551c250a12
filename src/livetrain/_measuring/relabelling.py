"""Labels as they are measured: split into objects, and without those that are left out."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import NDArray
from skimage.measure import label

from livetrain._datasets.labels import LabelImage
from livetrain._io.components import Components
from livetrain._io.lazy import OnDemand
from livetrain._io.regions import Box, cover, read_box, shape_of, whole
from livetrain._io.scratch import scratch
from livetrain._measuring.columns import MeasuredFrame
from livetrain._measuring.totals import TILE

_WHITE = 255, 65_535
_MOST_OF_ONE = 2**26  # pixels


@contextmanager
def separate_objects(labels: Any, ndim: int) -> Iterator[Any]:
    """Yield labels with one value for each object: a binary or colour mask's connected parts.

    Of arrays, only boolean ones count as masks. Others are results, whose values must stay.
    """
    if not _shares_values(labels, TILE[ndim]):
        yield labels
        return
    with scratch(labels.shape, np.uint32, TILE[ndim]) as store:
        parts = Components.of(lambda box: np.asarray(labels[box]), store, TILE[ndim])
        yield parts


def _shares_values(labels: Any, tile: Sequence[int]) -> bool:
    if not isinstance(labels, LabelImage):
        return getattr(labels, "dtype", None) == np.bool_
    if labels.prediction and labels.prediction.holds == "objects":
        return False
    if labels.kind in ("colours", "rois"):
        return labels.kind == "colours"
    values = set[int]()
    for box in cover(whole(labels.shape), tile):
        if (found := (part := labels[box])[part != 0]).size:
            values |= {int(found.min()), int(found.max())}
        if len(values) > 1:
            return False
    return bool(values) and not _is_one_object(labels, values.pop(), len(tile))


def _is_one_object(labels: LabelImage, value: int, ndim: int) -> bool:
    """A numbered mask may have only one. As a binary mask, it would fall apart where it is thin."""
    is_a_mask = value in _WHITE or labels.stack.pixels.dtype == bool
    if is_a_mask or math.prod(labels.shape) > _MOST_OF_ONE:
        return False
    frames = labels.read().reshape(-1, *labels.shape[-ndim:])
    return all(label(frame != 0, return_num=True)[1] <= 1 for frame in frames)


class KeptLabels:
    """An image's labels with only the objects that are in the table, read by the box."""

    def __init__(self, measured: Sequence[MeasuredFrame]) -> None:
        self._by_index = {each.frame.index: each for each in measured}
        self._frame_axes = len(measured[0].frame.index)
        self.shape = measured[0].frame.image.extent
        self.dtype = _type_for(np.concatenate([each.columns["label"] for each in measured]))

    def __getitem__(self, box: Box) -> NDArray[Any]:
        labels, frames = np.zeros(shape_of(box), self.dtype), box[: self._frame_axes]
        for place in np.ndindex(shape_of(frames)):
            index = tuple(span.start + n for span, n in zip(frames, place, strict=True))
            measured = self._by_index[index]
            values = measured.frame.read_labels(box[self._frame_axes :])
            found = values != 0
            found[found] = np.isin(values[found], measured.columns["label"])
            labels[place][found] = values[found]
        return labels


def _type_for(labels: NDArray[Any]) -> np.dtype[Any]:
    """Return a type that holds the labels. ImageJ opens those of up to 16 bits as they are."""
    least, most = labels.min(initial=0), labels.max(initial=0)
    types = (np.iinfo(code) for code in ("u1", "u2", "u4", "i4", "i8"))
    return next(kind.dtype for kind in types if kind.min <= least and most <= kind.max)


@contextmanager
def copy_of(labels: Any, extent: tuple[int, ...], *, is_one_of_many: bool) -> Iterator[Any]:
    """Yield a copy, on the disk if it is large, that outlasts what the labels are read from.

    A lone plane may get or lose a Z.
    """
    tile, dtype = TILE[2], np.uint8 if labels.dtype == bool else labels.dtype
    with scratch(extent, dtype, tile, is_one_of_many=is_one_of_many) as copy:
        for box in cover(whole(extent), tile):
            copy[box] = read_box(labels, box)
        yield copy


def foreground_of(labels: Any, backgrounds: Sequence[int]) -> Any:
    """Return a mask of all classes but these, which is read by the box."""
    nothing = [0, *backgrounds]
    return OnDemand(tuple(labels.shape), np.dtype(bool), lambda box: ~np.isin(labels[box], nothing))
