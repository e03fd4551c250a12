"""Denoising from Python."""

import numpy as np
import onnxruntime
import pytest
import torch
from helpers import assert_same, codes, error_of, noisy_and_clean, run, state_of
from scipy import ndimage
from torch import nn

import livetrain as lt
from livetrain._datasets.examples import unlabelled_examples
from livetrain._io.opening import open_images
from livetrain._io.stack import Stack
from livetrain._io.writing import write_tiff
from livetrain.denoising import Denoising, _denoiser, _sampling, make_task, predict
from livetrain.denoising._targets import with_blind_spots
from livetrain.recipes import TaskSettings


def trained(*images, epochs=1, **keywords):
    worker = run(make_task(*images, **keywords), epochs)
    assert codes(worker) == []
    return worker.task.model.eval()


@pytest.fixture(scope="module")
def model():
    return trained([noisy_and_clean()[0]], epochs=2)


def test_it_learns_from_noise_alone_and_keeps_the_scale(model):
    noisy, clean = noisy_and_clean(1, (101, 77))
    found = predict(model, noisy)
    assert error_of(found, clean) < 15  # of 50; the local mean that it starts as leaves 17
    assert abs(found.mean() - noisy.mean()) < 2
    assert error_of((predict(model, noisy / 1000 - 7) + 7) * 1000, clean) < 15


def test_a_bright_speck_changes_nothing_far_from_it(model):
    noisy, _ = noisy_and_clean(1, (101, 77))
    with_speck = noisy.copy()
    with_speck[:6, :6] = 30 * noisy.max()
    np.testing.assert_array_equal(predict(model, with_speck)[30:], predict(model, noisy)[30:])


def test_zeros_from_a_correction_of_drift_stay_zeros_and_make_no_line(model):
    noisy, _ = noisy_and_clean(1, (64, 64))
    shifted = noisy * (np.arange(64) > 1)
    found, plain = predict(model, shifted), predict(model, noisy)
    assert not found[:, :2].any()
    assert np.abs((found - plain)[:, 2:].mean(axis=0)).max() < 10  # the noise is 50


def test_zeros_among_few_photons_count():
    photons = np.random.default_rng(0).poisson(0.1, (64, 64))
    assert predict(trained([photons]), photons).mean() == pytest.approx(0.1, rel=0.2)


def test_spots_that_are_brighter_than_those_of_training_keep_their_light():
    def field(height):
        spots = np.zeros((96, 96))
        spots[12::24, 12::24] = height * 2 * np.pi * 1.3**2
        return 100 + rng.poisson(10 + ndimage.gaussian_filter(spots, 1.3))

    def light(image):
        return (image.reshape(4, 24, 4, 24)[:, 8:17, :, 8:17] - 110).sum()

    rng = np.random.default_rng(0)
    model = trained([field(60) for _ in range(8)], epochs=5)
    for bright in field(120), field(180):
        assert light(predict(model, bright)) == pytest.approx(light(bright), rel=0.3)


def test_one_channel_of_a_file_with_no_names_is_denoised_as_it_is_beside_the_others():
    noisy, _ = noisy_and_clean(1, (40, 40))
    model, image = trained([both := np.stack([noisy, 5 * noisy])]), Stack.of(both, 2)
    second = _denoiser.denoised_box(model, image.with_channels((1,)), np.s_[0:40, 0:40])
    np.testing.assert_allclose(second[0], predict(model, both)[1], rtol=1e-5)


@pytest.mark.parametrize(("axes", "shape"), [("YXC", (9, 8, 3)), ("ZTYX", (3, 2, 9, 8))])
def test_a_result_is_written_for_one_colour_and_for_slices_before_frames(tmp_path, axes, shape):
    image = Stack("a", np.random.default_rng(0).random(shape, np.float32), axes)
    image = image.with_channels((1,)) if "C" in axes else image
    write_tiff(tmp_path / "a.tif", [(image, image.read())])
    np.testing.assert_array_equal(open_images(tmp_path / "a.tif")[0].read(), image.read())


def test_a_channel_with_no_data_leaves_the_others_whole(model):
    noisy, _ = noisy_and_clean(1, (40, 40))
    for rows in (10, 40):
        both = np.stack([noisy, noisy])
        both[1, :rows] = np.nan
        found = predict(model, both)
        np.testing.assert_array_equal(found[0], predict(model, noisy))
        np.testing.assert_array_equal(np.isnan(found), np.isnan(both))
    assert next(iter(make_task([both]).data)).weights.any()


def test_it_takes_any_size_and_any_channels(model):
    noisy, _ = noisy_and_clean(1, (33, 21))
    both = predict(model, np.stack([noisy, noisy.T.reshape(noisy.shape)]))
    np.testing.assert_array_equal(both[0], predict(model, noisy))
    assert predict(model, noisy[:1, :3]).shape == (1, 3)
    np.testing.assert_allclose(predict(model, np.full((9, 9), 7000)), 7000, atol=25)


def test_a_hidden_pixel_leaves_no_trace_in_the_input():
    noisy, _ = noisy_and_clean()
    blinded, spots = with_blind_spots(noisy, np.random.default_rng(0))
    other, _ = with_blind_spots(np.float32(noisy + 1000 * spots), np.random.default_rng(0))
    np.testing.assert_array_equal(blinded, other)


@pytest.mark.parametrize("noise", [0.5, 3])
def test_a_few_spots_in_the_dark_keep_their_height_in_a_pair(noise):
    rng, spots = np.random.default_rng(0), np.zeros((512, 512))
    spots[50::100, 50::300] = 2700
    truth = ndimage.gaussian_filter(spots, 1.2)
    noisy, clean = (truth + rng.normal(100, each, truth.shape) for each in (20, noise))
    pair = make_task([noisy], [5 * clean]).data._choices[0]
    heights = [each[0][spots > 0].mean() - np.median(each) for each in (pair.clean, pair.noisy)]
    assert heights[0] == pytest.approx(heights[1], rel=0.12)


def test_specks_in_the_clean_image_alone_leave_its_contrast_as_it_is():
    def target(clean):
        return make_task([noisy], [clean]).data._choices[0].clean[0, 100:]

    noisy, clean = noisy_and_clean(0, (512, 512))
    spoilt = clean.copy()
    spoilt[10:90:16, 10:90:16] = spoilt[50, 200:206] = 100 * clean.max()
    assert target(spoilt).std() == pytest.approx(target(clean).std(), rel=0.02)


@pytest.mark.slow
def test_pairs_teach_it_to_remove_stripes_even_if_the_clean_images_are_brighter():
    def striped(seed):
        _, clean = noisy_and_clean(seed)
        return clean + np.random.default_rng(seed).normal(0, 50, (96, 1)), clean

    noisy, clean = zip(*map(striped, range(4)), strict=True)
    model = trained(noisy[1:], [20 * each + 100 for each in clean[1:]], epochs=2)
    assert error_of(predict(model, noisy[0]), clean[0]) < 0.6 * error_of(noisy[0], clean[0])


def test_it_learns_in_a_volume():
    noisy, clean = noisy_and_clean(0, (9, 40, 37))
    assert error_of(predict(trained([noisy], ndim=3, epochs=2), noisy), clean) < 15


@pytest.mark.parametrize("shape", [(150, 171), (23, 70, 61)])
def test_tiles_leave_no_seam(shape, monkeypatch):
    noisy, _ = noisy_and_clean(2, shape)
    model = make_task([noisy], ndim=len(shape)).model.eval()
    whole = predict(model, noisy)
    monkeypatch.setitem(_denoiser.TILE, len(shape), (7, 33, 45)[-len(shape) :])
    np.testing.assert_allclose(predict(model, noisy), whole, atol=1e-2)


def test_pixels_with_no_data_stay_so_and_a_very_bright_spot_keeps_its_height():
    noisy, clean = noisy_and_clean()
    noisy[:20, :20], noisy[50:53, 50:53] = np.nan, 1e5
    found = predict(trained([noisy]), noisy)
    np.testing.assert_array_equal(np.isnan(found), np.isnan(noisy))
    assert found[51, 51] > 0.95e5
    assert error_of(found[70:], clean[70:]) < 25


def test_a_run_that_is_resumed_ends_with_the_same_bits(tmp_path, monkeypatch):
    monkeypatch.setitem(_sampling.PLANS, 2, _sampling.PLANS[2]._replace(steps=3))
    monkeypatch.setattr(_sampling, "MEMORY_BUDGET", 1)  # so the images take turns
    images, before = [noisy_and_clean(n, (20 + n, 30))[0] for n in range(5)], torch.get_rng_state()
    straight = run(make_task(images), 3)
    assert_same(torch.get_rng_state(), before)
    run(make_task(images), 1, run_dir=tmp_path)
    resumed = run(make_task(images), 3, run_dir=tmp_path, resume=True)
    assert_same(state_of(resumed.task.model), state_of(straight.task.model))


@pytest.mark.slow
def test_it_takes_a_network_of_your_own():
    def build(channels, outputs, ndim):
        return nn.Sequential(nn.LazyConv2d(8, 6, 2, 2), nn.ConvTranspose2d(8, outputs, 2, 2))

    noisy, clean = noisy_and_clean(0, (61, 47))
    assert error_of(predict(trained([noisy], network=build, epochs=4), noisy), clean) < 30


@pytest.mark.slow
def test_an_export_takes_and_gives_raw_pixels(model, tmp_path):
    for kind in ("onnx", "bioimageio"):
        Denoising(False).export(model, kind, tmp_path / kind, "noise")
    noisy, _ = noisy_and_clean(1, (101, 77))
    noisy[:, :2] = 0
    (found,) = onnxruntime.InferenceSession(tmp_path / "onnx").run(
        None, {"image": noisy[None, None]}
    )
    np.testing.assert_allclose(found[0, 0], predict(model, noisy), atol=0.1)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"images": []}, "at least one noisy image"),
        ({"clean": []}, "1 images and 0 clean"),
        ({"clean": [np.ones((8, 9))]}, "1 x 8 x 8, but clean image 0 is 1 x 8 x 9"),
        ({"network": "dinov2"}, "for segmentation"),
        ({"size": "huge"}, "size 'huge'"),
        ({"start_from": nn.Linear(1, 1)}, "not a denoiser"),
    ],
)
def test_bad_input_is_named(arguments, message):
    with pytest.raises(lt.BadInput, match=message):
        make_task(**{"images": [np.eye(8)]} | arguments)


def test_channels_get_the_scale_of_their_names():
    bright = noisy_and_clean(1, (40, 40))[0]
    first = Stack("a", np.stack([bright, bright / 20]), "CYX", channel_names=("DAPI", "GFP"))
    second = Stack("b", first.pixels[::-1].copy(), "CYX", channel_names=("gfp", "dapi"))
    examples = [x for image in (first, second) for x in unlabelled_examples(image, 2, None)]
    recipe = Denoising(sparse=False)
    model = recipe.make_task(examples, TaskSettings(device="cpu")).model.eval()
    model = recipe.load_model(model.state_dict())
    found = [_denoiser.denoised_box(model, x, np.s_[0:40, 0:40]) for x in (first, second)]
    np.testing.assert_array_equal(found[0], found[1][::-1])
    assert not recipe.why_unusual(model, first)
    assert not recipe.why_unusual(model, second)
