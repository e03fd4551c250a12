"""The model: a network that learns, and a running average of it that predicts."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any, Self

import torch
from torch import Tensor, nn

from livetrain._io.normalising import LIMIT
from livetrain._io.stack import MAX_CHANNELS
from livetrain._networks import (
    Geometry,
    IntensityScale,
    build_network,
    padded_to,
    probe,
    seeded,
    start_average,
)
from livetrain.denoising._network import SIZES, FilterMixer
from livetrain.recipes import Network, name_of_network


@dataclass(frozen=True, kw_only=True)
class ModelConfig:
    """All that it takes to build a model again, but its weights.

    Attributes
    ----------
    channels : int
        Those of the first image that it was trained on, which an exported model takes.
    intensity : IntensityScale, optional
        Its last channel stands for any further ones. A model of an earlier release has none.
    network : str
        The name of a network of the user's own, which has this ``grid`` and ``reach``.
    """

    ndim: int
    channels: int
    intensity: IntensityScale | None = None
    size: str = "small"
    network: str = ""
    grid: Sequence[int] = ()
    reach: Sequence[int] = ()

    @classmethod
    def from_stored(cls, stored: Mapping[str, Any]) -> Self:
        scale = stored.get("intensity")
        return cls(**{**stored, "intensity": scale and IntensityScale.from_stored(scale)})

    @property
    def is_sensible(self) -> bool:
        is_known = self.ndim in (2, 3) and self.size in SIZES and 1 <= self.channels <= MAX_CHANNELS
        return is_known and (
            not self.network or Geometry(self.grid, self.reach).is_sensible(self.ndim)
        )

    def with_network(self, network: Network) -> Self:
        with seeded(torch.Generator()):
            geometry = probe(build_network(network, 1, 1, self.ndim), 1, 1, self.ndim)
        return replace(self, network=name_of_network(network), **geometry._asdict())


class Denoiser(nn.Module):
    """Maps a normalised batch to the same shape. It takes each channel by itself.

    ``learner`` takes the steps; ``average`` follows it and predicts.
    """

    def __init__(self, config: ModelConfig, seed: int = 0, network: Network | None = None) -> None:
        super().__init__()
        self.config = config
        with seeded(torch.Generator().manual_seed(seed)):
            self.learner, self.average = (self._new_network(network) for _ in range(2))
        start_average(self.average, self.learner, config.network)

    @property
    def geometry(self) -> Geometry:
        if isinstance(self.average, FilterMixer):
            return self.average.geometry
        return Geometry(self.config.grid, self.config.reach)

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    def forward(self, x: Tensor) -> Tensor:
        network = self.learner if self.training else self.average
        usual = x.clamp(-LIMIT, LIMIT)
        planes = padded_to(usual, self.geometry.grid).flatten(0, 1)[:, None]
        found = network(planes)[tuple(map(slice, (None, None, *x.shape[2:])))]
        return found.reshape(x.shape) + (x - usual)  # a very bright spot keeps its height

    def get_extra_state(self) -> dict[str, Any]:
        return asdict(self.config)

    def set_extra_state(self, state: dict[str, Any]) -> None:
        self.config = ModelConfig.from_stored(state)

    def _new_network(self, network: Network | None) -> nn.Module:
        config = self.config
        if not config.network:
            return FilterMixer(config.ndim, config.size)
        return build_network(network or config.network, 1, 1, config.ndim, config.grid)
