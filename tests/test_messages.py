"""An error's remedy is data, which the dock and the commands each put into their own words."""

import ast
import pickle
import re
from pathlib import Path

import pytest
import typer

import livetrain as lt
from livetrain._cli import app, terminal
from livetrain._control import Message, Remedy, Setting
from livetrain._io.batches import describe_problem
from livetrain._project.messages import text_of

SOURCE = Path(lt.__file__).parent
FLAG = re.compile(r"(?<![\w-])--[a-z][\w-]+")


def texts_in(file):
    """Yield a module's strings, but for its docstrings."""
    nodes = list(ast.walk(ast.parse(file.read_text(encoding="utf-8"))))
    docstrings = {node.value for node in nodes if isinstance(node, ast.Expr)}
    for node in nodes:
        if isinstance(node, ast.Constant) and node not in docstrings:
            yield str(node.value)


def test_only_the_commands_know_any_flag():
    others = (file for file in SOURCE.rglob("*.py") if "_cli" not in file.relative_to(SOURCE).parts)
    assert [(file, text) for file in others for text in texts_in(file) if FLAG.search(text)] == []


@pytest.mark.parametrize("setting", Setting)
def test_each_setting_has_a_real_flag_in_the_commands_and_none_in_the_dock(setting):
    error = lt.BadInput("It is wrong.", Remedy("{}.", setting, "instance", otherwise="Save it."))
    commands = typer.main.get_command(app).commands.values()
    flags = {flag for command in commands for option in command.params for flag in option.opts}
    assert set(FLAG.findall(terminal.text_of(error))) <= flags
    assert re.fullmatch(r"It is wrong\. [A-Z][^=-]+\.", text_of(error))


def test_a_remedy_outlasts_being_passed_on():
    error = lt.BadInput("It is flat.", Remedy("If not, {}.", Setting.AXES, "ZYX"))
    problem = describe_problem(Path("a.tif"), lt.BadInput(str(pickle.loads(pickle.dumps(error)))))
    assert problem == "a.tif: It is flat. If not, give axes=ZYX."
    assert text_of(problem) == "a.tif: It is flat. If not, set Axes to ZYX."
    assert terminal.text_of(problem) == "a.tif: It is flat. If not, give --axes ZYX."


def test_the_dock_says_what_to_do_in_place_of_a_setting_that_it_lacks():
    note = Message(
        "is white.",
        Remedy("{}.", Setting.BACKGROUND, 255, otherwise="Invert it."),
        Remedy("Or {}.", Setting.IGNORE, 255),
    )
    assert text_of(note) == "is white. Invert it."
    assert terminal.text_of(note) == "is white. Give --background 255. Or give --ignore 255."
    assert text_of(KeyError("a")) == "KeyError: 'a'"
