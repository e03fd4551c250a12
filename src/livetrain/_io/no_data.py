"""Pixels that hold no measurement: NaN, infinity, or a number that stands for "no data".

Registration, stitching and masking leave them. A number counts as such a mark only if the image's
other values are nowhere near it.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

CODES = (-9999, -32_767, -32_768, -65_504, -99_999, -999_999, -(2**31) + 1, -(2**31))
HUGE = 1e19  # such as the limits of float32, and the fill values of netCDF and numpy.ma
STRIPS = (3, 31), (31, 3)
"""The least areas of zeros that are padding. They may reach out of the image."""
_LIMITS = 1e36
_FAR = 1e6


def may_have_marks(pixels: NDArray[Any]) -> bool:
    """A quick test, which most images fail whatever their range. None with NaN does."""
    return (
        pixels.dtype.kind in "if"
        and not CODES[0] < float(pixels.min()) <= float(pixels.max()) < HUGE
    )


def is_no_data(pixels: NDArray[Any], low: float, high: float) -> NDArray[np.bool_]:
    """Return which pixels of a channel have no data, if most others are from low to high."""
    if not may_have_marks(pixels):
        return np.zeros(pixels.shape, bool)
    values = pixels.astype(np.float64)
    missing = ~np.isfinite(values) | np.isin(values, [code for code in CODES if low > code / 2])
    return missing | (np.abs(values) >= max(HUGE, _FAR * abs(low), _FAR * abs(high)))


def only_data(pixels: NDArray[Any]) -> NDArray[Any]:
    """Return the pixels of a flat channel that have data."""
    if pixels.dtype.kind not in "if" or not (suspect := is_no_data(pixels, 0, 0)).any():
        return pixels
    rest, finite = pixels[~suspect], pixels[np.isfinite(pixels)]
    if len(np.unique(pixels[suspect & np.isfinite(pixels)])) > len(CODES):
        return finite  # the image's own values are that large
    if not rest.size:  # with nothing to compare, only the codes and the types' limits are marks
        sizes = np.abs(finite.astype(np.float64))
        return finite[(sizes >= HUGE) & (sizes < _LIMITS)]
    return pixels[~is_no_data(pixels, float(rest.min()), float(rest.max()))]


def padding_among(is_zero: NDArray[Any]) -> NDArray[np.bool_]:
    """Return the zeros that lie in a long strip of zeros, unlike a spot that is only very dark."""
    from scipy import ndimage  # slow to import

    found = np.zeros_like(is_zero)
    pairs = is_zero[..., 1:] & is_zero[..., :-1]
    for strip in STRIPS if (pairs[..., 1:, :] & pairs[..., :-1, :]).any() else ():  # a quick test
        size = (1,) * (is_zero.ndim - 2) + strip
        if (core := ndimage.minimum_filter(is_zero, size, mode="constant", cval=True)).any():
            found |= ndimage.maximum_filter(core, size, mode="constant")
    return found


def filled(crop: NDArray[Any], missing: NDArray[np.bool_], plain: float) -> NDArray[Any]:
    """Give the missing pixels their nearest neighbour's values, so that they make no edge."""
    from scipy import ndimage  # slow to import

    if missing.all():
        return np.full(crop.shape, plain)
    nearest = ndimage.distance_transform_edt(missing, return_distances=False, return_indices=True)
    return crop[:, *nearest]
