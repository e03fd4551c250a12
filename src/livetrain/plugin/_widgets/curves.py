"""The loss, the accuracy and the warnings, in a dock of their own below the canvas."""

from collections.abc import Callable
from typing import Any

import pyqtgraph as pg
from qtpy.QtCore import Qt
from qtpy.QtWidgets import QHBoxLayout, QLabel, QSizePolicy, QWidget

from livetrain._accuracy import Curve
from livetrain._control import Finding, curve_colour
from livetrain._project import Workbench
from livetrain._runs.handles import RunHandle
from livetrain.plugin._widgets.controls import column
from livetrain.plugin._widgets.part import Part
from livetrain.qt import TrainingPanel
from livetrain.qt._plot import theme_of

_CORNERS = {
    Qt.Corner.BottomLeftCorner: Qt.DockWidgetArea.LeftDockWidgetArea,
    Qt.Corner.BottomRightCorner: Qt.DockWidgetArea.RightDockWidgetArea,
}


class CurvesPart(Part):
    """It is shown only while there is a run."""

    def __init__(self, bench: Workbench, call: Callable[..., None]) -> None:
        super().__init__(bench, call)
        self._shown_run: RunHandle | None = None
        self._dock: Any = None
        self._home: QWidget | None = None
        self.panel = TrainingPanel(
            on_rewind=lambda epoch: self.do(self.project.rewind, epoch), compact=True
        )
        self.panel.epochChosen.connect(lambda epoch: self.project.show_epoch(epoch))
        self.panel.locationChosen.connect(lambda place: self.do(self.project.go_to, place))
        self.panel.findingReported.connect(self._show_for)
        self.accuracy = AccuracyPlot()
        layout = QHBoxLayout(self)
        layout.setContentsMargins(6, 2, 6, 2)
        layout.addWidget(self.panel, stretch=3)
        layout.addWidget(self.accuracy, stretch=2)

    def move_below_canvas(self, window: Any, *, is_shown: bool) -> None:
        """``window`` is napari's. The docks at the sides keep their full height."""
        if self._dock is None:
            self._home = self.parentWidget()
            self._dock = window.add_dock_widget(
                self, name="Training curves", area="bottom", menu=window.window_menu
            )
            for corner, area in _CORNERS.items():
                self._dock.parentWidget().setCorner(corner, area)
            self.show()
            self._dock.parentWidget().resizeDocks([self._dock], [1], Qt.Orientation.Vertical)
        self._dock.setVisible(is_shown)

    def leave(self, window: Any) -> None:
        if self._dock is not None:
            if self.parent() is self._dock:  # or else the user has closed it
                window.remove_dock_widget(self._dock)
            self._dock = None
            self.setParent(self._home)

    def _show_for(self, finding: Finding) -> None:
        if self._dock is not None and self.parent() is self._dock and finding.severity != "info":
            self._dock.show()

    def draw(self) -> None:
        handle = run.handle if (run := self.project.training.run) else None
        if handle is not self._shown_run:
            self._shown_run = handle
            self.panel.set_worker(handle)
        self.accuracy.draw(self.project.scoring.curve)


class AccuracyPlot(QWidget):
    def __init__(self) -> None:
        super().__init__(visible=False)
        self._title, self._shown = QLabel("Accuracy in the squares, %"), None
        self._title.setToolTip(
            "Of all objects that are found or true, the share that is both. For classes, the "
            "mean IoU. A ring marks the network that the results use."
        )
        self._view = view = pg.PlotWidget(enableMenu=False)
        view.setStyleSheet("QGraphicsView {border: none; padding: 0}")
        view.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Ignored)
        view.setMouseEnabled(x=False, y=False)
        view.hideButtons()
        view.getPlotItem().layout.setContentsMargins(1, 7, 10, 1)
        pen = pg.mkPen(colour := curve_colour(1), width=2)
        self.line = view.plot(pen=pen, symbol="o", symbolSize=4, symbolPen=None, symbolBrush=colour)
        self._best = view.plot(pen=None, symbol="o", symbolSize=12, symbolPen=pen, symbolBrush=None)
        column(self, self._title, view, stretched=view)

    def draw(self, curve: Curve | None) -> None:
        self.setVisible(curve is not None)
        if not curve or (shown := (curve, theme := theme_of(self._title))) == self._shown:
            return
        self._shown, steps = shown, list(curve.scores)  # type: ignore[assignment]
        scores = [100 * score for score in curve.scores.values()]
        self.line.setData(steps, scores)
        self._best.setData([curve.best], [100 * curve.scores[curve.best]])
        self._view.setBackground(theme.paper)
        self._view.setRange(xRange=(0, steps[-1]), yRange=(min(*scores, 80), 100), padding=0.06)
        for axis in map(self._view.getAxis, ("left", "bottom")):
            axis.setStyle(maxTickLevel=1)
            axis.setPen(theme.ink + "70")
            axis.setTextPen(theme.ink)
