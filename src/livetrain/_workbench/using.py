"""Using a run's model from the dock: predicting a whole image or a folder, and exporting."""

import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

import livetrain as lt
from livetrain._control import BadInput, at_exit
from livetrain._imaging.pairing import find_images
from livetrain._jobs import TrainedModel
from livetrain._workbench.layers import ImageData, LabelsLayer
from livetrain._workbench.starting import DockRun
from livetrain.recipes import PredictSettings, choose_device

_exiting = threading.Event()
at_exit(_exiting.set)


class _Cancelled(Exception):
    pass


class Job:
    """Work with a copy of the model, beside any training. Its methods block."""

    def __init__(self, run: DockRun, device: str | None) -> None:
        self.fraction, self.is_cancelled = 0.0, False
        self._run, self._device = run, device

    def do(self, work: Callable[["Job"], Any]) -> Any:
        try:
            return work(self)
        except _Cancelled:
            return "Cancelled."

    def predict(self, image: ImageData, out: Path | LabelsLayer) -> LabelsLayer | str:
        """Put the labels of all of an image into a layer or a file."""
        if isinstance(out, LabelsLayer):
            out.data = self._model().predict(image.stack, PredictSettings(progress=self._report))
            return out
        self._model().predict_to_file([image.stack], out, self._report)
        return f"Wrote {out}."

    def predict_folder(self, images: Path, out: Path) -> str:
        files, model = find_images(images), self._model()
        problems, notes = model.predict_files(files, out, lambda n: self._report(n / len(files)))
        summary = f"Wrote {len(files) - len(problems)} label images to {out}."
        if problems:
            raise BadInput("\n".join([f"{summary} {len(problems)} were left out.", *problems[:5]]))
        return " ".join([summary, *notes])

    def export(self, kind: str, out: Path) -> str:
        return self._model().export(kind, out, out.stem)

    def _model(self) -> TrainedModel:
        """Return the model that the command line would take: the best if there is validation."""
        config, handle = self._run.config, self._run.handle
        folder, latest = handle.folder, handle.latest_snapshot
        assert config
        assert latest
        if folder and config.validation:
            return TrainedModel.load(lt.load_run(folder), self._device)
        model = config.recipe.load_model(latest.state_dict())
        return TrainedModel(config, model.to(choose_device(self._device)))

    def _report(self, fraction: float) -> None:
        self.fraction = fraction
        if self.is_cancelled or _exiting.is_set():
            raise _Cancelled
