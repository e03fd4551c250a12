"""Every error that livetrain raises."""

from collections.abc import Iterable
from typing import Any

from livetrain._control.findings import Finding


class LivetrainError(Exception):
    """The base of livetrain's errors."""


class BadInput(LivetrainError, ValueError):
    """An argument, an image or a file cannot be used; the message names the remedy."""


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
