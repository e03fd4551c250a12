"""One curve of a plot: its points, and the line to draw through them."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from livetrain._control import Curves
from livetrain.qt._model.points import Line, Points

_POINTS_PER_READ = 500_000  # catching up with a long run must not hold the GUI thread
_HUGE = 1e30  # Qt cannot place a larger value
_NOTHING: Line = np.empty(0), np.empty(0)


@dataclass(frozen=True)
class CurveSpec:
    """What to draw. ``label`` is its entry in the legend, which an abandoned curve shares."""

    source: Curves = field(compare=False)
    source_id: int
    name: str
    label: str
    colour: str
    role: Literal["own", "other", "abandoned"] = "own"
    is_dashed: bool = False
    held_until: int | None = field(default=None, compare=False)
    """For a learning rate: each value holds until the next, and the last until this step."""


@dataclass(frozen=True)
class Look:
    """How all plots draw: between which steps, how smooth, and on what scale."""

    first: float
    last: float
    smoothing: float
    is_log: bool


class Trace:
    """A copy of a curve's points.

    Attributes
    ----------
    line, spread : Line
        What to draw, on the plot's scale: the line, and behind it the values before smoothing.
    """

    def __init__(self, spec: CurveSpec) -> None:
        self.spec, self.points = spec, Points()
        self.line = self.spread = _NOTHING
        self._generation = spec.source.generation
        self._computed_for: object = None

    def read(self) -> bool:
        """Copy the new points, and return whether more are waiting."""
        source = self.spec.source
        if (generation := source.generation) != self._generation:
            self._generation, self.points = generation, Points()
        start = len(self.points)
        steps, values = source.arrays(self.spec.name, start, start + _POINTS_PER_READ)
        self.points.extend(steps, values)
        return len(steps) == _POINTS_PER_READ

    def value_at(self, step: float) -> tuple[int, float]:
        """Return the nearest point. For a held curve, the value that holds at that step."""
        if self.spec.held_until is None:
            return self.points.near(step)
        return round(min(max(step, 0), self.spec.held_until)), self.points.before(step)

    def compute(self, look: Look) -> bool:
        """Bring `line` and `spread` up to date, and return whether they have changed."""
        spec, spread = self.spec, None
        state = look, len(self.points), self._generation, spec.held_until
        if state == self._computed_for:
            return False
        self._computed_for = state
        if spec.held_until is None:
            line, spread = self.points.drawing(look.first, look.last, look.smoothing)
        else:
            line = self.points.stairs(look.first, look.last, spec.held_until)
        self.line = _scaled(line, look)
        self.spread = _scaled(spread, look) if spread and spec.role == "own" else _NOTHING
        return True


def value_range(traces: Sequence[Trace], look: Look) -> tuple[float, float]:
    """Fit the lines. An abandoned one, which may have blown up, can only triple the range."""
    kept = _finite_values([trace for trace in traces if trace.spec.role != "abandoned"])
    every = _finite_values(traces)
    every = every if every.size else np.array([0.0, 1.0])
    kept = kept if kept.size else every
    low, high = kept.min(), kept.max()
    if not look.is_log and any(trace.spec.held_until is not None for trace in traces):
        low = min(low, 0.0)  # a learning rate is read against zero
    reach = (high - low) or abs(high) or 1.0
    low, high = np.clip(every.min(), low - reach, low), min(every.max(), high + reach)
    margin = 0.08 * (high - low) if high - low > 1e-9 * abs(high) else 0.5 * (abs(high) or 1.0)
    return float(low - margin), float(high + margin)


def _finite_values(traces: Sequence[Trace]) -> NDArray[np.float64]:
    values = np.concatenate([np.empty(0), *(trace.line[1] for trace in traces)])
    return values[np.isfinite(values)]


def _scaled(line: Line, look: Look) -> Line:
    steps, values = line
    values = np.where(np.isfinite(values), values, np.nan)
    if look.is_log:
        return steps, np.log10(np.where(values > 0, values, np.nan))
    return steps, values.clip(-_HUGE, _HUGE)
