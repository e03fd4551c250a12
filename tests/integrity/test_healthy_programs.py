"""Healthy programs. None may get a warning, and the guard may not change a bit of any."""

import copy

import pytest
import torch
from helpers import assert_same, mlp, run, state_of
from programs import Rig, as_script, registry
from torch import nn
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint
from torch.utils.data import DataLoader

from livetrain._integrity import step_monitor

PROGRAMS, healthy = registry()


def plain(rig):
    return lambda batch: rig.update(rig.loss(batch))


def gan(rig):
    g, d = nn.Linear(4, 2), nn.Sequential(nn.Linear(2, 8), nn.LeakyReLU(0.2, True), nn.Linear(8, 1))
    optimizers = {"g": torch.optim.Adam(g.parameters()), "d": torch.optim.Adam(d.parameters())}
    rig.use(nn.ModuleDict({"g": g, "d": d}), optimizers)
    return g, d, optimizers["g"], optimizers["d"]


def dcgan_step(rig, *, to_none=True, retain=False):
    g, d, for_g, for_d = gan(rig)

    def step(batch):
        d.zero_grad(to_none)
        F.softplus(-d(batch[1])).mean().backward()
        fake = g(batch[0])
        F.softplus(d(fake if retain else fake.detach())).mean().backward(retain_graph=retain)
        for_d.step()
        g.zero_grad(to_none)
        loss = F.softplus(-d(fake)).mean()
        loss.backward()
        for_g.step()
        return {"g": loss}

    return step


@healthy()
def dcgan(rig):
    return dcgan_step(rig)


@healthy()
def gan_that_zeroes_in_place(rig):
    return dcgan_step(rig, to_none=False)


@healthy()
def gan_that_retains_the_generators_graph(rig):
    return dcgan_step(rig, retain=True)


@healthy()
def wasserstein_gan_with_penalty_clipping_and_a_slow_generator(rig):
    g, d, for_g, for_d = gan(rig)

    def step(batch):
        real = batch[1].clone().requires_grad_()
        (slope,) = torch.autograd.grad(d(real).sum(), real, create_graph=True)
        for_d.zero_grad()
        (d(g(batch[0]).detach()).mean() - d(real).mean() + slope.norm() ** 2).backward()
        for_d.step()
        for parameter in d.parameters():
            parameter.data.clamp_(-0.5, 0.5)
        if rig.steps % 3 == 0:
            for_g.zero_grad()
            (-d(g(batch[0])).mean()).backward()
            for_g.step()

    return step


def accumulating(rig, every):
    def step(batch):
        loss = rig.loss(batch)
        loss.backward()
        if rig.steps % every == 0:
            rig.optimizer.step()
            rig.optimizer.zero_grad()
        return loss

    return step


@healthy()
def gradient_accumulation(rig):
    return accumulating(rig, 2)


@healthy()
def accumulation_across_epochs(rig):
    return accumulating(rig, 9)


@healthy()
def losses_summed_over_steps_before_one_backward(rig):
    losses = []

    def step(batch):
        losses.append(rig.loss(batch))
        if len(losses) == 2:
            rig.update(losses.pop() + losses.pop())

    return step


@healthy()
def old_style_zeroing_through_data(rig):
    def step(batch):
        rig.loss(batch).backward()
        rig.optimizer.step()
        for parameter in rig.model.parameters():
            parameter.grad.data.zero_()

    return step


@healthy()
def gradients_written_by_hand(rig):
    parameters = list(rig.model.parameters())
    for parameter in parameters:
        parameter.grad = torch.zeros_like(parameter)

    def step(batch):
        for p, g in zip(parameters, torch.autograd.grad(rig.loss(batch), parameters), strict=True):
            p.grad.data.copy_(g)
        rig.optimizer.step()

    return step


@healthy()
def updates_with_no_optimizer(rig):
    parameters = list(rig.model.parameters())

    def step(batch):
        gradients = torch.autograd.grad(rig.loss(batch), parameters)
        with torch.no_grad():
            torch._foreach_sub_(parameters, gradients, alpha=0.01)

    return step


def scaled(rig):
    scaler = torch.amp.GradScaler("cpu", init_scale=2.0**20)
    rig.keywords["state"] = {"scaler": scaler}

    def step(batch):
        with torch.autocast("cpu", torch.float16):
            loss = rig.loss(batch)
        rig.optimizer.zero_grad()
        scaler.scale(loss).backward()
        scaler.step(rig.optimizer)
        scaler.update()
        assert rig.steps > 1 or scaler.get_scale() < 2.0**20, "the first step should overflow"
        return loss

    return step


@healthy()
def grad_scaler_that_skips_steps(rig):
    return scaled(rig)


@healthy()
def grad_scaler_with_a_fused_optimizer(rig):
    rig.optimizer = torch.optim.AdamW(rig.model.parameters(), fused=True)
    return scaled(rig)


@healthy()
def bfloat16_autocast(rig):
    def step(batch):
        with torch.autocast("cpu", torch.bfloat16):
            loss = rig.loss(batch)
        return rig.update(loss)

    return step


def with_closure(rig, optimizer):
    rig.optimizer = optimizer

    def step(batch):
        def closure():
            optimizer.zero_grad()
            loss = rig.loss(batch)
            loss.backward()
            return loss

        return optimizer.step(closure) if rig.steps % 2 else optimizer.step(closure=closure)

    return step


@healthy()
def lbfgs(rig):
    rig.use(nn.Linear(4, 2))
    options = {"max_iter": 3, "line_search_fn": "strong_wolfe"}
    return with_closure(rig, torch.optim.LBFGS(rig.model.parameters(), **options))


@healthy()
def adam_with_a_closure(rig):
    return with_closure(rig, rig.optimizer)


@healthy()
def sharpness_aware_minimisation(rig):
    def step(batch):
        rig.optimizer.zero_grad()
        rig.loss(batch).backward()
        parameters = list(rig.model.parameters())
        nudges = [0.01 * p.grad for p in parameters]
        with torch.no_grad():
            torch._foreach_add_(parameters, nudges)
        rig.optimizer.zero_grad()
        rig.loss(batch).backward()
        with torch.no_grad():
            torch._foreach_sub_(parameters, nudges)
        rig.optimizer.step()

    return step


class Warmed(torch.optim.Adam):
    def step(self, closure=None):
        self.param_groups[0]["lr"] *= 1.01
        return super().step(closure)


@healthy()
def optimizer_subclass(rig):
    rig.optimizer = Warmed(rig.model.parameters())
    return plain(rig)


def checkpointed(rig, reentrant):
    def step(batch):
        out = checkpoint(rig.model[1:], rig.model[0](batch[0]), use_reentrant=reentrant)
        return rig.update(F.mse_loss(out, batch[1]))

    return step


@healthy()
def activation_checkpointing(rig):
    return checkpointed(rig, reentrant=False)


@healthy()
def reentrant_activation_checkpointing(rig):
    return checkpointed(rig, reentrant=True)


@healthy()
def layers_frozen_then_thawed(rig):
    rig.model[:2].requires_grad_(False).eval()
    rig.keywords["on_epoch"] = lambda _: rig.model.requires_grad_(True)
    return plain(rig)


@healthy()
def only_the_head_in_the_optimizer(rig):
    rig.optimizer = torch.optim.SGD(rig.model[4].parameters(), 0.1)
    return plain(rig)


@healthy()
def fine_tuning_in_eval_mode(rig):
    rig.model.eval()
    return plain(rig)


@healthy()
def adversarial_examples_made_in_eval_mode(rig):
    def step(batch):
        x = batch[0].clone().requires_grad_()
        rig.model.eval()(x).sum().backward()
        rig.model.train()
        loss = rig.update(rig.loss((x.detach() + 0.1 * x.grad.sign(), batch[1])))
        rig.model.eval()
        return loss

    return step


@healthy()
def ema_teacher_updated_now_and_then(rig):
    student, teacher = rig.model, copy.deepcopy(rig.model).requires_grad_(False).eval()
    rig.use(nn.ModuleDict({"student": student, "teacher": teacher}), rig.optimizer)

    def step(batch):
        loss = rig.update(F.mse_loss(student(batch[0]), teacher(batch[0]) + batch[1]))
        if rig.steps % 5 == 0:
            with torch.no_grad():
                torch._foreach_lerp_(list(teacher.parameters()), list(student.parameters()), 0.1)
        return loss

    return step


@healthy()
def best_weights_restored_between_epochs(rig):
    best = state_of(rig.model)
    rig.keywords["on_epoch"] = lambda _: rig.model.load_state_dict(best)
    return plain(rig)


@healthy()
def transformer_with_a_causal_mask(rig):
    layer = rig.use(nn.TransformerEncoderLayer(4, 2, 8))
    layer.register_buffer("mask", nn.Transformer.generate_square_subsequent_mask(6))
    return lambda batch: rig.update(layer(batch[0], layer.mask)[:, :2].square().mean())


@healthy()
def hand_written_attention_mask(rig):
    def step(batch):
        out = rig.model(batch[0])
        scores = (out @ out.T).masked_fill_(torch.ones(6, 6).triu(1).bool(), -torch.inf)
        return rig.update((scores.softmax(-1) @ out).square().mean())

    return step


@healthy()
def recurrent_net_with_a_detached_state(rig):
    lstm, state = rig.use(nn.LSTM(4, 2, 2, dropout=0.1)), None

    def step(batch):
        nonlocal state
        out, state = lstm(batch[0], state)
        state = tuple(part.detach() for part in state)
        return rig.update(F.mse_loss(out, batch[1]))

    return step


@healthy()
def gru_whose_gates_share_memory(rig):
    rig.use(nn.GRUCell(4, 2))
    return plain(rig)


@healthy()
def sparse_gradients_and_max_norm(rig):
    table = nn.Embedding(20, 2, sparse=True, max_norm=1.0)
    rig.use(table, torch.optim.SparseAdam(table.parameters()))

    def step(batch):
        rig.optimizer.zero_grad(set_to_none=False)
        F.mse_loss(table(torch.randint(20, (6,))), batch[1]).backward()
        rig.optimizer.step()

    return step


@healthy(screened=True)
def ignore_index(rig):
    target = torch.tensor([0, 1, 255, 1, 255, 0])
    return lambda batch: rig.update(F.cross_entropy(rig.model(batch[0]), target, ignore_index=255))


@healthy(screened=True)
def soft_targets(rig):
    return lambda batch: rig.update(F.cross_entropy(rig.model(batch[0]), batch[1].softmax(1)))


@healthy()
def nan_targets_masked_out_and_a_nan_metric(rig):
    for _, target in rig.data:
        target[0] = torch.nan

    def step(batch):
        known = batch[1].isfinite()
        loss = rig.update(F.mse_loss(rig.model(batch[0])[known], batch[1][known]))
        return {"loss": loss, "precision": float("nan")}

    return step


@healthy()
def bad_batches_skipped_by_hand(rig):
    def step(batch):
        loss = rig.loss(batch) / (rig.steps % 4 != 2)
        return rig.update(loss) if loss.isfinite() else None

    return step


@healthy()
def huge_but_finite_gradients(rig):
    rig.use(nn.Linear(4, 64), None)
    rig.optimizer = torch.optim.SGD(rig.model.parameters(), 1e-38)
    return lambda batch: rig.update((rig.model.bias - rig.model.bias.detach()).mul(3e37).sum())


@healthy()
def learned_loss_weight_outside_the_model(rig):
    weight = nn.Parameter(torch.zeros(()))
    rig.optimizer.add_param_group({"params": [weight]})
    return lambda batch: rig.update(rig.loss(batch) * weight.exp() - weight)


@healthy()
def heads_that_take_turns(rig):
    heads = rig.use(nn.ModuleList([nn.Linear(4, 2), nn.Linear(4, 2)]))
    return lambda batch: rig.update(F.mse_loss(heads[rig.steps % 2](batch[0]), batch[1]))


@healthy()
def siamese_forwards_and_two_backwards(rig):
    def step(batch):
        a, b = rig.model(batch[0]), rig.model(-batch[0])
        rig.optimizer.zero_grad()
        F.mse_loss(a, b).backward(retain_graph=True)
        F.mse_loss(a, batch[1]).backward()
        rig.optimizer.step()

    return step


@healthy()
def shared_loss_term_with_inputs(rig):
    a, b = mlp(), mlp()
    optimizers = [torch.optim.Adam(net.parameters(), fused=True) for net in (a, b)]
    rig.use(nn.ModuleList([a, b]), optimizers)

    def step(batch):
        loss = F.mse_loss(a(batch[0]), b(batch[0]))
        for net, optimizer in zip((a, b), optimizers, strict=True):
            optimizer.zero_grad()
            loss.backward(inputs=list(net.parameters()), retain_graph=True)
            optimizer.step()

    return step


@healthy()
def meta_learning_with_torch_func(rig):
    rig.use(nn.Linear(4, 2))

    def step(batch):
        def inner(weights):
            return F.mse_loss(torch.func.functional_call(rig.model, weights, batch[0]), batch[1])

        weights = dict(rig.model.named_parameters())
        gradients = torch.func.grad(inner)(weights)
        return rig.update(inner({n: w - 0.1 * gradients[n] for n, w in weights.items()}))

    return step


class Clip(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        inside = torch.empty_like(x).copy_(x).abs_().le_(1)
        ctx.save_for_backward(inside)
        return x.clamp(-1, 1)

    @staticmethod
    def backward(ctx, gradient):
        return gradient * ctx.saved_tensors[0]


@healthy()
def custom_function_and_safe_in_place_ops(rig):
    def step(batch):
        out = Clip.apply(rig.model(batch[0])).clone()
        out[:, 0] *= out[:, 1].clone()
        return rig.update(out.mul_(batch[1]).add_(1).relu_().mean())

    return step


@healthy()
def spectral_norm_run_twice(rig):
    rig.use(nn.utils.parametrizations.spectral_norm(nn.Linear(4, 2)))
    return lambda batch: rig.update(rig.loss(batch) + rig.loss(batch))


@healthy()
def complex_weights(rig):
    rig.use(nn.Linear(4, 2, dtype=torch.complex64))
    return lambda batch: rig.update(rig.model(batch[0].cfloat()).abs().mean())


@healthy()
def warm_up_from_zero(rig):
    schedule = torch.optim.lr_scheduler.LambdaLR(rig.optimizer, lambda epoch: epoch / 3)
    rig.keywords.update(state={"schedule": schedule}, on_epoch=lambda _: schedule.step())
    return plain(rig)


@healthy()
def data_that_runs_the_model(rig):
    labelled = rig.data

    class PseudoLabels:
        def __iter__(self):
            for x, _ in labelled:
                with torch.no_grad():
                    yield_later = x, rig.model.eval()(x).sign()
                rig.model.train()
                yield yield_later

    rig.data = PseudoLabels()
    return plain(rig)


@healthy()
def data_that_sets_up_each_epoch(rig):
    batches = rig.data

    class Episodes:
        def __iter__(self):
            nn.init.zeros_(rig.model.train()[4].bias)
            return iter(batches)

    rig.data, rig.keywords["on_epoch"] = Episodes(), lambda _: rig.model.eval()
    return plain(rig)


@healthy()
def forward_mode_derivatives(rig):
    net = rig.use(nn.Sequential(nn.Linear(4, 4), nn.Tanh(), nn.Linear(4, 2)))
    return lambda batch: rig.update(torch.func.jvp(net, batch[:1], batch[:1])[1].square().mean())


@healthy()
def actor_that_waits_for_two_steps_of_its_critic(rig):
    actor, critic = rig.use(nn.ModuleList([nn.Linear(4, 2), nn.Linear(4, 2)]))
    rig.optimizer = for_actor, for_critic = [torch.optim.SGD(n.parameters()) for n in rig.model]
    returns = []

    def step(batch):
        returns.append(actor(batch[0]).tanh().sum())
        for_critic.zero_grad()
        F.mse_loss(critic(batch[0]), batch[1]).backward(retain_graph=True)
        for_critic.step()
        if len(returns) == 2:
            for_actor.zero_grad()
            (returns.pop() + returns.pop()).backward()
            for_actor.step()

    return step


@healthy()
def mask_applied_through_data_at_each_forward(rig):
    layer, mask = rig.use(nn.Linear(4, 4)), torch.ones(4, 4).tril()

    def masked(x):
        layer.weight.data *= mask
        return layer(x)

    return lambda batch: rig.update(masked(masked(masked(batch[0]))).square().mean())


@healthy()
def statistic_in_a_buffer_that_is_nan_at_times(rig):
    rig.model.register_buffer("mean_of_nothing", torch.zeros(()), persistent=False)
    rig.keywords["on_epoch"] = lambda _: rig.model.mean_of_nothing.fill_(torch.nan)
    return plain(rig)


@healthy()
def data_loader_workers(rig):
    rig.data = DataLoader(rig.data, batch_size=None, shuffle=True, num_workers=1)
    return plain(rig)


@healthy(compiled=True)
def compiled_model(rig):
    compiled = torch.compile(rig.model, backend="aot_eager", fullgraph=True)
    return lambda batch: rig.update(F.mse_loss(compiled(batch[0]), batch[1]))


@healthy(compiled=True)
def compiled_step(rig):
    def step(batch):
        rig.optimizer.zero_grad()
        loss = rig.loss(batch)
        loss.backward()
        rig.optimizer.step()
        return loss.detach()

    return torch.compile(step, backend="eager")


def warnings_among(findings):
    return [str(finding) for finding in findings if finding.severity != "info"]


@pytest.mark.filterwarnings("ignore:`torch.jit.script` is deprecated")
@pytest.mark.filterwarnings("ignore:The .grad attribute")  # torch.compile's own doing
@pytest.mark.parametrize("name", PROGRAMS)
def test_no_warning_and_the_same_bits(name):
    program = PROGRAMS[name]
    bare, _, error = as_script(program, watch=False)
    assert error is None
    for trace in (False, True):
        watched, findings, error = as_script(program, trace=trace)
        assert (warnings_among(findings), error) == ([], None)
        torch.manual_seed(0)
        worker = run(Rig().task(program), 3, guard="trace" if trace else "on")
        assert warnings_among(worker.findings) == []
        if not (trace and program.options.get("compiled")):  # the tracer runs it eagerly
            assert_same(state_of(watched.model), state_of(bare.model))
            assert_same(state_of(worker.task.model), state_of(bare.model))


@pytest.mark.parametrize("name", [n for n, p in PROGRAMS.items() if p.options.get("screened")])
def test_the_screen_for_accelerators_passes_good_targets(name, monkeypatch):
    monkeypatch.setattr(step_monitor, "needs_label_check", lambda model: True)
    test_no_warning_and_the_same_bits(name)
