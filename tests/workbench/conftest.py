import tempfile
import time

import platformdirs
import pytest
from helpers import PATIENCE
from project_actions import close, write_cells

from livetrain._workbench import Workbench


@pytest.fixture
def benches(tmp_path, monkeypatch):
    """The workbenches to poll, and to close in the end. They write only under ``tmp_path``."""
    monkeypatch.setattr(platformdirs, "user_data_path", lambda name, **_: tmp_path / name)
    (tmp_path / "temp").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "temp"))
    benches = []
    yield benches
    for bench in benches:
        close(bench) if bench.project else bench.close()
        bench.background.executor.drain()
        bench.drafts.executor.drain()
        if bench.run and bench.run.worker:
            bench.run.worker.close()


@pytest.fixture
def new_bench(benches):
    return lambda: benches.append(Workbench()) or benches[-1]


@pytest.fixture
def bench(new_bench):
    return new_bench()


@pytest.fixture
def until(benches):
    """Poll the workbenches, as the dock's timer does, until a condition holds."""

    def until(condition):
        end = time.monotonic() + PATIENCE
        while any(bench.poll() for bench in benches) or not condition():
            assert time.monotonic() < end, [(bench.status, bench.problems) for bench in benches]
            time.sleep(0.005)

    return until


@pytest.fixture
def folder(tmp_path):
    return tmp_path.resolve() / "my cells"


@pytest.fixture
def masks(folder):
    """Fills ``folder`` with three images."""
    return write_cells(folder)
