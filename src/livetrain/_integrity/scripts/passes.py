"""One thread's passes over DataLoaders: which one trains, and when it is over."""

import weakref
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from torch.utils.data import Subset

_MAX_PASSES = 8


class Pass:
    """One iteration of a DataLoader.

    Attributes
    ----------
    length, samples : int or None
        Its batches, and the samples in them.
    data
        Is equal for passes over the same samples: a sampler may pick a part of a data set.
    is_in_use : bool
        Whether a model has run between two of its batches.
    is_ahead : bool
        Whether batches are fetched before their turn, so that it runs out before its last step.
    """

    def __init__(self, iterator: Any) -> None:
        self.iterator = weakref.ref(iterator)
        self.loader, self.dataset = iterator._index_sampler, _weakly(iterator._dataset)
        self.length, self.samples = _length(iterator), _length(iterator._dataset)
        sampler = getattr(self.loader, "sampler", self.loader)
        indices = getattr(sampler, "indices", sampler if hasattr(sampler, "__getitem__") else None)
        self.samples = self.samples if indices is None else _length(indices)
        self.data = id(iterator._dataset), id(indices)
        self._wholes = [(id(each), id(None)) for each in _with_parents(iterator._dataset)]
        self.fetched = 0
        self.is_exhausted = self.is_in_use = self.is_ahead = self.was_trained = False

    @property
    def is_over(self) -> bool:
        """A framework stops at the length, and a ``break`` drops the iterator."""
        return self.is_exhausted or self.fetched == self.length or self.iterator() is None

    @property
    def is_a_draw(self) -> bool:
        """Whether it has given only one batch of several, as ``next(iter(loader))`` does."""
        return self.fetched == 1 and self.length != 1

    def is_part_of(self, data: object) -> bool:
        """Whether all its samples are in the pass that has this `data`."""
        return data == self.data or data in self._wholes


class Passes:
    """Follows the passes. The methods that return True have found the end of an epoch.

    Attributes
    ----------
    training, latest : Pass or None
        That of the epoch under way, and the one that gave `batch`.
    has_run : bool
        Whether a model has run since that batch.
    """

    def __init__(self) -> None:
        self.training: Pass | None = None
        self.latest: Pass | None = None
        self.batch: Any = None
        self.has_run = False
        self.trained_data: object = None
        self._recent: list[Pass] = []

    def before_fetch(self, iterator: Any, *, heeds_other_loaders: bool) -> bool:
        if iterator._num_yielded and self._of(iterator):
            return False
        new, training = Pass(iterator), self.training
        others = (each for each in self._recent if each.iterator() not in (None, iterator))
        self._recent = [*others, new][-_MAX_PASSES:]
        if training and new.loader is training.loader:
            self.training = None
            return not training.is_a_draw
        return bool(training and training.is_over and heeds_other_loaders)

    def after_fetch(self, iterator: Any, batch: Any) -> None:
        if current := self._of(iterator):
            current.is_in_use |= self.has_run and current.fetched > 0
            current.fetched += 1
            self.latest, self.batch, self.has_run = current, batch, False

    def on_exhausted(self, iterator: Any) -> bool:
        if current := self._of(iterator):
            current.is_exhausted = True
            current.is_in_use |= self.has_run
        return bool(current and current is self.training and not current.is_ahead)

    def on_backward(self) -> None:
        """Of several passes that go side by side, the longest makes the epochs."""
        if self.latest:
            self.latest.was_trained = True
        if self.training:
            return
        fresh = [
            each
            for each in self._recent
            if each.fetched
            and (not each.is_in_use or (each is self.latest and not each.is_over))
            and not (each.is_a_draw and each.iterator() is None)
            and (each is self.latest or not each.is_over)
        ]
        if fresh:
            self.training = chosen = max(fresh, key=lambda each: each.length or 0)
            chosen.is_ahead = chosen.fetched > 1 and not chosen.is_in_use
            self.trained_data = chosen.data

    def end_step(self) -> None:
        if self.latest and self.latest.is_over:
            self.latest = self.batch = None

    def end_epoch(self) -> None:
        if self.training and self.training.is_over:
            self._recent = [each for each in self._recent if each is not self.training]
            self.training = None

    def _of(self, iterator: Any) -> Pass | None:
        return next((each for each in reversed(self._recent) if each.iterator() is iterator), None)


def _with_parents(dataset: Any) -> list[Any]:
    return [dataset, *(_with_parents(dataset.dataset) if isinstance(dataset, Subset) else ())]


def _weakly(dataset: Any) -> Callable[[], object]:
    with suppress(TypeError):  # a list takes no weak reference
        return weakref.ref(dataset)
    return lambda: None


def _length(sized: Any) -> int | None:
    with suppress(Exception):  # a stream has none
        return len(sized)
    return None
