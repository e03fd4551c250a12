"""Everything that the guard installs in torch, and its removal.

The forward and optimizer hooks are process-wide. Hooks on the model itself would be
inherited by its copies, wiped by ``__init__()``, refused by TorchScript, and would switch
transformer layers off their fast path, which changes their results.
"""

import sys
import threading
import traceback
import warnings
from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import wraps
from typing import Any, Protocol

import torch
from torch import Tensor, nn
from torch.compiler import is_dynamo_compiling
from torch.nn.modules.module import register_module_forward_pre_hook
from torch.optim import Optimizer
from torch.optim.optimizer import (
    register_optimizer_step_post_hook,
    register_optimizer_step_pre_hook,
)

from livetrain._integrity import internals, program_hooks
from livetrain._integrity.tensors import tensors_in

Closure = Callable[[], Any]


class Listener(Protocol):
    """Is told of every forward, backward and optimizer step, on whichever thread it runs."""

    def on_forward(self, module: nn.Module, args: tuple[Any, ...]) -> None: ...

    def on_recompute(self, module: nn.Module) -> None: ...

    def before_backward(self, roots: list[Tensor], retains: bool, gradient: Any) -> None:
        """``gradient`` is what the caller has given for the roots, if anything."""

    def after_backward(self, error: Exception | None) -> None: ...

    def before_step(self, optimizer: Optimizer, closure: Closure | None) -> Closure | None: ...

    def after_step(self, optimizer: Optimizer) -> None: ...


_lock = threading.Lock()
_listeners: tuple[Listener, ...] = ()
_installed = ExitStack()
_unseen: set[int] = set()
_followers: dict[int, Callable[[nn.Module], None]] = {}


def attach(listener: Listener) -> None:
    global _listeners
    with _lock:
        if not _listeners:
            _install()
        _listeners += (listener,)
        # Being called once more for a compiled module's wrapper does our hook no harm.
        warnings.filterwarnings("ignore", r"Using `torch.compile\(module\)` when there are global")


def detach(listener: Listener) -> None:
    global _listeners
    with _lock:
        _listeners = tuple(other for other in _listeners if other is not listener)
        if not _listeners:
            _installed.close()


def follow_forwards(follower: Callable[[nn.Module], None] | None) -> None:
    """Tell a function of this thread's forwards, after the listeners. None ends that."""
    if follower:
        _followers[threading.get_ident()] = follower
    else:
        _followers.pop(threading.get_ident(), None)


@contextmanager
def unseen() -> Iterator[None]:
    """Tell no listener what the calling thread does in a block."""
    listener = program_hooks.listen(None)
    _unseen.add(threading.get_ident())
    try:
        yield
    finally:
        _unseen.remove(threading.get_ident())
        program_hooks.listen(listener)


def is_unseen() -> bool:
    return bool(_unseen) and threading.get_ident() in _unseen


def is_followed() -> bool:
    return threading.get_ident() in _followers


def _install() -> None:
    eager = torch.compiler.disable
    _installed.enter_context(register_module_forward_pre_hook(_on_forward))
    _installed.enter_context(register_optimizer_step_pre_hook(eager(_before_step)))
    _installed.enter_context(register_optimizer_step_post_hook(eager(_after_step)))
    _installed.enter_context(program_hooks.installed())
    # torch has no hook for the start of a backward pass, and only there is the loss in sight.
    _installed.callback(setattr, torch.autograd, "backward", torch.autograd.backward)
    torch.autograd.backward = eager(_observed(torch.autograd.backward))


# Not -1 inside a backward pass, where activation checkpointing runs forwards and backwards.
_backward_pass = internals.find("_C._current_graph_task_id", lambda: -1)


def uncompiled(module: nn.Module) -> nn.Module:
    """Return the module inside what ``torch.compile`` has made, or else the module itself."""
    return module.get_submodule("_orig_mod") if "_orig_mod" in module._modules else module


def is_in_backward() -> bool:
    return _backward_pass() != -1


def keywords_of_forward() -> dict[str, Any]:
    """Return those of the module that is being called. A global hook is not given them."""
    frames = (frame for frame, _ in traceback.walk_stack(sys._getframe()))
    call = next((x for x in frames if x.f_code is nn.Module._call_impl.__code__), None)
    return dict(call.f_locals["kwargs"]) if call and not internals.is_transformed() else {}


def _on_forward(module: nn.Module, args: tuple[Any, ...]) -> None:
    if is_dynamo_compiling() or (_unseen and is_unseen()):
        return
    if "_orig_mod" in module._modules:  # of such a one, only the wrapper is seen
        module = uncompiled(module)
    if _backward_pass() != -1:
        for listener in _listeners:
            listener.on_recompute(module)
        return
    # An op on these would join torch.jit's trace, and those of vmap are of no use outside it.
    args = () if internals.is_transformed() else args
    for listener in _listeners:
        listener.on_forward(module, args)
    if _followers and (follow := _followers.get(threading.get_ident())):
        follow(module)


def _before_step(
    optimizer: Optimizer, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[tuple[Any, ...], dict[str, Any]] | None:
    positional = len(args) > 1 and callable(args[1])  # args[0] is the optimizer
    closure = args[1] if positional else kwargs.get("closure")
    for listener in _listeners:
        closure = listener.before_step(optimizer, closure) or closure
    if closure is None:
        return None
    if positional:
        return (args[0], closure, *args[2:]), kwargs
    return args, {**kwargs, "closure": closure}


def _after_step(optimizer: Optimizer, args: object, kwargs: object) -> None:
    for listener in _listeners:
        listener.after_step(optimizer)


def _observed(backward: Callable[..., None]) -> Callable[..., None]:
    @wraps(backward)
    def observed(
        tensors: Any,
        grad_tensors: Any = None,
        retain_graph: bool | None = None,
        create_graph: bool = False,
        *args: Any,
        **kwargs: Any,
    ) -> None:
        listeners = _listeners if _backward_pass() == -1 else ()
        roots = [tensors] if isinstance(tensors, Tensor) else list(tensors_in([tensors]))
        for listener in listeners:
            listener.before_backward(roots, retain_graph or create_graph, grad_tensors)
        try:
            backward(tensors, grad_tensors, retain_graph, create_graph, *args, **kwargs)
        except Exception as error:
            for listener in listeners:
                listener.after_backward(error)
            raise
        for listener in listeners:
            listener.after_backward(None)

    return observed


class LoadHook:
    """Calls back before ``load_state_dict`` writes to any of the given modules.

    torch has no process-wide hook for loading, so this one sits on the modules. It hides
    from ``deepcopy`` and ``pickle``: a model that is saved meanwhile holds nothing of ours.
    """

    def __init__(self, callback: Callable[[], None]) -> None:
        self._callback = callback
        self._tables: list[Any] = []

    def __call__(self, *args: object) -> None:
        self._callback()

    def place_on(self, modules: Iterable[nn.Module]) -> None:
        """Move the hook to these modules, with no gap on those that already have it."""
        tables: list[Any] = [module._load_state_dict_pre_hooks for module in modules]
        for table in tables:
            if self not in table:
                table.__reduce_ex__ = _reducer_without_load_hooks(table)
                table[self] = self
                table.move_to_end(self, last=False)
        kept = {id(table) for table in tables}
        for table in self._tables:
            if id(table) not in kept and table.pop(self, None) and not _load_hooks_in(table):
                vars(table).pop("__reduce_ex__", None)
        self._tables = tables

    def remove(self) -> None:
        self.place_on([])


def _load_hooks_in(table: Any) -> list[LoadHook]:
    return [key for key in list(table) if isinstance(key, LoadHook)]


def _reducer_without_load_hooks(table: Any) -> Callable[[int], tuple[Any, ...]]:
    def reduce(protocol: int) -> tuple[Any, ...]:
        items = [item for item in list(table.items()) if not isinstance(item[0], LoadHook)]
        return OrderedDict, (), None, None, iter(items)

    return reduce
