import pytest
from shortcuts import command


@pytest.fixture
def livetrain(capsys):
    """Run a command in this process; return its exit status and its output."""
    return lambda *arguments: (command(*arguments), *capsys.readouterr())
