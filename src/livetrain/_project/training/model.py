"""What predicts: the snapshots of a recipe's run, or the one network in a model file."""

import hashlib
import shutil
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import livetrain as lt
from livetrain._control import AnySnapshot, Preview, State
from livetrain._io.classes import LabelClass
from livetrain._jobs import TrainedModel
from livetrain._measuring.kinds import Kinds
from livetrain._project.training.run_previews import RunPreviews
from livetrain._runs.handles import RunHandle
from livetrain.recipes import RecipeConfig


@dataclass(frozen=True, eq=False)
class _Weights:
    tensors: Mapping[str, Any]
    epoch: int = 1
    step: int = 1  # how long it was trained is not known, but 0 would mean untrained

    def state_dict(self) -> dict[str, Any]:
        return dict(self.tensors)


@dataclass(eq=False)
class Model:
    """A source of networks. ``worker`` is that of its run, if this process trains it.

    Attributes
    ----------
    mask_values : sequence of int
        The classes that it predicts, if they are the values of masks.
    best : snapshot, optional
        Earlier weights that the user's squares show to be clearly better than the `latest`.
    chosen_up_to : int, optional
        If there are squares, the last step that has been compared for that.
    """

    config: RecipeConfig
    run: RunHandle | None = None
    worker: "lt.TrainingWorker | None" = None
    file: Path | None = None
    classes: Sequence[LabelClass] = ()
    mask_values: Sequence[int] = ()
    _weights: _Weights | None = field(default=None, repr=False)
    best: AnySnapshot | None = None
    chosen_up_to: int | None = None
    kinds: Kinds | None = None

    def __post_init__(self) -> None:
        load = self.config.recipe.load_model
        self._previews = RunPreviews(self.worker, lambda snapshot: load(snapshot.state_dict()))

    @classmethod
    def open(cls, file: Path, pretrained: str | None, copies: Path | None) -> Self:
        """Read a model file, and keep a copy in case that file goes. Blocks."""
        found = TrainedModel.open(file, network=pretrained)
        with suppress(OSError), file.open("rb") as stream:
            if copies and not file.is_relative_to(copies):
                copy = copies / hashlib.file_digest(stream, "sha256").hexdigest()[:12] / file.name
                copy.parent.mkdir(parents=True, exist_ok=True)
                file = Path(shutil.copyfile(file, copy))
        values = () if found.config.sparse else found.config.recipe.class_values(found.model)
        weights = _Weights(found.model.state_dict())
        return cls(
            found.config, None, None, file, found.classes, values, weights, kinds=found.kinds
        )

    @property
    def makes_images(self) -> bool:
        return self.config.recipe.output == "images"

    @property
    def snapshot(self) -> AnySnapshot | None:
        """The weights to show: the best, but during training the latest, which obey new strokes."""
        return self.latest if self.state in (State.RUNNING, State.PAUSING) else self.for_results

    @property
    def for_results(self) -> AnySnapshot | None:
        latest = self.latest
        return self.best if self.best and latest and self.best.step < latest.step else latest

    @property
    def is_settling(self) -> bool:
        """Whether the screen is about to show other weights, and then to stay so."""
        if self.state in (State.PAUSING, State.STOPPING):
            return True
        last = latest.step if (latest := self.latest) else None
        return self.state is not State.RUNNING and self.chosen_up_to not in (None, last)

    @property
    def latest(self) -> AnySnapshot | None:
        """The latest weights, once they have learnt something."""
        latest = self.run.latest_snapshot if self.run else self._weights
        return latest if latest and latest.step else None

    @property
    def state(self) -> State:
        return self.run.status.state if self.run else State.FINISHED

    def is_same_run(self, other: "Model") -> bool:
        return bool(
            self.run and other.run and self.run.folder and self.run.folder == other.run.folder
        )

    def load(self, snapshot: AnySnapshot) -> TrainedModel:
        """Build a network of the caller's own. Blocks."""
        return TrainedModel(self.config, self.config.recipe.load_model(snapshot.state_dict()))

    def preview(
        self, snapshot: AnySnapshot, predict: Callable[[TrainedModel], Any]
    ) -> Future[Preview]:
        config = self.config
        return self._previews.request(
            snapshot, None, lambda net, _: predict(TrainedModel(config, net))
        )

    def describe(self, snapshot: AnySnapshot) -> str:
        return (
            f"the model {self.file.stem}" if self.file else f"the network of step {snapshot.step:,}"
        )
