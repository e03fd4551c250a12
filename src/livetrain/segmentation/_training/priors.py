"""How strokes are weighed, and what is expected of the pixels between them."""

import torch
from torch import Tensor

_SMALL_STROKE = 64  # pixels
_RARITY, _RAREST = 0.5, 0.02  # more than half of the full adjustment wears thin classes away
_SMOOTHNESS = 8.0
_EVENNESS = 6.0
_FADING = 8.0
_FLOOR = 0.05  # a patch with less variance than this is flat, and its noise should not count
_EDGE = 0.1  # the difference between normalised neighbours from which they count as an edge


def mean_by_patch(losses: Tensor, is_labelled: Tensor) -> tuple[Tensor, Tensor]:
    """Return a mean in which a small correction counts as much as a filled area; and its weight."""
    labelled = is_labelled.flatten(1).sum(1)
    sums, weights = (losses * is_labelled).flatten(1).sum(1), labelled.clamp(max=_SMALL_STROKE)
    mean = (weights * sums / labelled.clamp(1)).sum() / weights.sum().clamp(1)
    return mean, weights.sum() / _SMALL_STROKE


def rarity(probabilities: Tensor) -> Tensor:
    """Return what to add to each class's score in the loss: logit adjustment (Menon et al. 2021).

    The classes take turns in a batch, so the network would expect a rare one as often as any
    other, and give it all that is unclear. A class's share is that of the batch's prediction.
    """
    shares = probabilities.detach().mean([0, *range(2, probabilities.ndim)], keepdim=True)
    return -_RARITY * (shares + _RAREST).log()


def priors(loss: Tensor, probabilities: Tensor, targets: Tensor, images: Tensor) -> Tensor:
    roughness = _roughness(probabilities, images)
    unevenness = _unevenness(probabilities, images, targets)
    # These are weak while strokes are still missed, or they would wipe out a thin or rare class.
    weight = torch.exp(-_FADING * loss.detach())
    return weight * (_SMOOTHNESS * roughness + _EVENNESS * unevenness)


def _roughness(probabilities: Tensor, images: Tensor) -> Tensor:
    """Penalise a change of class between neighbours that look alike.

    Strokes say nothing about where a class ends; this moves its border to an edge.
    """
    total = probabilities.new_zeros(())
    for axis in (-2, -1):
        alike = torch.exp(-images.diff(dim=axis).square().mean(1) / (2 * _EDGE**2))
        total = total + (alike * probabilities.diff(dim=axis).abs().sum(1)).mean()
    return total


def _unevenness(probabilities: Tensor, images: Tensor, targets: Tensor) -> Tensor:
    """Penalise a pixel that is unlike its class in that patch, as Chan and Vese do.

    This puts a blurred border halfway between two brightnesses. It counts only as far as
    brightness explains the strokes, so it leaves classes alone that differ in texture.
    """
    pixels, probabilities = images.flatten(2), probabilities.flatten(2)
    with torch.no_grad():
        centred = pixels - pixels.mean(2, keepdim=True)
        variance = centred.square().mean(2, keepdim=True).sum(1, keepdim=True)
        distances = _distances(pixels, probabilities) / (variance + _FLOOR)
        classes = torch.arange(probabilities.shape[1], device=probabilities.device)
        strokes = (targets.flatten() == classes[:, None]).float()[None]
        together, labelled = pixels.transpose(0, 1).flatten(1)[None], strokes.sum(1, keepdim=True)
        within, total = ((_distances(together, s) * s).sum() for s in (strokes, labelled))
        trust = (1 - within / (total + 1e-6)).square()
    return trust * (probabilities * distances).sum(1).mean()


def _distances(pixels: Tensor, shares: Tensor) -> Tensor:
    """Return each pixel's squared distance from each class's mean: (batch, classes, pixels)."""
    means = shares @ pixels.mT / (shares.sum(2, keepdim=True) + 1e-6)
    squares = pixels.square().sum(1, keepdim=True)
    return squares - 2 * means @ pixels + means.square().sum(2, keepdim=True)
