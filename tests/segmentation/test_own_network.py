"""A plain ``nn.Module`` in place of the U-Net."""

import inspect
import json
import sys

import numpy as np
import onnxruntime
import pytest
import tifffile
import torch
from helpers import PATIENCE, assert_same, blobs, cells, state_of, strokes_of, trained
from shortcuts import command, short_epochs
from torch import nn

import livetrain as lt
from livetrain._networks import probe
from livetrain.segmentation import Example, load_model, make_task, predict
from livetrain.segmentation._inference import tiles
from livetrain.segmentation._recipes.base import recipe_of


class Pooling(nn.Module):
    """It takes only sides that are multiples of ``step``, and only contiguous input."""

    def __init__(self, channels, outputs, ndim, step=6):
        super().__init__()
        conv, self.step = getattr(nn, f"Conv{ndim}d"), step
        self.fine = nn.Sequential(conv(channels, 8, 3, padding=1), nn.ReLU())
        self.coarse = nn.Sequential(conv(8, 8, step, step), nn.ReLU(), conv(8, 8, 3, padding=1))
        self.last = nn.Sequential(nn.Dropout(0.01), conv(8, outputs, 1))
        self.gain = nn.Parameter(1 + torch.rand(1))

    def forward(self, x):
        fine = self.gain * self.fine(x.view(-1).view(x.shape))
        coarse = nn.functional.interpolate(self.coarse(fine), scale_factor=self.step)
        return self.last(fine + coarse)


@pytest.fixture(scope="module")
def model():
    image, truth = blobs()
    return trained([Example.of(image, strokes_of(truth))], 3, sparse=True, network=Pooling)


@pytest.mark.slow
def test_it_learns_and_takes_images_of_any_size(model):
    image, truth = blobs(1, (101, 77))
    assert (predict(model, image) == truth + 1).mean() > 0.85
    assert predict(model, image[:3, :2]).shape == (3, 2)


@pytest.mark.slow
def test_tiles_leave_no_seam(model, monkeypatch):
    image, _ = blobs(2, (150, 170))
    whole = predict(model, image)
    monkeypatch.setitem(tiles.TILE, 2, (64, 88))
    np.testing.assert_array_equal(predict(model, image), whole)


@pytest.mark.slow
def test_it_exports(model, tmp_path):
    for kind in ("onnx", "bioimageio"):
        recipe_of(model).export(model, kind, tmp_path / kind, "own")
    image, _ = blobs(1, (101, 77))
    session = onnxruntime.InferenceSession(tmp_path / "onnx")
    (maps,) = session.run(None, {"image": image[None, None]})
    assert (maps[0].argmax(axis=0) + 1 == predict(model, image)).mean() > 0.999


@pytest.mark.slow
def test_a_class_can_be_added_in_mid_run():
    image, truth = blobs()
    strokes = strokes_of(truth)
    task = make_task([Example.of(image, strokes * (strokes < 3))], sparse=True, network=Pooling)
    with lt.TrainingWorker(task, 3) as worker:
        worker.request_pause()
        worker.start()
        worker.pause()
        task.data.set_examples([Example.of(image, strokes)])
        worker.resume()
        worker.wait(PATIENCE)
        assert (worker.preview(image).result().output[truth == 2] == 3).mean() > 0.8
    assert not [each for each in worker.findings if each.severity != "info"]


@short_epochs()
def test_it_learns_objects_in_a_volume():
    image, truth = cells(0, (10, 30, 28))
    model = trained([Example.of(image, truth)], 1, kind="instance", network=Pooling)
    assert (model.average.grid, predict(model, image).shape) == ((6, 6, 6), image.shape)


def test_building_it_follows_the_seed_and_leaves_the_global_generator_alone():
    def build(channels, outputs, ndim):
        network = Pooling(channels, outputs, ndim)
        network.last = nn.LazyConv2d(outputs, 1)
        return network

    examples, before = [Example.of(*blobs())], torch.get_rng_state()
    first, same, other = (make_task(examples, network=build, seed=n).model for n in (1, 1, 2))
    assert_same(torch.get_rng_state(), before)
    assert_same(state_of(first), state_of(same))
    assert first.learner.module.gain != other.learner.module.gain


@pytest.mark.parametrize(
    ("network", "grid", "reach"),
    [
        (nn.Conv2d(1, 4, (3, 7), padding="same"), [16, 16], [1, 3]),
        (Pooling(1, 4, 2, step=14), [14, 14], [28, 28]),
        (Pooling(1, 4, 2, step=32), [32, 32], [64, 64]),
        (nn.Sequential(nn.Conv2d(1, 4, 1), nn.GroupNorm(2, 4)), [16, 16], [128, 128]),
    ],
)
def test_its_geometry_is_found(network, grid, reach):
    assert probe(network, 1, 4, 2) == (grid, reach)


class Pair(nn.Conv2d):
    def forward(self, x):
        return (super().forward(x),) * 2 if self.training else super().forward(x)


SHARED = nn.Conv2d(1, 16, 1)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (
            lambda c, n, d: nn.Conv2d(c, 2, 1),
            r"gives the shape \(1, 2, 64, 64\).*\(1, 16, 64, 64\)",
        ),
        (lambda c, n, d: nn.Conv2d(c, n, 3), r"gives the shape \(1, 16, 62, 62\)"),
        (lambda c, n, d: nn.Conv2d(3, n, 1), "raises RuntimeError"),
        (lambda c, n, d: Pair(c, n, 1), "In training mode.*tuple"),
        (lambda c, n, d: nn.Sequential(nn.Conv2d(c, n, 1), nn.Linear(64, 64)), "many sizes"),
        (lambda c, n, d: SHARED, "the same weights each time"),
        (lambda c, n, d: None, "has returned a NoneType"),
        (lambda c, n, d: 1 / 0, r"ZeroDivisionError at .*test_own_network.py:\d+"),
        (lambda: SHARED, "must take channels, outputs and ndim"),
        (SHARED, "is a Conv2d, and not a function"),
        ("resnet", r"is unknown. Use one of \['unet'"),
    ],
)
def test_a_wrong_network_is_refused_before_training(build, message):
    with pytest.raises(lt.BadInput, match=message):
        make_task([Example.of(*blobs())], network=build)


@pytest.fixture
def own_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    for name, pixels in zip(("a.tif", "a_mask.tif"), blobs(), strict=True):
        tifffile.imwrite(name, pixels)
    source = f"import torch\nfrom torch import nn\nprint('imported')\n{inspect.getsource(Pooling)}"
    (tmp_path / "my net.py").write_text(source)
    return "--network", "my net.py:Pooling"


@short_epochs()
def test_the_commands_take_a_file_and_resume_exactly(own_file, capsys):
    train = "train", "a.tif", "a_mask.tif", *own_file, "--threads", 1
    assert command(*train, "--run", "whole", "--epochs", 2) == 0
    assert command(*train, "--run", "run", "--epochs", 1) == 0
    assert command("resume", "run", "--epochs", 2, *own_file) == 0
    whole, resumed = (load_model(name, network=Pooling) for name in ("whole", "run"))
    assert_same(state_of(whole), state_of(resumed))
    assert command("export", "run", "--format", "livetrain", "--out", "m.livetrain", *own_file) == 0
    assert command("predict", "m.livetrain", "a.tif", "--out", "out", *own_file) == 0
    np.testing.assert_array_equal(tifffile.imread("out/a.tif"), predict(whole, blobs()[0]))
    assert command("evaluate", "run", "a.tif", "a_mask.tif", *own_file) == 0
    assert command(*train, "--run", "next", "--epochs", 1, "--from", "run") == 0

    with pytest.raises(lt.BadInput, match="weights do not fit the network"):
        load_model("m.livetrain", network=lambda c, n, d: nn.Conv2d(c, n, 1))
    with pytest.raises(lt.BadInput, match="and not unet"):
        load_model("run", network="unet")


@short_epochs()
def test_a_run_folder_never_has_a_file_imported(own_file, tmp_path, capsys):
    assert command("train", "a.tif", "a_mask.tif", *own_file, "--run", "run", "--epochs", 1) == 0
    settings = json.loads((tmp_path / "run/run.json").read_text())["settings"]
    assert settings["recipe"]["network"] == own_file[1]
    capsys.readouterr()
    assert command("predict", "run", "a.tif", "--out", "out") == command("resume", "run") == 2
    output = capsys.readouterr()
    assert ("imported" in output.out, "--network FILE.py:FUNCTION" in output.err) == (False, True)


@pytest.mark.parametrize(
    ("text", "message"),
    [("my net.py", "names no function"), ("b.py:f", "no file"), ("my net.py:f", "has no 'f'")],
)
def test_a_wrong_file_is_named(own_file, capsys, text, message):
    assert command("train", "a.tif", "a_mask.tif", "--run", "run", "--network", text) == 2
    assert message in capsys.readouterr().err


class Masked(nn.Conv2d):
    def __init__(self, channels, outputs, ndim):
        super().__init__(channels, outputs, 3, padding=1)
        self.register_buffer("mask", torch.tensor([0.0, -torch.inf]))

    def forward(self, x):
        return super().forward(x) * self.mask.softmax(0)[0]


def test_an_infinite_buffer_stays_as_it_is_and_nan_is_never_taken_for_a_class():
    image, truth = blobs()
    model = trained([Example.of(image, truth)], 2, network=Masked)
    assert (predict(model, image) == truth).mean() > 0.7
    next(each for each in model.average.buffers() if each.isinf().any()).fill_(torch.nan)
    with pytest.raises(lt.BadInput, match="gives NaN"):
        predict(model, image)
