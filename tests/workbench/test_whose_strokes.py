"""Strokes stay with their image, and Continue drops and overwrites none."""

import numpy as np
import pytest
import tifffile
from dock_actions import close_layer, open_image, open_painted, paint, pick, saved, start, stop
from helpers import blobs, strokes_of

import livetrain as lt
from livetrain._workbench import ImageLayer, LabelsLayer

DAB = np.eye(96, 80, dtype=np.uint8)


def train(bench, until, command=None):
    start(bench, until, command or bench.train)
    stop(bench, until)


def as_trained(bench):
    return tifffile.imread(bench.run.handle.folder / "as-trained/labels/pair0_at_0_0.tif")


def open_channels(bench, seed, name):
    image, truth = blobs(seed)
    bench.selection.add(*(layers := [ImageLayer(f"{name}{n}", image + n) for n in range(3)]))
    return layers, strokes_of(truth)


def images_of(bench):
    return [pair["images"] for pair in lt.load_run(bench.run.handle.folder).settings["dock"]]


@pytest.mark.parametrize("made_by", ["New", "the user"])
def test_masks_are_merged_into_a_new_layer_and_kept_as_trained(bench, until, made_by):
    bench.settings.sparse, truth = False, blobs()[1]
    open_image(bench)
    bench.selection.add(masks := LabelsLayer("masks", truth.copy()))
    train(bench, until)
    close_layer(bench, masks)
    if made_by == "New":
        bench.add_labels()
    else:
        bench.selection.add(other := LabelsLayer("other", np.zeros_like(DAB)))
        bench.selection.pick_labels(bench.selection.picks[0], other)
    paint(bench, DAB)
    train(bench, until, bench.continue_training)
    np.testing.assert_array_equal(saved(bench), np.where(DAB, 1, truth * (made_by == "New")))
    np.testing.assert_array_equal(as_trained(bench), truth)


@pytest.mark.parametrize("picks_it", [True, False])
def test_a_second_image_in_channel_layers_keeps_to_its_own_pixels(bench, until, picks_it):
    bench.settings.channels = "layers"
    _, first = open_channels(bench, 0, "A")
    bench.add_labels()
    paint(bench, first)
    train(bench, until)
    layers, second = open_channels(bench, 1, "B")
    if picks_it:
        pick(bench, layers[1])
    bench.add_labels()
    paint(bench, second)
    train(bench, until, bench.continue_training)
    assert images_of(bench) == [["A0", "A1", "A2"], ["B0", "B1", "B2"]]
    np.testing.assert_array_equal([saved(bench, 0), saved(bench, 1)], [first, second])


def test_one_more_layer_is_one_more_channel(bench):
    bench.settings.channels = "layers"
    layers, _ = open_channels(bench, 0, "A")
    bench.add_labels()
    bench.selection.add(more := ImageLayer("A3", blobs()[0]))
    assert bench.selection.pairs()[0].source.layers == [*layers, more]


@pytest.mark.parametrize("was_picked", [False, True])
def test_no_other_layer_takes_the_place_of_deleted_strokes(bench, until, was_picked):
    _, values = open_image(bench)
    labels, truth = LabelsLayer("strokes", values.copy()), LabelsLayer("truth", DAB * 7)
    bench.selection.add(labels, truth)
    (row,) = bench.selection.picks
    for each in (truth, labels) if was_picked else ():
        bench.selection.pick_labels(row, each)
    train(bench, until)
    close_layer(bench, labels)
    bench.selection.add(LabelsLayer("kept preview", blobs()[1] + 1))
    assert row.labels is None
    train(bench, until, bench.continue_training)
    np.testing.assert_array_equal([truth.data, saved(bench)], [DAB * 7, values])


def test_new_is_for_the_image_that_was_opened_on_top(bench, until):
    first, labels = open_painted(bench)
    train(bench, until)
    image, values = open_image(bench, 1, "B")
    bench.add_labels()
    assert paint(bench, values).image is bench.selection.picks[0].image is image
    train(bench, until, bench.continue_training)
    np.testing.assert_array_equal([saved(bench, 0), saved(bench, 1)], [labels.data, values])
    open_image(bench, 2, "C")
    pick(bench, first)
    bench.add_labels()
    assert bench.selection.picks[0].labels.image is first


def test_continue_with_other_channels_says_so_and_its_remedy_works(bench, until):
    image, truth = blobs()
    bench.selection.add(ImageLayer("CYX", np.stack([image, -image])))
    bench.add_labels()
    first = paint(bench, np.stack([strokes_of(truth)] * 2))
    train(bench, until)
    bench.settings.channels = "axis"
    bench.add_labels()
    bench.continue_training()
    assert "trained with other channels" in bench.problems[0]
    bench.settings.channels = None
    bench.add_labels()
    start(bench, until, bench.continue_training)
    np.testing.assert_array_equal(bench.selection.picks[0].labels.data, first.data)


@pytest.mark.parametrize("trains", [False, True])
def test_the_labels_of_a_removed_pair_stay_with_their_image(bench, until, trains):
    images = [open_image(bench, n, name) for n, name in enumerate("ABC")]
    bench.selection.add(*(LabelsLayer("s", values) for _, values in images[:2]))
    bench.selection.add_pick()
    second = bench.selection.picks[1].labels
    if trains:
        train(bench, until)
        assert second.image is images[1][0]
    bench.selection.remove_pick(1)
    pick(bench, images[2][0])
    assert (bench.selection.picks[0].labels, second.image) == (None, images[1][0])


def test_a_run_keeps_its_channels_and_leaves_the_setting_alone(bench, new_bench, until):
    image, truth = blobs()
    bench.selection.add(ImageLayer("A", np.stack([image, -image])))
    bench.selection.add(LabelsLayer("strokes", strokes_of(truth)))
    train(bench, until)
    bench.add_labels()
    assert bench.selection.picks[0].labels.data.shape == truth.shape
    bench.selection.set_layers([ImageLayer("T", np.zeros((4, 9, 9)))])
    bench.add_labels()
    assert bench.selection.picks[0].labels.data.shape == (4, 9, 9)

    other = new_bench()
    start(other, until, other.open_run, bench.run.handle.folder)
    stop(other, until)
    assert start(other, until, other.train).task.model.config.channels == 2
    assert (bench.settings.channels, other.settings.channels) == (None, None)


def test_pairs_with_equal_labels_get_a_layer_each_on_opening(bench, new_bench, until):
    _, labels = open_painted(bench)
    open_image(bench, 1, "B")
    bench.selection.add(LabelsLayer("copy", labels.data.copy()))
    bench.selection.add_pick()
    train(bench, until)
    other = new_bench()
    start(other, until, other.open_run, bench.run.handle.folder)
    assert [(x.name, x.image.name) for x in other.selection.labels] == [
        ("A strokes", "A"),
        ("copy", "B"),
    ]
