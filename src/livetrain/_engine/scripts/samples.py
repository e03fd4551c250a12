"""A few fixed samples of a script's first batch, previewed on each epoch's snapshot."""

import io
import logging
import random
from contextlib import redirect_stdout
from time import monotonic
from typing import Any, Self

import numpy as np
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves

from livetrain._engine.snapshots.previewer import Previewer
from livetrain._engine.snapshots.snapshot import ModelSnapshot
from livetrain._integrity import FirstStep, isolated
from livetrain._pictures import Pixels, is_image_batch, sample_sheet

_SAMPLES = 4
_SHARE, _FREE_SECONDS = 0.02, 1.0  # of the run's time; and before that counts

_logger = logging.getLogger("livetrain")


class FixedSamples:
    """For the thread that trains. ``path`` leads to the module that takes ``args``."""

    def __init__(
        self, path: str, args: tuple[Any, ...], keywords: dict[str, Any], target: Tensor | None
    ) -> None:
        self._path, self._args, self._target = path, (*args, *keywords.values()), target
        self._keywords = list(keywords)  # the names of the last arguments
        self._began, self._spent = monotonic(), 0.0

    @classmethod
    def choose(cls, step: FirstStep, model: nn.Module) -> Self | None:
        """Take the first call that makes images, or else the first that is given some."""
        calls, batch = step.calls, step.batch
        paths = {id(module): path for path, module in model.named_modules()}
        own = [x for x in calls if id(x.module) in paths and x.args and _is_batch(x.args[0])]
        makers = [x for x in own if any(map(is_image_batch, x.output or ()))]
        takers = [x for x in own if is_image_batch(x.args[0].shape)]
        if not (call := next(iter([*makers, *takers]), None)):
            return None
        count = len(call.args[0])

        def few(value: Any) -> Any:
            if not isinstance(value, Tensor):
                return value
            is_batched = _is_batch(value) and len(value) == count
            return (value.detach()[:_SAMPLES] if is_batched else value.detach()).clone()

        is_pair = isinstance(batch, list | tuple) and len(batch) == 2 and call in takers
        targets: Any = (x for x in (call.target, is_pair and batch[1]) if _is_batch(x))
        target = next((x for x in targets if len(x) == count), None)
        keywords = {name: few(value) for name, value in call.keywords.items()}
        return cls(paths[id(call.module)], tuple(map(few, call.args)), keywords, few(target))

    def draw(self, previewer: Previewer, snapshot: ModelSnapshot) -> Pixels | None:
        """Return None if that would take too much of the time, or if the model refuses.

        It blocks, so that what a forward prints, or draws from numpy, can be undone.
        """
        if self._spent > _FREE_SECONDS + _SHARE * ((began := monotonic()) - self._began):
            return None
        states = random.getstate(), np.random.get_state()
        try:
            with redirect_stdout(io.StringIO()):
                output = (
                    previewer.request(self._args, snapshot, self._predict, None).result().output
                )
            tensors = [x for x in tree_leaves(output) if _is_batch(x)]
            images = [x for x in tensors if is_image_batch(x.shape)]
            return sample_sheet(self._args[0], self._target, [*images, *tensors][0])
        except Exception:
            _logger.debug("The samples cannot be previewed.", exc_info=True)
            self._spent = float("inf")
            return None
        finally:
            random.setstate(states[0])
            np.random.set_state(states[1])
            self._spent += monotonic() - began

    def _predict(self, replica: nn.Module, args: tuple[Any, ...]) -> Any:
        """The script may have run it under autocast."""
        module = replica.get_submodule(self._path)
        dtype = next(module.parameters()).dtype
        is_float = (isinstance(x, Tensor) and x.is_floating_point() for x in args)
        given = [x.to(dtype) if cast else x for x, cast in zip(args, is_float, strict=True)]
        with isolated(module, given, allows_printing=True):
            count = len(given) - len(self._keywords)
            return module(*given[:count], **dict(zip(self._keywords, given[count:], strict=True)))


def _is_batch(value: Any) -> bool:
    return isinstance(value, Tensor) and value.ndim > 0 and not value.is_nested
