"""Take the README's picture: ``xvfb-run .venv/bin/python scripts/screenshot.py``."""

from pathlib import Path

import napari
from napari._qt.dialogs.qt_notification import NapariQtNotification
from PIL import Image
from qtpy.QtCore import QTimer

from livetrain.plugin._sample import open_demo

OUT = Path(__file__).parents[1] / "docs" / "images" / "dock.png"


def take_when_trained():
    for notice in viewer.window._qt_window.findChildren(NapariQtNotification):
        notice.hide()
    if widget.worker and widget.worker.status.step > 420:
        timer.stop()
        picture = Image.fromarray(viewer.window.screenshot(flash=False))
        picture.convert("RGB").quantize(256, Image.Quantize.FASTOCTREE).save(OUT, optimize=True)
        viewer.close()


viewer = napari.Viewer()
viewer.window.resize(1280, 720)
widget = open_demo(viewer)
timer = QTimer()
timer.timeout.connect(take_when_trained)
timer.start(200)
napari.run()
