"""A command: one small JSON file, addressed by its name to one worker.

It lies in the run folder itself, so the folder's permissions decide who may steer. And a network
file system lists that folder afresh for the worker, which renames a file there at each heartbeat.
"""

import json
import os
import platform
import re
import threading
import uuid
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from time import monotonic
from typing import Any, NamedTuple, Self

from livetrain._control import BadInput, Status, replacing
from livetrain._runs.remote.heartbeat import DONE, RECEIVED, Answer, Heartbeat

_NAME = re.compile(r"command-([0-9a-f]{32})-([\w-]{1,64})\.json")
_MAX_BYTES = 4096
_ANSWER_SECONDS = 120.0  # for how long an answer is repeated, since a client may miss many beats


class Command(NamedTuple):
    """The file of a command. ``key`` is what the answer is filed under."""

    run: Path
    writer: str
    key: str

    @classmethod
    def post(cls, run: Path, writer: str, content: Mapping[str, Any]) -> Self:
        command = cls(run, writer, uuid.uuid4().hex)
        try:
            text = json.dumps({**content, "from": platform.node()}, default=lambda x: x.item())
        except (AttributeError, RuntimeError, TypeError, ValueError):
            raise BadInput(f"A command takes only numbers and text, not {content}.") from None
        try:
            with replacing(command.path, durable=False) as partial:
                partial.write_text(text)
                with suppress(OSError):  # the worker may be another user's
                    partial.chmod(0o644)
        except OSError as error:
            raise BadInput(
                f"Cannot send a command to {run}: {error.strerror or error}. To steer a run, you "
                "need to be able to write to its folder. You can still watch it."
            ) from error
        return command

    @classmethod
    def all_in(cls, run: Path) -> list[Self]:
        """Oldest first, by the clock of the file system."""
        found = []
        for match in filter(None, map(_NAME.fullmatch, os.listdir(run))):  # noqa: PTH208
            with suppress(OSError):
                stat = (run / match[0]).stat()
                if stat.st_size:  # or else its content has not arrived yet
                    found.append((stat.st_mtime_ns, cls(run, match[1], match[2])))
        return [command for _, command in sorted(found)]

    @property
    def path(self) -> Path:
        return self.run / f"command-{self.writer}-{self.key}.json"

    def read(self) -> Any:
        try:
            with self.path.open("rb") as file:
                return json.loads(file.read(_MAX_BYTES))
        except (OSError, ValueError, RecursionError) as error:
            raise BadInput(f"The command cannot be read ({error}). Send it again.") from error

    def remove(self) -> None:
        with suppress(OSError):
            self.path.unlink()


class Inbox:
    """The worker's end: it takes each command once, and answers in the heartbeat.

    Any thread may answer. One at a time may take commands, and beat.
    """

    def __init__(self, run: Path, lock: str) -> None:
        self._run, self._folder_lock = run, lock
        self._writer, self._count = uuid.uuid4().hex, 0
        self._taken: set[str] = set()  # a file may not go when it is removed, or may come back
        self._answers: dict[str, tuple[Answer, float]] = {}
        self._lock = threading.Lock()

    def take(self) -> Iterator[Command]:
        """Yield the new commands. Each is removed afterwards, and so are those for others."""
        for command in Command.all_in(self._run):
            if command.writer == self._writer and command.key not in self._taken:
                self._taken.add(command.key)
                self._set_answer(command.key, Answer(RECEIVED))
                yield command
            command.remove()

    def ignore(self, key: str) -> None:
        """Never take this command, if it has not come yet."""
        self._taken.add(key)

    def answer(self, key: str, error: BaseException | None = None) -> None:
        self._set_answer(key, Answer(type(error).__name__, str(error)) if error else Answer(DONE))

    def answers(self) -> dict[str, Answer]:
        oldest = monotonic() - _ANSWER_SECONDS
        with self._lock:
            self._answers = {
                key: (answer, at)
                for key, (answer, at) in self._answers.items()
                if at > oldest or answer.kind == RECEIVED
            }
            return {key: answer for key, (answer, _) in self._answers.items()}

    def beat(self, answers: dict[str, Answer], status: Status, *, can_rewind: bool) -> None:
        """Read ``answers`` before ``status``, so that this shows all that they say is done."""
        self._count += 1
        beat = Heartbeat(
            writer=self._writer,
            count=self._count,
            machine=platform.node(),
            lock=self._folder_lock,
            status=status,
            can_rewind=can_rewind,
            answers=answers,
        )
        beat.write(self._run)

    def _set_answer(self, key: str, answer: Answer) -> None:
        with self._lock:
            self._answers[key] = answer, monotonic()
