"""The dock."""

import logging
import os
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from napari.layers import Image, Labels
from qtpy.QtCore import QEvent, QObject, QTimer
from qtpy.QtGui import QCloseEvent
from qtpy.QtWidgets import QFileDialog, QSizePolicy, QVBoxLayout, QWidget

from livetrain._control import BadInput, LivetrainError
from livetrain.plugin._form import Form
from livetrain.plugin._launches import Launch, runs_folder
from livetrain.plugin._painting import PaintWatcher
from livetrain.plugin._planes import Planes, check_pair
from livetrain.plugin._preview import PreviewFollower, geometry_of
from livetrain.plugin._reopening import Reopened, describe
from livetrain.plugin._session import Session
from livetrain.qt import TrainingPanel

if TYPE_CHECKING:
    from livetrain import TrainingWorker

_logger = logging.getLogger("livetrain")

_POLL_MS = 50
_NO_IMAGE = "Open an image first, or try File > Open Sample > livetrain."
_NO_LABELS = "There is no Labels layer. Press New, then paint a few strokes on it."
_READY = "Paint the background with label 1 and what you look for with label 2, then press Train."


class LiveTraining(QWidget):
    """The "Live training" dock: trains the built-in recipe on an Image and a Labels layer.

    It owns its worker, and stops it when the dock or the viewer is closed. Its methods are
    for the GUI thread, and never block.
    """

    def __init__(self, napari_viewer: Any, parent: QWidget | None = None) -> None:
        super().__init__(parent)
        self._viewer = napari_viewer
        self._session = session = Session()
        self._ties = ties = ExitStack()  # between the run on show and its layers
        # All that `viewer.close()` sends. The widget is gone by then.
        self.destroyed.connect(lambda: _shut_down(ties, session))
        self._layers: tuple[Image, Labels | None] | None = None
        self._next_layers: tuple[Image, Labels | None] | None = None
        self._follower: PreviewFollower | None = None
        self._watcher: PaintWatcher | None = None
        self._timer = QTimer(self)
        self._timer.setInterval(_POLL_MS)
        self._timer.timeout.connect(self._poll)

        self._form = form = Form(napari_viewer)
        self._panel = TrainingPanel()
        self._panel.layout().setContentsMargins(0, 0, 0, 0)
        layout = QVBoxLayout(self)
        layout.addWidget(form)
        layout.addWidget(self._panel, stretch=1)
        self.setMinimumWidth(300)
        self.setSizePolicy(QSizePolicy.Policy.Preferred, QSizePolicy.Policy.Expanding)

        form.new.clicked.connect(self._add_labels)
        form.open.clicked.connect(self._choose_run)
        form.train.clicked.connect(self.train)
        form.go_on.clicked.connect(self._go_on)
        form.image.changed.connect(self._guide)
        form.labels.changed.connect(self._guide)
        self._guide()

    @property
    def worker(self) -> "TrainingWorker | None":
        """The current or last run's worker. It appears a moment after Train is pressed."""
        return self._session.current.worker if self._session.current else None

    @property
    def run_dir(self) -> Path | None:
        """The folder of the current or last run."""
        return self._session.current.folder if self._session.current else None

    def train(self) -> None:
        """Do what the Train button does."""
        if self._session.is_busy:
            return
        form = self._form
        image, labels = form.image.layer, form.labels.layer
        try:
            if image is None or labels is None:
                raise BadInput(_NO_IMAGE if image is None else _NO_LABELS)
            layers = Planes.of(image), Planes.of(labels)
            check_pair(*layers)
        except BadInput as error:
            self._complain(error)
            return
        self._get_ready((image, labels))
        sparse, epochs = form.sparse.isChecked(), form.epochs.value() or None
        self._session.train(layers, describe(image, labels), sparse=sparse, epochs=epochs)
        self._update_form()

    def open_run(self, run_dir: str | os.PathLike[str]) -> None:
        """Bring back a run with its layers, curves, findings and model, paused."""
        if self._session.is_busy:
            self._form.complain("Stop the current run before you open another.")
            return
        self._get_ready(None)
        self._session.reopen(Path(run_dir))
        self._update_form()

    def event(self, event: QEvent) -> bool:
        # A docked widget gets no closeEvent. The dock's X only takes its parent away.
        if event.type() == QEvent.Type.ParentChange:
            if self.parent() is None:
                self._close()
            else:
                self.parent().installEventFilter(self)
        return super().event(event)

    def eventFilter(self, watched: QObject, event: QEvent) -> bool:
        if event.type() == QEvent.Type.Close and watched is self.parent():
            self._close()
        return False

    def closeEvent(self, event: QCloseEvent) -> None:
        self._close()
        super().closeEvent(event)

    def _add_labels(self) -> None:
        if image := self._form.image.layer:
            data = np.zeros(Planes.of(image).shape, np.uint8)
            name = f"{image.name} strokes"
            layer = self._viewer.add_labels(data, name=name, opacity=1.0, **geometry_of(image))
            layer.mode, layer.brush_size = "paint", 5
            self._form.labels.pick(layer)

    def _choose_run(self) -> None:
        if folder := QFileDialog.getExistingDirectory(self, "Open a run", str(runs_folder())):
            self.open_run(folder)

    def _go_on(self) -> None:
        self._get_ready(self._layers)
        self._session.go_on(self._form.epochs.value() or None)
        self._update_form()

    def _get_ready(self, layers: tuple[Image, Labels | None] | None) -> None:
        self._poll()  # a run may have come and gone since the last tick
        if self._watcher:
            self._watcher.flush()
        self._next_layers = layers
        self._form.complain("")
        self._form.say("Getting ready…")
        self._timer.start()

    def _poll(self) -> None:
        launch = self._session.current  # before the news, which comes with it
        for news in self._session.take_news():
            if isinstance(news, Reopened):
                self._show_reopened(news)
            elif isinstance(news, Exception):
                self._complain(news)
                self._guide()
            else:
                self._form.say(news)
        if launch and launch.worker is not self._panel.worker:
            self._show(launch)
        if self._watcher and self._watcher.poll() and self.run_dir:
            self._form.complain("")  # the session says so again if the problem is still there
        try:
            if self._follower and (preview := self._follower.poll()):
                self._form.say(f"The preview shows epoch {preview.epoch}.")
        except Exception as failure:
            self._complain(failure, "The preview failed. ")
        self._update_form()

    def _show_reopened(self, reopened: Reopened) -> None:
        image, labels = self._next_layers = reopened.add_to(self._viewer)
        self._form.image.pick(image)
        if labels is not None:
            self._form.labels.pick(labels)

    def _show(self, launch: Launch) -> None:
        assert self._next_layers
        self._untie()
        image, labels = self._layers = self._next_layers
        self._panel.set_worker(launch.worker)
        self._follower = PreviewFollower(self._viewer, launch.worker, image, labels)
        self._ties.callback(self._follower.cancel)
        if labels is not None:
            self._watcher = PaintWatcher(self._session, launch, image, labels)
            self._ties.callback(self._watcher.close)
        self._form.say("The first preview comes after one epoch.")

    def _update_form(self) -> None:
        self._form.update_for(busy=self._session.is_busy, folder=self.run_dir)

    def _guide(self) -> None:
        if not self._session.is_busy:
            has_image, has_labels = self._form.image.layer, self._form.labels.layer
            self._form.say(_NO_IMAGE if not has_image else _READY if has_labels else _NO_LABELS)
        self._update_form()

    def _complain(self, error: Exception, prefix: str = "") -> None:
        text = str(error)
        if not isinstance(error, LivetrainError):
            _logger.error("The dock met an error", exc_info=error)
            text = f"{type(error).__name__}: {error}"
        self._form.complain(prefix + text)

    def _untie(self) -> None:
        self._ties.close()
        self._follower = self._watcher = None

    def _close(self) -> None:
        self._untie()
        self._session.stop()


def _shut_down(ties: ExitStack, session: Session) -> None:
    ties.close()
    session.stop()
