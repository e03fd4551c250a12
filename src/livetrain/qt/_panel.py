"""The panel: a worker's state, buttons, curves and findings."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from qtpy.QtCore import Qt, QTimer, Signal
from qtpy.QtWidgets import (
    QFileDialog,
    QHBoxLayout,
    QLabel,
    QProgressBar,
    QPushButton,
    QVBoxLayout,
    QWidget,
)

from livetrain._control import EpochResult, Finding, SerialExecutor, State, Status
from livetrain.qt._curves import Curves
from livetrain.qt._findings import FindingsView
from livetrain.qt._inbox import Event, Inbox
from livetrain.qt._lifetime import when_gone
from livetrain.qt._past import PastBar
from livetrain.qt._saving import write_picture, write_table
from livetrain.qt._shown import Shown

if TYPE_CHECKING:
    from livetrain import Run, TrainingWorker

_TICK_MS = 50
# Any repaint recomposes a window that holds an OpenGL canvas. In software that takes tens of
# milliseconds from training, so with no event to show the panel redraws only this often.
_TICKS_PER_REDRAW = 10
_PROGRESS_STEPS = 1000


class TrainingPanel(QWidget):
    """Shows a worker and lets the user pause, resume, rewind and stop it. It does not own it.

    Use it on the GUI thread only. Nothing here blocks, and the signals arrive on that thread.

    Attributes
    ----------
    statusChanged : Signal(Status)
    epochFinished : Signal(EpochResult)
    findingReported : Signal(Finding)
    finished : Signal(Status)
        Once for each worker, even if it had finished before the panel got it.
    epochChosen : Signal(int or None)
        The kept epoch that the user has clicked on the curve, or None when that ends.
    """

    statusChanged = Signal(object)
    epochFinished = Signal(object)
    findingReported = Signal(object)
    finished = Signal(object)
    epochChosen = Signal(object)

    def __init__(
        self, worker: "TrainingWorker | None" = None, parent: QWidget | None = None
    ) -> None:
        super().__init__(parent)
        self._worker: TrainingWorker | None = None
        self._run: Run | None = None
        self._shown = Shown()
        self._chosen: int | None = None
        self._rewinder: Callable[[], None] | None = None
        self._announced_finish = False
        self._ticks = 0
        self._executor = SerialExecutor("livetrain-panel", drops_at_exit=False)
        self._inbox = Inbox()
        when_gone(self, self._inbox.close)
        self._timer = QTimer(self)
        self._timer.setInterval(_TICK_MS)
        self._timer.timeout.connect(self._tick)

        self._pause = _button("Pause", "Pause at the end of this epoch", self._request_pause)
        self._resume = _button("Resume", "Go on training", self._request_resume)
        self._stop = _button("Stop", "End the run after this step", self._request_stop)
        self._headline, self._problem = _label(), _label()
        self._problem.setStyleSheet("color: #E5484D")
        self._progress = QProgressBar()
        self._progress.setRange(0, _PROGRESS_STEPS)
        self._progress.setTextVisible(False)
        self._progress.setMaximumHeight(8)
        self._curves, self._past, self._findings = Curves(), PastBar(), FindingsView()
        self._curves.stepClicked.connect(self._choose_near)
        self._curves.save.clicked.connect(self._save_curves)
        self._past.rewind.clicked.connect(self._request_rewind)
        self._past.dismiss.clicked.connect(self._dismiss)

        buttons = QHBoxLayout()
        for button in (self._pause, self._resume, self._stop):
            buttons.addWidget(button)
        layout = QVBoxLayout(self)
        layout.addLayout(buttons)
        for widget in (self._headline, self._progress, self._curves, self._past, self._problem):
            layout.addWidget(widget, stretch=widget is self._curves)
        layout.addWidget(self._findings)
        self.set_worker(worker)

    @property
    def worker(self) -> "TrainingWorker | None":
        """The worker on show."""
        return self._worker

    def set_worker(self, worker: "TrainingWorker | None") -> None:
        """Show another worker, with all that it has logged so far, or none."""
        self._worker, self._run = worker, None
        self._announced_finish = False
        self._inbox.listen_to(worker.events if worker else None)
        self._dismiss()
        self._curves.clear()
        self._findings.clear()
        if worker is None:
            self._timer.stop()
        else:
            self._timer.start()
            if worker.status.state is State.FINISHED:
                self._inbox.put(worker.status)
        self._refresh()

    def show_run(self, run: "Run") -> None:
        """Show a result of `load_run`, read-only. A later read of the same folder adds to it."""
        if run is not self._run:
            if self._run is None or self._run.path != run.path:
                self.set_worker(None)
            self._run = run
            self._timer.start()
            self._refresh()

    # For the dock

    def _rewind_with(self, rewinder: Callable[[], None]) -> None:
        self._rewinder = rewinder

    def _name_pause_key(self, key: str) -> None:
        for button in (self._pause, self._resume):
            button.setToolTip(f"{button.toolTip()} ({key})")

    def _toggle_pause(self) -> None:
        (self._pause if self._pause.isEnabled() else self._resume).click()

    # Commands

    def _request_pause(self) -> None:
        if self._worker:
            self._worker.request_pause()
            self._refresh()

    def _request_resume(self) -> None:
        if self._worker:
            self._worker.resume()
            self._refresh()

    def _request_stop(self) -> None:
        if self._worker:
            self._worker.stop()
            self._refresh()

    def _request_rewind(self) -> None:
        if self._rewinder:
            self._rewinder()
        elif self._worker and self._chosen is not None:
            self._later(partial(self._worker.rewind, self._chosen))
        self._dismiss()

    def _choose_near(self, step: float) -> None:
        if kept := self._shown.kept:
            self._chosen = epoch = min(kept, key=lambda epoch: abs(kept[epoch] - step))
            self._curves.marks.choose(kept[epoch])
            self._past.offer(epoch, can_rewind=self._worker is not None)
            self.epochChosen.emit(epoch)

    def _dismiss(self) -> None:
        self._problem.hide()
        if self._chosen is not None:
            self._chosen = None
            self._curves.marks.choose(None)
            self._past.hide()
            self.epochChosen.emit(None)

    def _save_curves(self) -> None:
        kinds = "Table (*.csv);;Picture (*.png)"
        name, kind = QFileDialog.getSaveFileName(self, "Save the curves", "curves", kinds)
        if not name:
            return
        path = Path(name if Path(name).suffix else name + kind[-5:-1])
        try:
            if path.suffix.lower() == ".png":
                write_picture(self._curves.view, path)
            else:
                self._later(partial(write_table, self._shown.history, path))
        except OSError as error:
            self._inbox.put(OSError(f"Cannot write {path}: {error}."))

    def _later(self, call: Callable[[], None]) -> None:
        self._executor.post(partial(self._inbox.put_failure_of, call))

    # Keeping up

    def _tick(self) -> None:
        worker, events = self._worker, self._inbox.take()
        self._ticks += 1
        # After taking the events, so that no change of state is ahead of the display.
        news = any(not isinstance(event, EpochResult) for event in events)
        # The worker itself is asked too, because a slow listener holds its events back.
        moved = worker is not None and worker.status.state is not self._shown.state
        if news or moved or self._ticks >= _TICKS_PER_REDRAW:
            self._refresh()
        for event in events:
            if self._worker is worker:  # a slot may have set the next worker
                self._announce(event)

    def _announce(self, event: Event) -> None:
        if isinstance(event, EpochResult):
            self.epochFinished.emit(event)
        elif isinstance(event, Finding):
            self.findingReported.emit(event)
        elif not isinstance(event, Status):
            self._problem.setText(str(event))
            self._problem.show()
        elif not self._announced_finish:
            self._announced_finish = event.state is State.FINISHED
            self.statusChanged.emit(event)
            if event.state is State.FINISHED:
                self.finished.emit(event)

    def _refresh(self) -> None:
        worker, run = self._worker, self._run
        shown = Shown.of_worker(worker) if worker else Shown.of_run(run) if run else Shown()
        self._shown, state = shown, shown.state
        self._pause.setEnabled(state is State.RUNNING)
        self._resume.setEnabled(state in (State.PAUSING, State.PAUSED))
        self._stop.setEnabled(state in (State.RUNNING, State.PAUSING, State.PAUSED))
        self._curves.save.setEnabled(bool(shown.history))
        self._headline.setText(shown.headline)
        self._progress.setValue(round(_PROGRESS_STEPS * shown.fraction))
        self._findings.read(shown.findings)
        is_behind = self._curves.read(shown.history, shown.kept, shown.findings)
        self._ticks = _TICKS_PER_REDRAW * is_behind


def _button(text: str, tooltip: str, slot: Callable[[], None]) -> QPushButton:
    button = QPushButton(text)
    button.setToolTip(tooltip)
    button.clicked.connect(slot)
    return button


def _label() -> QLabel:
    label = QLabel()
    label.setTextFormat(Qt.TextFormat.PlainText)
    label.setWordWrap(True)
    label.setMinimumWidth(1)
    return label
