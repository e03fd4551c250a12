"""The panel: a worker's state, buttons, curves and findings."""

import os
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from qtpy.QtCore import Qt, QTimer, Signal
from qtpy.QtGui import QKeySequence, QResizeEvent
from qtpy.QtWidgets import (
    QBoxLayout,
    QLabel,
    QProgressBar,
    QShortcut,
    QVBoxLayout,
    QWidget,
)

from livetrain._control import EpochResult, Finding, Media, Samples, State, when_gone
from livetrain._runs.handles import RunHandle, as_handle
from livetrain.qt._controls import Buttons, PauseOffer, RewindBar
from livetrain.qt._curves import CurvesView
from livetrain.qt._files import Files
from livetrain.qt._findings import FindingsView
from livetrain.qt._layers import LayersView
from livetrain.qt._layout import column
from livetrain.qt._media import MediaView
from livetrain.qt._model.events import Event, EventQueue
from livetrain.qt._model.status import fraction_done, headline
from livetrain.qt._outcomes import Outcomes
from livetrain.qt._samples import SamplesView

if TYPE_CHECKING:
    from livetrain import ConnectedRun, Run, TrainingWorker

_POLL_MS = 50
# Any repaint recomposes a window that holds an OpenGL canvas. In software that takes tens of
# milliseconds from training, so with no event to show the panel redraws only this often.
_REDRAW_MS = 500
_LATE_REDRAW_MS, _LATE_STEPS = 2000, 500  # of a compact panel, whose long curve hardly moves
_PROGRESS_STEPS = 1000
_WIDE = 760  # pixels, from which logged images stand beside the curves


class TrainingPanel(QWidget):
    """Shows a worker and lets the user steer it. It does not own it.

    Use it on the GUI thread only. Nothing here blocks, and the signals arrive on that thread.

    Parameters
    ----------
    pause_key : str, optional
        A key that pauses and resumes, such as "F8".
    on_rewind : callable, optional
        Called with the chosen epoch when the user presses Rewind, in place of ``worker.rewind``.
    compact : bool
        For a narrow column in a program that has its own buttons: leave those and the learning
        rate out, show one plot, fold its controls away, and give a finding as one sentence.

    Attributes
    ----------
    statusChanged : Signal(Status)
    epochFinished : Signal(EpochResult)
    findingReported : Signal(Finding)
    finished : Signal(Status)
        Once for each worker, even if it had finished before the panel got it.
    epochChosen : Signal(int or None)
        The earlier epoch that the user has clicked on the curve, or None when that ends.
    locationChosen : Signal(Location)
        The user wants to see the place in an image that a finding or a sample is about.
    forked : Signal(Path)
        The user has copied the run into this folder.
    """

    statusChanged = Signal(object)
    epochFinished = Signal(object)
    findingReported = Signal(object)
    finished = Signal(object)
    epochChosen = Signal(object)
    locationChosen = Signal(object)
    forked = Signal(object)

    def __init__(
        self,
        worker: "TrainingWorker | ConnectedRun | None" = None,
        parent: QWidget | None = None,
        *,
        pause_key: str | None = None,
        on_rewind: Callable[[int], object] | None = None,
        compact: bool = False,
    ) -> None:
        super().__init__(parent)
        self._run: RunHandle | None = None
        self._shown_state: State | None = None
        self._chosen: tuple[int, int] | None = None  # an epoch and its step
        self._on_rewind = on_rewind
        self._announced_finish = False
        self._is_compact = compact
        self._reading: Future[None] | None = None
        self._queue = EventQueue()
        when_gone(self, self._queue.close)
        self._outcomes = Outcomes()
        self._files = Files(self, self._outcomes)
        self._poll_timer, self._redraw_timer = QTimer(self), QTimer(self)

        self._buttons = buttons = Buttons(pause_key)
        if pause_key:
            QShortcut(QKeySequence(pause_key), self).activated.connect(buttons.toggle_pause)
        self._headline = QLabel(wordWrap=True, minimumWidth=1)
        self._headline.setTextFormat(Qt.TextFormat.PlainText)
        self._progress = QProgressBar(maximum=_PROGRESS_STEPS, textVisible=False, maximumHeight=8)
        self._curves, self._rewind_bar = CurvesView(compact=compact), RewindBar()
        self._findings, self._layers = FindingsView(compact=compact), LayersView()
        self._offer = PauseOffer()
        self._samples: SamplesView | None = None
        for signal, slot in (
            (self._poll_timer.timeout, self._poll),
            (self._redraw_timer.timeout, self._refresh),
            (buttons.start.clicked, self._request_start),
            (buttons.pause.clicked, self._request_pause),
            (buttons.resume.clicked, self._request_resume),
            (buttons.stop.clicked, self._request_stop),
            (buttons.rate.entered, self._request_rate),
            (buttons.rate.refused, self._outcomes.show_error),
            (self._offer.button.clicked, self._request_pause_at_step),
            (self._curves.changed, self._refresh),
            (self._curves.stepClicked, self._choose_near),
            (self._curves.save.clicked, self._save_curves),
            (self._curves.compare.clicked, self._ask_for_run),
            (self._curves.samples.clicked, self._show_samples),
            (self._findings.linkClicked, self._follow_link),
            (self._rewind_bar.rewind.clicked, self._request_rewind),
            (self._rewind_bar.fork.clicked, self._ask_for_fork),
            (self._rewind_bar.dismiss.clicked, self._dismiss),
        ):
            signal.connect(slot)

        layout = QVBoxLayout(self)
        if compact:
            layout.setContentsMargins(0, 0, 0, 0)
            layout.setSpacing(2)
            self._progress.hide()
        self._media, self._shown = MediaView(), QWidget()
        self._shown.setLayout(column(self._curves, self._media))
        self._shown.layout().setStretch(0, 3)
        self._shown.layout().setStretch(1, 2)
        top = *[buttons] * (not compact), self._headline, self._offer, self._progress, self._shown
        rest = self._rewind_bar, self._outcomes, self._findings, self._layers
        for widget in (*top, *rest):
            layout.addWidget(widget, stretch=widget is self._shown)
        self.set_worker(worker)

    @property
    def worker(self) -> "TrainingWorker | ConnectedRun | None":
        """The worker that is shown."""
        return self._run.worker if self._run else None

    def set_worker(self, worker: "TrainingWorker | ConnectedRun | RunHandle | None") -> None:
        """Show another worker or connected run, with all that it has logged so far, or none."""
        self._run = run = None if worker is None else as_handle(worker)
        self._announced_finish, self._reading = False, None
        self._queue.listen_to(run.events if run else None)
        self._dismiss()
        self._offer.reset()
        self._buttons.rate.read(())
        self._curves.reset_zoom()
        self._findings.clear()
        if self._samples:
            self._samples.hide()
        self._curves.samples.setVisible(hasattr(type(self.worker), "samples"))
        self._layers.read({})
        if run:
            self._poll_timer.start(_POLL_MS)
        if run and run.status.outcome:
            self._queue.put(run.status)
        self._refresh()

    def show_run(self, run: "Run") -> None:
        """Show a result of `load_run`, read-only, and keep up with its folder."""
        handle = as_handle(run)
        if self._run and self._run.is_read_only and self._run.folder == handle.folder:
            self._run = handle  # the zoom and the chosen epoch stay
            self._refresh()
        else:
            self.set_worker(handle)

    def compare(
        self, run: "Run | TrainingWorker | str | os.PathLike[str]", name: str | None = None
    ) -> None:
        """Lay another run's curves over these, and list the settings that differ.

        A folder is read in the background, and followed while it is being written. The run stays
        when the panel gets another worker. ``name`` is by default that of the folder.
        """
        add = partial(self._curves.comparison.add, name=name)
        if isinstance(run, str | os.PathLike):
            self._files.read_run(Path(run), add)
        else:
            add(as_handle(run))

    def clear_comparison(self) -> None:
        """Remove all runs that `compare` has added."""
        self._curves.comparison.remove_all()

    def resizeEvent(self, event: QResizeEvent) -> None:
        directions = QBoxLayout.Direction
        is_wide = self.width() >= _WIDE
        self._shown.layout().setDirection(
            directions.LeftToRight if is_wide else directions.TopToBottom
        )

    # Commands

    def _request_start(self) -> None:
        self._command(lambda run: run.start())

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

    def _request_rate(self, rate: float, group: int | None) -> None:
        self._command(lambda run: run.set_learning_rate(rate, group))

    def _request_rewind(self) -> None:
        if self._chosen:
            epoch = self._chosen[0]
            self._on_rewind(epoch) if self._on_rewind else self._command(lambda r: r.rewind(epoch))
        self._dismiss()

    def _ask_for_fork(self) -> None:
        folder = self._run.folder if self._run else None
        if self._chosen and folder and self._files.fork(folder, self._chosen[0], self._show_fork):
            self._dismiss()

    def _show_fork(self, run: "Run") -> None:
        self.compare(run)
        self.forked.emit(run.path)

    def _command(self, command: Callable[[RunHandle], Future[None]]) -> None:
        if self._run:
            self._outcomes.hide()
            self._outcomes.wait_for(command(self._run))
            self._refresh()

    def _choose_near(self, step: float) -> None:
        if self._run and (steps := self._run.checkpoint_steps):
            epoch = min(steps, key=lambda epoch: abs(steps[epoch] - step))
            self._chosen = epoch, steps[epoch]
            self._run.hold_epoch(None if self._on_rewind else epoch)
            self._rewind_bar.offer(epoch, self._run, with_fork=not self._is_compact)
            self._refresh()
            self.epochChosen.emit(epoch)

    def _follow_link(self, finding: Finding) -> None:
        if finding.location:
            self.locationChosen.emit(finding.location)
        elif self._run:
            self._layers.read(self._run.layers)
            self._layers.show_layer(finding.layer)

    def _dismiss(self) -> None:
        self._outcomes.hide()
        if self._chosen is not None:
            self._chosen = None
            if self._run:
                self._run.hold_epoch(None)
            self._redraw_timer.start(0)
            self._rewind_bar.hide()
            self.epochChosen.emit(None)

    def _save_curves(self) -> None:
        if self._run:
            self._files.save_curves(self._run.history, self._curves.save_picture)

    def _show_samples(self) -> None:
        if not self._samples:
            self._samples = SamplesView(self)
            self._samples.update_button.clicked.connect(self._show_samples)
            self._samples.save.clicked.connect(self._save_samples)
            self._samples.locationChosen.connect(self.locationChosen)
        self._samples.read(getattr(self.worker, "samples", Samples()))
        self._samples.show()

    def _save_samples(self) -> None:
        if self._samples:
            self._files.save_samples(self._samples.samples)

    def _ask_for_run(self) -> None:
        self._outcomes.hide()
        if folder := self._files.choose_run(beside=self._run.folder if self._run else None):
            self.compare(folder)

    # Keeping up

    def _poll(self) -> None:
        run, events = self._run, self._queue.take()
        # After taking the events, so that no change of state is ahead of the display.
        news = any(not isinstance(event, EpochResult) for event in events)
        # The run itself is asked too, because a slow listener holds its events back.
        if news or (run and run.status.state is not self._shown_state):
            self._refresh()
        for event in events:
            if self._run is run:  # a slot may have set the next worker
                self._announce(event)

    def _announce(self, event: Event) -> None:
        if isinstance(event, EpochResult):
            self.epochFinished.emit(event)
        elif isinstance(event, Finding):
            self.findingReported.emit(event)
        elif not self._announced_finish or self._has_successor():
            self._announced_finish = event.state is State.FINISHED
            self.statusChanged.emit(event)
            if event.state is State.FINISHED:
                self.finished.emit(event)

    def _has_successor(self) -> bool:
        """Whether a connected run that had ended is being trained again."""
        return self._run is not None and self._run.status.state is not State.FINISHED

    def _follow(self, run: RunHandle) -> None:
        """Have a run in another process read again, and say for as long as that fails."""
        last, reading = self._reading, run.refresh()
        if reading is last or not reading.done() or reading.cancelled() or self._is_compact:
            return  # a program with its own buttons also reports this itself
        self._reading = reading
        if error := reading.exception():
            self._outcomes.show_error(error)
        elif last and last.exception():
            self._outcomes.hide()

    def _refresh(self) -> None:
        run = self._run
        status = run.status if run else None
        self._shown_state = status.state if status else None
        self._buttons.read(run, status)
        self._curves.save.setEnabled(bool(run and run.history))
        is_behind = self._curves.read(run, self._chosen and self._chosen[1])
        if run or self._curves.comparison.runs:
            is_late = self._is_compact and status and status.step > _LATE_STEPS
            is_late = is_late and self._shown_state is State.RUNNING
            wait = _LATE_REDRAW_MS if is_late else _REDRAW_MS
            self._redraw_timer.start(_POLL_MS if is_behind else wait)
        else:
            self._redraw_timer.stop()
        self._media.read(run.history.media if run else Media())
        if not (run and status):
            self._progress.setValue(0)
            self._headline.setText("Not training")
            return
        self._follow(run)
        done = run.steps_into_epoch(status.epoch, status.step)
        self._progress.setValue(round(_PROGRESS_STEPS * fraction_done(status, done)))
        if not run.is_read_only:
            self._offer.read(status, done)
        at_step = self._offer.is_accepted
        self._headline.setText(
            headline(status, done, is_read_only=run.is_read_only, pauses_at_step=at_step)
        )
        self._findings.read(run.findings)
        if not self._is_compact or self._layers.isVisible():  # there, only a finding brings it up
            self._layers.read(run.layers)
