"""Where a preview's model comes from: a clone of the live one, or the user's factory."""

from collections import OrderedDict
from collections.abc import Callable, Hashable, Mapping
from itertools import chain
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor, nn
from torch.jit._script import RecursiveScriptModule
from torch.nn.modules.lazy import LazyModuleMixin

from livetrain._control import BadInput
from livetrain._engine.buffers import BufferLayout
from livetrain._engine.devices import beside_training, is_plain
from livetrain._engine.ownership import is_alone
from livetrain._engine.sharding import without_sharding
from livetrain._engine.snapshots.buffer_pool import copy_on_write
from livetrain._engine.snapshots.cloning import (
    Placement,
    Views,
    clone_with,
    empty_clone,
    empty_twin,
    lost_in_copies,
    wrap_like,
)
from livetrain._engine.snapshots.entries import load_other_entries
from livetrain._engine.stateful import get_global_rng, set_global_rng
from livetrain._integrity import Weights, listing, sharded_modules, tensors_of

_BY_VALUE = (type(None), bool, int, float, str, torch.dtype, torch.device)
# The registries are described entry by entry; the rest does not matter to a preview.
_NOT_DESCRIBED = {"_parameters", "_buffers", "_modules"}
_NOT_DESCRIBED |= {"training", "_load_state_dict_pre_hooks", "_trainer"}
_SMALL_BYTES = 2**20


class ReplicaSource(Protocol):
    """Gives the preview thread a model to fill with a snapshot's weights."""

    devices: Mapping[str, torch.device]
    """Where a replica has each weight."""

    def update(self, model: nn.Module) -> "ReplicaSource":
        """Return a source for the model as it is now. Only a thread that owns the model."""

    def build(
        self, weights: Weights, entries: Mapping[str, Any], layout: BufferLayout
    ) -> nn.Module:
        """Return a model in eval mode that holds a copy of the weights and of their state dict."""


def replica_source(
    model: nn.Module, make: Callable[[], nn.Module] | None, device: torch.device | None
) -> ReplicaSource:
    """With no ``device``, replicas are where the model is."""
    place = (lambda _: device) if device else beside_training
    make = None if sharded_modules(model) else make  # each rank would hold a whole one
    return FactoryReplicas(make, model, place) if make else ClonedReplicas(model, place)


class ClonedReplicas:
    """Keeps the model without its weights. Each preview gets a new copy of its own."""

    def __init__(self, model: nn.Module, place: Placement) -> None:
        self.devices = _devices_for(model, place)
        self._description, self._place = _describe(model), place
        self._empty: tuple[nn.Module, Views] | Exception
        try:
            self._empty = empty_clone(without_sharding(model), place)
        except Exception as error:  # a run with no previews should not fail over this
            self._empty = error

    def update(self, model: nn.Module) -> "ClonedReplicas":
        return self if _describe(model) == self._description else ClonedReplicas(model, self._place)

    def build(
        self, weights: Weights, entries: Mapping[str, Any], layout: BufferLayout
    ) -> nn.Module:
        if isinstance(self._empty, Exception):
            raise BadInput(
                f"The model cannot be copied for previews ({self._empty}). Pass the Task a "
                "function that builds an empty twin: replica=lambda: Net()."
            ) from self._empty
        replica, views = clone_with(*self._empty)
        layout.apply(replica, weights)
        if load_other_entries(_fill(replica, weights, self.devices), entries, weights):
            _fill(replica, weights, self.devices)
        slots = tensors_of(replica)
        for view, name, geometry in views:
            view.data = slots[name].data.as_strided(*geometry)
        return replica


class FactoryReplicas:
    """Uses the user's ``replica()``.

    Building a module draws from the global RNG. So it is called once, before training, and
    again only after an edit has changed the model's layers. What a ``predict`` did to the
    replica is undone by putting its modules' attributes back.
    """

    def __init__(self, make: Callable[[], nn.Module], model: nn.Module, place: Placement) -> None:
        self.devices = _devices_for(model, place)
        self._make, self._place = make, place
        self._model = model
        self._original_attributes: list[tuple[dict[Any, Any], dict[Any, Any]]] = []
        rng = get_global_rng()
        self._renew()
        if is_alone():
            set_global_rng(rng)

    def update(self, model: nn.Module) -> "FactoryReplicas":
        self.devices = _devices_for(model, self._place)
        return self

    def build(
        self, weights: Weights, entries: Mapping[str, Any], layout: BufferLayout
    ) -> nn.Module:
        for table, content in self._original_attributes:
            table.clear()
            table.update(content)
        layout.apply(self._replica, weights)
        if tensors_of(self._replica).keys() != weights.keys():
            self._renew()
            layout.apply(self._replica, weights)
        replica = _fill(self._replica, weights, self.devices)
        if any(isinstance(module, LazyModuleMixin) for module in replica.modules()):
            self._original_attributes = []  # lazy modules rebuild themselves when first run
        elif not self._original_attributes:
            self._original_attributes = _attribute_tables(replica)
        if load_other_entries(replica, entries, weights):
            _fill(replica, weights, self.devices)
        return replica

    def _renew(self) -> None:
        with torch.inference_mode(False):
            replica = self._make()
        if not isinstance(replica, nn.Module):
            raise BadInput(f"replica() must return an nn.Module, not {type(replica).__name__}.")
        live = {id(tensor) for tensor in tensors_of(self._model).values()}
        if shared := [name for name, t in tensors_of(replica).items() if id(t) in live]:
            raise BadInput(
                f"replica() returned a model that shares {listing(shared)} with the live one. "
                "Build a new model in it."
            )
        self._replica = wrap_like(replica, self._model)
        self._original_attributes = []


def _attribute_tables(model: nn.Module) -> list[tuple[dict[Any, Any], dict[Any, Any]]]:
    """Pair each module's attributes, hooks and registries with a copy of them."""
    attributes = [vars(module) for module in model.modules()]
    nested = [value for table in attributes for value in table.values() if isinstance(value, dict)]
    return [(table, dict(table)) for table in attributes + nested]


def _devices_for(model: nn.Module, place: Placement) -> Mapping[str, torch.device]:
    return {name: place(tensor.device) for name, tensor in tensors_of(model).items()}


def _fill(replica: nn.Module, weights: Weights, devices: Mapping[str, torch.device]) -> nn.Module:
    slots = tensors_of(replica)
    if differences := sorted(slots.keys() ^ weights.keys()):
        raise BadInput(
            f"The replica and the model differ in {listing(differences)}. Make replica() build "
            "the same architecture as the model."
        )
    with torch.no_grad():
        for name, slot in slots.items():
            weight = weights[name]
            if nn.parameter.is_lazy(slot):
                slot.materialize(weight.shape)
            if slot.numel() and slot.shape != weight.shape and isinstance(slot, nn.Parameter):
                raise BadInput(
                    f"{name} has shape {list(slot.shape)} in the replica but {list(weight.shape)} "
                    "in the model. Make replica() build the same architecture as the model."
                )
            if not is_plain(slot):
                slot.copy_(weight)
                continue
            if (device := devices.get(name, slot.device)) != slot.device:
                torch.utils.swap_tensors(slot, empty_twin(slot, device))
            slot.data = copy_on_write(weight) if weight.device == device else weight.to(device)
    replica.eval()
    return replica


def _describe(model: nn.Module) -> list[Hashable]:
    """Describe all of a model but its weights, at a fraction of the cost of copying it."""
    description: list[Hashable] = []
    identities = set()
    for module in model.modules():
        description += id(module), type(module), *module._modules.keys()
        for name, tensor in chain(module._parameters.items(), module._buffers.items()):
            kind = None if tensor is None else (type(tensor), tensor.dtype, tensor.device)
            description += name, kind
            if tensor is not None and vars(tensor):
                description += map(_describe_value, lost_in_copies(tensor).values())
            identities.add(id(tensor))
        for name, value in _attributes_of(module).items():
            is_empty_table = type(value) is OrderedDict and not value  # as most hooks' are
            if not is_empty_table and name not in _NOT_DESCRIBED:
                description += name, _describe_value(value)
    description.append(len(identities))  # tying and untying
    return description


def _attributes_of(module: nn.Module) -> dict[str, Any]:
    """TorchScript keeps them on the C++ side."""
    if not isinstance(module, RecursiveScriptModule):
        return vars(module)
    names = vars(module)["_concrete_type"].get_attributes().keys() - {
        *module._parameters.keys(),
        *module._buffers.keys(),
    }
    return vars(module) | {name: getattr(module, name) for name in sorted(names)}


def _describe_value(value: Any, depth: int = 3) -> Hashable:
    if isinstance(value, _BY_VALUE):
        return value
    if isinstance(value, np.ndarray) and value.nbytes <= _SMALL_BYTES:  # as a mask; no data set
        return value.shape, value.tobytes()
    if isinstance(value, Tensor):
        # Nothing cheap shows a write to a tensor that is a plain attribute: always copy.
        return id(value) if isinstance(value, nn.Parameter) else object()
    if depth and isinstance(value, list | tuple):
        return tuple(_describe_value(item, depth - 1) for item in value)
    entries = value if isinstance(value, dict) else getattr(value, "__dict__", None)
    if depth and isinstance(entries, dict) and not isinstance(value, nn.Module):
        return id(value), *(_describe_value(item, depth - 1) for item in list(entries.values()))
    return id(value)
