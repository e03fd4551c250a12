"""The plot of one metric, and its colours."""

from collections.abc import Sequence
from typing import NamedTuple

import pyqtgraph as pg
from qtpy.QtCore import QEvent, QObject, QPointF, QSize, Qt, Signal
from qtpy.QtGui import QColor, QPalette
from qtpy.QtWidgets import QLabel, QSizePolicy, QWidget

from livetrain.qt._layout import column
from livetrain.qt._model.marks import Marks
from livetrain.qt._model.metrics import shortened
from livetrain.qt._model.trace import CurveSpec, Look, value_range
from livetrain.qt._plot_items import CurveItem, Legend, MarkItems

_MIN_CONTRAST = 90  # in lightness, of 255
_NEAR_PIXELS = 4
_HINT = "Click to look at an earlier epoch. {} to zoom, and drag to move."


class Theme(NamedTuple):
    """Text and background, as ``#rrggbb``. A style sheet does not reach the plots."""

    ink: str
    paper: str


def theme_of(label: QLabel) -> Theme:
    """Take the colours from a label: that is what any style sheet must keep legible.

    A sheet may colour the labels and only the window behind them. The palette's background is
    then still the default one, and is not used.
    """
    label.ensurePolished()
    palette, group = label.palette(), QPalette.ColorGroup.Active
    ink = palette.color(group, QPalette.ColorRole.WindowText)
    paper = palette.color(group, QPalette.ColorRole.Window)
    if paper.alpha() < 255 or abs(ink.lightness() - paper.lightness()) < _MIN_CONTRAST:
        paper = QColor("#262930" if ink.lightness() > 127 else "white")
    return Theme(ink.name(), paper.name())


class Plot(QWidget):
    """Draws some curves against the step. It is reused for another metric, as it is slow to make.

    A compact plot leaves the placing of its `legend` to its owner.

    Attributes
    ----------
    stepClicked : Signal(float)
    zoomed : Signal(float, float)
        The user has chosen this range of steps.
    pointedAt : Signal(str)
        What is under the pointer, as plain text. Empty when it has left.
    """

    stepClicked = Signal(float)
    zoomed = Signal(float, float)
    pointedAt = Signal(str)
    pinClicked = Signal(str)

    def __init__(self, *, compact: bool) -> None:
        super().__init__()
        self.metric = ""
        self.legend = Legend(wraps=not compact)
        self.view = pg.PlotWidget(enableMenu=False)
        self.view.setStyleSheet("QGraphicsView {border: none; padding: 0}")
        self.view.setMinimumHeight(150 if compact else 100)
        self.view.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Ignored)
        self.view.setToolTip(_HINT.format("Scroll"))
        self.view.viewport().installEventFilter(self)
        self._item = item = self.view.getPlotItem()
        item.layout.setContentsMargins(1, 7, 10, 1)  # room for the outermost tick labels
        item.setMouseEnabled(y=False)
        item.disableAutoRange()
        item.hideButtons()
        for side in ("left", "bottom"):
            item.getAxis(side).enableAutoSIPrefix(False)
            item.getAxis(side).setStyle(maxTickLevel=1)
        if not compact:  # so that the steps of all plots line up
            item.getAxis("left").setWidth(self.fontMetrics().horizontalAdvance("0.00025") + 8)
        self._mark_items, self._marks = MarkItems(item), Marks()
        self._curves: dict[CurveSpec, CurveItem] = {}
        self._theme: Theme | None = None
        self._is_log = self._leaves_wheel = False

        self.setLayout(column(*[] if compact else [self.legend], self.view, stretched=[self.view]))
        self.layout().setSpacing(0)
        item.vb.sigRangeChangedManually.connect(self._zoom)
        item.scene().sigMouseMoved.connect(self._point_at)
        item.scene().sigMouseClicked.connect(self._click)
        self.legend.pinClicked.connect(self._pin)

    def read(self, metric: str, specs: Sequence[CurveSpec]) -> bool:
        """Take these curves and their new points. Return whether more points are waiting."""
        self.metric, old = metric, self._curves
        self._curves = {spec: old.get(spec) or CurveItem(spec) for spec in dict.fromkeys(specs)}
        for spec in old.keys() - self._curves.keys():
            self._item.removeItem(old[spec])
        is_behind = False
        for spec, curve in self._curves.items():
            if spec not in old:
                self._item.addItem(curve)
            curve.trace.spec = spec
            is_behind |= curve.trace.read()
        return is_behind

    def draw(
        self, look: Look, steps: tuple[float, float], marks: Marks, is_pinned: bool | None
    ) -> None:
        for spec, curve in self._curves.items():
            curve.setVisible(spec.label not in self.legend.hidden)
            if curve.isVisible():
                curve.draw(look)
        if look.is_log != self._is_log:
            self._is_log = look.is_log
            self._item.getAxis("left").setLogMode(look.is_log)
        values = value_range([x.trace for x in self._curves.values() if x.isVisible()], look)
        self._item.vb.setRange(xRange=steps, yRange=values, padding=0)
        self._item.vb.prepareForPaint()  # left to the painting, this would cause a second one
        self._marks = marks
        self._mark_items.show(marks)
        self.legend.describe(
            list(self._curves), self._theme.ink if self._theme else "gray", is_pinned
        )
        if self.legend.wordWrap():  # a layout would squeeze a plot under a wrapped label
            self.setMinimumHeight(
                self.legend.heightForWidth(self.width()) + self.view.minimumHeight()
            )

    def set_theme(self, theme: Theme) -> None:
        if theme != self._theme:
            self._theme = theme
            self.view.setBackground(theme.paper)
            for side in ("left", "bottom"):
                self._item.getAxis(side).setPen(theme.ink + "70")
                self._item.getAxis(side).setTextPen(theme.ink)
            self._mark_items.set_ink(theme.ink)

    def leave_wheel(self, to_scrolling: bool) -> None:
        """Say whether the wheel is needed to scroll through the plots."""
        self._leaves_wheel = to_scrolling
        self.view.setToolTip(_HINT.format("Hold Ctrl and scroll" if to_scrolling else "Scroll"))

    def sizeHint(self) -> QSize:
        return self.minimumSizeHint()  # pyqtgraph's own would make a dock 600 pixels wide

    def eventFilter(self, watched: QObject, event: QEvent) -> bool:
        if event.type() == QEvent.Type.Leave:
            self.pointedAt.emit("")
        elif event.type() == QEvent.Type.Wheel and self._leaves_wheel:
            if event.modifiers() & Qt.KeyboardModifier.ControlModifier:
                return False
            event.ignore()
            return True
        return False

    def _pin(self) -> None:
        self.pinClicked.emit(self.metric)

    def _zoom(self) -> None:
        self.zoomed.emit(*self._item.vb.viewRange()[0])

    def _point_at(self, position: QPointF) -> None:
        box = self._item.vb
        drawn = [curve.trace for curve in self._curves.values() if curve.isVisible()]
        drawn = [trace for trace in drawn if trace.points and trace.spec.role != "abandoned"]
        if not (drawn and box.sceneBoundingRect().contains(position)):
            self.pointedAt.emit("")
            return
        at = box.mapSceneToView(position).x()
        near = {trace.spec.label: trace.value_at(at) for trace in drawn}
        step = min((step for step, _ in near.values()), key=lambda step: abs(step - at))
        marked = self._marks.around(at, _NEAR_PIXELS * box.viewPixelSize()[0])
        values = (
            f"{shortened(label)} {value:.3g}" + f" at step {own}" * (own != step)
            for label, (own, value) in near.items()
        )
        self.pointedAt.emit(" · ".join([f"step {step}", *marked, *values]))

    def _click(self, event: "pg.GraphicsScene.mouseEvents.MouseClickEvent") -> None:
        box, is_left = self._item.vb, event.button() == Qt.MouseButton.LeftButton
        is_inside = box.sceneBoundingRect().contains(event.scenePos())
        if is_left and is_inside and not event.isAccepted():
            self.stepClicked.emit(box.mapSceneToView(event.scenePos()).x())
