"""From a file to labels that lie on an image's grid."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from livetrain._control import BadInput, Remedy, Setting
from livetrain._datasets.levels import Levels
from livetrain._io.axes import COLOUR, IF_WRONG_AXES, UNKNOWN
from livetrain._io.classes import LabelClass, Prediction
from livetrain._io.colours import as_bytes, is_grey, is_opaque
from livetrain._io.formats import geojson, rois
from livetrain._io.formats.outlines import Drawing
from livetrain._io.formats.raw import RawImage
from livetrain._io.lazy import OnDemand, stacked
from livetrain._io.normalising import windows_to_measure
from livetrain._io.opening import suffix_of, without_unknown
from livetrain._io.regions import Box, around, box_at, cover, padded, shape_of, spread, whole
from livetrain._io.stack import Stack, describe, reading

WHITE = 0xFFFFFF
GREY = 0x010101
"""Each grey is a multiple of this."""

_SAMPLED_PLANES, _TRIED_PLANES, _SAMPLED_SIZE = 3, 24, (1024, 1024)

Ignore = int | Literal["none"] | None
"""The label of the pixels that do not count. With "none" the user has said that all do."""


@dataclass(frozen=True, eq=False)
class LabelImage:
    """Whole numbers with an image's ``extent``, read by the box.

    Attributes
    ----------
    kind : {"numbers", "colours", "grey", "rois"}
        A colour's value is 0xRRGGBB, unless the file has only greys. ROIs are numbered from 1.
    is_on_white : bool
        Whether black and white swap their values, so that a white background is 0.
    is_transparent : bool
        Whether the background is transparent. Black paint on it is read as 1.
    is_binary : bool
        Whether all values but 0 are read as 1.
    has_classes : bool
        Whether the values of outlines are classes, and not only their numbers.
    least_alpha : int
        The opacity from which a pixel on a transparent background is painted.
    palette : tuple of int
        The colour of each index, if the file has a palette.
    levels : Levels, optional
        The values that soft edges are rounded to.
    mapping : mapping
        The values that are read as others, so that they mean the same in each file.
    ignore : int, optional
        The value of the pixels that do not count. They are read as 0; see `is_ignored`.
    background : int
        The value that swaps with 0.
    annotations : Annotations, optional
        The outlines of a GeoJSON file, which are drawn anew if they stand for classes.
    classes : tuple of LabelClass
        The names of the values, where the files have them.
    prediction : Prediction, optional
        If livetrain wrote the file, so that its values mean what they say.
    doubt : BadInput, optional
        Why this reading may be wrong. Only a run that was started with it goes on with it.
    """

    stack: Stack
    kind: Literal["numbers", "colours", "grey", "rois"] = "numbers"
    is_on_white: bool = False
    is_transparent: bool = False
    is_binary: bool = False
    has_classes: bool = False
    least_alpha: int = 1
    palette: tuple[int, ...] = ()
    levels: Levels | None = None
    mapping: Mapping[int, int] = field(default_factory=dict)
    ignore: int | None = None
    background: int = 0
    annotations: geojson.Annotations | None = None
    classes: tuple[LabelClass, ...] = ()
    prediction: Prediction | None = None
    doubt: BadInput | None = None

    @property
    def shape(self) -> tuple[int, ...]:
        return self.stack.extent

    @cached_property
    def values(self) -> list[int]:
        """All values, before any is ignored or swaps with 0. The first call reads the file."""
        boxes = cover(whole(self.shape), (2048, 2048))
        return sorted({value for box in boxes for value in values_in(self._values(box))})

    @property
    def counted_values(self) -> list[int]:
        """The values of the pixels that count, as they are read."""
        swap = {0: self.background, self.background: 0}
        return sorted(swap.get(value, value) for value in self.values if value != self.ignore)

    def __getitem__(self, box: Box) -> NDArray[np.integer[Any]]:
        values = self._values(box)
        ignored = None if self.ignore is None else values == self.ignore
        if self.background:
            values = _mapped(values, {0: self.background, self.background: 0})
        return values if ignored is None else values * ~ignored

    def read(self) -> NDArray[np.integer[Any]]:
        return self[whole(self.shape)]

    def is_ignored(self, box: Box) -> NDArray[np.bool_] | None:
        """Return which pixels do not count, if there are any."""
        if self.ignore is None:
            return None
        ignored = self._values(box) == self.ignore
        return ignored if ignored.any() else None

    def outlined_region(self, *, with_annotations: bool) -> OnDemand | None:
        """Return all that outlines cover, maybe with QuPath's annotations that are no objects."""
        own = self.annotations if with_annotations else None
        pixels = (own.as_classes({}) if own else self.stack).pixels
        return pixels.as_region() if isinstance(pixels, Drawing) else None

    def sample(self) -> list[NDArray[np.integer[Any]]]:
        """Return a few planes, or parts of large ones, that have more than one value."""
        planes = (self[box].reshape(shape_of(box)[-2:]) for box in sample_boxes(self.shape))
        return list(islice((x for x in planes if (x != x.flat[0]).any()), _SAMPLED_PLANES))

    def noting(self, note: str, **changes: Any) -> "LabelImage":
        """Return the labels read in another way, of which the user is to be told."""
        return replace(self, stack=replace(self.stack, notes=(*self.stack.notes, note)), **changes)

    def _values(self, box: Box) -> NDArray[np.integer[Any]]:
        if self.levels is None:
            values = self._stored(box)
        else:
            source, inner, _ = around(box, self.shape, (Levels.REACH,) * 2)
            values = self.levels.rounded(self._stored(source), keep=self.ignore)[inner]
        if self.kind == "colours" and self.is_on_white and not self.is_transparent:
            values[(values == 0) | (values == WHITE)] ^= WHITE
        return _mapped(values, self.mapping)

    def _stored(self, box: Box) -> NDArray[np.integer[Any]]:
        planes = self.stack.read(box)
        if self.kind != "colours":
            values = whole_numbers(planes[0], self.stack.name)
            return (values != 0).astype(np.uint8) if self.is_binary else values
        if self.palette:
            values = np.array(self.palette, np.uint32).take(planes[0], mode="clip")
        else:
            values = _packed(planes[:3])
        if self.is_transparent:
            return np.maximum(values, 1) * (planes[3] >= self.least_alpha)
        return values


def values_in(labels: NDArray[np.integer[Any]]) -> list[int]:
    if not (flat := labels.ravel()).size:
        return []
    return np.unique(flat[np.append(True, flat[1:] != flat[:-1])]).tolist()  # runs are long


def sample_boxes(shape: Sequence[int]) -> list[Box]:
    """Return planes from all over an image, or parts of them where they are large."""
    size = np.minimum(padded(_SAMPLED_SIZE, len(shape), 1), shape).tolist()
    starts = dict.fromkeys(spread(shape, size, _TRIED_PLANES))
    count = 2 * math.prod(shape) // math.prod(size) - 1
    return [box_at(start, size) for start in islice(starts, count)]


def from_outlines(path: Path, image: Stack) -> LabelImage:
    """Draw ImageJ's ROIs or QuPath's GeoJSON on an image's grid, as objects."""
    with reading(path):
        if suffix_of(path) in geojson.SUFFIXES:
            annotations = geojson.Annotations(path, image)
            return LabelImage(annotations.as_objects(), "rois", annotations=annotations)
        drawn = rois.Rois(path, image)
        stack = Stack(str(path), drawn, image.order, notes=drawn.notes)
        return LabelImage(stack, "rois", has_classes=drawn.has_classes)


def plain_shape(stored: RawImage) -> tuple[int, ...]:
    """Return the lengths above 1, less any colours."""
    pairs = zip(stored.axes, stored.pixels.shape, strict=True)
    return tuple(length for axis, length in pairs if length > 1 and not _is_colour(stored, axis))


def as_labels(name: str, stored: RawImage, image: Stack) -> LabelImage:
    """Lay a file's labels on an image. Of a palette file, the labels are the indices."""
    if stored.is_lossy:
        raise BadInput(
            f"{name} is a JPEG, which blurs label values into each other. Save the labels as PNG "
            "or TIFF, from their source or after a threshold."
        )
    pixels, axes = without_unknown(stored.pixels, _axes_on(image, name, stored))
    stack = Stack(name, pixels, axes, notes=stored.notes, is_volume="Z" in image.order)
    if stack.order != image.order:  # the image has frames, but only one
        stack = replace(stack, pixels=stacked([pixels]), axes=image.order[0] + axes)
    if "C" not in axes:
        palette = () if stored.palette is None else _packed(as_bytes(stored.palette).T).tolist()
        return LabelImage(stack, palette=tuple(palette), doubt=_doubt_on_order(name, stored, image))
    if stack.channels not in (3, 4) or pixels.dtype.kind != "u":
        raise BadInput(
            f"{name} has {stack.channels} channels of {pixels.dtype}, but labels are one number "
            "or one colour for each pixel. Save them as a grey, palette or RGB image."
        )
    boxes = windows_to_measure(stack.extent)
    # Some programs leave the alpha of a whole picture at 0.
    is_transparent = not is_opaque(stack) and any(stack.read(box)[3].any() for box in boxes)
    if not is_transparent and is_grey(stack):
        return LabelImage(stack, "grey")
    labels = LabelImage(stack, "colours", is_transparent=is_transparent)
    sample = np.concatenate([labels[box].ravel() for box in boxes])
    if pixels.dtype.itemsize > 1 and stack.read(boxes[0])[:3].any() and not sample.any():
        raise BadInput(
            f"{name} has {stack.channels} channels of small numbers, which are not colours. Save "
            "one number for each pixel; of one-hot channels, their argmax."
        )
    return replace(labels, is_on_white=bool((sample == WHITE).sum() > (sample == 0).sum()))


def whole_numbers(labels: NDArray[Any], name: str) -> NDArray[np.integer[Any]]:
    """Return labels as integers, or say why they cannot be used."""
    if labels.dtype.kind == "b":
        return labels.astype(np.uint8)
    if labels.dtype.kind == "f" and not np.isfinite(labels).all():
        raise BadInput(
            f"The labels in {name} have NaN or infinite pixels. Give those a whole number.",
            Remedy("If that is -1 and they must not count, {}.", Setting.IGNORE, -1),
        )
    if labels.dtype.kind == "f" and not (labels == labels.round()).all():
        raise BadInput(
            f"The labels in {name} are not whole numbers. If they are probabilities, threshold "
            "them; if resizing made their edges soft, use nearest-neighbour interpolation."
        )
    if labels.dtype.kind == "f" or labels.dtype.itemsize == 8:
        if max(labels.max().item(), -labels.min().item()) >= 2**63:
            raise BadInput(f"The labels in {name} are above 2**63. Number them again from 1.")
        return labels.astype(np.int64, copy=False)
    return labels.astype(labels.dtype.newbyteorder("="), copy=False)


def _packed(colours: NDArray[Any]) -> NDArray[np.uint32]:
    """Return 0xRRGGBB for red, green and blue along the first axis."""
    red, green, blue = (colours >> 8 * (colours.dtype.itemsize - 1)).astype(np.uint32)
    return red << 16 | green << 8 | blue


def _mapped(values: NDArray[Any], mapping: Mapping[int, int]) -> NDArray[Any]:
    if not mapping:
        return values
    types = map(np.min_scalar_type, mapping.values())
    result = values.astype(np.result_type(values, *types) if values.itemsize < 8 else np.int64)
    for old, new in mapping.items():
        result[values == old] = new
    return result


def _is_colour(stored: RawImage, axis: str) -> bool:
    return axis == COLOUR and not stored.is_ambiguous


def _doubt_on_order(name: str, stored: RawImage, image: Stack) -> BadInput | None:
    """An image may say that it stores X before Y. If it is square, a bare array fits both ways."""
    is_x_first = all(x.find("X") < x.find("Y") for x in (image.axes, image.said))
    if stored.is_tagged or not is_x_first or image.size("X") != image.size("Y"):
        return None
    return BadInput(
        f"{image.name} is stored as {image.axes}, but {name} names no axes, so its rows may be "
        "Y or X. If the two look alike in Fiji, save the labels from there.",
        Remedy("If both arrays have the same order, {}, with Y before X.", Setting.AXES),
    )


def _axes_on(image: Stack, name: str, stored: RawImage) -> str:
    """Give the labels' axes the image's letters: by name if they have the same, else in order.

    ImageJ calls any plain stack Z, so labels seldom say the same as a time series does.
    """
    shape = stored.pixels.shape
    long = [i for i, n in enumerate(shape) if n > 1 and not _is_colour(stored, stored.axes[i])]
    own = "".join(stored.axes[index] for index in long)
    wanted = "".join(axis for axis in image.axes if axis != "C" and image.size(axis) > 1)
    by_name = own if sorted(own) == sorted(wanted) else None
    usual = "".join(sorted(wanted, key="TZYX".index))
    for letters in (by_name if stored.is_tagged else wanted, wanted, by_name, usual):
        if letters is not None and tuple(map(image.size, letters)) == plain_shape(stored):
            named = dict(zip(long, letters, strict=True))
            return "".join(
                named.get(i) or ("C" if n > 1 else a if a in set("YX") - set(letters) else UNKNOWN)
                for i, (a, n) in enumerate(zip(stored.axes, shape, strict=True))
            )
    raise BadInput(
        f"The shapes differ: {image.name} is {describe([image.size(a) for a in wanted])} "
        f"({wanted}), but {name} is {describe(plain_shape(stored))}. Use labels that were made "
        "on this image.",
        IF_WRONG_AXES,
    )
