"""Images and labels as the workbench knows them. A viewer mirrors them as its layers."""

import math
import operator
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from livetrain._control import BadInput
from livetrain._datasets.labels import LabelImage
from livetrain._io.normalising import Normaliser
from livetrain._io.opening import without_empty_colours
from livetrain._io.regions import Box, middle_of, padded, whole
from livetrain._io.stack import Stack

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
    is_replaced: bool = False  # by the workbench, so the viewer is to remove it


@dataclass(eq=False)
class ImageLayer(Layer):
    """An image, or one channel of one.

    Attributes
    ----------
    axes : str, optional
        A letter for each axis of `shape`, if the user or its file has said what they are.
    file, in_file
        Where the viewer has read it, and how livetrain reads that file.
    siblings
        All the layers that one layer was split into, by channel.
    probe, known_range, piece
        For an image that is rebuilt from a run folder: where it has pixels for certain, the range
        of all of it if only parts were kept, and a part that has its calibration and names.
    """

    rgb: bool = False
    channel: int | None = None
    axes: str | None = None
    file: Path | None = None
    in_file: Stack | None = None
    siblings: Sequence["ImageLayer"] = field(default=(), repr=False)
    probe: Box | None = None
    known_range: Normaliser | None = None
    piece: Stack | None = None

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(map(int, self.data.shape[: -1 if self.rgb else None]))


@dataclass(eq=False)
class LabelsLayer(Layer):
    """Strokes, masks or a result. ``image`` is the one that they were made on, if that is known."""

    image: ImageLayer | None = None
    origin: Literal["viewer", "new", "saved", "prediction", "result"] = "viewer"
    edits: int = 0  # counts changes of its pixels
    last_painted: int = 0
    needs_redraw: bool = False  # the workbench has changed the data
    is_edited: bool = False  # the user has, so it may hold strokes that are in no file
    is_chosen: bool = False  # by the user, for its image: it is not just the dock's guess
    loose: "Marks | None" = None  # its Inside strokes that are from an earlier release

    @property
    def loose_pixels(self) -> NDArray[Any] | None:
        return self.loose.data if self.loose and self.loose.data.shape == self.data.shape else None

    def note_edit(self) -> None:
        self.edits += 1
        if self.loose:
            self.loose.follow(self.data)


@dataclass(eq=False)
class Marks(LabelsLayer):
    """A copy of some strokes, which is not shown. A pixel leaves it when its stroke changes.

    ``at`` has the indices of those pixels, so that following the brush costs little.
    """

    at: tuple[NDArray[np.intp], ...] = ()

    @classmethod
    def of(cls, strokes: NDArray[Any]) -> Self:
        """Blocks."""
        return cls("marks", strokes, at=np.nonzero(strokes))

    def follow(self, strokes: Any) -> None:
        if not isinstance(strokes, np.ndarray) or strokes.shape != self.data.shape:
            return
        if not (stays := strokes[self.at] == self.data[self.at]).all():
            self.data[tuple(axis[~stays] for axis in self.at)] = 0
            self.at, self.edits = tuple(axis[stays] for axis in self.at), self.edits + 1

    def add(self, start: Sequence[int], strokes: NDArray[Any]) -> None:
        """Take in the strokes of a box."""
        at = np.nonzero(strokes)
        moved = tuple(axis + first for axis, first in zip(at, start, strict=True))
        self.data[moved] = strokes[at]
        self.at = tuple(np.concatenate(both) for both in zip(self.at, moved, strict=True))

    @classmethod
    def empty(cls, shape: Sequence[int]) -> Self:
        return cls("marks", np.zeros(shape, np.uint8), at=(np.zeros(0, np.intp),) * len(shape))


class Captured(NamedTuple):
    """What an image's and its labels' layers hold. ``loose`` is that of a `LabelsLayer`."""

    image: "ImageData"
    labels: LabelImage
    loose: NDArray[Any] | None = None


@dataclass(frozen=True, eq=False)
class ImageData:
    """What image layers held at one moment. `stack` reads pixels: not for the GUI thread."""

    name: str
    arrays: tuple[Any, ...]
    axes: str
    spacing: Mapping[str, float]
    unit: str | None = None
    channel_names: tuple[str, ...] = ()
    known_range: Normaliser | None = None
    opened: Stack | None = None  # if the layers only show an image that is read from its file

    @cached_property
    def stack(self) -> Stack:
        if self.opened:
            return self.opened
        pixels, axes = self.arrays[0], self.axes
        if len(self.arrays) > 1:
            pixels, axes = _StackedChannels(self.arrays), "C" + axes
        elif axes.endswith("C"):
            pixels, axes = without_empty_colours(self.name, pixels, axes, has_alpha=True)
        stack = Stack(self.name, pixels, axes, self.spacing, self.unit)
        names = self.channel_names if len(self.channel_names) == stack.channels else ()
        return replace(stack, channel_names=names, known_range=self.known_range)

    def read_first(self, box: Box) -> NDArray[Any]:
        """Return a box of the first channel. This reads nothing else."""
        return Stack(self.name, self.arrays[0], self.axes).read(box)[0]


class Source:
    """The layers that make one image: one, or one for each channel. They may show ``opened``."""

    def __init__(
        self,
        layers: Sequence[ImageLayer],
        *,
        channels_first: bool = False,
        opened: Stack | None = None,
    ) -> None:
        self.layers, self.layer, self._opened = list(layers), layers[0], opened
        self.channels_first = channels_first and not self.layer.rgb and len(self.layer.shape) > 2
        self._data: ImageData | None = None

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape that its labels have."""
        return self.layer.shape[self.channels_first :]

    @property
    def order(self) -> str:
        """A letter for each axis of `shape`: as they were named, or else as is assumed."""
        named = (self.layer.axes or "").replace("C", "")
        return named if len(named) == len(self.shape) else _AXES[-len(self.shape) :]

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
        """Return the same object for as long as the layers' arrays and calibration stay."""
        arrays, last = tuple(layer.data for layer in self.layers), self._data
        facts = *self._calibration(), self._channel_names()
        is_changed = not last or facts != (last.spacing, last.unit, last.channel_names)
        if not last or is_changed or any(map(operator.is_not, arrays, last.arrays)):
            axes = "C" * self.channels_first + self.order + "C" * self.layer.rgb
            known = [each for layer in self.layers if (each := layer.known_range)]
            low, high = sum((x.low for x in known), ()), sum((x.high for x in known), ())
            joined = Normaliser(low, high) if len(known) == len(arrays) else None
            name = repr(self.layer.name)
            last = self._data = ImageData(name, arrays, axes, *facts, joined, self._opened)
        return last

    def _channel_names(self) -> tuple[str, ...]:
        """Return what its file calls the channels, for those that are layers or an axis."""
        known = self.layer.piece or self.layer.in_file
        if not (names := known.channel_names if known else ()) or self.layer.channel is None:
            return names
        return tuple(dict(enumerate(names)).get(x.channel, "") for x in self.layers)  # type: ignore[arg-type]

    def _calibration(self) -> tuple[Mapping[str, float], str | None]:
        """Return the layer's scale and unit, or its file's if the viewer has ignored those."""
        geometry, in_file = self.geometry, self.layer.in_file
        if (piece := self.layer.piece) and piece.unit:
            return piece.spacing, piece.unit
        steps = zip(self.order[::-1], geometry.get("scale", ())[::-1], strict=False)
        spacing = {axis: abs(float(step)) for axis, step in steps if axis in "ZYX"}
        if in_file and in_file.spacing and set(spacing.values()) <= {1}:
            return {x: step for x, step in in_file.spacing.items() if x in self.order}, in_file.unit
        units = geometry.get("units")
        return spacing, f"{units[-1]:~P}" if units and str(units[-1]) != "pixel" else None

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

    def capture(self) -> Captured:
        """Refuse layers that do not belong together. Reads no pixel."""
        assert self.labels
        name, shape = self.labels.name, tuple(map(int, self.labels.data.shape))
        if self.source.shape != shape:
            raise BadInput(
                f"The shapes differ: {self.source.layer.name!r} is {self.source.shape}, but "
                f"{name!r} is {shape}. Choose labels that were made on this image, or press New. "
                "If one axis is the channels, say so under Axes."
            )
        labels = Stack(repr(name), self.labels.data, _AXES[-len(shape) :])
        loose = self.labels.loose_pixels
        return Captured(self.source.capture(), LabelImage(labels), loose)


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
