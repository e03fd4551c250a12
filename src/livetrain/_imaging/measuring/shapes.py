"""The shape of one object, as scikit-image measures it."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from skimage import measure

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


def shape_figures(mask: NDArray[np.bool_], spacing: Sequence[float]) -> tuple[float, ...]:
    """Return the figures that `SHAPE_COLUMNS` names."""
    (region,) = measure.regionprops(mask.view(np.uint8), spacing=spacing)
    if mask.ndim == 3:
        return _figures_in_3d(region, spacing)
    perimeter = _perimeter(mask, spacing)
    # The estimate of a perimeter is too short for the smallest objects.
    circularity = min(1, 4 * math.pi * region.area / perimeter**2) if perimeter else math.nan
    lengths = region.axis_major_length, region.axis_minor_length
    return perimeter, circularity, *lengths, region.eccentricity, region.solidity


def _perimeter(mask: NDArray[np.bool_], spacing: Sequence[float]) -> float:
    in_pixels = measure.perimeter(mask)
    if spacing[0] == spacing[1]:
        return in_pixels * spacing[0]
    # scikit-image refuses oblong pixels. They stretch a perimeter as they stretch the contour.
    contours = measure.find_contours(np.pad(mask, 1), 0.5)
    steps = np.concatenate([np.diff(contour, axis=0) for contour in contours])
    return in_pixels * np.hypot(*(steps * spacing).T).sum() / np.hypot(*steps.T).sum()


def _figures_in_3d(region: Any, spacing: Sequence[float]) -> tuple[float, ...]:
    vertices, faces, *_ = measure.marching_cubes(np.pad(region.image, 1), 0.5, spacing=spacing)
    surface = measure.mesh_surface_area(vertices, faces)
    sphericity = min(1, (36 * math.pi * region.area**2) ** (1 / 3) / surface)
    try:
        shortest = region.axis_minor_length
    except ValueError:  # the root of a number that rounding has put just below 0
        shortest = 0.0
    return surface, sphericity, region.axis_major_length, shortest
