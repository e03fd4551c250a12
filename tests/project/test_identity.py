"""Labels stay with their image, and a project with its images, whatever happens to the files."""

import os
import shutil

import numpy as np
import pytest
import tifffile
from cell_images import write_cells
from helpers import cells, contents
from skimage import io

from livetrain._io.fingerprint import digest_of
from livetrain._io.opening import open_images
from livetrain._project import ImageLayer, projects_folder, recent_folders

NAMES = [f"{n}.tif" for n in range(4)]


def rows(user):
    """How many rows are painted on each image, by its name."""
    found = {}
    for name in list(user.images.files):
        user.go_to(name)
        found[name] = int(user.strokes.any(axis=1).sum())
    return found


@pytest.fixture
def labelled(user, folder):
    """Four images of one size and age. The n-th has n painted rows."""
    folder.mkdir()
    for number, name in enumerate(NAMES):
        tifffile.imwrite(folder / name, (100 * cells(number)[0] + 100).clip(0, 255).astype("u1"))
        os.utime(folder / name, (1e9, 1e9))
    user.open(folder)
    for number, name in enumerate(NAMES):
        user.go_to(name)
        user.paint(1, np.s_[:number])
    user.go_to(NAMES[0])
    return dict(zip(NAMES, range(4), strict=True))


@pytest.fixture(params=["open", "closed"])
def after(request, user, new_user, folder):
    """Makes a change while the project is open or closed, and gives the user who then sees it."""

    def after(change):
        if request.param == "closed":
            user.close()
        change()
        if request.param == "closed":
            return new_user().open(folder)
        user.scan()
        return user

    return after


def test_renumbered_images_keep_their_own_labels(labelled, folder, after):
    def renumber():
        for number in reversed(range(4)):
            (folder / f"{number}.tif").rename(folder / f"{number + 1}.tif")

    user = after(renumber)
    assert user.states == ["", "painted", "painted", "painted"]  # before any is visited
    assert rows(user) == {f"{number + 1}.tif": number for number in range(4)}


@pytest.mark.parametrize("name", ["2.tif", "other.png"])
def test_saving_as_16_bits_changes_nothing(labelled, folder, after, name):
    def save():
        pixels = tifffile.imread(folder / "2.tif").astype("u2") * 257
        (folder / "2.tif").unlink()
        io.imsave(folder / name, pixels, check_contrast=False)

    user = after(save)
    assert (rows(user)[name], user.question) == (2, None)


@pytest.mark.parametrize("answer", ["They fit", "Set them aside"])
def test_other_pixels_under_the_same_name_are_asked_about(
    labelled, folder, after, new_user, answer, model_file, tmp_path
):
    original = tifffile.imread(folder / "2.tif")
    user = after(lambda: tifffile.imwrite(folder / "2.tif", original // 8))
    assert (user.states[2], "2.tif changed" in user.status) == ("changed", True)
    user.do(user.bench.load_model, model_file)
    assert [row["image"] for row in user.export(tmp_path / "out")] == ["0.tif", "1.tif", "3.tif"]
    assert "2.tif: It has other pixels" in user.problems
    user.go_to("2.tif")
    user.paint(0)  # only a script can, and it changes nothing
    user.answer(answer)
    user.close()
    user = new_user().open(folder)
    assert (rows(user)["2.tif"], "changed" in user.states) == (2 * (answer == "They fit"), False)
    if answer == "Set them aside":
        assert "The labels of 2.tif are kept" in user.status
        tifffile.imwrite(folder / "found again.tif", original)
        user.scan()
        assert rows(user)["found again.tif"] == 2


def test_the_network_does_not_learn_from_labels_in_doubt(labelled, folder, after):
    user = after(lambda: tifffile.imwrite(folder / "2.tif", cells(9)[0]))
    user.paint(2, np.s_[9:12])
    user.train()
    assert sorted(int((x == 1).any(axis=1).sum()) for x in user.learnt) == [0, 1, 3]


@pytest.mark.parametrize("twin", ["the same middle", "the same pixels"])
def test_labels_wait_for_an_image_that_is_away(user, new_user, folder, tmp_path, twin):
    folder.mkdir()
    for name, corner in {"a.tif": np.s_[:64, :64], "b.tif": np.s_[-64:, -64:]}.items():
        image = np.zeros((512, 512), "f4")
        image[corner if twin == "the same middle" else np.s_[:64, :64]] = cells(0, (64, 64))[0]
        tifffile.imwrite(folder / name, image)
    user.open(folder).paint(2, np.s_[:5])
    user.close()
    (folder / "a.tif").rename(tmp_path / "a.tif")
    user = new_user().open(folder)
    assert rows(user) == {"b.tif": 0}
    (tmp_path / "a.tif").rename(folder / "a.tif")
    user.scan()
    assert rows(user) == {"a.tif": 5, "b.tif": 0}


@pytest.mark.parametrize("change", ["nothing", "first deleted", "all renamed"])
def test_a_moved_folder_keeps_its_project_also_on_the_way_back(
    user, new_user, labelled, folder, change
):
    user.close()
    moved = folder.rename(folder.with_name("moved"))
    if change == "first deleted":
        (moved / "0.tif").unlink()
    for name in NAMES * (change == "all renamed"):
        (moved / name).rename(moved / f"day 1 {name}")
    user = new_user().open(moved)
    assert list(rows(user).values())[-3:] == [1, 2, 3]
    user.paint(1, np.s_[:7])
    user.close()
    assert list(rows(new_user().open(moved.rename(folder))).values())[-3:] == [1, 2, 7]


def test_a_folder_that_is_moved_while_it_is_open_opens_where_it_is(
    user, new_user, labelled, folder
):
    moved = folder.rename(folder.with_name("moved"))
    user.until(lambda: "open it where it is now" in user.problems)
    user.open(moved).paint(1, np.s_[:9])
    assert user.problems == ""
    user.close()
    assert rows(new_user().open(moved)) == labelled | {"0.tif": 9}


def test_a_copy_starts_with_the_labels_and_then_has_its_own(user, new_user, labelled, folder):
    user.close()
    user = new_user().open(copy := shutil.copytree(folder, folder.with_name("copy")))
    assert ("This is a copy" in user.status, rows(user)) == (True, labelled)
    user.paint(0)
    user.close()
    assert rows(new_user().open(folder)) == labelled
    assert recent_folders() == [folder, copy]


def test_a_moved_folder_does_not_take_the_project_of_its_backup(user, new_user, labelled, folder):
    user.close()
    user = new_user().open(shutil.copytree(folder, folder.with_name("backup")))
    user.paint(0)
    user.close()
    assert rows(new_user().open(folder.rename(folder.with_name("moved")))) == labelled


def test_another_experiment_takes_nothing_from_a_folder_that_is_unplugged(
    user, new_user, labelled, folder, tmp_path
):
    user.close()
    (project,) = projects_folder().iterdir()
    before, away = contents(project), folder.rename(tmp_path / "away")
    write_cells(other := tmp_path.resolve() / "other")
    shutil.copy(away / "1.tif", other)
    assert not any(rows(new_user().open(other)).values())
    assert contents(project) == before
    assert rows(new_user().open(away.rename(folder))) == labelled


@pytest.mark.parametrize("place", ["beside the images", "among the images", "elsewhere"])
def test_a_colleague_opens_a_saved_project_with_a_copy_of_the_images(
    user, new_user, labelled, folder, tmp_path, monkeypatch, place
):
    user.paint(2, np.s_[9:12])
    user.train()
    user.do(user.project.classes.rename, 2, "Noyau é")
    user.stop()
    step, chosen = user.run.handle.status.step, folder if "among" in place else tmp_path / "saved"
    user.do(user.bench.save_project_as, chosen)
    assert (user.project.store.path.is_relative_to(chosen), user.problems) == (True, "")
    user.paint(1, np.s_[20])  # it goes on there
    saved = user.project.store.path.relative_to(tmp_path)
    user.close()

    (theirs := tmp_path / "colleague").mkdir()
    monkeypatch.setattr("platformdirs.user_data_path", lambda name, **_: theirs / "data")
    for each in {folder, chosen}:
        each.rename(theirs / each.name)
    images = theirs / folder.name
    images = images.rename(theirs / "their copy") if place == "elsewhere" else images
    colleague = new_user().open(images if "among" in place else theirs / saved)
    if place == "elsewhere":
        assert "Now open the folder where they are" in colleague.problems
        colleague.open(images)
    assert rows(colleague) == labelled | {"0.tif": 4}
    assert (colleague.project.classes.all[1].name, colleague.problems) == ("Noyau é", "")
    assert (colleague.run.handle.status.step, colleague.training.main_action) == (step, "Resume")


@pytest.fixture
def saved(user, labelled, folder):
    """The project is saved beside its images, and one more image is painted after that."""
    user.until(lambda: not user.project.store.has_unsaved)
    user.do(user.bench.save_project_as, folder.with_name("saved"))
    user.paint(1, np.s_[:9])
    user.close()
    return labelled | {"0.tif": 9}


def test_images_that_come_back_get_the_saved_project_and_not_what_it_was(saved, new_user, folder):
    new_user().open(folder.rename(folder.with_name("away"))).close()
    assert rows(new_user().open(folder.with_name("away").rename(folder))) == saved


def test_another_project_in_its_place_does_not_hide_what_is_left(saved, new_user, folder, labelled):
    shutil.rmtree(folder.with_name("saved"))
    (user := new_user()).add_painted()
    user.do(user.bench.save_project_as, folder.with_name("saved"))
    user.close()
    assert rows(new_user().open(folder)) == labelled


def test_a_copy_of_the_images_does_not_take_a_saved_project_away(saved, new_user, folder):
    user = new_user().open(shutil.copytree(folder, folder.with_name("copy")))
    assert ("This is a copy" in user.status, rows(user)) == (True, saved)
    user.paint(0)
    user.close()
    assert rows(new_user().open(folder)) == saved


@pytest.mark.parametrize("place", ["saved", "elsewhere"])
def test_a_saved_project_is_found_or_missed_aloud_after_a_move(saved, new_user, folder, place):
    (parent := folder.with_name("2027")).mkdir()
    folder.with_name("saved").rename(parent / place)
    user = new_user().open(folder.rename(parent / folder.name))
    assert ("cannot be reached" in user.status, rows(user) == saved) == (
        place != "saved",
        place == "saved",
    )


def test_a_moved_folder_keeps_a_project_that_has_no_strokes(
    user, new_user, folder, masks, model_file
):
    user.open(folder).do(user.bench.load_model, model_file)
    user.close()
    moved = folder.rename(folder.with_name("moved"))
    write_cells(other := folder.with_name("other"))
    for file in other.iterdir():
        os.utime(file, (1e9, 1e9))
    (alike := folder.with_name("the same sizes and dates")).mkdir()
    for file in moved.iterdir():
        shutil.copy2(file, alike / f"plate 2 {file.name}")
    found = [new_user().open(each).project.is_trained for each in (other, alike, moved)]
    assert found == [False, False, True]


def test_a_project_of_open_layers_is_saved_and_opened_too(user, new_user, tmp_path, monkeypatch):
    image, labels = user.add_painted()
    user.do(user.bench.save_project_as, tmp_path / "saved")
    user.paint(3, np.s_[0])
    assert (len(user.layers), user.problems) == (2, "")
    user.close()
    monkeypatch.setattr("platformdirs.user_data_path", lambda name, **_: tmp_path / "theirs")
    (colleague := new_user().open(tmp_path / "saved")).add(ImageLayer("renamed", image.data))
    np.testing.assert_array_equal(colleague.strokes, labels.data)


@pytest.mark.parametrize("work", ["none", "a stroke", "another model"])
def test_a_look_while_the_saved_project_is_unplugged_hides_no_work(saved, new_user, folder, work):
    away = folder.with_name("saved").rename(folder.with_name("unplugged"))
    user = new_user().open(folder)
    if work == "another model":
        user.do(user.bench.go_to_model, "spots")
    if paints := work != "none":
        user.paint(1, np.s_[:30])
    user.close()
    away.rename(folder.with_name("saved"))
    user = new_user().open(folder)
    assert ("was saved as" in user.status, rows(user) == saved) == (paints, not paints)


def test_a_colleague_who_has_opened_the_images_before_gets_the_project(
    saved, new_user, folder, tmp_path, monkeypatch
):
    monkeypatch.setattr("platformdirs.user_data_path", lambda name, **_: tmp_path / "theirs")
    colleague = new_user().open(images := folder.rename(folder.with_name("their copy")))
    assert "Now open the folder" in colleague.open(folder.with_name("saved")).problems
    assert rows(colleague.open(images)) == saved


def reopened(user, pixels):
    user.do(user.images.pick_image, user.add(ImageLayer("again", pixels)))
    return [np.flatnonzero(x.data.any(axis=1)).tolist() for x in user.layers.labels]


def test_save_as_takes_along_the_strokes_that_have_only_come_back(user, new_user, tmp_path):
    image, labels = user.add_painted()
    user.paint(3, np.s_[0])
    user.close()
    reopened(user := new_user(), image.data)
    user.do(user.bench.save_project_as, tmp_path / "saved")
    user.close()
    (file,) = tmp_path.glob("saved/labels/*/strokes.tif")
    np.testing.assert_array_equal(tifffile.imread(file), labels.data)


def test_each_copy_of_a_project_of_layers_shows_its_own_strokes(user, new_user, tmp_path):
    image, _ = user.add_painted()
    user.paint(0)
    user.paint(1, np.s_[0])
    user.do(user.bench.save_project_as, tmp_path / "mine")
    user.close()
    shutil.copytree(tmp_path / "mine", tmp_path / "theirs")
    for name, row in ("theirs", 5), ("mine", 9):
        user = new_user().open(tmp_path / name)
        assert reopened(user, image.data) == [[0]]
        user.paint(1, np.s_[row])
        user.close()
    assert reopened(new_user().open(tmp_path / "theirs"), image.data) == [[0, 5]]


def test_strokes_that_are_erased_after_save_as_stay_away(user, new_user, tmp_path):
    image, _ = user.add_painted()
    user.paint(1, np.s_[0])
    user.until(lambda: not user.project.store.has_unsaved)
    user.do(user.bench.save_project_as, tmp_path / "saved")
    user.paint(0)
    user.close()
    assert reopened(new_user(), image.data) == []


def test_an_image_is_known_whatever_its_calibration(tmp_path):
    pixels = np.random.default_rng(0).integers(0, 2**16, (40, 30)).astype(np.uint16)
    digests = set()
    for line in ({}, {"cf": 0, "c0": -32768.0, "c1": 1.0}, {"cf": 0, "c0": 3.5, "c1": 0.01}):
        tifffile.imwrite(tmp_path / "a.tif", pixels, imagej=True, metadata=line)
        (image,) = open_images(tmp_path / "a.tif")
        assert np.array_equal(image.read()[0], pixels) == (not line)
        digests.add(digest_of(image))
    assert len(digests) == 1


def test_a_folders_old_name_starts_a_new_project(user, new_user, labelled, folder):
    user.close()
    new_user().open(folder.rename(folder.with_name("done")))
    folder.mkdir()
    tifffile.imwrite(folder / "1.tif", cells(9)[0])
    later = new_user().open(folder)
    assert (later.states, later.problems) == ([""], "")


def test_labels_go_to_a_copy_once_the_original_is_deleted(user, labelled, folder):
    shutil.copy(folder / "2.tif", folder / "better name.tif")
    user.scan()
    (folder / "2.tif").unlink()
    user.scan()
    assert rows(user)["better name.tif"] == 2


def test_a_copy_that_cannot_get_its_own_project_is_not_opened(user, labelled, folder, monkeypatch):
    def full_disk(*arguments):
        raise OSError("No space left")

    copy = shutil.copytree(folder, folder.with_name("copy"))
    monkeypatch.setattr(shutil, "copyfile", full_disk)
    assert ("No space left" in user.open(copy).problems, user.project.folder) == (True, folder)
    assert list(projects_folder().iterdir()) == [user.project.store.path]
