"""Ctrl+Z for the dock's one history, in place of the one that napari keeps for each layer."""

import sys
from collections.abc import Sequence
from functools import partial
from typing import Any
from weakref import WeakValueDictionary

from livetrain._project import Workbench

_MODIFIER = "Meta" if sys.platform == "darwin" else "Control"
_KEYS = {f"{_MODIFIER}-Z": "undo", f"{_MODIFIER}-Shift-Z": "redo"}


class UndoKeys:
    def __init__(self, bench: Workbench) -> None:
        self._bench = bench
        self._bound = WeakValueDictionary[int, Any]()

    def bind(self, owners: Sequence[Any]) -> None:
        """Take the keys on just these layers and viewers."""
        wanted = {id(owner): owner for owner in owners if owner is not None}
        for number in self._bound.keys() ^ wanted.keys():
            owner = wanted[number] if number in wanted else self._bound.pop(number)
            for key, command in _KEYS.items():
                press = partial(self._press, command)
                owner.bind_key(
                    key,
                    (lambda _, press=press: press()) if number in wanted else None,
                    overwrite=True,
                )
        self._bound.update(wanted)

    def _press(self, command: str) -> None:
        project = self._bench.project
        if editor := project.images.editor:
            self._bench.do(getattr(project.corrections, command), editor)
