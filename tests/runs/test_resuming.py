import json
import threading
from functools import partial
from pathlib import Path

import numpy as np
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
    contents,
    gated,
    make_task,
    mlp,
    run,
    state_of,
    until_state,
)
from programs import intricate_task
from safetensors.torch import load_file
from torch import nn
from torch.optim.swa_utils import SWALR
from torch.utils.data import BatchSampler, DataLoader, DistributedSampler, RandomSampler

import livetrain as lt
from livetrain._engine.checkpoints import writer
from livetrain._runs.storage import codec


def resume(folder, epochs=6):
    """Resume with another seed, so that nothing is right by luck."""
    return run(intricate_task(seed=99), epochs, run_dir=folder, resume=True)


@pytest.mark.parametrize("first", [1, 2, 3])
def test_a_resumed_run_ends_like_an_uninterrupted_one(tmp_path, first):
    run(intricate_task(), first, run_dir=tmp_path / "new", resume=True)
    assert_same_run(resume(tmp_path / "new"), run(intricate_task(), 6))


@pytest.mark.parametrize("step", [7, 9])
def test_a_run_stopped_in_mid_epoch_keeps_its_weights_and_resumes_exactly(tmp_path, step):
    task = calling_at(intricate_task(), step, lambda: worker.stop())
    with lt.TrainingWorker(task, 6, run_dir=tmp_path) as worker:
        worker.start()
        worker.wait()
    saved = lt.load_run(tmp_path)
    assert (saved.epoch, saved.step, dict(saved.history)) == (2, step, dict(worker.history))
    assert_same(saved.snapshot().state_dict(), state_of(task.model))
    resumed = resume(tmp_path)
    assert_same_run(resumed, run(intricate_task(), 6))
    assert dict(lt.load_run(tmp_path).history) == dict(resumed.history)


class Centred(nn.Linear):
    """Its running mean is a buffer that only the first forward makes a row of floats."""

    def __init__(self, first):
        torch.manual_seed(0)
        super().__init__(4, 2)
        self.register_buffer("mean", first, persistent=first is not None)

    def forward(self, x):
        self.mean = x.mean(0) if self.mean is None else 0.9 * self.mean + 0.1 * x.mean(0)
        return super().forward(x - self.mean)


@pytest.mark.parametrize("first", [None, torch.tensor([0] * 4)], ids=["none", "integers"])
def test_a_buffer_that_the_first_forward_replaces_resumes_exactly(tmp_path, first):
    def task():
        return make_task(Centred(None if first is None else first.clone()))

    run(task(), 1, run_dir=tmp_path)
    assert_same_run(run(task(), 3, run_dir=tmp_path, resume=True), run(task(), 3))


def test_an_edit_and_a_learning_rate_set_in_a_pause_are_saved(tmp_path):
    with lt.TrainingWorker(make_task(), run_dir=tmp_path) as worker:
        worker.start()
        worker.pause()
        with worker.paused(edit=True):
            nn.init.constant_(worker.task.model[0].bias, 7)
        worker.set_learning_rate(0.25)
    with lt.TrainingWorker(make_task(), run_dir=tmp_path, resume=True) as again:
        assert again.task.model[0].bias[0] == 7
        assert again.task.optimizers["0"].param_groups[0]["lr"] == 0.25


def test_a_folder_tells_all_about_its_run(tmp_path):
    task = calling_at(make_task(), 8, lambda: 1 / 0)
    worker = run(task, 5, run_dir=tmp_path, settings={"note": "é"})
    saved = lt.load_run(tmp_path)
    assert (saved.settings["note"], saved.settings["epochs"]) == ("é", 5)
    assert saved.versions["torch"].split("+")[0] == torch.__version__.split("+")[0]
    assert (saved.findings, saved.checkpoints) == (worker.findings, (0, 1, 2))
    (weights,) = tmp_path.glob("checkpoints/epoch-000002-*/weights.safetensors")
    mlp().load_state_dict(load_file(weights))
    assert weights.stat().st_mode == (tmp_path / "run.json").stat().st_mode
    again = run(make_task(), 5, run_dir=tmp_path, resume=True)
    assert (again.findings, again.status.outcome) == (worker.findings, "completed")
    assert lt.load_run(tmp_path).settings["note"] == "é"


def test_a_run_can_be_read_while_it_is_written_and_stays_small(tmp_path, monkeypatch):
    monkeypatch.setattr(writer, "TICK_SECONDS", None)  # as while checkpoints come often enough
    with lt.TrainingWorker(make_task(), run_dir=tmp_path, keep=3) as worker:
        worker.start()
        epochs = set()
        while len(epochs) < 25:
            saved = lt.load_run(tmp_path)
            if saved.epoch:
                assert len(saved.history["loss"]) == saved.step == saved.snapshot().step
                assert "run-damaged" not in codes(saved)
                epochs.add(saved.epoch)
    assert len(list((tmp_path / "checkpoints").iterdir())) <= 4
    assert sum(entry.checkpoint is not None for entry in worker._runner.store.entries) == 1


def test_training_does_not_wait_for_the_disk(tmp_path, monkeypatch):
    gate, save, threads = Gate(), codec.write, set()

    def slow_save(*args):
        threads.add(threading.current_thread().name)
        gate()
        save(*args)

    monkeypatch.setattr(codec, "write", slow_save)
    task = make_task(on_epoch=lambda result: result.epoch == 40 and worker.request_pause())
    with lt.TrainingWorker(task, run_dir=tmp_path) as worker:
        worker.start()
        until_state(worker, "paused")
        gate.open()
        worker._runner.drain()
        assert (lt.load_run(tmp_path).epoch, threads) == (40, {"livetrain-writer"})


def test_a_folder_that_holds_a_run_needs_resume_and_has_one_writer(tmp_path):
    with gated(at=5, run_dir=tmp_path), pytest.raises(lt.RunInUse):
        lt.TrainingWorker(make_task(), run_dir=tmp_path, resume=True)
    with pytest.raises(lt.RunExists, match="resume=True"):
        lt.TrainingWorker(make_task(), run_dir=tmp_path)
    assert run(make_task(), 3, run_dir=tmp_path, resume=True).status.epoch == 3


def test_with_a_deferred_lock_nothing_is_written_before_the_first_change(tmp_path):
    run(intricate_task(), 2, run_dir=tmp_path)
    before = contents(tmp_path)
    with lt.TrainingWorker(
        intricate_task(seed=9), 6, run_dir=tmp_path, resume=True, defer_lock=True
    ) as worker:
        worker.request_pause()
        worker.start()
        assert worker.pause().epoch == 2
        worker._runner.drain()
        assert (contents(tmp_path), lt.load_run(tmp_path).alive) == (before, False)
        worker.resume()
        worker.wait()
    assert_same_run(worker, run(intricate_task(), 6))
    assert dict(lt.load_run(tmp_path).history) == dict(worker.history)


def test_a_deferred_lock_never_writes_over_what_another_worker_has_trained(tmp_path):
    run(make_task(), 2, run_dir=tmp_path)
    late = lt.TrainingWorker(make_task(), 6, run_dir=tmp_path, resume=True, defer_lock=True)
    run(make_task(), 4, run_dir=tmp_path, resume=True)
    before = contents(tmp_path)
    with pytest.raises(lt.RunInUse, match="since it was opened"):
        late.rewind(1)
    late.start()
    with pytest.raises(lt.TrainingFailed, match="since it was opened"):
        late.wait()
    assert (contents(tmp_path), lt.load_run(tmp_path).alive) == (before, False)


@pytest.mark.parametrize(
    ("other", "difference"),
    [
        (lambda: make_task(nn.Linear(4, 2)), "0.bias"),
        (lambda: make_task(nn.Sequential(*mlp()[:4], nn.Linear(8, 3))), r"shape \[2, 8\], now"),
        (lambda: make_task(state={"extra": torch.Generator()}), r"state\['extra'\]"),
        (lambda: lt.Task(m := mlp(), torch.optim.SGD(m.parameters()), [1], print), "SGD"),
    ],
)
def test_another_task_is_refused_and_harms_nothing(tmp_path, other, difference):
    run(make_task(), run_dir=tmp_path)
    before = contents(tmp_path)
    with pytest.raises(lt.BadInput, match=difference):
        lt.TrainingWorker(other(), run_dir=tmp_path, resume=True)
    assert contents(tmp_path) == before
    run(make_task(), run_dir=tmp_path, resume=True)


def test_a_newer_format_is_refused_untouched(tmp_path):
    (tmp_path / "run.json").write_text(json.dumps({"format": 4}))
    for attempt in (lt.load_run, lambda p: lt.TrainingWorker(make_task(), run_dir=p, resume=True)):
        with pytest.raises(lt.BadInput, match=r"format 4.*Upgrade"):
            attempt(tmp_path)
    assert list(contents(tmp_path)) == [tmp_path / "run.json"]


@pytest.mark.parametrize("name", ["run.json", "history.jsonl"])
def test_someone_elses_files_are_not_overwritten(tmp_path, name):
    (tmp_path / name).write_text("mine")
    with pytest.raises(lt.BadInput, match="another folder"):
        lt.TrainingWorker(make_task(), run_dir=tmp_path)
    assert (tmp_path / name).read_text() == "mine"


def test_state_that_would_need_pickle_is_refused_at_once(tmp_path):
    odd = type("Odd", (), {"state_dict": lambda _: {"x": object()}, "load_state_dict": print})()
    with pytest.raises(lt.BadInput, match=r"state\.odd\.x is a object"):
        lt.TrainingWorker(make_task(state={"odd": odd}), run_dir=tmp_path)


def cut_short(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])


def flip_a_bit(path):
    content = bytearray(path.read_bytes())
    content[-3] ^= 1
    path.write_bytes(content)


@pytest.mark.parametrize("damage", [cut_short, flip_a_bit, Path.unlink])
@pytest.mark.parametrize("name", ["weights.safetensors", "state.safetensors", "checkpoint.json"])
@pytest.mark.slow
def test_a_damaged_newest_checkpoint_falls_back_and_says_so(tmp_path, damage, name):
    run(intricate_task(), 4, run_dir=tmp_path)
    damage(next(tmp_path.glob(f"checkpoints/epoch-000004-*/{name}")))
    assert (lt.load_run(tmp_path).epoch, codes(lt.load_run(tmp_path))) == (3, ["run-damaged"])
    resumed = resume(tmp_path)
    assert "falls back to epoch 3" in resumed.findings[0].message
    assert_same_run(resumed, run(intricate_task(), 6))


def test_a_dangling_checkpoint_and_a_damaged_best_fall_back(tmp_path, caplog):
    scores = iter([1, 2, 3])
    run(make_task(validate=lambda _: {"loss": next(scores)}), 3, run_dir=tmp_path)
    (tmp_path / "checkpoints/epoch-4-step-12-9").mkdir()
    cut_short(next(tmp_path.glob("checkpoints/epoch-000001-*/weights.safetensors")))
    saved = lt.load_run(tmp_path)
    assert (codes(saved), saved.best_epoch, saved.snapshot("best").epoch) == (["run-damaged"], 1, 3)
    assert "in place of the best" in caplog.text


def test_a_batch_samplers_generator_is_saved(tmp_path):
    def task():
        torch.manual_seed(0)
        sampler = RandomSampler(range(3), generator=torch.Generator().manual_seed(1))
        loader = DataLoader(
            batches(), batch_sampler=BatchSampler(sampler, 1, False), collate_fn=max
        )
        return make_task(data=loader)

    run(task(), 2, run_dir=tmp_path)
    assert_same_run(run(task(), 6, run_dir=tmp_path, resume=True), run(task(), 6))


def with_unlisted_scheduler():
    torch.manual_seed(0)
    task = make_task()
    (optimizer,) = task.optimizers.values()
    scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 6)
    return lt.Task(task.model, optimizer, task.data, task.step, on_epoch=lambda _: scheduler.step())


def test_a_scheduler_that_was_left_out_of_the_state_resumes_too(tmp_path):
    run(with_unlisted_scheduler(), 4, run_dir=tmp_path)
    resumed = run(with_unlisted_scheduler(), 6, run_dir=tmp_path, resume=True)
    assert_same_run(resumed, run(with_unlisted_scheduler(), 6))
    assert resumed.status.learning_rates == (0,)


def test_so_do_several_that_the_task_reaches_only_through_other_objects(tmp_path):
    def task():
        optimizer = (plain := with_unlisted_scheduler()).optimizers["0"]
        kinds = torch.optim.lr_scheduler
        parts = [kinds.ConstantLR(optimizer, 0.5, 1), kinds.ExponentialLR(optimizer, 0.5)]
        steps = [kinds.StepLR(optimizer, size, 0.3) for size in (3, 5)]
        every = [*steps, kinds.SequentialLR(optimizer, parts, [2])]
        on_epoch = lambda _: [each.step() for each in every]  # noqa: E731
        return lt.Task(plain.model, optimizer, plain.data, plain.step, on_epoch=on_epoch)

    run(task(), 4, run_dir=tmp_path)
    assert_same_run(run(task(), 7, run_dir=tmp_path, resume=True), run(task(), 7))


def test_so_does_one_that_waits_for_a_plateau(tmp_path):
    def task():
        torch.manual_seed(0)
        optimizer = (plain := make_task()).optimizers["0"]
        held = [torch.optim.lr_scheduler.ReduceLROnPlateau(optimizer, patience=2)]
        on_epoch = lambda _: held[0].step(1.0)  # noqa: E731
        return lt.Task(plain.model, optimizer, plain.data, plain.step, on_epoch=on_epoch)

    run(task(), 3, run_dir=tmp_path)
    assert_same_run(run(task(), 6, run_dir=tmp_path, resume=True), run(task(), 6))


def test_a_scheduler_that_is_stepped_in_the_step_and_leaves_no_sign_is_found():
    optimizer = (plain := make_task()).optimizers["0"]
    plateau = torch.optim.lr_scheduler.ReduceLROnPlateau(optimizer)
    task = lt.Task(plain.model, optimizer, plain.data, lambda x: plateau.step(plain.step(x)))
    assert list(task.state.values()) == [plateau]


class Halving(torch.optim.lr_scheduler.LambdaLR):
    def __init__(self, optimizer):
        super().__init__(optimizer, lambda n: 0.5**n)


@pytest.mark.parametrize("kind", [Halving, partial(SWALR, swa_lr=0.001, anneal_epochs=5)])
def test_any_scheduler_beside_a_listed_one_resumes_if_only_validate_steps_it(tmp_path, kind):
    def task():
        torch.manual_seed(0)
        optimizer = (plain := make_task()).optimizers["0"]
        held, listed = [kind(optimizer)], torch.optim.lr_scheduler.StepLR(optimizer, 2)
        keywords = {"validate": lambda _: held[0].step(), "state": {"listed": listed}}
        return lt.Task(plain.model, optimizer, plain.data, plain.step, **keywords)

    run(task(), 3, run_dir=tmp_path)
    assert_same_run(run(task(), 6, run_dir=tmp_path, resume=True), run(task(), 6))


def test_the_scheduler_of_an_own_loop_resumes_too(tmp_path):
    def rate_after(epochs, **options):
        optimizer = (task := make_task()).optimizers["0"]
        scheduler = torch.optim.lr_scheduler.StepLR(optimizer, 3, 0.5)

        def train(loop):
            for _ in range(loop.epoch, epochs):
                task.step(batches()[0])
                scheduler.step()
                loop.end_epoch()

        with lt.TrainingWorker.from_loop(train, task.model, optimizer, **options) as worker:
            worker.start()
            return worker.wait().learning_rates

    rate_after(2, run_dir=tmp_path)
    assert rate_after(4, run_dir=tmp_path, resume=True) == rate_after(4) != rate_after(2)


def test_a_group_that_the_program_holds_still_sets_the_rate_after_a_resume(tmp_path):
    def task():
        torch.manual_seed(0)
        (group,) = (plain := make_task()).optimizers["0"].param_groups
        plain.on_epoch = lambda result: group.update(lr=0.01 / result.epoch)
        return plain

    run(task(), 2, run_dir=tmp_path)
    assert_same_run(run(task(), 5, run_dir=tmp_path, resume=True), run(task(), 5))


def test_a_sampler_that_shuffles_by_the_epoch_resumes_exactly(tmp_path):
    def task():
        torch.manual_seed(0)
        sampler = DistributedSampler(range(3), 1, 0)
        loader = DataLoader(batches(), None, sampler=sampler)
        return make_task(data=loader, on_epoch=lambda result: sampler.set_epoch(result.epoch))

    run(task(), 2, run_dir=tmp_path)
    assert_same_run(run(task(), 6, run_dir=tmp_path, resume=True), run(task(), 6))


@pytest.mark.parametrize("size", [2, 8])
def test_with_another_batch_size_an_epoch_goes_on_at_the_same_sample(tmp_path, size):
    def train(size, steps=None):
        def step(batch):
            seen.extend(batch.tolist())
            if len(seen) == steps:
                worker.stop()

        task = lt.Task(
            model := mlp(), torch.optim.SGD(model.parameters()), DataLoader(range(24), size), step
        )
        with lt.TrainingWorker(task, 1, guard="off", run_dir=tmp_path, resume=True) as worker:
            worker.start()
            worker.wait()

    seen = []
    train(4, steps=8)
    train(size)
    assert seen == list(range(24))


def test_a_run_that_has_no_state_for_such_a_scheduler_still_resumes(tmp_path):
    (task := with_unlisted_scheduler()).state.clear()
    run(task, 4, run_dir=tmp_path)
    assert run(with_unlisted_scheduler(), 6, run_dir=tmp_path, resume=True).status.epoch == 6


def test_such_a_scheduler_is_left_alone_if_it_cannot_be_stored(tmp_path):
    class Decay:
        def __call__(self, epoch):
            return 0.5**epoch

    task, decay = make_task(), Decay()
    decay.optimizer = optimizer = task.optimizers["0"]
    scheduler = torch.optim.lr_scheduler.LambdaLR(optimizer, decay)
    task = lt.Task(task.model, optimizer, task.data, task.step, on_epoch=lambda _: scheduler.step())
    assert run(task, 2, run_dir=tmp_path).status.outcome == "completed"


@pytest.mark.parametrize("listed", ["parameters", "named_parameters"])
def test_a_group_that_was_added_in_mid_run_comes_back_at_each_resume(tmp_path, listed):
    def task(rate=0.01):
        torch.manual_seed(0)
        model = nn.Sequential(nn.Linear(4, 4).requires_grad_(False), nn.Linear(4, 4))
        optimizer, x = torch.optim.Adam(getattr(model[1], listed)(), rate), torch.randn(3, 8, 4)
        scheduler = torch.optim.lr_scheduler.StepLR(optimizer, 1, 0.5)

        def unfreeze(result):
            scheduler.step()
            if result.epoch == 2:
                weights = getattr(model[0].requires_grad_(), listed)()
                optimizer.add_param_group({"params": weights, "lr": 0.002})

        data = list(zip(x, -x, strict=True))
        return lt.Task.supervised(model, optimizer, data, nn.MSELoss(), on_epoch=unfreeze)

    for epochs in 3, 4, 6:
        resumed = run(task(), epochs, run_dir=tmp_path, resume=True)
    assert_same_run(resumed, run(task(), 6))
    faster = run(task(0.02), 7, run_dir=tmp_path, resume=True)
    assert faster.status.learning_rates == pytest.approx((0.02 / 2**7, 0.002 / 2**5))


def test_settings_may_not_take_the_workers_own_names(tmp_path):
    with pytest.raises(lt.BadInput, match="keep"):
        lt.TrainingWorker(make_task(), run_dir=tmp_path, settings={"keep": "mine"})


def test_with_every_checkpoint_damaged_nothing_starts_afresh(tmp_path):
    run(make_task(), run_dir=tmp_path)
    for path in tmp_path.glob("checkpoints/*/weights.safetensors"):
        cut_short(path)
    with pytest.raises(lt.BadInput, match="Every checkpoint"):
        lt.TrainingWorker(make_task(), run_dir=tmp_path, resume=True)


@pytest.mark.parametrize("name", ["history.jsonl", "findings.json"])
def test_a_damaged_journal_is_reported_and_costs_no_training(tmp_path, name):
    run(intricate_task(), 4, run_dir=tmp_path)
    (tmp_path / name).write_text('{"from": 0, "cur')
    resumed = resume(tmp_path)
    assert codes(resumed) == ["run-damaged"]
    assert_same(state_of(resumed.task.model), state_of(run(intricate_task(), 6).task.model))


def test_a_vanished_folder_is_reported_and_caught_up_when_it_is_back(tmp_path):
    folder, reported = tmp_path / "run", threading.Event()
    with gated(at=7, run_dir=folder) as (worker, gate):
        worker.events.finding_reported.connect(reported.set)
        worker._runner.drain()
        folder.rename(tmp_path / "away")
        gate.open()
        assert reported.wait(PATIENCE)
        epoch = worker.pause().epoch
        assert (codes(worker)[0], folder.exists()) == ("save-failed", False)
        (tmp_path / "away").rename(folder)
    assert lt.load_run(folder).epoch == epoch
    assert dict(lt.load_run(folder).history) == dict(worker.history)


def test_a_run_that_took_the_folders_place_is_left_alone(tmp_path):
    with gated(at=7, run_dir=tmp_path / "run") as (worker, _):
        worker._runner.drain()
        (tmp_path / "run").rename(tmp_path / "gone")  # at once, whenever the heart beats
        run(make_task(), 1, run_dir=tmp_path / "run")
        before = contents(tmp_path / "run")
    assert (contents(tmp_path / "run"), set(codes(worker))) == (before, {"save-failed"})


def test_a_run_with_a_folder_takes_its_epochs_as_a_numpy_number(tmp_path):
    run(make_task(), np.int64(1), run_dir=tmp_path)
    assert lt.connect(tmp_path).status.epochs == 1


class Mixed(torch.optim.Optimizer):
    """Its state has other types than the weights."""

    def __init__(self, weights):
        super().__init__(weights, {"lr": 0.01})

    @torch.no_grad()
    def step(self):
        for weight in self.param_groups[0]["params"]:
            if not (state := self.state[weight]):
                state["master"] = [weight.to(torch.float32, copy=True)]
                state["is_up"] = torch.zeros_like(weight, dtype=torch.bool)
            state["master"][0] -= 0.01 * weight.grad.float() * ~state["is_up"]
            state["is_up"] = ~state["is_up"] & (weight.grad > 0)
            weight.copy_(state["master"][0])


def typed_task(dtype, optimizer):
    torch.manual_seed(0)
    model = nn.Linear(4, 2).to(dtype)
    data = [(x.to(dtype), y.to(dtype)) for x, y in batches()]
    own = optimizer(model.parameters())

    def step(batch):
        own.zero_grad()
        (loss := nn.functional.mse_loss(model(batch[0]), batch[1])).backward()
        own.step()
        return loss

    return lt.Task(model, own, data, step)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32])
def test_an_optimizers_state_keeps_its_types(tmp_path, dtype):
    straight = run(typed_task(dtype, Mixed), 4)
    run(typed_task(dtype, Mixed), 2, run_dir=tmp_path)
    resumed = run(typed_task(dtype, Mixed), 4, run_dir=tmp_path, resume=True)
    assert_same(*(x.task.optimizers["0"].state_dict()["state"] for x in (resumed, straight)))
    assert_same_run(resumed, straight)


def test_an_optimizers_state_follows_the_weights_to_another_precision(tmp_path):
    run(typed_task(torch.float32, torch.optim.Adam), 2, run_dir=tmp_path)
    resumed = run(typed_task(torch.float64, torch.optim.Adam), 3, run_dir=tmp_path, resume=True)
    assert resumed.status.outcome == "completed"
    assert resumed.task.optimizers["0"].state_dict()["state"][0]["exp_avg"].dtype == torch.float64
