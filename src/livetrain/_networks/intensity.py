"""A model's intensity scale: one map from pixel values to its input, for all images.

A stretch of each image between its own percentiles would turn an empty field into objects, and
let one speck hide all cells. So the map is learnt from the training images, and training makes the
network used to other exposures. Only an image that cannot be from the same camera is corrected.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from livetrain._datasets.examples import Example
from livetrain._networks.example_levels import (
    has_labelled_zeros,
    levels_around_labels,
    share_of_zeros,
)
from livetrain._networks.gains import MAX_GAIN, gain_by_noise, gain_by_white
from livetrain._networks.levels import Levels

Numbers = tuple[float, ...]

# As shares of the span from low to high:
_OFFSET = 0.15  # training makes the network used to an offset of this size
_STEP = 0.04  # zeros that are so close to the background may be a part of it

_OTHER_CAMERA = 6  # a training image with so many times more or less noise does not widen the scale
_COMMON = 0.1  # full masks label zeros too, and the network learns them if they have this share


@dataclass(frozen=True, kw_only=True)
class IntensityScale:
    """Each field but the last two has a number for each channel, or such numbers for each level.

    Attributes
    ----------
    low, high
        The values that become -1 and 1.
    usual, least, most
        The `Levels` of a typical training image, and the extremes of all.
    is_colour : bool
        Whether the channels are colours, and so are only ever changed together.
    has_zeros : bool
        Whether areas of zeros belong to the images, as the labels show. If not, they are padding.
    """

    low: Numbers
    high: Numbers
    usual: tuple[Numbers, ...]
    least: tuple[Numbers, ...]
    most: tuple[Numbers, ...]
    is_colour: bool = False
    has_zeros: bool = False

    @classmethod
    def fit(
        cls,
        examples: Sequence[Example],
        channels: int,
        *,
        sparse: bool = False,
        may_be_colour: bool = True,
    ) -> Self:
        """Learn the scale of the camera that most of the examples are from. Blocks."""
        wholes, windows = levels_around_labels(examples, channels)
        noises = wholes[:, -1].sum(1)
        typical = wholes[np.argsort(noises)[len(noises) // 2]]
        wholes, windows = (x[_has_noise_like(typical, x)] for x in (wholes, windows))
        both = np.concatenate([wholes, windows])
        dark, median, bright, usual_signal, *rest = np.median(wholes, axis=0)
        signal = np.ma.median(np.ma.masked_equal(both[:, 3], 0), axis=0).filled(0)
        # Where objects are few, only the windows around their labels have any.
        around_labels = np.quantile(both[:, 2] - both[:, 0], 0.75, axis=0)
        span = np.max([around_labels, signal, usual_signal, bright - dark], axis=0)
        low, high = dark, dark + np.where(span > 0, span, span.max() or abs(dark).max() or 1)
        is_colour = may_be_colour and channels == 3 and not _is_dark(dark, median, span).any()
        usual = _rows([dark, median, bright, signal, *rest])
        low, high = _rows([low, high])
        scale = cls(low=low, high=high, usual=usual, least=usual, most=usual, is_colour=is_colour)
        has_zeros = not sparse and share_of_zeros(examples) > _COMMON
        return replace(scale, has_zeros=has_zeros).including(examples)

    @classmethod
    def from_stored(cls, stored: Mapping[str, Any]) -> Self:
        """Raise `ValueError` or `TypeError` unless the fields make sense."""
        low, high = _rows([stored["low"], stored["high"]])
        levels = {key: _rows(stored[key]) for key in ("usual", "least", "most")}
        numbers = np.array([low, high, *sum(levels.values(), ())])
        if len(numbers) != 2 + 3 * len(Levels._fields) or not np.isfinite(numbers).all():
            raise ValueError("the intensity scale is incomplete")
        if not (numbers[1] > numbers[0]).all():
            raise ValueError("the intensity scale has no range")
        return cls(**{**stored, "low": low, "high": high, **levels})

    def including(self, examples: Sequence[Example]) -> Self:
        """Return the scale to which these images are familiar too. The map stays. Blocks."""
        if not examples:
            return self
        usual, span = np.array(self.usual), np.subtract(self.high, self.low)
        wholes, windows = (
            x[_has_noise_like(usual, x) & (abs(x[:, 0] - usual[0]) < 2 * span).all(1)]
            for x in levels_around_labels(examples, len(span))
        )
        wider = replace(
            self,
            least=_rows(np.min([self.least, *wholes], axis=0)),
            most=_rows(np.max([self.most, *wholes, *windows], axis=0)),
            has_zeros=self.has_zeros or has_labelled_zeros(examples),
        )
        return self if wider == self else wider

    def for_channels(self, channels: Sequence[int]) -> Self:
        """Return the scale of these channels. Its last one stands for any further ones."""
        own = np.minimum(channels, len(self.low) - 1)
        low, high = _rows(np.array([self.low, self.high])[:, own])
        usual, least, most = (
            _rows(np.array(x)[:, own]) for x in (self.usual, self.least, self.most)
        )
        return replace(self, low=low, high=high, usual=usual, least=least, most=most)

    @cached_property
    def is_dark(self) -> tuple[bool, ...]:
        """Whether each channel's darkest level is its background, as in fluorescence."""
        dark, median = np.array(self.usual[:2])
        is_dark = _is_dark(dark, median, np.subtract(self.high, self.low))
        return tuple((is_dark & (not self.is_colour)).tolist())

    def camera(self, levels: Levels, *, by_channel: bool = False) -> tuple[Tensor, Tensor]:
        """Return the gain and the offsets that take a value from training to an image's own.

        They are 1 and 0 for all that the same camera can give: more or fewer things, or none.
        """
        usual, least, most, span = self._as_tensors(levels.dark)
        is_dark, room = torch.tensor(self.is_dark), _OFFSET * span
        if self.is_colour:
            gain = gain_by_white(levels, usual, least, most)
        else:
            is_moved = is_dark & (levels.dark > most.dark + room)
            gain = gain_by_noise(levels, usual, least, most, is_moved, by_channel)
        dark, bright = levels.dark / gain, levels.bright / gain
        # A background is known by its level. Without one, a part of the tissue may have any level
        # that was seen, and an image is moved only as far as it must be.
        by_dark, by_bright = dark - usual.dark, bright - usual.bright
        above = torch.where(is_dark, dark - most.dark, by_dark.minimum(bright - most.bright))
        # Padding of some low value is no offset, so the rest of the image must lie lower too.
        rest = torch.where(is_dark, most.median - levels.median / gain, -by_bright)
        below = (least.dark - dark).minimum(rest)
        is_beyond = (above.maximum(below) > room) & ~self._is_masked(levels)
        if self.is_colour:
            is_beyond = is_beyond.any(-1, True)
            by_dark = by_dark.amin(-1, True).clamp(min=0) + by_dark.amax(-1, True).clamp(max=0)
            by_bright = torch.where(by_dark > 0, by_bright.amax(-1, True), by_bright.amin(-1, True))
        shortest = torch.where(is_dark | (by_dark.abs() < by_bright.abs()), by_dark, by_bright)
        return gain, gain * torch.where(is_beyond, shortest, 0)

    def padding(self, levels: Levels, gain: Tensor, offset: Tensor) -> tuple[Tensor, Tensor]:
        """Return whether an image's areas of zeros are to be filled, and whether they lack data.

        Zeros that are close to the image's dark level may be a part of it, unless it is too noisy
        to have so even an area. They are filled only on a dark background, where even a small step
        looks like an object's edge.
        """
        room = _STEP * self._as_tensors(gain)[-1] * gain
        is_filled = (offset > room).any(-1) | torch.tensor(not self.has_zeros)
        lacks_data = is_filled & (levels.dark.maximum(levels.noise) > room).any(-1)
        return is_filled if any(self.is_dark) else lacks_data, lacks_data

    def background(self, levels: Levels) -> Tensor:
        """Return a value for each channel that makes the least edge in an image."""
        floor = levels.median.minimum(levels.dark + 3 * levels.noise)
        return torch.where(torch.tensor(self.is_dark), floor, levels.median)

    def why_unusual(self, levels: Levels, gain: Tensor, offset: Tensor) -> str:
        """Say how an image is far outside the training images, or nothing. It follows a name."""
        usual, least, most, span = self._as_tensors(levels.dark)
        if (ratio := float(gain[gain.log().abs().argmax()])) != 1:
            factor = f"{float(f'{max(ratio, 1 / ratio):.2g}'):,g}"
            size = f"{factor} times" if ratio > 1 else f"1/{factor} of"
            return f"has about {size} the gain of the training images, and was scaled to fit"
        if offset.any():
            return "has another offset than the training images, and was shifted to fit"
        contrast = levels.contrast
        faintest = torch.minimum(least.signal, usual.signal / MAX_GAIN) / 2
        signs = {
            "has much brighter parts": contrast > MAX_GAIN * torch.maximum(most.signal, span),
            "has much less contrast": contrast < faintest,
            "is much brighter": levels.median > most.median + span / 2,
            "is much darker": levels.median < least.median - span / 2,
            "is much noisier": levels.noise > torch.maximum(MAX_GAIN * most.noise, span / 50),
        }
        for words, in_channels in signs.items():
            if in_channels.any():
                number = int(in_channels.nonzero()[0]) + 1
                where = "" if self.is_colour or len(span) == 1 else f" in channel {number}"
                return f"{words}{where} than the training images"
        return ""

    def _is_masked(self, levels: Levels) -> Tensor:
        """Whether a channel's background is zeros, as in training. Then it has no offset."""
        return (levels.zeros > 2 * _COMMON) & torch.tensor(self.has_zeros)

    def _as_tensors(self, like: Tensor) -> tuple[Levels, Levels, Levels, Tensor]:
        def tensor(numbers: Any) -> Tensor:
            return torch.tensor(numbers, dtype=like.dtype, device="cpu")

        usual, least, most = (Levels(*map(tensor, x)) for x in (self.usual, self.least, self.most))
        return usual, least, most, tensor(np.subtract(self.high, self.low))


def _is_dark(dark: Any, median: Any, span: Any) -> Any:
    return median - dark <= _OFFSET * span


def _has_noise_like(typical: Any, levels: Any) -> Any:
    own, theirs = typical[-1].sum(), levels[:, -1].sum(1)
    return ((theirs <= _OTHER_CAMERA * own) & (own <= _OTHER_CAMERA * theirs)) | (own * theirs == 0)


def _rows(numbers: Any) -> tuple[Numbers, ...]:
    return tuple(map(tuple, np.array(numbers, float).tolist()))
