"""``provenance.json``: how the tables in a folder were made. docs/results.md has the format."""

import hashlib
import json
import platform
from contextlib import suppress
from datetime import datetime
from importlib.metadata import version
from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel, Field

from livetrain._control import parse_json
from livetrain._io.outputs import writing_output
from livetrain._measuring.settings import MeasureSettings

PROVENANCE_FILE = "provenance.json"
_PACKAGES = "livetrain", "torch", "numpy", "scipy", "scikit-image", "scikit-learn", "laptrack"


class ImageEntry(BaseModel):
    """One image, or one series of a file.

    Attributes
    ----------
    labels : str
        The checksum of its label file, if one was written.
    inside : list of str
        The names of the other labels that are counted in it.
    edited : list of list of int, optional
        The frame's index and then the label, for each row that is not the model's own.
    removed : int
        How many of the model's objects the user has taken away.
    picture : str
        A small JPEG with its outlines, in base 64. It goes only to the report.
    """

    name: str
    series: int
    axes: str
    shape: tuple[int, ...]
    spacing: dict[str, float]
    unit: str | None
    count: int
    unusual: str | None = None
    is_checked: bool = False
    labels: str = ""
    inside: list[str] = []
    has_region: bool = False
    edited: list[tuple[int, ...]] | None = None
    removed: int = 0
    picture: str = Field("", exclude=True)


class ModelEntry(BaseModel):
    """``weights`` says in words which they are, and ``settings`` are those of its training."""

    file: str | None
    sha256: str | None
    weights: str
    step: int | None
    settings: dict[str, Any]


class Provenance(BaseModel):
    format: int = 1
    created: str = Field(
        default_factory=lambda: datetime.now().astimezone().isoformat(timespec="seconds")
    )
    versions: dict[str, str] = Field(
        default_factory=lambda: (
            {name: version(name) for name in _PACKAGES} | {"python": platform.python_version()}
        )
    )
    measuring: MeasureSettings | None = None
    reading: dict[str, Any] = {}
    model: ModelEntry | None = None
    other_models: dict[str, dict[str, Any]] = {}
    accuracy: dict[str, Any] | None = None
    images: list[ImageEntry] = []
    left_out: list[str] = []

    @classmethod
    def read(cls, folder: Path) -> Self | None:
        """Return None if a folder has none that can be read."""
        with suppress(OSError, ValueError):
            return parse_json(cls, (folder / PROVENANCE_FILE).read_bytes())
        return None

    def write(self, folder: Path) -> None:
        with writing_output(folder / PROVENANCE_FILE, listed=True) as partial:
            partial.write_text(json.dumps(self.model_dump(), indent=1), "utf-8")


def sha256_of(file: Path) -> str:
    """Return nothing if it cannot be read."""
    with suppress(OSError), file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()
    return ""
