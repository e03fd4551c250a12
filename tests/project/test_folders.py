"""A folder as a project: its images, and keeping the work on them."""

import json
import os
import shutil
import textwrap
from pathlib import Path

import numpy as np
import pytest
import tifffile
from cell_images import strokes_for
from helpers import Gate, script
from PIL import ImageColor
from skimage.color import deltaE_ciede2000, rgb2lab

from livetrain._project import projects_folder, recent_folders
from livetrain._project.images import folder as folder_module
from livetrain._project.results import predictor, surveying
from livetrain._project.storage import labels, store

FIRST, SECOND, THIRD = (f"cells {n}.tif" for n in range(3))


def listing(folder):
    return {path: path.stat().st_mtime_ns for path in folder.rglob("*")}


@pytest.fixture
def record(user, folder, masks):
    """The ``project.json`` of a closed project, whose second image is painted all over."""
    user.open(folder).go_to(SECOND)
    user.paint(1)
    user.close()
    return user.project.store.path / "project.json"


def test_each_image_has_its_own_strokes_and_all_comes_back(user, new_user, folder, masks):
    before = listing(folder)
    user.open(folder).paint(strokes := strokes_for(masks[FIRST]))
    user.do(user.images.step, -1)
    assert (user.images.shown.image.name, user.strokes.any()) == (THIRD, False)
    user.project.classes.rename(2, "=Noyau é")
    user.settings.min_size = 12.5
    user.close()

    later = new_user().open(folder)
    assert (later.images.shown.image.name, later.states) == (THIRD, ["painted", "", ""])
    assert (later.project.classes.all[1].name, later.settings.min_size) == ("=Noyau é", 12.5)
    later.go_to(FIRST)
    np.testing.assert_array_equal(later.strokes, strokes)
    later.paint(0)
    assert (later.states, listing(folder), recent_folders()) == ([""] * 3, before, [folder])


@pytest.mark.parametrize("goes_back", [False, True])
def test_strokes_that_are_painted_while_the_next_image_loads_are_kept(
    user, folder, masks, monkeypatch, goes_back
):
    gate, load, layer = Gate(), folder_module._load, user.open(folder).images.strokes
    monkeypatch.setattr(folder_module, "_load", lambda *given: gate() or load(*given))
    user.bench.do(user.images.step, 1)
    gate.wait()
    layer.data[:] = 1
    layer.note_edit()
    user.bench.do(user.images.step, -goes_back)
    gate.open()
    user.go_to(SECOND)
    assert not user.strokes.any()
    user.go_to(FIRST)
    assert user.strokes.all()


@pytest.mark.parametrize("place", ["folder", "layers"])
@pytest.mark.parametrize("end", ["exit", "kill"])
def test_the_last_stroke_outlasts_the_program(user, folder, masks, tmp_path, place, end):
    source = f"""
        import os, pathlib, platformdirs, tifffile
        platformdirs.user_data_path = lambda name, **_: pathlib.Path({str(tmp_path)!r}, name)
        from livetrain._project import ImageLayer, Workbench, projects_folder
        bench, folder = Workbench(), pathlib.Path({str(folder)!r})
        if {place == "folder"}:
            bench.open_project(folder)
        else:
            bench.set_layers([ImageLayer("a", tifffile.imread(folder / {FIRST!r}))])
            bench.pick_brush(2)
        while not (layer := bench.project.images.strokes):
            bench.poll()
        layer.data[3] = 2
        layer.note_edit()
        assert not {{"qtpy", "napari", "torch"}} & set(sys.modules)
        if {end == "kill"}:
            while not any(projects_folder().glob("*/labels/*/strokes.tif")):
                bench.poll()
            os.kill(os.getpid(), 9)
    """
    assert script(textwrap.dedent(source), check=False).stderr == ""
    if place == "folder":
        user.open(folder)
    else:
        from livetrain._project import ImageLayer

        user.add(ImageLayer("renamed", tifffile.imread(folder / FIRST)))
    assert (user.strokes[3] == 2).all()


@pytest.mark.skipif(not hasattr(os, "fork"), reason="There is no fork here.")
def test_a_forked_child_exits_without_saving(user, tmp_path):
    script(f"""
        import os, pathlib, platformdirs, numpy as np
        platformdirs.user_data_path = lambda name, **_: pathlib.Path({str(tmp_path)!r}, name)
        from livetrain._project import ImageLayer, Workbench
        (bench := Workbench()).set_layers([ImageLayer("a", np.eye(9))])
        bench.pick_brush(2)
        bench.project.images.strokes.data[3] = 2
        bench.project.images.strokes.note_edit()
        if (child := os.fork()) == 0:
            bench.close()
        else:
            os._exit(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
    """)
    assert not projects_folder().exists()


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda data: '{"format": 3, "fol', "could not be read"),
        (lambda data: json.dumps(data | {"settings": {"ndim": "many"}}), "could not be read"),
        (
            lambda data: json.dumps(data | {"settings": {"kind": "spots"}}),
            "'spots' is not installed",
        ),
        (lambda data: json.dumps(data | {"run": "runs/gone"}), "no run folder"),
    ],
)
def test_a_damaged_record_costs_no_strokes(new_user, folder, record, spoil, words):
    record.write_text(spoil(json.loads(record.read_text())))
    user = new_user().open(folder)
    assert words in user.status + user.problems
    user.go_to(SECOND)
    assert (user.strokes.all(), user.states) == (True, ["", "painted", ""])


def test_damaged_strokes_are_named_and_left_alone(new_user, folder, record):
    (file,) = record.parent.glob("labels/*/strokes.tif")
    file.write_bytes(damaged := file.read_bytes()[:-40])
    user = new_user().open(folder)
    assert (str(file) in user.problems, user.editor, file.read_bytes()) == (True, None, damaged)


def test_a_newer_project_is_refused_and_left_alone(new_user, folder, record):
    record.write_text(text := json.dumps(json.loads(record.read_text()) | {"format": 99}))
    assert ("Update livetrain" in new_user().open(folder).problems, record.read_text()) == (
        True,
        text,
    )


def test_a_project_is_for_one_window(user, new_user, folder, masks, monkeypatch):
    monkeypatch.setattr(store, "LOCK_SECONDS", 0)
    user.open(folder)
    (other := new_user()).add_painted()
    project = other.project
    assert ("another window" in other.open(folder).problems, other.project) == (True, project)


@pytest.mark.parametrize("room_comes_back", [True, False])
def test_strokes_outlast_a_full_disk(user, folder, masks, monkeypatch, caplog, room_comes_back):
    def write_text(path, text):
        if path.is_relative_to(projects_folder()):
            raise OSError(28, "No space left on device")
        write(path, text)

    write = store.write_text
    user.open(folder)
    with monkeypatch.context() as full:
        for module in store, labels:
            full.setattr(module, "write_text", write_text)
        full.setattr("tempfile.tempdir", str(folder.parent))
        user.paint(1)
        user.until(lambda: "No space left" in user.problems)
        user.go_to(SECOND)
        user.go_to(FIRST)
        assert user.strokes.all()
        if not room_comes_back:
            user.close()
    place = user.project.store.path
    if room_comes_back:
        user.until(lambda: not user.project.store.has_unsaved and not user.problems)
    else:
        place = Path(caplog.text.partition("It is in ")[2].partition(". Copy")[0])
    assert tifffile.imread(next(place.glob("labels/*/strokes.tif"))).all()


def test_images_are_predicted_once_their_disk_is_back(user, folder, masks, model_file, monkeypatch):
    monkeypatch.setattr(predictor, "_RETRY_SECONDS", 0)
    user.open(folder)
    away = folder.rename(folder.with_name("away"))
    user.do(user.bench.load_model, model_file)
    user.until(lambda: user.states == ["problem"] * 3)
    away.rename(folder)
    user.until(lambda: user.states == ["predicted"] * 3 and not user.problems)


def test_an_error_on_one_image_does_not_stop_the_others(
    user, folder, masks, model_file, monkeypatch
):
    def look_at(opened, *rest):
        return look(opened, *rest) if opened.record.name != SECOND else {}["surprise"]

    look = surveying._look_at
    monkeypatch.setattr(surveying, "_look_at", look_at)
    user.open(folder).do(user.bench.load_model, model_file)
    user.until(lambda: user.states == ["predicted", "problem", "predicted"])
    assert "surprise" in user.images.images[1].problem


@pytest.mark.parametrize(("name", "cause"), [("nowhere", "no folder"), ("", "holds no")])
def test_a_folder_with_no_images_is_refused_and_the_project_stays(user, tmp_path, name, cause):
    (tmp_path / "empty").mkdir()
    project = user.project
    assert cause in user.open(tmp_path / "empty" / name).problems
    assert (user.project, list(projects_folder().glob("*"))) == (project, [])


def test_images_can_be_added_and_a_damaged_one_stops_nothing(user, folder, masks, tmp_path):
    user.open(folder)
    (folder / "broken.tif").write_text("no image")
    user.do(user.images.add_images, [Path(shutil.copy(folder / FIRST, tmp_path))])
    user.until(lambda: user.images.shown.image.file.parent == tmp_path.resolve())
    assert len(user.images.images) == 5
    user.go_to("broken.tif")
    assert ("broken.tif" in user.problems, user.states[0], user.editor) == (True, "problem", None)
    user.go_to(FIRST)
    assert (user.editor is not None, user.problems) == (True, "")
    user.do(user.bench.go_to_model, "spots")
    assert len(user.images.images) == 5


def test_axes_channels_series_and_calibration_are_the_files(user, folder):
    folder.mkdir()
    stack, size = np.random.default_rng(0).integers(999, size=(5, 2, 20, 30), dtype="u2"), (4, 4)
    described = {"axes": "ZCYX", "spacing": 2, "unit": "um"}
    tifffile.imwrite(folder / "a.tif", stack, imagej=True, resolution=size, metadata=described)
    with tifffile.TiffWriter(folder / "b.ome.tif") as file:
        for plane in stack[:2, 0]:
            file.write(plane, metadata={"axes": "YX"})
    tifffile.imwrite(folder / "c.tif", stack[:, 0], photometric="minisblack", metadata=None)
    images = user.open(folder).images
    assert (images.axes.axes, user.settings.ndim) == ("ZCYX", 3)
    assert [layer.shape for layer in images.source.layers] == [(5, 20, 30)] * 2
    assert list(images.source.geometry["scale"]) == [2, 0.25, 0.25]
    user.go_to("b.ome.tif")
    user.go_to("b.ome.tif", 1)
    np.testing.assert_array_equal(images.source.layer.data, stack[1, 0])

    user.go_to("c.tif")
    assert "--axes" not in (text := user.status + user.problems)
    assert ("Axes" in text, "TYX" in images.axes.options) == (True, True)
    user.do(images.set_axes, "TYX")
    assert images.axes.axes == "TYX"
    user.paint(1)
    user.do(images.set_axes, "CYX")
    assert (user.strokes.shape, user.strokes.any()) == ((20, 30), False)
    user.do(images.set_axes, "TYX")
    assert user.strokes.all()
    user.go_to("a.tif")
    assert images.axes.axes == "ZCYX"


def test_label_files_are_results_until_the_user_says_otherwise(user, folder, masks):
    tifffile.imwrite(folder / "cells 1_mask.tif", (masks[SECOND] > 0).astype(np.uint8) * 255)
    assert user.open(folder).states == ["", "labelled", ""]
    (row,) = user.export(folder)
    assert (row["image"], int(row["count"])) == (SECOND, len(np.unique(masks[SECOND])) - 1)

    user.settings.kind = "semantic"
    user.go_to(SECOND)
    np.testing.assert_array_equal(user.editor.result.data, (masks[SECOND] > 0) + 1)
    user.settings.label_files = "unused"
    user.scan()
    assert (user.editor.result, user.states) == (None, [""] * 3)  # the results are no images


def test_an_unclear_label_file_is_refused_with_no_word_of_options(user, folder, masks):
    tifffile.imwrite(folder / "cells 0_mask.tif", np.uint8(masks[FIRST] == 0))
    user.open(folder)
    assert (user.editor.result, "Edit > Invert" in user.status, "--" in user.status) == (
        None,
        True,
        False,
    )


@pytest.mark.skipif(os.name == "nt", reason="Its names are always Unicode.")
def test_a_name_that_is_not_unicode_keeps_its_strokes(user, new_user, folder, masks):
    try:
        (folder / FIRST).rename(folder / os.fsdecode(b"a\xe9.tif"))
    except OSError:
        pytest.skip("The file system refuses such names.")
    user.open(folder).paint(1)
    user.close()
    assert new_user().open(folder).strokes.all()


def test_labels_that_cannot_be_reached_are_not_taken_for_none(new_user, folder, record):
    (user := new_user().open(folder)).go_to(FIRST)
    away = (labels := record.with_name("labels")).rename(record.with_name("away"))
    user.go_to(SECOND)
    assert (user.editor, "cannot be read" in user.problems) == (None, True)
    away.rename(labels)
    user.until(lambda: user.editor)
    assert user.strokes.all()


def test_labels_whose_record_is_damaged_are_named(new_user, folder, record):
    (file,) = record.parent.glob("labels/*/image.json")
    file.write_text("{")
    assert str(file.parent) in new_user().open(folder).status


def test_undoing_a_correction_of_a_label_file_gives_the_file_back(user, folder, masks):
    tifffile.imwrite(folder / "cells 0_mask.tif", masks[FIRST])
    user.open(folder).use("Delete", np.argwhere(masks[FIRST])[9])
    assert user.states[0] == "checked"
    user.press("undo")
    assert user.states[0] == "labelled"


def test_the_commands_of_a_script_are_done_in_turn(user, folder, masks, model_file, tmp_path):
    user.bench.open_project(folder)
    user.bench.load_model(model_file)
    user.do(user.bench.save_project_as, tmp_path / "saved")
    assert (user.project.folder, user.project.store.path.name) == (folder, "saved")
    assert list(tmp_path.glob("saved/models/*/cells.livetrain"))


def test_the_first_colours_stand_out_on_grey_and_on_common_stains(user):
    grey = [f"#{n:02x}{n:02x}{n:02x}" for n in range(0, 256, 32)]
    eosin_haematoxylin_dab = ["#f0b4d2", "#e678b4", "#7846a0", "#8c96c8", "#c8a078", "#5a3219"]
    ours, theirs = (
        rgb2lab(np.uint8([ImageColor.getrgb(each) for each in colours]))
        for colours in (user.project.classes.colours[:3], grey + eosin_haematoxylin_dab)
    )
    assert min(deltaE_ciede2000(a, b) for a in ours for b in theirs) > 20
