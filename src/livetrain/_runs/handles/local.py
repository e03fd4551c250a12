"""The handle of a worker in this process."""

from collections.abc import Mapping
from concurrent.futures import Future
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from livetrain._control import (
    AnySnapshot,
    BadInput,
    Boundary,
    Finding,
    LayerFigures,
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
    def layers(self) -> Mapping[str, LayerFigures]:
        return self.worker.layers

    @property
    def checkpoint_steps(self) -> dict[int, int]:
        return self.worker.snapshot_steps

    @property
    def settings(self) -> dict[str, Any]:
        return self.worker.settings

    @property
    def best_epoch(self) -> int | None:
        return self.worker.best_epoch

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
        return run_into(Future(), lambda: None)

    def snapshot(self, epoch: int) -> Future[AnySnapshot]:
        return self._executor.submit(partial(self.worker.snapshot, epoch))

    def start(self) -> Future[None]:
        return run_into(Future(), self.worker.start)

    def request_pause(self, *, at: Boundary = "epoch") -> Future[None]:
        return run_into(Future(), partial(self.worker.request_pause, at=at))

    def resume(self) -> Future[None]:
        return run_into(Future(), self.worker.resume)

    def stop(self) -> Future[None]:
        return run_into(Future(), self.worker.stop)

    def set_learning_rate(self, rate: float, group: int | None = None) -> Future[None]:
        def call() -> None:
            optimizers = self.worker.task.optimizers.items()
            groups = [(name, n) for name, each in optimizers for n in range(len(each.param_groups))]
            if group is not None and group not in range(len(groups)):
                raise BadInput(f"There is no parameter group {group!r}; it has {len(groups)}.")
            name, index = (None, None) if group is None else groups[group]
            self.worker.set_learning_rate(rate, optimizer=name, group=index)

        return run_into(Future(), call)

    def rewind(self, to: Any) -> Future[None]:
        return self._executor.submit(partial(self.worker.rewind, to))
