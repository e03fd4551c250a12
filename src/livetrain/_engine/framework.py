"""A worker inside another framework's loop, which runs on the thread that calls ``fit``."""

import copy
import threading
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, cast

from torch import nn
from torch.optim import Optimizer

from livetrain._control import BadInput, Boundary, RunExists, RunInUse, State, WrongState
from livetrain._engine.loops.user_loop import LoopTask, UserLoop
from livetrain._engine.strategy import Stopped
from livetrain._engine.worker import TrainingWorker

_SET_BY_FRAMEWORK = ("epochs", "on_fault", "resume", "distributed", "state")


class FrameworkWorker(TrainingWorker):
    """Has no thread of its own: a `FrameworkAdapter` calls it on that of the framework."""

    _fit: ExitStack | None = None
    _is_stopped = False

    def start(self) -> None:
        """Refuse: the framework's ``fit`` starts this worker."""
        raise WrongState(
            "A callback's worker starts when you call fit(). To steer it meanwhile, call fit() "
            "on a thread of your own, and join that thread to wait for it."
        )

    def set_learning_rate(self, rate: float, **which: Any) -> None:
        if not self.task.optimizers:
            raise WrongState("There is no optimizer before fit() has begun. Set the rate later.")
        super().set_learning_rate(rate, **which)

    @property
    def can_start(self) -> bool:
        return False

    @property
    def has_stepped(self) -> bool:
        """Whether the epoch under way has had a step."""
        return self._loop.has_stepped

    @property
    def is_fitting(self) -> bool:
        """Whether a fit is under way, and has not been stopped."""
        return self._fit is not None and not self._is_stopped

    def begin_fit(self, epochs: int | None, earlier_steps: int) -> bool:
        """Take the calling thread, and park if asked to. Return whether to go on."""
        if self.status.state is State.FINISHED:  # stopped while it was idle
            return False
        self.epochs = self._loop.epochs = epochs
        self._runner.loggers.earlier_steps = earlier_steps
        self._runner.hand_over_to(threading.current_thread(), self)
        self._fit = ExitStack()
        self._fit.enter_context(self._runner.running())
        self._state.snapshots.publish()  # the framework may have moved or loaded the model
        try:
            self._loop.begin()
        except Stopped:
            self._is_stopped = True
        else:
            self._fit.enter_context(self._loop.stepping())
        return self.is_fitting

    def reach(self, boundary: Boundary, values: Mapping[str, Any]) -> bool:
        """Log a step or an epoch, and park if asked to. Return whether to go on."""
        if self.is_fitting:
            try:
                self._loop.reach(boundary, values)
            except Stopped:
                self._is_stopped = True
        return self.is_fitting

    def log(self, values: Mapping[str, Any]) -> None:
        """Log more numbers for the last step."""
        if self.is_fitting:
            self._loop.log(values, are_scores=False)

    def log_scores(self, scores: Mapping[str, Any]) -> None:
        """Log a validation as ``val/name``, anywhere in an epoch. The epoch's last one rates it."""
        if self.is_fitting:
            self._loop.log(scores, are_scores=True)

    def end_fit(self, error: BaseException | None = None) -> None:
        """End the fit. An ``error`` that has ended it gets the finding as a note."""
        fit, self._fit = self._fit, None
        if fit is None:
            return
        is_interrupted = isinstance(error, KeyboardInterrupt | SystemExit)
        ending = Stopped() if is_interrupted or (self._is_stopped and not error) else error
        if ending:
            fit.__exit__(type(ending), ending, ending.__traceback__)
        else:
            fit.close()
        if error and self._loop.failure:
            error.add_note(str(self._loop.failure[0]))
            self._failure_seen = True

    @property
    def _loop(self) -> UserLoop:
        return cast(UserLoop, self._runner.loop)


class FrameworkAdapter:
    """What a framework's callback holds: the `worker` of the coming or the latest fit."""

    def __init__(self, model: nn.Module, options: Mapping[str, Any]) -> None:
        if not isinstance(model, nn.Module) or next(model.parameters(), None) is None:
            raise BadInput(
                "Give the callback the nn.Module that is trained, with its layers built."
            )
        if taken := [name for name in _SET_BY_FRAMEWORK if name in options]:
            raise BadInput(f"The framework is in charge of {taken}. Leave that out here.")
        self._options = rest = dict(options)
        self._task = LoopTask(model, rest.pop("predict", None), None, rest.pop("replica", None))
        self._fits = self._earlier_steps = 0
        self.worker = self._new_worker()

    def begin_fit(
        self,
        model: nn.Module,
        optimizers: Sequence[Optimizer],
        epochs: int | None,
        state: Mapping[str, Any] | None = None,
        steps_per_epoch: int | None = None,
        earlier_steps: int = 0,
    ) -> bool:
        """Like the worker's. A worker runs once, so each further fit gets a new one.

        Loggers count on from the framework's ``earlier_steps``, or else from the last fit.
        """
        if model is not self._task.model:
            raise BadInput("The callback was made for another model. Make one for this model.")
        self._earlier_steps = earlier_steps or self._earlier_steps + self.worker.status.step
        if self._fits:
            self._task = copy.copy(self._task)
            self._task.optimizers, self._task.state = {}, {}
            self.worker = self._new_worker()
        self._fits += 1
        self._task.optimizers = {str(index): each for index, each in enumerate(optimizers)}
        self._task.state, self._task.epoch_length = dict(state or {}), steps_per_epoch
        return self.worker.begin_fit(epochs, self._earlier_steps)

    def _new_worker(self) -> FrameworkWorker:
        options = dict(self._options)
        if self._fits and (folder := options.get("run_dir")):
            options["run_dir"] = f"{Path(folder).expanduser().absolute()}-fit{self._fits + 1}"
        try:
            return FrameworkWorker(self._task, **options)
        except RunExists as error:
            if not isinstance(error, RunInUse):
                error.args = (
                    f"{options['run_dir']} already holds a run. Give the callback a new run_dir, "
                    "also when the framework resumes from a checkpoint of its own.",
                )
            raise
