"""Giving a model with an earlier design for objects today's head, to fine-tune it."""

from collections.abc import Callable
from dataclasses import replace

from torch import Tensor, nn

from livetrain.segmentation._networks.config import OBJECT_REVISION, ModelConfig
from livetrain.segmentation._networks.segmenter import Segmenter


def with_new_head(earlier: Segmenter, convert: Callable[[Tensor], Tensor]) -> Segmenter:
    """``convert`` takes the rows of a head or of its bias, and returns today's."""
    model = earlier.copy_to_fine_tune()
    for network in (model.learner, model.average):
        for name in ("head", "bias"):
            old = network.get_parameter(name)
            setattr(network, name, nn.Parameter(convert(old.detach()), old.requires_grad))
    smallest = min(model.config.smallest, ModelConfig.smallest)
    model.config = replace(model.config, object_revision=OBJECT_REVISION, smallest=smallest)
    model.values, model.shape_maps = model.values[:0], len(model.learner.head)
    model.start_calibration()
    return model
