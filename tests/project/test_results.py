"""What a project predicts, counts and writes."""

import numpy as np
import pytest
import tifffile
from cell_images import read_table, strokes_for
from dock_user import count
from helpers import PATIENCE, Gate, blobs, calling_at, cells, strokes_of, trained
from scipy import ndimage
from shortcuts import command

from livetrain._datasets.examples import Example
from livetrain._io.regions import whole
from livetrain._io.writing import prediction_in
from livetrain._jobs import TrainedModel
from livetrain._measuring.scores import object_scores, overlaps
from livetrain._project import ImageLayer, ImagePreview, Job, View, count_of
from livetrain._project.results import surveying
from livetrain._project.training import feeder
from livetrain.recipes import RecipeConfig

FIRST, SECOND, THIRD = (f"cells {n}.tif" for n in range(3))


def middle_of_largest(labels):
    value = np.bincount(labels[labels > 0]).argmax()
    return tuple(np.round(ndimage.center_of_mass(labels == value)).astype(int))


@pytest.fixture
def predicting(user, folder, masks, model_file):
    user.open(folder).do(user.bench.load_model, model_file)


def test_a_loaded_model_predicts_and_counts_all_images_with_no_training(
    user, new_user, predicting, folder, masks, tmp_path
):
    user.predict_all()
    assert (user.states, user.training.is_busy) == (["predicted"] * 3, False)
    counts = [int(row["count"]) for row in user.export(tmp_path / "out")]
    assert prediction_in(tmp_path / "out/labels" / FIRST).holds == "objects"
    assert [image.count for image in user.images.images] == counts
    for name, mask in masks.items():
        labels = tifffile.imread(tmp_path / "out/labels" / name)
        assert object_scores(overlaps(labels, mask))[0][0.5] > 0.7
    user.close()
    later = new_user().open(folder)
    assert [image.count for image in later.images.images] == counts
    assert later.training.model.file.name == "cells.livetrain"


def test_a_loaded_model_predicts_an_open_layer_and_adds_no_image(user, model_file):
    image = user.add(ImageLayer("a", cells(0, gap=4)[0]))
    user.do(user.bench.load_model, model_file)
    assert (count(user.preview()) > 3, user.layers) == (True, [image])


def test_counts_are_marked_until_they_are_made_again(user, predicting, monkeypatch):
    user.predict_all()
    gate, look = Gate(), surveying._look_at
    monkeypatch.setattr(surveying, "_look_at", lambda *given: gate() or look(*given))
    user.paint(1)
    assert [image.is_stale for image in user.images.images] == [True, False, False]
    user.do(setattr, user.settings, "min_size", 9)
    assert all(image.is_stale for image in user.images.images)
    gate.open()
    user.predict_all()
    assert not any(image.is_stale for image in user.images.images)


def test_next_to_check_goes_to_the_least_sure_place_and_then_on(user, predicting, folder):
    image = tifffile.imread(folder / THIRD)
    image[40:64, 16:40] = np.random.default_rng(0).uniform(0, 0.8, (24, 24))  # neither nor
    tifffile.imwrite(folder / THIRD, image)
    user.scan()
    user.predict_all()
    user.do(user.images.go_to_least_sure)
    assert user.images.current.name == THIRD
    # The network may be least sure at the square's edge, and a place is 20 pixels wide.
    assert np.abs(np.subtract(user.images.focus.point, (52, 28))).max() <= 12 + 10
    user.do(user.images.go_to_least_sure)
    assert user.images.current.name != THIRD


def test_what_is_corrected_is_measured_and_never_predicted_over(
    user, new_user, predicting, folder, model_file, tmp_path
):
    labels = user.preview()
    user.press("accept")
    user.use("Delete", middle_of_largest(labels))
    checked = user.editor.result.data
    user.until(
        lambda: (
            user.project.measurements.current
            and count_of(user.bench) == f"{count(labels) - 1} objects"
        )
    )
    areas = user.project.measurements.current.features["area"]
    user.go_to(SECOND)
    labels = user.preview()
    user.use("Keep", place := middle_of_largest(labels))
    user.close()

    other = TrainedModel.open(model_file)
    for weights in other.model.parameters():
        weights.data.zero_()
    other.save(tmp_path / "useless.livetrain")
    (later := new_user().open(folder)).do(later.bench.load_model, tmp_path / "useless.livetrain")
    later.export(out := tmp_path / "out")
    objects = read_table(out / "objects.csv")
    assert [float(row["area"]) for row in objects if row["image"] == FIRST] == list(areas)
    np.testing.assert_array_equal(tifffile.imread(out / "labels" / FIRST), checked)
    result = tifffile.imread(out / "labels" / SECOND)
    np.testing.assert_array_equal(result == result[place], labels == labels[place])


def test_filters_count_on_screen_as_in_the_table_and_an_export_is_no_label(
    user, folder, masks, model_file, tmp_path
):
    (experiment := tmp_path.resolve() / "experiment").mkdir()
    user.open(folder.rename(experiment / "images")).do(user.bench.load_model, model_file)
    total, user.settings.drop_edge = count(user.preview()), True
    (row, *_) = user.export(experiment)
    assert 0 < int(row["count"]) < total
    user.until(lambda: count_of(user.bench).startswith(f"{row['count']} object"))
    user.settings.drop_edge = False
    user.scan()
    assert (int(user.export(tmp_path / "again")[0]["count"]), "labelled" in user.states) == (
        total,
        False,
    )


def test_size_limits_over_mixed_units_are_refused(user, predicting, folder, tmp_path):
    calibration = {"imagej": True, "resolution": (2, 2), "metadata": {"unit": "um"}}
    tifffile.imwrite(folder / THIRD, tifffile.imread(folder / THIRD), **calibration)
    user.settings.min_size = 20
    user.do(user.project.export_results, tmp_path / "out")
    assert ("has areas in µm²" in user.problems, (tmp_path / "out").exists()) == (True, False)


def test_an_unusual_image_is_marked_in_the_list_and_in_the_table(
    user, predicting, folder, tmp_path
):
    tifffile.imwrite(folder / THIRD, 100 * tifffile.imread(folder / THIRD))
    user.scan()
    user.predict_all()
    assert user.states == ["predicted", "predicted", "unusual"]
    user.go_to(THIRD)
    assert "times the gain of the training images" in user.status
    assert [bool(row["unusual"]) for row in user.export(tmp_path / "out")] == [False, False, True]


def test_an_export_while_pausing_has_the_weights_of_the_pause(user, folder, masks, tmp_path):
    user.open(folder).paint(strokes_for(masks[FIRST]))
    worker, gate = user.train(), Gate()
    user.until(lambda: user.project.is_trained)
    calling_at(worker.task, worker.pause().step + 1, gate)
    worker.resume()
    gate.wait()
    user.do(user.training.press_main)
    user.bench.do(user.project.export_results, tmp_path / "out")
    user.until(lambda: user.project.job and worker.status.state == "pausing")
    gate.open()
    user.until(lambda: not user.project.job)
    assert f"with the network of step {worker.status.step}." in user.status
    exported = tifffile.imread(tmp_path / "out/labels" / FIRST)
    user.until(
        lambda: (
            user.preview().any() is None
            or f"epoch {worker.status.epoch}"
            in user.project.previews.present.controller.caption(user.run.handle)
        )
    )
    assert count(user.preview()) == count(exported)


def test_a_job_can_be_cancelled(user, predicting, tmp_path, monkeypatch):
    gate, model_of = Gate(), Job.model
    monkeypatch.setattr(Job, "model", lambda job: gate() or model_of(job))
    user.bench.do(user.project.export_results, tmp_path / "out")
    gate.wait()
    user.project.cancel_job()
    gate.open()
    user.until(lambda: "Cancelled." in user.status)
    assert (user.problems, list(tmp_path.glob("out/**/*.*"))) == ("", [])


@pytest.mark.parametrize("values", [(0, 1, 2), (0, 0xFF00, 0xFF0000)], ids=["numbers", "colours"])
def test_a_class_has_one_value_in_all_results_of_a_model_from_masks(
    user, folder, tmp_path, predictions, values
):
    image, truth = blobs()
    mask = np.take(values, truth).astype("u4")
    network = trained([Example.of(image, mask)], 1)
    TrainedModel(RecipeConfig(sparse=False, images="", labels="", ndim=2), network).save(
        file := tmp_path / "m.livetrain"
    )
    folder.mkdir()
    for name in ("accepted", "kept", "labelled", "labelled_mask", "painted", "predicted"):
        tifffile.imwrite(folder / f"{name}.tif", mask)
    user.open(folder).do(user.bench.load_model, file)
    user.press("accept")
    user.go_to("kept.tif")
    user.use("Keep", middle_of_largest(truth))
    user.go_to("painted.tif")
    user.paint(user.project.classes.class_of(values[2]), truth == 2)
    np.testing.assert_array_equal(user.preview(), mask)
    rows = [{k: x for k, x in row.items() if "area" in k} for row in user.export(tmp_path / "out")]
    assert (rows, user.problems) == ([rows[0]] * 5, "")
    for result in (tmp_path / "out/labels").glob("*.tif"):
        np.testing.assert_array_equal(tifffile.imread(result), mask)


@pytest.mark.parametrize("place", ["folder", "layers"])
def test_the_names_of_classes_reach_the_tables_the_model_and_the_commands(
    user, folder, tmp_path, place
):
    image, truth = blobs()
    if place == "folder":
        folder.mkdir()
        tifffile.imwrite(folder / "a.tif", image)
        user.open(folder).do(setattr, user.settings, "kind", "semantic")
        user.paint(strokes_of(truth))
    else:
        user.add_painted()
    user.until(lambda: len(user.project.classes.all) == 3)
    user.project.classes.rename(3, "Gland é")
    user.train()
    run = user.stop()
    user.do(user.project.classes.rename, 1, "Glass")
    user.do(user.bench.pick_brush, 3)
    user.use("Redraw", (0, 0), (0, 9), (9, 9), (9, 0))
    kept = user.editor.result.data
    assert ((kept[1:9, 1:9] == 3).all(), kept[10:].any()) == (True, False)
    user.export(tmp_path / "out")
    names = [row["class"] for row in read_table(tmp_path / "out/objects.csv")]
    assert names == ["Glass", "Foreground", "Gland é"]
    user.do(user.project.start_job, lambda job: job.save_model(tmp_path / "dock.livetrain"))
    user.close()
    assert not command("export", run, "--format", "livetrain", "--out", tmp_path / "cli.livetrain")
    for name in ("dock", "cli"):
        assert TrainedModel.open(tmp_path / f"{name}.livetrain").classes == user.project.classes.all


def test_a_lone_plane_among_volumes_is_previewed_corrected_and_exported(user, folder, tmp_path):
    folder.mkdir()
    volume, mask = cells(0, (12, 40, 40))
    tifffile.imwrite(folder / "a.tif", volume, metadata={"axes": "ZYX"})
    tifffile.imwrite(folder / "b.tif", volume[6])
    user.open(folder).paint(1 + (mask > 0))
    user.train()
    user.go_to("b.tif")
    assert (user.training.model.config.ndim, user.preview().shape) == (3, (40, 40))
    user.press("accept")
    user.until(lambda: len(user.learnt) == 2)
    user.stop()
    rows = user.export(tmp_path / "out")
    assert (int(rows[1]["count"]), user.problems) == (count(user.editor.result.data), "")


def test_the_next_image_has_a_result_before_its_own_preview_comes(
    user, folder, model_file, predictions
):
    folder.mkdir()
    for number in 1, 2:
        tifffile.imwrite(folder / f"{number}.tif", np.pad(np.full((9, 9), number, "u1"), 9))
    user.open(folder).do(user.bench.load_model, model_file)
    user.until(lambda: user.project.previews.present)
    user.project.previews.present.controller.position = 1, 1  # as when it is on screen
    user.predict_all()
    user.go_to("2.tif")
    user.until(lambda: not user.project.previews.present.is_blank)
    assert user.project.previews.present.predicted(np.s_[0:27, 0:27]).max() == 2
    assert predictions == []


@pytest.mark.parametrize("stops", [False, True])
def test_a_stroke_is_shown_before_it_goes_to_the_run_unless_that_stops(user, monkeypatch, stops):
    monkeypatch.setattr(feeder, "_SHOWING_SECONDS", PATIENCE)
    user.add_painted()
    user.train()
    user.preview()
    preview, gate, bound = user.project.previews.present, Gate(), ImagePreview._bound
    user.settings.preview_every = 0  # so that no new prediction brings the stroke
    monkeypatch.setattr(ImagePreview, "_bound", lambda *given: gate() or bound(*given))
    user.images.strokes.data[:] = 1 + (np.indices(preview.source.shape)[0] > 9)
    user.images.strokes.note_edit()
    for _ in range(3):
        user.bench.poll()
        preview.poll(View(*[whole(preview.source.shape)] * 3))
        user.bench.scheduler.drain(PATIENCE, "feed")
    assert not user.learnt[0].all()
    if stops:
        user.do(user.bench.stop)
        user.until(lambda: user.learnt[0].all())
    gate.open()
    user.until(lambda: user.learnt[0].all())
