"""What keeps tests quick. A new process spends five seconds on importing torch."""

import gc
import multiprocessing
import os
import runpy
import sys
import textwrap
from contextlib import contextmanager
from unittest.mock import patch

import pytest
import torch

from livetrain._cli import main
from livetrain.segmentation._training import sampling

_PRELOADED = [
    *("pytest", "unittest.mock", "torch._dynamo", "livetrain._cli.training", "livetrain._engine"),
    *("livetrain._jobs", "livetrain.segmentation"),
]


@contextmanager
def short_epochs(steps=4):
    """Give the recipes' epochs fewer steps, for tests that do not ask what is learnt."""
    plans = {
        name: getattr(sampling, name) for name in ("_FOR_PLANES", "_FOR_STROKES", "_FOR_VOLUMES")
    }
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


def run_as_main(path, *arguments):
    with patch.object(sys, "argv", [*map(str, (path, *arguments))]):
        runpy.run_path(str(path), run_name="__main__")


@contextmanager
def forked(source):
    """Start a script in a copy of a process that has imported torch; yield it and its output.

    It ends without running ``atexit``, so a test of that needs a new process. It can use the
    names in this module.
    """
    if os.name == "nt":
        pytest.skip("needs fork")
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(_PRELOADED)
    ours, theirs = context.Pipe(duplex=False)
    process = context.Process(target=_run, args=(textwrap.dedent(source), theirs))
    with ours, open(ours.fileno(), encoding="utf-8", closefd=False) as output:
        with theirs:
            process.start()
        try:
            yield process, output
        finally:
            process.kill()
            process.join()


def run_forked(source, status=0):
    """Run a script as `forked` does, check its exit status, and return its output."""
    with forked(source) as (process, output):
        text = output.read()
        process.join()
    assert process.exitcode == status, text
    return text


def _run(source, pipe):
    for descriptor in (1, 2):
        os.dup2(pipe.fileno(), descriptor)
    torch.set_num_threads(1)
    gc.freeze()  # a collection would copy each page of the parent
    exec(source, globals() | {"__name__": "__main__"})
