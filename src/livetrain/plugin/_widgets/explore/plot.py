"""The plot of any column. A click on a point goes to its object."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import pyqtgraph as pg
from qtpy.QtWidgets import QLabel

from livetrain._project import KIND_COLOURS, Plot, Workbench, on_exploring
from livetrain.plugin._widgets.controls import FixedText, choice, column, fill, row
from livetrain.plugin._widgets.part import Part

_INK, _NO_KIND = "#8a9099", "#4c9be8"
_MEAN_WIDTH = 0.4


class PlotPart(Part):
    def __init__(self, bench: Workbench, call: Callable[..., None]) -> None:
        super().__init__(bench, call)
        self.x_choice, self.y_choice = choice({}), choice({})
        for number, box in enumerate((self.x_choice, self.y_choice)):
            box.currentTextChanged.connect(partial(self._choose, number))
        self._view = pg.PlotWidget(background=None, enableMenu=False)
        for side in ("left", "bottom"):
            self._view.getAxis(side).setPen(_INK)
            self._view.getAxis(side).setTextPen(_INK)
        self._lines, self._means = (
            pg.PlotCurveItem(pen=_INK),
            pg.PlotCurveItem(pen=pg.mkPen("#E5484D", width=2)),
        )
        self.points = pg.ScatterPlotItem(size=6, pen=None)
        self.points.sigClicked.connect(self._go_to)
        for item in (self._lines, self.points, self._means):
            self._view.addItem(item)
        self._brushes = np.array([pg.mkBrush(x + "b0") for x in (_NO_KIND, *KIND_COLOURS)])
        self._summary = FixedText(lines=4)
        self._plot: Plot | None = None
        choices = row(QLabel("Plot"), self.y_choice, QLabel("by"), self.x_choice, stretched=0)
        for number in (1, 3):
            choices.layout().setStretch(number, 1)
        column(self, choices, self._view, self._summary, stretched=self._view)

    def draw(self) -> None:
        explorer = self.project.explorer
        fill(self.x_choice, [*explorer.groupings, *explorer.columns], explorer.axes[0])
        fill(self.y_choice, explorer.columns, explorer.axes[1])
        self._summary.set_text(on_exploring(self.workbench))
        if explorer.plot is self._plot:
            return
        self._plot = explorer.plot
        if not (plot := self._plot):
            for item in (self._lines, self.points, self._means):
                item.clear()
            return
        self.points.setData(plot.x, plot.y, brush=self._brushes[plot.kinds])
        self._lines.setData(plot.x, plot.y, connect=plot.joins_next)
        ends = np.add.outer(range(len(plot.groups)), (-_MEAN_WIDTH, _MEAN_WIDTH)).ravel()
        self._means.setData(ends, np.repeat(plot.means[: len(plot.groups)], 2), connect="pairs")
        self._view.getAxis("bottom").setTicks(
            [list(enumerate(plot.groups))] if plot.groups else None
        )

    def _choose(self, number: int, name: str) -> None:
        self.call(self.project.explorer.axes.__setitem__, number, name)
        self._view.enableAutoRange()

    def _go_to(self, item: object, points: Sequence[Any], event: object) -> None:
        if self._plot is self.project.explorer.plot:
            self.do(self.project.explorer.go_to_point, points[0].index())
