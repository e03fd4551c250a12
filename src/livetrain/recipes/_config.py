"""A recipe's settings, as a run folder or a model file stores them."""

import json
import logging
import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import livetrain as lt
from livetrain._control import BadInput, parse_json, replacing
from livetrain._datasets.datasets import Background
from livetrain._datasets.labels import Ignore
from livetrain._io.axes import AxisHints
from livetrain._io.classes import LabelClass
from livetrain._io.outputs import blaming_the_output
from livetrain._measuring.kinds import Kinds
from livetrain.recipes import _model_file
from livetrain.recipes._interface import Recipe
from livetrain.recipes._networks import Network, name_of_network, weights_folder_of
from livetrain.recipes._records import ModelRecord, ModelSettings, RunRecord
from livetrain.recipes._registry import find_recipe, list_recipes

if TYPE_CHECKING:
    from livetrain import Run

_VERSION = 3
_CLASSES = "classes.json"
_BUILT_IN = "semantic", "instance", "denoise"


class SavedModel(NamedTuple):
    """A model in eval mode on the CPU, with its settings and the names of its classes."""

    config: "RecipeConfig"
    model: Any
    classes: tuple[LabelClass, ...]
    kinds: Kinds | None = None

    def advised(self) -> Self:
        """Log any advice on the model, for a program that has no other way to show it."""
        if advice := self.config.advice:
            logging.getLogger("livetrain").warning("%s", advice)
        return self


@dataclass(frozen=True, kw_only=True)
class RecipeConfig:
    """What it takes to build a run's task again.

    Attributes
    ----------
    kind, sparse
        The arguments of `find_recipe`.
    images, labels : str
        Files or folders; relative ones lie in the run folder. ``labels`` is empty if it has none.
    strokes : str, optional
        The strokes on top of the ``labels``, which are masks.
    axes : str, optional
        As the user gave them.
    likely_axes, overruled_axes : str, optional
        Those of the first image, for images that do not name theirs; and what its file said
        instead, for images that say the same.
    background : {"black", "white"}, optional
        The colour that is 0, if the labels are in colours.
    background_value : int, optional
        The label value or the colour that is the background, as the user gave it.
    palette : list of int, optional
        The colour of each value as 0xRRGGBB, or -1, if the labels have palettes.
    ignore : int or "none", optional
        The label value of the pixels that do not count, as the user gave it.
    stack : bool
        Whether numbered files are read as one image.
    ndim : int, optional
        2 takes stacks slice by slice. By default 3 if the images have a Z.
    channels, channel_names : list, optional
        The channels that the model takes from an image, if not all: counted from 0, and for files
        that name theirs, by name. Until the files are read, ``channels`` may have names too.
    network : str or callable, optional
        If not the recipe's usual one. Of a function, only the name is stored.
    validation : list of str
        The names of the image files that are held out, with their subfolders.
    start_from : str, optional
        The run folder or the model file that is fine-tuned.
    version : int
        A run of version 1 goes on with its files as they were then paired and read. Up to
        version 2, the background of objects is guessed unless it is given; see also `advice`.
    """

    kind: str = "semantic"
    sparse: bool
    images: str
    labels: str
    strokes: str | None = None
    axes: str | None = None
    likely_axes: str | None = None
    overruled_axes: str | None = None
    background: Background = None
    background_value: int | None = None
    palette: list[int] | None = None
    ignore: Ignore = None
    stack: bool = False
    ndim: int | None = None
    channels: list[int | str] | None = None
    channel_names: list[str] | None = None
    size: str = "small"
    network: Network | None = None
    validation: list[str] = field(default_factory=list)
    seed: int = 0
    seconds: float | None = None
    threads: int | None = None
    start_from: str | None = None
    version: int = _VERSION

    @classmethod
    def of(cls, run: "Run", network: Network | None = None) -> Self:
        """Read a run's settings. ``network`` takes the place of the name that they have."""
        settings = run.settings.get("recipe")
        if not isinstance(settings, dict) or not settings.keys() & {"images", "labels", "sparse"}:
            raise BadInput(
                f"{run.path} was not made by the dock or by `livetrain train`, so it names no "
                "recipe. Use the program that made it, or read it with livetrain.load_run."
            )
        if isinstance(version := settings.get("version"), int) and version > _VERSION:
            raise BadInput(f"{run.path} was trained with a newer recipe. Upgrade livetrain.")

        def blame(cause: str) -> BadInput:
            return BadInput(
                f"In {run.path / 'run.json'}, {cause}. Correct it, or restore it from a backup."
            )

        stored = RunRecord.checked(dict(run.settings), blame, "settings.")
        return cls(**dict(stored.recipe)).with_network(network)

    @classmethod
    def open_model(cls, source: "Run | Path", network: Network | None = None) -> SavedModel:
        """Read the model of a run, a run folder or a model file. Blocks."""
        if isinstance(source, Path) and os.path.isfile(source):  # noqa: PTH113  It never raises.
            return cls._open_model_file(source, network)
        run = lt.load_run(source) if isinstance(source, Path) else source
        config = cls.of(run, network)
        return SavedModel(config, config.load_model(run), cls.classes_of(run))

    @staticmethod
    def classes_of(run: "Run") -> tuple[LabelClass, ...]:
        """Return the names and colours that a run has for its classes, once `of` has checked it.

        Those that the user has given in the dock since its start are in a file of their own.
        """
        with suppress(OSError, ValueError, KeyError):
            named = parse_json(dict[str, list[LabelClass]], (run.path / _CLASSES).read_bytes())
            if not list_recipes()[kind := run.settings["recipe"]["kind"]].finds_objects:
                return tuple(named[kind])
        return tuple(LabelClass(**each) for each in run.settings.get("classes", ()))

    def save_classes(self, run: Path, classes: Sequence[LabelClass]) -> None:
        """Blocks."""
        with blaming_the_output(run), replacing(run / _CLASSES) as partial_file:
            partial_file.write_text(json.dumps({self.kind: list(map(asdict, classes))}), "utf-8")

    @classmethod
    def _open_model_file(cls, path: Path, network: Network | None) -> SavedModel:
        description, weights = _model_file.read(path)
        stored = ModelRecord.checked(description, partial(_model_file.damaged, path))
        config = cls(images="", labels="", **dict(stored.recipe)).with_network(network)
        recipe = config.recipe
        try:
            model = recipe.load_model(weights)
        except Exception as error:  # a recipe from another package may raise anything
            if config.network and isinstance(error, BadInput):
                raise  # the network is more likely to be wrong than the file
            cause = f"its weights do not fit its recipe ({str(error.__cause__ or error)[:300]})"
            raise _model_file.damaged(path, cause) from error
        return SavedModel(config, model, tuple(stored.classes), stored.kinds)

    def save_model(
        self,
        model: Any,
        classes: Sequence[LabelClass],
        path: Path,
        *,
        overwrite: bool,
        kinds: Kinds | None = None,
    ) -> None:
        """Write a model file, with only those settings that using the model needs. Blocks."""
        shared = replace(self, network=self.network and name_of_network(self.network))
        settings = shared.as_settings()["recipe"]
        description: dict[str, Any] = {
            "recipe": {key: settings[key] for key in ModelSettings.model_fields},
            "classes": [asdict(each) for each in classes],
        }
        description |= {"kinds": asdict(kinds)} if kinds else {}
        ModelRecord.checked(
            description, lambda cause: BadInput(f"The model cannot be saved: {cause}.")
        )
        _model_file.write(path, description, model.state_dict(), overwrite=overwrite)

    @property
    def advice(self) -> str:
        """What to tell once of a model that is from an earlier release."""
        is_outdated = self.version < 3 and self.kind in _BUILT_IN
        return is_outdated * (
            "This model is from an earlier release, and predicts as it did then: it stretches each "
            "image by itself, so an empty field or a bright speck gives wrong results. Training "
            "it again is advised."
        )

    @property
    def recipe(self) -> Recipe:
        recipe = find_recipe(self.kind, self.sparse)
        return recipe.with_network(self.network) if self.network else recipe

    @property
    def learner(self) -> Recipe:
        """The recipe that trains. Objects with strokes reach it as they do from the dock."""
        has_both = bool(self.strokes) and self.recipe.labels == "objects"
        return replace(self, sparse=self.sparse or has_both).recipe

    def load_model(self, run: "Run") -> Any:
        """Return a run's model: the best if it had validation, or else the latest."""
        weights = run.snapshot("best" if self.validation else "latest").state_dict()
        return self.recipe.load_model(weights)

    def hints(self, axes: str | None) -> AxisHints:
        """Return how to read further images; ``axes`` is what the user says of them."""
        return AxisHints(axes, self.likely_axes, self.overruled_axes)

    def as_settings(self) -> dict[str, Any]:
        name = name_of_network(self.network) if callable(self.network) else self.network
        return {"recipe": asdict(replace(self, network=name))}

    def with_network(self, network: Network | None) -> Self:
        """A folder of pretrained weights means nothing to a model that needs none."""
        if weights_folder_of(network) and name_of_network(self.network or "") != "dinov2":
            return self
        return replace(self, network=network or self.network)
