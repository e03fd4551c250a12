"""Replicas of a DistributedDataParallel model, which must never talk to other ranks."""

from typing import Any

from torch import nn
from torch.nn.parallel import DistributedDataParallel


class LocalWrapper(nn.Module):
    """Takes the wrapper's place, so that ``.module`` and the weights' names stay as they are."""

    module: nn.Module

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        return self.module(*args, **kwargs)


def wrappers_in(model: nn.Module) -> dict[str, DistributedDataParallel]:
    """Return the model's DDP wrappers by name, outermost first."""
    return {n: m for n, m in model.named_modules() if isinstance(m, DistributedDataParallel)}


def wrap_like(replica: nn.Module, model: nn.Module) -> nn.Module:
    """Give a replica that was built bare a `LocalWrapper` wherever the model has a DDP."""
    for name in wrappers_in(model):
        try:
            bare = replica.get_submodule(name)
        except AttributeError:  # another architecture, which is reported when it is filled
            continue
        wrapper = LocalWrapper()
        wrapper.module = bare.module if isinstance(bare, DistributedDataParallel) else bare
        if name:
            replica.set_submodule(name, wrapper)
        else:
            replica = wrapper
    return replica
