"""A layer's data as 2D planes. A stack is one plane for each slice."""

import math
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from napari.layers import Image, Labels
from numpy.typing import NDArray

from livetrain._control import BadInput
from livetrain._imaging import Example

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
        return np.moveaxis(plane[..., :3], -1, 0) if self.rgb else plane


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


def read_examples(image: Planes, labels: Planes) -> list[Example]:
    """Copy the planes that have labels, or the first if none has. Not for the GUI thread."""
    indices = list(np.ndindex(labels.shape[:-2]))
    labelled = [index for index in indices if labels.read(index).any()] or indices[:1]
    return [
        Example.of(image.read(index), labels.read(index), _plane_name(image, index))
        for index in labelled
    ]


def _plane_name(image: Planes, index: Index) -> str:
    where = f"slice {', '.join(map(str, index))} of " if index else ""
    return f"{where}{image.name!r}"
