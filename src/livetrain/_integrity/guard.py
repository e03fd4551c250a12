"""The guard of a worker: where each check meets the training loop."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import replace
from typing import Any

from torch import Tensor, nn
from torch.optim import Optimizer

from livetrain._control import (
    EpochResult,
    Finding,
    FindingLog,
    LayerFigures,
    reporting_findings,
    weakly,
)
from livetrain._integrity.access_monitor import AccessMonitor
from livetrain._integrity.checks.progress import EpochCounts
from livetrain._integrity.diagnosis import diagnose, plain_exception
from livetrain._integrity.epoch_monitor import EpochMonitor
from livetrain._integrity.faults import Fault
from livetrain._integrity.sites import CallStack, sites
from livetrain._integrity.step_monitor import StepMonitor
from livetrain._integrity.tensors import Weights, read_together
from livetrain._integrity.tracing import graph
from livetrain._integrity.tracing.tracer import Tracer

_REPLAYED = ("inplace-write", "non-finite", "no-gradient")
_NO_REPLAY = "It did not come back in a replay: it may be a race, or stem from an earlier step."


class Guard:
    """What the training loop asks of a guard. This one, for ``guard="off"``, checks nothing.

    Only the thread that owns the model calls these, except for `previewing` and `layers`.
    """

    @property
    def layers(self) -> Mapping[str, LayerFigures]:
        return {}

    def running(self) -> AbstractContextManager[None]:
        """Wrap the run, on the training thread."""
        return nullcontext()

    def begin_step(self, batch: Any, number: int) -> AbstractContextManager[None]:
        """Get ready for the epoch's n-th step, and return the context to run it in."""
        return nullcontext()

    def read(self, numbers: list[Tensor]) -> list[float]:
        """Read tensors of one value each from an accelerator, with at most one wait."""
        return read_together(numbers)

    def end_step(self, losses: Mapping[str, float]) -> None:
        """Check a step that has returned these losses."""

    def ending_epoch(self) -> AbstractContextManager[None]:
        """Wrap the user's code at the end of an epoch."""
        return nullcontext()

    def previewing(self, replica: nn.Module, weights: Weights) -> AbstractContextManager[None]:
        """Wrap one call of ``predict``, on the preview thread."""
        return nullcontext()

    def check_weights(self, before: Weights, now: Weights) -> None:
        """Check weights before they follow those of the last checkpoint."""

    def check_epoch(self, steps: int) -> None:
        """Check an epoch of which the guard has seen all steps, and the weights at its end."""

    def check_scores(self, result: EpochResult, best_epoch: int | None) -> None:
        """Check an epoch's metrics, once it has a checkpoint."""

    def check_end(self) -> None:
        """Check a run that is complete."""

    def diverging_steps(self) -> int:
        """Return for how many steps the loss has been blowing up, or 0."""
        return 0

    def release_model(self) -> None:
        """Note that the training thread is about to let other code use the model."""

    def check_unchanged(self, changed: list[str]) -> None:
        """Report what was changed since `release_model`; ``changed`` names the weights."""

    def accept(self, change: str) -> None:
        """Take the model as it now is, after a change that was made on purpose."""

    def note(self, event: str) -> None:
        """Remember an event, as the likely cause of a spike in the next few steps."""

    def explain(self, error: BaseException, replay: Callable[[], object] | None) -> Finding:
        """Turn the exception that ended a step or an epoch into a finding."""
        return plain_exception(error)


class CheckingGuard(Guard):
    """The `Guard` that runs all checks for one worker.

    Parameters
    ----------
    is_training : callable
        Whether the training thread has the model at this moment.
    defined_at : CallStack
        Where the task was made: the line to name when the user wrote no step.
    is_task : bool
        Whether a step is one batch. In a loop of the user's own, it may be a whole validation.
    """

    def __init__(
        self,
        model: nn.Module,
        optimizers: Mapping[str, Optimizer],
        log: FindingLog,
        *,
        trace: bool,
        is_training: Callable[[], bool],
        defined_at: CallStack,
        is_task: bool,
    ) -> None:
        self._monitor = StepMonitor(
            model,
            log,
            'guard="trace"',
            trace=trace,
            on_fault=weakly(self._raise),
            defined_at=defined_at,
        )
        self._context = self._monitor.context
        self._inspector, self._log = self._monitor.inspector, log
        self._is_task = is_task
        self._monitor.follow(optimizers)
        self._defined_at = defined_at
        self._epochs = EpochMonitor(self._monitor, log)
        self._access = AccessMonitor(self._monitor, log, is_training, self._epochs.note)
        self._caught_fault: Fault | None = None
        self._diverging_steps = 0

    @contextmanager
    def running(self) -> Iterator[None]:
        self._context.earlier_nodes = range(graph.next_number(), graph.next_number())
        self._monitor.begin()
        try:
            with self._access.guarding(), reporting_findings(self._log):
                yield
        finally:
            self._monitor.end()

    @property
    def layers(self) -> Mapping[str, LayerFigures]:
        return self._inspector.layers

    def begin_step(self, batch: Any, number: int) -> AbstractContextManager[None]:
        context = self._context
        context.batch, context.batch_number = batch, number
        # With accumulation a graph may span steps; it is stale once an optimizer has stepped.
        if update := self._monitor.last_update:
            context.earlier_nodes = range(context.earlier_nodes.start, update.next_node)
        if number == 1:  # starting an epoch, the data may well set modes or copy weights itself
            self._access.take_baseline()
        self._access.check_baseline()
        self._caught_fault, self._inspector.may_only_collect = None, self._is_task
        return self._monitor.observing()

    def read(self, numbers: list[Tensor]) -> list[float]:
        return self._monitor.read(numbers)

    def end_step(self, losses: Mapping[str, float]) -> None:
        if self._caught_fault:
            raise self._caught_fault
        self._monitor.check_labels()
        self._epochs.check_losses(losses)
        self._monitor.forget_loss()
        self._context.batch = self._context.batch_number = None
        self._access.end_user_code()

    @contextmanager
    def ending_epoch(self) -> Iterator[None]:
        self._access.check_baseline()
        with self._monitor.observing(), self._inspector.ending_epoch():
            yield
        self._monitor.check_labels()
        self._access.reindex()
        self._access.end_user_code()

    def previewing(self, replica: nn.Module, weights: Weights) -> AbstractContextManager[None]:
        self._context.has_previewed = True
        return self._access.previewing(replica, weights)

    def check_weights(self, before: Weights, now: Weights) -> None:
        self._epochs.check_weights(before, now)

    def check_epoch(self, steps: int) -> None:
        self._epochs.check_epoch(steps)

    def check_scores(self, result: EpochResult, best_epoch: int | None) -> None:
        self._epochs.check_scores(result, best_epoch)

    def check_end(self) -> None:
        self._epochs.check_end()

    def diverging_steps(self) -> int:
        return self._diverging_steps

    def release_model(self) -> None:
        self._inspector.end_inspection()
        self._access.check_baseline()

    def check_unchanged(self, changed: list[str]) -> None:
        self._access.check_unchanged(changed)

    def accept(self, change: str) -> None:
        self._access.reindex()
        self._access.take_baseline()
        self._monitor.reset()
        self.note(change)

    def note(self, event: str) -> None:
        self._epochs.note(event)
        self._inspector.learning.forget_rates()

    def explain(self, error: BaseException, replay: Callable[[], object] | None) -> Finding:
        context, trend = self._context, self._inspector.learning.trend
        self._inspector.end_inspection()
        # A step's loss is that of the weights before it.
        self._diverging_steps = trend.steps_above_start + 1 if trend.is_blown_up else 0
        finding = diagnose(error, context) or plain_exception(error)
        if replay and not context.tracer and self._monitor.internals.reads_graphs:
            if finding.code in _REPLAYED:
                unreplayed = replace(finding, message=f"{finding.message} {_NO_REPLAY}")
                finding = self._replay(replay, finding.code) or unreplayed
            elif isinstance(error, RuntimeError) and "index out of bounds" in str(error):
                finding = self._replay(replay, "label-range") or finding  # from compiled code
        context.batch = context.batch_number = None
        self._monitor.counts = EpochCounts()
        return finding if finding.sites else replace(finding, sites=sites(task=self._defined_at))

    def _replay(self, replay: Callable[[], object], code: str) -> Finding | None:
        self._context.tracer = Tracer()
        self._monitor.reset()
        self._access.take_baseline()
        try:
            replay()
        except Exception as again:
            finding = diagnose(again, self._context)
            return finding if finding and finding.code == code else None
        finally:
            self._context.tracer = None
            self._inspector.end_inspection()
        return None

    def _raise(self, fault: Fault) -> None:
        self._caught_fault = fault  # raised again at the end of the step, if the user catches it
        raise fault
