"""`livetrain.log`, and how it finds its run."""

from collections.abc import Callable, Mapping
from contextvars import ContextVar
from functools import partial
from typing import Any

from livetrain._control.context import setting

Sink = Callable[[Mapping[str, Any]], None]

_of_thread = ContextVar[Sink | None]("livetrain log", default=None)
taking_logs = partial(setting, _of_thread)
"""Gives a sink what is logged on this thread inside a block."""
logs_of_script: list[Sink] = []
"""Takes what is logged on any other thread."""


def log(**values: Any) -> None:
    """Log numbers, texts and images to the run that this thread trains. With none, do nothing.

    A number may be a tensor of one value. An image is an array, a tensor or a PIL image, with its
    channels first or last; a batch is laid out in a row. A name such as ``val/accuracy`` is given
    as ``log(**{"val/accuracy": x})``.
    """
    if sink := _of_thread.get() or next(iter(logs_of_script), None):
        sink(values)
