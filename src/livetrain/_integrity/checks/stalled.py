"""Why nothing is learnt: ``dead-units``, ``vanishing-gradient`` and ``rate-zero``.

They judge by gradients and not by weights, which weight decay moves in any case.
"""

from collections.abc import Mapping, Sequence

from torch.optim.lr_scheduler import LRScheduler

from livetrain._control import Finding, LayerFigures, Severity
from livetrain._integrity.checks.trends import LossTrend
from livetrain._integrity.sites import CallStack, at, listing, sites
from livetrain._integrity.source_lines import line_using

_VANISHED, _MIN_DEPTH = 1e-5, 4
_MOSTLY = 0.8
_SLOW_RATE, _NO_RATE = 1e-3, 1e-5  # as shares of the highest rate so far


def dead_units(
    layers: Mapping[str, LayerFigures], stacks: Mapping[str, CallStack], loss: float
) -> Finding | None:
    """``layers`` are in the order in which they ran."""
    for name, figures in layers.items():
        if figures.dead_share == 1 and figures.gradient_norm == 0:
            cut_off = [other for other, each in layers.items() if each.gradient_norm == 0]
            stack = stacks.get(name, ())
            return Finding(
                code="dead-units",
                severity=Severity.WARNING,
                message=f"All units of layer {name} are dead: the ReLU after it{at(stack)} gives "
                f"only zeros. So the gradient is zero in {listing(cut_off)}, while the loss is "
                f"{loss:.3g}.",
                hint="Use LeakyReLU there, or Softplus for an output that must be positive. If "
                "they died in training, lower the learning rate and normalise the inputs.",
                sites=sites(relu=stack),
                layer=name,
            )
    return None


def zero_gradients(layers: Sequence[str], loss: float, backward: CallStack) -> Finding:
    return Finding(
        code="vanishing-gradient",
        severity=Severity.WARNING,
        message=f"The gradient is exactly zero in all layers that are trained, {listing(layers)}, "
        f"while the loss is {loss:.3g}.",
        hint="Look for round(), sign(), a clamp, or a saturated sigmoid or softmax between the "
        "weights and the loss, and for weights that all start at zero.",
        sites=sites(backward=backward),
        layer=layers[-1],
    )


def vanishing(layers: Mapping[str, LayerFigures], trend: LossTrend) -> Finding | None:
    norms = {name: x.gradient_norm for name, x in layers.items() if x.gradient_norm is not None}
    if len(norms) < _MIN_DEPTH:
        return None
    (first, second, *_), largest = norms, max(norms, key=norms.__getitem__)
    faint = [name for name, norm in norms.items() if norm < _VANISHED * norms[largest]]
    if faint[:2] != [first, second] or not any(norms[name] for name in faint):
        return None
    return Finding(
        code="vanishing-gradient",
        severity=Severity.WARNING if trend.is_stuck else Severity.INFO,
        message=f"The gradient vanishes on its way back: its norm is {norms[largest]:.2g} in layer "
        f"{largest}, but {norms[first]:.2g} in layer {first}. It hardly reaches {listing(faint)}"
        + ", and the loss does not fall." * trend.is_stuck
        + "." * (not trend.is_stuck),
        hint="Use ReLU or GELU in place of sigmoid and tanh, or add normalisation or skip "
        "connections. Check how the weights are initialised.",
        layer=first,
    )


def rounded_away(share: float, step: CallStack) -> Finding | None:
    if share < _MOSTLY:
        return None
    return Finding(
        code="no-update",
        severity=Severity.INFO,
        message=f"The step{at(step)} leaves {share:.0%} of the weights as they are, though they "
        "have gradients. They have only 16 bits, so small updates are rounded away.",
        hint="Keep the weights in float32, and compute in 16 bits with torch.autocast.",
        sites=sites(step=step),
    )


class RateMonitor:
    """Notices a rate that has been next to nothing for most of the run. Its end may well be so."""

    def __init__(self) -> None:
        self._highest, self._slow_from = 0.0, 0

    def add(self, rate: float, step: int, trend: LossTrend) -> Finding | None:
        self._highest = max(self._highest, rate)
        if rate >= _SLOW_RATE * self._highest:
            self._slow_from = 0
        elif not self._slow_from:
            self._slow_from = step
        if not self._slow_from or rate >= _NO_RATE * self._highest or step < 3 * self._slow_from:
            return None
        stepped = line_using(r"\b{}\.step\(", lambda value: isinstance(value, LRScheduler))
        return Finding(
            code="rate-zero",
            severity=Severity.INFO if trend.has_converged else Severity.WARNING,
            message=f"The learning rate has fallen from {self._highest:.3g} to {rate:.3g}, and was "
            f"next to nothing already at step {self._slow_from}. So nothing is learnt any more.",
            hint="A scheduler that counts epochs must step once for each epoch, and not for each "
            "batch. Check its length and its factor too.",
            sites=sites(scheduler=stepped),
        )
