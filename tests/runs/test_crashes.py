"""Real kills, and a failure at each call by which a save touches the disk."""

import errno
import itertools
import os
import random
from contextlib import contextmanager
from unittest.mock import patch

import pytest
from helpers import ROOT, assert_same_run, codes, python, run
from programs import intricate_task
from shortcuts import forked, run_forked

import livetrain as lt
from livetrain._engine import remote_control
from livetrain._engine.checkpoints import writer
from livetrain._runs.storage import codec

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(os.name == "nt", reason="needs fork and SIGKILL"),
]

EPOCHS = 6
CALLS = [(os, name) for name in ("fsync", "rename", "replace", "mkdir", "unlink", "rmdir")]


@contextmanager
def disk_calls(on_call):
    """Call back before each operation on the disk, and in the middle of each tensor file."""

    def interposed(function):
        return lambda *args, **keywords: (on_call(), function(*args, **keywords))[1]

    def save_in_halves(tensors, path, metadata, save=codec.save_file):
        save(tensors, path, metadata)
        content = path.read_bytes()
        path.write_bytes(content[: len(content) // 2])
        on_call()
        path.write_bytes(content)

    with pytest.MonkeyPatch.context() as monkeypatch:
        for owner, name in CALLS:
            monkeypatch.setattr(owner, name, interposed(getattr(owner, name)))
        monkeypatch.setattr(codec, "save_file", save_in_halves)
        yield


def train_with_a_rewind(folder, on_call):
    """Save at each boundary before going on, so that the calls come in a fixed order."""
    worker = lt.TrainingWorker(intricate_task(), EPOCHS, run_dir=folder, keep=3, guard="off")
    no_heartbeat = patch.object(remote_control, "POLL_SECONDS", None)
    with patch.object(writer, "TICK_SECONDS", None), no_heartbeat, worker:
        worker.request_pause()
        worker.start()
        for epoch in range(5):
            assert worker.pause().epoch == epoch
            worker._runner.drain()
            if epoch == 3:
                hooks = disk_calls(on_call)
                hooks.__enter__()
            if epoch < 4:
                with worker._barrier._changed:  # as one command: exactly one epoch more
                    worker.resume()
                    worker.request_pause()
        try:
            worker.rewind(worker.checkpoints[0])
            worker._runner.drain()
            with worker._barrier._changed:
                worker.resume()
                worker.request_pause(at="step")
            worker.pause()
            worker.close()
        finally:
            hooks.__exit__(None, None, None)
    return worker


def check_resumes(folder, straight):
    resumed = run(intricate_task(seed=99), EPOCHS, run_dir=folder, resume=True, guard="off")
    assert_same_run(resumed, straight)
    assert "run-damaged" not in codes(resumed)
    assert dict(lt.load_run(folder).history) == dict(straight.history)
    assert not list(folder.glob("checkpoints/.*"))


def count_calls(folder):
    calls = itertools.count()
    train_with_a_rewind(folder, lambda: next(calls))
    return next(calls)


@pytest.mark.parametrize("lasting", [False, True], ids=["once", "from then on"])
def test_a_full_disk_at_any_step_of_a_save_is_reported_and_harms_nothing(tmp_path, lasting):
    straight, total, reported = run(intricate_task(), EPOCHS), count_calls(tmp_path / "count"), 0
    assert total > 25
    for failing in range(total):
        calls = itertools.count()

        def fail(calls=calls, failing=failing):
            if (number := next(calls)) == failing or (lasting and number > failing):
                raise OSError(errno.ENOSPC, "No space left on device")

        worker = train_with_a_rewind(tmp_path / str(failing), fail)
        assert worker.status.outcome == "stopped"
        reported += any("No space left" in finding.message for finding in worker.findings)
        check_resumes(tmp_path / str(failing), straight)
    assert reported > total * 0.6  # the rest hit a clean-up, or got room from an old checkpoint


def test_a_kill_at_any_step_of_a_save_resumes_exactly(tmp_path):
    straight, total = run(intricate_task(), EPOCHS), count_calls(tmp_path / "count")
    run_forked(f"""
        import itertools, pathlib
        sys.path.insert(0, {str(ROOT / "tests/runs")!r})
        from test_crashes import intricate_task, train_with_a_rewind
        os.fsync = lambda descriptor: None
        train_with_a_rewind(pathlib.Path({str(tmp_path)!r}, "first"), int)  # for its imports
        # A thread that has been joined may still hold MKL's lock, which a child would inherit.
        while os.path.isdir("/proc") and len(os.listdir("/proc/self/task")) > 1:
            os.sched_yield()
        for fatal in range({total}):
            if (child := os.fork()) == 0:
                calls = itertools.count()
                folder = pathlib.Path({str(tmp_path)!r}, str(fatal))
                die = lambda: next(calls) == fatal and os.kill(os.getpid(), 9)
                train_with_a_rewind(folder, die)
                os._exit(0)
            assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == -9
    """)
    for fatal in range(total):
        check_resumes(tmp_path / str(fatal), straight)


JOB = f"""
import os, select, sys, torch, livetrain as lt
sys.path.insert(0, {str(ROOT / "tests")!r})
from programs import intricate_task
torch.set_num_threads(1)
with lt.TrainingWorker(intricate_task(), run_dir=sys.argv[1], resume=True) as worker:
    if os.fork() == 0:  # like a DataLoader's worker, it outlives its parent
        (closed := select.poll()).register(1, select.POLLERR)
        closed.poll()
        os._exit(0)
    worker.events.epoch_finished.connect(lambda result: print(result.epoch, flush=True))
    worker.start()
    worker.wait()
"""


def test_a_job_killed_again_and_again_from_outside_resumes_exactly(tmp_path):
    rng = random.Random(0)
    for _ in range(3):
        with forked(f"sys.argv[1:] = [{str(tmp_path)!r}]\n{JOB}") as (job, output):
            try:
                assert output.readline()
                target = lt.load_run(tmp_path).epoch + rng.randrange(5, 20)
                while lt.load_run(tmp_path).epoch < target:
                    assert output.readline()
                with pytest.raises(lt.RunInUse):
                    lt.TrainingWorker(intricate_task(), run_dir=tmp_path, resume=True)
            finally:
                job.kill()
                job.join()
            lt.TrainingWorker(intricate_task(), run_dir=tmp_path, resume=True).close()
    epochs = lt.load_run(tmp_path).epoch + 2
    assert epochs > 10
    resumed = run(intricate_task(seed=99), epochs, run_dir=tmp_path, resume=True)
    assert_same_run(resumed, run(intricate_task(), epochs))


def test_a_script_that_just_ends_saves_its_run(tmp_path):
    source = JOB.replace("with lt", "worker = lt").partition(" as worker")[0]
    source += "\nworker.start()\nworker.pause()\nworker.resume()\nprint(worker.pause().epoch)"
    assert int(python("-c", source, tmp_path).stdout) == lt.load_run(tmp_path).epoch
