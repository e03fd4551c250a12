"""Tensors that are not what they seem: shards of a larger one, and other subclasses."""

import sys
from collections.abc import Iterable, Iterator
from typing import Any

import torch
from torch import Tensor, nn

from livetrain._control import Finding, Severity

_PLAIN = Tensor, nn.Parameter


def is_sharded(tensor: object) -> bool:
    """Whether it is a ``DTensor``. That is slow to import; a program with one has done so."""
    module = None if type(tensor) in _PLAIN else sys.modules.get("torch.distributed.tensor")
    return isinstance(tensor, getattr(module, "DTensor", ()))


def own_part(tensor: Tensor) -> Tensor:
    """Return this rank's part of a ``DTensor``, whose own ops may wait for the other ranks."""
    return tensor._local_tensor if is_sharded(tensor) else tensor  # type: ignore[attr-defined]


def is_opaque(tensor: Tensor) -> bool:
    """Whether only its class knows its values, or FSDP has freed its memory for now."""
    if type(tensor) not in _PLAIN:
        dispatch: Any = type(tensor).__torch_dispatch__
        return dispatch is not torch._C._disabled_torch_dispatch_impl
    try:
        return not tensor.untyped_storage().nbytes() and tensor.numel() > 0
    except RuntimeError:  # sparse, or wrapped by a transform
        return False


def sharded_modules(model: nn.Module) -> list[Any]:
    """Return those to which ``fully_shard`` was applied."""
    kind = getattr(sys.modules.get("torch.distributed.fsdp"), "FSDPModule", None)
    return [module for module in model.modules() if isinstance(module, kind)] if kind else []


def sharded_parameters(model: nn.Module) -> list[Any]:
    """Return FSDP's records of them."""
    states = (each._get_fsdp_state() for each in sharded_modules(model))
    return [x for state in states for group in state._fsdp_param_groups for x in group.fsdp_params]


def unsynced_gradients(model: nn.Module) -> dict[int, Tensor]:
    """Return those that FSDP has accumulated and not yet reduced. They are whole."""
    held = (
        (x.unsharded_accumulated_grad, getattr(getattr(x, "_unsharded_param", None), "grad", None))
        for x in sharded_parameters(model)
    )
    return {n: x for n, places in enumerate(held) for x in places if x is not None}


def parameters_by_name(model: nn.Module) -> dict[str, nn.Parameter]:
    """Return those that an optimizer holds, also while FSDP has put whole ones in their place."""
    own = sharded_parameters(model)
    shards = {id(getattr(x, "_unsharded_param", None)): x.sharded_param for x in own}
    return {name: shards.get(id(each), each) for name, each in model.named_parameters()}


def unread(parameters: Iterable[tuple[str, Tensor]]) -> Iterator[Finding]:
    """Say what the guard skips."""
    lazy = nn.parameter.is_lazy
    if skipped := {x: type(y) for x, y in parameters if not lazy(y) and is_opaque(own_part(y))}:
        name, kind = next(iter(skipped.items()))
        yield Finding(
            code="check-off",
            severity=Severity.INFO,
            message=f"The values of {len(skipped)} weights, such as {name}, are not checked: the "
            f"guard cannot read a {kind.__name__}. Training is not affected.",
            hint="A NaN or an unwanted change in them shows only in the loss.",
        )
