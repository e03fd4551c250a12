"""What an export holds besides its tables, and making those again with the commands."""

import json
import re
from html import unescape

import numpy as np
import openpyxl
import pytest
import tifffile
from cell_images import read_table
from shortcuts import command

from livetrain._jobs import TrainedModel, sha256_of
from livetrain._project import accuracy_of

Y, X = np.indices((40, 100))
LEFT, RIGHT, FAR = ((Y - 20) ** 2 + (X - x) ** 2 < 12**2 for x in (20, 40, 80))
OBJECTS = np.uint8(np.where(LEFT | RIGHT, 1 + (X >= 30), 3 * FAR))
NAME, STAIN = "=1+1 <b>&.tif", "=DAPI <i>"


@pytest.fixture
def exported(user, folder, model_file, predictions, tmp_path):
    folder.mkdir()
    metadata = {"axes": "TYX", "unit": "um", "Labels": [STAIN] * 2}
    tifffile.imwrite(
        folder / NAME, np.stack([OBJECTS] * 2), imagej=True, resolution=(2, 2), metadata=metadata
    )
    metadata = {"axes": "YX", "Channel": {"Name": STAIN}, "PhysicalSizeX": 1, "PhysicalSizeY": 1}
    tifffile.imwrite(folder / "b.ome.tif", OBJECTS, metadata=metadata)
    user.open(folder).do(user.bench.load_model, model_file)
    user.go_to(NAME)
    user.use("Merge", (1, 20, 20), (1, 20, 40))
    user.go_to("b.ome.tif")
    user.press("accept")
    user.settings.min_size = 1
    user.export(tmp_path / "out")
    assert user.problems == ""
    return tmp_path / "out"


def test_it_says_how_it_was_made_and_the_commands_make_the_same_tables(exported, folder, tmp_path):
    rows = read_table(exported / "objects.csv")
    assert [(x["frame"], x["edited"]) for x in rows if x["edited"] != "0"] == [("1", "1")]
    record = json.loads((exported / "provenance.json").read_text())
    assert record["model"]["sha256"] == sha256_of(exported / "model.livetrain")
    assert TrainedModel.open(exported / "model.livetrain").config.kind == "instance"
    assert (record["measuring"]["min_size"], record["accuracy"]) == (1, None)
    assert [x["is_checked"] for x in record["images"]] == [False, True]
    assert str(tmp_path) not in json.dumps(record)

    assert command("measure", folder, exported, "--out", exported) == 2
    assert command("measure", folder, exported, "--out", again := tmp_path / "again") == 0
    for name in ("objects", "images", "frames", "channels"):
        assert (again / f"{name}.csv").read_bytes() == (exported / f"{name}.csv").read_bytes()
    assert len(json.loads((again / "provenance.json").read_text())["images"]) == 2


def test_the_workbook_and_the_report_keep_text_as_text(exported):
    sheet = openpyxl.load_workbook(exported / "results.xlsx")["objects"]
    cells = dict(zip(*([*sheet[1]], sheet[2]), strict=True))
    cells = {header.value: (cell.value, cell.data_type) for header, cell in cells.items()}
    assert cells["image"] == (NAME, "s")
    assert cells["area (µm²)"] == ((OBJECTS == 1).sum() / 4, "n")
    assert {"perimeter (µm)", "solidity", "edited"} <= cells.keys()
    assert any(re.fullmatch(rf"mean_intensity_\d \({STAIN}\)", name) for name in cells)

    page = (exported / "report.html").read_text("utf-8")
    assert ("<b>" in page, NAME in unescape(page)) == (False, True)
    assert re.findall(r'(?:src|href)="(\w+:)', page) == ["data:"] * 2
    words = " ".join(page.split())
    assert "Of 8 objects, 1 " in words
    assert "Accuracy has not been measured." in words


def test_it_replaces_its_own_model_file_and_no_other(exported, user, model_file):
    user.train()
    user.stop()
    before = sha256_of(file := exported / "model.livetrain")
    user.export(exported)
    assert sha256_of(file) != before
    file.write_bytes(model_file.read_bytes())
    user.export(exported)
    assert (file.read_bytes(), "no model file" in user.status) == (model_file.read_bytes(), True)


def test_what_is_checked_is_not_taken_for_all(user, folder, masks):
    tifffile.imwrite(folder / "cells 0_mask.tif", masks["cells 0.tif"])
    user.open(folder).predict_all()
    assert accuracy_of(user.bench)[-1] == "You have checked all that is in 1 of the 3 images."


def test_a_folder_is_predicted_with_the_axes_that_the_user_has_set(
    user, folder, model_file, predictions, tmp_path
):
    folder.mkdir()
    pixels = np.ones((5, 16, 16), np.uint8)
    tifffile.imwrite(folder / "a.tif", pixels, imagej=True, metadata={"axes": "CYX"})
    user.open(folder).do(user.images.set_axes, "TYX")
    user.do(user.bench.load_model, model_file)
    user.do(user.project.start_job, lambda job: job.predict_folder(folder, tmp_path / "out"))
    assert (user.problems, tifffile.imread(tmp_path / "out" / "a.tif").shape) == ("", pixels.shape)
