"""The numbers that a run has logged."""

import threading
from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

_MAX_MARKS = 500


@dataclass(frozen=True, kw_only=True)
class Series:
    """One curve: ``values[i]`` was logged when ``steps[i]`` steps were complete."""

    steps: tuple[int, ...]
    values: tuple[float, ...]

    def __len__(self) -> int:
        return len(self.steps)


class Mark(NamedTuple):
    """Something that the user did at a step, for a panel to show. It is not saved."""

    step: int
    kind: str
    text: str = ""


class History(Mapping[str, Series]):
    """A run's curves by name. Any thread may read; each read is a copy. Only its worker writes.

    Attributes
    ----------
    generation : int
        Rises whenever points are removed, so that a reader who follows the
        history with `tail` knows to start over.
    marks : tuple of Mark
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._columns: dict[str, tuple[array[int], array[float]]] = {}
        self.marks: tuple[Mark, ...] = ()
        self.generation = 0

    def __getitem__(self, name: str) -> Series:
        if name not in self:
            raise KeyError(name)
        return self.tail(name, 0)

    def __contains__(self, name: object) -> bool:
        return name in self._columns

    def __iter__(self) -> Iterator[str]:
        with self._lock:
            return iter(list(self._columns))

    def __len__(self) -> int:
        return len(self._columns)

    def tail(self, name: str, start: int, stop: int | None = None) -> Series:
        """Return a curve's points from index ``start`` on, at the cost of those alone."""
        steps, values = self.arrays(name, start, stop)
        return Series(steps=tuple(steps), values=tuple(values))

    def arrays(
        self, name: str, start: int, stop: int | None = None
    ) -> "tuple[array[int], array[float]]":
        with self._lock:
            steps, values = self._columns.get(name, (array("q"), array("d")))
            return steps[start:stop], values[start:stop]

    def mark(self, step: int, kind: str, text: str = "") -> None:
        with self._lock:
            if (mark := Mark(step, kind, text)) not in self.marks[-1:]:
                self.marks = (*self.marks[1 - _MAX_MARKS :], mark)

    def append(self, step: int, values: Mapping[str, float]) -> None:
        with self._lock:
            for name, value in values.items():
                steps, numbers = self._column(name)
                steps.append(step)
                numbers.append(value)

    def extend(self, curves: Mapping[str, Series]) -> None:
        with self._lock:
            for name, series in curves.items():
                steps, numbers = self._column(name)
                steps.extend(series.steps)
                numbers.extend(series.values)

    def _column(self, name: str) -> "tuple[array[int], array[float]]":
        if name not in self._columns:
            self._columns[name] = array("q"), array("d")
        return self._columns[name]

    def between(self, first_step: int, last_step: int) -> dict[str, Series]:
        with self._lock:
            spans = {
                name: (bisect_left(steps, first_step), bisect_right(steps, last_step))
                for name, (steps, _) in self._columns.items()
            }
        return {name: self.tail(name, a, b) for name, (a, b) in spans.items() if a < b}

    def truncate(self, last_step: int) -> None:
        with self._lock:
            if self.marks and self.marks[-1].step > last_step:
                self.marks = tuple(mark for mark in self.marks if mark.step <= last_step)
            for name, (steps, values) in list(self._columns.items()):
                keep = bisect_right(steps, last_step)
                self.generation += keep < len(steps)
                del steps[keep:], values[keep:]
                if not keep:
                    del self._columns[name]
