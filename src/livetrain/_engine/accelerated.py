"""What a task must know of the objects that Hugging Face's Accelerate has prepared."""

import sys
from collections.abc import Iterable
from typing import Any
from weakref import WeakKeyDictionary, ref

from torch.optim import Optimizer

from livetrain._integrity import all_instances

ACCUMULATION = "<accumulation>"  # its name in a checkpoint
_IS_NEW = "_initial_iter_for_state_dict"
_owners = WeakKeyDictionary[Optimizer, Any]()


class _Accumulation:
    """How far an ``Accelerator`` has come since its last update, and which loaders it has begun.

    A stateful loader makes its first iterator in advance, and so draws one number less then.
    """

    def __init__(self, accelerator: Any) -> None:
        self._accelerator = accelerator
        loaders = (getattr(x, "base_dataloader", x) for x in vars(accelerator)["_dataloaders"])
        self._loaders = [x for x in loaders if hasattr(x, _IS_NEW)]

    def state_dict(self) -> dict[str, Any]:
        are_new = [getattr(loader, _IS_NEW) for loader in self._loaders]
        return {"step": self._accelerator.step, "are_new": are_new}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._accelerator.step = state["step"]
        for loader, is_new in zip(self._loaders, state.get("are_new", ()), strict=False):
            if is_new != getattr(loader, _IS_NEW):
                loader.load_state_dict({})  # drops the iterator
                if is_new:
                    loader.state_dict()  # makes one


def accumulation_of(optimizers: Iterable[Optimizer]) -> dict[str, Any]:
    """Return it as a part of a task's state, if an ``Accelerator`` has prepared an optimizer."""
    for optimizer in (each for each in optimizers if hasattr(each, "gradient_state")):
        if optimizer not in _owners:  # it has no link to its accelerator
            every = all_instances(sys.modules["accelerate"].Accelerator)
            owners = (x for x in every if optimizer in getattr(x, "_optimizers", ()))
            _owners[optimizer] = next(map(ref, owners), lambda: None)
        if accelerator := _owners[optimizer]():
            return {ACCUMULATION: _Accumulation(accelerator)}
    return {}


def sampler_with_state(loader: Any) -> Any:
    """Return a loader's sampler, unless that makes its generator anew for each epoch."""
    batcher = getattr(loader, "batch_sampler", None)
    batcher = getattr(batcher, "batch_sampler", batcher)
    sampler = getattr(loader if batcher is None else batcher, "sampler", batcher)
    return None if hasattr(sampler, "initial_seed") else sampler


def only_seems_stateful(thing: Any) -> bool:
    """All of Accelerate's loaders have a ``state_dict``, which works only if that was asked for."""
    return not getattr(thing, "use_stateful_dataloader", True)


def is_prepared(loader: Any) -> bool:
    """The state of such a loader lacks its order, and ends a pass one batch early."""
    return hasattr(loader, "use_stateful_dataloader")


def set_pass(loader: Any, number: int) -> None:
    """Accelerate's loaders shuffle by their own count of the passes."""
    if hasattr(loader, "iteration") and hasattr(loader, "set_epoch"):
        loader.set_epoch(number)
