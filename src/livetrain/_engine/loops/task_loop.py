"""The loop that trains a `Task`."""

from collections.abc import Iterator
from functools import partial
from typing import Any

from livetrain._control import BadInput
from livetrain._engine import ownership
from livetrain._engine.checkpoints.checkpoint import modes_of, set_modes
from livetrain._engine.loops.loop import Loop
from livetrain._engine.loops.recorder import as_numbers, losses_among, named_values
from livetrain._engine.stateful import get_torch_rng, set_global_rng
from livetrain._engine.strategy import Replay, Stopped
from livetrain._engine.task import Task
from livetrain._engine.termination import sigterm


class TaskLoop(Loop):
    """Calls the task's step for each batch, epoch after epoch."""

    def __init__(self, task: Task, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._task = task
        self._replay: Replay | None = None

    def train(self) -> None:
        self._begin()
        while not self.failure:
            self._cross("epoch")
            if self._is_complete():
                return
            try:
                self._run_epoch()
            except Stopped:
                raise
            except BaseException as error:
                replay, self._replay = self._replay, None
                self._recover(error, replay)
                del replay  # it holds the batch

    def _is_complete(self) -> bool:
        return self.epochs is not None and self.barrier.status.epoch >= self.epochs

    def _run_epoch(self) -> None:
        """Train to the end of the epoch, which a checkpoint may have left half done."""
        state, start = self._state, self.barrier.status
        rewinds, self.after_fault = state.store.rewinds, False
        state.writer.lock_folder()
        self._history.truncate(start.step)  # what a fault left stays visible until now
        batches = self._strategy.in_step(self._task, self._batches())
        for number, batch in enumerate(batches, state.progress.steps + 1):
            if self._task.replay:
                self._replay = partial(self._step_again, batch, number, get_torch_rng())
            values = self._step(batch, number)
            self._replay = None
            self._count_step(values)
            self._cross("step")
            if state.store.rewinds != rewinds:
                return  # a rewind has undone this epoch
        if state.progress.steps < (self._task.steps_per_epoch or 1):
            raise BadInput(
                f"data was empty in epoch {start.epoch + 1}. It must give at least one batch "
                "each time it is iterated; a generator that __iter__ returns twice does not."
            )
        self._end_epoch(self._validate)

    def _batches(self) -> Iterator[Any]:
        cursor, begin_pass = self._state.cursor, partial(self._strategy.begin_pass, self._task)
        assert cursor
        try:
            yield from cursor.batches(self._state.progress.steps, begin_pass, self._check_stop)
        except Exception as error:
            if self._is_ending():
                raise Stopped from error
            raise

    def _is_ending(self) -> bool:
        """A signal to a whole job also ends the processes of its DataLoaders. That is no fault."""
        return self.barrier.is_stopping or sigterm.has_come()

    def _check_stop(self) -> None:
        if self.barrier.is_stopping and self._strategy.is_alone:
            raise Stopped

    def _step(self, batch: Any, number: int) -> dict[str, float]:
        with self.guard.begin_step(batch, number):
            returned = named_values(self._task.step(batch))
            values = as_numbers(returned, "step", self.guard)
        self.guard.end_step(losses_among(returned, values))
        return values

    def _step_again(self, batch: Any, number: int, rng: dict[str, Any]) -> None:
        model = self._task.model
        assert self._state.last_good
        self._state.last_good.restore_bad_buffers(self._task)
        model.zero_grad()
        if ownership.is_alone(model):
            set_global_rng(rng)
        self._step(batch, number)

    def _validate(self) -> dict[str, float] | None:
        model = self._task.model
        if self._task.validate is None:
            return {}
        modes, rng = modes_of(model), get_torch_rng()
        try:
            model.eval()
            return as_numbers(named_values(self._task.validate(model)), "validate", self.guard)
        except Exception:
            if not self._is_ending():
                raise
            if ownership.is_alone(model):
                set_global_rng(rng)
            return None
        finally:
            set_modes(model, modes)
