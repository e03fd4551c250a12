"""Small widgets that the dock is made of."""

import html
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from qtpy.QtCore import QEvent, QSize, Qt
from qtpy.QtGui import QColor, QIcon, QPainter, QPixmap
from qtpy.QtWidgets import (
    QComboBox,
    QFileDialog,
    QFormLayout,
    QHBoxLayout,
    QLabel,
    QLineEdit,
    QMenu,
    QPushButton,
    QScrollArea,
    QSizePolicy,
    QVBoxLayout,
    QWidget,
)
from superqt.utils import signals_blocked

SPACING, SWATCH = 3, 14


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


def toggle(text: str, tooltip: str, slot: Callable[[], object]) -> QPushButton:
    """Make a button that shows whether it is the one in use."""
    widget = button(text, tooltip, slot)
    widget.setCheckable(True)
    widget.setStyleSheet("QPushButton:checked {background: #007acc; color: white}")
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
    layout.setSpacing(SPACING)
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


def heading(text: str) -> QLabel:
    label = QLabel(text)
    label.setStyleSheet("font-weight: bold")
    return label


def menu_button(text: str, tooltip: str, menu: QMenu) -> QPushButton:
    """Its arrow is text, so that it follows the theme."""
    widget = QPushButton(f"{text} ▾".strip())
    widget.setToolTip(tooltip)
    widget.setStyleSheet("QPushButton::menu-indicator {width: 0}")
    widget.setMenu(menu)
    return widget


def plain(text: str) -> str:
    """Return the user's text as a button or a menu needs it."""
    return text.replace("&", "&&")


def plain_tip(text: str) -> str:
    """Return the user's text as a tooltip needs it."""
    return f"<qt>{html.escape(text)}</qt>"


def column(parent: QWidget, *widgets: QWidget, stretched: QWidget | None = None) -> QVBoxLayout:
    layout = QVBoxLayout(parent)
    layout.setContentsMargins(0, 0, 0, 0)
    layout.setSpacing(SPACING)
    for widget in widgets:
        layout.addWidget(widget, stretch=widget is stretched)
    return layout


class Shrinking(QScrollArea):
    """Is as tall as its content, but scrolls before it would push other controls out of sight."""

    def __init__(self, content: QWidget, least: int) -> None:
        super().__init__()
        self._least = least
        self.setWidget(content)
        self.setWidgetResizable(True)
        self.setStyleSheet("QScrollArea {padding: 0; margin: 0}")
        self.setFrameShape(QScrollArea.Shape.NoFrame)
        self.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.setSizePolicy(QSizePolicy.Policy.Preferred, QSizePolicy.Policy.Maximum)

    def sizeHint(self) -> QSize:
        content = self.widget()
        wrapped = content.heightForWidth(self.viewport().width())
        return QSize(0, wrapped if wrapped > 0 else content.sizeHint().height())

    def minimumSizeHint(self) -> QSize:
        return QSize(0, min(self._least, self.sizeHint().height()))

    def viewportEvent(self, event: QEvent) -> bool:
        if event.type() == QEvent.Type.LayoutRequest:
            self.updateGeometry()
        return super().viewportEvent(event)


class FixedText(Shrinking):
    """Always has room for so many lines, so that nothing below it moves."""

    def __init__(self, lines: int) -> None:
        self.label = text_label()
        self.label.setAlignment(Qt.AlignmentFlag.AlignTop)
        super().__init__(self.label, 0)
        self._lines = lines
        self.setSizePolicy(QSizePolicy.Policy.Preferred, QSizePolicy.Policy.Fixed)

    def set_text(self, text: str) -> None:
        self.label.setText(text)

    def sizeHint(self) -> QSize:
        return QSize(0, self._lines * self.label.fontMetrics().lineSpacing() + 2 * SPACING)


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


def swatch(colour: str, key: str = "") -> QIcon:
    pixmap = QPixmap(2 * SWATCH, 2 * SWATCH)
    pixmap.fill(paper := QColor(colour))
    font = (painter := QPainter(pixmap)).font()
    font.setPixelSize(2 * SWATCH - 6)
    font.setBold(True)
    painter.setFont(font)
    painter.setPen(QColor("black" if paper.greenF() + paper.redF() / 2 > 0.7 else "white"))
    painter.drawText(pixmap.rect(), Qt.AlignmentFlag.AlignCenter, key)
    painter.end()
    return QIcon(pixmap)


def fill(box: QComboBox, names: list[str], chosen: int | str) -> None:
    """Show these names and choose one, by its number or its text. No signal is sent."""
    with signals_blocked(box):
        if names != [box.itemText(number) for number in range(box.count())]:
            box.clear()
            box.addItems(names)
        box.setCurrentIndex(box.findText(chosen) if isinstance(chosen, str) else chosen)
