"""Checks that a run learns at all: ``no-gradient``, ``no-update`` and ``loss-spike``."""

from collections import deque
from collections.abc import Callable, Iterable

from torch import Tensor
from torch.optim import Optimizer

from livetrain._control import Finding, LayerFigures, Severity
from livetrain._integrity.model_index import ModelIndex
from livetrain._integrity.sites import CallStack, at, listing, sites

_TINY_RATE = 1e-9
_VISIBLE = 1e-5  # a change, as a share of the weights, that float32 does not round away


class EpochCounts:
    """What happened to the gradients during one epoch."""

    def __init__(self) -> None:
        self.forwards = 0  # with gradients
        self.backwards = 0
        self.updates = 0
        self.last_backward: CallStack = ()
        self.last_update: CallStack = ()
        self.applied: set[int] = set()  # parameters with a gradient at their optimizer's step
        self.computed_any = False

    def no_gradient(self, index: ModelIndex, cleared: CallStack) -> Finding | None:
        """Report an epoch in which no gradient reached an optimizer.

        It is an error only if the epoch surely tried to train: it may just collect data.
        """
        if not (self.forwards or self.backwards) or self.applied:
            return None
        if self.computed_any and not self.updates:
            return None
        severity = Severity.ERROR if self.updates else Severity.WARNING
        severity = severity if self.updates or self.backwards else Severity.INFO
        if not any(p.requires_grad for p in index.parameters.values()):
            cause = "Every parameter is frozen."
            hint = "Call requires_grad_(True) on the layers that should learn."
        elif not self.backwards:
            cause = "backward() was never called."
            hint = "If the epoch is to train, call loss.backward() and then optimizer.step()."
        elif self.computed_any:
            cause = f"The gradients were gone, or elsewhere, by the step{at(self.last_update)}."
            hint = (
                "Call zero_grad() before backward(), not between backward() and step(), and "
                "check that the optimizer holds the parameters that the model uses."
            )
        else:
            cause = f"The backward{at(self.last_backward)} did not reach the model."
            hint = (
                "Compute the loss from this model's output with torch ops. Calling "
                "requires_grad_() on a detached loss silences torch, but does not reconnect it."
            )
        return Finding(
            code="no-gradient",
            severity=severity,
            message=f"Nothing got a gradient all epoch: {listing(index.parameters)}. {cause}",
            hint=hint,
            sites=sites(cleared=cleared, backward=self.last_backward, step=self.last_update),
        )

    def unused(self, index: ModelIndex, held: Iterable[Tensor]) -> Finding | None:
        idle = [p for p in held if p.requires_grad and p.grad is None and id(p) not in self.applied]
        names = [index.name_of(p) for p in idle if index.has(p)]
        if not names or not self.applied:
            return None
        return Finding(
            code="no-gradient",
            severity=Severity.INFO,
            message=f"Some parameters got no gradient all epoch: {listing(names)}.",
            hint="If they should learn, use them in the loss. Otherwise freeze or remove them.",
        )

    def no_update(
        self, optimizers: Iterable[Optimizer], steps: int, layers: Iterable[LayerFigures]
    ) -> Finding:
        """Say why the weights stand still although an optimizer steps."""
        rates = (float(g.get("lr", 1) or 0) for each in optimizers for g in each.param_groups)
        if (rate := max(rates, default=1.0)) < _TINY_RATE:
            cause = f"The learning rate is {f'{rate:.3g}' if rate else 'zero'}."
            hint = "Raise the learning rate, or check the scheduler."
        elif any(rate * (x.gradient_norm or 0) > _VISIBLE * x.weight_norm for x in layers):
            cause = "They have gradients and the optimizer steps, but it does not write to them."
            hint = (
                "It may hold copies of the weights, as after pickling or copying it. Make it "
                "anew from model.parameters(), and give it the old state with load_state_dict()."
            )
        else:
            cause = "The gradients are zero, or too small to change the weights."
            hint = (
                "Unless the model has converged, look for round(), sign() or dead units between "
                "the weights and the loss, or raise the learning rate."
            )
        return Finding(
            code="no-update",
            severity=Severity.INFO,
            message=f"The weights have not changed for {steps} steps. {cause}",
            hint=hint,
            sites=sites(backward=self.last_backward),
        )


def never_stepped(backwards: int, backward: CallStack, *, is_sure: bool) -> Finding:
    return Finding(
        code="no-update",
        severity=Severity.WARNING if is_sure else Severity.INFO,
        message=f"The weights have not changed in {backwards} backward passes. No optimizer has "
        "stepped.",
        hint="Unless you accumulate gradients for that long, call optimizer.step() after "
        "backward(). If a GradScaler does so, it skips each step whose gradients are not finite.",
        sites=sites(backward=backward),
    )


def holds_copies(steps: int, step: CallStack) -> Finding:
    return Finding(
        code="no-update",
        severity=Severity.WARNING,
        message=f"The optimizer has stepped {steps} times{at(step)}, but it holds none of the "
        "weights that get the gradients. So nothing is learnt.",
        hint="Make the optimizer after all that gives the model new weights, such as "
        "copy.deepcopy or fully_shard.",
        sites=sites(step=step),
    )


def idle_optimizer(name: str, steps: int) -> Finding:
    return Finding(
        code="no-update",
        severity=Severity.INFO,
        message=f"In {steps} steps {name} has never stepped, though it has gradients.",
        hint=f"Unless it is meant to start later, call step() on {name}.",
    )


class SpikeDetector:
    """Notices one loss jumping far above its recent range."""

    _WINDOW = 50
    _LEAST = 10

    def __init__(self, name: str) -> None:
        self._name = name
        self._recent: deque[float] = deque(maxlen=self._WINDOW)
        self._scale = 0.0

    def add(self, value: float, just_before: Callable[[], str]) -> Finding | None:
        recent, finding = self._recent, None
        if len(recent) < self._LEAST:
            self._scale = max(self._scale, abs(value))
        elif value > recent[-1] and value > (high := max(recent)):
            # The last term ignores the noise of a loss that has all but reached zero.
            margin = max(4 * (high - min(recent)), abs(high), 0.3 * self._scale)
            if value > high + margin:
                finding = Finding(
                    code="loss-spike",
                    severity=Severity.INFO,
                    message=f"{self._name!r} jumped to {value:.3g}; it had been between "
                    f"{min(recent):.3g} and {high:.3g}. Just before, {just_before()}.",
                    hint="If it does not come down again, undo that change, lower the learning "
                    "rate or look at the batch.",
                )
        recent.append(value)
        return finding
