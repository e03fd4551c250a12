"""A model as one file, which stands in for its run folder."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import tifffile
import torch
from helpers import calling_at, contents
from safetensors import safe_open
from safetensors.torch import load_file, save_file

import livetrain as lt
from livetrain._io.classes import LabelClass
from livetrain._io.opening import open_images
from livetrain._io.outputs import BLANK_CHECKSUM, writing_output
from livetrain._jobs import TrainedModel, Trainer, read_data
from livetrain.recipes import PredictSettings, RecipeConfig, _model_file
from livetrain.segmentation import load_model, predict

RUNS = Path(__file__).parent / "format-1"
FROZEN = Path(__file__).parent / "format-model-1/dock.livetrain"
CLASSES = LabelClass(1, "Background", "#202020"), LabelClass(2, "Noyau é", "#ff8800")


def test_a_file_of_format_1_opens_and_predicts_the_same():
    assert TrainedModel.open(FROZEN).classes == CLASSES
    image = tifffile.imread(RUNS / "dock/images/pair0_at_0_0.tif")
    with np.load(RUNS / "expected/dock.npz") as expected:
        assert (predict(load_model(FROZEN), image) == expected["prediction"]).mean() > 0.998


@pytest.mark.parametrize("source", ["format-model-2/nuclei.livetrain", "format-2/named-channels"])
def test_a_model_that_knows_its_input_predicts_the_same(source):
    """The image has finer pixels than those of training, and its channels in the other order."""
    folder = RUNS.with_name("format-model-2")
    model, (image,) = TrainedModel.open(RUNS.parent / source), open_images(folder / "image.tif")
    found = model.predict(image, PredictSettings())
    assert (found == tifffile.imread(folder / "expected.tif")).mean() > 0.998
    assert (found.max(), model.config.advice) == (3, "")


@pytest.mark.parametrize(
    "name", ["classes-from-masks", "objects-from-masks", "objects-from-strokes"]
)
def test_it_holds_the_runs_model_and_nothing_of_the_authors(name, tmp_path):
    run, file = TrainedModel.open(RUNS / name), tmp_path / "a.livetrain"
    private = {"images": "/secret/a", "labels": "/secret/b", "start_from": "/secret/c"}
    config = replace(run.config, **private, validation=["secret.tif"], channels=[2])
    replace(run, config=config, classes=CLASSES).save(file)
    again = TrainedModel.open(file)
    assert (again.classes, again.model.config) == (CLASSES, run.model.config)
    assert (again.config.channels, again.config.hints(None)) == ([2], config.hints(None))
    for key, value in run.model.state_dict().items():
        assert np.array_equal(again.model.state_dict()[key], value)
    assert b"secret" not in file.read_bytes()
    assert file.stat().st_size < 800_000


def test_tensors_of_any_type_and_tied_ones_come_back(tmp_path):
    tied = torch.arange(6.0).reshape(2, 3).T
    weights = {"a": tied, "b": tied, "mask": torch.tensor([True, False]), "note": {"n": 1}}
    _model_file.write(tmp_path / "a", {}, weights, overwrite=False)
    torch.testing.assert_close(_model_file.read(tmp_path / "a")[1], weights)
    with pytest.raises(lt.BadInput, match="only tensors and JSON"):
        _model_file.write(tmp_path / "b", {}, {"note": {1}}, overwrite=False)


def test_another_model_is_replaced_only_on_request(tmp_path):
    file = shutil.copy(FROZEN, tmp_path / "a.livetrain")
    model = TrainedModel.open(file)
    model.save(file, overwrite=True)
    model.save(file)
    saved = file.read_bytes()
    with pytest.raises(lt.BadInput, match="would overwrite"):
        replace(model, classes=()).save(file)
    with pytest.raises(lt.BadInput, match="would overwrite the model"):
        model.export("bioimageio", file, "a")
    with pytest.raises(lt.BadInput, match="must be a colour"):
        replace(model, classes=(LabelClass(1, "a", "red"),)).save(file, overwrite=True)
    assert list(contents(tmp_path).values()) == [saved]
    replace(model, classes=()).save(file, overwrite=True)
    assert TrainedModel.open(file).classes == ()


def test_a_run_from_it_keeps_the_names_and_resumes_without_it(tmp_path):
    file, folder = shutil.copy(FROZEN, tmp_path / "a.livetrain"), tmp_path / "run"
    data = {name: str(RUNS / "dock" / name) for name in ("images", "labels")}
    config = RecipeConfig(sparse=True, start_from=str(file), **data)

    def train_two_steps(run):
        calling_at(run.worker.task, 2, run.worker.stop)
        with run.worker:
            run.worker.start()
            run.worker.wait()
        return lt.load_run(folder)

    saved = train_two_steps(Trainer(read_data(config), folder, 1, device="cpu"))
    file.unlink()
    data = read_data(RecipeConfig.of(saved), folder)
    assert train_two_steps(Trainer(data, folder, 1, device="cpu", resumed=saved)).step == 4
    assert TrainedModel.open(folder).classes == CLASSES


def rewritten(change):
    """Return what edits a file's description and tensors, and gives it a right checksum."""

    def spoil(file):
        with safe_open(FROZEN, "pt") as original:
            description = json.loads(original.metadata()["livetrain model"])
        tensors = load_file(FROZEN)
        text = change(description, tensors)
        tensors["~checksum"] = torch.tensor([*BLANK_CHECKSUM.encode()], dtype=torch.uint8)
        with writing_output(file, overwrite=True) as partial:
            text = text if isinstance(text, str) else json.dumps(description)
            save_file(tensors, partial, {"livetrain model": text})

    return spoil


def flip_a_bit(file):
    content = bytearray(file.read_bytes())
    content[-5000] ^= 1
    file.write_bytes(content)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (Path.unlink, "no model file at"),
        (flip_a_bit, "checksum is wrong"),
        (lambda file: file.write_bytes(b""), "not a livetrain model file"),
        (lambda file: file.write_bytes(file.read_bytes()[:-9]), "copied only in part"),
        (lambda file: torch.save({"a": 1}, file), "not a livetrain model file"),
        (lambda file: save_file({"a": torch.ones(1)}, file), "holds weights, but"),
        (rewritten(lambda d, t: "[" * 100_000), "not JSON"),
        (rewritten(lambda d, t: "[]"), "no format number"),
        (rewritten(lambda d, t: d.update(format=3)), "Upgrade livetrain"),
        (rewritten(lambda d, t: d.pop("extra_state")), "extra_state is missing"),
        (rewritten(lambda d, t: d.update(recipe=1)), "recipe is 1"),
        (rewritten(lambda d, t: d["recipe"].update(ndim=7)), "recipe.ndim is 7"),
        (rewritten(lambda d, t: d["recipe"].update(images="/")), "unknown field 'images'"),
        (rewritten(lambda d, t: d["recipe"].update(kind="os:system")), "is unknown"),
        (rewritten(lambda d, t: d["classes"][1].update(colour=3)), r"classes\[1\].colour is 3"),
        (rewritten(lambda d, t: t.pop("average.head")), "do not fit"),
        (rewritten(lambda d, t: d["extra_state"]["_extra_state"].update(channels=9**9)), "fit"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause(spoil, message, tmp_path):
    spoil(file := shutil.copy(FROZEN, tmp_path / "a.livetrain"))
    with pytest.raises(lt.BadInput, match=message):
        TrainedModel.open(file)
