"""Go through the tutorial, and take its pictures and the README's.

xvfb-run .venv/bin/python scripts/screenshots.py
"""

import os
from pathlib import Path
from tempfile import TemporaryDirectory

import napari
import pyqtgraph as pg
from napari._qt.dialogs.qt_notification import NapariQtNotification
from PIL import Image
from qtpy.QtCore import QEventLoop, QPoint, Qt, QTimer
from qtpy.QtTest import QTest

OUT = Path(__file__).parents[1] / "docs" / "images"


def until(condition):
    loop, timer = QEventLoop(), QTimer()
    timer.timeout.connect(lambda: condition() and loop.quit())
    timer.start(700)
    loop.exec()
    timer.stop()


def take(viewer, name):
    until(lambda: True)
    for notice in viewer.window._qt_window.findChildren(NapariQtNotification):
        notice.hide()
    picture = Image.fromarray(viewer.window.screenshot(flash=False)).convert("RGB")
    picture.quantize(256, Image.Quantize.FASTOCTREE).save(OUT / f"{name}.png", optimize=True)


def main():
    viewer = napari.Viewer()
    viewer.window.resize(1280, 760)
    *_, strokes = viewer.open_sample("livetrain", "glands")
    strokes.mode, strokes.brush_size = "paint", 5
    _, widget = viewer.window.add_plugin_dock_widget("livetrain", "Live training")
    QTimer.singleShot(100, viewer.reset_view)
    take(viewer, "strokes")

    widget.train()
    until(lambda: widget.worker and widget.worker.status.epoch >= 8)
    take(viewer, "dock")

    viewer.theme = "light"
    widget._form.preview.uncertainty.setChecked(True)
    for y in range(20, 60):  # one more stroke on a gland
        strokes.paint((y, 120), 2)
    epoch = widget.worker.status.epoch
    until(lambda: widget.worker.status.epoch >= epoch + 4)
    take(viewer, "uncertainty")

    viewer.theme = "dark"
    widget._form.preview.uncertainty.setChecked(False)
    widget.worker.pause()
    plot = widget.findChild(pg.PlotWidget)
    QTest.mouseClick(plot.viewport(), Qt.MouseButton.LeftButton, pos=QPoint(plot.width() // 4, 60))
    until(lambda: any(" at epoch " in layer.name for layer in viewer.layers))
    take(viewer, "past")
    widget.worker.close()
    viewer.close()


if __name__ == "__main__":
    with TemporaryDirectory() as os.environ["XDG_DATA_HOME"]:
        main()
