"""A segmenter for other programs."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from livetrain._control import BadInput
from livetrain._io.normalising import LIMIT
from livetrain._networks import MAX_INPUT, Exportable, padded_to, scaled_batch
from livetrain.segmentation._networks.base import enlarged
from livetrain.segmentation._networks.inputs import compressed
from livetrain.segmentation._networks.segmenter import Segmenter

Activate = Callable[[Tensor], Tensor]


def exportable(model: Segmenter, activate: Activate, maps: list[str]) -> Exportable:
    config, network = model.config, model.average
    if config.context_width:
        raise BadInput(
            "A model with DINOv2 cannot be exported for other programs. Save it as a livetrain "
            "model, or train the plain U-Net."
        )
    grid, reach = (np.multiply(x, config.bins).tolist() for x in (network.grid, network.reach))
    return Exportable(
        module=_OnRawPixels(model, activate, grid),
        task=f"{config.kind} segmentation",
        network=config.network,
        channels=config.channels,
        maps=maps,
        grid=grid,
        reach=reach,
        channel_names=config.channel_names,
        pixel_size=config.pixel_size,
    )


class _OnRawPixels(nn.Module):
    """All that prediction does, up to the maps. Those are 0 where the image has no data."""

    def __init__(self, model: Segmenter, activate: Activate, grid: list[int]) -> None:
        super().__init__()
        self.network, self._activate, self._grid = model.average, activate, grid
        self._config, self._outputs = model.config, model.outputs

    def forward(self, image: Tensor) -> Tensor:
        config, limit = self._config, MAX_INPUT if self._config.intensity else LIMIT
        x, missing, *_ = scaled_batch(image, config.intensity)
        x = padded_to(x.clamp(-limit, limit), self._grid)
        pool: Any = functional.avg_pool2d if config.ndim == 2 else functional.avg_pool3d
        x = pool(x, config.bins) if max(config.bins) > 1 else x
        maps = self.network(compressed(x, config), self._outputs)
        maps = enlarged(maps, config.bins)[tuple(map(slice, (None, None, *image.shape[2:])))]
        return torch.where(missing, 0, self._activate(maps))
