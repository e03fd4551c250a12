"""The handle of a run that is known only through its folder."""

import math
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from dataclasses import replace
from functools import cache, partial
from time import monotonic
from typing import Any

import livetrain as lt
from livetrain._control import (
    AnySnapshot,
    Events,
    SerialExecutor,
    State,
    Status,
    WrongState,
    run_into,
)
from livetrain._runs.handles.base import RunHandle
from livetrain._runs.remote import Link, Liveness

_MIN_INTERVAL = 0.5
_REST = 10  # times the length of a read: large weights on a network disk take a while


class FolderRun(RunHandle):
    """It never locks the folder. Its events tell of no epochs.

    Given a ``link``, it sends commands to the run's process, in order; that link has shown
    ``seen``. Without one it is read-only. `refresh` reads only what is new, and weights only if
    ``reads_weights``. ``worker`` is the `ConnectedRun` that it stands for, if any.
    """

    def __init__(
        self,
        run: "lt.Run",
        link: Link | None = None,
        seen: Liveness | None = None,
        *,
        reads_weights: bool = False,
        worker: Any = None,
    ) -> None:
        self.folder = run.path
        self.worker, self.is_read_only = worker, link is None
        self._run, self._link, self._seen = run, link or Link(run.path), seen or Liveness(run.alive)
        self._steered, self._reads_weights = self._link, reads_weights
        self._has_weights = reads_weights and worker is None  # a connected run has read none
        self._follow = cache(partial(run.follow, weights=reads_weights))
        self._reader = SerialExecutor("livetrain-reader")
        self._sender = SerialExecutor("livetrain-commands", drops_at_exit=False)
        self._reading, self._due_at = run_into(Future[None](), lambda: None), 0.0
        self.events = Events(self._reader)

    @property
    def status(self) -> Status:
        return status_of(self._run, self._seen)

    @property
    def checkpoint_steps(self) -> Mapping[int, int]:
        return self._run.checkpoint_steps

    @property
    def can_rewind(self) -> bool:
        listener = None if self.is_read_only else self._seen.listener
        return bool(listener and listener.can_rewind)

    @property
    def latest_snapshot(self) -> AnySnapshot | None:
        return self._run.snapshot() if self._has_weights and self._run.step else None

    def refresh(self) -> Future[None]:
        last = self._reading
        if monotonic() >= self._due_at:
            self._due_at, self._reading = math.inf, self._reader.submit(self._read)
        return last

    def snapshot(self, epoch: int) -> Future[AnySnapshot]:
        return self._reader.submit(lambda: self._run.snapshot(epoch))

    def start(self) -> Future[None]:
        return run_into(Future(), _refuse)

    def set_learning_rate(self, rate: float, group: int | None = None) -> Future[None]:
        return self._send(partial(self._link.set_learning_rate, rate, index=group))

    def rewind(self, to: int | AnySnapshot) -> Future[None]:
        return self._send(partial(self._link.rewind, to if isinstance(to, int) else to.epoch))

    def _source(self) -> "lt.Run":
        return self._run

    def _send(self, command: Callable[[], None]) -> Future[None]:
        def send() -> None:
            command()
            self._reader.post(self._read)

        return run_into(Future(), _refuse) if self.is_read_only else self._sender.submit(send)

    def _read(self) -> None:
        began, state = monotonic(), self.status.state
        known = {(each.code, each.message) for each in self.findings}
        try:
            seen = self._link.look()  # first, so that a run that has ended is read to its end
            self._run, self._seen = self._follow().read(), seen
            self._has_weights = self._reads_weights
        finally:
            self._due_at = monotonic() + max(_MIN_INTERVAL, _REST * (monotonic() - began))
        if self.is_read_only:
            return
        for finding in self.findings:
            if (finding.code, finding.message) not in known:
                self.events.finding_reported.emit(finding)
        if self.status.state is not state:
            self.events.status_changed.emit(self.status)


def status_of(run: "lt.Run", seen: Liveness) -> Status:
    """Return what the run's process says. Without one, the position is that which is saved."""
    if seen.listener:
        return seen.listener.status
    epochs = run.settings.get("epochs")
    status = seen.status or Status(
        state=State.RUNNING if seen.alive else State.FINISHED,
        epoch=0,
        step=0,
        epochs=epochs if isinstance(epochs, int) else None,
    )
    step = max(run.step, run.history.last_step) if seen.alive else run.step
    return replace(status, epoch=run.epoch, step=step)


def _refuse() -> None:
    raise WrongState("This run is read-only. Control it where it is trained.")
