"""A linear map of pixel values, and the range that an image has by itself."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from livetrain._io.no_data import only_data
from livetrain._io.regions import Box, box_at, padded, spread, whole

PERCENTILES = (1.0, 99.8)
LIMIT = 8.0
"""Keeps a hot pixel from swamping a whole batch's statistics."""

_MEASURED_WHOLE = 2048**2
_WINDOWS, _WINDOW = 48, 128


@dataclass(frozen=True)
class Normaliser:
    """Maps each channel's ``low`` to -1 and its ``high`` to 1, in any crop of one image."""

    low: tuple[float, ...]
    high: tuple[float, ...]

    @classmethod
    def fit(cls, pixels: NDArray[Any]) -> Self:
        """Measure (channels, pixels)."""
        return cls(*zip(*(_range(only_data(channel)) for channel in pixels), strict=True))

    def mapped(self, crop: NDArray[Any], limit: float) -> NDArray[np.float32]:
        """Map all pixels as they are. A grey crop is taken for each channel."""
        working = np.result_type(crop.dtype, np.float32)  # wider where float32 would lose digits
        middle, half = self._scale(crop.ndim)
        scaled = np.subtract(crop, middle.astype(working), dtype=working)
        scaled /= half.astype(working)
        return scaled.clip(-limit, limit, out=scaled).astype(np.float32, copy=False)

    def restored(self, crop: NDArray[np.float32]) -> NDArray[np.float32]:
        """Bring a normalised crop back to the image's own scale."""
        middle, half = self._scale(crop.ndim)
        return (crop * half + middle).astype(np.float32)

    def _scale(self, ndim: int) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        low, high = np.reshape([self.low, self.high], (2, -1) + (1,) * (ndim - 1))
        return low / 2 + high / 2, np.where(high > low, high / 2 - low / 2, 1.0)


def windows_to_measure(extent: Sequence[int]) -> list[Box]:
    """Return all of a small image, or windows spread evenly over a large one.

    They depend on the shape alone, so that the same pixels give the same result in any format.
    """
    if math.prod(extent) <= _MEASURED_WHOLE:
        return [whole(extent)]
    size = np.minimum(padded((_WINDOW, _WINDOW), len(extent), 1), extent).tolist()
    return [box_at(start, size) for start in sorted(spread(extent, size, _WINDOWS))]


def _range(pixels: NDArray[Any]) -> tuple[float, float]:
    if not pixels.size:
        return 0.0, 0.0
    low, high = np.percentile(pixels.astype(np.float64), PERCENTILES, overwrite_input=True)
    if high <= low:  # in an almost empty image, the few bright pixels count
        low, high = pixels.min(), pixels.max()
    return float(low), float(high)
