"""The objects of all images as rows, which are made as the images are predicted."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from livetrain._control import BadInput, report_progress
from livetrain._io.fingerprint import digest_of
from livetrain._io.regions import whole
from livetrain._jobs import TrainedModel
from livetrain._measuring.columns import Columns, MeasuredFrame, joined
from livetrain._measuring.kinds import Mark, by_stain
from livetrain._measuring.measuring import measuring
from livetrain._project.images.image import ImageSource, OpenImage, ProjectImage
from livetrain._project.messages import text_of
from livetrain._project.results.basis import Basis
from livetrain._project.results.labelling import Experiment, key_of, labelling

MAX_PIXELS = 2**26
"""Of a larger image only the middle is searched, and nothing is counted before the export."""


@dataclass(eq=False)
class Table:
    """The rows of one image. The columns of a channel go by its name.

    Attributes
    ----------
    points : array
        The pixel at the centre of each row's object.
    marked : dict
        The row at the point of each mark.
    numbers : array, optional
        Each pixel's row, counted from 1, while the image is on screen.
    """

    columns: Columns
    points: NDArray[np.intp]
    digest: str
    key: str
    ring: float
    marked: dict[tuple[int, ...], int] = field(default_factory=dict)
    numbers: NDArray[np.uint32] | None = None

    def row_at(self, point: Sequence[int]) -> int | None:
        numbers = self.numbers
        if numbers is None or not all(
            0 <= at < n for at, n in zip(point, numbers.shape, strict=False)
        ):
            return None
        return int(numbers[*point]) - 1 if len(point) == numbers.ndim and numbers[*point] else None


class LiveTables:
    """The explorer says which tables it wants, and the `BackgroundPredictor` makes them.

    Attributes
    ----------
    experiment : Experiment, optional
        How they are to be measured, if they are wanted. ``requests`` counts its changes.
    version : int
        Counts the changes of ``tables`` and ``problems``.
    """

    def __init__(self, images: ImageSource) -> None:
        self.tables: dict[ProjectImage, Table] = {}
        self.problems: dict[ProjectImage, str] = {}
        self.experiment: Experiment | None = None
        self.marks: Sequence[Mark] = ()
        self.version = self.requests = 0
        self._images = images

    @property
    def on_screen(self) -> Table | None:
        table = self.tables.get(self._images.current) if self._images.current else None
        return table if table and table.numbers is not None and self._images.is_ready else None

    @property
    def waiting(self) -> int:
        """How many images have no table yet."""
        return len(self._images.with_results) - len(self.tables) - len(self.problems)

    def lacks(self, image: ProjectImage) -> bool:
        """Whether an image's table is wanted and missing, or lacks the pixels for the screen."""
        if table := self.tables.get(image):
            return image is self._images.current and table.numbers is None
        return bool(self.experiment) and image not in self.problems

    def want(self, experiment: Experiment | None, marks: Sequence[Mark]) -> None:
        if experiment:
            plain = replace(experiment.measuring, kinds=None, names="")
            experiment = experiment._replace(measuring=plain)
        if experiment != self.experiment:
            old, new = (x and x._replace(regions={}) for x in (self.experiment, experiment))
            if old != new:  # they have other columns
                self.tables, self.problems, self.version = {}, {}, self.version + 1
            self.experiment, self.requests = experiment, self.requests + 1
        if experiment and {*self.tables, *self.problems}.difference(self._images.with_results):
            self.take({})
        self.marks = marks

    def take(self, found: dict[ProjectImage, Table | str]) -> None:
        known, images = {**self.tables, **self.problems, **found}, self._images
        self.tables = {x: y for x in images.with_results if isinstance(y := known.get(x), Table)}
        self.problems = {x: y for x in images.with_results if isinstance(y := known.get(x), str)}
        for image, table in self.tables.items():
            table.numbers = table.numbers if image is images.current else None
        self.version += 1


def table_for(
    experiment: Experiment,
    marks: Sequence[Mark],
    opened: OpenImage,
    basis: Basis,
    network: TrainedModel | None,
    predicted: Any,
) -> Table | str:
    """Return an image's table, or why it has none. Blocks."""
    progress, settings = partial(report_progress, ""), experiment.measuring
    try:
        if math.prod(extent := opened.stack.extent) > MAX_PIXELS:
            raise BadInput("It is too large to explore. Export results still covers it.")
        with (
            labelling("", opened, basis, experiment, network, progress, predicted) as (x, _),
            measuring(x.image, x.labels, settings, progress, beside=x.beside) as frames,
        ):
            return _table_of(frames, extent, key_of(opened), settings.ring, marks)
    except Exception as error:  # the image still gets its count
        return text_of(error)


def measured_again(marks: Sequence[Mark], tables: Sequence[Table]) -> tuple[Mark, ...]:
    """A mark whose object is gone, or is in another project, keeps its last row while that fits."""
    by_digest = {table.digest: table for table in tables}
    by_digest |= {table.digest: table for table in tables if table.marked}

    def fresh(mark: Mark) -> Mark:
        if not (table := by_digest.get(mark.image)):
            return mark
        if mark.point in table.marked:
            return mark.of_row(table.columns, table.marked[mark.point], table.ring)
        return mark if mark.ring in (0, table.ring) else replace(mark, features=(), ring=0)

    return tuple(map(fresh, marks))


def _table_of(
    frames: list[MeasuredFrame],
    extent: tuple[int, ...],
    key: str,
    ring: float,
    marks: Sequence[Mark],
) -> Table:
    image, points = frames[0].frame.image, list[NDArray[Any]]()
    numbers = np.zeros(image.extent, np.uint32)
    for frame, columns in ((each.frame, each.columns) for each in frames):
        labels, own = frame.read_labels(whole(frame.shape)), columns["label"]
        rows = sum(map(len, points)) + 1 + np.searchsorted(own, labels)
        numbers[frame.index] = np.where(np.isin(labels, own), rows, 0)
        centres = [
            columns[f"centroid_{x.lower()}"] / y
            for x, y in zip(frame.axes, frame.spacing, strict=True)
        ]
        points.append(np.column_stack([*(np.full(len(own), at) for at in frame.index), *centres]))
    at = np.concatenate(points).round().astype(np.intp)[:, -len(extent) :]
    columns = by_stain(joined(frames), image.channel_names)
    table = Table(columns, at, digest_of(image), key, ring, numbers=numbers.reshape(extent))
    rows_at = {x.point: table.row_at(x.point) for x in marks if x.image == table.digest}
    table.marked = {point: row for point, row in rows_at.items() if row is not None}
    return table
