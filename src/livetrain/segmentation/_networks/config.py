"""The settings that a model is built from, and the scale at which it sees an image."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from livetrain._io.stack import MAX_CHANNELS
from livetrain._networks import Geometry, IntensityScale
from livetrain.recipes import BUILT_IN_NETWORKS

REVISION, OBJECT_REVISION = 4, 5
ANISOTROPY_LIMITS = 1 / 16, 10_000
"""Slices that are closer than pixels are binned, which widens each tile's margin as much."""
_MAX_BIN = 256

WIDTHS: dict[str, tuple[int, ...]] = {
    "small": (16, 32, 48),
    "medium": (32, 48, 64, 64),
    "large": (48, 64, 96, 128, 128),
}


@dataclass(frozen=True, kw_only=True)
class ModelConfig:
    """All that it takes to build a model again, but its weights.

    Attributes
    ----------
    channel_names : sequence of str
        Those of its training images, if they had any.
    pixel_size : sequence of float
        Along each axis in µm, if its training images were calibrated; along Z it may be 0.
    intensity : IntensityScale, optional
        Models have one from revision 4 on.
    anisotropy : float
        The distance between slices, in pixels' widths.
    binning : int
        Large objects are learnt on an image that is this many times smaller.
    earlier_binning, has_seen_masks
        If it was fine-tuned: the binning that strokes do not lightly change, and whether a model
        that it comes from has learnt from full masks.
    typical, smallest : float
        The pixels of a typical object, and of the smallest that may be no noise.
    built_for : sequence of float
        The `voxel` that the network was built for, if the binning has changed since.
    object_revision, is_compact
        Revision 1 of objects has one design for strokes, and one for masks, which finds compact
        objects by their centres. Both are in `livetrain._migrations`. Revision 2 takes a valley
        between two cores at a fixed depth. Up to 3, no object is under ``smallest``. Up to 4, an
        object's rim counts as much as its middle in how sure it is.
    revision : int
        Which design it has, so that a stored model predicts as it did. From 2 on, the U-Net has
        contrast filters and repeats a volume's faces, the loss on strokes allows for rare classes,
        and objects from strokes are cleaned up. For 3, see `uses_muon`.
    network : str
        The network's name. One of the user's own also has the ``grid`` and ``reach`` found for it.
    mix : sequence of float
        If it has started from the pretrained U-Net, each channel's weight in what that is shown.
    start_share : float
        The share that the pretrained weights keep in its average, early in training.
    context_width, backbone
        If the U-Net takes a pretrained network's features: how many, and that one's digest.
    """

    channels: int
    channel_names: Sequence[str] = ()
    pixel_size: Sequence[float] = ()
    intensity: IntensityScale | None = None
    ndim: int = 2
    kind: str = "semantic"
    sparse: bool = False
    size: str = "small"
    anisotropy: float = 1.0
    binning: int = 1
    earlier_binning: int = 0
    has_seen_masks: bool = False
    typical: float = 300.0
    smallest: float = 16.0
    built_for: Sequence[float] = ()
    object_revision: int = 1
    is_compact: bool = True
    revision: int = 1
    network: str = "unet"
    grid: Sequence[int] = ()
    reach: Sequence[int] = ()
    mix: Sequence[float] = ()
    start_share: float = 0.0
    context_width: int = 0
    backbone: str = ""

    @property
    def is_built_in(self) -> bool:
        return self.network in BUILT_IN_NETWORKS

    @property
    def uses_muon(self) -> bool:
        """With DINOv2, or from scratch on a volume's few strokes, Muon learns them by heart."""
        is_sparse_volume = self.sparse and self.ndim == 3 and not self.mix
        return self.revision > 2 and self.network == "unet" and not is_sparse_volume

    @classmethod
    def from_stored(cls, stored: Mapping[str, Any]) -> Self:
        fields: dict[str, Any] = {
            key: tuple(x) if isinstance(x, list) else x for key, x in stored.items()
        }
        if scale := stored.get("intensity"):
            fields["intensity"] = IntensityScale.from_stored(scale)
        return cls(**fields)

    @property
    def is_sensible(self) -> bool:
        """Whether a stored model with these settings can be built and run."""
        bins = *self.bins, self.earlier_binning or 1
        return (
            1 <= self.channels <= MAX_CHANNELS
            and self.ndim in (2, 3)
            and self.anisotropy > 0
            and len(self.channel_names) in (0, self.channels)
            and all(isinstance(name, str) for name in self.channel_names)
            and len(self.mix) in (0, self.channels)
            and all(abs(weight) <= 1 for weight in self.mix)
            and 0 <= self.start_share < 1
            and len(self.pixel_size) in (0, self.ndim)
            and all(0 <= size < math.inf for size in self.pixel_size)
            and (self.intensity is None or len(self.intensity.low) == self.channels)
            and 0 <= self.context_width <= (MAX_CHANNELS if self.ndim == 2 else 0)
            and 1 <= self.revision <= REVISION
            and 1 <= self.object_revision <= OBJECT_REVISION
            and len(self.built_for) in (0, self.ndim)
            and all(isinstance(n, int) and 1 <= n <= _MAX_BIN for n in bins)
            and (self.is_built_in or Geometry(self.grid, self.reach).is_sensible(self.ndim))
        )

    @property
    def bins(self) -> tuple[int, ...]:
        along_z = max(1, int(self.binning / self.anisotropy))
        return (along_z, self.binning, self.binning)[-self.ndim :]

    @property
    def voxel(self) -> tuple[float, ...]:
        """The sides of a pixel as the network sees it."""
        return (self.anisotropy * self.bins[0] / self.binning, 1.0, 1.0)[-self.ndim :]

    @property
    def image_voxel(self) -> tuple[float, ...]:
        """The sides of a pixel before it is binned."""
        return (self.anisotropy, 1.0, 1.0)[-self.ndim :]

    @property
    def layout(self) -> tuple[float, ...]:
        return tuple(self.built_for) or self.voxel


def binned(image: NDArray[np.float32], bins: Sequence[int]) -> NDArray[np.float32]:
    """Average blocks of pixels. A last block that is cut short repeats its edge."""
    if max(bins) == 1:
        return image
    rest = [(0, -length % n) for length, n in zip(image.shape[1:], bins, strict=True)]
    image = np.pad(image, [(0, 0), *rest], "edge")
    split = (
        side for length, n in zip(image.shape[1:], bins, strict=True) for side in (length // n, n)
    )
    blocks = image.reshape(len(image), *split)
    return blocks.mean(axis=tuple(range(2, blocks.ndim, 2)))
