"""The dock's Use menu: asking where results go, and showing them."""

import math
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from napari.layers import Labels
from qtpy.QtCore import QObject
from qtpy.QtWidgets import QFileDialog

from livetrain._control import BadInput
from livetrain.plugin import _jobs as jobs
from livetrain.plugin._form import Form
from livetrain.plugin._layers import Source
from livetrain.plugin._overlays import add_above, is_user_dragging
from livetrain.plugin._session import Session
from livetrain.plugin._stage import Stage

_LARGEST_LAYER = 2**28


class UseMenu(QObject):
    """Starts one job at a time, and reports to the session's news. GUI thread only."""

    def __init__(self, viewer: Any, form: Form, session: Session, stage: Stage) -> None:
        super().__init__(form)
        self._viewer = viewer
        self._form = form
        self._session = session
        self._stage = stage
        self._predicted: Source | None = None
        for text, slot in {
            "Predict the whole image": self._predict_layer,
            "Predict a folder…": self._predict_folder,
            "Export for bioimage.io…": self._export_package,
            "Export as ONNX…": self._export_onnx,
        }.items():
            form.use.menu().addAction(text).triggered.connect(slot)
        form.cancel.clicked.connect(session.cancel_job)

    def poll(self) -> None:
        job, source = self._session.job, self._predicted
        if not (job and job.is_done) or is_user_dragging():
            return
        self._session.job = None
        if not isinstance(job.outcome, np.ndarray):
            self._session.report(job.outcome)
        elif source:
            layer = Labels(job.outcome, name=f"{source.layer.name} prediction", **source.geometry)
            add_above(self._viewer, source, layer)

    def _predict_layer(self) -> None:
        try:
            self._predicted = source = self._stage.source(self._form)
        except BadInput as problem:
            self._session.report(problem)
            return
        if math.prod(source.shape) <= _LARGEST_LAYER:
            self._start(partial(jobs.predict_layer, source.now(), None))
        elif out := self._ask_file("This image is too large for a layer: save its labels", "tif"):
            self._start(partial(jobs.predict_layer, source.now(), out))

    def _predict_folder(self) -> None:
        ask = partial(QFileDialog.getExistingDirectory, self._form)
        if (images := ask("Choose the images")) and (out := ask("Choose a folder for the results")):
            self._start(partial(jobs.predict_folder, Path(images), Path(out)))

    def _export_package(self) -> None:
        if out := self._ask_file("Export for bioimage.io", "zip"):
            self._start(partial(jobs.export, "bioimageio", out))

    def _export_onnx(self) -> None:
        if out := self._ask_file("Export as ONNX", "onnx"):
            self._start(partial(jobs.export, "onnx", out))

    def _ask_file(self, title: str, suffix: str) -> Path | None:
        name, _ = QFileDialog.getSaveFileName(
            self._form, title, f"livetrain.{suffix}", f"*.{suffix}"
        )
        return Path(name) if name else None

    def _start(self, work: jobs.Work) -> None:
        session = self._session
        if session.current and not session.job:
            self._form.messages.forget()
            session.job = jobs.Job()
            session.job.start(session.current, work)
