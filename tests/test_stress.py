"""The short form of ``scripts/stress``."""

import os

import pytest
from helpers import ROOT, python


@pytest.mark.skipif(os.name == "nt", reason="needs fork and SIGKILL")
def test_random_commands_and_kills():
    assert (
        "kills: 4 passed"
        in python(ROOT / "scripts/stress", "commands", "kills", "--scale", 0.04).stdout
    )


def test_dock_cycles_and_painting(display):
    assert (
        "soak: 6 passed"
        in python(ROOT / "scripts/stress", "cycles", "soak", "--scale", 0.005).stdout
    )
