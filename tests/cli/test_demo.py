import numpy as np
from helpers import python
from PIL import Image
from shortcuts import with_one_thread


def test_with_no_display_the_demo_writes_a_picture_and_needs_no_qt(tmp_path):
    blocked = ["napari", "qtpy", "PyQt5", "PyQt6"]
    program = (
        f"import sys; sys.modules.update(dict.fromkeys({blocked})); import livetrain._cli as c"
    )
    environment = {k: v for k, v in with_one_thread().items() if not k.endswith("DISPLAY")}
    result = python(
        "-c", f"{program}; c.main()", "demo", "--epochs", 1, cwd=tmp_path, env=environment
    )
    assert "1/1" in result.stdout
    assert np.asarray(Image.open(tmp_path / "livetrain-demo.png")).std() > 20


def test_a_picture_that_cannot_be_written_is_refused_before_training(tmp_path):
    out = tmp_path / "missing" / "demo.png"
    result = python("-m", "livetrain", "demo", "--headless", "--out", out, check=False)
    assert result.returncode == 2
    assert str(out) in result.stderr
    assert "Traceback" not in result.stderr
