"""What does not change is kept once: in snapshots, replicas and checkpoints."""

import json

import pytest
import torch
from helpers import assert_same, assert_same_run, codes, run, state_of, until_state
from safetensors.torch import load_file, load_model
from torch import nn

import livetrain as lt
from livetrain._engine.checkpoints import store as retention

WIDTH = 600
SIZE = 4 * WIDTH**2


def adapter_task(freeze=True, **keywords):
    """A large layer that is used twice and never trained, with a small head."""
    torch.manual_seed(0)
    first, second = nn.Linear(WIDTH, WIDTH), nn.Linear(WIDTH, WIDTH)
    second.weight = first.weight
    model = nn.Sequential(first, nn.BatchNorm1d(WIDTH, affine=False), second, nn.Linear(WIDTH, 1))
    model.register_buffer("mask", torch.ones(WIDTH, WIDTH), persistent=False)
    model[:3].requires_grad_(not freeze)
    data = [(torch.randn(4, WIDTH), torch.randn(4, 1))] * 2
    optimizer = torch.optim.Adam(model[3].parameters())
    return lt.Task.supervised(model, optimizer, data, nn.MSELoss(), **keywords)


def size_of(folder):
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


def weight_in(snapshot):
    return snapshot.weights["0.weight"]


def test_snapshots_checkpoints_and_replicas_share_a_frozen_weight(monkeypatch):
    monkeypatch.setattr(retention, "MEMORY_BUDGET", SIZE)
    with lt.TrainingWorker(adapter_task(), 5) as worker:
        first = worker.snapshot()
        worker.start()
        worker.wait()
        assert worker.checkpoints == (0, 1, 2, 3, 4, 5)
        assert weight_in(worker.snapshot()) is weight_in(worker.snapshot(2)) is weight_in(first)

        def predict(replica, x):
            replica(x)
            return torch._C._data_address(replica[0].weight)

        address = worker.preview(torch.ones(2, WIDTH), predict=predict).result().output
        assert address == weight_in(first).data_ptr()


WRITES = {
    "in place": lambda weight: weight.detach().add_(1),
    "through data": lambda weight: weight.data[7, 7].add_(1),
    "through numpy": lambda weight: weight.detach().numpy().__setitem__((-1, -1), 5),
}


@pytest.mark.parametrize("write", WRITES.values(), ids=WRITES)
def test_no_write_to_a_frozen_weight_reaches_an_earlier_snapshot(tmp_path, write):
    task = adapter_task(on_epoch=lambda result: result.epoch == 2 and write(task.model[0].weight))
    before = task.model[0].weight.clone()
    with lt.TrainingWorker(task, 4, run_dir=tmp_path) as worker:
        first = worker.snapshot()
        written = worker.preview(0, predict=lambda m, _: (write(m[0].weight), m[0].weight)[1])
        assert not torch.equal(written.result().output, before)
        assert_same(worker.preview(0, predict=lambda m, _: m[0].weight).result().output, before)
        worker.start()
        worker.wait()
    assert_same(first.state_dict()["0.weight"], before)
    saved, after = lt.load_run(tmp_path), task.model[0].weight.detach()
    assert not torch.equal(after, before)
    for epoch, expected in enumerate([before, before, after, after, after]):
        assert_same(saved.snapshot(epoch).state_dict()["2.weight"], expected)


def test_a_replica_that_outlives_its_snapshot_keeps_its_weights():
    model = nn.Linear(WIDTH, WIDTH)
    data, before = [(torch.ones(WIDTH), torch.ones(WIDTH))], model.weight.clone()
    task = lt.Task.supervised(model, torch.optim.SGD(model.parameters()), data, nn.MSELoss())
    with lt.TrainingWorker(task, 20, keep=3) as worker:
        replica = worker.preview(0, predict=lambda replica, _: replica).result().output
        worker.start()
        worker.wait()
    assert_same(replica.weight, before)


def test_frozen_weights_are_on_disk_once_also_after_a_resume(tmp_path):
    run(adapter_task(), 4, run_dir=tmp_path)
    resumed = run(adapter_task(), 8, run_dir=tmp_path, resume=True)
    assert_same_run(resumed, run(adapter_task(), 8))
    assert (len(lt.load_run(tmp_path).checkpoints), codes(resumed)) == (9, [])
    assert size_of(tmp_path) < 2.25 * SIZE  # the weight and the mask


def test_weights_that_no_optimizer_holds_are_shared_too(tmp_path):
    run(adapter_task(freeze=False), 3, run_dir=tmp_path)
    assert sum(path.stat().st_size for path in tmp_path.rglob("weights*")) < 1.1 * SIZE


def test_plain_safetensors_loads_the_model(tmp_path):
    model = run(adapter_task(), run_dir=tmp_path).task.model
    (folder,) = tmp_path.glob("checkpoints/epoch-000002-*")
    shared = json.loads((folder / "checkpoint.json").read_text())["frozen"]["weights.safetensors"]
    state = {}
    for path in [*(tmp_path / "frozen" / name for name in shared), folder / "weights.safetensors"]:
        state |= load_file(path)
    twin = adapter_task().model
    nn.init.zeros_(twin[0].weight)
    assert twin.load_state_dict(state, strict=False).missing_keys == ["2.weight"]  # it is tied
    assert_same(state_of(twin), state_of(model))


def test_tied_weights_that_learn_are_saved_once(tmp_path):
    model = adapter_task(freeze=False).model
    data = [(torch.randn(4, WIDTH), torch.randn(4, 1))]
    task = lt.Task.supervised(model, torch.optim.SGD(model.parameters()), data, nn.MSELoss())
    run(task, 1, run_dir=tmp_path)
    (path,) = tmp_path.glob("checkpoints/epoch-000001-*/weights.safetensors")
    assert path.stat().st_size < 1.1 * SIZE
    load_model(twin := adapter_task().model, path)
    assert_same(state_of(twin), state_of(model))
    assert_same(dict(lt.load_run(tmp_path).snapshot().state_dict()), state_of(model))


def test_a_shared_file_goes_with_its_last_checkpoint_and_is_written_again_if_lost(tmp_path):
    task = adapter_task(on_epoch=lambda result: result.epoch in (2, 9) and worker.request_pause())
    with lt.TrainingWorker(task, 11, run_dir=tmp_path, keep=3, best=("none", "min")) as worker:
        worker.start()
        until_state(worker, "paused")
        worker._runner.drain()
        (old,) = tmp_path.glob("frozen/weights*")
        with worker.paused(edit=True):
            for weight in task.model[:3].parameters():
                weight.add_(1)
        worker.resume()
        until_state(worker, "paused")
        worker._runner.drain()
        assert not old.exists()
        for path in tmp_path.glob("frozen/*"):
            path.unlink()
        worker.resume()
        worker.wait()
    assert "run-damaged" in codes(worker)
    assert_same(dict(lt.load_run(tmp_path).snapshot().state_dict()), state_of(task.model))


def test_a_damaged_shared_file_is_named(tmp_path):
    run(adapter_task(), run_dir=tmp_path)
    (path,) = tmp_path.glob("frozen/weights*")
    path.write_bytes(path.read_bytes()[:-1] + b"x")
    with pytest.raises(lt.BadInput, match=f"{path.name} is damaged"):
        lt.load_run(tmp_path)


def test_weights_that_change_with_no_optimizer_stay_in_their_checkpoints(tmp_path):
    def task():
        made = adapter_task(on_epoch=lambda _: made.model[0].weight.mul_(0.9))
        return made

    for epochs in (2, 2):  # the second only saves the last checkpoint again
        run(task(), epochs, run_dir=tmp_path, resume=True)
        (path,) = tmp_path.glob("checkpoints/epoch-000002-*/weights.safetensors")
        assert "0.weight" in load_file(path)
