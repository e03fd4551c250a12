"""Checks of a model's inputs: ``input-scale``, ``input-drift`` and ``data-leak``."""

import linecache
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import pairwise

import numpy as np

from livetrain._control import Finding, Severity
from livetrain._integrity.data.batches import Batch, Numbers, Source
from livetrain._integrity.data.trained import TrainedSamples
from livetrain._integrity.sites import CallStack, at, calls_here, sites

_MAX_FINGERPRINTS, _MAX_EVALUATIONS = 100_000, 8
_ENOUGH = 32  # samples
_OTHER_SCALE, _DRIFT, _FLAT = 3.0, 1.5, 5e-3
_HELD_OUT = re.compile(r"(?i)(?<![a-z])(val|valid\w*|test\w*|dev|held_?out)(?![a-z])")
_LINES_ABOVE = 4


@dataclass
class _Spread:
    samples: int = 0
    count: int = 0
    total: float = 0.0
    squares: float = 0.0
    low: float = math.inf
    high: float = -math.inf

    def add(self, features: Numbers) -> None:
        if math.isfinite(total := float(features.sum())):
            self.samples, self.count = self.samples + len(features), self.count + features.size
            self.total, self.squares = self.total + total, self.squares + float((features**2).sum())
            self.low, self.high = min(self.low, features.min()), max(self.high, features.max())

    @property
    def mean(self) -> float:
        return self.total / self.count

    @property
    def std(self) -> float:
        return math.sqrt(max(0, self.squares / self.count - self.mean**2))

    def differs_from(self, other: "_Spread", factor: float, shift: float) -> bool:
        low, high = sorted((self.std, other.std))
        return high > factor * low > 0 or abs(self.mean - other.mean) > shift * high > 0

    def __str__(self) -> str:
        return f"a mean of {self.mean:.3g} and a standard deviation of {self.std:.3g}"


@dataclass
class _Evaluation:
    line: CallStack
    has_own_loader: bool
    has_loader: bool
    spread: _Spread = field(default_factory=_Spread)
    fingerprints: set[float] = field(default_factory=set)
    leaked: set[float] = field(default_factory=set)

    @property
    def is_named_held_out(self) -> bool:
        innermost = list(dict.fromkeys(self.line))[:2]
        lines = (
            (path, n) for path, last in innermost for n in range(last - _LINES_ABOVE, last + 1)
        )
        return any(_HELD_OUT.search(linecache.getline(*each)) for each in lines)


class InputChecks:
    """Each set that is evaluated is known by its data set, or else by its call."""

    def __init__(self) -> None:
        self._all, self._passes = _Spread(), list[_Spread]()
        self.trained, self._evaluations = TrainedSamples(), dict[object, _Evaluation]()
        self._keys = set[int]()
        self._line: CallStack = ()
        self._source: Source | None = None
        self._settings, self._is_steered = list[object](), False
        self._last_number = self._batches = self._alike = self._twins = 0
        self._is_float = False

    def add(self, batch: Batch) -> None:
        self._line, self._is_float = batch.line or self._line, batch.inputs.is_floating_point()
        self._all.add(features := batch.features)
        self._batches, distinct = self._batches + 1, set(batch.fingerprints)
        self._twins += len(batch) - len(set(batch.keys))
        has_targets = batch.targets is not None and bool(np.ptp(batch.targets, axis=0).any())
        self._alike += len(batch) > 3 and has_targets and len(distinct) == 1
        if len(self._keys) < _MAX_FINGERPRINTS:
            self.trained |= distinct
            self._keys.update(batch.keys)
        if fetch := batch.fetch:
            if fetch.source is not self._source:
                self._source, self._passes = fetch.source, []
            if not self._passes or fetch.number <= self._last_number:
                self._passes = [*self._passes[-3:], _Spread()]
                before, self._settings = self._settings, _settings_of(fetch.source)
                self._is_steered = before != self._settings  # as in a curriculum
            self._last_number = fetch.number
            self._passes[-1].add(features)

    def add_evaluation(self, batch: Batch) -> None:
        fetch = batch.fetch
        if fetch and batch.indices:
            key: object = fetch.source, calls_here()
        else:  # one line may take all the training data, and then the rest
            key = self.trained.are_all_in(batch.inputs), calls_here()
        if key not in self._evaluations and len(self._evaluations) < _MAX_EVALUATIONS:
            source = fetch.source if fetch else None
            is_own = source is not None and source is not self._source
            self._evaluations[key] = _Evaluation(batch.line, is_own, source is not None)
        if (own := self._evaluations.get(key)) and len(own.fingerprints) < _MAX_FINGERPRINTS / 8:
            own.spread.add(batch.features)
            own.fingerprints.update(keys := batch.keys if batch.more else batch.fingerprints)
            # A model may be given its labels only in training.
            own.leaked.update((self._keys if batch.more else self.trained).intersection(keys))

    def judge(self, *, has_evaluated_all: bool) -> Iterator[Finding | None]:
        if self._all.samples < _ENOUGH:
            return
        sets = [x for x in self._evaluations.values() if len(x.fingerprints) >= _ENOUGH / 2]
        if self._alike == self._batches >= 4:
            yield _all_alike(self._line)
        if self._is_float:
            yield from (self._drift(), self._flatness())
        if sets and has_evaluated_all:
            yield from (self._other_scale(sets), self._leak(sets))

    def _flatness(self) -> Finding | None:
        if not 0 < self._all.std < _FLAT:
            return None
        return Finding(
            code="input-scale",
            severity=Severity.INFO,
            message=f"The inputs{at(self._line)} hardly vary: they have {self._all}.",
            hint="Scale them to a standard deviation near 1. Images may be divided by 255 twice.",
            sites=sites(forward=self._line),
        )

    def _drift(self) -> Finding | None:
        passes = [each for each in self._passes if each.samples >= _ENOUGH][-3:]
        if len(passes) < 3 or not all(a.differs_from(b, _DRIFT, 0.4) for a, b in pairwise(passes)):
            return None
        trends = ([getattr(each, name) for each in passes] for name in ("std", "mean"))
        if not any(sorted(trend) in (trend, trend[::-1]) for trend in trends):
            return None
        return Finding(
            code="input-drift",
            severity=Severity.INFO if self._is_steered else Severity.WARNING,
            message=f"The inputs{at(self._line)} drift from epoch to epoch: they had {passes[0]}, "
            f"and two epochs later {passes[2]}.",
            hint="The data set may change its stored samples in place. Copy a sample with clone() "
            "or copy() before you normalise or augment it.",
            sites=sites(forward=self._line),
        )

    def _other_scale(self, sets: list[_Evaluation]) -> Finding | None:
        """One set of another kind beside a usual one is a test of robustness."""
        trained = self._passes[-1] if len(self._passes) > 1 else self._all
        trained = trained if trained.samples >= _ENOUGH else self._all

        def differs(own: _Spread) -> bool:
            is_raw = (
                own.low >= 0 and trained.mean < 0.25 * trained.std and trained.low < -trained.std
            )
            is_far = own.differs_from(trained, _OTHER_SCALE, _OTHER_SCALE)
            return is_far or (is_raw and own.high <= 1 and own.differs_from(trained, 1.7, 1))

        sets = [each for each in sets if each.has_loader or each.is_named_held_out]
        if not (
            self._is_float and sets and all(x.spread.count and differs(x.spread) for x in sets)
        ):
            return None
        line = sets[0].line
        return Finding(
            code="input-scale",
            severity=Severity.WARNING,
            message=f"The inputs of the evaluation{at(line)} are scaled otherwise than those of "
            f"training: they have {sets[0].spread}, against {trained}.",
            hint="Normalise both in the same way, with the figures of the training data.",
            sites=sites(evaluation=line, training=self._line),
        )

    def _leak(self, sets: list[_Evaluation]) -> Finding | None:
        """Beside a clean set, the others are scores on the training data."""
        shares = [len(x.leaked) / len(x.fingerprints) for x in sets]
        has_twins = self._twins > 0.002 * self._all.samples  # there are few possible inputs
        if has_twins or min(shares) < 0.1:
            return None
        worst = sets[shares.index(share := min(shares))]
        is_all = share > 0.9 and len(worst.fingerprints) > 0.9 * len(self._keys)
        if not worst.is_named_held_out or (is_all and not worst.has_own_loader):
            return None
        return Finding(
            code="data-leak",
            severity=Severity.WARNING if worst.has_own_loader or share < 0.9 else Severity.INFO,
            message=f"Of {len(worst.fingerprints):,} samples in the evaluation{at(worst.line)}, "
            f"{share:.0%} were trained on. So its scores are better than on new data.",
            hint="Split the data first, and give the training loader only its own part. Copy or "
            "oversample only after the split.",
            sites=sites(evaluation=worst.line, training=self._line),
        )


def _settings_of(source: Source | None) -> list[object]:
    """Return what tells whether the program has set an attribute of a data set."""
    values = getattr(source and source.dataset(), "__dict__", {}).values()
    return [each if isinstance(each, int | float | str) else id(each) for each in values]


def _all_alike(line: CallStack) -> Finding:
    return Finding(
        code="input-scale",
        severity=Severity.WARNING,
        message=f"All inputs of each batch{at(line)} are the same, though their targets differ.",
        hint="Check that the data set uses its index and returns a new array each time, and that "
        "no cast to integers makes the values zero.",
        sites=sites(forward=line),
    )
