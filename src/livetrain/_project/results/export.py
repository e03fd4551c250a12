"""Export results: tables, outlines and label images, with all that it takes to defend them."""

import math
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from livetrain._accuracy import NOT_MEASURED, Accuracy, Figures, estimate, figures_of, in_words
from livetrain._control import BadInput, report_progress
from livetrain._io.batches import Batch
from livetrain._io.fingerprint import digest_of
from livetrain._jobs import (
    MODEL_SUFFIX,
    Labelled,
    ModelEntry,
    Provenance,
    ResultPlaces,
    TrainedModel,
    check_units,
    entry_of,
    sha256_of,
    write_report,
    write_results,
)
from livetrain._project.images.image import OpenImage
from livetrain._project.messages import text_of
from livetrain._project.results.jobs import Job
from livetrain._project.results.labelling import Experiment, labelling
from livetrain._project.results.tables import MAX_PIXELS, Table, measured_again, table_for

_NEW_IMAGES = "predicted"
_MODEL_FILE = f"model{MODEL_SUFFIX}"
_NOT_OF_REGIONS = "These figures are for the whole images, but the tables only for the regions."
_report = partial(report_progress, "")


class ResultFile(NamedTuple):
    """A name in the tables, and what opens each series that goes by it."""

    name: str
    open: Callable[[], list[OpenImage]]
    path: Path | None = None


def export_results(job: Job, files: Sequence[ResultFile], out: Path, *, has_squares: bool) -> str:
    """Return what to tell the user. Blocks."""
    basis = job.basis
    model = job.model() if basis.model and basis.model.snapshot else None
    inputs = [file.path for file in files if file.path and file.path.is_relative_to(out)]
    export = _Export(job, model, files, out, inputs, has_squares)
    return export.new_images(model) if model and model.makes_images else export.tables()


@dataclass
class _Export:
    job: Job
    model: TrainedModel | None
    files: Sequence[ResultFile]
    out: Path
    inputs: list[Path]
    has_squares: bool
    figures: list[Figures] = field(default_factory=list)

    @property
    def experiment(self) -> Experiment:
        return self.job.experiment or Experiment(self.job.basis.measuring)

    def tables(self) -> str:
        files, basis = self.files, self.job.basis
        check_units((x.stack for x in self._readable()), self.experiment.measuring)
        self._measure_marks()
        settings = self.experiment.measuring
        openers = [(x.name, partial(closing, self._labelled(n, x))) for n, x in enumerate(files)]
        problems, notes, entries = write_results(
            openers,
            self.out,
            settings,
            lambda done: _report(done / len(files)),
            with_labels=True,
            inputs=self.inputs,
        )
        reading = {"axes": basis.options.axes, "channel_files": basis.options.channel_files}
        record = Provenance(measuring=settings, reading=reading, images=entries)
        record.other_models = dict(self._other_models()) if entries else {}
        words = [NOT_MEASURED]
        if self.figures and (self.has_squares or all(each.is_checked for each in entries)):
            accuracy = estimate(self.figures, as_objects=settings.as_objects)
            record.accuracy, words = (
                _as_data(accuracy),
                in_words(accuracy, settings, len(entries) + len(problems)),
            )
            words += [_NOT_OF_REGIONS] * any(each.has_region for each in entries)
            words += [f"None of this covers the model {name}." for name in record.other_models]
        images = f"{len(files)} image{'s' * (len(files) > 1)}"
        which = images if self.model else f"the {images.replace(' ', ' checked ')}"
        summary = f"Wrote the results of {'the other images' if problems else which} to {self.out}"
        return self.job.outcome(summary, problems, notes + self._document(record, words, problems))

    def new_images(self, model: TrainedModel) -> str:
        files, record = self.files, Provenance()
        places = ResultPlaces(self.out, [file.name for file in files], self.inputs)
        batch = Batch(lambda done: _report(done / len(files)))
        for file in files:
            with batch.working_on(Path(file.name)):
                places.check_name(file.name)
                images = [each.stack for each in file.open()]
                target = places.tiff(_NEW_IMAGES, file.name, images[0])
                model.predict_to_file(images, target, batch.report, overwrite=False)
                record.images += (entry_of(file.name, n, x, 0) for n, x in enumerate(images, 1))
        count = len(files) - len(problems := batch.problems)
        summary = f"Wrote {count} image{'s' * (count != 1)} to {self.out / _NEW_IMAGES}"
        return self.job.outcome(summary, problems, self._document(record, [NOT_MEASURED], problems))

    def _labelled(self, number: int, file: ResultFile) -> Generator[Labelled, None, None]:
        def report(fraction: float) -> None:
            _report((number + fraction / 2) / len(self.files))

        basis, model, figures = self.job.basis, self.model, []
        for image in file.open():
            with labelling(file.name, image, basis, self.experiment, model, report) as (found, own):
                stack, drawn = image.stack, basis.standing(image.drawn)
                if drawn.is_checked or (self.has_squares and math.prod(stack.extent) <= MAX_PIXELS):
                    figures.append(
                        figures_of(
                            stack, own, found.labels, drawn, basis.measuring, image.record.digest
                        )
                    )
                yield found
        self.figures += figures

    def _measure_marks(self) -> None:
        """Their images may have changed since Explore has last measured them."""
        experiment, model = self.experiment, self.model
        if not (kinds := experiment.measuring.kinds):
            return
        plain = experiment._replace(measuring=replace(experiment.measuring, kinds=None))
        digests = {mark.image for mark in kinds.marks}
        marked = (x for x in self._readable() if digest_of(x.stack) in digests)
        tables = (table_for(plain, kinds.marks, x, self.job.basis, model, None) for x in marked)
        rows = [replace(x, numbers=None) for x in tables if isinstance(x, Table)]
        kinds = replace(kinds, marks=measured_again(kinds.marks, rows))
        self.job.experiment = plain._replace(measuring=replace(plain.measuring, kinds=kinds))
        self.model = model and replace(model, kinds=kinds)

    def _other_models(self) -> Iterator[tuple[str, dict[str, Any]]]:
        for use, others in ("inside", self.experiment.inside), ("region", self.experiment.within):
            for other in others:
                model, measuring = other.trained
                settings = {name: getattr(model.config, name) for name in _TRAINED_WITH}
                limits = {name: getattr(measuring, name) for name in _LIMITS}
                yield other.name, {"use": use} | settings | limits

    def _readable(self) -> Iterator[OpenImage]:
        for file in self.files:
            _report(0)
            with suppress(Exception):  # it fails again later, and is reported then
                yield from file.open()

    def _document(self, record: Provenance, accuracy: list[str], problems: list[str]) -> list[str]:
        """Write the model, the provenance and the report. Return notes on what could not be."""
        notes, file = list[str](), self.out / _MODEL_FILE
        if not record.images:
            return notes
        record.left_out = list(map(text_of, problems))
        earlier = Provenance.read(self.out)
        is_earlier = bool(earlier and earlier.model and earlier.model.sha256 == sha256_of(file))
        if model := self.model:
            try:
                model.save(file, overwrite=is_earlier)
            except BadInput as error:
                notes.append(f"The results have no model file. {text_of(error)}")
            record.model = ModelEntry(
                file=None if notes else file.name,
                sha256=None if notes else sha256_of(file),
                weights=self.job.weights,
                step=self.job.step,
                settings={name: getattr(model.config, name) for name in _TRAINED_WITH},
            )
        record.write(self.out)
        write_report(self.out, record, accuracy)
        return notes


_TRAINED_WITH = "kind", "sparse", "ndim", "network", "size", "seed", "channels"
_LIMITS = "min_size", "max_size", "drop_edge"


def _as_data(accuracy: Accuracy) -> dict[str, Any]:
    quantities = [
        {"name": x.name, "found": x.found, **(x.true._asdict() if x.true else {})}
        for x in accuracy.quantities
    ]
    objects = {kind: n for kind, n in accuracy.agreement.items() if isinstance(kind, str)}
    return {"squares": accuracy.squares, "in_squares": objects, "quantities": quantities}
