"""The ``label-range`` check."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from livetrain._control import Finding, Severity
from livetrain._integrity.faults import Fault, FaultContext
from livetrain._integrity.sites import (
    CallStack,
    at,
    frames_of,
    listing,
    sites,
    stack_here,
    stack_of,
)

_LOSSES = (functional.cross_entropy, functional.nll_loss)
_LOSS_CODES = tuple(loss.__code__ for loss in _LOSSES)
_POSITIONS = ("input", "target", "weight", "size_average", "ignore_index")


@dataclass
class Targets:
    """The class indices given to one call of a loss."""

    values: Tensor
    classes: int
    ignore_index: int
    stack: CallStack

    @classmethod
    def of_call(cls, arguments: Mapping[str, Any], stack: CallStack) -> Self | None:
        scores, target = arguments.get("input"), arguments.get("target")
        if not (isinstance(scores, Tensor) and isinstance(target, Tensor)):
            return None
        if target.is_floating_point() or scores.ndim == 0:
            return None
        classes = scores.shape[1 if scores.ndim > 1 else 0]
        return cls(target, classes, arguments.get("ignore_index", -100), stack)

    @cached_property
    def outside(self) -> Tensor:
        values = self.values.long()
        return ((values < 0) | (values >= self.classes)) & (values != self.ignore_index)

    def explain(self, context: FaultContext) -> Finding:
        values = self.values[self.outside].unique().tolist()
        if values[0] < 0 or values == [255]:
            hint = f"If {values[0]} means unlabelled, pass ignore_index={values[0]} to the loss. "
            hint += f"Otherwise map the labels to the range 0 to {self.classes - 1}."
        else:
            hint = f"Give the model's last layer {values[-1] + 1} outputs, or map the labels to "
            hint += f"the range 0 to {self.classes - 1}."
        return Finding(
            code="label-range",
            severity=Severity.ERROR,
            message=f"The targets of the loss{at(self.stack)} hold {listing(values)}"
            f"{context.locate(self.outside)}, but the model's output has {self.classes} "
            f"classes, 0 to {self.classes - 1}.",
            hint=hint,
            sites=sites(loss=self.stack),
        )


def bad_targets_in(error: BaseException) -> Targets | None:
    """Return the targets that made a loss raise. On the CPU torch checks them itself."""
    for frame, _ in frames_of(error):
        if frame.f_code in _LOSS_CODES:
            targets = Targets.of_call(frame.f_locals, stack_of(error))
            return targets if targets and targets.outside.any() else None
    return None


class LabelCheckMode(TorchFunctionMode):
    """Keeps bad targets from an accelerator, whose assert would break all later calls.

    Reading the result at once would cost a synchronisation. So the loss gets harmless
    targets, and the result is read with the gradients', before anything is applied.
    """

    def __init__(self) -> None:
        super().__init__()
        self._unread: list[Targets] = []

    def __torch_function__(
        self, func: Any, types: object, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if func in _LOSSES and not torch.compiler.is_dynamo_compiling():
            arguments = dict(zip(_POSITIONS, args, strict=False)) | kwargs
            targets = Targets.of_call(arguments, stack_here())
            if targets and not torch._C._are_functorch_transforms_active():
                self._unread.append(targets)
                harmless = targets.values.masked_fill(targets.outside, 0)
                args = (args[0], harmless, *args[2:])  # torch passes these two by position
        return func(*args, **kwargs)

    def take(self) -> list[Targets]:
        """Return the targets seen since the last call."""
        unread, self._unread = self._unread, []
        return unread


def nan_if_bad(targets: Targets) -> Tensor:
    """Return a number, on the targets' device, that is NaN if any of them is bad."""
    return torch.where(targets.outside.any(), torch.nan, 0.0)


def check(seen: list[Targets]) -> None:
    """Raise for the first bad targets."""
    for targets in seen:
        if targets.outside.any():
            raise Fault("A target is outside the model's classes.", targets.explain)
