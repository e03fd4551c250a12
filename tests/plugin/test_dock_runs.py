"""The dock's run folders, and painting while it trains."""

import shutil

import numpy as np
import tifffile
from helpers import add_blobs, blobs, dock_state, press, script, strokes_of, text_of
from qtpy.QtWidgets import QTreeWidget
from shortcuts import command

import livetrain as lt


def saved_strokes(widget):
    file = widget._workbench.project.images.current.store.folder / "strokes.tif"
    return tifffile.imread(file) if file.exists() else None


def train_and_stop(qtbot, widget, eventually):
    press(qtbot, widget, "Train")
    eventually(lambda: widget.worker and widget.worker.status.epoch >= 2)
    press(qtbot, widget, "Stop")
    eventually(lambda: widget._workbench.project.training.can_continue)


def test_painting_undo_and_new_data_are_saved_also_after_the_run(
    qtbot, viewer, open_dock, eventually, projects
):
    add_blobs(viewer)
    widget, strokes = open_dock(), viewer.layers["strokes"]
    train_and_stop(qtbot, widget, eventually)
    assert widget.run_dir.parents[2] == projects
    for change in (
        lambda: strokes.paint((20, 20), 4),
        strokes.undo,
        strokes.redo,
        lambda: setattr(strokes, "data", strokes.data[::-1].copy()),
    ):
        before = strokes.data.copy()
        change()
        assert not np.array_equal(before, strokes.data)
        eventually(lambda: np.array_equal(saved_strokes(widget), strokes.data))

    strokes.paint((60, 60), 5)
    widget.parent().destroyOnClose()
    widget._workbench.scheduler.drain(None)
    assert saved_strokes(widget)[60, 60] == 5


def test_the_command_line_predicts_what_the_dock_shows(
    qtbot, viewer, open_dock, eventually, tmp_path
):
    add_blobs(viewer)
    widget = open_dock()
    train_and_stop(qtbot, widget, eventually)
    last = widget.worker.preview(viewer.layers["cells"].data).result().output
    shown = np.where(strokes := viewer.layers["strokes"].data, strokes, last)
    eventually(lambda: np.array_equal(viewer.layers["cells preview"].data, shown))
    tifffile.imwrite(file := tmp_path / "cells.tif", viewer.layers["cells"].data)
    assert not command("predict", widget.run_dir, file, "--out", tmp_path / "out")
    np.testing.assert_array_equal(tifffile.imread(tmp_path / "out" / "cells.tif"), last)


def test_continue_takes_new_layers_in_the_place_of_deleted_ones(
    qtbot, viewer, open_dock, eventually
):
    add_blobs(viewer)
    widget = open_dock()
    press(qtbot, widget, "Train")
    eventually(lambda: "cells preview" in viewer.layers)
    viewer.layers["cells preview"].name = "mine"
    kept, strokes = viewer.layers["mine"].data.copy(), viewer.layers.pop(-1).data
    eventually(
        lambda: "Labels layer is gone" in text_of(widget) and "cells preview" in viewer.layers
    )
    press(qtbot, widget, "Stop")
    viewer.add_labels(np.where(strokes == 3, 5, strokes), name="again")
    widget._form.images.picks.labels.setCurrentText("again")
    press(qtbot, widget, "Train")
    eventually(lambda: 5 in viewer.layers["cells preview"].data)
    np.testing.assert_array_equal(viewer.layers["mine"].data, kept)


def test_continue_trains_the_same_network_further(qtbot, viewer, open_dock, eventually):
    add_blobs(viewer)
    widget = open_dock()
    widget._form.settings.run.epochs.setValue(1)
    press(qtbot, widget, "Train")
    eventually(lambda: dock_state(widget) == "finished")
    first, folder = widget.worker.history["loss"], widget.run_dir
    press(qtbot, widget, "Train")
    eventually(lambda: "Finished · epoch 2 of 2" in text_of(widget))
    assert widget.run_dir == folder
    assert lt.load_run(folder).history["loss"].values[: len(first)] == first.values


def test_a_killed_dock_comes_back_with_strokes_curves_findings_and_model(
    qtbot, viewer, open_dock, eventually, projects
):
    script(
        """
        import os, time, napari, numpy as np, tifffile, livetrain as lt
        from qtpy.QtWidgets import QApplication
        from helpers import blobs, strokes_of
        from shortcuts import short_epochs

        def until(condition):
            while not condition():
                QApplication.processEvents()
                time.sleep(0.02)

        (shortened := short_epochs(24)).__enter__()
        viewer = napari.Viewer(show=False)
        images, truths = (np.stack(part) for part in zip(*map(blobs, range(3))))
        viewer.add_image(images, name="stack", scale=(3, 2, 2))
        strokes = viewer.add_labels(strokes_of(truths) * np.uint8([0, 1, 0])[:, None, None])
        _, widget = viewer.window.add_plugin_dock_widget("livetrain", "Live training")
        widget.train()
        until(lambda: widget.worker)
        widget.worker.submit(lambda: widget.worker.task.model.learner.bias.data.add_(1))
        strokes.data_setitem((np.array([2]), np.array([5]), np.array([6])), 9)
        until((widget.run_dir / "labels/pair0_at_2_0_0.tif").exists)
        until(lambda: (run := lt.load_run(widget.run_dir)).epoch >= 2 and run.findings)
        os.kill(os.getpid(), 9)
        """,
        check=False,
    )
    (folder,) = projects.glob("*/runs/*")
    saved, widget = lt.load_run(folder), open_dock()
    widget.open_run(folder)
    eventually(lambda: "stack preview" in viewer.layers and dock_state(widget) == "paused")

    image, _, strokes = viewer.layers
    np.testing.assert_array_equal(image.data[1], blobs(1)[0])
    assert (viewer.layers["stack preview"].data[1] == blobs(1)[1] + 1).mean() > 0.8
    assert (strokes.data[2, 5, 6], list(strokes.scale)) == (9, [3, 2, 2])
    assert widget.worker.history["loss"] == saved.history["loss"]
    assert "weights-changed" in widget._form.curves.findChild(QTreeWidget).topLevelItem(0).text(1)
    strokes.data_setitem((np.array([0]), np.array([5]), np.array([6])), 8)  # on a slice not kept
    eventually(lambda: "outside the parts" in text_of(widget))
    press(qtbot, widget, "Resume")
    eventually(lambda: lt.load_run(folder).epoch > saved.epoch)
    assert widget.worker.snapshot().state_dict()["values"].tolist() == [1, 2, 3, 9]


def test_reopening_uses_the_open_image_and_spares_the_open_strokes(
    qtbot, viewer, open_dock, eventually, tmp_path
):
    add_blobs(viewer)
    widget = open_dock()
    train_and_stop(qtbot, widget, eventually)
    widget.open_run(tmp_path)
    eventually(lambda: "is no run folder" in text_of(widget))
    moved = shutil.copytree(widget.run_dir, tmp_path / "moved")
    viewer.layers["strokes"].paint((4, 4), 9)
    widget.open_run(moved)
    eventually(lambda: dock_state(widget) == "paused" and widget.run_dir == moved)
    eventually(lambda: [x.name for x in viewer.layers] == ["cells", "cells preview", "strokes"])


def test_another_image_gets_its_own_strokes_and_continue_learns_both(
    qtbot, viewer, open_dock, eventually
):
    add_blobs(viewer)
    widget, (image, truth) = open_dock(), blobs(1)
    train_and_stop(qtbot, widget, eventually)
    viewer.add_image(image, name="B")
    widget._form.images.picks.image.setCurrentText("B")
    widget.train()
    assert "no strokes yet" in text_of(widget)
    press(qtbot, widget, "New")
    viewer.layers["B strokes"].data = strokes_of(np.where(truth == 2, 6, truth))
    press(qtbot, widget, "Train")
    eventually(lambda: 7 in widget.worker.task.model.classes and "B preview" in viewer.layers)
    assert 7 in tifffile.imread(widget.run_dir / "labels/pair1_at_0_0.tif")
    widget._form.images.picks.image.setCurrentText("cells")
    assert widget._form.images.picks.labels.currentText() == "strokes"


def test_deleted_strokes_come_back_and_a_new_rate_counts_with_continue(
    qtbot, viewer, open_dock, eventually
):
    add_blobs(viewer)
    widget = open_dock()
    train_and_stop(qtbot, widget, eventually)
    old, first = viewer.layers.pop(viewer.layers.index("strokes")).data.copy(), widget.worker
    widget._form.settings.run.rate.setValue(0.001)
    press(qtbot, widget, "New")
    press(qtbot, widget, "Train")
    new = viewer.layers["strokes"]
    np.testing.assert_array_equal(new.data, old)
    new.paint((4, 4), 2)
    eventually(
        lambda: np.array_equal(saved_strokes(widget), new.data) and widget.worker is not first
    )
    assert (widget.worker is first, widget.worker.status.learning_rates) == (False, (0.001,))


def test_a_script_gets_the_worker_with_no_event_loop(viewer, open_dock):
    add_blobs(viewer)
    widget = open_dock()
    widget.train()
    widget._workbench.scheduler.drain(None)
    assert widget.worker.pause().state == "paused"


def test_strokes_from_before_train_come_back_after_napari_is_closed(viewer, open_dock, eventually):
    script("""
        import napari
        from helpers import blobs, button

        viewer = napari.Viewer()
        viewer.add_image(blobs()[0], name="cells")
        viewer.add_labels(blobs()[1] * 0, name="mine")
        viewer.window.add_plugin_dock_widget("livetrain", "Live training")
        viewer.layers["mine"].paint((20, 30), 2)
        viewer.close()
    """)
    viewer.add_image(blobs()[0], name="cells", scale=(2, 3))
    widget = open_dock()
    eventually(lambda: "strokes on this image are back" in text_of(widget))
    layer = viewer.layers["mine (restored)"]
    assert (layer.data[20, 30], list(layer.scale)) == (2, [2, 3])
    assert widget._form.images.picks.labels.currentText() == layer.name
