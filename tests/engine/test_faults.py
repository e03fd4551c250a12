"""After a fault, everything is back at the last checkpoint."""

import random

import numpy as np
import pytest
import torch
from helpers import assert_same, batches, codes, make_task, run, state_of, until, until_state
from torch import nn

import livetrain as lt


class Poisoned:
    """Shuffled batches, of which the second of epoch 3 holds NaN until it is cured."""

    def __init__(self, poison):
        self.poison, self.generator = poison, torch.Generator().manual_seed(0)
        self.epoch = 0

    def __iter__(self):
        self.epoch += 1
        for number, index in enumerate(torch.randperm(3, generator=self.generator)):
            x, y = batches()[index]
            noise = random.random() + np.random.rand()
            yield x * (torch.nan if self.poison and (self.epoch, number) == (3, 1) else noise), y


def scheduled_task(poison):
    torch.manual_seed(0), random.seed(0), np.random.seed(0)
    task = make_task(data=Poisoned(poison), on_epoch=lambda _: task.state["schedule"].step())
    task.state["schedule"] = torch.optim.lr_scheduler.StepLR(task.optimizers["0"], 1, 0.5)
    task.state["shuffle"] = task.data.generator
    return task


def test_a_failed_run_leaves_model_optimizer_and_state_at_the_last_good_epoch():
    good, failed = run(scheduled_task(False), 2), run(scheduled_task(True), 4)
    assert failed.status == lt.Status(state="finished", epoch=2, step=6, outcome="failed")
    assert_same(state_of(failed.task.model), state_of(good.task.model))
    assert_same(failed.snapshot().state_dict(), state_of(good.task.model))
    assert_same(*(w.task.optimizers["0"].state_dict()["state"] for w in (failed, good)))
    assert_same(*(w.task.state["shuffle"].get_state() for w in (failed, good)))
    assert len(failed.history["loss"]) == 7  # what led to the fault stays on show


def test_a_run_that_parks_on_a_fault_ends_as_if_there_had_been_none():
    good = run(scheduled_task(False), 4)
    with lt.TrainingWorker(scheduled_task(True), 4, on_fault="pause") as worker:
        worker.start()
        until_state(worker, "paused")
        assert (worker.status.epoch, codes(worker)) == (2, ["non-finite"])
        worker.resume()
        assert worker.wait().outcome == "completed"
    assert_same(state_of(worker.task.model), state_of(good.task.model))
    assert worker.history["loss"] == good.history["loss"]


def test_a_fault_that_comes_back_raises_the_count():
    with lt.TrainingWorker(make_task(before_step=lambda: 1 / 0), on_fault="pause") as worker:
        worker.start()
        until_state(worker, "paused")
        worker.resume()
        until_state(worker, "paused")
    assert [(f.code, f.count) for f in worker.findings] == [("exception", 2)]


@pytest.mark.parametrize(("value", "kept"), [(7.0, True), (torch.nan, False)])
def test_an_edit_outlives_a_later_fault_unless_it_is_the_fault(value, kept):
    task = make_task()
    with lt.TrainingWorker(task) as worker:
        worker.start()
        with worker.paused(edit=True), torch.no_grad():
            before = task.model[0].bias.clone()
            task.model[0].bias.fill_(value)
            if kept:
                task.step = lambda _: 1 / 0
        with pytest.raises(lt.TrainingFailed):
            worker.wait()
    assert_same(task.model[0].bias.data, torch.full((8,), value) if kept else before.data)


def test_a_layer_resized_in_mid_epoch_survives_a_fault():
    task = make_task(before_step=lambda: worker.request_pause(at="step"))
    with lt.TrainingWorker(task) as worker:
        worker.start()
        until_state(worker, "paused")
        with worker.paused(edit=True):
            task.model[4] = nn.Linear(8, 5)
            edited = state_of(task.model)
            task.step = lambda _: 1 / 0
        worker.resume()
        with pytest.raises(lt.TrainingFailed):
            worker.wait()
    assert_same(state_of(task.model), edited)


def test_parameters_and_groups_outside_the_model_go_back_too():
    def step(batch):
        optimizer.zero_grad()
        (task.model(batch[0]).square().mean() * temperature).backward()
        optimizer.step()
        if worker.status.step == 4:
            optimizer.add_param_group({"params": [nn.Parameter(torch.ones(1))]})
            raise KeyError

    good, temperature = [], nn.Parameter(torch.ones(()))
    task = make_task(on_epoch=lambda _: good.append(temperature.item()))
    task.step, optimizer = step, task.optimizers["0"]
    optimizer.add_param_group({"params": [temperature]})
    with lt.TrainingWorker(task, on_fault="pause") as worker:
        worker.start()
        until_state(worker, "paused")
    assert ([temperature.item()], len(optimizer.param_groups)) == (good, 2)


def test_the_global_rng_is_left_alone_while_another_worker_lives():
    drawn = []

    def draw_and_fail():
        drawn.append(torch.rand(1))
        raise KeyError

    with lt.TrainingWorker(make_task()) as other:
        other.request_pause()
        other.start()
        run(make_task(before_step=draw_and_fail))
        assert torch.rand(1) != drawn[0]
    run(make_task(before_step=draw_and_fail))
    assert torch.rand(1) == drawn[1]


def test_another_error_from_the_same_line_is_a_finding_of_its_own():
    errors = [KeyError("first"), KeyError("second"), KeyError("first")]

    def fail():
        raise errors.pop(0)

    with lt.TrainingWorker(make_task(before_step=fail), on_fault="pause") as worker:
        worker.start()
        for left in (2, 1, 0):
            until(worker, lambda n=left: (len(errors), worker.status.state) == (n, "paused"))
            assert worker.status.after_fault
            worker.resume() if left else worker.stop()
    assert [(f.message, f.count) for f in worker.findings] == [
        ("KeyError: 'first'", 2),
        ("KeyError: 'second'", 1),
    ]
