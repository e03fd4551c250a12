"""The handle of a worker in this process."""

from concurrent.futures import Future
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from livetrain._control import (
    AnySnapshot,
    Boundary,
    Finding,
    Preview,
    SerialExecutor,
    Status,
    run_into,
)

if TYPE_CHECKING:
    from livetrain import TrainingWorker


class LocalRun:
    """A `RunHandle` that uses only the worker's public API. It does not own the worker."""

    is_read_only = False

    def __init__(self, worker: "TrainingWorker", folder: Path | None = None) -> None:
        self.worker, self.folder = worker, folder
        self.history, self.events = worker.history, worker.events
        self._executor = SerialExecutor("livetrain-commands", drops_at_exit=False)

    @property
    def status(self) -> Status:
        return self.worker.status

    @property
    def findings(self) -> tuple[Finding, ...]:
        return self.worker.findings

    @property
    def checkpoint_steps(self) -> dict[int, int]:
        return self.worker.checkpoint_steps

    @property
    def latest_snapshot(self) -> AnySnapshot:
        return self.worker.snapshot()

    def refresh(self) -> Future[None]:
        return run_into(Future(), lambda: None)

    def snapshot(self, epoch: int) -> Future[AnySnapshot]:
        return self._executor.submit(partial(self.worker.snapshot, epoch))

    def preview(self, x: Any, snapshot: Any, predict: Any = None) -> Future[Preview]:
        return self.worker.preview(x, snapshot=snapshot, predict=predict)

    def request_pause(self, *, at: Boundary = "epoch") -> Future[None]:
        return run_into(Future(), partial(self.worker.request_pause, at=at))

    def resume(self) -> Future[None]:
        return run_into(Future(), self.worker.resume)

    def stop(self) -> Future[None]:
        return run_into(Future(), self.worker.stop)

    def set_learning_rate(self, rate: float) -> Future[None]:
        return run_into(Future(), partial(self.worker.set_learning_rate, rate))

    def rewind(self, to: Any) -> Future[None]:
        return self._executor.submit(partial(self.worker.rewind, to))
