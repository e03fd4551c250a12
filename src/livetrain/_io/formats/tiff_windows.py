"""Reading a part of a TIFF whose pixels are compressed or scattered."""

import threading
from functools import lru_cache
from typing import Any

import zarr
from numpy.typing import NDArray
from zarr.storage import WrapperStore

from livetrain._io.formats.tiff_damage import refusing_damage

_decoding = threading.Lock()


class Windows:
    """A large, compressed series, read by the box. It keeps no file open: there may be many."""

    def __init__(self, series: Any) -> None:
        self.shape, self.dtype = series.shape, series.dtype
        self._across = None if series.keyframe.is_tiled else series.axes.index("X")
        self._store: Any = series.aszarr(level=0)

    def __getitem__(self, box: tuple[slice, ...]) -> NDArray[Any]:
        if (across := self._across) is None:
            return self.decode(box)
        band = _band(
            self, tuple((x.start, x.stop) for x in (*box[:across], slice(None), *box[across + 1 :]))
        )
        return band[(slice(None),) * across + (box[across],)]

    def decode(self, box: tuple[slice, ...]) -> NDArray[Any]:
        with _decoding, refusing_damage(), self._store:  # which closes the files that it opens
            return zarr.open(_WholeChunks(self._store), mode="r")[box]


@lru_cache(maxsize=1)
def _band(pixels: Windows, bounds: tuple[tuple[Any, Any], ...]) -> NDArray[Any]:
    """A strip is as wide as the image, so keep the band for the tiles beside this one."""
    return pixels.decode(tuple(slice(*each) for each in bounds))


class _WholeChunks(WrapperStore):
    """Newer releases of zarr ask for a range of a chunk, which tifffile's store refuses."""

    async def get(self, key: str, prototype: Any, byte_range: Any = None) -> Any:
        chunk = await super().get(key, prototype)
        if chunk is None or byte_range is None:
            return chunk
        return chunk[byte_range.start : byte_range.end]
