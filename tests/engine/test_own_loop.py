import copy
import itertools
from contextlib import suppress

import pytest
import torch
from helpers import (
    ROOT,
    assert_same,
    codes,
    lines_of,
    make_task,
    marked_lines,
    run,
    state_of,
    until_state,
)
from shortcuts import run_as_main

import livetrain as lt


def loop_worker(epochs=4, steps=True, at_step=lambda run: None, seed=0, **options):
    torch.manual_seed(seed)
    task = make_task()

    def train(run):
        for _ in range(run.epoch, epochs):
            for batch in task.data:
                loss = task.step(batch)
                at_step(run)
                if steps:
                    run.end_step(loss=loss)
            run.end_epoch(score=0.5)

    return lt.TrainingWorker.from_loop(train, task.model, task.optimizers, **options)


def finish(worker):
    with worker:
        worker.start()
        with suppress(lt.TrainingFailed):
            worker.wait()
    return worker


@pytest.mark.parametrize("guard", ["on", "trace"])
@pytest.mark.parametrize("steps", [True, False])
def test_a_paused_and_previewed_loop_has_the_bits_of_a_task(steps, guard):
    expected = run(make_task(), 4)
    with loop_worker(steps=steps, guard=guard) as worker:
        worker.request_pause()
        worker.start()
        while worker.pause(at="step").state != "finished":
            worker.preview(torch.ones(1, 4)).result()
            worker.resume()
    assert (worker.status.outcome, worker.status.epoch, codes(worker)) == ("completed", 4, [])
    assert_same(state_of(worker.task.model), state_of(expected.task.model))
    assert worker.history.get("loss") == (expected.history["loss"] if steps else None)
    assert worker.history["val/score"].values == (0.5,) * 4
    assert worker.status.step == (12 if steps else 4)


def test_a_stop_unwinds_the_loop_past_except_exception():
    task, unwound = make_task(), []

    def train(run):
        try:
            while True:
                with suppress(Exception):
                    run.end_epoch()
        finally:
            unwound.append(True)

    with lt.TrainingWorker.from_loop(train, task.model, task.optimizers) as worker:
        worker.events.epoch_finished.connect(worker.request_pause)
        worker.start()
        until_state(worker, "paused")
    assert (worker.status.outcome, unwound) == ("stopped", [True])


@pytest.mark.parametrize("guard", ["on", "trace"])
def test_a_fault_rolls_back_without_a_replay(guard):
    def at_step(run):
        if run.step == 7:
            calls.append(run.step)
            worker.task.model[0](torch.ones(1, 4)).tanh().add_(1).sum().backward()  # <- backward

    calls, good = [], run(make_task(), 2)
    worker = loop_worker(at_step=at_step, guard=guard)
    (finding,) = finish(worker).findings
    assert (finding.code, calls, worker.status.epoch) == ("inplace-write", [7], 2)
    assert lines_of(finding).items() >= marked_lines(at_step).items()
    assert ('guard="trace"' in finding.hint) == (guard == "on")
    assert_same(state_of(worker.task.model), state_of(good.task.model))


def test_a_fault_that_the_loop_swallows_still_fails_the_run():
    task = make_task()

    def train(run):
        with suppress(Exception):
            run.end_step(loss=float("nan"))

    worker = finish(lt.TrainingWorker.from_loop(train, task.model, task.optimizers))
    assert (worker.status.outcome, codes(worker)) == ("failed", ["non-finite"])


@pytest.mark.parametrize("steps", [True, False])
def test_a_loop_resumes_exactly(tmp_path, steps):
    straight = finish(loop_worker(5, steps))
    finish(loop_worker(2, steps, run_dir=tmp_path))
    resumed = finish(loop_worker(5, steps, seed=9, run_dir=tmp_path, resume=True))
    assert_same(state_of(resumed.task.model), state_of(straight.task.model))
    assert dict(lt.load_run(tmp_path).history) == dict(straight.history)


def test_what_a_loop_cannot_do_is_refused_with_the_remedy():
    def generator(run):
        yield

    task = make_task()
    with pytest.raises(lt.BadInput, match="in place of yield"):
        lt.TrainingWorker.from_loop(generator, task.model, task.optimizers)
    with pytest.raises(lt.BadInput, match="cannot go on after a fault"):
        loop_worker(on_fault="pause")


def test_a_rewind_takes_back_what_was_learnt_while_the_loop_goes_on():
    def train(run):
        for epoch in range(4):
            for batch in task.data:
                run.end_step(loss=task.step(batch))
            schedule.step()
            seen.append(copy.deepcopy((state_of(task.model), optimizer.state_dict()["state"])))
            if epoch == 2:
                worker.request_pause()
            run.end_epoch()

    task, seen = make_task(), []
    schedule = torch.optim.lr_scheduler.StepLR(optimizer := task.optimizers["0"], 1, 0.5)
    state = {"schedule": schedule}
    with lt.TrainingWorker.from_loop(train, task.model, optimizer, state=state) as worker:
        worker.start()
        until_state(worker, "paused")
        worker.rewind(1)
        assert_same((state_of(task.model), dict(optimizer.state_dict()["state"])), seen[0])
        assert (worker.status.learning_rates, worker.status.rewinds_exactly) == ((0.00125,), False)
        worker.resume()
        status = worker.wait()
    assert (status.outcome, status.epoch, len(seen), worker.findings) == ("completed", 2, 4, ())
    assert worker.history["loss"].steps == tuple(range(1, 7))


def test_a_rewind_at_an_epochs_last_step_leaves_no_empty_epoch():
    def at_step(run):
        if next(count) == 9:
            worker.request_pause(at="step")

    count = itertools.count(1)
    with loop_worker(at_step=at_step) as worker:
        worker.start()
        until_state(worker, "paused")
        worker.rewind(1)
        worker.resume()
        status = worker.wait()
    assert (status.epoch, status.step, worker.history["val/score"].steps) == (2, 6, (3, 6))


def test_a_rewind_in_another_mode_spares_a_weight_into_which_eval_merges_an_adapter():
    class Merging(torch.nn.Linear):
        def train(self, mode=True):
            self.bias.data += self.training - mode
            return super().train(mode)

    def train(run):
        for epoch in range(2):
            model.train()
            worker.request_pause(at="step") if epoch else None
            run.end_step(loss=task.step(task.data[0]))
            model.eval()
            run.end_epoch()

    task = make_task(model := Merging(4, 2))
    frozen = model.bias.requires_grad_(False).clone()
    with lt.TrainingWorker.from_loop(train, model, task.optimizers, guard="off") as worker:
        worker.start()
        until_state(worker, "paused")
        worker.rewind(1)
        assert model.training
        torch.testing.assert_close(model.bias, frozen)


@pytest.mark.slow
def test_federated_averaging_learns_what_no_client_could(capsys):
    run_as_main(ROOT / "examples/federated_averaging.py")
    error, warnings = capsys.readouterr().out.splitlines()
    assert float(error.split()[-1]) < 0.2
    assert warnings == "warnings 0"
