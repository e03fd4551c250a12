"""A recipe from another package gets the commands and the dock."""

import shutil
from contextlib import closing, contextmanager
from pathlib import Path

import numpy as np
import pytest
import tifffile
from helpers import PATIENCE, blobs, strokes_of
from shortcuts import command, short_epochs

import livetrain as lt
from livetrain._engine.loops import loop
from livetrain._jobs import RecipeRun, TrainingData
from livetrain._workbench import ImageLayer, LabelsLayer, View, Workbench
from livetrain.recipes import RecipeConfig, find_recipe, list_recipes
from livetrain.segmentation import Example

ENTRY_POINTS = "[livetrain.recipes]\nthreshold = threshold_recipe:INFO\nbroken = no_such_module:X\n"


@contextmanager
def installed(folder):
    """Install the example recipe, beside one that is broken."""
    (info := folder / "site/threshold-1.0.dist-info").mkdir(parents=True)
    (info / "METADATA").write_text("Name: threshold\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text(ENTRY_POINTS)
    shutil.copy(Path(__file__).with_name("threshold_recipe.py"), info.parent)
    try:
        with pytest.MonkeyPatch.context() as monkeypatch:
            monkeypatch.syspath_prepend(info.parent)
            list_recipes.cache_clear()
            yield
    finally:
        list_recipes.cache_clear()


def test_the_commands_train_resume_and_predict_with_it(tmp_path, monkeypatch, capsys, caplog):
    monkeypatch.chdir(tmp_path)
    image, truth = blobs()
    tifffile.imwrite("a.tif", image)
    tifffile.imwrite("a_mask.tif", strokes_of(np.minimum(truth, 1)))
    train = "train a.tif a_mask.tif --run run --task threshold --sparse --epochs 1"
    predict = "predict", "run", "a.tif", "--out", "out"
    with installed(tmp_path):
        assert command(*train.split()) == command("resume", "run", "--epochs", 3) == 0
        assert command(*predict) == 0
    assert "broken is left out" in caplog.text
    assert (tifffile.imread("out/a.tif") == 1 + (truth > 0)).mean() > 0.9
    assert (command(*predict), "'threshold' is unknown" in capsys.readouterr().err) == (2, True)


def test_the_workbench_trains_and_previews_with_it(tmp_path):
    image, truth = blobs()
    with installed(tmp_path), closing(Workbench()) as bench:
        bench.selection.add(ImageLayer("a", image), LabelsLayer("b", strokes_of(truth.clip(0, 1))))
        bench.settings.kind, bench.settings.epochs = "threshold", 3
        assert "Paint dark pixels" in bench.status
        bench.train()
        while bench.is_busy:
            bench.background.executor.drain()
            bench.poll()
            if bench.run:
                bench.run.worker.wait(PATIENCE)
        while not (result := bench.previews[0].poll(View(*[(slice(0, 96), slice(0, 80))] * 3))):
            pass
    bench.run.worker.close()
    assert (result.labels == 1 + (truth > 0)).mean() > 0.9


def test_a_run_folder_cannot_name_code_to_import():
    with pytest.raises(lt.BadInput, match="is unknown"):
        find_recipe("os:system", sparse=True)


@short_epochs()
def test_a_pause_does_not_use_up_a_runs_seconds(monkeypatch):
    now = [0]
    monkeypatch.setattr(loop, "monotonic", lambda: now[0])
    config = RecipeConfig(sparse=False, images="", labels="", seconds=100)
    run = RecipeRun(TrainingData({"": [Example.of(*blobs())]}, config), None, 2)
    with run.worker as worker:
        worker.request_pause()
        worker.start()
        worker.pause()
        now[0] += 1000
        worker.resume()
        assert (worker.wait().outcome, run.clock.spent) == ("completed", 0)
