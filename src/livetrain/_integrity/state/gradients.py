"""Work that never reaches the weights: gradients that are cleared, and terms that have none."""

import linecache
import re
from collections import Counter
from collections.abc import Iterator
from typing import Any

from torch import Tensor, nn
from torch.optim import Optimizer
from torch.utils.weak import WeakIdKeyDictionary

from livetrain._control import Finding, Severity
from livetrain._integrity.data.batches import Batch
from livetrain._integrity.sites import CallStack, at, sites, stack_here
from livetrain._integrity.source_lines import line_using
from livetrain._integrity.subclasses import is_sharded
from livetrain._integrity.tensors import dense_values, tensors_in
from livetrain._integrity.tracing.step_inspection import TorchCall

_REPEATS, _WATCHED = 3, 256  # steps; and the first backward passes, in which it looks
_ADDING = "add", "add_", "__add__", "__radd__", "__iadd__", "sub", "__sub__", "__rsub__"
_LEAVING = "item", "tolist", "numpy", "__float__", "__array__"
_ENTERING = "tensor", "as_tensor", "from_numpy"
_SUMS = "AddBackward", "SubBackward", "MulBackward", "DivBackward"


class LostGradients:
    """Notices accumulation in which each step gets only its last batch.

    An attack, or a look ahead as in SAM, throws gradients away too, but stays with one batch.
    """

    def __init__(self) -> None:
        self._last: tuple[CallStack, list[bytes]] | None = None  # a backward with no step after it
        self._lost, self._seen, self._rounds = 0, 0, Counter[int]()

    @property
    def is_watching(self) -> bool:
        return self._seen < _WATCHED

    @property
    def has_looked(self) -> bool:
        """Whether it has seen a backward of this step."""
        return self._last is not None

    def before_backward(self, weights: list[Tensor], line: CallStack, batch: Batch | None) -> None:
        self._seen += 1
        parts = (
            [x.tobytes() for x in (batch.features, batch.targets) if x is not None] if batch else []
        )
        last, self._last = self._last, (line, parts)
        if last and last[0] == line and parts and last[1] and not set(parts) & set(last[1]):
            gradients = [x.grad for x in weights if x.grad is not None][-2:]
            values = [each for each in map(dense_values, gradients) if each.numel()]
            # FSDP keeps those that it accumulates elsewhere.
            is_known = values or not (gradients or any(map(is_sharded, weights)))
            self._lost += bool(is_known) and not any(each.any() for each in values)

    def after_step(self) -> None:
        """A closure has made more backward passes."""
        self._lost, self._last = 0, None

    def before_step(self, step: CallStack) -> Iterator[Finding]:
        lost, backward = self._lost, self._last
        self._rounds[lost] += 1
        if lost and backward and self._rounds[lost] == _REPEATS >= self._rounds[0]:
            cleared = line_using(
                r"\b{}\.zero_grad\(", lambda x: isinstance(x, Optimizer | nn.Module)
            )
            yield Finding(
                code="wrong-order",
                severity=Severity.INFO if _reads_gradients(backward[0]) else Severity.WARNING,
                message=f"zero_grad(){at(cleared)} clears the gradients of {lost} of each "
                f"{lost + 1} batches before the step{at(step)} has used them. So they are thrown "
                "away, and not accumulated.",
                hint="Call zero_grad() only after optimizer.step().",
                sites=sites(cleared=cleared, backward=backward[0], step=step),
            )


def _reads_gradients(line: CallStack) -> bool:
    """Then it may add them up by itself, or use them to steer the last."""
    return any(re.search(r"\.grad\b", "".join(linecache.getlines(path))) for path, _ in line)


class ConstantTerms:
    """Notices a term of the loss that is worked out from the model, but has no gradient."""

    def __init__(self) -> None:
        self._added: dict[object, tuple[CallStack, float]] = {}  # by the node of the sum
        self._values: dict[CallStack, set[float]] = {}
        self._cut, self._has_left_torch = WeakIdKeyDictionary(), False

    def observe(self, call: TorchCall) -> None:
        result = call.result
        if not isinstance(result, Tensor):
            self._has_left_torch |= call.name in _LEAVING and self._has_model_in(call.args)
        elif not result.requires_grad:
            if self._has_model_in(call.args) or (self._has_left_torch and call.name in _ENTERING):
                self._cut[result] = True
        elif (
            call.name in _ADDING
            and result.grad_fn
            and result.numel() == 1
            and len(self._added) < 64
        ):
            for term in filter(self._is_cut, call.args[:2]):
                self._added[result.grad_fn] = stack_here(), float(term)

    def _has_model_in(self, args: tuple[Any, ...]) -> bool:
        return any(each.requires_grad or each in self._cut for each in tensors_in(args))

    def _is_cut(self, term: Any) -> bool:
        if isinstance(term, Tensor):
            return term in self._cut and not term.requires_grad
        return isinstance(term, float) and self._has_left_torch

    def at_backward(self, roots: list[Tensor]) -> Iterator[Finding]:
        added, self._added, self._has_left_torch = self._added, {}, False
        nodes = [root.grad_fn for root in roots if added]
        for _ in range(64):
            if not nodes:
                break
            if (node := nodes.pop()) and node.name().startswith(_SUMS):
                parents = [parent for parent, _ in node.next_functions]
                is_scaled = not any(parents[1:]) or (
                    node.name().startswith("Mul") and not parents[0]
                )
                nodes += parents if is_scaled or node.name().startswith(("Add", "Sub")) else ()
            line, value = added.pop(node, ((), 0.0))
            if line and value not in (values := self._values.setdefault(line, set())):
                values.add(value)
                if len(values) == _REPEATS:
                    yield _no_gradient(line)


def _no_gradient(line: CallStack) -> Finding:
    return Finding(
        code="constant-term",
        severity=Severity.WARNING,
        message=f"A term that is added to the loss{at(line)} changes from step to step, but has no "
        "gradient. It shows in the loss, and does nothing to the weights.",
        hint="Compute it with torch ops, and without item(), detach(), .data, argmax() or "
        "torch.tensor(). If it is only there to be shown, log it by itself.",
        sites=sites(added=line),
    )
