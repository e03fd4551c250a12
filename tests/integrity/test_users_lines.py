"""Whose line a finding names, where the code is in installed packages."""

import sys
from importlib import import_module

import pytest
import torch
from helpers import batches, lines_of, marked_lines, run

import livetrain as lt

LIBRARY = """
import torch

class Model(torch.nn.Linear):
    def forward(self, x):
        return (-super().forward(x).abs()).log()
"""
PLUGIN = """
import torch, livetrain as lt

def make_task(model):
    def step(batch):
        model(batch).sum().backward()
        optimizer.step()

    optimizer = torch.optim.SGD(model.parameters())
    return lt.Task(model, optimizer, [torch.ones(4)], step)

def failing_step(batch):
    return 1 / 0
"""


@pytest.fixture(params=["site-packages", "target"])
def installed(request, tmp_path, monkeypatch):
    folder = tmp_path / request.param
    for name, source in {"some_library": LIBRARY, "some_plugin": PLUGIN}.items():
        (folder / f"{name}-1.0.dist-info").mkdir(parents=True)
        (folder / name).mkdir()
        (folder / name / "__init__.py").write_text(source)
    monkeypatch.syspath_prepend(folder)
    yield import_module("some_library").Model(4, 2), import_module("some_plugin")
    del sys.modules["some_library"], sys.modules["some_plugin"]


def test_a_librarys_model_is_named_by_the_users_line_that_calls_it(installed):
    def step(batch):
        loss = model(batch[0]).sum()  # <- made
        loss.backward()
        optimizer.step()

    model, _ = installed
    optimizer = torch.optim.SGD(model.parameters())
    (finding,) = run(lt.Task(model, optimizer, batches(), step)).findings
    assert lines_of(finding) == marked_lines(step)
    assert "some_library" not in str(finding)


def test_with_no_step_of_the_users_the_task_is_named(installed):
    model, _ = installed
    task = lt.Task.supervised(model, torch.optim.SGD(model.parameters()), batches(), torch.dist)
    (finding,) = run(task).findings
    assert [(site.role, site.path) for site in finding.sites] == [("task", __file__)]


def test_an_installed_package_that_makes_the_task_is_the_user(installed):
    model, plugin = installed
    (finding,) = run(plugin.make_task(model)).findings
    assert [(site.path, site.line) for site in finding.sites] == [(plugin.__file__, 6)]


def test_an_installed_package_that_has_the_step_is_the_user(installed):
    model, plugin = installed
    task = lt.Task(model, torch.optim.SGD(model.parameters()), [0], plugin.failing_step)
    (finding,) = run(task).findings
    assert [(site.path, site.line) for site in finding.sites] == [(plugin.__file__, 13)]
