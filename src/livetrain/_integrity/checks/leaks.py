"""The ``preview-leak`` check: what a ``predict`` does outside its replica."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import nn
from torch._ops import OpOverload

from livetrain._control import AccessRefused, Finding, FindingLog, Severity
from livetrain._integrity.hooks import LoadHook
from livetrain._integrity.model_index import ModelIndex
from livetrain._integrity.sites import CallStack, at, sites, stack_here
from livetrain._integrity.tensors import Weights, differing, tensors_in, weights_of
from livetrain._integrity.tracing.dispatch import ThreadMode, arguments, name_of, written_by

_USE_REPLICA = (
    "Use only the replica that predict is given. If the model reaches itself through a global "
    "variable, pass replica= to the Task."
)
_NO_LOADING = (
    "The replica already holds the snapshot: skip the loading in predict, or the preview shows "
    "those other weights. Training is not affected."
)
_OWN_GENERATOR = (
    "Give predict its own torch.Generator, and build no module and iterate no DataLoader in "
    "it. Otherwise a seeded run depends on when previews happen."
)


class PreviewMonitor(ThreadMode):
    """Watches one call of ``predict``. Each kind of leak is reported once for the call."""

    def __init__(self, index: ModelIndex, log: FindingLog) -> None:
        super().__init__()
        self._index = index
        self._log = log
        self._reported: set[str] = set()

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        # Otherwise torch.compile gives up, for training too, on a function that meets this mode.
        return True

    @contextmanager
    def watching(self, replica: nn.Module, weights: Weights) -> Iterator[None]:
        loads: list[CallStack] = []
        hook = LoadHook(lambda: loads.append(stack_here()))
        hook.place_on(replica.modules())
        given = list(replica.parameters())
        try:
            with self:
                yield
        finally:
            hook.remove()
        # Running `__init__` again wipes the hook, but shows in the parameters' identity.
        rebuilt = list(map(id, given)) != list(map(id, replica.parameters()))
        if (loads or rebuilt) and differing(weights_of(replica), weights):
            stack = loads[0] if loads else ()
            self._report("loaded other weights into its replica", _NO_LOADING, stack)

    def refuse(self, action: str) -> AccessRefused:
        """Report an attempt to write to the live model, and return the error to raise."""
        self._reported.discard(_USE_REPLICA)
        return AccessRefused(str(self._report(f"tried to {action}", _USE_REPLICA, stack_here())))

    def __torch_dispatch__(
        self, func: Any, types: object, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if isinstance(func, OpOverload):
            for tensor in written_by(func, args, kwargs):
                if name := self._index.name_of(tensor):
                    raise self.refuse(f"write to the live model's {name}")
            for tensor in tensors_in(args):
                if name := self._index.name_of(tensor):
                    self._report(f"reached the live model's {name}", _USE_REPLICA, stack_here())
            if _draws_from_global_rng(func, args, kwargs):
                what = f"drew from torch's global RNG with {name_of(func)}"
                self._report(what, _OWN_GENERATOR, stack_here())
        return func(*args, **kwargs)

    def _report(self, what: str, hint: str, stack: CallStack) -> Finding | None:
        if hint in self._reported:
            return None
        self._reported.add(hint)
        return self._log.report(
            Finding(
                code="preview-leak",
                severity=Severity.WARNING,
                message=f"A preview's predict {what}{at(stack)}.",
                hint=hint,
                sites=sites(predict=stack),
            )
        )


def _draws_from_global_rng(op: OpOverload, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    if torch.Tag.nondeterministic_seeded not in op.tags:
        return False
    given = arguments(op, args, kwargs)
    # Dropout, attention and recurrent ops carry the tag even when they are switched off.
    switches = ("train", "training", "dropout_p", "dropout", "p" if "dropout" in op.name() else "")
    return given.get("generator") is None and all(given.get(name, True) for name in switches)
