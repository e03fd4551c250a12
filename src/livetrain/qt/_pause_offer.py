"""The offer to pause after this step, when the end of the epoch is far away."""

from time import monotonic

from qtpy.QtWidgets import QLabel, QPushButton, QVBoxLayout, QWidget

from livetrain._control import State, Status

_PATIENCE = 3.0  # seconds
_PATIENCE_IF_ENDLESS = 1.0  # not 0: an epoch of unknown length may also be short
_UNITS = (("hours", 3600), ("minutes", 60), ("seconds", 1))


class PauseOffer(QWidget):
    """Times the steps of a run, and appears while a pause is slow to come.

    ``is_accepted`` holds from a press of the button until that pause has come or is called off.
    """

    def __init__(self) -> None:
        super().__init__()
        self._label = QLabel(wordWrap=True, minimumWidth=1)
        self.button = QPushButton("Pause after this step")
        self.button.setToolTip("Pause in the middle of the epoch. Resume goes on from there.")
        layout = QVBoxLayout(self)
        layout.setContentsMargins(0, 0, 0, 0)
        layout.addWidget(self._label)
        layout.addWidget(self.button)
        self.is_accepted = False
        self._asked_at: float | None = None
        self._timed_from: tuple[float, int] | None = None  # a time and a step
        self.hide()

    def reset(self) -> None:
        self._timed_from = None
        self._end_offer()

    def read(self, status: Status, steps_done: int | None) -> None:
        """``steps_done`` counts those of the epoch that is under way."""
        if status.state not in (State.RUNNING, State.PAUSING):
            self.reset()
            return
        now, length = monotonic(), status.steps_per_epoch
        if self._timed_from is None or status.step < self._timed_from[1]:
            self._timed_from = now, status.step
        if status.state is State.RUNNING:
            self._end_offer()
            return
        if self._asked_at is None:
            self._asked_at = now
        left, (began, first_step) = 0.0, self._timed_from
        if length and steps_done is not None and status.step > first_step:
            left = (length - steps_done) * (now - began) / (status.step - first_step)
        is_far = now - self._asked_at + left > (_PATIENCE if length else _PATIENCE_IF_ENDLESS)
        # It stays once it is shown, so that it does not vanish from under the pointer.
        self.setVisible(not self.is_accepted and (is_far or not self.isHidden()))
        self._label.setText("" if self.isHidden() else _describe(left, length))

    def _end_offer(self) -> None:
        self._asked_at, self.is_accepted = None, False
        self._label.clear()
        self.hide()


def _describe(seconds: float, length: int | None) -> str:
    if not length:
        return "This epoch has no known length, so its end may be far away, or never come."
    if seconds < 1.5:
        return "This epoch is taking a while to end."
    unit, size = next(x for x in _UNITS if seconds >= 1.5 * x[1])
    return f"This epoch ends in about {round(seconds / size)} {unit}."
