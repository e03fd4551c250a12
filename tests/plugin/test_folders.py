"""The dock on folders: of images, and of runs that others write."""

import subprocess
import sys

import numpy as np
import pytest
import tifffile
from helpers import (
    Gate,
    add_blobs,
    blobs,
    button,
    dock_state,
    make_task,
    press,
    run,
    text_of,
)
from qtpy.QtWidgets import QFileDialog

import livetrain as lt
from livetrain._project import Job
from livetrain.segmentation import load_model, predict


@pytest.fixture
def folder(tmp_path):
    (folder := tmp_path / "data").mkdir()
    for seed in range(8):
        for suffix, pixels in zip(("", "_mask"), blobs(seed), strict=True):
            tifffile.imwrite(folder / f"cell {seed}{suffix}.tif", pixels)
    return folder


def use(widget, eventually, text):
    action = next(
        a for a in button(widget, "Model ▾").menu().actions() if a.text().startswith(text)
    )
    eventually(action.isEnabled)
    action.trigger()


@pytest.mark.learns
def test_train_on_a_folder_then_predict_and_export(
    qtbot, viewer, open_dock, eventually, folder, tmp_path, monkeypatch
):
    widget = open_dock()
    settings = widget._form.settings.run
    settings.images.line.setText(f'"{folder}"')
    settings.sparse.setCurrentText("Full masks")
    settings.epochs.setValue(2)
    press(qtbot, widget, "Train")
    eventually(lambda: "Finished" in text_of(widget) and "shows epoch 2." in text_of(widget))
    assert len(widget.worker.history["val/iou"]) == 2
    image, model = viewer.layers[0], load_model(widget.run_dir)

    use(widget, eventually, "Predict the whole image")
    eventually(lambda: f"{image.name} prediction" in viewer.layers)
    np.testing.assert_array_equal(viewer.layers[-1].data, predict(model, image.data))

    answers = [str(tmp_path / "out"), str(folder)]
    monkeypatch.setattr(QFileDialog, "getExistingDirectory", lambda *_: answers.pop())
    (folder / "broken.tif").write_text("no image")
    use(widget, eventually, "Predict a folder")
    eventually(
        lambda: "Wrote 16 label images" in text_of(widget) and "broken.tif" in text_of(widget)
    )
    np.testing.assert_array_equal(
        tifffile.imread(tmp_path / "out/cell 0.tif"), predict(model, blobs(0)[0])
    )

    monkeypatch.setattr(QFileDialog, "getSaveFileName", lambda *_: (str(tmp_path / "m.zip"), ""))
    use(widget, eventually, "Export for")
    eventually(lambda: f"Wrote {tmp_path / 'm.zip'}" in text_of(widget))

    settings.start_from.line.setText(str(earlier := widget.run_dir))
    press(qtbot, widget, "Train")
    eventually(lambda: widget.run_dir != earlier and dock_state(widget) == "finished")
    assert (
        widget.worker.history["loss"].values[0] < lt.load_run(earlier).history["loss"].values[0] / 2
    )


def test_a_prediction_can_be_cancelled(qtbot, viewer, open_dock, eventually, monkeypatch):
    gate, model_of = Gate(), Job.model
    monkeypatch.setattr(Job, "model", lambda job, **keywords: gate() or model_of(job, **keywords))
    add_blobs(viewer)
    widget = open_dock()
    press(qtbot, widget, "Train")
    use(widget, eventually, "Predict the whole image")
    gate.wait()
    eventually(button(widget, "Cancel").isVisible)
    press(qtbot, widget, "Cancel")
    gate.open()
    eventually(lambda: "Cancelled." in text_of(widget))
    assert ("cells prediction" in viewer.layers, dock_state(widget)) == (False, "running")


def test_a_dropped_run_is_followed_and_steered_while_another_process_writes_it(
    qtbot, viewer, eventually, folder, tmp_path
):
    run_dir = tmp_path / "run"
    command = ["-m", "livetrain", "train", folder, folder, "--run", run_dir, "--threads", "1"]
    with subprocess.Popen(
        [sys.executable, *command, "--epochs", "9999"], stdout=subprocess.PIPE
    ) as job:
        try:
            assert any(line.startswith(b"epoch 1") for line in job.stdout)
            viewer.open(run_dir, plugin="livetrain")
            (widget,) = viewer.window.dock_widgets.values()
            eventually(lambda: "cell 0 preview" in viewer.layers)
            shown = widget._workbench.project.training.run.handle.latest_snapshot.epoch
            eventually(
                lambda: widget._workbench.project.training.run.handle.latest_snapshot.epoch > shown
            )
            assert "Another process" in text_of(widget)
            for verb, state in ("Pause", "Paused"), ("Resume", "Running"):
                press(qtbot, widget, verb)
                eventually(lambda state=state: f"{state} · epoch" in text_of(widget))
        finally:
            job.terminate()
            job.stdout.read()
    assert job.returncode == 143
    eventually(lambda: "The other process has ended" in text_of(widget))
    press(qtbot, widget, "Train")
    eventually(lambda: dock_state(widget) == "running" and "Running" in text_of(widget))
    assert [layer.name for layer in viewer.layers] == ["cell 0", "cell 0 preview"]


def test_a_run_of_another_program_shows_its_curves(viewer, eventually, tmp_path):
    run(make_task(), 2, run_dir=tmp_path / "run")
    viewer.open(tmp_path / "run/run.json", plugin=None)
    (widget,) = viewer.window.dock_widgets.values()
    eventually(lambda: "Finished · epoch 2 of 2 · step 6" in text_of(widget))
    assert "names no recipe" in text_of(widget)
    assert not widget._workbench.project.training.can_continue
