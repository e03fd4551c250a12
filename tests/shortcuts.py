"""What keeps tests quick. A new process spends five seconds on importing torch."""

import os
import runpy
import sys
from contextlib import contextmanager
from unittest.mock import patch

import pytest
import torch

from livetrain._cli import main
from livetrain.segmentation._training import sampling


@contextmanager
def short_epochs(steps=4):
    """Give the recipes' epochs fewer steps, for tests that do not ask what is learnt."""
    plans = {name: getattr(sampling, name) for name in ("_FOR_PLANES", "_FOR_VOLUMES")}
    with patch.multiple(sampling, **{name: x._replace(steps=steps) for name, x in plans.items()}):
        yield


def command(*arguments):
    """Run ``livetrain`` in this process, and return its exit status."""
    threads = torch.get_num_threads()
    with (
        patch.object(sys, "argv", ["livetrain", *map(str, arguments)]),
        pytest.raises(SystemExit) as ended,
    ):
        main()
    torch.set_num_threads(threads)
    return ended.value.code


def run_as_main(path):
    with patch.object(sys, "argv", [str(path)]):
        runpy.run_path(str(path), run_name="__main__")


def with_one_thread():
    """Return the environment for a process. Threads that share a core wait for each other."""
    return os.environ | {"OMP_NUM_THREADS": "1"}
