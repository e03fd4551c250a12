"""Which examples training draws on, and which of their strokes are new."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from livetrain._imaging.examples import Example
from livetrain.segmentation._design import Design
from livetrain.segmentation._targets import Prepared, bytes_of

MEMORY_BUDGET = 1 << 30
"""Bytes of prepared examples. Of more than that, a window moves on with each epoch."""
FRESH_STEPS = 2000
_NEW_PER_EPOCH = 2


class Fresh(NamedTuple):
    """Flat indices of pixels that were labelled shortly before a step."""

    name: str
    pixels: NDArray[np.intp]
    step: int


@dataclass(frozen=True, eq=False)
class Lesson:
    """The examples at one moment. It never changes, so any thread may make the next.

    Attributes
    ----------
    by_value : dict
        For each label value to learn, the examples in memory that hold it. Of whole objects,
        those with any are under 1, and all are under 0.
    share : slice
        Which of each value's examples this process trains on, if there are enough to go round.
    """

    design: Design
    examples: Sequence[Example] = ()
    by_value: Mapping[int, Sequence[Example]] = field(default_factory=dict)
    prepared: Mapping[Example, Prepared] = field(default_factory=dict)
    fresh: Sequence[Fresh] = ()
    share: slice = field(default_factory=lambda: slice(None))

    def at(self, epoch: int) -> Self:
        """Return the lesson with the examples of that epoch in memory. Blocks to read them."""
        groups = {value: group[self.share] or group for value, group in self._groups().items()}
        sizes = [bytes_of(example, self.design) for example in set().union(*groups.values())]
        if sum(sizes) > MEMORY_BUDGET:
            width = max(_NEW_PER_EPOCH, MEMORY_BUDGET * len(sizes) // sum(sizes) // len(groups))
            groups = {value: _window(group, epoch, width) for value, group in groups.items()}
        wanted = dict.fromkeys(example for group in groups.values() for example in group)
        prepared = {e: self.prepared.get(e) or Prepared.of(e, self.design) for e in wanted}
        return replace(self, by_value=groups, prepared=prepared)

    def revised(self, examples: Sequence[Example], epoch: int, step: int) -> Self:
        """Return the lesson with other examples. One replaces the one with the same name."""
        before = {example.name: example for example in self.examples}
        shapes = {example.name: example.shape for example in examples}
        fresh = [
            old
            for old in self.fresh
            if 0 <= step - old.step < FRESH_STEPS and shapes.get(old.name) == before[old.name].shape
        ]
        for example in examples if self.examples and self.design.binning == 1 else ():
            if example not in self.examples and len(new := _new(example, before.get(example.name))):
                fresh.append(Fresh(example.name, new, step))
        return replace(self, examples=tuple(examples), fresh=fresh).at(epoch)

    def _groups(self) -> dict[int, Sequence[Example]]:
        if self.design.learns_masks:
            return {
                0: self.examples,
                1: [e for e in self.examples if any(e.values)] or self.examples,
            }
        groups: dict[int, list[Example]] = {}
        for example in self.examples:
            for value in example.values:
                if value or not self.design.sparse:
                    groups.setdefault(value, []).append(example)
        return dict(sorted(groups.items()))


def _window(examples: Sequence[Example], epoch: int, width: int) -> Sequence[Example]:
    if len(examples) <= width:
        return examples
    order = np.random.default_rng(0).permutation(len(examples))  # neighbours look alike
    first = epoch * _NEW_PER_EPOCH
    return [examples[index] for index in order.take(range(first, first + width), mode="wrap")]


def _new(example: Example, old: Example | None) -> NDArray[np.intp]:
    labels = example.read_labels()
    is_new = labels != 0
    if old and old.shape == example.shape:
        is_new &= labels != old.read_labels()
    return np.flatnonzero(is_new)
