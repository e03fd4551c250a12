"""Instance segmentation, in planes and volumes."""

import copy
from dataclasses import replace
from unittest.mock import patch

import imageio.v3 as iio
import numpy as np
import pytest
import torch
from helpers import cells, trained
from scipy import ndimage
from skimage import draw, segmentation

from livetrain._measuring.scores import class_ious, object_scores, overlaps, renumbered
from livetrain.segmentation import Example, make_task, predict
from livetrain.segmentation._inference import tiles
from livetrain.segmentation._inference.cores import seeded_by_cores
from livetrain.segmentation._inference.necks import parts_between_necks


def ap(predicted, truth):
    return object_scores(overlaps(predicted, truth))[0][0.5]


@pytest.fixture(scope="module")
def from_masks():
    return trained([Example.of(*cells(seed)) for seed in range(3)], 2, kind="instance")


def test_touching_cells_come_apart(from_masks):
    image, truth = cells(9)
    assert ap(ndimage.label(truth > 0)[0], truth) < 0.6  # a perfect threshold
    assert ap(predict(from_masks, image), truth) > 0.85


@pytest.mark.slow
def test_strokes_on_background_inside_and_borders_suffice():
    image, truth = cells(0, (160, 160))
    strokes = np.where(segmentation.find_boundaries(truth, mode="inner"), 3, 1 + (truth > 0))
    strokes[np.arange(160) % 6 > 0] = 0
    model = trained([Example.of(image, strokes)], 3, kind="instance", sparse=True)
    image, truth = cells(9)
    assert ap(predict(model, image), truth) > 0.75


def in_one_tile_and_in_many(model, image):
    whole = predict(model, image)
    with patch.dict(tiles.TILE, {2: (40, 56)}):
        return whole, predict(model, image)


@pytest.mark.slow
def test_an_object_that_looks_like_border_all_over_is_kept():
    image, truth = cells(0, (160, 160), gap=4)
    strokes = np.where(truth > 0, 3, 1)
    strokes[truth == 1] = 2
    model = trained([Example.of(image, strokes)], 2, kind="instance", sparse=True)
    for found in in_one_tile_and_in_many(model, image):
        assert ap(found, truth) > 0.8


@pytest.mark.slow
def test_an_object_must_be_nearly_as_sure_as_the_strokes():
    image, truth = cells(0, gap=4)
    model = trained([Example.of(image, 1 + (truth > 0))], 2, kind="instance", sparse=True)
    assert model.confidence > 0.8
    assert min(ap(found, truth) for found in in_one_tile_and_in_many(model, image)) > 0.9
    model.average.head.data[0] *= 0.01
    model.average.bias.data[0] *= 0.01
    assert not np.any(in_one_tile_and_in_many(model, image))
    model.confidence.fill_(0.5)
    assert ap(predict(model, image), truth) > 0.9


@pytest.mark.parametrize("voxel", [(1, 1), (3, 1, 1)])
def test_round_objects_are_cut_apart_at_a_neck_and_long_ones_are_not(voxel):
    def pieces(*centres):
        places = np.moveaxis(np.indices((12, 30, 120)[-len(voxel) :]), 0, -1) * voxel
        distances = (np.linalg.norm(places - (18, 15, x)[-len(voxel) :], axis=-1) for x in centres)
        mask = np.min(list(distances), axis=0) < 10
        assert ndimage.label(mask)[1] == 1
        return max((x.max() for _, x in parts_between_necks(1 * mask, voxel, 0.95)), default=1)

    assert (pieces(20), pieces(20, 24), pieces(20, 37), pieces(20, 37, 54)) == (1, 1, 2, 3)
    assert pieces(*range(12, 52), *range(69, 108)) == 1


def test_strokes_on_two_slices_of_a_real_volume_are_obeyed(real_data):
    image, truth = (
        iio.imread(next(real_data.glob(f"plant3d/train/{kind}/*"))) for kind in ("images", "masks")
    )
    strokes = np.zeros_like(truth)
    strokes[33:67:33, ::8] = 1 + (truth[33:67:33, ::8] > 0)
    strokes[ndimage.maximum_filter(truth, (1, 5, 5)) > ndimage.minimum_filter(truth, (1, 5, 5))] = 0
    found = predict(trained([Example.of(image, strokes)], 8, kind="instance", sparse=True), image)
    assert (found[strokes == 1] == 0).mean() > 0.85
    assert (found[strokes == 2] > 0).mean() > 0.75


@pytest.mark.slow
def test_objects_keep_one_number_across_tiles(from_masks, monkeypatch):
    image, _ = cells(5, (200, 170))
    whole = predict(from_masks, image)
    monkeypatch.setitem(tiles.TILE, 2, (40, 56))
    monkeypatch.setattr("livetrain._io.scratch.IN_MEMORY_PIXELS", 0)
    tiled = predict(from_masks, image)
    assert tiled.max() == whole.max() == len(np.unique(tiled)) - 1 > 30
    assert (renumbered(tiled, whole) == whole).mean() > 0.9995


@pytest.mark.slow
def test_large_objects_are_learnt_at_a_smaller_scale():
    def enlarged(seed):
        image, truth = (part.repeat(6, axis=0).repeat(6, axis=1)[:-3, :-1] for part in cells(seed))
        return image, truth

    model = trained([Example.of(*enlarged(seed)) for seed in range(3)], 2, kind="instance")
    image, truth = enlarged(9)
    assert model.config.binning > 1
    assert ap(predict(model, image), truth) > 0.75


@pytest.mark.slow
def test_fibres_stay_whole():
    truth = np.zeros((128, 128), np.uint8)
    for number, radius in enumerate(range(15, 120, 14), 1):
        truth[draw.circle_perimeter(0, 0, radius, "andres", truth.shape)] = number
    truth = segmentation.expand_labels(truth, 3)
    image = (truth > 0) + np.random.default_rng(0).normal(0, 0.2, truth.shape)
    model = trained([Example.of(image, truth)], 2, kind="instance")
    assert ap(predict(model, image), truth) > 0.85


@pytest.mark.slow
def test_objects_in_an_anisotropic_volume():
    def volume(seed):
        return (part[::3] for part in cells(seed, (48, 56, 56)))

    examples = [Example.of(*volume(seed), anisotropy=3) for seed in range(2)]
    model = trained(examples, 8, kind="instance")
    assert model.learner.strides[0] == (1, 2, 2)
    image, truth = volume(9)
    assert ap(predict(model, image), truth) > ap(ndimage.label(truth > 0)[0], truth) + 0.2


def test_real_nuclei_beat_a_threshold(real_data):
    folder = real_data / "nuclei/train"
    names = sorted(path.name for path in (folder / "images").iterdir())
    pairs = [[iio.imread(folder / kind / name) for kind in ("images", "masks")] for name in names]
    model = trained([Example.of(*pair) for pair in pairs[::2]], 3, kind="instance")
    assert np.mean([ap(predict(model, image), masks) for image, masks in pairs[1::2]]) > 0.73


def test_scores_by_hand():
    truth = np.array([[1, 1, 1, 1, 0, 7, 7, 0, 9, 9]])
    predicted = np.array([[5, 5, 5, 0, 0, 2, 2, 0, 0, 0]])
    aps, f1s = object_scores(overlaps(predicted, truth))
    assert (aps[0.75], aps[0.8], f1s[0.5]) == (2 / 3, 1 / 4, 4 / 5)
    assert object_scores(overlaps(truth * 0, truth * 0))[0][0.5] == 1
    assert class_ious(overlaps(predicted > 0, truth > 0)) == {0: 2 / 5, 1: 5 / 8}


@pytest.mark.parametrize(
    ("peak", "valley", "sparse", "revision", "count"),
    [
        (1.0, 0.5, False, 3, 2),
        (1.0, 0.5, True, 3, 1),  # few labels leave such valleys inside long objects
        (0.66, 0.4, False, 3, 1),
        (0.66, 0.4, True, 3, 1),
        (1.0, 0.5, False, 2, 1),  # a stored model predicts as it did
        (0.66, 0.4, True, 2, 2),
    ],
)
def test_a_valley_is_judged_beside_its_cores(from_masks, peak, valley, sparse, revision, count):
    model = copy.deepcopy(from_masks)
    model.config = replace(model.config, sparse=sparse, object_revision=revision)
    model.neck.zero_()
    maps = torch.full((4, 12, 40), 9.0)
    maps[1] = peak
    maps[1, :, 18:22] = valley
    assert ndimage.label(seeded_by_cores(model, 16, maps).seeds)[1] == count


def test_a_model_from_masks_keeps_its_valleys_when_strokes_correct_it(from_masks):
    image, truth = cells(0)
    strokes = [Example.of(image, np.uint8(1 + (truth > 0)))]
    maps = torch.full((4, 12, 40), 9.0)
    maps[1] = 1
    maps[1, :, 18:22] = 0.5
    model = from_masks
    for _ in range(2):
        model = make_task(strokes, kind="instance", sparse=True, start_from=model).model
        model.neck.zero_()
        assert ndimage.label(seeded_by_cores(model, 16, maps).seeds)[1] == 2


@pytest.mark.parametrize(("revision", "is_kept"), [(5, True), (4, False)])
def test_a_small_object_is_not_doubted_for_its_rim(from_masks, revision, is_kept):
    model = copy.deepcopy(from_masks)
    model.config = replace(model.config, object_revision=revision)
    model.confidence.fill_(1)
    maps = torch.full((4, 12, 12), -9.0)
    maps[:2, 2:9, 2:9] = torch.tensor([0.5, 0.1]).view(2, 1, 1)
    maps[:2, 3:8, 3:8] = torch.tensor([9.0, 0.8]).view(2, 1, 1)
    seeded = seeded_by_cores(model, 16, maps)
    assert (seeded.evidence[seeded.inside].sum() > 0) == is_kept
