"""One batch, as the loader gave it, the model got it and the loss judged it."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves

from livetrain._integrity.loss_hooks import LossCall
from livetrain._integrity.sites import CallStack

Numbers = NDArray[np.float64]

_FEATURES = 256
_MIXER = np.random.default_rng(0).uniform(1, 2, 2 * _FEATURES)


@dataclass(eq=False)
class Source:
    """Stands for a loader's data set, and keeps it no longer than the program does."""

    dataset: Callable[[], Any]


class Fetch(NamedTuple):
    """``number`` counts the batches of one pass over a loader, from 1."""

    batch: Any
    number: int
    indices: Any = None
    source: Source | None = None
    is_shuffled: bool = False
    workers: int = 0
    seeds_workers: bool = False


class ModelCall(NamedTuple):
    module: nn.Module
    args: tuple[Any, ...]
    kwargs: dict[str, Any]


@dataclass(eq=False)
class Batch:
    """All is worked out when first asked for. ``inputs`` has the samples along its first axis.

    ``losses`` are the calls of torch's loss functions that have followed the model's call. ``more``
    are that call's further arguments.
    """

    inputs: Tensor
    losses: list[LossCall]
    fetches: Iterable[Fetch]
    line: CallStack = ()
    loss_line: CallStack = ()
    more: Sequence[Any] = ()

    def __len__(self) -> int:
        return self.inputs.shape[0]

    @cached_property
    def features(self) -> Numbers:
        return features_of(self.inputs)

    @cached_property
    def fingerprints(self) -> list[float]:
        return fingerprints_of(self.features)

    @cached_property
    def keys(self) -> list[int]:
        """What tells samples apart by all of their inputs, as by a user and an item."""
        more = (features_of(x) for x in self.more if is_plain(x) and len(x) == len(self))
        return list(map(hash, zip(self.fingerprints, *map(fingerprints_of, more), strict=True)))

    @cached_property
    def loss(self) -> LossCall | None:
        """The first that has a part for each sample."""
        fits = (x for x in self.losses if x.target.ndim and len(x.target) % len(self) == 0)
        return next((x for x in fits if x.target.numel() and is_plain(x.args[0])), None)

    @cached_property
    def targets(self) -> Numbers | None:
        """Their features, if the step has just one loss."""
        is_only = self.loss and len(self.losses) == 1
        return (
            features_of(self.loss.target.reshape(len(self), -1)) if self.loss and is_only else None
        )

    @cached_property
    def sample_losses(self) -> Numbers | None:
        return self.losses_for(self.loss.target) if self.loss else None

    def losses_for(self, target: Tensor) -> Numbers:
        """Return each sample's mean loss, had it had these targets."""
        assert self.loss
        each = self.loss.unreduced(target).reshape(len(self), -1).sum(1).double().cpu().numpy()
        if (ignored := self.loss.ignored) is None or target.numel() == len(self):
            return each / (target.numel() // len(self))
        return each / (target != ignored).reshape(len(self), -1).sum(1).clamp_min(1).cpu().numpy()

    @cached_property
    def fetch(self) -> Fetch | None:
        """Go by the values: a framework may have fetched the next batch already."""
        return self._fetch_with(self.inputs) or self.fetch_of_targets

    @cached_property
    def fetch_of_targets(self) -> Fetch | None:
        return self._fetch_with(self.loss.target) if self.loss else None

    def _fetch_with(self, tensor: Tensor) -> Fetch | None:
        for fetch in self.fetches:
            if isinstance(fetch.batch, list | tuple) and any(x is tensor for x in fetch.batch):
                return fetch
            own = tensor.reshape(len(self), -1)
            theirs = (x for x in plain_tensors(fetch.batch) if x.numel() == own.numel())
            if any(len(x) == len(own) and _is_same(x, own) for x in theirs):
                return fetch
        return None

    @cached_property
    def indices(self) -> list[int] | None:
        indices = self.fetch.indices if self.fetch else None
        is_known = isinstance(indices, list) and len(indices) == len(self)
        return list(map(int, indices)) if indices and is_known and _is_number(indices[0]) else None


def is_plain(value: Any) -> bool:
    """Whether it is a tensor with samples that can be read as they are."""
    if type(value) is not Tensor or value.is_nested or value.layout is not torch.strided:
        return False
    return bool(value.ndim and value.numel()) and not (value.is_meta or value.is_complex())


def plain_tensors(tree: Any) -> list[Tensor]:
    """A tokenizer's batch is a mapping, but no dict."""
    tree = tree if isinstance(tree, list | tuple) or not hasattr(tree, "keys") else dict(tree)
    return [leaf for leaf in tree_leaves(tree) if is_plain(leaf)]


def features_of(tensor: Tensor) -> Numbers:
    """Copy a few hundred values of each sample, from the same places each time."""
    flat = tensor.detach().reshape(len(tensor), -1)
    if flat.shape[1] > _FEATURES:
        flat = flat[:, :: flat.shape[1] // _FEATURES | 1]
    return flat[:, : 2 * _FEATURES].cpu().to(torch.float64, copy=True).numpy()


def fingerprints_of(features: Numbers) -> list[float]:
    """Not by a product of matrices, whose rounding depends on a row's place."""
    return (features * _MIXER[: features.shape[1]]).sum(axis=1).tolist()


def _is_same(a: Tensor, b: Tensor) -> bool:
    is_shared = (
        a.untyped_storage() is b.untyped_storage() and a.storage_offset() == b.storage_offset()
    )
    return is_shared or np.array_equal(features_of(a), features_of(b), equal_nan=True)


def _is_number(index: Any) -> bool:
    return hasattr(index, "__index__")
