"""Running a model on an image of any size, tile by tile."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from typing import Any

import numpy as np
import torch
from torch import Tensor

from livetrain._imaging.components import scratch
from livetrain._imaging.regions import Box, around, cover, shape_of, whole, within
from livetrain._imaging.stack import Stack
from livetrain.recipes import PredictSettings
from livetrain.segmentation._networks.config import binned
from livetrain.segmentation._networks.segmenter import Segmenter

TILE = {2: (1024, 1024), 3: (96, 192, 192)}
_FEW_MAPS = 8  # more than this many take so much memory that tiles are halved


class Tiles(ExitStack):
    """One prediction, in a ``with`` block. ``certainty`` rates maps from 0 to 1 for each pixel."""

    def __init__(
        self,
        model: Segmenter,
        image: Stack,
        settings: PredictSettings,
        certainty: Callable[[Tensor], Tensor],
    ) -> None:
        super().__init__()
        self.model, self.progress = model, settings.progress
        self._image, self._settings, self._certainty = image, settings, certainty
        self._region = settings.region or whole(image.extent)
        self.shape = shape_of(self._region)
        self.size = [n // (1 if model.outputs <= _FEW_MAPS else 2) for n in TILE[model.config.ndim]]

    def array(self, dtype: Any) -> Any:
        """Return an array of the region's shape, maybe on disk, that lasts as long as the block."""
        return self.enter_context(scratch(self.shape, dtype, self.size))

    def maps(self, share: float = 1, margin: int = 0) -> Iterator[tuple[Box, Box, Tensor]]:
        """Yield each tile's place in the region, its place in its maps, and the maps.

        This is ``share`` of all the work. The maps are right for ``margin`` pixels around a tile.
        """
        cores = list(cover(self._region, self.size))
        for number, core in enumerate(cores, 1):
            target, (inner, maps) = within(core, self._region), self._maps_around(core, margin)
            if (uncertainty := self._settings.uncertainty) is not None:
                values = (255 * (1 - self._certainty(maps[:, *inner]))).byte().cpu().numpy()
                uncertainty[target[-uncertainty.ndim :]] = values
            yield target, inner, maps
            self.progress(share * number / len(cores))

    @torch.no_grad()
    def _maps_around(self, core: Box, extra: int) -> tuple[Box, Tensor]:
        model, image = self.model, self._image
        config, network = model.config, model.average
        margin = (np.array(network.reach) + extra) * config.bins
        # A third of the context is close, and on one slice of a volume many times quicker.
        margin //= 3 if self._settings.quick and config.ndim == 3 else 1
        grid = np.multiply(network.grid, config.bins)
        tile = around(core, image.extent, margin.tolist(), grid.tolist())
        space = shape_of(tile.source)[-config.ndim :]
        pixels = image.normaliser(image.read(tile.source).reshape(-1, *space))
        pixels = np.pad(pixels, [(0, 0), *((0, rest) for rest in -np.array(space) % grid)], "edge")
        x = torch.from_numpy(binned(pixels, config.bins)).to(model.values.device)
        maps = network.enlarged(model(x.expand(1, config.channels, *x.shape[1:])), config.bins)
        return tile.inner[-config.ndim :], maps[0][whole([model.outputs, *space])]


def smallest_type(values: Sequence[int]) -> np.dtype[Any]:
    types = (np.iinfo(code) for code in ("u1", "u2", "i2", "u4", "i4", "i8"))
    return next(kind.dtype for kind in types if kind.min <= min(values) and max(values) <= kind.max)
