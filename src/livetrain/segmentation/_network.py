"""The network: a slim U-Net, and a running average of it that makes the predictions."""

import math
from collections.abc import Sequence
from dataclasses import asdict
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from livetrain.segmentation._design import MAX_CLASSES, WIDTHS, Design, check_class_count

Sides = tuple[int, ...]


class _Block(nn.Module):
    """Convolution, batch norm and ReLU. In eval mode the norm is folded into the convolution."""

    def __init__(self, inputs: int, outputs: int, kernel: Sides, stride: Sides | int = 1) -> None:
        super().__init__()
        is_flat = len(kernel) == 2
        padding = tuple((side - 1) // 2 for side in kernel)
        convolution: Any = nn.Conv2d if is_flat else nn.Conv3d
        self.conv = convolution(inputs, outputs, kernel, stride, padding, bias=False)
        self.norm: Any = (nn.BatchNorm2d if is_flat else nn.BatchNorm3d)(outputs)

    def forward(self, x: Tensor) -> Tensor:
        conv, norm = self.conv, self.norm
        if self.training:
            return norm(conv(x)).relu_()
        scale = norm.weight * (norm.running_var + norm.eps).rsqrt()
        weight = conv.weight * scale.view(-1, *[1] * (x.ndim - 1))
        return conv._conv_forward(x, weight, norm.bias - norm.running_mean * scale).relu_()


class UNet(nn.Module):
    """Maps (batch, channels, *space) to maps of the same size. Skips are added, not stacked.

    It works at half the image's resolution, which is where a CPU's time goes. The head is a
    smooth enlargement plus a learnt detail for each pixel. Z is left out of pooling and kernels
    for as long as slices are much further apart than pixels.

    Attributes
    ----------
    grid : tuple of int
        The sides of an input must be multiples of these.
    reach : tuple of int
        No pixel further away than this has any say in a pixel's output.
    """

    def __init__(self, design: Design, outputs: int) -> None:
        super().__init__()
        widths = WIDTHS[design.size]
        self.strides, kernels = _levels(design.voxel, len(widths))
        first = self.strides[0]
        stem = _Block(design.channels, widths[0], tuple(3 * s - 2 for s in first), first)
        entries = [_Block(a, b, k) for (a, b), k in zip(pairwise(widths), kernels[1:], strict=True)]
        self.down = nn.ModuleList(
            nn.Sequential(entry, _Block(width, width, kernel))
            for entry, width, kernel in zip([stem, *entries], widths, kernels, strict=True)
        )
        convolution = nn.Conv2d if design.ndim == 2 else nn.Conv3d
        self.narrow = nn.ModuleList(convolution(b, a, 1, bias=False) for a, b in pairwise(widths))
        self.up = nn.ModuleList(_Block(w, w, k) for w, k in zip(widths, kernels[:-1], strict=False))
        self.head = nn.Parameter(torch.empty(outputs, 1 + math.prod(first), widths[0]))
        self.bias = nn.Parameter(torch.empty(outputs))

        steps = torch.tensor(self.strides, device="cpu").cumprod(dim=0)
        halves = torch.tensor(kernels, device="cpu") // 2
        self.grid: Sides = tuple(steps[-1].tolist())
        spread = (3 * halves * steps).sum(dim=0) - (halves * steps)[-1] + steps[0] + steps[-1]
        self.reach: Sides = tuple(spread.tolist())

    def forward(self, x: Tensor, outputs: int) -> Tensor:
        """Return the first ``outputs`` maps of the head."""
        pool: Any = functional.max_pool2d if x.ndim == 4 else functional.max_pool3d
        skips: list[Tensor] = []
        for block, stride in zip(self.down, self.strides, strict=True):
            x = block(pool(x, stride) if skips else x)
            skips.append(x)
        for level in reversed(range(len(self.up))):
            factors = list(map(float, self.strides[level + 1]))
            x = functional.interpolate(self.narrow[level](x), scale_factor=factors)
            x = self.up[level](x + skips[level])
        return self._head(x, outputs)

    @staticmethod
    def enlarged(maps: Tensor, factors: Sides) -> Tensor:
        if max(factors) == 1:
            return maps
        mode = "bilinear" if len(factors) == 2 else "trilinear"
        return functional.interpolate(maps, scale_factor=list(map(float, factors)), mode=mode)

    def _head(self, x: Tensor, outputs: int) -> Tensor:
        stride, ndim = self.strides[0], x.ndim - 2
        maps = self.head[:outputs].flatten(0, 1) @ x.flatten(2)
        maps = maps.reshape(x.shape[0], outputs, -1, *x.shape[2:])
        coarse = maps[:, :, 0] + self.bias[:outputs].view(-1, *[1] * ndim)
        smooth = self.enlarged(coarse, stride)
        detail = maps[:, :, 1:].reshape(x.shape[0], outputs, *stride, *x.shape[2:])
        interleaved = (axis for n in range(2, 2 + ndim) for axis in (n + ndim, n))
        return smooth + detail.permute(0, 1, *interleaved).reshape(smooth.shape)


def _levels(voxel: Sequence[float], count: int) -> tuple[list[Sides], list[Sides]]:
    """Return each level's stride and kernel."""
    strides, kernels, sides = [], [], list(voxel)
    for _ in range(count):
        strides.append(tuple(2 if side < 1.5 * min(sides[-2:]) else 1 for side in sides))
        sides = [side * stride for side, stride in zip(sides, strides[-1], strict=True)]
        kernels.append(tuple(3 if side <= 2 * sides[-1] else 1 for side in sides))
    return strides, kernels


class Segmenter(nn.Module):
    """The recipe's model. ``learner`` takes the steps; ``average`` follows it and predicts.

    At a learning rate that keeps reacting to new strokes, single steps make the prediction
    flicker. Their average does not.

    The head has room for all classes that may come, so that a new one changes the shape of no
    parameter, and a run can be rewound to before it.

    Attributes
    ----------
    design : Design
    values : Tensor
        The user's label value for each class. A model that learns whole objects has none: its
        maps are foreground, depth within the object, and the direction to its centre.
    """

    values: Tensor

    def __init__(self, design: Design, values: Sequence[int], generator: torch.Generator) -> None:
        super().__init__()
        self.design = design
        room = 2 + design.ndim if design.learns_masks else MAX_CLASSES
        with torch.device("meta"):  # torch's own initialisation would draw from the global RNG
            self.learner = UNet(design, room)
            self.average = UNet(design, room).requires_grad_(False)
        self.to_empty(device="cpu")
        self.register_buffer("values", torch.tensor(values, dtype=torch.int64))
        for module in self.learner.modules():
            if isinstance(module, nn.Conv2d | nn.Conv3d):
                nn.init.kaiming_uniform_(module.weight, a=5**0.5, generator=generator)
            elif isinstance(module, nn.BatchNorm2d | nn.BatchNorm3d):
                module.reset_parameters()
        head = nn.init.zeros_(self.learner.head)
        nn.init.kaiming_uniform_(head.data[: self.outputs, 0], a=5**0.5, generator=generator)
        nn.init.zeros_(self.learner.bias)
        self.average.load_state_dict(self.learner.state_dict())
        for module in self.modules():
            if isinstance(module, _Block):
                module.conv.to(memory_format=self.memory_format)

    @property
    def classes(self) -> list[int]:
        return self.values.tolist()

    @property
    def outputs(self) -> int:
        return self.values.numel() or 2 + self.design.ndim

    @property
    def memory_format(self) -> torch.memory_format:
        return torch.channels_last if self.design.ndim == 2 else torch.channels_last_3d

    @torch.no_grad()
    def add_classes(self, values: Sequence[int]) -> None:
        """Give the head an output for each value that it lacks, and change no prediction."""
        known = self.classes
        if new := [value for value in values if value not in known]:
            old, total = len(known), len(known) + len(new)
            check_class_count(total)
            for network in (self.learner, self.average):
                # Just below the mean of the old scores, and so always below the highest.
                network.head[old:total] = network.head[:old].mean(dim=0)
                network.bias[old:total] = network.bias[:old].mean() - 1
            self.values = self.values.new_tensor(known + new)

    def forward(self, x: Tensor) -> Tensor:
        """Map a normalised and binned batch to scores."""
        x = x.contiguous(memory_format=self.memory_format)
        return (self.learner if self.training else self.average)(x, self.outputs)

    @torch.no_grad()
    def update_average(self, weight: float) -> None:
        """Move the average this fraction of the way to the learner."""
        torch._foreach_lerp_(_floats(self.average), _floats(self.learner), weight)

    def get_extra_state(self) -> dict[str, Any]:
        return asdict(self.design)

    def set_extra_state(self, state: dict[str, Any]) -> None:
        self.design = Design(**state)


def _floats(network: nn.Module) -> list[Tensor]:
    return [t for t in (*network.parameters(), *network.buffers()) if t.is_floating_point()]
