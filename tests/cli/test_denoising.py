"""The commands with ``--task denoise``."""

import json

import numpy as np
import pytest
import tifffile
from helpers import error_of, noisy_and_clean
from shortcuts import command
from skimage import io
from skimage.metrics import peak_signal_noise_ratio, structural_similarity

from livetrain._datasets.datasets import open_with_target
from livetrain._io import writing
from livetrain._io.axes import AxisHints
from livetrain._io.opening import open_images
from livetrain._io.regions import whole
from livetrain.denoising import _denoiser, load_model, predict


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    """A folder with ``noisy``, ``clean``, and a ``run`` from the noisy images alone."""
    folder = tmp_path_factory.mktemp("denoising")
    for seed in range(2):
        for name, pixels in zip(("noisy", "clean"), noisy_and_clean(seed), strict=True):
            (folder / name).mkdir(exist_ok=True)
            io.imsave(folder / name / f"{seed}.png", np.uint8((pixels / 4).clip(0, 255)))
    arguments = "--task", "denoise", "--run", folder / "run", "--epochs", 1
    assert command("train", folder / "noisy", *arguments) == 0
    return folder


def test_the_scores_are_scikit_images_also_by_the_tile(livetrain, data, monkeypatch):
    monkeypatch.setitem(_denoiser.TILE, 2, (50, 46))
    status, out, _ = livetrain("evaluate", data / "run", data / "noisy", data / "clean", "--json")
    noisy, clean = (
        [io.imread(data / x / f"{n}.png") for n in range(2)] for x in ("noisy", "clean")
    )
    found, wanted = [predict(load_model(data / "run"), x) for x in noisy], {"images": 2}
    for prefix, images in (("", found), ("noisy_", noisy)):
        for name, score in (("psnr", peak_signal_noise_ratio), ("ssim", structural_similarity)):
            pairs = zip(np.float64(clean), np.float64(images), strict=True)
            wanted[prefix + name] = np.mean([score(*pair, data_range=255) for pair in pairs])
    assert (status, json.loads(out)) == (0, pytest.approx(wanted, rel=1e-5))
    assert wanted["psnr"] > wanted["noisy_psnr"] + 8


def test_a_brighter_clean_image_is_scored_in_its_own_scale(livetrain, data, tmp_path):
    noisy, clean = noisy_and_clean(3)
    scores = []
    for gain in (1, 30):
        tifffile.imwrite(tmp_path / "a.tif", noisy)
        tifffile.imwrite(tmp_path / "b.tif", gain * clean)
        _, out, err = livetrain("evaluate", data / "run", *sorted(tmp_path.iterdir()), "--json")
        scores.append(json.loads(out)["psnr"])
        assert ("differ in brightness" in err) == (gain > 1)
    assert scores[1] == pytest.approx(scores[0], abs=0.3)


@pytest.mark.parametrize("is_large", [False, True])
@pytest.mark.parametrize(
    ("axes", "shape"),
    [
        ("YX", (20, 30)),
        ("TZCYX", (2, 5, 2, 20, 30)),
        ("CZYX", (2, 5, 20, 30)),
        ("YXS", (20, 30, 3)),
        ("TYXS", (2, 20, 30, 3)),
    ],
)
def test_a_result_has_its_inputs_shape_scale_and_calibration(
    livetrain, data, tmp_path, monkeypatch, axes, shape, is_large
):
    if is_large:
        monkeypatch.setattr(writing, "READ_WHOLE_BYTES", 0)
        monkeypatch.setattr(writing, "_TILE", 16)
    levels = [1 if axis in "YX" else n for axis, n in zip(axes, shape, strict=True)]
    clean = np.broadcast_to(1000 + 100 * np.arange(np.prod(levels)).reshape(levels), shape)
    noisy = np.uint16(np.random.default_rng(0).normal(clean, 50))
    sizes = {"PhysicalSizeX": 0.25, "PhysicalSizeY": 0.25} | (
        {"PhysicalSizeZ": 2} if "Z" in axes else {}
    )
    photometric = "rgb" if "S" in axes else "minisblack"
    file, result = tmp_path / "a.ome.tif", tmp_path / "out" / "a.ome.tif"
    tifffile.imwrite(file, noisy, photometric=photometric, metadata={"axes": axes, **sizes})
    assert livetrain("predict", data / "run", file, "--out", result.parent)[0] == 0
    found = tifffile.imread(result)
    assert (found.shape, found.dtype) == (shape, np.float32)
    assert error_of(found, clean) < 30
    (given,), (made,) = (open_images(path, AxisHints()) for path in (file, result))
    assert (made.axes, made.unit, made.spacing) == (given.axes, "µm", pytest.approx(given.spacing))


def test_pairs_of_volumes_train_resume_and_go_into_a_model_file(livetrain, tmp_path):
    noisy, clean = noisy_and_clean(0, (6, 24, 24))
    files, run = (tmp_path / "low.tif", tmp_path / "high.tif"), tmp_path / "run"
    for file, pixels in zip(files, (noisy, clean), strict=True):
        tifffile.imwrite(file, pixels, imagej=True, metadata={"axes": "ZYX"})
    assert "with" in livetrain("inspect", *files, "--task", "denoise")[1]
    status, out, _ = livetrain("train", *files, "--task", "denoise", "--run", run, "--epochs", 1)
    assert (status, "in 3D" in out) == (0, True)
    assert livetrain("resume", run, "--epochs", 2)[0] == 0
    assert livetrain("export", run, "--format", "livetrain", "--out", tmp_path / "model")[0] == 0
    assert error_of(predict(load_model(tmp_path / "model"), noisy), clean) < 20


def test_a_run_with_no_clean_images_resumes_and_is_fine_tuned(livetrain, data, tmp_path):
    arguments = "--task", "denoise", "--run", tmp_path, "--epochs", 0, "--from", data / "run"
    assert livetrain("train", data / "clean", *arguments)[0] == 0
    assert livetrain("resume", tmp_path, "--epochs", 1)[0] == 0


def test_clean_images_may_have_another_word_but_not_other_numbers(livetrain, tmp_path):
    for folder, word, first in ("a", "dim", 0), ("b", "long", 0), ("c", "long", 1):
        (tmp_path / folder).mkdir()
        for number in range(3):
            image = np.random.default_rng(number).random((32, 32), np.float32)
            tifffile.imwrite(tmp_path / folder / f"{word}_{first + number}.tif", image)
    assert livetrain("inspect", tmp_path / "a", tmp_path / "b", "--task", "denoise")[0] == 0
    status, _, said = livetrain("inspect", tmp_path / "a", tmp_path / "c", "--task", "denoise")
    assert (status, "may be off by one" in said) == (2, True)


def test_bad_input_is_named(livetrain, data, tmp_path):
    tifffile.imwrite(small := tmp_path / "small.tif", np.eye(9))
    first, run = data / "noisy" / "0.png", ("--run", tmp_path / "run")
    for arguments, message in [
        (("train", first, *run), "needs labels"),
        (("train", first, small, "--task", "denoise", *run), "is 1 x 9 x 9"),
        (("evaluate", data / "run", first, small), "is 1 x 9 x 9"),
        (("predict", data / "run", data / "noisy", "--out", data / "noisy"), "overwrite"),
    ]:
        status, _, err = livetrain(*arguments)
        assert (status, message in err) == (2, True), err


def test_a_clean_image_may_have_its_channels_in_another_order(tmp_path):
    pixels, names = np.float32(noisy_and_clean(0)), ["DAPI", "GFP"]
    for name, step in {"noisy": 1, "clean": -1}.items():
        said = {"axes": "CYX", "Channel": {"Name": names[::step]}}
        tifffile.imwrite(tmp_path / f"{name}.ome.tif", pixels[::step], metadata=said)
    (pair,) = open_with_target(tmp_path / "noisy.ome.tif", tmp_path / "clean.ome.tif", AxisHints())
    np.testing.assert_array_equal(pair.target.read(whole(pair.target.extent)), pixels)
