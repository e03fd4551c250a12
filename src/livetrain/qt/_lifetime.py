"""Cleaning up after a widget, however it goes."""

import weakref
from collections.abc import Callable

from qtpy.QtCore import QObject


def when_gone(widget: QObject, call: Callable[[], object]) -> None:
    """Call once, when Qt deletes the widget or Python collects it. It must not lead to the widget.

    A plain slot would not do. PyQt holds a method weakly, and under PyQt5 the garbage collector
    may clear a closure before ``destroyed`` calls it, which crashes.
    """
    finalizer = weakref.finalize(widget, call)
    finalizer.atexit = False
    widget.destroyed.connect(finalizer)
