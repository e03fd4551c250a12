"""The project as it is handed out: its wheel, its manifest and its docs."""

import os
import re
import sys
from pathlib import Path

import pytest
from helpers import ROOT, python
from shortcuts import run_as_main

from livetrain._control.codes import CODES


def test_the_two_manifests_are_the_same():
    assert (ROOT / "napari.yaml").read_text() == (ROOT / "src/livetrain/napari.yaml").read_text()


@pytest.mark.slow
def test_the_wheel_works_outside_the_checkout(tmp_path):
    python("-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path, cwd=ROOT)
    (wheel,) = tmp_path.glob("*.whl")
    site = tmp_path / "site"
    python("-m", "pip", "install", "--no-deps", "--no-index", "--target", site, wheel)
    there = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(site)}}
    assert str(site) in python("-c", "import livetrain as l; print(l.__file__)", **there).stdout
    npe2 = Path(sys.executable).with_name("npe2")
    assert "valid!" in python(npe2, "validate", "--imports", "livetrain", **there).stdout
    assert "demo" in python(site / "bin" / "livetrain", "--help", **there).stdout


def test_the_readme_shows_the_headless_example_and_it_runs(capsys):
    (shown,) = re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.S)
    example = ROOT / "examples/headless.py"
    assert shown.split() == example.read_text().split('"""')[2].split()
    run_as_main(example)
    assert "completed" in capsys.readouterr().out


def test_each_code_has_an_entry_in_the_docs():
    source = "".join(path.read_text() for path in (ROOT / "src").rglob("*.py"))
    documented = re.findall(r"^### `(.+)`", (ROOT / "docs/findings.md").read_text(), re.M)
    assert set(re.findall(r'code="([a-z-]+)"', source)) == set(documented) == set(CODES)
