import pytest
import torch

from accelerator import stand_in

stand_in.register()  # before the first backward, at which autograd counts the devices


def pytest_runtest_setup(item):
    if stand_in.IS_REAL and {"counters", "like_mps"} & set(item.fixturenames):
        pytest.skip("only the stand-in counts its calls")


@pytest.fixture
def counters():
    counters = stand_in.counters()
    counters.peak = counters.bytes
    yield counters
    counters.limit = 2**62


@pytest.fixture
def on_device():
    """Make all new tensors on the device, so that programs for the CPU run there as they are."""
    with torch.device(stand_in.DEVICE):
        yield


@pytest.fixture
def like_mps():
    from livetrain._control import NO_CHANNELS_LAST, ONE_THREAD_ONLY

    for kinds in (NO_CHANNELS_LAST, ONE_THREAD_ONLY):
        kinds.add(stand_in.DEVICE)
    yield
    for kinds in (NO_CHANNELS_LAST, ONE_THREAD_ONLY):
        kinds.remove(stand_in.DEVICE)


@pytest.fixture
def no_time_for_data(monkeypatch):
    """As in nearly all steps of a long run. A look at the data has its own waits."""
    monkeypatch.setattr("livetrain._integrity.data.monitor.Budget.is_open", False)
