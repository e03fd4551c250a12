"""A folder of images in a real window, worked on with the mouse and the keys."""

import napari
import numpy as np
import pyqtgraph as pg
import pytest
import roifile
import tifffile
from cell_images import painted_all_over, read_table, strokes_for, write_cells
from helpers import cells, dock_state, press, text_of
from mouse import LEFT, correct_objects, drag, middle_of
from napari.utils.shortcuts import default_shortcuts
from qtpy.QtCore import QMimeData, QPoint, QPointF, Qt, QUrl
from qtpy.QtGui import QDropEvent, QOpenGLContext
from qtpy.QtWidgets import QApplication, QFileDialog, QInputDialog, QPushButton
from shortcuts import short_epochs

from livetrain._measuring.scores import object_scores, overlaps
from livetrain._project import problems_of
from livetrain.plugin._widgets.classes import KEYS


class User:
    """Works in one window."""

    def __init__(self, viewer, qtbot, eventually, monkeypatch):
        self.viewer, self.qtbot, self.until = viewer, qtbot, eventually
        self.monkeypatch = monkeypatch
        _, self.widget = viewer.window.add_plugin_dock_widget("livetrain", "Live training")
        self.form, self.bench = self.widget._form, self.widget._workbench

    @property
    def project(self):
        return self.bench.project

    @property
    def images(self):
        return self.project.images

    @property
    def names(self):
        return [layer.name for layer in self.viewer.layers if layer.visible]

    @property
    def states(self):
        return [image.state(self.bench.settings.read_options) for image in self.images.images]

    @property
    def count(self):
        return self.form.steps["paint"].summary.text()

    def press(self, text, choosing=None):
        if choosing:
            self.monkeypatch.setattr(QFileDialog, "getExistingDirectory", lambda *_: str(choosing))
        self.until(lambda: any(x.isVisible() for x in self.buttons(text)))
        press(self.qtbot, next(x for x in self.buttons(text) if x.isVisible()).parent(), text)
        self.settle()

    def buttons(self, text):
        return [x for x in self.widget.findChildren(QPushButton) if x.text() == text]

    def measure(self, truth, squares):
        """Correct so many squares. Drawing takes long, so only the first go through the mouse."""

        def use(tool, *places):
            if len(drags) < 6:
                drags.append(self.bench.brush.tool == tool or self.press(tool))
                drag(self.viewer, *places)
            else:
                self.project.corrections.use(self.images.editor, tool, places, 1)

        drags = []
        self.press("3  Measure accuracy")
        self.press("Show a square")
        for _ in range(squares):
            self.until(lambda: self.buttons("The square is right"))
            self.until(lambda: not self.project.squares.is_on_its_way)
            self.settle()
            box = self.project.squares.on_screen.box
            middle = [(span.start + span.stop) / 2 for span in box]
            assert self.viewer.scene.camera.center[1:] == pytest.approx(middle, abs=1)
            found = self.images.editor.drawn.result(np.zeros(self.images.source.shape, "u4"))
            correct_objects(use, found, truth[self.images.current.name], box)
            self.settle()
            self.press("The square is right")

    def settle(self):
        self.until(lambda: self.project.folder or problems_of(self.bench))
        self.until(lambda: self.images.is_ready and not self.project.corrections.is_busy)
        self.widget._poll()

    def paint(self, strokes):
        """Paint with each class's button, as napari's brush does."""
        for value in np.unique(strokes)[1:]:
            self.qtbot.mouseClick(self.form.classes.buttons[value], LEFT)
            layer = self.viewer.layers.selection.active
            layer.data_setitem(np.nonzero(strokes == value), layer.selected_label)

    def key(self, key, modifier=Qt.KeyboardModifier.NoModifier):
        """Press a key with Ctrl."""
        canvas = self.viewer.window._qt_viewer.canvas.native
        self.qtbot.keyClick(canvas, key, modifier | Qt.KeyboardModifier.ControlModifier)

    def export(self, out):
        out.mkdir()
        self.press("4  Export")
        self.press("Export results…", choosing=out)
        self.until(lambda: not self.project.job)
        assert problems_of(self.bench) == []
        return read_table(out / "images.csv"), read_table(out / "objects.csv")


@pytest.fixture
def user_of(qtbot, eventually, monkeypatch):
    return lambda viewer: User(viewer, qtbot, eventually, monkeypatch)


@pytest.fixture
def user(viewer, user_of):
    return user_of(viewer)


@pytest.fixture
def folder(tmp_path):
    return tmp_path.resolve() / "my cells"


@pytest.mark.timeout(400)
@short_epochs(16)
def test_the_whole_job_with_a_restart(user, user_of, folder, tmp_path):
    folder.mkdir()
    truth = {}
    for seed in range(6):
        image, truth[f"{seed}.tif"] = cells(seed, (128, 128), gap=4)
        tifffile.imwrite(folder / f"{seed}.tif", image)
    before = sorted(folder.rglob("*"))

    user.press("Open folder…", choosing=folder)
    for _ in range(3):
        strokes = painted_all_over(truth[user.images.shown.image.name])
        user.paint(strokes * (np.arange(len(strokes)) % 12 == 0)[:, None])
        user.press("Next")
    user.press("Train")
    user.until(lambda: user.widget.worker and user.widget.worker.status.epoch >= 6)
    user.press("Pause")
    user.until(lambda: dock_state(user.widget) == "paused" and user.project.predictor.is_up_to_date)
    assert user.states == ["painted"] * 3 + ["predicted"] * 3

    user.press("Next to check")
    place, image = user.images.focus, user.images.shown.image
    assert user.viewer.scene.camera.center[1:] == pytest.approx(place.point, abs=1)
    user.until(lambda: user.project.measurements.current)  # until then, the count is the list's
    user.until(lambda: f"{image.count} objects" in user.count)
    count, found = image.count, user.viewer.layers[f"{image.title} preview"].data
    user.viewer.reset_view()
    user.press("Delete")
    drag(user.viewer, middle_of(found == np.bincount(found[found > 0]).argmax()))
    user.until(lambda: f"{count - 1} objects" in user.count)
    user.press("Accept image")
    user.until(lambda: user.states[user.images.images.index(image)] == "checked")
    corrected, step = user.images.editor.result.data.copy(), user.widget.worker.status.step
    states, worker = user.states, user.widget.worker
    user.viewer.close()
    worker.wait()

    user = user_of(napari.Viewer())
    user.viewer.window._qt_window.setUpdatesEnabled(False)
    user.form.images.menu.aboutToShow.emit()
    user.form.images.menu.actions()[0].trigger()
    user.settle()
    user.until(lambda: dock_state(user.widget) == "paused")
    assert (user.states, user.widget.worker.status.step) == (states, step)
    user.press("Resume")
    user.until(lambda: user.widget.worker.status.step >= step + 32)
    user.press("Stop")
    user.until(lambda: dock_state(user.widget) == "finished")
    assert "Accuracy has not been measured" in user.form.next_step.label.text()
    user.measure(truth, 8)
    user.until(lambda: "the true number is" in user.form.accuracy.text.label.text())
    user.until(user.form.curves.accuracy.isVisible)
    images, objects = user.export(out := tmp_path / "results")
    user.viewer.close()

    written = {name: tifffile.imread(next(out.rglob(f"{name[:-4]}*.tif"))) for name in truth}
    np.testing.assert_array_equal(written[image.name], corrected)
    assert np.mean([object_scores(overlaps(written[x], truth[x]))[0][0.5] for x in truth]) > 0.6
    counts = {name: len(np.unique(labels)) - 1 for name, labels in written.items()}
    assert {row["image"]: int(row["count"]) for row in images} == counts
    assert sum(float(row["area"]) for row in objects) == sum(
        map(np.count_nonzero, written.values())
    )
    assert len(roifile.roiread(next(out.rglob(f"{image.name[:-4]}*.zip")))) == count - 1
    assert sorted(folder.rglob("*")) == before
    assert f"{len(objects):,} objects found; the true number" in (out / "report.html").read_text()


def test_each_image_is_shown_alone_with_its_own_strokes(user, folder):
    masks = write_cells(folder)
    user.viewer.add_image(np.eye(9), name="mine")
    (data := QMimeData()).setUrls([QUrl.fromLocalFile(str(folder))])
    drop = Qt.DropAction.CopyAction, data, LEFT, Qt.KeyboardModifier.NoModifier
    user.widget.dropEvent(QDropEvent(QPointF(9, 9), *drop))
    user.settle()
    assert [x.text() for x in user.form.classes.buttons.values()] == [
        "Background",
        "Inside",
        "Border",
    ]
    user.press("Inside")
    drag(user.viewer, (20, 10), (20, 40))
    strokes = user.viewer.layers["strokes"]
    assert (strokes.data[20, 10:40] == 2).all()
    painted = strokes.data.copy()

    user.viewer.window._qt_window.activateWindow()
    user.until(user.widget.isActiveWindow)
    user.qtbot.keyClick(user.viewer.window._qt_viewer.canvas.native, Qt.Key.Key_PageDown)
    user.settle()
    assert user.names == ["cells 1.tif", "strokes"]
    strokes.undo()
    assert (strokes.data.shape, strokes.data.any()) == (masks["cells 1.tif"].shape, False)
    assert (user.viewer.layers.selection.active, strokes.mode) == (strokes, "paint")
    user.press("Previous")
    np.testing.assert_array_equal(strokes.data, painted)

    user.form.images.menu.aboutToShow.emit()
    user.form.images.menu.actions()[-1].trigger()
    assert user.names == ["mine"]


def test_a_colleague_corrects_and_exports_with_a_model_file(user, folder, model_file, tmp_path):
    masks = write_cells(folder)
    user.press("Open folder…", choosing=folder)
    user.widget.load_model(model_file)
    user.until(lambda: "objects" in user.count and "cells 0.tif preview" in user.names)
    preview = user.viewer.layers["cells 0.tif preview"]
    count, mask = len(np.unique(preview.data)) - 1, masks["cells 0.tif"]
    user.until(lambda: len(preview.features))
    assert preview.features["area"].sum() == np.count_nonzero(preview.data)

    a, b = (middle_of(mask == x) for x in np.argsort(np.bincount(mask.ravel()))[-3:-1])
    user.press("Delete")
    drag(user.viewer, a)
    user.until(lambda: f"{count - 1} objects" in user.count)
    assert (preview.data[a], preview.data[b] > 0, user.images.editor.result) == (0, True, None)
    user.key(Qt.Key.Key_Z)  # while the tool's layer is the active one
    user.until(lambda: preview.data[a])
    user.press("Redo")
    user.until(lambda: not preview.data[a])
    user.press("Undo")
    user.until(lambda: preview.data[a])
    user.press("Accept image")
    user.until(lambda: user.images.editor.result and not preview.data.any())
    user.press("Background")
    strokes, checked = user.viewer.layers["strokes"], user.viewer.layers["checked"]
    drag(user.viewer, a, np.add(a, 1))
    user.until(lambda: not checked.data[a])
    user.key(Qt.Key.Key_Z)
    user.until(lambda: checked.data[a] and not strokes.data.any())
    user.key(Qt.Key.Key_Z)
    user.until(lambda: user.states[0] != "checked")
    user.key(Qt.Key.Key_Z, Qt.KeyboardModifier.ShiftModifier)
    user.until(lambda: user.states[0] == "checked")
    user.press("Discard")
    user.press("Leave it")
    images, objects = user.export(tmp_path / "out")
    assert (int(images[0]["count"]), user.states[0], user.widget.worker) == (
        count,
        "checked",
        None,
    )
    assert len(objects) == sum(int(row["count"]) for row in images)


def test_classes_are_buttons_with_a_name_and_a_colour(user, folder, monkeypatch):
    write_cells(folder)
    user.press("Open folder…", choosing=folder)
    classes = user.form.classes
    classes.kind.setCurrentIndex(classes.kind.findData("semantic"))
    user.settle()
    user.press("Add class")
    monkeypatch.setattr(QInputDialog, "getText", lambda *_, **__: ("<b>R&D</b>", True))
    user.qtbot.mouseDClick(classes.buttons[3], LEFT)
    strokes = user.viewer.layers["strokes"]
    assert (classes.buttons[3].text(), strokes.selected_label) == ("<b>R&&D</b>", 3)
    swatch = classes.buttons[3].icon().pixmap(14).toImage().pixelColor(0, 0)
    assert strokes.get_color(3) == pytest.approx(swatch.getRgbF(), abs=0.01)
    strokes.selected_label = 2  # in napari's own controls
    user.until(classes.buttons[2].isChecked)


def test_a_file_has_its_own_axes_and_a_layer_shows_what_is_assumed(user, folder):
    folder.mkdir()
    pixels = np.random.default_rng(0).integers(0, 999, (5, 2, 24, 32), "u2")
    metadata = {"axes": "ZCYX", "unit": "um", "spacing": 2}
    tifffile.imwrite(folder / "a.tif", pixels, imagej=True, resolution=(4, 4), metadata=metadata)
    axes = user.form.images.axes
    user.viewer.add_image(pixels, name="mine")
    user.until(lambda: "ssumed" in text_of(user.form.images))
    axes.setCurrentText("ZCYX")
    user.qtbot.mouseClick(user.form.classes.buttons[1], LEFT)
    assert user.viewer.layers.selection.active.data.shape[-3:] in ((5, 24, 32), (1, 24, 32))

    user.press("Open folder…", choosing=folder)
    strokes = user.viewer.layers["strokes"]
    assert (axes.currentText(), len(user.names)) == ("ZCYX", 3)
    assert (strokes.data.shape, list(strokes.scale)) == ((5, 24, 32), [2, 0.25, 0.25])


def test_a_deeper_layer_of_the_user_s_own_does_not_hide_the_image(user, folder):
    folder.mkdir()
    tifffile.imwrite(folder / "a.tif", np.ones((5, 20, 20), np.uint8), metadata={"axes": "ZYX"})
    user.viewer.add_image(np.zeros((40, 20, 20)))
    user.press("Open folder…", choosing=folder)
    assert user.viewer.dims.point[0] == 4


def test_layers_are_freed_in_the_canvas_s_own_context(user):
    canvas, contexts = user.viewer.window._qt_viewer.canvas.native, []
    user.viewer.show()
    user.viewer.add_image(np.eye(9))
    user.until(canvas.isValid)
    canvas.doneCurrent()
    user.viewer.layers.events.removed.connect(
        lambda: contexts.append(QOpenGLContext.currentContext()), position="first"
    )
    user.viewer.layers.pop()
    assert contexts == [canvas.context()] != [None]


def test_on_a_small_screen_all_is_in_sight_and_stays_in_its_place(user, folder):
    def places():
        shown = [x for x in user.widget.findChildren(QPushButton) if x.isVisible()]
        assert [x.text() for x in shown if x.visibleRegion().boundingRect() != x.rect()] == []
        return {x.text(): x.mapTo(window, QPoint()) for x in shown}

    masks, window = write_cells(folder, 40), user.viewer.window._qt_window
    window.resize(1366, 700)  # what a title bar and a task bar leave of 768
    user.press("Open folder…", choosing=folder)
    plot = user.form.curves.findChild(pg.PlotWidget)
    assert not plot.isVisible()
    user.paint(strokes_for(masks["cells 0.tif"]))
    user.press("Train")
    user.until(lambda: user.project.is_trained and "Delete" in places())
    user.until(lambda: plot.visibleRegion().boundingRect().height() >= 150)
    for step, shown, folded in [
        ("3  Measure accuracy", "Show a square", "Accept image"),
        ("4  Export", "Export results…", "Inside"),
        ("2  Paint and correct", "Accept image", "Export results…"),
    ]:
        user.press(step)
        user.until(
            lambda shown=shown: user.buttons(shown)[0].visibleRegion().boundingRect().width()
        )
        QApplication.processEvents()
        assert ({"Pause", shown} <= places().keys(), folded in places()) == (True, False)
    before = places()
    user.bench.messages.note("A long message. " * 30)
    user.until(lambda: "A long message" in text_of(user.form))
    QApplication.processEvents()
    assert (places(), window.height()) == (before, 700)
    user.form.curves.parent().destroyOnClose()  # its X
    user.until(user.form.curves.parent)
    assert not plot.isVisible()
    user.form.curves.parent().toggleViewAction().trigger()
    user.until(plot.isVisible)
    user.widget.worker.close()
    user.bench.close_project()
    user.until(lambda: not plot.isVisible())


def test_classes_have_keys_of_their_own_and_a_tool_stays_in_its_folder(user, folder, model_file):
    assert not {str(key) for keys in default_shortcuts.values() for key in keys} & set(KEYS)
    write_cells(folder)
    user.press("Open folder…", choosing=folder)
    user.viewer.window._qt_window.activateWindow()
    user.until(user.widget.isActiveWindow)
    user.qtbot.keyClick(user.viewer.window._qt_viewer.canvas.native, KEYS[2].lower())
    assert user.viewer.layers["strokes"].selected_label == user.bench.brush.value == 3
    user.widget.load_model(model_file)
    user.press("Delete")
    write_cells(other := folder.with_name("other"), 1)
    user.press("Open folder…", choosing=other)
    user.until(lambda: user.project.folder == other)
    assert user.bench.brush.tool is None
