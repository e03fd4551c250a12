"""What the mouse does on the image: paint a class, erase, or correct the result."""

from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from livetrain._control import BadInput
from livetrain._datasets.examples import values_in
from livetrain._io.classes import LabelClass
from livetrain._workbench.classes import write_classes
from livetrain._workbench.handle import DockHandle
from livetrain._workbench.layers import LabelsLayer, is_small

if TYPE_CHECKING:
    from livetrain._workbench.workbench import Workbench

ERASER = 0


class Brush:
    """The viewer follows each new choice, and reports ``value`` if the user changes it there.

    Attributes
    ----------
    value : int, optional
        The class that is painted, or `ERASER`.
    tool : str, optional
        One of a project's tools for corrections, which takes the brush's place.
    choices : int
        Counts the user's choices in the dock.
    """

    def __init__(self, bench: "Workbench") -> None:
        self.value: int | None = None
        self.tool: str | None = None
        self.choices = 0
        self.last_class = 1
        self._bench = bench
        self._scanned: LabelsLayer | None = None
        self._saved: tuple[object, tuple[LabelClass, ...]] | None = None

    def pick(self, value: int) -> None:
        """Paint with a class. An image that has no layer for strokes gets one."""
        if not self._bench.project and not self._bench.workspace.strokes:
            self._bench.selection.add_labels()
        self.value, self.tool, self.last_class = value, None, value or self.last_class
        self.choices += 1

    def pick_new_class(self) -> None:
        self.pick(self._bench.classes.add().value)

    def pick_tool(self, tool: str | None) -> None:
        self.value, self.tool = None, tool
        self.choices += 1

    def poll(self) -> None:
        """Give the labels that are already painted their classes, and save changed names."""
        bench = self._bench
        strokes, background = bench.workspace.strokes, bench.background
        if strokes and strokes is not self._scanned and "classes" not in background:
            self._scanned = strokes
            scan = bench.drafts.executor.submit(partial(_values_of, strokes.data))
            background.expect("classes", scan, bench.classes.include)
        if strokes:
            bench.classes.include([strokes.last_painted])
        if not bench.project:
            self._save_classes()
        elif self.tool and self.tool not in bench.project.corrections.tools:
            self.pick_tool(None)

    def _save_classes(self) -> None:
        """Keep them with a run on layers, unless that is only being looked at."""
        bench = self._bench
        run, classes = bench.run, bench.classes.all
        if (
            not (run and run.feed and isinstance(run.handle, DockHandle))
            or bench.has_other_settings
        ):
            return
        if not (self._saved and self._saved[0] is run):
            self._saved = run, tuple(run.classes or classes) if run.brings_layers else ()
        if classes != self._saved[1] and bench.classes.is_edited:
            self._saved = run, classes
            write = partial(_write, run.handle, bench.settings.kind, classes)
            bench.background.expect("class names", bench.background.executor.submit(write))


def _values_of(data: Any) -> list[int]:
    return values_in(data) if isinstance(data, np.ndarray) and is_small(data.shape) else []


def _write(run: DockHandle, kind: str, classes: tuple[LabelClass, ...]) -> None:
    if run.folder:
        run.claim_folder()
        try:
            write_classes(run.folder, kind, classes)
        except OSError as error:
            raise BadInput(f"The names of the classes could not be saved: {error}.") from error
