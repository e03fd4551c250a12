"""PSNR and SSIM against clean images, tile by tile."""

import math
from collections.abc import Iterable
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from skimage.metrics import structural_similarity

from livetrain._control import BadInput
from livetrain._datasets.examples import check_target
from livetrain._io.normalising import windows_to_measure
from livetrain._io.regions import Box, around, cover, shape_of, whole
from livetrain._io.stack import Stack
from livetrain.denoising._denoiser import TILE, Denoiser, denoised_box
from livetrain.denoising._targets import line_through
from livetrain.recipes import Scores

_WINDOW = 7  # of SSIM, as scikit-image has it
_BEST_PSNR = 200.0  # of equal images, for which JSON has no number
_OTHER_SCALE = 0.1  # of the gain, or of the offset as a share of the range


class _Quality(NamedTuple):
    psnr: float
    ssim: float
    noisy_psnr: float
    noisy_ssim: float


def score(model: Denoiser, pairs: Iterable[tuple[Stack, Stack]]) -> Scores:
    found, rescaled = [], []
    for noisy, clean in pairs:
        check_target(noisy, clean)
        lines = _other_scale(noisy, clean)
        rescaled += [noisy.name] * (lines is not None)
        found.append(_quality(model, noisy, clean, lines))
    mean = _Quality(*map(fmean, zip(*found, strict=True)))
    text = [
        f"as they are  PSNR {mean.noisy_psnr:.2f} dB  SSIM {mean.noisy_ssim:.3f}",
        f"denoised     PSNR {mean.psnr:.2f} dB  SSIM {mean.ssim:.3f} over {len(found)} images",
    ]
    notes = [
        f"{len(rescaled)} of the images, such as {name}, differ in brightness from their clean "
        "ones. They are brought to that scale for the scores."
        for name in rescaled[:1]
    ]
    return Scores({"images": len(found), **mean._asdict()}, text, notes)


def _other_scale(noisy: Stack, clean: Stack) -> NDArray[np.float64] | None:
    """Return each channel's gain and offset from clean to noisy, unless they share a scale."""
    samples = []
    for box in windows_to_measure(noisy.extent):
        counts = _has_data(noisy, clean, box)
        samples.append([each.read(box)[:, counts] for each in (clean, noisy)])
    x, y = (np.concatenate(parts, axis=1) for parts in zip(*samples, strict=True))
    gain, offset = np.transpose([line_through(*both) for both in zip(x, y, strict=True)])
    spans = np.subtract(noisy.normaliser.high, noisy.normaliser.low)
    is_other = (abs(gain - 1) > _OTHER_SCALE) | (abs(offset) > _OTHER_SCALE * spans)
    return np.where(is_other & (gain > 0), [gain, offset], [[1], [0]]) if is_other.any() else None


def _quality(model: Denoiser, noisy: Stack, clean: Stack, lines: Any) -> _Quality:
    cores = list(cover(whole(noisy.extent), TILE[model.config.ndim]))
    peak, rim = _peak(clean, cores), _WINDOW // 2
    squares, similarities, pixels, windows = np.zeros(2), np.zeros(2), 0, 0
    for core in cores:
        source, inner, _ = around(core, noisy.extent, (rim, rim))
        counts = _has_data(noisy, clean, source)
        truth = np.where(counts, clean.read(source), 0).astype(np.float64)
        is_window = np.zeros_like(counts)
        is_window[..., rim:-rim, rim:-rim] = counts[..., rim:-rim, rim:-rim]
        for number, image in enumerate((denoised_box(model, noisy, source), noisy.read(source))):
            if lines is not None:
                gain, offset = lines.reshape(2, -1, *[1] * counts.ndim)
                image = (image - offset) / gain
            image = np.where(counts, image, 0).astype(np.float64)
            squares[number] += np.square(image - truth)[:, *inner].sum()
            if is_window.any():
                similarities[number] += (_ssim(image, truth, peak) * is_window)[:, *inner].sum()
        pixels += clean.channels * int(counts[inner].sum())
        windows += clean.channels * int(is_window[inner].sum())
    if not windows:
        raise BadInput(
            f"{noisy.name} has no {_WINDOW} x {_WINDOW} pixels with data to score. Leave it out."
        )
    psnr = [10 * math.log10(peak**2 * pixels / x) if x else _BEST_PSNR for x in squares]
    ssim = (similarities / windows).tolist()
    return _Quality(psnr[0], ssim[0], psnr[1], ssim[1])


def _ssim(image: NDArray[Any], truth: NDArray[Any], peak: float) -> NDArray[Any]:
    """Return each pixel's SSIM, plane by plane."""
    planes = (each.reshape(-1, *each.shape[-2:]) for each in (image, truth))
    maps = structural_similarity(*planes, data_range=peak, channel_axis=0, full=True)[1]
    return maps.reshape(image.shape)


def _peak(clean: Stack, boxes: Iterable[Box]) -> float:
    """Return 255 for 8 bits. Wider types are seldom filled, so theirs is the image's range."""
    if clean.pixels.dtype == np.uint8:
        return 255.0
    values = (clean.read(box)[:, _has_data(clean, clean, box)] for box in boxes)
    ends = [float(end) for each in values if each.size for end in (each.min(), each.max())]
    return float(np.ptp(ends or [0])) or 1.0


def _has_data(noisy: Stack, clean: Stack, box: Box) -> NDArray[np.bool_]:
    counts = np.ones(shape_of(box), bool)
    for each in (noisy, clean):
        if (missing := each.no_data(box)) is not None:
            counts &= ~missing
    return counts
