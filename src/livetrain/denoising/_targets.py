"""What the network is asked for: the clean image, or else pixels that it is not shown."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from livetrain._io.normalising import LIMIT

_HIDDEN = 0.3
_AROUND = np.array([[1, 2, 1], [2, 0, 2], [1, 2, 1]], np.float32)


def with_blind_spots(
    noisy: NDArray[np.float32], rng: np.random.Generator
) -> tuple[NDArray[np.float32], NDArray[np.bool_]]:
    """Hide some pixels behind the mean of their neighbours; return that, and which they are.

    The neighbours tell of a pixel's signal, but not of its noise. So the best guess of a hidden
    pixel is the clean one (Noise2Void, Krull et al. 2019; Noise2Self, Batson and Royer 2019).
    """
    spots = rng.random(noisy.shape) < _HIDDEN
    # Half of them hide the next one in their row too: a scanner's noise is alike along it.
    spots[..., 1:] |= (spots & (rng.random(noisy.shape) < 0.5))[..., :-1]
    kernel = _AROUND[(None,) * (noisy.ndim - 2)]
    shown = (~spots).astype(np.float32)
    sums, weights = (ndimage.convolve(x, kernel, mode="constant") for x in (noisy * shown, shown))
    return np.where(spots, sums / np.maximum(weights, 1), noisy), spots


def matched(clean: NDArray[Any], noisy: NDArray[Any], counts: NDArray[np.bool_]) -> NDArray[Any]:
    """Return a clean image in the noisy one's scale, as it is often taken with more light."""
    found = []
    for own, other, has_data in zip(clean, noisy, counts, strict=True):
        where = has_data & ~_specks(own, other)
        # Its own noise would make the gain too low, most of all for a few spots in the dark.
        gain, offset = line_through(_smoothed(own, where), _smoothed(other, where))
        found.append(gain * own + offset)
    return np.array(found, np.float32)


def _specks(clean: NDArray[Any], noisy: NDArray[Any]) -> NDArray[np.bool_]:
    """Return what is very bright in the clean image alone, as hot pixels and cosmic rays are."""
    spots = ndimage.label(clean > LIMIT)[0]
    return np.isin(spots, [0, *np.unique(spots[noisy > 1])], invert=True)


def _smoothed(image: NDArray[Any], where: NDArray[np.bool_]) -> NDArray[Any]:
    sums, counts = (ndimage.uniform_filter(x, 5) for x in (image * where, np.float32(where)))
    return np.asarray(sums[where] / counts[where])


def line_through(x: NDArray[Any], y: NDArray[Any]) -> tuple[float, float]:
    """Return the gain and the offset that bring ``x`` closest to ``y``. Only ``y`` may be noisy."""
    if not x.size:
        return 1.0, 0.0
    x_mean, y_mean = x.mean(dtype=np.float64), y.mean(dtype=np.float64)
    variance = np.mean((x - x_mean) ** 2)
    gain = np.mean((x - x_mean) * (y - y_mean)) / variance if variance else 1.0
    return float(gain), float(y_mean - gain * x_mean)
