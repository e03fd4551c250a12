import time

import platformdirs
import pytest
from helpers import PATIENCE

from livetrain._workbench import Workbench


@pytest.fixture
def bench(tmp_path, monkeypatch):
    monkeypatch.setattr(platformdirs, "user_data_path", lambda name, **_: tmp_path / name)
    bench = Workbench()
    yield bench
    bench.close()
    bench.background.executor.drain()
    if bench.run and bench.run.worker:
        bench.run.worker.close()


@pytest.fixture
def until(bench):
    """Poll the workbench, as the dock's timer does, until a condition holds."""

    def until(condition):
        end = time.monotonic() + PATIENCE
        while bench.poll() or not condition():
            assert time.monotonic() < end, (bench.status, bench.problems)
            time.sleep(0.005)

    return until
