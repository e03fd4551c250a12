"""Starting, feeding, continuing and opening a project's run."""

import shutil

import numpy as np
import pytest
import tifffile
from cell_images import strokes_for
from helpers import PATIENCE, Gate, blobs, calling_at, cells, contents, make_task, run, strokes_of
from shortcuts import command, short_epochs

import livetrain as lt
from livetrain._drawing.object_labels import objects_in, unpacked
from livetrain._engine.loops.schedule import CopySchedule
from livetrain._io.regions import whole
from livetrain._jobs import TrainedModel, pieces
from livetrain._project import ImageLayer, LabelsLayer, View
from livetrain._project.training import feeder, training
from livetrain._runs.storage import RunFolder
from livetrain.recipes import RecipeConfig
from livetrain.segmentation import Example
from livetrain.segmentation import make_task as make_recipe_task

FIRST, SECOND, THIRD = (f"cells {n}.tif" for n in range(3))
DAB = np.eye(96, 80, dtype=bool)


@pytest.fixture
def stopped(user):
    """The folder of a run on one painted layer."""
    user.add_painted()
    user.train()
    return user.stop()


def test_a_workers_preview_is_shown_as_soon_as_its_step_is_named(user):
    user.add_painted()
    user.train()
    user.until(lambda: user.project.previews.present)
    preview, results = user.project.previews.present, []

    def is_named():
        results.append(preview.poll(View(*[whole(preview.source.shape)] * 3)))
        return preview.controller.position

    user.until(is_named)
    assert results[-1] is not None


def test_a_stroke_reaches_the_run_its_folder_and_the_preview(user):
    user.add_painted()
    every_class = user.strokes.copy()
    user.paint(0, every_class == 3)
    user.train()
    user.paint(every_class)
    user.until(lambda: 3 in user.preview()[every_class == 0])
    user.until(lambda: np.array_equal(user.copy_in_run(), every_class))
    assert ("The preview shows" in user.status, "It trains on the CPU" in user.status) == (
        True,
        True,
    )


def test_the_preview_does_not_wait_for_the_end_of_an_epoch(user, monkeypatch):
    def launch(request):
        run = build(request)
        calling_at(run.worker.task, 2, lambda: run.worker.submit(run.worker.snapshot))
        calling_at(run.worker.task, 3, gate)
        return run

    build, gate = training.launch, Gate()
    monkeypatch.setattr(training, "launch", launch)
    user.add_painted()
    with short_epochs(9):
        user.train()
    user.preview()
    assert "shows step 2, during epoch 1." in user.status
    gate.open()


def test_a_stroke_brings_snapshots_in_mid_epoch(user, monkeypatch):
    monkeypatch.setattr(CopySchedule, "advance", lambda *_: None)
    monkeypatch.setattr(feeder, "_EAGER_STEPS", 10**9)
    user.add_painted()
    with short_epochs(10**9):
        worker = user.train()
    user.until(lambda: worker.status.step > 10)
    assert worker.snapshot().step == 0
    user.paint(4, DAB)
    user.until(lambda: 4 in worker.snapshot().state_dict()["values"])


@pytest.mark.parametrize("when", ["running", "stopped"])
def test_another_layer_joins_the_run_and_a_new_run_takes_only_open_ones(user, when):
    image, first = user.add_painted()
    user.train()
    if when == "stopped":
        user.stop()
    _, second = user.add_painted(1, "B")
    user.paint(7, DAB)
    user.remove(image)
    if when == "stopped":
        user.train()
    user.until(
        lambda: (
            7 in user.run.worker.task.model.classes
            and np.array_equal(user.copy_in_run(1), second.data)
        )
    )
    np.testing.assert_array_equal(user.copy_in_run(0), first.data)
    user.train("start_over")
    np.testing.assert_array_equal(user.learnt, [second.data])


def test_an_image_that_the_model_cannot_take_is_left_out_by_name(user, stopped):
    colours = np.random.default_rng(0).integers(255, size=(96, 80, 3), dtype=np.uint8)
    user.add(ImageLayer("B", colours, rgb=True))
    user.do(user.images.add_labels)
    user.paint(strokes_of(blobs()[1]))
    user.train()
    user.until(lambda: "does not learn from this image" in user.problems)
    assert ("channels differ" in user.problems, "pair" in user.problems) == (True, False)
    assert len(user.learnt) == 1


def test_a_stopped_run_keeps_the_strokes_that_it_was_trained_on(user, new_user, stopped):
    before = contents(stopped)
    user.paint(3, DAB)
    user.close()
    assert contents(stopped) == before
    (later := new_user()).do(later.bench.open_run, stopped)
    np.testing.assert_array_equal(later.strokes, user.strokes)
    assert contents(stopped) == before
    later.do(later.training.press_main)
    later.until(lambda: np.array_equal(later.copy_in_run(), user.strokes))


def test_train_goes_on_at_the_rate_that_is_on_show(user, stopped):
    user.do(user.training.set_learning_rate, 0.00123)
    assert user.train().pause().learning_rates == (0.00123,) == (user.settings.learning_rate,)
    assert user.run.handle.folder == stopped


def test_a_copy_of_a_run_brings_its_layers_with_their_channels_and_kept_objects(
    user, new_user, tmp_path, monkeypatch, predictions
):
    user.settings.kind, truth = "instance", blobs()[1]
    user.add(ImageLayer("A", np.stack([truth, truth]) * 1.0), LabelsLayer("s", strokes_of(truth)))
    user.train()
    user.stop()
    user.close()
    copy = shutil.copytree(user.run.handle.folder, tmp_path / "copy")
    monkeypatch.setattr("platformdirs.user_data_path", lambda name, **_: tmp_path / "theirs")
    (other := new_user()).do(other.bench.open_run, copy)
    assert [layer.name for layer in other.layers] == ["A", "A [1]", "s"]
    np.testing.assert_array_equal(other.strokes, user.strokes)
    assert (other.settings.kind, other.training.main_action, other.problems) == (
        "instance",
        "Resume",
        "",
    )
    assert other.train("start_over").task.model.config.channels == 2


def test_kept_objects_reach_the_learner_the_commands_and_a_copy_of_the_run(
    user, new_user, tmp_path, monkeypatch, model_file, predictions
):
    objects = np.zeros((40, 60), np.uint8)
    objects[5:15, 5:15], objects[20:30, 30:45] = 1, 2
    user.add(ImageLayer("a", objects))
    user.do(user.bench.load_model, model_file)
    user.do(user.bench.pick_brush, 1)
    user.paint(1, np.s_[36:])
    user.use("Keep", (25, 35))
    user.train()
    copy = shutil.copytree(user.stop(), tmp_path / "copy")
    strokes, shapes = unpacked(user.copy_in_run())
    np.testing.assert_array_equal([strokes, objects_in(shapes) > 0], [user.strokes, objects == 2])
    assert not command("resume", copy, "--epochs", user.run.handle.status.epoch + 1)
    user.close()
    monkeypatch.setattr("platformdirs.user_data_path", lambda name, **_: tmp_path / "theirs")
    (other := new_user()).do(other.bench.open_run, copy)
    np.testing.assert_array_equal(
        [other.strokes, other.editor.result.data > 0], [strokes, objects == 2]
    )


def test_only_painted_slices_are_kept_until_the_image_is_opened_again(user, new_user):
    stack, truths = (np.stack(part) for part in zip(*map(blobs, range(3)), strict=True))
    user.add(ImageLayer("stack", stack))
    user.do(user.images.add_labels)
    user.paint(strokes_of(truths[1]), 1)
    user.train()
    folder = user.stop()
    user.close()
    (later := new_user()).do(later.bench.open_run, folder)
    assert "Only the parts with strokes" in later.status
    later.paint(2, np.s_[0, 5])
    later.until(lambda: "outside the parts" in later.problems)
    later.do(later.images.pick_image, later.add(ImageLayer("the file", stack)))
    later.until(lambda: len(later.learnt) == 2 and not later.problems)
    assert len(later.layers.labels) == 1


def test_a_folder_is_learnt_as_its_labels_come_and_goes_on_another_day(
    user, new_user, folder, masks
):
    pixels = np.random.default_rng(0).random((2, 9, 9), "f4")
    tifffile.imwrite(folder / "two channels.tif", pixels, imagej=True, metadata={"axes": "CYX"})
    user.open(folder).do(user.training.press_main)
    assert "no strokes yet" in user.problems
    user.paint(strokes_for(masks[FIRST]))
    worker = user.train()
    assert "It trains on the CPU" in user.status
    user.go_to("two channels.tif")
    user.paint(1)
    user.until(lambda: "does not learn from this image" in user.problems)
    user.go_to(SECOND)
    user.until(lambda: user.project.is_trained)
    user.press("accept")
    user.until(lambda: {x.shape for x in user.learnt} == {masks[FIRST].shape, masks[SECOND].shape})
    user.close()

    later = new_user().open(folder)
    assert (later.run.handle.status.step, later.states[1]) == (worker.status.step, "checked")
    assert later.training.main_action == "Resume"
    later.do(later.training.press_main)
    later.until(lambda: later.run.handle.status.step > worker.status.step)
    assert len(later.learnt) == 2
    first = later.run.handle.folder
    later.train("start_over")
    assert later.run.handle.folder != first


def test_a_run_of_the_users_own_model_only_shows_its_curves(user, tmp_path):
    run(make_task(), run_dir=tmp_path / "run")
    user.do(user.bench.open_run, tmp_path / "run")
    assert (user.training.can_continue, user.project.is_trained) == (False, False)
    assert ("names no recipe" in user.problems, len(user.run.handle.history["loss"])) == (True, 6)


def test_copies_that_the_run_folder_could_not_take_are_tried_again(user, monkeypatch):
    def full_disk(*args, **keywords):
        raise OSError("No space left")

    user.add_painted()
    user.train()
    with monkeypatch.context() as patch:
        patch.setattr(pieces, "write_piece", full_disk)
        user.paint(3, DAB)
        user.until(lambda: "No space left" in user.problems)
    user.until(lambda: not user.problems and np.array_equal(user.copy_in_run(), user.strokes))


def test_strokes_from_while_a_run_gets_ready_are_saved_and_learnt(user, monkeypatch):
    gate, build = Gate(), training.launch
    monkeypatch.setattr(training, "launch", lambda request: (build(request), gate())[0])
    _, labels = user.add_painted()
    user.bench.do(user.bench.train)
    gate.wait()
    labels.data[DAB] = 3
    labels.note_edit()
    file = user.images.current.store.folder / "strokes.tif"
    user.until(lambda: file.exists() and np.array_equal(tifffile.imread(file), labels.data))
    gate.open()
    user.until(lambda: user.run and np.array_equal(user.copy_in_run(), labels.data))


def test_a_run_that_is_called_off_never_starts_and_frees_its_folder(user, monkeypatch):
    gate, build = Gate(), training.launch
    monkeypatch.setattr(training, "launch", lambda request: (build(request), gate())[0])
    user.add_painted()
    user.bench.do(user.bench.train)
    gate.wait()
    user.do(user.bench.stop)
    gate.open()
    user.bench.scheduler.drain(PATIENCE)
    user.bench.poll()
    (folder,) = user.project.store.runs.iterdir()
    assert (user.run, lt.load_run(folder).alive, lt.load_run(folder).step) == (None, False, 0)


def test_a_second_window_follows_a_run_and_may_take_it_over(user, new_user):
    user.add_painted()
    user.train()
    user.until(lambda: lt.load_run(user.run.handle.folder).epoch)
    (other := new_user()).do(other.bench.open_run, user.run.handle.folder)
    assert "not used until you train this run here" in other.status
    other.paint(3, DAB)
    user.stop()
    np.testing.assert_array_equal(user.copy_in_run(), user.strokes)
    other.until(lambda: other.training.can_continue)
    other.train()
    np.testing.assert_array_equal(other.copy_in_run(), other.strokes)
    user.do(user.training.press_main)
    assert (user.run.is_live, bool(user.problems), other.problems) == (False, True, "")


def test_resume_of_a_run_that_was_taken_over_follows_it(user, new_user, stopped):
    (other := new_user()).do(other.bench.open_run, stopped)
    user.train()
    other.do(other.training.press_main)
    other.until(lambda: "Another process is training" in other.status)
    assert (other.problems, [x for x in other.run.handle.findings if x.severity == "error"]) == (
        "",
        [],
    )


def test_train_goes_on_from_epochs_that_the_folder_could_not_take(user, monkeypatch):
    def full_disk(run):
        if run.path == folder:
            raise OSError("No space left")
        check(run)

    user.add_painted()
    first = user.train()
    folder, check = user.run.handle.folder, RunFolder.check_present
    user.until(lambda: lt.load_run(folder).epoch)
    with monkeypatch.context() as patch:
        patch.setattr(RunFolder, "check_present", full_disk)
        epoch = first.status.epoch
        user.until(lambda: first.status.epoch > epoch + 1)
        user.stop()
    assert max(lt.load_run(folder).checkpoint_steps) < first.status.epoch
    worker = user.train()
    assert worker.status.step >= first.status.step
    assert worker.history["loss"].values[: first.status.step] == first.history["loss"].values


@pytest.mark.parametrize(
    ("setting", "value", "words"),
    [("size", "medium", "keeps its own"), ("kind", "instance", "gets no new strokes")],
)
def test_a_run_goes_on_learning_after_a_change_of_settings_or_says_so(user, setting, value, words):
    user.add_painted()
    user.train()
    user.do(setattr, user.settings, setting, value)
    assert f"The settings have changed, and this run {words}" in user.status
    user.paint(2, 0)
    user.until(lambda: "feed" not in user.bench.scheduler)
    if setting == "size":
        user.until(lambda: (user.learnt[0][0] == 2).all())
    else:
        user.training.feed()
        user.bench.scheduler.drain(PATIENCE, "feed")
        assert not (user.learnt[0][0] == 2).all()


def model_from_masks(file, kind):
    image, masks = cells(0)
    labels = masks if kind == "instance" else np.uint8(masks > 0)
    network = make_recipe_task([Example.of(image, labels)], kind=kind, sparse=False).model.eval()
    config = RecipeConfig(kind=kind, sparse=False, images="", labels="", ndim=2)
    TrainedModel(config, network).save(file)
    return file


def test_strokes_fine_tune_a_model_of_objects_from_masks(user, tmp_path):
    user.add_painted()
    user.do(user.bench.load_model, model_from_masks(tmp_path / "m.livetrain", "instance"))
    assert user.train().task.model.config.has_seen_masks


def test_a_model_that_strokes_cannot_fine_tune_is_not_dropped_in_silence(user, tmp_path):
    user.add_painted()
    user.do(user.bench.load_model, model_from_masks(tmp_path / "m.livetrain", "semantic"))
    user.do(user.training.press_main)
    assert user.training.model.file
    assert "cannot fine-tune" in user.question.text
    user.answer("Train a new network")
    assert user.run.is_live
