"""Correcting the network's totals by its errors in the squares. docs/accuracy.md has the method."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import stdtrit

from livetrain._accuracy.comparing import Agreement, Amounts, Compared, Figures
from livetrain._accuracy.sampling import pool_of

MIN_SQUARES = 8
_TAIL = 2  # a few squares show only a part of the skew that there is
_UNSEEN = 0.4
"""A few squares may all miss a rare, large error. So the spread counts one of this share too."""


class Interval(NamedTuple):
    """The 95% interval for a true value."""

    low: float
    estimate: float
    high: float


class Quantity(NamedTuple):
    """``name`` is "count", a size such as "mean area in µm²", or the value of a class."""

    name: str | int
    found: float
    true: Interval | None


class Accuracy(NamedTuple):
    """Of some ``images`` together.

    Attributes
    ----------
    squares : int
        The confirmed ones that the network has not learnt from. ``agreement`` is of those.
    counted : int
        Those of them that were drawn from just these images, and so give the intervals.
    is_exact : bool
        Whether the user has checked everything.
    """

    images: int
    squares: int
    counted: int
    agreement: Agreement
    quantities: list[Quantity]
    is_exact: bool


def estimate(images: Sequence[Figures], *, as_objects: bool) -> Accuracy:
    errors = _Errors(images)
    found, held = _total(x.found for x in images), [x for x in errors.known if x.square.is_held_out]
    is_exact = bool(images) and not any(image.unknown for image in images)
    if as_objects:
        quantities = _of_objects(errors, found, {image.size for image in images})
    else:
        quantities = _of_classes(errors, found)
    if is_exact:
        quantities = [x._replace(true=Interval(*[x.found] * 3)) for x in quantities]
    agreement = _total(each.agreement for each in held)
    return Accuracy(len(images), len(held), errors.draws, agreement, quantities, is_exact)


class _Errors:
    """Each draw is one unbiased guess at the network's whole error (Des Raj, 1956).

    It is the error in the earlier squares, plus that in this one divided by its chance.
    """

    def __init__(self, images: Sequence[Figures]) -> None:
        self.predicted = _total(image.predicted for image in images)
        self.known = sorted((x for y in images for x in y.squares), key=lambda x: x.square.number)
        squares = [each.square for each in self.known]
        numbers, accepted = [n for x in images for n in x.numbers], sum(x.accepted for x in images)
        pool = pool_of([x.digest for x in images], numbers, accepted)
        open_pixels = sum(image.open_pixels for image in images)
        is_fair = (x.pool == pool and x.open_pixels >= open_pixels for x in squares)
        self._counts = np.array(
            [a and x.is_held_out for a, x in zip(is_fair, squares, strict=True)], bool
        )
        self._chances = np.array([square.chance for square in squares])
        self.draws = int(self._counts.sum())

    def guesses(self, error_in: Callable[[Compared], float]) -> NDArray[np.float64]:
        errors = np.array([error_in(each) for each in self.known])
        return (errors.cumsum() - errors + errors / self._chances)[self._counts]

    def totals(self, name: str | int) -> NDArray[np.float64]:
        errors = self.guesses(lambda x: x.true.get(name, 0) - x.predicted.get(name, 0))
        return self.predicted[name] + errors

    def interval(self, guesses: NDArray[np.float64], scale: float) -> Interval:
        """Student's, made longer on the side of a long tail (Johnson, 1978)."""
        count, mean, spread = len(guesses), float(guesses.mean()), float(guesses.std(ddof=1))
        unseen = _UNSEEN * scale * np.prod(1 - self._chances[self._counts])
        error, t = math.sqrt((spread**2 + unseen**2 / count) / count), stdtrit(count - 1, 0.975)
        skew = ((guesses - mean) ** 3).mean() / spread**3 if spread > 1e-9 * scale else 0
        shift = _TAIL * skew * (2 * t**2 + 1) / 6 / math.sqrt(count)
        below, above = float(error * (t + max(0, -shift))), float(error * (t + max(0, shift)))
        return Interval(mean - below, mean, mean + above)

    def seen(self, name: str | int) -> float:
        return sum(each.true.get(name, 0) for each in self.known)


def _of_objects(errors: _Errors, found: Amounts, sizes: set[str]) -> list[Quantity]:
    count = size = None
    if errors.draws >= MIN_SQUARES:
        counts, totals = errors.totals("count"), errors.totals("size")
        scale = max(counts.mean(), errors.predicted["count"], 1)
        count = _within(errors.interval(counts, scale), errors.seen("count"), math.inf)
        if count.low > 0 and (mean := max(0, totals.mean()) / count.estimate):
            # The error of a ratio, with the lowest count that is likely.
            scale = max(totals.mean(), errors.predicted["size"])
            off = errors.interval(totals - mean * counts, scale)
            low, high = ((x - off.estimate) / count.low for x in (off.low, off.high))
            size = _within(Interval(mean + low, mean, mean + high), 0, math.inf)
    quantities = [Quantity("count", found["count"], count)]
    if len(sizes) == 1 and found["count"]:  # sizes in several units have no mean
        quantities.append(Quantity(f"mean {min(sizes)}", found["size"] / found["count"], size))
    return quantities


def _of_classes(errors: _Errors, found: Amounts) -> list[Quantity]:
    pixels, quantities = sum(found.values()), []
    wrong = errors.guesses(lambda x: sum(n for (a, b), n in x.agreement.items() if a != b))
    for value in sorted(found.keys() | errors.predicted.keys()):
        share = None
        if errors.draws >= MIN_SQUARES:
            totals = errors.totals(value)
            own = (min(x, pixels - x) for x in (totals.mean(), errors.predicted[value]))
            # Any class may hide among the pixels that are wrong, and have the worst draw's error.
            scale = max(*own, wrong.mean(), (wrong.max() - wrong.mean()) / _UNSEEN)
            interval = errors.interval(totals / pixels, scale / pixels)
            share = _within(interval, errors.seen(value) / pixels, 1)
        quantities.append(Quantity(value, found[value] / pixels, share))
    return quantities


def _within(interval: Interval, least: float, most: float) -> Interval:
    return Interval(*(float(min(max(each, least), most)) for each in interval))


def _total(parts: Iterable[Any]) -> Any:
    total = Counter[Any]()
    for part in parts:
        total.update(part)
    return total
