"""A curve's points, thinned to what a screen can show."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

Line = tuple[NDArray[np.float64], NDArray[np.float64]]

_BUCKETS = 300
_WIDEST = 0.05  # of the points in view, to each side, at full smoothing


class Drawing(NamedTuple):
    """The line to draw, and the extremes behind it if it has been averaged."""

    line: Line
    spread: Line | None


class Points:
    """Steps and values, in arrays that grow by doubling."""

    def __init__(self) -> None:
        self._length = 0
        self._points = np.empty((2, 1024))

    def __len__(self) -> int:
        return self._length

    def extend(self, steps: ArrayLike, values: ArrayLike) -> None:
        start, end = self._length, self._length + np.size(steps)
        if end > self._points.shape[1]:
            self._points, old = np.empty((2, 2 * end)), self._points
            self._points[:, :start] = old[:, :start]
        self._points[0, start:end], self._points[1, start:end] = steps, values
        self._length = end

    def near(self, step: float) -> tuple[int, float]:
        """Return the point that is nearest to a step."""
        steps, values = self._points[:, : self._length]
        after = int(np.searchsorted(steps, step))
        beside = max(after - 1, 0), min(after, self._length - 1)
        index = min(beside, key=lambda index: abs(steps[index] - step))
        return int(steps[index]), float(values[index])

    def before(self, step: float) -> float:
        """Return the value of the last point up to a step, or else of the first."""
        steps, values = self._points[:, : self._length]
        return float(values[max(0, int(np.searchsorted(steps, step, "right")) - 1)])

    def stairs(self, first: float, last: float, until: int) -> Line:
        """Like `drawing`, for values that hold until the next point, and the last ``until``."""
        if not self._length:
            return np.empty(0), np.empty(0)
        steps, values = self.drawing(first, last, 0).line
        final_step, final_value = self._points[:, self._length - 1]
        if last >= final_step:
            steps, values = (
                np.append(steps, [final_step, max(final_step, until)]),
                np.append(values, [final_value] * 2),
            )
        return steps.repeat(2)[1:], values.repeat(2)[:-1]

    def drawing(self, first: float, last: float, smoothing: float) -> Drawing:
        """Reduce the points between two steps to a few hundred. ``smoothing`` is from 0 to 1."""
        steps, values = self._points[:, : self._length]
        start, stop = np.searchsorted(steps, [first, last])
        window = slice(max(0, start - 1), stop + 1)
        steps, values = steps[window], values[window]
        count = min(len(steps), _BUCKETS)
        reach = int(smoothing**2 * _WIDEST * count)
        if len(steps) <= 4 * _BUCKETS and not reach:
            return Drawing((steps, values), None)
        edges = np.linspace(0, len(steps), count + 1).astype(int)
        starts, middles = edges[:-1], (steps[edges[:-1]] + steps[edges[1:] - 1]) / 2
        extremes = [pick.reduceat(values, starts) for pick in (np.fmin, np.fmax)]
        spread = middles.repeat(2), np.stack(extremes, axis=1).ravel()
        if not smoothing:
            return Drawing(spread, None)
        with np.errstate(invalid="ignore", over="ignore"):
            is_finite, weights = np.isfinite(values), np.bartlett(2 * reach + 3)[1:-1]
            sums = np.add.reduceat(np.where(is_finite, values, 0), starts)
            sizes = np.add.reduceat(is_finite, starts, dtype=int)
            total, weight = (np.convolve(x, weights, "same") for x in (sums, sizes))
            return Drawing((middles, np.where(sizes > 0, total / weight, np.nan)), spread)
