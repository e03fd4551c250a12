"""Which examples training uses, and which of their strokes are new."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import count
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from livetrain._control import report_progress
from livetrain._datasets.examples import Example
from livetrain._io.regions import Box, around, whole
from livetrain._networks import TOKEN, Dinov2, context_of, window
from livetrain.segmentation._networks.config import ModelConfig
from livetrain.segmentation._networks.inputs import ExampleInput, with_wider_scale
from livetrain.segmentation._training.objective import Objective, PreparedExample

MEMORY_BUDGET = 1 << 30
"""Bytes of prepared examples. Of more than that, a window moves on with each epoch."""
RECENT_STEPS = 2000
_NEAR = (96, 96)  # how far from a stroke a patch may reach


Key = tuple[str, int]


def by_key(examples: Sequence[Example]) -> dict[Key, Example]:
    """An example is known by its name, and by its place among those that have the same."""
    places = defaultdict[str, Iterator[int]](count)
    return {(each.name, next(places[each.name])): each for each in examples}


class NewStrokes(NamedTuple):
    """Flat indices of pixels that were labelled shortly before a step."""

    key: Key
    pixels: NDArray[np.intp]
    step: int


@dataclass(frozen=True, eq=False)
class ExampleCache:
    """The examples at one moment. It never changes, so any thread may make the next.

    Attributes
    ----------
    groups : dict
        The examples in memory, as `Objective.groups` sorts them.
    share : slice
        Which of each group's examples this process trains on, if there are enough to go round.
    is_learning : bool
        Whether the intensity scale and the binning in ``config`` follow the examples.
    """

    objective: Objective
    config: ModelConfig
    backbone: Dinov2 | None = None
    share: slice = field(default_factory=lambda: slice(None))
    is_learning: bool = True
    examples: Sequence[Example] = ()
    classes: Sequence[int] = ()
    groups: Mapping[int, Sequence[Example]] = field(default_factory=dict)
    prepared: Mapping[Example, PreparedExample] = field(default_factory=dict)
    new_strokes: Sequence[NewStrokes] = ()

    @cached_property
    def prepared_groups(self) -> dict[int, list[PreparedExample]]:
        return {key: [self.prepared[x] for x in group] for key, group in self.groups.items()}

    @cached_property
    def in_memory(self) -> dict[Key, Example]:
        return {key: each for key, each in by_key(self.examples).items() if each in self.prepared}

    def at(self, epoch: int) -> Self:
        """Return the cache with the examples of that epoch in memory. Blocks to read them."""
        groups = self.objective.groups(self.examples)
        groups = {key: group[self.share] or group for key, group in groups.items()}
        sizes = [self._bytes_of(example) for example in set().union(*groups.values())]
        if sum(sizes) > MEMORY_BUDGET:
            width = MEMORY_BUDGET * len(sizes) // sum(sizes) // len(groups)
            groups = {key: window(group, epoch, width) for key, group in groups.items()}
        wanted = dict.fromkeys(example for group in groups.values() for example in group)
        prepared = {}
        for done, example in enumerate(wanted):
            progress = partial(report_progress, "Preparing the images", done / len(wanted))
            prepared[example] = self.prepared.get(example) or self._prepare(example, progress)
        return replace(self, groups=groups, prepared=prepared)

    def revised(self, examples: Sequence[Example], epoch: int, step: int) -> Self:
        """Return the cache with other examples. One replaces the one with the same name."""
        before, after = by_key(self.examples), by_key(examples)
        new_strokes = [
            old
            for old in self.new_strokes
            if 0 <= step - old.step < RECENT_STEPS
            and old.key in after
            and self.seen(after[old.key]).shape == self.seen(before[old.key]).shape
        ]
        known = set(self.examples)
        added = {key: example for key, example in after.items() if example not in known}
        for key, example in added.items() if known else ():
            if len(new := self._new(example, before.get(key))):
                new_strokes.append(NewStrokes(key, new, step))
        classes = self.objective.classes_in(examples)
        revised = replace(self, examples=tuple(examples), classes=classes, new_strokes=new_strokes)
        if self.is_learning:
            revised = revised.widened(list(added.values())).rescaled()
        return revised.at(epoch)

    def seen(self, example: Example) -> ExampleInput:
        return ExampleInput(self.config, example)

    def widened(self, examples: Sequence[Example]) -> Self:
        """Make these images familiar. Others may then no longer count as another camera's."""
        wider = replace(self, config=with_wider_scale(self.config, examples))
        if wider.config is self.config:
            return self

        def is_same(example: Example) -> bool:
            old, new = self.seen(example).scaled, wider.seen(example).scaled
            return (old.range, old.padding) == (new.range, new.padding)

        return replace(wider, prepared={k: x for k, x in self.prepared.items() if is_same(k)})

    def rescaled(self) -> Self:
        """Follow the size of the labelled objects."""
        config = self.objective.with_scale(self.config, self.examples)
        if config.bins == self.config.bins:
            return replace(self, config=config)
        return replace(self, config=config, prepared={}, new_strokes=())

    def _new(self, example: Example, old: Example | None) -> NDArray[np.intp]:
        labels = self.seen(example).labels()
        is_new = labels != 0
        if old and self.seen(old).shape == labels.shape:
            is_new &= labels != self.seen(old).labels()
        return np.flatnonzero(is_new)

    def _prepare(self, example: Example, progress: Callable[[], None]) -> PreparedExample:
        progress()
        seen = self.seen(example)
        targets = self.objective.targets(seen, example, self.config)
        prepared = PreparedExample(seen.pixels(), *targets)
        if not self.backbone:
            return prepared
        plane = whole(shape := prepared.image.shape[1:])
        labels = seen.labels() if self.config.sparse else None

        def is_wanted(box: Box) -> bool:
            progress()
            return labels is None or bool(labels[around(box, shape, _NEAR).source].any())

        context = context_of(
            self.backbone, lambda box: prepared.image[:, *box], shape, plane, is_wanted
        )
        return prepared._replace(context=context)

    def _bytes_of(self, example: Example) -> int:
        """Estimate the memory that an example takes once it is prepared."""
        planes = 2 * self.config.channels + self.objective.shape_maps(self.config) + 1
        planes += 2 * self.config.context_width // TOKEN**2
        return 2 * planes * math.prod(self.seen(example).shape)
