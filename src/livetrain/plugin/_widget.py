"""The dock."""

import os
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from qtpy.QtCore import QEvent, QObject, QSize, Qt, QTimer
from qtpy.QtGui import QCloseEvent
from qtpy.QtWidgets import QFileDialog, QScrollArea, QSizePolicy, QVBoxLayout, QWidget

from livetrain._control import BadInput, Finding, Severity, when_gone
from livetrain.plugin._display import offer_rectangle
from livetrain.plugin._following import Followed
from livetrain.plugin._form import Form
from livetrain.plugin._launch import Launch
from livetrain.plugin._layers import Pair
from livetrain.plugin._reopening import describe
from livetrain.plugin._session import Session
from livetrain.plugin._stage import Stage
from livetrain.plugin._starting import runs_folder
from livetrain.plugin._using import UseMenu
from livetrain.qt import TrainingPanel

if TYPE_CHECKING:
    from livetrain import TrainingWorker

_POLL_MS = 50
_PAUSE_KEY = "F8"


class LiveTraining(QWidget):
    """The "Live training" dock: trains the built-in recipe on Image and Labels layers.

    It owns its worker, and stops it when the dock or the viewer is closed. Its methods are
    for the GUI thread, and never block.
    """

    def __init__(self, napari_viewer: Any, parent: QWidget | None = None) -> None:
        super().__init__(parent)
        self._viewer = napari_viewer
        self._shown_run: object = None
        self._session = session = Session()
        self._stage = stage = Stage(napari_viewer, session)
        when_gone(self, partial(_shut_down, stage, session))  # `viewer.close()` sends no event
        self._timer = QTimer(self)
        self._timer.setInterval(_POLL_MS)
        self._timer.timeout.connect(self._poll)

        self._form = form = Form(napari_viewer)
        self._panel = panel = TrainingPanel(
            pause_key=_PAUSE_KEY,
            on_rewind=lambda _: session.rewind(form.settings.device.currentData()),
        )
        self._use = UseMenu(napari_viewer, form, session, stage)
        self._lay_out()

        form.new.clicked.connect(self._add_labels)
        form.open.clicked.connect(self._choose_run)
        form.train.clicked.connect(self.train)
        form.go_on.clicked.connect(self._go_on)
        form.changed.connect(self._update_form)
        form.settings.rateChosen.connect(self._set_rate)
        form.preview.now.clicked.connect(self._demand_preview)
        form.preview.region.currentIndexChanged.connect(self._choose_region)
        panel.findingReported.connect(self._reveal)
        panel.epochChosen.connect(session.look_back)
        self._update_form()

    @property
    def worker(self) -> "TrainingWorker | None":
        """The current or last run's worker. It appears a moment after Train is pressed."""
        return self._session.launch.worker if self._session.launch else None

    @property
    def run_dir(self) -> Path | None:
        """The folder of the current or last run."""
        return self._session.current.folder if self._session.current else None

    def train(self) -> None:
        """Do what the Train button does."""
        if self._session.is_busy:
            return
        settings = self._form.read_settings()
        try:
            pairs = [] if settings.folders else self._form.pairs()
            layers = [pair.now() for pair in pairs]
            if any(len(pair.source.shape) < settings.ndim for pair in pairs):
                raise BadInput("3D needs a stack of slices. Choose 2D under Settings > Stacks.")
        except BadInput as error:
            self._form.messages.tell(error)
        else:
            self._get_ready(pairs)
            self._session.train(settings, layers, [describe(pair) for pair in pairs])
        self._update_form()

    def open_run(self, run_dir: str | os.PathLike[str]) -> None:
        """Bring back a run with its layers, curves, findings and model, paused.

        A run that another process is writing, or that is not of the recipe, is followed read-only.
        """
        if self._session.is_busy:
            self._form.messages.tell("Stop the current run before you open another.")
        else:
            self._get_ready([])
            self._session.reopen(Path(run_dir), self._form.settings.device.currentData())
        self._update_form()

    def sizeHint(self) -> QSize:
        return QSize(340, 700)

    def event(self, event: QEvent) -> bool:
        # A docked widget gets no closeEvent. The dock's X only takes its parent away.
        if event.type() == QEvent.Type.ParentChange:
            if self.parent() is None:
                self._timer.stop()
                _shut_down(self._stage, self._session)
            else:
                self.parent().installEventFilter(self)
        return super().event(event)

    def eventFilter(self, watched: QObject, event: QEvent) -> bool:
        if event.type() == QEvent.Type.Close and watched is self.parent():
            # napari's button for hiding a dock closes it too, and that should not end the run.
            eye = getattr(watched.titleBarWidget(), "hide_button", None)
            if not (eye and eye.underMouse()):
                self._session.stop()
        return False

    def closeEvent(self, event: QCloseEvent) -> None:
        self._session.stop()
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

    def _add_labels(self) -> None:
        try:
            source = self._stage.source(self._form)
        except BadInput as error:
            self._form.messages.tell(error)
            self._update_form()
            return
        data, name = np.zeros(source.shape, np.uint8), f"{source.layer.name} strokes"
        layer = self._viewer.add_labels(data, name=name, opacity=1.0, **source.geometry)
        layer.mode, layer.brush_size = "paint", 5
        self._form.labels.pick(layer)

    def _choose_run(self) -> None:
        if folder := QFileDialog.getExistingDirectory(self, "Open a run", str(runs_folder())):
            self.open_run(folder)

    def _go_on(self) -> None:
        settings = self._form.read_settings()
        self._get_ready([])
        self._session.go_on(settings.epochs, settings.device)
        self._update_form()

    def _set_rate(self, rate: float) -> None:
        if self.worker:
            self.worker.set_learning_rate(rate)

    def _demand_preview(self) -> None:
        if self._stage.display:
            self._stage.display.demand()

    def _choose_region(self) -> None:
        with suppress(BadInput):  # there is no image yet
            if self._form.preview.region.currentData() == "rectangle":
                offer_rectangle(self._viewer, self._stage.source(self._form))

    def _get_ready(self, pairs: list[Pair]) -> None:
        self._poll()  # a run may have come and gone since the last tick
        self._stage.flush()
        self._stage.next_pairs = pairs
        self._form.messages.forget()
        self._timer.start()

    def _poll(self) -> None:
        session, stage = self._session, self._stage
        run = session.current  # before the news that it brings
        self._use.poll()
        for news in session.take_news():
            self._form.messages.tell(news)
        if run and not (stage.display and stage.display.run is run):
            stage.show(run, self._form)
            if isinstance(run, Launch):
                self._panel.set_worker(run.worker)
        if isinstance(run, Followed):
            session.refresh()
            if self._shown_run is not run.run:
                self._shown_run = run.run
                self._panel.show_run(run.run)
        elif run:
            self._form.settings.show_rate(run.worker.task.optimizers["0"].param_groups[0]["lr"])
        stage.poll()
        self._update_form()

    def _update_form(self) -> None:
        session, stage = self._session, self._stage
        self._form.messages.update_with(stage.status(self._form), stage.problems)
        self._form.update_for(
            busy=session.is_busy,
            folder=self.run_dir,
            has_model=bool(stage.display and stage.display.latest()),
            job=session.job.fraction if session.job else None,
        )


def _shut_down(stage: Stage, session: Session) -> None:
    stage.clear()
    session.stop()
    session.cancel_job()
