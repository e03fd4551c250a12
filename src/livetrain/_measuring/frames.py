"""The planes or volumes of a labelled image, each of which is measured by itself."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from livetrain._control import BadInput
from livetrain._datasets.labels import LabelImage, whole_numbers
from livetrain._io.classes import LabelClass
from livetrain._io.formats.outlines import Drawing
from livetrain._io.no_data import is_no_data
from livetrain._io.regions import Box, box_at, holds, padded, read_box, shape_of, whole
from livetrain._io.stack import Stack, as_volume, describe

_COLUMNS = {"T": "frame", "Z": "slice"}


@dataclass(frozen=True, eq=False)
class Frame:
    """A plane or a volume, read by the box. ``index`` is its place along the image's other axes.

    Only where the ``region`` is not 0 is it measured. If it ``is_clipped``, its labels end there.
    ``ignored`` is `LabelImage.is_ignored`.
    """

    image: Stack
    labels: Any
    index: tuple[int, ...]
    region: Any = None
    is_clipped: bool = False
    ignored: Callable[[Box], NDArray[np.bool_] | None] | None = None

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
            if axis == "T" and (seconds := _seconds_at(self.image, at)) is not None:
                columns["time"] = seconds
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

    @property
    def size_unit(self) -> str:
        words = {"pixel": "pixels", "unknown": "an unknown unit"}
        return words.get(self.unit, self.unit + "²³"[len(self.axes) - 2])

    def read_labels(self, box: Box) -> NDArray[np.integer[Any]]:
        labels = np.asarray(self.labels[self._in_image(box)])
        labels = whole_numbers(labels, self.image.name).reshape(shape_of(box))
        return labels * self.read_region(box) if self.is_clipped else labels

    def read_from(self, other: Any, box: Box) -> NDArray[Any]:
        """Read other labels of the image."""
        return read_box(other, self._in_image(box)).reshape(shape_of(box))

    def read_region(self, box: Box) -> NDArray[np.bool_]:
        if self.region is None:
            return np.ones(shape_of(box), bool)
        return self.read_from(self.region, box) != 0

    def read_counted(self, box: Box) -> NDArray[np.bool_]:
        """Return the pixels in the region that are not ignored."""
        ignored = self.ignored(self._in_image(box)) if self.ignored else None
        region = self.read_region(box)
        return region if ignored is None else region & ~ignored.reshape(region.shape)

    def label_at(self, point: Sequence[int]) -> int:
        """Return that of a pixel of the image, or 0 if it is not in this frame."""
        point = padded(point, len(self.image.extent), 0)
        box = box_at(point[-len(self.shape) :], [1] * len(self.shape))
        is_here = point[: -len(self.shape)] == self.index and holds(whole(self.shape), box)
        return int(self.read_labels(box).item()) if is_here else 0

    @cached_property
    def outlines(self) -> Drawing | None:
        """What the labels are drawn from, if that is objects, which may overlap."""
        labels = self.labels
        if not isinstance(labels, LabelImage) or labels.is_binary or labels.has_classes:
            return None
        return labels.stack.pixels if isinstance(labels.stack.pixels, Drawing) else None

    @property
    def object_classes(self) -> Mapping[int, LabelClass]:
        """The class of each object whose outline has one."""
        return self.outlines.classes if self.outlines else {}

    def read_mask(self, label: int, box: Box) -> NDArray[np.bool_]:
        if self.outlines:
            return self.outlines.mask_of(label, self._in_image(box)).reshape(shape_of(box))
        return self.read_labels(box) == label

    def labelled_pixels(
        self, box: Box, *, with_zero: bool = False
    ) -> Iterator[tuple[NDArray[Any], NDArray[np.intp]]]:
        """Yield sorted labels and their flat indices in a box, in parts of about the box's size.

        Where objects overlap, a pixel comes once for each.
        """
        if not self.outlines or with_zero:
            flat = self.read_labels(box).ravel()
            chosen = np.flatnonzero(self.read_region(box) if with_zero else flat)
            chosen = chosen[np.argsort(flat[chosen], kind="stable")]
            yield flat[chosen], chosen
            return
        part, size, room = {0: np.zeros(0, np.intp)}, 0, math.prod(shape_of(box))
        for label, pixels in self.outlines.pixels_in(self._in_image(box)):
            if size >= room:
                yield _side_by_side(part)
                part, size = {0: np.zeros(0, np.intp)}, 0
            if label != self.labels.ignore:
                part[label], size = pixels, size + len(pixels)
        yield _side_by_side(part)

    def read_intensities(self, box: Box, chosen: NDArray[np.intp]) -> NDArray[np.float64]:
        """Return each channel's raw values at these flat indices, and NaN where it has no data."""
        pixels = self.image.read(self._in_image(box))
        values = pixels.reshape(len(pixels), -1)[:, chosen].astype(np.float64)
        for channel, own in enumerate(values):
            if own.size and is_no_data(own, 0, 0).any():  # only then is its range worth measuring
                usual = self.image.normaliser
                own[is_no_data(own, usual.low[channel], usual.high[channel])] = np.nan
        return values

    def _in_image(self, box: Box) -> Box:
        return box_at(self.index, [1] * len(self.index)) + box


def _seconds_at(image: Stack, frame: int) -> float | None:
    """Go by the interval that was set, unless the microscope has not kept to it."""
    step = image.spacing.get("T")
    if len(image.times) == image.size("T"):
        taken = np.subtract(image.times, image.times[0])
        if not step or np.abs(taken - step * np.arange(len(taken))).max() > step / 4:
            return float(taken[frame])
    return frame * float(step) if step else None


def _side_by_side(pixels: dict[int, NDArray[np.intp]]) -> tuple[NDArray[Any], NDArray[np.intp]]:
    parts = list(pixels.values())
    return np.repeat(list(pixels), list(map(len, parts))), np.concatenate(parts)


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
