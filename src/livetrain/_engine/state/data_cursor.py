"""A task's place in its data, and the way back to it."""

import logging
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from itertools import islice
from typing import Any

from torch import nn

from livetrain._control import BadInput
from livetrain._engine import ownership
from livetrain._engine.accelerated import is_prepared, sampler_with_state
from livetrain._engine.stateful import (
    get_global_rng,
    get_state,
    has_state_dict,
    set_global_rng,
    set_state,
)
from livetrain._engine.task import Task
from livetrain._runs.storage import encode

_END = object()

_logger = logging.getLogger("livetrain")


class DataCursor:
    """Gives the batches of each epoch. A *pass* is the life of one iterator over the data.

    Data that has a ``state_dict`` goes on from its state. Other data is started again as its pass
    was, and skipped forward. Either happens only when the next batch is needed.
    """

    def __init__(self, task: Task) -> None:
        self.ranks = 1  # that share out the data
        self._task = task
        self._data: Any = task.data
        # What is in `Task.state` need only be right between epochs.
        is_listed = any(thing is task.data for thing in task.state.values())
        self._knows_its_place = (
            has_state_dict(task.data)
            and not is_prepared(task.data)
            and bool(task.steps_per_epoch or not is_listed)
        )
        self._iterator: Iterator[Any] | None = None
        self._passes = self._taken = 0
        self._start: Mapping[str, Any] | None = None  # the generators when this pass began
        self._state_to_load: Any = None
        self._is_at_end = False

    def get_place(self) -> dict[str, Any]:
        state = self._state_to_load
        if state is None and self._knows_its_place:
            state = self._storable_state()
        place = {"passes": self._passes, "taken": self._taken, "start": self._start, "state": state}
        place["sampler_epoch"] = _count(sampler_with_state(self._data), "epoch")
        place["batch_size"], place["ranks"] = self._batch_size(), self.ranks
        return place | {"is_at_end": True} if self._is_at_end else place

    def set_place(self, place: Mapping[str, Any] | None, epoch: int) -> None:
        """Go to a result of `get_place`, or with none to the end of an epoch."""
        place = place or {"passes": epoch, "taken": 0, "start": None, "state": None}
        self._is_at_end = place.get("is_at_end", False)
        if self._iterator is self._data and place["state"] is None:
            return  # a one-shot iterator, in which there is no way back
        self._iterator, self._passes, self._taken = None, place["passes"], place["taken"]
        self._start = place["start"]
        self._state_to_load = place["state"] if self._knows_its_place else None
        old, new = place.get("batch_size"), self._batch_size()
        old, new = (old, new) if old and new else (1, 1)
        self._taken = self._taken * old * place.get("ranks", self.ranks) // (new * self.ranks)
        sampler = sampler_with_state(self._data)
        if place.get("sampler_epoch") is not None and hasattr(sampler, "set_epoch"):
            sampler.set_epoch(place["sampler_epoch"])

    def batches(
        self, done: int, begin_pass: Callable[[int], None], while_skipping: Callable[[], None]
    ) -> Iterator[Any]:
        """Yield the rest of an epoch of which ``done`` steps are complete."""
        if self._is_at_end:
            self._is_at_end = False
            return
        steps = self._task.steps_per_epoch
        while steps is None or done < steps:
            if self._iterator is None:
                begin_pass(self._passes)
                self._iterator = self._open(while_skipping)
            if (batch := next(self._iterator, _END)) is not _END:
                self._taken, done = self._taken + 1, done + 1
                yield batch
                continue
            was_empty = not self._taken
            self._iterator, self._start, self._taken = None, None, 0
            self._passes += 1
            if steps is None or was_empty:
                return

    def put_back(self) -> None:
        """Say that the run stops without a step on the last batch."""
        self._taken -= 1

    def stay_at_end(self) -> None:
        """Say that the run stops after an epoch's last batch, but before that epoch has ended."""
        self._is_at_end = True

    def close(self) -> None:
        """Let go of the iterator, and with it of a DataLoader's processes."""
        self._iterator = None

    def _open(self, while_skipping: Callable[[], None]) -> Iterator[Any]:
        data, state = self._data, self._state_to_load
        if state is not None:
            self._state_to_load = None
            with self._keeping_generators():
                set_state(data, state)
                if self._taken:
                    return iter(data)
        if not self._taken:
            self._start = None if self._knows_its_place else self._generators()
            return iter(data)
        with self._keeping_generators():
            if self._start:
                self._set_generators(self._start)
            iterator = iter(data)
            for _ in islice(iterator, self._taken):
                while_skipping()
        return iterator

    def _batch_size(self) -> int | None:
        """On one rank. A prepared loader knows that of all."""
        with suppress(TypeError):  # its batches have no one size
            if total := _count(self._data, "total_batch_size"):
                return total // self.ranks
        return _count(self._data, "batch_size")

    def _storable_state(self) -> Any:
        state = get_state(self._data)
        try:
            encode({"data": state})
        except BadInput as error:
            _logger.warning("%s Until then, a resumed run skips forward in the data.", error)
            self._knows_its_place, state = False, None
        return state

    def _generators(self) -> dict[str, Any]:
        """Return the state of all that the data might draw from."""
        things = self._task.stateful().items()
        own = {name: get_state(thing) for name, thing in things if not isinstance(thing, nn.Module)}
        return {"rng": get_global_rng(), "state": own}

    def _set_generators(self, saved: Mapping[str, Any], but: object = None) -> None:
        for name, thing in self._task.stateful().items():
            if name in saved["state"] and thing is not but:
                set_state(thing, saved["state"][name])
        if ownership.is_alone(self._task.model):
            set_global_rng(saved["rng"])

    @contextmanager
    def _keeping_generators(self) -> Iterator[None]:
        now = self._generators()
        try:
            yield
        except BaseException:
            self._set_generators(now)
            raise
        self._set_generators(now, but=self._data)


def _count(thing: Any, name: str) -> int | None:
    return value if type(value := getattr(thing, name, None)) is int else None
