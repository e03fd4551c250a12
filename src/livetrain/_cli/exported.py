"""Measuring again what the dock has exported: its record stands for the options."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Self

from livetrain._io.channel_files import with_channel_files
from livetrain._jobs import INSIDE, REGIONS, ImageEntry, MeasureSettings, Provenance, sha256_of

_AS_THEN = "slicewise", "ring", "names", "track", "kinds"


class Export:
    """A folder of results, with the ``labels`` in it."""

    def __init__(self, folder: Path, record: Provenance) -> None:
        self.folder, self.labels, self._record = folder, folder / "labels", record
        self.axes: str | None = record.reading.get("axes")
        self._entries = {(x.name, x.series, x.labels): x for x in record.images}

    @classmethod
    def at(cls, given: Path) -> Self | None:
        """Return the export that a path names, by its folder or by that of its labels."""
        for folder in (given, *[given.parent] * (given.name == "labels")):
            record = Provenance.read(folder) if (folder / "labels").is_dir() else None
            if record and any(image.labels for image in record.images):
                return cls(folder, record)
        return None

    @property
    def inside(self) -> dict[str, Path]:
        return {x: self.folder / INSIDE / x for image in self._record.images for x in image.inside}

    @property
    def region(self) -> Path | None:
        return self.folder / REGIONS if any(x.has_region for x in self._record.images) else None

    @property
    def order(self) -> Mapping[str, int]:
        return {name: number for number, (name, *_) in enumerate(self._entries)}

    def settings_for(self, given: MeasureSettings) -> MeasureSettings:
        then = self._record.measuring or given
        return replace(given, **{x: getattr(given, x) or getattr(then, x) for x in _AS_THEN})

    def images_in(self, given: Path) -> Path:
        parts = self._record.reading.get("channel_files")
        return with_channel_files(given, parts) if parts and given.is_dir() else given

    def entries_for(self, name: str, label_file: Path, series: int) -> list[ImageEntry | None]:
        """Return what it says of each series, unless the labels have been edited since."""
        checksum = sha256_of(label_file)
        return [self._entries.get((name, n + 1, checksum)) for n in range(series)]
