"""Working through files one by one, so that a bad one does not end the batch."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from livetrain._control import BadInput, Message

Progress = Callable[[float], object]


class Batch:
    """Collects the ``problems`` with files, and reports progress.

    ``progress`` is told how many files are done, with a fraction for the current one. It may
    raise, to cancel, and that alone ends the batch.
    """

    def __init__(self, progress: Progress = lambda done: None) -> None:
        self.problems: list[str] = []
        self._progress, self._is_cancelled = progress, False
        self._done, self._fraction = 0, 0.0

    @contextmanager
    def working_on(self, file: Path) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if self._is_cancelled:
                raise
            self.problems.append(describe_problem(file, error))
        self._done, self._fraction = self._done + 1, 0.0
        self._progress(self._done)

    def report(self, fraction: float) -> None:
        """Say how much of the current file is done. Each of its series may count from 0 again."""
        self._fraction = max(self._fraction, fraction)
        try:
            self._progress(self._done + self._fraction)
        except Exception:
            self._is_cancelled = True
            raise


def describe_problem(file: Path, error: Exception) -> str:
    """Say why a file is left out, with its name."""
    if isinstance(error, BadInput):
        return str(error) if str(file) in str(error) else Message(f"{file}:", error)
    if is_out_of_memory(error):
        return f"There is not enough memory for {file}. Close other programs, or crop it."
    return f"{file} failed ({type(error).__name__}: {error}). Check it, or save it as OME-TIFF."


def is_out_of_memory(error: Exception) -> bool:
    """Whether an allocation failed. torch says so in a RuntimeError."""
    signs = "can't allocate memory", "out of memory"
    return isinstance(error, MemoryError) or any(sign in str(error) for sign in signs)
