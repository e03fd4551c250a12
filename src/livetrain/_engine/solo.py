"""The points at which a loop would deal with other ranks, for a process that has none."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeVar

from livetrain._control import Barrier, Boundary, Finding, FindingLog
from livetrain._engine import rates
from livetrain._engine.keeper import Keeper
from livetrain._engine.task import Task
from livetrain._integrity import NoGuard
from livetrain._runs import Score

T = TypeVar("T")
Replay = Callable[[], None]


class Solo:
    """A team of one. `distributed.Team` overrides each method with its collective form.

    Unless it says otherwise, a method is for the training thread.
    """

    rank = 0
    size = 1

    def __init__(
        self, task: Task, barrier: Barrier, guard: NoGuard, keeper: Keeper, log: FindingLog
    ) -> None:
        self._task = task
        self._barrier = barrier
        self._guard = guard
        self._keeper = keeper
        self._log = log
        self.is_saved = False  # whether rank 0 has a run folder

    def on_first(self, function: Callable[[], T]) -> T:
        """Call a function on rank 0, and return or raise its result on all. Before the start."""
        return function()

    def begin(self) -> None:
        """Take the model as it is before the first step."""
        self._keeper.begin()

    def batches(self, epoch: int) -> Iterable[Any]:
        """Return this rank's batches for the epoch that follows ``epoch`` complete ones."""
        return self._task.data

    def average(self, values: Mapping[str, float], boundary: Boundary) -> dict[str, float]:
        """Return the mean over the ranks of each of a step's values, or an epoch's scores."""
        return dict(values)

    def mark_good(self, score: Score | None) -> None:
        """Make the epoch that has just ended a checkpoint."""
        self._keeper.mark_good(score)

    def set_rate(self, groups: list[rates.Group], rate: float) -> None:
        """Set a learning rate. Any thread that owns the model."""
        rates.set_rate(self._task, groups, rate)

    def cross(self, boundary: Boundary) -> bool:
        """Run the jobs that are due, and park if asked to. Return whether to go on."""
        barrier = self._barrier
        if barrier.is_quiet:
            return True
        self._run_jobs()
        if barrier.is_wanted_at(boundary) and not barrier.is_stopping:
            self._guard.leave_alone()
            self._keeper.publish_if_stale()
            while job := barrier.park(boundary):
                job()
            self._keeper.check_untouched()
            self._run_jobs()
        return not barrier.is_stopping

    def end(self) -> None:
        """Agree that training has ended with no fault."""

    def report(self, error: BaseException, replay: Replay | None) -> Finding:
        """Log the fault that an exception stands for, and return its finding."""
        return self._log.report(self._guard.explain(error, replay))

    def leave(self, *, started: bool) -> None:
        """Part from the other ranks, once the run folder is closed. Never raises."""

    def _run_jobs(self) -> None:
        for job in self._barrier.take_jobs():
            self._guard.leave_alone()
            job()
