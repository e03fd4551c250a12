"""A program that follows the docs of a release keeps working.

`names.json` has the names that those docs show, with their parameters. Before a release, run this
file as a script, to list the other names. Run it again with those that the docs now show.
"""

import dataclasses
import inspect
import json
import sys
from enum import Enum
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest
import torch
import typer

import livetrain as lt
from livetrain._cli import app
from livetrain.segmentation import Example, make_task

FILE = Path(__file__).with_name("names.json")
RELEASED = json.loads(FILE.read_text())
MODULES = ["", ".lightning", ".loggers", ".plugin", ".qt", ".segmentation", ".transformers"]
MODULES += [".denoising"]


def parameters(function):
    """Return [name, kind, default] for each parameter."""
    return [
        [p.name, p.kind.name, None if p.default is p.empty else repr(p.default)]
        for p in inspect.signature(function).parameters.values()
        if not p.name.startswith("_")
    ]


def members(thing):
    """Yield the public names that livetrain gives a class or an object, with any parameters."""
    kind = thing if inspect.isclass(thing) else type(thing)
    own = [base for base in kind.__mro__ if base.__module__.startswith("livetrain")]
    names = {name for base in own for name in vars(base)}
    if dataclasses.is_dataclass(kind):
        names |= {field.name for field in dataclasses.fields(kind)}
    if thing is not kind:
        names |= set(getattr(thing, "__dict__", ()))
    for name in sorted(name for name in names if not name.startswith("_")):
        member = inspect.getattr_static(thing, name, None)
        member = member.__func__ if isinstance(member, classmethod) else member
        is_function = inspect.isfunction(member) or inspect.ismethod(member)
        yield name, parameters(member) if is_function else None


def returned_objects(folder):
    """Return the objects that programs get from livetrain, but cannot import."""
    task = make_task([Example.of(np.eye(8), np.eye(8))])
    with lt.TrainingWorker(task, 0, run_dir=folder) as worker:
        worker.start()
        worker.wait()
    model, given = torch.nn.Linear(1, 1), []
    with lt.TrainingWorker.from_loop(given.append, model, torch.optim.SGD(model.parameters())) as w:
        w.start()
        w.wait()
    return {
        "task": task,
        "worker": worker,
        "worker.events": worker.events,
        "worker.events.status_changed": worker.events.status_changed,
        "worker.history": worker.history,
        "load_run().snapshot()": lt.load_run(folder).snapshot(),
        "from_loop(train): run": given[0],
        "watch()": lt.watch(model),
    }


def public_names(folder):
    found = {}
    for module in (import_module(f"livetrain{name}") for name in MODULES):
        for name in module.__all__:
            thing, path = getattr(module, name), f"{module.__name__}.{name}"
            is_error = inspect.isclass(thing) and issubclass(thing, BaseException)
            is_plain = is_error or isinstance(thing, type(Enum))
            found[path] = None if is_plain else parameters(thing)
            if is_error:
                found |= {f"{path} is a {base.__name__}": None for base in thing.__mro__[1:-2]}
            elif inspect.isclass(thing):
                found |= {f"{path}.{name}": given for name, given in members(thing)}
    for path, thing in returned_objects(folder).items():
        found |= {f"{path}.{name}": given for name, given in members(thing)}
    for name, command in typer.main.get_command(app).commands.items():
        arguments = [p for p in command.params if p.param_type_name == "argument"]
        found[f"$ livetrain {name}"] = [
            [p.name, "POSITIONAL_ONLY", None if p.required else repr(p.default)] for p in arguments
        ] + [
            [flag, "KEYWORD_ONLY", None if p.required else repr(p.default)]
            for p in command.params
            if p not in arguments
            for flag in p.opts
        ]
    return found


def breaks(old, new):
    """Return the parameters that make a call fail, or mean something else, which worked before."""
    positional = [each for each in old if each[1].startswith("POSITIONAL")]
    moved = [a for a, b in zip(positional, new, strict=False) if a[0] != b[0]]
    now = {name: (kind, default) for name, kind, default in new}
    changed = [
        name
        for name, kind, default in old
        if name not in now or now[name][0] != kind or default not in (None, now[name][1])
    ]
    known = {name for name, _, _ in old}
    required = [n for n, kind, x in new if n not in known and x is None and "VAR" not in kind]
    return moved + changed + required


def test_every_released_name_is_still_there_and_takes_the_same_calls(tmp_path):
    now = public_names(tmp_path)
    assert RELEASED.keys() - now.keys() == set()
    broken = {name: breaks(old, now[name] or []) for name, old in RELEASED.items() if old}
    assert {name: each for name, each in broken.items() if each} == {}


@pytest.mark.parametrize(
    "changed", [lambda b, a=1: 0, lambda a: 0, lambda a, b=2: 0, lambda a, b=1, *, c: 0]
)
def test_a_changed_signature_is_noticed(changed):
    old = parameters(lambda a, b=1: 0)
    assert breaks(old, parameters(changed))
    assert not breaks(old, parameters(lambda a, b=1, c=2: 0))


if __name__ == "__main__":
    from tempfile import TemporaryDirectory

    with TemporaryDirectory() as folder:
        now = public_names(folder)
    names = sorted(({name: now[name] for name in sys.argv[1:]} | RELEASED).items())
    print(*sorted(now.keys() - dict(names).keys()), sep="\n")
    lines = (f"{json.dumps(name)}: {json.dumps(given)}" for name, given in names)
    FILE.write_text("{\n" + ",\n".join(lines) + "\n}\n")
