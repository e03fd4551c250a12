"""The network: it mixes a few linear filters, with weights that it chooses for each pixel."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from livetrain._io.regions import middle_of, whole
from livetrain._networks import Geometry, channels_last

# The width of the part that chooses, and the dilation of each of its layers.
SIZES = {
    "small": (16, (1, 2, 1)),
    "medium": (32, (1, 2, 4, 1)),
    "large": (64, (1, 2, 4, 8, 2, 1)),
}
_FILTERS = 8
_KERNEL = {2: (7, 7), 3: (3, 5, 5)}


class FilterMixer(nn.Module):
    """Maps (batch, 1, [Z,] Y, X) to the same shape.

    The choice is made at half the resolution, which is quick. The filters sum to 0 and are added
    to the local mean, so an area keeps its brightness from the first step on.
    """

    mean: Tensor

    def __init__(self, ndim: int, size: str) -> None:
        super().__init__()
        width, dilations = SIZES[size]
        conv: Any = nn.Conv2d if ndim == 2 else nn.Conv3d
        self.filters = nn.Parameter(0.05 * torch.randn(_FILTERS, 1, *_KERNEL[ndim]))
        mean = torch.zeros(1, 1, *_KERNEL[ndim])
        mean[0, 0][middle_of(whole(_KERNEL[ndim]), (1, 3, 3))] = 1 / 9
        self.register_buffer("mean", mean, persistent=False)
        self.stride = (1, 2, 2)[-ndim:]
        self.first = conv(1, width, (3, 6, 6)[-ndim:], self.stride, (1, 2, 2)[-ndim:])
        spreads = [(1, n, n)[-ndim:] for n in dilations]
        self.blocks = nn.ModuleList(conv(width, width, 3, 1, each, each) for each in spreads)
        self.last = conv(width, 1 + _FILTERS, 1)
        self.last.weight.data *= 0.1
        reach = (1 + len(dilations), *[2 * sum(dilations) + 6] * 2)
        self.geometry = Geometry(self.stride, reach[-ndim:])

    def forward(self, x: Tensor) -> Tensor:
        space = tuple(range(2, x.ndim))
        is_flat = len(space) == 2
        features = channels_last(self.first(x + 1))  # so that padding is dark
        for block in self.blocks:
            features = features + block(features.relu())
        choice = functional.interpolate(
            self.last(features),
            scale_factor=list(map(float, self.stride)),
            mode="bilinear" if is_flat else "trilinear",
        )
        filters = torch.cat([self.mean, self.filters - self.filters.mean(space, keepdim=True)])
        rim = [side // 2 for side in filters.shape[:1:-1] for _ in range(2)]
        padded = functional.pad(x, rim, "replicate")
        convolve: Any = functional.conv2d if is_flat else functional.conv3d
        filtered = convolve(padded, filters)
        details = (filtered[:, 1:] * choice[:, 1:]).sum(1, keepdim=True)
        return filtered[:, :1] + details + 0.1 * choice[:, :1]
