import threading

import pytest
import torch
from helpers import (
    PATIENCE,
    assert_same,
    assert_same_run,
    calling_at,
    codes,
    make_task,
    run,
    state_of,
    until,
    until_state,
)
from programs import intricate_task
from torch import nn

import livetrain as lt
from livetrain._engine.checkpoints import store as retention
from livetrain._engine.checkpoints.store import CheckpointStore
from livetrain._runs.storage import Kind, SavedCheckpoint, Score


@pytest.fixture(params=["in memory", "in a folder"])
def run_dir(request, tmp_path):
    return tmp_path if request.param == "in a folder" else None


@pytest.mark.parametrize("at", ["epoch", "step"])
def test_a_rewound_run_ends_like_one_that_never_was(run_dir, at):
    straight = run(intricate_task(), 7)
    task = calling_at(intricate_task(), 17, lambda: worker.request_pause(at=at))
    with lt.TrainingWorker(task, 7, run_dir=run_dir) as worker:
        worker.start()
        until_state(worker, "paused")
        worker._runner.drain()
        worker.rewind(3)
        assert worker.status == lt.Status(state="paused", epoch=3, step=9)
        assert (worker.checkpoints, worker.snapshot().step) == ((1, 2, 3), 9)
        assert worker.history["val/loss"].steps == (3, 6, 9)
        worker.resume()
        worker.wait()
    assert_same_run(worker, straight)
    assert codes(worker) == []
    assert not run_dir or dict(lt.load_run(run_dir).history) == dict(straight.history)


def test_a_kept_epoch_can_be_previewed_and_rewound_to_after_it_is_thinned_out(tmp_path):
    x, seen = torch.ones(2, 4), {}

    def on_epoch(result):
        if result.epoch in (2, 3, 30):
            worker.request_pause()

    with lt.TrainingWorker(make_task(on_epoch=on_epoch), keep=3, run_dir=tmp_path) as worker:
        worker.start()
        for epoch in (2, 3, 30):
            until(
                worker, lambda e=epoch: (worker.status.state, worker.status.epoch) == ("paused", e)
            )
            seen[epoch] = worker.preview(x).result().output
            if epoch == 3:
                past = worker.snapshot(2)
            if epoch < 30:
                worker.resume()
        assert 2 not in worker.checkpoints
        assert_same(worker.preview(x, snapshot=past).result().output, seen[2])
        worker.rewind(past)
        assert_same(worker.preview(x).result().output, seen[2])
    assert lt.load_run(tmp_path).epoch == 2


def test_a_running_worker_trains_on_after_a_rewind(run_dir):
    first_epochs = threading.Semaphore(0)
    task = make_task(on_epoch=lambda result: result.epoch == 1 and first_epochs.release())
    with lt.TrainingWorker(task, run_dir=run_dir) as worker:
        worker.start()
        assert first_epochs.acquire(timeout=PATIENCE)
        worker.rewind(0)
        assert first_epochs.acquire(timeout=PATIENCE)


def test_a_rewind_is_what_a_later_resume_finds(tmp_path):
    with lt.TrainingWorker(
        make_task(on_epoch=lambda r: r.epoch == 5 and worker.request_pause()), run_dir=tmp_path
    ) as worker:
        worker.start()
        until_state(worker, "paused")
        worker._runner.drain()
        worker.rewind(2)
    saved = lt.load_run(tmp_path)
    assert (saved.checkpoints, len(saved.history["loss"])) == ((0, 1, 2), 6)


def test_a_finished_worker_can_go_back_to_its_best_epoch(run_dir):
    weights, scores = [], iter([1, 9, *[2] * 58])
    task = make_task(
        validate=lambda model: weights.append(state_of(model)) or {"iou": next(scores)}
    )
    worker = run(task, 60, run_dir=run_dir, best=("val/iou", "max"))
    worker.rewind(2)
    assert_same(state_of(task.model), weights[1])
    if run_dir:
        assert (lt.load_run(run_dir).epoch, lt.load_run(run_dir).best_epoch) == (60, 2)
        assert_same(lt.load_run(run_dir).snapshot("best").state_dict(), weights[1])


def test_a_rewind_that_cannot_work_changes_nothing():
    worker = run(make_task(), 2)
    with pytest.raises(lt.BadInput, match=r"\[0, 1, 2\]"):
        worker.rewind(7)
    with worker.paused(edit=True):
        worker.task.model[4] = nn.Linear(8, 3)
    with pytest.raises(lt.BadInput, match=r"4\.weight"):
        worker.rewind(1)
    assert (worker.checkpoints, worker.status.epoch) == ((0, 1, 2), 2)


def test_only_like_scores_compete(tmp_path):
    scores = iter([None, 50, None, 40, None, 60, *[None] * 30])
    task = make_task(validate=lambda _: {"loss": next(scores)})
    run(task, 30, run_dir=tmp_path)
    assert lt.load_run(tmp_path).best_epoch == 4
    worker = lt.TrainingWorker(task, 32, run_dir=tmp_path, resume=True, best=("loss", "max"))
    worker.submit(lambda: None, edit=True)
    worker.start()
    worker.wait()
    assert lt.load_run(tmp_path).best_epoch in (31, 32)


def test_an_edit_that_changes_no_weight_keeps_the_score_and_is_undone_by_a_rewind(tmp_path):
    def on_epoch(result):
        if result.epoch == 2:
            worker.submit(lambda: task.model[0].requires_grad_(False), edit=True)

    scores = iter([5, 1, 3])
    task = make_task(validate=lambda _: {"loss": next(scores)}, on_epoch=on_epoch)
    with lt.TrainingWorker(task, 3, run_dir=tmp_path) as worker:
        worker.start()
        worker.wait()
        worker.rewind(1)
    assert (lt.load_run(tmp_path).best_epoch, task.model[0].bias.requires_grad) == (2, True)


@pytest.mark.parametrize(
    ("place", "report"),
    [
        ("validate", lambda loss: {"kl_loss": -loss, "loss": loss}),
        ("validate", lambda loss: {"kl_loss": -loss, "total_loss": loss}),
        ("validate", lambda loss: {"Loss": loss}),
        ("validate", lambda loss: lt.log(**{"Loss/val": loss})),
        ("validate", lambda loss: lt.log(val_loss=loss)),
        ("on_epoch", lambda loss: lt.log(**{"val/loss": loss})),
    ],
)
def test_the_best_epoch_has_the_lowest_validation_loss_however_that_is_logged(place, report):
    losses = iter([3.0, 1.0, 2.0, 4.0])
    assert run(make_task(**{place: lambda _: report(next(losses))}), 4).best_epoch == 2


def test_a_best_that_is_never_logged_is_mentioned(caplog):
    run(make_task(), best=("iou", "max"))
    assert "names 'iou', but the run logged ['loss']" in caplog.text


class Stub:
    kind = Kind.EPOCH_END

    def __init__(self, epoch):
        self.epoch = self.step = epoch


@pytest.mark.slow
def test_a_hundred_thousand_epochs_leave_the_best_the_latest_and_a_thinning_trail():
    kept = CheckpointStore(retention.KEEP, None, lambda: None)
    for epoch in range(100_001):
        kept.add(Stub(epoch), Score("rule", abs(epoch - 777)), nbytes=1)
    epochs = [entry.epoch for entry in kept.entries]
    assert len(epochs) == retention.KEEP
    assert {0, 777, 99_998, 99_999, 100_000} < set(epochs)
    ages = [100_000 - epoch for epoch in epochs]
    for low, high in [(3, 100), (100, 3000), (3000, 90_000)]:
        assert any(low <= age < high for age in ages), ages


def test_with_no_folder_large_models_keep_fewer_checkpoints(monkeypatch):
    monkeypatch.setattr(retention, "MEMORY_BUDGET", 1)
    losses = iter([3, 1, 2, 2])
    worker = run(make_task(validate=lambda _: {"loss": next(losses)}), 4)
    assert worker.checkpoints == (2, 4)


@pytest.mark.parametrize("are_files_gone", [False, True])
def test_an_epoch_can_be_read_while_a_rewind_brings_it_back(tmp_path, monkeypatch, are_files_gone):
    def read_during_rewinds(saved, *arguments):
        monkeypatch.undo()
        part = saved.read(*arguments)
        store = worker._runner.store
        store.entries = tuple(each for each in store.entries if each.epoch != 2)  # thinned out
        worker.rewind(shown)
        if are_files_gone:
            raise FileNotFoundError
        return part

    worker = run(make_task(), 4, run_dir=tmp_path)
    shown = worker.snapshot(2)
    monkeypatch.setattr(SavedCheckpoint, "read", read_during_rewinds)
    assert_same(worker.snapshot(2).state_dict(), shown.state_dict())
