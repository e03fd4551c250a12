"""The planes or volumes of a labelled image, each of which is measured by itself."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from livetrain._control import BadInput
from livetrain._imaging.labels import whole_numbers
from livetrain._imaging.no_data import is_no_data
from livetrain._imaging.regions import Box, box_at, shape_of
from livetrain._imaging.stack import Stack, as_volume, describe

_COLUMNS = {"T": "frame", "Z": "slice"}


@dataclass(frozen=True, eq=False)
class Frame:
    """A plane or a volume, read by the box. ``index`` is its place along the image's other axes."""

    image: Stack
    labels: Any
    index: tuple[int, ...]

    @property
    def axes(self) -> str:
        return self.image.order[len(self.index) :]

    @property
    def shape(self) -> tuple[int, ...]:
        return self.image.extent[len(self.index) :]

    @property
    def position(self) -> dict[str, int]:
        """The index by axis, without the axes of length 1."""
        pairs = zip(self.image.order, self.index, strict=False)
        return {axis: at for axis, at in pairs if self.image.size(axis) > 1}

    @property
    def position_columns(self) -> dict[str, float]:
        """The position as the tables give it, with the time in seconds where that is known."""
        columns: dict[str, float] = {}
        for axis, at in self.position.items():
            columns[_COLUMNS.get(axis, axis.lower())] = at
            if axis == "T" and "T" in self.image.spacing:
                columns["time"] = at * float(self.image.spacing["T"])
        return columns

    @property
    def is_calibrated(self) -> bool:
        return all(axis in self.image.spacing for axis in self.axes)

    @cached_property
    def spacing(self) -> tuple[float, ...]:
        """The sides of a pixel in `unit`. All are 1 unless all are known."""
        known = self.image.spacing if self.is_calibrated else {}
        return tuple(abs(float(known.get(axis, 1))) for axis in self.axes)

    @property
    def unit(self) -> str:
        if self.is_calibrated and self.image.unit:
            return self.image.unit
        return "pixel" if set(self.spacing) == {1} else "unknown"

    @property
    def pixel_size(self) -> float:
        return math.prod(self.spacing)

    @property
    def size_name(self) -> str:
        return "volume" if len(self.axes) == 3 else "area"

    def read_labels(self, box: Box) -> NDArray[np.integer[Any]]:
        labels = np.asarray(self.labels[self._in_image(box)])
        return whole_numbers(labels, self.image.name).reshape(shape_of(box))

    def read_intensities(self, box: Box, chosen: NDArray[np.intp]) -> NDArray[np.float64]:
        """Return each channel's raw values at these flat indices, and NaN where it has no data."""
        pixels = self.image.read(self._in_image(box))
        values = pixels.reshape(len(pixels), -1)[:, chosen].astype(np.float64)
        for channel, own in enumerate(values):
            if is_no_data(own, 0, 0).any():  # only then is the image's range worth measuring
                usual = self.image.normaliser
                own[is_no_data(own, usual.low[channel], usual.high[channel])] = np.nan
        return values

    def _in_image(self, box: Box) -> Box:
        return box_at(self.index, [1] * len(self.index)) + box


def with_shape_of(image: Stack, labels: Any) -> Stack:
    """Return an image with all its channels and the shape of its labels, or refuse the labels."""
    if image.picked:
        image = replace(image, picked=None)
    if len(image.extent) == 2 and tuple(labels.shape) == (1, *image.extent):
        return as_volume(image)  # a 3D model gives a lone plane a Z
    if tuple(labels.shape) != image.extent:
        raise BadInput(
            f"The shapes differ: {image.name} is {describe(image.extent)}, but its labels are "
            f"{describe(labels.shape)}. Use labels that were made on this image."
        )
    return image


def dimensions_of(image: Stack, *, slicewise: bool) -> int:
    """Return 3 if an image is measured in volumes, and 2 if in planes."""
    return 3 if image.size("Z") > 1 and not slicewise else 2


def frames_of(image: Stack, labels: Any, *, slicewise: bool) -> list[Frame]:
    ndim = dimensions_of(image, slicewise=slicewise)
    return [Frame(image, labels, index) for index in np.ndindex(image.extent[:-ndim])]
