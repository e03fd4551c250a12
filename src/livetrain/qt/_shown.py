"""What the panel shows of a worker, or of a run folder, at one moment."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Self

from livetrain._control import Finding, History, Outcome, State, Status

if TYPE_CHECKING:
    from livetrain import Run, TrainingWorker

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
    "Training met a fault, and is back at its last good epoch. The report below says what to "
    "mend; Resume goes on from here."
)


@dataclass(frozen=True)
class Shown:
    """``kept`` has the step of each kept epoch."""

    headline: str = "Not training"
    fraction: float = 0.0
    state: State | None = None
    history: History = field(default_factory=History)
    kept: Mapping[int, int] = field(default_factory=dict)
    findings: Sequence[Finding] = ()

    @classmethod
    def of_worker(cls, worker: "TrainingWorker") -> Self:
        status = worker.status
        position = _position(status.epoch, worker.epochs, status.step)
        headline = f"{_HEADLINES[status.outcome or status.state]} · {position}"
        if status.state is State.PAUSED and worker.status.after_fault:
            headline += f"\n{_AFTER_A_FAULT}"
        fraction, kept = _fraction_done(worker, status), worker.checkpoint_steps
        return cls(headline, fraction, status.state, worker.history, kept, worker.findings)

    @classmethod
    def of_run(cls, run: "Run") -> Self:
        epochs = run.settings.get("epochs")
        headline = f"Read-only · {_position(run.epoch, epochs, run.step)}"
        fraction = min(1.0, run.epoch / epochs) if epochs else 0.0
        return cls(headline, fraction, None, run.history, run.checkpoint_steps, run.findings)


def _position(epoch: int, epochs: int | None, step: int) -> str:
    return f"epoch {epoch}{'' if epochs is None else f' of {epochs}'} · step {step}"


def _fraction_done(worker: "TrainingWorker", status: Status) -> float:
    """Return how much of the run is done; or of the epoch, if the run has no end."""
    length = worker.task.steps_per_epoch
    of_epoch = min(1.0, max(0.0, status.step / length - status.epoch)) if length else 0.0
    return min(1.0, (status.epoch + of_epoch) / worker.epochs) if worker.epochs else of_epoch
