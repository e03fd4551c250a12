"""Callbacks that do not keep their owner alive."""

import weakref
from collections.abc import Callable
from typing import Any, ParamSpec

P = ParamSpec("P")


def weakly(method: Callable[P, None]) -> Callable[P, None]:
    """Wrap a method for a part of its owner to call.

    Without the reference cycle, a worker that is dropped frees its model at once.
    """
    reference = weakref.WeakMethod(method)

    def call(*args: P.args, **kwargs: P.kwargs) -> None:
        if bound := reference():
            bound(*args, **kwargs)

    return call


def when_gone(widget: Any, call: Callable[[], object]) -> None:
    """Call once, when Qt deletes the widget or Python collects it. It must not refer to the widget.

    A plain slot would not do. PyQt holds a method weakly, and under PyQt5 the garbage collector
    may clear a closure before ``destroyed`` calls it, which crashes.
    """
    finalizer = weakref.finalize(widget, call)
    finalizer.atexit = False
    widget.destroyed.connect(finalizer)
