"""Making sure that the ranks train on different data, and on equally many batches."""

import zlib
from collections.abc import Callable, Iterator
from itertools import count
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, RandomSampler

from livetrain._control import Finding, FindingLog, Severity
from livetrain._engine.distributed.channel import ControlChannel
from livetrain._engine.ownership import is_alone
from livetrain._engine.stateful import get_global_rng, set_global_rng
from livetrain._engine.strategy import Stopped
from livetrain._engine.task import Task
from livetrain._engine.trees import map_leaves


class DataShard:
    """One rank's part of a task's data."""

    def __init__(self, channel: ControlChannel, log: FindingLog) -> None:
        self._channel = channel
        self._log = log
        self._is_compared = False

    def in_step(
        self,
        task: Task,
        batches: Iterator[Any],
        done: int,
        may_end: bool,
        put_back: Callable[[], None],
    ) -> Iterator[Any]:
        """Yield the batches. ``may_end`` says that a signal to the job may end their processes."""
        # A rank that ran out would leave the others waiting in the all-reduce of their next step.
        length = None if may_end else task.epoch_length
        lengths = self._channel.exchange("the start of an epoch", length)
        is_even = None not in lengths and len(set(lengths)) == 1
        for number in count(done + 1):
            topic = f"the start of batch {number}"
            try:
                batch = next(batches)
            except StopIteration:
                return
            except Stopped as stop:
                if is_even:  # the others are in their step already
                    raise stop.__cause__ or stop from None
                self._channel.exchange(topic, True)
                raise
            if not is_even and any(self._channel.exchange(topic, False)):
                put_back()
                raise Stopped
            if not self._is_compared:
                self._compare(task, batch)
            yield batch

    def _compare(self, task: Task, batch: Any) -> None:
        self._is_compared = True
        data: Any = task.data
        shuffles = isinstance(data, DataLoader) and isinstance(data.sampler, RandomSampler)
        sample = _first_item(data) if shuffles and is_alone(task.model) else batch
        fingerprints = self._channel.exchange("the first batch", fingerprint(sample))
        if fingerprints[0] and all(each == fingerprints[0] for each in fingerprints):
            self._log.report(
                Finding(
                    code="unsharded-data",
                    severity=Severity.WARNING,
                    message=f"All {len(fingerprints)} ranks read the same data, so each repeats "
                    "the work of the others.",
                    hint="Give the DataLoader sampler=DistributedSampler(dataset), or give each "
                    "rank its own part of the data or its own seed.",
                )
            )


def set_epoch(data: Any, number: int) -> None:
    """Tell the data, and those of its parts that shuffle by the epoch's number."""
    samplers = [getattr(data, name, None) for name in ("sampler", "batch_sampler")]
    inner = [getattr(sampler, "sampler", None) for sampler in samplers]
    parts: dict[int, Any] = {
        id(part): part for part in (data, getattr(data, "dataset", None), *samplers, *inner)
    }
    for part in parts.values():
        if hasattr(part, "set_epoch"):
            part.set_epoch(number)


def _first_item(loader: DataLoader[Any]) -> Any:
    """Read it in place of a batch, which the ranks' seeds may have shuffled differently."""
    if loader.num_workers:  # a dataset may open files that its worker processes must not share
        return getattr(loader.dataset, "tensors", None)
    rng = get_global_rng()
    try:
        return loader.dataset[0]
    finally:
        set_global_rng(rng)


def fingerprint(tree: Any) -> list[int]:
    """Return a checksum of each array. Plain numbers may well be the same on all ranks."""
    checksums = []

    def add(leaf: Any) -> None:
        if isinstance(leaf, Tensor) and leaf.layout is torch.strided and leaf.ndim:
            leaf = leaf.detach().cpu().contiguous().flatten().view(torch.uint8).numpy()
        if isinstance(leaf, np.ndarray) and leaf.ndim:
            checksums.append(zlib.crc32(np.ascontiguousarray(leaf).data))

    map_leaves(add, tree)
    return checksums
