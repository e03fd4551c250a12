"""The dock's longer work with a copy of the model: predicting, saving it, and writing results."""

import time
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from numpy.typing import NDArray

import livetrain as lt
from livetrain._control import BadInput, State, report_progress
from livetrain._datasets.notes import notes_on
from livetrain._datasets.pairing import find_images
from livetrain._io.batches import Batch
from livetrain._io.regions import Box
from livetrain._io.stack import Stack
from livetrain._jobs import Labelled, ResultPlaces, TrainedModel, check_size_limits, write_results
from livetrain._project.images.image import OpenImage, Reader
from livetrain._project.messages import text_of
from livetrain._project.results.basis import Basis
from livetrain.recipes import PredictSettings, choose_device

_PROBLEMS_SHOWN = 5
_NEW_IMAGES = "predicted"
_report = partial(report_progress, "")


class ResultFile(NamedTuple):
    """A name in the tables, and what opens each series that goes by it."""

    name: str
    open: Callable[[], list[OpenImage]]
    path: Path | None = None


@dataclass
class Job:
    """Its methods block, and return what to tell the user. ``weights`` says which it has used."""

    basis: Basis
    device: str | None
    weights: str = ""

    def predict(self, image: Stack, box: Box | None = None) -> NDArray[Any]:
        return self._model().predict(image, PredictSettings(region=box, progress=_report))

    def predict_image(self, read: Reader) -> NDArray[Any]:
        opened = read(self.basis.options)
        return self.basis.standing(opened.drawn).result(self.predict(opened.stack))

    def predict_to_file(self, read: Reader, out: Path) -> str:
        opened = read(self.basis.options)
        drawn = self.basis.standing(opened.drawn)
        noted = self._model().predict_to_file([opened.stack], out, _report, drawn=drawn)
        return self._outcome(f"Wrote {out}", (), notes_on(noted))

    def predict_folder(self, images: Path, out: Path) -> str:
        files, model = find_images(images), self._model()
        problems, notes = model.predict_files(files, out, lambda done: _report(done / len(files)))
        summary = f"Wrote {len(files) - len(problems)} {model.results_name} to {out}"
        return self._outcome(summary, problems, notes)

    def export(self, kind: str, out: Path) -> str:
        return self._model().export(kind, out, out.stem)

    def save_model(self, out: Path) -> str:
        self._model().save(out, overwrite=True)  # the dialog has asked
        return f"Saved {self.weights} as {out}. It has none of your images in it."

    def export_results(self, files: Sequence[ResultFile], out: Path) -> str:
        """Write label images, tables and outlines. Checked images are not predicted."""
        basis = self.basis
        model = self._model() if basis.model and basis.model.snapshot else None
        inputs = [file.path for file in files if file.path and file.path.is_relative_to(out)]
        if model and model.makes_images:
            return self._export_images(
                model, files, ResultPlaces(out, [x.name for x in files], inputs)
            )

        def labelled(number: int, file: ResultFile) -> Generator[Labelled, None, None]:
            def report(fraction: float) -> None:
                _report((number + fraction / 2) / len(files))

            for image in file.open():
                if image.is_in_doubt:
                    raise BadInput(
                        "It has other pixels than when you labelled it. Go to it, and say whether "
                        "its labels fit."
                    )
                if (drawn := basis.standing(image.drawn)).is_checked:
                    with drawn.large_result(None, partial(report, 0)) as labels:
                        yield Labelled(file.name, image.stack, labels)
                    continue
                if not model:
                    raise BadInput("It is not checked, and no network has been trained.")
                unusual = None if model.config.advice else model.why_unusual(image.stack)
                with model.predicting(image.stack, report, drawn) as labels:
                    yield Labelled(file.name, image.stack, labels, unusual)

        def readable() -> Iterator[Stack]:
            for file in files:
                _report(0)
                with suppress(Exception):  # it fails again below, and is reported then
                    yield from (image.stack for image in file.open())

        check_size_limits(readable(), basis.measuring)
        openers = [(x.name, partial(closing, labelled(n, x))) for n, x in enumerate(files)]
        problems, notes = write_results(
            openers,
            out,
            basis.measuring,
            lambda done: _report(done / len(files)),
            with_labels=True,
            inputs=inputs,
        )
        images = f"{len(files)} image{'s' * (len(files) > 1)}"
        which = images if model else f"the {images.replace(' ', ' checked ')}"
        summary = f"Wrote the results of {'the other images' if problems else which} to {out}"
        return self._outcome(summary, problems, notes)

    def _export_images(
        self, model: TrainedModel, files: Sequence[ResultFile], places: ResultPlaces
    ) -> str:
        batch = Batch(lambda done: _report(done / len(files)))
        for file in files:
            with batch.working_on(Path(file.name)):
                places.check_name(file.name)
                images = [each.stack for each in file.open()]
                target = places.tiff(_NEW_IMAGES, file.name, images[0])
                model.predict_to_file(images, target, batch.report, overwrite=False)
        count = len(files) - len(problems := batch.problems)
        summary = f"Wrote {count} image{'s' * (count != 1)} to {places.out / _NEW_IMAGES}"
        return self._outcome(summary, problems, ())

    def _model(self) -> TrainedModel:
        """Return the model that the commands would take: the best, if there is validation.

        A run that is coming to a halt is waited for, because the screen will show those weights.
        """
        source = self.basis.model
        while source and source.state in (State.PAUSING, State.STOPPING):
            _report(0)
            time.sleep(0.05)
        if not (source and (snapshot := source.snapshot)):
            raise BadInput("There is no trained network yet. Paint, and press Train.")
        device = choose_device(self.device, beside_training=True)
        if source.run and source.run.folder and source.config.validation:
            saved = lt.load_run(source.run.folder)
            model = TrainedModel.load(saved, str(device))
            self.weights = f"the network of the best epoch, {saved.best_epoch or saved.epoch}"
        else:
            (model := source.load(snapshot)).model.to(device)
            self.weights = source.describe(snapshot)
        return replace(model, classes=tuple(self.basis.measuring.classes) or model.classes)

    def _outcome(self, summary: str, problems: Sequence[str], notes: Sequence[str]) -> str:
        summary += f", with {self.weights}." if self.weights else "."
        if self.basis.model and self.basis.model.state is State.RUNNING:
            summary += " Training has gone on, so the screen may show other counts."
        if problems:
            count = f"{len(problems)} {'was' if len(problems) == 1 else 'were'} left out."
            raise BadInput(
                "\n".join([f"{summary} {count}", *map(text_of, problems[:_PROBLEMS_SHOWN])])
            )
        return " ".join([summary, *map(text_of, notes)])
