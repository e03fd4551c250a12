"""Cutting a patch that is rotated, mirrored and zoomed, and changing its brightness."""

from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from livetrain._networks import IntensityScale
from livetrain.segmentation._training.objective import Patch, PreparedExample

_WARPED = 0.5  # the other patches keep the image's own pixels, and so the look of its noise
_ZOOM, _SHRINK = 0.3, 0.7  # logs


class _Exposures(NamedTuple):
    """The most that the log of the gain and the offset change: in most patches, and in a share."""

    narrow: tuple[float, float]
    wide: tuple[float, float]
    share: float


# If all patches changed widely, faint lines and colours would be learnt less well.
_FOR_PLANES = _Exposures((0.35, 0.06), (1.2, 0.3), 0.3)
_FOR_COLOUR = _Exposures((0.3, 0.06), (1.2, 0.3), 0.08)  # its white level corrects most exposures
_FOR_VOLUMES = _Exposures((0.5, 0.1), (1.1, 0.15), 0.5)  # which get few steps
_KNOCKED_DOWN = 0.25
_GAMMA, _TINT, _STAIN = 0.15, 0.03, (0.7, 0.2)  # the last two are the gains of single channels


def random_transform(rng: np.random.Generator, ndim: int, shrunk: float = 0) -> NDArray[np.float32]:
    """Return a matrix from a patch's axes to its image's. Z is only ever mirrored.

    A share of the patches is ``shrunk`` further, down to half their size.
    """
    if (chance := rng.random()) < shrunk + _WARPED * (1 - shrunk):
        zooms = (_ZOOM, _SHRINK) if chance < shrunk else (-_ZOOM, _ZOOM)
        angle, zoom = rng.uniform(0, 2 * np.pi), np.exp(rng.uniform(*zooms))
        cos, sin = zoom * np.cos(angle), zoom * np.sin(angle)
    else:
        cos, sin = [(1, 0), (0, 1)][rng.integers(2)]
    transform = np.eye(ndim, dtype=np.float32)
    transform[-2:, -2:] = (cos, -sin), (sin, cos)
    return transform * np.float32(1 - 2 * rng.integers(2, size=ndim))


def cut(
    prepared: PreparedExample,
    pixel: int,
    place: Sequence[int],
    shape: Sequence[int],
    transform: NDArray[Any],
) -> Patch:
    """Cut so that the pixel with this flat index lands on ``place``, if the patch then fits."""
    extent = np.array(prepared.image.shape[1:])
    middle = (np.array(shape) - 1) / 2
    centre = np.unravel_index(pixel, extent) + transform @ (middle - place)
    half = middle * np.linalg.norm(transform, axis=1)
    centre = np.maximum(np.minimum(centre, extent - 1 - half), half)
    shift = (centre - transform @ middle).astype(np.float32)
    points = transform @ _grid(tuple(shape)) + shift[:, None]
    kept = np.minimum(np.maximum(points, 0), (extent - 1).astype(np.float32)[:, None])
    is_inside = (np.abs(points - kept) <= 0.5).all(axis=0)
    corner = np.floor(kept)
    first = np.cumprod([1, *extent[:0:-1]])[::-1] @ corner.astype(np.intp)
    (down, right), width = (kept - corner)[-2:], extent[-1]

    def read(planes: NDArray[Any], offset: Any) -> NDArray[Any]:
        return planes.reshape(len(planes), -1).take(first + offset, axis=1, mode="clip")

    image, nearest = read(prepared.image, 0), 0
    if down.any() or right.any():
        beside, below, across = (read(prepared.image, step) for step in (1, width, width + 1))
        image += right * (beside - image)
        image += down * (below + right * (across - below) - image)
        nearest = (down > 0.5) * width + (right > 0.5)
    targets = read(prepared.targets, nearest).reshape(-1, *shape)
    return Patch(image.reshape(-1, *shape), targets, is_inside.reshape(shape), transform, shift)


@cache
def _grid(shape: tuple[int, ...]) -> NDArray[np.float32]:
    return np.indices(shape, np.float32).reshape(len(shape), -1)


def transform_directions(
    directions: Sequence[NDArray[Any]], transform: NDArray[Any]
) -> NDArray[np.float32]:
    """Express directions in the image along the axes of a patch."""
    return np.tensordot(np.float32(transform / np.linalg.norm(transform, axis=0)).T, directions, 1)


def vary_exposure(
    images: NDArray[np.float32], rng: np.random.Generator, scale: IntensityScale
) -> NDArray[np.float32]:
    """Change each patch of a batch as another exposure, stain or camera would.

    Most changes are small, so where only brightness tells two classes apart, it still does.
    """
    ones = [1] * (images.ndim - 2)

    def draw(most: Any, channels: int = 1) -> NDArray[np.float32]:
        return (most * rng.uniform(-1, 1, (len(images), channels, *ones))).astype(np.float32)

    low, high = np.array([scale.low, scale.high]).reshape(2, -1, *ones)
    below = (low / (high - low)).clip(0, 8 if scale.is_colour else 1)  # the rest is an offset
    below = (below * ~np.reshape(scale.is_dark, low.shape)).astype(np.float32)
    flat = _FOR_COLOUR if scale.is_colour else _FOR_PLANES
    narrow, wide, share = _FOR_VOLUMES if len(ones) == 3 else flat
    is_wide = rng.random((len(images), 1, *ones)) < share
    gain, offset = (draw(np.where(is_wide, *pair)) for pair in zip(wide, narrow, strict=True))
    if len(low) > 1:
        gain = gain + draw(_TINT if scale.is_colour else np.where(is_wide, *_STAIN), len(low))
    light = ((images + 1) / 2 + below) / (1 + below)
    light = np.exp(gain) * np.sign(light) * np.abs(light) ** np.exp(draw(_GAMMA))
    return 2 * (light * (1 + below) - below + offset) - 1


def knock_down(
    images: NDArray[np.float32],
    foreground: NDArray[np.floating],
    rng: np.random.Generator,
    scale: IntensityScale,
) -> NDArray[np.float32]:
    """Dim stains in some patches, so that finding a cell does not depend on what it expresses.

    The channel that best shows the ``foreground``, which is NaN where unknown, is never dimmed:
    the network would learn to find cells in a negative control.
    """
    known = ~np.isnan(foreground)
    pixels, truth = np.moveaxis(images, 1, 0)[:, known], foreground[known]
    if not 0 < truth.sum() < truth.size:
        return images
    fit = np.abs(pixels @ (truth - truth.mean())) / (pixels.std(axis=1) + 1e-6)
    is_dimmed = (rng.random(images.shape[:2]) < _KNOCKED_DOWN) & scale.is_dark
    is_dimmed[:, fit.argmax()] = False
    left = np.where(is_dimmed, rng.random(is_dimmed.shape) ** 3, 1).astype(np.float32)
    return (images + 1) * left.reshape(*left.shape, *[1] * (images.ndim - 2)) - 1
