"""Drawing a square at random: first an image, and then a cell of it that has not been drawn.

Mistakes are where the result has much in it, so such cells come more often. But every cell has
a chance, because the network may have missed all that is there.
"""

import math
import zlib
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from livetrain._accuracy.grid import box_of, cell_of, grid_for_objects, grid_of, sizes_in, sums_in
from livetrain._drawing.drawn import Drawn
from livetrain._drawing.squares import Square
from livetrain._io.regions import start_of

Labels = NDArray[Any]

_BY_AREA = {True: 0.1, False: 0.4}  # the share of the chances that content has no say in
_SIDE_FOR_CLASSES = {2: 64, 3: 24}


class Weight(NamedTuple):
    """Of the frames of an image that are not checked."""

    content: float
    pixels: int


class ImageChoice(NamedTuple):
    """``per_pixel`` is what a pixel weighs beside a unit of content."""

    number: int
    chance: float
    per_pixel: float
    pool: int
    open_pixels: int


def pool_of(digests: Sequence[str], numbers: Sequence[int], accepted: int = 0) -> int:
    """Return what changes if an image comes or goes, or if one of these squares is lost.

    A user tends to drop the squares of a bad image, or to correct all of it, and the rest are then
    no random sample. So those that lie in ``accepted`` frames count as lost.
    """
    lost = max(numbers, default=0) - len(numbers) + accepted
    return zlib.crc32(f"{sorted(digests)} {lost}".encode())


def weight_of(labels: Labels, drawn: Drawn) -> Weight:
    frames = [labels[index] for index in _open_frames(labels, drawn)]
    content = sum(float(_content(frame, drawn.as_objects).sum()) for frame in frames)
    return Weight(content, sum(frame.size for frame in frames))


def choose_image(
    weights: Sequence[Weight],
    squares: Sequence[Sequence[Square]],
    pool: int,
    as_objects: bool,
    rng: np.random.Generator,
) -> ImageChoice | None:
    """Return None if nothing is left to draw."""
    contents, pixels = np.array(weights, float).reshape(-1, 2).T
    odds = _BY_AREA[as_objects] / (1 - _BY_AREA[as_objects])
    per_pixel = odds * (contents.sum() or 1) / (pixels.sum() or 1)
    left = [math.prod(1 - square.chance_in_image for square in own) for own in squares]
    if not (chances := (contents + per_pixel * pixels) * left).any():
        return None
    number = int(rng.choice(len(chances), p=(chances := chances / chances.sum())))
    return ImageChoice(number, float(chances[number]), float(per_pixel), pool, int(pixels.sum()))


def draw_square(
    labels: Labels,
    drawn: Drawn,
    anisotropy: float | None,
    choice: ImageChoice,
    number: int,
    rng: np.random.Generator,
) -> Square | None:
    """Draw a square in the chosen image, whose result is ``labels``, unless none is left."""
    grid = drawn.squares[0].grid if drawn.squares else _grid_for(labels, drawn, anisotropy or 1.0)
    chances, own = np.zeros(grid), grid[-drawn.ndim :]
    for index in _open_frames(labels, drawn):
        content = sums_in(_content(labels[index], drawn.as_objects), own)
        chances[index] = content + choice.per_pixel * sizes_in(labels[index].shape, own)
    for square in drawn.squares:
        chances[cell_of(square.start, labels.shape, grid)] = 0
    if not chances.any():
        return None
    chances /= chances.sum()
    cell = np.unravel_index(rng.choice(chances.size, p=chances.ravel()), grid)
    box = box_of([int(n) for n in cell], labels.shape, grid)
    return Square(
        start=start_of(box),
        stop=tuple(span.stop for span in box),
        ndim=drawn.ndim,
        grid=grid,
        number=number,
        chance=choice.chance * float(chances[cell]),
        chance_in_image=float(chances[cell]),
        pool=choice.pool,
        open_pixels=choice.open_pixels,
    )


def _grid_for(labels: Labels, drawn: Drawn, anisotropy: float) -> tuple[int, ...]:
    if not drawn.as_objects:
        return grid_of(labels.shape, _SIDE_FOR_CLASSES[drawn.ndim], drawn.ndim, anisotropy)
    density, sizes = np.zeros(labels.shape, np.float32), list[int]()
    for index in np.ndindex(labels.shape[: -drawn.ndim]):
        pixels = _pixels_of(labels[index])
        density[index] = np.where(pixels, 1 / pixels.clip(1), 0)[labels[index]]
        sizes += pixels[pixels > 0].tolist()
    size = np.median(sizes or [0]) * (anisotropy if drawn.ndim == 3 else 1)
    return grid_for_objects(density, size ** (1 / drawn.ndim), drawn.ndim, anisotropy)


def _content(frame: Labels, as_objects: bool) -> NDArray[Any]:
    """Return where classes meet; or each object spread over its pixels.

    One that is larger than the median counts as so many, because it may be several.
    """
    if not as_objects:
        meets = np.zeros(frame.shape, bool)
        meets[..., 1:] = frame[..., 1:] != frame[..., :-1]
        meets[..., 1:, :] |= frame[..., 1:, :] != frame[..., :-1, :]
        return meets
    pixels = _pixels_of(frame)
    usual = np.median(pixels[pixels > 0]) if pixels.any() else 1
    counts = np.maximum(1, pixels / usual)
    return np.where(pixels, counts / pixels.clip(1), 0).astype(np.float32)[frame]


def _pixels_of(frame: Labels) -> NDArray[np.intp]:
    pixels = np.bincount(frame.ravel())
    pixels[0] = 0
    return pixels


def _open_frames(labels: Labels, drawn: Drawn) -> list[tuple[int, ...]]:
    is_checked = np.broadcast_to(drawn.checked_in(None), (*labels.shape[:-2], 1, 1))
    return [x for x in np.ndindex(labels.shape[: -drawn.ndim]) if not is_checked[x].all()]
