"""All that training needs in order to go on from a boundary, and the way back to it."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor, nn

from livetrain._control import BadInput
from livetrain._engine.accelerated import ACCUMULATION
from livetrain._engine.buffers import BufferLayout
from livetrain._engine.devices import host_copies
from livetrain._engine.schedulers import FOUND_SCHEDULER
from livetrain._engine.sharding import (
    fitted,
    like,
    reshard,
    set_unsynced_gradients,
)
from livetrain._engine.snapshots.entries import load_other_entries
from livetrain._engine.snapshots.snapshot import ModelSnapshot
from livetrain._engine.stateful import (
    GENERATORS,
    get_global_rng,
    get_state,
    learnt_options,
    set_options,
    set_state,
)
from livetrain._engine.task import Trainable
from livetrain._engine.trees import size_of
from livetrain._integrity import (
    Weights,
    is_finite,
    is_opaque,
    listing,
    own_part,
    parameters_of,
    same_bits,
    tensors_of,
    unsynced_gradients,
)
from livetrain._runs.storage import Kind, Others

Modes = Mapping[str, bool]

_PER_RANK = ("state", "rng", "data", "gradients", "buffer_layout")
_logger = logging.getLogger("livetrain")


def modes_of(model: nn.Module) -> Modes:
    """Return which modules are in train mode."""
    return {name: module.training for name, module in model.named_modules()}


def set_modes(model: nn.Module, modes: Modes) -> None:
    """A module's own ``train`` may do more than set the flag, as when it merges adapters."""
    for name, module in model.named_modules():
        if (mode := modes.get(name, module.training)) != module.training:
            module.train(mode)
            module.training = mode


class Place(NamedTuple):
    """Where a loop is, beyond its epoch and step. Only the loop knows what is in these."""

    kind: Kind = Kind.EPOCH_END
    data: Any = None
    epoch: Any = None


@dataclass(frozen=True, eq=False)
class Checkpoint:
    """The model, the optimizers, ``Task.state`` and the global RNGs at one boundary.

    ``entries`` is the model's state dict and ``rest`` all else, as a run folder holds them.
    ``rest["data"]`` is the place in the data, and ``rest["epoch"]`` the progress of an epoch that
    is under way. On rank 0 of a distributed run, ``rest["ranks"]`` has the others' `own_part`.
    ``rest["given"]`` has the hyper-parameters as the program gave them. Of a sharded model it has
    this rank's part, and on rank 0 where the ``others`` are.
    """

    epoch: int
    step: int
    entries: Mapping[str, Any]
    rest: Mapping[str, Any]
    kind: Kind = Kind.EPOCH_END
    others: Others | None = None

    @classmethod
    def take(cls, task: Trainable, snapshot: ModelSnapshot, place: Place) -> Self:
        weights, entries = snapshot.weights, snapshot.entries
        outside = _outside_parameters(task)
        parameters = dict(task.model.named_parameters()) | outside
        held = {id(p) for each in task.optimizers.values() for p in parameters_of(each)}
        trained = {name for name, p in parameters.items() if p.requires_grad and id(p) in held}
        rest = {
            "data": place.data,
            "epoch": place.epoch,
            "untrained": [name for name in weights if name not in trained],
            "names": list(weights),
            "unlisted": {n: t for n, t in weights.items() if entries.get(n) is not t},
            "buffer_layout": task.buffers.to_save(snapshot.layout),
            "outside": host_copies(outside),
            # Gradients may be accumulating across the end of the epoch.
            "gradients": host_copies(
                {n: p.grad for n, p in parameters.items() if p.grad is not None}
                if task.is_resumable
                else {}
            ),
            "modes": modes_of(task.model),
            "frozen": [name for name, p in parameters.items() if not p.requires_grad],
            "layout": _layout(task),
            "optimizers": {name: get_state(each) for name, each in task.optimizers.items()},
            "state": {name: get_state(thing) for name, thing in task.stateful().items()},
            "rng": get_global_rng(),
        }
        if added := _added_groups(task):
            rest["added_groups"] = added
        if not task.is_resumable:  # a script may make a new optimizer for other layers
            rest["optimized"] = _weight_names(task)
        if task.is_resumable and (unsynced := unsynced_gradients(task.model)):
            rest["unsynced"] = host_copies(unsynced)
        return cls(snapshot.epoch, snapshot.step, entries, rest, place.kind)

    @property
    def weights(self) -> Weights:
        unlisted = self.rest["unlisted"]
        return {n: unlisted[n] if n in unlisted else self.entries[n] for n in self.rest["names"]}

    @property
    def place(self) -> Place:
        return Place(self.kind, self.rest.get("data"), self.rest.get("epoch"))

    def buffer_layout(self, task: Trainable) -> BufferLayout:
        return task.buffers.from_saved(self.rest.get("buffer_layout", {}))

    def untrained_ids(self) -> set[int]:
        """Return the ids of the weights that no optimizer changes."""
        weights = self.weights
        return {id(weights[name]) for name in self.rest.get("untrained", ())}

    def nbytes(self, beside: Weights) -> int:
        """Return about how much memory it takes, but for what it shares with these weights."""
        own = [weight for name, weight in self.weights.items() if beside.get(name) is not weight]
        return size_of([own, self.rest["gradients"], self.rest["optimizers"]])

    def own_part(self, model: nn.Module) -> dict[str, Any]:
        """Return what may differ between the ranks of a distributed run."""
        weights = self.weights
        buffers = {name: weights[name] for name, _ in model.named_buffers() if name in weights}
        return {"buffers": buffers} | {key: self.rest[key] for key in _PER_RANK}

    def with_ranks(self, ranks: list[Any]) -> Self:
        return replace(self, rest={**self.rest, "ranks": ranks}) if ranks else self

    def with_given(self, given: Mapping[str, str]) -> Self:
        """Add ``rest["given"]``, unless it is there."""
        return self if "given" in self.rest else replace(self, rest={**self.rest, "given": given})

    def for_rank(self, rank: int, task: Trainable) -> Self:
        """Turn rank 0's checkpoint into that of another rank."""
        rest = dict(self.rest)
        ranks = rest.pop("ranks", [])
        if rank <= len(ranks):
            own = ranks[rank - 1]
        else:  # with rank 0's generators it would draw rank 0's batches
            _logger.warning("The run had no rank %d; it keeps its own random generators.", rank)
            fresh = {
                n: get_state(g) for n, g in task.stateful().items() if isinstance(g, GENERATORS)
            }
            own = {"buffers": {}, "state": rest["state"] | fresh, "rng": get_global_rng()}
            own["data"] = rest.get("data") and rest["data"] | {"start": None}
        rest |= {key: own[key] for key in _PER_RANK if key in own}
        rest["names"] = list(dict.fromkeys([*rest["names"], *own["buffers"]]))
        return replace(self, rest=rest | {"unlisted": rest["unlisted"] | own["buffers"]})

    def mismatches(self, task: Trainable) -> list[str]:
        """Name the parts in which the task is not built as it was at this checkpoint."""
        saved, live = self.weights, tensors_of(task.model)
        lazy = {name for name, tensor in live.items() if nn.parameter.is_lazy(tensor)}
        buffers = self.buffer_layout(task).covers(task.model, saved)
        unmatched = (saved.keys() ^ live.keys()) - lazy - buffers
        differences = sorted(unmatched) + [
            f"{name} (shape {list(saved[name].shape)}, now {list(parameter.shape)})"
            for name, parameter in live.items()
            if isinstance(parameter, nn.Parameter)
            and name in saved
            and name not in lazy
            and fitted(saved[name], parameter).shape != own_part(parameter).shape
        ]
        unmatched = (self.rest["state"].keys() ^ task.stateful().keys()) - {ACCUMULATION}
        differences += (f"state[{x!r}]" for x in unmatched if not x.startswith(FOUND_SCHEDULER))
        if self.step < task.first_step:
            differences.append("the model, which the script has made anew since")
        if self.rest["layout"] != _layout(task) and task.is_resumable:
            differences.append(f"the optimizers ({self.rest['layout']}, now {_layout(task)})")
        return differences

    def add_groups(self, task: Trainable) -> None:
        """Give a new task's optimizers the groups that were added in mid-run, as in unfreezing."""
        parameters = dict(task.model.named_parameters())
        for name, groups in self.rest.get("added_groups", {}).items():
            lacking = len(self.rest["layout"][name]) - len(_layout(task).get(name, ()))
            if lacking == len(groups) and parameters.keys() >= {*chain(*groups)}:
                optimizer = task.optimizers[name]
                has_names = "param_names" in optimizer.param_groups[0]
                for names in groups:
                    weights = [(x, parameters[x]) if has_names else parameters[x] for x in names]
                    optimizer.add_param_group({"params": weights})

    def check_fits(self, task: Trainable) -> None:
        if differences := self.mismatches(task):
            remedy = "Build the task as it was then, or start a new run."
            remedy = remedy if task.is_resumable else "Choose a later epoch."
            raise BadInput(
                f"The checkpoint of epoch {self.epoch} does not fit the task; they differ in "
                f"{listing(differences)}. {remedy}"
            )

    def restore_bad_buffers(self, task: Trainable) -> None:
        """Put back the statistics that a failed step made NaN, so that no replay blames them."""
        task.buffers.make_writable()
        buffers = ((n, b) for n, b in task.model.named_buffers() if not nn.parameter.is_lazy(b))
        load_weights(
            {name: buffer for name, buffer in buffers if not is_finite(buffer)}, self.weights
        )

    def restore(self, task: Trainable) -> None:
        """Put all back but the global RNGs. A layer added or resized since is left as it is."""
        model, rest = task.model, self.rest
        for name, parameter in self._load_model(task).items():
            if name in rest["names"] or name in rest["outside"]:
                parameter.requires_grad = name not in rest["frozen"]
            _set_gradient(parameter, rest["gradients"].get(name))
        set_unsynced_gradients(model, rest.get("unsynced", {}))
        for name, optimizer in task.optimizers.items():  # drop the groups added since
            del optimizer.param_groups[len(rest["layout"][name]) - 1 :]
        layout = _layout(task)
        for name, optimizer in task.optimizers.items():
            if layout[name] == rest["layout"][name]:
                getattr(optimizer, "state", {}).clear()  # a full device has no room for two
                self._load_optimizer(task, name)
            if self.kind is Kind.MID_EPOCH:  # or a scheduler warns that it is stepped first
                vars(optimizer)["_opt_called"] = True
        for name, thing in task.stateful().items():
            if name in rest["state"]:
                set_state(thing, rest["state"][name])

    def restore_learnt(self, task: Trainable) -> None:
        """Put back the weights and the optimizers' state, for a loop that keeps its own place.

        Its rates, its schedules and its modes go on. Gradients of the later weights are dropped,
        and so is the state of an optimizer that was not the same then.
        """
        modes = modes_of(task.model)
        for parameter in self._load_model(task).values():
            parameter.grad = None
        set_modes(task.model, modes)
        set_unsynced_gradients(task.model, {})
        layout, names = _layout(task), _weight_names(task)
        for name, optimizer in task.optimizers.items():
            has_same_weights = names[name] == self.rest.get("optimized", names).get(name)
            if has_same_weights and layout[name] == self.rest["layout"].get(name):
                options, learnt = list(map(dict, optimizer.param_groups)), learnt_options(optimizer)
                self._load_optimizer(task, name)
                for own, saved in zip(options, optimizer.param_groups, strict=True):
                    own.update({key: saved[key] for key in learnt & saved.keys()})
                set_options(optimizer.param_groups, options)
            else:
                optimizer.state.clear()

    def _load_optimizer(self, task: Trainable, name: str) -> None:
        saved = self.weights
        is_recast = any(saved.get(x, p).dtype != p.dtype for x, p in task.model.named_parameters())
        set_state(task.optimizers[name], self.rest["optimizers"][name], casts=is_recast)

    def _load_model(self, task: Trainable) -> dict[str, Tensor]:
        """Return all parameters, with those outside the model."""
        model, outside = task.model, _outside_parameters(task)
        reshard(model)
        set_modes(model, self.rest["modes"])  # first, because that may change weights
        weights = self.weights
        task.buffers.restore(self.rest.get("buffer_layout", {}), weights)
        load_weights(tensors_of(model), weights)
        if load_other_entries(model, self.entries, weights):
            load_weights(tensors_of(model), weights)
        load_weights(outside, self.rest["outside"])
        return dict(model.named_parameters()) | outside


def _outside_parameters(task: Trainable) -> dict[str, Tensor]:
    """Return what the optimizers train besides the model, such as a learned loss weight."""
    inside = {id(parameter) for parameter in task.model.parameters()}
    return {
        f"<{name}, {number}, {index}>": parameter
        for name, optimizer in task.optimizers.items()
        for number, group in enumerate(optimizer.param_groups)
        for index, parameter in enumerate(group["params"])
        if id(parameter) not in inside
    }


def _weight_names(task: Trainable) -> dict[str, list[list[str]]]:
    """Return those of each optimizer's groups. A weight from outside the model has none."""
    names = {id(p): name for name, p in task.model.named_parameters()}
    return {
        name: [[names.get(id(p), "") for p in group["params"]] for group in optimizer.param_groups]
        for name, optimizer in task.optimizers.items()
    }


def _added_groups(task: Trainable) -> dict[str, list[list[str]]]:
    given = task.given_groups.items()
    grown = {name: n for name, n in given if len(task.optimizers[name].param_groups) > n}
    names = _weight_names(task) if grown else {}
    return {name: names[name][n:] for name, n in grown.items()}


def _layout(task: Trainable) -> dict[str, list[Any]]:
    return {
        name: [type(optimizer).__name__, *(len(g["params"]) for g in optimizer.param_groups)]
        for name, optimizer in task.optimizers.items()
    }


def load_weights(slots: Weights, weights: Weights) -> None:
    for name, slot in slots.items():
        if (weight := weights.get(name)) is None:
            continue
        if nn.parameter.is_lazy(slot):
            slot.materialize(weight.shape)
        weight, slot = fitted(weight, slot), own_part(slot)
        # A buffer may grow, like a queue, and a running mean may have begun as the integer 0.
        is_other_kind = slot.is_floating_point() != weight.is_floating_point()
        if not isinstance(slot, nn.Parameter) and (slot.shape != weight.shape or is_other_kind):
            slot.data = weight.to(slot.device, copy=True)
        elif slot.shape == weight.shape and (is_opaque(slot) or not same_bits(slot, weight)):
            with torch.inference_mode():  # the only mode in which any tensor may be written
                slot.copy_(weight)


def _set_gradient(parameter: Tensor, gradient: Tensor | None) -> None:
    parameter.grad, gradient = None, like(gradient, parameter)
    if gradient is not None and gradient.shape == parameter.shape:
        parameter.grad = gradient.to(parameter.device, parameter.dtype, copy=True)
