"""What ``accelerator.prepare`` returns works as the plain objects do."""

import pytest
import torch
from helpers import assert_same_run, codes, mlp, run, stopped_at, until_state
from torch.utils.data import DataLoader, TensorDataset

import livetrain as lt

accelerate = pytest.importorskip("accelerate")


def prepared(accumulated=1, **configuration):
    torch.manual_seed(0)
    loading = accelerate.DataLoaderConfiguration(**configuration)
    accelerator = accelerate.Accelerator(
        cpu=True, gradient_accumulation_steps=accumulated, dataloader_config=loading
    )
    model, x = mlp(), torch.randn(18, 4)
    optimizer = torch.optim.Adam(model.parameters(), 0.01)
    model, optimizer, loader, scheduler = accelerator.prepare(
        model,
        optimizer,
        DataLoader(TensorDataset(x, x[:, :2]), 6, shuffle=True),
        torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: 0.9**step),
    )

    @accelerator.accumulate(model)
    def step(batch):
        loss = torch.nn.functional.mse_loss(model(batch[0]), batch[1])
        accelerator.backward(loss)
        optimizer.step()
        scheduler.step()
        optimizer.zero_grad()
        return loss

    return lt.Task(model, optimizer, loader, step, state={"scheduler": scheduler})


@pytest.mark.parametrize("configuration", [{}, {"use_seedable_sampler": True}, {"accumulated": 2}])
@pytest.mark.parametrize("step", [3, 4])
def test_a_resume_is_exact(configuration, step, tmp_path):
    stopped_at(prepared(**configuration), step, 3, run_dir=tmp_path)
    resumed = run(prepared(**configuration), 3, run_dir=tmp_path, resume=True)
    assert_same_run(resumed, run(prepared(**configuration), 3))
    assert (resumed.status.step, codes(resumed)) == (9, [])


def test_a_rate_that_is_set_by_hand_holds_against_the_scheduler():
    task = prepared()
    task.on_epoch = lambda result: result.epoch == 1 and worker.request_pause()
    with lt.TrainingWorker(task, 2) as worker:
        worker.start()
        until_state(worker, "paused")
        worker.set_learning_rate(1e-5)
        worker.resume()
        worker.wait()
    (optimizer,) = task.optimizers.values()
    assert optimizer.param_groups[0]["lr"] == pytest.approx(1e-5 * 0.9**3)


def test_the_guard_sees_the_steps_of_a_wrapped_optimizer():
    task = prepared()
    (optimizer,) = task.optimizers.values()
    optimizer.zero_grad = lambda: None
    assert "stale-gradient" in codes(run(task, 3))


@pytest.mark.filterwarnings("ignore:.set_vital. is deprecated")
def test_a_stateful_loader_that_is_stopped_at_its_last_batch_takes_no_extra_pass(tmp_path):
    pytest.importorskip("torchdata")
    stopped_at(prepared(use_stateful_dataloader=True), 3, 3, run_dir=tmp_path)
    resumed = run(prepared(use_stateful_dataloader=True), 3, run_dir=tmp_path, resume=True)
    assert resumed.status.step == 9
