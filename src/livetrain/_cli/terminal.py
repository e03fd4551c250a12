"""Putting errors, notes, runs and slow work into words for a terminal."""

import re
import shlex
import sys
import time
from pathlib import Path

import typer

from livetrain._control import Message, Remedy, Setting, Status

_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")
_OPTIONS = {
    Setting.AXES: "give --axes",
    Setting.BACKGROUND: "give --background",
    Setting.CHANNELS: "give --channel",
    Setting.DATASET: "name the dataset, as in",
    Setting.IGNORE: "give --ignore",
    Setting.NETWORK_FUNCTION: "give --network FILE.py:FUNCTION",
    Setting.PATTERNS: "pick each kind by a pattern:",
    Setting.SPARSE: "give --sparse",
    Setting.TASK: "give --task",
    Setting.WEIGHTS_FOLDER: "give --network dinov2:FOLDER",
}
_SECONDS = 2.0


def text_of(error_or_note: object) -> str:
    """Put an error or a note into the words of the commands."""

    def option_for(remedy: Remedy) -> str:
        return _OPTIONS[remedy.setting] + f" {remedy.value}" * (remedy.value is not None)

    return printable(Message(error_or_note).worded(option_for))


def printable(text: str) -> str:
    """Replace control codes: the text may come from someone else's run folder."""
    return _UNPRINTABLE.sub("?", text)


def describe(status: Status) -> str:
    total = "" if status.epochs is None else f" of {status.epochs}"
    fault = " after a fault" * (status.after_fault and not status.outcome)
    return (
        f"{status.outcome or status.state}{fault} · epoch {status.epoch}{total} · "
        f"step {status.step}"
    )


def quoted(path: Path) -> str:
    """Return a path as one word for the user's shell. Those of Windows take no single quotes."""
    return f'"{path}"' if sys.platform == "win32" else shlex.quote(str(path))


class SlowWork:
    """Tells what `reporting_progress` hears, before a command's own bar. Quick work prints none."""

    def __init__(self) -> None:
        self._activity, self._due_at = "", 0.0

    def __call__(self, activity: str, fraction: float) -> None:
        if activity == self._activity:
            if time.monotonic() < self._due_at:
                return
            typer.echo(f"{activity}: {fraction:.0%}", err=True)
        self._activity, self._due_at = activity, time.monotonic() + _SECONDS
