"""What the dock has to tell the user. Every error reaches the dock through `Messages.reporting`."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager

from livetrain._control import LivetrainError, explain_import_order
from livetrain._datasets.labels import UnclearLabels

_logger = logging.getLogger("livetrain")
_NOTE_SECONDS = 10


def in_dock_words(text: str) -> str:
    """The messages about files name an option of the commands, which the dock has as a box."""
    text = text.replace("with --axes, such as --axes", "under Axes, such as")
    text = text.replace("with --network dinov2:FOLDER", "under Settings > DINOv2 folder")
    return (
        text.replace("give --axes", "set Axes")
        .replace("with --axes", "under Axes")
        .replace("--axes", "Axes")
    )


def text_of(error: BaseException) -> str:
    return error.in_the_dock if isinstance(error, UnclearLabels) else str(error)


class Messages:
    """Notes, which go away after a while, and problems, which stay until they are solved."""

    def __init__(self) -> None:
        self.problems: dict[str, str] = {}
        self._notes: dict[str, float] = {}

    @property
    def notes(self) -> list[str]:
        self._notes = {text: end for text, end in self._notes.items() if time.monotonic() < end}
        return list(self._notes)

    def note(self, *texts: str) -> None:
        self._notes.update(dict.fromkeys(texts, time.monotonic() + _NOTE_SECONDS))

    def clear(self) -> None:
        self.problems, self._notes = {}, {}

    @contextmanager
    def reporting(self, topic: str, prefix: str = "") -> Iterator[None]:
        """Show what the block raises, until a later block on the same topic raises nothing."""
        try:
            yield
        except Exception as error:
            known = (
                text_of(error) if isinstance(error, LivetrainError) else explain_import_order(error)
            )
            text = prefix + (known or f"{type(error).__name__}: {error}")
            if not known and text != self.problems.get(topic):
                _logger.exception("The dock met an error")
            self.problems[topic] = text
            error.__traceback__ = None  # it would grow each time that the error is raised again
        else:
            self.problems.pop(topic, None)
