"""A layer's data as 2D planes. A stack is one plane for each slice."""

import math
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from napari.layers import Image, Labels
from numpy.typing import NDArray

from livetrain._control import BadInput
from livetrain._imaging import from_rgb

Index = tuple[int, ...]

MAX_PLANE_PIXELS = 12_000**2
"""A plane is read whole, and several copies of it must fit in memory."""


@dataclass(frozen=True, eq=False)
class Planes:
    """What a layer held at one moment. Make it on the GUI thread; read it on any."""

    name: str
    data: Any
    rgb: bool

    @classmethod
    def of(cls, layer: Image | Labels) -> Self:
        data = layer.data[0] if layer.multiscale else layer.data
        return cls(layer.name, data, getattr(layer, "rgb", False))

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape without colour channels."""
        return tuple(self.data.shape[:-1] if self.rgb else self.data.shape)

    def read(self, index: Index) -> NDArray[Any]:
        """Return a plane, with any colour channels first and without alpha."""
        plane = np.asarray(self.data[(*index, ...)])
        return from_rgb(plane) if self.rgb else plane


def check_pair(image: Planes, labels: Planes) -> None:
    """Refuse layers that do not belong together. Reads no pixel."""
    if image.shape != labels.shape:
        raise BadInput(
            f"The shapes differ: {image.name!r} is {image.shape}, but {labels.name!r} is "
            f"{labels.shape}. Pick labels that were made on this image, or press New."
        )
    if math.prod(image.shape[-2:]) > MAX_PLANE_PIXELS:
        raise BadInput(
            f"{image.name!r} is too large: a plane may have {MAX_PLANE_PIXELS:,} pixels. Train "
            "on a crop of it."
        )
