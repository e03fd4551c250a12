"""A result depends on the tissue, and not on what else is in its file or on the camera."""

import numpy as np
import pytest
from helpers import nuclei, trained
from scipy import ndimage
from shortcuts import short_epochs

import livetrain as lt
from livetrain._io.sample import load_sample
from livetrain._io.stack import Stack
from livetrain._measuring.scores import object_scores, overlaps
from livetrain._networks import IntensityScale, ScaledImage
from livetrain.recipes import PredictSettings
from livetrain.segmentation import Classes, Example, make_task, predict
from livetrain.segmentation._recipes.base import recipe_of

IMAGE, TRUTH = nuclei(9)


@pytest.fixture(scope="module")
def objects():
    return trained([Example.of(*nuclei(seed)) for seed in range(2)], 2, kind="instance")


@pytest.fixture(scope="module")
def stain():
    image, strokes = load_sample()
    return trained([Example.of(np.moveaxis(image, -1, 0), strokes)], 2, sparse=True)


def ap(found, truth=TRUTH):
    return object_scores(overlaps(found, truth))[0][0.5]


def scaled(image, scale):
    return ScaledImage(Stack.of(image, 2), scale).read(np.s_[0:128, 0:128])


def why_unusual(model, image):
    return recipe_of(model).why_unusual(model, Stack.of(image, 2))


CAMERAS = {
    "the same": lambda x: x,
    "half the exposure": lambda x: x // 2,
    "twice the exposure": lambda x: x * 2,
    "another offset": lambda x: x + 2000,
    "no offset": lambda x: x.clip(90) - 90,
    "more bits": lambda x: x * 64,
    "fewer bits": lambda x: (x // 4).astype(np.uint8),
    "fractions": lambda x: x / 4095,
    "signed": lambda x: (x.astype(int) * 16 - 2**15).astype(np.int16),
}


@pytest.mark.parametrize("camera", CAMERAS.values(), ids=CAMERAS)
def test_with_any_camera_cells_are_found_and_an_empty_field_has_none(objects, camera):
    assert ap(predict(objects, camera(IMAGE))) == 1
    assert not predict(objects, camera(nuclei(9, count=0)[0])).any()


@pytest.mark.parametrize("name", ["the same", "another offset", "more bits"])
def test_a_margin_a_speck_and_much_empty_space_change_nothing(objects, name):
    image = CAMERAS[name](IMAGE).astype(np.uint32)
    with_margin = predict(objects, np.pad(image, 12))
    assert ap(with_margin, np.pad(TRUTH, 12)) == 1
    large = CAMERAS[name](nuclei(3, (640, 640), count=0)[0]).astype(np.uint32)
    large[:128, :128] = image
    assert ap(found := predict(objects, large), np.pad(TRUTH, (0, 512))) == 1
    large[400:440, 400:440] = 30 * image.max()
    assert ap(predict(objects, large)[:300, :300], found[:300, :300]) == 1


def test_a_film_that_bleaches_keeps_its_cells(objects):
    film = np.stack([100 + (IMAGE - 100.0) * share for share in (1, 0.7, 0.4)])
    with recipe_of(objects).predict(objects, Stack("a", film, "TYX"), PredictSettings()) as labels:
        assert [ap(frame) for frame in labels] == [1, 1, 1]


@pytest.mark.slow
def test_stroma_by_itself_is_as_in_place_also_in_16_bits(stain):
    image = np.moveaxis(load_sample()[0], -1, 0)
    in_place, stroma = predict(stain, image), np.s_[320:480, 128:256]
    for factor in (1, 257):
        alone = predict(stain, image[:, *stroma].astype(np.uint16) * factor)
        assert (alone == in_place[stroma])[44:-44, 44:-44].mean() > (0.999 if factor == 1 else 0.97)
        glass = np.random.default_rng(0).normal(240, 2, (3, 96, 96)).round() * factor
        assert (predict(stain, glass) == 1).mean() > 0.99


def test_a_black_margin_is_no_stain_unless_the_user_has_labelled_it():
    image, strokes = (np.pad(x[:96, :96], 16) for x in (load_sample()[0][..., 0], load_sample()[1]))
    strokes[20:24, 20:60] = 1
    for label in (0, 1):
        strokes[4, 4:60] = label
        model = make_task([Example.of(image, strokes)], sparse=True).model.eval()
        found = predict(model, image)
        assert found[16:-16, 16:-16].all()
        assert found[:16].all() if label else not found[:16].any()


def test_a_margin_beside_a_noisy_image_is_padding_though_the_noise_reaches_zero():
    rng = np.random.default_rng(0)
    noisy = rng.normal(25 + 60 * (TRUTH > 0), 14).clip(0).round()
    even = np.where(np.arange(128) < 40, 1, 150 - 100 * (TRUTH > 0)) + rng.integers(
        2, size=(128, 128)
    )
    for image, is_padding in (noisy, True), (even, False):  # the second has a dark rim of its own
        scale = IntensityScale.fit([Example.of(image, TRUTH)], 1)
        assert not any(scale.is_dark)
        assert scaled(image, scale)[1] is None
        image[:, :8] = 0
        pixels, missing = scaled(image, scale)
        assert (missing is not None and missing[0, :, :8].all()) == is_padding
        assert (pixels[0, :, :8].mean() > -0.8) == is_padding


def test_a_spot_that_is_only_very_dark_is_no_padding():
    image = load_sample()[0][:128, :128, 0].copy()
    scale = IntensityScale.fit([Example.of(image, TRUTH)], 1, sparse=True)
    image[40:55, 40:55] = image[:, :2] = 0
    assert np.array_equal(np.unique(np.nonzero(scaled(image, scale)[1][0])[1]), [0, 1])


def test_zeros_that_are_the_background_of_full_masks_are_no_padding():
    masked = IMAGE * (TRUTH > 0)
    scale = IntensityScale.fit([Example.of(masked, TRUTH)], 1)
    for factor in (1, 2):
        pixels, missing = scaled(masked * factor, scale)
        assert missing is None
        assert pixels[0, TRUTH == 0].max() < pixels[0, TRUTH > 0].min() - 1
    assert scaled(masked * 0, scale)[0].max() == pytest.approx(pixels.min(), rel=0.1)


def test_more_or_fewer_cells_are_no_other_camera():
    rng, shape = np.random.default_rng(0), (256, 256)
    blobs = ndimage.gaussian_filter(rng.normal(size=shape), 8)
    masks = [blobs > np.quantile(blobs, 1 - share) for share in (0.02, 0.3, 0.8)]
    fields = [rng.normal(100, 1.6, shape) + rng.poisson(400 * mask) for mask in masks]
    for trained_on, mask in zip(fields, masks, strict=True):
        scale = IntensityScale.fit([Example.of(trained_on, mask)], 1)
        assert not any(ScaledImage(Stack.of(x, 2), scale).is_corrected for x in fields)


def test_padding_of_another_low_value_is_no_offset():
    scale = IntensityScale.fit([Example.of(IMAGE, TRUTH)], 1)
    padded = np.pad(IMAGE.astype(int), [(0, 0), (0, 20)], constant_values=-2000)
    np.testing.assert_array_equal(scaled(padded, scale)[0], scaled(IMAGE, scale)[0])


def test_a_channel_that_is_knocked_down_does_not_change_the_other_or_become_bright():
    both = np.stack([IMAGE, nuclei(1)[0]])
    scale = IntensityScale.fit([Example.of(both, TRUTH)], 2)
    control = np.stack([IMAGE, nuclei(1, count=0)[0]])
    (usual, _), (found, _) = (scaled(x, scale) for x in (both, control))
    np.testing.assert_array_equal(found[0], usual[0])
    assert found[1].max() < -0.7 < 0.7 < usual[1].max()


@pytest.mark.slow
@pytest.mark.parametrize(("wanted", "in_control"), [("all cells", 10), ("positive cells", 0)])
def test_a_knocked_down_stain_changes_the_count_only_if_the_labels_follow_it(wanted, in_control):
    def field(seed, light=1):
        dapi, truth = nuclei(seed)
        truth = truth if wanted == "all cells" else truth * (truth % 2)
        stain = ndimage.gaussian_filter(400.0 * ndimage.binary_dilation(truth, iterations=4), 2)
        return np.stack([dapi, 100 + np.random.default_rng(seed).poisson(5 + light * stain)]), truth

    model = trained([Example.of(*field(seed)) for seed in range(2)], 1, kind="instance")
    assert ap(predict(model, field(9)[0]), field(9)[1]) == 1
    assert predict(model, field(9, light=0)[0]).max() == in_control


@pytest.mark.parametrize("light", [0, 0.02, 0.1])
def test_a_negative_control_stays_dark_even_if_training_saw_no_background(light):
    rng, sheet = np.random.default_rng(0), 1000 + 2000.0 * (TRUTH > 0)
    scale = IntensityScale.fit([Example.of(100 + rng.poisson(sheet), TRUTH)], 1)
    control = rng.normal(100, 2, sheet.shape) + rng.poisson(light * sheet)
    pixels, _ = scaled(control, scale)
    assert pixels.max() < -0.7


def test_few_cells_in_a_large_training_image_set_the_scale():
    image, truth = nuclei(0, (1500, 1500), count=2)
    scale = IntensityScale.fit([Example.of(image, truth)], 1)
    assert (scale.low[0], scale.high[0]) == pytest.approx((90, 720), abs=50)


def test_training_images_of_another_camera_are_brought_to_the_scale_of_most():
    images = [nuclei(n)[0] * factor for n, factor in enumerate((1, 1, 64))]
    scale = IntensityScale.fit([Example.of(x, nuclei(n)[1]) for n, x in enumerate(images)], 1)
    peaks = [scaled(x, scale)[0].max() for x in images]
    assert peaks == pytest.approx([1.1] * 3, abs=0.3)


@pytest.mark.parametrize(
    ("image", "words"),
    [
        (IMAGE, ""),
        (IMAGE // 2 + 50, ""),
        (IMAGE * 64, "times the gain"),
        (IMAGE + 2000, "another offset"),
        (nuclei(9, count=0)[0], "much less contrast"),
        (800 - IMAGE.astype(int), "much brighter than"),
        (np.where(TRUTH > 0, IMAGE * 20, IMAGE), "much brighter parts"),
    ],
)
def test_an_image_far_outside_training_is_told(objects, image, words):
    said = why_unusual(objects, image)
    assert words in said
    assert bool(said) == bool(words)


@short_epochs()
def test_an_image_that_is_painted_later_becomes_familiar_and_keeps_its_brightness():
    bright = IMAGE * 4
    task = make_task([first := Example.of(IMAGE, 1 + (TRUTH > 0), "a")], sparse=True)
    assert why_unusual(task.model, bright)
    with lt.TrainingWorker(task, epochs=2) as worker:
        worker.start()
        worker.pause()
        Classes(True).set_examples(task, [first, Example.of(bright, 1 + 2 * (TRUTH > 0), "b")])
        worker.resume()
        worker.wait()
        stored = Classes(True).load_model(worker.snapshot().state_dict())
    assert why_unusual(stored, bright) == ""


def test_fine_tuning_keeps_the_scale_unless_the_camera_is_another(objects):
    def high_after(image):
        task = make_task([Example.of(image, TRUTH)], kind="instance", start_from=objects)
        return task.model.config.intensity.high[0]

    assert high_after(IMAGE) == objects.config.intensity.high[0]
    assert high_after(IMAGE * 64) == pytest.approx(64 * high_after(IMAGE), rel=0.1)
