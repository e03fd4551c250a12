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

Placement = Callable[[torch.device], torch.device]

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


def clone_module(
    model: nn.Module, *, empty: bool = False, place: Placement = lambda device: device
) -> nn.Module:
    """Return a copy that shares no state with the model and does not lead back to it.

    With ``empty``, the copy's parameters and buffers are left empty. ``place`` gives the device
    for them, and for all other tensors.
    """
    with torch.inference_mode(False), torch.no_grad():  # TorchScript would record its copying
        return _Cloner(model, place).clone(empty)


class _Cloner:
    """Fills ``deepcopy``'s memo beforehand with all that it would get wrong."""

    def __init__(self, model: nn.Module, place: Placement) -> None:
        self._model, self._place = model, place
        self._memo: dict[int, Any] = {}
        self._seen: dict[int, object] = {}
        self._cells: list[tuple[types.CellType, types.CellType]] = []
        held = (x for module in model.modules() for x in _children(module))
        own = (x for x in held if not isinstance(x, (*_ATOMS, tuple)))  # as a hook's dict is
        self._parts = set(map(id, (*model.modules(), *model.parameters(), *model.buffers(), *own)))

    def clone(self, empty: bool) -> nn.Module:
        if empty:
            for tensor in filter(is_plain, (*self._model.parameters(), *self._model.buffers())):
                self._memo[id(tensor)] = empty_twin(tensor, self._place(tensor.device))
        wrappers = wrappers_in(self._model).values()
        self._memo.update((id(wrapper), LocalWrapper()) for wrapper in wrappers)
        for root in (self._model, *(wrapper.module for wrapper in wrappers)):
            self._visit(root)
        clone = copy.deepcopy(self._model, self._memo)
        for wrapper in wrappers:
            self._memo[id(wrapper)].module = copy.deepcopy(wrapper.module, self._memo)
        for old, new in self._cells:
            new.cell_contents = copy.deepcopy(old.cell_contents, self._memo)
        for module in clone.modules():
            self._run_eagerly(module)
        return clone

    def _visit(self, thing: Any) -> None:
        if isinstance(thing, _ATOMS) or id(thing) in self._seen or id(thing) in self._memo:
            return
        self._seen[id(thing)] = thing
        if isinstance(thing, Tensor):
            if (device := self._place(thing.device)) != thing.device:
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
        """Rebuild a closure over parts of the model; ``deepcopy`` would share it."""
        if (original := _uncompiled(function)) is not function:
            self._visit(original)
            return
        tied = [cell for cell in function.__closure__ or () if self._leads_to_model(cell)]
        if not tied:
            return
        cells = {id(cell): types.CellType() for cell in tied}
        closure = tuple(cells.get(id(cell), cell) for cell in function.__closure__ or ())
        rebuilt = types.FunctionType(
            function.__code__, function.__globals__, None, function.__defaults__, closure
        )
        rebuilt.__kwdefaults__ = function.__kwdefaults__
        self._memo[id(function)] = rebuilt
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
            children: Any = thing.__closure__ or ()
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
