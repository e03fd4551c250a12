"""Images and labels as the workbench knows them. A viewer mirrors them as its layers."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from livetrain._control import BadInput
from livetrain._imaging.labels import LabelImage
from livetrain._imaging.normalising import Normaliser
from livetrain._imaging.opening import without_empty_colours
from livetrain._imaging.regions import Box, middle_of, padded, whole
from livetrain._imaging.stack import Stack

_AXES = "NOPQRTZYX"  # napari does not say which axes are time; only the last three can be space
_MAX_SMALL_PLANE, MAX_LAYER = 2048**2, 2**28
PROBE = 64
"""The side of the window by which two images are compared, without reading all of them."""


@dataclass(eq=False)
class Layer:
    """``geometry`` has napari's scale, translate and so on.

    ``revision`` counts how often the viewer has updated it, and so is 0 until it is shown.
    """

    name: str
    data: Any
    geometry: Mapping[str, Any] = field(default_factory=dict)
    visible: bool = True
    revision: int = 0


@dataclass(eq=False)
class ImageLayer(Layer):
    """An image, or one channel of one.

    The last two fields are for an image that is rebuilt from a run folder: where it has pixels
    for certain, and how all of it was normalised if only parts were kept.
    """

    rgb: bool = False
    channel: int | None = None
    probe: Box | None = None
    known_range: Normaliser | None = None

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(map(int, self.data.shape[: -1 if self.rgb else None]))


@dataclass(eq=False)
class LabelsLayer(Layer):
    """Strokes, masks or a result. ``image`` is the one that they were made on, if that is known."""

    image: ImageLayer | None = None
    origin: Literal["viewer", "new", "saved", "prediction"] = "viewer"
    needs_redraw: bool = False  # the workbench has changed the data
    is_edited: bool = False  # the user has, so it may hold strokes that are in no file
    is_chosen: bool = False  # by the user, for its image: it is not just the dock's guess


@dataclass(frozen=True, eq=False)
class ImageData:
    """What image layers held at one moment. `stack` reads pixels: not for the GUI thread."""

    name: str
    arrays: tuple[Any, ...]
    axes: str
    scale: Sequence[float]
    known_range: Normaliser | None

    @cached_property
    def stack(self) -> Stack:
        pixels, axes = self.arrays[0], self.axes
        if len(self.arrays) > 1:
            pixels, axes = _StackedChannels(self.arrays), "C" + axes
        elif axes.endswith("C"):
            pixels, axes = without_empty_colours(self.name, pixels, axes, has_alpha=True)
        spacing = dict(zip("XYZ", self.scale[::-1], strict=False))
        return Stack(self.name, pixels, axes, spacing, known_range=self.known_range)

    def read_first(self, box: Box) -> NDArray[Any]:
        """Return a box of the first channel. This reads nothing else."""
        return Stack(self.name, self.arrays[0], self.axes).read(box)[0]


class Source:
    """The layers that make one image: one, or one for each channel."""

    def __init__(self, layers: Sequence[ImageLayer], *, channels_first: bool = False) -> None:
        self.layers, self.layer = list(layers), layers[0]
        self.channels_first = channels_first and not self.layer.rgb and len(self.layer.shape) > 2
        self._data: ImageData | None = None

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape that its labels have."""
        return self.layer.shape[self.channels_first :]

    @property
    def is_partial(self) -> bool:
        return self.layer.known_range is not None

    @property
    def geometry(self) -> dict[str, Any]:
        """The arguments that put a layer of that shape exactly on top of it."""
        rest, ndim = slice(int(self.channels_first), None), len(self.shape)
        matrix, shears = (rest, rest), slice(-math.comb(ndim, 2), None)
        cuts = {"rotate": matrix, "affine": matrix, "shear": shears}
        return {key: value[cuts.get(key, rest)] for key, value in self.layer.geometry.items()}

    def capture(self) -> ImageData:
        """Return the same object for as long as the layers hold the same arrays."""
        arrays, last = tuple(layer.data for layer in self.layers), self._data
        if last is None or any(a is not b for a, b in zip(arrays, last.arrays, strict=True)):
            axes = "C" * self.channels_first + _AXES[-len(self.shape) :] + "C" * self.layer.rgb
            scale = [float(step) for step in self.geometry.get("scale", ())]
            known = [each for layer in self.layers if (each := layer.known_range)]
            low, high = sum((x.low for x in known), ()), sum((x.high for x in known), ())
            joined = Normaliser(low, high) if len(known) == len(arrays) else None
            last = self._data = ImageData(repr(self.layer.name), arrays, axes, scale, joined)
        return last

    def looks_like(self, other: "Source") -> bool:
        """Whether another is this image, opened again. Only a small window is compared."""
        probe, has_same_name = self.layer.probe, self.layer.name == other.layer.name
        if self.shape != other.shape or (self.is_partial and not probe):  # no part of it was kept
            return self.shape == other.shape and has_same_name
        box = probe or middle_of(whole(self.shape), padded((PROBE, PROBE), len(self.shape), 1))
        try:
            own, theirs = self.capture().read_first(box), other.capture().read_first(box)
        except BadInput:
            return False
        return np.array_equal(own, theirs) and bool(probe or has_same_name or own.min() < own.max())


@dataclass(frozen=True, eq=False)
class Pair:
    """An image and its labels. ``description`` is what a run folder records of them."""

    source: Source
    labels: LabelsLayer | None
    description: Mapping[str, Any] = field(default_factory=dict)

    def capture(self) -> tuple[ImageData, LabelImage]:
        """Refuse layers that do not belong together. Reads no pixel."""
        assert self.labels
        name, shape = self.labels.name, tuple(map(int, self.labels.data.shape))
        if self.source.shape != shape:
            raise BadInput(
                f"The shapes differ: {self.source.layer.name!r} is {self.source.shape}, but "
                f"{name!r} is {shape}. Choose labels that were made on this image, or press New. "
                "If one axis is the channels, say so under Settings > Channels."
            )
        labels = Stack(repr(name), self.labels.data, _AXES[-len(shape) :])
        return self.source.capture(), LabelImage(labels)


def is_small(shape: Sequence[int]) -> bool:
    """Whether a layer of this shape is cheap to keep and to redraw."""
    return math.prod(shape[-2:]) <= _MAX_SMALL_PLANE and math.prod(shape) <= MAX_LAYER


class _StackedChannels:
    """Arrays of one shape as one array, not yet read."""

    def __init__(self, arrays: Sequence[Any]) -> None:
        if len({tuple(array.shape) for array in arrays}) > 1:
            raise BadInput("The layers of the channels differ in shape. Give them the same.")
        self._arrays = arrays
        self.shape = len(arrays), *arrays[0].shape
        self.dtype = np.result_type(*(array.dtype for array in arrays))

    def __getitem__(self, box: tuple[slice, ...]) -> NDArray[Any]:
        return np.stack([np.asarray(array[box[1:]]) for array in self._arrays[box[0]]])
