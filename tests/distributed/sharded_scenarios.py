"""What each of two ranks does with a model of ``fully_shard``."""

import sys
from contextlib import contextmanager

import pytest
import torch
import torch.distributed as dist
from helpers import (
    PATIENCE,
    assert_same,
    batches,
    calling_at,
    codes,
    make_task,
    run,
    until,
    until_state,
    warnings_among,
)
from scenarios import RANK, accumulating, ddp_task, main, of_both, on_rank, pausing_task
from torch import nn
from torch.distributed.algorithms._checkpoint.checkpoint_wrapper import checkpoint_wrapper
from torch.distributed.device_mesh import DeviceMesh, init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor.parallel import ColwiseParallel, parallelize_module

import livetrain as lt

SCENARIOS = {}
X = torch.ones(2, 4)


def scenario(function):
    SCENARIOS[function.__name__] = function
    return function


def plain(width=7):
    """Its layers split unevenly, and one rank has no part of the scale."""
    torch.manual_seed(0)
    layers = nn.Linear(4, width), nn.Tanh(), nn.Linear(width, width), nn.PReLU()
    return nn.Sequential(*layers, nn.Linear(width, 2))


def sharded(mesh=None, width=7):
    model, mesh = plain(width), mesh or init_device_mesh("cpu", (2,))
    for part in model[0], model[2], model:
        fully_shard(part, mesh=mesh)
    return model


def task(**keywords):
    (model := sharded()).register_forward_hook(lambda *args: nn.functional.dropout(args[2], 0.2))
    return ddp_task(model, **keywords)


def whole(worker):
    entries = worker.task.model.state_dict().items()
    return {name: x.full_tensor() if hasattr(x, "full_tensor") else x for name, x in entries}


def assert_same_run(a, b):
    assert_same(whole(a), whole(b))
    assert (dict(a.history), a.status.step) == (dict(b.history), b.status.step)


@scenario
def it_trains_as_a_bare_loop_does_and_its_folder_has_the_whole_model(folder):
    worker = run(make_task(sharded(), validate=lambda m: m(X).sum()), run_dir=folder / "run")
    bare = make_task(sharded())
    for batch in 2 * batches():
        bare.step(batch)
    assert (worker.status.outcome, codes(worker)) == ("completed", ["unsharded-data"])
    assert_same(whole(worker), {x: y.full_tensor() for x, y in bare.model.state_dict().items()})
    assert_same(dict(lt.load_run(folder / "run").snapshot().state_dict()), whole(worker))
    dist.barrier()
    assert not (folder / "run" / "shards").exists()


@scenario
def a_resume_is_exact_also_from_mid_epoch(folder):
    keywords = {"run_dir": folder / "run", "resume": True}
    stop = on_rank(1, lambda: worker.stop())
    with lt.TrainingWorker(calling_at(task(), 5, stop), 3, **keywords) as worker:
        worker.start()
        worker.wait()
    assert worker.status.step == lt.load_run(folder / "run").step == 5
    assert_same_run(run(task(), 3, **keywords), run(task(), 3))


class Average:
    """An average of the weights that is no module."""

    def __init__(self, model):
        self.model, self.shadow = model, [x.detach().clone() for x in model.parameters()]

    def update(self, _):
        for own, weight in zip(self.shadow, self.model.parameters(), strict=True):
            own.lerp_(weight.detach(), 0.5)

    def state_dict(self):
        return {"shadow": self.shadow}

    def load_state_dict(self, state):
        self.shadow = state["shadow"]


@scenario
def an_average_of_the_weights_resumes_with_them(folder):
    def averaged(epochs, **keywords):
        average = Average(model := sharded())
        run(ddp_task(model, state={"ema": average}, on_epoch=average.update), epochs, **keywords)
        return [each.full_tensor() for each in average.shadow]

    averaged(1, run_dir=folder / "run")
    assert_same(averaged(3, run_dir=folder / "run", resume=True), averaged(3))


@scenario
def a_past_epoch_of_a_wrapped_layer_is_previewed_whole(folder):
    model = plain()
    model[2] = checkpoint_wrapper(model[2])
    fully_shard(model, mesh=init_device_mesh("cpu", (2,)))
    with lt.TrainingWorker(ddp_task(model), 3, run_dir=folder / "run") as worker:
        worker.start()
        worker.wait(PATIENCE)
        if RANK == 0:
            (twin := plain()).load_state_dict((past := worker.snapshot(1)).state_dict())
            assert_same(worker.preview(X, snapshot=past).result(PATIENCE).output, twin(X))


@scenario
def tensor_parallelism_is_refused(folder):
    model = parallelize_module(plain(8), init_device_mesh("cpu", (2,)), {"0": ColwiseParallel()})
    with pytest.raises(lt.BadInput, match="no tensor parallelism"):
        lt.TrainingWorker(make_task(model))


def accumulating_task():
    """Between two updates, FSDP holds whole gradients. Its middle layer is frozen."""

    @contextmanager
    def without_sync():
        own.model.set_requires_gradient_sync(False)
        yield
        own.model.set_requires_gradient_sync(True)

    (own := task()).model[2].requires_grad_(False)
    return accumulating(own, without_sync)


@scenario
def a_fork_between_two_updates_goes_on_exactly_and_frozen_parts_are_saved_once(folder):
    whole_run = run(accumulating_task(), 6, run_dir=folder / "run")
    assert warnings_among(whole_run.findings) == []
    if RANK == 0:
        lt.fork(folder / "run", folder / "fork", epoch=1)
        files = list(folder.glob("run/checkpoints/*/fixed-rank1.safetensors"))
        assert (len(files), len({file.stat().st_ino for file in files})) == (7, 1)
    assert_same_run(run(accumulating_task(), 6, run_dir=folder / "fork", resume=True), whole_run)


@scenario
def a_snapshot_never_has_other_weights_than_its_own(folder):
    def pause_at_5():
        if RANK == 0 and worker.status.step == 4:
            worker.request_pause(at="step")

    model = plain()
    model[2] = checkpoint_wrapper(model[2])
    fully_shard(model, mesh=init_device_mesh("cpu", (2,)))
    with lt.TrainingWorker(
        ddp_task(model, before_step=pause_at_5), 2, run_dir=folder / "run"
    ) as worker:
        worker.start()
        if RANK == 0:
            until_state(worker, "paused")
            early, before = worker.snapshot(), worker.preview(X).result(PATIENCE).output
            worker.rewind(1)
            with pytest.raises(lt.WrongState, match="rewind has undone"):
                early.state_dict()
            worker.resume()
            until(worker, lambda: (worker.status.state, worker.status.step) == ("paused", 5))
            assert_same(worker.preview(X).result(PATIENCE).output, before)
            with worker.paused(edit=True), torch.no_grad():
                model[0].bias.to_local().zero_()
            assert worker.snapshot().state_dict()["0.bias"].count_nonzero() == 3
            worker.resume()
        worker.wait(PATIENCE)


@scenario
def a_run_moves_between_two_ranks_one_rank_and_a_plain_model(folder):
    alone = (
        [DeviceMesh.from_group(dist.new_group([0]), "cpu")] if RANK == 0 else dist.new_group([0])
    )
    keywords = {"run_dir": folder / "run", "resume": True}
    run(make_task(sharded(), validate=lambda _: 0.5), 1, **keywords)
    if RANK == 0:
        assert run(make_task(plain(), validate=lambda _: 1.0), 2, **keywords).best_epoch == 1
    dist.barrier()
    run(make_task(sharded()), 3, **keywords)
    if RANK == 0:
        run(make_task(sharded(*alone)), 4, **keywords)
    dist.barrier()
    worker = run(make_task(sharded()), 5, **keywords)
    assert len(worker.history["loss"]) == 15
    torch.testing.assert_close(whole(worker), whole(run(make_task(plain()), 5)))


@scenario
def a_finished_run_is_not_rewound_on_one_rank_alone(folder):
    with torch.no_grad():  # which leaves whole weights in the root
        fully_shard(model := plain(), mesh=init_device_mesh("cpu", (2,)))
        optimizer = torch.optim.SGD(model.parameters())
        model(X)
    task = lt.Task.supervised(model, optimizer, batches(), nn.functional.mse_loss)
    worker = run(task, run_dir=folder / "run")
    with pytest.raises(lt.WrongState, match="only on rank 0" if RANK else "has finished"):
        worker.rewind(1)


@scenario
def a_pause_a_preview_and_a_rate_work_from_one_rank(folder):
    def make(**keywords):
        return ddp_task(sharded(), **keywords)

    with pausing_task(make, 1, run_dir=folder / "run") as worker:
        worker.start()
        if RANK == 1:
            until_state(worker, "paused")
            (model := plain()).load_state_dict(worker.snapshot().state_dict())
            assert_same(worker.preview(X).result(PATIENCE).output, model(X))
            worker.set_learning_rate(0)
            worker.resume()
        worker.wait(PATIENCE)
    assert (worker.status.step, codes(worker)) == (9, [])
    assert_same(whole(worker), whole(run(make(), 1)))


@scenario
def a_preview_and_its_state_dict_have_the_same_buffers(folder):
    def normed():
        return nn.Sequential(nn.BatchNorm1d(4), plain())

    model = fully_shard(normed(), mesh=init_device_mesh("cpu", (2,)))
    with lt.TrainingWorker(ddp_task(model), 1, run_dir=folder / "run") as worker:
        worker.start()
        worker.wait(PATIENCE)
        (twin := normed().eval()).load_state_dict(worker.snapshot().state_dict())
        assert_same(worker.preview(X).result(PATIENCE).output, twin(X))


@scenario
def a_step_pause_can_be_previewed_and_changes_nothing(folder):
    paused = calling_at(task(), 5, on_rank(0, lambda: worker.request_pause(at="step")))
    with lt.TrainingWorker(paused, 3, run_dir=folder / "run") as worker:
        worker.start()
        if RANK == 0:
            until_state(worker, "paused")
            assert worker.snapshot().state_dict()["0.weight"].shape == (7, 4)
            worker.resume()
        worker.wait(PATIENCE)
    assert_same_run(worker, run(task(), 3))


@scenario
def a_rewind_takes_each_rank_back(folder):
    def pause_once(result):
        if result.epoch == 2 and not rewound:
            worker.request_pause()

    rewound = False
    with lt.TrainingWorker(
        task(on_epoch=on_rank(0, pause_once)), 3, run_dir=folder / "run"
    ) as worker:
        worker.start()
        if RANK == 0:
            until_state(worker, "paused")
            rewound = True
            worker.rewind(1)
            worker.resume()
        worker.wait(PATIENCE)
    assert_same_run(worker, run(task(), 3))


@scenario
def a_nan_on_one_rank_ends_both_at_the_last_checkpoint(folder):
    spoilt = task()
    step, count = spoilt.step, iter(range(99))
    spoilt.step = lambda x: step([x[0] / (next(count) != 4 or RANK == 0), x[1]])
    worker = run(spoilt, run_dir=folder / "run")
    assert of_both(codes(worker)) == [["non-finite"]] * 2
    assert worker.status.step == lt.load_run(folder / "run").step == 3


@scenario
def a_preview_needs_a_run_folder(folder):
    with lt.TrainingWorker(task()) as worker, pytest.raises(lt.WrongState, match="run_dir"):
        worker.preview(X).result(PATIENCE)


@scenario
def a_rank_keeps_half_of_what_a_plain_model_takes(folder):
    sizes = [
        run(make_task(model), 1)._state.store.entries[-1].checkpoint.nbytes({})
        for model in (plain(512), sharded(width=512))
    ]
    assert sizes[1] / sizes[0] == pytest.approx(0.5, abs=0.02)


if __name__ == "__main__":
    main(SCENARIOS, *sys.argv[1:])
