"""Two real gloo processes under torchrun, on loopback."""

import os
import runpy
from pathlib import Path

import numpy as np
import pytest
import tifffile
import torch
from helpers import ROOT, blobs, make_task, python

import livetrain as lt
from livetrain.segmentation import load_model, predict

PROGRAM = Path(__file__).with_name("scenarios.py")


def torchrun(*arguments, **keywords):
    path = os.pathsep.join(filter(None, [str(ROOT / "tests"), os.environ.get("PYTHONPATH")]))
    loopback = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    launcher = ["-m", "torch.distributed.run", *loopback, "--nproc-per-node=2"]
    return python(*launcher, *arguments, env=os.environ | {"PYTHONPATH": path}, **keywords)


def test_every_scenario_passes_on_both_ranks(tmp_path):
    """One test, because each launch costs three imports of torch."""
    result = torchrun(PROGRAM, tmp_path, check=False)
    for name in runpy.run_path(PROGRAM)["SCENARIOS"]:
        reports = [path.read_text() for path in tmp_path.glob(f"{name}/rank-*")]
        assert reports == ["passed"] * 2, "\n".join([name, *reports, result.stderr[-3000:]])
    assert result.returncode == 0, result.stderr


def test_the_example_trains_and_saves(tmp_path):
    output = torchrun(ROOT / "examples/distributed.py", tmp_path).stdout
    assert output == "completed after 160 steps: 1 + 1 + 1 + 1 = 4.00\n"
    assert lt.load_run(tmp_path).epoch == 10


def test_the_command_line_shares_out_its_images_and_resumes(tmp_path):
    for seed, lowest in enumerate([1, 0]):  # each rank's image lacks a class
        image, truth = blobs(seed)
        tifffile.imwrite(tmp_path / f"{seed}.tif", image)
        tifffile.imwrite(tmp_path / f"{seed}_mask.tif", np.where(truth == 2 * lowest, 0, truth + 1))
    command, run = ("-m", "livetrain"), tmp_path / "run"
    options = "train", tmp_path, tmp_path, "--sparse", "--run-dir", run, "--epochs", 1
    assert torchrun(*command, *options).stdout.count("with 2 processes") == 1
    assert "Trained for 3 epochs" in torchrun(*command, "resume", run, "--epochs", 3).stdout
    assert lt.load_run(run).findings == ()
    image, truth = blobs(5)
    assert (predict(load_model(run), image) == truth + 1).mean() > 0.9


def test_outside_torchrun_there_is_one_rank_and_no_group():
    with lt.process_group("cpu") as rank:
        assert rank == lt.Rank(index=0, size=1, device=torch.device("cpu"))
        with pytest.raises(lt.BadInput, match="torchrun"):
            lt.TrainingWorker(make_task(), distributed=True)


@pytest.mark.parametrize(("device", "remedy"), [("cuda:99", "each GPU"), ("gpu", "'cuda'")])
def test_a_device_that_is_not_there_is_refused(device, remedy):
    with pytest.raises(lt.BadInput, match=remedy), lt.process_group(device):
        pass
