"""All that is known of an image's objects, as one label image that can be stored and trained on.

Its lowest byte has the strokes, so plain strokes are such an image too. The other bytes have the
*shapes*: the objects whose outlines are known, and the places that are known to have none.
"""

from bisect import bisect_left
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from livetrain._control import BadInput
from livetrain._io.regions import around

BACKGROUND, INSIDE, BORDER = 1, 2, 3
"""What strokes for objects mean. One connected Inside stroke lies in one object."""
LOOSE_INSIDE = 128 + INSIDE
"""An Inside stroke that may cross several objects, as those of earlier releases did."""

EMPTY, AROUND, FIRST_OBJECT = 1, 2, 3
"""What shapes mean: no object; just outside a single object; and from there on, the objects."""

_AROUND = 2  # pixels
_NUMBERS = 16_000_057  # as many as fit, and a prime, so that colours and round numbers differ


def packed(strokes: NDArray[Any] | None, shapes: NDArray[np.uint32]) -> NDArray[Any]:
    return shapes << 8 if strokes is None else shapes << 8 | strokes.astype(np.uint32)


def unpacked(labels: Any) -> tuple[Any, Any]:
    """Return the strokes and the shapes."""
    shapes, strokes = np.divmod(labels, np.int64(256))
    return strokes, shapes


def count_objects(values: Sequence[int]) -> int:
    """Return how many of the sorted values of packed labels are those of objects."""
    return len(values) - bisect_left(values, FIRST_OBJECT << 8)


def not_strokes(subject: str, values: Sequence[int]) -> BadInput:
    """Return the error for labels with other values. ``subject`` is such as "a.tif has"."""
    return BadInput(
        "Strokes for objects need label 1 on the background and 2 inside objects, and may have 3 "
        f"on borders; {subject} {values[:8]}. If each label is a whole object, they are full "
        "masks, not sparse strokes."
    )


def shapes_of(objects: NDArray[Any], is_known: NDArray[np.bool_] | bool, ndim: int) -> Any:
    """Return the shapes of objects, which are planes or volumes along the last ``ndim`` axes.

    Where ``is_known``, 0 means that there is no object. An object that ends where such an area
    ends may go on outside it. But one that lies alone is whole, unless it is on one slice only.
    """
    shapes = np.zeros(objects.shape, np.uint32)
    is_known = np.broadcast_to(is_known, objects.shape)
    for frame in np.ndindex(objects.shape[:-ndim]):
        own, known = objects[frame], is_known[frame]
        if own.any() or known.any():
            shapes[frame] = np.where(
                own, FIRST_OBJECT + own.astype(np.int64) % _NUMBERS, known * EMPTY
            )
            if not known.all():
                _surround(shapes[frame])
    return shapes


def objects_in(shapes: NDArray[Any]) -> NDArray[Any]:
    return np.where(shapes >= FIRST_OBJECT, shapes, 0)


def _surround(shapes: NDArray[np.uint32]) -> None:
    """Mark what is around each area that has only objects, and is no rectangle out of a tissue."""
    areas = ndimage.label(shapes)[0]
    for number, box in enumerate(ndimage.find_objects(areas), 1):
        is_area = areas[box] == number
        if not is_area.all() and EMPTY not in shapes[box][is_area]:
            reach = [_AROUND * (length > 1) for length in is_area.shape]
            wide = around(box, shapes.shape, reach).source
            near = ndimage.maximum_filter(areas[wide] == number, 2 * np.array(reach) + 1)
            shapes[wide][near & (shapes[wide] == 0)] = AROUND
