import tempfile
from contextlib import nullcontext, suppress

import napari
import platformdirs
import pytest
from shortcuts import short_epochs


@pytest.fixture(autouse=True)
def projects(tmp_path, tmp_path_factory, monkeypatch):
    """Keep the dock's projects out of the real data directory, also in subprocesses."""
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path))
    monkeypatch.setattr(platformdirs, "user_data_path", lambda name, **_: tmp_path / name)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path_factory.mktemp("temp")))
    return tmp_path / "livetrain" / "projects"


@pytest.fixture
def viewer(qapp, request):
    """Drawing in software is slow, so by default that waits for the end."""
    viewer = napari.Viewer()
    viewer.window._qt_window.setUpdatesEnabled(bool(request.node.get_closest_marker("draws")))
    yield viewer
    with suppress(AttributeError, RuntimeError):  # the test has closed it
        viewer.window._qt_window.setUpdatesEnabled(True)
        viewer.window._qt_window.repaint()
        viewer.close()


@pytest.fixture
def open_dock(viewer):
    """Open the dock as the Plugins menu does, and return its widget."""
    return lambda: viewer.window.add_plugin_dock_widget("livetrain", "Live training")[1]


@pytest.fixture(autouse=True)
def _short_epochs(request):
    """Only the tests that ask what is learnt get whole epochs."""
    with nullcontext() if request.node.get_closest_marker("learns") else short_epochs():
        yield
