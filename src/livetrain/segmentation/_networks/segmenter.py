"""The model that segments."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from livetrain._control import ONE_THREAD_ONLY, BadInput, Remedy, Setting
from livetrain._networks import AveragedModel, Dinov2, load_dinov2
from livetrain.recipes import Network, weights_folder_of
from livetrain.segmentation._networks.base import HeadedNetwork, OwnNetwork
from livetrain.segmentation._networks.config import ModelConfig
from livetrain.segmentation._networks.unet import UNet

MAX_CLASSES = 256
"""More label values than this are objects, not classes."""
_RATED_STEPS = 50


class Segmenter(AveragedModel):
    """The recipe's model.

    The head has room for all classes that may come, so that a new one changes the shape of no
    parameter, and a run can be rewound to before it.

    Attributes
    ----------
    values : Tensor
        The user's label value for each class.
    shape_maps : int
        The number of outputs of a model that has no classes.
    confidence : Tensor or None
        For objects, the mean probability of foreground well inside the labelled ones.
    neck, smallest : Tensor
        For objects: the widest neck at which one is cut, as a share of the smaller part's width;
        and the pixels that one needs, if those are more than the `config` says.
    """

    config: ModelConfig
    learner: HeadedNetwork
    average: HeadedNetwork
    averaged_steps = 100
    values: Tensor
    confidence: Tensor | None
    neck: Tensor
    smallest: Tensor

    def __init__(
        self,
        config: ModelConfig,
        values: Sequence[int],
        generator: torch.Generator,
        shape_maps: int = 0,
        network: Network | None = None,
    ) -> None:
        super().__init__()
        self.config, self.shape_maps = config, shape_maps
        self.weights_folder = weights_folder_of(network)
        self.register_buffer("values", torch.tensor(values, dtype=torch.int64))
        is_rated = (config.kind, config.sparse) == ("instance", True) and config.revision > 1
        self.register_buffer("confidence", torch.tensor(0.5) if is_rated else None)
        if config.object_revision > 1:
            self.start_calibration()
        self.learner = self._new_network(network, generator)
        first_column = self.learner.head.data[: self.outputs, 0]
        nn.init.kaiming_uniform_(first_column, a=5**0.5, generator=generator)
        self.average = self._new_network(network, generator)
        self.start_average()

    def start_calibration(self) -> None:
        for name, value in {"confidence": 0.5, "neck": 0.0, "smallest": 0.0}.items():
            self.register_buffer(name, torch.tensor(value))

    def rate_confidence(self, foreground: Tensor, is_inside: Tensor) -> None:
        if self.confidence is not None:
            gaps = (foreground.detach() - self.confidence) * is_inside
            self.confidence.add_(gaps.sum() / is_inside.sum().clamp(1) / _RATED_STEPS)

    def _new_network(self, network: Network | None, generator: torch.Generator) -> HeadedNetwork:
        config, room = self.config, self.shape_maps or MAX_CLASSES
        if config.is_built_in:
            return UNet(config, room, generator)
        return OwnNetwork(config, room, generator, network or config.network)

    def backbone(self) -> Dinov2 | None:
        """Return the pretrained network that gives it context, if it has one. May block.

        That is no part of this module, so that no snapshot or checkpoint has to hold it.
        """
        if not self.config.context_width:
            return None
        device = "cpu" if self.device.type in ONE_THREAD_ONLY else self.device  # any thread asks it
        backbone = load_dinov2(self.weights_folder, device)
        if backbone.digest != self.config.backbone:
            raise BadInput(
                "The model was trained with other weights of DINOv2 than those in "
                f"{self.weights_folder or 'the model hub'}.",
                Remedy("Put the right ones in a folder, and {}.", Setting.WEIGHTS_FOLDER),
            )
        return backbone

    def _apply(self, fn: Any, recurse: bool = True) -> Any:
        """Leave the classes' values on the host, where any thread reads them with no wait."""
        values = self.values
        super()._apply(fn, recurse)
        self.values = values
        return self

    @property
    def classes(self) -> list[int]:
        return self.values.tolist()

    @property
    def outputs(self) -> int:
        return self.values.numel() or self.shape_maps

    @torch.no_grad()
    def add_classes(self, values: Sequence[int]) -> None:
        """Give the head an output for each value that it lacks, and change no prediction."""
        known = self.classes
        if new := [value for value in values if value not in known]:
            old, total = len(known), len(known) + len(new)
            check_class_count(total)
            for network in (self.learner, self.average):
                # Just below the mean of the old scores, and so always below the highest.
                network.head[old:total] = network.head[:old].mean(dim=0)
                network.bias[old:total] = network.bias[:old].mean() - 1
            self.values = self.values.new_tensor(known + new)

    def forward(self, x: Tensor, context: Tensor | None = None) -> Tensor:
        """Map a binned batch, in the model's scale and `compressed`, to scores."""
        return (self.learner if self.training else self.average)(x, self.outputs, context)


def check_class_count(count: int) -> None:
    if count > MAX_CLASSES:
        raise BadInput(
            f"The labels hold {count} values, and the limit is {MAX_CLASSES} classes. If each "
            "value is one object, choose the instance task."
        )
