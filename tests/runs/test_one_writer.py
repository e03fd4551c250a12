"""Two workers on a disk whose locks do not reach the other machine."""

import shutil
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch

import pytest
import torch
from helpers import (
    PATIENCE,
    Gate,
    assert_same,
    codes,
    contents,
    gated,
    make_task,
    mlp,
    run,
    state_of,
    until_state,
)

import livetrain as lt
from livetrain._engine import remote_control
from livetrain._engine.checkpoints.writer import CheckpointWriter
from livetrain._runs.remote import Link, liveness, lock
from livetrain._runs.remote.commands import Command
from livetrain._runs.storage import RunFolder, codec, journal


@contextmanager
def on_another_machine(silence=PATIENCE):
    with (
        patch.object(lock, "_set_lock"),
        patch("platform.node", lambda: "elsewhere"),
        patch.object(liveness, "SILENCE", silence),
    ):
        yield


def partly_frozen():
    model = mlp()
    model.register_buffer("large", torch.randn(2**18))
    return make_task(model)


@pytest.fixture
def suspended(monkeypatch):
    """The gate at which the first worker's heartbeat stops."""
    gate, take = Gate(), remote_control.RemoteControl._take_commands
    monkeypatch.setattr(
        remote_control.RemoteControl, "_take_commands", lambda self: gate() or take(self)
    )
    yield gate
    gate.open()


def test_a_live_heartbeat_refuses_a_second_worker(tmp_path, monkeypatch):
    monkeypatch.setattr(remote_control, "_BEAT_SECONDS", 0)
    with gated(at=5, epochs=2, run_dir=tmp_path) as (first, gate):
        with on_another_machine(), pytest.raises(lt.RunInUse, match="livetrain stop"):
            lt.TrainingWorker(make_task(), run_dir=tmp_path, resume=True)
        gate.open()
        assert (first.wait(PATIENCE).outcome, first.findings) == ("completed", ())
    with on_another_machine(), patch.object(liveness, "sleep", pytest.fail):  # it has signed off
        assert run(make_task(), 3, run_dir=tmp_path, resume=True).status.epoch == 3


@patch("livetrain._engine.remote_control._IDLE_BEAT_SECONDS", 3600)
def test_the_silence_of_a_dead_run_is_waited_out_once(tmp_path):
    with lt.TrainingWorker(make_task(), run_dir=tmp_path / "live"):
        folder = shutil.copytree(tmp_path / "live", tmp_path / "dead")
    with on_another_machine(silence=0):
        assert not Link(folder).settle().alive
    with on_another_machine(), patch.object(liveness, "sleep", pytest.fail):
        assert run(make_task(), run_dir=folder, resume=True).status.epoch == 2


@patch("livetrain._engine.remote_control._IDLE_BEAT_SECONDS", 3600)
def test_of_two_that_start_at_once_one_is_refused(tmp_path):
    slow = RunFolder(tmp_path, resume=True)
    slow.lock()
    with on_another_machine(), lt.TrainingWorker(make_task(), run_dir=tmp_path):
        before = contents(tmp_path)
        with pytest.raises(lt.RunInUse):
            slow.begin({})
        assert contents(tmp_path) == before
    slow.close()


@pytest.mark.parametrize(
    ("owner", "name"),
    [
        (CheckpointWriter, "_save"),
        (CheckpointWriter, "_notice_vanished"),
        (journal, "append_history"),
        (codec, "write"),
        (RunFolder, "remove"),
    ],
)
def test_a_worker_that_wakes_to_a_takeover_changes_nothing_and_keeps_its_state(
    tmp_path, monkeypatch, suspended, owner, name
):
    """It is suspended in the middle of a save, after that has seen the folder as its own."""
    saving, usual, folder = Gate(), getattr(owner, name), tmp_path / "run"
    monkeypatch.setattr(owner, name, lambda *arguments: saving() or usual(*arguments))
    task = partly_frozen()
    task.on_epoch = lambda result: result.epoch == 5 and first.request_pause()
    with lt.TrainingWorker(task, run_dir=folder) as first:
        first.start()
        saving.wait(), suspended.wait(), until_state(first, "paused")
        with on_another_machine(silence=0):
            second = run(partly_frozen(), 7, run_dir=folder, resume=True, keep=3)
        Command.post(folder, "0" * 32, {"command": "stop"})
        before = contents(folder)
        saving.open(), suspended.open()
        with pytest.raises(lt.TrainingFailed, match="has taken over"):
            first.wait(PATIENCE)
    assert (contents(folder), codes(first), codes(second)) == (before, ["run-taken-over"], [])
    kept = lt.load_run(Path(first.findings[0].message.rpartition("saved in ")[2].rstrip(".")))
    assert_same(kept.snapshot().state_dict(), state_of(task.model))
    with lt.TrainingWorker(partly_frozen(), run_dir=folder, resume=True) as third:
        assert_same(state_of(third.task.model), state_of(second.task.model))
