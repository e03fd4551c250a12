"""The numbers and words in nested state, each by its path, so that two states can be compared."""

import copy
import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import torch
from torch import Tensor

Values = dict[tuple[Any, ...], Any]


def values_in(tree: Any, path: tuple[Any, ...] = ()) -> Values:
    """A list of numbers is one value. Arrays and objects are left out."""
    if isinstance(tree, Mapping) and all(isinstance(key, str) for key in tree):
        items: Any = tree.items()
    elif isinstance(tree, list) and any(isinstance(item, Mapping) for item in tree[:1]):
        items = enumerate(tree)
    else:
        with suppress(TypeError, ValueError, RuntimeError):
            if json.dumps(tree, default=_number) != "NaN":  # which would differ from itself
                return {path: _number(tree) if isinstance(tree, Tensor) else copy.deepcopy(tree)}
        return {}
    return {p: x for key, item in items for p, x in values_in(item, (*path, key)).items()}


def as_text(values: Values) -> str:
    return json.dumps(list(values.items()), default=_number)


def from_text(text: str) -> Values:
    return {tuple(path): value for path, value in json.loads(text)}


def differences(old: str, new: str) -> dict[tuple[Any, ...], tuple[Any, Any]]:
    """Return both values for each path at which two results of `as_text` differ."""
    before = from_text(old)
    both = ((path, (before.get(path, value), value)) for path, value in from_text(new).items())
    return {path: (a, b) for path, (a, b) in both if a != b}


def put(tree: Any, path: Sequence[Any], value: Any) -> None:
    for key in path[:-1]:
        tree = tree[key]
    if isinstance(slot := tree.get(path[-1]) if isinstance(tree, dict) else None, Tensor):
        with torch.no_grad():
            slot.fill_(value)
    else:
        tree[path[-1]] = copy.deepcopy(value)


def _number(value: Any) -> Any:
    if isinstance(value, np.generic) or (isinstance(value, Tensor) and not value.ndim):
        return value.item()
    raise TypeError("not a number")
