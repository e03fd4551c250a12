"""The classes that the user paints with: their names and colours."""

import threading
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cache
from itertools import count
from typing import Any

import numpy as np
from numpy.typing import NDArray

from livetrain._control import BadInput
from livetrain._io.classes import LabelClass
from livetrain._project.settings import Settings
from livetrain.recipes import list_recipes

MAX_CLASSES = 48  # more labels can be painted, but get no button
# No yellow, which marks places to look at. The first are far from grey, and from H&E and DAB.
_COLOURS = (
    *("#00e5ff", "#00e030", "#ff5000", "#ff00ff", "#0080ff"),
    *("#aeea00", "#008090", "#70ffc0", "#0000ff", "#60a000"),
)


class ClassList:
    """The classes of each recipe. Only those of the chosen recipe are shown and changed.

    Classes count from 1, as 0 is unlabelled. In a mask, and so in the results of a model that has
    learnt from masks, a class may have any value: ``mask_values`` has the class of each.
    """

    def __init__(self, settings: Settings) -> None:
        self.mask_values: dict[int, int] = {}
        self._lock = threading.Lock()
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
        self.include_masks()
        self.include([value := next(n for n in count(1) if n not in self._own)])
        return self._own[value]

    def include(self, values: Iterable[int]) -> None:
        """Make sure that labels which were painted in some other way have a class too."""
        if not (self._settings.finds_objects or self._settings.makes_images):
            for value in values:
                if 0 < value <= MAX_CLASSES:
                    self._own.setdefault(value, _new_class(value))

    def include_masks(self) -> None:
        """Give a class to each value that has been read from a label file."""
        self.include(self.mask_values.values())

    def rename(self, value: int, name: str) -> None:
        if not (name := " ".join(name.split())):
            raise BadInput("A class needs a name. Type one.")
        if any(x.name == name and x.value != value for x in self.all):
            raise BadInput(f"Another class is named {name!r}. Type another name.")
        self._own[value] = replace(self._own[value], name=name)

    def recolour(self, value: int, colour: str) -> None:
        self._own[value] = replace(self._own[value], colour=colour)

    def take(
        self, classes: Iterable[LabelClass], mask_values: Sequence[int], *, is_in_use: bool
    ) -> None:
        """Use a model's names and colours, but not for a class in use that the user has named."""
        for value in mask_values:
            number = self.class_of(value)
            self._own.setdefault(number, replace(_new_class(number), name=f"Class {value}"))
        for each in classes:
            number = self.class_of(each.value) if mask_values else each.value
            is_kept = is_in_use and _is_named(self._own.get(number), self._settings.kind)
            if 0 < number <= MAX_CLASSES and not is_kept:
                self._own[number] = replace(each, value=number)

    def renamed_in(
        self,
        classes: Iterable[LabelClass],
        mask_values: Sequence[int],
        kind: str,
        painted: set[int],
    ) -> dict[str, str]:
        """Return what a model calls each class that the user calls otherwise.

        Raise if it has a class that the user has painted or named under another number.
        """
        own = {
            n: x for n, x in self._classes_of(kind).items() if n in painted or _is_named(x, kind)
        }
        renamed = dict[str, str]()
        numbers = {each.name.casefold(): each.value for each in own.values()}
        for each in classes:
            number = self.class_of(each.value) if mask_values else each.value
            theirs, mine = replace(each, value=number), own.get(number)
            if (here := numbers.get(each.name.casefold(), number)) != number:
                raise BadInput(
                    f"The model has {each.name} as class {number}, but here it is class "
                    f"{here}, so its results would be mixed up with your labels. Add "
                    "another model under Model, and load it there."
                )
            if mine and _is_named(mine, kind) and _is_named(theirs, kind):
                renamed |= {mine.name: each.name} if mine.name != each.name else {}
        return renamed

    def for_results(self, class_values: Sequence[int] | None) -> tuple[LabelClass, ...]:
        """Return the classes with their values in results. Those of objects are only brushes."""
        own = () if self._settings.finds_objects else self.all
        return tuple(replace(x, value=class_values[x.value]) for x in own) if class_values else own

    def reset(
        self, classes: Mapping[str, Iterable[LabelClass]], mask_values: Mapping[int, int]
    ) -> None:
        self._by_kind = {kind: {x.value: x for x in own} for kind, own in classes.items()}
        self.mask_values = dict(mask_values)

    def class_of(self, value: int, *, in_masks: bool = True) -> int:
        """Return the class of a value in a label file. A large one takes the first free class.

        Any thread may call it.
        """
        if not in_masks and 0 <= value <= MAX_CLASSES:
            return value
        with self._lock:
            if value not in self.mask_values:
                wanted = [value + 1] * (0 <= value < MAX_CLASSES)
                others = range(1 + in_masks, MAX_CLASSES + 1)
                if not (
                    free := [n for n in (*wanted, *others) if n not in self.mask_values.values()]
                ):
                    raise BadInput(
                        f"The labels have more than {MAX_CLASSES} values. If they number objects, "
                        'choose Separate objects in step 2, and set "Label files are" to Full '
                        "masks."
                    )
                self.mask_values = self.mask_values | {value: free[0]}
            return self.mask_values[value]

    def classes_in(self, result: NDArray[Any]) -> NDArray[Any]:
        """Return the classes of a result that has the values of masks. Any thread."""
        values, inverse = np.unique(result, return_inverse=True)
        return np.array([self.class_of(value) for value in values.tolist()])[inverse]

    def values_in_masks(self) -> tuple[int, ...]:
        """Return the value of each class, after a 0. One that no mask has gets a new value."""
        values = {number: value for value, number in self.mask_values.items()}
        unused = (value for value in count() if value not in self.mask_values)
        return 0, *(values[n] if n in values else next(unused) for n in range(1, MAX_CLASSES + 1))

    @property
    def _own(self) -> dict[int, LabelClass]:
        return self._classes_of(self._settings.kind)

    def _classes_of(self, kind: str) -> dict[int, LabelClass]:
        if kind not in self._by_kind:
            names = enumerate(list_recipes()[kind].classes, 1)
            self._by_kind[kind] = {n: replace(_new_class(n), name=name) for n, name in names}
        return self._by_kind[kind]


def _is_named(own: LabelClass | None, kind: str) -> bool:
    """Whether a class has another name than it began with."""
    first = dict(enumerate(list_recipes()[kind].classes, 1))
    return own is not None and own.name not in (first.get(own.value), _new_class(own.value).name)


@cache
def _new_class(value: int) -> LabelClass:
    return LabelClass(value, f"Class {value}", _COLOURS[(value - 1) % len(_COLOURS)])
