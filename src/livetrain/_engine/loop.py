"""What the training thread does."""

import logging
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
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

_logger = logging.getLogger("livetrain")


class Stopped(BaseException):
    """Unwinds the loop from a boundary."""


class Loop:
    """Runs epochs, meets the barrier at each boundary, and recovers from faults."""

    cannot_rewind = ""
    """Why not, and what to do instead; empty if the run can be rewound."""

    def __init__(self, parts: Assembly) -> None:
        self.task, self.options = parts.task, parts.options
        self.barrier, self.guard = parts.barrier, parts.guard
        self.keeper, self.shelf, self.team = parts.keeper, parts.shelf, parts.team
        self.history, self.log, self.events = parts.history, parts.log, parts.events
        self.failure: tuple[Finding, BaseException] | None = None
        self.is_at_fault = False  # whether it has come back from a fault, and not gone on since
        self._replay: Callable[[], None] | None = None
        self._logged: defaultdict[str, list[float]] = defaultdict(list)  # in this epoch
        if self.team.size > 1:
            self.cannot_rewind = (
                "A distributed run cannot be rewound. Load an earlier snapshot inside "
                "paused(edit=True) on one rank, and all ranks get its weights."
            )

    @contextmanager
    def running(self) -> Iterator[None]:
        """Span the run, on the training thread. What is raised inside becomes its `failure`."""
        self.barrier.take_over()
        with self.guard.running():
            try:
                with suppress(Stopped):
                    yield
                if not self.failure:
                    self.team.end()
            except BaseException as error:  # outside any step, or even the recovery failed
                self.failure = self.team.report(error, None), error
            self._wind_up()

    @property
    def outcome(self) -> Outcome:
        if self.failure:
            return Outcome.FAILED
        return Outcome.COMPLETED if self._is_complete() else Outcome.STOPPED

    def _is_complete(self) -> bool:
        return self.options.epochs is not None and self.barrier.status.epoch >= self.options.epochs

    def train(self) -> None:
        self.team.begin()
        while not self.failure:
            self._cross("epoch")
            if self._is_complete():
                return
            try:
                self._run_epoch()
            except Stopped:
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
            best = self.options.best
            if best and self.history and best[0] not in self.history:
                _logger.warning("best= names %r, but the run logged %s.", best[0], [*self.history])
        except BaseException as error:
            self.failure = self.failure or (self.log.report(self.guard.explain(error, None)), error)

    def _cross(self, boundary: Boundary) -> None:
        """Run the jobs that are due, park if asked to, and unwind if stopped."""
        if not self.team.cross(boundary):
            raise Stopped

    def _run_epoch(self) -> None:
        start, cuts = self.barrier.status, self.shelf.cuts
        self.history._truncate(start.step)  # what a faulty epoch left stays on show until now
        self._logged.clear()
        self.is_at_fault = False
        for number, batch in enumerate(self.team.batches(start.epoch), 1):
            self._count_step(self._step(batch, number))
            self._cross("step")
            if self.shelf.cuts != cuts:
                return  # a rewind has undone this epoch
        if self.barrier.status.step == start.step:
            raise BadInput(
                f"data was empty in epoch {start.epoch + 1}. It must give at least one batch "
                "each time it is iterated; a generator that __iter__ hands out twice does not."
            )
        self._end_epoch(self._validate)

    def _count_step(self, values: dict[str, float]) -> None:
        values = self.team.average(values, "step")
        epoch, step = self.barrier.position()
        self.history._append(step + 1, values)
        self.barrier.set_position(epoch, step + 1)
        for name, value in values.items():
            self._logged[name].append(value)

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
        assert self.keeper.last_good
        self.keeper.last_good.mend_buffers(self.task.model)
        self.task.model.zero_grad()
        if ownership.is_alone(self.task.model):
            set_global_rng(rng)
        self._run_step(batch, number)

    def _end_epoch(self, validate: Callable[[], dict[str, float]]) -> None:
        keeper, (epoch, step) = self.keeper, self.barrier.position()
        means = {name: sum(values) / len(values) for name, values in self._logged.items()}
        self._logged.clear()
        assert keeper.last_good
        with self.guard.calling_back():
            scores = {f"val/{n}": x for n, x in self.team.average(validate(), "epoch").items()}
            self.history._append(step, scores)
            metrics = means | scores
            result = EpochResult(epoch=epoch + 1, step=step, metrics=metrics)
            if self.task.on_epoch:
                self.task.on_epoch(result)
        good, snapshot = keeper.last_good, keeper.take_snapshot(result.epoch, result.step)
        self.guard.check_epoch(good.weights, snapshot._weights, result.step - good.step)
        keeper.latest = snapshot
        size = sum(weight.numel() for weight in snapshot._weights.values())
        self.team.mark_good(self.options.score(metrics, self.history, size))
        self.barrier.set_position(result.epoch, result.step)
        self.events.epoch_finished._emit(result)

    def _validate(self) -> dict[str, float]:
        model = self.task.model
        if self.task.validate is None:
            return {}
        modes = modes_of(model)
        try:
            model.eval()
            return numbers.as_numbers(numbers.named(self.task.validate(model)), "validate")
        finally:
            set_modes(model, modes)

    def _recover(self, error: BaseException) -> None:
        replay, self._replay = self._replay, None
        finding = self.team.report(error, replay)
        assert self.keeper.last_good
        self.keeper.go_to(self.keeper.last_good, "the run went back to its last good epoch")
        if self.options.on_fault == "pause" and not self.barrier.is_stopping:
            self.is_at_fault = True
            self.barrier.request_pause("epoch")
        else:
            self.failure = finding, error
