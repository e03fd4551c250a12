"""What the axes of an open layer are. A viewer does not say, so its file or the user has to."""

from contextlib import suppress
from itertools import combinations
from pathlib import Path
from typing import NamedTuple

import numpy as np

from livetrain._control import BadInput
from livetrain._io.axes import parse_axes
from livetrain._io.opening import open_images
from livetrain._io.stack import Stack
from livetrain._project.layers import ImageLayer, layers_for

_MAX_CHANNELS = 64


class AxesChoice(NamedTuple):
    """How an image's axes are taken, how that is known, and what else they could be."""

    axes: str
    basis: str
    options: list[str]


def possible_axes(ndim: int, *, with_channels: bool = True) -> list[str]:
    """Return all readings of so many axes, the usual ones first."""
    plain = ["".join(lead) + "YX" for n in (2, 1, 0) for lead in combinations("ZT", n)]
    plain = [axes.replace("ZT", "TZ") for axes in plain]
    with_c = [x[:at] + "C" + x[at:] for x in plain for at in (*range(len(x) - 1), len(x))]
    return [axes for axes in plain + with_c * with_channels if len(axes) == ndim]


def read_file(file: Path, shape: tuple[int, ...]) -> Stack | None:
    """Open a layer's file, if that says for certain what an image of this shape is. Blocks."""
    with suppress(BadInput):  # the viewer may read more formats
        for image in open_images(file):
            if shape in (image.pixels.shape, image.extent) and not image.notes:
                return image
    return None


def axes_in_file(image: ImageLayer) -> str | None:
    if not (in_file := image.in_file):
        return None
    axes = in_file.order if image.shape == in_file.extent else in_file.axes
    return axes if axes in possible_axes(len(image.shape), with_channels=not image.rgb) else None


def with_axes(image: ImageLayer, text: str) -> list[ImageLayer]:
    """Name a layer's axes, and return it or the layers that take its place.

    Labels have no channels, and a viewer lines layers up by their last axes. So unless the
    channels come first, they must become layers of their own.
    """
    axes, possible = parse_axes(text), possible_axes(len(image.shape), with_channels=not image.rgb)
    if axes is None or axes not in possible:
        raise BadInput(
            f"The axes {text} do not fit {image.name!r}, whose shape is {image.shape}. Choose one "
            f"of {', '.join(possible)}."
        )
    if (at := axes.find("C")) <= 0:
        image.axes = axes
        return [image]
    if image.shape[at] > _MAX_CHANNELS:
        raise BadInput(
            f"As {axes}, {image.name!r} has {image.shape[at]} channels, and at most "
            f"{_MAX_CHANNELS} can become layers. Check the axes, or open its folder instead."
        )
    kept = [key for key in ("scale", "translate") if key in image.geometry]
    geometry = {key: np.delete(image.geometry[key], at) for key in kept}
    channels = [image.data[(slice(None),) * at + (n,)] for n in range(image.shape[at])]
    layers = layers_for(channels, [image.name], geometry, rgb=False)
    for layer in layers:
        layer.axes, layer.in_file = axes.replace("C", ""), image.in_file
    return layers
