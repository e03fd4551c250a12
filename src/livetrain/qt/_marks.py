"""What is marked on the curves: findings, checkpoints, and what the user did."""

from collections.abc import Mapping, Sequence

import pyqtgraph as pg
from qtpy.QtCore import Qt

from livetrain._control import Finding, Mark
from livetrain.qt._findings import COLOURS

_CHECKPOINT = "checkpoint"
_TICKS = {"pause": "#8C8C8C", "strokes": "#009E73", "rate": "#CC79A7", _CHECKPOINT: "#E69F00"}


class Marks:
    """Ticks along the top of a plot, checkpoints along its bottom, and lines for findings."""

    def __init__(self, plot: pg.PlotItem) -> None:
        self._plot = plot
        self._marks: Sequence[Mark] = ()
        self._lines: list[pg.InfiniteLine] = []
        self._ticks: dict[str, pg.VTickGroup] = {}
        for kind, colour in _TICKS.items():
            span = (0, 0.05) if kind == _CHECKPOINT else (0.93, 1)
            self._ticks[kind] = pg.VTickGroup([], span, pg.mkPen(colour, width=2))
            plot.vb.addItem(self._ticks[kind], ignoreBounds=True)
        self._chosen = pg.InfiniteLine(pen=pg.mkPen(_TICKS[_CHECKPOINT], width=2))
        plot.vb.addItem(self._chosen, ignoreBounds=True)
        self._chosen.hide()

    @property
    def key(self) -> str:
        """Rich text that says what the visible ticks mean."""
        shown = (kind for kind, ticks in self._ticks.items() if len(ticks.xvals))
        return " ".join(
            f"<span style='color: {_TICKS[kind]}'>■</span>&nbsp;{kind}" for kind in shown
        )

    def show(
        self, marks: Sequence[Mark], checkpoints: Mapping[int, int], findings: Sequence[Finding]
    ) -> None:
        """``checkpoints`` has the step of each, by its epoch."""
        self._marks = [Mark(step, _CHECKPOINT, f"epoch {n}") for n, step in checkpoints.items()]
        self._marks += marks
        self._marks += (Mark(finding.step, "", finding.code) for finding in findings)
        for kind, ticks in self._ticks.items():
            steps = sorted({mark.step for mark in self._marks if mark.kind == kind})
            if steps != ticks.xvals:
                ticks.setXVals(steps)
        while len(self._lines) > len(findings):
            self._plot.removeItem(self._lines.pop())
        for finding in findings[len(self._lines) :]:
            pen = pg.mkPen(COLOURS[finding.severity], style=Qt.PenStyle.DashLine)
            self._lines.append(pg.InfiniteLine(finding.step, pen=pen))
            self._plot.addItem(self._lines[-1], ignoreBounds=True)

    def choose(self, step: int | None) -> None:
        self._chosen.setVisible(step is not None)
        self._chosen.setValue(step or 0)

    def around(self, step: float, reach: float) -> list[str]:
        """Say what is marked near a step."""
        near = (mark for mark in self._marks if abs(mark.step - step) <= reach)
        return list(dict.fromkeys(mark.text or mark.kind for mark in near))
