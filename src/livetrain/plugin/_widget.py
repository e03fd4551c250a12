"""The dock."""

import logging
import os
import time
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from qtpy.QtCore import QEvent, QObject, QSize, Qt, QTimer
from qtpy.QtGui import QCloseEvent, QKeySequence
from qtpy.QtWidgets import QFileDialog, QScrollArea, QShortcut, QSizePolicy, QVBoxLayout, QWidget

from livetrain._control import BadInput, Finding, LivetrainError, Severity
from livetrain.plugin._display import Display, offer_rectangle
from livetrain.plugin._following import Followed
from livetrain.plugin._form import Form
from livetrain.plugin._launches import Launch, runs_folder
from livetrain.plugin._layers import Pair, Source
from livetrain.plugin._painting import PaintWatcher
from livetrain.plugin._reopening import SavedPair, describe
from livetrain.plugin._session import Session
from livetrain.plugin._using import UseMenu
from livetrain.qt import TrainingPanel
from livetrain.qt._lifetime import when_gone

if TYPE_CHECKING:
    from livetrain import TrainingWorker

_logger = logging.getLogger("livetrain")

_POLL_MS = 50
_NEWS_SECONDS = 10
_PAUSE_KEY = "F8"


class LiveTraining(QWidget):
    """The "Live training" dock: trains the built-in recipe on Image and Labels layers.

    It owns its worker, and stops it when the dock or the viewer is closed. Its methods are
    for the GUI thread, and never block.
    """

    def __init__(self, napari_viewer: Any, parent: QWidget | None = None) -> None:
        super().__init__(parent)
        self._viewer = napari_viewer
        self._session = session = Session()
        self._ties = ties = ExitStack()  # between the run on show and its layers
        self._next_pairs: list[Pair] = []
        self._display: Display | None = None
        self._watcher: PaintWatcher | None = None
        self._news, self._news_until = "", 0.0
        self._rate: float | None = None
        self._timer = QTimer(self)
        self._timer.setInterval(_POLL_MS)
        self._timer.timeout.connect(self._poll)

        self._form = form = Form(napari_viewer)
        self._panel = panel = TrainingPanel()
        self._use = UseMenu(napari_viewer, form, session, self._source)
        when_gone(self, partial(_shut_down, ties, session))  # `viewer.close()` sends no event
        self._lay_out()

        form.new.clicked.connect(self._add_labels)
        form.open.clicked.connect(self._choose_run)
        form.train.clicked.connect(self.train)
        form.go_on.clicked.connect(self._go_on)
        form.settings.rateChosen.connect(self._set_rate)
        form.preview.now.clicked.connect(self._demand_preview)
        form.preview.region.currentIndexChanged.connect(self._choose_region)
        for changed in (
            form.image.changed,
            form.labels.changed,
            form.settings.images.line.textChanged,
        ):
            changed.connect(self._update_form)
        for box in (form.kind, form.settings.sparse):
            box.currentIndexChanged.connect(self._update_form)
        panel.findingReported.connect(self._reveal)
        panel.epochChosen.connect(session.look_back)
        panel._rewind_with(lambda: session.rewind(form.settings.device.currentData()))
        QShortcut(QKeySequence(_PAUSE_KEY), self).activated.connect(panel._toggle_pause)
        panel._name_pause_key(_PAUSE_KEY)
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
            self._complain(error)
            return
        self._get_ready(pairs)
        self._session.train(settings, layers, [describe(pair) for pair in pairs])
        self._update_form()

    def open_run(self, run_dir: str | os.PathLike[str]) -> None:
        """Bring back a run with its layers, curves, findings and model, paused.

        A run that another process is writing, or that is not of the recipe, is followed read-only.
        """
        if self._session.is_busy:
            self._form.complain("Stop the current run before you open another.")
            return
        self._get_ready([])
        self._session.reopen(Path(run_dir), self._form.settings.device.currentData())
        self._update_form()

    def sizeHint(self) -> QSize:
        return QSize(340, 700)

    def event(self, event: QEvent) -> bool:
        # A docked widget gets no closeEvent. The dock's X only takes its parent away.
        if event.type() == QEvent.Type.ParentChange:
            if self.parent() is None:
                self._close()
            else:
                self.parent().installEventFilter(self)
        return super().event(event)

    def eventFilter(self, watched: QObject, event: QEvent) -> bool:
        if event.type() == QEvent.Type.Close and watched is self.parent():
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

    def _source(self) -> Source:
        """Return the picked image, with the channels that it has in the run if it is in that."""
        pairs = self._display.pairs if self._display else []
        trained = (pair.source for pair in pairs if pair.source.layer is self._form.image.layer)
        return next(trained, None) or self._form.source()

    def _add_labels(self) -> None:
        try:
            source = self._form.source()
        except BadInput as error:
            self._complain(error)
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
        self._get_ready(self._next_pairs)
        self._session.go_on(settings.epochs, settings.device)
        self._update_form()

    def _set_rate(self, rate: float) -> None:
        if self.worker:
            self.worker.set_learning_rate(rate)

    def _demand_preview(self) -> None:
        with suppress(BadInput):  # the next poll says so
            if self._display:
                self._display.demand()

    def _choose_region(self) -> None:
        with suppress(BadInput):  # there is no image yet
            if self._form.preview.region.currentData() == "rectangle":
                offer_rectangle(self._viewer, self._source())

    def _get_ready(self, pairs: list[Pair]) -> None:
        self._poll()  # a run may have come and gone since the last tick
        if self._watcher:
            self._watcher.flush()
        self._next_pairs, self._news_until = pairs, 0.0
        self._form.complain("")
        self._timer.start()

    def _poll(self) -> None:
        session, current = self._session, self._session.current  # before the news that it brings
        self._use.poll()
        for news in session.take_news():
            self._tell(news)
        if current and not (self._display and self._display.run is current):
            self._show(current)
        if isinstance(current, Followed):
            session.refresh()
            self._panel.show_run(current.run)
        elif (
            current
            and (rate := current.worker.task.optimizers["0"].param_groups[0]["lr"]) != self._rate
        ):
            self._rate = rate
            self._form.settings.show_rate(rate)
        if self._watcher:
            self._watcher.poll()
        try:
            if self._display:
                self._display.poll(session.past)
        except Exception as failure:
            self._complain(failure, "The preview failed. ")
        self._update_form()

    def _show(self, run: Launch | Followed) -> None:
        shown = self._display
        brings_strokes = any(isinstance(saved, SavedPair) for saved in run.layers)
        self._untie()
        if shown and shown.run.folder == run.folder and shown.pairs and not brings_strokes:
            pairs = list(shown.pairs)  # it has been continued
        elif run.layers:
            self._form.pick(pairs := [saved.add_to(self._viewer) for saved in run.layers])
        elif not (pairs := self._next_pairs) and self._form.image.layer is not None:
            pairs = [Pair(self._form.source(), None)]
        self._next_pairs = pairs
        self._display = Display(self._viewer, run, pairs, self._form.preview)
        self._ties.callback(self._display.close)
        if isinstance(run, Launch):
            self._panel.set_worker(run.worker)
            if run.strokes:
                self._watcher = PaintWatcher(self._session, run, pairs)
                self._ties.callback(self._watcher.close)

    def _update_form(self) -> None:
        session, display, job = self._session, self._display, self._session.job
        if display is None or session.is_starting:
            lines = ["Getting ready…" if session.is_starting else self._form.guidance]
        else:
            lines = [display.run.reason] if isinstance(display.run, Followed) else []
            lines += [display.describe()] if display.run.recipe else []
        self._form.say(
            " ".join([*lines, self._news] if time.monotonic() < self._news_until else lines)
        )
        self._form.update_for(
            busy=session.is_busy,
            folder=self.run_dir,
            has_model=bool(display and display.latest()),
            job=job.fraction if job else None,
        )

    def _tell(self, news: Exception | str) -> None:
        if isinstance(news, Exception):
            self._complain(news)
        elif not news:
            self._form.complain("")
        else:
            earlier = (
                f"{self._news} "
                if time.monotonic() < self._news_until - _NEWS_SECONDS + 0.1
                else ""
            )
            self._news, self._news_until = earlier + news, time.monotonic() + _NEWS_SECONDS

    def _complain(self, error: Exception, prefix: str = "") -> None:
        text = str(error)
        if not isinstance(error, LivetrainError):
            _logger.error("The dock met an error", exc_info=error)
            text = f"{type(error).__name__}: {error}"
        self._form.complain(prefix + text)

    def _untie(self) -> None:
        self._ties.close()
        self._display = self._watcher = None

    def _close(self) -> None:
        self._timer.stop()
        self._untie()
        _shut_down(self._ties, self._session)


def _shut_down(ties: ExitStack, session: Session) -> None:
    ties.close()
    session.stop()
    session.cancel_job()
