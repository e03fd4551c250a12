"""Full disks, vanishing files and other processes: the latest state is kept."""

import errno
import json
import logging
import os
import shutil
import sys
import threading
from pathlib import Path

import pytest
from helpers import (
    PATIENCE,
    Gate,
    assert_same_run,
    codes,
    contents,
    gated,
    make_task,
    run,
    script,
    until_state,
)
from programs import intricate_task
from shortcuts import run_forked

import livetrain as lt
from livetrain._engine import runner
from livetrain._runs.storage import RunFolder, codec


class Disk:
    """Has room for so many checkpoints of one run."""

    def __init__(self, monkeypatch, folder):
        self.room, self.written, write = 100, [], codec.write

        def free():
            return self.room - len(list(folder.glob("checkpoints/[!.]*")))

        def writing(path, *arguments):
            if folder in path.parents and free() < 1:
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
            write(path, *arguments)
            self.written += [int(path.parent.name.split("-")[1])] * (path.stem == "state")

        monkeypatch.setattr(codec, "write", writing)
        monkeypatch.setattr(RunFolder, "free_bytes", lambda _: max(0, free()) * 10**9)


def train_to(worker, epoch):
    """Go on by one epoch at a time, with each save done before the next."""
    if worker.status.state == "idle":
        worker.request_pause()
        worker.start()
    while worker.pause().epoch < epoch:
        worker._runner.drain()
        with worker._barrier._changed:
            worker.resume()
            worker.request_pause()
    worker._runner.drain()


def test_on_a_tight_disk_old_checkpoints_make_room_but_not_the_best(tmp_path, monkeypatch):
    Disk(monkeypatch, tmp_path).room = 3
    scores = iter([5, 1, *[3] * 20])
    task = make_task(validate=lambda _: {"loss": next(scores)})
    with lt.TrainingWorker(task, run_dir=tmp_path, ignore=["overfitting"]) as worker:
        for epoch in range(1, 16):
            train_to(worker, epoch)
            assert lt.load_run(tmp_path).epoch == epoch
        assert lt.load_run(tmp_path).checkpoints == worker.checkpoints == (2, 14, 15)
    assert codes(worker) == []


def test_failed_saves_are_tried_again_unasked_and_newest_first(tmp_path, monkeypatch):
    disk, caught_up = Disk(monkeypatch, tmp_path), threading.Event()
    with lt.TrainingWorker(make_task(), run_dir=tmp_path) as worker:
        train_to(worker, 1)
        disk.room = 0
        train_to(worker, 4)
        assert (codes(worker), lt.load_run(tmp_path).epoch) == (["save-failed"], 1)
        monkeypatch.setattr(RunFolder, "write_findings", lambda *_: caught_up.set())
        with worker._runner.writer._lock:
            disk.room = 100
        assert caught_up.wait(PATIENCE)
        assert disk.written == [0, 1, 4, 3, 2]


@pytest.mark.parametrize("trouble", ["full", "renamed"])
def test_a_folder_that_stays_unusable_costs_no_training(tmp_path, monkeypatch, trouble):
    folder = tmp_path / "run"
    disk = Disk(monkeypatch, folder)
    with lt.TrainingWorker(intricate_task(), run_dir=folder) as worker:
        train_to(worker, 2)
        if trouble == "full":
            disk.room = 0
        else:
            folder = folder.rename(tmp_path / "renamed")
        train_to(worker, 4)
    place = Path(worker.findings[-1].message.rpartition("saved in ")[2].rstrip("."))
    assert (lt.load_run(place).epoch, lt.load_run(folder).epoch) == (4, 2)
    assert dict(lt.load_run(place).history) == dict(worker.history)

    disk.room = 100
    resumed = lt.TrainingWorker(intricate_task(seed=9), 6, run_dir=folder, resume=True)
    assert (resumed.status.epoch, codes(resumed)[-1]) == (4, "run-rescued")
    with resumed:
        train_to(resumed, 5)
        assert dict(lt.load_run(folder).history) == dict(resumed.history)
        assert {2, 3, 4, 5} <= set(lt.load_run(folder).checkpoints)
        resumed.rewind(2)
    last = lt.TrainingWorker(intricate_task(), 6, run_dir=folder, resume=True)
    assert last.status.epoch == 2  # the rescued state is older than the rewind
    last.close()
    assert_same_run(run(intricate_task(), 6, run_dir=folder, resume=True), run(intricate_task(), 6))


def test_what_no_place_takes_waits_in_memory_for_a_resume(tmp_path, monkeypatch):
    disk = Disk(monkeypatch, tmp_path)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    monkeypatch.setattr("platformdirs.user_data_path", lambda *_, **__: tmp_path / "data")
    with lt.TrainingWorker(make_task(), run_dir=tmp_path / "run") as worker:
        train_to(worker, 1)
        disk.room = 0
        train_to(worker, 3)
    assert "only in memory" in worker.findings[-1].message
    with pytest.raises(lt.BadInput, match="Free some space"):
        lt.TrainingWorker(make_task(), run_dir=tmp_path / "run", resume=True)
    disk.room = 100
    with lt.TrainingWorker(make_task(), run_dir=tmp_path / "run", resume=True) as resumed:
        assert resumed.status.epoch == 3


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="needs its limits and its data folder")
def test_what_no_place_takes_is_tried_again_at_exit(tmp_path):
    script(f"""
        import os, resource, helpers
        os.environ["XDG_DATA_HOME"] = {str(tmp_path)!r}
        limit = lambda size: resource.setrlimit(resource.RLIMIT_FSIZE, (size, -1))
        task = helpers.make_task(on_epoch=lambda _: limit(1000))
        worker = helpers.run(task, 3, run_dir={str(tmp_path / "run")!r})
        assert "only in memory" in worker.findings[-1].message
        limit(-1)
    """)
    assert [lt.load_run(place).epoch for place in tmp_path.glob("livetrain/rescued/*")] == [3]


def test_checkpoints_that_vanish_are_noticed_and_the_latest_is_saved_again(tmp_path):
    noticed = threading.Event()
    with lt.TrainingWorker(make_task(), run_dir=tmp_path) as worker:
        worker.events.finding_reported.connect(noticed.set)
        train_to(worker, 3)
        with worker._runner.writer._lock:
            shutil.rmtree(tmp_path / "checkpoints")
        assert noticed.wait(PATIENCE)
        worker._runner.drain()
        assert "epochs [0, 1, 2, 3] have vanished" in worker.findings[0].message
        assert worker.checkpoints == lt.load_run(tmp_path).checkpoints == (3,)


def test_what_is_left_of_a_vanished_checkpoint_is_not_deleted(tmp_path):
    with lt.TrainingWorker(make_task(), run_dir=tmp_path) as worker:
        train_to(worker, 2)
        next(tmp_path.glob("checkpoints/epoch-000001-*/state.safetensors")).unlink()
    assert worker.checkpoints == (0, 2)
    assert list(tmp_path.glob("checkpoints/damaged-epoch-000001-*/weights.safetensors"))


def test_saving_works_where_chmod_is_refused(tmp_path, monkeypatch):
    def refuse(*arguments, **keywords):
        raise PermissionError(errno.EPERM, "Operation not permitted")

    monkeypatch.setattr(os, "chmod", refuse)
    assert (codes(run(make_task(), run_dir=tmp_path)), lt.load_run(tmp_path).epoch) == ([], 2)


@pytest.mark.skipif(os.name == "nt", reason="Windows does not let a locked file be read")
def test_the_lock_holds_through_a_backup(tmp_path):
    with gated(at=5, run_dir=tmp_path / "run") as (worker, _):
        worker._runner.drain()
        shutil.copytree(
            tmp_path / "run", tmp_path / "backup", ignore=shutil.ignore_patterns(".*.partial")
        )
        run_forked(f"""
            import helpers, livetrain as lt, pytest
            folder = {str(tmp_path / "run")!r}
            assert lt.load_run(folder).alive
            with pytest.raises(lt.RunInUse):
                lt.TrainingWorker(helpers.make_task(), run_dir=folder, resume=True)
        """)
        assert not lt.load_run(tmp_path / "backup").alive


@pytest.mark.slow
@pytest.mark.skipif(os.name == "nt", reason="needs fork")
def test_a_forked_child_exits_and_leaves_the_run_to_its_parent(tmp_path):
    script(f"""
        import os, signal, helpers, livetrain as lt
        with lt.TrainingWorker(helpers.make_task(), run_dir={str(tmp_path)!r}) as worker:
            worker.start()
            worker.pause()
            if not (child := os.fork()):
                signal.alarm(20)  # less than the exit would wait for a thread
                sys.exit(7)
            assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 7
            assert lt.load_run({str(tmp_path)!r}).alive
    """)


def test_a_blocked_listener_does_not_block_closing(monkeypatch, caplog):
    monkeypatch.setattr(runner, "LISTENER_TIMEOUT", 0.01)
    gate = Gate()
    with caplog.at_level(logging.WARNING), lt.TrainingWorker(make_task(), 1) as worker:
        worker.events.epoch_finished.connect(gate)
        worker.start()
        gate.wait()
        until_state(worker, "finished")
    gate.open()
    assert "A listener has not returned" in caplog.text


@pytest.mark.skipif(os.name == "nt", reason="needs modes and links")
@pytest.mark.parametrize("place", ["data", "temporary", "a name that is taken"])
def test_a_rescued_state_is_private_and_only_the_users_own_is_resumed(tmp_path, monkeypatch, place):
    folder, data = tmp_path / "run", tmp_path / "data"
    disk = Disk(monkeypatch, folder)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    monkeypatch.setattr("platformdirs.user_data_path", lambda *_, **__: data)
    if place != "data":
        data.write_text("a file is in the way")
    run(make_task(), 9, run_dir=tmp_path / "planted")
    planted = contents(tmp_path / "planted")
    with lt.TrainingWorker(make_task(), run_dir=folder) as worker:
        if place == "a name that is taken":
            identity = json.loads((folder / "run.json").read_text())["id"]
            (tmp_path / f"livetrain-rescued-{identity}").symlink_to(tmp_path / "planted")
        train_to(worker, 1)
        disk.room = 0
        train_to(worker, 3)
    rescued = Path(worker.findings[-1].message.rpartition("saved in ")[2].rstrip("."))
    assert (rescued.stat().st_mode & 0o777, contents(tmp_path / "planted")) == (0o700, planted)
    with lt.TrainingWorker(make_task(), run_dir=folder, resume=True) as resumed:
        assert resumed.status.epoch == 3
