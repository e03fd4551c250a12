"""The labelled planes of a layer pair: copied for training, and kept in the run folder."""

from pathlib import Path
from typing import Self

import numpy as np

from livetrain._imaging import Example, pair, read_example, write_tiff
from livetrain.plugin._planes import Index, Planes, check_pair

IMAGES, LABELS = "images", "labels"


class Strokes:
    """Copies of the planes that have labels. Not for the GUI thread; one thread at a time."""

    def __init__(self) -> None:
        self.planes: dict[Index, Example] = {}
        self._saved: dict[Index, Example] = {}
        self._image_data: object = None

    @classmethod
    def load(cls, run: Path) -> Self:
        strokes = cls()
        for image, labels in pair(run / IMAGES, run / LABELS).matched:
            index = tuple(map(int, image.stem.split("-")[1:]))
            strokes.planes[index] = read_example(image, labels)
        strokes._saved = dict(strokes.planes)
        return strokes

    @property
    def examples(self) -> list[Example]:
        """The planes in the order of their files, as the command line would read them."""
        return [self.planes[index] for index in sorted(self.planes, key=_file_name)]

    def read(self, image: Planes, labels: Planes) -> None:
        """Copy the planes that have changed in the layers."""
        check_pair(image, labels)
        same_image = self._image_data is None or self._image_data is image.data
        indices = list(np.ndindex(labels.shape[:-2]))
        planes = {}
        for index in [index for index in indices if labels.read(index).any()] or indices[:1]:
            known, plane = self.planes.get(index), labels.read(index)
            if known and same_image and np.array_equal(known.labels, plane):
                planes[index] = known
            else:
                where = f"slice {', '.join(map(str, index))} of " if index else ""
                planes[index] = Example.of(image.read(index), plane, f"{where}{image.name!r}")
        self.planes, self._image_data = planes, image.data

    def save(self, run: Path) -> None:
        """Bring the run folder's copies up to date."""
        for folder in (IMAGES, LABELS):
            (run / folder).mkdir(exist_ok=True)
        for index, example in self.planes.items():
            saved = self._saved.get(index)
            if saved is None or (saved is not example and _differ(saved, example)):
                write_tiff(run / IMAGES / _file_name(index), example.image)
            if saved is not example:
                write_tiff(run / LABELS / _file_name(index), example.labels)
                self._saved[index] = example
        for index in self._saved.keys() - self.planes.keys():
            for folder in (LABELS, IMAGES):
                (run / folder / _file_name(index)).unlink(missing_ok=True)
            del self._saved[index]


def _differ(a: Example, b: Example) -> bool:
    return not np.array_equal(a.image, b.image)


def _file_name(index: Index) -> str:
    return "-".join(["plane", *map(str, index)]) + ".tif"
