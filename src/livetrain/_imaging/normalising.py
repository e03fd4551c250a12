"""Bringing any image to the same range."""

import math
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

_PERCENTILES = (1.0, 99.8)
_SAMPLED_PIXELS = 250_000
_LIMIT = 8.0  # keeps a hot pixel from swamping a whole batch's statistics


@dataclass(frozen=True, eq=False)
class Normaliser:
    """Maps each channel of one image, and any crop of it, to about -1 to 1."""

    centre: NDArray[np.float64]
    half_range: NDArray[np.float64]

    @classmethod
    def fit(cls, image: NDArray[Any]) -> Self:
        """Measure a (channels, Y, X) image."""
        stride = max(1, math.isqrt(image[0].size // _SAMPLED_PIXELS))
        pixels = image[:, ::stride, ::stride].astype(np.float64)
        low, high = np.percentile(pixels, _PERCENTILES, axis=(1, 2), keepdims=True)
        # In an almost empty image the percentiles coincide, and the few bright pixels count.
        flat = high <= low
        low = np.where(flat, pixels.min(axis=(1, 2), keepdims=True), low)
        high = np.where(flat, pixels.max(axis=(1, 2), keepdims=True), high)
        return cls((low + high) / 2, np.where(high > low, (high - low) / 2, 1.0))

    def __call__(self, crop: NDArray[Any]) -> NDArray[np.float32]:
        return ((crop - self.centre) / self.half_range).clip(-_LIMIT, _LIMIT).astype(np.float32)
