import tempfile
from contextlib import suppress

import napari
import platformdirs
import pytest


@pytest.fixture(autouse=True)
def runs(tmp_path, tmp_path_factory, monkeypatch):
    """Keep the dock's runs and drafts out of the real data directory, also in subprocesses."""
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path))
    monkeypatch.setattr(platformdirs, "user_data_path", lambda name, **_: tmp_path / name)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path_factory.mktemp("temp")))
    return tmp_path / "livetrain" / "runs"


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
