import json
import re
import zipfile

import numpy as np
import onnxruntime
import pytest
import torch
from helpers import blobs, trained
from shortcuts import run_forked

import livetrain as lt
from livetrain._io.outputs import check_replaceable
from livetrain._io.stack import Stack
from livetrain.recipes import PredictSettings
from livetrain.segmentation import Example, predict
from livetrain.segmentation._inference.tiles import MapTiles
from livetrain.segmentation._networks.config import ModelConfig
from livetrain.segmentation._networks.inputs import ModelInput
from livetrain.segmentation._networks.segmenter import Segmenter
from livetrain.segmentation._recipes.base import recipe_of

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def classes():
    image, truth = blobs()
    return trained([Example.of(np.stack([image, -900 * image]), truth * 7)], 1)


def export(model, *arguments):
    recipe_of(model).export(model, *arguments)


def onnx_session(model, folder):
    export(model, "onnx", folder / "model.onnx", "a run")
    return onnxruntime.InferenceSession(folder / "model.onnx")


def test_onnx_gives_the_same_classes_from_raw_pixels_of_any_size(classes, tmp_path):
    session = onnx_session(classes, tmp_path)
    names = json.loads(session.get_modelmeta().custom_metadata_map["channels"])
    assert names == ["label_0", "label_7", "label_14"]
    for shape in [(96, 80), (37, 201), (3, 2)]:
        image = blobs(1, shape)[0] * 50 + 1000
        image = np.stack([image, -image if shape[0] > 40 else (image == image.max())], dtype="f4")
        (maps,) = session.run(None, {"image": image[None]})
        assert (maps[0].argmax(axis=0) * 7 == predict(classes, image)).mean() > 0.999
    image = np.float32([plane := blobs(2)[0], -900 * plane])
    for mark in (np.nan, -np.inf, -3.4e38, -99_999, 0):
        marked = image + np.float32([[[1000]], [[0]]]) * (mark == 0)
        marked[:, :, :9] = mark
        (maps,) = session.run(None, {"image": np.stack([marked, image])})
        assert not maps[0, :, :, :9].any()
        for found, pixels in zip(maps, (marked, image), strict=True):
            assert (found.argmax(axis=0) * 7 == predict(classes, pixels)).mean() > 0.999
    check_replaceable(tmp_path / "model.onnx")
    assert b"_network.py" not in (tmp_path / "model.onnx").read_bytes()


def test_onnx_matches_torch_for_binned_objects_in_3d(tmp_path):
    config = ModelConfig(channels=1, ndim=3, kind="instance", anisotropy=0.5, binning=2)
    model = Segmenter(config, [], torch.Generator(), shape_maps=5).eval()
    torch.nn.init.normal_(model.average.head)
    image = np.random.default_rng(0).normal(size=(5, 37, 50)).astype(np.float32)
    session = onnx_session(model, tmp_path)
    (maps,) = session.run(None, {"image": image[None, None]})
    seen = ModelInput(config, Stack.of(image, 3))
    ((_, _, expected),) = MapTiles(model, seen, PredictSettings(), None).maps()
    expected[0].sigmoid_()
    np.testing.assert_allclose(maps[0], expected, atol=1e-4 * expected.abs().max().item())
    # It is of an earlier release, and takes an image's percentiles: but not those of a mark.
    marked = np.pad(image, [(0, 0), (0, 0), (0, 30)], constant_values=-9999)
    (found,) = session.run(None, {"image": marked[None, None]})
    assert not found[..., 50:].any()
    assert np.corrcoef(found[0, 1:, ..., :16].ravel(), maps[0, 1:, ..., :16].ravel())[0, 1] > 0.99


def test_the_package_passes_the_test_of_bioimageio_core_and_predicts_the_same(classes, tmp_path):
    export(classes, "bioimageio", tmp_path / "model.zip", "[é] my/run")
    with zipfile.ZipFile(tmp_path / "model.zip") as package:
        weights = zipfile.ZipFile(package.open("weights.pt"))
        content = b"".join([*map(weights.read, weights.namelist()), package.read("rdf.yaml")])
    assert not re.search(rb"\w\.py|site-packages", content)  # no path of this machine
    image = blobs(1, (160, 120))[0]
    np.save(tmp_path / "image.npy", image := np.stack([image, -image]))
    program = f"""
        os.chdir({str(tmp_path)!r})
        import numpy as np
        from bioimageio.core import predict, test_model
        summary = test_model("model.zip")
        assert summary.status == "passed", summary.format()
        sample = predict(model="model.zip", inputs=dict(image=np.load("image.npy")[None]))
        np.save("maps.npy", sample.members["maps"].data)
    """
    run_forked(program)
    found = np.load(tmp_path / "maps.npy")[0].argmax(axis=0) * 7
    assert (found == predict(classes, image))[40:-40, 40:-40].mean() > 0.999  # it pads the edge


def test_an_export_overwrites_no_other_kind_of_file(classes, tmp_path):
    for _ in range(2):
        export(classes, "bioimageio", tmp_path / "a.zip", "")
    zipfile.ZipFile(tmp_path / "a.zip", "w").close()  # as a set of ROIs would be
    with pytest.raises(lt.BadInput, match="It is kept"):
        export(classes, "bioimageio", tmp_path / "a.zip", "")
