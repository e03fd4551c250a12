"""Things that scripts often do, which must neither be disturbed nor give a wrong curve."""

import json
import textwrap

import pytest
import torch
from shortcuts import run_forked

import livetrain as lt
from livetrain._integrity.data.monitor import DataMonitor

OPENING = """
import argparse, copy, gc, json, weakref
import numpy as np, torch
from torch import nn
from torch.nn.functional import cross_entropy, mse_loss
from torch.utils.data import DataLoader, SubsetRandomSampler

torch.manual_seed(0)
data, model, true = torch.randn(24, 4), nn.Linear(4, 4), {}
loader, optimizer = DataLoader(data, 8), torch.optim.SGD(model.parameters(), 0.1)

def note(curve, value):
    true.setdefault(curve, []).append(float(value.detach()))

def step(loss):
    optimizer.zero_grad(); loss.backward(); optimizer.step(); note("loss", loss)

def train():
    model.train()
    for x in loader:
        step(mse_loss(model(x), x))
    model.eval()

@torch.no_grad()
def evaluate(batches):
    return torch.stack([mse_loss(model(x), x) for x in batches]).mean()
"""


@pytest.fixture
def run_of(tmp_path):
    def run_of(ending):
        """Return the run, once its curves are those that the script has noted."""
        file = tmp_path / "train.py"
        file.write_text(OPENING + textwrap.dedent(ending) + "\nprint(json.dumps(true))")
        words = ["livetrain", "run", "--run", str(tmp_path / "run"), str(file)]
        said = run_forked(f"sys.argv = {words!r}; main()")
        true = json.loads(next(x for x in said.splitlines() if x.startswith("{")))
        run = lt.load_run(tmp_path / "run")
        assert {x: list(run.history[x].values) for x in run.history} == {
            name: pytest.approx(values, abs=1e-5) for name, values in true.items()
        }
        assert run.findings == ()
        return run

    return run_of


CURVES = {
    "parts of one data set": """
        loader, held = (
            DataLoader(data, 4, sampler=SubsetRandomSampler(x)) for x in (range(12), range(12, 24))
        )
        for _ in range(2):
            train(); evaluate(loader); note("val/loss", evaluate(held))
        """,
    "a test set of the same size": """
        held, test = DataLoader(data + 1, 8), DataLoader(data + 2, 8)
        for _ in range(2):
            train(); note("val/loss", evaluate(held))
        train(); note("val/loss_2", evaluate(test))
        """,
    "the training rows first, as tensors": """
        held = data + 1
        for _ in range(2):
            train(); evaluate([data]); note("val/loss", evaluate([held]))
        """,
    "both sets of tensors on one line": """
        for _ in range(2):
            train(); note("val/loss", [evaluate([x]) for x in (data, data + 1)][1])
        """,
    "two calls on one line, which are no leak": """
        data = torch.randn(64, 4); loader, X_val = DataLoader(data, 8), torch.randn(32, 4)
        for _ in range(3):
            train(); both = evaluate([data]), evaluate([X_val]); note("val/loss", both[1])
        """,
    "a part of the training set first": """
        part, held = DataLoader(torch.utils.data.Subset(data, range(8)), 8), DataLoader(data + 1, 8)
        for _ in range(2):
            train(); evaluate(part); note("val/loss", evaluate(held))
        """,
    "the training set with no augmentation, known by its name": """
        test, train_set, test_set = evaluate, DataLoader(data - 1, 8), DataLoader(data + 1, 8)
        for _ in range(2):
            train(); test(train_set); note("val/loss", test(test_set))
        """,
    "one forward for the rows of both": """
        for _ in range(2):
            train()
            with torch.no_grad():
                out = model(data)
                train_loss = mse_loss(out[:12], data[:12])
                val_loss = mse_loss(out[12:], data[12:]); note("val/loss", val_loss)
        """,
    "a test before training, and before each validation": """
        test_set, val_set = DataLoader(data + 1, 8), DataLoader(data[:16] + 2, 8)
        evaluate(test_set)
        for _ in range(2):
            train(); note("val/loss_2", evaluate(test_set)); note("val/loss", evaluate(val_set))
        """,
    "a validation from inside the training's function": """
        held, test_set = DataLoader(data + 1, 8), DataLoader(data[:16] + 2, 8)
        def train_epoch(train_loader):
            train(); note("val/loss", evaluate(held))
        for _ in range(2):
            train_loss = train_epoch(loader)
            note("val/loss_2", evaluate(test_set))
        """,
    "a function for each set": """
        sets = [DataLoader(data[:n] + n / 100, 8) for n in (8, 16, 24)]
        def test(): return evaluate(sets[0])
        def validate(): return evaluate(sets[1])
        def evaluate_train(): return evaluate(sets[2])
        test()
        for _ in range(2):
            train(); evaluate_train(); second = test(); first = validate()
            note("val/loss", first); note("val/loss_2", second)
        """,
    "a test set and then a harder one": """
        testloader, noisy = DataLoader(data + 1, 8), DataLoader(data[:16] + 2, 8)
        for _ in range(2):
            train(); note("val/loss", evaluate(testloader)); note("val/loss_2", evaluate(noisy))
        """,
    "a saliency map after the last validation": """
        train(); note("val/loss", evaluate(DataLoader(data + 1, 8)))
        model(data.clone().requires_grad_()).sum().backward()
        """,
    "folds of other sizes": """
        for size in 8, 9, 10:
            model = nn.Linear(4, 4); optimizer = torch.optim.SGD(model.parameters(), 0.1)
            train(); note("val/loss", evaluate(DataLoader(data[:size] + 1, 16)))
        """,
    "a second stage with another loss": """
        held = DataLoader(data + 1, 24)
        train(); note("val/loss", evaluate(held))
        optimizer = torch.optim.SGD(model.parameters(), 0.1); model.train()
        for x in loader:
            step(cross_entropy(model(x), x.argmax(1)))
        with torch.no_grad():
            for x in held:
                note("val/loss", cross_entropy(model.eval()(x), x.argmax(1)))
        """,
    "an average beside the model": """
        average = copy.deepcopy(model); train()
        with torch.no_grad():
            for x in DataLoader(data + 1, 24):
                note("val/loss", mse_loss(model(x), x)); mse_loss(average(x), x)
        """,
    "sums that are no loss of a batch": """
        criterion = lambda a, b: (a - b).square().mean()
        step(criterion(model(data), data)); model.eval(); total_loss = val_loss = 0
        with torch.no_grad():
            for x in DataLoader(data + 1, 8):
                total_loss += (criterion(model(x), x) * len(x)).item()
                val_loss += criterion(model(x), x)
                shown = val_loss.item()
        """,
    "padding": """
        step(cross_entropy(model(data), data.argmax(1))); model.eval()
        targets = torch.tensor([1] * 10 + [-100] * 14)
        with torch.no_grad():
            parts = zip(data.split(8), targets.split(8))
            losses = [cross_entropy(model(x), y, reduction="sum") for x, y in parts]
        note("val/loss", sum(losses) / 10)
        """,
    "weighted samples": """
        def criterion(x):
            return (cross_entropy(model(x), x.argmax(1), reduction="none") * x[:, 0].exp()).mean()

        for x in loader:
            step(criterion(x))
        model.eval(); losses = []
        with torch.no_grad():
            for x in DataLoader(data + 1, 8):
                loss = criterion(x); losses.append(loss.item())
        note("val/loss", torch.tensor(losses).mean())
        """,
    "weighted samples in training only": """
        for x in loader:
            losses = cross_entropy(model(x), x.argmax(1), reduction="none")
            step((losses * (1 + x[:, 0] / 20)).mean())
        model.eval(); val_loss = 0
        with torch.no_grad():
            for x in DataLoader(data + 1, 8):
                val_loss += cross_entropy(model(x), x.argmax(1), reduction="sum").item()
        note("val/loss", torch.tensor(val_loss / 24))
        """,
    "a loss that sums": """
        criterion = nn.CrossEntropyLoss(reduction="sum")
        for x in loader:
            step(criterion(model(x), x.argmax(1)))
        model.eval(); losses = []
        with torch.no_grad():
            for x in DataLoader(data + 1, 8):
                loss = criterion(model(x), x.argmax(1)); losses.append(loss.item())
        note("val/loss", torch.tensor(losses).mean())
        """,
    "a model that is traced": """
        class Net(nn.Linear):
            def forward(self, x):
                return super().forward(x) + x
        model = Net(4, 4); optimizer = torch.optim.SGD(model.parameters(), 0.1)
        for _ in range(2):
            train(); torch.jit.trace(model, data)
        """,
    "a loss on the Jacobian": """
        model.bias.requires_grad_(False)
        for x in loader:
            step(torch.func.vmap(torch.func.jacrev(model))(x).square().mean())
        """,
    "an attack on each training batch": """
        for _ in range(2):
            for x in loader:
                given = x.clone().requires_grad_()
                (way,) = torch.autograd.grad(mse_loss(model.eval()(given), x), given)
                step(mse_loss(model.train()(x + 0.1 * way.sign()), x))
            model.eval(); note("val/loss", evaluate(DataLoader(data + 1, 8)))
        """,
    "a validation under attack": """
        for _ in range(2):
            train(); scores = []
            for x in DataLoader(data + 1, 8):
                change = torch.zeros_like(x, requires_grad=True)
                mse_loss(model(x + change), x).backward()
                scores.append(mse_loss(model(x + change.grad.sign()), x))
            note("val/loss", sum(scores) / 3)
        """,
    "a loss on the slope of the model": """
        def loss_of(x):
            energy = model(x.requires_grad_()).square().sum()
            (slope,) = torch.autograd.grad(energy, x, create_graph=True)
            return mse_loss(slope, x.detach())
        for _ in range(2):
            for x in loader:
                model.train(); step(loss_of(x))
            model.eval()
            note("val/loss", sum(loss_of(x).detach() for x in DataLoader(data + 1, 8)) / 3)
        """,
    "two models in a row, with no no_grad": """
        first, second = model, nn.Linear(4, 4)
        optimizer.add_param_group({"params": second.parameters()})
        for x in loader:
            step(mse_loss(second(first(x)), x))
        first.eval(); second.eval()
        scores = [mse_loss(second(first(x)), x) for x in DataLoader(data + 1, 8)]
        note("val/loss", sum(scores) / 3)
        """,
    "parts of the loss that a loop reads": """
        parts = lambda x: [(y := model(x)).square().mean(), (y - x).abs().mean()]
        step(sum(parts(data))); model.eval()
        with torch.no_grad():
            for x in DataLoader(data + 1, 24):
                both = parts(x)
                for loss in both:
                    loss.item()
                total_loss = sum(both); total_loss.item(); note("val/loss", total_loss)
        """,
    "a step of adaptation before each loss": """
        def adapted(x):
            weights = dict(model.named_parameters())
            way = torch.autograd.grad(mse_loss(model(x[:4]), x[:4]), model.bias)[0]
            weights["bias"] = weights["bias"] - way
            return mse_loss(torch.func.functional_call(model, weights, x[4:]), x[4:]) + 9
        step(adapted(data)); model.eval()
        val_loss = adapted(data + 1); val_loss.item(); note("val/loss", val_loss)
        """,
    "one class for each client": """
        for value in 0, 1, 2:
            model = copy.deepcopy(model); optimizer = torch.optim.SGD(model.parameters(), 0.01)
            for x, y in DataLoader([(x, value) for x in torch.randn(80, 4)], 8):
                step(cross_entropy(model(x), y))
        """,
    "gradients that are thrown away": """
        for x in loader:
            mse_loss(model(x + 1), x).backward(); step(mse_loss(model(x), x))
        """,
    "a backward with a sign": """
        for x in loader:
            optimizer.zero_grad(); real, fake = model(x).mean(), model(-x).mean()
            real.backward(torch.tensor(1.0)); fake.backward(torch.tensor(-1.0))
            optimizer.step(); note("loss", real - fake)
        """,
    "updates by hand": """
        del optimizer
        for _ in range(2):
            model.train().zero_grad(); (loss := mse_loss(model(data), data)).backward()
            for weight in model.parameters():
                weight.data -= 0.1 * weight.grad
            model.eval(); note("loss", loss); note("val/loss", evaluate([data + 1]))
        """,
    "a trained input": """
        model.requires_grad_(False); optimizer = torch.optim.SGD([data.requires_grad_()], 0.1)
        for _ in range(3):
            step(model(data).square().mean())
        """,
    "an encoder that is deleted": """
        encoder = nn.Linear(4, 4); gone = weakref.ref(encoder)
        with torch.no_grad():
            encoder(data)
        del encoder; model(data); gc.collect()
        assert gone() is None
        train()
        """,
}


def test_a_script_that_loads_a_distributed_checkpoint_starts_from_that(run_of):
    run = run_of("""
        from torch.distributed.checkpoint.state_dict import get_state_dict
        optimizer = torch.optim.Adam(model.parameters())
        get_state_dict(model, optimizer)  # which makes an empty step
        model.load_state_dict({"weight": torch.eye(4), "bias": torch.ones(4)})
        train()
        """)
    assert (run.step, run.snapshot(0).state_dict()["bias"].tolist()) == (3, [1] * 4)


@pytest.mark.parametrize("habit", CURVES)
def test_its_curves_are_the_scripts_own(run_of, habit):
    run_of(CURVES[habit])


@pytest.mark.parametrize(
    ("in_forward", "has_previews"),
    [
        ("x = x * args.gain * config['gain'] * Net.gain + sum(x * n for n in (0, 0))", True),
        ("x = x + float(rng.normal()); seen.append(1)", False),
        ("remember()", False),
        ("Net.gain += 1; seen.append(1)", False),
        ("global calls; calls += 1", False),
        ("pass", False),
    ],
)
def test_a_preview_never_reaches_the_scripts_variables(run_of, in_forward, has_previews):
    run = run_of(f"""
    args, config, rng = argparse.Namespace(gain=1), {{"gain": 1}}, np.random.default_rng(0)
    seen, calls = [], 0
    def remember():
        seen.append(1)
    class Net(nn.Conv2d):
        gain = 1
        def forward(self, x):
            {in_forward}
            return super().forward(x)
    model, loader = Net(1, 1, 1), DataLoader(torch.rand(8, 1, 16, 16), 4)
    if {in_forward == "pass"}:
        model.register_forward_hook(lambda *_, seen=seen: seen.append(1))
    optimizer = torch.optim.SGD(model.parameters(), 0.01)
    train(); train()
    assert len(seen) + calls == {0 if has_previews else 4}
    """)
    assert ("samples" in run.history.media) == has_previews


@pytest.mark.parametrize(("flushes", "ends"), [(True, [2, 4]), (False, [1, 2])])
def test_an_epoch_ends_after_the_update_for_its_last_gradients(run_of, flushes, ends):
    run = run_of(f"""
        for _ in range(2):
            model.train()
            for number, x in enumerate(loader):
                optimizer.zero_grad() if number != 1 else None
                (loss := mse_loss(model(x), x) * (number > 0)).backward()
                if number == 1:
                    optimizer.step(); note("loss", loss)
            if {flushes}:
                optimizer.step(); note("loss", loss)
            optimizer.zero_grad(); model.eval()
            note("val/loss", evaluate(DataLoader(data + 1, 8)))
        """)
    assert (run.epoch, list(run.history["val/loss"].steps)) == (2, ends)
    assert run.snapshot(1).step == ends[0]


def test_models_that_take_turns_lose_no_step(tmp_path):
    (file := tmp_path / "train.py").write_text(
        OPENING
        + textwrap.dedent("""
        models = [nn.Linear(4, 4) for _ in range(3)]
        optimizers = [torch.optim.SGD(each.parameters(), 0.1) for each in models]
        for model, optimizer in 2 * list(zip(models, optimizers)):
            train()
        """)
    )
    run_forked(
        f"sys.argv = {['livetrain', 'run', '--run', str(tmp_path / 'a'), str(file)]}; main()"
    )
    assert lt.load_run(tmp_path / "a").step == 18


def test_a_preview_gets_the_models_keywords(run_of):
    run = run_of("""
        class Net(nn.Conv2d):
            def forward(self, x, *, gain):
                return gain * super().forward(x)
        model = Net(1, 1, 1); optimizer = torch.optim.SGD(model.parameters(), 0.01)
        for x in DataLoader(torch.rand(16, 1, 16, 16), 8):
            step(mse_loss(model(x, gain=torch.ones(8, 1, 1, 1)), x))
        """)
    assert "samples" in run.history.media


def test_a_failure_of_the_guard_is_reported_and_does_not_reach_the_script(monkeypatch):
    monkeypatch.setattr(DataMonitor, "before_backward", None)
    model = torch.nn.Linear(1, 1)
    with lt.watch(model) as guard:
        model(torch.ones(1)).backward()
    assert (model.bias.grad, [each.code for each in guard.findings]) == (1, ["check-off"])
