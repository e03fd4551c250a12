"""Scripts as people write them: each ends as under Python, and its run has its own numbers."""

import json
from pathlib import Path

import pytest
import torch
from helpers import assert_same
from shortcuts import run_forked

import livetrain as lt

STYLES = Path(__file__).with_name("styles")
WITH_PICTURES = {"classifier", "gan", "segmenter"}
SLOW = {"compiled", "with_lightning", "with_trainer"}


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(x.stem, marks=[pytest.mark.slow] * (x.stem in SLOW))
        for x in sorted(STYLES.glob("*.py"))
    ],
)
def test_a_script_is_a_run_and_changes_no_bit(name, tmp_path):
    script, quiet = str(STYLES / f"{name}.py"), "os.dup2(os.open(os.devnull, os.O_WRONLY), 2)"
    plain = run_forked(f"{quiet}; run_as_main({script!r}, {str(tmp_path / 'plain')!r})")
    words = ["livetrain", "run", "--run", str(tmp_path / "run"), script, str(tmp_path / "ours")]
    patient = "import livetrain._engine.scripts.samples as s; s._FREE_SECONDS = 1e9"
    assert run_forked(f"{quiet}; {patient}; sys.argv = {words!r}; main()") == plain
    weights, run = torch.load(tmp_path / "plain"), lt.load_run(tmp_path / "run")
    assert_same(torch.load(tmp_path / "ours"), weights)
    assert_same(dict(run.snapshot().state_dict()), dict(weights))

    said = json.loads(plain.splitlines()[-1])
    assert (run.epoch, run.step) == (said["epochs"], len(said["curves"]["loss"]))
    assert set(run.history) == set(said["curves"])
    for curve, values in said["curves"].items():
        assert run.history[curve].values == pytest.approx(values, abs=1e-4), curve
    assert [str(each) for each in run.findings if each.severity != "info"] == []
    assert run.layers
    assert run.history.learning_rates
    assert lt.connect(run.path).status.outcome == "completed"
    assert len(run.history.media.get("samples", ())) == 3 * (name in WITH_PICTURES)
