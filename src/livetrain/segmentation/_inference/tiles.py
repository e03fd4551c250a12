"""A network's maps for an image of any size, and labels on the image's own grid."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from livetrain._control import BadInput
from livetrain._io.regions import (
    Box,
    Tile,
    around,
    box_at,
    cover,
    padded,
    shape_of,
    start_of,
    whole,
    within,
)
from livetrain._io.scratch import scratch
from livetrain._networks import Tiles, cell_centres, context_of
from livetrain.recipes import PredictSettings
from livetrain.segmentation._networks.base import enlarged
from livetrain.segmentation._networks.config import binned
from livetrain.segmentation._networks.inputs import ModelInput, compressed
from livetrain.segmentation._networks.segmenter import Segmenter

TILE = {2: (1024, 1024), 3: (96, 192, 192)}
_RESCALED_TILE = 512, 512
_FEW_MAPS = 8  # more than this many take so much memory that they are made in parts of a tile


class MapTiles(Tiles):
    """The tiles of a model's maps. ``certainty`` rates those from 0 to 1 for each pixel."""

    def __init__(
        self,
        model: Segmenter,
        image: ModelInput,
        settings: PredictSettings,
        certainty: Callable[[Tensor], Tensor],
    ) -> None:
        is_slim = model.outputs <= _FEW_MAPS and model.config.is_built_in
        size = [n // (1 if is_slim else 2) for n in TILE[model.config.ndim]]
        super().__init__(image.extent, size, settings)
        self.model, self._image, self._certainty = model, image, certainty
        self._missing: Any = None  # an array, once some pixels have no data

    def maps(self, share: float = 1, margin: int = 0) -> Iterator[tuple[Box, Box, Tensor]]:
        """Yield each tile's place in the region, its place in its maps, and the maps.

        This is ``share`` of all the work. The maps are right for ``margin`` pixels around a tile.
        """
        for core, _ in self.visit(share):
            for part, inner, maps in self._maps_in(core, margin):
                target = within(part, self.region)
                if (uncertainty := self.settings.uncertainty) is not None:
                    values = (255 * (1 - self._certainty(maps[:, *inner]))).byte().cpu().numpy()
                    uncertainty[target[-uncertainty.ndim :]] = values
                yield target, inner, maps

    def has_data(self, target: Box) -> NDArray[np.bool_] | bool:
        """Return which pixels at this place in the region have data."""
        return True if self._missing is None else ~self._missing[target]

    def without_no_data(self, labels: Any) -> Any:
        """Set the region's labels to 0 where the image has no data. Call it after `maps`."""
        for box in self.boxes if self._missing is not None else ():
            labels[box] = labels[box] * self.has_data(box)
        return labels

    @torch.no_grad()
    def _maps_in(self, core: Box, extra: int) -> Iterator[tuple[Box, Box, Tensor]]:
        model, bins = self.model, self.model.config.bins
        network, ndim = model.average, len(bins)
        tile, features = self._features_around(core, extra)
        if features.sum().isnan():  # which would pass for background
            raise BadInput(
                f"The network gives NaN for {self._image.image.name}. Use an earlier epoch, or "
                "train again."
            )
        if model.outputs <= _FEW_MAPS:
            maps = enlarged(network.maps(features, model.outputs), bins)
            space = shape_of(tile.source)[-ndim:]
            yield core, tile.inner[-ndim:], maps[0][whole([model.outputs, *space])]
            return
        # The head needs almost no context, so the tile's wide margin gets no maps.
        cell = np.multiply(network.stride, bins)
        margin = ((3 + extra) * cell).tolist()
        space = padded(np.multiply(features.shape[2:], cell).tolist(), len(core), 1)
        for part in cover(core, [max(1, side // 2) for side in self.size]):
            source, inner, _ = around(within(part, tile.source), space, margin, cell.tolist())
            spans = zip(source[-ndim:], cell, strict=True)
            crop = features[:, :, *(slice(s.start // n, -(-s.stop // n)) for s, n in spans)]
            yield part, inner[-ndim:], enlarged(network.maps(crop, model.outputs), bins)[0]

    def _features_around(self, core: Box, extra: int) -> tuple[Tile, Tensor]:
        model, image = self.model, self._image
        config, network = model.config, model.average
        margin = (np.array(network.reach) + extra) * config.bins
        # A third of the context is close, and on one slice of a volume many times quicker.
        margin //= 3 if self.settings.quick and config.ndim == 3 else 1
        grid = np.multiply(network.grid, config.bins)
        tile = around(core, image.extent, margin.tolist(), grid.tolist())
        space = shape_of(tile.source)[-config.ndim :]
        pixels, missing = image.read(tile.source)
        if missing is not None:
            self._missing = self.array(bool) if self._missing is None else self._missing
            missing = missing.reshape(shape_of(tile.source))
            self._missing[within(core, self.region)] = missing[tile.inner]
        pixels = np.pad(pixels, [(0, 0), *((0, rest) for rest in -np.array(space) % grid)], "edge")
        x = compressed(torch.from_numpy(binned(pixels, config.bins)).to(model.device), config)
        x = x.expand(1, config.channels, *x.shape[1:])
        return tile, network.features(x, self._context_for(tile.source, x))

    def _context_for(self, source: Box, x: Tensor) -> Tensor | None:
        """Return a pretrained network's features for a tile, whose binned pixels are ``x``."""
        image, bins = self._image, self.model.config.bins
        if not (backbone := self.model.backbone()):
            return None

        def read(box: Box) -> NDArray[np.float32]:
            self.settings.progress(self.done)  # so that it can be cancelled
            spans = zip(box, bins, image.extent[-2:], strict=True)
            plane = (slice(s.start * n, min(s.stop * n, length)) for s, n, length in spans)
            return binned(image.read((*source[:-2], *plane))[0], bins)

        shape = (-(-np.array(image.extent[-2:]) // bins)).tolist()
        start = np.array(start_of(source)[-2:]) // bins
        context = context_of(backbone, read, shape, box_at(start, x.shape[2:]))
        cells = cell_centres(x.shape[2:], self.model.average.grid) + start[:, None, None]
        return context.at(cells)[None].to(x.device)


@contextmanager
def on_own_grid(
    label: Callable[[PredictSettings], AbstractContextManager[Any]],
    seen: ModelInput,
    settings: PredictSettings,
) -> Iterator[Any]:
    """Give the labels of a region of the image. ``label`` gives those of the rescaled image."""
    with Tiles(seen.image.extent, _RESCALED_TILE, settings) as tiles:
        back, wanted, unsure = seen.rescaling.reverse, settings.uncertainty, None
        rescaled = back.needed_for(tiles.region)
        if wanted is not None:
            unsure = tiles.enter_context(scratch(shape_of(rescaled), np.uint8, tiles.size))
        found = tiles.enter_context(label(replace(settings, region=rescaled, uncertainty=unsure)))
        labels, tiles.done = tiles.array(found.dtype), 1
        for box, target in tiles.visit():
            source, missing = within(back.needed_for(box), rescaled), seen.scaled.read(box)[1]
            labels[target] = back.labels(found[source], box) * (missing is None or ~missing[0])
            if unsure is not None:
                values = back.intensities(unsure[source], box).clip(0, 255).astype(np.uint8)
                wanted[target[-wanted.ndim :]] = values.reshape(values.shape[-wanted.ndim :])
        yield labels


def smallest_type(values: Sequence[int]) -> np.dtype[Any]:
    types = (np.iinfo(code) for code in ("u1", "u2", "i2", "u4", "i4", "i8"))
    return next(kind.dtype for kind in types if kind.min <= min(values) and max(values) <= kind.max)
