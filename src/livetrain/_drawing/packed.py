"""A label image that never changes, and that costs only as much as is painted on it."""

import zlib
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import tifffile
from numpy.typing import NDArray

from livetrain._control import replacing
from livetrain._io.regions import (
    Box,
    around,
    box_at,
    cover,
    intersection,
    padded,
    shape_of,
    start_of,
    whole,
    within,
)

_TILE = (256, 256)


@dataclass(frozen=True)
class PackedLabels:
    """Compressed tiles by their first pixel; empty ones are left out. It is read by the box.

    Any thread may use it, and a changed copy shares the tiles that have stayed the same.
    """

    shape: tuple[int, ...]
    dtype: np.dtype[Any] = field(default=np.dtype(np.uint8))
    tiles: Mapping[tuple[int, ...], bytes] = field(default_factory=dict, repr=False)

    @classmethod
    def of(cls, data: Any, like: "PackedLabels | None" = None) -> Self:
        """Copy an array. The tiles that ``like`` has too take no more memory."""
        shape, dtype = tuple(map(int, data.shape)), np.result_type(data.dtype, np.uint8)
        known, tiles = like.tiles if like else {}, {}
        for box in cover(whole(shape), _TILE):
            if (part := np.asarray(data[box])).any():
                tile, old = _compressed(part, dtype), known.get(start_of(box))
                tiles[start_of(box)] = old if old and old == tile else tile
        return cls(shape, dtype, tiles)

    def __getitem__(self, box: Box) -> NDArray[Any]:
        data = np.zeros(shape_of(box), self.dtype)
        for own in self._boxes_over(box):
            if tile := self.tiles.get(start_of(own)):
                part = np.frombuffer(zlib.decompress(tile), self.dtype).reshape(_TILE)
                both = intersection(own, box)
                data[within(both, box)] = part[within(both, own)[-2:]]
        return data

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        return self.unpack()

    def unpack(self) -> NDArray[Any]:
        """Empty parts are not touched, and so take no memory."""
        return self[whole(self.shape)]

    def counts(self) -> Counter[int]:
        """Return how many pixels each value but 0 has."""
        counts = Counter[int]()
        for tile in self.tiles.values():
            part = np.frombuffer(zlib.decompress(tile), self.dtype)
            values, pixels = np.unique(part[part != 0], return_counts=True)
            counts.update(dict(zip(values.tolist(), pixels.tolist(), strict=True)))
        return counts

    def values(self) -> list[int]:
        return sorted(self.counts())

    def tiles_in(self, box: Box) -> list[bytes | None]:
        """Return something that is equal for as long as the labels in a box are."""
        return [self.tiles.get(start_of(own)) for own in self._boxes_over(box)]

    def differences(self, other: "PackedLabels") -> list[Box]:
        """Return the boxes of the tiles that differ."""
        starts = {start for start, _ in self.tiles.items() ^ other.tiles.items()}
        return [self._box_at(start) for start in starts]

    def with_part(self, box: Box, values: NDArray[Any]) -> Self:
        """Return a copy that has these values in a box."""
        tiles = dict(self.tiles)
        for own in self._boxes_over(box):
            part, both = self[own], intersection(own, box)
            if not np.array_equal(part[within(both, own)], new := values[within(both, box)]):
                part[within(both, own)] = new
                tiles[start_of(own)] = _compressed(part, self.dtype) if part.any() else b""
        return replace(self, tiles={start: tile for start, tile in tiles.items() if tile})

    def write(self, path: Path, metadata: Mapping[str, Any]) -> None:
        """Write a plain, tiled TIFF. Blocks."""
        empty, boxes = _compressed(np.zeros(_TILE), self.dtype), cover(whole(self.shape), _TILE)
        with replacing(path) as partial:
            tifffile.imwrite(
                partial,
                (self.tiles.get(start_of(box), empty) for box in boxes),
                shape=self.shape,
                dtype=self.dtype,
                tile=_TILE,
                compression="zlib",
                photometric="minisblack",
                metadata=dict(metadata),
            )

    @classmethod
    def read(cls, path: Path) -> Self:
        """Read what `write` has written. Blocks."""
        shape, tiles = tuple(read_metadata(path)["shape"]), {}
        with tifffile.TiffFile(path) as file:
            dtype = np.dtype(file.pages.first.dtype)
            for plane, page in zip(np.ndindex(shape[:-2]), file.pages, strict=True):
                for tile, (_, _, y, x, _), _ in page.segments(maxworkers=1):
                    if tile is not None and tile.any():
                        tiles[*plane, y, x] = _compressed(tile.reshape(_TILE), dtype)
        return cls(shape, dtype, tiles)

    def _boxes_over(self, box: Box) -> Iterator[Box]:
        aligned = around(box, self.shape, margin=(), grid=_TILE).source
        return (self._box_at(start_of(part)) for part in cover(aligned, _TILE))

    def _box_at(self, start: tuple[int, ...]) -> Box:
        return intersection(box_at(start, padded(_TILE, len(start), 1)), whole(self.shape))


def read_metadata(path: Path) -> dict[str, Any]:
    """Return the ``metadata`` of `PackedLabels.write`, with the ``shape``. Blocks."""
    with tifffile.TiffFile(path) as file:
        if not file.shaped_metadata:
            raise ValueError("it was not saved by livetrain")
        return file.shaped_metadata[0]


def _compressed(part: NDArray[Any], dtype: np.dtype[Any]) -> bytes:
    tile = np.zeros(_TILE, dtype)
    tile[whole(part.shape[-2:])] = part.reshape(part.shape[-2:])
    return zlib.compress(tile.tobytes(), 1)
