"""Small widgets that the dock is made of."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from qtpy.QtCore import Qt
from qtpy.QtGui import QIcon
from qtpy.QtWidgets import (
    QComboBox,
    QFileDialog,
    QFormLayout,
    QHBoxLayout,
    QLabel,
    QLineEdit,
    QPushButton,
    QWidget,
)
from superqt import QCollapsible


def text_label() -> QLabel:
    """Make a label for messages, which may hold the user's own text."""
    label = QLabel()
    label.setTextFormat(Qt.TextFormat.PlainText)
    label.setTextInteractionFlags(Qt.TextInteractionFlag.TextSelectableByMouse)
    label.setWordWrap(True)
    label.setMinimumWidth(1)  # a long path must not widen the dock
    return label


def button(text: str, tooltip: str, slot: Callable[[], object]) -> QPushButton:
    widget = QPushButton(text)
    widget.setToolTip(tooltip)
    widget.clicked.connect(lambda: slot())
    return widget


def choice(options: Mapping[str, Any]) -> QComboBox:
    box = QComboBox()
    # A long entry must not widen the dock.
    box.setSizeAdjustPolicy(QComboBox.SizeAdjustPolicy.AdjustToMinimumContentsLengthWithIcon)
    box.setMinimumContentsLength(6)
    for text, value in options.items():
        box.addItem(text, value)
    return box


def row(*widgets: QWidget, stretched: int = 1) -> QWidget:
    """Put widgets side by side. The first ``stretched`` of them share the spare room."""
    container = QWidget()
    layout = QHBoxLayout(container)
    layout.setContentsMargins(0, 0, 0, 0)
    for index, widget in enumerate(widgets):
        layout.addWidget(widget, stretch=index < stretched)
    return container


def form_layout(parent: QWidget, rows: Mapping[str, tuple[QWidget, str]]) -> QFormLayout:
    """Lay out widgets by their labels, with their tooltips."""
    layout = QFormLayout(parent)
    layout.setContentsMargins(0, 0, 0, 0)
    layout.setVerticalSpacing(4)
    for label, (widget, tooltip) in rows.items():
        widget.setToolTip(tooltip)
        layout.addRow(label, widget)
    return layout


class Section(QCollapsible):
    """A section that is folded away at first. Its arrow is text, so that it follows the theme."""

    def __init__(self, title: str, content: QWidget, tooltip: str) -> None:
        super().__init__(expandedIcon=QIcon(), collapsedIcon=QIcon())
        self._title = title
        self.setDuration(0)
        self.addWidget(content)
        self.layout().setContentsMargins(0, 0, 0, 0)
        self.layout().setSpacing(0)
        self.content().layout().setContentsMargins(8, 2, 0, 4)
        self.toggleButton().setToolTip(tooltip)
        self.toggleButton().setStyleSheet("text-align: left; background: transparent")
        self.toggleButton().toggled.connect(self._point)
        self._point(False)

    def _point(self, is_open: bool) -> None:
        self.setText(f"{'▾' if is_open else '▸'} {self._title}")


class FolderField(QWidget):
    """A folder that may be typed, chosen or left empty."""

    def __init__(self, if_empty: str, title: str) -> None:
        super().__init__()
        self.line = QLineEdit()
        self.line.setPlaceholderText(if_empty)
        self._title = title
        browse = QPushButton("…")
        browse.setToolTip(title)
        browse.clicked.connect(self._browse)
        layout = QHBoxLayout(self)
        layout.setContentsMargins(0, 0, 0, 0)
        layout.addWidget(self.line, stretch=1)
        layout.addWidget(browse)

    @property
    def path(self) -> Path | None:
        text = self.line.text().strip().strip('"')  # Windows copies a path with quotes
        return Path(text).expanduser().absolute() if text else None

    def _browse(self) -> None:
        if folder := QFileDialog.getExistingDirectory(self, self._title, self.line.text()):
            self.line.setText(folder)
