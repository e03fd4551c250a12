"""The loop of a script, which runs on the script's own thread and is only told of its steps."""

import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch
from torch import nn
from torch.optim import Optimizer

from livetrain._control import Boundary
from livetrain._engine.loops.loop import Loop
from livetrain._engine.strategy import Copy, Stopped
from livetrain._engine.task import Trainable
from livetrain._engine.termination import sigterm
from livetrain._integrity import is_finite

_POLL_SECONDS = 0.1
_LATE = "\0"  # marks a score among the values of the step that follows it


class ScriptStopped(SystemExit):
    """Unwinds a script whose run has been stopped, as ``sys.exit()`` would."""


class ScriptTask(Trainable):
    """Its model and its optimizers are found while the script runs."""

    is_resumable = False


class ScriptLoop(Loop):
    """The worker's own thread only waits for the end, and then saves.

    The other methods are for the script's thread. They raise nothing but `ScriptStopped`, and
    Ctrl+C: after a failure of its own the run ends, and the script goes on.
    """

    def __init__(self, task: ScriptTask, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.has_begun = False
        self._task = task
        self._lock = threading.RLock()
        self._is_waiting, self._has_ended = threading.Event(), threading.Event()
        self._error: BaseException | None = None
        self._is_over = self._has_completed = self._was_stopped = False
        self._metrics: Mapping[str, float] = {}  # of the last epoch
        self._unshared: dict[str, float] = {}  # this rank's scores, until the ranks next meet

    # The worker's thread

    def train(self) -> None:
        self._is_waiting.set()
        while not self._has_ended.wait(_POLL_SECONDS) and not self._ends_early():
            pass
        with self._lock:
            self._is_over = True
        if error := self._error:
            if self._strategy.is_alone and all(map(is_finite, self._task.model.parameters())):
                self._keep_last_steps()
            raise error
        if scores := self._strategy.average(self._take_unshared()):
            self._log(_named(scores))

    def _ends_early(self) -> bool:
        """With nothing to save, a stop need not wait for the script's next step."""
        if not self.barrier.is_stopping or not self._lock.acquire(blocking=False):
            return False
        try:
            is_saved = sigterm.has_come() and not self._state.progress.steps
            if not self.has_begun or is_saved:
                self._is_over = self._was_stopped = True
            return self._is_over
        finally:
            self._lock.release()

    def _is_complete(self) -> bool:
        return self._has_completed and not self._was_stopped

    def _recover(self, error: BaseException, replay: Any = None) -> None:
        """The model is the script's, and stays as it is."""
        self.failure = self._strategy.report(error, None), error

    # The script's threads

    def end(self, error: BaseException | None, *, is_complete: bool) -> None:
        self._error, self._has_completed = self._error or error, is_complete
        self._has_ended.set()

    def set_parts(self, model: nn.Module, optimizers: Mapping[str, Optimizer]) -> None:
        with self._boundary() as goes_on:
            if goes_on:
                if self.has_begun and {*model.parameters()}.isdisjoint(
                    self._task.model.parameters()
                ):
                    self._task.first_step = self.barrier.status.step + 1
                self._task.model, self._task.optimizers = model, dict(optimizers)
                self._state.rates.close()  # its hooks are on the optimizers that it has seen
                if not self.has_begun:
                    self._is_waiting.wait()
                    self._state.snapshots.publish()
                    self._begin()
                    self.has_begun = True
                    self._pass("epoch")

    def end_step(self, losses: Mapping[str, float]) -> None:
        with self._boundary() as goes_on:
            if goes_on:
                self._count_step(dict(losses))
                self._pass("step")

    def end_epoch(self, before_pause: Callable[[], object]) -> None:
        with self._boundary() as goes_on:
            if not goes_on:
                return
            if self._state.progress.steps:
                self._metrics = self._state.progress.means()
                self._end_epoch(self._take_unshared)
                before_pause()
            else:
                self._skip_epoch()
            self._pass("epoch")

    def add_values(self, values: Mapping[str, float]) -> None:
        """Log numbers for the last step. Scores that come right after an epoch rate it."""
        with self._boundary(may_stop=False) as goes_on:
            if goes_on:
                self._log(values)

    def add_scores(self, scores: Mapping[str, float]) -> None:
        """Log an evaluation's losses. Each rank may have had its own part of the data."""
        if self._strategy.is_alone:
            self.add_values(_named(scores))
        else:
            self._unshared |= scores

    def _take_unshared(self) -> dict[str, float]:
        scores, self._unshared = self._unshared, {}
        return scores

    def _share_step(
        self, values: Mapping[str, float], due: Copy | None
    ) -> tuple[dict[str, float], Copy | None]:
        own = {_LATE + name: value for name, value in self._take_unshared().items()}
        means, due = super()._share_step({**values, **own}, due)
        late = [name for name in means if name.startswith(_LATE)]
        self._log(_named({name.removeprefix(_LATE): means.pop(name) for name in late}))
        return means, due

    def _log(self, values: Mapping[str, float]) -> None:
        if (scores := self._record(values)) and not self._state.progress.steps:
            self._scores = {}  # they are of the last epoch, or from before the first
            if self.has_begun:
                self._metrics = {**self._metrics, **scores}
                self._state.rate_checkpoint(self._score(self._metrics))

    def _forget_scores(self) -> None:
        self._scores, self._metrics, self._unshared = {}, {}, {}

    def _pass(self, boundary: Boundary) -> None:
        try:
            self._cross(boundary)
        except KeyboardInterrupt:  # in a pause; the script may catch it and go on
            self.barrier.resume()
            raise
        self.after_fault &= not self.barrier.is_quiet

    @contextmanager
    def _boundary(self, *, may_stop: bool = True) -> Iterator[bool]:
        """Yield whether the run goes on. The script may be inside any of torch's modes."""
        try:
            with self._lock, torch._C.DisableTorchFunction(), torch.inference_mode(False):
                yield not (self._is_over or self._was_stopped or self._error)
        except Stopped:
            self._was_stopped = True
        except (KeyboardInterrupt, SystemExit):  # from the script's own handler of a signal
            raise
        except BaseException as error:
            self.end(error, is_complete=False)
        if self._was_stopped and may_stop:
            raise ScriptStopped


def _named(scores: Mapping[str, float]) -> dict[str, float]:
    return {f"val/{name}": value for name, value in scores.items()}
