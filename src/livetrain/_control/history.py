"""The numbers that a run has logged."""

import threading
from array import array
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

MAX_POINTS = 2_000_000
"""How many points a worker keeps in memory, of all curves together."""
_MIN_POINTS_PER_CURVE = 1000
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


@dataclass
class _Curve:
    """Its first ``thinned`` points are every ``stride``-th of those that were logged."""

    steps: "array[int]" = field(default_factory=lambda: array("q"))
    values: "array[float]" = field(default_factory=lambda: array("d"))
    thinned: int = 0
    stride: int = 2

    def thin(self, length: int) -> None:
        """Leave about ``length`` points: the newest half as they are, the rest evenly spaced."""
        if len(self.steps) <= length:
            return
        recent = length // 2
        self._keep_every(self.stride, self.thinned, max(self.thinned, len(self.steps) - recent))
        while self.thinned > recent:
            self._keep_every(2, 0, self.thinned)
            self.stride *= 2

    def _keep_every(self, stride: int, start: int, stop: int) -> None:
        self.steps[start:stop] = self.steps[start:stop:stride]
        self.values[start:stop] = self.values[start:stop:stride]
        self.thinned = start + len(range(start, stop, stride))


class History(Mapping[str, Series]):
    """A run's curves by name. Any thread may read; each read is a copy. Only its worker writes.

    Past ``max_points``, the older points of the longest curves are thinned out.

    Attributes
    ----------
    generation : int
        Rises whenever points are removed, so that a reader who follows the
        history with `tail` knows to start over.
    marks : tuple of Mark
    """

    def __init__(self, max_points: int | None = MAX_POINTS) -> None:
        self._lock = threading.Lock()
        self._curves: defaultdict[str, _Curve] = defaultdict(_Curve)
        self._max_points, self._points = max_points, 0
        self._changed_from: int | None = None
        self.marks: tuple[Mark, ...] = ()
        self.generation = 0

    def __getitem__(self, name: str) -> Series:
        if name not in self:
            raise KeyError(name)
        return self.tail(name, 0)

    def __contains__(self, name: object) -> bool:
        return name in self._curves

    def __iter__(self) -> Iterator[str]:
        with self._lock:
            return iter(list(self._curves))

    def __len__(self) -> int:
        return len(self._curves)

    def tail(self, name: str, start: int, stop: int | None = None) -> Series:
        """Return a curve's points from index ``start`` on, at the cost of those alone."""
        steps, values = self.arrays(name, start, stop)
        return Series(steps=tuple(steps), values=tuple(values))

    def arrays(
        self, name: str, start: int, stop: int | None = None
    ) -> "tuple[array[int], array[float]]":
        with self._lock:
            curve = self._curves.get(name) or _Curve()
            return curve.steps[start:stop], curve.values[start:stop]

    def mark(self, step: int, kind: str, text: str = "") -> None:
        with self._lock:
            if (mark := Mark(step, kind, text)) not in self.marks[-1:]:
                self.marks = (*self.marks[1 - _MAX_MARKS :], mark)

    def append(self, step: int, values: Mapping[str, float]) -> None:
        with self._lock:
            for name, value in values.items():
                curve = self._curves[name]
                curve.steps.append(step)
                curve.values.append(value)
            self._note_change(step)
            self._count(len(values))

    def extend(self, curves: Mapping[str, Series]) -> None:
        with self._lock:
            for name, series in curves.items():
                self._curves[name].steps.extend(series.steps)
                self._curves[name].values.extend(series.values)
                self._count(len(series))

    def since(self, first_step: int) -> dict[str, Series]:
        with self._lock:
            starts = ((n, c, bisect_left(c.steps, first_step)) for n, c in self._curves.items())
            tails = [(name, c.steps[start:], c.values[start:]) for name, c, start in starts]
        return {n: Series(steps=tuple(xs), values=tuple(ys)) for n, xs, ys in tails if xs}

    def truncate(self, last_step: int) -> None:
        with self._lock:
            if self.marks and self.marks[-1].step > last_step:
                self.marks = tuple(mark for mark in self.marks if mark.step <= last_step)
            for name, curve in list(self._curves.items()):
                keep = bisect_right(curve.steps, last_step)
                if keep == len(curve.steps):
                    continue
                self._note_change(last_step)
                self.generation += 1
                self._points -= len(curve.steps) - keep
                del curve.steps[keep:], curve.values[keep:]
                curve.thinned = min(curve.thinned, keep)
                if not keep:
                    del self._curves[name]

    def take_first_change(self) -> int | None:
        """Return the step from which `append` or `truncate` has changed it since the last call."""
        with self._lock:
            step, self._changed_from = self._changed_from, None
            return step

    def _note_change(self, step: int) -> None:
        self._changed_from = step if self._changed_from is None else min(step, self._changed_from)

    def _count(self, added: int) -> None:
        self._points += added
        if self._max_points is None or self._points <= self._max_points:
            return
        length = max(self._max_points // len(self._curves) // 2, _MIN_POINTS_PER_CURVE)
        if self._points >= 2 * length * len(self._curves):
            for curve in self._curves.values():
                curve.thin(length)
            self._points = sum(len(curve.steps) for curve in self._curves.values())
            self.generation += 1
