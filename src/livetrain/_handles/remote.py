"""The handle of a run that is known only through its folder."""

import math
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from functools import lru_cache
from pathlib import Path
from time import monotonic
from typing import Any

import livetrain as lt
from livetrain._control import (
    AnySnapshot,
    Events,
    Finding,
    History,
    Preview,
    SerialExecutor,
    State,
    Status,
    WrongState,
    run_into,
)

_MIN_INTERVAL = 1.0
_REST = 10  # times the length of a read: a long history on a network disk takes a while


class RemoteRun:
    """A read-only `RunHandle`. It never locks or writes the folder, and sends no events.

    ``load_model`` builds the run's model from a state dict. Without it there are no previews.
    """

    is_read_only = True

    def __init__(
        self, run: "lt.Run", load_model: Callable[[Mapping[str, Any]], Any] | None = None
    ) -> None:
        self.run = run
        self.folder: Path | None = run.path
        self._executor = SerialExecutor("livetrain-preview")
        self.events = Events(self._executor)
        self._load: Any = load_model and lru_cache(2)(lambda x: load_model(x.state_dict()))
        self._reading = run_into(Future[None](), lambda: None)
        self._due_at = 0.0

    @property
    def status(self) -> Status:
        run, epochs = self.run, self.run.settings.get("epochs")
        state = State.RUNNING if run.alive else State.FINISHED
        return Status(state=state, epoch=run.epoch, step=run.step, epochs=epochs)

    @property
    def history(self) -> History:
        return self.run.history

    @property
    def findings(self) -> tuple[Finding, ...]:
        return self.run.findings

    @property
    def checkpoint_steps(self) -> Mapping[int, int]:
        return self.run.checkpoint_steps

    @property
    def latest_snapshot(self) -> AnySnapshot | None:
        return self.run.snapshot() if self.run.step else None

    def refresh(self) -> Future[None]:
        last = self._reading
        if monotonic() >= self._due_at:
            self._due_at, self._reading = math.inf, self._executor.submit(self._read)
        return last

    def snapshot(self, epoch: int) -> Future[AnySnapshot]:
        return self._executor.submit(lambda: self.run.snapshot(epoch))

    def preview(self, x: Any, snapshot: AnySnapshot, predict: Any = None) -> Future[Preview]:
        def call() -> Preview:
            assert self._load
            assert predict
            output = predict(self._load(snapshot), x)
            return Preview(output=output, snapshot_id=0, epoch=snapshot.epoch, step=snapshot.step)

        return self._executor.submit(call)

    def _refuse(self, *args: Any, **kwargs: Any) -> Future[None]:
        future = Future[None]()
        future.set_exception(WrongState("This run is read-only. Control it where it is trained."))
        return future

    request_pause = resume = stop = set_learning_rate = rewind = _refuse

    def _read(self) -> None:
        began = monotonic()
        try:
            new, old = lt.load_run(self.run.path), self.run
            if any(getattr(new, key) != getattr(old, key) for key in ("step", "findings", "alive")):
                self.run = new
        finally:
            self._due_at = monotonic() + max(_MIN_INTERVAL, _REST * (monotonic() - began))
