"""The weights that a preview runs on: a worker's snapshot, or a model from the disk."""

from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol

from livetrain._control import Preview, SerialExecutor

if TYPE_CHECKING:
    from livetrain import Snapshot, TrainingWorker
    from livetrain.segmentation._networks.segmenter import Segmenter

Work = Callable[["Segmenter"], Any]

_executor = SerialExecutor("livetrain-preview")


class Model(Protocol):
    """Two are equal if they hold the same weights."""

    @property
    def epoch(self) -> int: ...

    def run(self, work: Work) -> Future[Preview]:
        """Call ``work`` with the model, on another thread. Never blocks."""


@dataclass(frozen=True)
class Snapped:
    """One of a worker's snapshots."""

    worker: "TrainingWorker"
    snapshot: "Snapshot"

    @property
    def epoch(self) -> int:
        return self.snapshot.epoch

    def run(self, work: Work) -> Future[Preview]:
        return self.worker.preview(None, snapshot=self.snapshot, predict=lambda m, _: work(m))


@dataclass(frozen=True)
class Loaded:
    """A model that nobody trains."""

    model: "Segmenter"
    epoch: int
    step: int

    def run(self, work: Work) -> Future[Preview]:
        future: Future[Preview] = Future()

        def call() -> None:
            if future.set_running_or_notify_cancel():
                try:
                    output = work(self.model)
                except Exception as error:
                    future.set_exception(error)
                else:
                    place = {"snapshot_id": 0, "epoch": self.epoch, "step": self.step}
                    future.set_result(Preview(output=output, **place))

        _executor.post(call, if_dropped=future.cancel)
        return future
