"""Deep copies of real-world modules, on which ``copy.deepcopy`` fails or stays tied."""

import copy
import functools
import io
import logging
import queue
import threading
import types
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from livetrain._engine.devices import is_plain
from livetrain._engine.trees import ordinary_copy
from livetrain._integrity import storage_of, tensors_of

Placement = Callable[[torch.device], torch.device]
Views = list[tuple[Tensor, str, tuple[Any, ...]]]
"""Each with the name of its weight, and its shape, strides and offset in that."""

_ATOMS = (type(None), bool, int, float, complex, str, bytes, type, torch.dtype)
_LOCKS: dict[type, Callable[[], object]] = {
    type(threading.Lock()): threading.Lock,
    type(threading.RLock()): threading.RLock,
}
# These exist to be shared, or stand for something outside the process.
_SHARED = (
    threading.Barrier,
    threading.Condition,
    threading.Event,
    threading.Semaphore,
    threading.Thread,
    threading.local,
    queue.Queue,
    queue.SimpleQueue,
    io.IOBase,
    logging.Logger,
    types.GeneratorType,
    types.ModuleType,
)


def empty_clone(model: nn.Module, place: Placement) -> tuple[nn.Module, Views]:
    """Return a copy that shares no state with the model and does not lead back to it.

    Its parameters and buffers are empty, and so are the views of them that it has kept. ``place``
    gives the device for them, and for all other tensors.
    """
    with torch.inference_mode(False), torch.no_grad():  # TorchScript would record its copying
        (cloner := _Cloner(model, place)).leave_weights_empty()
        return cloner.clone(), cloner.views


def clone_with(empty: nn.Module, views: Views) -> tuple[nn.Module, Views]:
    """Copy what `empty_clone` has returned."""
    with torch.inference_mode(False), torch.no_grad():
        clone = (cloner := _Cloner(empty, lambda device: device)).clone()
        return clone, [(cloner.copy_of(view), name, geometry) for view, name, geometry in views]


class _Cloner:
    """Fills ``deepcopy``'s memo beforehand with all that it would get wrong."""

    def __init__(self, model: nn.Module, place: Placement) -> None:
        self._model, self._place = model, place
        self._memo: dict[int, Any] = {}
        self._seen: dict[int, object] = {}
        self._weights: dict[tuple[int, torch.dtype], str] = {}  # by their memory
        self.views: Views = []
        self._functions: list[types.FunctionType] = []
        self._cells: list[tuple[types.CellType, types.CellType]] = []
        held = (x for module in model.modules() for x in _children(module))
        own = (x for x in held if not isinstance(x, (*_ATOMS, tuple)))  # as a hook's dict is
        self._parts = set(map(id, (*model.modules(), *model.parameters(), *model.buffers(), *own)))

    def leave_weights_empty(self) -> None:
        for name, tensor in tensors_of(self._model).items():
            if is_plain(tensor):
                self._memo[id(tensor)] = empty_twin(tensor, self._place(tensor.device))
            memory = storage_of(tensor) if type(tensor) is nn.Parameter else None
            if memory is not None and 0 < tensor.nbytes == memory.nbytes():
                self._weights[id(memory), tensor.dtype] = name

    def copy_of(self, thing: Any) -> Any:
        return copy.deepcopy(thing, self._memo)

    def clone(self) -> nn.Module:
        wrappers = wrappers_in(self._model).values()
        self._memo.update((id(wrapper), LocalWrapper()) for wrapper in wrappers)
        for root in (self._model, *(wrapper.module for wrapper in wrappers)):
            self._visit(root)
        parts: list[Any] = [*self._model.modules(), *tensors_of(self._model).values()]
        lost = [(part, attributes) for part in parts if (attributes := lost_in_copies(part))]
        self._visit([attributes for _, attributes in lost])
        clone = self.copy_of(self._model)
        for wrapper in wrappers:
            self._memo[id(wrapper)].module = self.copy_of(wrapper.module)
        for old, new in self._cells:
            new.cell_contents = self.copy_of(old.cell_contents)
        for function in self._functions:
            function.__defaults__ = tuple(map(self._untied, function.__defaults__ or ()))
            keywords = function.__kwdefaults__ or {}
            function.__kwdefaults__ = {name: self._untied(x) for name, x in keywords.items()}
        for part, attributes in lost:
            vars(self.copy_of(part)).update(self.copy_of(attributes))
        for module in clone.modules():
            self._run_eagerly(module)
        return clone

    def _untied(self, thing: Any) -> Any:
        return self.copy_of(thing) if self._leads_to_model(thing) else thing

    def _visit(self, thing: Any) -> None:
        if isinstance(thing, _ATOMS) or id(thing) in self._seen or id(thing) in self._memo:
            return
        self._seen[id(thing)] = thing
        if isinstance(thing, Tensor):
            device = self._place(thing.device)
            if weight := self._weights.get((id(storage_of(thing)), thing.dtype)):
                view = self._memo[id(thing)] = empty_twin(thing, device)
                self.views.append(
                    (view, weight, (thing.shape, thing.stride(), thing.storage_offset()))
                )
            elif device != thing.device:
                self._memo[id(thing)] = _of_the_kind_of(thing, thing.detach().to(device))
            elif not thing.is_leaf:  # weight_norm, pruning, activations kept on self
                self._memo[id(thing)] = ordinary_copy(thing)
        elif isinstance(thing, torch.device):
            self._memo[id(thing)] = self._place(thing)
        elif type(thing) in _LOCKS:
            self._memo[id(thing)] = _LOCKS[type(thing)]()
        elif isinstance(thing, _SHARED):
            self._memo[id(thing)] = thing
        elif isinstance(thing, types.FunctionType):
            self._visit_function(thing)
        else:
            for child in _children(thing):
                self._visit(child)

    def _visit_function(self, function: types.FunctionType) -> None:
        """Rebuild one whose closure or defaults hold parts of the model; ``deepcopy`` shares it."""
        if (original := _uncompiled(function)) is not function:
            self._visit(original)
            return
        tied = [cell for cell in function.__closure__ or () if self._leads_to_model(cell)]
        defaults = list(filter(self._leads_to_model, _defaults_of(function)))
        if not (tied or defaults):
            return
        cells = {id(cell): types.CellType() for cell in tied}
        closure = tuple(cells.get(id(cell), cell) for cell in function.__closure__ or ())
        rebuilt = types.FunctionType(
            function.__code__, function.__globals__, None, function.__defaults__, closure
        )
        rebuilt.__kwdefaults__ = function.__kwdefaults__
        self._memo[id(function)] = rebuilt
        self._functions.append(rebuilt)
        self._visit(defaults)
        for cell in tied:
            self._cells.append((cell, cells[id(cell)]))
            self._visit(cell.cell_contents)

    def _leads_to_model(self, thing: Any, depth: int = 4) -> bool:
        if id(thing) in self._parts:
            return True
        if isinstance(thing, types.CellType):
            with suppress(ValueError):  # the cell is empty
                return self._leads_to_model(thing.cell_contents, depth)
        if isinstance(thing, types.FunctionType):
            children = [*(thing.__closure__ or ()), *_defaults_of(thing)]
        elif isinstance(thing, types.MethodType | functools.partial | tuple):
            children = _children(thing)
        else:
            return False
        return depth > 0 and any(self._leads_to_model(child, depth - 1) for child in children)

    def _run_eagerly(self, module: nn.Module) -> None:
        """Undo ``torch.compile`` on a copied module.

        A compiled bound method still calls the original. And compiling on the preview
        thread would save and restore the global RNG under the training thread's feet.
        """
        attributes = vars(module)
        if "_orig_mod" in module._modules:
            attributes["forward"] = module._modules["_orig_mod"]
            return
        for name, value in list(attributes.items()):
            if (original := _uncompiled(value)) is not value:
                attributes[name] = copy.deepcopy(original, self._memo)
        forward = vars(type(module)).get("forward")
        if "forward" not in attributes and (original := _uncompiled(forward)) is not forward:
            attributes["forward"] = types.MethodType(original, module)


def lost_in_copies(part: nn.Module | Tensor) -> dict[str, Any]:
    """Return the attributes that torch's own copying drops: a graph's hooks, a weight's notes."""
    if isinstance(part, torch.fx.GraphModule):
        return {name: table for name, table in vars(part).items() if name.startswith("_forward_")}
    is_copied_as_parameter = getattr(type(part), "__deepcopy__", None) is nn.Parameter.__deepcopy__
    if isinstance(part, Tensor) and (is_plain(part) or is_copied_as_parameter):
        # But not an optimizer that is kept on it.
        return {name: x for name, x in vars(part).items() if isinstance(x, (*_ATOMS, Tensor))}
    return {}


def _defaults_of(function: types.FunctionType) -> list[Any]:
    return [*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()]


def _uncompiled(thing: Any) -> Any:
    if not isinstance(thing, types.FunctionType):
        return thing
    return vars(thing).get("_torchdynamo_orig_callable", thing)


def _children(thing: Any) -> list[Any]:
    if isinstance(thing, dict):
        return list(thing.values())
    if isinstance(thing, list | tuple | set | frozenset | deque):
        return list(thing)
    if isinstance(thing, types.MethodType):
        return [thing.__self__]
    if isinstance(thing, functools.partial):
        return [thing.func, *thing.args, *thing.keywords.values()]
    if isinstance(thing, nn.Module):  # it may leave things out, as Lightning does its Trainer
        with suppress(RuntimeError):  # a parametrized module can be copied, but has no state
            if isinstance(state := thing.__getstate__(), dict):
                return list(state.values())
    return list(getattr(thing, "__dict__", {}).values())


def empty_twin(tensor: Tensor, device: torch.device) -> Tensor:
    return _of_the_kind_of(tensor, torch.empty(0, dtype=tensor.dtype, device=device))


def _of_the_kind_of(tensor: Tensor, data: Tensor) -> Tensor:
    return nn.Parameter(data, tensor.requires_grad) if isinstance(tensor, nn.Parameter) else data


class LocalWrapper(nn.Module):
    """Stands for a DistributedDataParallel in a replica, which must never talk to other ranks.

    ``.module`` and the names of the weights stay as they are.
    """

    module: nn.Module

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        return self.module(*args, **kwargs)


def wrappers_in(model: nn.Module) -> dict[str, DistributedDataParallel]:
    """Return the model's DDP wrappers by name, outermost first."""
    return {n: m for n, m in model.named_modules() if isinstance(m, DistributedDataParallel)}


def wrap_like(replica: nn.Module, model: nn.Module) -> nn.Module:
    """Give a replica that was built bare a `LocalWrapper` wherever the model has a DDP."""
    for name in wrappers_in(model):
        try:
            bare = replica.get_submodule(name)
        except AttributeError:  # another architecture, which is reported when it is filled
            continue
        wrapper = LocalWrapper()
        wrapper.module = bare.module if isinstance(bare, DistributedDataParallel) else bare
        if name:
            replica.set_submodule(name, wrapper)
        else:
            replica = wrapper
    return replica
