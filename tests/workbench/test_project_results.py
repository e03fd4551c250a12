"""A folder as a project: training on it, correcting results, and writing them."""

import json
import shutil

import numpy as np
import pytest
import tifffile
from dock_actions import open_image, start, stop
from helpers import ROOT, blobs, cells, contents, strokes_of
from project_actions import (
    close,
    correct,
    export,
    go_to,
    open_folder,
    paint_on,
    preview_of,
    states,
    strokes_for,
)
from scipy import ndimage
from shortcuts import short_epochs

from livetrain._io.writing import prediction_in
from livetrain._jobs import TrainedModel
from livetrain._measuring.scores import object_scores, overlaps
from livetrain._workbench.places import projects_folder

FIRST, SECOND, THIRD = (f"cells {n}.tif" for n in range(3))


def count(labels):
    return len(np.setdiff1d(labels, 0))


def middle(labels, value):
    return np.round(ndimage.center_of_mass(labels == value)).astype(int)


def largest_two(labels):
    return np.argsort(-np.bincount(labels.ravel())[1:])[:2] + 1


def learnt(bench):
    return {each.shape for each in bench.run.worker.task.data._cache.examples}


@pytest.fixture
def project(bench, until, folder, masks, model_file):
    """It predicts with a loaded model."""
    project = open_folder(bench, until, folder)
    start(bench, until, bench.load_model, model_file)
    return project


def test_a_loaded_model_predicts_and_counts_all_images_with_no_training(
    bench, new_bench, until, project, folder, masks, tmp_path
):
    until(lambda: project.survey.is_up_to_date)
    assert (states(project), bench.is_busy) == (["predicted"] * 3, False)
    images, _ = export(bench, until, tmp_path / "out")
    assert prediction_in(tmp_path / "out/labels" / FIRST).holds == "objects"
    assert [int(row["count"]) for row in images] == (counts := [x.count for x in project.images])
    for name, mask in masks.items():
        labels = tifffile.imread(tmp_path / "out/labels" / name)
        assert object_scores(overlaps(labels, mask))[0][0.5] > 0.7
    close(bench)
    project = open_folder(later := new_bench(), until, folder)
    assert (later.run.model_file.name, [x.count for x in project.images]) == (
        "cells.livetrain",
        counts,
    )


def test_a_loaded_model_predicts_an_open_layer_and_adds_no_image(bench, until, model_file):
    image, _ = open_image(bench)
    start(bench, until, bench.load_model, model_file)
    until(lambda: bench.previews)
    assert bench.selection.layers == [image]
    assert [preview.pair.source.layer for preview in bench.previews] == [image]


def test_next_to_check_goes_to_the_least_sure_place_and_then_on(bench, until, project, folder):
    image = tifffile.imread(folder / THIRD)
    image[40:64, 16:40] = np.random.default_rng(0).uniform(0, 0.8, (24, 24))  # neither nor
    tifffile.imwrite(folder / THIRD, image)
    project.survey.forget()
    until(lambda: project.survey.is_up_to_date)
    project.browser.go_to_least_sure()
    assert project.browser.wanted.name == THIRD
    # The network may be least sure at the square's edge, and a place is 20 pixels wide.
    assert np.abs(np.subtract(project.browser.focus.point, (52, 28))).max() <= 12 + 10
    project.browser.go_to_least_sure()
    assert project.browser.wanted.name != THIRD


def test_each_tool_corrects_the_result_and_can_be_undone(bench, until, project):
    labels = preview_of(bench, until)
    (a, b), total = (middle(labels, value) for value in largest_two(labels)), count(labels)
    empty = np.unravel_index(ndimage.distance_transform_edt(labels == 0).argmax(), labels.shape)
    square = np.add(empty, [(-2, -2), (-2, 2), (2, 2), (2, -2)])
    across = np.add(a, [(0, -10), (0, 10)])
    for tool, points, gain in [("Delete", [a], -1), ("Split", across, 1), ("Redraw", square, 1)]:
        correct(bench, until, "use", tool, points)
        assert (count(preview_of(bench, until)), project.checked) == (total + gain, None)
        correct(bench, until, "undo")
        assert (count(preview_of(bench, until)), project.shown.result) == (total, None)
        assert not project.strokes.data.any()
    correct(bench, until, "use", "Merge", [a, b])
    merged = preview_of(bench, until)
    assert merged[*a] == merged[*b] != 0
    np.testing.assert_array_equal(project.shown.result.data > 0, merged == merged[*a])
    correct(bench, until, "use", "Delete", [empty])
    assert "no object there" in bench.problems[0]
    correct(bench, until, "discard")
    assert project.shown.result is None


def test_what_is_corrected_is_measured_and_never_predicted_over(
    bench, new_bench, until, project, folder, model_file, tmp_path
):
    labels = preview_of(bench, until)
    correct(bench, until, "accept")
    correct(bench, until, "use", "Delete", [middle(labels, largest_two(labels)[0])])
    checked = project.checked.data
    until(lambda: bench.measurements.text == f"{count(labels) - 1} objects")
    areas = bench.measurements.current.features["area"]
    go_to(bench, until, SECOND)
    labels = preview_of(bench, until)
    correct(bench, until, "use", "Keep", [middle(labels, kept := largest_two(labels)[0])])
    close(bench)

    other = TrainedModel.open(model_file)
    for weights in other.model.parameters():
        weights.data.zero_()
    other.save(tmp_path / "useless.livetrain")
    project = open_folder(later := new_bench(), until, folder)
    start(later, until, later.load_model, tmp_path / "useless.livetrain")
    _, objects = export(later, until, tmp_path / "out")
    assert [float(row["area"]) for row in objects if row["image"] == FIRST] == list(areas)
    np.testing.assert_array_equal(tifffile.imread(tmp_path / "out/labels" / FIRST), checked)
    result = tifffile.imread(tmp_path / "out/labels" / SECOND)
    np.testing.assert_array_equal(result == result[*middle(labels, kept)], labels == kept)


def test_filters_count_on_screen_as_in_the_table(bench, until, project, tmp_path):
    labels = preview_of(bench, until)
    bench.settings.drop_edge = True
    (row, *_), _ = export(bench, until, tmp_path / "out")
    assert 0 < int(row["count"]) < count(labels)
    until(lambda: bench.measurements.text.startswith(f"{row['count']} object"))


def test_size_limits_over_mixed_units_are_refused(bench, until, project, folder, tmp_path):
    calibration = {"imagej": True, "resolution": (2, 2), "metadata": {"unit": "um"}}
    tifffile.imwrite(folder / THIRD, tifffile.imread(folder / THIRD), **calibration)
    bench.settings.min_size = 20
    bench.do(bench.jobs.export_results, tmp_path / "out")
    until(lambda: not bench.jobs.current)
    assert "has areas in µm²" in bench.problems[0]
    assert not (tmp_path / "out").exists()


def test_an_unclear_label_file_is_refused_with_no_word_of_options(bench, until, folder, masks):
    tifffile.imwrite(folder / "cells 0_mask.tif", np.uint8(masks[FIRST] == 0))
    project = open_folder(bench, until, folder)
    opened = project.reader.open(project.images.find(FIRST, 0), project.reading)
    assert opened.labels is None
    assert ("Edit > Invert" in opened.notes[0], "--" in opened.notes[0]) == (True, False)


def test_training_takes_in_all_labels_as_they_come_and_goes_on_another_day(
    bench, new_bench, until, folder, masks
):
    tifffile.imwrite(
        folder / "two channels.tif",
        np.random.default_rng(0).random((2, 9, 9), "f4"),
        imagej=True,
        metadata={"axes": "CYX"},
    )
    project = open_folder(bench, until, folder)
    bench.press_main()
    until(lambda: bench.problems)
    assert "Nothing is painted" in bench.problems[0]
    paint_on(bench, strokes_for(masks[FIRST]))
    worker = start(bench, until, bench.press_main)
    go_to(bench, until, "two channels.tif")
    paint_on(bench, 1)
    until(lambda: "does not learn from this image" in "".join(bench.problems))
    assert "pair" not in "".join(bench.problems)
    go_to(bench, until, SECOND)
    until(lambda: bench.trained_run)
    correct(bench, until, "accept")
    until(lambda: learnt(bench) == {masks[FIRST].shape, masks[SECOND].shape})
    close(bench)
    worker.wait()

    project = open_folder(later := new_bench(), until, folder)
    until(lambda: later.main_action == "Resume" and later.can_press_main)
    assert (later.run.handle.status.step, states(project)[1]) == (worker.status.step, "checked")
    later.press_main()
    until(lambda: later.run.handle.status.step > worker.status.step and len(learnt(later)) == 2)
    first = later.run.handle.folder
    start(later, until, later.start_over)
    assert later.run.handle.folder != first


def test_the_names_of_classes_reach_the_tables_and_the_model(bench, until, folder, tmp_path):
    folder.mkdir()
    image, truth = blobs()
    tifffile.imwrite(folder / "a.tif", image)
    project = open_folder(bench, until, folder)
    bench.settings.kind = "semantic"
    until(lambda: project.browser.is_ready)
    bench.brush.pick_new_class()
    bench.classes.rename(3, "Gland é")
    paint_on(bench, strokes_of(truth))
    start(bench, until, bench.press_main)
    stop(bench, until)
    correct(bench, until, "use", "Redraw", [(0, 0), (0, 9), (9, 9), (9, 0)])
    kept = project.shown.layers["accepted"].data
    assert ((kept[1:9, 1:9] == 3).all(), kept[10:].any(), project.checked) == (True, False, None)
    _, rows = export(bench, until, tmp_path / "out")
    assert [row["class"] for row in rows] == ["Background", "Foreground", "Gland é"]
    bench.do(bench.jobs.save_model, file := tmp_path / "m.livetrain")
    until(lambda: not bench.jobs.current)
    assert TrainedModel.open(file).classes == bench.classes.all


@short_epochs()
def test_a_lone_plane_among_volumes_is_previewed_corrected_and_exported(
    bench, until, folder, tmp_path
):
    folder.mkdir()
    volume, mask = cells(0, (12, 40, 40))
    tifffile.imwrite(folder / "a.tif", volume, metadata={"axes": "ZYX"})
    tifffile.imwrite(folder / "b.tif", volume[6])
    project = open_folder(bench, until, folder)
    paint_on(bench, 1 + (mask > 0))
    start(bench, until, bench.train)
    go_to(bench, until, "b.tif")
    assert (bench.run.config.ndim, preview_of(bench, until).shape) == (3, (40, 40))
    correct(bench, until, "accept")
    until(lambda: len(learnt(bench)) == 2)
    stop(bench, until)
    images, _ = export(bench, until, tmp_path / "out")
    assert (int(images[1]["count"]), bench.problems) == (count(project.checked.data), [])


def test_an_unusual_image_is_marked_in_the_list_and_in_the_table(
    bench, until, project, folder, tmp_path
):
    tifffile.imwrite(folder / THIRD, 100 * tifffile.imread(folder / THIRD))
    project.survey.forget()
    until(lambda: project.survey.is_up_to_date)
    assert states(project) == ["predicted", "predicted", "unusual"]
    go_to(bench, until, THIRD)
    assert "times the gain of the training images" in bench.status
    images, _ = export(bench, until, tmp_path / "out")
    assert [bool(row["unusual"]) for row in images] == [False, False, True]


@short_epochs()
def test_an_earlier_releases_run_predicts_and_is_kept_when_train_starts_a_new_one(
    bench, until, folder
):
    stored = ROOT / "tests/runs"
    shutil.copytree(stored / "format-project-1/images", folder)
    kept = shutil.copytree(stored / "format-project-1/project", projects_folder() / "old")
    old = shutil.copytree(stored / "format-1/objects-from-strokes", kept / "runs/old")
    record = json.loads((kept / "project.json").read_text())
    (kept / "project.json").write_text(json.dumps(record | {"run": "old"}))
    before = contents(old).values()
    old = open_folder(bench, until, folder).store.runs / "old"
    assert "Training it again is advised. Press Train." in bench.status
    assert (bench.trained_run.handle.folder, bench.main_action) == (old, "Train")
    worker = start(bench, until, bench.press_main)
    stop(bench, until)
    assert worker.task.model.config.intensity
    assert (bench.run.config.start_from, "advised" in bench.status) == (str(old), False)
    assert sorted(contents(old).values()) == sorted(before)
