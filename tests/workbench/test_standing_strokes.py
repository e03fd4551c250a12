"""Strokes and corrections stand at once: in the preview, the count and the export."""

import json
import shutil
from contextlib import nullcontext

import numpy as np
import pytest
import tifffile
from dock_actions import paint, saved, start, stop
from helpers import ROOT, contents
from project_actions import close, correct, export, open_folder, paint_on, preview_of
from shortcuts import command, short_epochs

from livetrain._drawing.object_labels import LOOSE_INSIDE, objects_in, unpacked
from livetrain._io.regions import shape_of, whole
from livetrain._workbench import ImageLayer, View
from livetrain._workbench.places import drafts_folder, projects_folder
from livetrain._workbench.strokes import StrokeStore
from livetrain.segmentation._recipes.base import SegmentationRecipe

STORED = ROOT / "tests/runs"
Y, X = np.indices((40, 100))
LEFT, RIGHT, FAR = ((Y - 20) ** 2 + (X - x) ** 2 < 12**2 for x in (20, 40, 80))
OBJECTS = np.uint8(np.where(LEFT | RIGHT, 1 + (X >= 30), 3 * FAR))
ACROSS, BETWEEN, OUTSIDE = np.s_[19:22, 18:43], np.s_[6:35, 28:32], np.s_[1:3, 5:95]
CUT = [(2, 30), (38, 30)]


def count(labels):
    return len(np.setdiff1d(labels, 0))


def learnt(bench):
    return bench.run.worker.task.data.examples


def stroke(bench, value, box):
    bench.workspace.strokes.data[box] = value
    bench.layer_changed(bench.workspace.strokes)


def counts(bench, until, out):
    """Return the number of objects in the export, once the screen and the list agree with it."""
    (row, *_), _ = export(bench, until, out)
    number, project = int(row["count"]), bench.project

    def is_on_screen():
        for preview in bench.previews:
            preview.poll(View(*[whole(preview.pair.source.shape)] * 3))
        return bench.measurements.current and bench.measurements.current.objects == number

    until(is_on_screen)
    if project:
        project.survey.forget()
        until(lambda: project.survey.is_up_to_date)
        assert project.images[0].count == number
    assert bench.problems == []
    return number


@pytest.fixture
def predictions(monkeypatch):
    """Each network predicts the pixels of the image. This lists its quick predictions."""
    made = []

    def predict(self, model, image, settings):
        box = settings.region or whole(image.extent)
        made.extend([box] * settings.quick)
        return nullcontext(np.uint32(image.read(box)).reshape(shape_of(box)))

    monkeypatch.setattr(SegmentationRecipe, "predict", predict)
    return made


@pytest.fixture
def project(bench, until, folder, model_file, predictions):
    folder.mkdir()
    tifffile.imwrite(folder / "a.tif", OBJECTS)
    project = open_folder(bench, until, folder)
    start(bench, until, bench.load_model, model_file)
    preview_of(bench, until)
    return project


@pytest.fixture
def layer(bench, until, model_file, predictions):
    bench.selection.add(ImageLayer("a", OBJECTS))
    start(bench, until, bench.load_model, model_file)
    bench.add_labels()
    preview_of(bench, until)


@pytest.mark.parametrize("place", ["project", "layer"])
def test_a_stroke_binds_and_unbinds_with_no_new_prediction(
    bench, until, predictions, place, request, tmp_path
):
    request.getfixturevalue(place)
    before = bench.previews[0].latest.labels
    stroke(bench, 2, ACROSS)
    after = preview_of(bench, until)
    assert (count(after), counts(bench, until, tmp_path / "out")) == (2, 2)
    np.testing.assert_array_equal(after[FAR], before[FAR])
    bench.do(bench.jobs.predict_image, tmp_path / "one.tif")
    until(lambda: not bench.jobs.current)
    assert count(tifffile.imread(tmp_path / "one.tif")) == 2
    stroke(bench, 0, ACROSS)
    assert (count(preview_of(bench, until)), len(predictions)) == (3, 1)


def test_full_masks_are_no_strokes(bench, until, layer, tmp_path):
    stroke(bench, 2, ACROSS)
    bench.settings.sparse = False
    assert counts(bench, until, tmp_path / "out") == 3


def test_the_later_of_a_stroke_and_a_correction_wins_also_on_another_day(
    bench, new_bench, until, project, folder, tmp_path
):
    stroke(bench, 2, ACROSS)
    correct(bench, until, "use", "Split", CUT)  # before the preview has shown the stroke
    assert (counts(bench, until, tmp_path / "1"), project.checked) == (3, None)
    np.testing.assert_array_equal(project.shown.result.data > 0, LEFT | RIGHT)
    close(bench)
    open_folder(bench := new_bench(), until, folder)
    assert counts(bench, until, tmp_path / "2") == 3
    stroke(bench, 2, np.s_[15:17, 18:43])
    assert counts(bench, until, tmp_path / "3") == 2
    correct(bench, until, "use", "Split", CUT)
    assert counts(bench, until, tmp_path / "4") == 3
    correct(bench, until, "undo")
    assert counts(bench, until, tmp_path / "5") == 2


def test_a_stroke_on_a_checked_image_counts_until_it_is_erased(bench, until, project, tmp_path):
    correct(bench, until, "accept")
    stroke(bench, 2, ACROSS)
    assert (counts(bench, until, tmp_path / "1"), project.corrections.can_accept) == (2, True)
    stroke(bench, 0, ACROSS)
    assert (counts(bench, until, tmp_path / "2"), project.corrections.can_accept) == (3, False)
    stroke(bench, 2, ACROSS)
    correct(bench, until, "use", "Delete", [(20, 20)])
    assert counts(bench, until, tmp_path / "3") == 1


def test_delete_paints_background_and_undo_spares_later_strokes(bench, until, project, tmp_path):
    correct(bench, until, "use", "Keep", [(20, 80)])
    correct(bench, until, "use", "Delete", [(20, 80)])
    np.testing.assert_array_equal(project.strokes.data, FAR)
    assert (counts(bench, until, tmp_path / "1"), project.shown.result) == (2, None)
    stroke(bench, 2, np.s_[20, 78:82])
    correct(bench, until, "undo")
    assert (np.count_nonzero(project.strokes.data), counts(bench, until, tmp_path / "2")) == (4, 3)


def test_redraw_keeps_just_its_outline_also_over_strokes(bench, until, project):
    stroke(bench, 1, np.s_[19:21, 78:82])
    correct(bench, until, "use", "Redraw", [(11, 71), (11, 89), (29, 89), (29, 71)])
    after, square = preview_of(bench, until), np.zeros(Y.shape, bool)
    square[11:30, 71:90] = True
    np.testing.assert_array_equal(after == after[20, 80], square)
    np.testing.assert_array_equal(project.shown.result.data > 0, square)
    assert (count(after), project.strokes.data[FAR & ~square].all()) == (3, True)


def test_a_correction_on_a_film_leaves_the_other_frames_alone(
    bench, until, folder, model_file, predictions
):
    folder.mkdir()
    tifffile.imwrite(
        folder / "a.tif", np.stack([OBJECTS] * 2), imagej=True, metadata={"axes": "TYX"}
    )
    project = open_folder(bench, until, folder)
    start(bench, until, bench.load_model, model_file)
    correct(bench, until, "use", "Merge", [(1, 20, 20), (1, 20, 40)])
    correct(bench, until, "use", "Delete", [(1, 20, 80)])
    assert [count(frame) for frame in project.shown.drawn.result(np.stack([OBJECTS] * 2))] == [3, 1]


@short_epochs()
def test_whole_objects_reach_the_learner_and_the_commands(
    bench, new_bench, until, project, tmp_path
):
    stroke(bench, 1, OUTSIDE)
    correct(bench, until, "use", "Merge", [(20, 20), (20, 40)])
    start(bench, until, bench.press_main)
    until(lambda: saved(bench) is not None)
    stop(bench, until)
    strokes, shapes = unpacked(saved(bench))
    np.testing.assert_array_equal(strokes, project.strokes.data)
    np.testing.assert_array_equal(objects_in(shapes) > 0, LEFT | RIGHT)
    bench.run.worker.close()
    copy = shutil.copytree(bench.run.handle.folder, tmp_path / "copy")
    np.testing.assert_array_equal(StrokeStore.load(copy, 2).examples[0].read_labels(), saved(bench))
    assert not command("resume", copy, "--epochs", bench.run.handle.status.epoch + 1)
    start(other := new_bench(), until, other.open_run, copy)
    assert (other.selection.labels, other.problems) == ([], [])
    other.press_main()
    until(lambda: learnt(other))
    np.testing.assert_array_equal(learnt(other)[0].read_labels(), saved(bench))


def test_the_strokes_of_a_project_of_format_1_join_nothing(
    bench, new_bench, until, project, folder, tmp_path
):
    stroke(bench, 2, ACROSS)
    close(bench)
    record = project.store.path / "project.json"
    record.write_text(json.dumps(json.loads(record.read_text()) | {"format": 1}))
    before = contents(project.store.path / "strokes")
    for day in ("1", "2"):
        project = open_folder(bench := new_bench(), until, folder)
        assert (counts(bench, until, tmp_path / day), project.strokes.data.max()) == (3, 2)
        assert LOOSE_INSIDE in project.shown.drawn.training_labels()
        close(bench)
    assert contents(project.store.path / "strokes") == before
    open_folder(bench := new_bench(), until, folder)
    paint_on(bench, 0)
    stroke(bench, 2, ACROSS)
    assert counts(bench, until, tmp_path / "3") == 2


def test_a_project_of_format_2_opens_whole(bench, until, folder, model_file, predictions, tmp_path):
    shutil.copytree(STORED / "format-project-2/images", folder)
    shutil.copytree(STORED / "format-project-2/project", projects_folder() / "as it was")
    layers = open_folder(bench, until, folder).shown.layers
    sizes = {role: np.count_nonzero(layer.data) for role, layer in layers.items()}
    assert sizes == {"strokes": 96, "accepted": FAR.sum(), "settled": 21, "loose": 75}
    start(bench, until, bench.load_model, model_file)
    assert counts(bench, until, tmp_path / "out") == 4


@pytest.mark.parametrize("number", [1, 2])
def test_a_draft_keeps_its_loose_strokes_through_runs_and_restarts(
    bench, benches, new_bench, until, predictions, number
):
    shutil.copytree(STORED / f"format-draft-{number}", drafts_folder())
    bench.selection.add(ImageLayer("a", OBJECTS))
    until(lambda: bench.workspace.strokes)
    stroke(bench, 2, np.s_[20, 76:84])
    bench.close()
    benches.pop().drafts.executor.drain()
    (bench := new_bench()).selection.add(ImageLayer("a", OBJECTS))
    until(lambda: bench.workspace.strokes)
    bench.settings.kind, strokes = "instance", bench.workspace.strokes.data
    with short_epochs():
        start(bench, until, bench.train)
    stop(bench, until)
    assert (saved(bench)[20, 20], saved(bench)[20, 80]) == (LOOSE_INSIDE, 2)
    until(lambda: not any(drafts_folder().iterdir()))
    start(later := new_bench(), until, later.open_run, bench.run.handle.folder)
    np.testing.assert_array_equal(later.workspace.strokes.data, strokes)
    assert count(preview_of(later, until)) == 3


def test_an_earlier_run_on_layers_tells_its_old_strokes_from_new_ones(
    bench, new_bench, until, tmp_path
):
    run = shutil.copytree(STORED / "format-1/objects-from-strokes", tmp_path / "run")
    strokes = np.zeros(Y.shape, np.uint8)
    strokes[ACROSS], strokes[OUTSIDE], strokes[8:12, 29] = 2, 1, 3
    for name, data in [("images", OBJECTS), ("labels", strokes)]:
        shutil.rmtree(run / name)
        (run / name).mkdir()
        tifffile.imwrite(run / name / "pair0_at_0_0.tif", data)
    record = json.loads((run / "run.json").read_text())
    layers = {"images": ["a"], "labels": "b", "shape": Y.shape, "rgb": False}
    record["settings"]["dock"] = [layers | {"channels_first": False}]
    (run / "run.json").write_text(json.dumps(record))

    start(bench, until, bench.open_run, run)
    np.testing.assert_array_equal(bench.workspace.strokes.data, strokes)
    new = paint(bench, np.uint8(2 * ((Y == 20) & (abs(X - 80) < 4)))).data
    until(lambda: np.array_equal(saved(bench), new))
    bench.press_main()
    until(lambda: learnt(bench))
    assert (learnt(bench)[0].values, bench.problems) == ([0, 1, 2, 3], [])
    bench.close()
    bench.run.worker.close()
    start(later := new_bench(), until, later.open_run, run)
    labels = later.workspace.strokes
    np.testing.assert_array_equal(labels.data, new)
    np.testing.assert_array_equal(labels.loose.data > 0, strokes == 2)
