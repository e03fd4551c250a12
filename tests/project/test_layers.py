"""Open layers as a project: whose labels are whose, and keeping them."""

import os

import numpy as np
import pytest
import tifffile
from cell_images import write_cells
from dock_user import count
from helpers import blobs, strokes_of

from livetrain._drawing.packed import PackedLabels
from livetrain._project import ImageLayer, LabelsLayer, projects_folder

CELLS = np.kron([[1, 2], [3, 4]], np.pad(np.ones((8, 8)), 4)).astype(np.uint16)
DAB = np.eye(96, 80, dtype=bool)


def saved():
    return [tifffile.imread(file) for file in projects_folder().glob("*/labels/*/strokes.tif")]


def is_saved(data):
    return any(np.array_equal(each, data) for each in saved())


def add_channels(user, seed, name):
    image, truth = blobs(seed)
    user.add(*(layers := [ImageLayer(f"{name}{n}", image + n) for n in range(3)]))
    return layers, strokes_of(truth)


@pytest.mark.parametrize("order", ["A s B", "A B s", "s A B"])
@pytest.mark.parametrize("leave", ["switch", "close"])
def test_strokes_belong_to_their_image(user, order, leave):
    a, b = ImageLayer("A", blobs(0)[0]), ImageLayer("B", blobs(1)[0])
    labels = LabelsLayer("strokes", strokes_of(blobs(0)[1]))
    for name in order.split():
        user.add({"A": a, "B": b, "s": labels}[name])
    assert (user.images.current.layer, user.images.strokes) == (a, labels)
    user.do(user.images.pick_image, b) if leave == "switch" else user.remove(a)
    user.do(user.bench.train)
    assert (user.images.current.layer, user.images.strokes, user.run) == (b, None, None)
    assert "no strokes yet" in user.problems
    if leave == "close":
        a = user.add(ImageLayer("A again", a.data.copy()))
    user.do(user.images.pick_image, a)
    assert user.images.strokes is labels


def test_each_image_gets_the_labels_above_it_unless_the_user_says_otherwise(user):
    images = [ImageLayer(str(n), blobs(n)[0]) for n in range(3)]
    labels = [LabelsLayer(str(n), blobs(n)[1]) for n in range(3)]
    user.add(*(layer for pair in zip(images, labels, strict=True) for layer in pair))
    for n in (2, 1, 0):
        user.do(user.images.pick_image, images[n])
        assert user.images.strokes is labels[n]
    user.do(user.images.pick_labels, labels[2])
    assert [(image.layer, image.labels) for image in user.images.images] == [(images[0], labels[2])]


def test_looking_saves_nothing_and_undo_never_empties_the_users_own_labels(user):
    user.add(ImageLayer("A", blobs()[0]), masks := LabelsLayer("masks", blobs()[1].copy()))
    user.do(masks.refreshed.emit, masks)  # as for a new view
    user.press("undo")
    np.testing.assert_array_equal(masks.data, blobs()[1])
    user.do(user.images.add_labels)
    user.close()
    assert not projects_folder().exists()


def test_a_folder_that_was_open_leaves_no_task_and_no_filter_behind(user, new_user, folder):
    image, _ = user.add_painted()
    user.project.classes.rename(2, "Tumour")
    user.close()
    write_cells(folder)
    (later := new_user()).open(folder).settings.min_size = 50
    later.do(later.bench.close_project)
    later.add(ImageLayer("A", image.data))
    assert (later.settings.kind, later.settings.min_size) == ("semantic", 0)
    assert later.project.classes.all[1].name == "Tumour"


def test_a_dock_that_is_shown_again_keeps_the_settings_of_its_layers(user):
    user.add_painted()
    user.settings.sparse, user.settings.ndim = False, 3
    user.do(user.bench.close)
    assert (user.settings.sparse, user.settings.ndim) == (False, 3)


def test_strokes_come_back_with_their_image_and_with_their_meaning(user, new_user):
    user.settings.kind = "instance"
    image, labels = user.add_painted()
    user.project.classes.rename(2, "Nucleus")
    user.close()
    assert os.name == "nt" or user.project.store.path.stat().st_mode & 0o077 == 0
    (later := new_user()).remove(later.add(ImageLayer("A", blobs(1)[0])))
    assert later.layers == []
    later.add(ImageLayer("renamed", image.data * 2))
    np.testing.assert_array_equal(later.strokes, labels.data)
    assert "back, in the layer 'A strokes (restored)'" in later.status
    assert (later.settings.kind, later.project.classes.all[1].name) == ("instance", "Nucleus")
    later.paint(0)
    later.close()
    (last := new_user()).add(image)
    assert last.layers == [image]  # erasing them all is how to be rid of them


def test_a_layer_that_is_only_guessed_changes_no_result(user, model_file, predictions, tmp_path):
    user.add(ImageLayer("A", CELLS), mask := LabelsLayer("threshold", np.uint8(CELLS > 0)))
    user.do(user.bench.load_model, model_file)
    assert (user.images.strokes, count(user.preview())) == (mask, 4)
    assert [row["count"] for row in user.export(tmp_path / "guessed")] == ["4"]
    assert user.images.editor_in_use is None
    user.do(user.images.add_labels)
    user.use("Delete", (8, 8))
    assert [row["count"] for row in user.export(tmp_path / "corrected")] == ["3"]
    np.testing.assert_array_equal(mask.data, CELLS > 0)


def test_all_open_images_come_back_with_their_settings_and_their_whole_names(
    user, new_user, model_file, predictions, tmp_path
):
    images = {"dose_0.1uM": CELLS, "dose_0.5uM": np.roll(CELLS, 1)}
    user.do(user.bench.load_model, model_file)
    user.settings.min_size, user.settings.names = 10, "dose_{dose}"
    for name, pixels in images.items():
        user.do(user.images.pick_image, user.add(ImageLayer(name, pixels)))
        user.do(user.images.ensure_labels)
        user.press("accept")
    user.close()
    (later := new_user()).add(*(ImageLayer(*each) for each in images.items()))
    later.until(lambda: len(later.images.images) == 2)
    assert [row["dose"] for row in later.export(tmp_path / "out")] == ["0.1uM", "0.5uM"]
    assert (later.settings.min_size, (tmp_path / "out/labels/dose_0.5uM.tif").exists()) == (
        10,
        True,
    )


def test_the_network_learns_from_all_strokes_that_have_come_back(user, new_user):
    images = [user.add_painted(seed, name)[0] for seed, name in enumerate("AB")]
    user.close()
    later = new_user()
    for image in images:
        later.do(later.images.pick_image, later.add(ImageLayer(image.name, image.data)))
    later.train()
    assert len(later.learnt) == 2


def test_earlier_strokes_never_overwrite_another_layer(user, new_user):
    image, labels = user.add_painted()
    user.close()
    (later := new_user()).add(ImageLayer("A", image.data), mine := LabelsLayer("mine", DAB * 1))
    assert (later.images.strokes, "choose it under Labels" in later.status) == (mine, True)
    np.testing.assert_array_equal([x.data for x in later.layers.labels], [DAB, labels.data])


def test_a_new_dock_on_the_same_layers_adds_no_layer(user, new_user):
    image, labels = user.add_painted()
    user.close()
    (later := new_user()).add(ImageLayer("A", image.data), LabelsLayer("strokes", labels.data))
    assert len(later.layers) == 2


def test_two_windows_on_one_image_each_keep_their_strokes(user, new_user):
    image, first = user.add_painted()
    user.until(saved)
    (other := new_user()).add(ImageLayer("A", image.data))
    other.paint(7, DAB)
    user.until(lambda: is_saved(first.data) and is_saved(other.strokes))


def test_strokes_on_any_known_layer_are_saved_and_new_layers_overwrite_none(user):
    _, first = user.add_painted()
    user.do(user.images.add_labels)
    user.paint(2, DAB)
    second = user.images.strokes
    user.add_painted(1, "B")
    user.paint(3, np.s_[0], second)
    user.until(lambda: is_saved(first.data) and is_saved(second.data))


def test_new_pixels_in_the_same_layers_spare_the_strokes_on_the_old_ones(user):
    image, labels = user.add_painted()
    before, image.data = labels.data.copy(), blobs(1)[0]
    user.paint(DAB)
    user.until(lambda: is_saved(before) and is_saved(DAB))


def test_a_deleted_labels_layer_still_counts_and_new_brings_it_back(user):
    _, labels = user.add_painted()
    user.add(LabelsLayer("truth", DAB * 7))
    user.train()
    user.remove(labels)
    assert "layer is gone" in user.status
    user.stop()
    user.train()
    np.testing.assert_array_equal(user.learnt, [labels.data])
    user.do(user.images.add_labels)
    assert (user.images.strokes, labels in user.layers) == (labels, True)


def test_with_nowhere_to_save_it_says_so_trains_and_saves_later(user, tmp_path):
    (tmp_path / "livetrain").write_text("a file is in the way")
    _, labels = user.add_painted()
    user.train()
    user.until(lambda: "could not be saved" in user.problems and user.project.is_trained)
    assert "This run is not being saved" in user.problems
    (tmp_path / "livetrain").unlink()
    user.until(lambda: is_saved(labels.data) and "could not be saved" not in user.problems)


def test_new_is_for_the_image_that_was_opened_on_top(user):
    first, _ = user.add_painted()
    second = user.add(ImageLayer("B", blobs(1)[0]))
    user.do(user.images.add_labels)
    assert user.images.strokes.image is second
    user.add(ImageLayer("C", blobs(2)[0]))
    user.do(user.images.pick_image, first)
    user.do(user.images.add_labels)
    assert user.images.strokes.image is first


def test_new_labels_fit_the_channels_that_are_chosen_now(user):
    image, truth = blobs()
    user.add(ImageLayer("CYX", np.stack([image, -image, image])))
    user.do(user.images.add_labels)
    user.paint(strokes_of(truth))
    user.settings.channels = "axis"
    user.do(user.bench.train)
    assert "press New" in user.problems
    user.do(user.images.add_labels)
    user.paint(strokes_of(truth))
    assert user.train().task.model.config.channels == 3


@pytest.mark.parametrize("picks_it", [True, False])
def test_a_second_image_in_channel_layers_keeps_to_its_own_pixels(user, picks_it):
    user.settings.channels = "layers"
    first, strokes = add_channels(user, 0, "A")
    user.do(user.images.add_labels)
    user.paint(strokes)
    second, strokes = add_channels(user, 1, "B")
    if picks_it:
        user.do(user.images.pick_image, second[1])
    user.do(user.images.add_labels)
    user.paint(strokes)
    assert [image.source.layers for image in user.images.images] == [first, second]


def test_one_more_layer_is_one_more_channel_until_it_has_been_trained(user):
    user.settings.channels = "layers"
    layers, strokes = add_channels(user, 0, "A")
    user.do(user.images.add_labels)
    user.paint(strokes)
    layers.append(user.add(ImageLayer("A3", blobs()[0])))
    user.train()
    user.add(ImageLayer("A4", blobs()[0]))
    assert user.images.source.layers == layers


@pytest.mark.parametrize("shape", [(5, 7), (300, 513), (3, 20, 4), (2, 1, 260, 3)])
@pytest.mark.parametrize("dtype", [np.uint8, np.int64, bool])
def test_packed_labels_are_a_plain_tiff_and_are_read_by_the_box(tmp_path, shape, dtype):
    data = np.zeros(shape, dtype)
    data.flat[[0, 11, -1]] = 1, 200, 3
    (packed := PackedLabels.of(data)).write(file := tmp_path / "a.tif", {})
    np.testing.assert_array_equal(tifffile.imread(file), data)
    assert PackedLabels.read(file) == packed
    box = tuple(slice(length // 3, length) for length in shape)
    np.testing.assert_array_equal(packed[box], data[box])
    data[box] = 1
    assert packed.with_part(box, data[box]) == PackedLabels.of(data)


def test_each_layer_of_strokes_comes_back_but_not_those_that_were_carried_on(user, new_user):
    image, _ = user.add_painted()
    user.close()
    (user := new_user()).add(ImageLayer("A", image.data))
    user.paint(3, np.s_[0])
    carried_on = user.strokes
    user.do(user.images.add_labels)
    user.paint(DAB)
    user.close()
    (last := new_user()).add(ImageLayer("A", image.data))
    found = sorted((x.data for x in last.layers.labels), key=np.sum)
    np.testing.assert_array_equal(found, [DAB, carried_on])


def test_strokes_on_a_layer_that_has_been_replaced_are_saved(user):
    _, first = user.add_painted()
    user.do(user.images.add_labels)
    user.paint(3, np.s_[0], first)
    user.until(lambda: is_saved(first.data))
    assert user.images.strokes is first


def test_saving_elsewhere_keeps_all_images_their_history_and_unsaved_strokes(user, tmp_path):
    (tmp_path / "livetrain").write_text("a file is in the way")
    layers = [user.add_painted(seed, name)[1] for seed, name in enumerate("AB")]
    user.do(user.bench.save_project_as, tmp_path / "saved")
    user.paint(3, np.s_[0])
    user.until(lambda: not (user.project.store.has_unsaved or user.problems))
    files = sorted(tmp_path.glob("saved/labels/*/strokes.tif"))
    np.testing.assert_array_equal(list(map(tifffile.imread, files)), [x.data for x in layers])
    assert (len(user.images.images), len(user.editor.history.past)) == (2, 2)


def test_a_run_on_two_equal_images_opens_with_both(user, new_user):
    user.add_painted()
    user.do(user.images.pick_image, user.add(ImageLayer("twin", blobs()[0])))
    user.do(user.images.add_labels)
    user.paint(DAB)
    user.train()
    folder = user.stop()
    user.close()
    (later := new_user()).add(ImageLayer("A", blobs()[0]), ImageLayer("twin", blobs()[0]))
    later.do(later.bench.open_run, folder)
    np.testing.assert_array_equal(later.learnt, user.learnt)
