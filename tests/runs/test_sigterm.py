"""SIGTERM saves the runs of a process, and then ends it."""

import os
import signal

import pytest
from helpers import assert_same_run, codes, gated, run
from programs import loader_task
from shortcuts import run_forked

import livetrain as lt
from livetrain._engine import termination

pytestmark = pytest.mark.skipif(os.name == "nt", reason="has no SIGTERM")

PREAMBLE = """
        import multiprocessing, signal, threading, livetrain as lt
        from helpers import calling_at, make_task, until_state
        from programs import loader_task
        from livetrain._engine.termination import sigterm

        def terminate(*children):
            for pid in (os.getpid(), *(child.pid for child in children)):
                os.kill(pid, signal.SIGTERM)
            while not sigterm.has_come():
                os.sched_yield()
"""


def terminated(folder, source):
    source = f"{PREAMBLE}\n        os.chdir({str(folder)!r})\n{source}"
    assert "went on" not in run_forked(source, -signal.SIGTERM)


def test_all_runs_are_saved_although_the_main_thread_runs_no_python(tmp_path):
    terminated(
        tmp_path,
        """
        import ctypes

        def train():
            paused = lt.TrainingWorker(
                calling_at(make_task(), 2, lambda: paused.request_pause(at="step")), run_dir="a"
            )
            paused.start()
            until_state(paused, "paused")
            (child := multiprocessing.get_context("fork").Process(target=signal.pause)).start()
            child.terminate()
            child.join()
            assert (child.exitcode, sigterm.has_come()) == (-signal.SIGTERM, False)
            task = calling_at(make_task(), 5, lambda: (terminate(), until_state(last, "stopping")))
            (last := lt.TrainingWorker(task, run_dir="b")).start()
            last.wait()
            print("went on", flush=True)

        threading.excepthook = lambda failure: os._exit(print(failure, flush=True) or 1)
        threading.Thread(target=train).start()
        libc, mutex = ctypes.CDLL(None), ctypes.create_string_buffer(128)
        libc.pthread_mutex_init(mutex, None)
        libc.pthread_mutex_lock(mutex), libc.pthread_mutex_lock(mutex)  # like Qt's event loop
        """,
    )
    assert [lt.load_run(tmp_path / name).step for name in "ab"] == [2, 5]
    assert lt.connect(tmp_path / "b").status.outcome == "stopped"


@pytest.mark.parametrize("where", ["data", "validate"])
def test_a_signal_that_also_ends_a_loaders_processes_costs_no_step(tmp_path, where):
    terminated(
        tmp_path,
        f"""
        def fail():
            terminate()
            raise RuntimeError("DataLoader worker is killed by signal: Terminated.")

        with lt.TrainingWorker(loader_task({where}=fail), run_dir=".") as worker:
            worker.start()
            worker.wait()
        print("went on", flush=True)
        """,
    )
    saved = lt.load_run(tmp_path)
    assert (saved.epoch, saved.step, codes(saved)) == (0, 2 if where == "data" else 3, [])
    assert_same_run(run(loader_task(), run_dir=tmp_path, resume=True), run(loader_task()))


@pytest.mark.parametrize("is_set_first", [True, False])
def test_a_programs_own_handler_is_left_alone(tmp_path, is_set_first):
    got = []

    def handler(number, frame):
        got.append(number)

    signal.signal(signal.SIGTERM, handler if is_set_first else signal.SIG_DFL)
    try:
        with gated(run_dir=tmp_path) as (worker, _):
            if not is_set_first:
                signal.signal(signal.SIGTERM, handler)
            signal.raise_signal(signal.SIGTERM)
            assert (worker.status.state, termination.sigterm.has_come()) == ("running", False)
        signal.raise_signal(signal.SIGTERM)
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
    assert got == [signal.SIGTERM] * 2


def test_the_handler_is_there_only_while_a_run_with_a_folder_is_live(tmp_path):
    with gated():
        assert not termination._real_handler()
        with gated(run_dir=tmp_path / "a"):
            with gated(run_dir=tmp_path / "b"):
                pass
            assert termination._real_handler()
        assert not termination._real_handler()
