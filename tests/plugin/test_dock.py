import imageio.v3 as iio
import numpy as np
import pytest
from helpers import Gate, add_blobs, blobs, dock_state, press, script, text_of
from qtpy.QtWidgets import QComboBox

from livetrain._project.training import training
from livetrain.plugin import _pace
from livetrain.plugin._sample import open_demo


def shown_by(widget, image, strokes):
    return np.where(strokes, strokes, widget.worker.preview(image).result().output)


@pytest.mark.learns
def test_paint_train_pause_resume_and_stop_on_real_membranes(
    qtbot, viewer, open_dock, eventually, real_data
):
    image, strokes, mask = (
        iio.imread(real_data / "isbi2012/train" / kind / "z00.png")
        for kind in ("images", "scribbles", "masks")
    )
    viewer.add_image(image, name="em")
    viewer.add_labels(strokes)
    widget = open_dock()
    press(qtbot, widget, "Train")
    eventually(lambda: widget.worker and widget.worker.status.epoch >= 2)
    press(qtbot, widget, "Pause")
    eventually(lambda: dock_state(widget) == "paused")
    parked = widget.worker.status
    eventually(lambda: f"shows epoch {parked.epoch}." in text_of(widget))
    assert widget.worker.status == parked
    press(qtbot, widget, "Resume")
    eventually(lambda: widget.worker.status.epoch >= 6)
    press(qtbot, widget, "Stop")
    eventually(lambda: dock_state(widget) == "finished")

    membrane = viewer.layers["em preview"].data == 2
    assert (membrane & (mask > 0)).sum() / (membrane | (mask > 0)).sum() > 0.45
    loss = widget.worker.history["loss"].values
    assert np.mean(loss[-20:]) < np.mean(loss[:20]) * 0.75
    assert [f for f in widget.worker.findings if f.severity != "info"] == []


def test_the_preview_lies_on_the_image_and_keeps_out_of_the_way(
    qtbot, viewer, open_dock, eventually
):
    widget = open_dock()
    add_blobs(viewer, scale=(2, 0.5), translate=(10, -3))
    widget._form.settings.run.epochs.setValue(3)
    for _ in range(2):
        earlier = widget.worker
        widget.train()
        eventually(lambda w=earlier: widget.worker is not w and dock_state(widget) == "finished")
        eventually(lambda: "shows epoch 3." in text_of(widget))
    image, preview, strokes = viewer.layers
    assert preview.name == "cells preview"
    assert (list(preview.scale), list(preview.translate)) == ([2, 0.5], [10, -3])
    np.testing.assert_array_equal(preview.data, shown_by(widget, image.data, strokes.data))
    assert viewer.layers.selection.active is strokes
    picks = widget._form.images.picks
    assert (picks.image.count(), picks.labels.count()) == (1, 2)
    image.name = "<b>renamed</b>"
    assert picks.image.currentText() == "<b>renamed</b>"
    assert not preview.editable  # what is painted there would count nowhere
    preview.name = "mine"
    assert preview.editable


def test_a_stack_is_previewed_on_the_visible_slice(qtbot, viewer, open_dock, eventually):
    images, truths = (np.stack(part) for part in zip(*map(blobs, range(3)), strict=True))
    masks = truths * np.array([1, 0, 0], np.uint8)[:, None, None]
    viewer.add_image(images, name="stack", rgb=False)
    viewer.add_labels(masks)
    widget = open_dock()
    widget._form.settings.run.sparse.setCurrentText("Full masks")
    widget._form.settings.run.epochs.setValue(3)
    press(qtbot, widget, "Train")
    eventually(lambda: "shows epoch 3." in text_of(widget))
    viewer.dims.set_current_step(0, 2)
    expected = shown_by(widget, images[2], 0)
    eventually(lambda: np.array_equal(viewer.layers["stack preview"].data[2], expected))


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda image, strokes: (image, strokes * 0), "no strokes"),
        (lambda image, strokes: (image, np.sign(strokes)), "only one class"),
        (lambda image, strokes: (image, strokes[1:]), "shapes differ"),
    ],
)
def test_bad_layers_are_named_and_the_dock_stays_usable(
    qtbot, viewer, open_dock, eventually, spoil, cause
):
    add_blobs(viewer)
    image, strokes = viewer.layers
    good = image.data, strokes.data
    image.data, strokes.data = spoil(image.data.copy(), strokes.data.copy())
    widget = open_dock()
    press(qtbot, widget, "Train")
    eventually(lambda: cause in text_of(widget))
    assert widget.worker is None
    image.data, strokes.data = good
    press(qtbot, widget, "Train")
    eventually(lambda: dock_state(widget) == "running")


def test_an_empty_viewer_leads_the_user_to_painting(qtbot, viewer, open_dock):
    widget = open_dock()
    press(qtbot, widget, "Train")
    assert "Open a folder" in text_of(widget)
    viewer.add_image(np.zeros((30, 40, 3), np.uint8), rgb=True, scale=(2, 2))
    assert "no strokes yet" in text_of(widget)
    press(qtbot, widget, "New")
    strokes = viewer.layers[1]
    assert (strokes.data.shape, list(strokes.scale), strokes.mode) == ((30, 40), [2, 2], "paint")
    viewer.layers[0].scale, viewer.layers[0].translate = (3, 1), (5, 0)
    widget._poll()
    assert (list(strokes.scale), list(strokes.translate)) == ([3, 1], [5, 0])


def test_layers_that_change_in_mid_run_harm_nothing(qtbot, viewer, open_dock, eventually):
    add_blobs(viewer)
    widget = open_dock()
    press(qtbot, widget, "Train")
    eventually(lambda: "cells preview" in viewer.layers)
    viewer.layers["cells"].data = np.pad(blobs(1)[0][:40, :50], 1, constant_values=np.nan)
    eventually(lambda: viewer.layers["cells preview"].data.shape == (42, 52))
    viewer.layers.clear()
    epoch = widget.worker.status.epoch
    eventually(lambda: widget.worker.status.epoch > epoch + 1)
    assert len(viewer.layers) == 0


CLOSERS = {
    "the dock's X": lambda viewer, widget: widget.parent().destroyOnClose(),
    "dock.close()": lambda viewer, widget: widget.parent().close(),
    "viewer.close()": lambda viewer, widget: viewer.close(),
}


@pytest.mark.parametrize("paused", [False, True], ids=["running", "paused"])
@pytest.mark.parametrize("closer", CLOSERS)
def test_closing_stops_the_worker(qtbot, viewer, open_dock, eventually, closer, paused):
    add_blobs(viewer)
    widget = open_dock()
    press(qtbot, widget, "Train")
    eventually(lambda: widget.worker)
    worker = widget.worker
    if paused:
        press(qtbot, widget, "Pause")
        eventually(lambda: worker.status.state == "paused")
    CLOSERS[closer](viewer, widget)
    eventually(lambda: worker.status.outcome == "stopped")


def test_closing_calls_off_a_run_that_is_getting_ready(qtbot, viewer, open_dock, monkeypatch):
    gate, build = Gate(), training.launch
    monkeypatch.setattr(training, "launch", lambda *args: gate() or build(*args))
    add_blobs(viewer)
    widget = open_dock()
    press(qtbot, widget, "Train")
    gate.wait()
    widget.parent().destroyOnClose()
    gate.open()
    widget._workbench.scheduler.drain(None)
    assert widget.worker is None


def test_the_demo_trains_on_the_sample(viewer, eventually):
    widget = open_demo(viewer)
    eventually(lambda: "glands preview" in viewer.layers and widget.worker.status.epoch >= 2)
    assert set(np.unique(viewer.layers["glands preview"].data)) == {1, 2, 3}


def test_the_dock_opens_without_torch_and_quitting_in_mid_run_exits_cleanly(display):
    script("""
        import napari
        from qtpy.QtCore import QTimer
        viewer = napari.Viewer()
        viewer.open_sample("livetrain", "glands")
        _, widget = viewer.window.add_plugin_dock_widget("livetrain", "Live training")
        assert "torch" not in sys.modules
        widget.train()
        timer = QTimer()
        timer.timeout.connect(lambda: len(viewer.layers) == 3 and (timer.stop(), viewer.close()))
        timer.start(20)
        napari.run()
    """)


def test_another_packages_network_and_recipe_are_in_the_menus(
    example_package, qtbot, viewer, open_dock, eventually
):
    _, widget = add_blobs(viewer), open_dock()
    assert any(box.findText("A threshold") > 0 for box in widget.findChildren(QComboBox))
    widget._form.settings.run.network.setCurrentText("tiny-unet")
    widget._form.settings.run.epochs.setValue(3)
    press(qtbot, widget, "Train")
    eventually(lambda: "shows epoch 3." in text_of(widget))
    assert type(widget.worker.task.model.learner.module).__name__ == "TinyUNet"
    image, preview, strokes = (layer.data for layer in viewer.layers)
    np.testing.assert_array_equal(preview, shown_by(widget, image, strokes))


def test_an_idle_dock_polls_seldom_until_the_user_paints_or_moves(
    qtbot, viewer, open_dock, monkeypatch
):
    def polls_later():
        qtbot.waitUntil(
            lambda: widget._poll() or widget._workbench.project.images.editor.is_settled
        )
        now[0] += 60
        return sum(widget._pace.takes_tick() for _ in range(10))

    now, widget = [0.0], open_dock()
    add_blobs(viewer)
    widget._timer.stop()
    monkeypatch.setattr(_pace, "monotonic", lambda: now[0])
    assert (polls_later(), polls_later()) == (10, 2)
    viewer.layers[1].paint((5, 5), 3)
    assert (polls_later(), polls_later()) == (10, 2)
    viewer.scene.camera.zoom *= 2
    assert polls_later() == 10
