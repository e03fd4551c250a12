"""What the dock has to tell the user. Every error reaches the dock through `Messages.reporting`."""

import logging
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import NamedTuple

from livetrain._control import LivetrainError, Message, Remedy, Setting, explain_import_order
from livetrain.recipes import list_recipes

_logger = logging.getLogger("livetrain")
_NOTE_SECONDS = 10


def text_of(error_or_note: BaseException | str) -> str:
    """Put an error or a note into the words of the dock."""
    if isinstance(error_or_note, LivetrainError | str):
        return Message(error_or_note).worded(_control_for)
    return explain_import_order(error_or_note) or f"{type(error_or_note).__name__}: {error_or_note}"


def _control_for(remedy: Remedy) -> str | None:
    match remedy.setting:
        case Setting.AXES:
            return f"set Axes to {remedy.value}" if remedy.value else "set Axes"
        case Setting.CHANNELS:
            return 'use "The network sees" under Settings'
        case Setting.SPARSE:
            return 'set "Label files are" to Strokes'
        case Setting.TASK:
            return f"choose {list_recipes()[str(remedy.value)].title} in step 2"
        case Setting.WEIGHTS_FOLDER:
            return "name that under Settings > DINOv2 folder"
    return None


class Question(NamedTuple):
    """Something that only the user can decide. ``answers`` has what each button does."""

    text: str
    answers: Mapping[str, Callable[[], object]]


class Messages:
    """Notes, which go away after a while, and problems, which stay until they are solved."""

    def __init__(self) -> None:
        self.problems: dict[str, str] = {}
        self.question: Question | None = None  # until the next command
        self._notes: dict[str, float] = {}

    @property
    def notes(self) -> list[str]:
        self._notes = {text: end for text, end in self._notes.items() if time.monotonic() < end}
        return list(self._notes)

    def note(self, *texts: str) -> None:
        self._notes.update(dict.fromkeys(map(text_of, texts), time.monotonic() + _NOTE_SECONDS))

    def confirm(self, text: str, yes: str, action: Callable[[], object], no: str) -> None:
        """Ask before something is dropped. ``yes`` and ``no`` are the texts of the buttons."""
        self.question = Question(text, {yes: action, no: lambda: None})

    def clear(self) -> None:
        self.problems, self._notes, self.question = {}, {}, None

    @contextmanager
    def reporting(self, topic: str, prefix: str = "") -> Iterator[None]:
        """Show what the block raises, until a later block on the same topic raises nothing."""
        try:
            yield
        except Exception as error:
            is_known = isinstance(error, LivetrainError) or explain_import_order(error)
            text = prefix + text_of(error)
            if not is_known and text != self.problems.get(topic):
                _logger.exception("The dock met an error")
            self.problems[topic] = text
            error.__traceback__ = None  # it would grow each time that the error is raised again
        else:
            self.problems.pop(topic, None)
