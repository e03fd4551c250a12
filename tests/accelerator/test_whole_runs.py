"""The gallery of failures, a real kill, and what each recipe learns."""

import numpy as np
import pytest
import torch
from helpers import error_of, noisy_and_clean, script, warnings_among
from integrity import test_gallery as gallery

import livetrain as lt
from accelerator.stand_in import DEVICE
from accelerator.test_recipes import CELLS, IMAGE, MASKS, TASKS, TRUTH
from livetrain._measuring.scores import object_scores, overlaps

pytestmark = pytest.mark.slow

KILLED = """
import os, torch, livetrain as lt
from accelerator import stand_in
from helpers import batches, calling_at, make_task, mlp, run
stand_in.register()
torch.manual_seed(0)
def die():
    worker._runner.drain()  # the second epoch is saved
    os._exit(9)
with torch.device(stand_in.DEVICE):
    task = calling_at(make_task(mlp()), {step}, die)
    with lt.TrainingWorker(task, 4, run_dir={folder!r}, resume=True) as worker:
        worker.start()
        worker.wait()
assert all(x.device.type == stand_in.DEVICE for x in task.model.parameters())
"""


@pytest.mark.parametrize("name", gallery.GALLERY)
@pytest.mark.usefixtures("on_device")
def test_a_failure_of_the_gallery_is_named(name):
    gallery.test_the_faulty_program_gets_its_lines_and_the_mended_one_nothing(name)


def test_a_killed_run_resumes_as_if_nothing_had_happened(tmp_path):
    def train(name, dies_at=99):
        ended = script(KILLED.format(step=dies_at, folder=str(tmp_path / name)), check=False)
        assert ended.returncode == 9 * (dies_at < 99), ended.stderr
        return lt.load_run(tmp_path / name)

    assert train("killed", dies_at=8).step == 6
    resumed, whole = train("killed"), train("whole")
    assert resumed.history["loss"].values == pytest.approx(whole.history["loss"].values)
    torch.testing.assert_close(resumed.snapshot().state_dict(), whole.snapshot().state_dict())


@pytest.mark.parametrize("name", TASKS)
def test_a_recipe_learns(name):
    noisy, clean = noisy_and_clean()
    given = noisy if name == "denoising" else CELLS if "objects" in name else IMAGE
    with lt.TrainingWorker(task := TASKS[name](), 3) as worker:
        worker.start()
        worker.wait()
        found = np.asarray(worker.preview(given).result().output)
    assert next(task.model.parameters()).device.type == DEVICE
    assert warnings_among(worker.findings) == []
    if name == "denoising":
        assert error_of(found, clean) < 0.7 * error_of(noisy, clean)
    elif "objects" in name:
        assert object_scores(overlaps(found, MASKS))[0][0.5] > 0.5
    else:
        assert np.mean(found == TRUTH + (name == "strokes")) > 0.8
