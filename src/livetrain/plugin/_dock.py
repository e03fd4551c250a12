"""The dock."""

import os
import threading
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from qtpy.QtCore import QEvent, QObject, QSize, QTimer
from qtpy.QtGui import QCloseEvent, QDragEnterEvent, QDropEvent
from qtpy.QtWidgets import QDockWidget, QSizePolicy, QWidget

from livetrain._control import weakly, when_gone
from livetrain._project import DockRun, FolderImages, Workbench
from livetrain.plugin._layers.overlays import is_user_dragging
from livetrain.plugin._layers.scene import Scene
from livetrain.plugin._pace import TICK_MS, Pace
from livetrain.plugin._reader import opener_of
from livetrain.plugin._widgets.controls import column
from livetrain.plugin._widgets.form import Form

if TYPE_CHECKING:
    from livetrain import TrainingWorker


class LiveTraining(QWidget):
    """The "Live training" dock: trains on a folder of images, or on Image and Labels layers.

    It owns its worker, and stops it when the dock or the viewer is closed. Its methods are
    for the GUI thread, and never block.
    """

    def __init__(self, napari_viewer: Any, parent: QWidget | None = None) -> None:
        super().__init__(parent)
        self._workbench = bench = Workbench()
        self._scene = Scene(napari_viewer, bench)
        self._viewer = getattr(napari_viewer, "__wrapped__", napari_viewer)
        self._timer, self._pace = QTimer(self), Pace(self._viewer, bench)
        self._timer.timeout.connect(self._tick)
        self._timer.start(TICK_MS)
        when_gone(self, bench.close)  # `viewer.close()` sends no event

        self._form = Form(bench, weakly(self._call))
        self._curves_for: DockRun | None = None
        column(self, self._form)
        self.setMinimumWidth(320)
        self.setSizePolicy(QSizePolicy.Policy.Preferred, QSizePolicy.Policy.Expanding)
        self.setAcceptDrops(True)
        self._form.settings.preview.region.currentIndexChanged.connect(self._choose_region)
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
        """Start to train a new network, unless one is being trained."""
        self._do(self._workbench.train)

    def open_project(self, folder: str | os.PathLike[str]) -> None:
        """Open a folder of images with all the work on it, or the folder of a saved project."""
        self._do(self._workbench.open_project, folder)

    def save_project(self, folder: str | os.PathLike[str]) -> None:
        """Copy the project to a folder, and go on there. Its run comes back paused."""
        self._do(self._workbench.save_project_as, folder)

    def load_model(self, file: str | os.PathLike[str]) -> None:
        """Predict with a model file. Any training stops, once that has been read."""
        self._do(self._workbench.load_model, file)

    def open_run(self, run_dir: str | os.PathLike[str]) -> None:
        """Bring back a run with its layers, curves, findings and model, paused.

        Nothing is written to it until you resume or rewind. A run that another process
        trains is followed and steered. One of your own model cannot be trained here.
        """
        self._do(self._workbench.open_run, run_dir)

    def sizeHint(self) -> QSize:
        return QSize(340, 700)

    def event(self, event: QEvent) -> bool:
        # A docked widget gets no closeEvent. The dock's X only takes its parent away.
        if event.type() == QEvent.Type.ParentChange:
            if self.parent() is None:
                self._timer.stop()
                self._workbench.close()
                self._scene.clear()
                self._place_curves()
            else:
                self._timer.start()
                self.parent().installEventFilter(self)
        return super().event(event)

    def eventFilter(self, watched: QObject, event: QEvent) -> bool:
        if event.type() == QEvent.Type.Close and watched is self.parent():
            # napari's button for hiding a dock closes it too, and that should not end the run.
            eye = getattr(watched.titleBarWidget(), "hide_button", None)
            if not (eye and eye.underMouse()):
                self._workbench.leave_run()
        return False

    def closeEvent(self, event: QCloseEvent) -> None:
        self._workbench.leave_run()
        super().closeEvent(event)

    def dragEnterEvent(self, event: QDragEnterEvent) -> None:
        paths = _dropped(event)
        if paths and (
            self._workbench.project.folder or opener_of(paths[0])
        ):  # or else napari takes it
            event.acceptProposedAction()

    def dropEvent(self, event: QDropEvent) -> None:
        paths, images = _dropped(event), self._workbench.project.images
        if paths and (opening := opener_of(paths[0])):
            opening(self)
        elif isinstance(images, FolderImages):
            self._do(images.add_images, paths)

    def _current_run(self) -> DockRun | None:
        if self._workbench.is_starting and threading.current_thread() is threading.main_thread():
            self._workbench.poll()  # a script may wait for the worker with no event loop
        return self._workbench.project.training.run

    def _draw_form(self) -> None:
        self._form.draw()
        self._place_curves()

    def _place_curves(self) -> None:
        """They are below the canvas while there is a run. Out of napari's window they are here."""
        curves, window = self._form.curves, getattr(self._viewer, "window", None)
        run = self._workbench.project.training.run if self._timer.isActive() else None
        was_closed = bool(run) and curves.parent() is None  # its X deletes its dock
        if run is self._curves_for and not was_closed:
            return
        self._curves_for = run
        if not run or was_closed:
            curves.leave(window)
        if run and window and isinstance(self.parent(), QDockWidget):
            curves.move_below_canvas(window, is_shown=not was_closed)
        else:
            self.layout().addWidget(curves)
            curves.setVisible(bool(run))

    def _choose_region(self) -> None:
        bench = self._workbench
        if bench.settings.preview_region == "rectangle" and (source := bench.project.images.source):
            self._scene.previews.add_rectangle(source)

    def _read_layers(self, event: object = None) -> None:
        self._pace.wake()
        self._scene.read_layers()
        self._draw_form()

    def _do(self, command: Callable[..., object], *arguments: Any) -> None:
        self._call(self._workbench.do, command, *arguments)

    def _call(self, command: Callable[..., object], *arguments: Any) -> None:
        self._pace.wake()
        self._change(command, *arguments)
        self._draw_form()

    def _change(self, command: Callable[..., object], *arguments: Any) -> None:
        self._workbench.is_user_dragging = is_user_dragging()
        self._scene.read_view()
        command(*arguments)
        self._scene.draw()

    def _tick(self) -> None:
        if self._pace.takes_tick():
            self._poll()

    def _poll(self) -> None:
        self._change(self._workbench.poll)
        if self._pace.takes_form():
            self._draw_form()
        self._scene.previews.draw()
        if (interval := self._pace.tick_ms) != self._timer.interval():
            self._timer.setInterval(interval)


def _dropped(event: QDropEvent) -> list[Path]:
    return [Path(url.toLocalFile()) for url in event.mimeData().urls() if url.isLocalFile()]
