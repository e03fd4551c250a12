"""What the labels mean, and the network that suits them."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage
from skimage import measure

from livetrain._control import BadInput
from livetrain._imaging.examples import Example
from livetrain._imaging.regions import Box, around

Kind = Literal["semantic", "instance"]
Size = Literal["small", "medium", "large"]

WIDTHS: dict[str, tuple[int, ...]] = {
    "small": (16, 32, 48),
    "medium": (32, 48, 64, 64),
    "large": (48, 64, 96, 128, 128),
}
MAX_CLASSES = 256
"""More label values than this are objects, not classes."""
BACKGROUND, INSIDE, BORDER = STROKES = (1, 2, 3)

_RADIUS = {2: 14, 3: 8}  # of the objects that the small network sees best
_MEASURED_EXAMPLES, _MEASURED_OBJECTS = 24, 40


@dataclass(frozen=True, kw_only=True)
class Design:
    """All that it takes to build a model again, but its weights.

    Attributes
    ----------
    anisotropy : float
        The distance between slices, in pixels' widths.
    binning : int
        Large objects are learnt on an image that is this many times smaller.
    typical, smallest : float
        The pixels of a typical object, and of the smallest that is not taken for a speck.
    is_compact : bool
        Whether objects are round enough to be found by their centres, unlike fibres.
    """

    channels: int
    ndim: int = 2
    kind: Kind = "semantic"
    sparse: bool = False
    size: Size = "small"
    anisotropy: float = 1.0
    binning: int = 1
    typical: float = 300.0
    smallest: float = 16.0
    is_compact: bool = True

    @property
    def learns_masks(self) -> bool:
        """Whether it learns the shapes of whole objects, and not classes."""
        return self.kind == "instance" and not self.sparse

    @property
    def bins(self) -> tuple[int, ...]:
        return (max(1, int(self.binning / self.anisotropy)), self.binning, self.binning)[
            -self.ndim :
        ]

    @property
    def voxel(self) -> tuple[float, ...]:
        """The sides of a pixel as the network sees it."""
        return (self.anisotropy * self.bins[0] / self.binning, 1.0, 1.0)[-self.ndim :]


def design_for(examples: Sequence[Example], kind: Kind, sparse: bool, size: Size) -> Design:
    """Take the channels and the anisotropy from the images, and the objects' scale from masks."""
    if kind not in ("semantic", "instance") or size not in WIDTHS:
        raise BadInput(
            f"The task {kind!r} or the size {size!r} is unknown. Use 'semantic' or 'instance', "
            f"and one of {list(WIDTHS)}."
        )
    ndim = examples[0].ndim
    known = [a for example in examples if (a := example.image.anisotropy)] if ndim == 3 else [1.0]
    found: dict[str, Any] = {"anisotropy": float(np.median(known)) if known else 1.0}
    if kind == "instance" and not sparse:
        labelled = [example for example in examples if any(example.values)]
        masks = [m for e in _some(labelled, _MEASURED_EXAMPLES) for m in _some_masks(e)]
        if not known:  # objects are about as deep as they are wide
            ratio = np.median([math.sqrt(math.prod(m.shape[1:])) / len(m) for m in masks])
            found["anisotropy"] = float(np.clip(ratio, 1, 4))
        found |= _scale_of(masks, (found["anisotropy"], 1, 1)[-ndim:])
    channels = max(example.image.channels for example in examples)
    return Design(channels=channels, ndim=ndim, kind=kind, sparse=sparse, size=size, **found)


def classes_of(examples: Sequence[Example], kind: Kind, sparse: bool) -> list[int]:
    """Return the label values that are classes, in order, or say why there is nothing to learn."""
    values = {value for example in examples for value in example.values}
    if not values - {0}:
        raise BadInput(
            "There are no strokes or masks: the labels are empty. Paint a few strokes with label "
            "1 on the background, and with label 2 on what you want to find."
        )
    if kind == "instance":
        if sparse and not {BACKGROUND, INSIDE} <= values <= {0, *STROKES}:
            raise BadInput(
                "Strokes for objects need label 1 on the background and 2 inside objects, and "
                f"may have 3 on borders; these have {sorted(values - {0})[:8]}. If each label is "
                "a whole object, they are full masks, not sparse strokes."
            )
        return list(STROKES) if sparse else []
    classes = sorted(values - {0} if sparse else values)
    if len(classes) == 1:
        remedy = "Paint the background too, with another label"
        if sparse:
            remedy += "; or, for full masks where 0 is background, do not take 0 as unlabelled"
        raise BadInput(f"There is only one class, label {classes[0]}, and it takes two. {remedy}.")
    check_class_count(len(classes))
    return classes


def check_class_count(count: int) -> None:
    if count > MAX_CLASSES:
        raise BadInput(
            f"The labels hold {count} values, and the limit is {MAX_CLASSES} classes. If each "
            "value is one object, choose the instance task."
        )


def objects_in(labels: NDArray[Any]) -> Iterator[tuple[Box, NDArray[np.bool_]]]:
    """Yield each connected object's box, with a rim of one pixel, and its mask in that box."""
    parts = measure.label(labels, connectivity=1)
    for number, box in enumerate(ndimage.find_objects(parts), 1):
        rimmed = around(box, parts.shape, (1,) * parts.ndim).source
        yield rimmed, parts[rimmed] == number


def _some_masks(example: Example) -> list[NDArray[np.bool_]]:
    return _some([mask for _, mask in objects_in(example.read_labels())], _MEASURED_OBJECTS)


def _some(things: list[Any], most: int) -> list[Any]:
    return things[:: -(-len(things) // most)]


def _scale_of(masks: list[NDArray[np.bool_]], voxel: tuple[float, ...]) -> dict[str, Any]:
    ndim = len(voxel)
    sizes = np.array([mask.sum() for mask in masks])
    depths = np.array([ndimage.distance_transform_edt(np.pad(m, 1), voxel).max() for m in masks])
    ball = math.pi if ndim == 2 else 4 / 3 * math.pi
    radii = (sizes * math.prod(voxel) / ball) ** (1 / ndim)
    return {
        "binning": max(1, round(float(np.median(depths)) / _RADIUS[ndim])),
        "typical": float(np.median(sizes)),
        "smallest": float(np.percentile(sizes, 20)) / 4,
        "is_compact": bool(np.median(radii / depths) < 1.7),
    }
