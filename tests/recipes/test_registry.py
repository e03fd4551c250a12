"""A recipe or a network from another package gets the commands and the dock."""

from contextlib import closing

import numpy as np
import pytest
import tifffile
from dock_user import User
from helpers import PATIENCE, blobs, strokes_of
from shortcuts import command, short_epochs

import livetrain as lt
from livetrain._engine.loops import loop
from livetrain._jobs import Trainer, TrainingData
from livetrain._project import ImageLayer
from livetrain.recipes import RecipeConfig, find_recipe
from livetrain.segmentation import Example, load_model


def test_the_commands_train_resume_and_predict_with_it(
    example_package, tmp_path, monkeypatch, capsys, caplog
):
    monkeypatch.chdir(tmp_path)
    image, truth = blobs()
    tifffile.imwrite("a.tif", image)
    tifffile.imwrite("a_mask.tif", strokes_of(np.minimum(truth, 1)))
    train = "train a.tif a_mask.tif --run run --task threshold --sparse --epochs 1"
    predict = "predict", "run", "a.tif", "--out", "out"
    assert command(*train.split(), "--network", "tiny-unet") == 2
    assert "has a network of its own" in capsys.readouterr().err
    assert command(*train.split()) == command("resume", "run", "--epochs", 3) == 0
    assert command(*predict) == 0
    assert "broken is left out" in caplog.text
    assert (tifffile.imread("out/a.tif") == 1 + (truth > 0)).mean() > 0.9
    example_package()
    assert (command(*predict), "'threshold' is unknown" in capsys.readouterr().err) == (2, True)


def test_the_workbench_trains_and_previews_with_it(example_package):
    image, truth = blobs()
    with closing(User()) as user:
        user.settings.kind, user.settings.epochs = "threshold", 3
        user.add(ImageLayer("a", image))
        assert "no strokes yet" in user.status
        user.do(user.images.add_labels)
        assert "Paint dark pixels" in user.status
        user.paint(strokes_of(truth.clip(0, 1)))
        user.train().wait(PATIENCE)
        assert (user.preview() == 1 + (truth > 0)).mean() > 0.9


@short_epochs()
def test_a_run_finds_its_installed_network_by_name(example_package, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for name, pixels in zip(("a.tif", "a_mask.tif"), blobs(), strict=True):
        tifffile.imwrite(name, pixels)
    train = "train", "a.tif", "a_mask.tif", "--epochs", 1
    assert command(*train, "--run", "run", "--network", "broken") == 2
    assert "cannot be imported" in capsys.readouterr().err
    assert command(*train, "--run", "run", "--network", "tiny-unet") == 0
    assert command("export", "run", "--format", "livetrain", "--out", "a.livetrain") == 0
    assert command(*train, "--run", "next", "--from", "a.livetrain") == 0
    assert command("resume", "next", "--epochs", 2) == 0
    assert type(load_model("next").average.module).__name__ == "TinyUNet"
    example_package()
    assert command("predict", "a.livetrain", "a.tif", "--out", "out") == 2
    assert "install the package that has it" in capsys.readouterr().err


def test_a_run_folder_cannot_name_code_to_import():
    with pytest.raises(lt.BadInput, match="is unknown"):
        find_recipe("os:system", sparse=True)


@short_epochs()
def test_a_pause_does_not_use_up_a_runs_seconds(monkeypatch):
    now = [0]
    monkeypatch.setattr(loop, "monotonic", lambda: now[0])
    monkeypatch.setattr("livetrain._jobs.training.monotonic", lambda: now[0])
    config = RecipeConfig(sparse=False, images="", labels="", seconds=100)
    run = Trainer(TrainingData({"": [Example.of(*blobs())]}, config), None, 2)
    with run.worker as worker:
        worker.request_pause()
        worker.start()
        worker.pause()
        now[0] += 1000
        worker.resume()
        assert (worker.wait().outcome, run.clock.spent) == ("completed", 0)
