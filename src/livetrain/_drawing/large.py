"""The result of an image of any size, worked out tile by tile."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.sparse import csgraph

from livetrain._drawing.drawn import Drawn, read
from livetrain._drawing.editing import Labels
from livetrain._drawing.squares import mask_of
from livetrain._io.lazy import OnDemand
from livetrain._io.regions import Box, around, cover, start_of, whole
from livetrain._io.scratch import scratch

_AT_ONCE = 4096**2  # pixels
_TILE = {2: (2048, 2048), 3: (64, 384, 384)}
_MARGIN = {2: (256, 256), 3: (16, 64, 64)}


@contextmanager
def large_result(drawn: Drawn, predicted: Any, progress: Callable[[], object]) -> Iterator[Any]:
    """Yield `Drawn.result` as an array that is read by the box, as the prediction is. Blocks.

    ``progress`` is called now and then, and may raise.
    """
    labels = drawn.kept if drawn.is_checked else predicted
    if drawn.strokes is None and drawn.kept is None:
        yield labels
    elif math.prod(shape := tuple(labels.shape)) <= _AT_ONCE:
        yield drawn.result(np.asarray(labels[whole(shape)]))
    else:
        is_one_tile = math.prod(shape[-drawn.ndim :]) <= _AT_ONCE
        tile = shape[-drawn.ndim :] if is_one_tile else _TILE[drawn.ndim]
        with scratch(shape, np.uint32, tile) as store:
            yield _in_tiles(drawn, labels, store, tile, progress)


def _in_tiles(
    drawn: Drawn, labels: Any, store: Any, tile: tuple[int, ...], progress: Callable[[], object]
) -> OnDemand:
    """Work on each tile with a margin, and then join the objects that cross their faces."""
    shape, changed, highest = store.shape, [], 0
    for core in cover(whole(shape), tile):
        progress()
        each = around(core, shape, _MARGIN[drawn.ndim])
        store[core] = part = labels[core]
        highest = max(highest, int(part.max()))
        layers = (x for x in (drawn.strokes, drawn.kept) if x is not None)
        is_drawn = any(read(x, each.source).any() for x in layers)
        is_drawn = is_drawn or bool(drawn.squares and mask_of(drawn.squares, each.source).any())
        changed += [each] * bool(is_drawn or drawn.checked_in(each.source).any())
    faces, by_kept = list[tuple[Box, int, NDArray[np.bool_]]](), defaultdict[Any, list[int]](list)
    for source, inner, core in changed:
        progress()
        result = drawn.result(np.asarray(labels[source]), source)
        if drawn.as_objects:
            fresh = highest + np.cumsum(np.bincount(result.ravel())[1:] > 0)
            result = np.r_[0, fresh].astype(np.uint32)[result]
            faces += _faces(result, inner, core)
            for value, number in _whole_objects(drawn, source, result):
                by_kept[start_of(source)[: -drawn.ndim], value].append(number)
        store[core], highest = result[inner], max(highest, int(result.max()))
    links = (np.moveaxis(store[face], axis, 0)[:, meet] for face, axis, meet in faces)
    merged = (np.array([own[1:], own[:-1]], int) for own in by_kept.values() if all(own))
    pairs = np.concatenate([np.zeros((2, 0), int), *links, *merged], axis=1)
    pairs = pairs[:, pairs.all(axis=0)]
    graph = sparse.coo_array((np.ones(pairs.shape[1]), tuple(pairs)), (highest + 1,) * 2)
    numbers = csgraph.connected_components(graph, directed=False)[1]
    numbers = numbers.astype(np.min_scalar_type(numbers.max()))
    return OnDemand(shape, numbers.dtype, lambda box: numbers[store[box]])


def _whole_objects(drawn: Drawn, box: Box, result: Labels) -> list[list[int]]:
    """Pair each kept object with its number, or 0 if it is cut. Its pieces need not touch."""
    if drawn.kept is None:
        return []
    kept = read(drawn.kept, box).reshape(result.shape)
    both = (kept > 0) & (result > 0)
    pairs = np.unique(kept[both].astype(np.int64) << 32 | result[both])
    _, first, parts = np.unique(pairs >> 32, return_index=True, return_counts=True)
    values, numbers = np.divmod(pairs[first], 2**32)
    return np.transpose([values, numbers * (parts == 1)]).tolist()


def _faces(result: Labels, inner: Box, core: Box) -> Iterator[tuple[Box, int, NDArray[np.bool_]]]:
    """Yield the pixels on both sides of each face of a tile, and where they are of one object."""
    for axis, length in enumerate(result.shape):
        for at in {inner[axis].start, inner[axis].stop} - {0, length}:
            across = (*inner[:axis], slice(at - 1, at + 1), *inner[axis + 1 :])
            before, after = np.moveaxis(result[across], axis, 0)
            start = at - 1 + core[axis].start - inner[axis].start
            face = (*core[:axis], slice(start, start + 2), *core[axis + 1 :])
            yield face, axis, (before == after) & (before > 0)
