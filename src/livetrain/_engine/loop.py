"""What the training thread does."""

from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from livetrain._control import (
    BadInput,
    Boundary,
    EpochResult,
    Finding,
    Outcome,
)
from livetrain._engine import numbers, ownership
from livetrain._engine.assembly import Assembly
from livetrain._engine.checkpoint import modes_of, set_modes
from livetrain._engine.stateful import get_torch_rng, set_global_rng


class _Stopped(BaseException):
    """Unwinds the loop from a boundary."""


class Loop:
    """Runs epochs, meets the barrier at each boundary, and recovers from faults."""

    def __init__(self, parts: Assembly) -> None:
        self.task, self.options = parts.task, parts.options
        self.barrier, self.guard = parts.barrier, parts.guard
        self.keeper, self.shelf = parts.keeper, parts.shelf
        self.history, self.log, self.events = parts.history, parts.log, parts.events
        self.failure: tuple[Finding, BaseException] | None = None
        self._replay: Callable[[], None] | None = None

    def run(self) -> Outcome:
        """Train until the run ends. Never raises."""
        self.barrier.take_over()
        with self.guard.running():
            try:
                self.keeper.begin()
                with suppress(_Stopped):
                    self._train()
            except BaseException as error:  # even the recovery failed
                self.failure = self.log.report(self.guard.explain(error, None)), error
            self._wind_up()
        if self.failure:
            return Outcome.FAILED
        return Outcome.COMPLETED if self._is_complete() else Outcome.STOPPED

    def _is_complete(self) -> bool:
        return self.options.epochs is not None and self.barrier.status.epoch >= self.options.epochs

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
        if barrier.is_quiet:
            return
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
        step, cuts = start.step, self.shelf.cuts
        for number, batch in enumerate(self.task.data, 1):
            values = self._step(batch, number)
            step += 1
            self.history._append(step, values)
            self.barrier.set_position(start.epoch, step)
            for name, value in values.items():
                logged[name].append(value)
            self._cross("step")
            if self.shelf.cuts != cuts:
                return  # a rewind has undone this epoch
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
        with self.guard.begin_step(batch, number):
            returned = numbers.named(self.task.step(batch))
            values = numbers.as_numbers(returned, "step")
        self.guard.end_step(numbers.losses_among(returned, values))
        return values

    def _run_again(self, batch: Any, number: int, rng: dict[str, Any]) -> None:
        self.task.model.zero_grad()
        if ownership.is_alone(self.task.model):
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
        good, snapshot = keeper.last_good, keeper.take_snapshot(result.epoch, result.step)
        self.guard.check_epoch(good.weights, snapshot._weights, result.step - good.step)
        keeper.latest = snapshot
        keeper.mark_good(self.options.score(metrics))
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
        assert self.keeper.last_good
        self.keeper.go_to(self.keeper.last_good, "the run went back to its last good epoch")
        if self.options.on_fault == "pause" and not self.barrier.is_stopping:
            self.barrier.request_pause("epoch")
        else:
            self.failure = finding, error
