"""A run that another process or machine trains, with the verbs of a worker."""

import os
from pathlib import Path
from typing import Any, Literal, Self

import livetrain as lt
from livetrain._control import (
    AnySnapshot,
    BadInput,
    Boundary,
    Outcome,
    Severity,
    Status,
    TrainingFailed,
)
from livetrain._notebook import run_as_html
from livetrain._runs.handles.base import RunFacts, RunHandle
from livetrain._runs.handles.folder import FolderRun, status_of
from livetrain._runs.handles.local import LocalRun
from livetrain._runs.remote import Link


def connect(path: str | os.PathLike[str]) -> "ConnectedRun":
    """Reach a run through its folder alone, to watch it and to steer it.

    It blocks until it is known whether the run's process is alive. That takes 20 seconds if the
    process has died on another machine.
    """
    return ConnectedRun(Path(path).expanduser().absolute())


class ConnectedRun(RunFacts):
    """What `connect` returns. Any thread may use it, and all of it blocks on the disk.

    Each attribute is read afresh. The methods are those of `TrainingWorker`, and return once the
    other process has the command. They raise `WrongState` if it is dead or does not answer, and
    `BadInput` if it refuses the arguments or the folder cannot be written. The run goes on when
    this is closed.
    """

    def __init__(self, path: Path) -> None:
        self.path, self._link = path, Link(path)
        self._run = lt.load_run(path, weights=False)
        self._reader = self._run.follow(weights=False)
        self._seen = self._link.settle()

    def __repr__(self) -> str:
        status = status_of(self._run, self._seen)
        return f"<ConnectedRun {self.path}, last seen {status.outcome or status.state}>"

    def _repr_html_(self) -> str:
        status, run = self.status, self._run
        words = f"{self.path}: {status.outcome or status.state} · epoch {status.epoch}"
        best = run.best_epoch, run.checkpoint_steps.get(run.best_epoch or -1)
        return run_as_html(f"{words} · step {status.step}", run.history, run.findings, *best)

    @property
    def alive(self) -> bool:
        """Whether a process has the run, be it training or paused."""
        return self._link.settle().alive

    @property
    def status(self) -> Status:
        """At most a second old. If the process was killed, the outcome is ``dead``."""
        self._seen = seen = self._link.settle()
        return status_of(self._source(), seen)

    def snapshot(self, epoch: int | Literal["latest", "best"] | None = None) -> AnySnapshot:
        """Read the latest weights on the disk, the best, or those of one of `checkpoints`."""
        return lt.load_run(self.path).snapshot("latest" if epoch is None else epoch)

    def pause(self, timeout: float | None = None, *, at: Boundary = "epoch") -> Status:
        """Block until the run is parked and its weights are on the disk, or it has finished.

        Raises
        ------
        PauseTimeout
            If ``timeout`` seconds pass first. This request is then removed.
        PauseWithdrawn
            If anyone resumes the run first.
        """
        self._link.pause(at, timeout)
        return self.status

    def request_pause(self, *, at: Boundary = "epoch") -> None:
        """Ask for a pause at the end of the epoch, or of the step, and do not wait for it."""
        self._link.request_pause(at)

    def resume(self) -> None:
        """Remove all pause requests, also those of other clients."""
        self._link.resume()

    def set_learning_rate(
        self, rate: float, *, optimizer: str | int | None = None, group: int | None = None
    ) -> None:
        """Set the learning rate before the next step. The rest is as in `TrainingWorker`."""
        self._link.set_learning_rate(rate, optimizer=optimizer, group=group)

    def rewind(self, epoch: int | AnySnapshot, timeout: float | None = None) -> None:
        """Go back to one of `checkpoints`, and block until the folder shows that."""
        self._link.rewind(getattr(epoch, "epoch", epoch), timeout)  # type: ignore[arg-type]

    def stop(self) -> None:
        """End the run after the current step, and do not wait for that."""
        self._link.stop()

    def wait(self, timeout: float | None = None) -> Status:
        """Block until no process trains the run.

        Raises
        ------
        TrainingFailed
            If a fault ended the run, or its process has died.
        WaitTimeout
            If ``timeout`` seconds pass first.
        """
        self._link.wait(timeout)
        status, findings = self.status, self._run.findings
        if status.outcome is Outcome.DEAD:
            raise TrainingFailed(f"The process that trained {self.path} is dead.", findings)
        if status.outcome is Outcome.FAILED:
            errors = [str(each) for each in findings if each.severity is Severity.ERROR]
            raise TrainingFailed(errors[-1] if errors else f"{self.path} has failed.", findings)
        return status

    def close(self) -> None:
        """Do nothing: no connection is held, and the run stays as it is."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def _source(self) -> "lt.Run":
        self._run = run = self._reader.read()
        return run


def as_handle(run: Any, *, reads_weights: bool = False) -> RunHandle:
    """Take a worker, a result of `connect` or `load_run`, or a handle. It imports no torch."""
    if isinstance(run, RunHandle):
        return run
    if isinstance(run, ConnectedRun):
        parts = run._run, run._link, run._seen  # noqa: SLF001
        return FolderRun(*parts, reads_weights=reads_weights, worker=run)
    if hasattr(run, "follow"):
        return FolderRun(run, reads_weights=reads_weights)
    if hasattr(run, "events"):
        return LocalRun(run, run.run_dir)
    raise BadInput(
        "Expected a TrainingWorker, or a result of livetrain.connect or livetrain.load_run; not "
        f"a {type(run).__name__}."
    )
