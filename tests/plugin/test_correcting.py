"""Correcting the network while it learns, its previews, and going back in time."""

import dask.array
import numpy as np
import pyqtgraph as pg
import pytest
from helpers import (
    add_blobs,
    blobs,
    can_press,
    cells,
    dock_state,
    press,
    strokes_of,
    text_of,
)
from mouse import drag
from plots import click_step
from qtpy.QtCore import Qt
from qtpy.QtWidgets import QAbstractButton, QComboBox, QTabBar, QTableView
from skimage import measure

import livetrain as lt
from livetrain._measuring.scores import object_scores, overlaps

LEFT = Qt.MouseButton.LeftButton


def pause_after(qtbot, widget, eventually, epochs):
    eventually(lambda: widget.worker and widget.worker.status.epoch >= epochs)
    press(qtbot, widget, "Pause")
    eventually(lambda: dock_state(widget) == "paused")
    eventually(lambda: f"shows epoch {widget.worker.status.epoch}." in text_of(widget))
    return widget.worker.status.epoch


@pytest.mark.learns
@pytest.mark.draws
def test_a_class_painted_with_the_mouse_is_learnt_and_can_be_rewound_past(
    qtbot, viewer, open_dock, eventually
):
    add_blobs(viewer)
    image, strokes = viewer.layers
    image.data[41:48, 10:70] = -3
    strokes.mode, strokes.brush_size, strokes.selected_label = "paint", 3, 7
    widget = open_dock()
    press(qtbot, widget, "Train")
    epoch = pause_after(qtbot, widget, eventually, 1)
    preview, step = viewer.layers["cells preview"], widget.worker.status.step
    before = preview.data.copy()

    drag(viewer, (44, 15), (44, 45))
    assert (strokes.data[44, 16:45] == 7).all()
    eventually(lambda: "also learning label 7" in text_of(widget))
    press(qtbot, widget, "Resume")
    eventually(lambda: (preview.data[43:46, 50:65] == 7).all())
    pause_after(qtbot, widget, eventually, epoch + 1)
    assert preview.get_color(7).tolist() == strokes.get_color(7).tolist()
    assert {mark.kind for mark in widget.worker.history.marks} == {"pause", "strokes"}

    click_step(qtbot, widget._form.curves, step)
    eventually(lambda: f"outlines show epoch {epoch}." in text_of(widget))
    before[strokes.data == 7] = 7  # the strokes stand in each preview
    np.testing.assert_array_equal(viewer.layers[f"cells at epoch {epoch}"].data, before)
    assert viewer.layers.selection.active is strokes
    press(qtbot, widget._form.curves, "Rewind")
    eventually(lambda: np.array_equal(preview.data, before) and len(viewer.layers) == 3)
    assert (widget.worker.status.step, dock_state(widget)) == (step, "paused")
    press(qtbot, widget, "Resume")
    eventually(lambda: 7 in preview.data[strokes.data == 0])
    assert [f for f in widget.worker.findings if f.severity != "info"] == []


def test_a_stopped_run_is_rewound_in_its_folder(qtbot, viewer, open_dock, eventually):
    add_blobs(viewer)
    widget = open_dock()
    widget._form.settings.run.epochs.setValue(3)
    press(qtbot, widget, "Train")
    eventually(lambda: "Finished" in text_of(widget))
    click_step(qtbot, widget._form.curves, widget.worker.status.step / 3)
    press(qtbot, widget._form.curves, "Rewind")
    eventually(
        lambda: "Paused · epoch 1" in text_of(widget) and "shows epoch 1." in text_of(widget)
    )
    eventually(lambda: lt.load_run(widget.run_dir).epoch == 1)


def test_a_fault_parks_explains_and_goes_on_at_a_sound_rate(qtbot, viewer, open_dock, eventually):
    add_blobs(viewer)
    widget = open_dock()
    rate = widget._form.settings.run.rate
    rate.setValue(0.004)
    press(qtbot, widget, "Train")
    epoch = pause_after(qtbot, widget, eventually, 1)
    group = widget.worker.task.optimizers["0"].param_groups[0]
    assert group["lr"] == 0.004
    widget.worker.set_learning_rate(1e30)
    press(qtbot, widget, "Resume")
    eventually(lambda: "back at its last checkpoint" in text_of(widget))
    assert (widget.worker.status.epoch, widget.worker.findings[-1].code) == (epoch, "non-finite")
    rate.setValue(0.002)
    press(qtbot, widget, "Resume")
    eventually(
        lambda: widget.worker.status.epoch > epoch and "after a fault" not in text_of(widget)
    )


@pytest.mark.learns
def test_previews_on_demand_in_a_rectangle_with_uncertainty(qtbot, viewer, open_dock, eventually):
    truth = add_blobs(viewer)
    widget = open_dock()
    settings = widget._form.settings.preview
    settings.every.setValue(0)
    settings.region.setCurrentText("A rectangle")
    settings.uncertainty.setChecked(True)
    viewer.layers["preview region"].data = [np.array([[10, 20], [50, 60]])]
    press(qtbot, widget, "Train")
    eventually(lambda: widget.worker and widget.worker.status.epoch >= 2)
    assert "cells preview" not in viewer.layers
    settings.now.click()
    eventually(lambda: "cells uncertainty" in viewer.layers)
    preview, doubt = (viewer.layers[f"cells {name}"].data for name in ("preview", "uncertainty"))
    assert np.count_nonzero(preview) == np.count_nonzero(preview[10:50, 20:60]) == 1600
    is_wrong = (preview != truth) & (preview > 0)
    assert doubt[is_wrong].mean() > 2 * doubt[10:50, 20:60].mean()
    settings.uncertainty.setChecked(False)
    settings.now.click()
    eventually(lambda: "cells uncertainty" not in viewer.layers)


@pytest.mark.learns
def test_a_huge_lazy_image_is_previewed_where_the_camera_is(qtbot, viewer, open_dock, eventually):
    image, truth = blobs(0, (500, 500))
    touched = set()

    def chunk(block_id=None):
        touched.add(block_id)
        return image

    lazy = dask.array.map_blocks(chunk, chunks=((500,) * 40,) * 2, meta=image[:0, :0])
    coarser = [np.tile(image[::step, ::step], (40, 40)) for step in (10, 50)]
    viewer.add_image([lazy, *coarser], name="slide", contrast_limits=(0, 2))
    strokes = np.zeros((20_000, 20_000), np.uint8)
    strokes[5000:5500, 6000:6500] = strokes_of(truth)
    viewer.add_labels([strokes[::step, ::step] for step in (1, 10, 50)], visible=False)
    widget = open_dock()
    press(qtbot, widget, "Train")
    eventually(lambda: "covers the middle of the view" in text_of(widget))
    pause_after(qtbot, widget, eventually, 3)
    viewer.scene.camera.center, viewer.scene.camera.zoom = (0, 15_250, 3250), 2
    preview = viewer.layers["slide preview"]
    eventually(lambda: preview.get_value((15_250, 3250), world=True))
    top, left = np.int_(preview.translate)
    expected = np.roll(truth, (-top, -left), (0, 1)) + 1
    shown = preview.data[:500, :500]
    assert (shown == expected[: shown.shape[0], : shown.shape[1]]).mean() > 0.85
    assert len(touched) < 40 * 40 / 8


@pytest.mark.learns
def test_objects_in_a_volume_from_channel_layers(qtbot, viewer, open_dock, eventually):
    image, truth = (part[::3] for part in cells(0, (36, 48, 48), gap=4))
    viewer.add_image(
        np.stack([0 * image, image]), channel_axis=0, name=["dark", "cells"], scale=(3, 1, 1)
    )
    viewer.add_labels(truth, scale=(3, 1, 1))
    widget = open_dock()
    form = widget._form
    form.classes.kind.setCurrentText("Separate objects")
    form.settings.run.sparse.setCurrentText("Full masks")
    form.settings.run.ndim.setCurrentText("3D")
    form.settings.run.channels.setCurrentText("All layers of its shape")
    form.settings.run.epochs.setValue(4)
    form.settings.preview.region.setCurrentText("The whole image")
    press(qtbot, widget, "Train")
    eventually(lambda: "shows epoch 4." in text_of(widget))
    config = widget.worker.task.model.config
    assert (config.channels, config.ndim, config.anisotropy) == (2, 3, 3)
    eventually(
        lambda: (
            object_scores(overlaps(viewer.layers["dark preview"].data, measure.label(truth)))[0][
                0.5
            ]
            > 0.5
        )
    )


def test_several_images_train_together_and_outlive_their_layers(
    qtbot, viewer, open_dock, eventually
):
    for seed, label in enumerate([1, 2]):
        image, truth = blobs(seed)
        viewer.add_image(np.stack([image, image]), name=f"image {seed}")
        viewer.add_labels(
            strokes_of(truth) * np.isin(truth + 1, [label, 3]), name=f"strokes {seed}"
        )
    widget = open_dock()
    press(qtbot, widget, "Train")
    eventually(lambda: "image 0 preview" in viewer.layers)
    (picks := widget._form.images.picks).image.setCurrentText("image 1")
    eventually(lambda: "To learn from these labels too" in text_of(widget))
    picks.labels.activated.emit(picks.labels.currentIndex())
    eventually(lambda: 2 in widget.worker.task.model.classes and "image 1 preview" in viewer.layers)
    assert "image 0 preview" not in viewer.layers
    viewer.layers["image 1"].name = "renamed"
    viewer.layers.remove("image 0")
    viewer.layers.remove("strokes 0")
    viewer.layers["strokes 1"].data = np.ones((5, 5), np.uint8)
    eventually(lambda: "renamed preview" in viewer.layers and "shapes differ" in text_of(widget))
    epoch = widget.worker.status.epoch
    viewer.layers["strokes 1"].data = strokes_of(blobs(1)[1])
    viewer.layers["renamed"].rotate = 30
    eventually(
        lambda: widget.worker.status.epoch > epoch and "shapes differ" not in text_of(widget)
    )
    eventually(lambda: viewer.layers["renamed preview"].rotate[0, 1] == pytest.approx(-0.5))


def test_hiding_the_dock_does_not_stop_it(qtbot, viewer, open_dock, eventually):
    add_blobs(viewer)
    widget = open_dock()
    press(qtbot, widget, "Train")
    eventually(lambda: widget.worker)
    eye = widget.parent().titleBarWidget().hide_button
    eye.setAttribute(Qt.WidgetAttribute.WA_UnderMouse)  # as for a real pointer
    qtbot.mouseClick(eye, LEFT)
    assert (widget.isVisible(), dock_state(widget)) == (False, "running")


def test_a_key_pauses_and_resumes(qtbot, viewer, open_dock, eventually):
    add_blobs(viewer)
    widget = open_dock()
    press(qtbot, widget, "Train")
    widget.window().activateWindow()
    for ready, state in [("Pause", "paused"), ("Resume", "running")]:
        eventually(lambda ready=ready: can_press(widget, ready) and widget.isActiveWindow())
        qtbot.keyClick(viewer.window._qt_viewer.canvas.native, Qt.Key.Key_F8)
        eventually(lambda state=state: dock_state(widget) == state)


@pytest.mark.parametrize("theme", ["dark", "light"])
def test_it_fits_its_dock_and_explains_each_control(viewer, open_dock, eventually, theme):
    viewer.theme = theme
    viewer.add_image(np.zeros((9, 9)), name="a very long name " * 20)
    widget = open_dock()
    assert widget._form.minimumSizeHint().width() <= widget.minimumWidth() <= 400
    for control in widget.findChildren((QAbstractButton, QComboBox)):
        is_qts_own = isinstance(control.parent(), (QTabBar, QTableView))
        assert control.toolTip() or control.parent().toolTip() or is_qts_own, control
    ink = widget.findChild(pg.PlotWidget).getPlotItem().getAxis("left").textPen().color()
    assert (ink.lightness() > 127) == (theme == "dark")
