"""How well predictions match labels."""

from collections.abc import Callable, Sequence
from statistics import fmean
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from livetrain.segmentation._network import Segmenter
from livetrain.segmentation._sampling import UNLABELLED, Patches

_PATCHES, _SIZE = 16, 112  # a fixed cost of a few percent of an epoch, however large the data


def class_ious(predicted: NDArray[Any], labels: NDArray[Any]) -> dict[int, float]:
    """Return the intersection over union of each value that either side has."""
    ious: dict[int, float] = {}
    for value in np.union1d(predicted, labels).tolist():
        ours, theirs = predicted == value, labels == value
        ious[value] = float(np.count_nonzero(ours & theirs) / np.count_nonzero(ours | theirs))
    return ious


def mean_by_class(per_image: Sequence[dict[int, float]]) -> dict[int, float]:
    """Average each class over the images in which it is labelled or predicted."""
    values = sorted({value for ious in per_image for value in ious})
    return {value: fmean(ious[value] for ious in per_image if value in ious) for value in values}


class Validation:
    """A task's ``validate``: the loss and the mean IoU on fixed patches of held-out images."""

    def __init__(self, patches: Callable[[list[int]], Patches]) -> None:
        self._patches = patches
        self._classes: list[int] = []

    @torch.no_grad()
    def __call__(self, model: Segmenter) -> dict[str, Tensor | float]:
        if self._classes != model.classes:  # at first, and after the head has grown
            self._classes = model.classes
            self._images, self._targets = self._patches(self._classes).batch(_PATCHES, _SIZE)
        images = self._images.to(model.values.device, memory_format=torch.channels_last)
        scores = model(images).cpu()
        known = self._targets != UNLABELLED
        predicted = scores.permute(0, 2, 3, 1).argmax(dim=-1)
        ious = class_ious(predicted[known].numpy(), self._targets[known].numpy())
        return {
            "loss": functional.cross_entropy(scores, self._targets),
            "iou": fmean(ious.values()),
        }
