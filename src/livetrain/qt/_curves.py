"""The live curves."""

from collections.abc import Sequence
from html import escape

import numpy as np
import pyqtgraph as pg
from qtpy.QtCore import QEvent, QSize, Qt
from qtpy.QtGui import QColor, QPalette
from qtpy.QtWidgets import QVBoxLayout, QWidget

from livetrain._control import Finding, History, Series
from livetrain.qt._findings import COLOURS

# Okabe and Ito's colours: apart for colour-blind eyes, and legible on light and dark.
_PENS = ("#56B4E9", "#E69F00", "#009E73", "#CC79A7", "#D55E00", "#0072B2", "#B8A800")
_POINTS_PER_READ = 50_000  # catching up with a long run must not hold the GUI thread


class _Curve:
    """A plotted series, in arrays that grow by doubling."""

    def __init__(self, item: pg.PlotDataItem) -> None:
        self.item = item
        self.length = 0
        self._points = np.empty((2, 1024))

    def extend(self, series: Series) -> None:
        end = self.length + len(series)
        if end > self._points.shape[1]:
            self._points = np.pad(self._points, ((0, 0), (0, end)))
        self._points[:, self.length : end] = series.steps, series.values
        self.length = end
        steps, values = self._points[:, :end]
        self.item.setData(steps, values, connect="finite", symbol="o" if end == 1 else None)


class Curves(QWidget):
    """Plots a history against the step, with a mark for each finding."""

    def __init__(self, parent: QWidget | None = None) -> None:
        super().__init__(parent)
        self._view = pg.PlotWidget(background=None, enableMenu=False)
        self._view.setStyleSheet("background: transparent; border: none")
        self._plot = self._view.getPlotItem()
        self._plot.layout.setContentsMargins(1, 8, 8, 1)  # room for the outermost tick labels
        self._plot.setDownsampling(auto=True, mode="peak")
        self._plot.getAxis("left").enableAutoSIPrefix(False)
        self._plot.getAxis("bottom").enableAutoSIPrefix(False)
        self._legend = self._plot.addLegend(offset=(-4, 4))
        self._curves: dict[str, _Curve] = {}
        self._marks: list[pg.InfiniteLine] = []
        self._generation = 0

        layout = QVBoxLayout(self)
        layout.setContentsMargins(0, 0, 0, 0)
        layout.addWidget(self._view)
        self.setMinimumHeight(150)
        self._follow_palette()

    def clear(self) -> None:
        """Remove all curves and marks."""
        self._plot.clear()
        self._curves.clear()
        self._marks.clear()
        self._plot.enableAutoRange()

    def read(self, history: History) -> None:
        """Add the points that are new in the history."""
        if history.generation != self._generation:
            self._generation = history.generation
            self.clear()
        for name in history:
            if name not in self._curves:
                colour = _PENS[len(self._curves) % len(_PENS)]
                item = self._plot.plot(name=escape(name), pen=colour, symbolBrush=colour)
                self._curves[name] = _Curve(item)
            curve = self._curves[name]
            if new := history.tail(name, curve.length, curve.length + _POINTS_PER_READ):
                curve.extend(new)

    def mark(self, findings: Sequence[Finding]) -> None:
        """Mark the findings that have no mark yet."""
        for finding in findings[len(self._marks) :]:
            pen = pg.mkPen(COLOURS[finding.severity], style=Qt.PenStyle.DashLine)
            mark = pg.InfiniteLine(finding.step, pen=pen)
            mark.setToolTip(finding.code)
            self._plot.addItem(mark)
            self._marks.append(mark)

    def sizeHint(self) -> QSize:
        return QSize(300, 220)  # pyqtgraph's own would make a dock 600 pixels wide

    def changeEvent(self, event: QEvent) -> None:
        super().changeEvent(event)
        if event.type() in (QEvent.Type.PaletteChange, QEvent.Type.StyleChange):
            self._follow_palette()

    def _follow_palette(self) -> None:
        text = self.palette().color(QPalette.ColorRole.WindowText)
        faint = QColor(text)
        faint.setAlpha(110)
        for side in ("left", "bottom"):
            self._plot.getAxis(side).setPen(faint)
            self._plot.getAxis(side).setTextPen(text)
        self._plot.setLabel("bottom", "step", color=text.name())
        self._legend.setLabelTextColor(text)
        for _, label in self._legend.items:
            label.setText(label.text)
