"""Which checkpoint is the best."""

from collections.abc import Iterable
from typing import NamedTuple, TypeVar

T = TypeVar("T")


class Score(NamedTuple):
    """An epoch's rating. The lowest ``value`` is the best among those with the same ``rule``."""

    rule: str
    value: float


def best_of(scored: Iterable[tuple[T, Score | None]]) -> T | None:
    """Return the best item by the rule of the last; among equals, the last."""
    rated = [(item, score) for item, score in scored if score is not None]
    comparable = [pair for pair in reversed(rated) if pair[1].rule == rated[-1][1].rule]
    return min(comparable, key=lambda pair: pair[1].value)[0] if comparable else None
