"""The five failures in examples/failures: exact lines when faulty, and clean when mended."""

import importlib.util

import pytest
from helpers import ROOT, lines_of, marked_lines
from shortcuts import run_forked

GALLERY = {
    "preview_from_a_thread_worker": ("preview-leak", "loaded other weights"),
    "nan_loss": ("non-finite", "log at nan_loss.py"),
    "class_missing_from_the_head": ("label-range", "sample 1: mask_09.tif"),
    "clients_share_a_model": ("foreign-access", "Thread 'client_"),
    "shared_loss_term": ("inplace-write", "a.2.weight was saved"),
}


def load(name):
    spec = importlib.util.spec_from_file_location(name, ROOT / f"examples/failures/{name}.py")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


@pytest.mark.parametrize("name", GALLERY)
def test_the_faulty_program_gets_its_lines_and_the_mended_one_nothing(name):
    example, (code, words) = load(name), GALLERY[name]
    finding = example.faulty()[0]
    assert finding.code == code
    assert words in finding.message
    assert lines_of(finding) == marked_lines(example)
    assert all(f"{example.__file__}:{site.line}" in str(finding) for site in finding.sites)
    assert example.mended() == ()


def test_the_shared_loss_term_is_found_with_plain_optimizers_too():
    example = load("shared_loss_term")
    (finding,) = example.train(detach=False, fused=False)
    assert lines_of(finding) == marked_lines(example)


def test_thread_worker_corrupts_the_run_and_livetrain_does_not():
    example = ROOT / "examples/failures/preview_from_a_thread_worker.py"
    output = run_forked(f"run_as_main({str(example)!r})")
    lines = [x for x in output.splitlines() if x.startswith(("thread_worker: ", "livetrain:  "))]
    theirs, ours = ([*map(float, line.split()[1:])] for line in lines)
    assert theirs[0] == ours[0]
    assert theirs[-1] > 10 * ours[-1]
