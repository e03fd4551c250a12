"""Pixels that are read by the box. None keeps its file open, and any thread may read them."""

import math
import threading
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cachetools
import numpy as np
from numpy.typing import NDArray

from livetrain._io.regions import Box
from livetrain._io.stack import Pixels

CACHE_BYTES = 2**28


def _size_in_cache(block: NDArray[Any]) -> int:
    """An image and its labels fit however large they are, and tiny blocks do not pile up."""
    return min(max(block.nbytes, CACHE_BYTES >> 10), CACHE_BYTES // 2)


@cachetools.cached(
    cachetools.LRUCache(CACHE_BYTES, _size_in_cache), lambda key, _: key, threading.Lock()
)
def cached(key: Hashable, decode: Callable[[], NDArray[Any]]) -> NDArray[Any]:
    """Return a compressed block. The latest are kept, for the boxes beside this one."""
    return decode()


@dataclass(frozen=True, eq=False)
class OnDemand:
    """Pixels that a function reads. It gets a box that has all its starts and stops."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    read: Callable[[Box], NDArray[Any]]

    def __getitem__(self, box: Box) -> NDArray[Any]:
        pairs = zip(box, self.shape, strict=True)
        return self.read(tuple(slice(*span.indices(n)[:2]) for span, n in pairs))


def mapped(path: Path, offset: int, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Pixels:
    """Return uncompressed pixels. They are mapped anew each time, so no page stays resident."""
    if offset + math.prod(shape) * dtype.itemsize > path.stat().st_size:
        raise EOFError("the file ends before its pixels do")
    native = dtype.newbyteorder("=")
    return OnDemand(
        shape, native, lambda box: np.array(np.memmap(path, dtype, "r", offset, shape)[box], native)
    )


def indexed(pixels: Pixels, index: tuple[int | slice, ...]) -> Pixels:
    """Return ``pixels[index]``, not yet read. A slice in the index starts at 0."""
    pairs = zip(index, pixels.shape, strict=True)
    shape = tuple(len(range(n)[at]) for at, n in pairs if isinstance(at, slice))
    dropped = tuple(axis for axis, at in enumerate(index) if isinstance(at, int))

    def read(box: Box) -> NDArray[Any]:
        spans = iter(box)
        full = tuple(next(spans) if isinstance(at, slice) else slice(at, at + 1) for at in index)
        return np.asarray(pixels[full]).squeeze(dropped)

    return OnDemand(shape, pixels.dtype, read)


def flipped(pixels: Pixels, axes: tuple[int, ...]) -> Pixels:
    """Return `numpy.flip` of the pixels, not yet read."""

    def read(box: Box) -> NDArray[Any]:
        mirrored = tuple(
            slice(n - span.stop, n - span.start) if axis in axes else span
            for axis, (span, n) in enumerate(zip(box, pixels.shape, strict=True))
        )
        return np.flip(pixels[mirrored], axes).copy()  # torch takes no negative strides

    return OnDemand(pixels.shape, pixels.dtype, read) if axes else pixels


def transposed(pixels: Pixels, order: tuple[int, ...]) -> Pixels:
    """Return `numpy.transpose` of the pixels, not yet read."""

    def read(box: Box) -> NDArray[Any]:
        return np.transpose(pixels[tuple(box[axis] for axis in np.argsort(order))], order)

    return OnDemand(tuple(pixels.shape[axis] for axis in order), pixels.dtype, read)


def stacked(parts: Sequence[Pixels]) -> Pixels:
    """Return `numpy.stack` of pixels with one shape, not yet read."""
    shape, dtype = parts[0].shape, np.result_type(*{part.dtype for part in parts})

    def read(box: Box) -> NDArray[Any]:
        return np.stack([np.asarray(part[box[1:]]) for part in parts[box[0]]], dtype=dtype)

    return OnDemand((len(parts), *shape), dtype, read)
