"""Scoring each epoch on held-out examples."""

from collections.abc import Callable
from statistics import fmean

import torch
from torch import Tensor

from livetrain.segmentation._losses import loss_of
from livetrain.segmentation._network import Segmenter
from livetrain.segmentation._sampling import UNLABELLED, Patches
from livetrain.segmentation._scores import class_ious, overlaps

# Patches and their side, by the number of dimensions: a few percent of an epoch for any data.
_PATCHES = {2: (32, 96), 3: (4, 64)}


class Validation:
    """A task's ``validate``: the loss and the mean IoU on fixed patches."""

    def __init__(self, patches: Callable[[Segmenter], Patches], model: Segmenter) -> None:
        self._patches = patches
        self._cut(model)

    @torch.no_grad()
    def __call__(self, model: Segmenter) -> dict[str, Tensor | float]:
        if self._classes != model.classes:
            self._cut(model)
        maps = model(self._images.to(model.values.device)).cpu()
        targets = self._targets
        loss = loss_of(model.design, maps, targets)
        if model.design.learns_masks:
            known, predicted, targets = targets[:, 0] > 0, maps[:, 0] > 0, targets[:, 1] > 0
        else:
            known, predicted = targets != UNLABELLED, maps.max(dim=1).indices
        ious = class_ious(overlaps(predicted[known].numpy(), targets[known].numpy()))
        return {"loss": loss, "iou": fmean(ious.values() or [0])}

    def _cut(self, model: Segmenter) -> None:
        self._classes = model.classes
        self._images, targets, _ = self._patches(model).batch(*_PATCHES[model.design.ndim])
        if not model.design.learns_masks:  # a class that training has not met cannot be scored
            targets[targets >= model.outputs] = UNLABELLED
        self._targets = targets
