"""What ``accelerator.prepare`` returns works as the plain objects do."""

import pytest
import torch
from helpers import assert_same_run, codes, mlp, run, stopped_at, until_state
from torch.utils.data import DataLoader, TensorDataset

import livetrain as lt

accelerate = pytest.importorskip("accelerate")
pytest.importorskip("torchdata")
pytestmark = pytest.mark.filterwarnings("ignore:.set_vital. is deprecated")


def prepared(accumulated=1, batch_size=6, **configuration):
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
        DataLoader(TensorDataset(x, x[:, :2]), batch_size, shuffle=True),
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


STATEFUL = {"use_stateful_dataloader": True}


@pytest.mark.parametrize(
    "configuration", [{}, {"use_seedable_sampler": True}, {"accumulated": 2}, STATEFUL]
)
@pytest.mark.parametrize("step", [1, 3, 4])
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


def test_a_stateful_loader_is_rewound_to_its_first_pass():
    task = prepared(**STATEFUL)
    task.on_epoch = lambda result: result.epoch == 2 and worker.request_pause()
    with lt.TrainingWorker(task, 3) as worker:
        worker.start()
        until_state(worker, "paused")
        worker.rewind(0)
        task.on_epoch = None
        worker.resume()
        worker.wait()
    assert_same_run(worker, run(prepared(**STATEFUL), 3))


def test_a_resume_with_another_batch_size_goes_on_at_the_same_sample(tmp_path):
    stopped_at(prepared(), 1, 1, run_dir=tmp_path)
    resumed = run(prepared(batch_size=2), 1, run_dir=tmp_path, resume=True)
    assert resumed.status.step == 1 + 12 // 2
