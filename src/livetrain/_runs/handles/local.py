"""The handle of a worker in this process."""

from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from livetrain._control import (
    AnySnapshot,
    BadInput,
    SerialExecutor,
    Status,
    run_into,
)
from livetrain._runs.handles.base import RunHandle

if TYPE_CHECKING:
    from livetrain import TrainingWorker


class LocalRun(RunHandle):
    """It uses only the worker's public API. It does not own the worker."""

    worker: "TrainingWorker"

    def __init__(self, worker: "TrainingWorker", folder: Path | None = None) -> None:
        self.worker = self._steered = worker
        self.folder, self.events = folder, worker.events
        self._executor = SerialExecutor("livetrain-commands", drops_at_exit=False)
        self._held: dict[int, Future[Any]] = {}

    @property
    def status(self) -> Status:
        return self.worker.status

    @property
    def checkpoint_steps(self) -> dict[int, int]:
        return self.worker.snapshot_steps

    @property
    def can_start(self) -> bool:
        return self.worker.can_start

    @property
    def can_rewind(self) -> bool:
        return bool(self.worker.checkpoints)

    @property
    def latest_snapshot(self) -> AnySnapshot:
        return self.worker.snapshot()

    def refresh(self) -> Future[None]:
        return self._send(lambda: None)

    def snapshot(self, epoch: int) -> Future[AnySnapshot]:
        return self._executor.submit(partial(self.worker.snapshot, epoch))

    def start(self) -> Future[None]:
        return self._send(self.worker.start)

    def set_learning_rate(self, rate: float, group: int | None = None) -> Future[None]:
        def call() -> None:
            optimizers = self.worker.task.optimizers.items()
            groups = [(name, n) for name, each in optimizers for n in range(len(each.param_groups))]
            if group is not None and group not in range(len(groups)):
                raise BadInput(f"There is no parameter group {group!r}; it has {len(groups)}.")
            name, index = (None, None) if group is None else groups[group]
            self.worker.set_learning_rate(rate, optimizer=name, group=index)

        return self._send(call)

    def rewind(self, to: Any) -> Future[None]:
        held = self._held.get(to)
        return self._executor.submit(lambda: self.worker.rewind(held.result() if held else to))

    def hold_epoch(self, epoch: int | None) -> None:
        self._held = {} if epoch is None else {epoch: self.snapshot(epoch)}

    def _source(self) -> "TrainingWorker":
        return self.worker

    def _send(self, command: Callable[[], None]) -> Future[None]:
        return run_into(Future(), command)
