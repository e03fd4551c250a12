"""A resumed run trains with what its program gives, and keeps what the run itself has changed."""

import shutil
from pathlib import Path

import pytest
import torch
from helpers import batches, calling_at, contents, mlp, run
from programs import partly_frozen_task
from torch.nn import functional as F
from torch.optim import lr_scheduler as schedulers

import livetrain as lt

SCHEDULES = {
    "steps": lambda o, n: schedulers.MultiStepLR(o, [1, n - 2], 0.5),
    "cosine": lambda o, n: schedulers.CosineAnnealingLR(o, n),
    "one cycle": lambda o, n: schedulers.OneCycleLR(o, o.defaults["lr"], total_steps=n + 1),
    "sequential": lambda o, n: schedulers.SequentialLR(
        o, [schedulers.LinearLR(o, total_iters=2), schedulers.CosineAnnealingLR(o, n)], [2]
    ),
    "chained": lambda o, n: schedulers.ChainedScheduler(
        [schedulers.ExponentialLR(o, 0.9), schedulers.StepLR(o, n - 2)]
    ),
}


def task_with(schedule=None, length=4, **options):
    """Its ``used`` has the optimizer's options at each step."""
    model = mlp()
    optimizer = torch.optim.AdamW(model.parameters(), **{"lr": 0.01} | options)
    task = lt.Task.supervised(model, optimizer, batches(), F.mse_loss)
    if schedule:
        task.state["schedule"] = SCHEDULES[schedule](optimizer, length)
        task.on_epoch = lambda _: task.state["schedule"].step()
    task.used = used = []
    optimizer.register_step_post_hook(lambda o, *_: used.append(dict(o.param_groups[0])))
    return task


def used(task, key="lr"):
    return [options[key] for options in task.used]


def test_new_options_are_used_and_marked_and_outlast_a_rewind(tmp_path):
    run(task_with(), 2, run_dir=tmp_path, settings={"wd": 0.01, "batch": 6})
    task = task_with(lr=1e-4, weight_decay=0.5, betas=(0.8, 0.9))
    task.model[0].bias.requires_grad = False
    options = {"run_dir": tmp_path, "resume": True, "settings": {"wd": 0.5, "batch": 8}}
    with lt.TrainingWorker(task, 3, **options) as worker:
        worker.rewind(1)
        bias = task.model[0].bias.clone()
        worker.start()
        worker.wait()
    assert {(x["lr"], x["weight_decay"], x["betas"]) for x in task.used} == {
        (1e-4, 0.5, (0.8, 0.9))
    }
    assert torch.equal(task.model[0].bias, bias)
    (mark,) = (mark for mark in lt.load_run(tmp_path).history.marks if mark.kind == "settings")
    assert mark.step == 3
    for text in ("lr from 0.01 to 0.0001", "batch from 6 to 8", "frozen"):
        assert text in mark.text


def test_a_rate_set_by_hand_stays_unless_the_program_changes_the_rate(tmp_path):
    first = calling_at(task_with(), 1, lambda: worker.set_learning_rate(0.002))
    with lt.TrainingWorker(first, 1, run_dir=tmp_path) as worker:
        worker.start()
        worker.wait()
    for epochs, options, rate in [(2, {"eps": 1e-6}, 0.002), (3, {"lr": 0.05}, 0.05)]:
        run(task := task_with(**options), epochs, run_dir=tmp_path, resume=True)
        assert used(task) == [rate] * 3


@pytest.mark.parametrize("name", SCHEDULES)
@pytest.mark.parametrize("change", [{"lr": 0.001}, {"length": 7}])
def test_a_changed_schedule_goes_on_as_if_it_had_always_been_so(tmp_path, name, change):
    run(task_with(name), 3, run_dir=tmp_path)
    run(resumed := task_with(name, **change), 4, run_dir=tmp_path, resume=True)
    run(straight := task_with(name, **change), 4)
    assert used(resumed) == pytest.approx(used(straight)[9:])
    assert used(resumed, "betas") == used(straight, "betas")[9:]


def task_with_unlisted(make):
    task = task_with()
    own = make(optimizer := task.optimizers["0"])
    step_one = lambda result: own and own[min(result.epoch // 3, len(own) - 1)].step()  # noqa: E731
    found = lt.Task(task.model, optimizer, task.data, task.step, on_epoch=step_one)
    found.used = task.used
    return found


@pytest.mark.parametrize(
    ("make", "rates"),
    [(lambda _: [], [0.01, 0.01]), (lambda o: [schedulers.StepLR(o, 1, 0.5)], [0.01, 0.005])],
)
def test_after_a_schedule_has_ended_at_zero_another_starts_from_the_given_rate(
    tmp_path, make, rates
):
    run(task_with_unlisted(lambda o: [schedulers.CosineAnnealingLR(o, 2)]), 2, run_dir=tmp_path)
    worker = run(task := task_with_unlisted(make), 4, run_dir=tmp_path, resume=True)
    assert used(task)[::3] == rates
    assert any("the scheduler from CosineAnnealingLR to" in x.text for x in worker.history.marks)


def test_a_scheduler_that_was_only_lying_around_does_not_reset_the_rate(tmp_path):
    def task(*unused):
        return task_with_unlisted(lambda o: [schedulers.StepLR(o, 1, 0.5), *(x(o) for x in unused)])

    run(task(schedulers.ReduceLROnPlateau), 2, run_dir=tmp_path)
    run(resumed := task(), 3, run_dir=tmp_path, resume=True)
    assert used(resumed) == [0.0025] * 3


def test_a_changed_schedule_is_refused_if_the_order_of_its_schedulers_matters(tmp_path):
    def task(length):
        def make(optimizer):
            warm_up = schedulers.LambdaLR(optimizer, lambda n: (n + 1) / 3)
            return [warm_up, schedulers.CosineAnnealingLR(optimizer, length)]

        return task_with_unlisted(make)

    run(task(6), 5, run_dir=tmp_path)
    with pytest.raises(lt.BadInput, match="depends on the order"):
        run(task(8), 6, run_dir=tmp_path, resume=True)


def test_a_task_that_is_used_again_has_changed_only_in_what_the_user_has_changed(tmp_path):
    run(straight := task_with("cosine", 6), 5)
    run(task := task_with("cosine", 6), 2, run_dir=tmp_path)
    run(task, 3, run_dir=tmp_path, resume=True).rewind(1)  # the folder stays at epoch 3
    task.optimizers["0"].param_groups[0]["weight_decay"] = 0.25
    run(task, 4, run_dir=tmp_path, resume=True)
    run(fresh := task_with("cosine", 6, weight_decay=0.25), 5, run_dir=tmp_path, resume=True)
    assert used(task) + used(fresh) == used(straight)
    assert used(task, "weight_decay")[9:] == [0.25] * 3


def test_other_state_changes_only_with_the_settings(tmp_path):
    class Average(dict):
        state_dict, load_state_dict = dict.copy, dict.update

    for decay, seed in [(0.5, 1), (0.75, 2)]:
        task = task_with()
        task.state["average"] = Average(decay=decay, seed=seed)
        task.model.register_buffer("weight_of_loss", torch.tensor(decay))
        run(task, seed, run_dir=tmp_path, resume=True, settings={"model": {"decay": decay}})
    assert (task.state["average"], task.model.weight_of_loss) == ({"decay": 0.75, "seed": 1}, 0.75)


@pytest.mark.parametrize(
    ("change", "cause"), [({"amsgrad": True}, "amsgrad=False"), ({"length": 1}, "the 4 steps")]
)
def test_a_change_that_cannot_take_effect_is_refused_and_not_recorded(tmp_path, change, cause):
    run(task_with("one cycle"), 4, run_dir=tmp_path)
    before = contents(tmp_path)
    with pytest.raises(lt.BadInput, match=f"{cause}.*start a new run"):
        lt.TrainingWorker(
            task_with("one cycle", **change), run_dir=tmp_path, resume=True, settings=change
        )
    assert contents(tmp_path) == before


def test_a_run_of_an_earlier_release_takes_the_changes_that_its_settings_show(tmp_path):
    folder = shutil.copytree(Path(__file__).parent / "format-2/worker", tmp_path / "run")
    lt.TrainingWorker(
        partly_frozen_task(), run_dir=folder, resume=True, settings={"wd": 0.01}
    ).close()
    task = partly_frozen_task()
    task.optimizers["0"].param_groups[0]["weight_decay"] = 0.5
    run(task, 2, run_dir=folder, resume=True, settings={"wd": 0.5})
    group = task.optimizers["0"].param_groups[0]
    assert (group["weight_decay"], group["lr"]) == (0.5, pytest.approx(0.007))


def test_a_recipes_run_keeps_the_rate_that_it_began_with(tmp_path):
    """A recipe has another rate for fine-tuning, and does not know of it when it is resumed."""
    for epochs, rate in [(1, 0.003), (2, 0.005)]:
        run(
            task := task_with(lr=rate),
            epochs,
            run_dir=tmp_path,
            resume=True,
            settings={"recipe": {}},
        )
    assert used(task) == [0.003] * 3
