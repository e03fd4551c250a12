"""What the user has drawn on an image, and the result that this makes of a prediction."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage, sparse
from scipy.sparse import csgraph

from livetrain._drawing.binding import bound
from livetrain._drawing.editing import with_accepted
from livetrain._drawing.object_labels import BORDER, INSIDE, LOOSE_INSIDE, packed, shapes_of
from livetrain._io.regions import Box, around, cover, whole
from livetrain._io.scratch import scratch

Labels = NDArray[Any]

_AT_ONCE = 4096**2  # pixels
_TILE = {2: (2048, 2048), 3: (64, 384, 384)}
_MARGIN = {2: (256, 256), 3: (16, 64, 64)}
_BESIDE = 5  # pixels; the side of the square in which a border belongs to an object


@dataclass(frozen=True, eq=False, kw_only=True)
class Drawn:
    """Label images with an image's shape, each read by the box. The later action wins.

    The methods block. Objects span the last ``ndim`` axes.

    Attributes
    ----------
    accepted, checked
        The parts of the result that stand; or all of it.
    settled
        The strokes as they were when those were made. Where they still are, they are overruled.
    loose
        The Inside strokes of an earlier release, which join no objects.
    version
        Changes as any of them does.
    """

    as_objects: bool = False
    ndim: int = 2
    strokes: Any = None
    accepted: Any = None
    checked: Any = None
    settled: Any = None
    loose: Any = None
    version: object = None

    def result(self, predicted: Labels | None, box: Box | None = None) -> Labels:
        """Return the result in a box, or in all of the image. A checked one needs no prediction."""
        if self.checked is not None:
            labels = self._read(self.checked, box)
            labels = labels if predicted is None else labels.reshape(predicted.shape)
        else:
            assert predicted is not None
            labels = predicted
            if self.accepted is not None:
                accepted = self._read(self.accepted, box).reshape(labels.shape)
                labels = with_accepted(labels, accepted, self.ndim, as_objects=self.as_objects)
        if self.strokes is None or not (strokes := self._strokes_in(box)).any():
            return labels
        return bound(labels, strokes.reshape(labels.shape), self.ndim, as_objects=self.as_objects)

    @contextmanager
    def large_result(self, predicted: Any, progress: Callable[[], object]) -> Iterator[Any]:
        """Yield the `result` of an image of any size. It is read by the box, as the prediction is.

        ``progress`` is called now and then, and may raise.
        """
        labels = predicted if self.checked is None else self.checked
        if self.strokes is None and self.accepted is None:
            yield labels
        elif math.prod(shape := tuple(labels.shape)) <= _AT_ONCE:
            yield self.result(np.asarray(labels[whole(shape)]))
        else:
            is_one_tile = math.prod(shape[-self.ndim :]) <= _AT_ONCE
            tile = shape[-self.ndim :] if is_one_tile else _TILE[self.ndim]
            with scratch(shape, np.uint32, tile) as store:
                yield self._in_tiles(labels, store, tile, progress)

    def training_labels(self) -> Labels | None:
        """Return the strokes over the accepted classes, or packed with the accepted objects."""
        standing = self.accepted if self.checked is None else self.checked
        if standing is None:
            if self.as_objects and self.strokes is not None and self.loose is not None:
                return with_loose(self.strokes, self.loose)
            return self.strokes
        if not self.as_objects:
            return self.result(np.zeros_like(standing))
        strokes = None if self.strokes is None else self._strokes_in(None, to_learn=True)
        return under_strokes(standing, strokes, self.checked is not None, self.ndim)

    def _strokes_in(self, box: Box | None, *, to_learn: bool = False) -> Labels:
        """Return the strokes that are not overruled."""
        painted = strokes = self._read(self.strokes, box)
        if self.as_objects and not to_learn and strokes.max() > BORDER:  # these are masks
            return np.zeros(strokes.shape, np.uint8)
        if self.as_objects and self.loose is not None:
            strokes = with_loose(strokes, self._read(self.loose, box))
        standing = self.accepted if self.checked is None else self.checked
        if self.settled is None or standing is None:
            return strokes
        stands = self._read(standing, box) > 0
        is_overruled = self._read(self.settled, box) == painted
        if self.checked is None:
            is_overruled &= concerned(stands, painted, as_objects=self.as_objects)
        strokes = np.where(is_overruled, 0, strokes)
        if self.as_objects:  # as a loose stroke it joins nothing, but a new one can cross it
            strokes[is_overruled & stands & (painted == INSIDE)] = LOOSE_INSIDE
        return strokes

    def _in_tiles(
        self, labels: Any, store: Any, tile: tuple[int, ...], progress: Callable[[], object]
    ) -> "_Renumbered":
        """Work on each tile with a margin, and then join the objects that cross their faces."""
        shape, changed, highest = store.shape, [], 0
        for core in cover(whole(shape), tile):
            progress()
            each = around(core, shape, _MARGIN[self.ndim])
            store[core] = part = labels[core]
            highest = max(highest, int(part.max()))
            drawn = (x for x in (self.strokes, self.accepted) if x is not None)
            changed += [each] * any(self._read(x, each.source).any() for x in drawn)
        faces = list[tuple[Box, int, NDArray[np.bool_]]]()
        for source, inner, core in changed:
            progress()
            result = self.result(np.asarray(labels[source]), source)
            if self.as_objects:
                fresh = highest + np.cumsum(np.bincount(result.ravel())[1:] > 0)
                result = np.r_[0, fresh].astype(np.uint32)[result]
                faces += _faces(result, inner, core)
            store[core], highest = result[inner], max(highest, int(result.max()))
        links = (np.moveaxis(store[face], axis, 0)[:, meet] for face, axis, meet in faces)
        pairs = np.concatenate([np.zeros((2, 0), int), *links], axis=1)
        pairs = pairs[:, pairs.all(axis=0)]
        graph = sparse.coo_array((np.ones(pairs.shape[1]), tuple(pairs)), (highest + 1,) * 2)
        numbers = csgraph.connected_components(graph, directed=False)[1]
        return _Renumbered(store, numbers.astype(np.min_scalar_type(numbers.max())))

    @staticmethod
    def _read(labels: Any, box: Box | None) -> Labels:
        """A 3D network gives a lone plane a Z, so the box may have one axis more."""
        return np.asarray(labels if box is None else labels[box[-len(labels.shape) :]])


class _Renumbered:
    def __init__(self, store: Any, numbers: Labels) -> None:
        self._store, self._numbers = store, numbers
        self.shape, self.dtype = store.shape, numbers.dtype

    def __getitem__(self, box: Box) -> Labels:
        return self._numbers[self._store[box]]


def under_strokes(objects: Labels, strokes: Labels | None, is_known: Any, ndim: int) -> Labels:
    """Return `packed` labels, in which the objects obey the strokes."""
    if strokes is not None and strokes.any() and objects.any():
        values = np.r_[0, np.unique(objects[objects != 0]).astype(np.int64)]
        numbers = (np.searchsorted(values[1:], objects) + 1) * (objects != 0)
        obeying = bound(numbers, strokes, ndim, as_objects=True)
        # The outline of what only a stroke has added is not known.
        is_added = (obeying >= len(values)) & ~np.isin(obeying, obeying[strokes == 0])
        values = np.r_[values, values.max() + 1 + np.arange(obeying.max())]
        objects = values[obeying] * (objects != 0) * ~is_added
    return packed(strokes, shapes_of(objects, is_known, ndim))


def concerned(area: NDArray[np.bool_], strokes: Labels, *, as_objects: bool) -> NDArray[np.bool_]:
    """Return where strokes say something of an area: in it, or as a border beside it."""
    if not as_objects or not (is_border := strokes == BORDER).any():
        return area
    return area | is_border & ndimage.maximum_filter(area, _BESIDE, axes=(-2, -1))


def with_loose(strokes: Labels, loose: Labels) -> Labels:
    """Return strokes in which the loose ones have their own value. Empty parts take no memory."""
    marked = np.zeros(strokes.shape, np.result_type(strokes.dtype, np.uint8))
    for box in cover(whole(strokes.shape), _TILE[2]):
        if (part := strokes[box]).any():
            marked[box] = part
            marked[box][(part == INSIDE) & (loose[box] == INSIDE)] = LOOSE_INSIDE
    return marked


def _faces(result: Labels, inner: Box, core: Box) -> Iterator[tuple[Box, int, NDArray[np.bool_]]]:
    """Yield the pixels on both sides of each face of a tile, and where they are of one object."""
    for axis, length in enumerate(result.shape):
        for at in {inner[axis].start, inner[axis].stop} - {0, length}:
            across = (*inner[:axis], slice(at - 1, at + 1), *inner[axis + 1 :])
            before, after = np.moveaxis(result[across], axis, 0)
            start = at - 1 + core[axis].start - inner[axis].start
            face = (*core[:axis], slice(start, start + 2), *core[axis + 1 :])
            yield face, axis, (before == after) & (before > 0)
