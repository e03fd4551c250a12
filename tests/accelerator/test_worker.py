"""What a worker asks of a device: its memory, its waits and its threads."""

import gc
from itertools import pairwise

import pytest
import torch
from helpers import assert_same_run, codes, make_task, mlp, run, until_state
from torch import nn
from torch.nn import functional as F

import livetrain as lt
from accelerator.stand_in import DEVICE, calls_on_this_thread


def large_task(batch=4, **keywords):
    model = nn.Sequential(*(nn.Linear(128, 128) for _ in range(12))).to(DEVICE)
    data = [(torch.randn(batch, 128), torch.randint(128, (batch,))) for _ in range(3)]
    optimizer = torch.optim.Adam(model.parameters())
    return lt.Task.supervised(model, optimizer, data, F.cross_entropy, **keywords)


def peak_of(train, counters):
    """In sizes of the model."""
    gc.collect()
    counters.peak = before = counters.bytes
    train(task := large_task())
    return (counters.peak - before) / sum(each.nbytes for each in task.model.parameters())


@pytest.mark.parametrize(("preview_device", "replicas"), [(None, 1), ("cpu", 0)])
def test_the_device_holds_at_most_a_replica_beyond_a_bare_loop(counters, preview_device, replicas):
    def in_a_worker(task):
        task.on_epoch = lambda _: worker.preview(torch.ones(1, 128)).result()
        with lt.TrainingWorker(task, 5, preview_device=preview_device) as worker:
            worker.start()
            worker.wait()
            worker.rewind(2)

    bare = peak_of(lambda task: [task.step(batch) for batch in task.data], counters)
    assert peak_of(in_a_worker, counters) < bare + replicas + 0.2


@pytest.mark.parametrize("guard", ["on", "off"])
@pytest.mark.usefixtures("no_time_for_data")
def test_the_host_waits_once_a_step_and_a_few_times_at_an_epochs_end(counters, guard):
    task, waits = (
        large_task(validate=lambda model: {"a": model[0].bias[0], "b": model[0].bias[1]}),
        [],
    )
    step, task.data = task.step, task.data * 5
    task.step = lambda batch: waits.append(counters.waits) or step(batch)
    run(task, 3, guard=guard)
    between = [after - before for before, after in pairwise(waits)]
    assert max(between[14::15]) <= 6
    del between[14::15]
    looked_at = [count for count in between if count != 1]
    assert len(looked_at) <= 8 * (guard == "on")
    assert max(between) <= 4


@pytest.mark.parametrize("guard", ["on", "off"])
def test_a_run_recovers_from_a_full_device(counters, guard):
    def grow(result):
        counters.limit = counters.peak + 300_000
        task.data[:] = large_task(1000).data if result.epoch == 1 else task.data

    task = large_task(on_epoch=grow)
    small = list(task.data)
    with lt.TrainingWorker(task, 3, on_fault="pause", guard=guard) as worker:
        worker.start()
        until_state(worker, "paused")
        assert (codes(worker), worker.status.epoch) == (["out-of-memory"], 1)
        task.data[:] = small
        worker.resume()
        assert worker.wait().outcome == "completed"
    assert worker.status.step == 9


def test_a_loop_of_ones_own_recovers_from_a_full_device(counters):
    def train(loop):
        loop.end_step(loss=task.step(task.data[0]))
        loop.end_epoch()
        counters.limit, kept = counters.bytes + 3_000_000, []
        while True:
            kept.append(torch.ones(64, 64).to(DEVICE))

    task = large_task()
    with lt.TrainingWorker.from_loop(train, task.model, task.optimizers["0"]) as worker:
        worker.start()
        with pytest.raises(lt.TrainingFailed, match=r"kept\.append"):
            worker.wait()
    assert codes(worker) == ["out-of-memory"]


class Average:
    """Keeps what it is given, on whichever device that is."""

    def __init__(self):
        self.value = torch.zeros(())

    def state_dict(self):
        return {"value": self.value}

    def load_state_dict(self, state):
        self.value = state["value"]


@pytest.mark.usefixtures("on_device")
def test_a_resumed_run_ends_with_the_same_bits_and_all_on_the_device(tmp_path):
    def trained(epochs, **options):
        torch.manual_seed(0)
        return run(make_task(state={"average": Average()}), epochs, **options)

    trained(2, run_dir=tmp_path)
    assert_same_run(resumed := trained(4, run_dir=tmp_path, resume=True), trained(4))
    assert resumed.task.state["average"].value.device.type == DEVICE


@pytest.mark.usefixtures("on_device")
def test_the_default_device_reaches_the_workers_threads():
    seen = []
    with lt.TrainingWorker(make_task(on_epoch=lambda _: seen.append(torch.ones(1))), 1) as worker:
        worker.start()
        worker.wait()
        seen.append(worker.preview(None, predict=lambda *_: torch.ones(1)).result().output)
    assert [each.device.type for each in seen] == [DEVICE, DEVICE]


class Scaled(nn.Sequential):
    def __init__(self, device="cpu"):
        super().__init__(*mlp().to(device))
        self.device, self.scale = torch.device(device), torch.full((2,), 2.0, device=device)

    def forward(self, x):
        return super().forward(x.to(self.device)) * self.scale


@pytest.mark.parametrize("device", [None, "cpu"])
@pytest.mark.parametrize("has_factory", [False, True])
def test_a_preview_runs_where_it_is_told(device, has_factory):
    model, x = mlp().to(DEVICE) if has_factory else Scaled(DEVICE), torch.randn(3, 4).to(DEVICE)
    task = make_task(model, replica=mlp if has_factory else None)
    with lt.TrainingWorker(task, preview_device=device) as worker:
        output = worker.preview(x).result().output
    assert output.device.type == (device or DEVICE)
    torch.testing.assert_close(output.cpu(), model.eval()(x).cpu())
    with pytest.raises(lt.BadInput, match="preview_device='gpu'"):
        lt.TrainingWorker(task, preview_device="gpu")


@pytest.mark.usefixtures("like_mps")
def test_a_device_for_one_thread_is_left_to_training(tmp_path):
    task = large_task()
    with lt.TrainingWorker(task, 2, run_dir=tmp_path) as worker:
        worker.start()
        before = calls_on_this_thread()
        worker.wait()
        worker.snapshot(1).state_dict()
        assert calls_on_this_thread() == before
        counted = worker.preview(
            torch.ones(1, 128).to(DEVICE), predict=lambda m, x: (m(x), calls_on_this_thread())
        )
        assert counted.result().output[1] == 0
