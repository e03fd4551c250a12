"""One training step."""

import torch
from torch import Tensor

from livetrain._networks import average_gradients, averaging_weight, mixed_precision, moved
from livetrain.segmentation._networks.segmenter import Segmenter
from livetrain.segmentation._training.objective import Objective
from livetrain.segmentation._training.sampling import Batch, PatchSampler

_AVERAGED_STEPS = 100


def step(
    objective: Objective,
    model: Segmenter,
    optimizer: torch.optim.Optimizer,
    data: PatchSampler,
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
    optimizer.zero_grad()
    # The guard reads where a backward starts with the gradients, which spares a GPU one wait.
    torch.autograd.backward([total, loss.detach().requires_grad_()])
    if ranks > 1:
        average_gradients(model.learner, ranks)
    optimizer.step()
    model.update_average(averaging_weight(data.age, _AVERAGED_STEPS))
    return loss
