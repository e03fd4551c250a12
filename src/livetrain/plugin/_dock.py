"""The dock."""

import os
import threading
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from qtpy.QtCore import QEvent, QObject, QSize, Qt, QTimer
from qtpy.QtGui import QCloseEvent
from qtpy.QtWidgets import QScrollArea, QSizePolicy, QVBoxLayout, QWidget

from livetrain._control import Finding, RunHandle, Severity, weakly, when_gone
from livetrain._workbench import DockRun, Workbench
from livetrain.plugin._layers.binding import LayerBinding
from livetrain.plugin._layers.previews import PreviewLayers
from livetrain.plugin._widgets.form import Form
from livetrain.qt import TrainingPanel

if TYPE_CHECKING:
    from livetrain import TrainingWorker

_POLL_MS = 50


class LiveTraining(QWidget):
    """The "Live training" dock: trains a recipe on Image and Labels layers.

    It owns its worker, and stops it when the dock or the viewer is closed. Its methods are
    for the GUI thread, and never block.
    """

    def __init__(self, napari_viewer: Any, parent: QWidget | None = None) -> None:
        super().__init__(parent)
        self._workbench = bench = Workbench()
        self._binding = LayerBinding(napari_viewer, bench.layer_changed)
        self._previews = PreviewLayers(self._binding, bench)
        self._shown_run: RunHandle | None = None
        self._timer = QTimer(self)
        self._timer.timeout.connect(self._poll)
        self._timer.start(_POLL_MS)
        when_gone(self, bench.close)  # `viewer.close()` sends no event

        self._form = Form(bench, weakly(self._call))
        self._panel = TrainingPanel(pause_key="F8", on_rewind=bench.rewind)
        self._lay_out()
        self._form.preview.region.currentIndexChanged.connect(self._choose_region)
        self._panel.findingReported.connect(self._reveal)
        self._panel.epochChosen.connect(bench.show_epoch)
        for name in ("inserted", "removed", "moved", "renamed"):
            getattr(napari_viewer.layers.events, name).connect(self._read_layers)
        self._read_layers()

    @property
    def worker(self) -> "TrainingWorker | None":
        """The current or last run's worker. It appears a moment after Train is pressed."""
        run = self._current_run()
        return run.worker if run else None

    @property
    def run_dir(self) -> Path | None:
        """The folder of the current or last run."""
        run = self._current_run()
        return run.handle.folder if run else None

    def train(self) -> None:
        """Do what the Train button does."""
        self._call(self._workbench.train)

    def open_run(self, run_dir: str | os.PathLike[str]) -> None:
        """Bring back a run with its layers, curves, findings and model, paused.

        Nothing is written until you paint, resume or rewind. A run that another process is
        writing, or that is of your own model, is shown read-only.
        """
        self._call(self._workbench.open_run, run_dir)

    def sizeHint(self) -> QSize:
        return QSize(340, 700)

    def event(self, event: QEvent) -> bool:
        # A docked widget gets no closeEvent. The dock's X only takes its parent away.
        if event.type() == QEvent.Type.ParentChange:
            if self.parent() is None:
                self._timer.stop()
                self._workbench.close()
            else:
                self._timer.start()
                self.parent().installEventFilter(self)
        return super().event(event)

    def eventFilter(self, watched: QObject, event: QEvent) -> bool:
        if event.type() == QEvent.Type.Close and watched is self.parent():
            # napari's button for hiding a dock closes it too, and that should not end the run.
            eye = getattr(watched.titleBarWidget(), "hide_button", None)
            if not (eye and eye.underMouse()):
                self._workbench.stop()
        return False

    def closeEvent(self, event: QCloseEvent) -> None:
        self._workbench.stop()
        super().closeEvent(event)

    def _lay_out(self) -> None:
        content, scroll = QWidget(), QScrollArea()
        self._scroll_bar = scroll.verticalScrollBar()
        self._panel.layout().setContentsMargins(0, 0, 0, 0)
        column = QVBoxLayout(content)
        column.setContentsMargins(6, 4, 6, 4)
        column.addWidget(self._form)
        column.addWidget(self._panel, stretch=1)
        scroll.setWidget(content)
        scroll.setWidgetResizable(True)
        scroll.setFrameShape(QScrollArea.Shape.NoFrame)
        scroll.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        layout = QVBoxLayout(self)
        layout.setContentsMargins(0, 0, 0, 0)
        layout.addWidget(scroll)
        self.setMinimumWidth(320)
        self.setSizePolicy(QSizePolicy.Policy.Preferred, QSizePolicy.Policy.Expanding)

    def _reveal(self, finding: Finding) -> None:
        """Scroll down to an error's report, once that has been laid out."""
        if finding.severity is Severity.ERROR:
            QTimer.singleShot(_POLL_MS, self._scroll_to_end)

    def _scroll_to_end(self) -> None:
        self._scroll_bar.setValue(self._scroll_bar.maximum())

    def _current_run(self) -> DockRun | None:
        if self._workbench.is_starting and threading.current_thread() is threading.main_thread():
            self._workbench.poll()  # a script may wait for the worker with no event loop
        return self._workbench.run

    def _choose_region(self) -> None:
        bench = self._workbench
        if bench.settings.preview_region == "rectangle" and bench.selection.images:
            self._previews.add_rectangle(bench.picked_source())

    def _read_layers(self, event: object = None) -> None:
        self._workbench.selection.set_layers(self._binding.models(self._workbench.selection.layers))
        self._form.draw()

    def _call(self, command: Callable[..., object], *arguments: Any) -> None:
        command(*arguments)
        self._draw()

    def _poll(self) -> None:
        self._call(self._workbench.poll)
        self._previews.draw()

    def _draw(self) -> None:
        bench = self._workbench
        with bench.messages.reporting("layers"):
            self._binding.draw(bench.selection.layers)
        if bench.run and bench.run.handle is not self._shown_run:
            self._shown_run = bench.run.handle
            self._panel.set_worker(self._shown_run)
        self._form.draw()
