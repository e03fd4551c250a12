"""What the network is asked to get right."""

import torch
from torch import Tensor
from torch.nn import functional

from livetrain.segmentation._design import Design

_A_DAB = 64  # pixels
_SMOOTHNESS = 8.0
_EVENNESS = 6.0
_YIELDING = 8.0
_FLOOR = 0.05  # a patch with less variance than this is flat, and its noise should not count
_EDGE = 0.1  # the difference between normalised neighbours from which they count as an edge


def loss_of(design: Design, maps: Tensor, targets: Tensor) -> Tensor:
    """Return how far the maps are from the labels: the loss that is plotted."""
    if design.learns_masks:
        return _shape_loss(maps, targets)
    # Patch by patch, so that a dab of correction counts beside a filled area.
    labelled = (targets >= 0).flatten(1).sum(1)
    sums = functional.cross_entropy(maps, targets, reduction="none").flatten(1).sum(1)
    weights = labelled.clamp(max=_A_DAB)
    return (weights * sums / labelled.clamp(1)).sum() / weights.sum().clamp(1)


def with_priors(
    design: Design, loss: Tensor, maps: Tensor, targets: Tensor, images: Tensor
) -> Tensor:
    """Add what is expected of the pixels between strokes."""
    if not design.sparse:
        return loss
    chances = maps.softmax(dim=1)
    if design.kind == "instance":  # borders between objects need no edge, so they count as inside
        chances = torch.cat([chances[:, :1], 1 - chances[:, :1]], dim=1)
        targets = targets.clamp(max=1)
    roughness, unevenness = _roughness(chances, images), _unevenness(chances, images, targets)
    # These give way while strokes are still missed, or they would wipe out a thin or rare class.
    leeway = torch.exp(-_YIELDING * loss.detach())
    return loss + leeway * (_SMOOTHNESS * roughness + _EVENNESS * unevenness)


def _shape_loss(maps: Tensor, targets: Tensor) -> Tensor:
    weight, depth, inward = targets[:, 0], targets[:, 1], targets[:, 2:]
    inside = (depth > 0).float()
    loss = functional.binary_cross_entropy_with_logits(maps[:, 0], inside, reduction="none")
    loss = (
        loss + 4 * (maps[:, 1] - depth).square() + inside * (maps[:, 2:] - inward).square().sum(1)
    )
    return (weight * loss).mean()


def _roughness(chances: Tensor, images: Tensor) -> Tensor:
    """Penalise a change of class between neighbours that look alike.

    Strokes say nothing about where a class ends; this moves its border to an edge.
    """
    total = chances.new_zeros(())
    for axis in (-2, -1):
        alike = torch.exp(-images.diff(dim=axis).square().mean(1) / (2 * _EDGE**2))
        total = total + (alike * chances.diff(dim=axis).abs().sum(1)).mean()
    return total


def _unevenness(chances: Tensor, images: Tensor, targets: Tensor) -> Tensor:
    """Penalise a pixel that is unlike its class in that patch, as Chan and Vese do.

    This puts a blurred border halfway between two brightnesses. It counts only as far as
    brightness explains the strokes, so it leaves classes alone that differ in texture.
    """
    pixels, chances = images.flatten(2), chances.flatten(2)
    with torch.no_grad():
        variance = (
            (pixels - pixels.mean(2, keepdim=True))
            .square()
            .mean(2, keepdim=True)
            .sum(1, keepdim=True)
        )
        misfits = _misfits(pixels, chances) / (variance + _FLOOR)
        classes = torch.arange(chances.shape[1], device=chances.device)
        strokes = (targets.flatten() == classes[:, None]).float()[None]
        together, labelled = pixels.transpose(0, 1).flatten(1)[None], strokes.sum(1, keepdim=True)
        within, total = ((_misfits(together, s) * s).sum() for s in (strokes, labelled))
        trust = (1 - within / (total + 1e-6)).square()
    return trust * (chances * misfits).sum(1).mean()


def _misfits(pixels: Tensor, shares: Tensor) -> Tensor:
    """Return each pixel's squared distance from each class's mean: (batch, classes, pixels)."""
    means = shares @ pixels.mT / (shares.sum(2, keepdim=True) + 1e-6)
    return (
        pixels.square().sum(1, keepdim=True)
        - 2 * means @ pixels
        + means.square().sum(2, keepdim=True)
    )
