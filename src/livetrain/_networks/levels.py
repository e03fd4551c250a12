"""How bright and how noisy an image is. In torch, so that an exported model measures it alike."""

import math
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from livetrain._io.stack import Stack

_RUNS, _RUN = 1024, 16  # the sample: so many runs of so many pixels, which show the noise
_GOLDEN = (5**0.5 - 1) / 2  # its multiples spread evenly, and fall on no grid
_QUANTILES = 0.02, 0.5, 0.99
_SIGNAL = 6  # times the noise, from which a pixel is more than background

_measured = WeakKeyDictionary[Stack, "Levels"]()


class Levels(NamedTuple):
    """Each has a number for each channel. Zeros are left out, since they may be only padding.

    Attributes
    ----------
    dark, median, bright : Tensor
        The 2nd, the 50th and the 99th percentile.
    signal : Tensor
        How far the things in the image stand above ``dark``, be they few or many; or 0.
    zeros : Tensor
        The share of the pixels that are 0, or have no data.
    quiet, noise : Tensor
        About the standard deviation from pixel to pixel: in the smoothest parts, which are
        background even in a dense field, and in the smoother half.
    """

    dark: Tensor
    median: Tensor
    bright: Tensor
    signal: Tensor
    zeros: Tensor
    quiet: Tensor
    noise: Tensor

    @property
    def contrast(self) -> Tensor:
        return torch.maximum(self.bright - self.dark, self.signal)


def levels_of(image: Stack) -> Levels:
    """Measure an image once. Blocks."""
    if image not in _measured:
        _measured[image] = levels_in(image, image.sample())
    return _measured[image]


def levels_in(image: Stack, crop: NDArray[np.generic]) -> Levels:
    """Measure some of an image's pixels, which have their channels first."""
    flat = crop.reshape(len(crop), -1)
    with torch.device("cpu"), torch.inference_mode(False):
        picked = flat[:, _places(torch.tensor(flat.shape[1])).numpy()]
        if (missing := image.no_data_in(picked)) is not None:
            picked = np.where(missing, 0, picked)
        return _measure(torch.from_numpy(picked.astype(np.float64)))


def levels_of_batch(images: Tensor) -> Levels:
    """Measure (batch, channels, *space), which is 0 where it has no data."""
    flat = images.flatten(2)
    count = torch.ones_like(flat[0, 0], dtype=torch.int64).sum()  # a traced shape would be fixed
    return _measure(flat[:, :, _places(count)])


def first_channels(count: int, available: int) -> NDArray[np.intp]:
    """Return the indices of the first channels. The last one stands for any that are lacking."""
    return np.minimum(np.arange(count), available - 1)


def _quantiles(values: Tensor, counts: Tensor, fractions: tuple[float, ...]) -> tuple[Tensor, ...]:
    """Return quantiles of the values that count, along the last axis. Of none they are 0."""
    ordered = _sorted(torch.where(counts, values, math.inf))  # ONNX has no quantile
    last = (counts.sum(-1, keepdim=True) - 1).clamp(min=0)
    found = ordered.gather(-1, (last * torch.tensor(fractions, dtype=torch.float64)).long())
    return torch.where(found < math.inf, found, 0).unbind(-1)


def _sorted(values: Tensor) -> Tensor:
    if torch.jit.is_tracing() or torch.compiler.is_exporting():  # type: ignore[attr-defined]
        return values.sort(-1).values
    return torch.from_numpy(np.sort(values.numpy()))  # which is ten times as fast


def _places(count: Tensor) -> Tensor:
    fractions = torch.from_numpy(np.arange(_RUNS) * _GOLDEN % 1)
    starts = (fractions * (count - _RUN + 1).clamp(min=0)).long()
    return torch.minimum(starts[:, None] + torch.arange(_RUN), count - 1)


def _measure(runs: Tensor) -> Levels:
    pixels = runs.flatten(-2)
    dark, median, bright = _quantiles(pixels, pixels != 0, _QUANTILES)
    # The second difference has nothing of a slope, and is twice the noise on average.
    roughness = (runs[..., 2:] - 2 * runs[..., 1:-1] + runs[..., :-2]).abs().mean(-1) / 2
    quiet, noise = _quantiles(roughness, roughness > 0, (0.03, 0.25))
    heights = pixels - dark[..., None]
    (signal,) = _quantiles(heights, (heights > _SIGNAL * noise[..., None]) & (pixels != 0), (0.75,))
    return Levels(
        dark, median, bright, signal, (pixels == 0).to(pixels.dtype).mean(-1), quiet, noise
    )
