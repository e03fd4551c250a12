"""Strokes are painted here, and `livetrain resume` trains in another process."""

from contextlib import contextmanager

import numpy as np
import pytest
from dock_actions import open_painted, paint, saved, start, stop
from project_actions import go_to, open_folder, paint_on, strokes_for
from shortcuts import forked, short_epochs

import livetrain as lt
from livetrain._control import BadInput
from livetrain._io.regions import whole
from livetrain._workbench import View
from livetrain._workbench.strokes import StrokeStore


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


def dab(value):
    values = np.zeros((96, 80), np.uint8)
    values[value, :9] = value
    return values


def classes_of(bench):
    return bench.run.handle.latest_snapshot.state_dict()["values"].tolist()


@pytest.fixture
def run_dir(bench, until):
    open_painted(bench)
    with short_epochs():
        start(bench, until, bench.train)
    stop(bench, until)
    return bench.run.handle.folder


def test_strokes_reach_the_trainer_and_outlive_its_death(bench, until, run_dir):
    with trainer(run_dir):
        labels = paint(bench, dab(4))  # before the dock has noticed
        until(lambda: bench.main_action == "Pause" and 4 in classes_of(bench))
        until(lambda: bench.previews[0].poll(View(*[whole(labels.data.shape)] * 3)))
        bench.press_main()
        until(lambda: bench.run.handle.status.state == "paused")
        bench.set_learning_rate(0.001)
        bench.press_main()
        until(lambda: lt.connect(run_dir).status.state == "running")
        assert (lt.connect(run_dir).status.learning_rates, bench.problems) == ((0.001,), [])
    until(lambda: "has died" in bench.status)
    paint(bench, dab(5))
    until(lambda: np.array_equal(saved(bench), labels.data))
    with trainer(run_dir) as process:
        until(lambda: 5 in classes_of(bench) and bench.can_stop)
        bench.stop()
        until(lambda: bench.can_continue and not process.is_alive())
    assert "strokes" in {mark.kind for mark in lt.load_run(run_dir).history.marks}
    start(bench, until, bench.continue_training)
    assert (bench.run.pairs[0].labels, bench.problems) == (labels, [])
    assert lt.load_run(run_dir).settings["takes_strokes"] is False


def test_the_trainer_outlives_a_dock_that_is_killed_or_closed(new_bench, until, run_dir):
    painter = f"""
        import time
        from dock_actions import paint, saved
        from livetrain._workbench import Workbench
        (bench := Workbench()).open_run({str(run_dir)!r})
        while not bench.run:
            bench.poll(), time.sleep(0.01)
        values = 0 * saved(bench)
        values[0, :9] = 6
        paint(bench, values)
        while 6 not in saved(bench):
            bench.poll(), time.sleep(0.01)
        print(flush=True)
        time.sleep(60)
    """
    with trainer(run_dir):
        with forked(painter) as (_, output):
            assert output.readline() == "\n"
        start(bench := new_bench(), until, bench.open_run, run_dir)
        until(lambda: 6 in classes_of(bench))
        assert 6 in bench.run.pairs[0].labels.data
        bench.close()
        bench.background.executor.drain()
        assert lt.connect(run_dir).pause().state == "paused"


def test_strokes_on_another_image_of_a_project_reach_the_trainer(bench, until, folder, masks):
    first, second, _ = masks
    open_folder(bench, until, folder)
    bench.settings.kind = "semantic"
    paint_on(bench, strokes_for(masks[first]))
    with short_epochs():
        start(bench, until, bench.train)
    stop(bench, until)
    with trainer(bench.run.handle.folder):
        until(lambda: bench.main_action == "Pause")
        go_to(bench, until, second)
        paint_on(bench, 7 * (masks[second] > 0))
        until(lambda: 7 in classes_of(bench))
        assert (bench.run.worker, bench.problems) == (None, [])


def test_labels_that_show_before_their_image_are_taken_later(run_dir):
    store = StrokeStore.load(run_dir, 2)
    (first,) = before = store.pieces
    for name in ("labels", "images"):
        if name == "images":
            with pytest.raises(BadInput):
                store.read_changes(run_dir)
            assert store.pieces is before
        (run_dir / name / "pair1_at_0_0.tif").hardlink_to(run_dir / name / first.file_name)
    store.read_changes(run_dir)
    assert (len(store.pieces), store.pieces[first]) == (2, before[first])
