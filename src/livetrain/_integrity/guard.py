"""The guard of a worker: where each check meets the training loop."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import replace
from typing import Any

from torch import nn
from torch.optim import Optimizer

from livetrain._control import Finding, FindingLog, weakly
from livetrain._integrity import graph
from livetrain._integrity.anatomy import Anatomy
from livetrain._integrity.diagnosis import diagnose, plain_exception
from livetrain._integrity.evidence import Evidence, Fault
from livetrain._integrity.monitor import Monitor
from livetrain._integrity.progress import Tally
from livetrain._integrity.review import Review
from livetrain._integrity.sentry import Sentry
from livetrain._integrity.sites import Trail, sites
from livetrain._integrity.tensors import Weights
from livetrain._integrity.tracer import Tracer

_REPLAYED = ("inplace-write", "non-finite", "no-gradient")
_NO_REPLAY = "It did not come back in a replay: it may be a race, or stem from an earlier step."


class NoGuard:
    """What the training loop asks of a guard, answered with no checks: ``guard="off"``.

    Only the thread that owns the model calls these, except for `previewing`.
    """

    def running(self) -> AbstractContextManager[None]:
        """Span the run, on the training thread."""
        return nullcontext()

    def begin_step(self, batch: Any, number: int) -> AbstractContextManager[None]:
        """Get ready for the epoch's n-th step, and return the context to run it in."""
        return nullcontext()

    def end_step(self, losses: Mapping[str, float]) -> None:
        """Check a step that has returned these losses."""

    def calling_back(self) -> AbstractContextManager[None]:
        """Span the user's code at the end of an epoch."""
        return nullcontext()

    def previewing(self, replica: nn.Module, weights: Weights) -> AbstractContextManager[None]:
        """Span one call of ``predict``, on the preview thread."""
        return nullcontext()

    def check_epoch(self, before: Weights, now: Weights, steps: int) -> None:
        """Check an epoch before it counts as good."""

    def leave_alone(self) -> None:
        """Note that the training thread is about to let others at the model."""

    def check_untouched(self, changed: list[str]) -> None:
        """Report what others changed since `leave_alone`; ``changed`` names the weights."""

    def accept(self, change: str) -> None:
        """Take the model as it now is, after a deliberate change."""

    def note(self, event: str) -> None:
        """Remember an event, as the likely cause of a spike in the next few steps."""

    def explain(self, error: BaseException, replay: Callable[[], object] | None) -> Finding:
        """Turn the exception that ended a step or an epoch into a finding."""
        return plain_exception(error)


class Guard(NoGuard):
    """All checks for one worker.

    Parameters
    ----------
    is_training : callable
        Whether the training thread has the model at this moment.
    defined_at : Trail
        Where the task was made: the line to name when the user wrote no step.
    """

    def __init__(
        self,
        model: nn.Module,
        optimizers: Mapping[str, Optimizer],
        log: FindingLog,
        *,
        trace: bool,
        is_training: Callable[[], bool],
        defined_at: Trail,
    ) -> None:
        self._evidence = Evidence(Anatomy(model), 'guard="trace"', Tracer() if trace else None)
        self._monitor = Monitor(self._evidence, log, weakly(self._raise))
        self._monitor.follow(optimizers)
        self._defined_at = defined_at
        self._review = Review(self._monitor, log)
        self._sentry = Sentry(self._monitor, log, is_training, self._review.note)
        self._swallowed: Fault | None = None

    @contextmanager
    def running(self) -> Iterator[None]:
        self._evidence.earlier_nodes = range(graph.next_number(), graph.next_number())
        with self._sentry.guarding():
            yield

    def begin_step(self, batch: Any, number: int) -> AbstractContextManager[None]:
        evidence = self._evidence
        evidence.batch, evidence.batch_number = batch, number
        # With accumulation a graph may span steps; it is stale once an optimizer has stepped.
        if update := self._monitor.last_update:
            evidence.earlier_nodes = range(evidence.earlier_nodes.start, update.next_node)
        if number == 1:  # starting an epoch, the data may well set modes or copy weights itself
            self._sentry.seal()
        self._sentry.check_seal()
        self._swallowed = None
        return self._monitor.observing()

    def end_step(self, losses: Mapping[str, float]) -> None:
        if self._swallowed:
            raise self._swallowed
        self._monitor.check_labels()
        self._review.check_losses(losses)
        self._monitor.forget_loss()
        self._evidence.batch = self._evidence.batch_number = None
        self._sentry.close_span()

    @contextmanager
    def calling_back(self) -> Iterator[None]:
        self._sentry.check_seal()
        with self._monitor.observing():
            yield
        self._monitor.check_labels()
        self._sentry.reindex()
        self._sentry.close_span()

    def previewing(self, replica: nn.Module, weights: Weights) -> AbstractContextManager[None]:
        return self._sentry.previewing(replica, weights)

    def check_epoch(self, before: Weights, now: Weights, steps: int) -> None:
        self._review.check_epoch(before, now, steps)

    def leave_alone(self) -> None:
        self._sentry.check_seal()

    def check_untouched(self, changed: list[str]) -> None:
        self._sentry.check_untouched(changed)

    def accept(self, change: str) -> None:
        self._sentry.reindex()
        self._sentry.seal()
        self._monitor.reset()
        self.note(change)

    def note(self, event: str) -> None:
        self._review.note(event)

    def explain(self, error: BaseException, replay: Callable[[], object] | None) -> Finding:
        evidence = self._evidence
        finding = diagnose(error, evidence) or plain_exception(error)
        if replay and not evidence.tracer:
            if finding.code in _REPLAYED:
                unreplayed = replace(finding, message=f"{finding.message} {_NO_REPLAY}")
                finding = self._replay(replay, finding.code) or unreplayed
            elif isinstance(error, RuntimeError) and "index out of bounds" in str(error):
                finding = self._replay(replay, "label-range") or finding  # from compiled code
        evidence.batch = evidence.batch_number = None
        self._monitor.tally = Tally()
        return finding if finding.sites else replace(finding, sites=sites(task=self._defined_at))

    def _replay(self, replay: Callable[[], object], code: str) -> Finding | None:
        self._evidence.tracer = Tracer()
        self._monitor.reset()
        self._sentry.seal()
        try:
            replay()
        except Exception as again:
            finding = diagnose(again, self._evidence)
            return finding if finding and finding.code == code else None
        finally:
            self._evidence.tracer = None
        return None

    def _raise(self, fault: Fault) -> None:
        self._swallowed = fault  # raised again at the end of the step, if the user catches it
        raise fault
