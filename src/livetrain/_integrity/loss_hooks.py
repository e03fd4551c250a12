"""Seeing the calls of torch's loss functions.

What is wrapped is the kernel behind each, because a program may have imported a function by name.
"""

import threading
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from functools import wraps
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.jit._builtins import _register_builtin

from livetrain._integrity import internals

SCREENED = ("cross_entropy_loss", "nll_loss_nd", "binary_cross_entropy")
"""The kernels that a bad target makes assert on an accelerator."""
_SYMMETRIC = ("mse_loss", "l1_loss", "smooth_l1_loss", "huber_loss")
# Where each has its reduction among the arguments.
_REDUCTION_AT = {
    **dict.fromkeys(SCREENED, 3),
    **dict.fromkeys((*_SYMMETRIC, "kl_div"), 2),
    "binary_cross_entropy_with_logits": 4,
}
_FUNCTIONS = {"cross_entropy_loss": "cross_entropy", "nll_loss_nd": "nll_loss"}
_NONE, _MEAN = 0, 1

_HOMES = {x: vars(torch._C._nn if hasattr(torch._C._nn, x) else torch) for x in _REDUCTION_AT}
_KERNELS = {name: home[name] for name, home in _HOMES.items()}
_lock, _users, _local = threading.Lock(), Counter[str](), threading.local()
_observers: list[Callable[["LossCall"], None]] = []


class LossCall(NamedTuple):
    kernel: str
    args: tuple[Any, ...]
    result: Tensor

    @property
    def name(self) -> str:
        return _FUNCTIONS.get(self.kernel, self.kernel)

    @property
    def target(self) -> Tensor:
        return self.args[1]

    @property
    def ignored(self) -> int | None:
        """The ``ignore_index``, if the targets are the numbers of classes."""
        has_one = self.kernel in _FUNCTIONS and len(self.args) > 4
        return self.args[4] if has_one and not self.target.is_floating_point() else None

    def detached(self) -> "LossCall":
        given, target, *rest = self.args
        args = out_of_graph(given), out_of_graph(target), *rest
        return LossCall(self.kernel, args, self.result.detach())

    def weight(self) -> int:
        """Return how many values the mean is taken over. Padding does not count."""
        if self.ignored is None:
            return self.target.numel()
        return int((self.target != self.ignored).sum().cpu().numpy())

    def unreduced(self, target: Tensor) -> Tensor:
        """Return the loss of each value, for these targets."""
        at, (given, _, *rest) = _REDUCTION_AT[self.kernel], self.args
        before = [*rest, None, None][: at - 2]
        with torch.no_grad():
            return _KERNELS[self.kernel](given, target, *before, _NONE, *self.args[at + 1 :])

    def mean(self) -> float:
        """Return the loss with the default reduction, whichever the program has asked for."""
        at, result = _REDUCTION_AT[self.kernel], self.result
        if self.args[at : at + 1] not in ((), (_MEAN,)):
            with torch.no_grad():
                result = _KERNELS[self.kernel](*self.args[:at], _MEAN, *self.args[at + 1 :])
        return result.tolist()  # type: ignore[return-value]


def out_of_graph(tensor: Tensor) -> Tensor:
    return tensor.detach() if tensor.requires_grad else tensor


def screen_losses(screen: Callable[..., tuple[Any, ...]] | None) -> None:
    """Let a function replace the arguments of this thread's `SCREENED` kernels. None ends that."""
    _local.screen = screen


@contextmanager
def observing(observer: Callable[[LossCall], None]) -> Iterator[None]:
    """Tell a function of the losses on all threads."""
    _observers.append(observer)
    try:
        with _wrapping(_REDUCTION_AT):
            yield
    finally:
        _observers.remove(observer)


@contextmanager
def diverted(observer: Callable[[LossCall], None]) -> Iterator[None]:
    """Tell only this function of the calling thread's losses, and screen none."""
    screen, _local.screen, _local.only = getattr(_local, "screen", None), None, [observer]
    try:
        yield
    finally:
        _local.screen = screen
        del _local.only


@contextmanager
def _wrapping(kernels: Collection[str]) -> Iterator[None]:
    def count(change: int) -> None:
        with _lock:
            for name in kernels:
                _users[name] += change
                _HOMES[name][name] = (_WRAPPERS if _users[name] else _KERNELS)[name]

    count(1)
    try:
        yield
    finally:
        count(-1)


def _wrapper(name: str) -> Callable[..., Tensor]:
    kernel, is_screened = _KERNELS[name], name in SCREENED

    @wraps(kernel)
    def loss(*args: Any, **kwargs: Any) -> Tensor:
        if torch.compiler.is_compiling() or len(args) < 2 or internals.is_transformed():
            return kernel(*args, **kwargs)
        if not (isinstance(args[0], Tensor) and isinstance(args[1], Tensor)) or args[1].is_meta:
            return kernel(*args, **kwargs)
        if is_screened and not args[1].is_cpu and (screen := getattr(_local, "screen", None)):
            args = screen(name, *args)
        result = kernel(*args, **kwargs)
        if args[1].requires_grad and not args[0].requires_grad and name in _SYMMETRIC:
            args = args[1], args[0], *args[2:]  # the program has given the target first
        for observer in () if "reduction" in kwargs else getattr(_local, "only", _observers):
            observer(LossCall(name, args, result))
        return result

    _register_builtin(loss, f"aten::{name}")  # so that TorchScript still knows it
    return loss


_WRAPPERS = {name: _wrapper(name) for name in _KERNELS}
