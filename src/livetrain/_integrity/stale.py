"""The ``stale-gradient`` and ``stale-optimizer`` checks."""

import weakref
from collections.abc import Iterable

import torch
from torch import Tensor

from livetrain._control import Finding, Severity
from livetrain._integrity.anatomy import Anatomy, gradients_of
from livetrain._integrity.sites import Trail, at, listing, sites
from livetrain._integrity.tensors import dense_values, same_bits

_PROBES = 2


class AppliedGradients:
    """The gradients of an optimizer's last step, followed until they are cleared.

    A gradient is cleared if at some moment it is gone, replaced or zero. Its version says
    nothing: clipping and accumulating raise it as zeroing does, and ``.data.zero_()`` does
    not. To keep this cheap, only a few small gradients are tested for zero.
    """

    def __init__(self, parameters: Iterable[Tensor]) -> None:
        self._kept = [(p, weakref.ref(p.grad)) for p in parameters if p.grad is not None]
        self._was_nonzero: list[Tensor] = []
        self._saw_backward = False
        # The gradient of a lone bias may well repeat, as it does under an L1 loss.
        gradients = gradients_of(p for p, _ in self._kept)
        probe = min(gradients, key=lambda g: (g.numel() < 8, g.numel()), default=None)
        self._probe = (weakref.ref(probe), probe.detach().clone()) if probe is not None else None

    def before_backward(self) -> None:
        self._saw_backward = True
        if survivors := self._survivors():
            probes = sorted(gradients_of(survivors), key=torch.numel)[:_PROBES]
            # Left on the device: most often a later zero_grad() makes the answer moot.
            self._was_nonzero.append(torch.stack([_is_nonzero(g, probes[0]) for g in probes]).any())

    def after_backward(self) -> None:
        """Follow a gradient that backward added to out of place, as with ``create_graph``."""
        self._kept = [(p, weakref.ref(p.grad)) for p, _ in self._kept if p.grad is not None]

    def uncleared(self) -> list[Tensor]:
        """Return the parameters whose gradients still hold what was applied."""
        survivors = self._survivors()
        if not survivors or self._probe is None:
            return []
        if self._saw_backward:
            return survivors if all(self._was_nonzero) else []
        now, then = self._probe[0](), self._probe[1]  # gradients may have been written by hand
        return survivors if now is not None and same_bits(now, then) and then.any() else []

    def _survivors(self) -> list[Tensor]:
        self._kept = [(p, ref) for p, ref in self._kept if p.grad is not None and p.grad is ref()]
        return [parameter for parameter, _ in self._kept]


def _is_nonzero(gradient: Tensor, beside: Tensor) -> Tensor:
    return dense_values(gradient).any().to(beside.device)


def stale_gradient(optimizer: str, names: Iterable[str], step: Trail) -> Finding:
    return Finding(
        code="stale-gradient",
        severity=Severity.WARNING,
        message=f"The step of {optimizer}{at(step)} applied gradients that were never cleared "
        f"since its previous step, so old gradients pile up in {listing(names)}.",
        hint=f"Call zero_grad() on {optimizer} once between any two of its steps.",
        sites=sites(step=step),
    )


def stale_optimizer(
    optimizer: str, held: list[Tensor], trained: set[int], anatomy: Anatomy, step: Trail
) -> Finding | None:
    """Report parameters that an optimizer holds and the model has lost.

    A parameter outside the model is healthy as such (a learned loss weight, say). It is
    stale if the model once had it, or if it gets no gradient while a parameter of the model
    gets one that no optimizer applies.
    """
    missed = [
        name
        for name, p in anatomy.parameters.items()
        if p.requires_grad and p.grad is not None and id(p) not in trained
    ]
    lost = [
        anatomy.former[id(p)][0] if id(p) in anatomy.former else f"one of shape {list(p.shape)}"
        for p in held
        if id(p) in anatomy.former
        or (missed and not anatomy.has(p) and p.requires_grad and p.grad is None)
    ]
    if not lost:
        return None
    message = f"{optimizer} holds parameters that the model no longer has: {listing(lost)}."
    if missed:
        message += f" No optimizer trains the model's {listing(missed)}."
    return Finding(
        code="stale-optimizer",
        severity=Severity.WARNING,
        message=message[0].upper() + message[1:],
        hint=f"Make {optimizer} after replacing layers, or put the new parameters in its "
        "param_groups in place of the old. To load weights, use load_state_dict without assign.",
        sites=sites(step=step),
    )
