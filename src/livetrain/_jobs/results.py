"""Writing the results of many images: tables, outlines and label images."""

import shutil
import tempfile
from collections.abc import Callable, Collection, Generator, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, closing, nullcontext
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
from livetrain._jobs.provenance import ImageEntry, Provenance, sha256_of
from livetrain._jobs.report.pictures import picture_of
from livetrain._measuring.columns import MeasuredFrame
from livetrain._measuring.conditions import check_names, fields_of
from livetrain._measuring.frames import Frame
from livetrain._measuring.measuring import Beside, measuring, notes_on_measuring
from livetrain._measuring.outlines import SUFFIXES
from livetrain._measuring.relabelling import KeptLabels, copy_of, separate_objects
from livetrain._measuring.settings import MeasureSettings
from livetrain._measuring.tables import Rows, Tables

INSIDE, REGIONS = "inside", "regions"  # folders beside that of the labels
_MAX_PICTURES = 1000


class Labelled(NamedTuple):
    """An image, its name in the tables, and labels with its ``extent`` that can be sliced.

    ``unusual`` says how the image is far from what the model has seen, if a model has judged that.
    ``edited`` gives the labels of a frame that are not the model's own, if that is known.
    """

    name: str
    image: Stack
    labels: Any
    unusual: str | None = None
    edited: Callable[[Frame], Collection[int]] | None = None
    is_checked: bool = False
    beside: Beside = Beside()


class Written(NamedTuple):
    """The problems with any files, notes for the user, and the images that are in the tables."""

    problems: list[str]
    notes: list[str]
    images: list[ImageEntry]


Opener = Callable[[], AbstractContextManager[Iterable[Labelled]]]


def write_results(
    files: Sequence[tuple[str, Opener]],
    out: Path,
    settings: MeasureSettings,
    progress: Progress,
    *,
    with_labels: bool = False,
    inputs: Iterable[Path] = (),
) -> Written:
    """Measure files, and write the results. Blocks.

    Parameters
    ----------
    files : sequence of (str, callable)
        A file's name, maybe with subfolders, and what opens it to give each of its series.
    progress : callable
        Is told how many files are done, with a fraction for the current one. It may raise, to
        cancel; the tables then stay as they were.
    with_labels : bool
        Whether to write the labels that are in the table, to ``out/labels``, and to make pictures.
    inputs : iterable of Path
        The files and folders that are read, which must not be spoiled.
    """
    if settings.as_objects and settings.kinds:
        settings.kinds.check_ring(settings.ring)
    unfit = check_names(settings.names, names := [name for name, _ in files])
    places = ResultPlaces(out, names, list(inputs))
    places.make_folders(with_outlines=bool(settings.outlines), with_labels=with_labels)
    batch, noted, entries = Batch(progress), list[Stack](), list[ImageEntry]()
    with closing(Tables(out)) as tables:
        for name, open_file in files:
            result = None
            with batch.working_on(Path(name)):
                has_pictures = with_labels and len(entries) < _MAX_PICTURES
                result = _FileResult(name, places, settings, batch, has_pictures).write(
                    open_file, with_labels=with_labels
                )
            if result:  # outside the block, because a table that fails ends the batch
                tables.add(name, fields_of(settings.names, name), result.series)
                noted += result.noted
                entries += result.entries
        problems = batch.problems + tables.write()
        earlier = _on_earlier_outlines(places, entries, settings) if entries else []
        return Written(problems, [*notes_on(noted), *unfit, *tables.notes, *earlier], entries)


def _on_earlier_outlines(
    places: ResultPlaces, entries: Sequence[ImageEntry], settings: MeasureSettings
) -> list[str]:
    """They are kept, because a user may want both formats, but new tables may have other rows."""
    earlier = record.images if (record := Provenance.read(places.out)) else []
    new = {(each.name, settings.outlines) for each in entries}
    old = {(each.name, kind) for each in (*entries, *earlier) for kind in SUFFIXES} - new
    files = sorted(x for name, kind in old if (x := places.path_of(name, SUFFIXES[kind])).is_file())
    return [
        f"{len(files)} files of outlines, such as {file}, are from before. They may not fit these "
        "tables."
        for file in files[:1]
    ]


def entry_of(name: str, series: int, image: Stack, count: int) -> ImageEntry:
    return ImageEntry.model_construct(
        name=name,
        series=series,
        axes=image.axes,
        shape=tuple(map(int, image.pixels.shape)),
        spacing={axis: float(step) for axis, step in image.spacing.items()},
        unit=image.unit,
        count=count,
    )


@dataclass
class _FileResult:
    """The work on one file. Its rows are held back until all its series are measured."""

    name: str
    places: ResultPlaces
    settings: MeasureSettings
    batch: Batch
    has_pictures: bool
    entries: list[ImageEntry] = field(default_factory=list)
    noted: list[Stack] = field(default_factory=list)
    series: list[Rows] = field(default_factory=list)
    copies: ExitStack | None = None  # of the labels in ``others``, by their folder
    images: list[Stack] = field(default_factory=list)
    others: dict[str, dict[int, Any]] = field(default_factory=dict)

    def write(self, open_file: Opener, *, with_labels: bool) -> Self:
        """Measure the file, and write its outlines and labels."""
        if with_labels or self.settings.outlines:
            self.places.check_name(self.name)
        with blaming_the_output(self.places.out / self.name):
            waiting = tempfile.TemporaryDirectory(prefix=".partial-", dir=self.places.out)
        with (
            waiting as folder,
            ExitStack() as copies,
            open_file() as series,
            closing(self._measure(series, Path(folder))) as measured,
        ):
            if with_labels:
                self.copies = copies
                self._write_labels(measured)
                self._write_others()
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
            with measuring(
                image, labels, settings, self.batch.report, outlines, beside=labelled.beside
            ) as measured:
                if self.copies:
                    self._copy_others(measured[0].frame, labelled.beside)
                if labelled.edited:
                    measured[:] = [x.with_edited(labelled.edited(x.frame)) for x in measured]
                self.series.append(Rows.of(measured, settings, labelled.unusual))
                self.entries.append(self._entry(number, labelled, measured))
                image = with_note_if_unusual(image, labelled.unusual or "")
                if notes := (*image.notes, *notes_on_measuring(measured, settings)):
                    # Without its pixels, or a long batch would keep all its images in memory.
                    self.noted.append(Stack(image.name, np.zeros((1, 1)), "YX", notes=notes))
                yield measured

    def _entry(self, number: int, labelled: Labelled, measured: list[MeasuredFrame]) -> ImageEntry:
        count = sum(len(each.columns["label"]) for each in measured)
        entry = entry_of(self.name, number, labelled.image, count)
        entry.inside, entry.has_region = (
            list(labelled.beside.inside),
            labelled.beside.region is not None,
        )
        entry.unusual, entry.is_checked = labelled.unusual, labelled.is_checked
        if labelled.edited:
            entry.edited = [(*x.frame.index, label) for x in measured for label in x.edited]
        if self.has_pictures:
            entry.picture = picture_of(measured[0].frame.image, KeptLabels(measured))
        return entry

    def _write_labels(self, measured: Iterator[list[MeasuredFrame]]) -> None:
        results = ((frames[0].frame.image, KeptLabels(frames)) for frames in measured)
        if not (first := next(results, None)):
            return
        image, target = first[0], self.places.labels(self.name, first[0])
        # The kind of TIFF depends on whether a second series comes, and that ends the first one.
        with copy_of(first[1], image.extent) as copy:
            second = next(results, None)
            every = chain([(image, copy)], [second] if second else [], results)
            settings = self.settings
            prediction = Prediction(
                "objects" if settings.as_objects else "classes",
                settings.classes,
                ndim=2 if settings.slicewise else 3,
            )
            try:
                write_tiff(target, every, series=None if second else 1, prediction=prediction)
            except FileKept as error:
                self.batch.problems.append(str(error))
                return
        checksum = sha256_of(target)
        for entry in self.entries:
            entry.labels = checksum

    def _copy_others(self, frame: Frame, beside: Beside) -> None:
        assert self.copies
        ndim, image = len(frame.shape), frame.image
        self.images.append(image)
        named = {f"{INSIDE}/{name}": labels for name, labels in beside.inside.items()}
        for folder, labels in (named | {REGIONS: beside.region}).items():
            if labels is not None:
                with (
                    separate_objects(labels, ndim)
                    if folder != REGIONS
                    else nullcontext(labels) as own
                ):
                    copy = self.copies.enter_context(copy_of(own, image.extent))
                self.others.setdefault(folder, {})[len(self.images)] = copy

    def _write_others(self) -> None:
        for folder, own in self.others.items():
            series = [  # one with no region is measured whole
                (image, own.get(number, np.broadcast_to(np.uint8(1), image.extent)))
                for number, image in enumerate(self.images, 1)
            ]
            target = self.places.tiff(folder, self.name, series[0][0])
            try:
                write_tiff(target, series, series=len(series), prediction=Prediction("objects"))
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
