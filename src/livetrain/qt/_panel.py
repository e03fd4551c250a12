"""The panel: a worker's state, buttons, curves and findings."""

from typing import TYPE_CHECKING

from qtpy.QtCore import Qt, QTimer, Signal
from qtpy.QtWidgets import QHBoxLayout, QLabel, QProgressBar, QPushButton, QVBoxLayout, QWidget

from livetrain._control import EpochResult, Finding, Outcome, State, Status
from livetrain.qt._curves import Curves
from livetrain.qt._findings import FindingsView
from livetrain.qt._inbox import Inbox

if TYPE_CHECKING:
    from livetrain import TrainingWorker

_TICK_MS = 50
# Any repaint recomposes a window that holds an OpenGL canvas. In software that takes tens of
# milliseconds from training, so with no event to show the panel redraws only this often.
_TICKS_PER_REDRAW = 10
_PROGRESS_STEPS = 1000
_HEADLINES = {
    State.IDLE: "Idle",
    State.RUNNING: "Running",
    State.PAUSING: "Pausing at the end of the epoch",
    State.PAUSED: "Paused",
    State.STOPPING: "Stopping",
    Outcome.COMPLETED: "Finished",
    Outcome.STOPPED: "Stopped",
    Outcome.FAILED: "Failed",
}


class TrainingPanel(QWidget):
    """Shows a worker and lets the user pause, resume and stop it. It does not own the worker.

    Use it on the GUI thread only. Nothing here blocks, and the signals arrive on that thread.

    Attributes
    ----------
    statusChanged : Signal(Status)
    epochFinished : Signal(EpochResult)
    findingReported : Signal(Finding)
    finished : Signal(Status)
        Once for each worker, even if it had finished before the panel got it.
    """

    statusChanged = Signal(object)
    epochFinished = Signal(object)
    findingReported = Signal(object)
    finished = Signal(object)

    def __init__(
        self, worker: "TrainingWorker | None" = None, parent: QWidget | None = None
    ) -> None:
        super().__init__(parent)
        self._worker: TrainingWorker | None = None
        self._announced_finish = False
        self._shown_state: State | None = None
        self._ticks = 0
        self._inbox = inbox = Inbox()
        self.destroyed.connect(lambda: inbox.listen_to(None))
        self._timer = QTimer(self)
        self._timer.setInterval(_TICK_MS)
        self._timer.timeout.connect(self._tick)

        self._pause = _button("Pause", "Pause at the end of this epoch")
        self._resume = _button("Resume", "Go on training")
        self._stop = _button("Stop", "End the run after this step")
        self._pause.clicked.connect(self._request_pause)
        self._resume.clicked.connect(self._request_resume)
        self._stop.clicked.connect(self._request_stop)
        self._headline = QLabel()
        self._headline.setTextFormat(Qt.TextFormat.PlainText)
        self._headline.setWordWrap(True)
        self._progress = QProgressBar()
        self._progress.setRange(0, _PROGRESS_STEPS)
        self._progress.setTextVisible(False)
        self._progress.setMaximumHeight(8)
        self._curves = Curves()
        self._findings = FindingsView()

        buttons = QHBoxLayout()
        for button in (self._pause, self._resume, self._stop):
            buttons.addWidget(button)
        layout = QVBoxLayout(self)
        layout.addLayout(buttons)
        layout.addWidget(self._headline)
        layout.addWidget(self._progress)
        layout.addWidget(self._curves, stretch=1)
        layout.addWidget(self._findings)
        self.set_worker(worker)

    @property
    def worker(self) -> "TrainingWorker | None":
        """The worker on show."""
        return self._worker

    def set_worker(self, worker: "TrainingWorker | None") -> None:
        """Show another worker, with all that it has logged so far, or none."""
        self._worker = worker
        self._announced_finish = False
        self._inbox.listen_to(worker.events if worker else None)
        self._curves.clear()
        self._findings.clear()
        if worker is None:
            self._timer.stop()
        else:
            self._timer.start()
            if worker.status.state is State.FINISHED:
                self._inbox.put(worker.status)
        self._refresh()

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

    def _tick(self) -> None:
        worker, events = self._worker, self._inbox.take()
        self._ticks += 1
        # After taking the events, so that no change of state is ahead of the display.
        news = any(not isinstance(event, EpochResult) for event in events)
        if news or self._ticks >= _TICKS_PER_REDRAW or self._state_changed():
            self._refresh()
        for event in events:
            if self._worker is worker:  # a slot may have set the next worker
                self._announce(event)

    def _announce(self, event: Status | EpochResult | Finding) -> None:
        if isinstance(event, EpochResult):
            self.epochFinished.emit(event)
        elif isinstance(event, Finding):
            self.findingReported.emit(event)
        elif not self._announced_finish:
            self._announced_finish = event.state is State.FINISHED
            self.statusChanged.emit(event)
            if event.state is State.FINISHED:
                self.finished.emit(event)

    def _state_changed(self) -> bool:
        """Ask the worker itself, because a slow listener holds its events back."""
        return self._worker is not None and self._worker.status.state is not self._shown_state

    def _refresh(self) -> None:
        worker, self._ticks = self._worker, 0
        status = worker.status if worker else None
        state = self._shown_state = status.state if status else None
        self._pause.setEnabled(state is State.RUNNING)
        self._resume.setEnabled(state in (State.PAUSING, State.PAUSED))
        self._stop.setEnabled(state in (State.RUNNING, State.PAUSING, State.PAUSED))
        if worker is None or status is None:
            self._headline.setText("Not training")
            self._progress.setValue(0)
            return
        total = f" of {worker.epochs}" if worker.epochs is not None else ""
        headline = _HEADLINES[status.outcome or status.state]
        self._headline.setText(f"{headline} · epoch {status.epoch}{total} · step {status.step}")
        self._progress.setValue(round(_PROGRESS_STEPS * _fraction_done(worker, status)))
        findings = worker.findings
        self._curves.read(worker.history)
        self._curves.mark(findings)
        self._findings.read(findings)


def _button(text: str, tooltip: str) -> QPushButton:
    button = QPushButton(text)
    button.setToolTip(tooltip)
    return button


def _fraction_done(worker: "TrainingWorker", status: Status) -> float:
    """Return how much of the run is done; or of the epoch, if the run has no end."""
    length = worker.task._steps_per_epoch
    of_epoch = min(1.0, max(0.0, status.step / length - status.epoch)) if length else 0.0
    return min(1.0, (status.epoch + of_epoch) / worker.epochs) if worker.epochs else of_epoch
