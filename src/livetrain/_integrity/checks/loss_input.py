"""The ``loss-input`` and ``loss-broadcast`` checks: a loss gets what it does not expect."""

from collections.abc import Iterator
from itertools import takewhile
from typing import Any

import torch
from torch import Tensor

from livetrain._control import Finding, Severity
from livetrain._integrity.sites import CallStack, at, sites, stack_here
from livetrain._integrity.tracing import graph
from livetrain._integrity.tracing.step_inspection import TorchCall

_SQUASHING = {"SoftmaxBackward0": "softmax", "SigmoidBackward0": "sigmoid"}
_LOG_SOFTMAX = "LogSoftmaxBackward0"
_REARRANGING = (
    *("Alias", "Clone", "Index", "Permute", "Reshape", "Select", "Slice", "Squeeze", "TBackward"),
    *("ToCopy", "Transpose", "UnsafeView", "Unsqueeze", "View"),
)
_OF_LOGITS = ("cross_entropy", "binary_cross_entropy_with_logits")
_OF_LOG_PROBABILITIES = ("nll_loss", "kl_div")
_ABOVE_ZERO = 1e-3  # log(p + epsilon) may be a little above it
_ELEMENTWISE = ("mse_loss", "l1_loss", "smooth_l1_loss", "huber_loss")
_SUBTRACTIONS = ("sub", "__sub__", "__rsub__", "subtract")
_ACTIVATIONS = ("softmax", "sigmoid", "sigmoid_", "log_softmax", "special_expit")


class LossInputs:
    """Follows one step's calls."""

    CALLS = frozenset(
        (*_OF_LOGITS, *_OF_LOG_PROBABILITIES, *_ELEMENTWISE, *_SUBTRACTIONS, *_ACTIVATIONS)
    ) | {"binary_cross_entropy"}

    def __init__(self) -> None:
        self._made_at: dict[int, CallStack] = {}  # by the number of a graph node
        self._all_pairs: dict[int, tuple[str, CallStack]] = {}

    def observe(self, call: TorchCall) -> Finding | None:
        if not (isinstance(call.result, Tensor) and (node := call.result.grad_fn)):
            return None
        given, other = call.argument(0, "input"), call.argument(1, "target")
        if call.name in _ACTIVATIONS:
            self._made_at[node._sequence_nr()] = stack_here()
        elif call.name in _SUBTRACTIONS:
            if _is_column_against_row(given, other):
                self._all_pairs[node._sequence_nr()] = _shapes(given, other), stack_here()
        elif call.name in _ELEMENTWISE:
            pairs = torch.broadcast_shapes(given.shape, other.shape).numel()
            if pairs > max(given.numel(), other.numel()):
                is_meant = given.ndim == other.ndim and call.result.ndim > 0
                return _broadcast(call.name, _shapes(given, other), stack_here(), is_meant)
        else:
            return self._check_input(call, given)
        return None

    def at_backward(self, roots: list[Tensor]) -> Iterator[Finding]:
        """Report a loss that is written by hand. Other uses of all pairs are usual."""
        for node in graph.nodes_behind(roots) if self._all_pairs else ():
            if node.name() in ("MeanBackward0", "SumBackward0") and (size := _input_of(node)):
                difference = _input_of(size)
                found = difference and self._all_pairs.get(difference._sequence_nr())
                if found and size.name() in ("PowBackward0", "AbsBackward0"):
                    yield _broadcast("The subtraction", *found, size.name() == "AbsBackward0")

    def _check_input(self, call: TorchCall, given: Tensor) -> Finding | None:
        nodes = _activations_behind(given)
        kinds = [node.name() for node in nodes]
        # Of a loss that takes logits, the first activation is already one too many.
        count = 0 if call.name in _OF_LOGITS else 1
        is_squashed = len(kinds) > count and kinds[count] in _SQUASHING
        if is_squashed and (not count or kinds[0] == _LOG_SOFTMAX or kinds[0] == kinds[1]):
            return self._twice(call, given, nodes[count])
        if call.name not in _OF_LOG_PROBABILITIES or not given.numel():
            return None
        if (highest := given.detach().max().item()) > _ABOVE_ZERO:
            made = self._made_at.get(nodes[0]._sequence_nr(), ()) if nodes else ()
            return _not_log_probabilities(call, highest, bool(nodes), made)
        is_direct = kinds[:1] == [_LOG_SOFTMAX] and nodes[0] is given.grad_fn
        if is_direct and given.ndim > 1 and call.name == "nll_loss":
            axis = nodes[0]._saved_dim
            if (axis := (axis - 2**64 * (axis >= 2**63)) % given.ndim) != 1:
                return _wrong_axis(axis, given, self._made_at.get(nodes[0]._sequence_nr(), ()))
        return None

    def _twice(self, call: TorchCall, given: Tensor, node: Any) -> Finding:
        first, made = _SQUASHING[node.name()], self._made_at.get(node._sequence_nr(), ())
        low, high = (each.item() for each in given.detach().aminmax())
        after = f", after layer {call.layer}," * bool(call.layer)
        again = "binary" in call.name
        return Finding(
            code="loss-input",
            severity=Severity.WARNING,
            message=f"The scores go through {first}{at(made)}{after} and then through "
            f"{'sigmoid' if again else 'softmax'} again, for {call.name}{at(stack_here())}. Its "
            f"input lies between {low:.3g} and {high:.3g}, so the loss can hardly fall.",
            hint=f"Remove that {first} for training, and apply it only to predictions.",
            sites=sites(**{first: made}, loss=stack_here()),
            layer=call.layer,
        )


def in_evaluation(call: TorchCall) -> Finding | None:
    """With no graph to read, only the values can tell."""
    given = call.argument(0, "input")
    if call.name in _OF_LOG_PROBABILITIES and given.numel() and given.max() > _ABOVE_ZERO:
        is_squashed = bool(given.min() >= 0 and given.max() <= 1)
        return _not_log_probabilities(call, given.max().item(), is_squashed, ())
    return None


def _activations_behind(tensor: Tensor) -> list[Any]:
    """Return the activations that have made a tensor, last first, with no other sums between."""

    def behind(node: Any) -> Iterator[Any]:
        while node:
            if not node.name().startswith(_REARRANGING):
                yield node
            node = _input_of(node)

    kinds = (*_SQUASHING, _LOG_SOFTMAX)
    return list(takewhile(lambda node: node.name() in kinds, behind(tensor.grad_fn)))


def _input_of(node: Any) -> Any:
    return next((child for child, _ in node.next_functions if child), None)


def _is_column_against_row(a: Any, b: Any) -> bool:
    """Whether one is (N, 1) and one (N,), and the column was not made for that purpose."""
    if not (isinstance(a, Tensor) and isinstance(b, Tensor)) or a.requires_grad == b.requires_grad:
        return False
    row, column = sorted((a, b), key=Tensor.dim)
    is_made = column.grad_fn is not None and column.grad_fn.name().startswith("Unsqueeze")
    return row.ndim > 0 and len(row) > 1 and column.shape == (*row.shape, 1) and not is_made


def _shapes(a: Tensor, b: Tensor) -> str:
    both = list(torch.broadcast_shapes(a.shape, b.shape))
    return f"the shapes {list(a.shape)} and {list(b.shape)}, which broadcast to {both}"


def _broadcast(what: str, shapes: str, stack: CallStack, may_be_meant: bool) -> Finding:
    return Finding(
        code="loss-broadcast",
        severity=Severity.INFO if may_be_meant else Severity.WARNING,
        message=f"{what}{at(stack)} gets {shapes}. So each prediction is compared with the "
        "targets of all samples, and the model learns only their mean.",
        hint="Give both the same shape, as in prediction.squeeze(1) or target.view_as(prediction).",
        sites=sites(loss=stack),
    )


def _not_log_probabilities(
    call: TorchCall, highest: float, is_squashed: bool, made: CallStack
) -> Finding:
    what = "probabilities" if is_squashed else "raw logits"
    return Finding(
        code="loss-input",
        # With no reduction, nll_loss is also a way to pick one value from each row.
        severity=Severity.INFO if call.result.ndim else Severity.WARNING,
        message=f"{call.name}{at(stack_here())} takes log-probabilities, which are never above 0, "
        f"but its input reaches {highest:.3g}. These look like {what}.",
        hint="Apply log_softmax to the raw logits first; or, for classes, use cross_entropy.",
        sites=sites(made=made, loss=stack_here()),
        layer=call.layer,
    )


def _wrong_axis(axis: int, given: Tensor, made: CallStack) -> Finding:
    return Finding(
        code="loss-input",
        severity=Severity.WARNING,
        message=f"log_softmax{at(made)} runs along axis {axis} of {list(given.shape)}, but "
        f"nll_loss{at(stack_here())} takes axis 1 for the classes.",
        hint="Use dim=1 for log_softmax, with the classes on that axis.",
        sites=sites(softmax=made, loss=stack_here()),
    )
