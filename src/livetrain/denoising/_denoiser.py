"""The model, and its result on an image of any size."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from livetrain._io.channels import find_channels
from livetrain._io.normalising import LIMIT
from livetrain._io.regions import Box, around, shape_of
from livetrain._io.stack import MAX_CHANNELS, Stack
from livetrain._networks import (
    AveragedModel,
    Geometry,
    IntensityScale,
    ScaledImage,
    Tiles,
    build_network,
    padded_to,
    probe,
    seeded,
)
from livetrain.denoising._network import SIZES, FilterMixer
from livetrain.recipes import Network, PredictSettings, name_of_network

TILE = {2: (1024, 1024), 3: (32, 192, 192)}


@dataclass(frozen=True, kw_only=True)
class ModelConfig:
    """All that it takes to build a model again, but its weights.

    Attributes
    ----------
    channels : int
        Those of the first image that it was trained on, which an exported model takes.
    intensity : IntensityScale, optional
        A model of an earlier release has none.
    channel_names : sequence of str
        Those of the ``intensity`` scale's channels, if they have any.
    network : str
        The name of a network of the user's own, which has this ``grid`` and ``reach``.
    """

    ndim: int
    channels: int
    intensity: IntensityScale | None = None
    channel_names: Sequence[str] = ()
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
        is_known &= all(isinstance(name, str) for name in self.channel_names)
        return is_known and (
            not self.network or Geometry(self.grid, self.reach).is_sensible(self.ndim)
        )

    def scaled(self, image: Stack) -> ScaledImage:
        """Give each channel the scale of the one with its name, or else of that in its place."""
        names = image.picked_names or [""] * image.channels
        is_a_part = image.channels < image.size("C") == self.channels  # of a file like its own
        places = image.picked if image.picked and is_a_part else range(image.channels)
        found = zip(places, names, find_channels(names, self.channel_names), strict=True)
        own = [index if name and index is not None else place for place, name, index in found]
        scale = self.intensity and self.intensity.for_channels(own)
        return ScaledImage(image, scale, by_channel=True)

    def with_network(self, network: Network) -> Self:
        with seeded(torch.Generator()):
            geometry = probe(build_network(network, 1, 1, self.ndim), 1, 1, self.ndim)
        return replace(self, network=name_of_network(network), **geometry._asdict())


class Denoiser(AveragedModel):
    """Maps a normalised batch to the same shape. It takes each channel by itself."""

    config: ModelConfig
    averaged_steps = 300
    # A bright patch has many times the noise of a dark one, and would otherwise set the course.
    max_gradient = 0.02

    def __init__(self, config: ModelConfig, seed: int = 0, network: Network | None = None) -> None:
        super().__init__()
        self.config = config
        with seeded(torch.Generator().manual_seed(seed)):
            self.learner, self.average = (self._new_network(network) for _ in range(2))
        self.start_average()

    @property
    def geometry(self) -> Geometry:
        if isinstance(self.average, FilterMixer):
            return self.average.geometry
        return Geometry(self.config.grid, self.config.reach)

    def forward(self, x: Tensor) -> Tensor:
        network = self.learner if self.training else self.average
        usual = x.clamp(-LIMIT, LIMIT)
        planes = padded_to(usual, self.geometry.grid).flatten(0, 1)[:, None]
        found = network(planes)[tuple(map(slice, (None, None, *x.shape[2:])))]
        return found.reshape(x.shape) + (x - usual)  # a very bright spot keeps its height

    def _new_network(self, network: Network | None) -> nn.Module:
        config = self.config
        if not config.network:
            return FilterMixer(config.ndim, config.size)
        return build_network(network or config.network, 1, 1, config.ndim, config.grid)


@contextmanager
def denoised(model: Denoiser, image: Stack, settings: PredictSettings) -> Iterator[Any]:
    """Give the region as float32 in the image's scale, with its channels first."""
    with Tiles(image.extent, TILE[model.config.ndim], settings) as tiles:
        result = tiles.array(np.float32, image.channels)
        for core, target in tiles.visit():
            result[:, *target] = denoised_box(model, image, core)
        yield result


@torch.no_grad()
def denoised_box(model: Denoiser, image: Stack, box: Box) -> NDArray[np.float32]:
    """Pixels that have no data become NaN, but padding stays 0."""
    grid, reach = model.geometry
    source, inner, _ = around(box, image.extent, reach, grid)
    scaled = model.config.scaled(image)
    (pixels, missing), space = scaled.read(source, np.inf), shape_of(source)[-model.config.ndim :]
    for channel in pixels:  # one at a time, so that memory does not grow with their number
        x = torch.from_numpy(channel).reshape(1, 1, *space).to(model.device)
        channel[...] = model(x).reshape(channel.shape).cpu().numpy()
    pixels = scaled.range.restored(pixels)
    if missing is not None:
        pixels[missing] = np.where(image.read(source)[missing] == 0, 0, np.nan)
    return pixels[:, *inner]
