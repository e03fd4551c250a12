"""When to take a snapshot or a checkpoint inside a long epoch."""

import math

from livetrain._engine.strategy import Copy

_SHARE = 0.018  # of the training time: with a margin for cold caches, at most 2%


class CopySchedule:
    """A copy is due when the last is old enough, unless copies would then take too much time.

    A checkpoint includes a snapshot. All times are seconds of training, without the pauses.
    """

    def __init__(self, snapshot_every: float | None, checkpoint_every: float | None) -> None:
        periods: dict[Copy, float | None] = {
            "checkpoint": checkpoint_every,
            "snapshot": snapshot_every,
        }
        self._every = {
            copy: math.inf if every is None else every for copy, every in periods.items()
        }
        self._last = dict.fromkeys(periods, 0.0)
        self._cost = dict.fromkeys(periods, 0.0)
        self._now = self._spent = 0.0

    def expect_cost(self, seconds: float) -> None:
        self._cost = dict.fromkeys(self._cost, seconds)

    def advance(self, seconds: float) -> Copy | None:
        """Count a step's time, and return the copy that is due."""
        self._now += seconds
        for copy, every in self._every.items():
            if self._now - self._last[copy] >= every:  # snapshots must not starve a checkpoint
                return copy if self._spent + self._cost[copy] <= self._now * _SHARE else None
        return None

    def taken(self, copy: Copy, cost: float | None = None) -> None:
        """Note a copy. One at the end of an epoch has no ``cost``, because it is not extra."""
        self._last["snapshot"] = self._last[copy] = self._now
        if cost is not None:
            self._cost[copy] = cost
            self._spent += cost
