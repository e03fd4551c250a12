"""Redraw on one slice after another."""

import numpy as np
import pytest

from livetrain._drawing.drawn_objects import DrawnObjects
from livetrain._drawing.editing import Line
from livetrain._drawing.packed import PackedLabels
from livetrain._drawing.settling import use_tool
from livetrain._io.regions import whole

SHAPE = 48, 40, 60
Z, Y, X = np.indices(SHAPE)
TURN = np.linspace(0, 2 * np.pi, 40)


def ball(z, x):
    return (Z - z) ** 2 + (Y - 20) ** 2 + (X - x) ** 2 < 8**2


def outline(shape, z):
    radius, (y, x) = np.sqrt(shape[z].sum() / np.pi), np.argwhere(shape[z]).mean(0)
    points = np.c_[y + radius * np.sin(TURN), x + radius * np.cos(TURN)]
    return "Redraw", Line((z,), np.int_(points.round()))


def after(predicted, uses):
    drawn = DrawnObjects(ndim=3, strokes=PackedLabels(SHAPE))
    for tool, line in uses:
        drawn = use_tool(tool, 0, line, drawn, whole(SHAPE), drawn.result(np.uint32(predicted)))
    return drawn.result(np.uint32(predicted))


def assert_objects(labels, *shapes):
    assert len(np.unique(labels)) == len(shapes) + 1
    for shape in shapes:
        own = labels == np.bincount(labels[shape])[1:].argmax() + 1
        assert (own & shape).sum() > 0.85 * (own | shape).sum()


@pytest.mark.parametrize("slices", [range(16, 31), [*range(23, 31), *range(22, 15, -1)]])
def test_a_missed_cell_does_not_join_those_above_and_below_it(slices):
    above, missed, below = ball(8, 20), ball(23, 20), ball(38, 20)
    labels = after(above + 2 * below, [outline(missed, z) for z in slices])
    assert_objects(labels, above, missed, below)


def test_a_cell_is_outlined_out_of_a_clump():
    cell, other = ball(20, 20), ball(16, 33)
    assert_objects(after(cell | other, [outline(cell, z) for z in range(13, 28)]), cell, other)


def test_a_kept_object_gets_its_missing_slices():
    cell, other = ball(20, 20), ball(20, 45)
    keep = "Keep", Line((18,), np.array([(20, 20)]))
    labels = after(cell * (Z < 21) + 2 * other, [keep, *(outline(cell, z) for z in range(21, 28))])
    assert_objects(labels, cell, other)
