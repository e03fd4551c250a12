"""The panel: a worker's state, buttons, curves and findings."""

from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from qtpy.QtCore import Qt, QTimer, Signal
from qtpy.QtGui import QKeySequence
from qtpy.QtWidgets import (
    QFileDialog,
    QHBoxLayout,
    QLabel,
    QProgressBar,
    QPushButton,
    QShortcut,
    QVBoxLayout,
    QWidget,
)

from livetrain._control import (
    EpochResult,
    Finding,
    RunHandle,
    SerialExecutor,
    State,
    Status,
    when_gone,
)
from livetrain._handles import LocalRun, RemoteRun, steps_into_epoch
from livetrain.qt._curves import Curves
from livetrain.qt._event_queue import Event, EventQueue
from livetrain.qt._findings import FindingsView
from livetrain.qt._pause_offer import PauseOffer
from livetrain.qt._rewind_bar import RewindBar
from livetrain.qt._saving import write_picture, write_table
from livetrain.qt._status import fraction_done, headline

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

    Parameters
    ----------
    pause_key : str, optional
        A key that pauses and resumes, such as "F8".
    on_rewind : callable, optional
        Called with the chosen epoch when the user presses Rewind, in place of ``worker.rewind``.
    compact : bool
        Leave out the buttons, for a program that has its own, and fold the curves' controls away.

    Attributes
    ----------
    statusChanged : Signal(Status)
    epochFinished : Signal(EpochResult)
    findingReported : Signal(Finding)
    finished : Signal(Status)
        Once for each worker, even if it had finished before the panel got it.
    epochChosen : Signal(int or None)
        The earlier epoch that the user has clicked on the curve, or None when that ends.
    """

    statusChanged = Signal(object)
    epochFinished = Signal(object)
    findingReported = Signal(object)
    finished = Signal(object)
    epochChosen = Signal(object)

    def __init__(
        self,
        worker: "TrainingWorker | None" = None,
        parent: QWidget | None = None,
        *,
        pause_key: str | None = None,
        on_rewind: Callable[[int], object] | None = None,
        compact: bool = False,
    ) -> None:
        super().__init__(parent)
        self._run: RunHandle | None = None
        self._shown_state: State | None = None
        self._chosen: int | None = None
        self._on_rewind = on_rewind
        self._announced_finish = False
        self._ticks = 0
        self._executor = SerialExecutor("livetrain-panel", drops_at_exit=False)
        self._queue = EventQueue()
        when_gone(self, self._queue.close)
        self._timer = QTimer(self)
        self._timer.setInterval(_TICK_MS)
        self._timer.timeout.connect(self._tick)

        key = f" ({pause_key})" if pause_key else ""
        self._pause = _button("Pause", f"Pause at the end of this epoch{key}", self._request_pause)
        self._resume = _button("Resume", f"Continue training{key}", self._request_resume)
        self._stop = _button("Stop", "End the run after this step", self._request_stop)
        if pause_key:
            QShortcut(QKeySequence(pause_key), self).activated.connect(self._toggle_pause)
        self._headline, self._problem = _label(), _label()
        self._problem.setStyleSheet("color: #E5484D")
        self._progress = QProgressBar()
        self._progress.setRange(0, _PROGRESS_STEPS)
        self._progress.setTextVisible(False)
        self._progress.setMaximumHeight(8)
        self._curves, self._rewind_bar = Curves(compact=compact), RewindBar()
        self._findings = FindingsView()
        self._offer = PauseOffer()
        self._offer.button.clicked.connect(self._request_pause_at_step)
        self._curves.search.textChanged.connect(self._refresh)
        self._curves.stepClicked.connect(self._choose_near)
        self._curves.save.clicked.connect(self._save_curves)
        self._rewind_bar.rewind.clicked.connect(self._request_rewind)
        self._rewind_bar.dismiss.clicked.connect(self._dismiss)

        buttons = QHBoxLayout()
        for button in () if compact else (self._pause, self._resume, self._stop):
            buttons.addWidget(button)
        layout = QVBoxLayout(self)
        layout.addLayout(buttons)
        if compact:
            layout.setContentsMargins(0, 0, 0, 0)
            layout.setSpacing(2)
            self._progress.hide()
        top = self._headline, self._offer, self._progress, self._curves
        rest = self._rewind_bar, self._problem, self._findings
        for widget in (*top[:-1], *rest, top[-1]) if compact else (*top, *rest):
            layout.addWidget(widget, stretch=widget is self._curves)
        self.set_worker(worker)

    @property
    def worker(self) -> "TrainingWorker | None":
        """The worker that is shown."""
        return getattr(self._run, "worker", None)

    def set_worker(self, worker: "TrainingWorker | RunHandle | None") -> None:
        """Show another worker, with all that it has logged so far, or none."""
        run: Any = worker
        self._run = run = run if run is None or hasattr(run, "is_read_only") else LocalRun(run)
        self._announced_finish = False
        self._queue.listen_to(run and run.events)
        self._dismiss()
        self._offer.reset()
        self._curves.clear()
        self._findings.clear()
        self._timer.start() if run else self._timer.stop()
        if run and run.status.outcome:
            self._queue.put(run.status)
        self._refresh()

    def show_run(self, run: "Run") -> None:
        """Show a result of `load_run`, read-only. A later read of the same folder adds to it."""
        if self._run and self._run.is_read_only and self._run.folder == run.path:
            self._run = RemoteRun(run)
            self._refresh()
        else:
            self.set_worker(RemoteRun(run))

    # Commands

    def _request_pause(self) -> None:
        self._command(lambda run: run.request_pause())

    def _request_pause_at_step(self) -> None:
        if self._run and self._run.status.state is State.PAUSING:
            self._offer.is_accepted = True
            self._command(lambda run: run.request_pause(at="step"))

    def _request_resume(self) -> None:
        self._command(lambda run: run.resume())

    def _request_stop(self) -> None:
        self._command(lambda run: run.stop())

    def _toggle_pause(self) -> None:
        (self._pause if self._pause.isEnabled() else self._resume).click()

    def _request_rewind(self) -> None:
        if (epoch := self._chosen) is not None:
            self._on_rewind(epoch) if self._on_rewind else self._command(lambda r: r.rewind(epoch))
        self._dismiss()

    def _command(self, command: Callable[[RunHandle], Future[None]]) -> None:
        if self._run:
            self._queue.put_failure_of(command(self._run))
            self._refresh()

    def _choose_near(self, step: float) -> None:
        if self._run and (steps := self._run.checkpoint_steps):
            self._chosen = epoch = min(steps, key=lambda epoch: abs(steps[epoch] - step))
            self._curves.marks.choose(steps[epoch])
            self._rewind_bar.offer(epoch, can_rewind=not self._run.is_read_only)
            self.epochChosen.emit(epoch)

    def _dismiss(self) -> None:
        self._problem.hide()
        if self._chosen is not None:
            self._chosen = None
            self._curves.marks.choose(None)
            self._rewind_bar.hide()
            self.epochChosen.emit(None)

    def _save_curves(self) -> None:
        kinds = "Table (*.csv);;Picture (*.png)"
        name, kind = QFileDialog.getSaveFileName(self, "Save the curves", "curves", kinds)
        if not (name and self._run):
            return
        path = Path(name if Path(name).suffix else name + kind[-5:-1])
        try:
            if path.suffix.lower() == ".png":
                write_picture(self._curves.view, path)
            else:
                saving = self._executor.submit(partial(write_table, self._run.history, path))
                self._queue.put_failure_of(saving)
        except OSError as error:
            self._queue.put(OSError(f"Cannot write {path}: {error}."))

    # Keeping up

    def _tick(self) -> None:
        run, events = self._run, self._queue.take()
        self._ticks += 1
        # After taking the events, so that no change of state is ahead of the display.
        news = any(not isinstance(event, EpochResult) for event in events)
        # The run itself is asked too, because a slow listener holds its events back.
        moved = run is not None and run.status.state is not self._shown_state
        if news or moved or self._ticks >= _TICKS_PER_REDRAW:
            self._refresh()
        for event in events:
            if self._run is run:  # a slot may have set the next worker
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
        run = self._run
        status = run.status if run else None
        self._shown_state = status.state if status else None
        state = self._shown_state if run and not run.is_read_only else None
        self._pause.setEnabled(state is State.RUNNING)
        self._resume.setEnabled(state in (State.PAUSING, State.PAUSED))
        self._stop.setEnabled(state in (State.RUNNING, State.PAUSING, State.PAUSED))
        self._curves.save.setEnabled(bool(run and run.history))
        if not (run and status):
            self._progress.setValue(0)
            self._headline.setText("Not training")
            return
        done = steps_into_epoch(run, status.epoch, status.step)
        self._progress.setValue(round(_PROGRESS_STEPS * fraction_done(status, done)))
        self._offer.read(status, done)
        at_step = self._offer.is_accepted
        self._headline.setText(
            headline(status, done, is_read_only=run.is_read_only, pauses_at_step=at_step)
        )
        self._findings.read(findings := run.findings)
        is_behind = self._curves.read(run.history, run.checkpoint_steps, findings)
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
