"""``train --strokes``."""

import numpy as np
import pytest
import tifffile
from shortcuts import command, short_epochs

import livetrain as lt
from livetrain._drawing.object_labels import EMPTY, FIRST_OBJECT, unpacked
from livetrain._jobs import read_data
from livetrain.recipes import RecipeConfig
from livetrain.segmentation import load_model

SHAPE = 48, 48


def painted(**rows):
    strokes = np.zeros(SHAPE, np.uint8)
    for row, value in rows.items():
        strokes[int(row[1:]), 6:26] = value
    return strokes


def write(root, **folders):
    """Each folder is a list with an array, or None, for each image."""
    rng = np.random.default_rng(0)
    images = [rng.integers(50, 200, SHAPE, np.uint8) for _ in folders["masks"]]
    for folder, arrays in {"images": images, **folders}.items():
        (root / folder).mkdir()
        for number, array in enumerate(arrays):
            if array is not None:
                tifffile.imwrite(root / folder / f"cell{number}.tif", array)
    paths = {"images": "images", "labels": "masks", "strokes": "strokes"}
    return {key: str(root / folder) for key, folder in paths.items()}


@pytest.fixture
def two_objects():
    masks = np.full(SHAPE, 255, np.uint8)
    masks[:32, :32] = 0
    masks[4:16, 4:16], masks[4:16, 16:28] = 1, 2
    return masks


def test_strokes_lie_on_top_of_masks_and_on_images_that_have_none(tmp_path, two_objects):
    strokes = [painted(r10=2, r40=1), None, painted(r5=2, r9=3)]
    paths = write(tmp_path, masks=[two_objects, two_objects, None], strokes=strokes)
    data = read_data(RecipeConfig(kind="instance", sparse=False, ignore=255, **paths))
    both, masked, alone = (unpacked(x.read_labels()) for x in data.training)
    assert np.array_equal(both[0], strokes[0])
    assert both[1][5, 5] == both[1][5, 27] >= FIRST_OBJECT  # the Inside stroke has joined them
    assert (masked[1][5, 5] != masked[1][5, 27], masked[0].any()) == (True, False)
    assert (masked[1][20, 20], masked[1][40, 40]) == (EMPTY, 0)
    assert (np.array_equal(alone[0], strokes[2]), alone[1].any()) == (True, False)


def test_only_an_image_with_neither_is_said_to_be_left_out(tmp_path, two_objects):
    paths = write(tmp_path, masks=[two_objects, None, None], strokes=[None, painted(r5=2), None])
    notes = read_data(RecipeConfig(kind="instance", sparse=False, ignore=255, **paths)).notes
    (note,) = (each for each in notes if "left out" in each)
    assert ("cell2.tif" in note, "cell1.tif" in note) == (True, False)


def test_such_a_run_trains_resumes_and_is_shared(tmp_path, two_objects, capsys):
    images, masks, strokes = write(
        tmp_path, masks=[two_objects] + [None] * 8, strokes=[painted(r10=2, r40=1)] * 9
    ).values()
    run, options = tmp_path / "run", ["--task", "instance", "--ignore", 255, "--epochs", 1]
    with short_epochs():
        assert command("train", images, masks, "--strokes", strokes, "--run", run, *options) == 0
        assert "on 9 images and validating on 0" in capsys.readouterr().out
        assert command("resume", run, "--epochs", 2) == 0
    assert lt.load_run(run).epoch == 2
    assert command("export", run, "--format", "livetrain", "--out", tmp_path / "a.livetrain") == 0
    assert strokes.encode() not in (tmp_path / "a.livetrain").read_bytes()
    assert load_model(tmp_path / "a.livetrain").config.kind == "instance"
    assert command("predict", run, images, "--out", strokes) == 2


@pytest.mark.parametrize(
    ("classes", "stroke_values", "expected"),
    [((0, 1), (1, 2), (0, 1)), ((0, 7), (7, 7), (7, 7)), ((1, 2), (2, 3), (2, 3))],
)
def test_strokes_count_the_classes_from_1_if_0_is_one(tmp_path, classes, stroke_values, expected):
    masks = np.uint8(np.where(np.arange(48)[:, None] < 24, *classes) * np.ones(SHAPE))
    strokes = painted(r40=stroke_values[0], r10=stroke_values[1])
    paths = write(tmp_path, masks=[masks, None], strokes=[strokes] * 2)
    both, alone = read_data(RecipeConfig(sparse=False, **paths)).training
    assert (both.read_labels()[40, 10], both.read_labels()[10, 10]) == expected
    assert np.array_equal(both.read_labels()[strokes == 0], masks[strokes == 0])
    assert np.array_equal(alone.read_ignored(), strokes == 0)
    assert alone.values == sorted(set(expected))


@pytest.mark.parametrize(
    ("options", "value", "cause"),
    [
        ([], 1, "not clear which class a stroke is"),
        (["--task", "instance"], 7, "1 on the background and 2 inside"),
        (["--sparse"], 1, "this run has no masks"),
    ],
)
def test_strokes_that_do_not_fit_are_refused(tmp_path, capsys, options, value, cause):
    masks = np.pad(np.ones((16, 16), np.uint8), 16)
    images, masks, strokes = write(tmp_path, masks=[masks], strokes=[painted(r5=value)]).values()
    run = tmp_path / "run"
    assert command("train", images, masks, "--strokes", strokes, "--run", run, *options) == 2
    assert cause in " ".join(capsys.readouterr().err.split())
    assert not run.exists()


def test_an_object_stays_whole_across_the_pieces_of_a_large_image(tmp_path, monkeypatch):
    monkeypatch.setattr("livetrain._datasets.examples._UNCUT_PIXELS", 0)
    monkeypatch.setattr("livetrain._datasets.examples._PIECE", {2: (24, 24)})
    monkeypatch.setattr("livetrain._datasets.examples._MARGIN", {2: (4, 4)})
    masks = np.pad(np.full((30, 30), 9, np.uint8), 9)
    paths = write(tmp_path, masks=[masks], strokes=[painted(r2=1)])
    data = read_data(RecipeConfig(kind="instance", sparse=False, **paths))
    assert len(np.unique(data.training[0].labels.read()[masks > 0])) == 1


def test_strokes_in_colours_are_not_taken_for_whole_objects(tmp_path, capsys):
    colours = np.dstack([painted(r5=255), painted(r20=255), painted()])
    images, masks, _ = write(tmp_path, masks=[colours]).values()
    options = "--task", "instance", "--sparse", "--run", tmp_path / "run"
    assert command("train", images, masks, *options) == 2
    assert "need label 1 on the background" in " ".join(capsys.readouterr().err.split())


@short_epochs(2)
def test_strokes_on_a_held_out_image_are_learnt_after_a_resume(tmp_path, two_objects):
    masks = np.where(two_objects == 255, 0, two_objects)
    paths = write(tmp_path, masks=[masks] * 9, strokes=[painted(y8=2), *[None] * 8])
    data = paths["images"], paths["labels"], "--strokes", paths["strokes"], "--task", "instance"
    assert command("train", *data, "--run", tmp_path / "run", "--epochs", 1) == 0
    (held_out,) = RecipeConfig.of(lt.load_run(tmp_path / "run")).validation
    tifffile.imwrite(tmp_path / "strokes" / held_out, painted(y8=2))
    resumed = read_data(RecipeConfig.of(lt.load_run(tmp_path / "run")), tmp_path / "run")
    assert (len(resumed.training), resumed.validation) == (9, [])
