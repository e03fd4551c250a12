"""Writing the results of many images: tables, outlines and label images."""

import shutil
import tempfile
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager, ExitStack, closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from livetrain._datasets.notes import notes_on, with_note_if_unusual
from livetrain._io.batches import Batch, Progress
from livetrain._io.classes import Prediction
from livetrain._io.outputs import (
    FileKept,
    blaming_the_output,
    remove_if_unchanged,
    writing_output,
)
from livetrain._io.stack import Stack
from livetrain._io.writing import write_tiff
from livetrain._jobs.places import LABELS, ResultPlaces
from livetrain._jobs.provenance import ImageEntry, Provenance, sha256_of
from livetrain._jobs.report.pictures import picture_of
from livetrain._measuring.columns import MeasuredFrame
from livetrain._measuring.conditions import check_names, fields_of
from livetrain._measuring.edits import Edits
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
    ``edited`` says how a frame differs from the model's own, if that is known.
    """

    name: str
    image: Stack
    labels: Any
    unusual: str | None = None
    edited: Callable[[Frame], Edits] | None = None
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
    outputs: dict[str, list[tuple[Stack, Any]]] = field(default_factory=dict)  # by their folder

    def write(self, open_file: Opener, *, with_labels: bool) -> Self:
        """Measure the file, and write its outlines and labels."""
        settings = self.settings
        if with_labels or settings.outlines:
            self.places.check_name(self.name)
        with blaming_the_output(self.places.out / self.name):
            waiting = tempfile.TemporaryDirectory(prefix=".partial-", dir=self.places.out)
        with waiting as folder, ExitStack() as copies, open_file() as series:
            for number, labelled in enumerate(series, 1):
                image, labels, beside = labelled.image, labelled.labels, labelled.beside
                outlines = Path(folder, str(number)) if settings.outlines else None
                with measuring(
                    image, labels, settings, self.batch.report, outlines, beside=beside
                ) as measured:
                    self._add(number, labelled, measured)
                    if with_labels:
                        self._copy_labels(measured, beside, copies)
            if self.outputs:
                self._write_labels()
            if settings.outlines:
                self._move_outlines(Path(folder), SUFFIXES[settings.outlines])
        return self

    def _add(self, number: int, labelled: Labelled, measured: list[MeasuredFrame]) -> None:
        edits = [labelled.edited(x.frame) for x in measured] if labelled.edited else []
        if edits:
            measured[:] = [x.with_edited(y.changed) for x, y in zip(measured, edits, strict=True)]
        self.series.append(Rows.of(measured, self.settings, labelled.unusual))
        self.entries.append(self._entry(number, labelled, measured))
        self.entries[-1].removed = sum(x.removed for x in edits) * self.settings.as_objects
        image = with_note_if_unusual(labelled.image, labelled.unusual or "")
        if notes := (*image.notes, *notes_on_measuring(measured, self.settings)):
            # Without its pixels, or a long batch would keep all its images in memory.
            self.noted.append(Stack(image.name, np.zeros((1, 1)), "YX", notes=notes))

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

    def _copy_labels(
        self, measured: list[MeasuredFrame], beside: Beside, copies: ExitStack
    ) -> None:
        """A series can be read only until the next one is opened."""
        frame = measured[0].frame

        def keep(folder: str, labels: Any) -> None:
            copy = copy_of(labels, frame.image.extent, is_one_of_many=len(self.series) > 1)
            self.outputs.setdefault(folder, []).append((frame.image, copies.enter_context(copy)))

        keep(LABELS, KeptLabels(measured))
        for name, labels in beside.inside.items():
            with separate_objects(labels, len(frame.shape)) as objects:
                keep(f"{INSIDE}/{name}", objects)
        if beside.region is None:  # it is measured whole
            everywhere = np.broadcast_to(np.uint8(1), frame.image.extent)
            self.outputs.setdefault(REGIONS, []).append((frame.image, everywhere))
        else:
            keep(REGIONS, beside.region)

    def _write_labels(self) -> None:
        if not any(entry.has_region for entry in self.entries):
            del self.outputs[REGIONS]
            remove_if_unchanged(self.places.path_of(self.name, ".tif", REGIONS))
        holds: Any = "objects" if self.settings.as_objects else "classes"
        own = Prediction(holds, self.settings.classes, ndim=2 if self.settings.slicewise else 3)
        for folder, series in self.outputs.items():
            target = self.places.tiff(folder, self.name, series[0][0])
            prediction = own if folder == LABELS else Prediction("objects")
            try:
                write_tiff(target, series, series=len(series), prediction=prediction)
            except FileKept as error:
                self.batch.problems.append(str(error))
                continue
            if folder == LABELS:
                checksum = sha256_of(target)
                for entry in self.entries:
                    entry.labels = checksum

    def _move_outlines(self, folder: Path, suffix: str) -> None:
        for number in range(1, len(self.series) + 1):
            ending = f"_series{number}{suffix}" if len(self.series) > 1 else suffix
            try:
                with writing_output(self.places.outlines(self.name, ending), listed=True) as path:
                    shutil.move(folder / str(number), path)
            except FileKept as error:
                self.batch.problems.append(str(error))
