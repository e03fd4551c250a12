"""The points at which a training loop deals with other processes."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, Protocol

from livetrain._control import Boundary, Finding
from livetrain._engine.state.learning_rates import Group
from livetrain._engine.task import Task
from livetrain._runs import Score

Replay = Callable[[], None]


class Strategy(Protocol):
    """Unless it says otherwise, a method is for the training thread."""

    def open_run(self, open_folder: Callable[[], bool]) -> None:
        """Open the run folder on rank 0, before the start. The call says whether there is one."""

    def begin(self) -> None:
        """Take the model as it is before the first step."""

    def batches(self, task: Task, epoch: int) -> Iterable[Any]:
        """Return this rank's batches for the epoch that follows ``epoch`` complete ones."""

    def average(self, values: Mapping[str, float], boundary: Boundary) -> dict[str, float]:
        """Return the mean over the ranks of each of a step's values, or an epoch's scores."""

    def save_checkpoint(self, score: Score | None) -> None:
        """Make the epoch that has just ended a checkpoint."""

    def set_rate(self, groups: list[Group], rate: float) -> None:
        """Set a learning rate. Any thread that owns the model."""

    def cross(self, boundary: Boundary) -> bool:
        """Run the jobs that are due, and park if asked to. Return whether to go on."""

    def end(self) -> None:
        """Agree that training has ended with no fault."""

    def report(self, error: BaseException, replay: Replay | None) -> Finding:
        """Log the fault that an exception stands for, and return its finding."""

    def close(self, *, started: bool) -> None:
        """Leave the other ranks, once the run folder is closed. Never raises."""
