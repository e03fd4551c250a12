"""A pretrained network's features of an image, which give the U-Net its context.

They are slow to compute. So an image is cut into fixed windows, and those are cached by their
pixels: training, previews and each tile of a prediction then share them.
"""

import hashlib
import threading
from collections.abc import Callable, Hashable, Iterator, Sequence
from itertools import product
from typing import NamedTuple

import numpy as np
import torch
from cachetools import LRUCache
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from livetrain._io.regions import Box, Tile, around, intersection, shape_of, start_of, within
from livetrain._networks.dinov2 import Dinov2

TOKEN = 16
"""The side of the pixels that share one vector of features."""
_WINDOW, _OVERLAP = 20, 2  # in tokens; the time for each grows with the window

_cache = LRUCache[Hashable, Tensor](2**28, lambda features: features.nbytes)
_lock = threading.Lock()


class Context(NamedTuple):
    """Features (width, Y, X), of which the first is that of the image's token ``start``."""

    features: Tensor
    start: Sequence[int]

    def at(self, points: NDArray[np.floating]) -> Tensor:
        """Interpolate at (2, Y, X) places in the image. Return (width, Y, X)."""
        tokens = (np.moveaxis(points, 0, -1) + 0.5) / TOKEN - self.start
        places = torch.from_numpy(2 * tokens / self.features.shape[1:] - 1).float().flip(-1)
        return functional.grid_sample(
            self.features[None], places[None], padding_mode="border", align_corners=False
        )[0]


def context_of(
    backbone: Dinov2,
    read: Callable[[Box], NDArray[np.float32]],
    shape: Sequence[int],
    region: Box,
    is_wanted: Callable[[Box], bool] = lambda box: True,
) -> Context:
    """Return the features of a region. Blocks to compute those that are not cached.

    ``read`` gives a box of the normalised plane, which has this ``shape`` and may end inside the
    box. The features are 0 in each window that is not wanted.
    """
    grid = [-(-n // TOKEN) for n in shape]
    tokens = tuple(slice(span.start // TOKEN, -(-span.stop // TOKEN)) for span in region)
    tokens = around(tokens, grid, (1, 1)).source
    features = torch.zeros(backbone.width, *shape_of(tokens))
    for window in _windows(grid, tokens):
        if is_wanted(_in_pixels(window.core)):
            found = _features_of(backbone, read(_in_pixels(window.source)), shape_of(window.source))
            shared = intersection(window.core, tokens)
            features[:, *within(shared, tokens)] = found[:, *within(shared, window.source)]
    return Context(features, start_of(tokens))


def cell_centres(shape: Sequence[int], cell: Sequence[int]) -> NDArray[np.float32]:
    """Return the middle of each cell of a grid over ``shape``, as (2, Y, X)."""
    axes = (np.arange((n - 1) / 2, length, n) for length, n in zip(shape, cell, strict=True))
    return np.array(np.meshgrid(*axes, indexing="ij"), np.float32)


def _windows(grid: Sequence[int], tokens: Box) -> Iterator[Tile]:
    """Cut the image into windows of about one size, and yield those that hold some of a box."""
    spans = []
    for length, wanted in zip(grid, tokens, strict=True):
        edges = np.linspace(0, length, -(-length // _WINDOW) + 1).round().astype(int).tolist()
        cores = map(slice, edges, edges[1:])
        spans.append([x for x in cores if x.start < wanted.stop and wanted.start < x.stop])
    return (around(core, grid, (_OVERLAP, _OVERLAP)) for core in product(*spans))


def _features_of(backbone: Dinov2, pixels: NDArray[np.float32], tokens: tuple[int, ...]) -> Tensor:
    rests = np.multiply(tokens, TOKEN) - pixels.shape[1:]
    pixels = np.pad(pixels, [(0, 0), *((0, rest) for rest in rests)], "edge")
    key = backbone.digest, pixels.shape, hashlib.sha256(pixels.tobytes()).digest()
    with _lock:  # also while computing: the other thread is likely to want just this window
        if key not in _cache:
            with torch.inference_mode(False):
                _cache[key] = backbone.features(pixels, tokens).half()
        return _cache[key]


def _in_pixels(tokens: Box) -> Box:
    return tuple(slice(span.start * TOKEN, span.stop * TOKEN) for span in tokens)
