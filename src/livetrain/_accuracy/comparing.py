"""Comparing what the network finds in an image with what the user says is in its squares."""

import math
from collections import Counter
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from livetrain._drawing.drawn import Drawn
from livetrain._drawing.squares import Square
from livetrain._io.regions import Box, around, box_at, cover, shape_of, start_of, whole, within
from livetrain._io.stack import Stack
from livetrain._measuring.frames import dimensions_of
from livetrain._measuring.measuring import measuring
from livetrain._measuring.relabelling import KeptLabels
from livetrain._measuring.scores import class_ious, matched, mistakes_in, overlaps
from livetrain._measuring.settings import MeasureSettings
from livetrain._measuring.totals import TILE

Labels = NDArray[Any]
Amounts = dict[str | int, float]
"""The "count" and the "size" of objects, or the pixels of each class."""
Agreement = Counter[Any]
"""The objects that are "right", "missed" and so on, or the `Overlaps` of classes. They add up."""

_AROUND_OBJECTS = 8  # pixels


class Truth(NamedTuple):
    """The user's ``labels`` in a ``box`` that holds a square and all objects that touch it."""

    square: Square
    box: Box
    labels: Labels
    as_objects: bool

    def compare(self, found: Labels) -> Agreement:
        """An object belongs to the square in which most of it lies."""
        inner = within(self.square.box, self.box)
        if not self.as_objects:
            return overlaps(found[inner], self.labels[inner])
        ours, theirs = (_mostly_in(each, inner) for each in (found, self.labels))
        pairs = matched(counts := overlaps(found, self.labels))
        agreement = mistakes_in(counts, ours, theirs)
        agreement["true"] = len(theirs)
        agreement["right"] = len(theirs & set(pairs.values()))
        agreement["wrong"] = len(ours - pairs.keys())
        return agreement


class Compared(NamedTuple):
    square: Square
    true: Amounts
    predicted: Amounts
    agreement: Agreement


class Figures(NamedTuple):
    """What one image adds to an estimate.

    Attributes
    ----------
    found, predicted
        In its result; and in the network's own, but for frames that are checked.
    squares : list of Compared
        The confirmed ones. In a frame that has been checked since, the two sides are the same.
    open_pixels, unknown : int
        Those that are not checked; and of these, those in no confirmed square.
    digest, numbers
        That of its pixels, and those of all its squares.
    accepted : int
        How many of those are in frames that have been checked since.
    size : str
        Such as "area in µm²".
    """

    found: Amounts
    predicted: Amounts
    squares: list[Compared]
    open_pixels: int
    unknown: int
    size: str
    digest: str
    numbers: list[int]
    accepted: int


def score_of(agreement: Agreement) -> float:
    """Return the AP of objects at an IoU of 0.5, or the mean IoU of classes."""
    if any(isinstance(key, tuple) for key in agreement):
        return fmean(class_ious(agreement).values())
    both = agreement["true"] + agreement["wrong"]
    return agreement["right"] / both if both else 1.0


def truth_of(square: Square, drawn: Drawn) -> Truth:
    """Blocks."""
    shape, reach = drawn.kept.shape, shape_of(square.box)[-square.ndim :]
    box = around(square.box, shape, reach if drawn.as_objects else ()).source
    labels = drawn.result(np.zeros(shape_of(box), np.uint32), box)
    if not drawn.as_objects:
        return Truth(square, box, labels, False)
    inner = within(square.box, box)
    wanted = np.isin(labels, labels[inner]) & (labels > 0)
    wanted[inner] = True
    (tight,) = ndimage.find_objects(wanted.view(np.uint8))
    part = around(tight, labels.shape, [_AROUND_OBJECTS] * square.ndim).source
    return Truth(
        square, box_at(np.add(start_of(box), start_of(part)), shape_of(part)), labels[part], True
    )


def figures_of(
    image: Stack, predicted: Any, result: Any, drawn: Drawn, settings: MeasureSettings, digest: str
) -> Figures:
    """``predicted`` and ``result`` are read by the box. A checked image needs no prediction."""
    kind = _Objects if settings.as_objects else _Classes
    theirs = kind(image, result, settings)
    ours = theirs if predicted is None or predicted is result else kind(image, predicted, settings)
    ndim = dimensions_of(image, slicewise=settings.slicewise)
    frames = list(cover(whole(image.extent), image.extent[-ndim:]))

    def network_in(box: Box) -> _Objects | _Classes:
        return theirs if drawn.checked_in(box).all() else ours

    open_pixels = unknown = sum(
        math.prod(shape_of(x)) for x in frames if not drawn.checked_in(x).all()
    )
    squares = []
    classes = 0 if settings.as_objects else len(settings.classes)
    fitting = drawn.squares if can_have_squares(image, drawn, settings) else ()
    for square in (x for x in fitting if x.is_confirmed(classes) or not x.is_held_out):
        box, truth = square.box, truth_of(square, drawn)
        truth = truth._replace(labels=theirs.read(truth.box))  # without what is filtered out
        agreement = truth.compare(ours.read(truth.box))
        squares.append(
            Compared(square, theirs.amounts(box), network_in(box).amounts(box), agreement)
        )
        unknown -= math.prod(shape_of(box)) * (not drawn.checked_in(box).all())
    found, own = Counter[str | int](), Counter[str | int]()
    for frame in frames:
        found.update(amounts := theirs.amounts(frame))
        own.update(amounts if network_in(frame) is theirs else ours.amounts(frame))
    numbers = [square.number for square in drawn.squares]
    accepted = sum(bool(drawn.checked_in(square.box).all()) for square in drawn.squares)
    return Figures(
        dict(found),
        dict(own),
        squares,
        open_pixels,
        unknown,
        theirs.size,
        digest,
        numbers,
        accepted,
    )


def can_have_squares(image: Stack, drawn: Drawn, settings: MeasureSettings) -> bool:
    """Not if the labels are volumes and the results planes, or the other way round."""
    ndim = dimensions_of(image, slicewise=settings.slicewise)
    return drawn.ndim == ndim or image.extent[-3] == 1


class _Classes:
    size = ""

    def __init__(self, image: Stack, labels: Any, settings: MeasureSettings) -> None:
        self._labels = labels

    def read(self, box: Box) -> Labels:
        """A 3D network gives a lone plane a Z."""
        lead = whole((1,) * (len(self._labels.shape) - len(box)))
        return np.asarray(self._labels[lead + box]).reshape(shape_of(box))

    def amounts(self, box: Box) -> Amounts:
        pixels = Counter[str | int]()
        for part in map(self.read, cover(box, TILE[2])):
            pixels.update({value: n for (value, _), n in overlaps(part, part).items()})
        return dict(pixels)


class _Objects(_Classes):
    """Those that the tables have."""

    def __init__(self, image: Stack, labels: Any, settings: MeasureSettings) -> None:
        with measuring(image, labels, settings, lambda _: None, with_shapes=False) as measured:
            self._labels, frame = KeptLabels(measured), measured[0].frame
        self._rows = {each.frame.index: each.columns for each in measured}
        self._frame, self.size = frame, f"{frame.size_name} in {frame.size_unit}"

    def amounts(self, box: Box) -> Amounts:
        """In a box of one frame. An object counts with the share of it that lies inside."""
        frame = self._frame
        rows = self._rows[(0, *start_of(box))[-len(self._labels.shape) :][: len(frame.index)]]
        shares = np.ones(len(rows["label"]))
        if shape_of(box)[-len(frame.shape) :] != frame.shape:
            inside = super().amounts(box)
            shares = np.array([inside.get(x, 0) for x in rows["label"].tolist()]) / rows["pixels"]
        return {"count": float(shares.sum()), "size": float(shares @ rows[frame.size_name])}


def _mostly_in(labels: Labels, inner: Box) -> set[int]:
    values, inside = np.unique(labels[inner], return_counts=True)
    every, pixels = np.unique(labels, return_counts=True)
    return set(values[2 * inside > pixels[np.searchsorted(every, values)]].tolist()) - {0}
