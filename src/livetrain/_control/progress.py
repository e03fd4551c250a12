"""Telling the user about slow work that lies deep in a call, such as a download."""

from collections.abc import Callable
from contextvars import ContextVar
from functools import partial

from livetrain._control.context import setting

Listener = Callable[[str, float], object]
"""Is told what is being done, and the fraction that is done. It may raise, to cancel."""

_listener = ContextVar[Listener | None]("livetrain progress", default=None)
reporting_progress = partial(setting, _listener)
"""Gives a listener what this thread reports inside a block."""


def report_progress(activity: str, fraction: float) -> None:
    if listener := _listener.get():
        listener(activity, fraction)
