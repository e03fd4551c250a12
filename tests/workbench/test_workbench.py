"""The dock's behaviour, with no display."""

import shutil

import numpy as np
import pytest
import tifffile
from dock_actions import close_layer, open_image, open_painted, paint, pick, saved, start, stop
from helpers import ROOT, Gate, blobs, calling_at, contents, make_task, run, script, strokes_of
from shortcuts import short_epochs

import livetrain as lt
from livetrain._engine.loops.schedule import CopySchedule
from livetrain._io.regions import whole
from livetrain._workbench import ImageLayer, LabelsLayer, View, handle, starting, strokes


def test_it_needs_no_qt_no_napari_and_at_first_no_torch():
    script("""
        from livetrain._workbench import Workbench
        bench = Workbench()
        bench.train()
        assert "Open a folder" in bench.problems[0]
        assert not {"qtpy", "napari", "torch"} & set(sys.modules)
    """)


def test_a_stroke_reaches_the_preview_and_the_disk(bench, until):
    image, labels = open_painted(bench)
    every_class = labels.data.copy()
    labels.data[labels.data == 3] = 0
    start(bench, until, bench.train)
    paint(bench, every_class)
    view, (preview,) = View(*[whole(image.shape)] * 3), bench.previews
    until(lambda: (r := preview.poll(view)) and (r.labels == blobs()[1] + 1).mean() > 0.9)
    np.testing.assert_array_equal(saved(bench), every_class)
    assert "The preview shows" in bench.status


def test_the_preview_does_not_wait_for_the_end_of_an_epoch(bench, until, monkeypatch):
    def new_run(*arguments):
        run = build(*arguments)
        calling_at(run.worker.task, 2, lambda: run.worker.submit(run.worker.snapshot))
        calling_at(run.worker.task, 3, first)
        calling_at(run.worker.task, 4, second)
        return run

    build, first, second = starting.new_run, Gate(), Gate()
    monkeypatch.setattr(starting, "new_run", new_run)
    image, _ = open_painted(bench)
    worker = start(bench, until, bench.train)
    view, (preview,) = View(*[whole(image.shape)] * 3), bench.previews
    until(lambda: preview.poll(view) and "shows step 2, during epoch 1." in bench.status)
    worker.submit(worker.snapshot)
    first.open()
    until(lambda: preview.poll(view) and "shows step 3, during epoch 1." in bench.status)
    assert (worker.status.state, worker.status.epoch) == ("running", 0)
    second.open()


def test_a_stroke_brings_snapshots_in_mid_epoch(bench, until, monkeypatch):
    monkeypatch.setattr(CopySchedule, "advance", lambda *_: None)
    monkeypatch.setattr(handle, "_EAGER_STEPS", 10**9)
    _, labels = open_painted(bench)
    with short_epochs(10**9):
        worker = start(bench, until, bench.train)
    until(lambda: worker.status.step > 10)
    assert worker.snapshot().step == 0
    paint(bench, 4 * (labels.data == 3).astype(np.uint8))
    until(lambda: 4 in worker.snapshot().state_dict()["values"])


@pytest.mark.parametrize("row", [0, 1], ids=["picked instead", "picked as well"])
def test_continue_learns_and_saves_another_image(bench, until, row):
    _, first = open_painted(bench)
    start(bench, until, bench.train)
    stop(bench, until)
    image, values = open_image(bench, 1, "B")
    bench.selection.add_pick() if row else pick(bench, image)
    bench.add_labels()
    bench.selection.picks[row].labels.data[:] = np.where(values == 3, 7, values)
    worker = start(bench, until, bench.continue_training)
    until(lambda: 7 in worker.task.model.classes and saved(bench, 1) is not None)
    np.testing.assert_array_equal(saved(bench, 0), first.data)
    assert (7 in saved(bench, 1), len(bench.previews)) == (True, 2)
    described = lt.load_run(bench.run.handle.folder).settings["dock"]
    assert [pair["images"] for pair in described] == [["A"], ["B"]]


def test_an_image_that_the_model_cannot_take_leaves_the_run_as_it_was(bench, until):
    open_painted(bench)
    start(bench, until, bench.train)
    stop(bench, until)
    last, before = bench.run, contents(bench.run.handle.folder)
    colours = np.random.default_rng(0).integers(255, size=(96, 80, 3), dtype=np.uint8)
    bench.selection.add(image := ImageLayer("B", colours, rgb=True))
    pick(bench, image)
    bench.add_labels()
    paint(bench, strokes_of(blobs()[1]))
    bench.continue_training()
    until(lambda: bench.problems)
    assert "channels differ" in bench.problems[0]
    assert (bench.run, contents(last.handle.folder)) == (last, before)


@pytest.mark.parametrize("dtype", [np.uint8, np.int32])
def test_deleted_strokes_come_back_in_the_layer_that_takes_their_place(bench, until, dtype):
    _, labels = open_painted(bench)
    labels.data = np.where(labels.data == 3, np.iinfo(dtype).max, labels.data.astype(dtype))
    start(bench, until, bench.train)
    close_layer(bench, labels)
    stop(bench, until)
    bench.add_labels()
    start(bench, until, bench.continue_training)
    dabs = np.zeros(labels.data.shape, np.uint8)
    dabs[1:3, :5] = 2
    new = paint(bench, dabs)
    np.testing.assert_array_equal(new.data, labels.data + dabs)
    until(lambda: np.array_equal(saved(bench), new.data))


def test_a_new_run_on_a_new_layer_starts_with_no_old_stroke(bench, until):
    _, labels = open_painted(bench)
    start(bench, until, bench.train)
    stop(bench, until)
    first = bench.run.handle.folder
    close_layer(bench, labels)
    bench.add_labels()
    new = paint(bench, np.where(labels.data < 3, labels.data, 0))
    start(bench, until, bench.train)
    assert saved(bench).max() == new.data.max() == 2
    np.testing.assert_array_equal(tifffile.imread(first / "labels/pair0_at_0_0.tif"), labels.data)


def test_late_strokes_stay_with_their_run_if_the_next_is_on_another_image(bench, until):
    _, labels = open_painted(bench)
    start(bench, until, bench.train)
    stop(bench, until)
    first = bench.run.handle.folder
    paint(bench, np.eye(96, 80, dtype=np.uint8))
    open_painted(bench, 1, "B")
    start(bench, until, bench.train)
    bench.background.executor.drain()
    np.testing.assert_array_equal(tifffile.imread(first / "labels/pair0_at_0_0.tif"), labels.data)


@pytest.mark.parametrize("order", ["A s B", "A B s", "s A B"])
@pytest.mark.parametrize("leave", ["switch", "close"])
def test_strokes_belong_to_their_image(bench, order, leave):
    a, b = ImageLayer("A", blobs(0)[0]), ImageLayer("B", blobs(1)[0])
    labels, (row,) = LabelsLayer("strokes", strokes_of(blobs(0)[1])), bench.selection.picks
    for name in order.split():
        bench.selection.add({"A": a, "B": b, "s": labels}[name])
    assert (row.image, row.labels) == (a, labels)
    pick(bench, b) if leave == "switch" else close_layer(bench, a)
    bench.train()
    assert (row.image, row.labels, bench.is_starting) == (b, None, False)
    assert "no strokes yet" in bench.problems[0]
    if leave == "close":
        bench.selection.add(a := ImageLayer("A again", a.data.copy()))
    pick(bench, a)
    assert row.labels is labels


def test_each_image_gets_the_labels_above_it_unless_the_user_says_otherwise(bench):
    images = [ImageLayer(str(n), blobs(n)[0]) for n in range(3)]
    labels = [LabelsLayer(str(n), blobs(n)[1]) for n in range(3)]
    bench.selection.add(*(layer for pair in zip(images, labels, strict=True) for layer in pair))
    (row,) = bench.selection.picks
    for n in (2, 1, 0):
        pick(bench, images[n])
        assert row.labels is labels[n]
    bench.selection.pick_labels(row, labels[2])
    assert [(pair.source.layer, pair.labels) for pair in bench.selection.pairs()] == [
        (images[0], labels[2])
    ]


def test_new_labels_fit_the_channels_that_are_chosen_now(bench, until):
    image, truth = blobs()
    bench.selection.add(ImageLayer("CYX", np.stack([image, -image, image])))
    bench.add_labels()
    paint(bench, np.broadcast_to(strokes_of(truth), (3, *truth.shape)))
    start(bench, until, bench.train)
    stop(bench, until)
    bench.settings.channels = "axis"
    bench.train()
    assert "press New" in bench.problems[0]
    bench.add_labels()
    paint(bench, strokes_of(truth))
    assert start(bench, until, bench.train).task.model.config.channels == 3


def test_continue_takes_the_learning_rate_that_is_on_show(bench, until):
    open_painted(bench)
    start(bench, until, bench.train)
    stop(bench, until)
    bench.set_learning_rate(0.00123)
    bench.poll()
    worker = start(bench, until, bench.continue_training)
    assert worker.pause().learning_rates == (0.00123,) == (bench.settings.learning_rate,)


@pytest.fixture(params=["dock", "classes-from-masks", "objects-from-masks", "objects-from-strokes"])
def stored(request, tmp_path):
    return shutil.copytree(ROOT / "tests/runs/format-1" / request.param, tmp_path / "run")


def test_looking_at_a_run_writes_nothing_and_resume_trains_it(bench, until, stored):
    before, epoch = contents(stored), lt.load_run(stored).epoch
    worker = start(bench, until, bench.open_run, stored)
    (preview,) = bench.previews
    until(lambda: preview.poll(View(*[whole(preview.pair.source.shape)] * 3)))
    until(lambda: worker.status.state == "paused" and "strokes" not in bench.background)
    assert (contents(stored), lt.load_run(stored).alive) == (before, False)
    bench.stop()
    worker.wait()
    assert contents(stored) == before
    start(bench, until, bench.open_run, stored).resume()
    until(lambda: lt.load_run(stored).epoch > epoch)
    assert (lt.load_run(stored).alive, len(bench.selection.images)) == (True, 1)


def test_continue_is_not_offered_for_a_run_of_the_users_own_model(bench, until, tmp_path):
    run(make_task(), run_dir=tmp_path / "run")
    assert start(bench, until, bench.open_run, tmp_path / "run") is None
    assert (bench.can_continue, bench.jobs.can_use_model) == (False, False)
    assert "own recipes" in bench.problems[0]
    assert len(bench.run.handle.history["loss"]) == 6


def test_strokes_that_could_not_be_saved_are_tried_again(bench, until, monkeypatch):
    def full_disk(*args, **keywords):
        raise OSError("No space left")

    open_painted(bench)
    start(bench, until, bench.train)
    with monkeypatch.context() as patch:
        patch.setattr(strokes, "write_piece", full_disk)
        labels = paint(bench, np.eye(96, 80, dtype=np.uint8))
        until(lambda: "No space left" in "".join(bench.problems))
    until(lambda: not bench.problems and np.array_equal(saved(bench), labels.data))


def test_a_run_that_is_called_off_never_starts_and_frees_its_folder(bench, monkeypatch):
    gate, build = Gate(), starting.new_run
    monkeypatch.setattr(starting, "new_run", lambda *args: (build(*args), gate())[0])
    open_painted(bench)
    bench.train()
    gate.wait()
    bench.stop()
    gate.open()
    bench.background.executor.drain()
    bench.poll()
    (folder,) = starting.runs_folder().iterdir()
    assert (bench.run, lt.load_run(folder).alive, lt.load_run(folder).step) == (None, False, 0)
