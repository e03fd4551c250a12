"""The short form of ``scripts/stress``."""

import os
import re
import sys

import pytest
from helpers import ROOT, script
from shortcuts import run_forked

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
    output = script(f"""
        from shortcuts import run_as_main, short_epochs
        with short_epochs():
            run_as_main({str(ROOT / "scripts/stress")!r}, "cycles", "soak", "--scale", 0.001)
    """).stdout
    assert ("cycles: 3 passed" in output, "soak: 3 passed" in output) == (True, True)
