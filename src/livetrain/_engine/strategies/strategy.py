"""The points at which a training loop deals with other processes."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, Protocol

from livetrain._control import Boundary, Finding
from livetrain._engine.loops.schedule import Copy
from livetrain._engine.state.learning_rates import Group
from livetrain._engine.task import Task
from livetrain._runs import Score

Replay = Callable[[], None]


class Strategy(Protocol):
    """Unless it says otherwise, a method is for the training thread."""

    is_alone: bool
    """Whether this process may leave the loop anywhere, with no others to agree with."""

    def open_run(self, open_folder: Callable[[], bool]) -> bool:
        """Open the run folder on rank 0, before the start. Both say whether there is one."""

    def begin(self) -> None:
        """Take the model as it is before the first step."""

    def begin_pass(self, task: Task, number: int) -> None:
        """Get the data ready for a new iterator, after ``number`` earlier ones."""

    def in_step(self, task: Task, batches: Iterator[Any]) -> Iterator[Any]:
        """Return this rank's batches for the rest of an epoch, in step with the other ranks."""

    def end_step(
        self, values: Mapping[str, float], due: Copy | None
    ) -> tuple[dict[str, float], Copy | None]:
        """Return the mean over the ranks of a step's values, and the copy that all are to take."""

    def average(self, scores: Mapping[str, float] | None) -> dict[str, float] | None:
        """Return the mean over the ranks of each of an epoch's scores; None if one gives that."""

    def save_checkpoint(self, score: Score | None) -> None:
        """Make the latest snapshot a checkpoint."""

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
