"""A rate that is set by hand under a schedule, and the curve of the rate."""

import math

import pytest
import torch
from helpers import assert_same_run, calling_at, codes, make_task, run
from torch.optim import lr_scheduler as schedulers

import livetrain as lt

WARM_UPS = {
    "lambda": lambda o: schedulers.LambdaLR(o, lambda n: min(n / 6, 0.5 ** (n - 6))),
    "one cycle": lambda o: schedulers.OneCycleLR(o, 0.1, total_steps=14, pct_start=0.5),
    "sequential": lambda o: schedulers.SequentialLR(
        o, [schedulers.LinearLR(o, 0.01, total_iters=6), schedulers.CosineAnnealingLR(o, 8)], [6]
    ),
}


def scheduled(schedule):
    """A task that steps its schedule at every step, and the rates that its optimizer has used."""
    task, used = make_task(), []
    optimizer, step = task.optimizers["0"], task.step
    task.state["schedule"] = scheduler = schedule(optimizer)
    optimizer.register_step_post_hook(lambda o, *_: used.append(o.param_groups[0]["lr"]))
    task.step = lambda batch: (step(batch), scheduler.step())[0]
    return task, used


def setting(task, rates, epochs=4, **keywords):
    """Train, and set ``{step: rate}`` once each of those steps is complete."""
    worker = lt.TrainingWorker(task, epochs, **keywords)
    for step, rate in rates.items():
        calling_at(task, step, lambda rate=rate: worker.set_learning_rate(rate))
    with worker:
        worker.start()
        worker.wait()
    return worker


@pytest.mark.parametrize("name", WARM_UPS)
def test_a_warm_up_ends_at_the_rate_that_is_set_and_the_decay_starts_from_it(name):
    (plain, usual), (task, used) = scheduled(WARM_UPS[name]), scheduled(WARM_UPS[name])
    run(plain, 4)
    setting(task, {1: 1e-3})
    assert used[1:7] == pytest.approx([1e-3] * 6)
    assert used[6:] == pytest.approx([1e-3 * rate / usual[6] for rate in usual[6:]])


def test_a_rate_of_zero_holds_and_the_schedule_comes_back_from_it():
    task, used = scheduled(lambda o: schedulers.LambdaLR(o, lambda n: 0.5**n))
    setting(task, {1: 0, 4: 0.2}, 3)
    assert used == pytest.approx([0.01, 0, 0, 0, 0.2, 0.2, 0.1, 0.05, 0.025])


def test_the_limit_is_resumed_with_the_run(tmp_path):
    straight = setting(scheduled(WARM_UPS["lambda"])[0], {1: 1e-3})
    torch.manual_seed(0)
    setting(scheduled(WARM_UPS["lambda"])[0], {1: 1e-3}, 1, run_dir=tmp_path)
    resumed = run(scheduled(WARM_UPS["lambda"])[0], 4, run_dir=tmp_path, resume=True)
    assert_same_run(resumed, straight)
    assert resumed.history.learning_rates == straight.history.learning_rates


def test_the_limit_holds_where_a_loop_steps_its_schedule_after_the_boundary():
    def train(loop):
        worker.set_learning_rate(1e-4)
        for _ in range(5):
            loop.end_step(loss=step(task.data[0]))
            state["schedule"].step()

    task, used = make_task(), []
    step, optimizer = task.step, task.optimizers["0"]
    state = {"schedule": WARM_UPS["one cycle"](optimizer)}
    optimizer.register_step_post_hook(lambda o, *_: used.append(o.param_groups[0]["lr"]))
    with lt.TrainingWorker.from_loop(train, task.model, optimizer, state=state) as worker:
        worker.start()
        worker.wait()
    assert (used[1:], optimizer._optimizer_step_pre_hooks) == ([1e-4] * 4, {})


@pytest.mark.parametrize("name", [*WARM_UPS, "steps"])
@pytest.mark.parametrize("rate", [1e-4, 0.02])
def test_a_scheduler_that_is_not_in_the_state_is_found(name, rate):
    schedule = WARM_UPS.get(name, lambda o: schedulers.StepLR(o, 4, 0.5))
    (listed, expected), (task, used) = scheduled(schedule), scheduled(schedule)
    setting(listed, {2: rate})
    task.state.clear()
    assert (codes(setting(task, {2: rate})), used) == ([], expected)


# How a loop comes to the rate of step n, from the rate that it finds.
OWN_RATES = {
    "constant": lambda n, _: 0.01,
    "linear": lambda n, _: 0.01 * (1 - n / 40),
    "cosine": lambda n, _: 0.01 * (1 + math.cos(math.pi * n / 24)),
    "halving": lambda n, _: 0.01 * 0.5**n,
    "sudden drop": lambda n, _: 0.01 * 0.1 ** (n // 8),
    "drop at an epoch": lambda n, rate: rate if n % 3 else 0.01 * 0.1 ** (n // 6),
    "to zero and back": lambda n, _: 0.01 * (n != 7),
    "slowing decay in place": lambda n, rate: rate * (n + 1) / (n + 2),
    "decay in place": lambda n, rate: rate * 0.9,
    "halving in place": lambda n, rate: rate * 0.5,
    "drop in place": lambda n, rate: rate * 0.1 if n == 7 else rate,
}


def own_loop(own_rate, rates, *, sets_first=True, epochs=4, **keywords):
    """Run a loop that sets its rate at each step, and return the worker and the rates used."""

    def train(loop):
        for _ in range(loop.epoch, epochs):
            for batch in task.data:
                group = optimizer.param_groups[0]
                if sets_first:
                    group["lr"] = own_rate(loop.step, group["lr"])
                loss = task.step(batch)
                used.append(group["lr"])
                if not sets_first:
                    group["lr"] = own_rate(loop.step + 1, group["lr"])
                if loop.step + 1 in rates:
                    worker.set_learning_rate(rates[loop.step + 1])
                loop.end_step(loss=loss)
            loop.end_epoch()

    task, used = make_task(), []
    optimizer = task.optimizers["0"]
    with lt.TrainingWorker.from_loop(train, task.model, optimizer, **keywords) as worker:
        worker.start()
        worker.wait()
    return worker, used


@pytest.mark.parametrize("name", OWN_RATES)
@pytest.mark.parametrize("sets_first", [True, False])
@pytest.mark.parametrize("factor", [1e-3, 0.1, 0.5, 0.8, 2])
def test_the_rates_that_a_loop_sets_are_scaled_once(name, sets_first, factor):
    _, usual = own_loop(OWN_RATES[name], {}, sets_first=sets_first, guard="off")
    rates = {4: factor * usual[4]}
    worker, used = own_loop(OWN_RATES[name], rates, sets_first=sets_first, guard="off")
    assert used == pytest.approx(
        [*usual[:4], *(factor * rate for rate in usual[4:])], abs=0, rel=1e-9
    )
    assert codes(worker) == []
    if sets_first:
        assert set(worker.history.learning_rates["learning_rate"].values) == set(used)


def test_a_loops_warm_up_ends_at_the_rate_that_is_set_and_its_decay_is_not_scaled_twice():
    _, used = own_loop(lambda n, rate: 1e-3 * (n + 1) if n < 6 else rate * 0.9, {2: 1e-4})
    assert used[2:6] == [1e-4] * 4
    assert used[7:] == pytest.approx([1e-4 * 0.9**n for n in range(2, 7)])


def test_a_loops_rate_comes_back_from_zero_and_stays_scaled_after_a_resume(tmp_path):
    rates, linear = {2: 0, 4: 1e-4}, OWN_RATES["linear"]
    _, straight = own_loop(linear, rates)
    assert straight[2:] == pytest.approx([0, 0, *(1e-4 * (40 - n) / 36 for n in range(4, 12))])
    _, first = own_loop(linear, rates, epochs=2, run_dir=tmp_path)
    assert first + own_loop(linear, {}, run_dir=tmp_path, resume=True)[1] == straight


def test_a_rate_that_is_written_in_a_pause_stands():
    task = make_task()
    group = task.optimizers["0"].param_groups[0]
    worker = lt.TrainingWorker(task, 2)
    calling_at(task, 1, lambda: worker.set_learning_rate(1e-4))
    calling_at(task, 3, lambda: worker.submit(lambda: group.update(lr=0.02)))
    with worker:
        worker.start()
        assert worker.wait().learning_rates == (0.02,)


def test_a_rate_that_the_users_code_writes_is_not_limited():
    task = make_task(on_epoch=lambda _: group.update(lr=0.5))
    group = task.optimizers["0"].param_groups[0]
    task.state["schedule"] = schedulers.StepLR(task.optimizers["0"], 1)
    worker = setting(task, {1: 1e-3}, 2)
    assert worker.history.learning_rates["learning_rate"].values[-1] == 0.5
    assert codes(worker) == ["rate-overwritten"]


def test_the_curve_has_a_point_for_each_change_and_a_group_once_it_differs():
    task = make_task(on_epoch=lambda result: groups[1].update(lr=0.002))
    task.optimizers["0"].add_param_group({"params": [torch.ones(1)]})
    groups = task.optimizers["0"].param_groups
    history = setting(task, {1: 0.003}, 2).history
    assert list(history) == ["loss"]
    assert dict(history.learning_rates) == {
        "learning_rate": lt.Series(steps=(1, 2), values=(0.01, 0.003)),
        "learning_rate/1": lt.Series(steps=(4,), values=(0.002,)),
    }
