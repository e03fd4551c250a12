"""Layers as the recipe reads them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from napari.layers import Image, Labels, Layer
from numpy.typing import NDArray

from livetrain._control import BadInput
from livetrain._imaging.labels import LabelImage
from livetrain._imaging.normalising import Normaliser
from livetrain._imaging.opening import without_empty_colours
from livetrain._imaging.stack import Stack

_AXES = "NOPQRTZYX"  # napari does not say which axes are time; only the last three can be space


def finest(layer: Image | Labels) -> Any:
    return layer.data[0] if layer.multiscale else layer.data


def shape_of_layer(layer: Image | Labels) -> tuple[int, ...]:
    """Return the shape without colours."""
    return tuple(int(length) for length in finest(layer).shape[: layer.ndim])


@dataclass(frozen=True, eq=False)
class Picture:
    """What image layers held at one moment. `stack` reads pixels: not for the GUI thread."""

    name: str
    arrays: tuple[Any, ...]
    axes: str
    scale: tuple[float, ...]
    known_range: Normaliser | None = None

    @property
    def is_partial(self) -> bool:
        """Whether it stands in for an image of which only parts were kept."""
        return self.known_range is not None

    @cached_property
    def stack(self) -> Stack:
        pixels, axes = self.arrays[0], self.axes
        if len(self.arrays) > 1:
            pixels, axes = _Channels(self.arrays), "C" + axes
        elif axes.endswith("C"):
            pixels, axes = without_empty_colours(self.name, pixels, axes, has_alpha=True)
        spacing = dict(zip("XYZ", self.scale[::-1], strict=False))
        return Stack(self.name, pixels, axes, spacing, known_range=self.known_range)


class Source:
    """The layers that make one image: one, or one for each channel. GUI thread only.

    Parameters
    ----------
    channels_first : bool
        Whether the first axis of the one layer counts channels.
    """

    def __init__(self, layers: Sequence[Image], *, channels_first: bool = False) -> None:
        self.layers = list(layers)
        self.layer = layers[0]
        self.channels_first = channels_first
        self._picture: Picture | None = None
        if channels_first and (self.layer.rgb or self.layer.ndim < 3):
            raise BadInput(f"{self.layer.name!r} has no axis to spare for channels. See Settings.")

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape that its labels have."""
        return shape_of_layer(self.layer)[self.channels_first :]

    @property
    def geometry(self) -> dict[str, Any]:
        """The arguments that put a layer of that shape exactly on top of it."""
        layer, first, ndim = self.layer, int(self.channels_first), len(self.shape)
        return {
            **{name: getattr(layer, name)[first:] for name in ("scale", "translate", "units")},
            "rotate": layer.rotate[first:, first:],
            "shear": layer.shear[-(ndim * (ndim - 1) // 2) :],
            "affine": layer.affine.affine_matrix[first:, first:],
        }

    def normalise_as(self, known: Normaliser) -> None:
        """Say how the present pixels are normalised, where they are only part of an image."""
        self._picture = replace(self.now(), known_range=known)

    def now(self) -> Picture:
        """Return the same picture for as long as the layers hold the same arrays."""
        arrays, known = tuple(map(finest, self.layers)), self._picture
        if known is None or any(a is not b for a, b in zip(arrays, known.arrays, strict=True)):
            axes = "C" * self.channels_first + _AXES[-len(self.shape) :] + "C" * self.layer.rgb
            scale = tuple(map(float, self.layer.scale[self.channels_first :]))
            known = self._picture = Picture(repr(self.layer.name), arrays, axes, scale)
        return known


@dataclass(frozen=True)
class Held:
    """What an image and its labels held at one moment. Make it on the GUI thread."""

    picture: Picture
    labels: LabelImage


@dataclass(frozen=True)
class Pair:
    """An image, and the Labels layer that training reads, if any."""

    source: Source
    labels: Labels | None

    def now(self) -> Held:
        """Refuse layers that do not belong together. Reads no pixel."""
        assert self.labels is not None
        image, shape = self.source.layer, shape_of_layer(self.labels)
        if self.source.shape != shape:
            raise BadInput(
                f"The shapes differ: {image.name!r} is {self.source.shape}, but "
                f"{self.labels.name!r} is {shape}. Pick labels that were made on this image, or "
                "press New. If an axis counts channels, right-click the layer and split the "
                "stack along it."
            )
        labels = Stack(repr(self.labels.name), finest(self.labels), _AXES[-len(shape) :])
        return Held(self.source.now(), LabelImage(labels))


def alike(layer: Image, others: Sequence[Layer]) -> list[Image]:
    """Return the layers that can be channels of one image with this one, in the list's order."""
    images = [other for other in others if isinstance(other, Image) and not other.rgb]
    same = [other for other in images if shape_of_layer(other) == shape_of_layer(layer)]
    return [layer] if layer.rgb else same


class _Channels:
    """Arrays of one shape as one array, not yet read."""

    def __init__(self, arrays: Sequence[Any]) -> None:
        if len({tuple(array.shape) for array in arrays}) > 1:
            raise BadInput("The layers of the channels differ in shape. Give them the same.")
        self._arrays = arrays
        self.shape = len(arrays), *arrays[0].shape
        self.dtype = np.result_type(*(array.dtype for array in arrays))

    def __getitem__(self, box: tuple[slice, ...]) -> NDArray[Any]:
        return np.stack([np.asarray(array[box[1:]]) for array in self._arrays[box[0]]])
