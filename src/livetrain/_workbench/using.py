"""Using a run's model from the dock: predicting, saving it, and writing results."""

from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from numpy.typing import NDArray

import livetrain as lt
from livetrain._control import BadInput
from livetrain._datasets.notes import notes_on
from livetrain._datasets.pairing import find_images
from livetrain._drawing.drawn import Drawn
from livetrain._io.batches import describe_problem
from livetrain._io.classes import LabelClass
from livetrain._io.regions import Box
from livetrain._io.stack import Stack
from livetrain._jobs import (
    Labelled,
    MeasureSettings,
    ResultPlaces,
    TrainedModel,
    check_size_limits,
    write_results,
)
from livetrain._workbench.background import Cancelled, is_exiting
from livetrain._workbench.messages import text_of
from livetrain._workbench.starting import DockRun
from livetrain.recipes import PredictSettings, choose_device

_PROBLEMS_SHOWN = 5
_NEW_IMAGES = "predicted"


class ResultImage(NamedTuple):
    """An image, and what reads the user's strokes and corrections on it."""

    stack: Stack
    drawn: Callable[[], Drawn]


class ResultFile(NamedTuple):
    """A name in the tables, and what opens each series that goes by it."""

    name: str
    open: Callable[[], list[ResultImage]]
    path: Path | None = None


class Job:
    """Work with a copy of the model, beside any training. Its methods block."""

    def __init__(
        self, run: DockRun | None, device: str | None, classes: Sequence[LabelClass]
    ) -> None:
        self.fraction, self.is_cancelled = 0.0, False
        self._run, self._device, self._classes = run, device, tuple(classes)
        self._latest = run.trained_snapshot if run else None  # what the user saw

    def do(self, work: Callable[["Job"], Any]) -> Any:
        try:
            return work(self)
        except Cancelled:
            return "Cancelled."

    def predict_to_file(self, image: Stack, drawn: Drawn, out: Path) -> str:
        noted = self._model().predict_to_file([image], out, self._report, drawn=drawn)
        return " ".join([f"Wrote {out}.", *map(text_of, notes_on(noted))])

    def predict(self, image: Stack, box: Box | None = None) -> NDArray[Any]:
        return self._model().predict(image, PredictSettings(region=box, progress=self._report))

    def predict_folder(self, images: Path, out: Path) -> str:
        files, model = find_images(images), self._model()
        problems, notes = model.predict_files(files, out, lambda n: self._report(n / len(files)))
        summary = f"Wrote {len(files) - len(problems)} {model.results_name} to {out}."
        return _outcome(summary, problems, notes)

    def export(self, kind: str, out: Path) -> str:
        return self._model().export(kind, out, out.stem)

    def save_model(self, out: Path) -> str:
        self._model().save(out, overwrite=True)  # the dialog has asked
        return f"Saved the model as {out}. It has none of your images in it."

    def export_results(
        self, files: Sequence[ResultFile], out: Path, settings: MeasureSettings
    ) -> str:
        """Write label images, tables and outlines. Checked images are not predicted."""
        model = self._model() if self._run else None
        inputs = [file.path for file in files if file.path and file.path.is_relative_to(out)]
        if model and model.makes_images:
            return self._export_images(
                model, files, ResultPlaces(out, [x.name for x in files], inputs)
            )

        def labelled(number: int, file: ResultFile) -> Generator[Labelled, None, None]:
            def report(fraction: float) -> None:
                self._report((number + fraction / 2) / len(files))

            for image in file.open():
                if (drawn := image.drawn()).checked is not None:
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
                self._report(0)
                with suppress(Exception):  # it fails again below, and is reported then
                    yield from (image.stack for image in file.open())

        check_size_limits(readable(), settings)
        openers = [(x.name, partial(closing, labelled(n, x))) for n, x in enumerate(files)]
        problems, notes = write_results(
            openers,
            out,
            settings,
            lambda done: self._report(done / len(files)),
            with_labels=True,
            inputs=inputs,
        )
        images = f"{len(files)} image{'s' * (len(files) > 1)}"
        which = images if model else f"the {images.replace(' ', ' checked ')}"
        return _outcome(
            f"Wrote the results of {'the other images' if problems else which} to {out}.",
            problems,
            notes,
        )

    def _export_images(
        self, model: TrainedModel, files: Sequence[ResultFile], places: ResultPlaces
    ) -> str:
        def report(fraction: float) -> None:
            self._report((done + fraction) / len(files))

        problems = []
        for done, file in enumerate(files):  # noqa: B007
            try:
                places.check_name(file.name)
                images = [each.stack for each in file.open()]
                target = places.tiff(_NEW_IMAGES, file.name, images[0])
                model.predict_to_file(images, target, report, overwrite=False)
            except BadInput as error:
                problems.append(describe_problem(Path(file.name), error))
        count = len(files) - len(problems)
        summary = f"Wrote {count} image{'s' * (count != 1)} to {places.out / _NEW_IMAGES}."
        return _outcome(summary, problems, ())

    def _model(self) -> TrainedModel:
        """Return the model that the command line would take: the best if there is validation."""
        if not (self._run and self._run.config and self._latest):
            raise BadInput("There is no trained network yet. Paint, and press Train.")
        config, folder = self._run.config, self._run.handle.folder
        device = choose_device(self._device, beside_training=True)
        if folder and config.validation:
            model = TrainedModel.load(lt.load_run(folder), str(device))
        else:
            network = config.recipe.load_model(self._latest.state_dict())
            model = TrainedModel(config, network.to(device))
        return replace(model, classes=self._classes or model.classes)

    def _report(self, fraction: float) -> None:
        self.fraction = max(self.fraction, fraction)
        if self.is_cancelled or is_exiting():
            raise Cancelled


def _outcome(summary: str, problems: Sequence[str], notes: Sequence[str]) -> str:
    if problems:
        count = f"{len(problems)} {'was' if len(problems) == 1 else 'were'} left out."
        raise BadInput("\n".join([f"{summary} {count}", *map(text_of, problems[:_PROBLEMS_SHOWN])]))
    return " ".join([summary, *map(text_of, notes)])
