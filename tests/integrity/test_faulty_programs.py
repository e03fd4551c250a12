"""Faulty programs. Each must get its code, these words, and exactly the lines marked ``<-``.

A program's options say where else it holds: ``guard`` is what it needs, and ``script=False``
marks a fault that only a worker can see.
"""

import warnings

import numpy as np
import pytest
import torch
from helpers import lines_of, marked_lines, mlp, run, state_of
from programs import Rig, as_script, registry
from torch import nn
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint

PROGRAMS, faulty = registry()


@faulty("inplace-write", "by sigmoid", "y = y + x")
def residual_added_in_place(rig):
    def step(batch):
        out = rig.model(batch[0]).sigmoid()  # <- saved
        out += batch[1]  # <- overwritten
        out.mean().backward()  # <- backward

    return step


@faulty("inplace-write", "relu_", "inplace=False")
def inplace_relu_after_tanh(rig):
    rig.use(nn.Sequential(nn.Linear(4, 2), nn.Tanh(), nn.ReLU(inplace=True)))

    def step(batch):
        out = rig.model(batch[0])  # <- saved, overwritten
        out.sum().backward()  # <- backward

    return step


@faulty("inplace-write", "by exp")
def slice_assigned(rig):
    def step(batch):
        out = rig.model(batch[0]).exp()  # <- saved
        out[:, 0] = 0  # <- overwritten
        out.sum().backward()  # <- backward

    return step


@faulty("inplace-write", "4.weight", "clamp_", "after backward()")
def weights_clipped_before_backward(rig):
    def step(batch):
        out = rig.model(batch[0])  # <- saved
        with torch.no_grad():
            rig.model[4].weight.clamp_(-0.1, 0.1)  # <- overwritten
        out.sum().backward()  # <- backward

    return step


@faulty("inplace-write", "shape [6, 4]")
def input_buffer_refilled(rig):
    buffer = torch.ones(6, 4)

    def step(batch):
        out = rig.model(buffer)  # <- saved
        buffer.copy_(batch[0])  # <- overwritten
        out.sum().backward()  # <- backward

    return step


@faulty("inplace-write", "4.weight", "copy_")
def checkpoint_loaded_in_mid_step(rig):
    saved = state_of(rig.model)

    def step(batch):
        out = rig.model(batch[0])  # <- saved
        rig.model.load_state_dict(saved)  # <- overwritten
        out.sum().backward()  # <- backward

    return step


def stepped_between_backwards(rig):
    def step(batch):
        out = rig.model(batch[0])  # <- saved
        rig.optimizer.zero_grad()
        out[:, 0].sum().backward(retain_graph=True)
        rig.optimizer.step()  # <- overwritten
        out[:, 1].sum().backward()  # <- backward

    return step


@faulty("inplace-write", "optimizer.step()", lines=stepped_between_backwards)
def fused_step_between_backwards(rig):
    rig.optimizer = torch.optim.SGD(rig.model.parameters(), 0.1, fused=True)
    return stepped_between_backwards(rig)


class DataSGD(torch.optim.Optimizer):
    def __init__(self, parameters):
        super().__init__(parameters, {})

    def step(self):
        for parameter in self.param_groups[0]["params"]:
            parameter.data.sub_(0.1 * parameter.grad)


@faulty("inplace-write", "4.weight", "optimizer.step()", lines=stepped_between_backwards)
def old_style_optimizer_between_backwards(rig):
    rig.optimizer = DataSGD(rig.model.parameters())
    return stepped_between_backwards(rig)


@faulty("inplace-write", "d.2.weight", "run the forward again")
def gan_reuses_the_critics_verdict(rig):
    g, d = nn.Linear(4, 2), nn.Sequential(nn.Linear(2, 4), nn.Tanh(), nn.Linear(4, 1))
    optimizers = [torch.optim.Adam(net.parameters()) for net in (g, d)]
    rig.use(nn.ModuleDict({"g": g, "d": d}), optimizers)

    def step(batch):
        verdict = d(g(batch[0])).mean()  # <- saved
        (verdict - d(batch[1]).mean()).backward(retain_graph=True)
        optimizers[1].step()  # <- overwritten
        (-verdict).backward()  # <- backward

    return step


class Square(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        result = x.clone().mul_(x)
        ctx.save_for_backward(x, result)
        return result

    @staticmethod
    def backward(ctx, gradient):
        return 2 * ctx.saved_tensors[0] * gradient


@faulty("inplace-write", "add_", also={"saved"})
def custom_function_input_overwritten(rig):
    def step(batch):
        out = rig.model(batch[0])
        loss = Square.apply(out).sum()
        out.add_(1)  # <- overwritten
        loss.backward()  # <- backward

    return step


@faulty("inplace-write", "mul_")
def overwritten_before_autograd_grad(rig):
    def step(batch):
        out = rig.model(batch[0]).tanh()  # <- saved
        out.mul_(2)  # <- overwritten
        torch.autograd.grad(out.sum(), rig.model[0].weight)  # <- backward

    return step


@faulty("inplace-write", "4.weight", "mul_", guard="trace")
def weight_decayed_through_data(rig):
    def step(batch):
        out = rig.model(batch[0])  # <- saved
        rig.model[4].weight.data.mul_(0.5)  # <- overwritten
        out.sum().backward()  # <- backward

    return step


@faulty("inplace-write", "round_", guard="trace")
def activation_rounded_through_data(rig):
    def step(batch):
        out = rig.model(batch[0]).sigmoid()  # <- saved
        out.data.round_()  # <- overwritten
        out.sum().backward()  # <- backward

    return step


@faulty("inplace-write", "1.weight", ".data =", guard="trace")
def weight_swapped_through_data(rig):
    def step(batch):
        out = rig.model(batch[0])  # <- saved
        rig.model[1].weight.data = rig.model[1].weight.data * 2  # <- overwritten
        out.sum().backward()  # <- backward

    return step


def carried_hidden_state(rig, retain):
    cell = rig.use(nn.GRUCell(4, 2))
    hidden = None

    def step(batch):
        nonlocal hidden
        hidden = cell(batch[0], hidden)
        rig.optimizer.zero_grad()
        hidden.sum().backward(retain_graph=retain)  # <- backward
        rig.optimizer.step()

    return step


@faulty("graph-reused", "earlier step", "detach()", lines=carried_hidden_state)
def hidden_state_not_detached(rig):
    return carried_hidden_state(rig, retain=False)


@faulty("graph-reused", "earlier step", "only hides", lines=carried_hidden_state)
def hidden_state_retained(rig):
    return carried_hidden_state(rig, retain=True)


@faulty("graph-reused", "earlier step")
def running_total_that_torch_accepts(rig):
    rig.use(nn.Linear(4, 2))
    total = 0

    def step(batch):
        nonlocal total
        total = total + rig.model(batch[0]).sum()
        rig.optimizer.zero_grad()
        total.backward(retain_graph=True)  # <- backward
        rig.optimizer.step()

    return step


@faulty("graph-reused", "had freed", "backward() once")
def two_backwards_through_one_graph(rig):
    def step(batch):
        out = rig.model(batch[0])
        out.sum().backward()
        out.mean().backward()  # <- backward

    return step


@faulty("non-finite", "loss is nan", "log at", "clamp_min")
def log_of_a_negative(rig):
    def step(batch):
        out = rig.model(batch[0]).log()  # <- made
        return rig.update(out.mean())

    return step


@faulty("non-finite", "gradients of", "The gradient of sqrt")
def root_of_zero_with_a_finite_loss(rig):
    def step(batch):
        root = (rig.model(batch[0]) * 0).sqrt()  # <- made
        zero = root * 0
        return rig.update(zero.sum())

    return step


@faulty("non-finite", "gradient of log", "torch.where does not protect")
def where_does_not_guard_the_gradient(rig):
    def step(batch):
        out = rig.model(batch[0]) * (batch[1] > 0)
        logs = (out * out).log()  # <- made
        return rig.update(torch.where(out > 0, logs, 0).sum() + out.sum())

    return step


@faulty("non-finite", "log at", "infinity", "turned it into NaN")
def entropy_of_a_zero_probability(rig):
    def step(batch):
        p = rig.model(batch[0]).relu()
        logs = p.log()  # <- made
        entropy = p * logs  # <- became NaN
        return rig.update(entropy.sum())

    return step


@faulty("non-finite", "div at", "divisor")
def dice_of_an_empty_mask(rig):
    def step(batch):
        overlap = (rig.model(batch[0]) * 0).sum()
        return rig.update(overlap / overlap)  # <- made

    return step


@faulty("non-finite", "loss is inf", "exp at")
def overflow_in_exp(rig):
    def step(batch):
        big = (rig.model(batch[0]) + 200).exp()  # <- made
        return rig.update(big.mean())

    return step


@faulty("non-finite", "exp at", "batch_norm at")
def overflow_that_poisons_batch_norm(rig):
    def step(batch):
        big = (batch[0] * 200).exp()  # <- made
        out = rig.model[1](big.repeat(1, 2))  # <- became NaN
        return rig.update(out.mean())

    return step


@faulty("non-finite", "log at")
def nan_that_poisons_a_running_average(rig):
    rig.model.register_buffer("centre", torch.zeros(()))

    def step(batch):
        centred = rig.model(batch[0]) - rig.model.centre
        logs = centred.log()  # <- made
        rig.model.centre.lerp_(logs.detach().mean(), 0.1)
        return rig.update(logs.mean())

    return step


@faulty("non-finite", "averaged over nothing")
def patch_with_no_labelled_pixel(rig):
    def step(batch):
        loss = F.cross_entropy(rig.model(batch[0]), torch.full((6,), -100))  # <- made
        return rig.update(loss)

    return step


@faulty("non-finite", "_softmax at", "masked row")
def attention_row_masked_throughout(rig):
    def step(batch):
        scores = rig.model(batch[0]).masked_fill(torch.ones(6, 2, dtype=torch.bool), -torch.inf)
        weights = scores.softmax(-1)  # <- made
        return rig.update(weights.sum())

    return step


@faulty("non-finite", "acos at")
def nan_after_a_healthy_attention_mask(rig):
    mask = torch.tensor([0, -torch.inf])

    def step(batch):
        weights = (rig.model(batch[0]) + mask).softmax(-1)
        angle = (weights + 1).acos()  # <- made
        return rig.update(angle.sum())

    return step


@faulty("non-finite", "batch[0]", "batch 3 of the epoch, sample 4", "nan_to_num", script=False)
def nan_in_one_sample(rig):
    rig.data[2][0][4, 1] = torch.nan

    def step(batch):
        out = rig.model(batch[0])  # <- first used
        return rig.update(out.sum())

    return step


@faulty("non-finite", "An input of shape [6, 2]", "numpy")
def nan_from_numpy(rig):
    def step(batch):
        weights = torch.from_numpy(np.full((6, 2), np.nan, np.float32))
        weighted = rig.model(batch[0]) * weights  # <- first used
        return rig.update(weighted.sum())

    return step


@faulty("non-finite", "weight 4.bias")
def nan_in_pretrained_weights(rig):
    rig.model[4].bias.data[0] = torch.nan

    def step(batch):
        out = rig.model(batch[0])  # <- first used
        return rig.update(out.sum())

    return step


@faulty("non-finite", "sqrt at")
def nan_inside_torchscript(rig):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        unit = torch.jit.CompilationUnit("def root(x):\n    return torch.sqrt(x) + 1\n")

    def step(batch):
        out = unit.root(rig.model(batch[0]))  # <- made
        return rig.update(out.sum())

    return step


@torch.library.custom_op("livetrain_tests::ratio", mutates_args=())
def native_ratio(x: torch.Tensor) -> torch.Tensor:
    return torch.from_numpy(np.full(x.shape, np.nan, np.float32))


@faulty("non-finite", "livetrain_tests::ratio at")
def nan_inside_a_native_op(rig):
    def step(batch):
        weights = native_ratio(batch[1])  # <- made
        return rig.update((rig.model(batch[0]) * weights).sum())

    return step


@faulty("non-finite", "'aux loss' is nan", "log at", script=False)
def logged_loss_is_nan(rig):
    def step(batch):
        rig.update(rig.loss(batch))
        return {"aux loss": batch[1].log().mean().item()}  # <- made

    return step


@faulty("non-finite", "log at", script=False)
def step_swallows_every_exception(rig):
    def step(batch):
        try:
            rig.update(rig.model(batch[0]).log().sum())  # <- made
        except Exception:
            return 0

    return step


@faulty("non-finite", "log at")
def nan_inside_a_closure(rig):
    def closure():
        rig.optimizer.zero_grad()
        loss = rig.model(rig.data[0][0]).log().sum()  # <- made
        loss.backward()
        return loss

    rig.optimizer = torch.optim.LBFGS(rig.model.parameters(), max_iter=2)
    return lambda batch: rig.optimizer.step(closure)


@faulty("non-finite", "torch refused", "log at")
def nan_reaches_binary_cross_entropy(rig):
    def step(batch):
        logs = rig.model(batch[0]).log()  # <- made
        return rig.update(F.binary_cross_entropy(logs.sigmoid(), torch.ones(6, 2)))

    return step


@faulty("inplace-write", "0.weight", "recomputed")
def stepped_before_a_checkpointed_forward_is_recomputed(rig):
    def step(batch):
        out = checkpoint(rig.model, batch[0], use_reentrant=False)
        rig.optimizer.zero_grad()
        out[:, 0].sum().backward(retain_graph=True)
        rig.optimizer.step()  # <- overwritten
        out[:, 1].sum().backward()  # <- backward

    return step


@faulty("stale-gradient", "never cleared")
def zero_grad_forgotten_with_create_graph(rig):
    def step(batch):
        with warnings.catch_warnings(action="ignore"):
            rig.model(batch[0]).sum().backward(create_graph=True)
        rig.optimizer.step()  # <- step

    rig.use(nn.Linear(4, 2))
    return step


@faulty("no-update", "optimizer 'head'", script=False, epochs=9, severity="info")
def one_of_two_optimizers_never_steps(rig):
    body = torch.optim.Adam(rig.model[:4].parameters())
    rig.optimizer = {"body": body, "head": torch.optim.SGD(rig.model[4].parameters())}

    def step(batch):
        rig.model.zero_grad()
        rig.loss(batch).backward()
        body.step()

    return step


@faulty("label-range", "hold 2, 5", "2 classes", "6 outputs")
def class_beyond_the_head(rig):
    def step(batch):
        target = torch.tensor([0, 1, 2, 5, -100, 1])
        return rig.update(nn.CrossEntropyLoss()(rig.model(batch[0]), target))  # <- loss

    return step


@faulty("label-range", "hold 255", "ignore_index=255")
def void_label_not_ignored(rig):
    def step(batch):
        scores = rig.model(batch[0])[..., None, None].log_softmax(1)
        return rig.update(F.nll_loss(scores, torch.full((6, 1, 1), 255)))  # <- loss

    return step


@faulty("label-range", "hold -1")
def negative_label_with_smoothing(rig):
    def step(batch):
        out, target = rig.model(batch[0]), torch.tensor([0, 1, -1, 0, 1, 1])
        return rig.update(F.cross_entropy(out, target, label_smoothing=0.1))  # <- loss

    return step


@faulty("inference-tensor", "no_grad")
def teacher_output_from_inference_mode(rig):
    def step(batch):
        with torch.inference_mode():
            target = batch[1] * 2
        return rig.update(F.mse_loss(rig.model(batch[0]), target))  # <- used

    return step


@faulty("inference-tensor", "cache")
def cache_filled_under_inference_mode(rig):
    with torch.inference_mode():
        cached = torch.zeros(2)

    def step(batch):
        cached.add_(1)  # <- used

    return step


@faulty("no-gradient", "no graph", "argmax")
def loss_from_argmax(rig):
    def step(batch):
        out = rig.model(batch[0])
        guess = out.argmax(1)  # <- graph ends
        guess.float().mean().backward()  # <- backward

    return step


@faulty("no-gradient", "frozen", "requires_grad_(True)")
def everything_frozen(rig):
    rig.model.requires_grad_(False)

    def step(batch):
        rig.loss(batch).backward()  # <- backward

    return step


@faulty("no-gradient", "did not reach the model", "0.weight")
def loss_rewrapped_in_a_new_tensor(rig):
    def step(batch):
        torch.tensor(rig.loss(batch).item(), requires_grad=True).backward()  # <- backward
        rig.optimizer.step()  # <- step

    return step


@faulty("no-gradient", "never called")
def backward_forgotten(rig):
    def step(batch):
        loss = rig.loss(batch)
        rig.optimizer.step()  # <- step
        return loss

    return step


@faulty("no-gradient", "not between backward() and step()")
def gradients_cleared_before_the_step(rig):
    def step(batch):
        rig.loss(batch).backward()  # <- backward
        rig.optimizer.zero_grad()  # <- cleared
        rig.optimizer.step()  # <- step

    return step


@faulty("no-gradient", "spare.weight, spare.bias", severity="info")
def layer_never_used(rig):
    body = rig.model
    rig.use(nn.ModuleDict({"body": body, "spare": nn.Linear(1, 1)}))
    return lambda batch: rig.update(body(batch[0]).square().mean())


@faulty("no-update", "No optimizer has stepped", script=False, epochs=9)
def step_forgotten(rig):
    def step(batch):
        rig.loss(batch).backward()  # <- backward

    return step


@faulty(
    "no-update", "learning rate is zero", script=False, epochs=9, severity="info", also={"backward"}
)
def learning_rate_of_zero(rig):
    rig.optimizer = torch.optim.SGD(rig.model.parameters(), 0.0)
    return lambda batch: rig.update(rig.loss(batch))


@faulty("stale-gradient", "the Adam optimizer", "0.weight", "zero_grad")
def zero_grad_forgotten(rig):
    def step(batch):
        rig.loss(batch).backward()
        nn.utils.clip_grad_norm_(rig.model.parameters(), 1.0)
        rig.optimizer.step()  # <- step

    return step


@faulty("stale-gradient", "SGD optimizer", "4.weight")
def zero_grad_forgotten_on_one_of_two(rig):
    body, head = (
        torch.optim.Adam(rig.model[:4].parameters()),
        torch.optim.SGD(rig.model[4].parameters()),
    )
    rig.optimizer = {"body": body, "head": head}

    def step(batch):
        body.zero_grad()
        rig.loss(batch).backward()
        body.step()
        head.step()  # <- step

    return step


@faulty("stale-gradient", "never cleared")
def stepped_twice(rig):
    def step(batch):
        rig.update(rig.loss(batch))
        rig.optimizer.step()  # <- step

    return step


def plain_step(rig):
    def step(batch):
        rig.model.zero_grad()
        rig.optimizer.zero_grad()
        rig.loss(batch).backward()
        rig.optimizer.step()  # <- step

    return step


@faulty("stale-optimizer", "shape [2, 8]", "the model's 4.weight, 4.bias", lines=plain_step)
def head_swapped_after_the_optimizer_was_made(rig):
    rig.model[4] = nn.Linear(8, 2)
    return plain_step(rig)


@faulty("stale-optimizer", "no longer has: 4.weight, 4.bias", lines=plain_step)
def head_swapped_between_epochs(rig):
    rig.keywords["on_epoch"] = lambda _: rig.model.__setitem__(4, nn.Linear(8, 2))
    return plain_step(rig)


@faulty("stale-optimizer", "without assign", lines=plain_step)
def weights_loaded_with_assign(rig):
    rig.keywords["on_epoch"] = lambda _: rig.model.load_state_dict(mlp().state_dict(), assign=True)
    return plain_step(rig)


@faulty("mode-changed", "eval mode", ": 1, 3", lines=plain_step, also=("switched",))
def eval_never_undone(rig):
    rig.keywords["on_epoch"] = lambda _: rig.model.eval()
    return plain_step(rig)


@faulty("loss-spike", "batch 2 of the epoch", severity="info", script=False, epochs=6)
def one_unscaled_batch(rig):
    return lambda batch: rig.update(rig.loss(batch) * (1000 if rig.steps == 18 else 1))


def check(program, findings):
    code, *words = program.expected
    finding = next(finding for finding in findings if finding.code == code)
    assert [other.code for other in findings if other.severity == "warning"] in ([], [code])
    assert [word for word in words if word not in str(finding)] == []
    if severity := program.options.get("severity"):
        assert finding.severity == severity
    lines = {
        role: line
        for role, line in lines_of(finding).items()
        if role not in program.options.get("also", ())
    }
    if program is old_style_optimizer_between_backwards:  # the optimizer is the user's code too
        lines["overwritten"] = int(finding.sites[1].callers[0].rpartition(":")[2])
    assert lines == marked_lines(program.options.get("lines", program))
    return finding


@pytest.mark.parametrize("guard", ["on", "trace"])
@pytest.mark.parametrize("name", PROGRAMS)
def test_a_worker_names_the_fault(name, guard):
    program = PROGRAMS[name]
    task = Rig().task(program)
    before = state_of(task.model)
    guard = program.options.get("guard", guard)
    worker = run(task, program.options.get("epochs", 3), guard=guard)
    finding = check(program, worker.findings)
    assert "trace" not in finding.hint
    if finding.severity == "error" and finding.epoch == 0:
        assert worker.status.outcome == "failed"
        torch.testing.assert_close(state_of(task.model), before, rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize("name", [n for n, p in PROGRAMS.items() if p.options.get("script", True)])
def test_a_watched_script_names_the_fault(name):
    _, findings, error = as_script(PROGRAMS[name], trace=True)
    assert findings, error
    finding = check(PROGRAMS[name], findings)
    assert error is None or any(finding.message in note for note in error.__notes__)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
def test_on_cuda_a_bad_label_does_not_poison_the_context():
    rig = Rig()
    rig.use(mlp().cuda())
    target = torch.full((6,), 2, device="cuda")
    task = rig.task(lambda _: lambda b: rig.update(F.cross_entropy(rig.model(b[0].cuda()), target)))
    assert run(task).findings[0].code == "label-range"
    assert torch.ones(1, device="cuda").item() == 1


def test_without_a_replay_the_step_runs_once_and_the_hint_names_the_tracer():
    rig = Rig()
    rig.keywords["replay"] = False
    (finding,) = run(rig.task(fused_step_between_backwards)).findings
    assert rig.steps == 1
    assert 'guard="trace"' in finding.hint
    assert lines_of(finding).items() < marked_lines(stepped_between_backwards).items()
    assert "4.weight" in finding.message


def test_a_fault_that_does_not_replay_says_so():
    rig = Rig()
    task = rig.task(lambda _: lambda b: rig.update(rig.loss(b) / (rig.steps != 2)))
    (finding,) = run(task).findings
    assert rig.steps == 3
    assert "did not come back" in finding.message
    assert 'guard="trace"' in finding.hint


def test_a_fault_that_depends_on_chance_replays():
    def program(rig):
        def step(batch):
            scale = (torch.rand(()) - 0.1).log()  # <- made
            return rig.update(rig.loss(batch) * scale)

        return step

    finding = run(Rig().task(program), 50).findings[-1]
    assert lines_of(finding) == marked_lines(program)


def test_weights_that_an_optimizer_makes_infinite_never_count_as_a_good_epoch():
    rig = Rig()
    rig.data, rig.optimizer = rig.data[:1], torch.optim.SGD(rig.model.parameters(), 1e38)
    worker = run(rig.task(lambda _: lambda batch: rig.update(rig.loss(batch) * 1e3)))
    assert (worker.findings[0].code, worker.status.epoch) == ("non-finite", 0)
    assert all(parameter.isfinite().all() for parameter in rig.model.parameters())


def test_with_the_guard_off_nothing_is_checked():
    worker = run(Rig().task(log_of_a_negative), guard="off")
    assert (worker.findings, worker.status.outcome) == ((), "completed")
