"""The guard of a worker: where each check meets the training loop."""

import math
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import replace
from typing import Any

from torch import Tensor, nn
from torch.optim import Optimizer

from livetrain._control import Finding, FindingLog
from livetrain._integrity import access, graph, hooks, nonfinite
from livetrain._integrity.anatomy import Anatomy, parameters_of
from livetrain._integrity.diagnosis import diagnose, plain_exception
from livetrain._integrity.evidence import Evidence, Fault
from livetrain._integrity.leaks import PreviewWatch
from livetrain._integrity.monitor import Monitor
from livetrain._integrity.progress import SpikeDetector, Tally
from livetrain._integrity.sites import Trail, listing, sites, trail_here
from livetrain._integrity.tensors import Weights, has_nan, is_finite, same_bits
from livetrain._integrity.tracer import Tracer

_REPLAYED = ("inplace-write", "non-finite", "no-gradient")
_STANDSTILL_STEPS = 32  # longer than any usual gradient accumulation
_NO_REPLAY = "It did not come back in a replay of the step, as a race would not."
_LOOK = "Use worker.preview(x), which runs on a snapshot, or `with worker.paused():`."
_WRITE = "It was refused. Do it inside `with worker.paused(edit=True):`."


class NoGuard:
    """What the training loop asks of a guard, answered with no checks: ``guard="off"``.

    Only the thread that owns the model calls these, except for `previewing`.
    """

    def running(self) -> AbstractContextManager[None]:
        """Span the run, on the training thread."""
        return nullcontext()

    def stepping(self, batch: Any, number: int) -> AbstractContextManager[None]:
        """Span one step, from the user's code to `check_losses`."""
        return nullcontext()

    def calling_back(self) -> AbstractContextManager[None]:
        """Span the user's code at the end of an epoch."""
        return nullcontext()

    def previewing(self, replica: nn.Module, weights: Weights) -> AbstractContextManager[None]:
        """Span one call of ``predict``, on the preview thread."""
        return nullcontext()

    def check_losses(self, losses: Mapping[str, float]) -> None:
        """Check the losses that a step returned."""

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
        self._anatomy = Anatomy(model)
        self._evidence = Evidence(self._anatomy, 'guard="trace"', Tracer() if trace else None)
        self._monitor = Monitor(self._evidence, log, self._raise)
        self._monitor.follow(optimizers)
        self._log = log
        self._is_training = is_training
        self._defined_at = defined_at
        self._trainer: threading.Thread | None = None
        self._preview: tuple[threading.Thread, PreviewWatch] | None = None
        self._load_hook = hooks.LoadHook(self._on_load)
        self._arming = threading.Lock()
        self._armed = 0
        self._loaded_at: Trail = ()
        self._swallowed: Fault | None = None
        self._spikes: dict[str, SpikeDetector] = {}
        self._event, self._steps_since_event = "", 0
        self._still_steps = 0
        self._reseal()

    # The loop's side

    @contextmanager
    def running(self) -> Iterator[None]:
        self._trainer = threading.current_thread()
        self._evidence.earlier_nodes = range(graph.next_number(), graph.next_number())
        with self._listening():
            yield

    @contextmanager
    def stepping(self, batch: Any, number: int) -> Iterator[None]:
        evidence = self._evidence
        evidence.batch, evidence.batch_number = batch, number
        # With accumulation a graph may span steps; it is stale once an optimizer has stepped.
        if updates := list(evidence.updates.values()):
            last = max(update.next_node for update in updates)
            evidence.earlier_nodes = range(evidence.earlier_nodes.start, last)
        self._check_seal()
        self._swallowed = None
        with self._monitor.observing():
            yield
        if self._swallowed:
            raise self._swallowed
        self._monitor.check_labels()
        self._monitor.forget_loss()
        self._steps_since_event += 1
        evidence.batch = evidence.batch_number = None
        self._close_span()

    @contextmanager
    def calling_back(self) -> Iterator[None]:
        self._check_seal()
        with self._monitor.observing():
            yield
        self._monitor.check_labels()
        self._reindex()
        self._close_span()

    @contextmanager
    def previewing(self, replica: nn.Module, weights: Weights) -> Iterator[None]:
        watch = PreviewWatch(self._anatomy, self._log)
        self._preview = threading.current_thread(), watch
        try:
            with self._listening(), watch.watching(replica, weights):
                yield
        finally:
            self._preview = None

    def check_losses(self, losses: Mapping[str, float]) -> None:
        for name, value in losses.items():
            if not math.isfinite(value):
                subject = f"The loss {'' if name == 'loss' else repr(name) + ' '}is {value}"
                backward = self._monitor.tally.last_backward
                raise nonfinite.fault(subject, self._monitor.forget_loss(), backward)
            if name not in self._spikes:
                self._spikes[name] = SpikeDetector(name)
            if spike := self._spikes[name].add(value, self._just_before()):
                self._log.report(spike)

    def check_epoch(self, before: Weights, now: Weights, steps: int) -> None:
        monitor, anatomy = self._monitor, self._anatomy
        tally, monitor.tally = monitor.tally, Tally()
        if spoiled := [n for n, t in now.items() if self._is_spoiled(n, before.get(n), t)]:
            subject = f"NaN or infinity got into {listing(spoiled)}"
            raise nonfinite.fault(subject, [now[name] for name in spoiled], tally.last_update)

        shared = (name for name in anatomy.parameters if name in before and name in now)
        moved = len(before) != len(now) or any(not same_bits(before[n], now[n]) for n in shared)
        self._still_steps = 0 if moved else self._still_steps + steps
        if not moved and (finding := tally.no_gradient(anatomy)):
            raise Fault(finding.message, lambda _: finding)
        held = [p for optimizer in monitor.optimizers for p in parameters_of(optimizer)]
        if unused := tally.unused(anatomy, held):
            self._log.report(unused)
        if self._still_steps >= _STANDSTILL_STEPS and tally.computed_any:
            self._log.report(tally.no_update(monitor.optimizers, self._still_steps))

    def leave_alone(self) -> None:
        self._check_seal()
        self._loaded_at = ()

    def check_untouched(self, changed: list[str]) -> None:
        if changed:
            self._log.report(access.weights_changed(changed, "during a pause", self._loaded_at))
            self.note("the weights changed during a pause")
            self._reindex()
        if switched := self._seal.switched():
            self._log.report(access.modes_changed(switched))
        self._loaded_at = ()
        self._reseal()

    def accept(self, change: str) -> None:
        self._reindex()
        self._monitor.reset()
        self._loaded_at = ()
        self.note(change)
        self._reseal()

    def note(self, event: str) -> None:
        self._event, self._steps_since_event = event, 0

    def explain(self, error: BaseException, replay: Callable[[], object] | None) -> Finding:
        evidence = self._evidence
        finding = diagnose(error, evidence) or plain_exception(error)
        if replay and not evidence.tracer and finding.code in _REPLAYED:
            unreplayed = replace(finding, message=f"{finding.message} {_NO_REPLAY}")
            finding = self._replay(replay, finding.code) or unreplayed
        evidence.batch = evidence.batch_number = None
        self._monitor.tally = Tally()
        return finding if finding.sites else replace(finding, sites=sites(task=self._defined_at))

    def _replay(self, replay: Callable[[], object], code: str) -> Finding | None:
        self._evidence.tracer = Tracer()
        self._monitor.reset()
        self._reseal()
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

    def _is_spoiled(self, name: str, before: Tensor | None, now: Tensor) -> bool:
        if is_finite(now) or (before is not None and not is_finite(before)):
            return False
        # Infinity is a usual value for a buffer, such as a mask or a best loss so far.
        return name in self._anatomy.parameters or name.endswith("running_var") or has_nan(now)

    def _just_before(self) -> str:
        if self._event and self._steps_since_event < 5:
            return self._event
        return f"batch {self._evidence.batch_number} of the epoch came up"

    def _reindex(self) -> None:
        self._anatomy.refresh()
        with self._arming:
            if self._armed:
                self._load_hook.place_on(self._anatomy.stateful.values())

    def _reseal(self) -> None:
        self._seal = access.Seal(self._anatomy)
        self._sealed_at = self._evidence.tracer.now() if self._evidence.tracer else 0
        self._ran_since_seal = False

    def _check_seal(self) -> None:
        """Report writes since the seal, a span in which the user's training code did not run."""
        if not self._ran_since_seal:  # the data may run the model, to make pseudo-labels
            written, switched = self._seal.written(), self._seal.switched()
            if written:
                self._log.report(access.weights_changed(written, "from another thread"))
                self.note("another thread changed the weights")
            if switched:
                self._log.report(access.modes_changed(switched))
            if not written and not switched:
                return
        self._reseal()

    def _close_span(self) -> None:
        """End a span of the user's code. Only the tracer can tell whose its writes were."""
        if tracer := self._evidence.tracer:
            foreign = [
                name
                for name in self._seal.written()
                if not any(
                    write.call.index > self._sealed_at
                    for write in tracer.writes_to(self._anatomy.parameters[name])
                )
            ]
            if foreign:
                self._log.report(access.weights_changed(foreign, "from another thread"))
        self._reseal()

    # torch's side: any thread

    @contextmanager
    def _listening(self) -> Iterator[None]:
        with self._arming:
            self._armed += 1
            if self._armed == 1:
                hooks.attach(self)
                self._load_hook.place_on(self._anatomy.stateful.values())
        try:
            yield
        finally:
            with self._arming:
                self._armed -= 1
                if not self._armed:
                    hooks.detach(self)
                    self._load_hook.remove()

    def on_forward(self, module: nn.Module) -> None:
        if id(module) not in self._anatomy.stateful:
            return
        if threading.current_thread() is self._trainer:
            self._ran_since_seal = True
            self._monitor.on_forward(module)
        elif not self._watch_here() and self._is_training():
            access.report_foreign_forward(self._log, self._anatomy, self._owner(), _LOOK)

    def around_backward(
        self, roots: list[Tensor], retains: bool
    ) -> AbstractContextManager[None] | None:
        if threading.current_thread() is not self._trainer:
            return None
        return self._monitor.around_backward(roots, retains)

    def before_step(
        self, optimizer: Optimizer, closure: hooks.Closure | None
    ) -> hooks.Closure | None:
        if not self._monitor.follows(optimizer):
            return closure
        if threading.current_thread() is not self._trainer:
            self._on_write("step an optimizer of")
            return closure
        if self._evidence.tracer:
            self._close_span()
        return self._monitor.before_step(optimizer, closure)

    def after_step(self, optimizer: Optimizer) -> None:
        if threading.current_thread() is self._trainer:
            self._monitor.after_step(optimizer)
            if self._evidence.tracer:
                self._reseal()

    def _on_load(self) -> None:
        if threading.current_thread() is self._trainer:
            self._loaded_at = trail_here()
            self.note("load_state_dict replaced the weights")
        else:
            self._on_write("load weights into")

    def _on_write(self, action: str) -> None:
        if watch := self._watch_here():
            raise watch.refuse(f"{action} the live model")
        if self._is_training():
            raise access.refuse(self._log, f"tried to {action}", self._owner(), _WRITE)
        self._loaded_at = trail_here()

    def _watch_here(self) -> PreviewWatch | None:
        preview = self._preview
        return preview[1] if preview and preview[0] is threading.current_thread() else None

    def _owner(self) -> str:
        return self._trainer.name if self._trainer else "livetrain-training"
