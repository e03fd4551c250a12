import copy
import gc
import logging
import threading
import weakref

import pytest
import torch
from helpers import (
    PATIENCE,
    Gate,
    batches,
    calling_at,
    codes,
    gated,
    make_task,
    mlp,
    run,
    script,
    until_state,
)
from torch import nn
from torch.optim import lr_scheduler

import livetrain as lt
from livetrain._engine.loops import loop


def test_history_and_epoch_results_hold_what_step_and_validate_return():
    values, results, modes = iter(range(1, 7)), [], []
    model = mlp()
    model[3].eval()

    def validate(model):
        modes.extend(m.training for m in model.modules())
        return {"iou": torch.tensor(0.5)}

    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    step = lambda _: {"a": next(values)}  # noqa: E731
    worker = run(
        lt.Task(model, optimizer, [0] * 3, step, validate=validate, on_epoch=results.append)
    )
    assert worker.history["a"] == lt.Series(steps=(1, 2, 3, 4, 5, 6), values=(1, 2, 3, 4, 5, 6))
    assert worker.history["val/iou"] == lt.Series(steps=(3, 6), values=(0.5, 0.5))
    assert results[1] == lt.EpochResult(epoch=2, step=6, metrics={"a": 5, "val/iou": 0.5})
    assert not any(modes)
    assert [m.training for m in model] == [True, True, True, False, True]
    assert worker.status == lt.Status(state="finished", epoch=2, step=6, outcome="completed")


def test_a_supervised_task_learns():
    model = mlp()
    optimizer = torch.optim.Adam(model.parameters(), 0.03)
    loss = run(lt.Task.supervised(model, optimizer, batches(), nn.MSELoss()), 40).history["loss"]
    assert sum(loss.values[-9:]) < sum(loss.values[:9]) / 2


def test_events_come_in_order_despite_slow_raising_and_blocking_listeners(caplog):
    seen, gate = [], Gate()
    with lt.TrainingWorker(make_task(), 3) as worker:
        events = worker.events
        events.status_changed.connect(lambda status: seen.append(status.state))
        events.epoch_finished.connect(lambda: 1 / 0)
        events.epoch_finished.connect(gate)
        events.epoch_finished.connect(lambda result: seen.append(result.epoch))
        events.epoch_finished.connect(lambda _: worker.wait())
        worker.start()
        gate.wait()
        worker._barrier.wait(PATIENCE)  # training ends while the first listener is still stuck
        with pytest.raises(lt.WaitTimeout, match="listener"):
            worker.wait(0)
        gate.open()
        worker.wait()
    assert seen == ["running", 1, 2, 3, "finished"]
    assert caplog.text.count("ZeroDivisionError") == 3


def test_a_disconnected_listener_hears_nothing():
    heard = []
    with lt.TrainingWorker(make_task(), 1) as worker:
        worker.events.epoch_finished.connect(heard.append)
        worker.events.epoch_finished.disconnect(heard.append)
        worker.start()
        worker.wait()
    assert heard == []


def test_stop_ends_the_run_after_the_current_step():
    with gated(at=2) as (worker, gate):
        worker.stop()
        gate.open()
        assert worker.wait() == lt.Status(state="finished", epoch=0, step=2, outcome="stopped")
        assert worker.snapshot().step == 2


def test_stopping_before_the_start_fails_the_queued_jobs():
    worker = lt.TrainingWorker(make_task())
    job = worker.submit(print)
    worker.stop()
    assert isinstance(job.exception(0), lt.WrongState)


def test_an_exception_in_the_step_is_named_and_logged(caplog):
    def fail():
        raise KeyError("no such column")

    worker = run(make_task(before_step=fail))
    (finding,) = worker.failure.findings
    assert isinstance(worker.failure.__cause__, KeyError)
    assert worker.status.outcome == "failed"
    assert f"{__file__}:{fail.__code__.co_firstlineno + 1}" in str(finding)
    assert "no such column" in str(worker.failure)
    assert caplog.record_tuples == [("livetrain", logging.ERROR, str(finding))]


def test_leaving_the_block_raises_a_failure_that_was_not_seen():
    worker = lt.TrainingWorker(make_task(before_step=lambda: 1 / 0))
    finished = threading.Event()
    worker.events.status_changed.connect(lambda status: status.outcome and finished.set())
    worker.start()
    assert finished.wait(PATIENCE)
    with pytest.raises(lt.TrainingFailed, match="ZeroDivisionError"), worker:
        pass


def test_after_a_validation_a_module_is_told_that_it_trains_again():
    class Switched(torch.nn.Identity):
        is_on = True

        def train(self, mode=True):
            self.is_on = mode
            return super().train(mode)

    seen, model = [], mlp().append(switch := Switched())
    run(make_task(model, lambda: seen.append(switch.is_on), validate=lambda _: None), 2)
    assert seen == [True] * 6


def test_a_model_has_one_worker_at_a_time():
    with gated() as (first, gate):
        second = lt.TrainingWorker(make_task(nn.Sequential(first.task.model)), 1)
        with pytest.raises(lt.ModelInUse, match="deepcopy"):
            second.start()
        assert run(make_task(copy.deepcopy(first.task.model))).status.outcome == "completed"
        first.stop()
        gate.open()
        first.wait()
        second.start()
        assert second.wait().outcome == "completed"


class Once:
    def __init__(self):
        self.items = iter(batches())

    def __iter__(self):
        return self.items


def test_data_that_runs_dry_is_named():
    worker = run(make_task(data=Once()))
    assert "empty in epoch 2" in str(worker.failure)


@pytest.mark.parametrize(
    ("change", "remedy"),
    [
        ({"model": [nn.Linear(1, 1)]}, "ModuleDict"),
        ({"optimizer": torch.optim.SGD}, "torch optimizer"),
        ({"optimizer": torch.optim.SGD(nn.Linear(1, 1).parameters())}, "shares no parameter"),
        ({"data": []}, "empty"),
        ({"data": iter([1])}, "one-shot"),
        ({"data": 3}, "iterable"),
        ({"step": None}, "step must be a function"),
        ({"replica": nn.Linear(1, 1)}, "builds a model"),
        ({"state": {"n": 3}}, "state_dict"),
    ],
)
def test_a_wrong_task_is_refused_with_the_remedy(change, remedy):
    model = mlp()
    good = {"model": model, "optimizer": torch.optim.SGD(model.parameters()), "data": [1]}
    with pytest.raises(lt.BadInput, match=remedy):
        lt.Task(**good | {"step": print} | change)


@pytest.mark.parametrize(
    "wrong", [{"epochs": -1}, {"epochs": 2.5}, {"guard": True}, {"on_fault": "ignore"}]
)
def test_a_wrong_worker_argument_is_refused(wrong):
    with pytest.raises(lt.BadInput, match=next(iter(wrong))):
        lt.TrainingWorker(make_task(), **wrong)


def test_a_step_that_returns_no_number_is_told_so():
    task = make_task()
    task.step = lambda batch: batch[0]
    assert "Tensor of shape [6, 4]" in str(run(task).failure)


def test_a_learning_rate_applies_between_steps():
    rates = []
    with gated(at=2, epochs=1) as (worker, gate):
        optimizer = worker.task.optimizers["0"]
        optimizer.register_step_pre_hook(lambda o, *_: rates.append(o.param_groups[0]["lr"]))
        worker.set_learning_rate(0.5)
        gate.open()
        worker.wait()
    assert rates == [0.01, 0.5]


@pytest.mark.parametrize(
    "schedule",
    [
        lambda o: lr_scheduler.LambdaLR(o, lambda epoch: 0.9**epoch),
        lambda o: lr_scheduler.OneCycleLR(o, 0.1, total_steps=20),
        lambda o: lr_scheduler.StepLR(o, 1, 0.5),
        lambda o: lr_scheduler.CosineAnnealingLR(o, 20),
    ],
)
def test_a_scheduler_goes_on_from_a_rate_set_by_hand(schedule):
    def final_rate(factor):
        task = make_task(on_epoch=lambda _: task.state["schedule"].step())
        group = task.optimizers["0"].param_groups[0]
        task.state["schedule"] = schedule(task.optimizers["0"])
        with lt.TrainingWorker(task, 3) as worker:
            worker.request_pause()
            worker.start()
            worker.set_learning_rate(group["lr"] * factor)
            worker.resume()
            worker.wait()
        return group["lr"]

    assert final_rate(0.1) == pytest.approx(final_rate(1) / 10)


def test_where_rates_differ_the_group_must_be_named():
    model = mlp()
    first = torch.optim.SGD([{"params": model[0].parameters()}, {"params": [model[1].bias]}], 0.1)
    last = torch.optim.SGD(model[4].parameters(), 0.2)
    worker = lt.TrainingWorker(lt.Task(model, {"first": first, "last": last}, [0], print))
    for wrong, remedy in [
        ({"rate": 0.3}, "optimizer='last', group=0 at 0.2"),
        ({"rate": 0.3, "optimizer": "middle"}, "'first', 'last'"),
        ({"rate": 0.3, "optimizer": last, "group": 1}, "use 0 to 0"),
        ({"rate": float("nan")}, "finite"),
    ]:
        with pytest.raises(lt.BadInput, match=remedy):
            worker.set_learning_rate(**wrong)
    worker.set_learning_rate(0.3, optimizer="first", group=1)
    assert [group["lr"] for group in first.param_groups + last.param_groups] == [0.1, 0.3, 0.2]
    assert codes(worker) == []


@pytest.mark.slow
def test_the_worker_loads_no_qt_and_the_package_no_torch():
    script("""
        import livetrain, sys
        assert "torch" not in sys.modules
        from helpers import make_task, run
        import livetrain.segmentation
        assert run(make_task()).status.outcome == "completed"
        assert not {"qtpy", "PyQt5", "PyQt6", "napari", "pyqtgraph"} & set(sys.modules)
    """)


def test_leaving_the_block_lets_on_epoch_finish_its_preview():
    def on_epoch(_):
        reached.set()
        until_state(worker, "stopping")
        worker.preview(torch.ones(1, 4)).result()

    reached = threading.Event()
    with lt.TrainingWorker(make_task(on_epoch=on_epoch)) as worker:
        worker.start()
        assert reached.wait(PATIENCE)
    assert (worker.status.outcome, worker.status.epoch) == ("stopped", 1)


def test_a_dropped_worker_frees_its_model_without_the_garbage_collector():
    gc.disable()
    try:
        model = weakref.ref(run(make_task()).task.model)
        assert model() is None
    finally:
        gc.enable()


@pytest.mark.slow
@pytest.mark.parametrize(
    "last_line",
    [
        "",
        "worker.pause()",
        "worker.events.status_changed.connect(lambda: worker.preview(torch.ones(1, 4)).result())",
    ],
)
def test_a_script_that_exits_in_mid_training_exits_cleanly(last_line):
    result = script(f"""
        import threading, torch, livetrain as lt
        from helpers import make_task
        big, stepped = torch.ones(700, 700), threading.Event()
        data = torch.utils.data.DataLoader(make_task().data * 9, batch_size=None, num_workers=1)
        task = make_task(before_step=lambda: (stepped.set(), big @ big), data=data)
        worker = lt.TrainingWorker(task)
        worker.events.status_changed.connect(lambda status: None)
        worker.start()
        stepped.wait()
        for _ in range(100):
            worker.preview(big, predict=lambda replica, x: x @ x @ x)
        {last_line}
    """)
    assert result.stderr == ""


def test_every_status_has_the_total_and_the_learning_rates():
    task, seen = make_task(), []
    task.optimizers["0"].add_param_group({"params": [torch.ones(1, requires_grad=True)], "lr": 0.5})
    with lt.TrainingWorker(task, 2) as worker:
        worker.events.status_changed.connect(seen.append)
        worker.set_learning_rate(0.25, group=0)
        seen += worker.status, worker.pause()
        worker.resume()
        worker.start()
        seen.append(worker.wait())
    assert {(s.epochs, s.steps_per_epoch, s.learning_rates) for s in seen} == {(2, 3, (0.25, 0.5))}
    assert seen[-1] == lt.Status(state="finished", epoch=2, step=6, outcome="completed")


def large_model():
    return nn.Sequential(nn.Linear(4, 1100), nn.Linear(1100, 1100), nn.Linear(1100, 2))


@pytest.mark.parametrize("model", [mlp, large_model])
def test_submit_takes_a_snapshot_only_if_weights_change_or_it_is_asked_for(model):
    with gated(at=2, task={"model": model()}, snapshot_every=None) as (worker, gate):
        weight, seen = worker.task.model[-2 if model is large_model else 0].weight, []

        def look():
            seen.append((worker._state.snapshots.latest.step, codes(worker)))

        for job in (lambda: None, look, lambda: weight.data.add_(1), look):
            worker.submit(job)
        gate.open()
        worker.pause()
    assert seen == [(0, []), (2, ["weights-changed"])]
    with gated(at=2, task={"model": model()}) as (worker, gate):
        asked = worker.submit(worker.snapshot)
        gate.open()
        assert asked.result(PATIENCE).step == 2


def test_an_epochs_seconds_leave_out_its_pauses(monkeypatch):
    now, results = [0], []

    def spend(seconds):
        now[0] += seconds

    monkeypatch.setattr(loop, "monotonic", lambda: now[0])
    task = make_task(before_step=lambda: spend(1), on_epoch=results.append)
    with lt.TrainingWorker(
        calling_at(task, 2, lambda: worker.request_pause(at="step")), 2
    ) as worker:
        worker.start()
        until_state(worker, "paused")
        spend(1000)
        worker.resume()
        worker.wait()
    assert [result.seconds for result in results] == [3, 3]


@pytest.mark.parametrize("is_told", [False, True])
def test_a_jump_of_the_loss_is_no_finding_after_the_data_has_changed(is_told):
    def change(result):
        if result.epoch == 5:
            data[:] = [(x, y + 30) for x, y in data]
            is_told and worker.data_changed()

    data = list(batches())
    with lt.TrainingWorker(make_task(data=data, on_epoch=change), 7) as worker:
        worker.start()
        worker.wait()
    assert [each.code for each in worker.findings] == ["loss-spike"] * (not is_told)
