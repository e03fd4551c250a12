"""The tools, which correct a result by a line that the user draws on one of its planes."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage
from skimage import draw, measure

from livetrain._control import BadInput
from livetrain._drawing.binding import without

Labels = NDArray[Any]
Mask = NDArray[np.bool_]

_CLUMP = 2  # so much larger a part may still be several objects, and is left to the network
_CRUMB = 0.1  # of the second largest part: a line takes such bits off a ragged edge
_NO_OBJECT = "There is no object there. Click on one, or drag across several."


class Line(NamedTuple):
    """``points`` are (Y, X) on the slice ``z``, which is () in a plane.

    ``after`` is the object that the user has drawn or kept last, if there is one.
    """

    z: tuple[int, ...]
    points: NDArray[np.intp]
    after: int = 0

    def mask(self, shape: tuple[int, ...]) -> NDArray[np.bool_]:
        """Return the pixels of a plane that it passes."""
        ends = zip(self.points, [*self.points[1:], self.points[-1]], strict=True)
        y, x = np.concatenate([draw.line(*first, *last) for first, last in ends], axis=1)
        is_inside = (y >= 0) & (x >= 0) & (y < shape[-2]) & (x < shape[-1])
        mask = np.zeros(shape[-2:], bool)
        mask[y[is_inside], x[is_inside]] = True
        return mask

    def enclosed(self, shape: tuple[int, ...]) -> NDArray[np.bool_]:
        """Return the pixels inside it, once its ends are joined."""
        if not (inside := draw.polygon2mask(shape[-2:], self.points)).sum() > 2:
            raise BadInput("That line encloses nothing. Drag all the way around.")
        return inside


class Change(NamedTuple):
    """The pixels of a result that a tool has settled, and those that it has made background."""

    area: Mask
    cleared: Mask


class Tool(NamedTuple):
    """``use`` changes a plane or a volume in place. It also takes the value for what it adds."""

    hint: str
    use: Callable[[Labels, Line, int], Change]


def touched(labels: Labels, line: Line) -> list[int]:
    """Return the objects that a line touches."""
    if not (found := np.setdiff1d(labels[line.z][line.mask(labels.shape)], 0).tolist()):
        raise BadInput(_NO_OBJECT)
    return found


def _keep_regions(classes: Labels, line: Line, _: int) -> Change:
    regions = measure.label(classes, connectivity=1)
    return _only(np.isin(regions, touched(regions, line)))


def _redraw_region(classes: Labels, line: Line, value: int) -> Change:
    area = np.zeros(classes.shape, bool)
    area[line.z] = line.enclosed(classes.shape)
    classes[area] = value
    return _only(area)


def _keep(labels: Labels, line: Line, _: int) -> Change:
    return _only(np.isin(labels, touched(labels, line)))


def _delete(labels: Labels, line: Line, _: int) -> Change:
    labels[objects := np.isin(labels, touched(labels, line))] = 0
    return Change(np.zeros_like(objects), objects)


def _merge(labels: Labels, line: Line, _: int) -> Change:
    first, *others = touched(labels, line)
    if not others:
        raise BadInput("That is only one object. Drag from one object to the other.")
    labels[np.isin(labels, others)] = first
    return _only(labels == first)


def _split(labels: Labels, line: Line, first_free: int) -> Change:
    """Cut the objects that a line crosses, in a volume through all slices. No pixel is lost."""
    cut, number, objects = line.mask(labels.shape), first_free, np.zeros(labels.shape, bool)
    for value in touched(labels, line):
        (box,) = ndimage.find_objects((labels == value).view(np.uint8))
        inside = labels[box] == value
        parts = ndimage.label(inside & ~cut[box[-2:]])[0]
        sizes = np.bincount(parts.ravel(), minlength=2)
        is_part = (parts > 0) & (sizes > _CRUMB * np.sort(sizes[1:])[-2:][0])[parts]
        parts, count = ndimage.label(is_part)
        if count > len(np.unique(ndimage.label(inside)[0][is_part])):
            nearest = ndimage.distance_transform_edt(
                parts == 0, return_distances=False, return_indices=True
            )
            numbers = np.array([0, value, *range(number, number := number + count - 1)])
            labels[box][inside] = numbers[parts[tuple(nearest)]][inside]
            objects[box] |= inside
    if not objects.any():
        raise BadInput("That line cuts no object in two. Drag it right across, from edge to edge.")
    values, sizes = np.unique(labels[objects], return_counts=True)
    if sizes.max() > _CLUMP * np.sort(sizes)[-2]:
        objects &= labels != values[sizes.argmax()]
    return _only(objects)


def _redraw(labels: Labels, line: Line, first_free: int) -> Change:
    """Make what a line encloses one object. On that plane it replaces those mostly inside it.

    It goes on from the latest object, if it lies on that in a slice beside it. Any other object
    there may as well be a neighbour along Z, and no tool could cut the two apart again.
    """
    before, plane, inside = labels.copy(), labels[line.z], line.enclosed(labels.shape)
    values, counts = np.unique(plane[inside & (plane > 0)], return_counts=True)
    replaced = [
        value
        for count, value in sorted(zip(counts, values, strict=True), reverse=True)
        if 2 * count > np.count_nonzero(plane == value)
    ]
    plane[np.isin(plane, replaced)] = 0
    # One that is on this slice too is a clump, out of which the outline is taken.
    goes_on = line.after not in values and _lies_on_latest(labels, line, inside)
    plane[inside] = number = line.after if goes_on else [*replaced, first_free][0]
    # A large part that is left outside may be another object, and is left to the network.
    rest = without(before, labels == number, first_free) > 0
    return Change(labels == number, (labels == 0) & (before > 0) & ~rest)


def _lies_on_latest(labels: Labels, line: Line, inside: Mask) -> bool:
    """Return whether an area and that object mostly overlap from one slice to the next."""
    beside = (labels[n] for at in line.z for n in (at - 1, at + 1) if 0 <= n < len(labels))
    areas = (plane == line.after for plane in beside if line.after)
    return any(2 * area[inside].sum() > min(inside.sum(), area.sum()) for area in areas)


def _only(area: Mask) -> Change:
    return Change(area, np.zeros_like(area))


_KEEP = "Click what is right. It stays as it is, and the network learns from it."
FOR_CLASSES = {
    "Keep": Tool(_KEEP, _keep_regions),
    "Redraw": Tool(
        "Drag around an area, to give it the class that you chose last.", _redraw_region
    ),
}
FOR_OBJECTS = {
    "Keep": Tool(_KEEP, _keep),
    "Delete": Tool(
        "Click an object, or drag across several, to paint them as Background.", _delete
    ),
    "Merge": Tool("Drag from one object to another, to make them one.", _merge),
    "Split": Tool("Drag a line right across an object, to cut it in two.", _split),
    "Redraw": Tool("Drag around an object, to add it or to give it a new outline.", _redraw),
}
