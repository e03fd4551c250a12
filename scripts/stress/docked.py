"""Opening and closing the dock, and painting for a long time."""

import gc
import time

import napari
import numpy as np
from qtpy.QtCore import QEventLoop, QTimer
from qtpy.QtWidgets import QApplication

from livetrain._io.sample import load_sample
from livetrain._jobs import PieceFolder
from livetrain.plugin import LiveTraining


def until(condition):
    loop, timer = QEventLoop(), QTimer()
    timer.timeout.connect(lambda: condition() and loop.quit())
    timer.start(10)
    loop.exec()
    timer.stop()


def wait(seconds):
    end = time.monotonic() + seconds
    until(lambda: time.monotonic() >= end)


def open_viewer():
    viewer, (image, strokes) = napari.Viewer(), load_sample()
    viewer.add_image(image, name="glands", rgb=True)
    return viewer, viewer.add_labels(strokes)


def start(viewer):
    widget = viewer.window.add_plugin_dock_widget("livetrain", "Live training")[1]
    widget.train()
    return widget


def cycle(viewer, rng):
    """Close the dock while it gets ready, while it trains, or once it has paused."""
    widget, steps = start(viewer), rng.choice([0, 1, 20, 80])
    until(lambda: not steps or (widget.worker and widget.worker.status.step >= steps))
    if steps and rng.random() < 0.3:
        widget.worker.request_pause(at="step")
        until(lambda: widget.worker.status.state == "paused")
    bench = widget._workbench
    widget.parent().destroyOnClose()
    bench.scheduler.drain(None)
    run = bench.project.training.run
    assert run is None or run.worker.wait().outcome == "stopped"


def cycles(count, seed, folder):
    (viewer, _), rng = open_viewer(), np.random.default_rng(seed)
    for _ in range(count):
        cycle(viewer, rng)
        wait(0.05)
        gc.collect()
        yield
    left = [widget for widget in QApplication.allWidgets() if isinstance(widget, LiveTraining)]
    assert len(left) <= 1, f"{len(left)} docks have leaked"
    viewer.close()


def soak(seconds, seed, folder):
    (viewer, strokes), rng = open_viewer(), np.random.default_rng(seed)
    widget = start(viewer)
    until(lambda: "glands preview" in viewer.layers)
    preview, end = viewer.layers["glands preview"], time.monotonic() + seconds

    def is_kept():
        taught = widget.worker.task.data._cache.examples
        copies = taught, PieceFolder(widget.run_dir).read(2).values()
        return all(np.array_equal(example.read_labels(), strokes.data) for (example,) in copies)

    while time.monotonic() < end:
        for place in rng.integers(512, size=(rng.integers(1, 6), 2)):
            label = rng.choice([0, *[preview.data[*place]] * 8, rng.integers(1, 6)])
            strokes.undo() if rng.random() < 0.2 else strokes.paint(place, label)
            wait(rng.uniform(0, 0.1))
        viewer.scene.camera.zoom = rng.uniform(1, 3)
        until(is_kept)  # a lost stroke never arrives
        wait(rng.uniform(0, 2))
        yield
    worker = widget.worker
    assert [finding for finding in worker.findings if finding.severity != "info"] == []
    worker.pause()
    expected = worker.preview(np.moveaxis(viewer.layers["glands"].data, -1, 0)).result().output
    expected = np.where(strokes.data, strokes.data, expected)
    until(lambda: np.array_equal(preview.data, expected))  # nor does a torn preview ever match
    viewer.close()
    worker.wait()
