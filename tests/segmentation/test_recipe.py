import numpy as np
import pytest
import torch
from helpers import assert_same, blobs, run, state_of, strokes_of, trained
from shortcuts import short_epochs

import livetrain as lt
from livetrain.segmentation import Classes, Example, make_task, predict


def predicted(worker, image):
    return predict(worker.task.model.eval(), image)


@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.slow
def test_it_learns_three_classes_and_answers_in_the_users_values(sparse):
    image, truth = blobs()
    truth = np.array([7 if sparse else 0, 300, 70_000])[truth]
    labels = truth.copy()
    if sparse:
        labels[np.arange(len(labels)) % 8 > 0] = 0
    worker = run(make_task([Example.of(image, labels)], sparse=sparse), 2)
    assert (predicted(worker, image) == truth).mean() > 0.93
    assert [f for f in worker.findings if f.severity != "info"] == []


@short_epochs()
def test_a_seed_fixes_the_model_and_the_global_rng_is_untouched():
    examples, state = [Example.of(*blobs())], torch.get_rng_state()
    first, again, other = (
        state_of(run(make_task(examples, seed=s), 1).task.model) for s in (0, 0, 1)
    )
    assert_same(first, again)
    assert not torch.equal(first["learner.head"], other["learner.head"])
    assert_same(torch.get_rng_state(), state)


@pytest.mark.parametrize(
    "image",
    [
        np.arange(15, dtype=">u2").reshape(3, 5),
        np.eye(7, dtype=bool),
        np.zeros((2, 1, 70), np.float16),
        np.full((5, 9, 9), -1e30),
    ],
)
@short_epochs()
def test_tiny_flat_and_oddly_typed_images_train(image):
    labels = np.zeros(image.shape[-2:])
    labels[0, :2] = 1, 2
    worker = run(make_task([Example.of(image, labels)], sparse=True), 1)
    assert worker.status.outcome == "completed"
    assert predicted(worker, image).shape == labels.shape


def test_new_strokes_and_their_class_are_in_the_very_next_batch():
    image, truth = blobs(0, (400, 400))
    strokes = strokes_of(np.minimum(truth, 1))
    task = make_task([Example.of(image, strokes)], sparse=True)
    batches = iter(task.data)
    task.step(next(batches))
    strokes[201:206, 201:206] = 9
    recipe, examples = Classes(sparse=True), [Example.of(image, strokes)]
    assert recipe.new_labels(task.model, examples) == [9]
    recipe.set_examples(task, examples)
    task.step(batch := next(batches))
    assert task.model.classes == [1, 2, 9]
    assert (batch.targets[:4] == 2).flatten(1).any(dim=1).sum() >= 3  # one may be turned away


def test_new_strokes_stay_with_their_image_among_several_of_one_name():
    image, truth = blobs(0, (400, 400))
    strokes = strokes_of(np.minimum(truth, 1))
    small = Example.of(image[:64, :64], strokes[:64, :64])
    task = make_task([Example.of(image, strokes), small], sparse=True)
    strokes[201:206, 201:206] = 9
    Classes(sparse=True).set_examples(task, [Example.of(image, strokes), small])
    assert (next(iter(task.data)).targets[:4] == 2).flatten(1).any(dim=1).sum() >= 3


@pytest.mark.slow
def test_a_thin_class_that_differs_only_in_texture_survives_the_priors():
    rng = np.random.default_rng(0)
    truth = np.broadcast_to(np.arange(128) % 32 < 5, (128, 128)).astype(np.uint8)
    image = rng.normal(size=truth.shape) * np.where(truth, 1, 0.2)
    found = predict(trained([Example.of(image, strokes_of(truth))], 4, sparse=True), image) == 2
    assert (found & truth).sum() / (found | truth).sum() > 0.7


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
def test_it_learns_on_cuda_in_mixed_precision():
    image, truth = blobs()
    model = trained([Example.of(image, strokes_of(truth))], 3, sparse=True, device="cuda")
    assert (predict(model, image) == truth + 1).mean() > 0.9


def test_training_has_its_own_copy_of_the_arrays():
    image, labels = blobs()
    example = Example.of(image, labels)
    assert not np.shares_memory(example.read_image(), image)
    assert not np.shares_memory(example.read_labels(), labels)


IMAGE = np.zeros((20, 20))


@pytest.mark.parametrize(
    ("pairs", "cause"),
    [
        ([], "nothing to train on"),
        ([(IMAGE, IMAGE)], "no strokes"),
        ([(IMAGE, np.eye(20))], "only one class, label 1"),
        ([(IMAGE, np.eye(21))], "20 x 20, but its labels are 21 x 21"),
        ([(IMAGE, np.where(np.eye(20), np.nan, 0))], "NaN"),
        ([(IMAGE, np.eye(20) / 2)], "not whole numbers"),
        ([(IMAGE, np.arange(400).reshape(20, 20))], "399 values"),
        ([(IMAGE.astype(complex), np.eye(20))], "complex128"),
        ([(IMAGE[:0], IMAGE[:0])], "no pixels"),
        ([(IMAGE, IMAGE + 1), (np.zeros((2, 20, 20)), IMAGE + 2)], "channels differ"),
    ],
)
def test_bad_input_is_named(pairs, cause):
    with pytest.raises(lt.BadInput, match=cause):
        make_task([Example.of(*pair) for pair in pairs], sparse=True)


def test_a_missing_device_and_a_wrong_channel_count_are_named():
    examples = [Example.of(*blobs())]
    with pytest.raises(lt.BadInput, match="'cuda:99' cannot be used"):
        make_task(examples, device="cuda:99")
    with pytest.raises(lt.BadInput, match="takes 1, but the image has 3"):
        predict(make_task(examples).model, np.zeros((3, 8, 8)))


@pytest.mark.parametrize(
    ("painted", "lacking"),
    [(1, r"inside objects \(label 2\)\."), (3, "on the background .* or in")],
)
def test_the_kind_of_stroke_that_objects_lack_is_named(painted, lacking):
    with pytest.raises(lt.BadInput, match=f"no strokes {lacking}"):
        make_task([Example.of(IMAGE, painted * np.eye(20))], kind="instance", sparse=True)
