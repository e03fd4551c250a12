"""The recipes and the commands, on the stand-in device."""

from itertools import pairwise

import pytest
import tifffile
import torch
from cell_images import strokes_for
from helpers import Gate, blobs, calling_at, cells, noisy_and_clean, run, strokes_of
from shortcuts import command, short_epochs

import livetrain as lt
from accelerator.stand_in import DEVICE, calls_on_this_thread
from livetrain import denoising, segmentation
from livetrain.segmentation import Example

IMAGE, TRUTH = blobs()
CELLS, MASKS = cells(shape=(64, 64))
TASKS = {
    "classes": lambda **k: segmentation.make_task([Example.of(IMAGE, TRUTH)], **k),
    "strokes": lambda **k: segmentation.make_task(
        [Example.of(IMAGE, strokes_of(TRUTH))], sparse=True, **k
    ),
    "objects": lambda **k: segmentation.make_task([Example.of(CELLS, MASKS)], kind="instance", **k),
    "objects from strokes": lambda **k: segmentation.make_task(
        [Example.of(CELLS, strokes_for(MASKS))], kind="instance", sparse=True, **k
    ),
    "denoising": lambda **k: denoising.make_task([noisy_and_clean()[0]], **k),
}


@pytest.mark.parametrize("name", TASKS)
@pytest.mark.usefixtures("no_time_for_data")
@short_epochs(8)
def test_a_recipe_learns_as_on_the_cpu_and_waits_once_a_step(name, counters):
    task, waits = TASKS[name](), []
    step, task.steps_per_epoch = task.step, 8
    task.step = lambda batch: waits.append(counters.waits) or step(batch)
    with lt.TrainingWorker(task, 1) as worker:
        worker.start()
        worker.wait()
        assert worker.preview(IMAGE).result().output.shape == IMAGE.shape
    assert (next(task.model.parameters()).device.type, worker.findings) == (DEVICE, ())
    assert [after - before for before, after in pairwise(waits[4:])] == [1, 1, 1]
    (on_cpu := TASKS[name](device="cpu")).steps_per_epoch = 8
    expected = run(on_cpu, 1).history["loss"].values
    assert worker.history["loss"].values == pytest.approx(expected, rel=0.02)


@pytest.mark.parametrize("name", ["objects from strokes", "denoising"])
@pytest.mark.usefixtures("on_device")
@short_epochs()
def test_a_recipe_trains_under_a_default_device(name):
    (task := TASKS[name]()).steps_per_epoch = 2
    assert run(task, 1).status.outcome == "completed"


@pytest.mark.usefixtures("like_mps")
@short_epochs()
def test_on_a_device_like_mps_the_layout_is_plain_and_new_strokes_do_not_touch_it():
    task, layouts = TASKS["strokes"](), set()
    for norm in (m for m in task.model.modules() if isinstance(m, torch.nn.BatchNorm2d)):
        norm.register_forward_pre_hook(lambda _, args: layouts.add(args[0].is_contiguous()))
    run(task, 1)
    assert layouts == {True}
    before = calls_on_this_thread()
    task.data.set_examples([Example.of(IMAGE, strokes_of(TRUTH) * 2)])
    assert (task.model.classes, calls_on_this_thread()) == ([1, 2, 3], before)


@pytest.mark.usefixtures("like_mps")
def test_on_a_device_like_mps_the_dock_makes_a_run_only_after_the_last_has_ended(monkeypatch):
    pytest.importorskip("psygnal")
    from dock_user import User

    from livetrain._project.training import training

    def new_run(*arguments):
        states.extend(worker.status.state for worker in workers)
        workers.append((run := build(*arguments)).worker)
        calling_at(run.worker.task, 1, gate)
        return run

    build, gate, states, workers = training.launch, Gate(), [], []
    monkeypatch.setattr(training, "launch", new_run)
    (user := User()).add_painted()
    user.train()
    gate.wait()
    user.bench.do(user.training.start_over)
    user.bench.scheduler.drain(0.5, "start")
    assert len(workers) == 1  # it waits for the step that is stuck
    gate.open()
    user.until(lambda: not user.bench.is_starting)
    user.close()
    assert (states, user.problems) == (["finished"], "")


@short_epochs()
def test_the_commands_say_where_they_train_and_a_run_moves_between_devices(tmp_path, capsys):
    for name, pixels in (("image", IMAGE), ("labels", TRUTH)):
        tifffile.imwrite(tmp_path / f"{name}.tif", pixels)
    files, folder = [tmp_path / "image.tif", tmp_path / "labels.tif"], tmp_path / "run"
    assert not command("train", *files, "--run", folder, "--epochs", 1)
    assert f"It runs on {DEVICE}:0 (" in capsys.readouterr().out
    assert not command("resume", folder, "--epochs", 2, "--device", "cpu")
    assert "on the CPU." in capsys.readouterr().out
    assert not command("resume", folder, "--epochs", 3)
    assert not command("predict", folder, files[0], "--out", tmp_path / "out")
    assert tifffile.imread(tmp_path / "out" / "image.tif").shape == IMAGE.shape
