"""The one interface through which the panel, the dock and the commands reach a run."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from functools import partial
from pathlib import Path
from typing import Any, Generic, TypeVar

from livetrain._control import (
    AnySnapshot,
    Boundary,
    Events,
    Finding,
    History,
    LayerFigures,
    Status,
)

T = TypeVar("T")


class _FromSource(Generic[T]):
    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, facts: Any, owner: type) -> T:
        return self if facts is None else getattr(facts._source(), self._name)  # type: ignore[return-value]  # noqa: SLF001


class RunFacts(ABC):
    """What a worker and a saved run both know, under the same names."""

    history = _FromSource[History]()
    findings = _FromSource[tuple[Finding, ...]]()
    layers = _FromSource[Mapping[str, LayerFigures]]()
    settings = _FromSource[Mapping[str, Any]]()
    checkpoints = _FromSource[tuple[int, ...]]()
    best_epoch = _FromSource[int | None]()

    @abstractmethod
    def _source(self) -> Any:
        """Return the worker, or the run as it was last read."""


class RunHandle(RunFacts):
    """A run, in this process or in another. Any thread may use it, and nothing here blocks.

    The names mean what they do in `TrainingWorker`. A command that is refused fails its future.
    """

    events: Events
    folder: Path | None
    worker: Any
    is_read_only = False
    _steered: Any  # takes the commands that a worker and a `Link` have in common

    @property
    @abstractmethod
    def status(self) -> Status: ...

    @property
    @abstractmethod
    def checkpoint_steps(self) -> Mapping[int, int]:
        """The step of each epoch that `snapshot` has."""

    @property
    def can_start(self) -> bool:
        return False

    @property
    @abstractmethod
    def can_rewind(self) -> bool: ...

    @property
    @abstractmethod
    def latest_snapshot(self) -> AnySnapshot | None: ...

    @abstractmethod
    def refresh(self) -> Future[None]:
        """Catch up with the run, if that is needed and due. Call it as often as you like."""

    @abstractmethod
    def snapshot(self, epoch: int) -> Future[AnySnapshot]: ...

    @abstractmethod
    def start(self) -> Future[None]: ...

    def request_pause(self, *, at: Boundary = "epoch") -> Future[None]:
        return self._send(partial(self._steered.request_pause, at=at))

    def resume(self) -> Future[None]:
        return self._send(self._steered.resume)

    def stop(self) -> Future[None]:
        return self._send(self._steered.stop)

    @abstractmethod
    def set_learning_rate(self, rate: float, group: int | None = None) -> Future[None]:
        """``group`` is an index into ``status.learning_rates``. By default all are set."""

    @abstractmethod
    def rewind(self, to: int | AnySnapshot) -> Future[None]: ...

    def hold_epoch(self, epoch: int | None) -> None:
        """Keep one epoch for `rewind` if that can be done, though training may drop it."""

    def steps_into_epoch(self, epoch: int, step: int) -> int | None:
        """Return how many steps come after the ``epoch`` complete ones, if that is known."""
        start = self.checkpoint_steps.get(epoch) if epoch else 0
        if start is not None and start <= step:
            return step - start
        length = self.status.steps_per_epoch
        return step - epoch * length if length and 0 <= step - epoch * length <= length else None

    @abstractmethod
    def _send(self, command: Callable[[], None]) -> Future[None]: ...
