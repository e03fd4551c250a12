"""A model as other programs get it: in torch alone, for images of any size."""

from collections.abc import Sequence
from dataclasses import dataclass

from torch import Tensor, nn
from torch.nn import functional


@dataclass(frozen=True, kw_only=True)
class Exportable:
    """A module that maps (batch, channels, *space), as stored, to maps of the same size.

    Attributes
    ----------
    task, network : str
        Such as "semantic segmentation" and "unet".
    maps : list of str
        The names of the output's channels.
    grid, reach : sequence of int
        Tiles agree if they start at multiples of ``grid``, and have a margin of ``reach``.
    channel_names, pixel_size : sequence
        What it takes, if it knows. The sizes are in µm, and 0 where unknown.
    """

    module: nn.Module
    task: str
    network: str
    channels: int
    maps: list[str]
    grid: Sequence[int]
    reach: Sequence[int]
    channel_names: Sequence[str] = ()
    pixel_size: Sequence[float] = ()

    @property
    def ndim(self) -> int:
        return len(self.grid)


def padded_to(x: Tensor, grid: Sequence[int]) -> Tensor:
    """Repeat a batch's last pixels, until its sides are multiples of ``grid``."""
    rests = [(n + step - 1) // step * step - n for n, step in zip(x.shape[2:], grid, strict=True)]
    return functional.pad(x, [n for rest in rests[::-1] for n in (0, rest)], "replicate")
