"""The few values that a mask had before its edges were blurred, and rounding back to them."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

_MOST_LEVELS = 12
_LEAST_AREA = 12  # pixels
_LEAST_SPAN = 16  # closer values are the numbers of objects or classes, and not shades
# As fractions of the span of all values:
_NOISE = 0.12  # how far a JPEG's ripples stray from a level
_OFFSET = 0.04  # and how far its even blocks do
_OVERSHOOT = 0.3  # of sharpening filters, such as Lanczos's


@dataclass(frozen=True)
class Levels:
    """Grey values, or colours as 0xRRGGBB. ``noise`` is how far from one a pixel still has it."""

    values: tuple[int, ...]
    is_colour: bool
    noise: float

    REACH: ClassVar[int] = 4
    """How many pixels around one decide what it is rounded to."""

    @classmethod
    def find(cls, planes: Sequence[NDArray[Any]], *, is_colour: bool) -> Self | None:
        """Return the values of the even areas in soft masks, unless those are too many or close."""
        shades = [_channels(plane, is_colour) for plane in planes]
        span = float(max(np.ptp(each, axis=(0, 1)).max() for each in shades))
        noise, found = _NOISE * span, list[int]()
        calm, wide, even = (
            _count(planes, shades, side, most) for side, most in ((3, noise), (5, noise), (5, 0))
        )
        for value, _ in calm.most_common():
            if not found or _distances([value], found, is_colour).min() > 2 * noise:
                found.append(value)
            if len(found) > 4 * _MOST_LEVELS:
                return None
        # The crest of a thin line is calm too, but narrow and of no one value.
        found = [value for value in found if _stands_out(value, wide, noise, is_colour)]
        if span < _LEAST_SPAN or not found:
            return None
        present = np.unique(np.concatenate([plane.ravel() for plane in planes])).tolist()
        thin = _thin_levels(present, found, span, is_colour)
        if is_colour and not set(thin) <= {_usual(value, np.inf, is_colour) for value in thin}:
            return None  # its colour may be any blend
        found += thin
        levels = sorted({_usual(value, noise, is_colour) for value in found})
        is_even = (
            not even or _distances(list(even), found, is_colour).min(1).max() <= _OFFSET * span
        )
        if not (is_even and 1 < len(levels) <= _MOST_LEVELS):
            return None
        result = cls(tuple(levels), is_colour, noise)
        return None if result._loses_thin_parts(planes) else result

    def cover(self, other: "Levels") -> bool:
        """Whether each of the other levels is near one of these."""
        distances = _distances(other.values, self.values, self.is_colour)
        return bool(distances.min(axis=1).max() <= 2 * self.noise)

    def explain(self, plane: NDArray[Any]) -> bool:
        """Whether a plane has several other values, but no area of one."""
        even = _count([plane], [_channels(plane, self.is_colour)], 3, 0)
        gaps = _distances(list(even), self.values, self.is_colour).min(axis=1)
        return len(np.setdiff1d(plane, self.values)) > 1 and bool((gaps <= self.noise / 3).all())

    def rounded(self, values: NDArray[Any], keep: int | None = None) -> NDArray[Any]:
        """Give each pixel the nearest level. The value ``keep`` stays."""
        present, where = np.unique(values, return_inverse=True)
        distances, where = (
            _distances(present, self.values, self.is_colour),
            where.reshape(values.shape),
        )
        result, least = np.zeros_like(values), np.full(values.shape, np.inf, np.float32)
        flat = (1,) * (values.ndim - 2)
        for level, own, handicap in zip(self.values, distances.T, self._handicaps, strict=True):
            distance = own[where]
            if handicap:
                core = ndimage.minimum_filter(distance <= self.noise, (*flat, 3, 3))
                distance += handicap * ~ndimage.maximum_filter(core, (*flat, 5, 5))
            result[distance < least] = level
            least = np.minimum(least, distance)
        return result if keep is None else np.where(values == keep, values, result)

    def _loses_thin_parts(self, planes: Sequence[NDArray[Any]]) -> bool:
        """Whether a class is so thin that much of it cannot be told from an edge."""
        if not any(self._handicaps):
            return False
        stored = np.concatenate([plane.ravel() for plane in planes])
        rounded = np.concatenate([self.rounded(plane).ravel() for plane in planes])
        is_near = _distances(stored, self.values, self.is_colour) <= self.noise
        return any(
            (near & (rounded != level)).sum() > 0.15 * (rounded == level).sum()
            for level, near in zip(self.values, is_near.T, strict=True)
        )

    @cached_property
    def _handicaps(self) -> list[float]:
        """For each level, what keeps it from winning on the edge between two others.

        Halfway from black to white, a pixel is grey. It belongs to a grey class only beside an
        area of that.
        """
        points, shares = _channels(self.values, self.is_colour), np.linspace(0, 1, 33)[:, None]
        found = []
        for index, point in enumerate(points):
            leads = [-np.inf]
            for a, b in combinations(np.delete(points, index, axis=0), 2):
                to_a, to_b, own = np.linalg.norm(a + shares * (b - a) - [[a], [b], [point]], axis=2)
                leads.append((np.minimum(to_a, to_b) - own).max())
            found.append(max(0, max(leads) + self.noise))
        return found


def _channels(values: Any, is_colour: bool) -> NDArray[np.float32]:
    values = np.asarray(values, np.int64)[..., np.newaxis]
    return (values >> [16, 8, 0] & 255 if is_colour else values).astype(np.float32)


def _distances(values: Any, levels: Sequence[int], is_colour: bool) -> NDArray[np.float32]:
    differences = _channels(values, is_colour)[:, np.newaxis] - _channels(levels, is_colour)
    return np.linalg.norm(differences, axis=2)


def _count(
    planes: Sequence[NDArray[Any]], shades: Sequence[NDArray[Any]], side: int, most: float
) -> Counter[int]:
    """Count the values of the pixels around which a square varies by no more than ``most``."""
    counts = Counter[int]()
    for plane, shade in zip(planes, shades, strict=True):
        is_calm = ndimage.morphological_gradient(shade, (side, side, 1)).max(axis=2) <= most
        values, pixels = np.unique(plane[is_calm], return_counts=True)
        counts.update(dict(zip(values.tolist(), pixels.tolist(), strict=True)))
    return counts


def _stands_out(value: int, counts: Counter[int], noise: float, is_colour: bool) -> bool:
    distances, pixels = _distances(list(counts), [value], is_colour)[:, 0], list(counts.values())
    near = np.dot(pixels, distances <= noise / 2)
    return bool(
        near >= _LEAST_AREA
        and near > 2 * np.dot(pixels, (noise / 2 < distances) & (distances < 1.5 * noise))
    )


def _thin_levels(present: list[int], found: list[int], span: float, is_colour: bool) -> list[int]:
    """Return the values that are no blend of the others: thin lines have no even area."""
    shades, thin = _channels(present, is_colour), list[int]()
    while len(thin) < _MOST_LEVELS:
        points = _channels(found + thin, is_colour)
        beyond = np.linalg.norm(
            shades - shades.clip(points.min(axis=0), points.max(axis=0)), axis=1
        )
        if beyond.max() <= _OVERSHOOT * span * (1 + is_colour):
            break
        thin.append(present[beyond.argmax()])
    return thin


def _usual(value: int, noise: float, is_colour: bool) -> int:
    """Take a value that is almost black or white for that, so that all files agree on it."""
    parts = _channels(value, is_colour).astype(int)
    nearest = np.where(parts > 2**15, 65_535, 255 * (parts > 127))
    parts = np.where(np.abs(parts - nearest) <= noise / 2, nearest, parts)
    return int(parts @ [1 << 16, 1 << 8, 1]) if is_colour else int(parts[0])
