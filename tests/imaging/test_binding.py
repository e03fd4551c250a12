"""Strokes and accepted objects stand in a result."""

import numpy as np
import pytest
from scipy import ndimage
from skimage import draw, io, measure, segmentation

from livetrain._drawing import large
from livetrain._drawing.binding import bound
from livetrain._drawing.drawn import Drawn
from livetrain._drawing.drawn_objects import DrawnObjects
from livetrain._drawing.editing import FOR_OBJECTS, Line
from livetrain._drawing.object_labels import (
    AROUND,
    BACKGROUND,
    BORDER,
    EMPTY,
    INSIDE,
    LOOSE_INSIDE,
    objects_in,
    unpacked,
)
from livetrain._io.regions import whole

Y, X = np.indices((40, 100))
LEFT, RIGHT, FAR = ((Y - 20) ** 2 + (X - x) ** 2 < 12**2 for x in (20, 40, 80))
APART = np.uint32(np.where(LEFT | RIGHT, 1 + (X >= 30), 3 * FAR))
MERGED = np.where(APART == 2, 1, APART)
ACROSS, BETWEEN = np.s_[19:22, 18:43], np.s_[8:33, 28:32]


def painted(*strokes):
    labels = np.zeros(Y.shape, np.uint8)
    for value, box in strokes:
        labels[box] = value
    return labels


def count(labels):
    return len(np.setdiff1d(labels, 0))


def same_objects(first, second):
    pairs = np.unique(np.stack([first.ravel(), second.ravel()]), axis=1)
    return pairs.shape[1] == len(np.unique(first)) == len(np.unique(second))


@pytest.mark.parametrize(
    ("before", "strokes", "total", "are_joined"),
    [
        pytest.param(APART, [(INSIDE, ACROSS)], 2, True, id="inside joins"),
        pytest.param(APART, [(INSIDE, np.s_[19:22, 15:32])], 3, False, id="a graze does not"),
        pytest.param(APART, [(LOOSE_INSIDE, ACROSS)], 3, False, id="nor does a loose stroke"),
        pytest.param(APART, [(INSIDE, np.s_[1:4, 50:60])], 4, False, id="inside makes an object"),
        pytest.param(APART, [(INSIDE, ACROSS), (BORDER, BETWEEN)], 3, False, id="border over it"),
        pytest.param(MERGED, [(BORDER, BETWEEN)], 3, False, id="a border separates"),
        pytest.param(MERGED, [(BORDER, np.s_[16:25, 29:32])], 3, False, id="a short one too"),
        pytest.param(MERGED, [(BORDER, np.s_[10:12, 10:30])], 2, True, id="not at the outer edge"),
        pytest.param(MERGED, [(BACKGROUND, BETWEEN)], 3, False, id="background cuts"),
        pytest.param(
            APART,
            [(INSIDE, ACROSS), (LOOSE_INSIDE, np.s_[12:28, 28:33])],
            2,
            True,
            id="a new stroke crosses a loose one",
        ),
        pytest.param(
            APART,
            [(LOOSE_INSIDE, ACROSS), (INSIDE, np.s_[12:19, 19:22]), (INSIDE, np.s_[12:19, 39:42])],
            3,
            False,
            id="new strokes only touch a loose one",
        ),
    ],
)
def test_strokes_decide_which_objects_there_are(before, strokes, total, are_joined):
    after = bound(before, strokes := painted(*strokes), 2)
    assert (count(after), after[20, 20] == after[20, 40]) == (total, are_joined)
    assert not after[strokes == BACKGROUND].any()
    assert after[(strokes == INSIDE) | (strokes == LOOSE_INSIDE)].all()
    np.testing.assert_array_equal(after == 3, FAR)


def test_background_over_most_of_an_object_leaves_no_rim():
    strokes = np.uint8(ndimage.binary_erosion(FAR, iterations=3))
    np.testing.assert_array_equal(bound(APART, strokes, 2), APART * ~FAR)


def test_an_object_in_two_pieces_stays_one_when_it_is_touched():
    strokes = painted((BACKGROUND, np.s_[8:11, 70:90]))
    assert count(bound(np.uint32(APART > 0), strokes, 2)) == 1


def test_a_stroke_on_one_slice_binds_a_volume_but_only_its_frame_of_a_film():
    strokes = np.zeros((7, *Y.shape), np.uint8)
    strokes[3][BETWEEN] = BORDER
    for ndim, slices in [(3, range(7)), (2, [3])]:
        after = bound(np.stack([MERGED] * 7), strokes, ndim)
        assert np.flatnonzero(after[:, 20, 20] != after[:, 20, 40]).tolist() == list(slices)
    strokes[:] = 0
    strokes[0][ACROSS] = INSIDE
    assert count(bound(np.stack([APART] * 7), strokes, 3)) == 2


@pytest.mark.parametrize("cells", [3, 4])
def test_borders_that_meet_in_a_clump_separate_all_its_cells(cells):
    y, x = np.indices((70, 70)) - 35
    clump, lines = np.hypot(y, x) < 5, np.zeros((70, 70), bool)
    for angle in 2 * np.pi * np.arange(cells) / cells:
        clump |= np.hypot(y - 13 * np.sin(angle), x - 13 * np.cos(angle)) < 14
        end = 35 + 11 * np.array([np.sin(angle := angle + np.pi / cells), np.cos(angle)])
        lines[draw.line(35, 35, *end.astype(int))] = True
    strokes = BORDER * (ndimage.distance_transform_edt(~lines) < 2.5)
    assert ndimage.label(clump & (strokes == 0))[1] == 1
    assert count(bound(clump, strokes, 2)) == cells


def test_a_border_on_many_slices_cuts_as_it_does_on_one():
    strokes = np.zeros((12, *Y.shape), np.uint8)
    strokes[2:10, *BETWEEN] = BORDER
    after = bound(np.stack([MERGED] * 12), strokes, 3)
    assert count(after[:, 20, 20]) == 1
    assert count(after[:, 20, [20, 40]]) == 2


@pytest.mark.parametrize("value", [BORDER, BACKGROUND])
def test_keeping_an_object_leaves_a_small_one_that_a_stroke_has_cut_off(value):
    clump = np.uint32((np.hypot(Y - 20, X - 25) < 15) | (np.hypot(Y - 20, X - 45) < 7))
    strokes = painted((value, np.s_[10:31, 38:41]))
    before = DrawnObjects(strokes=strokes).result(clump)
    kept = np.uint32(before == before[20, 25])
    assert count(before) == 2
    assert same_objects(DrawnObjects(strokes=strokes, kept=kept).result(clump), before)


def test_a_split_makes_no_objects_of_crumbs():
    ragged = np.uint32(LEFT)
    ragged[7, 18:23] = ragged[8, 18] = 1
    FOR_OBJECTS["Split"].use(ragged, Line((), np.array([(0, 20), (39, 20)])), 2)
    assert (count(ragged), np.count_nonzero(ragged)) == (2, LEFT.sum() + 6)


@pytest.mark.parametrize(
    "name", ["nuclei/test/mouse_strokes", "rods/train/scribbles", "worms/train/scribbles"]
)
def test_inexact_strokes_spoil_no_result_that_is_right(real_data, name):
    for file in sorted((real_data / name).iterdir())[:3]:
        strokes = io.imread(file)
        mask = io.imread(next(file.parents[1].glob(f"masks/{file.stem}.*")))
        for result in (mask, segmentation.expand_labels(mask, 1)):
            after = bound(result, strokes, 2)
            assert abs(count(after) - count(mask)) <= count(mask) // 100
            assert not after[strokes == BACKGROUND].any()
            inside = measure.label(strokes == INSIDE)
            assert (
                np.unique([inside[inside > 0], after[inside > 0]], axis=1).shape[1] == inside.max()
            )


def test_keeping_half_of_a_clump_leaves_the_other_half_but_no_rim():
    for kept, total in [(LEFT, 3), (ndimage.binary_erosion(FAR, iterations=2), 2)]:
        after = DrawnObjects(kept=np.uint32(kept)).result(MERGED)
        assert count(after) == total
        np.testing.assert_array_equal(after == after[kept][0], kept)


@pytest.mark.parametrize("role", ["kept", "checked"])
def test_the_later_of_a_stroke_and_a_correction_wins(role):
    strokes = painted((INSIDE, ACROSS))
    for settled, total in [(strokes, 3), (None, 2)]:
        work = DrawnObjects(
            strokes=strokes,
            settled=settled,
            kept=APART,
            checked=np.array(role == "checked"),
        )
        assert count(work.result(MERGED)) == total
        left, shapes = unpacked(work.training_labels())
        assert count(objects_in(shapes)) == total
        assert (INSIDE in left) == (settled is None)
        assert (EMPTY in shapes, AROUND in shapes) == (role == "checked", role == "kept")


@pytest.mark.parametrize("as_objects", [True, False])
@pytest.mark.parametrize("lead", [(), (2,)])
def test_a_large_image_gets_the_same_result_tile_by_tile(monkeypatch, as_objects, lead):
    def tiled(labels):
        return np.tile(labels, (*lead, 3, 2))

    predicted = measure.label(tiled(APART).reshape(-1, 200)).reshape(*lead, 120, 200)
    predicted[..., 40:80, :][tiled(LEFT | RIGHT)[..., :40, :] & (np.arange(200) < 100)] = 99
    strokes, accepted = np.zeros((2, *predicted.shape), np.uint8)
    strokes[..., *ACROSS], strokes[..., 48:73, 28:32], strokes[..., 79:81, 5:190] = 2, 3, 2
    accepted[..., 95:105, 122:136] = 1
    accepted[..., 2:6, 56:62] = accepted[..., 2:6, 66:72] = 2  # merged, with a tile's face between
    work = (DrawnObjects if as_objects else Drawn)(strokes=strokes, kept=accepted)
    expected, reads = work.result(predicted), []

    class Lazy:
        shape = predicted.shape

        def __getitem__(self, box):
            reads.append(predicted[box].size)
            return predicted[box]

    monkeypatch.setattr(large, "_AT_ONCE", 1000)
    monkeypatch.setattr(large, "_TILE", {2: (32, 32)})
    monkeypatch.setattr(large, "_MARGIN", {2: (40, 40)})
    with large.large_result(work, Lazy(), lambda: None) as result:
        labels = result[whole(predicted.shape)]
    assert max(reads) <= 112**2
    for frame in np.ndindex(lead):
        assert (same_objects if as_objects else np.array_equal)(labels[frame], expected[frame])
