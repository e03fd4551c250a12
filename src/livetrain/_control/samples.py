"""What a network was given, sample by sample."""

import csv
import os
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from livetrain._control.context import setting
from livetrain._control.findings import Location


@dataclass(frozen=True, kw_only=True, eq=False)
class Sample:
    """One sample of a step. Its tensors are copies on the CPU, thinned out if they are large.

    Attributes
    ----------
    index : int or None
        Its place in the data set, if it has come from a ``DataLoader``.
    loss : float or None
    input : Tensor
        As the model got it.
    target, output : Tensor or None
        As the loss got them.
    step : int
        The number of backward passes before this one.
    location : Location or None
        Where a recipe has cut it from.
    """

    index: int | None
    loss: float | None
    input: Any = field(repr=False)
    target: Any = field(repr=False)
    output: Any = field(repr=False)
    step: int
    location: Location | None = None


@dataclass(frozen=True, kw_only=True)
class Samples:
    """What the guard has seen of the data. It never changes; the next one takes its place.

    Attributes
    ----------
    latest : tuple of Sample
        The last batch that the guard has looked at, or its first samples.
    highest : tuple of Sample
        Those with the highest loss of late, the highest first.
    suspects : tuple of Sample
        Those behind the last spike or NaN.
    """

    latest: tuple[Sample, ...] = ()
    highest: tuple[Sample, ...] = ()
    suspects: tuple[Sample, ...] = ()

    def rows(self) -> list[tuple[object, ...]]:
        """Return the three lists as a table, with its header."""
        every = ((name, x) for name in ("suspects", "highest", "latest") for x in vars(self)[name])
        return [
            ("list", "index", "loss", "step"),
            *((n, x.index, x.loss, x.step) for n, x in every),
        ]

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the indices and the losses as a CSV file, with none of the data. Blocks."""
        with Path(path).open("w", encoding="utf-8", newline="") as file:
            csv.writer(file).writerows(self.rows())


Describe = Callable[[int], Sequence[Sample]]
"""Takes the number of a step, and returns its samples."""
_taker = ContextVar[Callable[[Describe], None] | None]("livetrain samples", default=None)
taking_samples = partial(setting, _taker)
"""Gives a function what is offered on this thread inside a block."""


def offer_samples(describe: Describe) -> None:
    """Say what a recipe's step trains on, before its backward. The guard seldom asks for it."""
    if take := _taker.get():
        take(describe)
