"""Finding the places where a network is least sure."""

import math
from collections.abc import Sequence
from typing import NamedTuple, Protocol, TypeVar

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage
from skimage.measure import block_reduce

from livetrain._io.regions import Box, shape_of, start_of

VIEW = 128
"""The side of what the user is shown around a place, in pixels."""
_CELL, _WINDOW = 4, 5  # every edge is unsure, so only what fills a window of cells stands out
_KEPT = 8


class Place(NamedTuple):
    """The mean uncertainty around a pixel, from 0 to 1."""

    uncertainty: float
    point: tuple[int, ...]

    def moved(self, by: Sequence[int]) -> "Place":
        return Place(self.uncertainty, tuple(a + b for a, b in zip(self.point, by, strict=True)))

    def is_near(self, other: "Place") -> bool:
        return math.dist(self.point, other.point) < VIEW / 2


class UnsurePlaces:
    """Stands in for the ``uncertainty`` array of a prediction, and keeps only its peaks.

    So it needs no memory, however large the image is. ``places`` has the least sure first.
    """

    def __init__(self, shape: Sequence[int]) -> None:
        self.ndim = len(shape)
        self.places: list[Place] = []

    def __setitem__(self, box: Box, values: NDArray[np.uint8]) -> None:
        box = box[-self.ndim :]  # a 3D network gives a lone plane a Z
        lead = (1,) * (self.ndim - 2)
        cells = block_reduce(values.reshape(shape_of(box)), (*lead, _CELL, _CELL), np.mean) / 255
        means = ndimage.uniform_filter(cells, (*lead, _WINDOW, _WINDOW), mode="constant")
        peaks = np.argwhere((means == ndimage.maximum_filter(means, _WINDOW)) & (means > 0))
        heights = means[tuple(peaks.T)]
        found = [
            Place(
                float(heights[n]),
                tuple((peaks[n] * (*lead, _CELL, _CELL) + start_of(box)).tolist()),
            )
            for n in np.argsort(-heights)[: 8 * _KEPT]
        ]
        candidates, self.places = sorted([*self.places, *found], reverse=True), []
        for place in candidates:
            if len(self.places) < _KEPT and not any(map(place.is_near, self.places)):
                self.places.append(place)


class Surveyed(Protocol):
    """An image with its unsure places, and those to which the user has already been sent."""

    places: list[Place]
    visited: list[Place]


T = TypeVar("T", bound=Surveyed)


def least_sure(images: Sequence[T], current: T | None) -> tuple[T, Place] | None:
    """Return the least sure place that has not been visited, and note the visit.

    The images take turns, or two odd ones would get all the strokes. The current one comes last,
    because what was just painted there has not been learnt yet.
    """
    unseen = (
        (image, place)
        for image in images
        for place in image.places
        if not any(map(place.is_near, image.visited))
    )
    found = max(
        unseen,
        key=lambda x: (x[0] is not current, -len(x[0].visited), x[1].uncertainty),
        default=None,
    )
    if found:
        found[0].visited.append(found[1])
    return found
