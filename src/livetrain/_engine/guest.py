"""A worker inside another framework's loop, which runs on the thread that calls ``fit``."""

import threading
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from typing import Any, Self

from torch import nn
from torch.optim import SGD, Optimizer

from livetrain._control import BadInput, Boundary, State, WrongState
from livetrain._engine.loop import Stopped
from livetrain._engine.own_loop import OwnLoop
from livetrain._engine.worker import TrainingWorker

_THEIRS = ("epochs", "on_fault", "resume", "distributed", "state")


class GuestWorker(TrainingWorker):
    """Has no thread of its own. A `Guest` lends it that of the framework."""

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

    @classmethod
    def _for(cls, model: nn.Module, options: Mapping[str, Any]) -> Self:
        if not isinstance(model, nn.Module) or next(model.parameters(), None) is None:
            raise BadInput(
                "Give the callback the nn.Module that is trained, with its layers built."
            )
        if taken := [name for name in _THEIRS if name in options]:
            raise BadInput(f"The framework is in charge of {taken}. Leave that out here.")
        # The real optimizers are made inside fit().
        worker = cls.from_loop(lambda run: None, model, SGD(model.parameters()), **options)
        worker.task.optimizers = {}
        return worker


class Guest:
    """What a framework's callback calls, on the thread that runs ``fit``.

    Attributes
    ----------
    worker : TrainingWorker
        That of the coming or the latest fit. A worker runs once, so each further fit gets its own.
    """

    def __init__(self, model: nn.Module, options: Mapping[str, Any]) -> None:
        self.worker = GuestWorker._for(model, options)
        self._options = options
        self._is_used = False
        self._is_stopped = False
        self._spans: ExitStack | None = None

    @property
    def is_live(self) -> bool:
        """Whether a fit is under way, and has not been stopped."""
        return self._spans is not None and not self._is_stopped

    def enter(
        self,
        model: nn.Module,
        optimizers: Sequence[Optimizer],
        epochs: int | None,
        state: Mapping[str, Any] | None = None,
    ) -> bool:
        """Begin a fit, and park if asked to. Return whether to go on."""
        if model is not self.worker.task.model:
            raise BadInput("The callback was made for another model. Make one for this model.")
        if self._is_used:
            self.worker = GuestWorker._for(model, self._options)
        self._is_used, self._is_stopped = True, False
        worker = self.worker
        if worker.status.state is State.FINISHED:  # stopped while it was idle
            return False
        worker.epochs = epochs
        worker.task.optimizers = {str(index): each for index, each in enumerate(optimizers)}
        worker.task.state = dict(state or {})
        worker._hand_over_to(threading.current_thread())
        self._spans = ExitStack()
        self._spans.enter_context(worker._running())
        worker._keeper.publish()  # the framework may have moved or loaded the model
        try:
            self._loop.begin()
        except Stopped:
            self._is_stopped = True
        else:
            self._spans.enter_context(self._loop.stepping())
        return self.is_live

    def reach(self, boundary: Boundary, values: Mapping[str, Any]) -> bool:
        """Log a step or an epoch, and park if asked to. Return whether to go on."""
        if self.is_live:
            try:
                self._loop.reach(boundary, values)
            except Stopped:
                self._is_stopped = True
        return self.is_live

    def leave(self, error: BaseException | None = None) -> None:
        """End the fit. An ``error`` that has ended it gets the finding as a note."""
        spans, self._spans = self._spans, None
        if spans is None:
            return
        is_interrupted = isinstance(error, KeyboardInterrupt | SystemExit)
        ending = Stopped() if is_interrupted or (self._is_stopped and not error) else error
        if ending:
            spans.__exit__(type(ending), ending, ending.__traceback__)
        else:
            spans.close()
        if error and self._loop.failure:
            error.add_note(str(self._loop.failure[0]))
            self.worker._failure_seen = True

    @property
    def _loop(self) -> OwnLoop:
        assert isinstance(self.worker._loop, OwnLoop)
        return self.worker._loop
