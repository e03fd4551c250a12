"""A model knows its pixel size and its channels."""

from dataclasses import replace

import numpy as np
import pytest
from helpers import nuclei, trained
from scipy import ndimage

import livetrain as lt
from livetrain._datasets.examples import examples_in
from livetrain._datasets.labels import LabelImage
from livetrain._io.regions import cover, whole
from livetrain._io.rescaling import Rescaling
from livetrain._io.stack import Stack
from livetrain._jobs import TrainedModel
from livetrain._measuring.scores import object_scores, overlaps
from livetrain.recipes import PredictSettings, RecipeConfig
from livetrain.segmentation import make_task
from livetrain.segmentation._networks.inputs import ExampleInput

STAINS = ("DAPI", "Actin")


def field(seed, zooms=(1, 1), names=STAINS, unit="µm"):
    """Return nuclei in DAPI and other cells in any further stain, at 0.5 µm over ``zooms``."""
    image, truth = nuclei(seed)
    planes = [image if name == "DAPI" else nuclei(seed + 50)[0] for name in names]
    options = {"mode": "nearest", "grid_mode": True}
    pixels = ndimage.zoom(np.stack(planes), (1, *zooms), order=1, **options)
    size = {"µm": 0.5, "nm": 500}[unit]
    spacing = {axis: size / zoom for axis, zoom in zip("YX", zooms, strict=True)}
    stack = Stack(f"field {seed}", pixels, "CYX", spacing, unit, channel_names=names)
    return stack, ndimage.zoom(truth, zooms, order=0, **options)


def examples_of(image, labels, sparse=False):
    ndim = labels.ndim
    return examples_in(image, LabelImage(Stack.of(labels, ndim)), ndim, sparse=sparse)


@pytest.fixture(scope="module")
def model():
    """One of its images has finer pixels, and one has the channels in the other order."""
    fields = field(0), field(1, (3, 3)), field(2, names=STAINS[::-1])
    network = trained([x for each in fields for x in examples_of(*each)], 2, kind="instance")
    return TrainedModel(RecipeConfig(kind="instance", sparse=False, images="", labels=""), network)


def ap(found, truth, iou=0.5):
    return object_scores(overlaps(found, truth))[0][iou]


def test_it_stores_what_it_was_trained_on(model):
    stored = model.config.recipe.load_model(model.model.state_dict()).config
    assert (stored.pixel_size, stored.channel_names) == ((0.5, 0.5), STAINS)
    assert stored.typical == pytest.approx(np.pi * 8**2, rel=0.2)


@pytest.mark.parametrize(
    ("zooms", "unit"), [((4, 4), "µm"), ((0.375, 0.375), "µm"), ((1, 2.5), "µm"), ((3, 3), "nm")]
)
def test_other_pixel_sizes_give_the_same_cells_on_their_own_grid(model, zooms, unit):
    image, truth = field(9, zooms, unit=unit)
    assert ap(model.predict(image, PredictSettings()), truth, 0.6) == 1


def test_a_region_of_a_rescaled_image_is_as_in_the_whole_and_has_its_uncertainty(model):
    image, _ = field(9, (3, 3))
    pixels = np.float32(image.pixels)
    pixels[:, 100:141, 200:250] = np.nan
    image, region = replace(image, pixels=pixels), np.s_[50:301, 70:333]
    unsure = np.zeros((251, 263), np.uint8)
    part = model.predict(image, PredictSettings(region=region, uncertainty=unsure))
    everything = model.predict(image, PredictSettings())
    assert ((part > 0) == (everything[region] > 0))[50:-50, 50:-50].all()
    assert not everything[100:141, 200:250].any()
    is_edge = ndimage.morphological_gradient(part, 3) > 0
    assert unsure[is_edge].mean() > 3 * unsure[~is_edge].mean()


@pytest.mark.parametrize(("zoom", "is_told"), [(1.5, False), (3, True), (0.5, True)])
def test_a_far_pixel_size_or_a_placeholder_is_told(model, zoom, is_told):
    assert ("rescaled to 0.5" in model.why_unusual(field(9, (zoom, zoom))[0])) == is_told


def test_a_pixel_size_that_cannot_be_right_is_refused(model):
    image = replace(field(9)[0], spacing={"Y": 352.8, "X": 352.8})
    with pytest.raises(lt.BadInput, match=r"353 µm apart along Y.*Correct its pixel size"):
        model.predict(image, PredictSettings())


@pytest.mark.parametrize("names", [STAINS[::-1], ("GFP", "Actin", "DAPI")])
def test_channels_are_matched_by_name(model, names):
    usual = model.predict(field(9)[0], PredictSettings())
    np.testing.assert_array_equal(model.predict(field(9, names=names)[0], PredictSettings()), usual)
    assert ap(usual, field(9)[1]) == 1


def test_other_names_are_refused_until_the_user_picks_the_channels(model):
    image, truth = field(9, names=("GFP", "DAPI"))
    with pytest.raises(lt.BadInput, match=r"\['DAPI', 'Actin'\].*\['GFP', 'DAPI'\].*give channels"):
        model.predict(image, PredictSettings())
    assert ap(model.with_channels([1, "gfp"]).predict(image, PredictSettings()), truth) == 1


def test_fine_tuning_on_other_stains_takes_their_names(model):
    examples = examples_of(*field(3, names=("DAPI", "Tubulin")))
    tuned = make_task(examples, kind="instance", start_from=model.model).model
    assert tuned.config.channel_names == ("DAPI", "Tubulin")


def test_fine_tuning_on_images_with_no_pixel_size_leaves_none():
    image, masks = field(3)
    calibrated = replace(image, spacing={"Y": 0.5, "X": 0.5}, unit="µm")
    first = make_task(examples_of(calibrated, masks), kind="instance").model
    plain = examples_of(replace(image, spacing={}, unit=None), masks)
    tuned = make_task(plain, kind="instance", start_from=first).model
    assert (first.config.pixel_size, tuned.config.pixel_size) == ((0.5, 0.5), ())


def test_close_slices_are_binned_in_training_too_and_no_stroke_is_lost():
    pixels = np.random.default_rng(0).normal(size=(32, 24, 24))
    strokes = np.zeros(pixels.shape, np.uint8)
    strokes[4, 3, 2:20], strokes[27, 5:9, 11] = 1, 2  # on no block's middle slice
    image = Stack("a", pixels, "ZYX", {"Z": 0.25, "Y": 1, "X": 1}, "µm")
    (example,) = examples_of(image, strokes, sparse=True)
    config = make_task([example], sparse=True).model.config
    seen = ExampleInput(config, example)
    np.testing.assert_array_equal(seen.labels(), strokes.reshape(8, 4, 24, 24).max(axis=1))
    assert seen.pixels().shape == (1, 8, 24, 24)
    further = replace(image, spacing={"Z": 0.5, "Y": 1, "X": 1})
    assert ExampleInput(config, replace(example, image=further)).shape == (16, 24, 24)


@pytest.mark.parametrize("target", [(7, 41, 16), (3, 11, 90)])
def test_rescaling_leaves_no_seam_and_keeps_the_brightness(target):
    pixels = np.random.default_rng(0).integers(1, 4, (7, 23, 30))
    rescaling = Rescaling(pixels.shape, target)
    for method in (rescaling.intensities, rescaling.labels):
        at_once = method(pixels[rescaling.needed_for(whole(target))], whole(target))
        assert at_once.mean() == pytest.approx(pixels.mean(), abs=0.05)
        for box in cover(whole(target), (2, 9, 13)):
            np.testing.assert_array_equal(
                method(pixels[rescaling.needed_for(box)], box), at_once[box]
            )
