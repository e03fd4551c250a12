"""The panel's work with files and folders: it asks the user which, and reads or writes them."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from qtpy.QtWidgets import QFileDialog, QWidget

import livetrain as lt
from livetrain._control import History, Samples, SerialExecutor
from livetrain._runs.handles import RunHandle, as_handle
from livetrain.qt._model.tables import write_csv
from livetrain.qt._outcomes import Outcomes

if TYPE_CHECKING:
    from livetrain import Run


class Files:
    """The disk is used in the background. Results and errors go to ``outcomes``."""

    def __init__(self, window: QWidget, outcomes: Outcomes) -> None:
        self._window, self._outcomes = window, outcomes
        self._disk = SerialExecutor("livetrain-panel", drops_at_exit=False)

    def choose_run(self, beside: Path | None) -> str:
        start = str(beside.absolute().parent) if beside else ""
        return QFileDialog.getExistingDirectory(self._window, "Choose a run folder", start)

    def read_run(self, folder: Path, use: Callable[[RunHandle], None]) -> None:
        reading = self._disk.submit(lambda: as_handle(lt.load_run(folder, weights=False)))
        self._outcomes.wait_for(reading, use)

    def fork(self, folder: Path, epoch: int, use: Callable[["Run"], None]) -> bool:
        """Return whether the user has chosen a folder for it."""
        suggested = f"{folder.absolute()}-from-{epoch}"
        name, _ = QFileDialog.getSaveFileName(self._window, "A new folder for the fork", suggested)
        if name:
            self._outcomes.wait_for(self._disk.submit(lambda: lt.fork(folder, name, epoch)), use)
        return bool(name)

    def save_curves(self, history: History, save_picture: Callable[[Path], None]) -> None:
        kinds = "Table (*.csv);;Picture (*.png)"
        name, kind = QFileDialog.getSaveFileName(self._window, "Save the curves", "curves", kinds)
        if not name:
            return
        path = Path(name if Path(name).suffix else name + kind[-5:-1])
        if path.suffix.lower() != ".png":
            self._outcomes.wait_for(self._disk.submit(partial(write_csv, history, path)))
            return
        try:
            save_picture(path)
        except OSError as error:
            self._outcomes.show_error(error)

    def save_samples(self, samples: Samples) -> None:
        name, _ = QFileDialog.getSaveFileName(
            self._window, "Save the lists", "samples.csv", "*.csv"
        )
        if name:
            self._outcomes.wait_for(self._disk.submit(partial(samples.save, name)))
