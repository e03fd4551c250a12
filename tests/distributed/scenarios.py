"""What each of two ranks does. Each scenario gets a process group of its own."""

import os
import sys
import threading
import time
import traceback
from contextlib import nullcontext
from datetime import timedelta
from pathlib import Path
from unittest.mock import patch

import pytest
import torch
import torch.distributed as dist
from helpers import (
    PATIENCE,
    assert_same,
    assert_same_run,
    calling_at,
    codes,
    copying_at,
    lines_of,
    make_task,
    marked_lines,
    mlp,
    run,
    state_of,
    until_state,
)
from torch import nn
from torch.nn.parallel import DistributedDataParallel as DDP
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset

import livetrain as lt

RANK = int(os.environ.get("RANK", 0))
SHORT_TIMEOUT = 5
SCENARIOS = {}


def scenario(function):
    SCENARIOS[function.__name__] = function
    return function


def dataset():
    x = torch.randn(36, 4, generator=torch.Generator().manual_seed(1))
    return TensorDataset(x, x[:, :2])


def ddp_task(model=None, **keywords):
    """Three steps an epoch, with dropout that differs by rank."""
    torch.manual_seed(RANK)
    loader = DataLoader(data := dataset(), 6, sampler=DistributedSampler(data))
    return make_task(model or DDP(mlp()), **{"data": loader} | keywords)


def by_hand_task(**keywords):
    """No DDP: each rank has its own first weights, noise and batch-norm statistics."""
    torch.manual_seed(RANK)
    model, noise = mlp(), torch.Generator().manual_seed(RANK)
    optimizer = torch.optim.Adam(model.parameters(), 0.01)

    def step(_):
        x = torch.randn(6, 4, generator=noise)
        optimizer.zero_grad()
        loss = model(x).square().mean() + step.extra(model(x))
        loss.backward()
        for parameter in model.parameters():
            dist.all_reduce(parameter.grad.div_(2))
        optimizer.step()
        return loss

    step.extra = lambda output: 0
    return lt.Task(model, optimizer, range(3), step, state={"noise": noise}, **keywords)


def of_both(value):
    values = [None, None]
    dist.all_gather_object(values, value)
    return values


def assert_in_step(worker):
    mine = worker.status, dict(worker.history), [p.tolist() for p in worker.task.model.parameters()]
    assert of_both(mine) == [mine, mine]


def on_rank(rank, call):
    return call if rank == RANK else lambda *args: None


def pausing_task(make, rank, **keywords):
    """Return a worker that ``rank`` pauses after the first of its three epochs."""
    pause = on_rank(rank, lambda result: result.epoch == 1 and worker.request_pause())
    worker = lt.TrainingWorker(make(on_epoch=pause), 3, **keywords)
    return worker


@scenario
def data_is_sharded_and_reshuffled_and_numbers_are_averaged(folder):
    task, seen, results = ddp_task(validate=lambda model: {"rank": RANK}), [], []
    step, task.on_epoch = task.step, results.append
    task.step = lambda batch: (seen.extend(batch[0][:, 0].tolist()), step(batch))[1]
    worker = run(task)
    assert (worker.status.outcome, worker.status.step, codes(worker)) == ("completed", 6, [])
    assert_in_step(worker)
    first, second = of_both(seen[:18])
    assert len({*first, *second}) == 36
    assert seen[:18] != seen[18:]
    assert results[0].metrics["val/rank"] == 0.5


def accumulating(task, without_sync):
    """Have a task update at every second step, and run the others in that context."""
    counter = nn.BatchNorm1d(1)
    model, (optimizer,) = task.model, task.optimizers.values()

    def step(batch):
        counter.num_batches_tracked += 1
        updates = counter.num_batches_tracked % 2 == 0
        with nullcontext() if updates else without_sync():
            loss = (model(batch[0]) - batch[1]).square().mean()
            loss.backward()
        if updates:
            optimizer.step()
            optimizer.zero_grad()
        return loss

    task.step, task.state = step, {"counter": counter}
    return task


def accumulating_task():
    """Between two updates, each rank has gradients of its own."""
    return accumulating(task := ddp_task(steps_per_epoch=4), task.model.no_sync)


@scenario
def a_stop_in_mid_epoch_loses_no_step_and_resumes_exactly(folder):
    for make, keywords in [
        (ddp_task, {}),
        (accumulating_task, {}),
        (by_hand_task, {"distributed": True}),
    ]:
        keywords = keywords | {"run_dir": folder / make.__name__, "resume": True}
        stop = on_rank(1, lambda: worker.stop())
        with lt.TrainingWorker(calling_at(make(), 5, stop), 3, **keywords) as worker:
            worker.start()
            worker.wait()
        assert worker.status.step == lt.load_run(keywords["run_dir"]).step == 5
        resumed = run(make(), 3, **keywords)
        assert_same_run(resumed, run(make(), 3, distributed=True))


@scenario
def timed_checkpoints_follow_the_clock_of_rank_0(folder):
    with pytest.MonkeyPatch.context() as monkeypatch:
        copying_at(monkeypatch, checkpoint=[4 + RANK])
        task = calling_at(ddp_task(steps_per_epoch=9), 7, on_rank(1, lambda: 1 / 0))
        worker = run(task, run_dir=folder / "run")
    assert (worker.status.outcome, worker.status.step) == ("failed", 4)
    assert lt.load_run(folder / "run").step == 4


@scenario
def unsharded_data_is_reported(folder):
    for shuffle in (False, True):
        worker = run(ddp_task(data=DataLoader(dataset(), 12, shuffle=shuffle)))
        assert (worker.status.outcome, codes(worker)) == ("completed", ["unsharded-data"])


@scenario
def a_hold_on_one_rank_outlasts_the_timeout_and_changes_nothing(folder):
    with pausing_task(ddp_task, 1) as worker:
        worker.start()
        until_state(worker, "paused")
        assert of_both(worker.status.step) == [3, 3]
        if RANK == 0:
            with worker.paused():
                dist.barrier()
                time.sleep(SHORT_TIMEOUT + 1)
                assert (worker.status.state, worker.status.step) == ("paused", 3)
        else:
            dist.barrier()
            worker.resume()
        worker.wait(PATIENCE)
    assert_same_run(worker, run(ddp_task(), 3))


@scenario
def a_step_pause_parks_both_and_the_other_rank_can_stop_it(folder):
    task = calling_at(ddp_task(), 5, on_rank(0, lambda: worker.request_pause(at="step")))
    with lt.TrainingWorker(task) as worker:
        worker.start()
        until_state(worker, "paused")
        assert of_both(worker.submit(lambda: worker.snapshot().step).result()) == [5, 5]
        on_rank(1, worker.stop)()
        assert worker.wait(PATIENCE).outcome == "stopped"
    assert_in_step(worker)


@scenario
def a_storm_of_pauses_from_both_ranks_changes_nothing(folder):
    with lt.TrainingWorker(ddp_task(), 15) as worker:
        worker.start()
        while (status := worker.pause(PATIENCE, at="step")).state != "finished":
            worker.preview(torch.ones(2, 4)).result()
            assert worker.status.step == status.step
            worker.resume()
            with worker.paused(PATIENCE, at=("step", "epoch")[RANK]) as held:
                assert worker.snapshot().step == held.step
    assert_same_run(worker, run(ddp_task(), 15))


@scenario
def a_rate_and_an_edit_on_one_rank_reach_the_other(folder):
    with pausing_task(ddp_task, 1) as worker:
        worker.start()
        if RANK == 1:
            until_state(worker, "paused")
            worker.set_learning_rate(0)
            with worker.paused(edit=True), torch.no_grad():
                worker.task.model.module[0].bias.fill_(7)
            worker.resume()
        worker.wait(PATIENCE)
    assert worker.task.model.module[0].bias.tolist() == [7] * 8
    assert_in_step(worker)


@scenario
def so_does_a_rate_that_is_written_in_a_hold(folder):
    with pausing_task(ddp_task, 1) as worker:
        worker.start()
        if RANK == 1:
            until_state(worker, "paused")
            with worker.paused():
                worker.task.optimizers["0"].param_groups[0]["lr"] = 0.125
            worker.resume()
        assert worker.wait(PATIENCE).learning_rates == (0.125,)
    assert_in_step(worker)


@scenario
def on_one_rank_an_epoch_goes_on_where_two_have_stopped(folder):
    def train(task, stop=0):
        def step(batch):
            seen.extend(batch.tolist())
            if len(seen) == stop:
                worker.stop()

        task.step, keywords = step, {"run_dir": folder, "resume": True, "guard": "off"}
        with lt.TrainingWorker(task, 1, distributed=bool(stop), **keywords) as worker:
            worker.start()
            worker.wait(PATIENCE)

    seen = []
    train(make_task(data=DataLoader(range(RANK, 16, 2), 2)), stop=4)
    dist.barrier()
    if RANK == 0:
        train(make_task(data=DataLoader(range(16), 2)))
        assert seen == [0, 2, 4, 6, *range(8, 16)]


@scenario
def previews_use_no_collective(folder):
    x = torch.ones(2, 4)
    nested = {"predict": lambda replica, x: replica["net"].module(x)}
    tasks = [
        ddp_task(),
        ddp_task(replica=mlp),
        ddp_task(nn.ModuleDict({"net": DDP(mlp())}), **nested),
    ]
    for task in tasks:
        with lt.TrainingWorker(task) as worker:
            if RANK == 0:
                (wrapper,) = (m for m in task.model.modules() if isinstance(m, DDP))
                assert_same(worker.preview(x).result(PATIENCE).output, wrapper.module.eval()(x))
                task.model.load_state_dict(worker.snapshot().state_dict())


@scenario
def resuming_is_exact_on_each_rank(folder):
    for make, keywords in ((ddp_task, {}), (by_hand_task, {"distributed": True})):
        whole = run(make(), 4, **keywords)
        keywords["run_dir"] = path = folder / make.__name__ / str(RANK)
        run(make(), 2, **keywords)
        with pytest.raises(lt.RunExists):
            lt.TrainingWorker(make(), **keywords)
        resumed = run(make(), 4, resume=True, **keywords)
        assert_same_run(resumed, whole)
        assert_in_step(resumed)
        assert path.exists() == (RANK == 0)
        assert lt.load_run(path.with_name("0")).epoch == 4


@scenario
def a_run_moves_between_one_rank_and_two(folder):
    for epochs, distributed in ((1, False), (2, True), (3, False)):
        if distributed or RANK == 0:
            torch.manual_seed(RANK)
            own = torch.Generator().manual_seed(RANK)
            task = make_task(state={"own": own})
            worker = run(task, epochs, run_dir=folder, resume=True, distributed=distributed)
            assert (len(worker.history["loss"]), own.initial_seed()) == (3 * epochs, RANK)
        dist.barrier()


@scenario
def the_folder_of_rank_0_gets_the_warnings_of_rank_1(folder):
    task = ddp_task()
    calling_at(task, 2, on_rank(1, task.model.eval))
    run(task, run_dir=None if RANK else folder)
    (finding,) = lt.load_run(folder).findings
    assert (finding.code, finding.message[:10]) == ("mode-changed", "On rank 1:")


@scenario
def on_epoch_may_stop_one_rank(folder):
    stop = on_rank(1, lambda result: result.epoch == 2 and worker.stop())
    with lt.TrainingWorker(by_hand_task(on_epoch=stop), distributed=True) as worker:
        worker.start()
        status = worker.wait(PATIENCE)
    assert (status.outcome, status.epoch, status.step) == ("stopped", 2, 6)
    assert_in_step(worker)


@scenario
def a_rank_that_never_starts_stops_the_other(folder):
    with lt.TrainingWorker(ddp_task()) as worker:
        (worker.start, worker.stop)[RANK]()
        assert worker.wait(PATIENCE).outcome == "stopped"


@scenario
def a_loop_of_your_own_parks_and_stops_as_one(folder):
    task = ddp_task()

    def train(run):
        while True:
            task.data.sampler.set_epoch(run.epoch)
            for batch in task.data:
                run.end_step(loss=task.step(batch))
            if (RANK, run.epoch) == (1, 1):
                worker.request_pause()
            run.end_epoch()

    with lt.TrainingWorker.from_loop(train, task.model, task.optimizers) as worker:
        worker.start()
        until_state(worker, "paused")
        dist.barrier()
        on_rank(0, worker.stop)()
        assert worker.wait(PATIENCE).epoch == 2
    assert_in_step(worker)


@scenario
def a_client_pauses_rewinds_and_resumes_all_ranks(folder):
    def train(steer):
        def on_epoch(result):
            if result.epoch == 2 and not is_steered:
                worker.request_pause(at="step")

        is_steered, folder_of_run = False, folder / steer.__name__
        with lt.TrainingWorker(
            ddp_task(on_epoch=on_rank(0, on_epoch)), 3, run_dir=folder_of_run
        ) as worker:
            worker.start()
            until_state(worker, "paused")
            dist.barrier()
            is_steered = True
            if RANK == 0:
                steer(remote := lt.connect(folder_of_run))
                remote.resume()
            worker.wait(PATIENCE)
        assert_in_step(worker)
        return worker

    def rewind(remote):
        remote.set_learning_rate(0.7)
        remote.rewind(1)

    def slow_down(remote):
        remote.rewind(1)
        remote.set_learning_rate(0.001)

    rewound, plain = train(rewind), run(ddp_task(), 3)
    assert_same_run(rewound, plain)
    assert len(rewound.history.abandoned) == 1
    assert train(slow_down).status.learning_rates == (0.001,)


@scenario
def what_cannot_work_is_refused(folder):
    with pytest.raises(lt.BadInput, match="resume=True"):
        lt.TrainingWorker(ddp_task(), on_fault="pause")
    with pytest.raises(lt.WrongState, match="edit=True"):
        run(ddp_task()).rewind(1)
    uneven = run(ddp_task(data=list(ddp_task().data)[RANK:]))
    assert "rank 0 at the start of batch 3; rank 1 at the end of an epoch" in str(uneven.failure)


@scenario
def a_fault_frees_the_rank_that_waits_in_the_all_reduce(folder):
    def fail():
        raise ValueError("a bad batch")  # <- raised

    good = state_of(run(ddp_task(), 1).task.model)
    worker = run(calling_at(ddp_task(), 5, on_rank(1, fail)), run_dir=folder)
    (finding,) = worker.findings
    assert finding.message == "On rank 1: ValueError: a bad batch"
    assert lines_of(finding) == marked_lines(fail)
    assert_same(state_of(worker.task.model), good)
    assert (worker.status.outcome, lt.load_run(folder).findings) == ("failed", (finding,))


@scenario
def a_nan_is_traced_to_the_rank_and_line_that_made_it(folder):
    def spoil(output):
        return (output - 1000).sqrt().sum() if RANK == 1 else output.sum()  # <- made

    by_hand, wrapped = by_hand_task(), ddp_task()
    by_hand.step.extra = spoil
    wrapped.model.module.register_forward_hook(lambda module, x, output: output + spoil(output))
    for task in (by_hand, wrapped):
        with patch("livetrain._engine.distributed.faults._GRACE_SECONDS", PATIENCE):
            worker = run(task, distributed=True)
        first = worker.findings[0]
        assert (first.code, str(worker.failure)) == ("non-finite", str(first))
        assert first.message.startswith("On rank 1: The loss is nan")
        assert marked_lines(spoil)["made"] in lines_of(first).values()
        assert of_both(RANK) == [0, 1]  # nobody was stuck, so the group is whole


@scenario
def a_loader_that_ends_with_a_stop_on_one_rank_costs_no_step(folder):
    class Loader(DataLoader):
        def __iter__(self):
            for number, batch in enumerate(plain):
                if (RANK, number) == (1, 2) and ending:
                    worker.stop()
                    raise RuntimeError("DataLoader worker is killed by signal: Terminated.")
                yield batch

    def task():
        return ddp_task(data=Loader(plain.dataset, 6, sampler=plain.sampler, num_workers=1))

    plain, ending = ddp_task().data, True
    with lt.TrainingWorker(task(), 2, run_dir=folder / "run") as worker:
        worker.start()
        assert (worker.wait(PATIENCE).step, codes(worker)) == (2, [])
    ending = False
    assert_same_run(run(task(), run_dir=folder / "run", resume=True), run(task()))


@scenario
def a_killed_rank_does_not_hang_the_other(folder):
    def die():
        (folder / "rank-1").write_text("passed")
        os._exit(0)  # with any other status, torchrun would end the survivor

    worker = run(calling_at(ddp_task(), 5, on_rank(1, die)), run_dir=folder / "run")
    assert (codes(worker), worker.status.epoch) == (["rank-lost"], 1)
    assert codes(lt.load_run(folder / "run")) == ["rank-lost"]


def main(scenarios, root, *names):
    torch.set_num_threads(1)
    store, _, size = next(dist.rendezvous("env://"))
    for name in names or scenarios:
        (folder := Path(root, name)).mkdir(exist_ok=True)
        store.set(f"{name}/{RANK}", "")
        store.wait([f"{name}/{1 - RANK}"])
        timeout = timedelta(seconds=SHORT_TIMEOUT if "timeout" in name else 10 * PATIENCE)
        own = dist.PrefixStore(name, store)
        dist.init_process_group("gloo", store=own, rank=RANK, world_size=size, timeout=timeout)
        try:
            scenarios[name](folder)
            assert "livetrain-alarm" not in [thread.name for thread in threading.enumerate()]
        except BaseException:
            (folder / f"rank-{RANK}").write_text(traceback.format_exc())
            raise
        (folder / f"rank-{RANK}").write_text("passed")
        dist.destroy_process_group()


if __name__ == "__main__":
    main(SCENARIOS, *sys.argv[1:])
