"""Where a script's steps end."""

from weakref import WeakSet

from torch import Tensor
from torch.optim import Optimizer

from livetrain._integrity.tensors import same_bits, sample_of

_PROBES = 3


class Rounds:
    """A step is one round of the optimizers, so that no graph is left when it ends.

    One that misses a round, as a GAN's generator may, is not waited for until it steps again.

    Attributes
    ----------
    stepped : set
        The optimizers that have stepped in the open round.
    """

    def __init__(self) -> None:
        self.stepped: WeakSet[Optimizer] = WeakSet()
        self._awaited: WeakSet[Optimizer] = WeakSet()
        self._resting: WeakSet[Optimizer] = WeakSet()

    def expect(self, optimizers: list[Optimizer]) -> None:
        self._awaited = WeakSet(each for each in optimizers if each not in self._resting)

    def is_late(self, optimizer: Optimizer) -> bool:
        """Note a step of one that was resting. Say whether that belongs to the last round."""
        if optimizer not in self._resting:
            return False
        self._resting.discard(optimizer)
        self._awaited.add(optimizer)
        return not self.stepped

    def add(self, optimizer: Optimizer) -> bool:
        """Note a step, and say whether it completes the round."""
        self.stepped.add(optimizer)
        return len(self._awaited) < 2 or self._awaited <= self.stepped

    def end(self) -> None:
        if len(self._awaited) > 1:
            self._resting |= self._awaited - self.stepped
            self._awaited &= self.stepped
        self.stepped.clear()


class HandUpdates:
    """Sees weights change that no optimizer holds, by a sample of a few of them."""

    def __init__(self) -> None:
        self._weights: list[tuple[Tensor, Tensor]] = []
        self._gradients: list[tuple[Tensor, Tensor]] = []
        self._has_updated = False

    def after_backward(self, weights: list[Tensor]) -> None:
        probes = [x for x in weights if x.grad is not None and not x.grad.is_sparse][-_PROBES:]
        self._weights = [(each, sample_of(each)) for each in probes]
        self._gradients = [(x, sample_of(x.grad)) for x in probes if x.grad is not None]
        self._has_updated = False

    def take_update(self) -> bool:
        """Say once whether the weights have changed since the last backward."""
        if all(same_bits(sample_of(weight), old) for weight, old in self._weights):
            return False
        self._weights, self._has_updated = [], True
        return True

    def uncleared(self) -> list[Tensor]:
        """Return weights that were updated, if all still have the gradients of that update."""
        gradients = self._gradients if self._has_updated else []
        if all(x.grad is not None and same_bits(sample_of(x.grad), old) for x, old in gradients):
            return [weight for weight, old in gradients if old.any()]
        return []
