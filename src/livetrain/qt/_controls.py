"""The controls that steer a run."""

from collections.abc import Sequence

from qtpy.QtCore import Qt, Signal
from qtpy.QtWidgets import QComboBox, QLabel, QLineEdit, QPushButton, QWidget

from livetrain._control import BadInput, State, Status
from livetrain._runs.handles import RunHandle
from livetrain.qt._layout import column, row
from livetrain.qt._model.status import PauseTimer

_UNDER_WAY = (State.RUNNING, State.PAUSING, State.PAUSED)
_ONLY_WEIGHTS = ". Rewind takes the weights and the optimizer back. The data goes on."


class Buttons(QWidget):
    """Start, Pause, Resume, Stop and the learning rate. Each is enabled only while it can act."""

    def __init__(self, pause_key: str | None) -> None:
        super().__init__()
        key = f" ({pause_key})" if pause_key else ""
        self.start = QPushButton("Start", toolTip="Start training")
        self.pause = QPushButton("Pause", toolTip=f"Pause at the end of this epoch{key}")
        self.resume = QPushButton("Resume", toolTip=f"Continue training{key}")
        self.stop = QPushButton("Stop", toolTip="End the run after this step")
        self.rate = RateField()
        self.setLayout(column(row(self.start, self.pause, self.resume, self.stop), self.rate))

    def read(self, run: RunHandle | None, status: Status | None) -> None:
        state = status.state if run and status and not run.is_read_only else None
        can_start = bool(run and run.can_start)
        self.start.setEnabled(can_start)
        self.start.setVisible(can_start)
        self.resume.setVisible(not can_start)
        self.pause.setEnabled(state is State.RUNNING)
        self.resume.setEnabled(state in (State.PAUSING, State.PAUSED))
        self.stop.setEnabled(state in _UNDER_WAY)
        is_settable = state is State.IDLE or state in _UNDER_WAY
        self.rate.read(status.learning_rates if status and is_settable else ())
        self.rate.setVisible(not (run and run.is_read_only))

    def toggle_pause(self) -> None:
        (self.pause if self.pause.isEnabled() else self.resume).click()


class RateField(QWidget):
    """Follows the run's rate, except while the user types another.

    Where the rates differ, a list chooses the parameter group.

    Attributes
    ----------
    entered : Signal(float, int or None)
        The rate, and the index of its group or None for all.
    refused : Signal(BadInput)
    """

    entered = Signal(float, object)
    refused = Signal(object)

    def __init__(self) -> None:
        super().__init__()
        self._rates: Sequence[float] = ()
        self._shown = ""
        self._group = QComboBox(visible=False, toolTip="Which of the optimizer's parameter groups")
        self._text = QLineEdit(toolTip="Type a rate such as 1e-4, and press Enter")
        # With the focus it stops following the run, so that must not come to it by chance.
        self._text.setFocusPolicy(Qt.FocusPolicy.ClickFocus)
        self._set = QPushButton("Set", enabled=False)
        self._set.setToolTip(
            "Use this rate from the next step on. A schedule goes on from it, and stays below it."
        )
        label = QLabel("&Learning rate")
        label.setBuddy(self._text)
        self.setLayout(row(label, self._group, self._text, self._set, stretched=[self._text]))
        self._text.textChanged.connect(self._note_edit)
        self._text.returnPressed.connect(self._enter)
        self._set.clicked.connect(self._enter)
        self._group.currentIndexChanged.connect(self.reset)

    def read(self, rates: Sequence[float]) -> None:
        """``rates`` has one for each group. With none, the field is disabled."""
        self._rates = rates
        self.setEnabled(bool(rates))
        self._group.setVisible(len(set(rates)) > 1)
        if self._group.count() != len(rates):
            self._group.clear()
            self._group.addItems([f"group {index}" for index in range(len(rates))])
        if not rates or not (self._set.isEnabled() or self._text.hasFocus()):
            self.reset()

    def reset(self) -> None:
        """Drop what the user has typed."""
        rates = self._rates[max(0, self._group.currentIndex()) :]
        self._shown = f"{rates[0]:.4g}" if rates else ""
        if self._text.text() != self._shown:
            self._text.setText(self._shown)
        self._set.setEnabled(False)

    def _note_edit(self) -> None:
        self._set.setEnabled(self._text.text() != self._shown)

    def _enter(self) -> None:
        text = self._text.text()
        self._text.clearFocus()
        self._set.setEnabled(False)
        try:
            rate = float(text.replace(",", "."))
        except ValueError:
            self.refused.emit(BadInput(f"{text!r} is not a number. Type a rate such as 1e-4."))
        else:
            self.entered.emit(rate, None if self._group.isHidden() else self._group.currentIndex())


class PauseOffer(QWidget):
    """Offers to pause after this step, while the end of the epoch is far away.

    ``is_accepted`` holds from a press of the button until that pause has come or is called off.
    """

    def __init__(self) -> None:
        super().__init__()
        self._label = QLabel(wordWrap=True, minimumWidth=1)
        self.button = QPushButton("Pause after this step")
        self.button.setToolTip("Pause in the middle of the epoch. Resume goes on from there.")
        self.setLayout(column(self._label, self.button))
        self.reset()

    def reset(self) -> None:
        self._timer, self.is_accepted = PauseTimer(), False
        self._show("")

    def read(self, status: Status, steps_done: int | None) -> None:
        """``steps_done`` counts those of the epoch that is under way."""
        self.is_accepted &= status.state is State.PAUSING
        delay = self._timer.explain_delay(status, steps_done)
        self._show("" if self.is_accepted else delay)

    def _show(self, text: str) -> None:
        self._label.setText(text)
        self.setVisible(bool(text))


class RewindBar(QWidget):
    """Names the chosen epoch, and offers to go back to it, in this run or in a copy."""

    def __init__(self) -> None:
        super().__init__()
        self._label = QLabel(wordWrap=True)
        self.rewind = QPushButton("Rewind")
        self.rewind.setToolTip("Go back to this epoch, and undo the training after it")
        self.fork = QPushButton("Fork…")
        self.fork.setToolTip("Copy the run up to this epoch into a new folder")
        self.dismiss = QPushButton("Close")
        self.dismiss.setToolTip("Stop looking at this epoch. This does not change the training.")
        self.setLayout(
            row(self._label, self.rewind, self.fork, self.dismiss, stretched=[self._label])
        )
        self.hide()

    def offer(self, epoch: int, run: RunHandle, *, with_fork: bool) -> None:
        is_partial = run.can_rewind and not run.status.rewinds_exactly
        self._label.setText(f"Epoch {epoch}" + _ONLY_WEIGHTS * is_partial)
        self.rewind.setEnabled(run.can_rewind)
        self.fork.setVisible(with_fork and run.folder is not None)
        self.show()
