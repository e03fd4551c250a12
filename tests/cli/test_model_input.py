"""What the commands do with channels' names, unusual images, and models of earlier releases."""

import numpy as np
import pytest
import tifffile
from cell_images import read_table
from helpers import ROOT, nuclei
from shortcuts import command, short_epochs

from livetrain._jobs import TrainedModel


def write(path, seed, names, factor=1):
    planes = [nuclei(seed if name in ("DAPI", "Hoechst") else 99)[0] * factor for name in names]
    path.parent.mkdir(exist_ok=True)
    metadata = {"axes": "CYX", "Channel": {"Name": list(names)}}
    tifffile.imwrite(path, np.stack(planes), ome=True, photometric="minisblack", metadata=metadata)


def write_set(folder, *orders):
    for seed, names in enumerate(orders):
        write(folder / f"{seed}.tif", seed, names)
        tifffile.imwrite(folder / f"{seed}_mask.tif", nuclei(seed)[1])
    return folder, folder, "--task", "instance", "--threads", 1


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("named")
    data = write_set(folder / "data", ("GFP", "DAPI"), ("DAPI", "GFP"))
    assert command("train", *data, "--run", folder / "run", "--channel", "dapi", "--epochs", 1) == 0
    return folder / "run"


@pytest.mark.slow
def test_a_chosen_channel_is_found_by_its_name_or_else_as_the_user_says(livetrain, run, tmp_path):
    orders = ("GFP", "DAPI"), ("DAPI", "RFP", "GFP"), ("DAPI",), ("Hoechst", "GFP")
    for name, names in zip("abcd", orders, strict=True):
        write(tmp_path / "new" / f"{name}.tif", 5, names)
    status, _, said = livetrain("predict", run, tmp_path / "new", "--out", out := tmp_path / "out")
    assert (status, "['Hoechst', 'GFP']" in said, "--channel" in said) == (2, True, True)
    assert livetrain("predict", run, tmp_path / "new/d.tif", "--out", out, "--channel", 1)[0] == 0
    tifffile.imwrite(tmp_path / "e.tif", nuclei(5)[0])  # one channel, with no name
    assert livetrain("predict", run, tmp_path / "e.tif", "--out", out)[0] == 0
    first, *others = (tifffile.imread(out / f"{name}.tif") for name in "abcde")
    assert ((first > 0) == (nuclei(5)[1] > 0)).mean() > 0.97
    np.testing.assert_array_equal(others, [first] * 4)
    status, _, said = livetrain("predict", run, tmp_path / "new", "--out", out, "--channel", "Cy5")
    assert (status, "'Cy5' is asked for" in said) == (2, True)


@pytest.mark.parametrize(
    ("second", "names"), [(("GFP", "DAPI"), ["DAPI"]), (("Hoechst", "GFP"), None)]
)
def test_a_channels_number_stands_for_its_name_where_all_files_have_that(second, names, tmp_path):
    data = write_set(tmp_path / "data", ("DAPI", "GFP"), second)
    with short_epochs(1):
        assert command("train", *data, "--run", tmp_path / "a", "--channel", 1, "--epochs", 1) == 0
        assert command("resume", tmp_path / "a", "--epochs", 2) == 0
    config = TrainedModel.open(tmp_path / "a").config
    assert (config.channels, config.channel_names) == ([0], names)


def test_fine_tuning_notes_the_number_that_a_channel_has_in_the_new_files(run, tmp_path):
    data = write_set(tmp_path / "data", ("RFP", "GFP", "DAPI"))
    assert command("train", *data, "--run", tmp_path / "a", "--from", run, "--epochs", 0) == 0
    config = TrainedModel.open(tmp_path / "a").config
    assert (config.channels, config.channel_names) == ([2], ["DAPI"])


@pytest.mark.slow
def test_an_unusual_image_is_marked_in_the_output_and_in_the_table(livetrain, run, tmp_path):
    new, out = tmp_path / "new", tmp_path / "out"
    for name, factor in (("usual", 1), ("bright", 64)):
        write(new / f"{name}.tif", 5, ("DAPI", "GFP"), factor)
    status, _, said = livetrain("predict", run, new, "--out", out)
    assert (status, said.count("is unusual"), "bright.tif is unusual" in said) == (0, 1, True)
    assert "earlier release" not in said
    assert livetrain("measure", new, out, "--out", tmp_path / "tables")[0] == 0
    bright, usual = read_table(tmp_path / "tables/images.csv")
    assert ("times the gain" in bright["unusual"], usual["unusual"]) == (True, "")
    assert bright["count"] == usual["count"] == "10"


@pytest.mark.parametrize("source", ["format-1/dock", "format-model-1/dock.livetrain"])
def test_an_earlier_releases_model_says_once_to_train_again(livetrain, source, tmp_path):
    stored, data = ROOT / "tests/runs" / source, ROOT / "tests/runs/format-1/dock"
    assert livetrain("export", stored, "--format", "livetrain", "--out", tmp_path / "m")[0] == 0
    status, _, said = livetrain("predict", tmp_path / "m", data / "images", "--out", tmp_path / "a")
    assert (status, " ".join(said.split()).count("Training it again is advised")) == (0, 1)
    options = "--sparse", "--from", stored, "--epochs", 0, "--run", tmp_path / "run"
    assert livetrain("train", data / "images", data / "labels", *options)[0] == 0
    tuned = TrainedModel.open(tmp_path / "run")
    assert (tuned.config.advice, bool(tuned.model.config.intensity)) == ("", True)


def test_a_model_of_one_chosen_channel_is_fine_tuned_on_images_that_have_no_other(run, tmp_path):
    for name, pixels in zip(("a.tif", "a_mask.tif"), nuclei(), strict=True):
        tifffile.imwrite(tmp_path / name, pixels)
    data = tmp_path, tmp_path, "--task", "instance", "--epochs", 1
    with short_epochs():
        assert command("train", *data, "--run", tmp_path / "run", "--from", run) == 0
    assert TrainedModel.open(tmp_path / "run").config.channels == [1]
    assert command("train", *data, "--run", tmp_path / "other", "--channel", 2) == 2
    assert command("train", *data, "--run", tmp_path / "x", "--from", run, "--channel", "GFP") == 2


@pytest.fixture(scope="module")
def run_of_two(tmp_path_factory):
    folder = tmp_path_factory.mktemp("two")
    data = write_set(folder / "data", ("DAPI", "GFP"))
    with short_epochs():
        assert command("train", *data, "--run", folder / "run", "--epochs", 1) == 0
    return folder / "run"


@pytest.mark.parametrize(
    ("stored", "options", "taken"),
    [
        (("GFP", "DAPI"), ["--channel", 1, "--channel", 2], ["GFP", "DAPI"]),
        (("GFP", "DAPI"), [], ["DAPI", "GFP"]),
        (("RFP", "DAPI"), [], ["DAPI", "RFP"]),
    ],
)
def test_a_fine_tuned_model_takes_its_channels_in_any_order(
    run_of_two, tmp_path, stored, options, taken
):
    data, new = write_set(tmp_path / "data", stored), tmp_path / "run"
    with short_epochs():
        assert (
            command("train", *data, *options, "--run", new, "--from", run_of_two, "--epochs", 1)
            == 0
        )
    assert list(TrainedModel.open(new).model.config.channel_names) == taken
    write(tmp_path / "new/a.tif", 5, stored)
    write(tmp_path / "new/b.tif", 5, stored[::-1])
    assert command("predict", new, tmp_path / "new", "--out", tmp_path / "out") == 0
    first, second = (tifffile.imread(tmp_path / f"out/{name}.tif") for name in "ab")
    assert first.any()
    np.testing.assert_array_equal(first, second)


def test_a_fine_tuned_denoiser_has_the_channels_of_its_new_images(tmp_path):
    write(tmp_path / "a.tif", 0, ["DAPI"])
    write(tmp_path / "b.tif", 0, ["DAPI", "GFP"])
    with short_epochs():
        for name, start in ("a", []), ("b", ["--from", tmp_path / "a"]):
            options = "--task", "denoise", "--epochs", 1, "--run", tmp_path / name, *start
            assert command("train", tmp_path / f"{name}.tif", *options) == 0
    config = TrainedModel.open(tmp_path / "b").model.config
    assert (config.channels, list(config.channel_names)) == (2, ["DAPI", "GFP"])
