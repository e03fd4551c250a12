"""``livetrain run``: steering a script through its folder, and what the script sees of that."""

import json
import os
import signal
import subprocess
import sys
import textwrap
from contextlib import contextmanager

import pytest
import torch
from helpers import PATIENCE, assert_same
from shortcuts import command, forked

import livetrain as lt

OPENING = """
import itertools, os, sys
import torch
from torch import nn
from torch.utils.data import DataLoader
import livetrain as lt

torch.manual_seed(0)
model = nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1d(8), nn.Tanh(), nn.Linear(8, 1))
optimizer = torch.optim.Adam(model.parameters(), 0.01)
loader = DataLoader(torch.randn(24, 4), 8, shuffle=True)

def step(x):
    loss = nn.functional.mse_loss(model(x), x[:, :1])
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    return loss

def train(epochs):
    for _ in range(epochs):
        for x in loader:
            step(x)

def wait_for_the_test():
    print("waiting", flush=True)
    open(sys.argv[1]).close()
"""


class Job:
    """A script under ``livetrain run``. It stands at each ``wait_for_the_test()`` until `go_on`."""

    def __init__(self, process, output, folder):
        self.process, self._output, self.folder = process, output, folder / "run"
        self._gate, self.said = folder / "gate", ""

    def read_to(self, words):
        for line in self._output:
            self.said += line
            if words in line:
                return lt.connect(self.folder)
        pytest.fail(self.said)

    def go_on(self):
        self._gate.open("w").close()

    def end(self):
        self.said += self._output.read()
        self.process.join()
        return self.process.exitcode

    def park(self, at="epoch"):
        """Pause it at the first such boundary after its next wait."""
        run = self.read_to("waiting")
        run.request_pause(at=at)
        self.go_on()
        return run, run.pause(PATIENCE, at=at)


@pytest.fixture
def start(tmp_path):
    @contextmanager
    def start(ending, *options):
        (file := tmp_path / "train.py").write_text(OPENING + textwrap.dedent(ending))
        os.mkfifo(tmp_path / "gate")
        words = ["livetrain", "run", "--run", tmp_path / "run", *options, file, tmp_path / "gate"]
        with forked(f"sys.argv = {list(map(str, words))!r}; main()") as (process, output):
            yield Job(process, output, tmp_path)

    return start


@pytest.fixture
def complete(start):
    def complete(ending, *options, status=0):
        with start(ending, *options) as job:
            assert job.end() == status, job.said
        return lt.load_run(job.folder), job.said

    return complete


@pytest.fixture
def rewound(start):
    def rewound(ending):
        """Rewind it to epoch 1 after its wait, and let it pass its own asserts."""
        with start(ending) as job:
            run, _ = job.park()
            run.rewind(1)
            run.resume()
            assert job.end() == 0, job.said
        return run

    return rewound


def test_a_pause_parks_it_and_changes_no_bit(start, tmp_path):
    ending = """
    import copy
    twin, state = copy.deepcopy((model, optimizer)), torch.get_rng_state()
    train(2); wait_for_the_test(); train(2)
    first, (model, optimizer) = model.state_dict(), twin
    torch.set_rng_state(state)
    train(4)
    torch.testing.assert_close(first, model.state_dict(), rtol=0, atol=0)
    """
    with start(ending) as job:
        run, status = job.park()
        assert (status.state, status.epoch, status.step) == ("paused", 3, 9)
        assert (run.snapshot().step, len(run.history["loss"])) == (9, 9)
        assert run.layers["Sequential.3"].weight_norm > 0
        run.resume()
        assert job.end() == 0, job.said


def test_a_pause_before_any_training_parks_it_before_its_first_step(start):
    with start("wait_for_the_test(); train(1)") as job:
        run, status = job.park()
        assert (status.state, status.step, run.checkpoints) == ("paused", 0, (0,))
        run.resume()
        assert job.end() == 0


@pytest.mark.parametrize("has_trained", [False, True])
def test_a_stop_ends_it_as_sys_exit_would(start, has_trained):
    ending = f"""
    try:
        train({int(has_trained)}); wait_for_the_test(); train(10**9)
    finally:
        print("cleaned up", flush=True)
    """
    with start(ending) as job:
        run = job.read_to("waiting")
        run.stop()
        job.go_on()
        assert (job.end(), "cleaned up" in job.said) == (0, True)
    assert (run.status.outcome, run.status.step) == ("stopped", 4 * has_trained)


@pytest.mark.parametrize(
    "own_rate",
    [
        "optimizer.param_groups[0]['lr'] = 0.01 * 0.9**n",
        "n and schedule.step()",
    ],
)
def test_a_rate_set_by_hand_scales_the_scripts_own(start, own_rate):
    ending = f"""
    if {"schedule" in own_rate}:
        schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda n: 0.9**n)
    for n in range(12):
        {own_rate}
        n == 5 and wait_for_the_test()
        step(torch.randn(8, 4))
    """
    with start(ending) as job:
        run, _ = job.park("step")
        assert command("set", job.folder, "--learning-rate", 1e-4) == 0
        run.resume()
        assert job.end() == 0, job.said
    rates = run.history.learning_rates["learning_rate"].values
    assert 0.89e-4 < rates[6] <= 1e-4
    assert rates[-1] == pytest.approx(rates[-2] * 0.9) == pytest.approx(rates[6] * 0.9**5, rel=0.12)


def test_a_rewind_takes_back_the_weights_and_the_optimizer_but_not_the_rate(start, capsys):
    ending = """
    import copy
    train(1)
    first = copy.deepcopy((model.state_dict(), optimizer.state_dict()["state"]))
    optimizer.param_groups[0]["lr"] = 0.002
    train(1); wait_for_the_test(); train(1)
    now = model.state_dict(), optimizer.state_dict()["state"]
    torch.testing.assert_close(now, first, rtol=0, atol=0)
    assert optimizer.param_groups[0]["lr"] == 0.002
    train(1)
    """
    with start(ending) as job:
        run, _ = job.park()
        assert command("rewind", job.folder, 1) == 0
        assert "Its data and its schedule go on" in capsys.readouterr().out
        assert (run.status.epoch, run.checkpoints) == (1, (0, 1))
        run.resume()
        assert job.end() == 0, job.said
    assert run.history["loss"].steps == tuple(range(1, 7))
    assert any("the data goes on" in mark.text for mark in run.history.marks)
    for words in ("resume", job.folder), ("rewind", job.folder, 1):
        assert command(*words) == 2
        assert "The script that trained" in capsys.readouterr().err
    assert run.checkpoints == (0, 1, 2)


def test_a_rewind_does_not_give_one_trial_the_weights_of_another(start):
    ending = """
    import copy
    train(1)
    model = copy.deepcopy(model); optimizer = torch.optim.SGD(model.parameters(), 0.01)
    train(1); wait_for_the_test(); train(1)
    """
    with start(ending) as job:
        run, _ = job.park()
        with pytest.raises(lt.BadInput, match=r"made anew since\. Choose a later epoch"):
            run.rewind(1)
        run.rewind(2)
        run.resume()
        assert job.end() == 0, job.said


def test_a_rewind_between_two_steps_of_a_gan_leaves_no_broken_graph(start):
    ending = """
    maker, steps = nn.Linear(4, 4), itertools.count()
    second = torch.optim.SGD(maker.parameters(), 0.01)
    for n in range(3):
        for x in loader:
            next(steps) == 3 and wait_for_the_test()
            fake = maker(maker(x))
            step(fake.detach())
            second.zero_grad(); model(fake).square().mean().backward(); second.step()
    """
    with start(ending) as job:
        run, status = job.park("step")
        assert status.step == 4
        run.rewind(0)
        run.resume()
        assert job.end() == 0, job.said
    assert {name.split(".")[0] for name in run.snapshot().state_dict()} == {"Linear", "Sequential"}


NAN = (
    "train(2); step(torch.full((8, 4), torch.nan)); train(1); print(step(torch.randn(8, 4)).item())"
)


def test_a_fault_parks_it_if_that_is_asked_for(start):
    with start(NAN, "--on-fault", "pause") as job:
        run = job.read_to("is parked")
        status = run.pause(PATIENCE, at="step")
        assert (status.step, status.after_fault) == (7, True)
        assert run.snapshot().state_dict()["3.weight"].isfinite().all()
        run.rewind(2)
        run.resume()
        assert (job.end(), "nan" in job.said.split("is parked")[1]) == (0, False), job.said


def test_otherwise_a_fault_is_only_named(complete):
    run, said = complete(NAN)
    (finding,) = (each for each in run.findings if each.severity == "error")
    assert (finding.code, finding.step, "nan\n" in said) == ("non-finite", 6, True)
    assert run.snapshot("best").state_dict()["3.weight"].isfinite().all()


@pytest.mark.parametrize(
    ("ending", "status", "outcome"),
    [
        ("{}['a']", 1, "failed"),
        ("sys.exit(7)", 7, "failed"),
        ("raise KeyboardInterrupt", 130, "stopped"),
    ],
)
def test_however_it_ends_its_last_steps_are_kept(complete, ending, status, outcome):
    run, said = complete(f"train(1); step(torch.randn(8, 4))\n{ending}", status=status)
    assert (run.step, lt.connect(run.path).status.outcome) == (4, outcome)
    assert said.count("KeyError") == (status == 1)


def test_a_stopped_script_that_takes_its_time_to_end_is_not_complete(start):
    ending = """
    import threading
    from livetrain._engine.scripts.loop import ScriptLoop
    try:
        step(x := torch.randn(8, 4)); wait_for_the_test(); step(x)
    finally:
        looked, look = threading.Event(), ScriptLoop._ends_early
        ScriptLoop._ends_early = lambda self: (look(self), looked.set())[0]
        looked.wait()
    """
    with start(ending) as job:
        run, _ = job.park("step")
        run.stop()
        assert job.end() == 0, job.said
    assert run.status.outcome == "stopped"


def test_sigterm_saves_it_and_then_ends_it(start):
    with start("train(1); step(torch.randn(8, 4)); wait_for_the_test(); train(10**9)") as job:
        run, _ = job.park("step")
        os.kill(job.process.pid, signal.SIGTERM)
        assert job.end() == -signal.SIGTERM
    assert (run.status.outcome, run.status.step) == ("stopped", 5)


@pytest.mark.parametrize(
    ("loop", "options", "ends"),
    [
        ("for x in itertools.islice(itertools.cycle(loader), 210): step(x)", (), [3, 103, 203]),
        ("for _ in range(110): step(next(iter(loader)))", (), [100]),
        ("for x in list(loader) * 2: step(x)", (), [6]),
        ("train(2)", ("--epoch-steps", 4), [4]),
        ("for _ in range(2):\n for x, _ in zip(loader, DataLoader(range(9))): step(x)", (), [3, 6]),
        ("for _ in range(2):\n for x in DataLoader(torch.randn(16, 4), 8): step(x)", (), [2, 4]),
        (
            "for _ in range(2):\n for x in loader:\n  step(x)\n"
            "  with torch.no_grad(): [model.eval()(y) for y in DataLoader(x, 4)]\n  model.train()",
            (),
            [3, 6],
        ),
    ],
)
def test_where_epochs_end(complete, loop, options, ends):
    run, _ = complete(loop, *options)
    assert list(run.checkpoint_steps.values()) == [0, *ends]


def test_the_best_epoch_goes_by_the_validation_that_follows_it(complete):
    ending = """
    for off in (3, 0, 2):
        train(1)
        model.eval()
        with torch.no_grad():
            for x in DataLoader(torch.randn(10, 4), 4):
                nn.functional.mse_loss(model(x), x[:, :1] + off)
        model.train()
    with torch.no_grad():
        for x in DataLoader(torch.randn(10, 4), 4):
            nn.functional.mse_loss(model.eval()(x), x[:, :1])
    """
    run, _ = complete(ending)
    assert (run.best_epoch, run.history["val/loss"].steps) == (2, (3, 6, 9))
    assert run.history["val/loss_2"].steps == (9,)


def test_training_on_another_thread_is_followed(complete):
    run, _ = complete("import threading; threading.Thread(target=train, args=[2]).start()")
    assert (run.epoch, run.step) == (2, 6)


def test_what_a_script_logs_lands_on_its_step(complete):
    ending = """
    lt.log(note="before")
    for n in range(1, 4):
        loss = model(torch.randn(8, 4)).square().mean()
        lt.log(inside=n)
        optimizer.zero_grad(); loss.backward(); optimizer.step()
        lt.log(after=torch.tensor(n), loss=7, picture=torch.rand(3, 5, 6))
    lt.log(wrong=[1, 2])
    """
    run, said = complete(ending)
    for name in "inside", "after":
        assert run.history[name] == lt.Series(steps=(1, 2, 3), values=(1, 2, 3))
    assert (run.history["loss"].steps, run.history["loss"].values[-1]) == ((1, 2, 3), 7)
    assert [each.read() for each in run.history.media["note"]] == ["before"]
    assert [each.read().shape for each in run.history.media["picture"]] == [(5, 6, 3)] * 3
    assert "got a list for 'wrong'" in said


def test_it_records_where_it_came_from_and_nothing_of_the_environment(complete, tmp_path):
    git = ["git", "-C", tmp_path, "-c", "user.name=A", "-c", "user.email=a@example.org"]
    for words in ["init", "-q"], ["commit", "-q", "--allow-empty", "-m", "first"]:
        subprocess.run([*git, *words], check=True)
    run, _ = complete("os.environ['TOKEN'] = 'a secret'; train(1)")
    origin = run.settings["script"]
    assert origin["command"] == [str(tmp_path / "train.py"), str(tmp_path / "gate")]
    assert (
        origin["git"]["commit"]
        == subprocess.check_output([*git, "rev-parse", "HEAD"], text=True).strip()
    )
    assert origin["packages"]["torch"] == torch.__version__
    stored = (run.path / "run.json").read_text()
    assert [word for word in ("a secret", os.environ["PATH"]) if word in stored] == []


def test_a_folder_that_holds_a_run_is_refused_before_the_script_starts(complete, tmp_path, capsys):
    run, _ = complete("train(1)")
    (tmp_path / "train.py").write_text("raise AssertionError")
    assert command("run", "--run", run.path, tmp_path / "train.py") == 2
    assert "already holds a run" in capsys.readouterr().err


@pytest.mark.slow
@pytest.mark.parametrize("wrap", ["nn.parallel.DistributedDataParallel", "fully_shard"])
def test_under_torchrun_all_ranks_are_steered_as_one(wrap, tmp_path):
    ending = f"""
    import json
    import torch.distributed as dist
    from torch.distributed.fsdp import fully_shard
    dist.init_process_group("gloo")
    inner, rank = model, dist.get_rank()
    model = {wrap}(model)
    optimizer = torch.optim.Adam(model.parameters(), 0.01)
    def weights():
        weight = inner[0].weight
        return getattr(weight, "full_tensor", weight.detach)().tolist()
    loader = DataLoader(torch.randn(48, 4)[rank::2], 8)
    train(1)
    first = weights()
    train(1)
    rank or wait_for_the_test()
    train(1)
    assert weights() == first
    train(1)
    with open(sys.argv[1] + str(rank), "w") as file:
        json.dump([optimizer.param_groups[0]["lr"], weights()], file)
    dist.destroy_process_group()
    """
    (file := tmp_path / "train.py").write_text(OPENING + textwrap.dedent(ending))
    os.mkfifo(tmp_path / "gate")
    launch = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--nproc-per-node=2"]
    words = [
        *launch,
        "-m",
        "livetrain",
        "run",
        "--run-dir",
        tmp_path / "run",
        file,
        tmp_path / "gate",
    ]
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen(words, **streams) as process:
        try:
            job = Job(process, process.stdout, tmp_path)
            run, status = job.park()
            assert (status.state, status.epoch) == ("paused", 3)
            run.rewind(1)
            run.set_learning_rate(1e-3)
            run.resume()
            said = process.stdout.read()
            assert process.wait() == 0, said
        finally:
            process.terminate()
    first, second = (json.loads((tmp_path / f"gate{n}").read_text()) for n in "01")
    assert first == second == [1e-3, first[1]]
    assert (run.status.outcome, run.status.epoch) == ("completed", 2)
    assert_same(run.snapshot().state_dict()["0.weight"], torch.tensor(first[1]))


@pytest.mark.parametrize(
    ("change", "rate"),
    [
        ("optimizer.load_state_dict(saved)", 1e-4),
        ("optimizer = torch.optim.Adam(model.parameters(), 0.01)", 1e-4),
        ("optimizer = torch.optim.SGD(model.parameters(), 0.1)", 0.1),
    ],
)
def test_a_rate_set_by_hand_outlasts_its_optimizer_but_not_its_kind(start, change, rate):
    ending = f"""
    train(1); saved = optimizer.state_dict(); wait_for_the_test(); train(1)
    {change}
    train(1)
    assert abs(optimizer.param_groups[0]["lr"] - {rate}) < 1e-12
    """
    with start(ending) as job:
        run, _ = job.park()
        run.set_learning_rate(1e-4)
        run.resume()
        assert job.end() == 0, job.said


def test_a_rewind_takes_back_loose_tensors_and_outlasts_a_change_of_optimizer(rewound):
    ending = """
    heat = torch.zeros(1, requires_grad=True)
    cooler, plain = torch.optim.Adam([heat], 0.1), step
    def step(x):
        plain(x)
        heat_loss = 100 * heat.exp().sum()
        cooler.zero_grad(); heat_loss.backward(); cooler.step()
    train(1)
    first = heat.item(), model[0].weight.sum().item()
    optimizer = torch.optim.SGD(model.parameters(), 0.01, 0.9)
    train(1); wait_for_the_test(); train(1)
    assert (heat.item(), model[0].weight.sum().item()) == first and not optimizer.state
    """
    run = rewound(ending)
    assert max(run.history["loss"].values) < 10 < min(run.history["heat_loss"].values)


def test_a_rate_that_is_set_after_a_rewind_at_an_epochs_last_step_holds(start):
    ending = """
    for epoch in range(4):
        for n, x in enumerate(loader, 3 * epoch + 1):
            n == 9 and wait_for_the_test()
            step(x)
            optimizer.param_groups[0]["lr"] = 0.01 - 0.0001 * n
    """
    with start(ending) as job:
        run, _ = job.park("step")
        run.rewind(1)
        run.set_learning_rate(1e-4)
        run.resume()
        assert job.end() == 0, job.said
    assert max(run.history.learning_rates["learning_rate"].values[-3:]) <= 1e-4


def test_a_rate_that_is_set_just_before_the_scripts_own_drop_is_dropped_too(start):
    ending = """
    for epoch in range(4):
        optimizer.param_groups[0]["lr"] = 0.01 * 0.1 ** (epoch // 3)
        epoch == 2 and wait_for_the_test()
        train(1)
    assert abs(optimizer.param_groups[0]["lr"] - 0.0005) < 1e-12
    """
    with start(ending) as job:
        run, _ = job.park()
        run.set_learning_rate(0.005)
        run.resume()
        assert job.end() == 0, job.said


def test_a_rewind_takes_back_what_an_optimizer_learns_in_its_groups(rewound):
    ending = """
    class Growing(torch.optim.SGD):
        def __init__(self, weights, lr):
            super().__init__(weights, lr)
            self.defaults["reach"] = self.param_groups[0]["reach"] = 0
        def step(self):
            self.param_groups[0]["reach"] += 1
            super().step()
    optimizer = Growing(model.parameters(), 0.01)
    (group,) = optimizer.param_groups
    group["lr_scale"] = 1
    train(1)
    group["weight_decay"] = group["lr_scale"] = 0.1
    train(1); wait_for_the_test(); train(1)
    assert (group["reach"], group["weight_decay"], group["lr_scale"]) == (3, 0.1, 0.1)
    """
    rewound(ending)


def test_a_rewind_does_not_give_one_layer_the_optimizers_state_of_another(rewound):
    ending = """
    optimizer = torch.optim.Adam(model[0].parameters(), 0.01)
    train(1)
    optimizer = torch.optim.Adam(model[3].parameters(), 0.01)
    train(1); wait_for_the_test(); train(1)
    assert not optimizer.state
    train(1)
    """
    rewound(ending)
