"""Every error that livetrain raises, and the parts of what errors and notes say."""

from collections.abc import Callable, Iterable
from enum import Enum
from typing import Any, NamedTuple, Self

from livetrain._control.findings import Finding


class Setting(Enum):
    """What a user can choose: by an option in the commands, and maybe by a control in the dock."""

    AXES = "axes"
    BACKGROUND = "background"
    CHANNELS = "channels"
    DATASET = "dataset"
    IGNORE = "ignore"
    NETWORK_FUNCTION = "network=FUNCTION"
    PATTERNS = "patterns"
    SPARSE = "sparse=True"
    TASK = "task"
    WEIGHTS_FOLDER = "network='dinov2:FOLDER'"


class Remedy(NamedTuple):
    """A sentence that asks the user to change a setting.

    Attributes
    ----------
    sentence : str
        Has ``{}`` in the place of words such as "set Axes to ZYX".
    otherwise : str
        Takes the sentence's place for a user who has no such setting.
    """

    sentence: str
    setting: Setting
    value: object = None
    otherwise: str = ""


class Message(str):
    """What an error or a note says: the cause, and then any remedies.

    Make one of texts, `Remedy` records, other messages and errors. The dock and the commands show
    it with `worded`. As a plain string, it has the settings' names in Python.
    """

    parts: tuple[str | Remedy, ...]

    def __new__(cls, *parts: object) -> Self:
        flat = list[str | Remedy]()
        for part in (each if isinstance(each, Remedy) else str(each) for each in parts):
            flat += part.parts if isinstance(part, Message) else [part]
        self = super().__new__(cls, _worded(flat, _in_python))
        self.parts = tuple(flat)
        return self

    def __str__(self) -> Self:
        return self  # so that str(error) keeps the parts

    def worded(self, words_for: Callable[[Remedy], str | None]) -> str:
        """``words_for`` says how to change a setting, or gives None if the user cannot."""
        return _worded(self.parts, words_for)


def _worded(parts: Iterable[str | Remedy], words_for: Callable[[Remedy], str | None]) -> str:
    def sentence(remedy: Remedy) -> str:
        if not (words := words_for(remedy)):
            return remedy.otherwise
        text = remedy.sentence.replace("{}", words)
        return text[0].upper() + text[1:]

    return " ".join(filter(None, (x if isinstance(x, str) else sentence(x) for x in parts)))


def _in_python(remedy: Remedy) -> str:
    return f"give {remedy.setting.value}" + f"={remedy.value}" * (remedy.value is not None)


class LivetrainError(Exception):
    """The base of livetrain's errors."""


class BadInput(LivetrainError, ValueError):
    """An argument, an image or a file cannot be used; the message names the remedy."""

    def __init__(self, *parts: object) -> None:
        super().__init__(Message(*parts))


class WrongState(LivetrainError, RuntimeError):
    """The worker is past the point where this call makes sense."""


class _CarriesWorker(LivetrainError):
    worker: Any = None

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), self.args  # a worker cannot be pickled


class ModelInUse(_CarriesWorker, RuntimeError):
    """An unfinished worker already trains one of these parameters.

    Attributes
    ----------
    worker : TrainingWorker
        That worker, so that it can be stopped even if no variable holds it any more.
    """


class RunExists(_CarriesWorker):
    """The folder already holds a run, and ``resume=True`` was not given.

    Attributes
    ----------
    worker : TrainingWorker or None
        The unfinished worker of this process that has the folder, if there is one.
    """


class RunInUse(RunExists):
    """A live worker, in any process on any machine, is writing to the folder."""


class WouldDeadlock(LivetrainError, RuntimeError):
    """The call could never return."""


class PauseWithdrawn(LivetrainError):
    """``resume()`` removed the request that this call was waiting on."""


class PauseTimeout(LivetrainError, TimeoutError):
    """The training thread did not park in time. The request has been removed."""


class WaitTimeout(LivetrainError, TimeoutError):
    """The run did not finish in time. It goes on."""


class AccessRefused(LivetrainError):
    """A thread tried to load or step a model that another thread is training.

    It is not a RuntimeError, because napari's workers turn those into warnings.
    """


class TrainingFailed(LivetrainError):
    """A fault ended the run.

    Attributes
    ----------
    findings : tuple of Finding
        All findings of the run. ``__cause__`` is the exception that ended it.
    """

    def __init__(self, message: str, findings: Iterable[Finding] = ()) -> None:
        super().__init__(message)
        self.findings = tuple(findings)
