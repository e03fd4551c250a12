"""The dock's controls, with no behaviour but their own looks."""

from pathlib import Path
from typing import Any

from napari.layers import Image, Labels
from qtpy.QtCore import Qt
from qtpy.QtWidgets import (
    QCheckBox,
    QFormLayout,
    QHBoxLayout,
    QLabel,
    QLineEdit,
    QPushButton,
    QSpinBox,
    QWidget,
)

from livetrain.plugin._picker import LayerPicker


class Form(QWidget):
    """The layer pickers, the settings, the buttons that start a run, and a line for messages."""

    def __init__(self, viewer: Any) -> None:
        super().__init__()
        self.image = LayerPicker(viewer, Image)
        self.labels = LayerPicker(viewer, Labels)
        self.new = QPushButton("New")
        self.sparse = QCheckBox("Label 0 means unlabelled")
        self.sparse.setChecked(True)
        self.epochs = QSpinBox()
        self.epochs.setRange(0, 1_000_000)
        self.epochs.setSpecialValueText("Until stopped")
        self.open = QPushButton("Open…")
        self.train = QPushButton("Train")
        self.go_on = QPushButton("Continue")
        self._folder = QLineEdit()
        self._folder.setReadOnly(True)
        self._folder.setPlaceholderText("None yet")
        self._status, self._problem = text_label(), text_label()
        self._problem.setStyleSheet("color: #E5484D")
        self._problem.hide()
        for widget, tooltip in {
            self.image: "The image to segment. A stack is taken slice by slice.",
            self.labels: "Your strokes or masks: one label for each class",
            self.new: "Add an empty Labels layer that fits the image, and start painting",
            self.sparse: "Keep this for strokes. Untick it for masks where 0 is background.",
            self.epochs: "An epoch takes about a second",
            self._folder: "The folder that keeps this run's strokes, curves and model",
            self.open: "Bring back an earlier run",
            self.train: "Train a new network on these layers",
            self.go_on: "Train this run's network further",
        }.items():
            widget.setToolTip(tooltip)

        layout = QFormLayout(self)
        layout.setContentsMargins(0, 0, 0, 0)
        layout.addRow("Image", self.image)
        layout.addRow("Labels", _row(self.labels, self.new))
        layout.addRow("", self.sparse)
        layout.addRow("Epochs", self.epochs)
        layout.addRow("Run", _row(self._folder, self.open))
        layout.addRow(_row(self.train, self.go_on))
        layout.addRow(self._status)
        layout.addRow(self._problem)

    def update_for(self, *, busy: bool, folder: Path | None) -> None:
        for widget in (self.image, self.labels, self.sparse, self.epochs, self.train, self.open):
            widget.setEnabled(not busy)
        self.new.setEnabled(not busy and self.image.layer is not None)
        self.go_on.setEnabled(not busy and folder is not None)
        if self._folder.text() != str(folder or ""):
            self._folder.setText(str(folder or ""))

    def say(self, text: str) -> None:
        self._status.setText(text)

    def complain(self, text: str) -> None:
        """Show a problem until the next call; an empty text withdraws it."""
        self._problem.setText(text)
        self._problem.setVisible(bool(text))


def _row(wide: QWidget, narrow: QWidget) -> QHBoxLayout:
    row = QHBoxLayout()
    row.addWidget(wide, stretch=1)
    row.addWidget(narrow)
    return row


def text_label() -> QLabel:
    """Make a label for messages, which may hold the user's own text."""
    label = QLabel()
    label.setTextFormat(Qt.TextFormat.PlainText)
    label.setTextInteractionFlags(Qt.TextInteractionFlag.TextSelectableByMouse)
    label.setWordWrap(True)
    label.setMinimumWidth(1)  # a long path must not widen the dock
    return label
