"""Going back to an earlier epoch of a run folder: in a fork, or in place."""

import json

import pytest
from helpers import assert_same_run, calling_at, contents, gated, run, until_state
from programs import intricate_task
from shortcuts import command

import livetrain as lt


@pytest.fixture
def folder(tmp_path):
    run(intricate_task(), 4, run_dir=tmp_path / "run", settings={"own": 1})
    (tmp_path / "run" / "notes.txt").write_text("mine")
    return tmp_path / "run"


def assert_goes_on_as_if_unbroken(folder):
    resumed = run(intricate_task(seed=9), 5, run_dir=folder, resume=True)
    assert_same_run(resumed, run(intricate_task(), 5))


@pytest.mark.parametrize(("options", "epoch"), [(["--epoch", 2], 2), ([], 4)])
def test_a_fork_resumes_exactly_and_leaves_the_run_as_it_is(folder, tmp_path, options, epoch):
    before = contents(folder)
    new = tmp_path / "new"
    assert command("fork", folder, new, *options) == 0
    fork = lt.load_run(new)
    assert (fork.checkpoints, fork.history.last_step, fork.settings["own"]) == (
        (epoch,),
        3 * epoch,
        1,
    )
    assert (fork.settings["forked_from"]["epoch"], (new / "notes.txt").read_text()) == (
        epoch,
        "mine",
    )
    assert_goes_on_as_if_unbroken(new)
    assert contents(folder) == before


def test_a_run_that_is_training_can_be_forked(tmp_path):
    with gated(at=4, run_dir=tmp_path / "run") as (worker, gate):
        (remote := lt.connect(tmp_path / "run")).request_pause()
        gate.open()
        remote.pause()
        fork = lt.fork(tmp_path / "run", tmp_path / "new", 1)
        assert (fork.alive, fork.step, worker.status.epoch) == (False, 3, 2)


def test_a_fork_from_a_pause_inside_an_epoch_has_its_weights_and_can_be_resumed(tmp_path):
    task = calling_at(intricate_task(), 8, lambda: worker.request_pause(at="step"))
    with lt.TrainingWorker(task, run_dir=tmp_path / "run") as worker:
        worker.start()
        until_state(worker, "paused")
        lt.connect(tmp_path / "run").pause(at="step")
        fork = lt.fork(tmp_path / "run", tmp_path / "new")
    assert (fork.snapshot().step, fork.checkpoints) == (8, (2,))
    assert_goes_on_as_if_unbroken(tmp_path / "new")


def test_a_run_with_no_process_is_rewound_in_its_folder(folder):
    assert command("rewind", folder, 2) == 0
    rewound = lt.load_run(folder)
    assert (rewound.checkpoints, rewound.history.last_step) == ((1, 2), 6)
    said = json.loads((folder / "status.json").read_text())["status"]
    assert (said["outcome"], said["epoch"], said["step"]) == ("stopped", 2, 6)
    assert (len(rewound.history.abandoned), lt.connect(folder).status.epoch) == (1, 2)
    assert_goes_on_as_if_unbroken(folder)


def test_what_cannot_be_done_changes_nothing(folder, tmp_path, capsys):
    before = contents(tmp_path)
    for words, message in (
        (["fork", folder, tmp_path], "is not empty"),
        (["fork", folder, folder / "inside"], "lies inside the run"),
        (["fork", folder, tmp_path / "new", "--epoch", 9], "Choose one of [1, 2, 3, 4]"),
        (["rewind", folder, 9], "Choose one of [1, 2, 3, 4]"),
    ):
        assert command(*words) == 2
        assert message in capsys.readouterr().err
    assert contents(tmp_path) == before
