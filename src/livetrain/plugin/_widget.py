"""The dock."""

import logging
import threading
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from napari.layers import Image, Labels
from qtpy.QtCore import QEvent, QObject, Qt, QTimer
from qtpy.QtGui import QCloseEvent
from qtpy.QtWidgets import (
    QCheckBox,
    QFormLayout,
    QHBoxLayout,
    QLabel,
    QPushButton,
    QSizePolicy,
    QSpinBox,
    QVBoxLayout,
    QWidget,
)

from livetrain._control import BadInput, LivetrainError, State
from livetrain._imaging import classes_of
from livetrain.plugin._launcher import Launcher
from livetrain.plugin._picker import LayerPicker
from livetrain.plugin._planes import Planes, check_pair, read_examples
from livetrain.plugin._preview import PreviewFollower, geometry_of
from livetrain.qt import TrainingPanel

if TYPE_CHECKING:
    from livetrain import TrainingWorker

_logger = logging.getLogger("livetrain")

_POLL_MS = 50
_MOST_THREADS = 4
_NO_IMAGE = "Open an image first, or try File > Open Sample > livetrain."
_NO_LABELS = "There is no Labels layer. Press New, then paint a few strokes on it."
_READY = "Paint the background with label 1 and what you look for with label 2, then press Train."


class LiveTraining(QWidget):
    """The "Live training" dock: trains the built-in recipe on an Image and a Labels layer.

    It owns its worker, and stops it when the dock or the viewer is closed.
    """

    def __init__(self, napari_viewer: Any, parent: QWidget | None = None) -> None:
        super().__init__(parent)
        self._viewer = napari_viewer
        self._launcher = launcher = Launcher()
        self.destroyed.connect(lambda: launcher.stop())  # all that `viewer.close()` sends
        self._layers: tuple[Image, Labels] | None = None
        self._follower: PreviewFollower | None = None
        self._timer = QTimer(self)
        self._timer.setInterval(_POLL_MS)
        self._timer.timeout.connect(self._poll)

        self._image = LayerPicker(napari_viewer, Image)
        self._image.setToolTip("The image to segment. A stack is taken slice by slice.")
        self._labels = LayerPicker(napari_viewer, Labels)
        self._labels.setToolTip("Your strokes or masks: one label for each class")
        self._new = QPushButton("New")
        self._new.setToolTip("Add an empty Labels layer that fits the image, and start painting")
        self._sparse = QCheckBox("Label 0 means unlabelled")
        self._sparse.setChecked(True)
        self._sparse.setToolTip("Keep this for strokes. Untick it for masks where 0 is background.")
        self._epochs = QSpinBox()
        self._epochs.setRange(0, 1_000_000)
        self._epochs.setSpecialValueText("Until stopped")
        self._epochs.setToolTip("An epoch takes about a second")
        self._train = QPushButton("Train")
        self._train.setToolTip("Train a new network on these layers")
        self._message = QLabel()
        self._message.setTextFormat(Qt.TextFormat.PlainText)
        self._message.setWordWrap(True)
        self._message.setTextInteractionFlags(Qt.TextInteractionFlag.TextSelectableByMouse)
        self._panel = TrainingPanel()
        self._lay_out()

        self._new.clicked.connect(self._add_labels)
        self._train.clicked.connect(self.train)
        self._image.changed.connect(self._guide)
        self._labels.changed.connect(self._guide)
        self._guide()

    @property
    def worker(self) -> "TrainingWorker | None":
        """The current or last run's worker. It appears a moment after Train is pressed."""
        return self._launcher.worker

    def train(self) -> None:
        """Do what the Train button does. GUI thread; never blocks."""
        if self._is_busy():
            return
        image, labels = self._image.layer, self._labels.layer
        try:
            if image is None or labels is None:
                raise BadInput(_NO_IMAGE if image is None else _NO_LABELS)
            pair = Planes.of(image), Planes.of(labels)
            check_pair(*pair)
        except BadInput as error:
            self._complain(error)
            return
        self._layers = image, labels
        epochs = self._epochs.value() or None
        self._launcher.launch(partial(_build_worker, *pair, self._sparse.isChecked(), epochs))
        self._say("Getting ready…")
        self._timer.start()
        self._enable()

    def event(self, event: QEvent) -> bool:
        # A docked widget gets no closeEvent. The dock's X only takes its parent away.
        if event.type() == QEvent.Type.ParentChange:
            if self.parent() is None:
                self._shut_down()
            else:
                self.parent().installEventFilter(self)
        return super().event(event)

    def eventFilter(self, watched: QObject, event: QEvent) -> bool:
        if event.type() == QEvent.Type.Close and watched is self.parent():
            self._shut_down()
        return False

    def closeEvent(self, event: QCloseEvent) -> None:
        self._shut_down()
        super().closeEvent(event)

    def _lay_out(self) -> None:
        labels_row = QHBoxLayout()
        labels_row.addWidget(self._labels, stretch=1)
        labels_row.addWidget(self._new)
        form = QFormLayout()
        form.addRow("Image", self._image)
        form.addRow("Labels", labels_row)
        form.addRow("", self._sparse)
        form.addRow("Epochs", self._epochs)
        self._panel.layout().setContentsMargins(0, 0, 0, 0)
        layout = QVBoxLayout(self)
        layout.addLayout(form)
        layout.addWidget(self._train)
        layout.addWidget(self._message)
        layout.addWidget(self._panel, stretch=1)
        self.setMinimumWidth(300)
        self.setSizePolicy(QSizePolicy.Policy.Preferred, QSizePolicy.Policy.Expanding)

    def _add_labels(self) -> None:
        if image := self._image.layer:
            data = np.zeros(Planes.of(image).shape, np.uint8)
            name = f"{image.name} strokes"
            layer = self._viewer.add_labels(data, name=name, opacity=1.0, **geometry_of(image))
            layer.mode, layer.brush_size = "paint", 5
            self._labels.pick(layer)

    def _poll(self) -> None:
        if error := self._launcher.take_error():
            self._complain(error)
        worker = self.worker
        if worker and worker is not self._panel.worker and self._layers:
            self._panel.set_worker(worker)
            self._follower = PreviewFollower(self._viewer, worker, *self._layers)
            self._say("The first preview comes after one epoch.")
        try:
            if self._follower and (preview := self._follower.poll()):
                self._say(f"The preview shows epoch {preview.epoch}.")
        except Exception as failure:
            self._complain(failure, "The preview failed. ")
        self._enable()

    def _is_busy(self) -> bool:
        launching, worker = self._launcher.is_launching, self.worker
        return launching or (worker is not None and worker.status.state is not State.FINISHED)

    def _enable(self) -> None:
        free = not self._is_busy()
        for widget in (self._image, self._labels, self._sparse, self._epochs, self._train):
            widget.setEnabled(free)
        self._new.setEnabled(free and self._image.layer is not None)

    def _guide(self) -> None:
        if not self._is_busy():
            has_image, has_labels = self._image.layer is not None, self._labels.layer is not None
            self._say(
                _READY if has_image and has_labels else _NO_LABELS if has_image else _NO_IMAGE
            )
        self._enable()

    def _say(self, text: str) -> None:
        self._message.setStyleSheet("")
        self._message.setText(text)

    def _complain(self, error: Exception, prefix: str = "") -> None:
        text = str(error)
        if not isinstance(error, LivetrainError):
            _logger.error("The dock met an error", exc_info=error)
            text = f"{type(error).__name__}: {error}"
        self._message.setStyleSheet("color: #E5484D")
        self._message.setText(prefix + text)

    def _shut_down(self) -> None:
        self._launcher.stop()
        if self._follower:
            self._follower.cancel()
        self._follower = None


def _build_worker(
    image: Planes, labels: Planes, sparse: bool, epochs: int | None
) -> "TrainingWorker":
    examples = read_examples(image, labels)
    classes_of(examples, sparse=sparse)  # complain at once, not after importing torch
    from livetrain import TrainingWorker
    from livetrain.segmentation import make_task

    worker = TrainingWorker(make_task(examples, sparse=sparse), epochs, on_fault="pause")
    worker.submit(_leave_a_core_to_the_window)
    return worker


def _leave_a_core_to_the_window() -> None:
    """Limit torch's threads for the calling thread. They spin while the window has their core."""
    import torch

    default = torch.get_num_threads()
    torch.set_num_threads(min(max(1, default - 1), _MOST_THREADS))
    # That also set the default for later threads, which belong to other plugins: set it back.
    reset = threading.Thread(target=torch.set_num_threads, args=(default,))
    reset.start()
    reset.join()
