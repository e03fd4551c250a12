"""A run's status, in words and as a fraction."""

from livetrain._control import Outcome, State, Status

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
_AFTER_A_FAULT = (
    "\nTraining met a fault, and is back at its last checkpoint. The report below says what to "
    "fix. Then press Resume."
)


def headline(status: Status, *, is_read_only: bool) -> str:
    state = "Read-only" if is_read_only else _HEADLINES[status.outcome or status.state]
    total = "" if status.epochs is None else f" of {status.epochs}"
    fault = _AFTER_A_FAULT if status.after_fault and status.state is State.PAUSED else ""
    return f"{state} · epoch {status.epoch}{total} · step {status.step}{fault}"


def fraction_done(status: Status) -> float:
    """Return how much of the run is done; or of the epoch, if the run has no end."""
    length = status.steps_per_epoch
    of_epoch = min(1.0, max(0.0, status.step / length - status.epoch)) if length else 0.0
    return min(1.0, (status.epoch + of_epoch) / status.epochs) if status.epochs else of_epoch
