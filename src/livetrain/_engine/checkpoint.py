"""All that training needs in order to go on from a boundary, and the way back to it."""

import copy
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import torch
from torch import nn

from livetrain._engine.snapshot import Snapshot
from livetrain._engine.stateful import get_global_rng, get_state, set_global_rng, set_state
from livetrain._engine.task import Task
from livetrain._integrity import Weights, same_bits, weights_of

Modes = Mapping[str, bool]


def modes_of(model: nn.Module) -> Modes:
    """Return which modules are in train mode."""
    return {name: module.training for name, module in model.named_modules()}


def set_modes(model: nn.Module, modes: Modes) -> None:
    for name, module in model.named_modules():
        module.training = modes.get(name, module.training)


@dataclass(frozen=True)
class Checkpoint:
    """The model, the optimizers, ``Task.state`` and the global RNGs at one boundary."""

    snapshot: Snapshot
    modes: Modes
    optimizers: Mapping[str, Any]
    state: Mapping[str, Any]
    rng: Mapping[str, Any]

    @classmethod
    def take(cls, task: Task, snapshot: Snapshot) -> Self:
        return cls(
            snapshot,
            modes_of(task.model),
            {name: get_state(optimizer) for name, optimizer in task.optimizers.items()},
            {name: get_state(thing) for name, thing in task.state.items()},
            get_global_rng(),
        )

    def restore(self, task: Task, *, rng: bool) -> None:
        _load(task.model, self.snapshot._weights)
        _load_extra_state(task.model, self.snapshot._entries)
        set_modes(task.model, self.modes)
        drop_gradients(task)
        for name, optimizer in task.optimizers.items():
            set_state(optimizer, self.optimizers[name])
        for name, thing in task.state.items():
            set_state(thing, self.state[name])
        if rng:
            set_global_rng(self.rng)


def drop_gradients(task: Task) -> None:
    task.model.zero_grad()
    for optimizer in task.optimizers.values():
        optimizer.zero_grad()


def _load(model: nn.Module, weights: Weights) -> None:
    """Write weights back by name. A layer that has been added or resized since is left."""
    for name, tensor in weights_of(model).items():
        weight = weights.get(name)
        if weight is None or same_bits(tensor, weight):
            continue
        if tensor.shape == weight.shape:
            with torch.inference_mode():  # the only mode in which any tensor may be written
                tensor.copy_(weight)
        elif not isinstance(tensor, nn.Parameter):  # a buffer may grow, like a queue
            tensor.data = weight.clone()


def _load_extra_state(model: nn.Module, entries: Mapping[str, Any]) -> None:
    for name, module in model.named_modules():
        key = f"{name}._extra_state".lstrip(".")
        if key in entries:
            module.set_extra_state(copy.deepcopy(entries[key]))
