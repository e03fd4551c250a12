"""A draft on the disk: one Labels layer as a plain TIFF that names its image. These calls block."""

import hashlib
import secrets
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from livetrain._imaging.regions import middle_of, padded, whole
from livetrain._workbench.label_file import PackedLabels, read_labels, read_metadata
from livetrain._workbench.layers import ImageLayer
from livetrain._workbench.places import drafts_folder, safe_name

_WINDOW = (256, 256)


def new_file_name(image_name: str) -> str:
    return f"{safe_name(image_name)}_strokes_{secrets.token_hex(4)}.tif"


class ImageKey(NamedTuple):
    """Recognises an image by a window in its middle. Where that tells nothing, by its name."""

    name: str
    shape: list[int]
    digest: str

    @classmethod
    def of(cls, image: ImageLayer) -> Self:
        shape, digest = image.shape, ""
        with suppress(Exception):  # a lazy image may raise anything, and its strokes still count
            box = middle_of(whole(shape), padded(_WINDOW, len(shape), 1))
            window = np.asarray(image.data[box], np.float64)
            if image.known_range is None and (window != window[(0,) * len(shape)]).any():
                digest = hashlib.sha256(window.tobytes()).hexdigest()
        return cls(image.name, list(shape), digest)

    def matches(self, other: "ImageKey") -> bool:
        has_digests = self.digest and other.digest
        is_same = self.digest == other.digest if has_digests else self.name == other.name
        return is_same and self.shape == other.shape


class DraftContent(NamedTuple):
    """A copy of a layer, with its name and its image."""

    name: str
    image: ImageKey
    labels: PackedLabels

    def write(self, path: Path) -> None:
        self.labels.write(path, {"draft": {"name": self.name, "image": self.image}})


def find_drafts(image: ImageKey) -> Iterator[Path]:
    """Yield the drafts of an image, oldest first. Other files in the folder are left alone."""
    found = []
    for path in drafts_folder().glob("*.tif"):
        with suppress(Exception):
            if image.matches(ImageKey(*read_metadata(path)["draft"]["image"])):
                found.append((path.stat().st_mtime, path))
    return (path for _, path in sorted(found))


def read_draft(path: Path) -> tuple[str, NDArray[Any]]:
    """Return a layer's name and data."""
    return read_metadata(path)["draft"]["name"], read_labels(path)
