"""Keeping what the user does in a square from the network, and later giving it to it."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from livetrain._drawing.drawn import Drawn
from livetrain._drawing.packed import PackedLabels
from livetrain._drawing.squares import Square, mask_of
from livetrain._io.regions import Box, around, box_at, shape_of, start_of

_AROUND_EDIT = 64  # pixels, in which it may change what is learnt
_BESIDE = 4  # pixels; a stroke that corrects an object may end so far outside it


def held_out(drawn: Drawn, square: Square, frame: Box, area: NDArray[np.bool_]) -> dict[str, Any]:
    """Return the fields of `Drawn` with one more square, whose objects cover ``area`` of a frame.

    What was painted there before stays in training: the square is to be a place like any other.
    """
    area = (area | mask_of([square], frame).reshape(area.shape)).reshape(shape_of(frame))
    area = ndimage.maximum_filter(area, 2 * _BESIDE + 1, axes=(-2, -1))
    held = drawn.held or PackedLabels(drawn.strokes.shape, np.dtype(np.uint32))
    before = drawn.training_labels(frame).astype(np.uint32) + 1
    return {
        "squares": (*drawn.squares, square),
        "held": held.with_part(frame, np.where(area, before, held[frame])),
    }


def with_edit_held(drawn: Drawn, before: Drawn) -> Drawn:
    """Return the labels so that the network gets nothing of the edit that has made them."""
    if drawn.held is None or before.kept is None:
        return drawn
    if not (
        tiles := drawn.strokes.differences(before.strokes) + drawn.kept.differences(before.kept)
    ):
        return drawn
    start = np.min([start_of(tile) for tile in tiles], axis=0)
    stop = np.max([[span.stop for span in tile] for tile in tiles], axis=0)
    box = around(box_at(start, stop - start), drawn.held.shape, [_AROUND_EDIT] * drawn.ndim).source
    earlier, held = before.training_labels(box).astype(np.uint32), drawn.held[box]
    is_new = (drawn.training_labels(box) != earlier) & (held == 0)
    return replace(drawn, held=drawn.held.with_part(box, np.where(is_new, earlier + 1, held)))


def with_edit_learnt(drawn: Drawn, before: Drawn) -> Drawn:
    """Return the labels so that the network gets the edit that has made them, away from squares."""
    if (held := drawn.held) is None or before.kept is None:
        return drawn
    for now, then in (drawn.strokes, before.strokes), (drawn.kept, before.kept):
        for box in (x for x in now.differences(then) if any(drawn.held.tiles_in(x))):
            is_new = ndimage.maximum_filter(now[box] != then[box], 2 * _BESIDE + 1, axes=(-2, -1))
            held = held.with_part(box, held[box] * ~is_new)
    for near in _near(drawn.squares, held.shape) if held is not drawn.held else ():
        held = held.with_part(near, drawn.held[near])
    return replace(drawn, held=held)


def released(drawn: Drawn, squares: Collection[Square]) -> Drawn:
    """Return the labels with these squares as ones to learn from."""
    own = tuple(replace(x, is_held_out=False) if x in squares else x for x in drawn.squares)
    held = PackedLabels(drawn.held.shape, drawn.held.dtype)
    for near in _near(own, held.shape):
        held = held.with_part(near, drawn.held[near])
    return replace(drawn, squares=own, held=held)


def _near(squares: Iterable[Square], shape: tuple[int, ...]) -> Iterator[Box]:
    """Yield a box around each square that is held out, with room for the objects that touch it."""
    for square in (each for each in squares if each.is_held_out):
        half = [side // 2 + _BESIDE for side in shape_of(square.box)[-square.ndim :]]
        yield around(square.box, shape, half).source
