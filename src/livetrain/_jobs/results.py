"""Writing the results of many images: tables, outlines and label images."""

import shutil
import tempfile
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, closing
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from livetrain._datasets.notes import notes_on, with_note_if_unusual
from livetrain._io.batches import Batch, Progress
from livetrain._io.classes import Prediction
from livetrain._io.outputs import (
    FileKept,
    blaming_the_output,
    writing_output,
)
from livetrain._io.stack import Stack
from livetrain._io.writing import write_tiff
from livetrain._jobs.places import ResultPlaces
from livetrain._measuring.columns import MeasuredFrame
from livetrain._measuring.measuring import measuring, notes_on_measuring
from livetrain._measuring.outlines import SUFFIXES
from livetrain._measuring.relabelling import KeptLabels, copy_of
from livetrain._measuring.settings import MeasureSettings
from livetrain._measuring.tables import Rows, Tables


class Labelled(NamedTuple):
    """An image, its name in the tables, and labels with its ``extent`` that can be sliced.

    ``unusual`` says how the image is far from what the model has seen, if a model has judged that.
    """

    name: str
    image: Stack
    labels: Any
    unusual: str | None = None


Opener = Callable[[], AbstractContextManager[Iterable[Labelled]]]


def write_results(
    files: Sequence[tuple[str, Opener]],
    out: Path,
    settings: MeasureSettings,
    progress: Progress,
    *,
    with_labels: bool = False,
    inputs: Iterable[Path] = (),
) -> tuple[list[str], list[str]]:
    """Measure files, and write the results; return the problems with any files, and notes. Blocks.

    Parameters
    ----------
    files : sequence of (str, callable)
        A file's name, maybe with subfolders, and what opens it to give each of its series.
    progress : callable
        Is told how many files are done, with a fraction for the current one. It may raise, to
        cancel; the tables then stay as they were.
    with_labels : bool
        Whether to write the labels that are in the table, to ``out/labels``.
    inputs : iterable of Path
        The files and folders that are read, which must not be spoiled.
    """
    places = ResultPlaces(out, [name for name, _ in files], list(inputs))
    places.make_folders(with_outlines=bool(settings.outlines), with_labels=with_labels)
    batch, noted = Batch(progress), list[Stack]()
    with closing(Tables(out)) as tables:
        for name, open_file in files:
            result = None
            with batch.working_on(Path(name)):
                result = _FileResult(name, places, settings, batch).write(
                    open_file, with_labels=with_labels
                )
            if result:  # outside the block, because a table that fails ends the batch
                tables.add(name, result.series)
                noted += result.noted
        return batch.problems + tables.write(), [*notes_on(noted), *tables.notes]


@dataclass
class _FileResult:
    """The work on one file. Its rows are held back until all its series are measured."""

    name: str
    places: ResultPlaces
    settings: MeasureSettings
    batch: Batch
    noted: list[Stack] = field(default_factory=list)
    series: list[Rows] = field(default_factory=list)

    def write(self, open_file: Opener, *, with_labels: bool) -> Self:
        """Measure the file, and write its outlines and labels."""
        if with_labels or self.settings.outlines:
            self.places.check_name(self.name)
        with blaming_the_output(self.places.out / self.name):
            waiting = tempfile.TemporaryDirectory(prefix=".partial-", dir=self.places.out)
        with (
            waiting as folder,
            open_file() as series,
            closing(self._measure(series, Path(folder))) as measured,
        ):
            if with_labels:
                self._write_labels(measured)
            for _ in measured:
                pass
            if self.settings.outlines:
                self._move_outlines(Path(folder), SUFFIXES[self.settings.outlines])
        return self

    def _measure(
        self, series: Iterable[Labelled], folder: Path
    ) -> Generator[list[MeasuredFrame], None, None]:
        """Yield each series while its labels can be read. Its outlines wait in ``folder``."""
        settings = self.settings
        for number, labelled in enumerate(series, 1):
            image, labels = labelled.image, labelled.labels
            outlines = folder / str(number) if settings.outlines else None
            with measuring(image, labels, settings, self.batch.report, outlines) as measured:
                self.series.append(Rows.of(measured, settings, labelled.unusual))
                image = with_note_if_unusual(image, labelled.unusual or "")
                if notes := (*image.notes, *notes_on_measuring(measured)):
                    # Without its pixels, or a long batch would keep all its images in memory.
                    self.noted.append(Stack(image.name, np.zeros((1, 1)), "YX", notes=notes))
                yield measured

    def _write_labels(self, measured: Iterator[list[MeasuredFrame]]) -> None:
        results = ((frames[0].frame.image, KeptLabels(frames)) for frames in measured)
        if not (first := next(results, None)):
            return
        image, target = first[0], self.places.labels(self.name, first[0])
        # The kind of TIFF depends on whether a second series comes, and that ends the first one.
        with copy_of(first[1]) as copy:
            second = next(results, None)
            every = chain([(image, copy)], [second] if second else [], results)
            settings = self.settings
            prediction = Prediction(
                "objects" if settings.as_objects else "classes", settings.classes
            )
            try:
                write_tiff(target, every, series=None if second else 1, prediction=prediction)
            except FileKept as error:
                self.batch.problems.append(str(error))

    def _move_outlines(self, folder: Path, suffix: str) -> None:
        for number in range(1, len(self.series) + 1):
            ending = f"_series{number}{suffix}" if len(self.series) > 1 else suffix
            try:
                with writing_output(self.places.outlines(self.name, ending), listed=True) as path:
                    shutil.move(folder / str(number), path)
            except FileKept as error:
                self.batch.problems.append(str(error))
