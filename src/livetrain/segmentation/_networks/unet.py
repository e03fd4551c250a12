"""The network: a slim U-Net."""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from livetrain._networks import channels_last
from livetrain.segmentation._networks.base import HeadedNetwork, Sides, enlarged
from livetrain.segmentation._networks.config import WIDTHS, ModelConfig


class _Blank:
    """torch's own initialisation would draw from the global RNG."""

    def reset_parameters(self) -> None:
        pass


class _Conv2d(_Blank, nn.Conv2d): ...


class _Conv3d(_Blank, nn.Conv3d): ...


class ConvBlock(nn.Module):
    """Convolution, batch norm and ReLU. In eval mode the norm is folded into the convolution.

    Attributes
    ----------
    contrast_filters : int
        So many filters have their mean taken off. They see no brightness, so the norm brings out
        the faint lines and textures that it would drown.
    repeats_faces : bool
        Whether to pad with the outer pixels. Most of a small patch of a volume is near a face,
        and a network that is used to zeros there fails deep inside the whole.
    keeps_statistics : bool
        Whether the norm has its stored mean and variance in training too. Those of a few patches
        would undo what a pretrained network knows.
    """

    contrast_filters = 0
    repeats_faces = keeps_statistics = False

    def __init__(self, inputs: int, outputs: int, kernel: Sides, stride: Sides | int = 1) -> None:
        super().__init__()
        is_flat = len(kernel) == 2
        padding = tuple((side - 1) // 2 for side in kernel)
        convolution: Any = _Conv2d if is_flat else _Conv3d
        self.conv = convolution(inputs, outputs, kernel, stride, padding, bias=False)
        self.norm: Any = (nn.BatchNorm2d if is_flat else nn.BatchNorm3d)(outputs)

    def forward(self, x: Tensor) -> Tensor:
        weight, norm = self.conv.weight, self.norm
        if count := self.contrast_filters:
            first = weight[:count]
            weight = torch.cat([first - first.mean(tuple(range(2, x.ndim)), True), weight[count:]])
        if self.training and not self.keeps_statistics:
            return norm(self._convolve(x, weight)).relu_()
        scale = norm.weight * (norm.running_var + norm.eps).rsqrt()
        weight = weight * scale.view(-1, *[1] * (x.ndim - 1))
        return self._convolve(x, weight, norm.bias - norm.running_mean * scale).relu_()

    def _convolve(self, x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
        padding = self.conv.padding
        if self.repeats_faces:
            x = functional.pad(x, [n for side in padding[::-1] for n in (side, side)], "replicate")
        convolve: Any = functional.conv2d if x.ndim == 4 else functional.conv3d
        return convolve(x, weight, bias, self.conv.stride, 0 if self.repeats_faces else padding)


class UNet(HeadedNetwork):
    """A U-Net whose skips are added, not stacked.

    It works at half the image's resolution, which is where a CPU's time goes. The head is a
    smooth enlargement plus a learnt detail for each pixel. Z is left out of pooling and kernels
    for as long as slices are much further apart than pixels.
    """

    def __init__(self, config: ModelConfig, outputs: int, generator: torch.Generator) -> None:
        super().__init__()
        widths = WIDTHS[config.size]
        self.strides, kernels = _levels(config.layout, len(widths))
        self.stride = self.strides[0]
        self._make_layers(config, widths, kernels)
        for module in self.modules():
            if isinstance(module, nn.Conv2d | nn.Conv3d):
                nn.init.kaiming_uniform_(module.weight, a=5**0.5, generator=generator)
        layout = torch.channels_last if config.ndim == 2 else torch.channels_last_3d
        for module in self.modules():
            if isinstance(module, ConvBlock):
                module.conv.to(memory_format=layout)
                module.repeats_faces = config.revision > 1 and config.ndim == 3
                module.keeps_statistics = bool(config.mix)
        self.head = nn.Parameter(torch.zeros(outputs, 1 + math.prod(self.stride), widths[0]))
        self.bias = nn.Parameter(torch.zeros(outputs))

        steps = torch.tensor(self.strides).cumprod(dim=0)
        halves = torch.tensor(kernels) // 2
        self.grid = tuple(steps[-1].tolist())
        spread = (3 * halves * steps).sum(dim=0) - (halves * steps)[-1] + steps[0] + steps[-1]
        self.reach = tuple(spread.tolist())

    def _make_layers(self, config: ModelConfig, widths: Sides, kernels: Sequence[Sides]) -> None:
        first = self.stride
        stem = ConvBlock(config.channels, widths[0], tuple(3 * s - 2 for s in first), first)
        stem.contrast_filters = widths[0] // 2 if config.revision > 1 else 0
        entries = [
            ConvBlock(a, b, k) for (a, b), k in zip(pairwise(widths), kernels[1:], strict=True)
        ]
        self.down = nn.ModuleList(
            nn.Sequential(entry, ConvBlock(width, width, kernel))
            for entry, width, kernel in zip([stem, *entries], widths, kernels, strict=True)
        )
        convolution = _Conv2d if config.ndim == 2 else _Conv3d
        self.narrow = nn.ModuleList(convolution(b, a, 1, bias=False) for a, b in pairwise(widths))
        self.up = nn.ModuleList(
            ConvBlock(w, w, k) for w, k in zip(widths, kernels[:-1], strict=False)
        )
        if config.context_width:
            self.context = ConvBlock(config.context_width, widths[-1], (1, 1))

    def features(self, x: Tensor, context: Tensor | None) -> Tensor:
        x = channels_last(x)
        pool: Any = functional.max_pool2d if x.ndim == 4 else functional.max_pool3d
        skips: list[Tensor] = []
        for block, stride in zip(self.down, self.strides, strict=True):
            x = block(pool(x, stride) if skips else x)
            skips.append(x)
        if context is not None:
            x = x + self.context(channels_last(context))
        for level in reversed(range(len(self.up))):
            factors = list(map(float, self.strides[level + 1]))
            x = functional.interpolate(self.narrow[level](x), scale_factor=factors)
            x = self.up[level](x + skips[level])
        return x

    def maps(self, x: Tensor, outputs: int) -> Tensor:
        stride, ndim = self.stride, x.ndim - 2
        maps = self.head[:outputs].flatten(0, 1) @ x.flatten(2)
        maps = maps.reshape(x.shape[0], outputs, -1, *x.shape[2:])
        coarse = maps[:, :, 0] + self.bias[:outputs].view(-1, *[1] * ndim)
        smooth = enlarged(coarse, stride)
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
