"""The short form of ``scripts/stress``."""

import os
import re
import sys

import pytest
from helpers import ROOT, python
from shortcuts import run_forked, with_one_thread

pytestmark = pytest.mark.slow


@pytest.mark.skipif(os.name == "nt", reason="needs fork and SIGKILL")
def test_random_commands_kills_and_a_disk_that_fills():
    parts = ["commands", "kills", "mid_epoch_kills", *["disk"] * (sys.platform == "linux")]
    output = run_forked(
        f"run_as_main({str(ROOT / 'scripts/stress')!r}, *{parts}, '--scale', 0.003)"
    )
    assert output.count(" passed;") == len(parts)
    assert int(re.search(r"(\d+) more commands", output)[1]) > 0


def test_dock_cycles_and_painting(display):
    assert (
        "soak: 6 passed"
        in python(
            ROOT / "scripts/stress", "cycles", "soak", "--scale", 0.005, env=with_one_thread()
        ).stdout
    )
