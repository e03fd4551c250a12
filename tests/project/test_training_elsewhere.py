"""Strokes are painted here, and `livetrain resume` trains in another process."""

from contextlib import contextmanager

import numpy as np
import pytest
from cell_images import strokes_for
from shortcuts import forked

import livetrain as lt
from livetrain._control import BadInput
from livetrain._jobs import PieceFolder


@contextmanager
def trainer(folder):
    source = f"""
        sys.stdout.reconfigure(line_buffering=True)
        with short_epochs():
            command("resume", {str(folder)!r})
    """
    with forked(source) as (process, output):
        assert (line := output.readline()).startswith("Resuming"), line + output.read()
        yield process


def classes_of(user):
    return user.training.model.snapshot.state_dict()["values"].tolist()


@pytest.fixture
def run_dir(user):
    user.add_painted()
    user.train()
    return user.stop()


def test_strokes_reach_the_trainer_and_outlive_its_death(user, run_dir):
    with trainer(run_dir):
        user.paint(4, np.s_[4, :9])  # before the dock has noticed
        user.until(lambda: user.training.main_action == "Pause" and 4 in classes_of(user))
        user.preview()
        user.do(user.training.press_main)
        user.until(lambda: user.run.handle.status.state == "paused")
        user.do(user.training.set_learning_rate, 0.001)
        user.do(user.training.press_main)
        user.until(lambda: lt.connect(run_dir).status.state == "running")
        assert (lt.connect(run_dir).status.learning_rates, user.problems) == ((0.001,), "")
    user.until(lambda: "has died" in user.status)
    user.paint(5, np.s_[5, :9])
    with trainer(run_dir) as process:
        user.until(lambda: 5 in classes_of(user) and user.training.can_stop)
        user.do(user.bench.stop)
        user.until(lambda: user.training.can_continue and not process.is_alive())
    assert "strokes" in {mark.kind for mark in lt.load_run(run_dir).history.marks}
    user.train()
    assert (user.problems, lt.load_run(run_dir).settings["takes_strokes"]) == ("", False)


def test_the_trainer_outlives_the_dock(user, new_user, run_dir):
    user.close()
    with trainer(run_dir):
        (later := new_user()).do(later.bench.open_run, run_dir)
        later.paint(6, np.s_[0, :9])
        later.until(lambda: 6 in classes_of(later))
        later.close()
        assert lt.connect(run_dir).pause().state == "paused"


def test_strokes_on_another_image_of_a_folder_reach_the_trainer(user, folder, masks):
    first, second, _ = masks
    user.open(folder).do(setattr, user.settings, "kind", "semantic")
    user.paint(strokes_for(masks[first]))
    user.train()
    with trainer(user.stop()):
        user.until(lambda: user.training.main_action == "Pause")
        user.go_to(second)
        user.paint(7 * (masks[second] > 0))
        user.until(lambda: 7 in classes_of(user))
        assert (user.run.worker, user.problems) == (None, "")


def test_labels_that_show_before_their_image_are_taken_later(run_dir):
    ((key, first),) = (folder := PieceFolder(run_dir)).read(2).items()
    for name in ("labels", "images"):
        if name == "images":
            with pytest.raises(BadInput):
                folder.read(2)
        (run_dir / name / "pair1_at_0_0.tif").hardlink_to(run_dir / name / key.file_name)
    assert (len(folder.read(2)), folder.read(2)[key]) == (2, first)
