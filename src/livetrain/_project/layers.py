"""Images and labels as the workbench knows them. A viewer mirrors them as its layers."""

import math
import operator
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, Literal

import numpy as np
from numpy.typing import NDArray
from psygnal import Signal

from livetrain._control import BadInput
from livetrain._drawing.packed import PackedLabels
from livetrain._io.colours import without_empty_colours
from livetrain._io.fingerprint import digest_of
from livetrain._io.lazy import stacked
from livetrain._io.normalising import Normaliser
from livetrain._io.regions import Box, padded
from livetrain._io.stack import Stack

_AXES = "NOPQRTZYX"  # napari does not say which axes are time; only the last three can be space
_MAX_SMALL_PLANE, MAX_LAYER = 2048**2, 2**28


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
    known_range, digest, piece
        For an image that is rebuilt from a run folder: the range of all of it if only parts were
        kept, the digest that all of it had, and a part that has its calibration and names.
    """

    rgb: bool = False
    channel: int | None = None
    axes: str | None = None
    file: Path | None = None
    in_file: Stack | None = None
    siblings: Sequence["ImageLayer"] = field(default=(), repr=False)
    known_range: Normaliser | None = None
    digest: str = ""
    piece: Stack | None = None

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(map(int, self.data.shape[: -1 if self.rgb else None]))


@dataclass(eq=False)
class LabelsLayer(Layer):
    """Strokes, masks or a result. ``image`` is the one that they were made on, if that is known."""

    image: ImageLayer | None = None
    origin: Literal["viewer", "new", "saved", "prediction"] = "viewer"
    is_edited: bool = False  # by the user, so it may hold strokes that are in no file
    edits: int = 0  # counts their changes
    needs_redraw: bool = False  # the workbench has changed the data

    touched: ClassVar = Signal(object, object)  # this layer, and the box that has changed or None
    refreshed: ClassVar = Signal(object)  # it has been drawn again, so a script may have changed it
    edit_ended: ClassVar = Signal()  # what changes from now on is another step to undo

    def note_edit(self, box: Box | None = None) -> None:
        """The user has changed it, or is about to."""
        self.is_edited, self.edits = True, self.edits + 1
        self.touched.emit(self, box)

    def fits(self, image: ImageLayer) -> bool:
        return self.data.shape in (image.shape, image.shape[1:])

    def has_same_data(self, other: PackedLabels) -> bool:
        is_quick = isinstance(self.data, np.ndarray) and is_small(self.data.shape)
        return is_quick and np.array_equal(self.data, other.unpack())


class LayerList(list[Layer]):
    """The user's layers, in the viewer's order from the bottom."""

    @property
    def images(self) -> list[ImageLayer]:
        return [layer for layer in self if isinstance(layer, ImageLayer)]

    @property
    def labels(self) -> list[LabelsLayer]:
        return [layer for layer in self if isinstance(layer, LabelsLayer)]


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
    known_digest: str = ""
    opened: Stack | None = None  # if the layers only show an image that is read from its file

    @cached_property
    def stack(self) -> Stack:
        if self.opened:
            return self.opened
        pixels, axes = self.arrays[0], self.axes
        if len(self.arrays) > 1:
            if len({tuple(array.shape) for array in self.arrays}) > 1:
                raise BadInput("The layers of the channels differ in shape. Give them the same.")
            pixels, axes = stacked(self.arrays), "C" + axes
        elif axes.endswith("C"):
            pixels, axes = without_empty_colours(self.name, pixels, axes, has_alpha=True)
        stack = Stack(self.name, pixels, axes, self.spacing, self.unit)
        names = self.channel_names if len(self.channel_names) == stack.channels else ()
        return replace(stack, channel_names=names, known_range=self.known_range)

    @cached_property
    def digest(self) -> str:
        """Of the first layer alone, so that it does not depend on the settings."""
        axes = (_AXES + "C" * self.axes.endswith("C"))[-len(self.axes) :]
        with suppress(BadInput):  # its strokes still count
            return self.known_digest or digest_of(Stack(self.name, self.arrays[0], axes))
        return ""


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
    def channel_names(self) -> list[str]:
        """One for each channel. It is empty where the file has none."""
        count = (
            self.layer.shape[0]
            if self.channels_first
            else 3
            if self.layer.rgb
            else len(self.layers)
        )
        names = self._channel_names()
        return list(names) if len(names) == count else [""] * count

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
            last = self._data = ImageData(
                name, arrays, axes, *facts, joined, self.layer.digest, self._opened
            )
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


def source_for(image: Stack, name: str) -> Source:
    """Make layers that show an image from a file. Blocks."""
    pixels: Any = _ChannelsFirst(image)
    if is_small(image.extent):
        pixels = image.read()
    else:
        import dask.array  # napari, which is to show the layers, has it

        chunks = -1, *padded((1024, 1024), len(image.extent), 1)
        meta = np.empty((0,) * len(chunks), pixels.dtype)
        pixels = dask.array.from_array(pixels, chunks, name=False, fancy=False, meta=meta)
    steps = image.spacing if "X" in image.spacing else {}
    scale = np.array([abs(steps.get(axis, 1)) if axis in "ZYX" else 1 for axis in image.order])
    rgb = image.axes.endswith("C") and pixels.dtype == np.uint8
    names = [
        f"{x or n}: {name}" for n, x in enumerate(image.channel_names or [""] * image.channels, 1)
    ]
    layers = layers_for(
        pixels, names if len(names) > 1 and not rgb else [name], {"scale": scale}, rgb=rgb
    )
    for layer in layers:
        layer.axes, layer.piece = image.order, image
    return Source(layers, opened=image)


def layers_for(
    pixels: Any, names: Sequence[str], geometry: Mapping[str, Any], *, rgb: bool
) -> list[ImageLayer]:
    """Make a layer for an image that has its channels first, or one for each channel."""
    if (rgb := rgb and len(pixels) == 3) or len(pixels) == 1:
        data = np.moveaxis(pixels, 0, -1) if rgb else pixels[0]
        return [ImageLayer(names[0], data, geometry, rgb=rgb)]
    if len(names) != len(pixels):
        names = [names[0], *(f"{names[0]} [{n}]" for n in range(1, len(pixels)))]
    layers = [ImageLayer(x, pixels[n], geometry, channel=n) for n, x in enumerate(names)]
    for layer in layers:
        layer.siblings = layers
    return layers


def is_small(shape: Sequence[int]) -> bool:
    """Whether a layer of this shape is cheap to keep and to redraw."""
    return math.prod(shape[-2:]) <= _MAX_SMALL_PLANE and math.prod(shape) <= MAX_LAYER


class _ChannelsFirst:
    """A stack as an array with its channels first, for dask."""

    def __init__(self, image: Stack) -> None:
        self._image = image
        self.shape, self.dtype = (image.channels, *image.extent), image.pixels.dtype
        self.ndim = len(self.shape)

    def __getitem__(self, index: tuple[int | slice, ...]) -> NDArray[Any]:
        spans = [range(n)[at] for at, n in zip(index, self.shape, strict=True)]
        box = [slice(s, s + 1) if isinstance(s, int) else slice(s.start, s.stop) for s in spans]
        rest = [0 if isinstance(s, int) else slice(None, None, s.step) for s in spans]
        return self._image.read(tuple(box[1:]))[box[0]][tuple(rest)]
