"""Healthy programs. None may get a warning, and the guard may not change a bit of any."""

import pytest
import torch
from helpers import assert_same, run, state_of, warnings_among
from programs import Rig, as_check_does, as_script

import livetrain as lt
from integrity.healthy import real_models  # noqa: F401
from integrity.healthy.lightning_modules import MODULES, fit
from integrity.healthy.rigs import EPOCHS, LONG, SHORT, LongRig, train_as_script

pytestmark = pytest.mark.usefixtures("no_check_fails_silently")


@pytest.mark.filterwarnings("ignore:`torch.jit.script` is deprecated")
@pytest.mark.filterwarnings("ignore:The .grad attribute")  # torch.compile's own doing
@pytest.mark.parametrize("name", SHORT)
@pytest.mark.slow
def test_a_short_program(name):
    program = SHORT[name]
    bare, _, error = as_script(program, watch=False)
    assert error is None
    # Tracing is slow, and the same in both: so half are traced as scripts, and half in a worker.
    is_even = list(SHORT).index(name) % 2 == 0
    trained = []
    for watch, trace in ("check", False), (True, is_even):
        watched, findings, error = as_script(program, watch=watch, trace=trace)
        assert (warnings_among(findings), error) == ([], None)
        trained.append((watched.model, trace))
    for trace in {False, not is_even}:
        torch.manual_seed(0)
        worker = run(Rig().task(program), 3, guard="trace" if trace else "on")
        assert warnings_among(worker.findings) == []
        trained.append((worker.task.model, trace))
    for model, trace in trained:
        if not (trace and program.options.get("compiled")):  # the tracer runs it eagerly
            assert_same(state_of(model), state_of(bare.model))


def long_task(name):
    torch.manual_seed(0)
    return LongRig().task(LONG[name])


def all_learnt_by(task):
    """With the tensors that only an optimizer holds."""
    groups = (group for each in task.optimizers.values() for group in each.param_groups)
    return state_of(task.model), [group["params"] for group in groups]


@pytest.mark.slow
@pytest.mark.parametrize("name", LONG)
def test_a_long_program(name):
    train_as_script(bare := long_task(name), EPOCHS)
    watched = long_task(name)
    with as_check_does() as guard:
        train_as_script(watched, EPOCHS)
    worker = run(long_task(name), EPOCHS, guard="on")
    warnings = {"script": warnings_among(guard.findings), "worker": warnings_among(worker.findings)}
    assert warnings == {"script": [], "worker": []}
    assert worker.status.state == lt.State.FINISHED
    assert_same(all_learnt_by(watched), all_learnt_by(bare))
    assert_same(all_learnt_by(worker.task), all_learnt_by(bare))


@pytest.mark.filterwarnings("ignore:::lightning")
@pytest.mark.parametrize("name", MODULES)
def test_a_lightning_module(name):
    torch.manual_seed(0)
    fit(bare := MODULES[name]())
    torch.manual_seed(0)
    with lt.watch(watched := MODULES[name]()) as guard:
        fit(watched)
    assert warnings_among(guard.findings) == []
    assert_same(state_of(watched), state_of(bare))
