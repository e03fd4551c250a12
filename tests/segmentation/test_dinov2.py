"""The U-Net with the features of the real facebook/dinov2-small, and of a tiny one in a folder."""

import json
import shutil
from collections import OrderedDict

import numpy as np
import pytest
import tifffile
import torch
from helpers import assert_same, blobs, strokes_of, trained
from pretrained import tiny_dinov2, without_downloads
from scipy import ndimage
from shortcuts import command, short_epochs

import livetrain as lt
from livetrain._networks import Dinov2, context
from livetrain.segmentation import Example, load_model, make_task, predict
from livetrain.segmentation._inference import tiles

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    return f"dinov2:{tiny_dinov2(tmp_path_factory.mktemp('weights'))}"


@pytest.fixture
def computed(monkeypatch):
    """The shape of each window that goes through the transformer, from an empty cache on."""
    shapes, features = [], Dinov2.features
    monkeypatch.setattr(context, "_cache", OrderedDict())
    monkeypatch.setattr(
        Dinov2, "features", lambda *given: shapes.append(given[1].shape) or features(*given)
    )
    return shapes


def discs_and_surroundings(seed):
    """Return large flat discs, which are 2 among stripes and 1 on a plain ground."""
    rng, (y, x) = np.random.default_rng(seed), np.indices((176, 176))
    is_striped = seed % 2
    is_disc = np.hypot(y - 88, x - 88) < 76
    image = np.where(is_disc, 0.5, is_striped * (x // 4 % 2)) + rng.normal(0, 0.02, x.shape)
    image[:4, :32], image[-4:, :32] = -0.5, 1.5  # so that all are normalised alike
    middles = ndimage.binary_erosion(is_disc, iterations=48)
    return np.float32(image), np.uint8(middles * (1 + is_striped))


def test_it_tells_classes_apart_by_what_lies_beyond_the_u_nets_reach():
    examples = [Example.of(*discs_and_surroundings(seed), name=str(seed)) for seed in range(2)]
    model = trained(examples, 1, sparse=True, network="dinov2")
    for image, truth in map(discs_and_surroundings, (2, 3)):
        assert (predict(model, image)[truth > 0] == truth.max()).mean() > 0.95
    assert sum(t.numel() for t in model.parameters()) < 500_000  # the transformer has 22 million


@short_epochs()
@pytest.mark.parametrize("channels", [1, 2, 3, 7])
def test_features_are_computed_once_for_steps_strokes_and_previews(tiny, computed, channels):
    image, truth = blobs()
    image = np.stack([image + n for n in range(channels)])
    task = make_task([Example.of(image, strokes_of(truth))], sparse=True, network=tiny)
    with lt.TrainingWorker(task, 2) as worker:
        worker.start()
        task.data.set_examples([Example.of(image, truth + 1)])
        worker.wait()
        assert worker.preview(image).result().output.shape == truth.shape
    assert computed == [(channels, 96, 80)]


@short_epochs()
def test_a_large_image_is_read_only_near_strokes_and_has_no_seam(tiny, computed, monkeypatch):
    image, truth = blobs(0, (330, 1250))
    strokes = strokes_of(truth) * (np.arange(1250) < 100)
    model = trained([Example.of(image, strokes)], 1, sparse=True, network=tiny)
    assert len(computed) == 2
    whole = predict(model, image)
    monkeypatch.setitem(tiles.TILE, 2, (400, 600))
    assert (predict(model, image) == whole).mean() > 0.9999
    assert len(computed) == 8


def test_a_turned_patch_gets_the_features_of_its_own_place(tiny, monkeypatch):
    def brightness(self, image, tokens):
        means = torch.nn.functional.adaptive_avg_pool2d(torch.tensor(image), tokens)
        return means.expand(self.width, -1, -1)

    monkeypatch.setattr(context, "_cache", OrderedDict())
    monkeypatch.setattr(Dinov2, "features", brightness)
    y, x = np.indices((200, 400))
    labels = np.uint8((abs(y - 100) < 20) & (abs(x - 200) < 120)) * (1 + x % 2)
    data = make_task([Example.of(np.float32(x + 3 * y), labels)], sparse=True, network=tiny).data
    batch = data.batch(16, 48)
    cells = torch.nn.functional.avg_pool2d(batch.plain, 8)
    torch.testing.assert_close(batch.context[:, :1], cells, atol=0.002, rtol=0)


@short_epochs()
def test_the_commands_take_a_stack_and_a_folder_of_weights(tmp_path, capsys):
    image, truth = blobs(0, (5, 40, 40))
    files, run, file = (tmp_path / "a.tif", tmp_path / "b.tif"), tmp_path / "run", tmp_path / "m"
    for path, pixels in zip(files, (image, truth), strict=True):
        tifffile.imwrite(path, pixels, metadata={"axes": "ZYX"}, imagej=True)
    weights = tiny_dinov2(tmp_path / "weights")
    with without_downloads(tmp_path):
        network = "--network", f"dinov2:{weights}"
        assert command("train", *files, "--run", run, "--epochs", 1, *network) == 0
        assert "slice by slice" in capsys.readouterr().err
        assert command("resume", run, "--epochs", 2) == 0
        assert command("export", run, "--format", "onnx", "--out", tmp_path / "onnx") == 2
        assert command("export", run, "--format", "livetrain", "--out", file) == 0
        assert str(weights).encode() not in file.read_bytes()

        predicting = "predict", file, files[0], "--out", tmp_path / "out"
        capsys.readouterr()
        assert command(*predicting) == 2
        assert "could not be downloaded" in (error := capsys.readouterr().err)
        assert "--network dinov2:FOLDER" in error
        assert command(*predicting, "--network", f"dinov2:{tiny_dinov2(tmp_path / 'b', 1)}") == 2
        assert "other weights" in capsys.readouterr().err
        moved = shutil.copytree(weights, tmp_path / "elsewhere")
        assert command(*predicting, "--network", f"dinov2:{moved}") == 0
    found = tifffile.imread(tmp_path / "out" / "a.tif")
    assert (found.shape, load_model(run).config.ndim) == (image.shape, 2)


def test_loading_it_disturbs_no_other_run(tmp_path):
    weights, before = tiny_dinov2(tmp_path), torch.get_rng_state()
    make_task([Example.of(*blobs())], network=f"dinov2:{weights}")
    assert_same(torch.get_rng_state(), before)


def test_only_the_numbers_in_a_folders_settings_are_used(tmp_path):
    file = tiny_dinov2(tmp_path) / "config.json"
    settings = json.loads(file.read_text()) | {"attn_implementation": "someone/code"}
    file.write_text(json.dumps(settings))
    with without_downloads(tmp_path):
        model = make_task([Example.of(*blobs())], network=f"dinov2:{tmp_path}").model
    assert model.backbone()._transformer.config._attn_implementation == "sdpa"


@pytest.mark.parametrize("name", ["config.json", "model.safetensors"])
def test_a_damaged_folder_is_named(tmp_path, name):
    (tiny_dinov2(tmp_path) / name).write_text("{")
    with pytest.raises(lt.BadInput, match="does not hold the weights of DINOv2"):
        make_task([Example.of(*blobs())], network=f"dinov2:{tmp_path}")


def test_a_volume_is_refused(tiny):
    with pytest.raises(lt.BadInput, match="slice by slice"):
        make_task([Example.of(*blobs(0, (8, 20, 20)))], network=tiny)
