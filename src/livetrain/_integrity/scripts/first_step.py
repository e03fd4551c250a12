"""What a script's models are given in its first step, so that they can be previewed."""

from dataclasses import dataclass
from typing import Any

from torch import nn
from torch.utils._pytree import tree_leaves

from livetrain._integrity.hooks import keywords_of_forward
from livetrain._integrity.loss_hooks import LossCall
from livetrain._integrity.tensors import tensors_in

_MAX_CALLS = 4


@dataclass(eq=False)
class Call:
    """A model's call, the shapes of its ``output``, and a loss's ``target``."""

    module: nn.Module
    args: tuple[Any, ...]
    keywords: dict[str, Any]
    output: Any = None
    target: Any = None


class FirstStep:
    """Its first ``calls`` with gradients, and the ``batch`` that a DataLoader has given for it."""

    def __init__(self) -> None:
        self.calls: list[Call] = []
        self.batch: Any = None

    def on_call(self, module: nn.Module, args: tuple[Any, ...], batch: Any) -> None:
        if len(self.calls) < _MAX_CALLS:
            self.batch = self.batch if self.calls else batch
            self.calls.append(Call(module, args, keywords_of_forward()))

    def after_forward(self, module: nn.Module, output: object) -> None:
        if self.calls and self.calls[-1].module is module:
            self.calls[-1].output = [x.shape for x in tensors_in(tree_leaves(output))]

    def on_loss(self, call: LossCall) -> None:
        if self.calls and self.calls[-1].target is None:
            self.calls[-1].target = call.target
