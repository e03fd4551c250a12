"""A draft on the disk: one Labels layer as a plain TIFF that names its image. These calls block."""

import hashlib
import math
import re
import secrets
import zlib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import platformdirs
import tifffile
from numpy.typing import NDArray

from livetrain._control import replacing
from livetrain._imaging.regions import box_at, cover, middle_of, padded, whole
from livetrain._workbench.layers import ImageLayer

_TILE = (256, 256)


def drafts_folder() -> Path:
    return platformdirs.user_data_path("livetrain", appauthor=False) / "drafts"


def new_file_name(image_name: str) -> str:
    stem = re.sub(r"[^\w-]+", "_", image_name)[:40]
    return f"{stem}_strokes_{secrets.token_hex(4)}.tif"


class ImageKey(NamedTuple):
    """Recognises an image by a window in its middle. Where that tells nothing, by its name."""

    name: str
    shape: list[int]
    digest: str

    @classmethod
    def of(cls, image: ImageLayer) -> Self:
        shape, digest = image.shape, ""
        with suppress(Exception):  # a lazy image may raise anything, and its strokes still count
            box = middle_of(whole(shape), padded(_TILE, len(shape), 1))
            window = np.asarray(image.data[box], np.float64)
            if image.known_range is None and (window != window[(0,) * len(shape)]).any():
                digest = hashlib.sha256(window.tobytes()).hexdigest()
        return cls(image.name, list(shape), digest)

    def matches(self, other: "ImageKey") -> bool:
        has_digests = self.digest and other.digest
        is_same = self.digest == other.digest if has_digests else self.name == other.name
        return is_same and self.shape == other.shape


class DraftContent(NamedTuple):
    """A compressed copy of a layer. An empty tile has no bytes, so few strokes cost little."""

    name: str
    image: ImageKey
    shape: Sequence[int]
    dtype: np.dtype[Any]
    tiles: list[bytes]

    @classmethod
    def of(cls, name: str, image: ImageKey, data: Any) -> Self:
        shape, dtype = tuple(map(int, data.shape)), np.result_type(data.dtype, np.uint8)
        parts = (np.asarray(data[box]) for box in cover(whole(shape), _TILE))
        return cls(name, image, shape, dtype, [_pack(x, dtype) if x.any() else b"" for x in parts])

    def write(self, path: Path) -> None:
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
                metadata={"draft": {"name": self.name, "image": self.image}},
            )


def find_drafts(image: ImageKey) -> Iterator[Path]:
    """Yield the drafts of an image, oldest first. Other files in the folder are left alone."""
    found = []
    for path in drafts_folder().glob("*.tif"):
        with suppress(Exception), tifffile.TiffFile(path) as file:
            if image.matches(ImageKey(*_metadata(file)["draft"]["image"])):
                found.append((path.stat().st_mtime, path))
    return (path for _, path in sorted(found))


def read_draft(path: Path) -> tuple[str, NDArray[Any]]:
    """Return a layer's name and data. Empty tiles are not touched, and so take no memory."""
    with tifffile.TiffFile(path) as file:
        metadata = _metadata(file)
        data = np.zeros(metadata["shape"], file.pages.first.dtype)
        planes = data.reshape(math.prod(data.shape[:-2]), *data.shape[-2:])
        for plane, page in zip(planes, file.pages, strict=True):
            for tile, (_, _, y, x, _), _ in page.segments(maxworkers=1):
                if tile is not None and tile.any():
                    part = plane[box_at((y, x), _TILE)]
                    part[:] = tile.reshape(_TILE)[whole(part.shape)]
    return metadata["draft"]["name"], data


def _metadata(file: tifffile.TiffFile) -> dict[str, Any]:
    assert file.shaped_metadata
    return file.shaped_metadata[0]


def _pack(part: NDArray[Any], dtype: np.dtype[Any]) -> bytes:
    tile = np.zeros(_TILE, dtype)
    tile[whole(part.shape[-2:])] = part.reshape(part.shape[-2:])
    return zlib.compress(tile.tobytes(), 1)
