"""What a recipe must be able to do."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Self

from livetrain._control import BadInput
from livetrain._datasets.examples import Example
from livetrain._io.regions import Box
from livetrain._io.stack import Stack
from livetrain.recipes._networks import Network

if TYPE_CHECKING:
    from livetrain import Rank, Task


@dataclass(frozen=True, kw_only=True)
class TaskSettings:
    """The arguments of `livetrain.segmentation.make_task`, for any recipe.

    ``resumed`` is the model of a run that goes on: the task must train that very one.
    """

    validation: Sequence[Example] = ()
    size: str = "small"
    seed: int = 0
    device: str | None = None
    rank: "Rank | None" = None
    start_from: Any = None
    resumed: Any = None


@dataclass(frozen=True, kw_only=True)
class PredictSettings:
    """How to predict one image.

    Attributes
    ----------
    region : tuple of slice, optional
        The part of the image to predict, if not all.
    progress : callable
        Is told the fraction that is done. It may raise, to cancel.
    uncertainty : array, optional
        To be filled with how unsure the model is in the region, from 0 to 255.
    quick : bool
        Whether a close result is good enough, as in a preview.
    """

    region: Box | None = None
    progress: Callable[[float], object] = lambda fraction: None
    uncertainty: Any = None
    quick: bool = False


class Scores(NamedTuple):
    """The result of ``livetrain evaluate``: as JSON data, as lines of text, and any notes."""

    values: dict[str, Any]
    lines: list[str]
    notes: Sequence[str] = ()


class Recipe(ABC):
    """One kind of learning. It keeps no state, and its methods may block.

    Attributes
    ----------
    sparse : bool
        Whether label 0 means unlabelled, as with strokes.
    labels, output : {"classes", "objects", "images"}
        What a value stands for in the labels that it trains on, and in its predictions. With
        "images" it needs no labels: each example has a ``target`` image if the user gives one,
        and a prediction is an image with its channels first.
    best : (str, {"min", "max"}), optional
        The validation metric that picks the best epoch, if not the loss.
    takes_volumes : bool
        If not, stacks are taken slice by slice.
    """

    labels: Literal["classes", "objects", "images"] = "classes"
    output: Literal["classes", "objects", "images"] = "classes"
    best: tuple[str, Literal["min", "max"]] | None = None
    takes_volumes = True

    def __init__(self, sparse: bool) -> None:
        self.sparse = sparse

    @abstractmethod
    def make_task(self, examples: Sequence[Example], settings: TaskSettings) -> "Task":
        """Return the task that trains on the examples, or raise `BadInput` for wrong labels."""

    @abstractmethod
    def set_examples(self, task: "Task", examples: Sequence[Example]) -> None:
        """Make a running task train on these examples. Not on the training thread."""

    @abstractmethod
    def load_model(self, weights: Mapping[str, Any]) -> Any:
        """Build the model that a state dict is of, in eval mode on the CPU."""

    @abstractmethod
    def predict(
        self, model: Any, image: Stack, settings: PredictSettings
    ) -> AbstractContextManager[Any]:
        """Give the result as an array that can be sliced, and may be on disk, inside a block."""

    def with_network(self, network: Network) -> Self:
        """Return a copy of the recipe that makes and loads its models with this network."""
        raise BadInput("This task has a network of its own. Do not choose another for it.")

    def new_labels(self, model: Any, examples: Sequence[Example]) -> list[int]:
        """Return the label values that a model would learn in addition, to tell the user."""
        return []

    def class_values(self, model: Any) -> list[int]:
        """Return the values that a model predicts, if they stand for classes."""
        return []

    def channel_names(self, model: Any) -> Sequence[str]:
        """Return the names of the channels that a model takes, in its order, if it knows them."""
        return ()

    def why_unusual(self, model: Any, image: Stack) -> str:
        """Say how an image is far from what a model has seen, in words that follow its name."""
        return ""

    def describe(self, model: Any) -> str:
        """Say in a clause what a model learns, such as "the classes are [1, 2]"."""
        return f"it learns {self.output}"

    def describe_input(self, model: Any) -> str:
        """Say what another program must know of a model's input, such as its pixel size."""
        return ""

    def score(self, model: Any, labelled: Iterable[tuple[Stack, Any]]) -> Scores:
        """Compare a model's predictions with each image's `LabelImage`, or its target `Stack`."""
        raise BadInput("This run's recipe has no scores. Predict with it instead.")

    def export(self, model: Any, kind: str, out: Path, name: str) -> list[str]:
        """Write a model for other programs, and return the names of its output's channels."""
        raise BadInput("This run's recipe cannot export. Read its weights with livetrain.load_run.")
