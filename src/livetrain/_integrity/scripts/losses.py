"""The losses that a script trains on, and what their curves are called."""

import math
from itertools import count, islice
from time import monotonic
from weakref import WeakKeyDictionary, WeakSet, ref

from torch import Tensor
from torch.optim import LBFGS, Optimizer

from livetrain._integrity.scripts.hooks import made_at
from livetrain._integrity.sites import users_frames
from livetrain._integrity.tensors import read_together
from livetrain._integrity.tracing.step_inspection import harmlessly

_MAX_PARTS = 4096  # of one update


class TrainingLosses:
    """An update's loss is the sum of the ``parts`` whose gradients it applies.

    Each optimizer's loss has a curve. A new optimizer takes over that of one that it replaces.

    Attributes
    ----------
    replaced : set
        The optimizers whose curves have gone to others.
    """

    def __init__(self) -> None:
        self.parts: list[Tensor | float] = []
        self.replaced: WeakSet[Optimizer] = WeakSet()
        self._latest: ref[Tensor] | None = None
        self._names = WeakKeyDictionary[Optimizer, str]()
        self._last_used: dict[str, float] = {}

    def add(self, loss: Tensor, factor: Tensor | None) -> bool:
        """Return False if it is not finite. One on an accelerator is not read yet, and passes."""
        self._latest, value = ref(loss), loss.detach() if factor is None else loss.detach() * factor
        part = value.item().real if value.is_cpu else value.clone()  # the script may change it
        self.parts += [part] * (len(self.parts) < _MAX_PARTS)
        return isinstance(part, Tensor) or math.isfinite(part)

    def take(self, optimizer: Optimizer | None) -> dict[str, float]:
        """Return an update's loss by its name, if it has one. None stands for one by hand."""
        parts, self.parts = self.parts, []
        if not parts:
            return {}
        parts = parts[:1] if isinstance(optimizer, LBFGS) else parts
        numbers = [each for each in parts if not isinstance(each, Tensor)]
        if len(numbers) < len(parts):
            with harmlessly():
                numbers += read_together([each for each in parts if isinstance(each, Tensor)])
        return {self._name_of(optimizer) if optimizer else "loss": float(sum(numbers))}

    def _name_of(self, optimizer: Optimizer) -> str:
        if not (name := self._names.get(optimizer)):
            made = made_at.get(optimizer, 0.0)
            free = (name for name, used in self._last_used.items() if used <= made)
            name = next(free, "") or self._new_name(self._latest() if self._latest else None)
            for other in [other for other, own in self._names.items() if own == name]:
                self.replaced.add(other)
                del self._names[other]
            self._names[optimizer] = name
            self.replaced.discard(optimizer)
        self._last_used[name] = monotonic()
        return name

    def _new_name(self, loss: Tensor | None) -> str:
        """After the first, a loss is called as the script calls it."""
        scopes = (frame.f_locals for frame in islice(users_frames(), 3) if loss is not None)
        own = [name for scope in scopes for name, value in list(scope.items()) if value is loss]
        names = [x for x in ("loss", *own) if x not in self._last_used]
        numbered = (x for n in count(2) if (x := f"loss_{n}") not in self._last_used)
        return names[0] if names else next(numbered)
