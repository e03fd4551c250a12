"""The edits that settle a part of a result.

Each takes an image's labels, the ``box`` of one of its frames, and a copy of the result there.
"""

from dataclasses import replace

import numpy as np

from livetrain._control import BadInput
from livetrain._drawing.drawn import Drawn
from livetrain._drawing.editing import Change, Labels, Line
from livetrain._drawing.holding_out import held_out
from livetrain._drawing.object_labels import BACKGROUND
from livetrain._drawing.packed import PackedLabels
from livetrain._drawing.squares import Square, mask_of
from livetrain._io.regions import Box, shape_of


def accept(drawn: Drawn, box: Box, labels: Labels) -> Drawn:
    shape = drawn.strokes.shape
    checked = np.zeros(shape[:-2], bool) if drawn.checked is None else drawn.checked.copy()
    checked[box[:-2]] = True
    kept = _with(drawn.kept or PackedLabels(shape, drawn.dtype), box, labels)
    settled = _with(drawn.settled or PackedLabels(shape), box, drawn.strokes[box])
    return replace(drawn, kept=kept, checked=checked, settled=settled)


def use_tool(name: str, chosen: int, line: Line, drawn: Drawn, box: Box, labels: Labels) -> Drawn:
    """``chosen`` is the class that the user has picked."""
    if (is_checked := drawn.checked_in(box).all()) and name == "Keep":
        raise BadInput("This is checked, so all of its result is kept already.")
    if line.z and drawn.kept is not None:  # what is kept later has a higher number
        kept = drawn.kept[box].reshape(labels.shape)
        line = line._replace(after=int(labels.flat[kept.argmax()]) * bool(kept.any()))
    change = drawn.tools[name].use(labels, line, drawn.value_for(labels, box, chosen))
    if is_checked:
        return accept(drawn, box, labels)
    drawn = settle(change, drawn, box, labels)
    is_needed = drawn.kept.tiles or drawn.checked is not None or drawn.squares
    return drawn if is_needed else replace(drawn, kept=None, settled=None)


def add_square(square: Square, drawn: Drawn, box: Box, labels: Labels) -> Drawn:
    """Its result is kept at once, so that it does not change while the user looks at it."""
    area = drawn.completed(mask_of([square], box).reshape(labels.shape), labels)
    fields = held_out(drawn, square, box, area)
    return replace(settle(Change(area, np.zeros_like(area)), drawn, box, labels), **fields)


def settle(change: Change, drawn: Drawn, box: Box, labels: Labels) -> Drawn:
    """Keep the result in an area, and paint what is cleared as Background."""
    area, cleared = change
    all_kept = drawn.kept or PackedLabels(drawn.strokes.shape, drawn.dtype)
    all_settled = drawn.settled or PackedLabels(drawn.strokes.shape)
    kept, settled, strokes = (
        x[box].reshape(labels.shape) for x in (all_kept, all_settled, drawn.strokes)
    )
    drawn.keep(kept, labels, area | cleared)
    where = drawn.concerned(area, strokes)
    settled[where], settled[cleared], strokes[cleared] = strokes[where], 0, BACKGROUND
    return replace(
        drawn,
        strokes=_with(drawn.strokes, box, strokes),
        kept=_with(all_kept, box, kept),
        settled=_with(all_settled, box, settled),
    )


def _with(packed: PackedLabels, box: Box, values: Labels) -> PackedLabels:
    return packed.with_part(box, values.reshape(shape_of(box)))
