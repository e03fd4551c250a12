"""The network: a slim U-Net, and a running average of it that makes the predictions."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

WIDTHS = (8, 16, 32)
STRIDE = 2 ** (len(WIDTHS) - 1)
"""Height and width must be multiples of this."""
REACH = 24
"""No pixel further away than this has any say in a pixel's class."""


def _block(inputs: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, 3, padding=1, bias=False),
        nn.BatchNorm2d(outputs),
        nn.ReLU(inplace=True),
    )


class UNet(nn.Module):
    """Maps (batch, channels, Y, X) to one score for each class. Skips are added, not stacked."""

    def __init__(self, channels: int, classes: int) -> None:
        super().__init__()
        self.down = nn.ModuleList(
            nn.Sequential(_block(a, b), _block(b, b)) for a, b in pairwise((channels, *WIDTHS))
        )
        upward = list(pairwise(reversed(WIDTHS)))
        self.narrow = nn.ModuleList(nn.Conv2d(a, b, 1, bias=False) for a, b in upward)
        self.up = nn.ModuleList(_block(b, b) for _, b in upward)
        self.head = nn.Conv2d(WIDTHS[0], classes, 1)

    def forward(self, x: Tensor) -> Tensor:
        skips: list[Tensor] = []
        for block in self.down:
            x = block(functional.max_pool2d(x, 2) if skips else x)
            skips.append(x)
        skips.pop()
        for narrow, block in zip(self.narrow, self.up, strict=True):
            x = block(functional.interpolate(narrow(x), scale_factor=2) + skips.pop())
        return self.head(x)


class Segmenter(nn.Module):
    """The recipe's model. ``learner`` takes the steps; ``average`` follows it and predicts.

    At a learning rate that keeps reacting to new strokes, single steps make the prediction
    flicker. Their average does not.

    Attributes
    ----------
    values : Tensor
        The user's label value for each class.
    """

    values: Tensor

    def __init__(self, channels: int, values: Sequence[int], generator: torch.Generator) -> None:
        super().__init__()
        self.channels = channels
        with torch.device("meta"):  # torch's own initialisation would draw from the global RNG
            self.learner = UNet(channels, len(values))
            self.average = UNet(channels, len(values)).requires_grad_(False)
        self.to_empty(device="cpu")
        for module in self.learner.modules():
            if isinstance(module, nn.Conv2d):
                nn.init.kaiming_uniform_(module.weight, a=5**0.5, generator=generator)
                if module.bias is not None:
                    nn.init.zeros_(module.bias)
            elif isinstance(module, nn.BatchNorm2d):
                module.reset_parameters()
        self.average.load_state_dict(self.learner.state_dict())
        self.register_buffer("values", torch.tensor(values, dtype=torch.int64))
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    @property
    def classes(self) -> list[int]:
        return self.values.tolist()

    @torch.no_grad()
    def add_classes(self, values: Sequence[int]) -> None:
        """Give the head an output for each value that it lacks, and change no prediction."""
        new = [value for value in values if value not in self.classes]
        if not new:
            return
        for head in (self.learner.head, self.average.head):
            for name, offset in (("weight", 0.0), ("bias", -1.0)):
                old = getattr(head, name)
                # Just below the mean of the old scores, and so always below the highest.
                added = (old.mean(dim=0) + offset).expand(len(new), *old.shape[1:])
                grown = torch.cat([old, added])
                if grown.ndim == 4:
                    grown = grown.to(memory_format=torch.channels_last)
                setattr(head, name, nn.Parameter(grown, old.requires_grad))
            head.out_channels += len(new)
        self.values = torch.cat([self.values, self.values.new_tensor(new)])

    def forward(self, x: Tensor) -> Tensor:
        return (self.learner if self.training else self.average)(x)

    @torch.no_grad()
    def update_average(self, weight: float) -> None:
        """Move the average this fraction of the way to the learner."""
        torch._foreach_lerp_(_floats(self.average), _floats(self.learner), weight)


def _floats(network: nn.Module) -> list[Tensor]:
    return [t for t in (*network.parameters(), *network.buffers()) if t.is_floating_point()]
