"""The commands on stacks, objects and a lab's own files."""

import json

import numpy as np
import pytest
import tifffile
from helpers import ROOT, blobs, cells, script, strokes_of
from roifile import ROI_TYPE, ImagejRoi, roiwrite
from scipy import ndimage
from shortcuts import short_epochs

from livetrain._io.opening import open_images
from livetrain.segmentation import load_model


def write(path, pixels, axes=None, **metadata):
    path.parent.mkdir(exist_ok=True)
    described = {"imagej": True, "metadata": {"axes": axes, **metadata}} if axes else {}
    tifffile.imwrite(path, pixels, photometric="minisblack", resolution=(4, 4), **described)
    return path


@pytest.mark.slow
@short_epochs(32)
def test_a_binary_mask_trains_and_scores_as_objects(livetrain, tmp_path):
    image, truth = cells(0, gap=3)
    files = write(tmp_path / "a.tif", image), write(tmp_path / "b.tif", np.uint8(truth > 0) * 255)
    run = tmp_path / "run"
    status, _, notes = livetrain("train", *files, "--run", run, "--task", "instance", "--epochs", 2)
    assert (status, "connected components" in notes) == (0, True)
    scores = json.loads(livetrain("evaluate", run, *files, "--json")[1])
    assert 0.85 < scores["ap"]["0.5"] <= scores["f1"]["0.5"]
    assert scores["ap"]["0.95"] <= scores["mean_ap"] <= scores["ap"]["0.5"]
    error = scores["invented"] + scores["split"] - scores["missed"] - scores["merged"]
    assert scores["found"] - error == scores["labelled"] == len(np.unique(truth)) - 1
    assert scores["count_error"] == pytest.approx(error / scores["labelled"])
    assert f"{scores['missed']} missed" in livetrain("evaluate", run, *files)[1]
    status, _, notes = livetrain("train", *files, "--run", tmp_path / "other", "--from", run)
    assert (status, "learnt the instance task" in notes) == (2, True)


@pytest.mark.slow
def test_strokes_on_a_few_slices_teach_a_volume_and_results_keep_its_calibration(
    livetrain, tmp_path
):
    image, truth = (part[::2] for part in blobs(0, (40, 48, 48)))
    strokes = np.zeros_like(truth)
    strokes[3::6] = strokes_of(truth[3::6])
    channels = np.stack([image * 0, image], axis=1)
    files = write(tmp_path / "a.tif", channels, "ZCYX", spacing=0.5, unit="um"), tmp_path / "b.tif"
    write(files[1], strokes)
    options = "--sparse", "--epochs", 5, "--channel", 2
    assert "in 3D" in livetrain("train", *files, "--run", tmp_path / "run", *options)[1]
    config = load_model(tmp_path / "run").config
    assert (config.anisotropy, config.channels) == (2, 1)
    assert livetrain("predict", tmp_path / "run", files[0], "--out", tmp_path / "out")[0] == 0
    (result,) = open_images(tmp_path / "out/a.tif")
    assert (result.axes, result.spacing, result.unit) == (
        "ZYX",
        {"Z": 0.5, "Y": 0.25, "X": 0.25},
        "µm",
    )
    assert (result.read() == truth + 1).mean() > 0.8


@pytest.mark.slow
@pytest.mark.parametrize(("axes", "option"), [("TYX", "--sparse"), ("ZYX", "--slicewise")])
@short_epochs(32)
def test_time_series_and_stacks_on_request_go_slice_by_slice(livetrain, tmp_path, axes, option):
    image, truth = (np.stack(part) for part in zip(*map(blobs, range(4)), strict=True))
    files = write(tmp_path / "a.tif", image), write(tmp_path / "b.tif", truth + 1)
    run = tmp_path / "run"
    printed = livetrain("train", *files, "--run", run, "--axes", axes, option, "--epochs", 2)[1]
    assert "in 2D" in printed
    assert livetrain("predict", run, files[0], "--out", tmp_path / "out")[0] == 0  # the same axes
    (result,) = open_images(tmp_path / "out/a.tif")
    assert (result.axes, (result.read() == truth + 1).mean() > 0.9) == (axes, True)


def test_each_series_of_a_file_is_an_image(livetrain, tmp_path):
    for name, part in {"a.ome.tif": 0, "a_gt.ome.tif": 1}.items():
        with tifffile.TiffWriter(tmp_path / name, ome=True) as file:
            for seed in range(2):
                file.write(blobs(seed, (30 + seed, 40))[part])
    rows = json.loads(livetrain("inspect", tmp_path, tmp_path, "--json")[1])
    assert [(row["shape"], row["values"]) for row in rows] == [
        ([n, 40], [0, 1, 2]) for n in (30, 31)
    ]
    livetrain("train", tmp_path, tmp_path, "--run", tmp_path / "run", "--epochs", 0)
    livetrain("predict", tmp_path / "run", tmp_path / "a.ome.tif", "--out", tmp_path / "out")
    assert [s.extent for s in open_images(tmp_path / "out/a.ome.tif")] == [(30, 40), (31, 40)]
    status, printed, _ = livetrain(
        "export", tmp_path / "run", "--format", "bioimageio", "--out", tmp_path / "m.zip"
    )
    assert (status, "label_2" in printed) == (0, True)


def test_inspect_says_what_it_understood_and_lists_what_it_did_not(livetrain, tmp_path):
    write(tmp_path / "good.tif", np.zeros((2, 3, 8, 9), ">u2"), "ZCYX", spacing=2, unit="um")
    write(tmp_path / "vague.tif", np.zeros((5, 20, 20), np.uint8))
    status, printed, notes = livetrain("inspect", tmp_path)
    assert "ZCYX  2 x 3 x 8 x 9  uint16  Z 2 µm" in printed
    assert (status, "vague.tif are ambiguous" in notes, "--axes" in notes) == (2, True, True)
    assert "not understood" in livetrain("inspect", tmp_path, "--axes", "ZZX")[2]
    script("import livetrain._cli.inspecting; assert 'torch' not in sys.modules")


@pytest.mark.parametrize("cause", ["cannot be read", "shapes differ", "not whole numbers", "NaN"])
def test_one_bad_file_is_named_before_training(livetrain, tmp_path, cause):
    image, truth = blobs()
    for name in ("a.tif", "bad.tif"):
        write(tmp_path / "i" / name, image), write(tmp_path / "l" / name, truth)
    if cause == "cannot be read":
        (tmp_path / "i/bad.tif").write_bytes((tmp_path / "i/bad.tif").read_bytes()[:9000])
    elif cause == "NaN":
        write(tmp_path / "l/bad.tif", np.where(truth, image, np.nan))
    else:
        write(tmp_path / "l/bad.tif", truth[1:] if "shapes" in cause else truth / 2)
    status, _, notes = livetrain("train", tmp_path / "i", tmp_path / "l", "--run", tmp_path / "run")
    assert (status, cause in notes, "bad.tif" in notes) == (2, True, True), notes
    assert not (tmp_path / "run").exists()


@pytest.mark.slow
@short_epochs(32)
def test_predict_reads_files_as_training_was_told_to(livetrain, tmp_path):
    image, truth = blobs()
    files = write(tmp_path / "a.tif", np.stack([image] * 3), "ZYX"), tmp_path / "b.tif"
    write(files[1], np.array([-1, 70_000, 2**40])[truth])
    livetrain(
        "train",
        *files,
        "--run",
        tmp_path / "run",
        "--axes",
        "cyx",
        "--epochs",
        2,
        "--ignore",
        "none",
    )
    notes = livetrain("predict", tmp_path / "run", files[0], "--out", tmp_path / "out")[2]
    assert "as in training" in notes
    assert (tifffile.imread(tmp_path / "out/a.tif") == tifffile.imread(files[1])).mean() > 0.9


def test_an_object_in_two_pieces_is_one_in_each_frame_of_a_film(livetrain, tmp_path):
    image, truth = blobs()
    pieces = np.zeros_like(truth, np.uint8)
    pieces[2:6, 2:6], pieces[2:6, 8:12], pieces[10:14, 2:6] = 1, 1, 2
    files = tmp_path / "a.tif", tmp_path / "a_mask.tif"
    for file, pixels in zip(files, (image, pieces), strict=True):
        tifffile.imwrite(file, np.stack([pixels] * 2), metadata={"axes": "TYX"})
    livetrain("train", *files, "--task", "instance", "--run", tmp_path / "run", "--epochs", 0)
    assert json.loads(livetrain("evaluate", tmp_path / "run", *files, "--json")[1])["labelled"] == 4


def test_what_training_has_assumed_of_its_labels_spoils_no_later_command(livetrain, tmp_path):
    image, truth = blobs()
    file, strokes = write(tmp_path / "a.tif", image), write(tmp_path / "s.tif", strokes_of(truth))
    options = "--task", "instance", "--epochs", 0, "--run"
    livetrain("train", file, strokes, "--sparse", "--ignore", 255, *options, run := tmp_path / "a")
    status, _, error = livetrain("train", file, strokes, "--from", run, *options, tmp_path / "b")
    assert (status, "--sparse" in error) == (2, True)
    binary = write(tmp_path / "mask.tif", np.uint8(truth > 0) * 255)
    status, _, error = livetrain("evaluate", run, file, binary)
    assert (status, "all labels are 0 or 255" in error) == (2, True)


def test_colours_keep_the_values_that_they_had_in_training(livetrain, tmp_path):
    colours = np.uint8(
        [[(255, 255, 255), (255, 0, 0), (255, 0, 0)], [(0, 0, 0), (255, 0, 0), (255, 255, 255)]]
    )
    for seed in range(2):
        image, truth = blobs(seed)
        write(tmp_path / f"{seed}.tif", image)
        tifffile.imwrite(tmp_path / f"{seed}_mask.tif", colours[seed][truth], photometric="rgb")
    livetrain("train", tmp_path, tmp_path, "--run", tmp_path / "run", "--epochs", 0)
    notes = livetrain("evaluate", tmp_path / "run", tmp_path / "0.tif", tmp_path / "0_mask.tif")[2]
    assert f"The labels use {[0xFF0000, 0xFFFFFF]}" in notes


def test_binary_masks_that_disagree_are_refused(livetrain, tmp_path):
    image, truth = blobs()
    for name, mask in {"a": truth > 0, "b": np.uint8(truth > 0) * 255}.items():
        write(tmp_path / f"{name}.tif", image), write(tmp_path / f"{name}_mask.tif", mask)
    status, _, notes = livetrain("train", tmp_path, tmp_path, "--run", tmp_path / "run")
    assert (status, "b_mask.tif uses 255" in notes) == (2, True)


def test_rois_are_one_object_each_for_a_run_on_strokes(livetrain, tmp_path):
    """Many of these touch, so as a binary mask they would be far fewer."""
    pixels, truth = cells(0, (64, 64))
    boxes = [box for box in ndimage.find_objects(truth) if box]
    masks = np.zeros_like(truth)
    for number, box in enumerate(boxes, 1):
        masks[box] = number
    edges = [{"top": y.start, "bottom": y.stop, "left": x.start, "right": x.stop} for y, x in boxes]
    roiwrite(
        tmp_path / "rois.zip",
        [ImagejRoi(roitype=ROI_TYPE.RECT, name=str(n), **x) for n, x in enumerate(edges)],
    )
    command = (
        "evaluate",
        ROOT / "tests/runs/format-1/objects-from-strokes",
        write(tmp_path / "a.tif", pixels),
    )
    as_rois, as_masks = (
        json.loads(livetrain(*command, labels, "--json")[1])
        for labels in (tmp_path / "rois.zip", write(tmp_path / "masks.tif", masks))
    )
    assert as_rois == as_masks
    assert as_rois["ap"]["0.5"] > 0.5
