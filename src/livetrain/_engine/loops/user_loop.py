"""Running a training loop that the user wrote, as it is."""

import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any

from livetrain._control import Boundary, WrongState
from livetrain._engine.loops.loop import Loop
from livetrain._engine.loops.recorder import as_numbers, losses_among
from livetrain._engine.strategy import Stopped
from livetrain._engine.task import Trainable
from livetrain._engine.termination import sigterm


class LoopRun:
    """What a loop is handed by `TrainingWorker.from_loop`. For that loop's thread only."""

    def __init__(self, loop: "UserLoop") -> None:
        self._loop = loop

    @property
    def epoch(self) -> int:
        """The epochs that are complete; after a resume, the loop should start from here."""
        return self._loop.barrier.status.epoch

    @property
    def step(self) -> int:
        """The calls of `end_step` so far. An epoch with none counts as one step."""
        return self._loop.barrier.status.step

    def end_step(self, **values: Any) -> None:
        """Log a step's numbers. It blocks in a pause with ``at="step"``, and unwinds on a stop."""
        self._loop.reach("step", values)

    def end_epoch(self, **scores: Any) -> None:
        """End an epoch, and log any scores as ``val/name``. It blocks and unwinds likewise."""
        self._loop.reach("epoch", scores)


class LoopTask(Trainable):
    """A model that the user's own loop trains. It has no ``train`` if a framework runs that."""

    train: Callable[[LoopRun], object]


class UserLoop(Loop):
    """The user's code runs the loop, and calls in at each boundary.

    For the guard, all of that code between two boundaries is one step.
    """

    def __init__(self, task: LoopTask, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._task = task
        self._thread: threading.Thread | None = None
        self._step_context = ExitStack()
        self._number = 0
        self._unwinding: BaseException | None = None
        self._has_returned = False

    def reach(self, boundary: Boundary, given: Mapping[str, Any]) -> None:
        if threading.current_thread() is not self._thread:
            raise WrongState(f"Call end_{boundary}() on the thread that runs the loop.")
        if self._unwinding:  # the loop has caught it and gone on
            raise self._unwinding
        try:
            self._step_context.close()
            values = as_numbers(given, f"The loop's end_{boundary}()", self.guard)
            if boundary == "step":
                self.guard.end_step(losses_among(given, values))
                self._count_step(values)
            else:
                self.guard.end_step({})
                if not (self.has_stepped or self._state.progress.steps):
                    self._count_step({})  # curves and checkpoints go by their steps
                if self._state.progress.steps:
                    self._end_epoch(lambda: values)
                else:
                    self._skip_epoch()
                self._number = 0
            self._cross(boundary)
        except BaseException as error:
            self._unwinding = error
            raise
        self._begin_step()

    @property
    def has_stepped(self) -> bool:
        """Whether a step of this epoch is complete."""
        return self._number > 1

    def log(self, given: Mapping[str, Any], *, are_scores: bool) -> None:
        """Log more numbers for the last step. It is no boundary."""
        values = as_numbers(given, "The framework", self.guard)
        self._record({"val/" * are_scores + name: value for name, value in values.items()})

    def _begin_step(self) -> None:
        self._number += 1
        self._step_context.enter_context(self.guard.begin_step(None, self._number))

    def _is_complete(self) -> bool:
        return self._has_returned

    def train(self) -> None:
        self.begin()
        with self.stepping() as run:
            self._task.train(run)

    def begin(self) -> None:
        """Cross the boundary before the first step."""
        self._thread = threading.current_thread()
        self._begin()
        self._cross("epoch")

    @contextmanager
    def stepping(self) -> Iterator[LoopRun]:
        """Wrap the user's loop, and recover from what it raises."""
        try:
            self._state.writer.lock_folder()
            with self._step_context:
                self._begin_step()
                yield LoopRun(self)
            if self._unwinding:
                raise self._unwinding
            self.guard.end_step({})
            self._has_returned = True
        except Stopped:
            raise
        except BaseException as error:
            if sigterm.has_come() and self._strategy.is_alone:  # it has ended a DataLoader too
                raise Stopped from error
            self._recover(error)
