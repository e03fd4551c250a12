"""Bringing an image's pixels to a model's intensity scale: in prediction, and inside an export.

A model with no `IntensityScale` is from an earlier release. It takes each image between the
image's own percentiles.
"""

import math
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from livetrain._io.no_data import CODES, HUGE, STRIPS, filled, padding_among
from livetrain._io.normalising import PERCENTILES, Normaliser
from livetrain._io.regions import Box, around
from livetrain._io.stack import Stack
from livetrain._networks.intensity import IntensityScale
from livetrain._networks.levels import Levels, levels_of, levels_of_batch

_FILL = 7  # the side of the square from which a missing pixel is filled
_LINES, _ABOVE_ZERO = ((1, 7), (7, 1)), 3  # the latter is times the noise
MAX_INPUT = 1e4  # keeps all that follows finite


class ScaledImage:
    """An image in a model's scale, read by the box. Making one blocks.

    With ``by_channel``, each channel is an image by itself, and its padding is that of `_blank`.

    Attributes
    ----------
    range : Normaliser
        Which of the image's values become -1 and 1.
    is_corrected : bool
        Whether it is taken for another camera's.
    padding : (bool, bool)
        As `IntensityScale.padding` has it.
    """

    def __init__(
        self, image: Stack, scale: IntensityScale | None, *, by_channel: bool = False
    ) -> None:
        self._image, self._scale, self._by_channel = image, scale, by_channel
        self.is_corrected, self.padding = False, (False, False)
        if scale is None:
            self.range = image.normaliser
            return
        with torch.device("cpu"):
            self._levels = levels = Levels(*(x.expand(len(scale.low)) for x in levels_of(image)))
            self._camera = gain, offset = scale.camera(levels, by_channel=by_channel)
            self.is_corrected = bool((gain != 1).any() or offset.any())
            is_filled, lacks_data = scale.padding(levels, gain, offset)
            self.padding = self.padding if by_channel else (bool(is_filled), bool(lacks_data))
            self.range = Normaliser(*(tuple(x.tolist()) for x in _ends(scale, gain, offset)))

    @property
    def why_unusual(self) -> str:
        """How it is far outside the training images, in words that follow its name; or nothing."""
        with torch.device("cpu"):
            return self._scale.why_unusual(self._levels, *self._camera) if self._scale else ""

    def read(self, box: Box, limit: float = MAX_INPUT) -> tuple[NDArray[np.float32], Any]:
        """Return the pixels, and a mask if some have no data. Both have channels first."""
        image, scale, (fills_zeros, blanks_zeros) = self._image, self._scale, self.padding
        source, inner, _ = around(
            box, image.extent, [max(STRIPS[0]) + _FILL // 2 if scale else 0] * 2
        )
        stored = image.read(source)
        missing: Any = image.no_data_in(stored)
        if missing is None:
            missing = np.zeros((1, *stored.shape[1:]), bool)
        elif not self._by_channel:
            missing = missing.any(axis=0, keepdims=True)
        if self._by_channel and scale and not stored.all():
            with torch.device("cpu"):
                blank = _blank(_as_batch(stored == 0), self._levels)
            missing = missing | blank.numpy().reshape(stored.shape)
        gaps = missing
        if fills_zeros:
            gaps = missing | padding_among(np.asarray(~stored.any(axis=0, keepdims=True)))
            missing = gaps if blanks_zeros else missing
        if scale is None and gaps.any():
            masks = np.broadcast_to(gaps, stored.shape)
            stored = np.concatenate(list(map(filled, stored[:, None], masks, self.range.low)))
        with np.errstate(all="ignore"):
            pixels = self.range.mapped(stored, limit)
        if scale and gaps.any():
            with torch.device("cpu"):
                usual = self.range.mapped(
                    scale.background(self._levels).numpy()[:, None, None], limit
                )
                pixels = (
                    _filled(*map(_as_batch, (pixels, gaps, usual))).numpy().reshape(pixels.shape)
                )
        return pixels[:, *inner], missing[:, *inner] if missing.any() else None


def scaled_batch(
    images: Tensor, scale: IntensityScale | None, *, by_channel: bool = False
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Do to (batch, channels, *space) what `ScaledImage` does, in a way that can be exported.

    Return the pixels, those that have no data, and the values that have become -1 and 1.
    """
    each = (..., *[None] * (images.ndim - 2))
    is_marked = _no_data(images)
    images = torch.where(is_marked, 0, images)
    gaps = missing = is_marked if by_channel else is_marked.any(1, True)
    if scale is None:
        low, high = _percentiles(images.flatten(2), ~is_marked.flatten(2))
        background = low
    else:
        levels = levels_of_batch(images)
        gain, offset = scale.camera(levels, by_channel=by_channel)
        (low, high), background = _ends(scale, gain, offset), scale.background(levels)
        if by_channel:
            gaps = missing = missing | _blank((images == 0) & ~missing, levels)
        else:
            zeros = _padding((images == 0).all(1, True) & ~missing)
            answers = scale.padding(levels, gain, offset)
            gaps, missing = (missing | (zeros & answer[:, None][each]) for answer in answers)
    low, high = low[each], high[each]
    x, usual = (2 * (values - low) / (high - low) - 1 for values in (images, background[each]))
    return _filled(x, gaps, usual), missing, low, high


def _as_batch(pixels: NDArray[Any]) -> Tensor:
    return torch.from_numpy(pixels).reshape(1, len(pixels), -1, *pixels.shape[-2:])


def _ends(scale: IntensityScale, gain: Tensor, offset: Tensor) -> tuple[Tensor, Tensor]:
    low, high = (torch.tensor(end, dtype=gain.dtype) for end in (scale.low, scale.high))
    return offset + gain * low, offset + gain * high


def _padding(is_zero: Tensor, strips: Any = STRIPS) -> Tensor:
    """Do what `padding_among` does."""
    cores = [(_pooled("max", (~is_zero).float(), strip) == 0).float() for strip in strips]
    return torch.maximum(*map(_pooled, ("max", "max"), cores, strips)) > 0


def _blank(is_zero: Tensor, levels: Levels) -> Tensor:
    """Find lines of zeros, as a correction of drift leaves them, unless noise could make them."""
    is_clear = (levels.dark > _ABOVE_ZERO * levels.noise) & (levels.zeros < 0.5)
    return _padding(is_zero, _LINES) & is_clear[(..., *[None] * (is_zero.ndim - 2))]


def _filled(x: Tensor, missing: Tensor, usual: Tensor) -> Tensor:
    """Give missing pixels the mean of those near them, or else a usual value: they make no edge."""
    sums = _pooled("avg", torch.where(missing, 0, x), (_FILL, _FILL))
    weights = _pooled("avg", (~missing).to(x.dtype), (_FILL, _FILL))
    return torch.where(missing, torch.where(weights > 0, sums / weights, usual), x)


def _pooled(kind: str, x: Tensor, sides: tuple[int, int]) -> Tensor:
    """Pool over a rectangle in each plane."""
    padded = functional.pad(x, [side // 2 for side in sides[::-1] for _ in range(2)])
    return getattr(functional, f"{kind}_pool{x.ndim - 2}d")(
        padded, [1] * (x.ndim - 4) + [*sides], 1
    )


def _no_data(images: Tensor) -> Tensor:
    """Find the marks of `is_no_data`."""
    is_number = images.abs() < HUGE
    is_code = torch.stack([images == code for code in CODES]).any(0)
    rest = torch.where(is_number & ~is_code, images, math.inf)
    return ~is_number | (is_code & (rest.amin(list(range(2, images.ndim)), True) > images / 2))


def _percentiles(pixels: Tensor, counts: Tensor) -> tuple[Tensor, Tensor]:
    """Return each channel's ends, as `Normaliser` finds them."""
    ordered = torch.where(counts, pixels, math.inf).sort(2).values
    last = (counts.sum(2, True) - 1).clamp(min=0)
    places = last * torch.tensor([*PERCENTILES, 0, 100], dtype=torch.float64) / 100
    below, above = (ordered.gather(2, at.long()) for at in (places.floor(), places.ceil()))
    low, high, least, most = (below + (above - below) * (places % 1).float()).unbind(2)
    low, high = torch.where(high > low, low, least), torch.where(high > low, high, most)
    return torch.where(high > low, low, low - 1), torch.where(high > low, high, high + 1)
