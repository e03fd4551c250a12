"""What a state dict holds besides the model's parameters and buffers."""

import copy
import inspect
from collections.abc import Callable, Mapping
from typing import Any

from torch import nn

from livetrain._integrity import Weights, tensors_of


def key_of(name: str) -> str:
    """Return a name as the state dict has it: torch's ``checkpoint_wrapper`` leaves itself out."""
    return name.replace("_checkpoint_wrapped_module.", "")


def entries_of(model: nn.Module) -> Any:
    """Return the state dict, with the weights themselves unless the model's own method cannot."""
    return model.state_dict(**_accepted(model.state_dict, keep_vars=True))


def _accepted(method: Callable[..., Any], **keywords: Any) -> dict[str, Any]:
    """A model's own method may take none of torch's keywords."""
    taken = inspect.signature(method).parameters
    takes_any = any(each.kind is each.VAR_KEYWORD for each in taken.values())
    return {name: value for name, value in keywords.items() if takes_any or name in taken}


def load_other_entries(model: nn.Module, entries: Mapping[str, Any], weights: Weights) -> bool:
    """Give a model its extra state, and what its own code has added to the state dict.

    Return whether that took the model's ``load_state_dict``, which may write to the weights too.
    """
    known = set(map(key_of, weights))
    others = {key: entry for key, entry in entries.items() if key not in known}
    # A wrapper has the same key as its module, which comes after it.
    owners = {key_of(f"{n}._extra_state".lstrip(".")): x for n, x in model.named_modules()}
    for key, module in owners.items():
        if key in others and type(module).set_extra_state is not nn.Module.set_extra_state:
            module.set_extra_state(copy.deepcopy(others.pop(key)))

    # All else is loaded as the model has it now, so a sharded or a resized layer fits.
    state = entries_of(model)
    live = tensors_of(model)
    tensors = set(map(id, live.values()))  # tied, or under another key
    added = {key: entry for key, entry in others.items() if id(state.get(key)) not in tensors}
    later = [key for key in state.keys() - entries.keys() if id(state[key]) not in tensors]
    later = later if live.keys() <= weights.keys() else []  # they may be those of a new layer
    if added or later:
        for key in later:
            del state[key]
        state.update(copy.deepcopy(added))
        model.load_state_dict(state, **_accepted(model.load_state_dict, strict=False))
    return bool(added or later)
