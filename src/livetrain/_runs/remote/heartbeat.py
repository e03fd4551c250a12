"""``status.json``: how a run's process is doing, and its answers to commands."""

import json
import re
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import NamedTuple

from livetrain._control import Outcome, State, Status, parse_json, replacing

NAME = "status.json"
RECEIVED, DONE = "received", "done"


class Answer(NamedTuple):
    """``kind`` is `RECEIVED`, `DONE` or the name of an error."""

    kind: str
    message: str = ""


@dataclass(frozen=True, kw_only=True)
class Heartbeat:
    """It has no time and no process id, because those mean nothing on another machine.

    Attributes
    ----------
    writer : str
        A random name for the worker, to which commands are addressed.
    count : int
        Rises with each beat.
    lock : str
        The identity of the lock that the worker holds, as `probe_lock` gives it.
    """

    writer: str
    count: int
    machine: str
    lock: str
    status: Status
    can_rewind: bool
    answers: Mapping[str, Answer]

    def __post_init__(self) -> None:
        status = self.status
        if not re.fullmatch("[0-9a-f]{32}", self.writer):  # it becomes part of a file's name
            raise ValueError("not a writer's name")
        counts = status.epoch, status.step, status.epochs or 0, status.steps_per_epoch or 0
        if not all(0 <= count < 2**63 for count in counts):
            raise ValueError("not a count")

    def write(self, run: Path) -> None:
        # A sync would wait behind a large checkpoint, and that would look like death.
        with replacing(run / NAME, durable=False) as partial:
            partial.write_text(json.dumps(asdict(self)))


def read_heartbeat(run: Path) -> Heartbeat | None:
    """Return None if there is none, or none that can be read at the moment."""
    try:
        return parse_json(Heartbeat, (run / NAME).read_bytes())
    except (OSError, ValueError):
        return None


def note_rewind(run: Path, epoch: int, step: int) -> None:
    """Have the last beat of a run that has ended say where it is now."""
    if (beat := read_heartbeat(run)) and beat.status.step > step:
        status = replace(beat.status, state=State.FINISHED, outcome=Outcome.STOPPED)
        status = replace(status, epoch=epoch, step=step)
        replace(beat, count=beat.count + 1, status=status).write(run)
