"""The worker: a training thread, and the commands that steer it."""

import threading
from collections.abc import Callable, Hashable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from functools import partial
from inspect import getattr_static
from numbers import Integral
from time import monotonic
from types import TracebackType
from typing import Any, Literal, Self, TypeVar

import torch
from torch import nn
from torch.optim import Optimizer

from livetrain._control import (
    BadInput,
    Barrier,
    Boundary,
    Events,
    Finding,
    FindingLog,
    History,
    Lane,
    Outcome,
    Preview,
    State,
    Status,
    TrainingFailed,
    WaitTimeout,
    WrongState,
)
from livetrain._engine import ownership, rates
from livetrain._engine.futures import JobFuture, fulfil
from livetrain._engine.keeper import Keeper
from livetrain._engine.loop import Loop
from livetrain._engine.previews import Previewer
from livetrain._engine.snapshot import Snapshot
from livetrain._engine.task import Predict, Task, default_predict
from livetrain._integrity import Guard, NoGuard

T = TypeVar("T")


class TrainingWorker:
    """Trains a `Task` on its own thread. A worker runs once.

    Every method may be called from any thread, and says so if it blocks. Leaving a ``with``
    block closes the worker, and raises a failure that `wait` has not.

    Parameters
    ----------
    task : Task
    epochs : int or None
        None trains until `stop`.
    guard : {"on", "off", "trace"}
        "trace" records every op: several times slower, but it needs no replay to name a line.
    on_fault : {"fail", "pause"}
        After a fault the model returns to its last good epoch. "pause" then parks there, so
        that the cause can be mended and the run resumed.

    Attributes
    ----------
    task, epochs
        As given.
    history : mapping of str to Series
    events
        ``status_changed``, ``epoch_finished`` and ``finding_reported``, each with ``connect``
        and ``disconnect``. Listeners run late but in order, on a dispatcher thread.
    """

    def __init__(
        self,
        task: Task,
        epochs: int | None = None,
        *,
        guard: Literal["on", "off", "trace"] = "on",
        on_fault: Literal["fail", "pause"] = "fail",
    ) -> None:
        _check_arguments(task, epochs, guard, on_fault)
        self.task = task
        self.epochs = epochs
        self.history = History()
        self._dispatcher = Lane("livetrain-events")
        self.events = Events(self._dispatcher)
        self._barrier = barrier = Barrier(self.events.status_changed._emit)
        self._log = FindingLog(barrier.position, self.events.finding_reported._emit)
        self._guard = NoGuard()
        if guard != "off":
            self._guard = Guard(
                task.model,
                task.optimizers,
                self._log,
                trace=guard == "trace",
                is_training=barrier.is_training,
                defined_at=task._defined_at,
            )
        self._keeper = Keeper(task, barrier, self._guard)
        self._previewer = Previewer(self._guard)
        self._loop = Loop(
            task,
            epochs,
            on_fault == "pause",
            barrier,
            self._keeper,
            self._guard,
            self.history,
            self._log,
            self.events,
        )
        self._starting = threading.Lock()
        self._thread: threading.Thread | None = None
        self._failure_seen = False

    def __repr__(self) -> str:
        status = self.status
        return f"<TrainingWorker {status.state}, epoch {status.epoch}, step {status.step}>"

    @property
    def status(self) -> Status:
        """The state, the outcome, and the epochs and steps that are complete."""
        return self._barrier.status

    @property
    def findings(self) -> tuple[Finding, ...]:
        """The findings so far, oldest first."""
        return self._log.findings

    def start(self) -> None:
        """Start training.

        Raises
        ------
        ModelInUse
            If an unfinished worker trains one of the model's parameters.
        """
        stream = torch.cuda.current_stream() if torch.cuda.is_initialized() else None
        thread = threading.Thread(
            target=self._run, args=(stream,), name="livetrain-training", daemon=True
        )
        with self._starting:
            self._barrier.check_idle()
            ownership.claim(thread, self.task.model, self.stop)
            self._thread = thread
            self._keep_lanes_warm(True)
            self._barrier.start(thread)

    def pause(self, timeout: float | None = None, *, at: Boundary = "epoch") -> Status:
        """Block until the training thread is parked, or the run has finished.

        On an idle worker it returns at once, and the run will park before its first step.

        Raises
        ------
        PauseTimeout
            If ``timeout`` seconds pass first. This request is then removed.
        PauseWithdrawn
            If `resume` is called first.
        """
        return self._barrier.pause(at, timeout)

    def request_pause(self, *, at: Boundary = "epoch") -> None:
        """Ask for a pause at the end of the epoch, or of the step, and return at once."""
        self._barrier.request_pause(at)

    def resume(self) -> None:
        """Remove all pause requests, reached or not. A hold stays."""
        self._barrier.resume()

    @contextmanager
    def paused(
        self, timeout: float | None = None, *, at: Boundary = "epoch", edit: bool = False
    ) -> Iterator[Status]:
        """Block until this thread has the model to itself, for the length of a ``with`` block.

        Pass ``edit=True`` to change the model; a snapshot is then published on leaving.
        Otherwise the train and eval modes are restored, and changed weights are reported.
        """
        with self._barrier.hold(at, timeout), self._keeper.visit(edit=edit):
            yield self.status

    def submit(self, fn: Callable[[], T], *, edit: bool = False) -> Future[T]:
        """Run ``fn()`` on the training thread, between two steps or while it is parked.

        ``edit`` is as in `paused`. An exception in ``fn`` fails the future, not the run.
        """
        if not callable(fn):
            raise BadInput(f"submit() takes a function, not {type(fn).__name__}.")

        def call() -> T:
            if threading.current_thread() is not self._thread:  # there is no training thread
                raise WrongState("The run has finished. Use `with worker.paused():` instead.")
            self._keeper.publish_if_stale()
            with self._keeper.visit(edit=edit):
                return fn()

        future: Future[T] = JobFuture(self._barrier)
        job = partial(fulfil, future, call)
        if not self._barrier.submit(job):
            job()
        return future

    def set_learning_rate(
        self,
        rate: float,
        *,
        optimizer: Optimizer | str | int | None = None,
        group: int | None = None,
    ) -> None:
        """Set the learning rate before the next step, with no pause.

        Where rates differ, name the ``optimizer`` (itself, its name or its position) and the
        index of the parameter ``group``. A scheduler in ``Task.state`` goes on from the new rate.
        """
        rate = rates.check_rate(rate)
        groups = rates.choose_groups(self.task, optimizer, group)

        def apply() -> None:
            rates.set_rate(self.task, groups, rate)
            self._guard.note(f"the learning rate was set to {rate:g}")
            self._keeper.amend_last_good()

        with self._starting:
            if self.status.state is State.IDLE or not self._barrier.submit(apply):
                rates.set_rate(self.task, groups, rate)

    def snapshot(self) -> Snapshot:
        """Return the latest snapshot."""
        return self._keeper.latest

    def preview(
        self,
        x: Any,
        *,
        snapshot: Snapshot | None = None,
        predict: Predict | None = None,
        key: Hashable = None,
    ) -> Future[Preview]:
        """Run ``predict(replica, x)`` on the preview thread, with no pause.

        The replica holds ``snapshot``, by default the latest at this call. It is in eval mode,
        under ``torch.inference_mode``. Tensors and arrays in ``x`` are copied now. A newer
        request with the same ``key`` cancels this one if it is still queued.
        """
        model = self.task.model
        predict = predict or self.task.predict
        if predict is None and getattr_static(model, "forward") is nn.Module.forward:
            raise BadInput(
                f"A {type(model).__name__} has no forward to preview. Pass a function such as "
                "predict=lambda replica, x: replica['generator'](x)."
            )
        if not isinstance(snapshot, Snapshot | None):
            raise BadInput(f"snapshot must come from snapshot(); got {type(snapshot).__name__}.")
        return self._previewer.request(
            x, snapshot or self.snapshot(), predict or default_predict, key
        )

    def stop(self) -> None:
        """End the run after the current step, and return at once. It wakes a paused run."""
        with self._starting:
            never_ran = self._barrier.stop()
        if never_ran:
            for job in self._barrier.take_jobs(last=True):
                job()

    def wait(self, timeout: float | None = None) -> Status:
        """Block until the run has finished and its events are delivered.

        Raises
        ------
        TrainingFailed
            If a fault ended the run.
        WaitTimeout
            If ``timeout`` seconds pass first.
        """
        status = self._join(timeout)
        self._raise_failure()
        return status

    def close(self) -> None:
        """Stop the run, cancel queued previews, and block until all threads have ended."""
        self.stop()
        self._previewer.close()
        self._join(None)
        self._previewer.lane.drain()

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        self.close()
        if error is None and not self._failure_seen:
            self._raise_failure()

    def _run(self, stream: "torch.cuda.Stream | None") -> None:
        outcome = Outcome.FAILED
        try:
            if stream is not None:  # the current device and stream belong to a thread
                torch.cuda.set_stream(stream)
            outcome = self._loop.run()
        finally:
            ownership.release(threading.current_thread())
            self._keep_lanes_warm(False)
            self._barrier.finish(outcome)

    def _keep_lanes_warm(self, warm: bool) -> None:
        self._dispatcher.keep_warm(warm)
        self._previewer.lane.keep_warm(warm)

    def _join(self, timeout: float | None) -> Status:
        began = monotonic()
        status = self._barrier.wait(timeout)
        if self._thread:
            self._thread.join()
        left = None if timeout is None else max(0.0, timeout - (monotonic() - began))
        # A listener may be waiting for the hold that the caller has.
        if not self._barrier.is_held_here and not self._dispatcher.drain(left):
            raise WaitTimeout(f"The run has finished, but after {timeout} s a listener is busy.")
        return status

    def _raise_failure(self) -> None:
        if self._loop.failure:
            self._failure_seen = True
            finding, error = self._loop.failure
            raise TrainingFailed(str(finding), self.findings) from error


def _check_arguments(task: object, epochs: object, guard: object, on_fault: object) -> None:
    if not isinstance(task, Task):
        raise BadInput(f"A worker takes a livetrain.Task, not {type(task).__name__}.")
    whole = isinstance(epochs, Integral) and not isinstance(epochs, bool)
    if epochs is not None and not (whole and epochs >= 0):  # type: ignore[operator]
        raise BadInput(f"epochs={epochs!r} is no count. Use a whole number, or None for no end.")
    if guard not in ("on", "off", "trace"):
        raise BadInput(f"guard={guard!r} is unknown. Use 'on', 'off' or 'trace'.")
    if on_fault not in ("fail", "pause"):
        raise BadInput(f"on_fault={on_fault!r} is unknown. Use 'fail' or 'pause'.")
