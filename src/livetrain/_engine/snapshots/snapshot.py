"""A model's weights at one boundary."""

import copy
from abc import ABC, abstractmethod
from collections import OrderedDict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import torch
from torch import Tensor, nn

from livetrain._control import WrongState
from livetrain._engine.buffers import BufferLayout
from livetrain._engine.devices import (
    beside_training,
    host_copies,
    is_on_accelerator,
    is_plain,
    synchronize,
)
from livetrain._engine.sharding import check_sharding, fitted, place_of, reshard
from livetrain._engine.snapshots.buffer_pool import BufferPool
from livetrain._engine.snapshots.entries import entries_of, key_of
from livetrain._engine.snapshots.replica import ReplicaSource
from livetrain._engine.trees import ordinary_copy
from livetrain._integrity import Weights, own_part, same_bits, tensors_of
from livetrain._runs.storage import as_shard, shard_of


@dataclass(frozen=True, kw_only=True, eq=False)
class Snapshot(ABC):
    """Every parameter and buffer of the model at one boundary. It never changes.

    Attributes
    ----------
    id : int
        Rises with each snapshot of a worker.
    epoch, step : int
        What was complete when it was taken.
    """

    id: int
    epoch: int
    step: int

    @abstractmethod
    def state_dict(self) -> dict[str, Any]:
        """Return a copy that ``model.load_state_dict`` takes. Any thread.

        It never blocks, unless the model is sharded: its parts are then read from the run folder.
        """


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class ModelSnapshot(Snapshot):
    """A snapshot as the engine sees it. ``entries`` is the state dict; nothing may write to it.

    Its weights are in the host's memory. ``devices`` has those that came from an accelerator.
    ``read_whole`` gives the saved state dict of an epoch and a step.
    """

    weights: Weights
    devices: Mapping[str, torch.device]
    entries: OrderedDict[str, Any]
    layout: BufferLayout
    replicas: ReplicaSource
    is_lazy: bool
    read_whole: Callable[[int, int], Mapping[str, Any]]

    @classmethod
    def take(
        cls,
        model: nn.Module,
        layout: BufferLayout,
        replicas: ReplicaSource,
        pool: BufferPool,
        earlier: Weights,
        read_whole: Callable[[int, int], Mapping[str, Any]],
        **position: int,
    ) -> Self:
        """Copy the model's weights, but share those that are as in an ``earlier`` snapshot."""
        reshard(model)
        check_sharding(model, tensors := tensors_of(model))
        live = {name: own_part(t) for name, t in tensors.items() if not nn.parameter.is_lazy(t)}
        devices = {name: t.device for name, t in live.items() if is_on_accelerator(t)}
        synchronize(devices.values())  # the step may have used streams of its own
        weights = dict(live) | host_copies({name: live[name] for name in devices})
        same = {n: earlier[n] for n, t in weights.items() if _is_unchanged(t, earlier.get(n))}
        due = {name: t for name, t in live.items() if name not in same and name not in devices}
        weights |= same | pool.copies(due)
        copies = {id(tensors[n]): as_shard(x, place_of(tensors[n])) for n, x in weights.items()}

        entries = entries_of(model)
        for key, entry in list(entries.items()):
            if not isinstance(entry, Tensor):
                entries[key] = copy.deepcopy(entry)
            elif nn.parameter.is_lazy(entry):
                del entries[key]
            else:
                entries[key] = copies[id(entry)] if id(entry) in copies else ordinary_copy(entry)
        return cls(
            weights=weights,
            devices=devices,
            entries=entries,
            layout=layout,
            replicas=replicas,
            read_whole=read_whole,
            is_lazy=len(live) < len(tensors),
            **position,
        )

    def whole(self) -> Self:
        """Return it with the other ranks' parts, if it has any. That blocks on the disk."""
        if not any((at := shard_of(x)) and at.shape != x.shape for x in self.weights.values()):
            return self
        local = {key: own for key, own in self.entries.items() if not shard_of(own)}
        entries = self.entries | dict(self.read_whole(self.epoch, self.step))
        with torch.inference_mode(False):
            entries |= copy.deepcopy(local)  # those that are saved may be rank 0's
        # A wrapper may give a weight another name in the state dict.
        wholes = {id(own): entries[key] for key, own in self.entries.items() if shard_of(own)}
        for own in filter(shard_of, self.entries.values()):  # an edit may not be saved yet
            fitted(wholes[id(own)], own).copy_(own)
        weights = {name: wholes.get(id(x), x) for name, x in self.weights.items()}
        # Read from a checkpoint, such a weight and its entry are two tensors.
        weights |= {n: entries[key_of(n)] for n, x in weights.items() if shard_of(x)}
        return replace(self, entries=entries, weights=weights, devices={})

    def state_dict(self) -> dict[str, Any]:
        if (whole := self.whole()) is not self:
            return whole.entries
        with torch.inference_mode(False):
            moved = {
                id(weight): weight.to(beside_training(self.devices[name]), copy=True)
                for name, weight in self.weights.items()
                if name in self.devices
            }
            return copy.deepcopy(self.entries, moved)

    def build_replica(self) -> nn.Module:
        if self.is_lazy:
            raise WrongState(
                "The model has lazy layers that had not run when this snapshot was taken, so it "
                "has no weights to preview. Wait for the first epoch, or run one forward before "
                "making the worker."
            )
        return self.replicas.build(self.weights, self.entries, self.layout)


def _is_unchanged(live: Tensor, earlier: Tensor | None) -> bool:
    """Compare the values: a write through ``.data`` or numpy leaves no other trace."""
    if earlier is None or not (is_plain(live) and is_plain(earlier)) or live.is_meta:
        return False
    return live.stride() == earlier.stride() and same_bits(live, earlier)
