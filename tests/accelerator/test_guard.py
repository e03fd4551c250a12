"""The guard's healthy and faulty programs, on the stand-in device."""

import pytest
import torch
from helpers import assert_same, codes, run, state_of, warnings_among
from integrity import test_faulty_programs as faulty
from integrity import test_silent_faults as silent
from integrity.healthy.rigs import SHORT
from programs import Rig, as_script
from torch import nn
from torch.nn import functional as F

import livetrain as lt
from livetrain._integrity.scripts.losses import TrainingLosses

pytestmark = pytest.mark.usefixtures("on_device", "no_check_fails_silently")

# The stand-in has no kernels for these, or they are written for the CPU alone.
NEED_MORE_THAN_IT_HAS = (
    *("recurrent_net_with_a_detached_state", "gru_whose_gates_share_memory", "complex_weights"),
    *("hidden_state_not_detached", "hidden_state_retained", "sparse_gradients_and_max_norm"),
    *("grad_scaler_that_skips_steps", "grad_scaler_with_a_fused_optimizer", "data_loader_workers"),
    *("nan_from_numpy", "nan_inside_a_native_op"),
)


def runnable(programs):
    return [name for name in programs if name not in NEED_MORE_THAN_IT_HAS]


@pytest.mark.filterwarnings("ignore:`torch.jit.script` is deprecated")
@pytest.mark.filterwarnings("ignore:The .grad attribute")
@pytest.mark.parametrize("name", runnable(SHORT))
def test_a_healthy_program_gets_no_warning(name):
    bare, _, error = as_script(SHORT[name], watch=False)
    assert error is None
    watched, findings, error = as_script(SHORT[name])
    assert (warnings_among(findings), error) == ([], None)
    torch.manual_seed(0)
    worker = run(Rig().task(SHORT[name]), 3)
    assert warnings_among(worker.findings) == []
    for task in (watched, worker.task):
        torch.testing.assert_close(state_of(task.model), state_of(bare.model))


@pytest.mark.parametrize("name", runnable(faulty.PROGRAMS))
def test_a_fault_is_named(name):
    faulty.test_a_worker_names_the_fault(name, "on")


@pytest.mark.parametrize("name", runnable(silent.PROGRAMS))
def test_a_silent_fault_is_named(name):
    silent.test_the_fault_is_named(name, silent.in_a_worker)


def convolutional_gan_with_a_penalty(rig):
    critic = rig.use(nn.Sequential(nn.Conv1d(1, 3, 2), nn.Tanh(), nn.Conv1d(3, 1, 3)))

    def step(batch):
        x = batch[0][:, None].clone().requires_grad_()
        (slope,) = torch.autograd.grad(critic(x).sum(), x, create_graph=True)
        rig.optimizer.zero_grad()
        critic(x).mean().backward(retain_graph=True)
        (slope.norm() - 1).square().backward(retain_graph=True)
        rig.optimizer.step()

    return step


def optimizers_stepped_inside_backward(rig):
    rig.optimizer = [torch.optim.SGD([each], 0.01) for each in rig.model.parameters()]
    for weight, own in zip(rig.model.parameters(), rig.optimizer, strict=True):
        weight.register_post_accumulate_grad_hook(lambda _, o=own: o.step() or o.zero_grad())
    return lambda batch: rig.loss(batch).backward()


@pytest.mark.parametrize(
    "program", [convolutional_gan_with_a_penalty, optimizers_stepped_inside_backward]
)
def test_autograds_device_thread_raises_no_alarm(program):
    _, findings, error = as_script(program)
    worker = run(Rig().task(program), 3)
    assert (error, warnings_among([*findings, *worker.findings])) == (None, [])
    assert torch.autograd.is_multithreading_enabled()


@pytest.mark.parametrize(
    ("loss", "code"),
    [
        (lambda y: F.cross_entropy(y, torch.full((6,), 2)), "label-range"),
        (lambda y: nn.NLLLoss()(y.log_softmax(1), torch.full((6,), -1)), "label-range"),
        (lambda y: nn.BCELoss()(y.sqrt().sigmoid(), torch.ones_like(y)), "non-finite"),
        (lambda y: nn.BCELoss()(y.sigmoid(), torch.full_like(y, 255)), "loss-input"),
    ],
)
def test_what_would_trip_the_devices_assert_never_reaches_it(loss, code):
    task = Rig().task(lambda rig: lambda batch: rig.update(loss(rig.model(batch[0]))))
    before, worker = state_of(task.model), run(task)
    assert (codes(worker), worker.status.outcome) == ([code], "failed")
    assert not isinstance(worker.failure.__cause__, IndexError | RuntimeError)
    assert_same(state_of(task.model), before)


@pytest.mark.filterwarnings("ignore:`torch.jit.script` is deprecated")
def test_the_screen_changes_no_result_and_no_other_thread():
    def loss(scores, labels):
        return F.cross_entropy(scores, labels, ignore_index=7, label_smoothing=0.1)

    scores, labels = torch.randn(3, 2), torch.tensor([0, 7, 1])
    expected = loss(scores, labels)
    with lt.watch(nn.Linear(1, 1)):
        assert torch._C._len_torch_function_stack() == 1  # that of the default device
        assert loss(scores, labels) == torch.jit.script(loss)(scores, labels) == expected


def test_a_scripts_loss_is_that_of_its_backward_though_it_is_read_later():
    losses, loss = TrainingLosses(), torch.tensor(3.0)
    losses.add(loss, None)
    loss *= 16  # as all_reduce does
    assert (loss.is_cpu, losses.take(None)) == (False, {"loss": 3})
