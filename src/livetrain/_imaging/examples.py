"""An image with its labels, checked so that training cannot trip over them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from livetrain._control import BadInput
from livetrain._imaging.normalising import Normaliser

MAX_CLASSES = 256
"""More label values than this are objects, not classes."""
_ANCHORS = 4096


@dataclass(frozen=True, eq=False)
class Example:
    """One plane to learn from: an image as (channels, Y, X) and labels as (Y, X)."""

    name: str
    image: NDArray[Any]
    labels: NDArray[np.integer[Any]]

    @classmethod
    def of(cls, image: ArrayLike, labels: ArrayLike, name: str = "the image") -> Self:
        """Check and copy an image, (Y, X) or (channels, Y, X), and its labels."""
        image, labels = as_image(image, name), as_labels(labels, name)
        if image.shape[1:] != labels.shape:
            raise BadInput(
                f"The shapes differ: {name} is {_size(image.shape[1:])}, but its labels are "
                f"{_size(labels.shape)}. Use labels that were made on this image."
            )
        return cls(name, image.copy(), labels.copy())

    @cached_property
    def normaliser(self) -> Normaliser:
        return Normaliser.fit(self.image)

    @cached_property
    def values(self) -> list[int]:
        """The label values that occur."""
        return np.unique(self.labels).tolist()

    @cached_property
    def anchors(self) -> dict[int, NDArray[np.intp]]:
        """For each label value, the flat indices of an even spread of its pixels."""
        anchors = {}
        for value in self.values:
            pixels = np.flatnonzero(self.labels == value)
            spread = np.linspace(0, len(pixels) - 1, min(len(pixels), _ANCHORS))
            anchors[value] = pixels[spread.astype(int)]
        return anchors


def as_image(image: ArrayLike, name: str = "the image") -> NDArray[Any]:
    """Return an image as (channels, Y, X), or say why it cannot be used."""
    image = np.asarray(image)
    if image.dtype.kind not in "buif":
        raise BadInput(f"The pixels of {name} are {image.dtype}. Convert them to real numbers.")
    if image.ndim not in (2, 3) or not image.size:
        raise BadInput(
            f"The shape of {name} is {image.shape}. Give one 2D plane, with any channels first."
        )
    if image.dtype.kind == "f" and (bad := image.size - np.count_nonzero(np.isfinite(image))):
        raise BadInput(
            f"There are {bad} NaN or infinite pixels in {name}. Replace them first, for example "
            "with numpy.nan_to_num."
        )
    return image[np.newaxis] if image.ndim == 2 else image


def from_rgb(pixels: NDArray[Any]) -> NDArray[Any]:
    """Turn (Y, X, RGB or RGBA) into (channels, Y, X); grey that was saved as colour has one."""
    channels = np.moveaxis(pixels[..., :3], -1, 0)
    return channels[:1] if (channels == channels[:1]).all() else channels


def with_channels(image: NDArray[Any], count: int, name: str = "the image") -> NDArray[Any]:
    """Return an image with the channels that a model takes. Grey passes for RGB."""
    if len(image) != count and (len(image), count) != (1, 3):
        raise BadInput(
            f"The channels differ: the model takes {count}, but {name} has {len(image)}. Use "
            "images with the same channels."
        )
    return np.broadcast_to(image, (count, *image.shape[1:]))


def as_labels(labels: ArrayLike, name: str = "the image") -> NDArray[np.integer[Any]]:
    """Return labels as integers, or say why they cannot be used."""
    labels = np.asarray(labels)
    if labels.dtype.kind in "ui":
        return labels
    if labels.dtype.kind == "b":
        return labels.astype(np.uint8)
    if labels.dtype.kind != "f" or not (np.isfinite(labels) & (labels == labels.round())).all():
        raise BadInput(
            f"The labels of {name} are not whole numbers. If they are probabilities, threshold "
            "them; if they were resized, use nearest-neighbour interpolation."
        )
    return labels.astype(np.int64)


def classes_of(examples: Sequence[Example], *, sparse: bool) -> list[int]:
    """Return the label values that are classes, in order. There must be two or more."""
    values = {value for example in examples for value in example.values}
    if not values - {0}:
        raise BadInput(
            "There are no strokes: the labels are empty. Paint a few strokes with label 1 on the "
            "background, and with label 2 on what you want to find."
        )
    classes = sorted(values - {0} if sparse else values)
    if len(classes) == 1:
        remedy = "Paint the background too, with another label"
        if sparse:
            remedy += "; or, for full masks where 0 is background, do not take 0 as unlabelled"
        raise BadInput(f"There is only one class, label {classes[0]}, and it takes two. {remedy}.")
    if len(classes) > MAX_CLASSES:
        raise BadInput(
            f"The labels hold {len(classes)} values, and the limit is {MAX_CLASSES} classes. If "
            "each value is one object, give all objects of a kind the same value."
        )
    return classes


def _size(shape: tuple[int, ...]) -> str:
    return " x ".join(map(str, shape))
