"""The losses for objects: of whole objects, of strokes, and of the pixels that have no label."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from livetrain._drawing.object_labels import BACKGROUND, BORDER, INSIDE
from livetrain._networks import mixed_precision
from livetrain.segmentation._recipes import shapes
from livetrain.segmentation._training.priors import mean_by_patch, priors, rarity

_INSIDE_DEPTH = 0.7  # at least
_DEPTH_WEIGHT, _TEACHER_WEIGHT = 4, 2
# A thick stroke also lies where an object is shallow, which would spoil a pretrained depth.
_STROKE_DEPTH_WEIGHT, _IF_PRETRAINED = 12, 5
_UNLABELLED_WEIGHT = 0.2  # as background, unless the network is as sure of an object as:
_CLEAR_FOREGROUND = 0.8
_OTHER_DEPTH, _OTHER_REACH = 0.3, 2  # so deep and so many pixels away, there is another object
_BORDER_WINDOW = 5  # a Border stroke that fills half of such a square is thick


def label_loss(maps: Tensor, targets: Tensor) -> Tensor:
    of_strokes, share = _stroke_loss(maps, targets, targets[:, 0], 0, _STROKE_DEPTH_WEIGHT)
    return torch.lerp(shape_loss(maps, targets), of_strokes, share)


def with_priors(
    maps: Tensor, targets: Tensor, images: Tensor, *, is_pretrained: bool
) -> tuple[Tensor, Tensor]:
    """Return the loss of inexact labels; and that with what is expected between them."""
    foreground, truth = maps[:, 0].sigmoid(), truth_of(targets)
    probabilities = torch.stack([1 - foreground, foreground], dim=1)
    strokes = _with_thin_borders(targets[:, 0], maps[:, 1].detach())
    offset = rarity(probabilities).diff(dim=1)[:, 0]
    weight = _IF_PRETRAINED if is_pretrained else _STROKE_DEPTH_WEIGHT
    of_strokes, share = _stroke_loss(maps, targets, strokes, offset, weight)
    loss = torch.lerp(shape_loss(maps, targets), of_strokes, share)
    missed, _ = mean_by_patch(_entropy(maps[:, 0].detach(), truth > BACKGROUND), truth > 0)
    expected = share * priors(missed, probabilities, truth.clamp(max=INSIDE) - 1, images)
    # Users paint little background, and the brush spills onto it. It would pass for objects.
    is_doubtful = (truth == 0) & (foreground < _CLEAR_FOREGROUND)
    as_background = (functional.softplus(maps[:, 0]) * is_doubtful).mean()
    return loss, loss + expected + _UNLABELLED_WEIGHT * as_background


def teacher_loss(
    teacher: nn.Module, mix: Sequence[float], images: Tensor, maps: Tensor, targets: Tensor
) -> Tensor:
    """Keep the pretrained network's shapes where both see an object, and no label says otherwise.

    Strokes alone teach that all foreground is deep, and touching objects would soon merge. This
    fades as whole objects take their place in the batches.
    """
    with torch.no_grad(), mixed_precision(images.device):
        shown = sum(weight * each for weight, each in zip(mix, images.split(1, 1), strict=True))
        taught = teacher(shown, maps.shape[1]).float()
    is_free = (targets[:, :2] == 0).all(dim=1)
    own = maps[:, 0].detach()
    errors = (maps[:, 1:] - taught[:, 1:]).square()
    error = _DEPTH_WEIGHT * errors[:, 0] + errors[:, 1:].sum(dim=1)
    in_objects = own.minimum(taught[:, 0]).sigmoid() * error
    outside = (-own).sigmoid() * _DEPTH_WEIGHT / 2 * maps[:, 1].square()  # or cores grow on rims
    share = _share(targets, targets[:, 0])
    return _TEACHER_WEIGHT * share * (is_free * (in_objects + outside)).mean()


def shape_loss(maps: Tensor, targets: Tensor) -> Tensor:
    weight, depth, inward = _weights(maps.detach(), targets[:, 1]), targets[:, 2], targets[:, 3:]
    loss = _entropy(maps[:, 0], depth > 0) + _DEPTH_WEIGHT * (maps[:, 1] - depth).square()
    loss = loss + (inward != 0).any(dim=1) * (maps[:, 2:] - inward).square().sum(1)
    return (weight * loss).sum() / (weight > 0).sum().clamp(1)


def _weights(maps: Tensor, weight: Tensor) -> Tensor:
    """What is just outside an object counts in full as background, unless another is beside it.

    Or an outline would cost less outside than inside, and objects would grow each time that the
    user keeps some.
    """
    is_other = (weight == 0) & (maps[:, 0] > 0) & (maps[:, 1] > _OTHER_DEPTH)
    for axis in range(1, is_other.ndim):
        is_other = _spread(is_other, axis)
    return torch.where((weight == shapes.AROUND_WEIGHT) & ~is_other, 1, weight)


def _spread(mask: Tensor, axis: int) -> Tensor:
    """Widen a mask along one axis. On a CPU, max pooling takes many times as long."""
    wide = functional.pad(mask.movedim(axis, -1), (_OTHER_REACH,) * 2)
    return wide.unfold(-1, 2 * _OTHER_REACH + 1, 1).any(dim=-1).movedim(-1, axis)


def _stroke_loss(
    maps: Tensor, targets: Tensor, strokes: Tensor, offset: Tensor | float, depth_weight: float
) -> tuple[Tensor, Tensor]:
    """Return the loss, and the strokes' share of the patches that have labels.

    Whole objects give the depth more exactly, so beside them the strokes' depth counts less.
    """
    loss, _ = mean_by_patch(_entropy(maps[:, 0] + offset, strokes > BACKGROUND), strokes > 0)
    share = _share(targets, strokes)
    error = torch.where(strokes == INSIDE, (_INSIDE_DEPTH - maps[:, 1]).relu(), maps[:, 1])
    of_depth, _ = mean_by_patch(error.square(), strokes > 0)
    return loss + depth_weight * share * of_depth, share


def _share(targets: Tensor, strokes: Tensor) -> Tensor:
    _, patches = mean_by_patch(strokes, strokes > 0)
    with_shapes = (targets[:, 1] > 0).flatten(1).any(dim=1).sum()
    return patches / (patches + with_shapes).clamp(1e-6)


def _with_thin_borders(strokes: Tensor, depth: Tensor) -> Tensor:
    """Keep the shallower half of each thick Border stroke: the rest lies on the objects beside it.

    Narrow objects would otherwise be taught to have no core. The middle of a painted area stays.
    """
    is_border = strokes == BORDER
    planes = torch.stack([is_border.float(), is_border * depth]).flatten(0, -3)
    means = functional.avg_pool2d(planes, _BORDER_WINDOW, 1, _BORDER_WINDOW // 2)
    painted, painted_depth = means.view(2, *strokes.shape)
    is_inexact = is_border & (painted > 0.5) & (painted < 1)
    return strokes * ~(is_inexact & (painted * depth > painted_depth))


def _entropy(scores: Tensor, truth: Tensor) -> Tensor:
    return functional.binary_cross_entropy_with_logits(scores, truth.float(), reduction="none")


def classes_of(is_foreground: Tensor, depth: Tensor) -> Tensor:
    return torch.where(
        is_foreground, torch.where(depth > shapes.MIDDLE, INSIDE, BORDER), BACKGROUND
    )


def truth_of(targets: Tensor) -> Tensor:
    """Return the stroke that each pixel has or would have, or 0 where that is not known."""
    strokes, weight, depth = targets[:, :3].unbind(1)
    return torch.where(weight > shapes.AROUND_WEIGHT, classes_of(depth > 0, depth), strokes.long())
