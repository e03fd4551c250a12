"""An image of any size with named axes, read by the box."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from typing import Any, Protocol, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from livetrain._control import BadInput, Remedy, Setting
from livetrain._io.axes import IF_WRONG_AXES
from livetrain._io.no_data import is_no_data, may_have_marks
from livetrain._io.normalising import Normaliser, windows_to_measure
from livetrain._io.regions import Box, box_at, shape_of, whole

MAX_PIXELS = 2**38
"""Of one image. A whole slide of 200,000 x 100,000 in colour has under a quarter of that."""
MAX_CHANNELS = 4096
MAX_SAMPLE = 2**30
"""Values that are measured for normalising: 256 channels of 2048 x 2048."""
MAX_DECODED_BYTES = 2**32
"""Of what can only be decoded whole: a PNG, a JPEG, or one strip or chunk."""
MICRONS = {"pm": 1e-6, "Å": 1e-4, "nm": 1e-3, "µm": 1, "mm": 1e3, "cm": 1e4, "m": 1e6, "in": 25_400}


class Pixels(Protocol):
    """An array from numpy, zarr or dask, or anything else that can be sliced."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    @property
    def dtype(self) -> np.dtype[Any]: ...

    def __getitem__(self, box: Any, /) -> Any: ...


@dataclass(frozen=True, eq=False)
class Stack:
    """An image or a label image, in memory or not.

    Attributes
    ----------
    axes : str
        A letter for each axis of ``pixels``. C is channels; all but Z, Y and X count frames.
    spacing : mapping
        The step along each calibrated axis: in ``unit`` for Z, Y and X, in seconds for T.
    picked : tuple of int, optional
        The channels that are in use, if not all.
    said : str
        The axes as its file has them.
    notes : tuple of str
        What was assumed in reading it, which the user should be told.
    channel_names : tuple of str
        What the file calls each of its channels, picked or not; or nothing.
    value_scale : (float, float), optional
        The offset and the slope by which the pixels differ from the whole numbers in the file.
    orientation : int
        How Fiji and QuPath show it; see `RawImage.orientation`.
    times : tuple of float
        When each frame of its file was taken, in seconds; or nothing.
    """

    name: str
    pixels: Pixels
    axes: str
    spacing: Mapping[str, float] = field(default_factory=dict)
    unit: str | None = None
    picked: tuple[int, ...] | None = None
    said: str = ""
    notes: tuple[str, ...] = ()
    known_range: Normaliser | None = None
    is_volume: bool = False
    channel_names: tuple[str, ...] = ()
    value_scale: tuple[float, float] | None = None
    orientation: int = 1
    times: tuple[float, ...] = ()

    def __post_init__(self) -> None:
        shape = self.pixels.shape
        if self.pixels.dtype.kind not in "buif":
            raise BadInput(
                f"The pixels of {self.name} are {self.pixels.dtype}. Convert them to real numbers."
            )
        if not math.prod(shape):
            raise BadInput(f"{self.name} has the shape {shape}, and so no pixels. Leave it out.")
        if math.prod(shape) > MAX_PIXELS or self.size("C") > MAX_CHANNELS:
            raise BadInput(
                f"{self.name} is too large, at {self.axes} {shape}: the limits are "
                f"{MAX_PIXELS:,} values and {MAX_CHANNELS} channels. Check its axes, or crop it."
            )
        if any(not 0 <= channel < self.size("C") for channel in self.picked or ()):
            raise BadInput(
                f"{self.name} has {self.size('C')} channels, but channel "
                f"{max(self.picked or ()) + 1} is asked for. Use images with the same channels."
            )

    @classmethod
    def of(cls, image: ArrayLike, ndim: int, name: str = "the image") -> Self:
        """Wrap a plane or a volume, as ``ndim`` says, with any channels first."""
        pixels: Any = image if _is_lazy(image) else np.asarray(image)
        if ndim not in (2, 3) or len(pixels.shape) - ndim not in (0, 1):
            raise BadInput(
                f"The shape of {name} is {tuple(pixels.shape)}. Give one "
                f"{'volume' if ndim == 3 else '2D plane'}, with any channels first."
            )
        return cls(name, pixels, "C" * (len(pixels.shape) - ndim) + "ZYX"[-ndim:])

    def size(self, axis: str) -> int:
        return int(self.pixels.shape[self.axes.index(axis)]) if axis in self.axes else 1

    @cached_property
    def order(self) -> str:
        """The axes of a `Box`: frames, then Z, Y and X. With ``is_volume`` there is always a Z."""
        frames = "".join(axis for axis in self.axes if axis not in "CZYX")
        return frames + ("ZYX" if self.is_volume or "Z" in self.axes else "YX")

    @cached_property
    def extent(self) -> tuple[int, ...]:
        """The shape in `order`."""
        return tuple(map(self.size, self.order))

    @property
    def channels(self) -> int:
        return len(self.picked) if self.picked else self.size("C")

    def with_channels(self, picked: tuple[int, ...]) -> "Stack":
        """Return the same object each time, so that what is measured of it is kept."""
        if picked not in self._picks:
            self._picks[picked] = replace(self, picked=picked, known_range=self._range_of(picked))
        return self._picks[picked]

    @cached_property
    def _picks(self) -> dict[tuple[int, ...], "Stack"]:
        return {}

    def _range_of(self, picked: tuple[int, ...]) -> Normaliser | None:
        if not (known := self.known_range):
            return None
        return Normaliser(*(tuple(end[n] for n in picked) for end in (known.low, known.high)))

    @property
    def picked_names(self) -> tuple[str, ...]:
        """The names of the channels in use, or nothing."""
        names = self.channel_names
        found = tuple(names[index] for index in self.picked) if names and self.picked else names
        return found if any(found) else ()

    @property
    def microns(self) -> dict[str, float]:
        """The step along each of Z, Y and X that is known as a length."""
        factor = MICRONS.get(self.unit or "", 0)
        return {a: abs(x) * factor for a, x in self.spacing.items() if a in "ZYX" and x * factor}

    @property
    def anisotropy(self) -> float | None:
        """How many pixels' widths apart the slices are, if that is known."""
        known = "Z" in self.spacing and "X" in self.spacing
        return abs(self.spacing["Z"] / self.spacing["X"]) if known else None

    @cached_property
    def normaliser(self) -> Normaliser:
        """One for the whole image. The first call reads a sample of it."""
        return self.known_range or Normaliser.fit(self.sample())

    def sample(self) -> NDArray[Any]:
        """Return all pixels of a small image, or some of a large one, as (channels, pixels)."""
        windows = windows_to_measure(self.extent)
        if self.size("C") * math.prod(shape_of(windows[0])) * len(windows) > MAX_SAMPLE:
            raise BadInput(
                f"{self.name} has too many channels for its size, at {self.axes} "
                f"{self.pixels.shape}: the limit is {MAX_SAMPLE:,} values in the sample that sets "
                "its brightness. Check its axes, or save it with fewer channels."
            )
        return np.concatenate([self.read(box).reshape(self.channels, -1) for box in windows], 1)

    def read(self, box: Box | None = None) -> NDArray[Any]:
        """Return a box as (channels, *order), maybe as a view."""
        box = box or whole(self.extent)
        spans = dict(zip(self.order, box, strict=True))
        with reading(self.name):
            crop = np.asarray(self.pixels[tuple(spans.get(a, slice(None)) for a in self.axes)])
        crop = crop.transpose([self.axes.index(a) for a in "C" + self.order if a in self.axes])
        crop = crop.reshape(self.size("C"), *shape_of(box))
        return crop[list(self.picked)] if self.picked else crop

    def no_data(self, box: Box) -> NDArray[np.bool_] | None:
        """Return the pixels of a box that are NaN or marked as "no data", if there are some."""
        missing = self.no_data_in(self.read(box)) if self.pixels.dtype.kind in "if" else None
        return None if missing is None else np.asarray(missing.any(axis=0))

    def no_data_in(self, crop: NDArray[Any]) -> NDArray[np.bool_] | None:
        """Like `no_data`, for pixels that have been read, and for each channel by itself."""
        if not may_have_marks(crop):
            return None
        ends = self.normaliser.low, self.normaliser.high
        missing = np.array(list(map(is_no_data, crop, *ends)))
        return missing if missing.any() else None

    @cached_property
    def lacks_data(self) -> bool:
        """Whether some pixels have no data, as far as a sample and two corners show."""
        boxes = windows_to_measure(self.extent)
        if len(boxes) > 1:
            size = shape_of(boxes[0])
            boxes += [whole(size), box_at(np.subtract(self.extent, size), size)]
        return any(self.no_data(box) is not None for box in boxes)

    def check_channels(self, count: int) -> None:
        """Refuse an image that a model with this many channels cannot take. Grey passes for RGB."""
        if self.channels != count and (self.channels, count) != (1, 3):
            raise BadInput(
                f"The channels differ: the model takes {count}, but {self.name} has "
                f"{self.channels}. Use images with the same channels.",
                Remedy("To use only some, {}.", Setting.CHANNELS) if self.channels > count else "",
                IF_WRONG_AXES,
            )


def as_volume(image: Stack) -> Stack:
    """Return an image for a 3D network. A lone plane is a volume of one slice."""
    if "Z" in image.order:
        return image
    if len(image.extent) > 2:
        raise BadInput(
            f"The network is 3D, but {image.name} has the axes {image.axes}, with no Z.",
            Remedy("If its frames are slices, {}.", Setting.AXES),
        )
    return replace(image, is_volume=True)


class LazyPixels:
    """Pixels that can only be decoded whole. The last two are kept: an image and its labels."""

    def __init__(self, decode: Callable[[], NDArray[Any]]) -> None:
        self.decode = decode
        first = _decoded(self)
        self.shape, self.dtype = first.shape, first.dtype

    def __getitem__(self, box: Any) -> NDArray[Any]:
        return _decoded(self)[box]


@lru_cache(maxsize=2)
def _decoded(pixels: LazyPixels) -> NDArray[Any]:
    return pixels.decode()


def check_decodable(name: object, shape: Sequence[int], itemsize: int) -> None:
    if math.prod(shape) * itemsize > MAX_DECODED_BYTES:
        raise BadInput(
            f"{name} would have to be decoded in parts of {describe(shape)}, and the limit is "
            f"{MAX_DECODED_BYTES >> 30} GiB at once. Save it as a tiled TIFF or as OME-Zarr."
        )


@contextmanager
def reading(name: object) -> Iterator[None]:
    """Turn a decoder's error into one that names the file."""
    try:
        yield
    except BadInput:
        raise
    except MemoryError as error:
        raise BadInput(
            f"There is not enough memory to read {name}. Close other programs, or save it as a "
            "tiled TIFF or as OME-Zarr."
        ) from error
    except Exception as error:  # each decoder has errors of its own
        raise BadInput(
            f"{name} cannot be read ({type(error).__name__}: {error}). If it is damaged or was "
            "copied only in part, replace it or leave it out."
        ) from error


def describe(shape: Sequence[int]) -> str:
    return " x ".join(map(str, shape))


def _is_lazy(image: object) -> bool:
    return isinstance(getattr(image, "dtype", None), np.dtype) and hasattr(image, "chunks")
