"""``livetrain check`` runs a script as Python does, and says what is wrong in its training."""

import json
import textwrap

import pytest
from helpers import python
from shortcuts import command, forked, run_forked

TRAINING = """
import torch; torch.manual_seed(0)
from torch import nn

model = nn.Sequential(nn.Linear(4, 8), nn.ReLU(), nn.Linear(8, 3))
optimizer = torch.optim.Adam(model.parameters())

def train(steps, last=nn.Identity()):
    for x in torch.randn(steps, 16, 4):
        loss = nn.functional.cross_entropy(last(model(x)), x[:, :3].argmax(1))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
"""
LOSS_LINE = 10
WATCHED = "  watched: Sequential (67 weights), with Adam\n"


@pytest.fixture
def check(tmp_path):
    """Check a script that can train; return the exit status and the output."""

    def call(ending, *options, arguments=()):
        (file := tmp_path / "train.py").write_text(TRAINING + textwrap.dedent(ending))
        words = ["livetrain", "check", *map(str, options), str(file), *arguments]
        with forked(f"sys.argv = {words!r}; main()") as (process, output):
            text = output.read()
            process.join()
        return process.exitcode, text

    return call


def test_a_sound_script_passes(check):
    assert check("train(40)") == (
        0,
        f"livetrain check: no findings in 40 optimizer steps.\n{WATCHED}",
    )


def test_a_finding_is_printed_as_it_comes_and_written_as_json(check, tmp_path):
    out = tmp_path / "found.json"
    status, text = check("train(9, nn.Softmax(1)); print('done', flush=True)", "--json", out)
    before, after = text.split("done\n")
    assert status == 1
    assert "[loss-input]" in before
    assert f"train.py:{LOSS_LINE}" in after
    report = json.loads(out.read_text())
    (finding,) = report["findings"]
    assert (report["steps"], report["script_status"]) == (9, 0)
    assert (finding["code"], finding["sites"][0]["line"]) == ("loss-input", LOSS_LINE)


def test_it_stops_after_some_steps_and_skips_a_code(check):
    ending = """
    try:
        while True:
            train(5, nn.Softmax(1))
    finally:
        print("cleaned up", flush=True)
    """
    assert check(ending, "--steps", 12, "--ignore", "loss-input") == (
        0,
        f"cleaned up\nlivetrain check: no findings in 12 optimizer steps.\n{WATCHED}",
    )


@pytest.mark.parametrize(
    ("ending", "status", "words"),
    [
        ("raise SystemExit(7)", 7, "no findings"),
        ("raise SystemExit('no data')", 1, "no data\n"),
        ("raise KeyboardInterrupt", 130, "KeyboardInterrupt"),
        ("y = model(torch.ones(4)).exp(); y += 1; y.sum().backward()", 1, "[inplace-write]"),
    ],
)
def test_the_script_ends_as_under_python(check, ending, status, words):
    found, text = check(f"train(2)\n{ending}")
    assert (found, words in text) == (status, True), text
    assert "checking.py" not in text


def test_training_on_a_thread_that_outlives_the_script_is_checked(check):
    ending = """
    import threading
    def later():
        threading.main_thread().join()
        train(9, nn.Softmax(1))
    threading.Thread(target=later).start()
    """
    status, text = check(ending)
    assert (status, "1 warning in 9 optimizer steps" in text) == (1, True), text


@pytest.mark.slow
def test_the_script_sees_what_it_sees_under_python(tmp_path):
    (tmp_path / "beside.py").write_text("NAME = 'beside'")
    opening = "import os, sys; print('torch' in sys.modules)\nos.environ['OMP_NUM_THREADS'] = '1'\n"
    ending = """
import beside, pickle
class Own: ...
train(4)
print(__name__, __file__, sys.argv, beside.NAME, input(), torch.get_num_threads())
print(type(pickle.loads(pickle.dumps(Own()))), model[0].weight.tolist())
{}["missing"]
"""
    source = opening + TRAINING.replace("\nmodel =", "\ntorch.manual_seed(0)\nmodel =") + ending
    (tmp_path / "train.py").write_text(source)
    words, there = ("train.py", "--steps", "3", "--help", "--", "a b"), {"cwd": tmp_path}
    plain = python(*words, check=False, input="typed", **there)
    checked = python("-m", "livetrain", "check", *words, check=False, input="typed", **there)
    assert (checked.returncode, checked.stdout) == (plain.returncode, plain.stdout)
    assert (
        checked.stderr
        == f"{plain.stderr}livetrain check: no findings in 4 optimizer steps.\n{WATCHED}"
    )


def test_an_optimizer_that_holds_the_weights_of_another_copy_is_named(check):
    status, output = check("import copy; model = copy.deepcopy(model); train(20)")
    assert (status, "warning [no-update]" in output, "deepcopy" in output) == (1, True, True)


def test_a_script_that_does_not_train_is_not_called_sound(check):
    status, text = check("")
    assert (status, "nothing was checked" in text) == (3, True)
    status, text = check("model(torch.ones(4)).sum().backward()")
    assert (status, "training was not checked" in text) == (3, True)


LOOP = """
for step in range(40):
    x = torch.randn(16, 4)
    {}
"""
BY_HAND = "[p.data.sub_(p.grad, alpha=1e-3) for p in model.parameters()]"
STEP = "optimizer.zero_grad(); loss.backward(); optimizer.step()"


@pytest.mark.parametrize("is_cleared", [False, True])
@pytest.mark.parametrize(
    "training",
    [
        "model.forward(x).square().mean().backward(); optimizer.step()",
        "model[0].forward(x).square().mean().backward(); optimizer.step()",
        f"optimizer = None; model(x).square().mean().backward(); {BY_HAND}",
    ],
)
def test_training_with_no_call_or_no_optimizer_is_seen(check, training, is_cleared):
    status, text = check(LOOP.format("model.zero_grad(); " * is_cleared + training))
    assert (status, "[stale-gradient]" in text) == (int(not is_cleared), not is_cleared), text
    assert f"in 40 {'updates by hand' if BY_HAND in training else 'optimizer steps'}" in text


def test_it_stops_a_script_that_updates_plain_tensors_by_hand(check):
    ending = """
    del model, optimizer
    w = torch.zeros(4, requires_grad=True)
    while True:
        (torch.randn(16, 4) @ w - 1).square().mean().backward()
        with torch.no_grad():
            w -= 0.1 * w.grad
        w.grad = None
    """
    status, text = check(ending, "--steps", 20)
    assert (status, "no findings in 20 updates by hand" in text) == (0, True), text


@pytest.mark.parametrize(
    ("first", "severity"),
    [("with torch.no_grad(): model(torch.ones(2, 4))", "warning"), ("", "info")],
)
def test_a_whole_run_in_eval_mode_is_named(check, first, severity):
    text = check(f"model.append(nn.Dropout()); model.eval()\n{first}\ntrain(9)")[1]
    assert f"  {severity} [mode-changed]" in text


@pytest.mark.parametrize("at", [0, 30])
@pytest.mark.parametrize(
    ("loss", "words"),
    [
        ("(model(x).abs() + 1 - 9 * bad).log().mean()", "log at train.py:17 made NaN"),
        ("(model(x).abs() + 1 - 9 * bad).sqrt().mean()", "sqrt at train.py:17 made NaN"),
        ("(model(x) / torch.tensor([1.0 - bad])).mean()", "div at train.py:17 made NaN"),
        ("model(x)[: 16 - 16 * bad].mean()", "mean at train.py:17 made NaN"),
        ("(model(x).square() * (1 - bad)).sqrt().mean()", "gradient of sqrt at train.py:17"),
        (
            "model(x.index_fill_(0, torch.tensor(5), 1e39 * bad * torch.ones(()))).mean()",
            "sample 5",
        ),
    ],
)
def test_a_nan_is_traced_to_its_op_or_its_sample(check, loss, words, at):
    status, text = check(LOOP.format(f"bad = int(step == {at}); loss = {loss}; {STEP}"))
    assert (status, words in text, "livetrain.watch" in text) == (1, True, False), text


def test_a_module_is_run_as_python_runs_it(tmp_path):
    (tmp_path / "package").mkdir()
    (tmp_path / "package" / "__main__.py").write_text(
        f"{TRAINING}train(3); import sys; print(sys.argv[1:])"
    )
    words = ["livetrain", "check", "-m", "package", "--steps", "1"]
    text = run_forked(f"os.chdir({str(tmp_path)!r}); sys.argv = {words!r}; main()")
    assert "['--steps', '1']" in text
    assert "no findings in 3 optimizer steps" in text


def test_ctrl_c_while_another_thread_trains_still_gives_the_report(check, tmp_path):
    ending = """
    import signal, threading
    def later():
        threading.main_thread().join()
        train(3)
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        threading.Event().wait()
    signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Thread(target=later).start()
    """
    assert check(ending, "--json", out := tmp_path / "found.json")[0] == 130
    assert json.loads(out.read_text())["steps"] == 3


def test_bad_input_is_refused_before_the_script_runs(tmp_path, capsys):
    (file := tmp_path / "train.py").write_text("raise AssertionError")
    for words, message in (
        ([tmp_path / "absent.py"], "Cannot open"),
        (["--json", tmp_path / "absent" / "a.json", file], "Cannot open"),
        (["--json", file, file], "is no report"),
        (["--ignore", "dead_units", file], "dead-units"),
    ):
        assert command("check", *words)
        assert message in capsys.readouterr().err
    assert file.read_text() == "raise AssertionError"
