"""The worker: the commands that steer a training thread."""

import os
from collections.abc import Callable, Collection, Hashable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from contextlib import contextmanager
from functools import partial
from inspect import getattr_static, isgeneratorfunction
from pathlib import Path
from typing import Any, Literal, Self, TypeVar

import torch
from torch import nn
from torch.optim import Optimizer

from livetrain._control import (
    BadInput,
    Boundary,
    Finding,
    LayerFigures,
    Preview,
    Samples,
    State,
    Status,
    TrainingFailed,
    WrongState,
    run_into,
)
from livetrain._engine import ownership
from livetrain._engine.checkpoints.store import KEEP
from livetrain._engine.logger_feed import Logger
from livetrain._engine.loops.task_loop import TaskLoop
from livetrain._engine.loops.user_loop import LoopRun, LoopTask, UserLoop
from livetrain._engine.options import Best, Options
from livetrain._engine.runner import Runner
from livetrain._engine.schedulers import unlisted_schedulers
from livetrain._engine.snapshots.snapshot import ModelSnapshot, Snapshot
from livetrain._engine.state import learning_rates
from livetrain._engine.task import (
    Optimizers,
    Predict,
    Task,
    default_predict,
    named_optimizers,
)
from livetrain._engine.threads import JobFuture
from livetrain._integrity import mark_as_users
from livetrain._notebook import run_as_html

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
        After a fault the model returns to its last checkpoint. "pause" then parks there, so
        that the cause can be fixed and the run resumed.
    run_dir : path, optional
        A folder in which to keep the run. It is locked from now until the run finishes.
    resume : bool
        Continue the run in ``run_dir``, if there is one; ``epochs`` is then the total. The
        task is put into the saved state now, but keeps the hyper-parameters that the program has
        changed since. Without this, such a folder raises `RunExists`.
    best : (str, {"min", "max"}), optional
        The metric by which an epoch is kept as the best. By default the lowest validation
        loss, or else the lowest training loss.
    keep : int
        How many checkpoints to keep at most.
    settings : dict, optional
        JSON data of your own to record in the run folder.
    distributed : bool, optional
        Whether the workers on all ranks of the process group act as one. By default they do if
        the model is or holds a DistributedDataParallel. Each rank's constructor then blocks
        until all are called. Pass True for a task that averages its gradients by hand.
    defer_lock : bool
        Only read ``run_dir`` until the first step, edit or rewind, so that looking at a paused
        run writes nothing. That change fails with `RunInUse` if another worker came first.
    snapshot_every, checkpoint_every : float or None
        Inside a long epoch, also take one after this many seconds of training; less often, if
        that would cost more than 2% of the time. None takes them only at an epoch's end.
    loggers : list, optional
        Objects with ``log(step, {name: number})``, such as `livetrain.loggers.TensorBoard`. Each
        is called on a thread of its own, so it may be slow or raise.
    ignore : list of str
        The codes of findings to switch off.
    preview_device : str or torch.device, optional
        Where previews run; "cpu" leaves a GPU's memory to training. By default they run where
        the model is, but for a model on MPS on the CPU.
    save_samples : bool
        Log `samples` after each epoch, as texts and images. Your data is then in the run folder.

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
        task: Task | LoopTask,
        epochs: int | None = None,
        *,
        guard: Literal["on", "off", "trace"] = "on",
        on_fault: Literal["fail", "pause"] = "fail",
        run_dir: str | os.PathLike[str] | None = None,
        resume: bool = False,
        best: Best | None = None,
        keep: int = KEEP,
        settings: Mapping[str, Any] | None = None,
        distributed: bool | None = None,
        defer_lock: bool = False,
        snapshot_every: float | None = 5,
        checkpoint_every: float | None = 600,
        loggers: Sequence[Logger] = (),
        ignore: Collection[str] = (),
        preview_device: str | torch.device | None = None,
        save_samples: bool = False,
    ) -> None:
        if not isinstance(task, Task | LoopTask):
            raise BadInput(f"A worker takes a livetrain.Task, not {type(task).__name__}.")
        options = Options(
            epochs=epochs,
            guard=guard,
            on_fault=on_fault,
            best=best,
            keep=keep,
            run_dir=run_dir,
            resume=resume,
            defer_lock=defer_lock,
            settings=settings or {},
            distributed=distributed,
            snapshot_every=snapshot_every,
            checkpoint_every=checkpoint_every,
            loggers=loggers,
            ignore=ignore,
            preview_device=preview_device,
            save_samples=save_samples,
        )
        loop = partial(TaskLoop, task) if isinstance(task, Task) else partial(UserLoop, task)
        with ownership.opening(run_dir, self):
            self._runner = runner = Runner(task, loop, options)
        self._options = options
        self._run_dir = None if run_dir is None else Path(run_dir).expanduser().absolute()
        self._barrier, self._state, self._access = runner.barrier, runner.state, runner.access
        self._failure_seen = False
        self.task, self.epochs = task, epochs
        self.history, self.events = runner.history, runner.events

    @classmethod
    def from_loop(
        cls,
        train: Callable[[LoopRun], object],
        model: nn.Module,
        optimizer: Optimizers,
        *,
        predict: Predict | None = None,
        state: Mapping[str, Any] | None = None,
        replica: Callable[[], nn.Module] | None = None,
        **options: Any,
    ) -> Self:
        """Make a worker for a loop that already exists, and is to keep its shape.

        ``train(run)`` calls ``run.end_epoch()`` after each epoch, and may call
        ``run.end_step(loss=loss)`` after each step. A stop unwinds it with a BaseException. A
        rewind leaves its data and its schedule as they are, and no step is replayed.
        The other arguments are those of `Task` and of this class.
        """
        if not callable(train) or isgeneratorfunction(train):
            raise BadInput("train must be a plain function: put run.end_epoch() in place of yield.")
        if options.get("on_fault", "fail") != "fail" or "epochs" in options:
            raise BadInput(
                "A loop of your own counts its epochs itself, and cannot go on after a fault. "
                "Leave out epochs and on_fault, or write it as a Task."
            )
        mark_as_users(train)
        task = LoopTask(model, predict, state, replica)
        task.optimizers, task.train = named_optimizers(optimizer, model), train
        task.state |= unlisted_schedulers(task.optimizers, task.state)
        return cls(task, **options)

    def __repr__(self) -> str:
        status = self.status
        return f"<TrainingWorker {status.state}, epoch {status.epoch}, step {status.step}>"

    def _repr_html_(self) -> str:
        status, best = self.status, self.best_epoch
        total = "" if status.epochs is None else f" of {status.epochs}"
        words = (
            f"{status.outcome or status.state} · epoch {status.epoch}{total} · step {status.step}"
        )
        best_step = self.snapshot_steps.get(best or -1)
        return run_as_html(words.capitalize(), self.history, self.findings, best, best_step)

    @property
    def settings(self) -> dict[str, Any]:
        """The ``settings`` that were given, with the worker's own, as a run folder records them."""
        return {**self._options.own_settings(), **self._options.settings}

    @property
    def run_dir(self) -> Path | None:
        """The run's folder, if it has one."""
        return self._run_dir

    @property
    def status(self) -> Status:
        """The state, the outcome, the epochs and steps so far, and the learning rates."""
        return self._runner.loop.describe(self._barrier.status)

    @property
    def findings(self) -> tuple[Finding, ...]:
        """The findings so far, oldest first."""
        return self._runner.log.findings

    @property
    def layers(self) -> Mapping[str, LayerFigures]:
        """Each layer's latest figures, by name. The guard samples them now and then."""
        return self._state.guard.layers

    @property
    def samples(self) -> Samples:
        """The latest batch, and the samples with the highest loss. Any thread; never blocks."""
        return self._state.guard.samples

    @property
    def checkpoints(self) -> tuple[int, ...]:
        """The epochs that `rewind` can go back to, oldest first."""
        return tuple(self.checkpoint_steps)

    @property
    def checkpoint_steps(self) -> dict[int, int]:
        """The step at which each of `checkpoints` ended."""
        return {} if self._runner.loop.cannot_rewind else self.snapshot_steps

    @property
    def snapshot_steps(self) -> dict[int, int]:
        """The same for the epochs that `snapshot` has, also if this run cannot be rewound."""
        return {epoch: entry.step for epoch, entry in self._runner.store.epoch_ends.items()}

    @property
    def best_epoch(self) -> int | None:
        """The kept epoch that is best by the rule ``best``, or None while there is none."""
        return self._runner.store.best_epoch

    @property
    def can_start(self) -> bool:
        """Whether it waits for `start`. A framework's worker is started by the framework."""
        return self._barrier.status.state is State.IDLE

    def start(self) -> None:
        """Start training.

        Raises
        ------
        ModelInUse
            If an unfinished worker trains one of the model's parameters. It is the error's
            ``worker``.
        """
        self._runner.start(self)

    def pause(self, timeout: float | None = None, *, at: Boundary = "epoch") -> Status:
        """Block until the training thread is parked, or the run has finished.

        On an idle worker it returns at once, and the run will park before its first step.
        A run that is already paused in mid-epoch stays there.

        Raises
        ------
        PauseTimeout
            If ``timeout`` seconds pass first. This request is then removed.
        PauseWithdrawn
            If `resume` is called first.
        """
        return self._runner.loop.describe(self._barrier.pause(at, timeout))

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
        with self._barrier.hold(at, timeout), self._access.using(edit=edit):
            yield self.status

    def submit(self, fn: Callable[[], T], *, edit: bool = False) -> Future[T]:
        """Run ``fn()`` on the training thread, between two steps or while it is parked.

        ``edit`` is as in `paused`. An exception in ``fn`` fails the future, not the run.
        """
        if not callable(fn):
            raise BadInput(f"submit() takes a function, not {type(fn).__name__}.")

        def call() -> T:
            if not self._barrier.is_trainer_here:  # there is no training thread
                raise WrongState("The run has finished. Use `with worker.paused():` instead.")
            if edit:
                self._state.snapshots.publish_if_stale()
            with self._access.using(edit=True) if edit else self._access.using_quickly():
                return fn()

        future: Future[T] = JobFuture(self._barrier)
        job: Any = partial(run_into, future, call)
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
        index of the parameter ``group``. A scheduler, or a loop that sets its own rate, goes on
        from the new rate and never rises above it: a warm-up ends there.
        """
        rate = learning_rates.check_rate(rate)
        self._runner.set_rate(learning_rates.choose_groups(self.task, optimizer, group), rate)

    def data_changed(self) -> None:
        """Say that the task has other data from now on, so a jump of the loss is no finding.

        Any thread; never blocks.
        """
        self._state.guard.expect_new_data()

    def rewind(self, epoch: int | Snapshot, timeout: float | None = None) -> None:
        """Go back to one of `checkpoints`: weights, optimizers, state, RNGs and history.

        It blocks for a hold at the next step. A running worker trains on from there, and a
        paused one stays paused. Later checkpoints are dropped, also from the run folder
        unless the run has finished. A result of ``snapshot(epoch)`` stands for its epoch, even
        if that has been dropped since. In a loop of your own, only the weights and the
        optimizers' state go back.
        """
        if self._runner.loop.cannot_rewind:
            raise WrongState(self._runner.loop.cannot_rewind)
        self._state.rewind(epoch, timeout)

    def snapshot(self, epoch: int | None = None) -> Snapshot:
        """Return the latest snapshot, or one of a kept epoch; only that may block, on the disk."""
        if epoch is None:
            return self._access.current_snapshot()
        return self._state.snapshots.of_epoch(epoch)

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
        snapshot = self.snapshot() if snapshot is None else snapshot
        if not isinstance(snapshot, ModelSnapshot):
            raise BadInput(f"snapshot must come from snapshot(); got {type(snapshot).__name__}.")
        return self._runner.previewer.request(x, snapshot, predict or default_predict, key)

    def stop(self) -> None:
        """End the run after the current step, and return at once. It wakes a paused run."""
        self._runner.stop()

    def wait(self, timeout: float | None = None) -> Status:
        """Block until the run has finished and its events are delivered.

        Loggers get two more seconds to catch up; `close` waits for slower ones.

        Raises
        ------
        TrainingFailed
            If a fault ended the run.
        WaitTimeout
            If ``timeout`` seconds pass first.
        """
        status = self._runner.join(timeout)
        self._raise_failure()
        return status

    def close(self) -> None:
        """Stop the run, cancel queued previews, and block until all threads have ended.

        Loggers get all that waits for them. A listener or a logger that is stuck for ten seconds
        is left behind, with a logged warning.
        """
        self._runner.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self.close()
        if error is None and not self._failure_seen:
            self._raise_failure()

    def _raise_failure(self) -> None:
        if self._runner.loop.failure:
            self._failure_seen = True
            finding, error = self._runner.loop.failure
            raise TrainingFailed(str(finding), self.findings) from error
