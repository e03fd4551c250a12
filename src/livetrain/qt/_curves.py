"""The live curves: the plots, and the controls that they share."""

import math
from pathlib import Path

from qtpy.QtCore import QEvent, QObject, QPoint, QRectF, QSize, Qt, Signal
from qtpy.QtGui import QColor, QImage, QPainter, QRegion
from qtpy.QtWidgets import QCheckBox, QLabel, QPushButton, QSizePolicy, QSlider, QWidget
from superqt import QElidingLabel
from superqt.utils import qthrottled

from livetrain._control import History
from livetrain._runs.handles import RunHandle
from livetrain.qt._choosers import MetricList, MetricSearch
from livetrain.qt._comparison import Comparison
from livetrain.qt._grid import PlotGrid
from livetrain.qt._layout import column, row
from livetrain.qt._model.marks import Marks
from livetrain.qt._model.metrics import Metrics
from livetrain.qt._model.trace import Look
from livetrain.qt._plot import Plot, theme_of

_READ_OUT_MS = 50  # each repaint takes time from training
_PICTURE_SCALE = 2


class CurvesView(QWidget):
    """A plot for each chosen metric, on one step axis. Only the curves in them are copied.

    When compact it has one plot, and its controls are folded away.

    Attributes
    ----------
    stepClicked : Signal(float)
    changed : Signal()
        The user has asked for other curves, so `read` should be called.
    """

    stepClicked = Signal(float)
    changed = Signal()

    def __init__(self, *, compact: bool = False) -> None:
        super().__init__()
        self._is_compact = compact
        self._metrics, self._marks = Metrics(), Marks()
        self._zoom: tuple[float, float] | None = None
        self._plots: list[Plot] = []
        self._shown: list[Plot] = []
        self._chooser = MetricList() if compact else MetricSearch()
        self.comparison = Comparison()
        self._key, self._readout = (
            QLabel(wordWrap=True),
            QElidingLabel(wordWrap=True, visible=False),
        )
        self._key.setTextFormat(Qt.TextFormat.RichText)
        self._readout.setTextFormat(Qt.TextFormat.PlainText)
        self._readout.setAlignment(Qt.AlignmentFlag.AlignTop)
        for label in (self._key, self._readout):
            label.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Preferred)
        self._read_out_soon = qthrottled(self._read_out, _READ_OUT_MS)
        self._show_all = QPushButton("Show all", visible=False, toolTip="Undo the zoom")
        self._smoothing = QSlider(Qt.Orientation.Horizontal, maximum=100, minimumWidth=40)
        self._smoothing.setValue(75 if compact else 60)
        self._smoothing.setToolTip("How much the curves are smoothed")
        self._log = QCheckBox("Log")
        self._log.setToolTip("A logarithmic scale, which leaves out values of 0 and less")
        self.compare = QPushButton("Compare…", toolTip="Lay the curves of a run folder over these")
        self.save = QPushButton("Save…", toolTip="Save the curves as a CSV table or as a picture")
        self.samples = QPushButton("Samples…", toolTip="See what the network is given")
        self._grid = None if compact else PlotGrid()
        self._beside_readout = self._add_plot().legend if compact else self._key
        self._lay_out()

        self._smoothing.valueChanged.connect(self._draw)
        self._log.toggled.connect(self._draw)
        self._show_all.clicked.connect(self.reset_zoom)
        self._chooser.changed.connect(self.changed)
        self.comparison.changed.connect(self.changed)
        self._key.installEventFilter(self)

    def _lay_out(self) -> None:
        texts = self._beside_readout, self._readout
        wide = *texts, self._smoothing, self._chooser
        line = row(*texts, self._show_all, stretched=wide)
        scale = row(QLabel("Smooth"), self._smoothing, self._log, stretched=wide)
        self._show_all.setStyleSheet("QPushButton {padding: 0 6px}")
        if self._grid:
            scale.addWidget(self.samples)
            scale.addWidget(self.compare)
            scale.addWidget(self.save)
            parts = [self._chooser, self._grid, line, scale]
        else:
            more, folded = QPushButton("…", checkable=True), QWidget(visible=False)
            more.setToolTip("Choose, smooth, compare or save the curves")
            more.setStyleSheet("QPushButton {padding: 0 6px}")
            more.toggled.connect(folded.setVisible)
            self.samples.setStyleSheet(more.styleSheet())
            line.addWidget(self.samples)
            line.addWidget(more)
            choices = row(self._chooser, self.compare, self.save, stretched=wide)
            folded.setLayout(column(choices, scale, self._key))
            parts = [self._plots[0], line, folded]
        self.setLayout(column(*parts, self.comparison, stretched=[self._grid or self._plots[0]]))
        self.layout().setSpacing(2)

    def read(self, run: RunHandle | None, chosen_step: int | None) -> bool:
        """Show a run as it is now. Return whether more points are waiting."""
        self.comparison.read(run)
        self._metrics.read(run.history if run else History(), self.comparison.runs)
        self._marks = Marks.of(run, chosen_step) if run else Marks()
        metrics = self._chooser.choose(self._metrics) or [""]
        while len(self._plots) < len(metrics):
            self._add_plot()
        self._shown, is_behind = self._plots[: len(metrics)], False
        for plot, metric in zip(self._shown, metrics, strict=True):
            is_behind |= plot.read(metric, self._metrics.specs(metric))
        for plot in self._plots[len(metrics) :]:
            plot.read("", [])
        if self._grid:
            self._grid.arrange(self._shown)
        self._draw()
        return is_behind

    def reset_zoom(self) -> None:
        self._zoom = None
        self._draw()

    def save_picture(self, path: Path) -> None:
        """Write the plots under their legends, also those that are scrolled out of sight."""
        plots, columns = self._shown, self._grid.columns if self._grid else 1
        width = max(plot.view.width() for plot in plots)
        legend_height = max(plot.legend.height() for plot in plots)
        height = legend_height + max(plot.view.height() for plot in plots)
        size = QSize(width * columns, height * math.ceil(len(plots) / columns))
        picture = QImage(size * _PICTURE_SCALE, QImage.Format.Format_RGB32)
        picture.fill(QColor(theme_of(self._key).paper))
        painter = QPainter(picture)
        painter.scale(_PICTURE_SCALE, _PICTURE_SCALE)
        for index, plot in enumerate(plots):
            corner = QPoint(index % columns * width, index // columns * height)
            plot.legend.render(painter, corner, QRegion(), QWidget.RenderFlag.DrawChildren)
            place = QRectF(corner.x(), corner.y() + legend_height, width, plot.view.height())
            plot.view.render(painter, place, plot.view.viewport().rect())
        painter.end()
        if not picture.save(str(path)):
            raise OSError(f"Cannot write {path}: the folder may not be writable.")

    def eventFilter(self, watched: QObject, event: QEvent) -> bool:
        if event.type() == QEvent.Type.PaletteChange:
            self._draw()
        return False

    def _add_plot(self) -> Plot:
        self._plots.append(plot := Plot(compact=self._is_compact))
        plot.stepClicked.connect(self.stepClicked)
        plot.zoomed.connect(self._zoom_to)
        plot.pointedAt.connect(self._read_out_soon)
        plot.pinClicked.connect(self._chooser.toggle_pin)
        plot.legend.changed.connect(self._draw)
        return plot

    def _zoom_to(self, first: float, last: float) -> None:
        is_all = first <= 0 and last >= self._metrics.last_step
        self._zoom = None if is_all else (first, max(last, first + 1))
        self._draw()

    def _draw(self) -> None:
        span = self._zoom or (-math.inf, math.inf)
        look = Look(*span, self._smoothing.value() / 100, self._log.isChecked())
        last, theme = self._metrics.last_step or 100, theme_of(self._key)
        steps = self._zoom or (-0.015 * last, 1.02 * last)
        for plot in self._shown:
            plot.set_theme(theme)
            plot.draw(look, steps, self._marks, self._chooser.is_pinned(plot.metric))
        self._show_all.setVisible(self._zoom is not None)
        self._key.setText(self._marks.key)

    def _read_out(self, text: str) -> None:
        if self._readout.isHidden():  # it takes the other's place, and the plots must not move
            self._readout.setFixedHeight(
                max(self._beside_readout.height(), self.fontMetrics().height())
            )
        self._readout.setText(text)
        self._readout.setVisible(bool(text))
        self._beside_readout.setVisible(not text)
