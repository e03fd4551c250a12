"""A folder as a project: its images, and keeping the work on them."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tifffile
from helpers import Gate, cells
from project_actions import close, export, go_to, open_folder, paint_on, states, strokes_for

from livetrain._workbench import recent_folders
from livetrain._workbench.places import projects_folder
from livetrain._workbench.project import store
from livetrain._workbench.project.reading import digest_of, open_series
from livetrain._workbench.project.shown import ShownImage

FIRST, SECOND, THIRD = (f"cells {n}.tif" for n in range(3))


def listing(folder):
    return {path: path.stat().st_mtime_ns for path in folder.rglob("*")}


@pytest.fixture
def painted(bench, until, folder, masks):
    """The strokes on the second image of a project that has been closed."""
    open_folder(bench, until, folder)
    go_to(bench, until, SECOND)
    paint_on(bench, strokes := strokes_for(masks[SECOND]))
    close(bench)
    return strokes


def test_each_image_has_its_own_strokes_and_all_comes_back(bench, new_bench, until, folder, masks):
    before, project = listing(folder), open_folder(bench, until, folder)
    paint_on(bench, strokes := strokes_for(masks[FIRST]))
    project.browser.step(-1)
    until(lambda: project.browser.is_ready)
    assert (project.shown.image.name, project.strokes.data.any()) == (THIRD, False)
    until(lambda: states(project) == ["painted", "", ""])
    bench.classes.rename(2, "=Noyau é")
    bench.settings.min_size = 12.5
    close(bench)

    project = open_folder(later := new_bench(), until, folder)
    assert (project.shown.image.name, states(project)) == (THIRD, ["painted", "", ""])
    assert (later.classes.all[1].name, later.settings.min_size) == ("=Noyau é", 12.5)
    np.testing.assert_array_equal(go_to(later, until, FIRST).layers["strokes"].data, strokes)
    paint_on(later, 0)
    until(lambda: states(project) == ["", "", ""])
    assert (listing(folder), recent_folders()) == (before, [folder])


def test_strokes_that_are_painted_while_the_next_image_loads_are_kept(
    bench, until, folder, masks, monkeypatch
):
    project, gate, load = open_folder(bench, until, folder), Gate(), ShownImage.load
    monkeypatch.setattr(ShownImage, "load", lambda *given: gate() or load(*given))
    project.browser.step(1)
    gate.wait()
    paint_on(bench, 1)
    project.browser.step(-1)
    gate.open()
    until(lambda: project.browser.is_ready)
    assert (project.shown.image.name, project.strokes.data.min()) == (FIRST, 1)
    assert not go_to(bench, until, SECOND).layers["strokes"].data.any()
    assert go_to(bench, until, FIRST).layers["strokes"].data.all()


def test_the_last_stroke_is_saved_at_exit(bench, until, folder, masks, tmp_path):
    program = f"""
import platformdirs, pathlib
platformdirs.user_data_path = lambda name, **_: pathlib.Path({str(tmp_path)!r}) / name
from livetrain._workbench import Workbench
bench = Workbench()
bench.open_project({str(folder)!r})
while not (bench.project and bench.project.shown):
    bench.poll()
bench.project.strokes.data[3] = 2
"""
    subprocess.run([sys.executable, "-c", program], check=True, timeout=60)
    assert (open_folder(bench, until, folder).strokes.data[3] == 2).all()


@pytest.mark.parametrize("change", ["folder moved", "image renamed", "settings damaged"])
def test_strokes_are_found_again(new_bench, until, folder, painted, change):
    name = SECOND
    if change == "folder moved":
        folder = folder.rename(folder.with_name("moved"))
    elif change == "image renamed":
        (folder / SECOND).rename(folder / (name := "other.tif"))
    else:
        next(projects_folder().glob("*/project.json")).write_text('{"format": 1, "fol')
    project = open_folder(bench := new_bench(), until, folder)
    assert ("could not be read" in bench.status) == (change == "settings damaged")
    np.testing.assert_array_equal(go_to(bench, until, name).layers["strokes"].data, painted)
    assert states(project).count("painted") == 1


def test_strokes_do_not_go_with_another_image_of_that_name(new_bench, until, folder, painted):
    tifffile.imwrite(folder / SECOND, cells(7, painted.shape)[0])
    project = open_folder(bench := new_bench(), until, folder)
    assert (project.strokes.data.any(), states(project)) == (False, ["", "", ""])
    (kept,) = project.store.path.glob("strokes/*")
    assert f"kept in {kept}" in bench.status
    np.testing.assert_array_equal(tifffile.imread(kept), painted)


def test_a_project_of_format_1_opens_whole(bench, until, folder, tmp_path):
    frozen = Path(__file__).parents[1] / "runs/format-project-1"
    shutil.copytree(frozen / "images", folder)
    shutil.copytree(frozen / "project", projects_folder() / "as it was")
    project = open_folder(bench, until, folder)
    assert (states(project), project.shown.image.name) == (
        ["painted", "checked", "predicted"],
        SECOND,
    )
    assert (bench.classes.all[1].name, bench.settings.min_size) == ("Noyau é", 12.5)
    (row,), _ = export(bench, until, tmp_path / "out")
    assert (row["count"], float(row["total_area"])) == ("6", 977)
    layers = go_to(bench, until, FIRST).layers
    sizes = {role: np.count_nonzero(layer.data) for role, layer in layers.items()}
    assert sizes == {"strokes": 1408, "accepted": 193, "settled": 1408, "loose": 1408}


def test_a_newer_project_is_refused_and_left_alone(new_bench, until, folder, painted):
    (file,) = projects_folder().glob("*/project.json")
    file.write_text(text := json.dumps(json.loads(file.read_text()) | {"format": 3}))
    (bench := new_bench()).open_project(folder)
    until(lambda: bench.problems)
    assert ("Update livetrain" in bench.problems[0], file.read_text()) == (True, text)


def test_a_project_is_for_one_window(bench, new_bench, until, folder, masks, monkeypatch):
    monkeypatch.setattr(store, "_LOCK_SECONDS", 0)
    open_folder(bench, until, folder)
    (other := new_bench()).open_project(folder)
    until(lambda: other.problems)
    assert "another window" in other.problems[0]


def test_strokes_outlast_a_full_disk(bench, until, folder, masks, monkeypatch):
    def refuse(file, content):
        raise OSError(28, "No space left on device")

    project = open_folder(bench, until, folder)
    with monkeypatch.context() as full:
        full.setattr(store, "_write", refuse)
        paint_on(bench, 1)
        until(lambda: "No space left" in "".join(bench.problems))
        go_to(bench, until, SECOND)
        assert go_to(bench, until, FIRST).layers["strokes"].data.all()
    until(lambda: not bench.problems)
    assert tifffile.imread(next(project.store.path.glob("strokes/*.tif"))).all()


@pytest.mark.parametrize(("name", "cause"), [("nowhere", "no folder"), ("", "holds no")])
def test_a_folder_with_no_images_is_refused(bench, until, tmp_path, name, cause):
    (tmp_path / "empty").mkdir()
    bench.open_project(tmp_path / "empty" / name)
    until(lambda: bench.problems)
    assert (cause in bench.problems[0], list(projects_folder().glob("*"))) == (True, [])


def test_images_can_be_added_and_a_damaged_one_stops_nothing(bench, until, folder, masks, tmp_path):
    project = open_folder(bench, until, folder)
    (folder / "broken.tif").write_text("no image")
    bench.do(project.add_images, [Path(shutil.copy(folder / FIRST, tmp_path))])
    until(lambda: project.shown.image.file.parent == tmp_path.resolve())
    assert len(project.images) == 5
    assert go_to(bench, until, "broken.tif") is None
    assert ("broken.tif" in bench.problems[0], states(project)[0]) == (True, "problem")
    assert go_to(bench, until, FIRST)
    assert not bench.problems


def test_axes_channels_series_and_calibration_are_the_files(bench, until, folder):
    folder.mkdir()
    stack, size = np.random.default_rng(0).integers(999, size=(5, 2, 20, 30), dtype="u2"), (4, 4)
    described = {"axes": "ZCYX", "spacing": 2, "unit": "um"}
    tifffile.imwrite(folder / "a.tif", stack, imagej=True, resolution=size, metadata=described)
    with tifffile.TiffWriter(folder / "b.ome.tif") as file:
        for plane in stack[:2, 0]:
            file.write(plane, metadata={"axes": "YX"})
    tifffile.imwrite(folder / "c.tif", stack[:, 0], photometric="minisblack", metadata=None)
    project = open_folder(bench, until, folder)
    assert (project.axes.axes, bench.settings.ndim) == ("ZCYX", 3)
    assert [layer.shape for layer in project.source.layers] == [(5, 20, 30)] * 2
    assert list(project.source.geometry["scale"]) == [2, 0.25, 0.25]
    go_to(bench, until, "b.ome.tif")
    np.testing.assert_array_equal(
        go_to(bench, until, "b.ome.tif", 1).pair.source.layer.data, stack[1, 0]
    )

    go_to(bench, until, "c.tif")
    assert "--axes" not in (text := bench.status + "".join(bench.problems))
    assert "Axes" in text
    assert "TYX" in project.axes.options
    project.set_axes("TYX")
    until(lambda: project.shown and project.axes.axes == "TYX")
    assert go_to(bench, until, "a.tif").opened.stack.axes == "ZCYX"


def test_label_files_are_results_until_the_user_says_otherwise(bench, until, folder, masks):
    tifffile.imwrite(folder / "cells 1_mask.tif", (masks[SECOND] > 0).astype(np.uint8) * 255)
    project = open_folder(bench, until, folder)
    assert states(project) == ["", "labelled", ""]
    (row,), _ = export(bench, until, folder)
    assert (row["image"], int(row["count"])) == (SECOND, len(np.unique(masks[SECOND])) - 1)

    bench.settings.kind = "semantic"
    checked = go_to(bench, until, SECOND).layers["checked"]
    np.testing.assert_array_equal(checked.data, (masks[SECOND] > 0) + 1)
    bench.settings.label_files = "unused"
    until(lambda: project.shown and not project.checked and "scan" not in bench.background)
    assert states(project) == ["", "", ""]  # and the results were not taken for images


def test_an_image_is_known_by_its_stored_values_whatever_its_calibration(tmp_path):
    pixels = np.random.default_rng(0).integers(0, 2**16, (40, 30)).astype(np.uint16)
    digests = set()
    for line in ({}, {"cf": 0, "c0": -32768.0, "c1": 1.0}, {"cf": 0, "c0": 3.5, "c1": 0.01}):
        tifffile.imwrite(tmp_path / "a.tif", pixels, imagej=True, metadata=line)
        (image,) = open_series(tmp_path / "a.tif", None)
        assert np.array_equal(image.read()[0], pixels) == (not line)
        digests.add(digest_of(image))
    assert len(digests) == 1
