import sys

import pytest

from livetrain._cli import main


@pytest.fixture
def livetrain(monkeypatch, capsys):
    """Run a command in this process; return its exit status and its output."""

    def call(*arguments):
        monkeypatch.setattr(sys, "argv", ["livetrain", *map(str, arguments)])
        with pytest.raises(SystemExit) as ended:
            main()
        return ended.value.code, *capsys.readouterr()

    return call
