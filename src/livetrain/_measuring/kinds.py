"""Kinds of objects, such as dividing or not, learnt from a few that the user has marked."""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from livetrain._control import BadInput
from livetrain._io.channels import name_key

Features = Mapping[str, NDArray[Any]]

OF_A_CHANNEL = re.compile(r"((?:ring_)?[a-z]+_intensity_|ratio_to_ring_)(\d+)")
NO_MEASURE = re.compile(r"label|frame|time|slice|series|(parent_)?track|centroid_.|[n-r]")
"""The columns that say which object a row is, or where."""
_NO_FEATURE = re.compile(r"background_.*|touches_edge|edited|pixels|kind_certainty")
_TREES = 64


@dataclass(frozen=True)
class Mark:
    """An object whose kind the user has given: its image's digest, a pixel of it, and its row.

    ``ring`` is the width that the row was measured with, and ``unit`` that of its lengths.
    """

    kind: str
    image: str
    point: tuple[int, ...]
    features: tuple[tuple[str, float], ...] = ()
    ring: float = 0.0
    unit: str = ""

    def of_row(self, columns: Features, row: int, ring: float) -> "Mark":
        values = ((name, float(column[row])) for name, column in features_of(columns).items())
        features = tuple(each for each in values if math.isfinite(each[1]))
        return replace(self, features=features, ring=ring, unit=columns["unit"][row])


@dataclass(frozen=True)
class Kinds:
    """The marks are all that is stored, and the forest is grown from them anew."""

    names: tuple[str, ...] = ("positive", "negative")
    marks: tuple[Mark, ...] = ()

    @property
    def ring(self) -> float:
        return max((mark.ring for mark in self.marks), default=0.0)

    @property
    def is_learnt(self) -> bool:
        return len({mark.kind for mark in self.marks if mark.features}) > 1

    def fits(self, unit: str) -> bool:
        """Whether sizes in this unit can be compared with those of the marks."""
        return any(mark.unit in (unit, "") for mark in self.marks if mark.features)

    def with_moved_channels(self, moves: Mapping[int, int]) -> "Kinds":
        """Give the channels that have no name new indices. Drop those that are not in ``moves``."""

        def moved(name: str) -> str | None:
            if not (found := OF_A_CHANNEL.fullmatch(name)) or len(found[2]) > 2:  # a wavelength
                return name
            index = moves.get(int(found[2]) - 1)
            return None if index is None else f"{found[1]}{index + 1}"

        def features(mark: Mark) -> tuple[tuple[str, float], ...]:
            return tuple((new, value) for name, value in mark.features if (new := moved(name)))

        return replace(self, marks=tuple(replace(x, features=features(x)) for x in self.marks))

    def check_ring(self, ring: float) -> None:
        """A row says something else with another width."""
        if others := {mark.ring for mark in self.marks} - {0, ring}:
            raise BadInput(
                f"The kinds were learnt with a ring of {max(others):g}, and not {ring:g}. Use that "
                "ring, or mark the kinds again. The dock measures the marks on its own images "
                "anew, which takes a moment."
            )

    def judge(self, features: Features) -> tuple[NDArray[Any], NDArray[np.float64]]:
        """Return each row's kind, and the share of the trees that say so. Blocks."""
        forest, names = _grown(self.marks)
        if missing := [name for name in names if name not in features]:
            raise BadInput(
                f"The kinds were learnt from {missing[0]}, which is not measured here. Use the "
                "same channels, ring and other models as then, or mark the kinds again."
            )
        if not len(table := np.column_stack([features[name] for name in names])):
            return np.zeros(0, object), np.zeros(0)
        votes = forest.predict_proba(np.arcsinh(table))
        return forest.classes_.astype(object)[votes.argmax(1)], votes.max(1)

    def overrule(
        self, image: str, rows_at: Callable[[Any], Any], kinds: NDArray[Any], sure: NDArray[Any]
    ) -> None:
        """Give each marked object of an image its mark's kind, in what `judge` has returned."""
        for mark in self.marks:
            if mark.image == image and (rows := rows_at(mark.point)) is not None:
                kinds[rows], sure[rows] = mark.kind, 1


def by_stain(columns: Features, stains: Sequence[str]) -> dict[str, NDArray[Any]]:
    """Have the columns of each named channel go by its name."""

    def renamed(name: str) -> str:
        found = OF_A_CHANNEL.fullmatch(name) if stains else None
        return found[1] + (name_key(stains[int(found[2]) - 1]) or found[2]) if found else name

    return {renamed(name): column for name, column in columns.items()}


def features_of(columns: Features) -> Features:
    """Return the columns that may tell kinds apart."""
    numbers = {name: column for name, column in columns.items() if column.dtype != object}
    return {
        x: numbers[x] for x in numbers if not (NO_MEASURE.fullmatch(x) or _NO_FEATURE.fullmatch(x))
    }


@lru_cache(2)
def _grown(marks: tuple[Mark, ...]) -> tuple[Any, list[str]]:
    """Its trees cut at random places, so with few marks the border lies midway between them."""
    from sklearn.ensemble import ExtraTreesClassifier  # slow to import

    rows = [dict(mark.features) for mark in marks if mark.features]
    names = [name for name in rows[0] if all(name in row for row in rows)]
    forest = ExtraTreesClassifier(_TREES, max_features=0.5, random_state=0)
    table = np.arcsinh([[row[name] for name in names] for row in rows])
    return forest.fit(table, [mark.kind for mark in marks if mark.features]), names
