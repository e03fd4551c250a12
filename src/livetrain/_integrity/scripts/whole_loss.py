"""Whether a script's training loss is just one of torch's functions, times a constant."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import partial
from statistics import fmean

from torch import Tensor

from livetrain._integrity.loss_hooks import LossCall

_COMPARED_STEPS, _TOLERANCE = 3, 0.25  # a script may divide by a count that is a little off
_SCALINGS = "MulBackward", "DivBackward", "MeanBackward", "SumBackward", "ToCopyBackward"


class WholeLoss:
    """It looks at the first few steps."""

    def __init__(self) -> None:
        self._functions: set[str] = set()  # which the loss is made of
        self._is_near = True
        self._in_step: dict[str, list[float]] = defaultdict(list)
        self._calls: dict[object, tuple[str, float]] = {}  # by their graph nodes
        self._compared = 0
        self._ratios: list[float] = []  # of the loss to such a function's mean

    def loss_from(self, means: Mapping[str, float], read: Sequence[float]) -> float | None:
        """Return an evaluation's loss, from its functions' means and the numbers that were read.

        A mean is not exact if the script weighs its samples, or sums over batches that may differ
        in size. Then a number near it is better. One far from it is in another unit, such as a sum.
        """
        ratios, own = self._ratios, [means[name] for name in self._functions if name in means]
        is_constant = not ratios or math.isclose(min(ratios), max(ratios), rel_tol=1e-5)
        has_factor = is_constant and len(ratios) > 1
        if not (own and (self._is_near or has_factor)):
            return next(iter(read), None)
        loss = own[0] * (ratios[0] if has_factor else 1)
        if is_constant and self._is_near:
            return loss
        return next((x for x in read if math.isclose(x, loss, rel_tol=0.5)), loss)

    def look_again(self) -> None:
        """What it has found holds until the next step."""
        self._compared = 0

    def on_loss(self, call: LossCall) -> None:
        if self._compared < _COMPARED_STEPS and call.result.requires_grad:
            self._calls[call.result.grad_fn] = call.name, call.mean()

    def at_backward(self, loss: Tensor) -> None:
        node, calls, self._calls = loss.grad_fn, self._calls, {}
        while calls and node and node not in calls and node.name().startswith(_SCALINGS):
            parents = [parent for parent, _ in node.next_functions if parent]
            node = parents[0] if len(parents) == 1 else None
        if node in calls:
            self._in_step[calls[node][0]].append(calls[node][1])

    def compare(self, loss: float) -> None:
        """See which of the functions that a step has called gives its loss."""
        calls, self._in_step = self._in_step, defaultdict(list)
        if self._compared < _COMPARED_STEPS:
            is_near = partial(math.isclose, loss, rel_tol=_TOLERANCE)
            near = {name for name, x in calls.items() if is_near(fmean(x)) or is_near(sum(x))}
            same = near or set(calls)
            means = [fmean(calls[name]) for name in same]
            ratios = [
                loss / mean for mean in means if mean and loss and (is_near(mean) or not near)
            ]
            if self._compared:
                same, ratios = same & self._functions, self._ratios + ratios
            self._is_near = bool(near) and (self._is_near or not self._compared)
            self._functions, self._ratios = same, ratios
            self._compared += 1
