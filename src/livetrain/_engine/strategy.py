"""The points at which a training loop deals with other processes."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, Literal

from livetrain._control import Boundary, Finding, FindingLog
from livetrain._engine.accelerated import set_pass
from livetrain._engine.state.learning_rates import Group
from livetrain._engine.state.model_state import ModelState
from livetrain._engine.state.user_access import UserAccess
from livetrain._engine.task import Task
from livetrain._runs.storage import Score

Copy = Literal["snapshot", "checkpoint"]
Replay = Callable[[], None]


class Stopped(BaseException):
    """Unwinds the loop from a boundary."""


class Strategy:
    """Trains in one process. `DistributedStrategy` adds what several ranks must agree on.

    Unless it says otherwise, a method is for the training thread.
    """

    is_alone = True
    """Whether this process may leave the loop anywhere, with no others to agree with."""

    def __init__(self, state: ModelState, access: UserAccess, log: FindingLog) -> None:
        self.access = access
        self._state = state
        self._log = log

    def open_run(self, open_folder: Callable[[], bool]) -> bool:
        """Open the run folder on rank 0, before the start. Both say whether there is one."""
        return open_folder()

    def begin(self) -> None:
        """Take the model as it is before the first step."""
        self._state.begin()

    def begin_pass(self, task: Task, number: int) -> None:
        """Get the data ready for a new iterator, after ``number`` earlier ones."""
        set_pass(task.data, number)

    def in_step(self, task: Task, batches: Iterator[Any]) -> Iterator[Any]:
        """Return this rank's batches for the rest of an epoch, in step with the other ranks."""
        return batches

    def end_step(
        self, values: Mapping[str, float], due: Copy | None
    ) -> tuple[dict[str, float], Copy | None]:
        """Return the mean over the ranks of a step's values, and the copy that all are to take."""
        return dict(values), due

    def average(self, scores: Mapping[str, float] | None) -> dict[str, float] | None:
        """Return the mean over the ranks of each of an epoch's scores; None if one gives that."""
        return None if scores is None else dict(scores)

    def save_checkpoint(self, score: Score | None) -> None:
        """Make the latest snapshot a checkpoint."""
        self._state.save_checkpoint(score)

    def set_rate(self, groups: list[Group], rate: float) -> None:
        """Set a learning rate. Any thread that owns the model."""
        self._state.rates.set(groups, rate)

    def cross(self, boundary: Boundary) -> bool:
        """Run the jobs that are due, and park if asked to. Return whether to go on."""
        barrier = self._state.barrier
        if barrier.is_quiet:
            return True
        self.access.run_jobs()
        if barrier.is_wanted_at(boundary) and not barrier.is_stopping:
            self.access.before_pause()
            while job := barrier.park(boundary):
                job()
            self.access.check_unchanged()
            self.access.run_jobs()
        return not barrier.is_stopping

    def end(self) -> None:
        """Agree that training has ended with no fault."""

    def report(self, error: BaseException, replay: Replay | None) -> Finding:
        """Log the fault that an exception stands for, and return its finding."""
        return self._log.report(self._state.guard.explain(error, replay))

    def close(self, *, started: bool) -> None:
        """Leave the other ranks, once the run folder is closed. Never raises."""
