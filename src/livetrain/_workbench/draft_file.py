"""A draft on the disk: one Labels layer as a plain TIFF that names its image. These calls block."""

import hashlib
import secrets
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from livetrain._control import BadInput
from livetrain._drawing.object_labels import INSIDE
from livetrain._io.regions import middle_of, padded, whole
from livetrain._workbench.label_file import PackedLabels, read_labels, read_metadata
from livetrain._workbench.layers import ImageLayer, Marks
from livetrain._workbench.places import drafts_folder, safe_name

_FORMAT = 2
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
    """A copy of a layer, with its name, its image, and `runs_of` its loose strokes."""

    name: str
    image: ImageKey
    labels: PackedLabels
    loose: Sequence[Sequence[int]] = ()

    def write(self, path: Path) -> None:
        draft = {"format": _FORMAT, "name": self.name, "image": self.image, "loose": self.loose}
        self.labels.write(path, {"draft": draft})


def runs_of(marks: Marks) -> list[list[int]]:
    """Return the start and the stop of each run of marked pixels, in the flattened image."""
    at = marks.at
    pixels = np.unique(np.ravel_multi_index(at, marks.data.shape)[marks.data[at] == INSIDE])
    return np.setxor1d(pixels, pixels + 1).reshape(-1, 2).tolist()


def find_drafts(image: ImageKey) -> Iterator[Path]:
    """Yield the drafts of an image, oldest first. Other files in the folder are left alone."""
    found = []
    for path in drafts_folder().glob("*.tif"):
        with suppress(Exception):
            if image.matches(ImageKey(*read_metadata(path)["draft"]["image"])):
                found.append((path.stat().st_mtime, path))
    return (path for _, path in sorted(found))


def read_draft(path: Path) -> tuple[str, NDArray[Any], Marks | None]:
    """Return a layer's name, its data and its loose strokes. In format 1 all strokes are loose."""
    draft = read_metadata(path)["draft"]
    if draft.get("format", 1) > _FORMAT:
        raise BadInput("a newer livetrain has saved them")
    data = read_labels(path)
    loose = np.zeros(data.shape, np.uint8) if "loose" in draft else read_labels(path)
    for start, stop in draft.get("loose", ()):
        loose.reshape(-1)[start:stop] = INSIDE
    marks = Marks.of(loose) if draft.get("loose", True) else None
    return draft["name"], data, marks
