from contextlib import suppress

import napari
import pytest


@pytest.fixture
def viewer(qapp):
    viewer = napari.Viewer()
    yield viewer
    with suppress(RuntimeError):  # the test has closed it
        viewer.close()


@pytest.fixture
def open_dock(viewer):
    """Open the dock as the Plugins menu does, and return its widget."""
    return lambda: viewer.window.add_plugin_dock_widget("livetrain", "Live training")[1]
