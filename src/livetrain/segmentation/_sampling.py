"""Batches of augmented patches, cut near the labels."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from livetrain._imaging import Example, with_channels

UNLABELLED = -100
"""The target of a pixel that has no label; cross-entropy ignores it."""

PATCH = 48
BATCH = 8
STEPS_PER_EPOCH = 48

Patch = tuple[NDArray[np.float32], NDArray[np.int64]]


class Patches:
    """An epoch of batches. Each patch holds a labelled pixel, and the classes take turns.

    Attributes
    ----------
    examples : sequence of Example
        Any thread may replace them; the next batch is cut from the new ones.
    classes : list of int
        The label value of each of the network's outputs.
    rng : numpy.random.Generator
        The only source of randomness, so that it is all there is to save.
    """

    def __init__(
        self,
        examples: Sequence[Example],
        classes: Sequence[int],
        channels: int,
        *,
        sparse: bool,
        seed: int,
    ) -> None:
        self.examples = examples
        self.classes = list(classes)
        self.sparse = sparse
        self.rng = np.random.default_rng(seed)
        self._channels = channels
        self._grouped: tuple[object, int] | None = None
        self._by_class: list[tuple[int, list[Example]]] = []

    def __len__(self) -> int:
        return STEPS_PER_EPOCH

    def __iter__(self) -> Iterator[tuple[Tensor, Tensor]]:
        for _ in range(len(self)):
            yield _stacked([self._augment(*patch) for patch in self.cut(BATCH, PATCH)])

    def batch(self, count: int, size: int) -> tuple[Tensor, Tensor]:
        """Return plain patches, as for validation."""
        return _stacked(list(self.cut(count, size)))

    def cut(self, count: int, size: int) -> Iterator[Patch]:
        by_class = self._group()
        # In turn, because a batch of one class would throw BatchNorm's statistics off.
        for index in np.resize(self.rng.permutation(len(by_class)), count):
            value, examples = by_class[index]
            yield self._patch(examples[self.rng.integers(len(examples))], value, size)

    def _group(self) -> list[tuple[int, list[Example]]]:
        """Return each class that the network has and the labels use, with its examples."""
        examples = self.examples
        if self._grouped != (examples, len(self.classes)):
            self._grouped = examples, len(self.classes)
            groups = ((v, [e for e in examples if v in e.anchors]) for v in self._labelled())
            # New examples may hold only classes that the network is about to get.
            self._by_class = [group for group in groups if group[1]] or self._by_class
        return self._by_class

    def _labelled(self) -> list[int]:
        return [value for value in self.classes if value or not self.sparse]

    def _patch(self, example: Example, value: int, size: int) -> Patch:
        pixels, shape = example.anchors[value], example.labels.shape
        anchor = np.unravel_index(pixels[self.rng.integers(len(pixels))], shape)
        starts = (
            min(max(0, at - self.rng.integers(size)), max(0, length - size))
            for at, length in zip(anchor, shape, strict=True)
        )
        window = tuple(slice(start, start + size) for start in starts)
        image = with_channels(example.normaliser(example.image[:, *window]), self._channels)
        labels = example.labels[window]
        target: NDArray[np.int64] = np.full_like(labels, UNLABELLED, np.int64)
        for known in self._labelled():
            target[labels == known] = self.classes.index(known)
        if target.shape == (size, size):
            return image, target
        padding = [(0, size - length) for length in target.shape]
        return np.pad(image, [(0, 0), *padding], "symmetric"), np.pad(target, padding, "symmetric")

    def _augment(self, image: NDArray[np.float32], target: NDArray[np.int64]) -> Patch:
        flip_y, flip_x, transpose = self.rng.integers(2, size=3)
        flips: Any = ..., slice(None, None, 1 - 2 * flip_y), slice(None, None, 1 - 2 * flip_x)
        image, target = image[flips], target[flips]
        if transpose:
            image, target = image.swapaxes(-1, -2), target.T
        gain, offset = np.exp(self.rng.uniform(-0.3, 0.3)), self.rng.uniform(-0.15, 0.15)
        return ((image + 1) * gain - 1 + offset).astype(np.float32), target


def _stacked(patches: Sequence[Patch]) -> tuple[Tensor, Tensor]:
    images, targets = (np.ascontiguousarray(np.stack(part)) for part in zip(*patches, strict=True))
    return torch.from_numpy(images), torch.from_numpy(targets)
