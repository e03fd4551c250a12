"""Reading and setting the state of the objects in ``Task.state``, and of the global RNGs."""

import copy
import random
import sys
from collections.abc import Iterable, Mapping
from functools import partial
from inspect import isfunction, signature
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.optim import Optimizer
from torch.utils._pytree import (
    tree_flatten_with_path,
    tree_leaves,
    tree_map,
    tree_map_only,
    tree_map_with_path,
)
from torch.utils.data import DataLoader

from livetrain._control import BadInput
from livetrain._engine.accelerated import only_seems_stateful
from livetrain._engine.devices import accelerator_in_use, host_copies
from livetrain._engine.sharding import like
from livetrain._integrity import is_sharded, parameters_of, sharded_modules

GENERATORS = (torch.Generator, np.random.Generator, np.random.RandomState, random.Random)


def has_state_dict(thing: Any) -> bool:
    has_both = hasattr(thing, "state_dict") and hasattr(thing, "load_state_dict")
    return has_both and not only_seems_stateful(thing)


def check_stateful(state: Mapping[str, Any]) -> None:
    for name, thing in state.items():
        if not (has_state_dict(thing) or isinstance(thing, GENERATORS)):
            raise BadInput(
                f"state[{name!r}] is a {type(thing).__name__}, whose state cannot be read. Give "
                "it state_dict() and load_state_dict() methods, or leave it out."
            )


def get_state(thing: Any) -> Any:
    """Return a copy of an object's state, in the host's memory."""
    if isinstance(thing, torch.Generator | np.random.RandomState):
        return thing.get_state()
    if isinstance(thing, np.random.Generator):
        return thing.bit_generator.state
    if isinstance(thing, random.Random):
        return thing.getstate()
    return _copied(thing.state_dict())


def set_state(thing: Any, state: Any, *, casts: bool = False) -> None:
    """Set an object's state, so that it shares nothing with ``state``. Set the RNGs after it.

    An optimizer ``casts`` its state to the type of its weights only if that type is new.
    """
    if isinstance(thing, torch.Generator | np.random.RandomState):
        thing.set_state(state)
    elif isinstance(thing, np.random.Generator):
        thing.bit_generator.state = state
    elif isinstance(thing, random.Random):
        thing.setstate(state)
    else:
        # An optimizer puts its tensors on their devices itself. Another object may just keep them.
        needs_devices = accelerator_in_use() and not isinstance(thing, Optimizer | DataLoader)
        state = _copied(state, placed_as=thing.state_dict() if needs_devices else None)
        groups = list(thing.param_groups) if isinstance(thing, Optimizer) else []
        thing.load_state_dict(state := _sharded_as_in(thing, state))
        if groups and not casts:
            _undo_casts(getattr(thing, "optimizer", thing), state)  # it may be a wrapper
        if groups:  # the program may hold one of these, to set its rate
            set_options(groups, thing.param_groups)
            thing.param_groups[:] = groups
        if isinstance(thing, DataLoader):  # torchdata's draws a seed when it is next asked
            thing.state_dict()  # type: ignore[attr-defined]


def learnt_options(optimizer: Optimizer) -> set[str]:
    """Name what an optimizer learns in its parameter groups, as Prodigy does its step size.

    That has a default, but is no argument.
    """
    optimizer = getattr(optimizer, "optimizer", optimizer)  # it may be a wrapper
    makers = filter(isfunction, (vars(kind).get("__init__") for kind in type(optimizer).__mro__))
    given = {"lr", *(name for maker in makers for name in signature(maker).parameters)}
    defaults = getattr(optimizer, "defaults", {})
    return {"step", *(key for key, x in defaults.items() if not isinstance(x, bool))} - given


def set_options(groups: Iterable[Any], options: Iterable[Mapping[str, Any]]) -> None:
    """Fill parameter groups anew, in place."""
    for group, own in zip(groups, list(map(dict, options)), strict=True):
        group.clear()
        group.update(own)


def get_torch_rng() -> dict[str, Any]:
    """Return the state of torch's global generators. Cheap enough for every step."""
    state: dict[str, Any] = {"torch": torch.get_rng_state()}
    if accelerator := accelerator_in_use():
        state["devices"] = [accelerator.get_rng_state(n) for n in range(accelerator.device_count())]
        state["accelerator"] = accelerator.__name__
    return state


def get_global_rng() -> dict[str, Any]:
    """Return the state of torch's, numpy's and Python's global generators."""
    return get_torch_rng() | {"numpy": np.random.get_state(), "python": random.getstate()}


def set_global_rng(state: Mapping[str, Any]) -> None:
    torch.set_rng_state(state["torch"])
    if (accelerator := accelerator_in_use()) and accelerator.__name__ == state.get("accelerator"):
        for number, own in enumerate(state["devices"][: accelerator.device_count()]):
            accelerator.set_rng_state(own, number)
    elif "cuda" in state and torch.cuda.is_available():  # as earlier releases have stored it
        torch.cuda.set_rng_state(state["cuda"])
    if "numpy" in state:
        np.random.set_state(state["numpy"])
        random.setstate(state["python"])


def _undo_casts(optimizer: Optimizer, state: Mapping[str, Any]) -> None:
    """Torch loads all in the type of the weights: counts, masks and float32 moments too."""
    is_usual = type(optimizer).load_state_dict is Optimizer.load_state_dict
    if not (is_usual and {"state", "param_groups"} <= state.keys()):
        return
    numbers = [number for group in state["param_groups"] for number in group["params"]]
    for number, weight in zip(numbers, parameters_of(optimizer), strict=True):
        move = partial(torch.Tensor.to, device=weight.device)
        for key, saved in state["state"].get(number, {}).items():
            types = {leaf.dtype for leaf in tree_leaves(saved) if torch.is_tensor(leaf)}
            if key != "step" and types - {weight.dtype}:
                optimizer.state[weight][key] = tree_map_only(torch.Tensor, move, saved)


def _sharded_as_in(thing: Any, state: Any) -> Any:
    """Make a ``DTensor`` of each part that belongs to one: to a weight, or to the thing itself."""
    if isinstance(thing, Optimizer) and any(map(is_sharded, weights := parameters_of(thing))):
        own = state["state"].items()
        return state | {"state": {n: tree_map(partial(like, live=weights[n]), x) for n, x in own}}
    if isinstance(thing, nn.Module) and sharded_modules(thing):
        return {name: like(state[name], live) for name, live in thing.state_dict().items()}
    if "torch.distributed.tensor" in sys.modules and not isinstance(thing, Optimizer | DataLoader):
        leaves = tree_flatten_with_path(thing.state_dict())[0]
        if live := {path: x for path, x in leaves if is_sharded(x)}:  # as an average's are
            return tree_map_with_path(lambda path, x: like(x, live.get(path)), state)
    return state


def _copied(state: Any, placed_as: Any = None) -> Any:
    """Copy to the host's memory, or to the devices of the same entries in another state."""
    copied = host_copies(state, lambda leaf: leaf if callable(leaf) else copy.deepcopy(leaf))
    if placed_as is not None:
        at = {
            path: t.device for path, t in tree_flatten_with_path(placed_as)[0] if torch.is_tensor(t)
        }
        copied = tree_map_with_path(
            lambda path, x: x.to(at[path]) if path in at and torch.is_tensor(x) else x, copied
        )
    if hasattr(state, "_metadata"):  # a module's state_dict carries its layers' versions there
        copied._metadata = state._metadata
    return copied
