"""What every training loop does at its boundaries and after a fault."""

import gc
import logging
import traceback
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from time import monotonic, thread_time

from livetrain._control import (
    Boundary,
    EpochResult,
    Events,
    Finding,
    Outcome,
    Status,
    is_validation,
)
from livetrain._engine.loops.recorder import Recorder
from livetrain._engine.loops.schedule import CopySchedule
from livetrain._engine.options import Options
from livetrain._engine.sharding import whole_size
from livetrain._engine.state.learning_rates import current_rates
from livetrain._engine.state.model_state import ModelState
from livetrain._engine.strategy import Copy, Replay, Stopped, Strategy
from livetrain._integrity import is_out_of_memory
from livetrain._pictures import as_media
from livetrain._runs.storage import Score

_logger = logging.getLogger("livetrain")


class Loop(ABC):
    """Counts steps and epochs, meets the barrier, and recovers from faults.

    Attributes
    ----------
    epochs : int or None
        The total. A framework says it only when its fit begins.
    after_fault : bool
        Whether it has come back from a fault, and not trained since.
    """

    cannot_rewind = cannot_set_rate = ""
    """Why not, and what to do instead; empty if it can."""

    def __init__(
        self,
        state: ModelState,
        strategy: Strategy,
        options: Options,
        recorder: Recorder,
        events: Events,
    ) -> None:
        self.barrier, self.guard = state.barrier, state.guard
        self.failure: tuple[Finding, BaseException] | None = None
        self.epochs = None if options.epochs is None else int(options.epochs)
        self.after_fault = False
        self._state = state
        self._strategy = strategy
        self._options = options
        self._recorder, self._history = recorder, state.history
        self._events = events
        self._schedule = CopySchedule(options.snapshot_every, options.checkpoint_every)
        self._scores: dict[str, float] = {}  # the latest from inside this epoch
        self._clock = 0.0  # when the last boundary was left

    @abstractmethod
    def train(self) -> None:
        """Train until the end, a stop or a failure. Call it inside `running`."""

    @abstractmethod
    def _is_complete(self) -> bool: ...

    @contextmanager
    def running(self) -> Iterator[None]:
        """Wrap the run, on the training thread. What is raised inside becomes its `failure`."""
        self.barrier.take_over()
        with self.guard.running():
            try:
                with suppress(Stopped):
                    yield
                if not self.failure:
                    self._keep_last_steps()
                if not self.failure:
                    self._strategy.end()
                if not self.failure and self._is_complete():
                    self.guard.check_end()
            except BaseException as error:  # outside any step, or even the recovery failed
                self.failure = self._strategy.report(error, None), error
            self._finish()

    @property
    def outcome(self) -> Outcome:
        if self.failure:
            return Outcome.FAILED
        return Outcome.COMPLETED if self._is_complete() else Outcome.STOPPED

    def describe(self, status: Status) -> Status:
        """Add to the barrier's status what it does not know. Any thread."""
        task = self._state.task
        return replace(
            status,
            epochs=self.epochs,
            steps_per_epoch=task.epoch_length,
            learning_rates=current_rates(task),
            after_fault=self.after_fault,
            rewinds_exactly=self._state.cursor is not None,
        )

    def _begin(self) -> None:
        began = thread_time()
        self._strategy.begin()
        self._schedule.expect_cost(thread_time() - began)

    def _cross(self, boundary: Boundary) -> None:
        """Run the jobs that are due, park if asked to, and unwind if stopped."""
        rewinds = self._state.store.rewinds
        if not self._strategy.cross(boundary):
            raise Stopped
        if rewinds != self._state.store.rewinds:
            self._forget_scores()
        self._state.rates.follow(is_edit=True)
        self._clock = monotonic()

    def _forget_scores(self) -> None:
        self._scores = {}

    def _lap(self) -> float:
        began, self._clock = self._clock, monotonic()
        return self._clock - began

    def _count_step(self, values: dict[str, float]) -> None:
        state, seconds = self._state, self._lap()
        epoch, step = self.barrier.position()
        values = values | self._recorder.take_held(step + 1)
        values, due = self._share_step(values, self._schedule.advance(seconds))
        state.rates.follow()
        self._recorder.add_step(step + 1, values)
        self.barrier.set_position(epoch, step + 1)
        state.progress.add_step(values, seconds)
        if due and state.progress.steps != state.task.epoch_length:
            self._take_timed(due)

    def _share_step(
        self, values: Mapping[str, float], due: Copy | None
    ) -> tuple[dict[str, float], Copy | None]:
        return self._strategy.end_step(values, due)

    def _take_timed(self, copy: Copy) -> None:
        began, cost_of_saving = monotonic(), 0.0
        if copy == "checkpoint":
            self._checkpoint_in_mid_epoch()
            cost_of_saving = self._state.writer.cost
        else:
            self._state.snapshots.publish()
        self._schedule.taken(copy, monotonic() - began + cost_of_saving)

    def _checkpoint_in_mid_epoch(self) -> None:
        self._state.publish_checked()
        self._strategy.save_checkpoint(None)

    def _keep_last_steps(self) -> None:
        """Make a checkpoint of a run that ends between two."""
        if self._state.last_good and self._state.last_good.step < self.barrier.status.step:
            try:
                self._checkpoint_in_mid_epoch()
            except BaseException as error:
                self._recover(error)

    def _record(self, values: Mapping[str, float]) -> dict[str, float]:
        """Log more numbers for the last step. Return the scores, which will rate its epoch."""
        self._recorder.add(self.barrier.status.step, values)
        scores = {name: value for name, value in values.items() if is_validation(name)}
        self._scores |= scores
        return scores

    def _end_epoch(self, validate: Callable[[], dict[str, float] | None]) -> None:
        """``validate`` returns None if a stop has cut it short. A resumed run calls it again."""
        state, (epoch, step) = self._state, self.barrier.position()
        with self.guard.ending_epoch():
            if (means := self._strategy.average(validate())) is None:
                assert state.cursor
                state.cursor.stay_at_end()
                raise Stopped
            scores = self._recorder.take_held(step) | {f"val/{n}": x for n, x in means.items()}
            self._recorder.add(step, scores)
            scores, self._scores = self._scores | scores, {}
            metrics, seconds = state.progress.means() | scores, state.progress.seconds + self._lap()
            result = EpochResult(epoch=epoch + 1, step=step, metrics=metrics, seconds=seconds)
            if state.task.on_epoch:
                state.task.on_epoch(result)
                self._recorder.add(step, late := self._recorder.take_held(step))
                metrics = metrics | late
        if self._options.save_samples:
            self._recorder.add_media(step, as_media(self.guard.samples))
        state.rates.follow()
        state.publish_epoch(result.epoch, step)
        self._history.end_epoch(result.epoch, step)
        self._strategy.save_checkpoint(self._score(metrics))
        self.guard.check_scores(result, state.store.best_epoch)
        self._schedule.taken("checkpoint")
        self.barrier.set_position(result.epoch, step)
        self._events.epoch_finished.emit(result)

    def _skip_epoch(self) -> None:
        """End one whose steps a rewind has undone. A rate that the loop has written is no edit."""
        self._state.rates.follow()

    def _score(self, metrics: Mapping[str, float]) -> Score | None:
        size = sum(map(whole_size, self._state.snapshots.latest.weights.values()))
        score, data = self._options.score(metrics, self._history, size), self._state.task.rated_by
        return score._replace(rule=f"{score.rule}, on {data}") if score and data else score

    def _recover(self, error: BaseException, replay: Replay | None = None) -> None:
        finding = self._strategy.report(error, replay)
        self._recorder.drop_held()
        if is_out_of_memory(error):
            _drop_frames(error)
        assert self._state.last_good
        if finding.code == "non-finite":
            self._state.drop_diverged(self.guard.diverging_steps())
        self._state.restore(self._state.last_good, "the run went back to its last checkpoint")
        if self._options.on_fault == "pause" and not self.barrier.is_stopping:
            self.after_fault = True
            self.barrier.request_pause("epoch")
        else:
            self.failure = finding, error

    def _finish(self) -> None:
        self._state.rates.close()
        try:
            self._recorder.add(step := self.barrier.status.step, self._recorder.take_held(step))
            self._state.hyperparameters.remember_for_next_worker()
            self._strategy.access.run_jobs(last=True)
            if self._state.cursor:
                self._state.cursor.close()
            self._state.snapshots.publish()
            best, logged = self._options.best, list(self._history)
            if best and logged and best[0] not in logged:
                _logger.warning("best= names %r, but the run logged %s.", best[0], logged)
        except BaseException as error:
            self.failure = self.failure or (self._strategy.report(error, None), error)


def _drop_frames(error: BaseException) -> None:
    """They hold the step's activations, and going back needs the room."""
    error.add_note("".join(["It was raised here:\n", *traceback.format_tb(error.__traceback__)]))
    traceback.clear_frames(error.__traceback__)  # a `with` block may still hold the traceback
    error.__traceback__ = error.__context__ = error.__cause__ = None
    gc.collect()
