"""A training step, and scoring an epoch on held-out examples."""

from collections.abc import Sequence
from functools import partial
from statistics import fmean

import torch
from torch import Tensor

from livetrain._control import Sample, offer_samples
from livetrain._datasets.examples import Example
from livetrain._measuring.scores import class_ious, overlaps
from livetrain._networks import mixed_precision, moved
from livetrain.segmentation._networks.pretrained import PretrainedStart
from livetrain.segmentation._networks.segmenter import Segmenter
from livetrain.segmentation._training.objective import Objective, TeacherLoss
from livetrain.segmentation._training.sampling import Batch, PatchSampler

# Patches and their side, by the number of dimensions: a few percent of an epoch for any data.
_VALIDATION_PATCHES = {2: (32, 96), 3: (4, 64)}


def step(
    objective: Objective,
    model: Segmenter,
    optimizer: torch.optim.Optimizer,
    data: PatchSampler,
    teacher: TeacherLoss | None,
    start: PretrainedStart,
    ranks: int,
    batch: Batch,
) -> Tensor:
    if len(batch.classes) > len(model.values):
        model.add_classes(batch.classes)
    if batch.config is not model.config:
        model.config = batch.config
    device = model.device
    images, targets = moved(batch.images, device), moved(batch.targets, device)
    context = None if batch.context is None else moved(batch.context, device)
    with mixed_precision(device):
        maps = model(images, context).float()
    loss, total = objective.training_loss(model, maps, targets, moved(batch.plain, device))
    if teacher:
        total = total + teacher(images, maps, targets)
    offer_samples(partial(_samples, objective, data, batch, maps, targets))
    optimizer.zero_grad()
    # The guard reads where a backward starts with the gradients, which spares a GPU one wait.
    torch.autograd.backward([total, loss.detach().requires_grad_()])
    model.learn(optimizer, ranks, data.age, start.at(model.config, data.steps))
    return loss


def _samples(
    objective: Objective, data: PatchSampler, batch: Batch, maps: Tensor, targets: Tensor, step: int
) -> list[Sample]:
    each = [objective.loss(*one) for one in zip(maps.split(1), targets.split(1), strict=True)]
    return [
        Sample(
            index=data.examples.index(example),
            loss=loss,
            input=batch.images[number],
            target=objective.as_classes(batch.targets[number]),
            output=None,
            step=step,
            location=data.location_of(example, pixel),
        )
        for number, (loss, (example, pixel)) in enumerate(
            zip(torch.stack(each).tolist(), batch.spots, strict=True)
        )
    ]


class Validation:
    """A task's ``validate``: the loss and the mean IoU on fixed patches."""

    def __init__(self, objective: Objective, model: Segmenter, examples: Sequence[Example]) -> None:
        self._objective = objective
        self._examples = examples
        self._cut(model)

    @torch.no_grad()
    def __call__(self, model: Segmenter) -> dict[str, Tensor | float]:
        if (self._classes, self._bins) != (model.classes, model.config.bins):
            self._cut(model)
        maps = model(*(x.to(model.device) for x in self._inputs)).cpu()
        predicted, truth = self._objective.labelled_pixels(maps, self._targets)
        ious = class_ious(overlaps(predicted.numpy(), truth.numpy()))
        loss = self._objective.loss(maps, self._targets)
        return {"loss": loss, "iou": fmean(ious.values() or [0])}

    def _cut(self, model: Segmenter) -> None:
        sampler = PatchSampler(self._objective, model, self._examples, 0, for_validation=True)
        batch = sampler.batch(*_VALIDATION_PATCHES[model.config.ndim])
        self._targets, self._classes, self._bins = batch.targets, batch.classes, batch.config.bins
        self._inputs = [each for each in (batch.images, batch.context) if each is not None]
