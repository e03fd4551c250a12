import json
import os
import shutil
import signal
from unittest import mock

import numpy as np
import pytest
import tifffile
import torch
from helpers import assert_same, blobs, python, script, state_of
from PIL import Image
from shortcuts import forked, short_epochs

import livetrain as lt
from livetrain.segmentation import Classes, load_model, predict

VALUES = np.array([0, 40, 255], np.uint8)


@pytest.fixture
def data(tmp_path):
    folders = images, masks = tmp_path / "my images", tmp_path / "masks"
    for folder in folders:
        folder.mkdir()
    for seed in range(9):
        image, truth = blobs(seed)
        tifffile.imwrite(images / f"[é] {seed}.tif", image)
        if seed < 8:
            Image.fromarray(VALUES[truth]).save(masks / f"[é] {seed}_mask.png")
    return folders


@short_epochs(32)
def test_train_predict_and_evaluate(livetrain, data, tmp_path):
    run, out = tmp_path / "run", tmp_path / "out"
    status, printed, notes = livetrain("train", *data, "--run", run, "--epochs", 3)
    assert status == 0
    assert "7 images and validating on 1" in printed
    assert "left out: [é] 8.tif" in notes
    saved = lt.load_run(run)
    assert saved.best_epoch == 1 + np.argmax(saved.history["val/iou"].values)
    assert_same(load_model(run).average.head, saved.snapshot("best").state_dict()["average.head"])

    (data[0] / "broken.png").write_text("not a picture")
    status, _, notes = livetrain("predict", run, data[0], "--out", out)
    assert (status, "broken.png cannot be read" in notes, len(list(out.iterdir()))) == (2, True, 9)
    assert (tifffile.imread(out / "[é] 8.tif") == VALUES[blobs(8)[1]]).mean() > 0.9

    scores = json.loads(livetrain("evaluate", run, *data, "--json")[1])
    pairs = [(tifffile.imread(out / f"[é] {s}.tif") == 40, blobs(s)[1] == 1) for s in range(8)]
    iou = np.mean([(a & b).sum() / (a | b).sum() for a, b in pairs])
    assert (scores["images"], scores["iou"]["40"]) == (8, pytest.approx(iou))

    status, _, notes = livetrain("predict", run, data[0], "--out", data[0])
    assert (status, "would overwrite" in notes) == (2, True)
    status, _, notes = livetrain("train", *data, "--run", run)
    assert (status, "livetrain resume" in notes) == (2, True)


@pytest.mark.slow
@short_epochs(32)
def test_fine_tuning_grows_the_head_and_keeps_what_it_knew(livetrain, tmp_path):
    image, truth = blobs()
    for name, pixels in {"image": image, "two": np.minimum(truth, 1), "three": truth}.items():
        tifffile.imwrite(tmp_path / f"{name}.tif", pixels)

    def train(labels, run, *more):
        return livetrain("train", tmp_path / "image.tif", tmp_path / labels, "--run", run, *more)

    old, grown, tuned = (tmp_path / name for name in ("old", "grown", "tuned"))
    train("two.tif", old, "--epochs", 1)
    assert "new classes: [2]" in train("three.tif", grown, "--epochs", 0, "--from", old)[2]
    assert load_model(grown).classes == [0, 1, 2]
    np.testing.assert_array_equal(
        predict(load_model(grown), image), predict(load_model(old), image)
    )
    shutil.rmtree(grown / "checkpoints")  # as if killed before its first save
    livetrain("resume", grown)
    assert (predict(load_model(grown), image) == predict(load_model(old), image)).all()
    train("three.tif", tuned, "--epochs", 3, "--from", old)
    assert (predict(load_model(tuned), image) == truth).mean() > 0.9


@short_epochs()
def test_after_the_head_grows_on_resume_the_old_best_is_no_rival(livetrain, data, tmp_path):
    masks = {path: np.asarray(Image.open(path)) for path in data[1].iterdir()}
    for path, mask in masks.items():
        Image.fromarray(np.minimum(mask, 40)).save(path)
    livetrain("train", *data, "--run", tmp_path / "run", "--epochs", 1)
    for path, mask in masks.items():
        Image.fromarray(mask).save(path)
    assert "new classes: [255]" in livetrain("resume", tmp_path / "run", "--epochs", 3)[2]
    assert load_model(tmp_path / "run").classes == [0, 40, 255]


@short_epochs(8)
def test_epochs_that_were_rated_by_other_labels_are_no_rivals(livetrain, data, tmp_path):
    livetrain("train", *data, "--run", run := tmp_path / "run", "--epochs", 2)
    (held_out,) = lt.load_run(run).settings["recipe"]["validation"]
    path = data[1] / held_out.replace(".tif", "_mask.png")
    Image.fromarray(np.roll(Image.open(path), 20, 0)).save(path)  # so that all scores fall
    for epochs in 3, 4:
        livetrain("resume", run, "--epochs", epochs)
    scores = lt.load_run(run).history["val/iou"].values
    assert max(scores[:2]) > max(scores[2:])
    assert lt.load_run(run).best_epoch == 3 + np.argmax(scores[2:])


def test_a_run_goes_on_while_its_held_out_file_is_away(livetrain, data, tmp_path):
    livetrain("train", *data, "--run", run := tmp_path / "run", "--epochs", 1)
    (held_out,) = lt.load_run(run).settings["recipe"]["validation"]
    (data[0] / held_out).rename(tmp_path / held_out)
    assert "was held out, but is missing now" in livetrain("resume", run, "--epochs", 2)[2]
    latest = lt.load_run(run).snapshot(2).state_dict()
    assert_same(load_model(run).average.head, latest["average.head"])
    (tmp_path / held_out).rename(data[0] / held_out)
    livetrain("resume", run, "--epochs", 3)
    assert len(lt.load_run(run).history["val/iou"].values) == 2


def test_an_image_that_is_there_twice_is_not_held_out(livetrain, data, tmp_path):
    for seed in range(7):
        shutil.copy(data[0] / f"[é] {seed}.tif", data[0] / f"copy {seed}.tif")
        shutil.copy(data[1] / f"[é] {seed}_mask.png", data[1] / f"copy {seed}_mask.png")
    livetrain("train", *data, "--run", tmp_path / "run", "--epochs", 0)
    assert lt.load_run(tmp_path / "run").settings["recipe"]["validation"] == ["[é] 7.tif"]


def test_strokes_do_not_fine_tune_a_model_that_has_a_class_0(livetrain, data, tmp_path):
    livetrain("train", *data, "--run", tmp_path / "a", "--epochs", 0)
    options = "--sparse", "--ignore", "none", "--from", tmp_path / "a"
    status, _, said = livetrain("train", *data, "--run", tmp_path / "b", *options)
    assert (status, "but in strokes 0 means unlabelled" in said) == (2, True)


def test_predictions_overwrite_only_earlier_predictions(livetrain, data, tmp_path):
    livetrain("train", *data, "--run", tmp_path / "run", "--epochs", 0)
    command = "predict", tmp_path / "run", data[0] / "[é] 0.tif", "--out", tmp_path
    assert [livetrain(*command)[0] for _ in range(2)] == [0, 0]
    tifffile.imwrite(tmp_path / "[é] 0.tif", blobs()[1])
    assert livetrain(*command)[0] == 2
    np.testing.assert_array_equal(tifffile.imread(tmp_path / "[é] 0.tif"), blobs()[1])


@short_epochs()
def test_a_budget_in_seconds_ends_the_run_and_stays_spent(livetrain, data, tmp_path):
    assert livetrain("train", *data, "--run", tmp_path / "run", "--seconds", 1e-3)[0] == 0
    assert livetrain("resume", tmp_path / "run")[0] == 0
    assert lt.load_run(tmp_path / "run").epoch == 1


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
@short_epochs(2)
def test_a_signalled_run_resumes_to_the_same_model(livetrain, data, tmp_path, number):
    command = ["train", *data, "--threads", 1, "--seed", 5, "--run"]
    arguments = [*map(str, [*command, tmp_path / "a", "--epochs", 10**6])]
    with forked(f"with short_epochs(2): sys.exit(command(*{arguments}))") as (process, output):
        assert any(line.startswith("epoch 1") for line in output)
        os.kill(process.pid, number)
        rest = output.read()
        process.join()
    if number != signal.SIGKILL:
        status = 143 if number == signal.SIGTERM else 0
        assert (process.exitcode, "livetrain resume" in rest) == (status, True), rest
    epochs = lt.load_run(tmp_path / "a").epoch + 1
    assert livetrain("resume", tmp_path / "a", "--epochs", epochs)[0] == 0
    livetrain(*command, tmp_path / "b", "--epochs", epochs)
    a, b = lt.load_run(tmp_path / "a"), lt.load_run(tmp_path / "b")
    assert_same(*(state_of(Classes(False).load_model(r.snapshot().state_dict())) for r in (a, b)))
    assert dict(a.history) == dict(b.history)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("train nowhere masks --run run", "nowhere does not exist"),
        ("train masks IMAGES --run run", "give the images first"),
        ("train IMAGES masks --run run --epochs 1 --seconds 1", "not both"),
        ("train IMAGES masks --run run --seconds nan", "must be a number above 0"),
        ("train IMAGES masks --run run --device abacus", "'abacus' cannot be used"),
        ("train IMAGES masks --run run --from masks", "no run folder"),
        ("train IMAGES IMAGES --run run", "No file in"),
        ("train IMAGES masks --run run --device meta", "'meta' cannot be used"),
        ("resume masks", "no run folder"),
        ("predict run IMAGES --out out", "no run folder"),
    ],
)
def test_bad_input_exits_2_and_leaves_nothing(
    livetrain, data, tmp_path, monkeypatch, arguments, cause
):
    monkeypatch.chdir(tmp_path)
    status, _, notes = livetrain(
        *(data[0] if word == "IMAGES" else word for word in arguments.split())
    )
    assert (status, cause in notes) == (2, True), notes
    assert set(tmp_path.iterdir()) == set(data)


def test_a_run_of_another_program_is_no_recipe(livetrain, tmp_path):
    model = torch.nn.Linear(1, 1)
    task = lt.Task(model, torch.optim.SGD(model.parameters()), [1], print)
    lt.TrainingWorker(task, run_dir=tmp_path).close()
    assert "names no recipe" in livetrain("resume", tmp_path)[2]


def test_help_imports_nothing_heavy():
    assert "--sparse" in python("-m", "livetrain", "train", "--help").stdout
    script("import livetrain._cli; assert not {'numpy', 'torch'} & set(sys.modules)")


@short_epochs(1)
def test_a_command_has_no_line_of_the_users_to_name(livetrain, data, tmp_path):
    with mock.patch.object(
        lt.TrainingWorker, "start", autospec=True, side_effect=lt.TrainingWorker.start
    ) as start:
        assert livetrain("train", *data, "--run", tmp_path / "run", "--epochs", 1)[0] == 0
    assert start.call_args.args[0].task.defined_at == ()
