"""The dock's longer work with a copy of the model: predicting, saving it, and writing results."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

import livetrain as lt
from livetrain._control import BadInput, State, report_progress
from livetrain._datasets.notes import notes_on
from livetrain._datasets.pairing import list_images
from livetrain._io.channel_files import with_channel_files
from livetrain._io.regions import Box
from livetrain._io.stack import Stack
from livetrain._jobs import TrainedModel
from livetrain._project.images.image import Reader
from livetrain._project.messages import text_of
from livetrain._project.results.basis import Basis
from livetrain._project.results.labelling import Experiment
from livetrain.recipes import PredictSettings, choose_device

_PROBLEMS_SHOWN = 5
_report = partial(report_progress, "")


@dataclass
class Job:
    """Its methods block, and return what to tell the user. ``weights`` says which it has used."""

    basis: Basis
    device: str | None
    experiment: Experiment | None = None
    weights: str = ""
    step: int | None = None

    def predict(self, image: Stack, box: Box | None = None) -> NDArray[Any]:
        model = self.model(as_shown=True)
        return model.predict(image, PredictSettings(region=box, progress=_report))

    def predict_image(self, read: Reader) -> NDArray[Any]:
        opened = read(self.basis.options)
        return self.basis.standing(opened.drawn).result(self.predict(opened.stack))

    def predict_to_file(self, read: Reader, out: Path) -> str:
        opened = read(self.basis.options)
        drawn = self.basis.standing(opened.drawn)
        noted = self.model().predict_to_file([opened.stack], out, _report, drawn=drawn)
        return self.outcome(f"Wrote {out}", (), notes_on(noted))

    def predict_folder(self, images: Path, out: Path) -> str:
        options, model = self.basis.options, self.model()
        listing = list_images(with_channel_files(images, options.channel_files))
        hints = replace(model.config.hints(options.axes), only_if_fit=True)
        files = model.images_among(list(listing.files), hints)
        problems, notes = model.predict_files(
            files, out, lambda done: _report(done / len(files)), hints, listing.root
        )
        summary = f"Wrote {len(files) - len(problems)} {model.results_name} to {out}"
        return self.outcome(summary, problems, notes)

    def export(self, kind: str, out: Path) -> str:
        return self.model().export(kind, out, out.stem)

    def save_model(self, out: Path) -> str:
        self.model().save(out, overwrite=True)  # the dialog has asked
        return f"Saved {self.weights} as {out}. It has none of your images in it."

    def model(self, *, as_shown: bool = False) -> TrainedModel:
        """Return the best model, by the squares or the validation; or the one that is on screen.

        A run that is coming to a halt is waited for, because the screen will show those weights.
        """
        source = self.basis.model
        while source and source.is_settling and not as_shown:
            _report(0)
            time.sleep(0.05)
        if not (source and (snapshot := source.snapshot if as_shown else source.for_results)):
            raise BadInput("There is no trained network yet. Paint, and press Train.")
        device = choose_device(self.device, beside_training=True)
        if source.run and source.run.folder and source.config.validation:
            saved = lt.load_run(source.run.folder)
            model = TrainedModel.load(saved, str(device))
            self.weights = f"the network of the best epoch, {saved.best_epoch or saved.epoch}"
        else:
            (model := source.load(snapshot)).model.to(device)
            self.weights, self.step = (
                source.describe(snapshot),
                snapshot.step if source.run else None,
            )
        classes = tuple(self.basis.measuring.classes) or model.classes
        return replace(
            model, classes=classes, kinds=self.experiment and self.experiment.measuring.kinds
        )

    def outcome(self, summary: str, problems: Sequence[str], notes: Sequence[str]) -> str:
        summary += f", with {self.weights}." if self.weights else "."
        if self.basis.model and self.basis.model.state is State.RUNNING:
            summary += " Training has gone on, so the screen may show other counts."
        if problems:
            count = f"{len(problems)} {'was' if len(problems) == 1 else 'were'} left out."
            raise BadInput(
                "\n".join([f"{summary} {count}", *map(text_of, problems[:_PROBLEMS_SHOWN])])
            )
        return " ".join([summary, *map(text_of, notes)])
