import runpy

import pytest
import torch
from helpers import (
    PATIENCE,
    ROOT,
    Gate,
    assert_same,
    codes,
    in_thread,
    lines_of,
    marked_lines,
    state_of,
    until_state,
)
from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainerCallback, TrainingArguments

import livetrain as lt
from livetrain.transformers import LiveCallback

pytestmark = pytest.mark.slow
TOKENS = torch.randint(20, (12, 6), generator=torch.Generator().manual_seed(1))
DATA = [{"input_ids": row, "labels": row} for row in TOKENS]


def tiny():
    torch.manual_seed(0)
    sizes = {"vocab_size": 20, "n_positions": 16, "n_embd": 8, "n_layer": 1, "n_head": 2}
    return GPT2LMHeadModel(GPT2Config(**sizes, bos_token_id=0, eos_token_id=0))


def on(event, call):
    return type("Hook", (TrainerCallback,), {event: lambda self, *_, **given: call() and None})()


@pytest.fixture
def make_trainer(tmp_path):
    """Three epochs of three steps."""

    def make(model, *callbacks, kind=Trainer, data=DATA, **keywords):
        usual = {"per_device_train_batch_size": 4, "learning_rate": 0.01, "save_strategy": "no"}
        arguments = TrainingArguments(tmp_path, use_cpu=True, disable_tqdm=True, **usual | keywords)
        return kind(model, arguments, train_dataset=data, eval_dataset=DATA, callbacks=[*callbacks])

    return make


@pytest.mark.parametrize(
    "keywords",
    [
        {"eval_strategy": "epoch", "save_strategy": "epoch", "load_best_model_at_end": True},
        {
            "eval_strategy": "steps",
            "eval_steps": 2,
            "per_device_train_batch_size": 2,
            "gradient_accumulation_steps": 2,
            "bf16": True,
        },
    ],
)
def test_a_paused_and_previewed_trainer_ends_as_a_plain_one(make_trainer, keywords, tmp_path):
    make_trainer(plain := tiny(), logging_steps=1, **keywords).train()
    model, gate = tiny(), Gate(4)
    live = LiveCallback(model, run_dir=tmp_path / "run", predict=lambda m, x: m(x).logits)
    trainer = make_trainer(model, on("on_step_begin", gate), live, logging_steps=1, **keywords)
    training, worker = in_thread(trainer.train), live.worker
    gate.wait()
    assert worker.preview(TOKENS).result().epoch == 1
    worker.request_pause()
    gate.open()
    with worker.paused(PATIENCE) as status:
        assert (status.epoch, status.step, status.epochs, status.steps_per_epoch) == (2, 6, 3, 3)
        assert_same(worker.preview(TOKENS).result().output, model.eval()(TOKENS).logits)
    worker.resume()
    training.result(PATIENCE)
    assert (worker.wait().outcome, codes(worker)) == ("completed", [])
    assert_same(state_of(model), state_of(plain))

    saved = lt.load_run(tmp_path / "run")
    assert (set(saved.history), saved.best_epoch) == ({"loss", "grad_norm", "val/loss"}, 3)
    for ours, theirs in ("loss", "loss"), ("val/loss", "eval_loss"), ("grad_norm", "grad_norm"):
        logged = {row["step"]: row[theirs] for row in trainer.state.log_history if theirs in row}
        assert saved.history[ours].steps == tuple(logged)
        assert saved.history[ours].values == pytest.approx([*logged.values()], rel=1e-4)
    assert "training_step" not in vars(trainer)


@pytest.mark.parametrize("step", [0, 1, 6])
def test_a_rate_set_by_hand_survives_the_warm_up_and_then_decays(make_trainer, step):
    def note_rate():
        rates.append([group["lr"] for group in trainer.optimizer.param_groups])
        if len(rates) == step:
            live.worker.set_learning_rate(1e-4)

    rates, live = [], LiveCallback(model := tiny())
    trainer = make_trainer(model, live, on("on_pre_optimizer_step", note_rate), warmup_steps=4)
    if not step:  # where the schedule is at zero
        trainer.add_callback(on("on_train_begin", lambda: live.worker.set_learning_rate(1e-4)))
    trainer.train()
    expected = [1e-4 * min(1, (9 - n) / (9 - max(step, 4))) for n in range(max(step, 1), 9)]
    for used in zip(*rates[max(step, 1) :], strict=True):
        assert used == pytest.approx(expected)


@pytest.mark.parametrize("steps", [0, 5])
def test_a_stop_ends_the_training(make_trainer, steps):
    live, gate = LiveCallback(model := tiny()), Gate(steps)
    trainer = make_trainer(model, on("on_step_begin", gate))
    trainer.add_callback(live)
    if not steps:
        live.worker.request_pause()
    training = in_thread(trainer.train)
    gate.wait() if steps else until_state(live.worker, "paused")
    live.worker.stop()
    gate.open()
    assert training.result(PATIENCE).global_step == steps
    assert (live.worker.wait().outcome, live.worker.status.step) == ("stopped", steps)


def test_a_stream_has_a_loss_for_every_step_whatever_the_trainer_logs(make_trainer):
    class Stream(torch.utils.data.IterableDataset):
        def __iter__(self):
            return iter(DATA * 9)

    live = LiveCallback(model := tiny())
    make_trainer(model, live, data=Stream(), max_steps=5).train()
    status = live.worker.wait()
    assert (status.outcome, status.epoch, status.steps_per_epoch) == ("completed", 1, 5)
    assert live.worker.history["loss"].steps == (1, 2, 3, 4, 5)


def test_a_fault_is_named_and_the_last_good_epoch_restored(make_trainer):
    class Faulty(Trainer):
        def compute_loss(self, *args, **keywords):
            loss = super().compute_loss(*args, **keywords)
            return (loss - 1e9 * (self.state.global_step == 4)).log()  # <- made

    live = LiveCallback(model := tiny(), guard="trace")
    with pytest.raises(Exception, match=r"error \[non-finite\]"):
        make_trainer(model, live, kind=Faulty).train()
    (finding,) = live.worker.findings
    assert marked_lines(Faulty.compute_loss)["made"] in lines_of(finding).values()
    assert (live.worker.status.outcome, live.worker.status.step) == ("failed", 3)
    assert_same(state_of(model), live.worker.snapshot(1).state_dict())


@pytest.mark.parametrize("event", ["on_train_begin", "on_step_end", "on_evaluate", "on_log"])
def test_an_error_anywhere_frees_the_model_for_the_next_training(make_trainer, event):
    live, broken = LiveCallback(model := tiny()), on(event, lambda: 1 / 0)
    trainer = make_trainer(model, live, broken, eval_strategy="epoch", num_train_epochs=1)
    with pytest.raises(ZeroDivisionError):
        trainer.train()
    assert (live.worker.status.outcome, codes(live.worker)) == ("failed", ["exception"])
    trainer.remove_callback(broken)
    trainer.train()
    assert live.worker.wait().outcome == "completed"


def test_the_example_teaches_distilgpt2_what_to_write(capsys):
    worker = runpy.run_path(ROOT / "examples/with_transformers.py")["worker"]
    first, *_, last = (line for line in capsys.readouterr().out.splitlines() if line[:4] == "step")
    assert first.startswith("step 0: 'Today we")
    assert "stained" not in first
    assert last.startswith("step 12: 'Today we stained the")
    assert (worker.status.outcome, codes(worker)) == ("completed", [])
