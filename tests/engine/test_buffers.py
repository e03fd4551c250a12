"""Buffers that a forward replaces, in a rewind, a resume and a preview of an earlier epoch."""

import pytest
import torch
from helpers import assert_same_run, calling_at, make_task, run, until_state
from torch import nn

import livetrain as lt

ROWS = [3, 9, 7, 2, 6, 8]


class Base(nn.Linear):
    def __init__(self):
        torch.manual_seed(0)
        super().__init__(4, 2)


class Positions(Base):
    """It makes a longer table when a longer batch comes."""

    def __init__(self):
        super().__init__()
        self.length = 0
        self.register_buffer("table", None, persistent=False)

    def forward(self, x):
        if len(x) > self.length:
            self.length, self.table = len(x), torch.linspace(0, 1, len(x))[:, None]
        return super().forward(x + self.table[: len(x)])


class Rotary(Base):
    """For a short batch it takes its first frequencies again, as the models of transformers do."""

    def __init__(self):
        super().__init__()
        self.longest = 4
        self.register_buffer("rates", torch.ones(4), persistent=False)
        self.register_buffer("first_rates", self.rates, persistent=False)

    def forward(self, x):
        if len(x) > self.longest:
            self.longest, self.rates = torch.tensor(len(x)), torch.ones(4) / len(x)
        elif len(x) < 4:
            self.longest, self.rates = 4, self.first_rates
        return super().forward(x * self.rates)


class PlainCache(Base):
    """Its cache is no buffer, so the length must stay with that."""

    def __init__(self):
        super().__init__()
        self.length = self.table = None
        self.register_buffer("rates", torch.ones(4), persistent=False)

    def forward(self, x):
        if len(x) != self.length:
            self.length, self.table = len(x), torch.arange(len(x))[:, None] * self.rates / 9
        return super().forward(x + self.table)


class Recurrent(Base):
    def __init__(self):
        super().__init__()
        self.register_buffer("hidden", None)
        self.register_buffer("scale", torch.ones(1).expand(2))

    def forward(self, x):
        out = super().forward(x) * self.scale + (0 if self.hidden is None else self.hidden)
        self.hidden, self.scale = out.detach().mean(0), (self.scale[:1] * 0.9).expand(2)
        return out


class Remembers(Base):
    """Its buffer is a row of the data."""

    def __init__(self):
        super().__init__()
        self.register_buffer("last", torch.zeros(4))

    def forward(self, x):
        out, self.last = super().forward(x + self.last), x[0]
        return out


class Queue(Base):
    """It writes its buffer in place, at a pointer that is a plain number."""

    def __init__(self):
        super().__init__()
        self.pointer = 0
        self.register_buffer("queue", torch.zeros(5, 4))

    def forward(self, x):
        out = super().forward(x + self.queue[:3].mean(0))
        if self.training:
            self.queue[self.pointer], self.pointer = x[0], (self.pointer + 1) % 5
        return out


class PlainCacheBesideAMean(Base):
    def __init__(self):
        super().__init__()
        self.length, self.tables = 0, ()
        self.register_buffer("mean", torch.zeros(4))

    def forward(self, x):
        if not self.length:
            self.length, self.tables = 4, (torch.arange(4) / 9,)
        out = super().forward(x - self.mean + self.tables[0])
        self.mean.lerp_(x.mean(0), 0.1)
        return out


class OneBatchAnEpoch:
    def __init__(self):
        self.all, self.epoch = torch.arange(160.0).reshape(-1, 4).sin(), 0

    def state_dict(self):
        return {"epoch": self.epoch}

    def load_state_dict(self, state):
        self.epoch = state["epoch"]

    def __iter__(self):
        x = self.all[self.epoch :][: ROWS[self.epoch]]
        self.epoch += 1
        yield x, torch.ones(len(x), 2)


def task_of(kind, **keywords):
    return make_task(kind(), data=(data := OneBatchAnEpoch()), state={"data": data}, **keywords)


every_model = pytest.mark.parametrize(
    "kind",
    [Positions, Rotary, PlainCache, Recurrent, Remembers, Queue, PlainCacheBesideAMean],
)


@every_model
@pytest.mark.parametrize(("now", "then"), [(2, 0), (2, 1), (4, 2)])
def test_a_rewound_run_ends_the_same_and_leaves_the_data_alone(kind, now, then):
    task = calling_at(task_of(kind), now, lambda: worker.request_pause())
    with lt.TrainingWorker(task, 6) as worker:
        worker.start()
        until_state(worker, "paused")
        worker.rewind(then)
        worker.resume()
        worker.wait()
    assert torch.equal(task.data.all, OneBatchAnEpoch().all)
    assert_same_run(worker, run(task_of(kind), 6))


@every_model
def test_a_resumed_run_ends_the_same(kind, tmp_path):
    for epochs in 2, 4, 6:
        resumed = run(task_of(kind), epochs, run_dir=tmp_path, resume=epochs > 2)
    assert_same_run(resumed, run(task_of(kind), 6))


@every_model
@pytest.mark.parametrize("has_factory", [False, True])
def test_an_earlier_epoch_is_previewed_as_it_was(kind, has_factory):
    x = torch.ones(8, 4)
    with lt.TrainingWorker(task_of(kind, replica=kind if has_factory else None), 4) as worker:
        worker.start()
        worker.wait()
        for epoch in 0, 2, 4:
            model = run(task_of(kind), epoch).task.model if epoch else kind()
            preview = worker.preview(x, snapshot=worker.snapshot(epoch))
            torch.testing.assert_close(preview.result().output, model(x))


def test_a_number_that_training_has_not_changed_is_the_new_programs(tmp_path):
    def with_window(size):
        (model := Positions()).window = size
        return model

    run(task_of(lambda: with_window(1)), 1, run_dir=tmp_path)
    resumed = run(task_of(lambda: with_window(5)), 2, run_dir=tmp_path, resume=True)
    assert resumed.task.model.window == 5


@pytest.mark.parametrize("norm", [nn.LazyBatchNorm1d, lambda: nn.BatchNorm1d(2).double()])
def test_a_rewind_writes_into_the_buffers_that_stay(norm):
    task = make_task(nn.Sequential(nn.Linear(4, 2), norm()))
    task.model.float()
    with lt.TrainingWorker(task, 3) as worker:
        worker.start()
        worker.wait()
        held = task.model[1].running_mean
        worker.rewind(1)
        assert torch.equal(held, worker.snapshot(1).state_dict()["1.running_mean"])
