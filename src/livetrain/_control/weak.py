"""Callbacks that do not keep their owner alive."""

from collections.abc import Callable
from typing import ParamSpec
from weakref import WeakMethod

P = ParamSpec("P")


def weakly(method: Callable[P, None]) -> Callable[P, None]:
    """Wrap a method for a part of its owner to call.

    Without the reference cycle, a worker that is dropped frees its model at once.
    """
    reference = WeakMethod(method)

    def call(*args: P.args, **kwargs: P.kwargs) -> None:
        if bound := reference():
            bound(*args, **kwargs)

    return call
