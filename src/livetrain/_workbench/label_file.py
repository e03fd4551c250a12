"""A Labels layer as a plain, tiled TIFF, at a cost that grows with what is painted. All blocks."""

import math
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import tifffile
from numpy.typing import NDArray

from livetrain._control import replacing
from livetrain._io.regions import box_at, cover, shape_of, whole

_TILE = (256, 256)


class PackedLabels(NamedTuple):
    """A compressed copy of a layer. An empty tile has no bytes."""

    shape: Sequence[int]
    dtype: np.dtype[Any]
    tiles: list[bytes]

    @classmethod
    def of(cls, data: Any) -> Self:
        shape, dtype = tuple(map(int, data.shape)), np.result_type(data.dtype, np.uint8)
        parts = (np.asarray(data[box]) for box in cover(whole(shape), _TILE))
        return cls(shape, dtype, [_pack(x, dtype) if x.any() else b"" for x in parts])

    @property
    def is_empty(self) -> bool:
        return not any(self.tiles)

    def unpack(self) -> NDArray[Any]:
        data = np.zeros(self.shape, self.dtype)
        for box, tile in zip(cover(whole(self.shape), _TILE), self.tiles, strict=True):
            if tile:
                part = np.frombuffer(zlib.decompress(tile), self.dtype).reshape(_TILE)
                data[box] = part[whole(shape_of(box)[-2:])]
        return data

    def write(self, path: Path, metadata: Mapping[str, Any]) -> None:
        empty = _pack(np.zeros(_TILE), self.dtype)
        with replacing(path) as partial:
            tifffile.imwrite(
                partial,
                (tile or empty for tile in self.tiles),
                shape=self.shape,
                dtype=self.dtype,
                tile=_TILE,
                compression="zlib",
                photometric="minisblack",
                metadata=dict(metadata),
            )


def read_metadata(path: Path) -> dict[str, Any]:
    with tifffile.TiffFile(path) as file:
        assert file.shaped_metadata
        return file.shaped_metadata[0]


def read_labels(path: Path) -> NDArray[Any]:
    """Empty tiles are not touched, and so take no memory."""
    with tifffile.TiffFile(path) as file:
        assert file.shaped_metadata
        data = np.zeros(file.shaped_metadata[0]["shape"], file.pages.first.dtype)
        planes = data.reshape(math.prod(data.shape[:-2]), *data.shape[-2:])
        for plane, page in zip(planes, file.pages, strict=True):
            for tile, (_, _, y, x, _), _ in page.segments(maxworkers=1):
                if tile is not None and tile.any():
                    part = plane[box_at((y, x), _TILE)]
                    part[:] = tile.reshape(_TILE)[whole(part.shape)]
    return data


def _pack(part: NDArray[Any], dtype: np.dtype[Any]) -> bytes:
    tile = np.zeros(_TILE, dtype)
    tile[whole(part.shape[-2:])] = part.reshape(part.shape[-2:])
    return zlib.compress(tile.tobytes(), 1)
