"""The shape of one object."""

import math
from collections.abc import Sequence
from itertools import combinations

import numpy as np
from numpy.typing import NDArray

from livetrain._measuring.boundaries import boundary_size

SHAPE_COLUMNS = {
    2: (
        "perimeter",
        "circularity",
        "axis_major_length",
        "axis_minor_length",
        "eccentricity",
        "solidity",
    ),
    3: ("surface_area", "sphericity", "axis_major_length", "axis_minor_length"),
}
_MIDDLES_OF_SIDES = np.array([(-0.5, 0), (0.5, 0), (0, -0.5), (0, 0.5)])


def shape_figures(mask: NDArray[np.bool_], spacing: Sequence[float]) -> tuple[float, ...]:
    """Return the figures that `SHAPE_COLUMNS` names."""
    pixels = np.count_nonzero(mask)
    size = pixels * math.prod(spacing)
    # That of a disc or a ball of this size. Smoothing leaves less of an object of a few pixels.
    least = (
        (4 * math.pi * size) ** (1 / 2) if mask.ndim == 2 else (36 * math.pi * size**2) ** (1 / 3)
    )
    boundary = max(least, boundary_size(mask, spacing))
    shortest, *_, longest = _axis_lengths(mask, spacing)
    if mask.ndim == 3:
        return boundary, least / boundary, longest, shortest
    eccentricity = math.sqrt(1 - (shortest / longest) ** 2) if longest else 0.0
    solidity = pixels / _pixels_in_hull(mask)
    return boundary, (least / boundary) ** 2, longest, shortest, eccentricity, solidity


def _pixels_in_hull(mask: NDArray[np.bool_]) -> int:
    """Count the pixels of scikit-image's convex hull, row by row, without drawing it."""
    from scipy.spatial import ConvexHull  # slow to import

    rows = np.flatnonzero(mask.any(axis=1))
    first, last = mask.argmax(axis=1), mask.shape[1] - 1 - mask[:, ::-1].argmax(axis=1)
    ends = np.transpose([[rows, rows], [first[rows], last[rows]]]).reshape(-1, 1, 2)
    a, b, c = ConvexHull((ends + _MIDDLES_OF_SIDES).reshape(-1, 2)).equations.T
    room = 1e-9 - c - a * np.arange(rows[0], rows[-1] + 1)[:, np.newaxis]  # b * x is at most this
    left, right = b < -1e-9, b > 1e-9
    low, high = (room[:, left] / b[left]).max(axis=1), (room[:, right] / b[right]).min(axis=1)
    return int((np.floor(high) - np.ceil(low) + 1).sum())


def _axis_lengths(mask: NDArray[np.bool_], spacing: Sequence[float]) -> list[float]:
    """Return those of the ellipse or ellipsoid with the same moments, as ``regionprops`` does.

    They come from the mask's sums along each axis, which takes far less time and memory.
    """
    moments = np.empty((mask.ndim, mask.ndim))
    for i, j in combinations(range(mask.ndim), 2):
        counts = mask.sum(axis=3 - i - j) if mask.ndim == 3 else mask
        rows, columns = counts.sum(axis=1), counts.sum(axis=0)
        total, y, x = rows.sum(), np.arange(len(rows)), np.arange(len(columns))
        y, x = (y - y @ rows / total) * spacing[i], (x - x @ columns / total) * spacing[j]
        moments[i, i], moments[j, j] = y**2 @ rows / total, x**2 @ columns / total
        moments[i, j] = moments[j, i] = y @ counts @ x / total
    return np.sqrt(4 * (mask.ndim + 2) * np.maximum(0, np.linalg.eigvalsh(moments))).tolist()
