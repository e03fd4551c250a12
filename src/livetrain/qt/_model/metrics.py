"""Which curves of which runs go into each metric's plot."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice
from typing import NamedTuple

from livetrain._control import (
    LEARNING_RATE,
    Curves,
    History,
    HistoryPart,
    by_metric,
    curve_colour,
    is_validation,
)
from livetrain._runs.handles import RunHandle
from livetrain.qt._model.trace import CurveSpec

RATE = "learning rate"
OWN_COLOURS = 2
"""How many of the first colours are left to the run itself: training, and validation."""
_MAX_RATES = 6
_MAX_LETTERS = 44


class NamedRun(NamedTuple):
    """A run in a comparison."""

    run: RunHandle
    name: str
    colour: str


class Metrics:
    """The metrics of a run and of those that it is compared with.

    Attributes
    ----------
    names : list of str
        Losses first, and the learning rate last.
    """

    def __init__(self) -> None:
        self.names: list[str] = []
        self._own = History()
        self._others: Sequence[NamedRun] = ()
        self._curve_names: list[str] = []
        self._groups: dict[str, list[str]] = {}
        self._abandoned: tuple[HistoryPart, ...] = ()
        self._branches: list[History] = []

    def read(self, own: History, others: Sequence[NamedRun]) -> None:
        self._own, self._others = own, others
        if own.abandoned is not self._abandoned:
            self._abandoned = own.abandoned
            self._branches = [_as_history(part) for part in self._abandoned]
        names = list(dict.fromkeys(name for history in self._histories for name in history))
        if names != self._curve_names:
            self._curve_names, self._groups = names, by_metric(names)
        has_rates = any(history.learning_rates for history in self._histories)
        self.names = list({**self._groups, **dict.fromkeys([RATE] * has_rates)})

    @property
    def last_step(self) -> int:
        return max(history.last_step for history in self._histories)

    def search(self, text: str) -> list[str]:
        """Return the metrics that match any of some terms between commas, exact matches first."""
        terms = [term for part in text.lower().split(",") if (term := part.strip())]
        if not terms:
            return self.names
        texts = {x: "\n".join([x, *self._groups.get(x, [])]).lower() for x in self.names}
        found = (name for name in self.names if any(term in texts[name] for term in terms))
        return sorted(found, key=lambda name: name.lower() not in terms)

    def specs(self, metric: str) -> list[CurveSpec]:
        """With several runs a colour stands for a run, and validation is dashed."""
        specs: list[CurveSpec] = []
        colours: dict[str, int] = {}
        for history in (self._own, *self._branches):
            for spec in self._specs_in(history, metric):
                is_dashed = bool(self._others) and is_validation(spec.name)
                index = colours.setdefault(spec.label, self._free_colour(spec, [*colours.values()]))
                colour = curve_colour(0 if is_dashed and index < OWN_COLOURS else index)
                own = replace(spec, colour=colour, is_dashed=is_dashed)
                specs.append(own if history is self._own else replace(own, role="abandoned"))
        is_named = any(spec.role == "own" for spec in specs)
        for other in self._others:
            found = list(self._specs_in(other.run.history, metric))
            for spec in found:
                is_dashed = is_validation(spec.name)
                is_plain = is_named and sum(is_validation(s.name) == is_dashed for s in found) == 1
                label = other.name + (" (val)" * is_dashed if is_plain else f": {spec.label}")
                named = replace(spec, label=label, role="other")
                specs.append(replace(named, colour=other.colour, is_dashed=is_dashed))
        return specs

    @property
    def _histories(self) -> list[History]:
        return [self._own, *self._branches, *(other.run.history for other in self._others)]

    def _free_colour(self, spec: CurveSpec, taken: list[int]) -> int:
        index, of_others = int(is_validation(spec.name)), {other.colour for other in self._others}
        while index in taken or curve_colour(index) in of_others:
            index += 1
        return index

    def _specs_in(self, history: History, metric: str) -> Iterator[CurveSpec]:
        for name in self._groups.get(metric, []):
            if name in history:
                yield _spec(history, name, name, None)
        for name in islice(history.learning_rates, _MAX_RATES if metric == RATE else 0):
            label = RATE if name == LEARNING_RATE else f"group {name.partition('/')[2]}"
            yield _spec(history.learning_rates, name, label, history.last_step)


def shortened(text: str) -> str:
    """Cut the middle out of a long name: its ends tell it from the others."""
    half = _MAX_LETTERS // 2
    return text if len(text) <= _MAX_LETTERS else f"{text[:half]}…{text[1 - half :]}"


def _spec(source: Curves, name: str, label: str, held_until: int | None) -> CurveSpec:
    return CurveSpec(source, id(source), name, label, colour="", held_until=held_until)


def _as_history(part: HistoryPart) -> History:
    history = History(None)
    history.replace_from(0, part)
    return history
