"""What is drawn in and beside a plot: its curves, its marks and its legend."""

from collections.abc import Sequence
from html import escape

import numpy as np
import pyqtgraph as pg
from qtpy.QtCore import Qt, Signal
from qtpy.QtWidgets import QLabel, QSizePolicy

from livetrain._control import is_validation
from livetrain.qt._model.marks import CHECKPOINT, SEVERITY_COLOURS, TICK_COLOURS, Marks
from livetrain.qt._model.metrics import shortened
from livetrain.qt._model.trace import CurveSpec, Look, Trace

_MAX_DOTS = 30
_PIN = "pin"


class CurveItem(pg.PlotDataItem):
    """Draws a trace."""

    def __init__(self, spec: CurveSpec) -> None:
        pen = pg.mkPen(spec.colour + "50" * (spec.role == "abandoned"), width=1.6)
        pen.setStyle(Qt.PenStyle.DashLine if spec.is_dashed else Qt.PenStyle.SolidLine)
        dots = {"symbolBrush": pen.color(), "symbolPen": None, "symbolSize": 5, "symbol": None}
        super().__init__(name=escape(spec.label), pen=pen, antialias=True, **dots)
        self.setZValue(("abandoned", "other", "own").index(spec.role))
        self.trace = Trace(spec)
        self._spread = pg.PlotCurveItem(pen=spec.colour + "30")
        self._spread.setParentItem(self)  # so that it is hidden and removed with the line
        self._spread.setZValue(-1)

    def draw(self, look: Look) -> None:
        if (trace := self.trace).compute(look):
            count = len(trace.line[0])
            has_dots = count == 1 or (is_validation(trace.spec.name) and count <= _MAX_DOTS)
            has_dots &= bool(np.isfinite(trace.line[1]).any())  # or pyqtgraph would warn
            self.setData(*trace.line, connect="finite", symbol="o" if has_dots else None)
            self._spread.setData(*trace.spread, connect="finite")


class MarkItems:
    """Ticks along the top of a plot, checkpoints along its bottom, and lines for the rest."""

    def __init__(self, plot: pg.PlotItem) -> None:
        self._plot = plot
        self._lines: list[pg.InfiniteLine] = []
        self._findings: list[tuple[int, str]] = []
        self._ticks: dict[str, pg.VTickGroup] = {}
        for kind, colour in TICK_COLOURS.items():
            span = (0, 0.05) if kind == CHECKPOINT else (0.93, 1)
            self._ticks[kind] = pg.VTickGroup([], span, pg.mkPen(colour, width=2))
        self._chosen = pg.InfiniteLine(pen=pg.mkPen(TICK_COLOURS[CHECKPOINT], width=2))
        self._best = pg.InfiniteLine()
        self._best.addMarker("v", position=0.9, size=13)
        for item in (*self._ticks.values(), self._chosen, self._best):
            plot.vb.addItem(item, ignoreBounds=True)
        self.show(Marks())

    def set_ink(self, ink: str) -> None:
        self._best.setPen(pg.mkPen(ink + "B0", style=Qt.PenStyle.DotLine))

    def show(self, marks: Marks) -> None:
        for kind, ticks in self._ticks.items():
            if marks.ticks[kind] != ticks.xvals:
                ticks.setXVals(marks.ticks[kind])
        for line, step in (
            (self._chosen, marks.chosen),
            (self._best, marks.best and marks.best.step),
        ):
            line.setVisible(step is not None)
            line.setValue(step or 0)
        findings = [(x.step, SEVERITY_COLOURS[x.severity]) for x in marks.findings]
        if findings != self._findings:
            self._findings = findings
            while self._lines:
                self._plot.removeItem(self._lines.pop())
            for step, colour in findings:
                pen = pg.mkPen(colour, style=Qt.PenStyle.DashLine)
                self._lines.append(pg.InfiniteLine(step, pen=pen))
                self._plot.addItem(self._lines[-1], ignoreBounds=True)


class Legend(QLabel):
    """Names each curve with its latest value. A click on one hides or shows it.

    Attributes
    ----------
    hidden : set of str
        The labels of the curves that the user has hidden.
    """

    changed = Signal()
    pinClicked = Signal()

    def __init__(self, *, wraps: bool) -> None:
        super().__init__(wordWrap=wraps)
        self.hidden: set[str] = set()
        self._labels: list[str] = []
        self.setTextFormat(Qt.TextFormat.RichText)
        self.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Preferred)
        self.setContextMenuPolicy(Qt.ContextMenuPolicy.NoContextMenu)
        self.setToolTip("Each curve with its latest value. Click one to hide or show it.")
        self.linkActivated.connect(self._follow_link)

    def describe(self, specs: Sequence[CurveSpec], ink: str, is_pinned: bool | None) -> None:
        """``is_pinned`` is None where there is no need to pin."""
        specs = [spec for spec in specs if spec.role != "abandoned"]
        self._labels = [spec.label for spec in specs]
        entries = []
        for index, spec in enumerate(specs):
            value = spec.source.latest(spec.name)
            text = shortened(spec.label) + ("" if value is None else f" {value:.3g}")
            line = "line-through" if spec.label in self.hidden else "none"
            colour = "gray" if spec.label in self.hidden else spec.colour
            swatch = f"<span style='color: {colour}'>{'□' if spec.is_dashed else '■'}</span>"
            words = escape(f" {text}").replace(" ", "&nbsp;")
            style = f"color: {ink}; text-decoration: {line}; white-space: nowrap"
            entries.append(f"<a href='{index}' style='{style}'>{swatch}{words}</a>")
        if is_pinned is not None:
            entries.append(f"<a href='{_PIN}' style='color: gray'>{'un' * is_pinned}pin</a>")
        self.setText("&nbsp; ".join(entries))

    def _follow_link(self, link: str) -> None:
        if link == _PIN:
            self.pinClicked.emit()
        else:
            self.hidden ^= {self._labels[int(link)]}
            self.changed.emit()
