"""Named curves that one thread writes and any may read."""

import threading
from array import array
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

_MIN_POINTS_PER_CURVE = 1000

Arrays = tuple["array[int]", "array[float]"]
"""A curve's steps and values."""


@dataclass(frozen=True, kw_only=True)
class Series:
    """One curve: ``values[i]`` was logged when ``steps[i]`` steps were complete."""

    steps: tuple[int, ...]
    values: tuple[float, ...]

    def __len__(self) -> int:
        return len(self.steps)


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

    def ends_as(self, start: int, other: Arrays | None) -> bool:
        """Whether the other points begin with those from index ``start`` on."""
        length = len(self.steps) - start
        if other is None or other[0][:length] != self.steps[start:]:
            return False
        return other[1][:length].tobytes() == self.values[start:].tobytes()  # NaN is not NaN

    def _keep_every(self, stride: int, start: int, stop: int) -> None:
        self.steps[start:stop] = self.steps[start:stop:stride]
        self.values[start:stop] = self.values[start:stop:stride]
        self.thinned = start + len(range(start, stop, stride))


class Curves(Mapping[str, Series]):
    """Curves by name. Any thread may read; each read is a copy.

    Past ``max_points``, the older points of the longest curves are thinned out.

    Attributes
    ----------
    generation : int
        Rises whenever points are removed, so that a reader who follows the
        curves with `arrays` knows to start over.
    last_step : int
        How far the curves reach.
    """

    def __init__(self, max_points: int | None) -> None:
        self._lock = threading.RLock()
        self._curves: defaultdict[str, _Curve] = defaultdict(_Curve)
        self._max_points, self._points = max_points, 0
        self._changed_from: int | None = None
        self.generation = self.last_step = 0

    def __getitem__(self, name: str) -> Series:
        if name not in self:
            raise KeyError(name)
        steps, values = self.arrays(name, 0)
        return Series(steps=tuple(steps), values=tuple(values))

    def __contains__(self, name: object) -> bool:
        return name in self._curves

    def __iter__(self) -> Iterator[str]:
        with self._lock:
            return iter(list(self._curves))

    def __len__(self) -> int:
        return len(self._curves)

    def arrays(self, name: str, start: int, stop: int | None = None) -> Arrays:
        """Return a curve's points from index ``start`` on, at the cost of those alone."""
        with self._lock:
            curve = self._curves.get(name) or _Curve()
            return curve.steps[start:stop], curve.values[start:stop]

    def latest(self, name: str) -> float | None:
        """Return a curve's last value, or None if there is no such curve."""
        with self._lock:
            curve = self._curves.get(name)
            return curve.values[-1] if curve and curve.values else None

    def between(self, first_step: int, last_step: int | None = None) -> dict[str, Arrays]:
        with self._lock:
            found = {}
            for name, curve in self._curves.items():
                start = bisect_left(curve.steps, first_step)
                stop = None if last_step is None else bisect_right(curve.steps, last_step)
                if steps := curve.steps[start:stop]:
                    found[name] = steps, curve.values[start:stop]
            return found

    # For the one writer

    def append(self, step: int, values: Mapping[str, float]) -> None:
        with self._lock:
            for name, value in values.items():
                curve = self._curves[name]
                curve.steps.append(step)
                curve.values.append(value)
            self.last_step = max(self.last_step, step)
            self._note_change(step)
            self._count(len(values))

    def extend(self, curves: Mapping[str, Series]) -> None:
        self._extend({n: (array("q", s.steps), array("d", s.values)) for n, s in curves.items()})

    def splice(self, first_step: int, curves: Mapping[str, Arrays]) -> bool:
        """Replace all points from a step on. Return whether any are gone or have changed."""
        with self._lock:
            has_lost = False
            for name, curve in list(self._curves.items()):
                keep = bisect_left(curve.steps, first_step)
                if keep == len(curve.steps):
                    continue
                has_lost = has_lost or not curve.ends_as(keep, curves.get(name))
                self._points -= len(curve.steps) - keep
                del curve.steps[keep:], curve.values[keep:]
                curve.thinned = min(curve.thinned, keep)
                if not keep and name not in curves:
                    del self._curves[name]
            self.generation += has_lost
            self.last_step = max(0, min(self.last_step, first_step - 1))
            self._extend(curves)
            return has_lost

    def truncate(self, last_step: int) -> None:
        with self._lock:
            if self.splice(last_step + 1, {}):
                self._note_change(last_step)

    def take_first_change(self) -> int | None:
        """Return the step from which `append` or `truncate` has changed it since the last call."""
        with self._lock:
            step, self._changed_from = self._changed_from, None
            return step

    def _extend(self, curves: Mapping[str, Arrays]) -> None:
        with self._lock:
            for name, (steps, values) in curves.items():
                self._curves[name].steps.extend(steps)
                self._curves[name].values.extend(values)
                self.last_step = max(self.last_step, steps[-1] if steps else 0)
                self._count(len(steps))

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
