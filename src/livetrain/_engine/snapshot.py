"""A model's weights at one boundary."""

import copy
from collections import OrderedDict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, Self

import torch
from torch import Tensor, nn

from livetrain._control import WrongState
from livetrain._engine.recycling import Recycler
from livetrain._engine.replica import ReplicaSource
from livetrain._engine.trees import ordinary_copy
from livetrain._integrity import Weights, weights_of


@dataclass(frozen=True, kw_only=True, eq=False)
class Snapshot:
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
    _weights: Weights = field(repr=False)
    _entries: OrderedDict[str, Any] = field(repr=False)
    _source: ReplicaSource = field(repr=False)
    _is_lazy: bool = field(repr=False)

    def state_dict(self) -> dict[str, Any]:
        """Return a copy that ``model.load_state_dict`` takes. Any thread; never blocks."""
        with torch.inference_mode(False):
            return copy.deepcopy(self._entries)

    @classmethod
    def _take(
        cls,
        model: nn.Module,
        source: ReplicaSource,
        recycler: Recycler,
        id_: int,
        epoch: int,
        step: int,
    ) -> Self:
        live = weights_of(model)
        _synchronize(live.values())
        weights = {name: recycler.copy(name, tensor) for name, tensor in live.items()}
        copies = {id(live[name]): weight for name, weight in weights.items()}

        entries: Any = model.state_dict(keep_vars=True)
        for key, entry in list(entries.items()):
            if not isinstance(entry, Tensor):
                entries[key] = copy.deepcopy(entry)
            elif nn.parameter.is_lazy(entry):
                del entries[key]
            else:
                entries[key] = copies[id(entry)] if id(entry) in copies else ordinary_copy(entry)
        _synchronize(weights.values())
        return cls(
            id=id_,
            epoch=epoch,
            step=step,
            _weights=weights,
            _entries=entries,
            _source=source,
            _is_lazy=any(map(nn.parameter.is_lazy, (*model.parameters(), *model.buffers()))),
        )

    def _replica(self) -> nn.Module:
        if self._is_lazy:
            raise WrongState(
                "The model has lazy layers that had not run when this snapshot was taken, so it "
                "has no weights to preview. Wait for the first epoch, or run one forward before "
                "making the worker."
            )
        return self._source.build(self._weights)


def _synchronize(tensors: Iterable[Tensor]) -> None:
    """Order a copy with all streams of each accelerator: the step's, and later a preview's."""
    for device in {tensor.device for tensor in tensors}:
        if device.type not in ("cpu", "meta"):
            torch.accelerator.synchronize(device)
