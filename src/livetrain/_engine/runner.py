"""The parts of one worker, and the life of its training thread."""

import logging
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from time import monotonic

import torch

from livetrain._control import (
    BadInput,
    Barrier,
    Events,
    Finding,
    FindingLog,
    History,
    Outcome,
    RunInUse,
    SerialExecutor,
    State,
    Status,
    WaitTimeout,
    WrongState,
    taking_logs,
    weakly,
)
from livetrain._engine import ownership
from livetrain._engine.checkpoints.checkpoint import Checkpoint, Place
from livetrain._engine.checkpoints.store import CheckpointStore
from livetrain._engine.checkpoints.writer import CheckpointWriter
from livetrain._engine.devices import ThreadDefaults
from livetrain._engine.distributed.process_group import group_of
from livetrain._engine.logger_feed import LoggerFeed
from livetrain._engine.loops.loop import Loop
from livetrain._engine.loops.recorder import Recorder
from livetrain._engine.options import Options
from livetrain._engine.remote_control import RemoteControl
from livetrain._engine.snapshots.previewer import Previewer
from livetrain._engine.state import learning_rates
from livetrain._engine.state.model_state import ModelState
from livetrain._engine.state.user_access import UserAccess
from livetrain._engine.strategy import Strategy
from livetrain._engine.task import Task, Trainable
from livetrain._engine.termination import sigterm
from livetrain._engine.threads import apply_thread_limit
from livetrain._integrity import Guard, ScriptGuard, WorkerGuard, sharded_modules
from livetrain._runs.storage import RunFolder, encode

_RANKS_CANNOT_REWIND = (
    "A distributed run can be rewound only on rank 0, and only if it has a run folder. Or load an "
    "earlier snapshot inside paused(edit=True) on one rank, and all ranks get its weights."
)
LISTENER_TIMEOUT = 10.0
"""Seconds that closing waits for a listener or a logger to return."""
_LOGGER_GRACE = 2.0  # seconds: enough for a quick logger, and a slow one must not hold up wait()

_logger = logging.getLogger("livetrain")


class Runner:
    """Builds the parts that a `TrainingWorker` commands, and starts and ends their threads.

    ``make_loop`` gets the arguments of `Loop`. A script comes with its ``guard``, and says
    whether its model ``is_sharded``.
    """

    def __init__(
        self,
        task: Trainable,
        make_loop: Callable[..., Loop],
        options: Options,
        guard: Guard | None = None,
        *,
        is_sharded: bool = False,
    ) -> None:
        group = group_of(task.model, options.distributed)
        if group and options.on_fault != "fail":
            raise BadInput(
                "A distributed run cannot pause after a fault, which may break its process "
                "group. Leave out on_fault, and continue from run_dir with resume=True."
            )
        self.task, self._options = task, options
        self.history = History()
        self._dispatcher = SerialExecutor("livetrain-events")
        self.events = Events(self._dispatcher)
        self.barrier = Barrier(weakly(self._on_status))
        self.log = (
            guard.log
            if isinstance(guard, ScriptGuard)
            else FindingLog(self.barrier.position, None, options.ignore)
        )
        self.log.listen(weakly(self._on_finding), self.barrier.position)
        if not guard and options.guard != "off":
            guard = WorkerGuard(
                task.model,
                task.optimizers,
                self.log,
                trace=options.guard == "trace",
                is_training=self.barrier.is_training,
                defined_at=task.defined_at,
                is_task=isinstance(task, Task),
            )
        guard = guard or Guard()
        keep = 1 if group and group.rank() else options.keep  # only rank 0 saves
        self.store = CheckpointStore(keep, self.history, weakly(self._save_soon))
        self.writer = CheckpointWriter(self.store, self.history, self.log, guard)
        device = torch.device(options.preview_device) if options.preview_device else None
        self.state = ModelState(
            task,
            self.barrier,
            guard,
            self.store,
            self.writer,
            self.history,
            options.settings,
            device,
        )
        self.access = UserAccess(self.state)
        self._strategy = Strategy(self.state, self.access, self.log)
        if group:  # imported here, because torch may be built without distributed support
            from livetrain._engine.distributed.sharded import ShardedStrategy
            from livetrain._engine.distributed.strategy import DistributedStrategy

            kind = (
                ShardedStrategy
                if is_sharded or sharded_modules(task.model)
                else DistributedStrategy
            )
            self._strategy = kind(group, self.state, self.access, self.log)
        self.loggers = LoggerFeed(() if group and group.rank() else options.loggers, self.log)
        self.recorder = Recorder(task, self.history, self.loggers, guard)
        self.loop = make_loop(self.state, self._strategy, options, self.recorder, self.events)
        if group and (group.rank() or options.run_dir is None):  # its checkpoints lack the others
            self.loop.cannot_rewind = _RANKS_CANNOT_REWIND
        self.previewer = Previewer(guard)
        self._process = os.getpid()
        self._starting = threading.Lock()
        self._own_thread: threading.Thread | None = None
        self._is_saved = self._strategy.open_run(self._open_folder)
        self._remote = RemoteControl(
            self.state, self.loop, weakly(self.stop), weakly(self.set_rate)
        )

    @property
    def is_alone(self) -> bool:
        return self._strategy.is_alone

    def start(self, worker: object) -> None:
        """Train on a new thread. ``worker`` is what `ModelInUse` carries meanwhile."""
        defaults = ThreadDefaults()

        def train() -> None:
            with self.running(), defaults.applied():
                self.loop.train()

        thread = threading.Thread(target=train, name="livetrain-training", daemon=True)
        self.hand_over_to(thread, worker)

    def hand_over_to(self, thread: threading.Thread, worker: object) -> None:
        """Make this the training thread: a new one, or the caller. It must enter `running`."""
        with self._starting:
            self.barrier.check_idle()
            ownership.claim(thread, self.task.model, self.stop, worker)
            self._remote.end_idle_beat()
            self._own_thread = None if thread is threading.current_thread() else thread
            self._keep_executors_alive(True)
            if self._is_saved:
                sigterm.add(self.stop)
            self.barrier.start(thread)

    @contextmanager
    def running(self) -> Iterator[None]:
        apply_thread_limit()
        outcome = Outcome.FAILED
        try:
            self.writer.start()
            self._remote.start()
            self.loggers.start()
            with self.loop.running(), taking_logs(self.recorder.log):
                yield
            outcome = self.loop.outcome
        finally:
            sigterm.note_saving(self.stop)
            self.loggers.finish()
            self.writer.close(partial(self._remote.finish, outcome))
            if (finding := self.writer.taken_over) and not self.loop.failure:
                outcome, self.loop.failure = Outcome.FAILED, (finding, RunInUse(finding.message))
            self._strategy.close(started=True)
            if sigterm.has_come():
                self.loggers.wait(_LOGGER_GRACE)
            sigterm.remove(self.stop)
            ownership.release(threading.current_thread(), ends=self._own_thread is not None)
            self._keep_executors_alive(False)
            self.barrier.finish(outcome)

    def set_rate(self, groups: list[learning_rates.Group], rate: float) -> None:
        if self.loop.cannot_set_rate:
            raise WrongState(self.loop.cannot_set_rate)

        def on_training_thread() -> None:
            self._strategy.set_rate(groups, rate)
            self.state.guard.note(f"the learning rate was set to {rate:g}")
            self.history.mark(self.barrier.status.step, "rate", f"learning rate {rate:g}")
            self.state.update_checkpoint()

        with self._starting:
            is_idle = self.barrier.status.state is State.IDLE
            if is_idle or not self.barrier.submit(on_training_thread):
                self._strategy.set_rate(groups, rate)

    def stop(self) -> None:
        with self._starting:
            never_ran = self.barrier.stop()
        if never_ran:
            self._remote.end_idle_beat()
            self.writer.close(partial(self._remote.finish, Outcome.STOPPED))
            self._strategy.close(started=False)
            for job in self.barrier.take_jobs(last=True):
                job()

    def join(self, timeout: float | None) -> Status:
        """Block until the run has finished and its events are delivered."""
        began = monotonic()
        status = self._wait_for_training(timeout)
        left = None if timeout is None else max(0.0, timeout - (monotonic() - began))
        # A listener may be waiting for the hold that the caller has.
        if not self.barrier.is_held_here and not self._dispatcher.drain(left):
            raise WaitTimeout(f"The run has finished, but after {timeout} s a listener is busy.")
        left = _LOGGER_GRACE if timeout is None else timeout - (monotonic() - began)
        self.loggers.wait(min(left, _LOGGER_GRACE))
        return self.loop.describe(status)

    def close(self) -> None:
        if self._process != os.getpid():  # a forked child: the run and its threads are the parent's
            return
        self.stop()
        # These first, because `on_epoch` and listeners may still ask for previews.
        self._wait_for_training(None)
        if not (self.barrier.is_held_here or self._dispatcher.drain_unless_stuck(LISTENER_TIMEOUT)):
            _logger.warning(
                "A listener has not returned for %g s, so the worker is closed without it. Hand "
                "work that may block to a thread of your own.",
                LISTENER_TIMEOUT,
            )
        self.loggers.close(LISTENER_TIMEOUT)
        self.previewer.close()
        self.drain()

    def drain(self) -> None:
        """Block until no preview and no save is left to do."""
        self.previewer.executor.drain()
        if not self.barrier.is_held_here:
            self._remote.drain()
        self.writer.executor.drain()

    def _wait_for_training(self, timeout: float | None) -> Status:
        status = self.barrier.wait(timeout)
        if self._own_thread:
            self._own_thread.join()
        return status

    def _open_folder(self) -> bool:
        options = self._options
        if options.run_dir is None:
            if options.resume:
                raise BadInput("resume=True needs the run_dir to resume from.")
            return False
        sample = Checkpoint.take(self.task, self.state.snapshots.latest, Place())
        encode({"model": sample.entries, **sample.rest})  # raises if it cannot be saved
        folder = RunFolder(Path(options.run_dir).expanduser().absolute(), resume=options.resume)
        self.writer.open(folder, options.as_settings(), self._resume, options.defer_lock)
        return True

    def _resume(self, checkpoint: Checkpoint) -> None:
        checkpoint.add_groups(self.task)
        checkpoint.check_fits(self.task)
        self.state.restore(checkpoint)

    def _keep_executors_alive(self, alive: bool) -> None:
        for executor in (self._dispatcher, self.previewer.executor, self.writer.executor):
            executor.keep_alive(alive)

    def _on_status(self, status: Status) -> None:
        if status.state is State.PAUSED:
            self.history.mark(status.step, "pause")
        self.events.status_changed.emit(self.loop.describe(status))

    def _on_finding(self, finding: Finding) -> None:
        self.events.finding_reported.emit(finding)
        self._save_soon()

    def _save_soon(self) -> None:
        self.writer.save_soon()
