"""The ``wrong-order`` check: gradients are clipped or cleared at the wrong moment."""

import math
from collections import Counter
from collections.abc import Iterator
from itertools import takewhile
from typing import Literal, NamedTuple

from torch.nn.utils import clip_grad

from livetrain._control import Finding, Severity
from livetrain._integrity.sites import CallStack, at, sites, stack_here
from livetrain._integrity.tracing.step_inspection import TorchCall

_CLIPPING = (clip_grad.clip_grad_norm_.__name__, clip_grad.clip_grad_value_.__name__)
_NEVER_CLIPS = 1e5  # with so high a limit, the call only measures the norm
_REPEATS = 2


class Event(NamedTuple):
    kind: Literal["backward", "clip", "clear", "unscale", "step"]
    stack: CallStack


class StepOrder:
    """Follows what is done to the gradients. ``events`` are those of the inspection under way.

    Attributes
    ----------
    cleared : CallStack
        Where gradients were last seen to be cleared before a step.
    times_cleared : int
        In how many inspections they were cleared with no step at all.
    """

    def __init__(self) -> None:
        self.events: list[Event] = []
        self.cleared: CallStack = ()
        self.times_cleared, self.is_scaled = 0, False
        self._useless = Counter[CallStack]()
        self._useful: set[CallStack] = set()

    def observe(self, call: TorchCall) -> None:
        function = call.caller.f_code.co_name
        if call.name == "_amp_foreach_non_finite_check_and_unscale_":
            self.is_scaled = True
            self.add("unscale")
        elif function == "zero_grad":
            self.add("clear")
        elif call.caller.f_globals is vars(clip_grad):
            frame = call.caller if function in _CLIPPING else call.caller.f_back
            limit = frame.f_locals.get("max_norm", frame.f_locals.get("clip_value", math.inf))
            if frame.f_code.co_name in _CLIPPING and limit < _NEVER_CLIPS:
                self.add("clip")

    def add(self, kind: Literal["backward", "clip", "clear", "unscale", "step"]) -> None:
        if [event := Event(kind, stack_here())] != self.events[-1:]:
            self.events.append(event)

    def cleared_before_now(self) -> CallStack:
        """Return where the last backward's gradients were cleared, if no step came first."""
        since = list(takewhile(lambda event: event.kind != "backward", reversed(self.events)))
        has_backward, kinds = len(since) < len(self.events), [event.kind for event in since]
        is_lost = has_backward and "clear" in kinds and "step" not in kinds
        return since[kinds.index("clear")].stack if is_lost else ()

    def end_inspection(self) -> Iterator[Finding]:
        events, self.events = self.events, []
        kinds = [event.kind for event in events]
        self.times_cleared += "step" not in kinds and kinds.count("clear") > 1
        steps = [event.stack for event in events if event.kind == "step"]
        in_vain = {}
        for number, (kind, stack) in enumerate(events if steps else ()):
            if kind != "clip":
                continue
            before_next = list(takewhile(lambda kind: kind != "backward", kinds[number:]))
            earlier = [kind for kind in kinds[:number] if kind != "clip"]
            if "step" not in before_next:
                self._useless[stack] += 1
                in_vain[stack] = earlier[-1:] == ["step"]
            elif "unscale" in before_next[: before_next.index("step")] and "unscale" not in earlier:
                yield _clipped_while_scaled(stack, steps[-1])
            else:
                self._useful.add(stack)
        for stack, is_late in in_vain.items():
            if self._useless[stack] >= _REPEATS and not self._useful:
                yield _clipped_in_vain(stack, steps[-1], is_late=is_late)


def _clipped_in_vain(clip: CallStack, step: CallStack, *, is_late: bool) -> Finding:
    when = f"after the optimizer's step{at(step)}" if is_late else "before backward() makes them"
    return Finding(
        code="wrong-order",
        severity=Severity.WARNING,
        message=f"The gradients are clipped{at(clip)} {when}, so the step is not clipped.",
        hint="Clip between backward() and optimizer.step().",
        sites=sites(clipped=clip, step=step),
    )


def _clipped_while_scaled(clip: CallStack, step: CallStack) -> Finding:
    return Finding(
        code="wrong-order",
        severity=Severity.WARNING,
        message=f"The gradients are clipped{at(clip)} while a GradScaler's factor is still in "
        "them. Unscaled, they are then far smaller than the limit.",
        hint="Call scaler.unscale_(optimizer) before you clip.",
        sites=sites(clipped=clip, step=step),
    )


def cleared_before_step(cleared: CallStack, step: CallStack) -> Finding:
    return Finding(
        code="wrong-order",
        severity=Severity.WARNING,
        message=f"The gradients are cleared by zero_grad(){at(cleared)} between backward() and "
        f"the optimizer's step{at(step)}. All are zero there, so nothing is learnt.",
        hint="Call zero_grad() before backward(), or after step().",
        sites=sites(cleared=cleared, step=step),
    )
