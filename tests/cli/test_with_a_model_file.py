"""The commands take a model file in place of its run."""

import shutil
import zipfile

import numpy as np
from helpers import ROOT, assert_same

import livetrain as lt


def test_each_command_gives_the_same_as_with_the_run(livetrain, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(ROOT / "tests/runs/format-1/classes-from-masks", "model")
    assert livetrain("export", "model", "--format", "livetrain", "--out", "model.livetrain")[0] == 0

    def results_of(source, out):
        data = "model/images", "model/labels"
        assert livetrain("predict", source, data[0], "--out", out)[0] == 0
        assert livetrain("export", source, "--format", "bioimageio", "--out", out / "a.zip")[0] == 0
        assert (
            livetrain("train", *data, "--run", out / "run", "--from", source, "--epochs", 0)[0] == 0
        )
        with zipfile.ZipFile(out / "a.zip") as package:
            maps = np.load(package.open("output.npy")).tobytes()
        return (out / "a.tif").read_bytes(), livetrain("evaluate", source, *data)[:2], maps

    assert results_of("model.livetrain", tmp_path / "a") == results_of("model", tmp_path / "b")
    tuned = [lt.load_run(f"{name}/run").snapshot().state_dict() for name in "ab"]
    assert tuned[0].pop("_extra_state") == tuned[1].pop("_extra_state")
    assert_same(*tuned)
