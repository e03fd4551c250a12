"""Writing the results of many images: tables, outlines and label images."""

import shutil
import tempfile
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, closing
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from livetrain._datasets.notes import notes_on, with_note_if_unusual
from livetrain._io.batches import describe_problem
from livetrain._io.classes import Prediction
from livetrain._io.outputs import (
    FileKept,
    blaming_the_output,
    check_replaceable,
    remove_if_unchanged,
    writing_output,
)
from livetrain._io.stack import Stack
from livetrain._io.writing import write_tiff
from livetrain._jobs.measuring import measuring, notes_on_measuring
from livetrain._jobs.places import ResultPlaces
from livetrain._measuring.columns import Columns, MeasuredFrame, joined, renumbered, summary
from livetrain._measuring.outlines import SUFFIXES
from livetrain._measuring.relabelling import KeptLabels, copy_of
from livetrain._measuring.settings import MeasureSettings
from livetrain._measuring.spreadsheets import Spreadsheet
from livetrain._measuring.stains import Stains

_TABLES = "objects.csv", "images.csv", "channels.csv", "frames.csv"
_SOME_UNNAMED = (
    "Some channels have no name, so they have columns apart from the named ones: see channels.csv."
)


class Labelled(NamedTuple):
    """An image, its name in the tables, and labels with its ``extent`` that can be sliced.

    ``unusual`` says how the image is far from what the model has seen, if a model has judged that.
    """

    name: str
    image: Stack
    labels: Any
    unusual: str | None = None


Opener = Callable[[], AbstractContextManager[Iterable[Labelled]]]
Progress = Callable[[float], object]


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
    for name in _TABLES[:3]:  # now, and not after all the work
        check_replaceable(out / name)
    problems, noted, cancellations = list[str](), list[Stack](), list[Exception]()
    reached, stains = 0.0, Stains()

    def report(fraction: float) -> None:
        nonlocal reached
        reached = max(reached, done + fraction)  # each series of a file counts from 0 again
        try:
            progress(reached)
        except Exception as cancellation:
            cancellations.append(cancellation)
            raise

    with ExitStack() as stack:
        tables = [stack.enter_context(closing(Spreadsheet(out / name))) for name in _TABLES]
        objects, images, channels, frames = tables
        for done, (name, open_file) in enumerate(files):
            result = _FileResult(name, places, settings, report)
            try:
                result.write(open_file, with_labels=with_labels)
            except Exception as error:
                if cancellations:
                    raise
                problems.append(describe_problem(Path(name), error))
            else:
                result.add_rows(objects, images, frames, stains)
                problems += result.problems
                noted += result.noted
            progress(done + 1)
        for number, stain in enumerate(stains.names, 1):
            channels.add({"channel": number, "name": stain})
        problems += _write_tables(*tables)
    mixed = [_SOME_UNNAMED] * ("" in stains.names and any(stains.names))
    return problems, [*notes_on(noted), *mixed]


def _write_tables(
    objects: Spreadsheet, images: Spreadsheet, channels: Spreadsheet, frames: Spreadsheet
) -> list[str]:
    if images.is_empty:  # all files failed, and earlier tables are worth more than none
        return []
    if frames.is_empty:
        remove_if_unchanged(frames.path)
    problems = []
    for table in (objects, images, channels, frames):
        try:
            if not table.is_empty:
                table.write()
        except FileKept as error:
            problems.append(str(error))
    return problems


class _SeriesRows(NamedTuple):
    name: str
    objects: Columns
    image: dict[str, Any]
    frames: list[dict[str, Any]]
    channels: Sequence[str]


@dataclass
class _FileResult:
    """The work on one file. Its rows are held back until all its series are measured."""

    name: str
    places: ResultPlaces
    settings: MeasureSettings
    progress: Progress
    problems: list[str] = field(default_factory=list)
    noted: list[Stack] = field(default_factory=list)
    _series: list[_SeriesRows] = field(default_factory=list)

    def write(self, open_file: Opener, *, with_labels: bool) -> None:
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

    def add_rows(
        self, objects: Spreadsheet, images: Spreadsheet, frames: Spreadsheet, stains: Stains
    ) -> None:
        for number, rows in enumerate(self._series, 1):
            start = {"image": rows.name} | ({"series": number} if len(self._series) > 1 else {})
            numbers = stains.numbers_of(rows.channels)
            objects.add(start, renumbered(rows.objects, numbers))
            images.add(start | renumbered(rows.image, numbers))
            for row in rows.frames:
                frames.add(start | renumbered(row, numbers))

    def _measure(
        self, series: Iterable[Labelled], folder: Path
    ) -> Generator[list[MeasuredFrame], None, None]:
        """Yield each series while its labels can be read. Its outlines wait in ``folder``."""
        settings = self.settings
        for number, labelled in enumerate(series, 1):
            image, labels = labelled.image, labelled.labels
            outlines = folder / str(number) if settings.outlines else None
            with measuring(image, labels, settings, self.progress, outlines) as measured:
                self._series.append(_rows_of(labelled, measured, settings))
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
                self.problems.append(str(error))

    def _move_outlines(self, folder: Path, suffix: str) -> None:
        for number in range(1, len(self._series) + 1):
            ending = f"_series{number}{suffix}" if len(self._series) > 1 else suffix
            try:
                with writing_output(self.places.outlines(self.name, ending), listed=True) as path:
                    shutil.move(folder / str(number), path)
            except FileKept as error:
                self.problems.append(str(error))


def _rows_of(
    labelled: Labelled, measured: list[MeasuredFrame], settings: MeasureSettings
) -> _SeriesRows:
    row, frames = summary(measured, settings), []
    row |= {} if labelled.unusual is None else {"unusual": labelled.unusual}
    if len(measured) > 1:
        frames = [each.frame.position_columns | summary([each], settings) for each in measured]
        row = {"frames": len(measured)} | row
    channels = labelled.image.channel_names or ("",) * labelled.image.size("C")
    return _SeriesRows(labelled.name, joined(measured), row, frames, channels)
