"""The plots in rows and columns."""

import math
from collections.abc import Sequence

from qtpy.QtCore import QEvent, QSize, Qt
from qtpy.QtWidgets import QGridLayout, QScrollArea, QWidget

from livetrain.qt._model.metrics import RATE
from livetrain.qt._plot import Plot

_COLUMN_WIDTH = 340
_ROW_HEIGHT = 170
_MAX_COLUMNS = 3


class PlotGrid(QScrollArea):
    """Has as many columns as fit, and scrolls where the rows do not."""

    def __init__(self) -> None:
        super().__init__()
        self.columns = 1
        self._plots: Sequence[Plot] = ()
        self._arranged: object = None
        self.setWidget(QWidget())
        self.setWidgetResizable(True)
        self.setFrameShape(QScrollArea.Shape.NoFrame)
        self.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.setStyleSheet("QScrollArea {padding: 0; margin: 0; background: transparent}")
        self.setMinimumHeight(140)
        self.widget().setAutoFillBackground(False)
        self._layout = QGridLayout(self.widget())
        self._layout.setContentsMargins(0, 0, 0, 0)
        self.verticalScrollBar().rangeChanged.connect(self._share_wheel)

    def arrange(self, plots: Sequence[Plot]) -> None:
        """Show these plots, and hide those that were shown before."""
        self._plots, layout = plots, self._layout
        most = max(1, min(self.width() // _COLUMN_WIDTH, _MAX_COLUMNS))
        # The fewest columns that fit the plots in, because steps are compared best down a column.
        rows = max(1, self.height() // _ROW_HEIGHT)
        self.columns = columns = max(1, min(most, math.ceil(len(plots) / rows)))
        ends_in_rate = len(plots) > 1 and plots[-1].metric == RATE
        if (state := (list(plots), columns, ends_in_rate)) == self._arranged:
            return
        self._arranged = state
        while item := layout.takeAt(0):
            item.widget().setVisible(item.widget() in plots)
        for index, plot in enumerate(plots):
            layout.addWidget(plot, *divmod(index, columns))
            plot.show()
        for column in range(_MAX_COLUMNS):
            layout.setColumnStretch(column, column < columns)
        for row in range(layout.rowCount()):
            is_only_rate = ends_in_rate and row * columns == len(plots) - 1
            layout.setRowStretch(row, 1 if is_only_rate else 2 * (row * columns < len(plots)))
        self._share_wheel()

    def sizeHint(self) -> QSize:
        return QSize(300, 320)

    def resizeEvent(self, event: QEvent) -> None:
        super().resizeEvent(event)
        self.arrange(self._plots)

    def _share_wheel(self) -> None:
        for plot in self._plots:
            plot.leave_wheel(self.verticalScrollBar().maximum() > 0)
