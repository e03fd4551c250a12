"""DataLoaders whose worker processes are started from the training thread."""

import multiprocessing

import pytest
import torch
from helpers import PATIENCE, assert_same_run, calling_at, codes, make_task, run, until_state
from torch.utils.data import DataLoader, TensorDataset

import livetrain as lt

pytestmark = pytest.mark.filterwarnings(
    "ignore:This process .* is multi-threaded",  # Python 3.12's notice on any fork
    "ignore:This DataLoader will create",  # on a machine with one core
)
METHODS = sorted({"fork", "spawn"} & set(multiprocessing.get_all_start_methods()))


def task_with(**keywords):
    torch.manual_seed(0)
    data = TensorDataset(torch.randn(18, 4), torch.randn(18, 2))
    return make_task(data=DataLoader(data, 6, shuffle=True, **keywords))


@pytest.mark.slow
@pytest.mark.parametrize("method", METHODS)
def test_a_run_with_worker_processes_pauses_previews_and_ends_as_one_without(method):
    task = task_with(num_workers=1, multiprocessing_context=method)
    with lt.TrainingWorker(
        calling_at(task, 2, lambda: worker.request_pause(at="step")), 2
    ) as worker:
        worker.start()
        until_state(worker, "paused")
        assert multiprocessing.active_children()
        assert worker.preview(torch.ones(2, 4)).result().step == 2
        worker.resume()
        worker.wait(PATIENCE)
    assert_same_run(worker, run(task_with()))
    assert (codes(worker), multiprocessing.active_children()) == ([], [])


@pytest.mark.slow
@pytest.mark.parametrize("method", METHODS)
def test_a_stop_in_mid_epoch_leaves_no_process(method):
    task = task_with(num_workers=1, multiprocessing_context=method)
    with lt.TrainingWorker(calling_at(task, 1, lambda: worker.stop())) as worker:
        worker.start()
        assert worker.wait(PATIENCE).step == 1
    assert multiprocessing.active_children() == []


def test_an_exception_in_a_worker_process_is_the_finding():
    worker = run(task_with(num_workers=1, collate_fn=int))
    assert codes(worker) == ["exception"]
    assert "Caught TypeError in DataLoader worker process" in worker.findings[0].message
