"""Training in one process."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

from livetrain._control import Boundary, Finding, FindingLog
from livetrain._engine.loops.schedule import Copy
from livetrain._engine.state.learning_rates import Group
from livetrain._engine.state.model_state import ModelState
from livetrain._engine.strategies.strategy import Replay
from livetrain._engine.task import Task
from livetrain._runs import Score


class SingleProcessStrategy:
    """The `Strategy` with no other ranks to agree with."""

    is_alone = True

    def __init__(self, state: ModelState, log: FindingLog) -> None:
        self._state = state
        self._log = log

    def open_run(self, open_folder: Callable[[], bool]) -> bool:
        return open_folder()

    def begin(self) -> None:
        self._state.begin()

    def begin_pass(self, task: Task, number: int) -> None:
        pass

    def in_step(self, task: Task, batches: Iterator[Any]) -> Iterator[Any]:
        return batches

    def end_step(
        self, values: Mapping[str, float], due: Copy | None
    ) -> tuple[dict[str, float], Copy | None]:
        return dict(values), due

    def average(self, scores: Mapping[str, float] | None) -> dict[str, float] | None:
        return None if scores is None else dict(scores)

    def save_checkpoint(self, score: Score | None) -> None:
        self._state.save_checkpoint(score)

    def set_rate(self, groups: list[Group], rate: float) -> None:
        self._state.rates.set(groups, rate)

    def cross(self, boundary: Boundary) -> bool:
        state, barrier = self._state, self._state.barrier
        if barrier.is_quiet:
            return True
        state.run_jobs()
        if barrier.is_wanted_at(boundary) and not barrier.is_stopping:
            state.before_pause()
            while job := barrier.park(boundary):
                job()
            state.check_unchanged()
            state.run_jobs()
        return not barrier.is_stopping

    def end(self) -> None:
        pass

    def report(self, error: BaseException, replay: Replay | None) -> Finding:
        return self._log.report(self._state.guard.explain(error, replay))

    def close(self, *, started: bool) -> None:
        pass
