import runpy
from types import SimpleNamespace

import lightning as L
import pytest
import torch
from helpers import (
    PATIENCE,
    ROOT,
    Gate,
    assert_same,
    batches,
    codes,
    in_thread,
    lines_of,
    marked_lines,
    mlp,
    state_of,
    until_state,
)
from torch.nn import functional as F

import livetrain as lt
from livetrain.lightning import LiveCallback

pytestmark = pytest.mark.filterwarnings("ignore:::lightning")


class Net(L.LightningModule):
    def __init__(self, before_step=lambda: None):
        torch.manual_seed(0)
        super().__init__()
        self.net, self.before_step = mlp(), lambda: before_step()

    def forward(self, x):
        return self.net(x)

    def training_step(self, batch):
        self.before_step()
        loss = F.mse_loss(self(batch[0]), batch[1])
        self.log("error", loss, on_step=True, on_epoch=True)
        return loss

    def validation_step(self, batch):
        self.log("val_loss", F.mse_loss(self(batch[0]), batch[1]))

    def configure_optimizers(self):
        optimizer = torch.optim.Adam(self.parameters(), 0.01)
        return [optimizer], [torch.optim.lr_scheduler.LambdaLR(optimizer, lambda n: 0.5**n)]


def fit(module, *callbacks, loaders=1, **keywords):
    off = dict.fromkeys(["logger", "enable_checkpointing", "enable_progress_bar"], False)
    keywords = {"max_epochs": 3, "accelerator": "cpu", "enable_model_summary": False} | keywords
    trainer = L.Trainer(callbacks=list(callbacks), **off, **keywords)
    data = torch.utils.data.DataLoader(batches(), batch_size=None)
    trainer.fit(module, data, [data] * loaders if loaders > 1 else data)
    return trainer


@pytest.mark.parametrize("keywords", [{}, {"accumulate_grad_batches": 2}])
def test_a_paused_and_previewed_fit_ends_as_a_plain_one(keywords, tmp_path):
    fit(plain := Net(), **keywords)
    module, x = Net(gate := Gate(4)), torch.ones(2, 4)
    worker = (live := LiveCallback(module, run_dir=tmp_path)).worker
    fitting = in_thread(fit, module, live, **keywords)
    gate.wait()
    assert worker.preview(x).result().epoch == 1
    worker.request_pause()
    gate.open()
    with worker.paused(PATIENCE) as status:
        assert (status.epoch, status.step, worker.epochs) == (2, 6, 3)
        assert_same(worker.preview(x).result().output, module.eval()(x))
    worker.resume()
    fitting.result(PATIENCE)
    assert (worker.wait().outcome, codes(worker)) == ("completed", [])
    assert_same(state_of(module), state_of(plain))
    assert_same(lt.load_run(tmp_path).snapshot().state_dict(), state_of(plain))
    lengths = {name: len(series) for name, series in worker.history.items()}
    assert lengths == {"loss": 9, "error": 9, "val/loss": 3}
    assert worker.history["loss"] == worker.history["error"]


@pytest.mark.parametrize(
    ("keywords", "steps"),
    [({"val_check_interval": 1}, (*range(1, 10),)), ({"check_val_every_n_epoch": 2}, (6,))],
)
def test_each_validation_is_one_point(keywords, steps):
    live = LiveCallback(module := Net())
    trainer = fit(module, live, **keywords)
    scores = live.worker.history["val/loss"]
    assert (scores.steps, scores.values[-1]) == (steps, trainer.callback_metrics["val_loss"])
    at_ends = {step // 3: x for step, x in zip(steps, scores.values, strict=True) if step % 3 == 0}
    assert live.worker.best_epoch == min(at_ends, key=at_ends.get)


@pytest.mark.parametrize("sanity_steps", [0, 2])
def test_training_and_validation_may_log_the_same_name(sanity_steps):
    class Both(Net):
        def training_step(self, batch):
            self.log("accuracy", 0.25)
            return super().training_step(batch)

        def validation_step(self, batch):
            self.log("accuracy", 0.75)

    live = LiveCallback(module := Both())
    fit(module, live, num_sanity_val_steps=sanity_steps)
    assert live.worker.history["accuracy"].values == (0.25,) * 9
    assert live.worker.history["val/accuracy"].values == (0.75,) * 3


def test_each_validation_loader_has_its_curve():
    class Two(Net):
        def validation_step(self, batch, _, dataloader_idx):
            self.log("val_loss", float(dataloader_idx))

    live = LiveCallback(module := Two())
    fit(module, live, loaders=2)
    scores = [live.worker.history[f"val/loss/dataloader_idx_{n}"].values for n in (0, 1)]
    assert scores == [(0,) * 3, (1,) * 3]


def test_a_stop_ends_the_fit_whatever_its_minimum():
    module = Net(gate := Gate(5))
    live = LiveCallback(module)
    fitting = in_thread(fit, module, live, min_epochs=3, min_steps=9)
    gate.wait()
    live.worker.stop()
    gate.open()
    assert fitting.result(PATIENCE).global_step == 5
    assert (live.worker.wait().outcome, live.worker.status.step) == ("stopped", 5)


@pytest.mark.parametrize("parked", [False, True])
def test_a_stop_before_the_first_step_trains_nothing(parked):
    live = LiveCallback(module := Net())
    (live.worker.request_pause if parked else live.worker.stop)()
    fitting = in_thread(fit, module, live)
    if parked:
        until_state(live.worker, "paused")
        live.worker.stop()
    assert fitting.result(PATIENCE).global_step == 0
    assert live.worker.wait().outcome == "stopped"


def test_a_learning_rate_survives_the_scheduler():
    live = LiveCallback(module := Net())
    live.worker.request_pause()
    fitting = in_thread(fit, module, live, max_epochs=2)
    until_state(live.worker, "paused")
    live.worker.set_learning_rate(1e-4)
    live.worker.resume()
    assert fitting.result(PATIENCE).optimizers[0].param_groups[0]["lr"] == pytest.approx(0.25e-4)


def test_a_fault_names_the_users_line_and_restores_the_last_good_epoch():
    class Faulty(Net):
        def training_step(self, batch):
            loss = super().training_step(batch)
            return (loss - 1e9 * self.current_epoch).log()  # <- made

    fit(good := Faulty(), max_epochs=1)
    live = LiveCallback(module := Faulty(), guard="trace")
    with pytest.raises(Exception, match=r"error \[non-finite\]"):
        fit(module, live)
    (finding,) = live.worker.findings
    assert marked_lines(Faulty.training_step)["made"] in lines_of(finding).values()
    assert not any("lightning/" in site.path for site in finding.sites)
    assert live.worker.status.outcome == "failed"
    assert_same(state_of(module), state_of(good))


def test_the_thread_that_fitted_may_use_the_worker_and_fit_again():
    live = LiveCallback(module := Net())
    fit(module, live)
    with live.worker as first, first.paused(edit=True):
        module.net[0].reset_parameters()
    fit(module, live, max_epochs=1)
    assert (first.wait().epoch, live.worker.wait().epoch) == (3, 1)


def test_further_fits_get_folders_of_their_own_and_loggers_count_on(tmp_path):
    steps, folder = set(), tmp_path / "run"
    logger = SimpleNamespace(log=lambda step, values: steps.add(step))
    live = LiveCallback(module := Net(), run_dir=folder, loggers=[logger])
    for _ in range(2):
        trainer = fit(module, live, max_epochs=1)
        live.worker.close()
    count = len(batches())
    assert (steps, lt.load_run(f"{folder}-fit2").epoch) == (set(range(1, 2 * count + 1)), 1)
    with pytest.raises(lt.RunExists, match="a new run_dir"):
        LiveCallback(module, run_dir=folder)

    steps.clear()
    trainer.callbacks, trainer.fit_loop.max_epochs = (
        [live := LiveCallback(module, loggers=[logger])],
        2,
    )
    trainer.fit(module, torch.utils.data.DataLoader(batches(), batch_size=None))
    live.worker.close()
    assert steps == set(range(count + 1, 2 * count + 1))


def test_what_cannot_work_is_refused():
    with pytest.raises(lt.BadInput, match="in charge of"):
        LiveCallback(Net(), resume=True)
    live = LiveCallback(Net())
    with pytest.raises(lt.WrongState, match="fit"):
        live.worker.start()
    with pytest.raises(lt.BadInput, match="another model"):
        fit(Net(), live)


def test_the_example(capsys):
    runpy.run_path(ROOT / "examples/with_lightning.py")
    assert "completed: 1 + 1 + 1 + 1 = 4.00" in capsys.readouterr().out
