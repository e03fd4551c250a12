"""Cutting a plane into overlapping tiles, so that memory does not grow with the image."""

from collections.abc import Iterator
from itertools import product
from typing import NamedTuple

Region = tuple[slice, ...]


class Tile(NamedTuple):
    """``result[target] = network(image[source])[inner]``."""

    source: Region
    inner: Region
    target: Region


def tiles(shape: tuple[int, ...], size: int, margin: int) -> Iterator[Tile]:
    """Cover ``shape`` with tiles of ``size``, each read with ``margin`` pixels of context."""
    for spans in product(*(_spans(length, size, margin) for length in shape)):
        yield Tile(*zip(*spans, strict=True))


def _spans(length: int, size: int, margin: int) -> list[tuple[slice, slice, slice]]:
    spans = []
    for start in range(0, length, size):
        stop = min(start + size, length)
        first = max(0, start - margin)
        source = slice(first, min(stop + margin, length))
        spans.append((source, slice(start - first, stop - first), slice(start, stop)))
    return spans
