"""One writer for a folder, also where locks do not reach other machines."""

import os
import re
import uuid
from contextlib import suppress
from pathlib import Path

from livetrain._control import RunInUse
from livetrain._runs.remote.liveness import live_writer

_NAME = re.compile(r"writer-[0-9a-f]{32}")


class Claim:
    """An empty file whose name says who may write. The next writer renames it.

    Of two that try at once, only one can rename it, and that needs no room on the disk. Make it
    while holding the folder's lock, whose identity is ``lock``. That blocks until it is known
    whether the last writer lives.
    """

    def __init__(self, run: Path, lock: str) -> None:
        self.name = f"writer-{uuid.uuid4().hex}"
        self._run = run
        self._valid = self._names()
        if beat := live_writer(run, lock):
            raise RunInUse(
                f"Another worker is writing to {run}, on {beat.machine!r:.80}. End that one first "
                "with `livetrain stop`, or use another folder."
            )

    def take(self) -> None:
        """Become the writer, unless another has since this was made."""
        own = self._run / self.name
        if self._names() != self._valid:
            raise self._taken_over()
        try:
            (self._run / min(self._valid)).rename(own) if self._valid else own.touch()
        except FileNotFoundError:
            raise self._taken_over() from None
        except OSError:  # a failing disk should not keep a run from being opened
            return
        for name in self._valid:  # copies of a folder over each other leave several
            with suppress(OSError):
                (self._run / name).unlink()
        if self._names() - self._valid - {self.name}:  # both have found none to rename
            own.unlink(missing_ok=True)
            raise self._taken_over()
        self._valid = {self.name}

    def check(self) -> None:
        """Raise `RunInUse` if another writer has taken over. Any thread."""
        if (names := self._names()) and names.isdisjoint(self._valid):
            raise self._taken_over()

    def _names(self) -> set[str]:
        return set(filter(_NAME.fullmatch, os.listdir(self._run)))  # noqa: PTH208

    def _taken_over(self) -> RunInUse:
        return RunInUse(
            f"Another worker has taken over {self._run}. Leave the run to that one, or use "
            "another folder."
        )
