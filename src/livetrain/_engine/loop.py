"""What the training thread does."""

import threading
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from livetrain._control import (
    BadInput,
    Barrier,
    Boundary,
    EpochResult,
    Events,
    Finding,
    FindingLog,
    History,
    Outcome,
)
from livetrain._engine import numbers, ownership
from livetrain._engine.checkpoint import drop_gradients, modes_of, set_modes
from livetrain._engine.keeper import Keeper
from livetrain._engine.stateful import get_torch_rng, set_global_rng
from livetrain._engine.task import Task
from livetrain._integrity import NoGuard


class _Stopped(BaseException):
    """Unwinds the loop from a boundary."""


@dataclass
class Loop:
    """Runs epochs, meets the barrier at each boundary, and recovers from faults."""

    task: Task
    epochs: int | None
    parks_on_fault: bool
    barrier: Barrier
    keeper: Keeper
    guard: NoGuard
    history: History
    log: FindingLog
    events: Events
    failure: tuple[Finding, BaseException] | None = None
    _replay: Callable[[], None] | None = None

    def run(self) -> Outcome:
        """Train until the run ends. Never raises."""
        self.barrier.take_over()
        with self.guard.running():
            try:
                self.guard.accept("")
                self.keeper.publish_if_changed()
                self.keeper.mark_good()
                with suppress(_Stopped):
                    self._train()
            except BaseException as error:  # even the recovery failed
                self.failure = self.log.report(self.guard.explain(error, None)), error
            self._wind_up()
        if self.failure:
            return Outcome.FAILED
        return Outcome.COMPLETED if self._is_complete() else Outcome.STOPPED

    def _is_complete(self) -> bool:
        return self.epochs is not None and self.barrier.status.epoch >= self.epochs

    def _train(self) -> None:
        while not self.failure:
            self._cross("epoch")
            if self._is_complete():
                return
            try:
                self._run_epoch()
            except _Stopped:
                raise
            except BaseException as error:
                self._recover(error)

    def _wind_up(self) -> None:
        try:
            if jobs := self.barrier.take_jobs(last=True):
                self.guard.leave_alone()
            for job in jobs:
                job()
            self.keeper.publish()
        except BaseException as error:
            self.failure = self.failure or (self.log.report(self.guard.explain(error, None)), error)

    def _cross(self, boundary: Boundary) -> None:
        """Run the jobs that are due, park if asked to, and unwind if stopped."""
        barrier = self.barrier
        self._run_jobs()
        if barrier.is_wanted_at(boundary) and not barrier.is_stopping:
            self.guard.leave_alone()
            self.keeper.publish_if_stale()
            while job := barrier.park(boundary):
                job()
            self.keeper.check_untouched()
            self._run_jobs()
        if barrier.is_stopping:
            raise _Stopped

    def _run_jobs(self) -> None:
        for job in self.barrier.take_jobs():
            self.guard.leave_alone()
            job()

    def _run_epoch(self) -> None:
        start = self.barrier.status
        self.history._truncate(start.step)  # what a faulty epoch left stays on show until now
        logged: defaultdict[str, list[float]] = defaultdict(list)
        step = start.step
        for number, batch in enumerate(self.task.data, 1):
            values = self._step(batch, number)
            step += 1
            self.history._append(step, values)
            self.barrier.set_position(start.epoch, step)
            for name, value in values.items():
                logged[name].append(value)
            self._cross("step")
        if step == start.step:
            raise BadInput(
                f"data was empty in epoch {start.epoch + 1}. It must give at least one batch "
                "each time it is iterated; a generator that __iter__ hands out twice does not."
            )
        means = {name: sum(values) / len(values) for name, values in logged.items()}
        self._end_epoch(EpochResult(epoch=start.epoch + 1, step=step, metrics=means))

    def _step(self, batch: Any, number: int) -> dict[str, float]:
        if self.task.replay:
            rng = get_torch_rng()
            self._replay = lambda: self._run_again(batch, number, rng)
        values = self._run_step(batch, number)
        self._replay = None
        return values

    def _run_step(self, batch: Any, number: int) -> dict[str, float]:
        with self.guard.stepping(batch, number):
            returned = numbers.named(self.task.step(batch))
            values = numbers.as_numbers(returned, "step")
            self.guard.check_losses(numbers.losses_among(returned, values))
        return values

    def _run_again(self, batch: Any, number: int, rng: dict[str, Any]) -> None:
        drop_gradients(self.task)
        if ownership.is_alone(threading.current_thread()):
            set_global_rng(rng)
        self._run_step(batch, number)

    def _end_epoch(self, result: EpochResult) -> None:
        keeper = self.keeper
        assert keeper.last_good
        with self.guard.calling_back():
            scores = self._validate()
            self.history._append(result.step, scores)
            metrics = {**result.metrics, **scores}
            result = EpochResult(epoch=result.epoch, step=result.step, metrics=metrics)
            if self.task.on_epoch:
                self.task.on_epoch(result)
        good, snapshot = keeper.last_good.snapshot, keeper.take_snapshot(result.epoch, result.step)
        self.guard.check_epoch(good._weights, snapshot._weights, result.step - good.step)
        keeper.latest = snapshot
        keeper.mark_good()
        self.barrier.set_position(result.epoch, result.step)
        self.events.epoch_finished._emit(result)

    def _validate(self) -> dict[str, float]:
        model = self.task.model
        if self.task.validate is None:
            return {}
        modes = modes_of(model)
        try:
            model.eval()
            scores = numbers.as_numbers(numbers.named(self.task.validate(model)), "validate")
        finally:
            set_modes(model, modes)
        return {f"val/{name}": score for name, score in scores.items()}

    def _recover(self, error: BaseException) -> None:
        replay, self._replay = self._replay, None
        finding = self.log.report(self.guard.explain(error, replay))
        self.keeper.roll_back(rng=ownership.is_alone(threading.current_thread()))
        if self.parks_on_fault and not self.barrier.is_stopping:
            self.barrier.request_pause("epoch")
        else:
            self.failure = finding, error
