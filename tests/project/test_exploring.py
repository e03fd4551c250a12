"""Channels, other models, regions, kinds and tracks in the dock's model."""

import shutil
from unittest.mock import patch

import numpy as np
import pytest
import tifffile
from cell_images import read_table
from helpers import PATIENCE, Gate, cells
from PIL import Image
from shortcuts import command

from livetrain._io.classes import LabelClass
from livetrain._jobs import TrainedModel
from livetrain._project import MARK, REGION, ImageLayer, on_exploring
from livetrain._project.results import predictor
from livetrain.recipes import RecipeConfig
from livetrain.segmentation import Example, make_task
from livetrain.segmentation._recipes.base import SegmentationRecipe

NUCLEI = np.kron(np.arange(1, 17).reshape(4, 4), np.pad(np.ones((8, 8)), 4)).astype(np.uint16)
SIGNAL = np.uint16(np.where(np.isin(NUCLEI, (1, 6, 11)), 900, 100) + NUCLEI)
SPOTS = np.zeros_like(NUCLEI)
SPOTS[5, 5], SPOTS[9, 9], SPOTS[5, 21] = 1, 2, 3


@pytest.fixture
def plate(user, folder, model_file, predictions):
    """Two wells of three files each. The network is given the nuclei."""
    folder.mkdir()
    for well, step in ("A1", 1), ("B2", -1):
        for name, pixels in {"dapi": NUCLEI, "gfp": SIGNAL, "rfp": SPOTS}.items():
            tifffile.imwrite(folder / f"{well}_{name}.tif", pixels[::step])
    user.open(folder)
    assert "A1_dapi.tif and A1_gfp.tif and A1_rfp.tif" in user.question.text
    user.answer("Yes, join them")
    user.until(lambda: len(user.images.images) == 2 and user.images.is_ready)
    use_channel(user, model_file, 0)
    return user


def use_channel(user, model_file, number):
    user.do(user.bench.load_model, model_file)
    user.do(user.settings.see_channels, [number], user.images.source.channel_names)


def explore(user):
    explorer = user.project.explorer
    explorer.is_open = True
    user.until(lambda: user.project.predictor.is_up_to_date and explorer.marking.is_up_to_date)
    assert not explorer.live.problems
    return explorer


def mark(user, kind, *labels):
    explore(user).marking.chosen = kind
    for label in labels:
        user.do(user.project.explorer.use, MARK, [np.argwhere(label == NUCLEI)[0]])


def same_from_the_commands(folder, out):
    again = out.with_name("again")
    assert command("measure", folder, out, "--out", again) == 0
    return all(x.read_bytes() == (again / x.name).read_bytes() for x in out.glob("*.csv"))


def test_the_network_learns_from_the_ticked_channel_and_all_are_measured(
    plate, new_user, folder, tmp_path
):
    plate.paint(2, (7, slice(5, 10)))
    plate.paint(1, 0)
    plate.train("train")
    assert np.array_equal(plate.learnt and plate.run.feed.examples[0].image.read(), [NUCLEI])
    plate.stop()
    plate.close()
    user = new_user().open(shutil.move(folder, tmp_path / "moved"))
    assert (user.question, user.strokes.any(), user.training.current.has_other_settings) == (
        None,
        True,
        False,
    )
    user.export(tmp_path / "out")
    assert [row["name"] for row in read_table(tmp_path / "out" / "channels.csv")] == [
        "dapi",
        "gfp",
        "rfp",
    ]
    first = read_table(tmp_path / "out" / "objects.csv")[0]
    assert (first["image"], first["mean_intensity_2"]) == ("A1.tif", "901")


def test_kinds_spread_from_a_few_marks_and_go_with_the_project_and_the_model(
    plate, new_user, folder, tmp_path
):
    plate.settings.ring, plate.settings.names = 2, "{well}"
    plate.do(plate.project.explorer.marking.rename, 0, "bright")
    mark(plate, 0, 1, 11)
    mark(plate, 1, 2, 12, 16, 16)
    explorer = explore(plate)
    assert len(explorer.marking.kinds.marks) == 4
    explorer.axes[:] = "well", "mean_intensity_gfp"
    plate.until(lambda: "B2: 16 in all, mean 258.5, 18.8% bright" in on_exploring(plate.bench))
    plate.do(explorer.go_to_point, len(explorer.plot.x) - 1)
    assert (plate.images.current.name, NUCLEI[plate.images.focus.point] > 0) == ("B2.tif", True)
    plate.do(explorer.marking.go_to_least_sure)
    assert [x["count_bright"] for x in plate.export(tmp_path / "out")] == ["3", "3"]
    assert same_from_the_commands(folder, tmp_path / "out")

    labels = shutil.copytree(tmp_path / "out" / "labels", tmp_path / "others" / "masks")
    arguments = folder / "*{dapi,gfp,rfp}*", labels, "--kinds", tmp_path / "out" / "model.livetrain"
    assert command("measure", *arguments, "--out", tmp_path / "b") == 0
    assert [x["count_bright"] for x in read_table(tmp_path / "b" / "images.csv")] == ["3", "3"]
    plate.close()
    assert new_user().open(folder).project.record.kinds == explorer.marking.kinds


def test_a_second_model_has_its_own_strokes_and_is_counted_inside_the_first(
    plate, new_user, model_file, folder, tmp_path
):
    plate.paint(1, 0)
    plate.do(plate.bench.go_to_model, "spots")
    assert (len(plate.images.images), plate.strokes.any(), plate.project.is_trained) == (
        2,
        False,
        False,
    )
    use_channel(plate, model_file, 2)
    plate.use("Delete", (9, 9))
    plate.close()
    user = new_user().open(folder)
    assert (user.project.explorer.models, user.strokes.any()) == (["first", "spots"], True)
    assert [x["spots_count"] for x in user.export(tmp_path / "out")] == ["2", "3"]
    assert same_from_the_commands(folder, tmp_path / "out")
    assert "A further network (spots)" in (tmp_path / "out/report.html").read_text()
    user.do(user.bench.go_to_model, "spots")
    user.do(setattr, user.settings, "kind", "semantic")
    user.do(user.bench.go_to_model, "first")
    assert [x["spots_count"] for x in user.export(tmp_path / "other task")] == ["2", "3"]
    user.settings.others = {"spots": "within"}
    assert [x["image_area"] for x in user.export(tmp_path / "within")] == ["2", "3"]


def test_another_model_has_its_label_files_too(user, folder, model_file, predictions, tmp_path):
    for name, pixels in {"images": NUCLEI, "masks": NUCLEI * (NUCLEI < 4)}.items():
        (folder / name).mkdir(parents=True)
        tifffile.imwrite(folder / name / "a.tif", pixels)
    user.open(folder).do(user.bench.load_model, model_file)
    user.do(user.bench.go_to_model, "second")
    user.do(user.bench.load_model, model_file)
    user.settings.others = {"first": "within"}
    assert [x["count"] for x in user.export(tmp_path / "out")] == ["3"]


def test_a_region_limits_only_its_own_image(plate, folder, tmp_path):
    plate.do(explore(plate).use, REGION, [(0, 0), (0, 31), (15, 31), (15, 0)])
    rows = plate.export(tmp_path / "out")
    assert [(x["count"], x["image_area"]) for x in rows] == [("2", "512"), ("16", "4096")]
    assert [len(x.points) for x in explore(plate).live.tables.values()] == [2, 16]
    assert same_from_the_commands(folder, tmp_path / "out")


def test_a_region_that_is_cleared_leaves_the_next_export_to_the_same_place(plate, folder, tmp_path):
    for image in plate.images.images[::-1]:
        plate.go_to(image.name)
        plate.do(explore(plate).use, REGION, [(0, 0), (0, 31), (15, 31), (15, 0)])
    plate.export(tmp_path / "out")
    plate.do(explore(plate).set_outlines, [])
    assert [x["count"] for x in plate.export(tmp_path / "out")] == ["16", "2"]
    assert same_from_the_commands(folder, tmp_path / "out")


def test_a_correction_updates_the_tracks(user, folder, model_file, predictions):
    folder.mkdir()
    frames = np.uint8([np.roll(NUCLEI[:16, :32] * (n + 1), n, axis=1) for n in range(3)])
    tifffile.imwrite(folder / "film.tif", frames, imagej=True, metadata={"axes": "TYX"})
    user.open(folder).do(user.bench.load_model, model_file)
    user.settings.track = True
    assert explore(user).live.on_screen.columns["track"].tolist() == [1, 2] * 3
    user.use("Delete", (1, 8, 8))
    assert explore(user).live.on_screen.columns["track"].tolist() == [1, 2, 2, 1, 2]


CORNER = [(0, 0), (0, 31), (15, 31), (15, 0)]


def add_channel(user, folder):
    for well in "A1", "B2":
        tifffile.imwrite(folder / f"{well}_bf.tif", NUCLEI.T)
    user.do(user.project.join_files, "bf, dapi, gfp, rfp")
    user.until(lambda: user.images.is_ready and len(user.images.source.channel_names) == 4)
    user.do(user.settings.see_channels, [1], user.images.source.channel_names)


def failed_export(user, out):
    user.do(user.project.export_results, out)
    return user.bench.messages.problems["job"]


def test_a_region_and_marks_follow_labels_that_fit_new_pixels(plate, folder, tmp_path):
    plate.paint(1, 0)
    mark(plate, 0, 1)
    plate.do(explore(plate).use, REGION, CORNER)
    add_channel(plate, folder)
    plate.answer("They fit")
    assert [x["count"] for x in plate.export(tmp_path / "out")] == ["2", "16"]
    assert list(explore(plate).live.on_screen.marked.values()) == [0]


def test_a_region_on_other_pixels_is_never_dropped_in_silence(plate, folder, tmp_path):
    plate.do(explore(plate).use, REGION, CORNER)
    add_channel(plate, folder)
    assert "when you drew its region" in failed_export(plate, tmp_path / "out")
    assert plate.project.explorer.outlines == [CORNER]
    plate.do(plate.project.explorer.set_outlines, [])
    assert [x["count"] for x in plate.export(tmp_path / "out")] == ["16", "16"]


def test_another_model_finds_its_channel_by_name_and_loses_no_correction(
    plate, model_file, folder, tmp_path
):
    plate.do(plate.bench.go_to_model, "spots")
    use_channel(plate, model_file, 2)
    plate.use("Delete", (9, 9))
    plate.do(plate.bench.go_to_model, "first")
    add_channel(plate, folder)
    assert "labelled it for the model spots" in failed_export(plate, tmp_path / "out")
    assert [x["spots_count"] for x in read_table(tmp_path / "out" / "images.csv")] == ["3"]


def test_a_colleague_finds_a_project_with_labels_only_in_its_second_model(
    plate, folder, new_user, tmp_path
):
    plate.do(plate.bench.go_to_model, "spots")
    plate.paint(2, (5, 5))
    plate.close()
    for file in folder.iterdir():  # as they come from a download, with other times
        (copy := tmp_path / "theirs" / file.name).parent.mkdir(exist_ok=True)
        shutil.copyfile(file, copy)
    shutil.rmtree(folder)
    assert new_user().open(tmp_path / "theirs").project.explorer.models == ["first", "spots"]


def test_images_that_were_added_on_another_model_are_in_all(plate, folder, new_user, tmp_path):
    tifffile.imwrite(added := tmp_path / "more.tif", NUCLEI)
    plate.do(plate.bench.go_to_model, "spots")
    plate.do(plate.images.add_images, [added])
    plate.close()
    assert added in [x.file for x in new_user().open(folder).images.images]


@pytest.mark.parametrize("work", ["region", "other model"])
def test_an_image_in_another_format_with_other_pixels_loses_no_work_in_silence(
    user, folder, model_file, predictions, tmp_path, work
):
    folder.mkdir()
    tifffile.imwrite(folder / "a.tif", NUCLEI)
    user.open(folder).do(user.bench.load_model, model_file)
    if work == "region":
        user.do(explore(user).use, REGION, CORNER)
    else:
        user.do(user.bench.go_to_model, "spots")
        user.do(user.bench.load_model, model_file)
        user.use("Delete", (9, 9))
        user.do(user.bench.go_to_model, "first")
    (folder / "a.tif").unlink()
    Image.fromarray(np.uint8(NUCLEI + (SPOTS > 0))).save(folder / "a.png")
    user.scan()
    assert "It has other pixels than when you" in failed_export(user, tmp_path / "out")


def test_a_model_with_kinds_leaves_the_users_ring(plate, tmp_path):
    mark(plate, 0, 1)
    mark(plate, 1, 2)
    plate.do(plate.project.start_job, lambda job: job.save_model(tmp_path / "kinds.livetrain"))
    plate.do(plate.project.explorer.marking._drop_marks)
    plate.settings.ring = 3
    plate.do(plate.bench.load_model, tmp_path / "kinds.livetrain")
    assert plate.settings.ring == 3
    assert plate.project.record.kinds.is_learnt


def test_kinds_are_only_used_with_the_ring_that_their_marks_have(plate, folder, tmp_path, capsys):
    plate.settings.ring = 1
    mark(plate, 0, 1, 11)
    mark(plate, 1, 2, 12)
    plate.settings.ring = 3
    plate.until(lambda: {x.ring for x in plate.project.record.kinds.marks} == {3})
    assert [x["count_positive"] for x in plate.export(tmp_path / "out")] == ["3", "3"]
    assert command("measure", folder, tmp_path / "out", "--ring", 1, "--out", tmp_path / "b")
    assert "learnt with a ring of 3, and not 1" in capsys.readouterr().err


def test_kinds_go_by_sizes_in_the_unit_that_the_images_have_now(
    user, new_user, folder, model_file, predictions, tmp_path, capsys
):
    is_large = np.isin(NUCLEI, (1, 6, 11))
    pixels = np.uint16(is_large | (NUCLEI * (np.indices(NUCLEI.shape) % 16 < 8).all(axis=0) > 0))
    pixels *= NUCLEI
    folder.mkdir()
    tifffile.imwrite(folder / "a.tif", pixels)
    user.open(folder).do(user.bench.load_model, model_file)
    mark(user, 0, 1, 11)
    mark(user, 1, 2, 12)
    rows = user.export(before := tmp_path / "before")
    assert [x["count_positive"] for x in rows] == ["3"]
    user.close()
    tifffile.imwrite(
        folder / "a.tif", pixels, imagej=True, resolution=(4, 4), metadata={"unit": "um"}
    )
    with patch.object(predictor.BackgroundPredictor, "poll"):  # so Explore cannot come first
        rows = new_user().open(folder).export(tmp_path / "after")
    assert [x["count_positive"] for x in rows] == ["3"]
    arguments = folder, before / "labels", "--kinds", before / "model.livetrain"
    assert command("measure", *arguments, "--out", tmp_path / "b") == 0
    assert "has no kinds, because they were not learnt from sizes" in capsys.readouterr().err
    (row,) = read_table(tmp_path / "b" / "images.csv")
    assert (row["count"], row.get("count_positive", "")) == ("16", "")


def test_the_plot_pools_no_two_units_and_drops_an_image_that_is_gone(
    user, folder, model_file, predictions
):
    folder.mkdir()
    scaled = {"imagej": True, "resolution": (2, 2), "metadata": {"unit": "um"}}
    tifffile.imwrite(folder / "ctl_1.tif", NUCLEI, **scaled)
    tifffile.imwrite(folder / "ctl_2.tif", NUCLEI[::-1])
    user.open(folder).do(user.bench.load_model, model_file)
    user.settings.names, explore(user).axes[:] = "{condition}_{}", ("condition", "area")
    user.until(lambda: user.project.explorer.plot and len(user.project.explorer.plot.means) == 2)
    assert sorted(user.project.explorer.plot.means) == [16, 64]
    (folder / "ctl_2.tif").unlink()
    user.scan()
    user.until(lambda: on_exploring(user.bench) == "ctl: 16 in all, mean 16")
    film = np.stack([NUCLEI, NUCLEI[::-1]])
    tifffile.imwrite(folder / "film_1.tif", film, imagej=True, metadata={"axes": "TYX"})
    user.scan()
    user.until(lambda: "film" in on_exploring(user.bench))
    user.project.explorer.axes[1] = "frame"
    user.until(lambda: "16 in all, none with this measure" in on_exploring(user.bench))


def test_a_region_on_one_series_of_a_file_can_be_measured_again(
    user, folder, model_file, predictions, tmp_path
):
    folder.mkdir()
    with tifffile.TiffWriter(folder / "a.ome.tif") as file:
        for count in 4, 8:
            file.write(NUCLEI * (count >= NUCLEI), metadata={"axes": "YX"})
    user.open(folder).do(user.bench.load_model, model_file)
    user.do(explore(user).use, REGION, CORNER)
    assert [x["count"] for x in user.export(tmp_path / "out")] == ["2", "8"]
    assert same_from_the_commands(folder, tmp_path / "out")


@pytest.mark.parametrize("painted", ["now", "earlier", "never"])
def test_marks_and_regions_come_back_on_a_layer(user, new_user, model_file, predictions, painted):
    user.do(user.images.pick_image, user.add(ImageLayer("A1", NUCLEI)))
    if painted != "never":
        user.do(user.images.add_labels)
        user.paint(1, 0)
    if painted == "earlier":
        user.close()
        (user := new_user()).add(ImageLayer("A1", NUCLEI))
    user.do(user.bench.load_model, model_file)
    user.settings.ring = 2
    mark(user, 0, 1)
    user.do(explore(user).use, REGION, CORNER)
    assert len(user.layers) == 1 + (painted != "never")
    record = user.project.record
    user.close()
    again = new_user()
    again.do(again.bench.load_model, model_file)
    again.do(again.images.pick_image, again.add(ImageLayer("A1", NUCLEI)))
    again.until(lambda: again.project.record.regions == record.regions)
    assert (len(again.project.record.kinds.marks), again.settings.ring) == (1, 2)


def test_joined_files_hide_no_file_that_has_their_name(plate, folder):
    tifffile.imwrite(folder / "A1.tif", NUCLEI[:32])
    plate.scan()
    assert set(plate.images.files) == {"A1.tif", "A1_{dapi,gfp,rfp}.tif", "B2.tif"}


def test_one_prediction_gives_an_images_count_and_its_table_and_outlasts_edits(plate, monkeypatch):
    predicted, predict = [], SegmentationRecipe.predict
    monkeypatch.setattr(
        SegmentationRecipe, "predict", lambda *x: predicted.append(x) or predict(*x)
    )
    plate.predict_all()
    predicted.clear()
    plate.project.predictor.forget()
    live = explore(plate).live
    assert len(predicted) == 2
    plate.paint(1, NUCLEI == 1)
    explore(plate)
    counts = [image.count for image in plate.images.images]
    assert counts == [len(table.points) for table in live.tables.values()] == [15, 16]
    assert len(predicted) == 2


@pytest.fixture
def many(user, folder, model_file, predictions, monkeypatch):
    """Six counted images, of which the background takes one at a time."""
    monkeypatch.setattr(predictor, "_MAX_BATCH", 1)
    folder.mkdir()
    for number in range(6):
        tifffile.imwrite(folder / f"{number}.tif", NUCLEI * np.uint16(number + 1))
    user.open(folder).do(user.bench.load_model, model_file)
    user.go_to("4.tif")
    user.predict_all()
    return user


def test_the_image_on_screen_gets_its_table_first_also_during_a_job(many):
    gate, live = Gate(), many.project.explorer.live
    many.project.start_job(lambda job: gate())
    many.project.explorer.is_open = True
    many.until(lambda: live.tables)
    assert list(live.tables) == [many.images.current]
    gate.open()


def test_all_counts_get_their_turn_after_explore_was_closed_in_mid_round(many):
    live, images = many.project.explorer.live, many.images.images
    many.project.explorer.is_open = True
    many.until(lambda: len(live.tables) == 3)
    many.project.explorer.is_open = False
    for size in range(65, 77):  # like new weights, each makes all counts old
        many.settings.min_size = size
        many.bench.scheduler.drain(PATIENCE, "predicting")
        many.project.predictor._idle_until = 0
        many.bench.poll()
    assert [image.count for image in images] == [0] * 6


def test_what_explore_has_found_on_a_layer_goes_when_it_is_closed(user, model_file, predictions):
    user.add(ImageLayer("a", NUCLEI))
    user.do(user.bench.load_model, model_file)
    explorer = explore(user)
    assert user.images.current.count == 16
    user.do(setattr, explorer, "is_open", False)
    assert (user.images.current.count, explorer.live.tables) == (None, {})


def new_model(file, kind, shape, *names):
    image, masks = cells(0, shape)
    network = make_task([Example.of(image, np.uint8(1 + (masks > 0)))], kind=kind, sparse=True)
    config = RecipeConfig(kind=kind, sparse=True, images="", labels="", ndim=len(shape))
    classes = tuple(LabelClass(value, name, "#000000") for value, name in enumerate(names, 1))
    TrainedModel(config, network.model.eval(), classes=classes).save(file)
    return file


def test_classes_with_no_background_are_no_region(plate, tmp_path):
    file = new_model(tmp_path / "m.livetrain", "semantic", (40, 40), "Glass", "Tissue")
    plate.do(plate.bench.go_to_model, "tissue")
    use_channel(plate, file, 2)
    plate.do(plate.bench.go_to_model, "first")
    plate.settings.others = {"tissue": "within"}
    assert "no class named Background" in failed_export(plate, tmp_path / "out")


def test_objects_of_slices_are_not_counted_inside_volumes(
    user, folder, model_file, predictions, tmp_path
):
    folder.mkdir()
    tifffile.imwrite(
        folder / "a.tif", np.stack([NUCLEI] * 5), imagej=True, metadata={"axes": "ZYX"}
    )
    volumes = new_model(tmp_path / "m.livetrain", "instance", (12, 40, 40))
    user.open(folder).do(user.bench.load_model, volumes)
    user.do(user.bench.go_to_model, "spots")
    user.do(user.bench.load_model, model_file)
    user.do(user.bench.go_to_model, "first")
    assert "counted once on each slice" in failed_export(user, tmp_path / "out")
