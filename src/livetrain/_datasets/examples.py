"""What training takes: a plane or a volume with its labels, small enough to read at once."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from livetrain._control import BadInput
from livetrain._datasets.labels import LabelImage
from livetrain._datasets.labels import values_in as values_in
from livetrain._io.regions import Box, Tile, around, box_at, cover, shape_of, start_of, whole
from livetrain._io.stack import Stack, describe

_UNCUT_PIXELS = 2048**2
_PIECE = {2: (1024, 1024), 3: (64, 256, 256)}
_MARGIN = {2: (48, 48), 3: (16, 32, 32)}


@dataclass(frozen=True, eq=False)
class Example:
    """An image with its labels, or a piece of a large one. Make one with `of`.

    Attributes
    ----------
    ndim : int
        2 for a plane, 3 for a volume.
    values : list of int
        The label values that occur, on the pixels that count.
    target : Stack, optional
        The image that this one should become, for a recipe that makes images.
    """

    image: Stack
    labels: LabelImage
    box: Box
    ndim: int
    values: list[int]
    target: Stack | None = None

    @classmethod
    def of(
        cls,
        image: ArrayLike,
        labels: ArrayLike,
        name: str = "the image",
        *,
        anisotropy: float | None = None,
    ) -> Self:
        """Check and copy labels, (Y, X) or (Z, Y, X), and an image with any channels first.

        ``anisotropy`` is the distance between a volume's slices, in pixels' widths.
        """
        image, labels = np.array(image), np.array(labels)
        ndim = 3 if labels.ndim == 3 else 2
        stack = Stack.of(image, ndim, name)
        if stack.extent != labels.shape:
            raise BadInput(
                f"The shapes differ: {name} is {describe(stack.extent)}, but its labels are "
                f"{describe(labels.shape)}. Use labels that were made on this image."
            )
        stack = Stack(name, image, stack.axes, {"Z": anisotropy, "X": 1} if anisotropy else {})
        held = LabelImage(Stack.of(labels, ndim, name))
        box = whole(labels.shape)
        return cls(stack, held, box, ndim, _values_that_count(stack, held, box))

    @property
    def name(self) -> str:
        return self.image.name

    @property
    def shape(self) -> tuple[int, ...]:
        return shape_of(self.box)[-self.ndim :]

    def check_ndim(self, ndim: int) -> None:
        if self.ndim != ndim:
            raise BadInput(
                f"The model is {ndim}D, but {self.name} is taken as {self.ndim}D. Use images of "
                "one kind, or take stacks slice by slice."
            )

    def read_image(self) -> NDArray[Any]:
        """Return the pixels, channels first."""
        return self.image.read(self.box).reshape(-1, *self.shape)

    def read_labels(self) -> NDArray[np.integer[Any]]:
        return self.labels[self.box].reshape(self.shape)

    def read_ignored(self) -> NDArray[np.bool_] | None:
        """Return the pixels that must not count, if any: their label is ignored, or has no data."""
        ignored = ignored_in(self.image, self.labels, self.box)
        return None if ignored is None else ignored.reshape(self.shape)


def everywhere(image: Stack) -> LabelImage:
    """Return the labels of an image that needs none: all of it counts."""
    return LabelImage(Stack(image.name, np.broadcast_to(np.uint8(1), image.extent), image.order))


def unlabelled_examples(image: Stack, ndim: int, target: Stack | None = None) -> list[Example]:
    """Return the pieces of an image that needs no labels, if they have data in some channel."""
    found = []
    for box, _, _ in pieces(image.extent, ndim):
        missing = image.no_data_in(image.read(box)) if image.pixels.dtype.kind in "if" else None
        if missing is None or not missing.all():
            found.append(Example(image, everywhere(image), box, ndim, [1], target))
    return found


def check_target(image: Stack, target: Stack) -> None:
    own, theirs = ((each.channels, *each.extent) for each in (image, target))
    if own != theirs:
        raise BadInput(
            f"With the channels first, {image.name} is {describe(own)}, but {target.name} is "
            f"{describe(theirs)}. Give a clean image of the same place, with the same channels."
        )


def pieces(extent: Sequence[int], ndim: int) -> Iterator[Tile]:
    """Cut an image into its planes or volumes, and large ones of those further."""
    space = extent[-ndim:]
    size = space if math.prod(space) <= _UNCUT_PIXELS else _PIECE[ndim]
    return (around(core, extent, _MARGIN[ndim]) for core in cover(whole(extent), size))


def examples_in(image: Stack, labels: LabelImage, ndim: int, *, sparse: bool) -> list[Example]:
    """Return the pieces of an image that have labels. Of sparse labels, 0 is none."""
    boxes = (piece.source for piece in pieces(image.extent, ndim))
    found = (
        Example(image, labels, box, ndim, _values_that_count(image, labels, box, sparse))
        for box in boxes
    )
    return [example for example in found if (any if sparse else len)(example.values)]


def ignored_in(image: Stack, labels: LabelImage, box: Box) -> NDArray[np.bool_] | None:
    """Return the pixels of a box of the image that count neither in training nor in a score."""
    masks = image.no_data(box), labels.is_ignored(box[-len(labels.shape) :])
    found = [mask.reshape(shape_of(box)) for mask in masks if mask is not None]
    return np.logical_or.reduce(found) if found else None


def _values_that_count(
    image: Stack, labels: LabelImage, box: Box, sparse: bool = False
) -> list[int]:
    values = labels[box]
    if sparse:  # so that the image is read only under the strokes
        if not values.any():
            return []
        at = np.array(np.nonzero(values))
        if image.no_data(box_at(at.min(axis=1) + start_of(box), np.ptp(at, axis=1) + 1)) is None:
            return values_in(values)
    ignored = ignored_in(image, labels, box)
    return values_in(values if ignored is None else values[~ignored])
