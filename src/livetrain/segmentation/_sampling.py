"""Batches of augmented patches, cut near the labels."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from livetrain._imaging import Example, Normaliser

UNLABELLED = -100
"""The target of a pixel that has no label; cross-entropy ignores it."""

PATCH = 48
BATCH = 8
STEPS_PER_EPOCH = 48
_ANCHORS = 4096  # for each class of each image


Anchors = list[tuple[int, NDArray[np.intp]]]
"""The images that have a class, each with some of its pixels of that class as flat indices."""


class Patches:
    """An epoch of batches. Each patch holds a labelled pixel, and each class is as likely.

    Parameters
    ----------
    classes : sequence of int
        The label values that are classes, in the order of the network's outputs.
    rng : numpy.random.Generator
        The only source of randomness, so that it is all there is to save.
    """

    def __init__(
        self, examples: Sequence[Example], classes: Sequence[int], rng: np.random.Generator
    ) -> None:
        self._rng = rng
        self._images = [example.image for example in examples]
        self._normalisers = [Normaliser.fit(image) for image in self._images]
        self._targets = [to_targets(example.labels, classes) for example in examples]
        by_class = (_anchors(self._targets, index) for index in range(len(classes)))
        self._anchors = [anchors for anchors in by_class if anchors]

    def __len__(self) -> int:
        return STEPS_PER_EPOCH

    def __iter__(self) -> Iterator[tuple[Tensor, Tensor]]:
        for _ in range(len(self)):
            # Classes take turns: a batch of one class would throw BatchNorm's statistics off.
            classes = np.resize(self._rng.permutation(len(self._anchors)), BATCH)
            images, targets = zip(*(self._patch(self._anchors[c]) for c in classes), strict=True)
            yield torch.from_numpy(np.stack(images)), torch.from_numpy(np.stack(targets)).long()

    def _patch(self, in_class: Anchors) -> tuple[NDArray[np.float32], NDArray[np.int16]]:
        rng = self._rng
        index, pixels = in_class[rng.integers(len(in_class))]
        target = self._targets[index]
        anchor = np.unravel_index(pixels[rng.integers(len(pixels))], target.shape)
        window = tuple(
            slice(
                start := min(max(0, at - rng.integers(PATCH)), max(0, size - PATCH)), start + PATCH
            )
            for at, size in zip(anchor, target.shape, strict=True)
        )
        image = self._normalisers[index](self._images[index][:, *window])
        target = target[window]
        if target.shape != (PATCH, PATCH):
            padding = [(0, PATCH - size) for size in target.shape]
            image = np.pad(image, [(0, 0), *padding], mode="symmetric")
            target = np.pad(target, padding, mode="symmetric")
        return self._augment(image, target)

    def _augment(
        self, image: NDArray[np.float32], target: NDArray[np.int16]
    ) -> tuple[NDArray[np.float32], NDArray[np.int16]]:
        rng = self._rng
        flip_y, flip_x, transpose = rng.integers(2, size=3)
        flips = (
            ...,
            slice(None, None, -1 if flip_y else 1),
            slice(None, None, -1 if flip_x else 1),
        )
        image, target = image[flips], target[flips]
        if transpose:
            image, target = image.swapaxes(-1, -2), target.T
        gain, offset = np.exp(rng.uniform(-0.3, 0.3)), rng.uniform(-0.15, 0.15)
        return ((image + 1) * gain - 1 + offset).astype(np.float32), target


def to_targets(labels: NDArray[np.integer[Any]], classes: Sequence[int]) -> NDArray[np.int16]:
    """Replace each label value by its class's index, and any other by `UNLABELLED`."""
    targets = np.full(labels.shape, UNLABELLED, np.int16)
    for index, value in enumerate(classes):
        targets[labels == value] = index
    return targets


def _anchors(targets: Sequence[NDArray[np.int16]], index: int) -> Anchors:
    anchors = []
    for image, target in enumerate(targets):
        pixels = np.flatnonzero(target == index)
        if len(pixels):
            spread = np.linspace(0, len(pixels) - 1, min(len(pixels), _ANCHORS)).astype(int)
            anchors.append((image, pixels[spread]))
    return anchors
