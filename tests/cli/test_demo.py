import os
from importlib import import_module
from types import SimpleNamespace
from unittest.mock import patch

import numpy as np
import pytest
from helpers import python
from PIL import Image

import livetrain as lt


@pytest.mark.slow
def test_with_no_display_the_demo_writes_a_picture_and_needs_no_qt(tmp_path):
    blocked = ["napari", "qtpy", "PyQt5", "PyQt6"]
    program = (
        f"import sys; sys.modules.update(dict.fromkeys({blocked})); import livetrain._cli as c"
    )
    environment = {k: v for k, v in os.environ.items() if not k.endswith("DISPLAY")}
    result = python(
        "-c", f"{program}; c.main()", "demo", "--epochs", 1, cwd=tmp_path, env=environment
    )
    assert "1/1" in result.stdout
    assert np.asarray(Image.open(tmp_path / "livetrain-demo.png")).std() > 20


def test_a_picture_that_cannot_be_written_is_refused_before_training(livetrain, tmp_path):
    out = tmp_path / "missing" / "demo.png"
    status, printed, error = livetrain("demo", "--headless", "--out", out)
    assert (status, printed) == (2, "")
    assert str(out) in error


@pytest.mark.parametrize(
    ("installed", "asked", "used"),
    [
        ("PyQt5 PyQt5.QtWidgets PyQt6 PyQt6.QtWidgets", {}, "pyqt6"),
        ("PyQt5 PyQt5.QtWidgets PySide6 PySide6.QtWidgets", {}, "pyside6"),
        ("PyQt5 PyQt5.QtWidgets PyQt6", {}, "pyqt5"),  # what uninstalling PyQt6 leaves
        ("PyQt5 PyQt5.QtWidgets PyQt6 PyQt6.QtWidgets", {"QT_API": "pyqt5"}, "pyqt5"),
    ],
)
def test_the_demo_prefers_qt_6_unless_it_is_told_otherwise(
    livetrain, monkeypatch, installed, asked, used
):
    plugin = SimpleNamespace(run_demo=lambda: print(os.environ["QT_API"], end=""))
    monkeypatch.setitem(vars(lt), "plugin", plugin)
    for module in map(import_module, ["livetrain._cli.demo", "livetrain._cli.viewing"]):
        monkeypatch.setattr(module, "find_spec", ["napari", *installed.split()].count)
    with patch.dict(os.environ, {"DISPLAY": "unused"} | asked, clear=True):
        assert livetrain("demo")[:2] == (0, used)
