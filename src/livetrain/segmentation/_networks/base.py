"""What training and prediction need of a network, and how one of the user's own gives it."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from livetrain._networks import Geometry, build_network, probe, seeded
from livetrain.recipes import Network
from livetrain.segmentation._networks.config import ModelConfig

Sides = tuple[int, ...]
FEATURES = 16
"""The outputs that a network of the user's own is built with. The head turns them into maps."""


class HeadedNetwork(nn.Module, ABC):
    """Maps (batch, channels, *space) to maps of the same size, through a linear head.

    Attributes
    ----------
    grid : tuple of int
        The sides of an input must be multiples of these.
    reach : tuple of int
        No pixel further away than this affects a pixel's output.
    stride : tuple of int
        The features are this much smaller than the input.
    head, bias : Parameter
        A row for each map. The head starts as 0, but for the first column of the maps in use.
    """

    grid: Sides
    reach: Sides
    stride: Sides
    head: nn.Parameter
    bias: nn.Parameter

    def forward(self, x: Tensor, outputs: int, context: Tensor | None = None) -> Tensor:
        """Return the first ``outputs`` maps of the head."""
        return self.maps(self.features(x, context), outputs)

    @abstractmethod
    def features(self, x: Tensor, context: Tensor | None) -> Tensor:
        """Return what the head takes. Any ``context`` has features for each cell of the grid."""

    @abstractmethod
    def maps(self, x: Tensor, outputs: int) -> Tensor: ...


class OwnNetwork(HeadedNetwork):
    """``module`` is what the user's function has built."""

    def __init__(
        self, config: ModelConfig, outputs: int, generator: torch.Generator, network: Network
    ) -> None:
        super().__init__()
        self.grid, self.reach = tuple(config.grid), tuple(config.reach)
        self.stride = (1,) * config.ndim
        with seeded(generator):
            self.module = build_network(network, config.channels, FEATURES, config.ndim, self.grid)
        self.head = nn.Parameter(torch.zeros(outputs, 1, FEATURES))
        self.bias = nn.Parameter(torch.zeros(outputs))

    def features(self, x: Tensor, context: Tensor | None) -> Tensor:
        return self.module(x.contiguous())  # another layout would break a call of `view`

    def maps(self, x: Tensor, outputs: int) -> Tensor:
        maps = self.head[:outputs, 0] @ x.flatten(2) + self.bias[:outputs, None]
        return maps.unflatten(2, x.shape[2:])


def geometry_of(network: Network, channels: int, ndim: int) -> Geometry:
    with seeded(torch.Generator()):
        return probe(build_network(network, channels, FEATURES, ndim), channels, FEATURES, ndim)


def enlarged(maps: Tensor, factors: Sequence[int]) -> Tensor:
    if max(factors) == 1:
        return maps
    mode = "bilinear" if len(factors) == 2 else "trilinear"
    return functional.interpolate(maps, scale_factor=list(map(float, factors)), mode=mode)
