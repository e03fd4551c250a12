"""Objects are learnt from the weights that made-up images have given."""

import importlib
from dataclasses import replace

import numpy as np
import pytest
import torch
from helpers import ROOT, cells, trained
from safetensors.torch import load_file
from scipy import ndimage

from livetrain import BadInput
from livetrain._measuring.scores import object_scores, overlaps
from livetrain.recipes import find_recipe
from livetrain.segmentation import Example, make_task, predict
from livetrain.segmentation._networks.pretrained import pretrained
from livetrain.segmentation._recipes.base import recipe_of
from livetrain.segmentation._recipes.losses import teacher_loss

OBJECTS = {"kind": "instance", "sparse": True}


def ap(predicted, truth):
    return object_scores(overlaps(predicted, truth))[0][0.5]


def with_strokes(image, truth):
    """Rows of Background and Inside, and no Border."""
    is_clear = ndimage.maximum_filter(truth, 5) == ndimage.minimum_filter(truth, 5)
    is_row = (np.arange(truth.shape[-2]) % 6 == 0)[:, None]
    return [Example.of(image, np.uint8((1 + (truth > 0)) * is_clear * is_row))]


def noise(image):
    return np.random.default_rng(0).normal(image.mean(), image.std() / 4, image.shape)


STAINS = {
    "bright": (lambda x: x, [1]),
    "dark": (lambda x: x.max() - x, [-1]),
    "in the second channel": (lambda x: np.stack([noise(x), x]), [0, 1]),
    "bright and dark": (lambda x: np.stack([x, x.max() - x]), [0.5, -0.5]),
}


@pytest.mark.parametrize("name", STAINS)
def test_touching_objects_are_told_apart_before_the_first_step(name):
    (stain, mix), (image, truth) = STAINS[name], cells(0, (160, 160))
    model = make_task(with_strokes(stain(image), truth), **OBJECTS).model.eval()
    assert model.config.mix == pytest.approx(mix, abs=0.15)
    perfect_threshold = ndimage.label(truth > 0)[0]
    assert ap(predict(model, stain(image)), truth) > ap(perfect_threshold, truth) + 0.1


def test_uneven_light_does_not_turn_dark_objects_into_bright_ones():
    image, truth = cells(0, (256, 256))
    light = np.linspace(0, 12 * np.ptp(image), 256)
    strokes = np.zeros(truth.shape, np.uint8)
    strokes[:, :60] = truth[:, :60] == 0
    strokes[:, 150:220] = 2 * ndimage.binary_erosion(truth, iterations=3)[:, 150:220]
    image = image.max() - image + light
    assert image[strokes == 2].mean() > image[strokes == 1].mean()
    assert make_task([Example.of(image, strokes)], **OBJECTS).model.config.mix == (-1,)


def after_a_step(task, examples=None):
    if examples:
        find_recipe("instance", sparse=True).set_examples(task, examples)
    task.step(next(iter(task.data)))
    return task.model.config


def test_later_strokes_and_other_images_turn_the_mix_round():
    image, truth = cells(0)
    bright, dark = with_strokes(image, truth), with_strokes(image.max() - image, truth)
    task = make_task(bright, **OBJECTS)
    assert after_a_step(task).mix == (1,)
    assert make_task(dark, start_from=task.model, **OBJECTS).model.config.mix == (-1,)
    assert task.model.config.start_share > 0
    assert after_a_step(task, dark).mix == (-1,)
    assert task.model.config.start_share == 0


@pytest.mark.parametrize(
    ("steps", "is_fine_tuned", "share"), [(0, False, 0.25), (10**5, False, 0), (0, True, 0)]
)
def test_the_average_keeps_a_share_of_the_pretrained_weights(steps, is_fine_tuned, share):
    examples = with_strokes(*cells(0))
    task = make_task(examples, **OBJECTS)
    task = make_task(examples, start_from=task.model, **OBJECTS) if is_fine_tuned else task
    task.optimizers["0"].param_groups[0]["lr"], task.data.steps = 0, steps
    start, batch = task.model.average.bias.clone(), next(iter(task.data))
    task.model.learner.bias.data += 1
    for _ in range(16):
        task.step(batch)
    assert (task.model.average.bias - start).tolist() == pytest.approx([1 - share] * 4, abs=0.01)


def test_a_model_is_corrected_more_gently_than_it_learns_other_images():
    image, truth = cells(0)
    earlier = make_task([Example.of(image, truth)], kind="instance").model
    same, other = (
        make_task(with_strokes(x, truth), start_from=earlier, **OBJECTS).optimizers["0"]
        for x in (image, image.max() - image)
    )
    assert 2 * same.param_groups[0]["lr"] < other.param_groups[0]["lr"]


def test_the_teacher_is_shown_the_mix_of_the_moment():
    task = make_task(with_strokes(*cells(0)), **OBJECTS)
    model, (images, _, targets, *_) = task.model, next(iter(task.data))
    teacher, maps = recipe_of(model).teacher_for(model), torch.ones(len(images), 4, 64, 64)
    before = teacher(images, maps, targets)
    model.config = replace(model.config, mix=(-1.0,))
    assert teacher(-images, maps, targets) == before != teacher(images, maps, targets)


def test_strokes_alone_set_the_scale_also_in_mid_run():
    image, truth = cells(0)
    enlarged = ndimage.zoom(image, 3, order=1), ndimage.zoom(truth, 3, order=0)
    small, large = with_strokes(image, truth), with_strokes(*enlarged)
    task = make_task(large, **OBJECTS)
    assert 4 <= 3 * 8 / task.model.config.binning <= 8  # the radius that the network sees
    assert ap(predict(task.model.eval(), enlarged[0]), enlarged[1]) > 0.7
    # What another model has learnt at its scale is not given up for a guess.
    assert make_task(small, start_from=task.model, **OBJECTS).model.config.binning > 1
    task.model.train()
    assert after_a_step(task, small).binning == 1
    assert after_a_step(task, large).binning > 1


def test_a_volumes_model_is_not_fine_tuned_on_planes():
    volume = make_task(with_strokes(*cells(0, (24, 48, 48))), **OBJECTS).model
    with pytest.raises(BadInput, match="The model is 3D"):
        make_task(with_strokes(*cells(0)), start_from=volume, **OBJECTS)


def test_strokes_without_borders_do_not_merge_what_it_has_told_apart():
    image, truth = cells(0, (160, 160))
    task = make_task(with_strokes(image, truth), **OBJECTS)
    for batch in [*task.data, *task.data]:
        task.step(batch)
    image, truth = cells(9)
    assert ap(predict(task.model.eval(), image), truth) > 0.75


def test_the_teacher_says_nothing_of_a_labelled_pixel():
    task = make_task(with_strokes(*cells(0)), **OBJECTS)
    batch = next(iter(task.data))
    maps = torch.randn(len(batch.images), 4, *batch.images.shape[2:], requires_grad=True)
    teacher = pretrained(task.model.config).eval()
    teacher_loss(teacher, [1], batch.images, maps, batch.targets).backward()
    assert torch.equal(maps.grad[:, 1] != 0, batch.targets[:, 0] == 0)
    assert not maps.grad[:, 0].any()  # what is an object is for the labels alone to say


@pytest.mark.parametrize("apart", [1, 2, 3, 6])
def test_it_finds_balls_however_far_apart_the_slices_are(apart):
    z, y, x = np.ogrid[:48:apart, :48, :96]
    truth = sum(n * ((z - 24) ** 2 + (y - 24) ** 2 + (x - 24 * n) ** 2 < 81) for n in (1, 2, 3))
    image = (truth > 0) + np.random.default_rng(0).normal(0, 0.1, truth.shape)
    model = make_task([Example.of(image, truth)], kind="instance").model.eval()
    assert (model.learner.stride[0] == 1) == (apart > 1)
    assert ap(predict(model, image), truth) >= 0.75  # before any step


def test_other_networks_start_from_nothing():
    examples = with_strokes(*cells(0))
    assert make_task(examples, size="medium", **OBJECTS).model.config.mix == ()
    assert make_task(examples, sparse=True).model.config.mix == ()


@pytest.mark.parametrize("mix", [(1.0, 1.0), (float("nan"),)])
def test_a_stored_mix_must_fit(mix):
    config = make_task(with_strokes(*cells(0)), **OBJECTS).model.config
    assert config.is_sensible
    assert not replace(config, mix=mix).is_sensible


@pytest.mark.slow
@pytest.mark.parametrize("ndim", [2, 3])
def test_the_script_makes_weights_like_those_in_the_package(ndim, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "scripts/pretraining")
    script = importlib.import_module("pretrain")
    monkeypatch.setitem(script.SCENES, ndim, 3)
    monkeypatch.setitem(script.STEPS, ndim, 2)
    script.main(ndim, tmp_path / "new")
    kept = ROOT / f"src/livetrain/segmentation/_networks/weights/{ndim}d.safetensors"
    new, old = ({k: x.shape for k, x in load_file(f).items()} for f in (tmp_path / "new", kept))
    assert new == old


def discs(radius, count, painted=None):
    """Return rows of discs, their masks, and an example with a stroke in the ``painted`` ones."""
    pitch = max(3 * radius, 12)
    y, x = np.indices((count * pitch,) * 2)
    dy, dx = y % pitch - pitch // 2, x % pitch - pitch // 2
    truth = (1 + y // pitch * count + x // pitch) * (np.hypot(dy, dx) < radius)
    image = np.random.default_rng(0).normal(ndimage.gaussian_filter(1.0 * (truth > 0), 0.7), 0.08)
    is_inside = (dy == 0) & (abs(dx) < radius / 2) & np.isin(truth, painted or truth)
    return image, truth, [Example.of(image, np.uint8(2 * is_inside + (y % pitch == 0)))]


def test_strokes_that_lie_far_apart_set_the_scale_too():
    near, far, few = (discs(24, 8, painted)[2] for painted in ([1, 2, 3], [1, 8, 64], [1, 64]))
    assert (binning := make_task(near, **OBJECTS).model.config.binning) > 3
    assert (task := make_task(far, **OBJECTS)).model.config.binning == binning
    assert after_a_step(task, few).binning == binning


def test_small_objects_among_large_ones_keep_the_scale_fine():
    large, small = (Example.of(*discs(radius, count)[:2]) for radius, count in ((20, 5), (5, 4)))
    task = make_task([large], kind="instance", sparse=False)
    assert task.model.config.binning == 2
    assert after_a_step(task, [large, small]).binning == 1
    assert make_task([large, small], kind="instance", sparse=False).model.config.binning == 1


def test_specks_leave_large_objects_at_a_scale_that_suits_them():
    examples = [Example.of(*discs(radius, 2)[:2]) for radius in (54, 54, 7)]
    assert make_task(examples, kind="instance", sparse=False).model.config.binning == 3


def test_objects_are_also_learnt_at_half_their_size():
    batches = make_task(discs(8, 8)[2], **OBJECTS).data
    patches = [patch[0] > 0 for batch in batches for patch in batch.plain.numpy()]
    radii = np.array([ndimage.distance_transform_edt(np.pad(x, 1)).max() for x in patches])
    assert 0.1 < np.mean(radii < 5.5) < 0.3


@pytest.mark.parametrize(("radius", "binning"), [(5, 1), (8, 1), (28, 3)])
def test_strokes_set_the_scale_of_a_thin_stack(radius, binning):
    image, _, (plane,) = discs(radius, 3)
    strokes = np.pad(plane.labels[plane.box][None], [(1, 1), (0, 0), (0, 0)])
    task = make_task([Example.of(np.stack([image] * 3), strokes)], **OBJECTS)
    assert task.model.config.binning == binning


def test_a_model_of_large_objects_is_fine_tuned_for_small_ones():
    earlier = make_task(discs(40, 2)[2], **OBJECTS).model
    image, truth, small = discs(4, 6)
    model = make_task(small, start_from=earlier, **OBJECTS).model
    assert earlier.config.binning > 5
    assert ap(predict(model.eval(), image), truth) > 0.9


def test_strokes_change_nothing_of_a_model_from_masks_before_the_first_step():
    image, truth = (ndimage.zoom(x, 1.5, order=n) for x, n in zip(cells(0), (1, 0), strict=True))
    earlier = make_task([Example.of(image, truth)], kind="instance").model.eval()
    strokes = with_strokes(image, truth)
    model = make_task(strokes, start_from=earlier, **OBJECTS).model.eval()
    assert make_task(strokes, **OBJECTS).model.config.binning > earlier.config.binning
    assert np.array_equal(predict(model, image), predict(earlier, image))


@pytest.mark.slow
def test_strokes_on_tiny_objects_lower_the_smallest_size():
    image, truth, examples = discs(2, 6)
    assert np.sum(truth == 1) < 16
    assert predict(trained(examples, 4, **OBJECTS), image).max() == truth.max()
