"""The sample under File > Open Sample, and the demo that trains on it."""

from typing import Any

import napari
from qtpy.QtCore import QTimer

from livetrain._io.sample import load_sample


def sample_layers() -> list[tuple[Any, dict[str, Any], str]]:
    """Return the sample image and its starter strokes as layer data."""
    image, strokes = load_sample()
    return [
        (image, {"name": "glands", "rgb": True}, "image"),
        (strokes, {"name": "strokes", "opacity": 1.0}, "labels"),
    ]


def open_demo(viewer: "napari.Viewer") -> Any:
    """Put the sample and the dock in a viewer, start training, and return the dock's widget."""
    *_, strokes = viewer.open_sample("livetrain", "glands")
    strokes.mode, strokes.brush_size = "paint", 5
    _, widget = viewer.window.add_plugin_dock_widget("livetrain", "Live training")
    widget.train()
    QTimer.singleShot(0, viewer.reset_view)  # once the dock has taken its share of the window
    return widget


def run_demo() -> None:
    """Open the demo in a new viewer, and block until that is closed."""
    viewer = napari.Viewer(title="livetrain demo")
    open_demo(viewer)
    napari.run()
