"""Training in a terminal."""

from contextlib import suppress

from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

from livetrain import EpochResult, Status, TrainingWorker


def train_with_progress(worker: TrainingWorker) -> Status:
    """Start a worker, and block behind a progress bar until it has finished."""
    columns = (
        TextColumn("epoch"),
        MofNCompleteColumn(),
        BarColumn(),
        TextColumn("{task.description}", markup=False),
        TimeRemainingColumn(),
    )
    with Progress(*columns) as progress:
        bar = progress.add_task("", total=worker.epochs)

        @worker.events.epoch_finished.connect
        def show(result: EpochResult) -> None:
            text = "  ".join(f"{name} {value:.3f}" for name, value in result.metrics.items())
            progress.update(bar, completed=result.epoch, description=text)

        worker.start()
        with suppress(KeyboardInterrupt):
            return worker.wait()
        worker.stop()
        return worker.wait()
