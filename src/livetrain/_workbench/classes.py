"""The classes that the user paints with: their names and colours."""

import json
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import asdict, replace
from functools import cache
from itertools import count
from pathlib import Path
from typing import Any

from livetrain._control import BadInput, replacing
from livetrain._io.classes import LabelClass
from livetrain._workbench.settings import Settings
from livetrain.recipes import list_recipes

MAX_CLASSES = 48  # more labels can be painted, but get no button
_FILE = "classes.json"
# No yellow, which marks where the network is unsure.
_COLOURS = (
    *("#c8641e", "#5bd5f8", "#e060e0", "#3fbf6f", "#6c7bff"),
    *("#f0506e", "#a0d030", "#20b2aa", "#ffa8c8", "#9b7653"),
)


class ClassList:
    """The classes of each recipe. Only those of the chosen recipe are shown and changed.

    ``is_edited`` says that the user has chosen a name or a colour.
    """

    def __init__(self, settings: Settings) -> None:
        self.is_edited = False
        self._settings = settings
        self._by_kind: dict[str, dict[int, LabelClass]] = {}

    @property
    def all(self) -> tuple[LabelClass, ...]:
        """Empty for full masks, whose values are not painted one by one."""
        is_painted = self._settings.sparse and not self._settings.makes_images
        return tuple(x for _, x in sorted(self._own.items())) if is_painted else ()

    @property
    def can_add(self) -> bool:
        return not self._settings.finds_objects and 0 < len(self.all) < MAX_CLASSES

    @property
    def by_kind(self) -> dict[str, list[LabelClass]]:
        return {kind: list(own.values()) for kind, own in self._by_kind.items()}

    @property
    def colours(self) -> tuple[str, ...]:
        """Those of the labels from 1 on, also of the ones that have no class yet."""
        return tuple((self._own.get(n) or _new_class(n)).colour for n in range(1, MAX_CLASSES + 1))

    def add(self) -> LabelClass:
        self.include([value := next(n for n in count(1) if n not in self._own)])
        return self._own[value]

    def include(self, values: Iterable[int]) -> None:
        """Make sure that labels which were painted in some other way have a class too."""
        if not (self._settings.finds_objects or self._settings.makes_images):
            for value in values:
                if 0 < value <= MAX_CLASSES:
                    self._own.setdefault(value, _new_class(value))

    def rename(self, value: int, name: str) -> None:
        if not (name := " ".join(name.split())):
            raise BadInput("A class needs a name. Type one.")
        if any(x.name == name and x.value != value for x in self.all):
            raise BadInput(f"Another class is named {name!r}. Type another name.")
        self._own[value] = replace(self._own[value], name=name)
        self.is_edited = True

    def recolour(self, value: int, colour: str) -> None:
        self._own[value] = replace(self._own[value], colour=colour)
        self.is_edited = True

    def take(self, classes: Iterable[LabelClass]) -> None:
        """Use the names and colours of a model or a run, where it has some."""
        self._own.update({x.value: x for x in classes if 0 < x.value <= MAX_CLASSES})

    def reset(self, classes: Mapping[str, Iterable[LabelClass]]) -> None:
        self._by_kind = {kind: {x.value: x for x in own} for kind, own in classes.items()}

    @property
    def _own(self) -> dict[int, LabelClass]:
        if (kind := self._settings.kind) not in self._by_kind:
            names = enumerate(list_recipes()[kind].classes, 1)
            self._by_kind[kind] = {n: replace(_new_class(n), name=name) for n, name in names}
        return self._by_kind[kind]


def write_classes(run: Path, kind: str, classes: Iterable[LabelClass]) -> None:
    """Keep names and colours in a run folder. Blocks."""
    with replacing(run / _FILE) as partial:
        partial.write_text(json.dumps({kind: [asdict(each) for each in classes]}), "utf-8")


def read_classes(run: Path) -> list[LabelClass]:
    """Return what `write_classes` has kept. A run is still of use without that. Blocks."""
    with suppress(Exception):
        (classes,) = parse_classes(json.loads((run / _FILE).read_bytes())).values()
        return classes
    return []


def parse_classes(data: Any) -> dict[str, list[LabelClass]]:
    """Read `ClassList.by_kind` from JSON data. Raises if it is anything else."""
    found = {kind: [LabelClass(**each) for each in own] for kind, own in data.items()}
    for each in (each for own in found.values() for each in own):
        is_value = type(each.value) is int and 0 < each.value <= MAX_CLASSES
        if not (
            is_value and type(each.name) is str and re.fullmatch("#[0-9a-fA-F]{6}", each.colour)
        ):
            raise ValueError(f"{each} is no class")
    return found


@cache
def _new_class(value: int) -> LabelClass:
    return LabelClass(value, f"Class {value}", _COLOURS[(value - 1) % len(_COLOURS)])
