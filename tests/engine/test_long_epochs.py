"""Epochs of hours, or none at all: nothing waits for their end."""

import itertools
import math
import random
import threading

import pytest
import torch
from helpers import (
    PATIENCE,
    Gate,
    assert_same,
    assert_same_run,
    batches,
    calling_at,
    codes,
    copying_at,
    gated,
    make_task,
    mlp,
    run,
    state_of,
    stopped_at,
    until_state,
)
from programs import intricate_task
from torch.nn import functional as F
from torch.utils.data import DataLoader, IterableDataset

import livetrain as lt
from livetrain._control import History
from livetrain._engine.loops.schedule import CopySchedule
from livetrain._runs.storage import journal


class Endless(IterableDataset):
    """Draws from the global generator, as the model's dropout does."""

    def __iter__(self):
        while True:
            yield torch.randn(6, 4), torch.randn(6, 2)


class Shuffled:
    """Its state is only right between epochs, which is all that `Task.state` asks for."""

    def __init__(self):
        self.epoch = 0

    def __iter__(self):
        self.epoch += 1
        return iter(random.Random(self.epoch).sample(batches(4), 4))

    def state_dict(self):
        return {"epoch": self.epoch}

    def load_state_dict(self, state):
        self.epoch = state["epoch"]


class Bookmarked:
    """Knows its place, and counts what is read from it."""

    def __init__(self):
        self.place = self.reads = 0

    def __iter__(self):
        while self.place < 4:
            self.place, self.reads = self.place + 1, self.reads + 1
            yield batches(4)[self.place - 1]
        self.place = 0

    def state_dict(self):
        return {"place": self.place}

    def load_state_dict(self, state):
        self.place = state["place"]


def shuffling(kind=DataLoader, **keywords):
    return kind([(x[0], y[0]) for x, y in batches(12)], 3, shuffle=True, **keywords)


def stateful_loader(**keywords):
    from torchdata.stateful_dataloader import StatefulDataLoader

    return shuffling(StatefulDataLoader, **keywords)


def listed(data):
    return make_task(data=data, state={"data": data})


def seeded(make):
    torch.manual_seed(0)
    return make()


TASKS = {
    "everything has state": intricate_task,
    "a shuffling loader": lambda: make_task(data=shuffling()),
    "a loader with processes": lambda: make_task(data=shuffling(num_workers=1)),
    "data in Task.state": lambda: listed(Shuffled()),
    "data with a place": lambda: make_task(data=Bookmarked()),
    "torchdata": lambda: make_task(data=stateful_loader()),
    "torchdata in Task.state": lambda: listed(stateful_loader()),
    "torchdata, cut": lambda: make_task(data=stateful_loader(), steps_per_epoch=3),
    "a stream": lambda: make_task(data=Endless(), steps_per_epoch=3),
    "a generator": lambda: make_task(data=itertools.cycle(batches(5)), steps_per_epoch=3),
    "passes across epochs": lambda: make_task(data=shuffling(), steps_per_epoch=3),
}


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:'set_vital' is deprecated")
@pytest.mark.parametrize("make", TASKS.values(), ids=TASKS)
def test_a_stop_at_any_step_loses_none_and_resumes_with_the_same_bits(tmp_path, make):
    results = {"straight": [], "broken": []}

    def task(name):
        made = seeded(make)
        own = made.on_epoch or bool
        made.on_epoch = lambda result: (own(result), results[name].append(result.metrics))
        return made

    straight = run(task("straight"), 3)
    for step in range(1, straight.status.step):
        worker = stopped_at(task("broken"), 1, 3, run_dir=tmp_path, resume=True)
        assert (worker.status.step, lt.load_run(tmp_path).step) == (step, step)
    resumed = run(task("broken"), 3, run_dir=tmp_path, resume=True)
    assert_same_run(resumed, straight)
    assert (codes(resumed), results["broken"]) == (codes(straight), results["straight"])
    assert lt.load_run(tmp_path).checkpoints == straight.checkpoints


@pytest.mark.filterwarnings("ignore:'set_vital' is deprecated")
@pytest.mark.parametrize("name", [name for name in TASKS if name != "a generator"])
def test_a_rewind_or_a_fault_takes_the_data_back_too(monkeypatch, name):
    straight = run(seeded(TASKS[name]), 3)
    copying_at(monkeypatch, checkpoint=[5])
    task = calling_at(seeded(TASKS[name]), 6, lambda: 1 / 0)
    calling_at(task, 8, lambda: worker.request_pause(at="step"))
    with lt.TrainingWorker(task, 3, on_fault="pause") as worker:
        worker.start()
        until_state(worker, "paused")
        assert (worker.status.step, worker.snapshot().step) == (5, 5)
        worker.resume()
        until_state(worker, "paused")
        worker.rewind(1)
        worker.resume()
        worker.wait()
    assert_same_run(worker, straight)


def test_data_that_knows_its_place_is_not_read_again(tmp_path):
    stopped_at(make_task(data=Bookmarked()), 3, run_dir=tmp_path)
    assert run(make_task(data=Bookmarked()), 1, run_dir=tmp_path, resume=True).task.data.reads == 1


def test_a_place_that_cannot_be_saved_is_reached_by_skipping(tmp_path, caplog):
    def task():
        data = Bookmarked()
        data.state_dict = lambda: {"place": object()}
        return seeded(lambda: make_task(data=data))

    stopped_at(task(), 3, run_dir=tmp_path)
    assert_same_run(run(task(), run_dir=tmp_path, resume=True), run(task()))
    assert "skips forward" in caplog.text


def test_a_stop_does_not_wait_for_the_skipping(tmp_path):
    stopped_at(make_task(data=Endless()), 50, run_dir=tmp_path)
    reads = []

    class Stopping:
        def __iter__(self):
            return (reads.append(worker.stop()) for _ in itertools.count())

    with lt.TrainingWorker(make_task(data=Stopping()), run_dir=tmp_path, resume=True) as worker:
        worker.start()
        worker.wait()
    assert (len(reads), lt.load_run(tmp_path).step) == (1, 50)


def test_an_epoch_of_so_many_steps_takes_them_from_one_iterator():
    seen = []
    task = make_task(data=range(4), steps_per_epoch=3)
    task.step = seen.append
    worker = run(task, 3)
    assert (seen, worker.status.steps_per_epoch) == ([0, 1, 2, 3, 0, 1, 2, 3, 0], 3)
    assert worker.checkpoint_steps == {0: 0, 1: 3, 2: 6, 3: 9}


def test_a_generator_that_runs_out_is_named():
    worker = run(make_task(data=iter(batches(4)), steps_per_epoch=3))
    assert "data was empty in epoch 2" in str(worker.failure)


@pytest.mark.parametrize("bad", [0, -1, 2.5, True, "3"])
def test_a_bad_count_of_steps_is_refused(bad):
    with pytest.raises(lt.BadInput, match="steps_per_epoch"):
        make_task(steps_per_epoch=bad)


@pytest.mark.parametrize("name", ["snapshot_every", "checkpoint_every"])
@pytest.mark.parametrize("bad", [-1, math.nan, True, "5"])
def test_a_bad_period_is_refused(name, bad):
    with pytest.raises(lt.BadInput, match=name):
        lt.TrainingWorker(make_task(), **{name: bad})


def test_timed_copies_are_published_and_saved_and_change_nothing(tmp_path, monkeypatch):
    straight = stopped_at(seeded(lambda: make_task(data=Endless())), 9)
    copying_at(monkeypatch, checkpoint=[2, 4, 5], snapshot=[7])
    torch.manual_seed(0)
    with gated(at=9, task={"data": Endless()}, run_dir=tmp_path) as (worker, _):
        worker._runner.drain()
        saved = lt.load_run(tmp_path)
        assert (worker.preview(torch.ones(2, 4)).result().step, saved.step) == (7, 5)
        assert worker.checkpoints == saved.checkpoints == (0,)
        worker.stop()
    assert_same_run(worker, straight)
    assert len(list(tmp_path.glob("checkpoints/mid-*"))) == 2


def test_the_clock_brings_both_kinds_of_copy(tmp_path):
    def stop_once_both_came():
        last = worker._runner.store.entries[-1].step
        if 0 < last < worker.snapshot().step:
            worker.stop()

    task = make_task(data=Endless(), before_step=stop_once_both_came)
    with lt.TrainingWorker(task, snapshot_every=0, checkpoint_every=0.5) as worker:
        worker.start()
        assert worker.wait(PATIENCE).outcome == "stopped"


@pytest.mark.parametrize(("snapshot", "checkpoint"), [(0.001, 0.01), (0.3, 1), (2, 20)])
def test_timed_copies_take_at_most_two_percent(snapshot, checkpoint):
    schedule, costs = CopySchedule(1, 30), {"snapshot": snapshot, "checkpoint": checkpoint}
    schedule.expect_cost(checkpoint)
    taken = []
    for _ in range(100_000):
        if due := schedule.advance(0.125):
            schedule.taken(due, costs[due])
            taken.append(due)
    assert sum(map(costs.get, taken)) <= 0.02 * 12_500
    assert taken.count("checkpoint") >= min(12_500 // 30, 0.015 * 12_500 / checkpoint)


def test_with_no_period_there_is_no_timed_copy():
    assert CopySchedule(None, None).advance(1e9) is None


def test_weights_that_are_not_finite_never_become_a_checkpoint(tmp_path, monkeypatch):
    copying_at(monkeypatch, checkpoint=[2, 4])
    task = make_task(data=Endless())
    step, steps = task.step, itertools.count(1)
    task.step = lambda batch: (
        step(batch),
        next(steps) == 4 and task.model[0].bias.data.fill_(math.nan),
    )[0]
    worker = run(task, run_dir=tmp_path)
    assert (codes(worker), worker.status.step) == (["non-finite"], 2)
    assert_same(lt.load_run(tmp_path).snapshot().state_dict(), task.model.state_dict())


def test_curves_reach_the_disk_while_a_step_or_a_save_is_stuck(tmp_path, monkeypatch):
    written, append, save = threading.Event(), journal.append_history, Gate()

    def appending(run, line, check_writer):
        append(run, line, check_writer)
        if line.ahead and line.last == 6:
            written.set()

    monkeypatch.setattr(journal, "append_history", appending)
    monkeypatch.setattr("livetrain._runs.storage.writing.checksum", lambda path: save() or 0)
    with gated(at=7, task={"data": Endless()}, run_dir=tmp_path) as (worker, _):
        try:
            assert written.wait(PATIENCE)
            assert dict(lt.load_run(tmp_path).history) == dict(worker.history)
        finally:
            save.open()


def own_loop(steps, then=lambda: None, **keywords):
    """Train for an epoch of two steps, and so many more."""
    model = mlp()
    optimizer = torch.optim.SGD(model.parameters(), 0.1)

    def train(run):
        for x, y in batches(2 + steps)[run.step :]:
            optimizer.zero_grad()
            F.mse_loss(model(x), y).backward()
            optimizer.step()
            run.end_step(number=run.step)
            if run.step == 2:
                run.end_epoch()
        then()

    with lt.TrainingWorker.from_loop(train, model, optimizer, **keywords) as worker:
        worker.start()
        worker._runner.join(PATIENCE)
        worker._failure_seen = True
    return worker


def test_an_own_loop_resumes_from_its_epoch_and_its_later_weights_stay(tmp_path, monkeypatch):
    copying_at(monkeypatch, checkpoint=[6])
    failed = own_loop(5, lambda: 1 / 0, run_dir=tmp_path)
    assert (failed.status.outcome, failed.status.step) == ("failed", 6)

    assert own_loop(1, run_dir=tmp_path, resume=True).history["number"].values == (0, 1, 2)
    saved = lt.load_run(tmp_path)
    assert (saved.step, saved.checkpoints, codes(saved)) == (6, (0, 1), ["exception"])
    assert_same(dict(saved.snapshot().state_dict()), state_of(failed.task.model))

    own_loop(6, run_dir=tmp_path, resume=True)
    assert [path.name[:21] for path in tmp_path.glob("checkpoints/s*")] == ["stopped-000001-step-8"]


@pytest.mark.parametrize("names", [1, 7])
def test_an_endless_history_is_thinned_evenly_and_keeps_its_newest_points(names):
    history, most = History(max_points=20_000), 0
    for step in range(1, 150_001):
        history.append(step, dict.fromkeys(map(str, range(names)), step))
        most = max(most, history._points)
    curve = history["0"]
    assert sum(map(len, history.values())) == history._points <= most <= 20_000
    assert (curve.steps, curve.steps[0]) == (curve.values, 1)
    assert curve.steps[-500:] == tuple(range(149_501, 150_001))
    assert max(b - a for a, b in itertools.pairwise(curve.steps)) <= 150_000 / 250
    assert history.generation
