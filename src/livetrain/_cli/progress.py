"""Progress bars, and training in a terminal."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

import typer
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

from livetrain._cli.terminal import text_of
from livetrain._control import EpochResult, State, Status
from livetrain._runs.handles import LocalRun, RunHandle

if TYPE_CHECKING:
    from livetrain._jobs import TrainingClock


def note(*texts: str) -> None:
    """Tell the user something, apart from the command's result."""
    for text in texts:
        typer.echo(f"Note: {text_of(text)}", err=True)


@contextmanager
def counting(unit: str, total: int) -> Iterator[Callable[[float], None]]:
    """Show a progress bar, and yield the function that says how much is done."""
    with _progress_bar(unit, stderr=True) as progress:
        bar = progress.add_task("", total=total)
        yield lambda done: progress.update(bar, completed=done)


def _progress_bar(unit: str, *, stderr: bool = False) -> Progress:
    return Progress(
        MofNCompleteColumn(),
        TextColumn(unit),
        BarColumn(),
        TextColumn("{task.description}", markup=False),
        TimeRemainingColumn(),
        console=Console(stderr=stderr),
    )


def train_with_progress(run: LocalRun, clock: "TrainingClock | None" = None) -> list[int]:
    """Start a run and block until it has finished; return the signals that stopped it.

    The bar counts epochs, or the seconds of a ``clock``.
    """

    def done() -> float:
        return clock.spent if clock else run.status.epoch

    total = clock.budget if clock else run.status.epochs
    with _progress_bar("s" if clock else "epochs") as progress, _stopping(run) as signalled:
        bar = progress.add_task("", total=total, completed=int(done()))

        @run.events.epoch_finished.connect
        def show(result: EpochResult) -> None:
            text = "  ".join(f"{name} {value:.3f}" for name, value in result.metrics.items())
            progress.update(bar, completed=done(), description=text)
            if not progress.console.is_terminal:  # a job's log would stay empty until the end
                progress.print(f"epoch {result.epoch}  {text}", markup=False, soft_wrap=True)

        @run.events.status_changed.connect
        def tell(status: Status) -> None:
            if status.state is State.PAUSED:
                progress.print(f"Paused at step {status.step}. `livetrain resume` wakes it.")

        run.worker.start()
        run.worker.wait()
    return signalled


@contextmanager
def _stopping(run: RunHandle) -> Iterator[list[int]]:
    """Make Ctrl+C and SIGTERM stop the worker. A second Ctrl+C acts as usual."""
    signalled: list[int] = []
    usual = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}

    def stop(number: int, frame: object) -> None:
        signalled.append(number)
        if number == signal.SIGINT:  # a scheduler may well send SIGTERM twice
            signal.signal(number, usual[signal.SIGINT])
        # Not from here: the signal may have come while this thread holds the worker's lock.
        threading.Thread(target=run.stop).start()

    for number in usual:
        signal.signal(number, stop)
    try:
        yield signalled
    finally:
        for number, handler in usual.items():
            signal.signal(number, handler)
