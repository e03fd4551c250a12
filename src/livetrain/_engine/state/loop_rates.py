"""Scaling the learning rates that a loop writes into its optimizer, after one was set by hand.

A loop may write a rate of its own making, as ``lr = schedule(step)`` does. That one is scaled. Or
it may change the rate that it finds, as ``lr *= 0.9`` does. To scale that too would count the
change by hand again at each write. Only the numbers tell the two apart: the first kind goes on from
the loop's own last rate, and the second from the one that was left in the optimizer.
"""

import math
from dataclasses import dataclass

_DROP = 0.75
_SURE = 3  # writes
_ANY_TIME = 2**62  # steps


@dataclass
class LoopRate:
    """What is known of one parameter group.

    Attributes
    ----------
    own : float
        The rate as it would be if none had been set by hand.
    left : float
        The rate that was left in the optimizer.
    factor : float
        What turns the first into the second.
    trend : float or None
        By what factor the rate last changed before it was set by hand.
    is_used : bool
        Whether a step has been taken at the rate that was set.
    age, period : int
        The steps since the last write. And those before that one, if it was of the first kind.
    is_in_doubt : bool
        Whether the last write came when one of the first kind was due, but looked like the second.
    pace : float
        By what factor the last write of the first kind has lowered the rate, if smoothly.
    own_writes : int
        How many writes have looked like the first kind.
    """

    own: float
    left: float
    factor: float = 1.0
    trend: float | None = None
    is_used: bool = True
    age: int = 0
    period: int = 0
    is_in_doubt: bool = False
    pace: float = 1.0
    own_writes: int = 0

    def observe(self, rate: float) -> None:
        """Learn the loop's ways, while no rate has been set by hand."""
        if rate is not self.left and self.left:
            if rate == self.left:  # only a rate of its own making is written with no change
                self.period = _ANY_TIME
            else:
                self.trend = float(rate / self.left)
        self.own = self.left = rate

    def answer(self, written: float, limit: float) -> float:
        """Return the rate to use in place of one that the loop has written."""
        is_own, was_in_doubt = self._looks_own(written), self.is_in_doubt
        if is_own:
            change = written / self.own if written and self.own else 1.0
            self.pace = change if _DROP * self.pace < change < 1 else 1.0
            self.own_writes += 1
        self.is_in_doubt = not (is_own or was_in_doubt) and self.age <= self.period > 0
        if is_own or self.is_in_doubt:  # a sudden drop may well end near the rate that was left
            self.own, self.period = written, max(self.age, 1)
            scaled = written * self.factor if self.factor < math.inf else limit
        else:
            mistake = self.factor if was_in_doubt else 1.0  # but not twice in a row
            scaled, self.period = written / mistake, 0
            self.own = scaled if scaled > limit else self.own * scaled / self.left
        # The next step has just the rate that was set, unless the loop's own has dropped below it.
        may_fall = self.is_used or (self.factor < 1 and 0 < self.own < _DROP * limit)
        rate, self.age = min(scaled, limit) if may_fall else limit, 0
        if self.own:
            self.factor = rate / self.own
        return rate

    def _looks_own(self, written: float) -> bool:
        if min(written, self.own, self.left) <= 0:
            return True
        changes = written / self.own, written / self.left
        fits = [bool(self.trend) and math.isclose(each, self.trend or 0) for each in changes]
        if any(fits):
            return not fits[1]
        # A smooth decay goes on at about its pace, however steep that has become.
        pace = self.pace if self.age <= self.period and self.own_writes >= _SURE else 1
        if changes[0] < _DROP * pace and changes[1] < 1 and self.age > 1:
            return False  # a rare drop, by either account
        return abs(math.log(changes[0] / pace)) < abs(math.log(changes[1] / pace))
