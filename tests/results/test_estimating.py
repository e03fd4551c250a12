"""The statistics of the random squares, and the four kinds of mistake."""

from collections import Counter
from dataclasses import replace
from itertools import combinations_with_replacement

import numpy as np
import pytest

from livetrain._accuracy import (
    choose_image,
    curve_of,
    draw_square,
    estimate,
    figures_of,
    pool_of,
    weight_of,
)
from livetrain._accuracy.grid import box_of, cell_of
from livetrain._drawing.drawn import Drawn
from livetrain._drawing.drawn_objects import DrawnObjects
from livetrain._drawing.packed import PackedLabels
from livetrain._io.stack import Stack
from livetrain._jobs import MeasureSettings
from livetrain._measuring.scores import mistakes_in, overlaps


def test_a_square_is_found_again_in_its_grid():
    for parts, depth in combinations_with_replacement(range(1, 30), 2):
        starts = [box_of([n], [depth], [parts])[0].start for n in range(parts)]
        assert [cell_of([at], [depth], [parts])[0] for at in starts] == list(range(parts))


def test_mistakes_are_of_four_kinds_and_add_up_to_the_error_of_the_count():
    true = np.array([1, 1, 0, 0, 0, 2, 2, 2, 0, 3, 3, 4, 4, 0, 5, 5])
    found = np.array([0, 0, 0, 9, 0, 6, 7, 8, 0, 3, 3, 3, 3, 0, 1, 1])
    assert mistakes_in(overlaps(found, true)) == Counter(missed=1, invented=1, split=2, merged=1)


def measured(truths, found, count, seed, ndim=2, kind=DrawnObjects, **settings):
    rng, blank, as_objects = np.random.default_rng(seed), kind(ndim=ndim), kind.as_objects
    squares, weights = [() for _ in truths], [weight_of(each, blank) for each in found]
    for number in range(1, count + 1):
        choice = choose_image(weights, squares, pool_of([""] * len(found), []), as_objects, rng)
        own = replace(blank, squares=squares[choice.number])
        new = draw_square(found[choice.number], own, None, choice, number, rng)
        squares[choice.number] += (replace(new, confirmed_with=1),)
    settings = MeasureSettings(as_objects=as_objects, slicewise=ndim == 2, **settings)
    figures = [
        figures_of(
            Stack("a", true, "ZYX"[-true.ndim :]),
            ours,
            true,
            replace(blank, kept=PackedLabels.of(true), squares=own),
            settings,
            "",
        )
        for true, ours, own in zip(truths, found, squares, strict=True)
    ]
    return estimate(figures, as_objects=as_objects)


def numbered(shape, side):
    numbers = np.indices(shape) // side
    return np.uint16(1 + np.ravel_multi_index(tuple(numbers), [n // side + 1 for n in shape]))


def test_the_estimate_is_unbiased_where_the_network_misses_all_of_a_place():
    truths = [numbered((64, 96), 6), numbered((48, 48), 6)]
    found = [truths[0] * (np.indices((64, 96))[1] < 78), (truths[1] + 1) // 2]
    true = sum(len(np.unique(each)) for each in truths)
    counts = [measured(truths, found, 8, seed).quantities[0].true for seed in range(100)]
    assert np.mean([each.estimate for each in counts]) == pytest.approx(true, rel=0.05)
    assert np.mean([each.low <= true <= each.high for each in counts]) >= 0.9


def test_a_large_mistake_in_one_class_widens_the_interval_of_a_small_one():
    found = np.ones((320, 320), np.uint8)
    found[::64, ::64] = 3
    truth = found.copy()
    truth[1:64, 1:64], truth[65:128, 65:128] = 2, 3  # the network has missed a cell of each
    results = (measured([truth], [found], 12, seed, kind=Drawn) for seed in range(30))
    seen_one = [x for x in results if x.agreement[1, 2] and not x.agreement[1, 3]]
    assert seen_one
    assert all(x.quantities[2].true.high > (truth == 3).mean() for x in seen_one)


@pytest.mark.parametrize("ndim", [2, 3])
def test_a_square_holds_about_a_dozen_objects_of_a_slice_or_a_volume(ndim):
    truth = numbered((32, 48, 48), 8)
    accuracy = measured([truth], [truth], 8, 0, ndim)
    _, found, (low, estimate, high) = accuracy.quantities[0]
    assert found == estimate == (144 if ndim == 3 else 32 * 36)
    assert low < found < high  # eight squares cannot show that all is right
    assert 6 <= accuracy.agreement["true"] / 8 <= 18


def test_objects_that_are_filtered_out_are_no_mistakes():
    found = (truth := numbered((96, 96), 8)).copy()
    found[::8, ::8] = 1000 + np.arange(144).reshape(12, 12)
    assert measured([truth], [found], 8, 0).agreement["split"] > 20
    assert measured([truth], [found], 8, 0, min_size=2).agreement["split"] == 0


def test_an_earlier_checkpoint_wins_only_if_it_is_clearly_better():
    def squares(*right):
        return [Counter(true=10, right=n) for n in right]

    level = {10: squares(2, 3, 2, 3), 20: squares(9, 7, 9, 8), 50: squares(7, 9, 8, 8)}
    assert curve_of(level, level)[1:] == (50, 20)
    fallen = level | {60: squares(5, 4, 5, 4)}
    assert (curve_of(fallen, fallen).best, curve_of(fallen, [50, 60]).best) == (20, 50)
