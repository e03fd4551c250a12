"""From an image of any size to labels, tile by tile."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor

from livetrain._imaging.components import Components, scratch
from livetrain._imaging.regions import Box, around, cover, shape_of, whole, within
from livetrain._imaging.stack import Stack, as_volume
from livetrain.segmentation._network import Segmenter
from livetrain.segmentation._objects import flooded, relief_of
from livetrain.segmentation._targets import binned

TILE = {2: (1024, 1024), 3: (96, 192, 192)}
_FEW_MAPS = 8  # more than this many take so much memory that tiles are halved
_WALK = 12  # the network's pixels around a tile from which the foreground may walk into it
_FLOOD = 64  # and those from which a seed may flood it

Progress = Callable[[float], object]


def predict(model: Segmenter, image: ArrayLike) -> NDArray[np.integer[Any]]:
    """Return the label value, or the object's number, of each pixel.

    The image is a plane or a volume, as the model was trained on, with any channels first. The
    model must be in eval mode. This is the ``predict`` of the recipe's tasks, so
    ``worker.preview(image)`` calls it on a snapshot.
    """
    stack = Stack.of(image, model.design.ndim)
    with segmented(model, stack) as labels:
        return labels[whole(stack.extent)]


def fitted(model: Segmenter, image: Stack) -> Stack:
    """Return an image as a model takes it, or say why it cannot."""
    image.check_channels(model.design.channels)
    return as_volume(image) if model.design.ndim == 3 else image


@contextmanager
def segmented(
    model: Segmenter,
    image: Stack,
    region: Box | None = None,
    *,
    progress: Progress = lambda fraction: None,
    doubt: NDArray[Any] | None = None,
    hasty: bool = False,
) -> Iterator[Any]:
    """Yield the labels of an image, or of a region of it, as an array that may lie on the disk.

    Parameters
    ----------
    progress : callable
        Hears after each tile how much is done. It may raise, to give up.
    doubt : array, optional
        Is filled with how unsure the network is in the region, from 0 to 255.
    hasty : bool
        Give a 3D network a third of its context. That is close, and many times quicker on a slice.
    """
    image = fitted(model, image)
    region = region or whole(image.extent)
    design, shape = model.design, shape_of(region)
    shrink = 1 if model.outputs <= _FEW_MAPS else 2
    tile = [side // shrink for side in TILE[design.ndim]]
    cores = list(cover(region, tile))

    def tiles(share: float) -> Iterator[tuple[Box, Box, Tensor]]:
        for number, core in enumerate(cores, 1):
            inner, maps = _maps_around(model, image, core, hasty)
            if doubt is not None:
                doubt[within(core, region)] = _doubt(model, maps[:, *inner])
            yield within(core, region), inner, maps
            progress(share * number / len(cores))

    with ExitStack() as arrays:

        def array(dtype: Any) -> Any:
            return arrays.enter_context(scratch(shape, dtype, tile))

        if design.kind == "semantic":
            values = np.array(model.classes, _type_for(model.classes))
            labels = array(values.dtype)
            for target, inner, maps in tiles(1):
                classes = maps[:, *inner].max(dim=0).indices  # `argmax` is many times slower
                labels[target] = values[classes.cpu().numpy()].reshape(shape_of(target))
            yield labels
            return
        height, seeds = array(np.float16), Components(array(np.uint32), tile)
        for target, inner, maps in tiles(0.8):
            relief = relief_of(design, (maps.softmax(0) if design.sparse else maps).cpu().numpy())
            height[target], *seeded = (part[inner].reshape(shape_of(target)) for part in relief)
            seeds.add(target, *seeded)
        seeds.join(design.smallest)
        labels = array(_type_for([2**8, seeds.count]))
        for number, core in enumerate(cover(whole(shape), tile), 1):
            source, inner, _ = around(core, shape, [_FLOOD * n for n in design.bins])
            space = shape_of(source)[-design.ndim :]
            flood = flooded(height[source].reshape(space), seeds[source].reshape(space))
            labels[core] = flood.reshape(shape_of(source))[inner]
            progress(0.8 + 0.2 * number / len(cores))
        yield labels


@torch.no_grad()
def _maps_around(model: Segmenter, image: Stack, core: Box, hasty: bool) -> tuple[Box, Tensor]:
    """Return the maps of a tile and of the margin that they depend on, and the tile's place."""
    design, network = model.design, model.average
    margin = (np.array(network.reach) + _WALK * design.learns_masks) * design.bins
    margin //= 3 if hasty and design.ndim == 3 else 1
    grid = np.multiply(network.grid, design.bins)
    tile = around(core, image.extent, margin.tolist(), grid.tolist())
    space = shape_of(tile.source)[-design.ndim :]
    pixels = image.normaliser(image.read(tile.source).reshape(-1, *space))
    pixels = np.pad(pixels, [(0, 0), *((0, rest) for rest in -np.array(space) % grid)], "edge")
    x = torch.from_numpy(binned(pixels, design.bins)).to(model.values.device)
    maps = network.enlarged(model(x.expand(1, design.channels, *x.shape[1:])), design.bins)
    return tile.inner[-design.ndim :], maps[0][whole([model.outputs, *space])]


def _doubt(model: Segmenter, maps: Tensor) -> NDArray[np.uint8]:
    if model.design.learns_masks:
        lead = (2 * maps[0].sigmoid() - 1).abs()
    else:
        first, second = maps.softmax(dim=0).topk(2, dim=0).values
        lead = first - second
    return (255 * (1 - lead)).byte().cpu().numpy()


def _type_for(values: Sequence[int]) -> np.dtype[Any]:
    types = (np.iinfo(code) for code in ("u1", "u2", "i2", "u4", "i4", "i8"))
    return next(kind.dtype for kind in types if kind.min <= min(values) and max(values) <= kind.max)
