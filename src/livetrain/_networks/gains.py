"""Telling another camera's gain from other content. Each function gives 1 unless it is sure."""

import math

import torch
from torch import Tensor

from livetrain._networks.levels import Levels

MAX_GAIN = 2.5
"""Up to this ratio, training makes the network used to another exposure."""
_WHITE, _TINT = 1.5, 1.1  # the ratios from which white has another level, or another colour


def gain_by_noise(
    levels: Levels, usual: Levels, least: Levels, most: Levels, is_moved: Tensor, by_channel: bool
) -> Tensor:
    """Go by the noise, which is there whatever the image shows. All channels must agree."""
    has_say = (levels.noise > 0) & (usual.noise > 0)
    by_noise = torch.where(has_say, levels.noise / usual.noise, 1)
    by_signal = torch.where(usual.signal > 0, levels.signal / usual.signal, by_noise)
    gains = torch.maximum(torch.minimum(by_signal, 4 * by_noise), by_noise / 1.5)
    is_higher = (
        (levels.quiet > MAX_GAIN * most.quiet)
        | ((by_noise > MAX_GAIN) & is_moved)
        | ((by_noise > 1.5) & (levels.signal > MAX_GAIN * most.signal))
    )
    is_lower = (2 * levels.noise < least.quiet) & (MAX_GAIN * levels.bright < usual.bright)
    if by_channel:
        return torch.where(has_say & (is_higher | is_lower), gains, 1)
    # Less light lowers the noise too, but the contrast by more. A negative control must stay dark.
    is_lower = is_lower & (MAX_GAIN * levels.contrast > by_noise * usual.contrast)
    is_other = (is_higher | ~has_say).all(-1, True) | (is_lower | ~has_say).all(-1, True)
    logs = torch.where(has_say, gains.log(), 0).sum(-1, True) / has_say.sum(-1, True).clamp(min=1)
    return torch.where(is_other, logs.exp(), 1)


def gain_by_white(levels: Levels, usual: Levels, least: Levels, most: Levels) -> Tensor:
    """Go by the white level, where the brightest pixels have the usual white's colour.

    A crop with no white in it has another colour. It is only corrected for another bit depth, in
    steps of two bits, so that it gets the same gain as its image.
    """
    white, noise = levels.bright.amax(-1, True), levels.noise.amax(-1, True)
    gain, ratios = white / usual.bright.max(), levels.bright / usual.bright
    has_white = (ratios.amax(-1, True) < _TINT * ratios.amin(-1, True)) & (white > 0)
    is_outside = (white > _WHITE * most.bright.max()) | (_WHITE * white < least.bright.max())
    is_lower = (MAX_GAIN * white < least.bright.max()) & (MAX_GAIN * noise < least.noise.max())
    is_other_depth = (is_lower & (white > 0)) | (white > MAX_GAIN * most.bright.max())
    by_depth = torch.where(is_other_depth, 4 ** (gain.log() / math.log(4)).round(), 1)
    is_exposure = has_white & is_outside & ((gain / by_depth).log().abs() > math.log(_WHITE))
    return torch.where(is_exposure, gain, by_depth)
