"""Images and data sets beyond memory."""

import numpy as np
import pytest
import torch
from helpers import assert_same, blobs, run, state_of, trained
from shortcuts import short_epochs

from livetrain._datasets import examples as cutting
from livetrain._datasets.labels import LabelImage
from livetrain._io.stack import Stack
from livetrain.recipes import PredictSettings
from livetrain.segmentation import Classes, Example, make_task, predict
from livetrain.segmentation._inference import tiles
from livetrain.segmentation._networks.config import ModelConfig
from livetrain.segmentation._networks.segmenter import Segmenter
from livetrain.segmentation._training import examples as caching


class Endless:
    """A pattern repeated over 20,000 x 20,000 pixels, which counts what is read of it."""

    shape, chunks = (20_000, 20_000), (512, 512)

    def __init__(self, pattern):
        self.pattern, self.dtype, self.pixels_read = pattern, pattern.dtype, 0

    def __getitem__(self, box):
        spans = (
            np.arange(s.start, s.stop) % n for s, n in zip(box, self.pattern.shape, strict=True)
        )
        crop = self.pattern[np.ix_(*spans)]
        self.pixels_read += crop.size
        return crop


@pytest.mark.slow
def test_a_huge_image_is_read_only_around_its_strokes_and_the_region():
    pattern, truth = blobs()
    image, strokes = Endless(pattern), np.zeros(Endless.shape, np.uint8)
    strokes[9600:9696:8, 16_000:16_080] = truth[::8] + 1
    stack = Stack.of(image, 2)
    examples = cutting.examples_in(stack, LabelImage(Stack.of(strokes, 2)), 2, sparse=True)
    model = trained(examples, 1, sparse=True)
    settings = PredictSettings(region=np.s_[960:1056, 800:880])
    with Classes(sparse=True).predict(model, stack, settings) as labels:
        assert (labels == truth + 1).mean() > 0.9
    assert image.pixels_read < 0.01 * strokes.size


@pytest.mark.parametrize(
    ("config", "shape", "tile"),
    [
        (ModelConfig(channels=1), (150, 131), (32, 40)),
        (ModelConfig(channels=1, size="medium"), (260, 30), (50, 50)),
        (ModelConfig(channels=1, ndim=3, anisotropy=5), (40, 120, 9), (9, 40, 40)),
        (ModelConfig(channels=1, ndim=3), (110, 9, 12), (20, 20, 20)),
        (ModelConfig(channels=1, ndim=3, revision=2), (110, 9, 12), (20, 20, 20)),
    ],
)
def test_tiles_leave_no_seam(monkeypatch, config, shape, tile):
    model = Segmenter(config, [1, 2, 3], torch.Generator()).eval()
    for weight in model.average.parameters():  # so that far pixels have a say
        torch.nn.init.normal_(weight)
    image = np.random.default_rng(0).normal(size=shape)
    whole = predict(model, image)
    monkeypatch.setitem(tiles.TILE, config.ndim, tile)
    assert len(np.unique(whole)) > 1
    np.testing.assert_array_equal(predict(model, image), whole)


@pytest.mark.slow
@short_epochs()
def test_data_beyond_the_budget_takes_turns_and_resumes_exactly(monkeypatch, tmp_path):
    examples = [Example.of(*blobs(seed)) for seed in range(24)]
    monkeypatch.setattr(caching, "MEMORY_BUDGET", 300_000)
    config = ModelConfig(channels=1)
    first = caching.ExampleCache(Classes(sparse=False), config, examples=examples)
    held = [set(first.at(epoch).prepared) for epoch in range(12)]
    assert max(map(len, held)) <= 6
    assert set().union(*held) == set(examples)
    run(make_task(examples), 1, run_dir=tmp_path)
    resumed = run(make_task(examples), 2, run_dir=tmp_path, resume=True)
    assert_same(state_of(resumed.task.model), state_of(run(make_task(examples), 2).task.model))
