"""Arrays that may be larger than memory."""

import math
import os
import tempfile
import threading
from collections import UserDict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from livetrain._control import BadInput
from livetrain._io.regions import padded

IN_MEMORY_PIXELS = 2**25


@contextmanager
def scratch(
    shape: Sequence[int], dtype: DTypeLike, tile: Sequence[int], *, is_one_of_many: bool = False
) -> Iterator[Any]:
    """Yield an array of zeros; a large one lies compressed in the temporary folder.

    One of many is compressed also if it is small, in memory.
    """
    if (is_small := math.prod(shape) <= IN_MEMORY_PIXELS) and not is_one_of_many:
        yield np.zeros(shape, dtype)
        return
    import zarr  # slow to import

    # Smaller than a tile, so that reading one with a margin decodes little besides.
    chunks = [max(1, side // 2) for side in padded(tile, len(shape), 1)]
    with ExitStack() as files:
        store: Any = {} if is_small else files.enter_context(closing(_ChunkFile()))
        yield zarr.create_array(
            zarr.storage.MemoryStore(store),
            shape=tuple(shape),
            chunks=chunks,
            dtype=dtype,
            fill_value=0,
        )


class _ChunkFile(UserDict[str, Any]):
    """Zarr's chunks in a file with no name, which goes with the process however that ends."""

    def __init__(self) -> None:
        super().__init__()
        self._lock = threading.Lock()
        with _blaming_the_temporary_folder():
            self._file = tempfile.TemporaryFile(prefix="livetrain-")  # noqa: SIM115

    def __setitem__(self, key: str, chunk: Any) -> None:
        with self._lock, _blaming_the_temporary_folder():
            start = self._file.seek(0, os.SEEK_END)
            self.data[key] = type(chunk), start, self._file.write(chunk.to_bytes())
            self._file.flush()

    def __getitem__(self, key: str) -> Any:
        kind, start, length = self.data[key]
        with self._lock, _blaming_the_temporary_folder():
            self._file.seek(start)
            return kind.from_bytes(self._file.read(length))

    def close(self) -> None:
        with self._lock, suppress(OSError):  # it would try again to write what did not fit
            self._file.close()


@contextmanager
def _blaming_the_temporary_folder() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise BadInput(
            f"Cannot write to the temporary folder {tempfile.tempdir or ''}: "
            f"{error.strerror or error}. Large results pass through it. Make room there, or set "
            "TMPDIR to another folder."
        ) from error
