"""One learner for objects, whatever mix of strokes, whole objects and regions it gets."""

import shutil
from dataclasses import replace
from itertools import cycle
from pathlib import Path

import numpy as np
import pytest
import tifffile
import torch
from helpers import cells, run, trained
from scipy import ndimage
from shortcuts import short_epochs
from skimage import draw

from livetrain import BadInput
from livetrain._drawing.drawn_objects import under_strokes
from livetrain._drawing.object_labels import (
    AROUND,
    EMPTY,
    LOOSE_INSIDE,
    objects_in,
    packed,
    shapes_of,
    unpacked,
)
from livetrain._io.stack import Stack
from livetrain._measuring.scores import object_scores, overlaps
from livetrain.recipes import TaskSettings, find_recipe
from livetrain.segmentation import Example, load_model, make_task, predict
from livetrain.segmentation._inference.cores import seeded_by_cores
from livetrain.segmentation._networks.inputs import ExampleInput
from livetrain.segmentation._recipes import shapes
from livetrain.segmentation._recipes.losses import _with_thin_borders
from livetrain.segmentation._training.calibration import calibrate

RECIPE = find_recipe("instance", sparse=True)
OBJECTS = {"kind": "instance", "sparse": True}


def ap(predicted, truth):
    return object_scores(overlaps(predicted, truth))[0][0.5]


def strokes_on(truth):
    """Rows of Background and Inside, and no Border."""
    is_clear = ndimage.maximum_filter(truth, 5) == ndimage.minimum_filter(truth, 5)
    return np.uint8((1 + (truth > 0)) * is_clear * (np.arange(len(truth)) % 6 == 0)[:, None])


def example(image, strokes, objects, is_known=False):
    return Example.of(image, packed(strokes, shapes_of(objects, is_known, image.ndim)))


def targets_of(labels):
    each = Example.of(np.random.default_rng(0).random(labels.shape), labels)
    config = make_task([each], **OBJECTS).model.config
    return shapes.targets(ExampleInput(config, each), config)[0].astype(float)


def disc(shape=(40, 40), centre=(20, 20), radius=10):
    mask = np.zeros(shape, np.uint8)
    mask[draw.disk(centre, radius, shape=shape)] = 1
    return mask


def peanuts(seed):
    """Each object is two discs that meet in a neck. Return an image, objects, discs, strokes."""
    rng, truth = np.random.default_rng(seed), np.zeros((192, 192), int)
    discs, strokes = truth.copy(), truth.copy()
    for number, corner in enumerate(np.ndindex(4, 4), 1):
        angle = rng.uniform(0, np.pi)
        half = np.round(7 * np.array([np.sin(angle), np.cos(angle)])).astype(int)
        first, second = (48 * np.array(corner) + 24 + sign * half for sign in (1, -1))
        for part, centre in enumerate((first, second)):
            truth[draw.disk(tuple(centre), 9)] = number
            discs[draw.disk(tuple(centre), 9)] = 2 * number + part
        strokes[draw.line(*(first + half // 2), *(second - half // 2))] = 2
    strokes[::12][~ndimage.binary_dilation(truth, iterations=2)[::12]] = 1
    return (truth > 0) + rng.normal(0, 0.1, truth.shape), truth, discs, strokes


@pytest.mark.slow
def test_whole_objects_teach_what_strokes_without_borders_cannot():
    image, truth = cells(0, (160, 160))
    kept = truth * (truth % 2)
    model = trained([example(image, strokes_on(truth), kept)], 2, **OBJECTS)
    model.neck.zero_()
    image, truth = cells(9)
    assert ap(ndimage.label(truth > 0)[0], truth) < 0.6  # a perfect threshold
    assert ap(predict(model, image), truth) > 0.75


@pytest.mark.slow
@short_epochs(32)
def test_the_labels_decide_whether_a_neck_separates():
    image, *_, strokes = peanuts(0)
    test_image, truth, halves, _ = peanuts(1)
    along = trained([Example.of(image, strokes)], 4, **OBJECTS)
    assert along.neck == 0
    assert ap(predict(along, test_image), truth) > 0.8  # one of the 16 may still be cut

    # Strokes of an earlier release may cross a contact, so they say nothing of necks.
    loose = trained(
        [Example.of(image, np.where(strokes == 2, LOOSE_INSIDE, strokes))], 2, **OBJECTS
    )
    assert ap(predict(loose, test_image), halves) > 0.9


@pytest.mark.slow
def test_the_scale_follows_the_objects_that_arrive_in_mid_run(monkeypatch):
    monkeypatch.setattr(
        "livetrain.segmentation._recipes.objects.can_be_pretrained", lambda _: False
    )
    image, truth = (x.repeat(6, axis=0).repeat(6, axis=1) for x in cells(0, (64, 64)))
    strokes = strokes_on(truth)
    task = make_task([Example.of(image, strokes)], **OBJECTS)
    task.step(next(iter(task.data)))
    assert task.model.config.binning == 1
    RECIPE.set_examples(task, [example(image, strokes, truth, True)])
    for _ in range(2):
        for batch in task.data:
            task.step(batch)
    stored = RECIPE.load_model(task.model.state_dict())
    assert stored.config.binning > 1
    assert ap(predict(stored, image), truth) > 0.7

    alone = [Example.of(image, strokes)]
    RECIPE.set_examples(task, alone)  # as after Undo
    resumed = RECIPE.make_task(alone, TaskSettings(resumed=stored))
    for each in task, resumed:
        each.step(next(iter(each.data)))
        assert each.model.config.binning == 1


def test_a_volumes_network_keeps_its_layout_when_the_scale_changes():
    truth = np.zeros((24, 64, 200), np.uint8)
    z, y, x = np.indices(truth.shape)
    for number, middle in enumerate((35, 100, 165), 1):
        truth[(3 * z - 36) ** 2 + (y - 32) ** 2 + (x - middle) ** 2 < 26**2] = number
    image = truth.clip(0, 1) + np.random.default_rng(0).normal(0, 0.1, truth.shape)
    strokes = np.uint8((1 + (truth > 0)) * (z == 12) * (y == 32))
    task = make_task([Example.of(image, strokes, anisotropy=3)], **OBJECTS)
    labels = packed(strokes, shapes_of(truth, True, 3))
    RECIPE.set_examples(task, [Example.of(image, labels, anisotropy=3)])
    task.step(next(iter(task.data)))
    stored = RECIPE.load_model(task.model.state_dict())
    assert (stored.config.voxel[0], stored.learner.strides) == (1, task.model.learner.strides)


@pytest.mark.slow
def test_the_labels_decide_what_is_too_small():
    def field(*radii):
        centres = (48 * np.array(at) + 24 for at in np.ndindex(5, 5))
        truth = np.zeros((240, 240), int)
        for number, (centre, radius) in enumerate(zip(centres, cycle(radii)), 1):
            truth[draw.disk(tuple(centre), radius)] = number
        return (truth > 0) + np.random.default_rng(0).normal(0, 0.05, truth.shape), truth

    image, truth = field(*[16] * 10, 4)
    model = trained([Example.of(image, truth)], 2, kind="instance")
    assert predict(model, image).max() == 25
    calibrate(find_recipe("instance", sparse=False), model, [Example.of(*field(16))])
    assert predict(model, image).max() == 23


@short_epochs()
def test_what_is_too_small_does_not_depend_on_the_size_of_a_pixel():
    def at(zoom):
        image, truth = (np.kron(each, np.ones((zoom, zoom), int)) for each in cells())
        stack = Stack("a", image, "YX", {"Y": 0.6 / zoom, "X": 0.6 / zoom}, "µm")
        return replace(Example.of(image, truth), image=stack)

    model, limits = trained([at(1)], 1, kind="instance"), []
    for zoom in (1, 3):
        calibrate(find_recipe("instance", sparse=False), model, [at(zoom)])
        limits.append(float(model.smallest))
    assert limits[1] == pytest.approx(limits[0], rel=0.2)


def test_a_binary_mask_gets_as_many_patches_beside_strokes_as_numbered_objects():
    def turns(objects):
        task = make_task([example(image, strokes, objects, is_known=True)], **OBJECTS)
        return RECIPE.turns(task.data._given.prepared_groups, 100, np.random.default_rng(0))

    truth = ndimage.label(np.tile(disc(), (4, 4)))[0]
    image, strokes = (truth > 0) * 1.0, np.zeros_like(truth)
    strokes[0, :20] = 1
    assert turns(np.minimum(truth, 1)) == turns(truth)


def test_an_object_that_a_labelled_region_cuts_off_has_no_outline_there():
    is_known = np.broadcast_to(np.arange(40) <= 20, (40, 40))
    _, weight, depth, *inward = targets_of(packed(None, shapes_of(disc() * is_known, is_known, 2)))
    assert depth[20, 20] == 1
    assert not weight[:, 21:].any()
    assert not np.any(inward)


def test_a_single_object_has_its_outline_all_around():
    _, weight, depth, _, inward = targets_of(packed(None, shapes_of(disc(), False, 2)))
    assert depth[20, 29] < 0.3
    assert inward[20, 29] < -0.9
    assert 0 < weight[20, 30] < weight[20, 29]
    assert weight[20, 33] == 0


@pytest.mark.parametrize("has_neighbour", [False, True])
def test_an_outline_costs_as_much_outside_an_object_as_inside_unless_another_is_there(
    has_neighbour,
):
    targets = torch.from_numpy(targets_of(packed(None, shapes_of(disc(), False, 2)))).float()[None]
    maps = torch.zeros(1, 4, 40, 40)
    maps[0, :2, :, 32:] = float(has_neighbour)
    RECIPE.loss(maps.requires_grad_(), targets).backward()
    inward, outward = maps.grad[0, 0, 20, 29:31] / torch.tensor([-targets[0, 1, 20, 29], 1])
    assert outward / inward == pytest.approx(5 / 16 if has_neighbour else 1)


def test_an_outline_on_one_slice_says_nothing_of_the_next():
    objects = np.pad(disc()[None], [(4, 4), (0, 0), (0, 0)])
    _, weight, depth, *_ = targets_of(packed(None, shapes_of(objects, False, 3)))
    assert np.flatnonzero(weight.any(axis=(1, 2))).tolist() == [4]
    assert depth[4, 20, 29] < 0.3 < depth[4, 20, 20]


def test_a_square_out_of_a_dense_tissue_has_nothing_around_it():
    objects = np.pad(np.kron([[1, 2], [3, 4]], np.ones((8, 8), int)), 8)
    assert not np.isin(shapes_of(objects, objects > 0, 2), [AROUND, EMPTY]).any()


def test_the_middle_of_an_object_goes_on_through_a_narrow_part():
    objects = disc((40, 70)) | disc((40, 70), (20, 50))
    objects[18:23, 20:50] = 1
    assert targets_of(packed(None, shapes_of(objects, True, 2)))[2, 20, 20:50].min() > 0.45


def test_a_stroke_that_grazes_a_whole_object_makes_no_second_one():
    strokes = np.zeros((40, 60), np.uint8)
    strokes[19:22, 28:58] = 2
    objects = objects_in(unpacked(under_strokes(disc((40, 60)), strokes, False, 2))[1])
    assert len(np.unique(objects)) == 2


def test_a_thin_stroke_on_a_mask_survives_the_binning():
    truth = sum(n * disc((200, 400), (70, 130 * n - 60), 56) for n in (1, 2, 3))
    strokes = np.zeros(truth.shape, np.uint8)
    strokes[161, 40:200] = 2
    each = example(truth.clip(0, 1) + 1.0, strokes, truth, True)
    config = make_task([each], **OBJECTS).model.config
    planes, _ = shapes.targets(ExampleInput(config, each), config)
    assert (config.binning, np.count_nonzero(planes[0] == 2)) == (4, 40)


def test_a_few_objects_in_a_labelled_field_set_the_intensity_scale():
    truth = sum(n * disc((900, 900), (200 * n + 30, 170 * n), 9) for n in (1, 2, 3))
    image = 100 + 2000.0 * (truth > 0) + np.random.default_rng(0).normal(0, 3, truth.shape)
    model = make_task([example(image, None, truth, True)], **OBJECTS).model
    assert model.config.intensity.high[0] > 1500


@short_epochs(8)
def test_a_stroke_that_the_network_cannot_learn_is_reported():
    image, strokes = np.zeros((2, 64, 180))
    image[:, :32], strokes[32, 4:28], strokes[4:60:4, 64:], strokes[30, 150:170] = 1, 2, 1, 2
    task = make_task([Example.of(image + 1, strokes)], **OBJECTS)
    task.model.learner.bias.data[0] = -1000  # all is background, whatever it learns
    findings = run(task, 9).findings
    assert "giving label 1" in next(x.message for x in findings if x.code == "strokes-contradicted")


@pytest.mark.parametrize(("width", "left"), [(1, [9]), (2, [9, 10]), (3, [10, 11])])
def test_of_a_thick_border_only_the_half_in_the_valley_is_learnt(width, left):
    strokes = torch.zeros(1, 20, 20)
    strokes[..., 9 : 9 + width] = 3
    depth = (torch.arange(20.0) - 11).square().expand(1, 20, 20)
    assert _with_thin_borders(strokes, depth)[0, 10].nonzero().ravel().tolist() == left


@pytest.mark.parametrize(("score", "is_pushed_down"), [(0.5, True), (3.0, False)])
def test_unlabelled_pixels_lean_to_background_unless_they_are_clearly_objects(
    score, is_pushed_down
):
    image, truth = cells(0)
    model = make_task([Example.of(image, strokes_on(truth))], **OBJECTS).model
    maps = torch.full((1, 4, 8, 8), score, requires_grad=True)
    _, total = RECIPE.training_loss(model, maps, torch.zeros(1, 5, 8, 8), torch.zeros(1, 1, 8, 8))
    total.backward()
    assert (maps.grad[0, 0] > 0).unique().tolist() == [is_pushed_down]


def test_a_stroke_counts_where_it_contradicts_a_shape():
    strokes = np.zeros((40, 40), np.uint8)
    strokes[20], strokes[2] = 2, 1
    stroke, weight, *_ = targets_of(packed(strokes, shapes_of(disc(), True, 2)))
    assert (stroke[20, [2, 20]].tolist(), stroke[2, 2]) == ([2, 0], 0)
    assert (weight[20, 2], weight[2, 2]) == (0, 1)


@pytest.mark.parametrize(("gap", "count"), [(2, 2), (12, 1)])
def test_a_small_gap_in_a_valley_merges_no_objects(gap, count):
    image, truth = cells(0)
    model = make_task([Example.of(image, truth)], kind="instance").model
    maps = torch.ones(4, 24, 40)
    maps[1, :, 19:21] = 0.1
    maps[1, :gap, 19:21] = 0.58
    assert ndimage.label(seeded_by_cores(model, 16, maps).seeds)[1] == count


@pytest.mark.parametrize("values", [range(9), [0, 255], [0, 1, 2, 65535], [-1, 1, 2]])
def test_masks_are_not_taken_for_strokes(values):
    labels = np.resize(np.array(values), (18, 18))
    with pytest.raises(BadInput, match="full masks, not sparse strokes"):
        make_task([Example.of(np.eye(18), labels)], **OBJECTS)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["objects-from-masks", "objects-from-strokes"])
@short_epochs(32)
def test_a_model_of_an_earlier_design_is_fine_tuned_with_todays(name, tmp_path):
    folder = shutil.copytree(Path(__file__).parents[1] / "runs/format-1" / name, tmp_path / "run")
    earlier, image = load_model(folder), tifffile.imread(next((folder / "images").iterdir()))
    found = predict(earlier, image)
    labels = packed(None, shapes_of(found, True, found.ndim))
    model = trained([Example.of(image, labels)], 1, start_from=earlier, **OBJECTS)
    stored = RECIPE.load_model(model.state_dict())
    assert (stored.config.object_revision, earlier.config.object_revision) == (5, 1)
    assert np.mean((predict(stored, image) > 0) == (found > 0)) > 0.9
    assert np.array_equal(predict(earlier, image), found)
