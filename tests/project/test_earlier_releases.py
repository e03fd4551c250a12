"""What earlier releases stored opens whole: projects, drafts and the dock's runs."""

import json
import shutil

import numpy as np
import pytest
import tifffile
from dock_user import count
from helpers import ROOT, contents

import livetrain as lt
from livetrain._drawing.object_labels import LOOSE_INSIDE
from livetrain._migrations import projects
from livetrain._project import ImageLayer, projects_folder

STORED = ROOT / "tests/runs"
Y, X = np.indices((40, 100))
LEFT, RIGHT, FAR = ((Y - 20) ** 2 + (X - x) ** 2 < 12**2 for x in (20, 40, 80))
OBJECTS = np.uint8(np.where(LEFT | RIGHT, 1 + (X >= 30), 3 * FAR))


def sizes(user):
    roles = {x: getattr(user.editor.drawn, x) for x in ("strokes", "kept", "settled", "loose")}
    return {role: np.count_nonzero(x.unpack()) for role, x in roles.items() if x}


@pytest.fixture
def stored(new_user, folder):
    def stored(number, **changes):
        shutil.copytree(STORED / f"format-project-{number}/images", folder)
        path = shutil.copytree(
            STORED / f"format-project-{number}/project", projects_folder() / "old"
        )
        record = json.loads((path / "project.json").read_text())
        (path / "project.json").write_text(json.dumps(record | changes))
        return path

    return stored


def test_a_project_of_format_1_opens_whole_each_time(new_user, stored, folder, tmp_path):
    stored(1)
    for day in "12":
        user = new_user().open(folder)
        assert user.states == ["painted", "checked", "predicted"]
        assert (user.project.classes.all[1].name, user.settings.min_size) == ("Noyau é", 12.5)
        assert day == "2" or user.images.current.name == "cells 1.tif"
        (row,) = user.export(tmp_path / day)
        assert (row["count"], float(row["total_area"])) == ("6", 977)
        user.go_to("cells 0.tif")
        assert sizes(user) == {"strokes": 1408, "kept": 193, "settled": 1408, "loose": 1408}
        user.close()


@pytest.mark.parametrize("number", [2, 3])
def test_a_later_project_opens_whole_and_its_loose_strokes_join_nothing(
    user, stored, folder, model_file, predictions, number
):
    stored(number)
    user.open(folder).do(user.bench.load_model, model_file)
    assert sizes(user) == {"strokes": 96, "kept": FAR.sum(), "settled": 21, "loose": 75}
    assert (count(user.preview()), LOOSE_INSIDE in user.editor.drawn.training_labels() % 256) == (
        4,
        True,
    )
    loose = user.editor.drawn.loose.unpack() > 0
    user.paint(0, loose)
    user.paint(2, loose)
    assert count(user.preview()) == 3


def test_a_project_of_format_4_opens_with_its_squares(
    user, stored, folder, model_file, predictions
):
    stored(4)
    user.open(folder).do(user.bench.load_model, model_file)
    user.predict_all()
    assert [(x.number, x.confirmed_with) for x in user.editor.drawn.squares] == [(1, 1), (2, 0)]
    assert user.project.squares.accuracy(user.project.basis).agreement["invented"] == 1
    assert np.array_equal(np.nonzero(user.editor.drawn.training_labels())[0], [0] * 96)


def test_a_project_of_format_5_has_its_own_and_its_erased_strokes_over_their_file(
    user, stored, folder
):
    stored(5)
    rows = user.open(folder).strokes.max(axis=1)
    assert {int(row): rows[row] for row in np.flatnonzero(rows)} == {3: 1, 20: 2}


@pytest.mark.parametrize("change", ["renamed", "other pixels", "away"])
def test_an_upgrade_loses_no_labels_of_images_that_have_changed(
    new_user, stored, folder, tmp_path, change
):
    stored(1, folder=str(folder))
    file = folder / "cells 0.tif"
    if change == "other pixels":
        tifffile.imwrite(file, tifffile.imread(file)[::-1])
    else:
        moved = file.rename((folder if change == "renamed" else tmp_path) / "a.tif")
    user = new_user().open(folder)
    if change == "away":
        assert "The labels of cells_0 wait" in user.status
        user.close()
        moved.rename(file)
        user = new_user().open(folder)
    user.go_to("a.tif" if change == "renamed" else file.name)
    assert (sizes(user)["loose"], user.question is None) == (1408, change == "away")


def test_an_upgrade_that_is_cut_short_is_made_again(new_user, stored, folder, monkeypatch):
    def write(*arguments):
        real(*arguments)
        raise OSError("No space left")

    stored(1)
    real = projects._move
    with monkeypatch.context() as patch:
        patch.setattr(projects, "_move", write)
        assert "could not be updated" in new_user().open(folder).problems
    assert new_user().open(folder).states[:2] == ["painted", "checked"]


def test_an_earlier_releases_run_predicts_and_is_kept_when_train_starts_a_new_one(
    user, stored, folder
):
    old = stored(1, run="old") / "runs/old"
    before = contents(shutil.copytree(STORED / "format-1/objects-from-strokes", old))
    assert "Training it again is advised. Press Train." in user.open(folder).status
    assert (user.project.is_trained, user.training.main_action) == (True, "Train")
    assert user.train().task.model.config.intensity
    assert (user.training.model.config.start_from, "advised" in user.status) == (str(old), False)
    assert contents(old) == before


@pytest.mark.parametrize("number", [1, 2])
def test_a_draft_keeps_its_loose_strokes_through_runs_and_restarts(new_user, predictions, number):
    drafts = shutil.copytree(
        STORED / f"format-draft-{number}", projects_folder().with_name("drafts")
    )
    (user := new_user()).add(ImageLayer("a", OBJECTS))
    user.paint(2, np.s_[20, 76:84])
    user.close()
    (user := new_user()).add(ImageLayer("a", OBJECTS))
    assert (len(user.layers), list(drafts.iterdir())) == (2, [])
    user.do(setattr, user.settings, "kind", "instance")
    user.train()
    assert (user.copy_in_run()[20, 20], user.copy_in_run()[20, 80]) == (LOOSE_INSIDE, 2)
    (later := new_user()).do(later.bench.open_run, user.stop())
    np.testing.assert_array_equal(later.strokes, user.strokes)
    assert count(later.preview()) == 3


def test_a_damaged_draft_is_named_and_left_alone(user):
    drafts = shutil.copytree(STORED / "format-draft-1", projects_folder().with_name("drafts"))
    (file,) = drafts.iterdir()
    file.write_bytes(file.read_bytes()[:-40])
    (drafts / "other.tif").write_text("not a draft")
    before = contents(drafts)
    user.add(ImageLayer("a", OBJECTS))
    assert (str(file) in user.problems, contents(drafts)) == (True, before)


@pytest.mark.parametrize(
    "name", ["dock", "classes-from-masks", "objects-from-masks", "objects-from-strokes"]
)
def test_looking_at_a_run_writes_nothing_and_resume_trains_it(user, tmp_path, name):
    run = shutil.copytree(STORED / "format-1" / name, tmp_path / "run")
    before, epoch = contents(run), lt.load_run(run).epoch
    user.do(user.bench.open_run, run)
    user.preview()
    assert (contents(run), lt.load_run(run).alive) == (before, False)
    user.stop()
    assert contents(run) == before
    user.do(user.bench.open_run, run)
    user.run.worker.resume()
    user.until(lambda: lt.load_run(run).epoch > epoch)
    assert (lt.load_run(run).alive, len(user.layers), user.problems) == (
        True,
        1 + (name == "dock"),
        "",
    )


def test_an_earlier_run_on_layers_tells_its_old_strokes_from_new_ones(user, new_user, tmp_path):
    run = shutil.copytree(STORED / "format-1/objects-from-strokes", tmp_path / "run")
    strokes = np.zeros(Y.shape, np.uint8)
    strokes[19:22, 18:43], strokes[1:3, 5:95], strokes[8:12, 29] = 2, 1, 3
    for name, data in [("images", OBJECTS), ("labels", strokes)]:
        shutil.rmtree(run / name)
        (run / name).mkdir()
        tifffile.imwrite(run / name / "pair0_at_0_0.tif", data)
    record = json.loads((run / "run.json").read_text())
    layers = {"images": ["a"], "labels": "b", "shape": Y.shape, "rgb": False}
    record["settings"]["dock"] = [layers | {"channels_first": False}]
    (run / "run.json").write_text(json.dumps(record))

    user.do(user.bench.open_run, run)
    np.testing.assert_array_equal(user.strokes, strokes)
    user.paint(2, np.s_[20, 77:84])
    user.do(user.training.press_main)
    user.until(lambda: np.array_equal(user.copy_in_run(), user.strokes))
    assert user.problems == ""
    user.close()
    (later := new_user()).do(later.bench.open_run, run)
    np.testing.assert_array_equal(later.strokes, user.strokes)
    np.testing.assert_array_equal(later.editor.drawn.loose.unpack() > 0, strokes == 2)


def test_strokes_on_a_run_that_is_only_opened_are_there_the_next_time(user, new_user, tmp_path):
    run = shutil.copytree(STORED / "format-1/dock", tmp_path / "run")
    user.do(user.bench.open_run, run)
    user.paint(3, np.s_[:5])
    user.close()
    (later := new_user()).do(later.bench.open_run, run)
    np.testing.assert_array_equal([x.data for x in later.layers.labels], [user.strokes])


def test_a_run_with_a_damaged_piece_is_not_trained_on_other_layers(user, tmp_path):
    run = shutil.copytree(STORED / "format-1/dock", tmp_path / "run")
    (run / "images/pair0_at_0_0.tif").write_text("damaged")
    user.add_painted()
    user.do(user.bench.open_run, run)
    assert ("pair0_at_0_0.tif" in user.problems, user.training.can_continue) == (True, False)
