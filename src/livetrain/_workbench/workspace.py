"""What the workbench needs from the place where the user's images and strokes are."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from livetrain._drawing.drawn import Drawn
from livetrain._workbench.layer_axes import AxesChoice
from livetrain._workbench.layers import LabelsLayer, Layer, Pair, Source
from livetrain._workbench.settings import Settings
from livetrain._workbench.starting import DockRun
from livetrain._workbench.using import ResultFile

if TYPE_CHECKING:
    from livetrain._workbench.workbench import Workbench


class Workspace(ABC):
    """The layers that are open in the viewer, or a project. No method blocks, unless it says so."""

    def __init__(self, bench: "Workbench") -> None:
        self.bench = bench

    @property
    @abstractmethod
    def source(self) -> Source | None:
        """The image that the user is working on."""

    @property
    @abstractmethod
    def strokes(self) -> LabelsLayer | None:
        """The layer that the user paints on."""

    @property
    @abstractmethod
    def pairs(self) -> Sequence[Pair]:
        """The images that get a preview."""

    @property
    @abstractmethod
    def visible_pairs(self) -> Sequence[Pair]: ...

    @property
    def checked(self) -> LabelsLayer | None:
        """The result of `source`, if the user has settled it."""
        return None

    @property
    def problems(self) -> list[str]:
        """What is wrong with the image that the user is working on."""
        return []

    @property
    @abstractmethod
    def axes(self) -> AxesChoice | None:
        """Those of the image that the user is working on, if there is anything to say."""

    @abstractmethod
    def set_axes(self, axes: str) -> None: ...

    @abstractmethod
    def drawn_on(self, source: Source) -> Drawn:
        """Return the strokes and corrections that stand in an image's result."""

    @abstractmethod
    def advice(self) -> list[str]:
        """Say what the user should know, or do next."""

    @abstractmethod
    def train(self, settings: Settings) -> None:
        """Start a new run, through `Workbench.start`."""

    @abstractmethod
    def continue_training(self, run: DockRun) -> None: ...

    @abstractmethod
    def follow(self, run: DockRun) -> None:
        """Send strokes to the other process that has begun to train a run."""

    @abstractmethod
    def rewind(self, run: DockRun, epoch: int) -> None:
        """Continue a finished run, paused at an earlier epoch."""

    @abstractmethod
    def go_to(self, pair: int, point: tuple[int, ...]) -> None:
        """Show a place on the image that has this number among the run's."""

    @abstractmethod
    def load_model(self, file: Path) -> None: ...

    @abstractmethod
    def adopt(self, run: DockRun, last: DockRun | None) -> None:
        """Take note that a run has become the workbench's."""

    @abstractmethod
    def results(self) -> list[ResultFile]:
        """Return what Export results writes."""

    @abstractmethod
    def layer_changed(self, layer: Layer) -> None: ...

    @abstractmethod
    def poll(self) -> None: ...

    @abstractmethod
    def save(self) -> None:
        """Begin to save the latest strokes."""

    @abstractmethod
    def save_at_exit(self, *, is_closed: bool) -> None:
        """Save the latest strokes on this thread, because no other can start now. Blocks."""
