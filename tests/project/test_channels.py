"""Each model goes on seeing its own stain, whatever is done to the ticks and the files."""

from dataclasses import replace

import numpy as np
import pytest
import tifffile
from dock_user import count

from livetrain._jobs import TrainedModel
from livetrain._project import MARK


def grid(side):
    """Objects, which the network of ``predictions`` finds as they are."""
    numbers = np.arange(1, 1 + side * side).reshape(side, side)
    return np.uint16(np.kron(numbers, np.pad(np.ones((48 // side - 4,) * 2), 2)))


STAINS = {"w0": grid(1), "w1": grid(4), "w2": grid(2), "w3": grid(3)}


@pytest.fixture
def plate(user, folder, predictions):
    """Its files have numbers, and so its channels have no names."""
    folder.mkdir()
    for name in "w1", "w2":
        tifffile.imwrite(folder / f"A_{name}.tif", STAINS[name])
    user.open(folder).answer("Yes, join them")
    user.until(lambda: len(user.images.images) == 1 and user.images.is_ready)
    return user


def tick(user, *numbers):
    user.do(user.settings.see_channels, list(numbers), user.images.source.channel_names)


def join(user, folder, *parts):
    for part in parts:
        if not (file := folder / f"A_{part}.tif").exists():
            tifffile.imwrite(file, STAINS[part])
    user.do(user.project.join_files, ",".join(parts))
    user.until(lambda: user.images.is_ready and len(user.images.source.channel_names) == len(parts))


def on_channel(model_file, out, number, name=None):
    model = TrainedModel.open(model_file)
    config = replace(model.config, channels=[number], channel_names=name and [name])
    replace(model, config=config).save(out)
    return out


def test_a_loaded_model_and_another_stay_on_their_files(plate, folder, model_file, tmp_path):
    plate.do(plate.bench.go_to_model, "spots")
    plate.do(plate.bench.load_model, model_file)
    tick(plate, 1)
    plate.do(plate.bench.go_to_model, "first")
    plate.do(plate.bench.load_model, model_file)
    tick(plate, 0)
    (before,) = plate.export(tmp_path / "before")
    join(plate, folder, "w0", "w3", "w1", "w2")
    (after,) = plate.export(tmp_path / "after")
    assert (after["count"], after["spots_count"]) == ("16", before["spots_count"])
    assert plate.settings.seen_channels == [2]
    assert not plate.training.current.has_other_settings


def test_a_run_stays_on_its_file_also_after_reopening(plate, folder, new_user):
    tick(plate, 0)
    plate.paint(2, (5, slice(3, 8)))
    plate.paint(1, 0)
    plate.train("train")
    plate.stop()
    join(plate, folder, "w0", "w1", "w2")
    assert count(plate.preview()) == 16
    plate.close()
    again = new_user().open(folder)
    assert count(again.preview()) == 16
    assert again.training.current.has_other_settings


def test_a_model_gets_the_file_that_it_has_lacked(plate, folder, model_file, tmp_path):
    plate.do(plate.bench.load_model, on_channel(model_file, tmp_path / "m.livetrain", 2))
    join(plate, folder, "w1", "w2", "w3")
    assert count(plate.preview()) == 9


def test_the_file_that_the_network_sees_cannot_be_dropped(plate):
    tick(plate, 0)
    plate.do(plate.project.join_files, "w2, w3")
    assert "The network sees w1" in plate.problems
    assert plate.settings.channel_files == ["w1", "w2"]


def test_marks_keep_to_the_files_that_they_were_measured_on(plate, folder, model_file):
    plate.do(plate.bench.load_model, model_file)
    tick(plate, 0)
    (explorer := plate.project.explorer).is_open = True
    plate.until(lambda: explorer.live.on_screen)
    plate.do(explorer.use, MARK, [(45, 45)])
    join(plate, folder, "w0", "w1")
    features = dict(explorer.marking.kinds.marks[0].features)
    assert features["mean_intensity_2"] == 16
    assert "mean_intensity_1" not in features


def test_a_model_brings_its_channel_unless_the_user_has_ticked_one(plate, model_file, tmp_path):
    first, second = (on_channel(model_file, tmp_path / f"{n}.livetrain", n) for n in (0, 1))
    for file, objects in (first, 16), (second, 4):
        plate.do(plate.bench.load_model, file)
        assert count(plate.preview()) == objects
    tick(plate, 0)
    plate.do(plate.bench.load_model, second)
    assert count(plate.preview()) == 16
    assert "learnt from channel 2" in plate.status


def test_another_stain_in_the_same_place_is_another_choice(
    user, folder, model_file, tmp_path, predictions
):
    folder.mkdir()
    names = {"Channel": {"Name": ["Hoechst", "GFP"]}, "axes": "CYX"}
    tifffile.imwrite(folder / "a.ome.tif", np.stack([grid(4), grid(2)]), metadata=names)
    user.open(folder).do(
        user.bench.load_model, on_channel(model_file, tmp_path / "m.livetrain", 0, "DAPI")
    )
    tick(user, 0)
    assert count(user.preview()) == 16


def test_a_tick_after_saving_elsewhere_keeps_the_model_in_the_project(plate, model_file, tmp_path):
    plate.do(plate.bench.load_model, model_file)
    plate.do(plate.bench.save_project_as, tmp_path / "saved")
    tick(plate, 1)
    assert plate.project.record.model.startswith("models/")
