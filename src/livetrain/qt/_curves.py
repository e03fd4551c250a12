"""The live curves."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from html import escape

import numpy as np
import pyqtgraph as pg
from qtpy.QtCore import QEvent, QObject, QPointF, QSize, Qt, Signal
from qtpy.QtGui import QColor, QPalette
from qtpy.QtWidgets import (
    QCheckBox,
    QHBoxLayout,
    QLabel,
    QLineEdit,
    QPushButton,
    QSlider,
    QVBoxLayout,
    QWidget,
)

from livetrain._control import Finding, History
from livetrain.qt._marks import Marks
from livetrain.qt._points import Line, Points

# Okabe and Ito's colours: apart for colour-blind eyes, and legible on light and dark.
_PENS = ("#56B4E9", "#E69F00", "#009E73", "#CC79A7", "#D55E00", "#0072B2", "#B8A800")
_POINTS_PER_READ = 200_000  # catching up with a long run must not hold the GUI thread
_NEAR_PIXELS = 4
_MAX_CURVES = 12  # more cannot be told apart, and each one costs the GUI thread time


@dataclass
class _Curve:
    line: pg.PlotDataItem
    spread: pg.PlotCurveItem
    points: Points = field(default_factory=Points)


class Curves(QWidget):
    """Plots a history against the step, with its marks, its controls and a read-out.

    Of many curves it draws and copies only a few, which ``search`` chooses.

    Attributes
    ----------
    stepClicked : Signal(float)
    """

    stepClicked = Signal(float)

    def __init__(self, parent: QWidget | None = None, *, compact: bool = False) -> None:
        super().__init__(parent)
        self.view = pg.PlotWidget(background=None, enableMenu=False)
        self.view.setStyleSheet("background: transparent; border: none")
        self.view.setMinimumHeight(64 if compact else 120)
        self.view.setToolTip("Click to look at an earlier epoch. Scroll to zoom.")
        self.view.viewport().installEventFilter(self)
        self._plot = plot = self.view.getPlotItem()
        plot.layout.setContentsMargins(1, 8, 8, 1)  # room for the outermost tick labels
        plot.setMouseEnabled(y=False)
        for side in ("left", "bottom"):
            plot.getAxis(side).enableAutoSIPrefix(False)
        self._legend = plot.addLegend(offset=(-4, 10), verSpacing=-6)
        self.marks = Marks(plot)
        self._curves: dict[str, _Curve] = {}
        self._generation = 0
        self._is_pointed_at, self._is_compact = False, compact

        self._readout = QLabel()
        self._readout.setTextFormat(Qt.TextFormat.RichText)
        self._readout.setMinimumWidth(1)
        self._smoothing = QSlider(Qt.Orientation.Horizontal)
        self._smoothing.setRange(0, 100)
        self._smoothing.setValue(60)
        self._smoothing.setToolTip("How much the curves are smoothed")
        self._log = QCheckBox("Log")
        self._log.setToolTip("A logarithmic scale, which leaves out values of 0 and less")
        self.save = QPushButton("Save…")
        self.save.setToolTip("Save the curves as a CSV table or as a picture")
        self.search = QLineEdit(placeholderText="Find a curve by name", clearButtonEnabled=True)
        self.search.setToolTip("Draw the curves that have this text in their name")
        self._count = QLabel()
        self._finder = QWidget(visible=False)
        finder = QHBoxLayout(self._finder)
        finder.setContentsMargins(0, 0, 0, 0)
        finder.addWidget(self.search, stretch=1)
        finder.addWidget(self._count)
        folded = QWidget()
        controls = QHBoxLayout(folded)
        controls.setContentsMargins(0, 0, 0, 0)
        for widget in (QLabel("Smooth"), self._smoothing, self._log, self.save):
            controls.addWidget(widget)
        layout = QVBoxLayout(self)
        layout.setContentsMargins(0, 0, 0, 0)
        layout.setSpacing(2)
        layout.addWidget(self.view, stretch=1)
        layout.addLayout(line := QHBoxLayout())
        line.addWidget(self._readout, stretch=1)
        layout.addWidget(self._finder)
        layout.addWidget(folded)
        if compact:
            line.addWidget(more := QPushButton("…", checkable=True))
            more.setToolTip("Smooth the curves, change their scale or save them")
            more.setStyleSheet("padding: 0 6px")
            more.toggled.connect(folded.setVisible)
            folded.hide()

        self._smoothing.valueChanged.connect(self._draw)
        self._log.toggled.connect(self._set_log)
        plot.vb.sigRangeChangedManually.connect(self._draw)
        plot.autoBtn.clicked.connect(self._draw)
        plot.scene().sigMouseMoved.connect(self._read_out)
        plot.scene().sigMouseClicked.connect(self._click)
        self._follow_palette()

    def clear(self) -> None:
        """Remove all curves and marks."""
        self._remove_curves()
        self.marks.show((), {}, ())
        self._readout.clear()
        self._finder.hide()
        self._plot.enableAutoRange()

    def read(
        self, history: History, checkpoints: Mapping[int, int], findings: Sequence[Finding]
    ) -> bool:
        """Add the points that are new in the history; return whether more are waiting."""
        names, generation = self._choose(list(history)), history.generation
        if list(self._curves) != names[: len(self._curves)] or not self._is_start_of(history):
            self._remove_curves()
        self._generation, most = generation, 0
        for name in names:
            points = (self._curves.get(name) or self._add_curve(name)).points
            steps, values = history.arrays(name, len(points), len(points) + _POINTS_PER_READ)
            points.extend(steps, values)
            most = max(most, len(steps))
        if most:
            self._draw()
        self.marks.show(history.marks, checkpoints, findings)
        if not self._is_pointed_at:
            self._readout.setText(self.marks.key)
        return most == _POINTS_PER_READ

    def sizeHint(self) -> QSize:
        # pyqtgraph's own would make a dock 600 pixels wide
        return self.minimumSizeHint() if self._is_compact else QSize(300, 240)

    def changeEvent(self, event: QEvent) -> None:
        super().changeEvent(event)
        if event.type() in (QEvent.Type.PaletteChange, QEvent.Type.StyleChange):
            self._follow_palette()

    def eventFilter(self, watched: QObject, event: QEvent) -> bool:
        if event.type() == QEvent.Type.Leave:
            self._is_pointed_at = False
            self._readout.setText(self.marks.key)
        return False

    def _choose(self, names: list[str]) -> list[str]:
        """Return the curves to draw. Of too many, those that are searched for, losses first."""
        self._finder.setVisible(len(names) > _MAX_CURVES)
        if len(names) <= _MAX_CURVES:
            return names
        wanted = self.search.text().strip().lower()
        found = [name for name in names if wanted in name.lower()]
        found.sort(key=lambda name: (name.lower() != wanted, "loss" not in name.lower()))
        del found[len(_PENS) :]  # so that each has a colour of its own
        self._count.setText(f"{len(found)} of {len(names):,} curves")
        return found

    def _is_start_of(self, history: History) -> bool:
        """Whether the points so far are still in a history, which may be a later read of a run."""
        for name, curve in self._curves.items():
            step, value = curve.points.near(math.inf) if curve.points else (0, 0.0)
            last = history.tail(name, len(curve.points) - 1, len(curve.points))
            if last.steps != (step,) or not np.array_equal(last.values, [value], equal_nan=True):
                return False
        return history.generation == self._generation

    def _add_curve(self, name: str) -> _Curve:
        colour = _PENS[len(self._curves) % len(_PENS)]
        line = self._plot.plot(name=escape(name), pen=colour, symbolBrush=colour, antialias=True)
        spread = pg.PlotCurveItem(pen=colour + "40")
        self._plot.vb.addItem(spread, ignoreBounds=True)
        return self._curves.setdefault(name, _Curve(line, spread))

    def _remove_curves(self) -> None:
        for curve in self._curves.values():
            self._plot.removeItem(curve.line)
            self._plot.vb.removeItem(curve.spread)
        self._curves.clear()

    def _draw(self) -> None:
        box = self._plot.vb
        first, last = (-math.inf, math.inf) if box.autoRangeEnabled()[0] else box.viewRange()[0]
        for curve in self._curves.values():
            line, spread = curve.points.drawing(first, last, self._smoothing.value() / 100)
            symbol = "o" if len(line[0]) == 1 else None
            curve.line.setData(*self._scaled(line), connect="finite", symbol=symbol)
            curve.spread.setData(*self._scaled(spread or (np.empty(0),) * 2), connect="finite")

    def _scaled(self, line: Line) -> Line:
        steps, values = line
        is_log = self._log.isChecked()
        return steps, np.log10(np.where(values > 0, values, np.nan)) if is_log else values

    def _set_log(self, is_log: bool) -> None:
        self._plot.getAxis("left").setLogMode(is_log)
        self._draw()

    def _read_out(self, position: QPointF) -> None:
        box = self._plot.vb
        drawn = {name: curve.points for name, curve in self._curves.items() if curve.points}
        self._is_pointed_at = bool(drawn) and box.sceneBoundingRect().contains(position)
        if self._is_pointed_at:
            at = box.mapSceneToView(position).x()
            near = {name: points.near(at) for name, points in drawn.items()}
            step = min((step for step, _ in near.values()), key=lambda step: abs(step - at))
            marked = self.marks.around(at, _NEAR_PIXELS * box.viewPixelSize()[0])
            values = (f"{name} {value:.3g}" for name, (_, value) in near.items())
            self._readout.setText(escape(" · ".join([f"step {step}", *marked, *values])))

    def _click(self, event: "pg.GraphicsScene.mouseEvents.MouseClickEvent") -> None:
        box, is_left = self._plot.vb, event.button() == Qt.MouseButton.LeftButton
        if (
            is_left
            and not event.isAccepted()
            and box.sceneBoundingRect().contains(event.scenePos())
        ):
            self.stepClicked.emit(box.mapSceneToView(event.scenePos()).x())

    def _follow_palette(self) -> None:
        text = self.palette().color(QPalette.ColorRole.WindowText)
        faint = QColor(text)
        faint.setAlpha(110)
        for side in ("left", "bottom"):
            self._plot.getAxis(side).setPen(faint)
            self._plot.getAxis(side).setTextPen(text)
        self._legend.setLabelTextColor(text)
        for _, label in self._legend.items:
            label.setText(label.text)
