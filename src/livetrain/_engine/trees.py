"""Copying and moving the tensors inside whatever containers the user keeps them in."""

import copy
import dataclasses
from collections import UserDict
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves, tree_map


def map_leaves(function: Callable[[Any], Any], tree: Any) -> Any:
    """Rebuild nested lists, tuples, dicts and dataclasses with ``function`` of each leaf."""

    def visit(leaf: Any) -> Any:
        if isinstance(leaf, SimpleNamespace):
            return SimpleNamespace(**map_leaves(function, vars(leaf)))
        if isinstance(leaf, dict | UserDict):  # a subclass, which torch takes for a leaf
            mapping = copy.copy(leaf)
            for key, value in leaf.items():
                mapping[key] = map_leaves(function, value)
            return mapping
        if not dataclasses.is_dataclass(leaf) or isinstance(leaf, type):
            return function(leaf)
        rebuilt = copy.copy(leaf)
        for field in dataclasses.fields(leaf):
            object.__setattr__(rebuilt, field.name, map_leaves(function, getattr(leaf, field.name)))
        return rebuilt

    return tree_map(visit, tree)


def ordinary_copy(tensor: Tensor) -> Tensor:
    """Return a copy that is in no graph and is not an inference tensor, in any mode."""
    if not torch.is_inference_mode_enabled():
        return tensor.detach().clone()
    with torch.inference_mode(False):
        return tensor.detach().clone()


def copy_arrays(tree: Any) -> Any:
    """Copy the tensors and in-memory arrays. Lazy arrays and other objects are shared."""

    def copy_leaf(leaf: Any) -> Any:
        if isinstance(leaf, Tensor):
            return ordinary_copy(leaf)
        in_memory = isinstance(leaf, np.ndarray) and not isinstance(leaf, np.memmap)
        return leaf.copy() if in_memory else leaf

    return map_leaves(copy_leaf, tree)


def size_of(tree: Any) -> int:
    """Return about how many bytes the tensors take."""
    tensors = (leaf for leaf in tree_leaves(tree) if isinstance(leaf, Tensor))
    return sum(tensor.numel() * tensor.element_size() for tensor in tensors)


def to_device_of(model: nn.Module, *trees: Any) -> list[Any]:
    """Move the tensors in each tree to the device of the model's first parameter."""
    device = next((parameter.device for parameter in model.parameters()), None)

    def move(leaf: Any) -> Any:
        return leaf.to(device) if isinstance(leaf, Tensor) else leaf

    return [move(tree) if isinstance(tree, Tensor) else map_leaves(move, tree) for tree in trees]
