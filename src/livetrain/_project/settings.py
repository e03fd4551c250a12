"""What the user has chosen in the dock."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Literal, NamedTuple

from pydantic import AfterValidator, BaseModel, Field, NonNegativeFloat, NonNegativeInt

from livetrain._control import BadInput
from livetrain._drawing.drawn import Drawn
from livetrain._drawing.drawn_objects import DrawnObjects
from livetrain._io.axes import parse_axes
from livetrain._io.channels import find_channels
from livetrain._jobs import IMAGES, LABELS
from livetrain.recipes import (
    BUILT_IN_NETWORKS,
    RecipeConfig,
    list_networks,
    list_recipes,
    name_of_network,
    weights_folder_of,
)

OF_RESULTS = "ndim", "channels", "seen_channels", "seen_names", "min_size", "max_size", "drop_edge"
OF_TABLES = "ring", "names", "track"
_OF_CHANNELS = "channel_files", "model_files", "seen_channels", "seen_names"
_OF_IMAGES = "axes", "others", *_OF_CHANNELS, *OF_TABLES


class ReadOptions(NamedTuple):
    """The settings that say what a project's images and labels mean."""

    kind: str
    finds_objects: bool
    ndim: int
    axes: str | None
    label_files: str
    channel_files: tuple[str, ...] = ()

    @property
    def drawn_type(self) -> type[Drawn]:
        return DrawnObjects if self.finds_objects else Drawn


class ProjectSettings(BaseModel):
    """Those that are saved with a project."""

    kind: str = "semantic"
    sparse: bool = True  # of a Labels layer: strokes, and not full masks
    label_files: Literal["masks", "strokes", "unused"] = "masks"
    ndim: Literal[2, 3] = 2
    axes: Annotated[str | None, AfterValidator(parse_axes)] = None  # of files, if not as they say
    channels: Literal["layers", "axis"] | None = None
    channel_files: list[Annotated[str, Field(pattern=r"^[^{},*/]+$")]] | None = None  # until asked
    model_files: list[str] = []  # those that the run has learnt from, if they have changed since
    seen_channels: list[NonNegativeInt] = []  # by the network, if not all
    seen_names: list[str] = []  # theirs, if all have one
    network: str | None = None
    weights_folder: Path | None = None  # of DINOv2, if it is not to be downloaded
    size: str = "small"
    epochs: NonNegativeInt = 0  # until stopped

    min_size: NonNegativeFloat = 0.0
    max_size: NonNegativeFloat = 0.0  # 0 is no limit
    drop_edge: bool = False
    outlines: Literal["imagej", "geojson"] | None = "imagej"
    show_uncertainty: bool = False
    ring: NonNegativeFloat = 0.0
    names: str = ""
    track: bool = False
    others: dict[str, Literal["inside", "within"] | None] = {}  # what each other model is used for


class Settings(ProjectSettings):
    """Those of a run count from the next start. Those of results and previews count at once."""

    device: str | None = None
    learning_rate: float = 0.005  # follows that of the run
    is_rate_chosen: bool = False  # if not, a new run takes its recipe's own rate
    are_channels_chosen: bool = False  # if not, a model file brings its own
    start_from: Path | None = None
    image_folder: Path | None = None  # takes the place of the layers
    label_folder: Path | None = None
    preview_region: Literal["view", "rectangle", "whole"] = "view"
    preview_every: int = 1  # epochs; 0 is on demand

    @property
    def finds_objects(self) -> bool:
        return list_recipes()[self.kind].finds_objects

    @property
    def makes_images(self) -> bool:
        return list_recipes()[self.kind].makes_images

    @property
    def pretrained(self) -> str | None:
        """What tells a model with DINOv2 where its weights are."""
        return f"dinov2:{self.weights_folder}" if self.weights_folder else None

    @property
    def read_options(self) -> ReadOptions:
        label_files = "unused" if self.makes_images else self.label_files
        files = tuple(self.channel_files or ())
        return ReadOptions(self.kind, self.finds_objects, self.ndim, self.axes, label_files, files)

    @property
    def of_labels(self) -> tuple[object, ...]:
        """The settings that say what labels mean, and which pixels they belong to."""
        return self.kind, self.sparse, self.ndim, self.axes, self.channels, self.channel_files or []

    @property
    def of_network(self) -> tuple[object, ...]:
        """The settings that a run cannot change as it goes on, besides the channels it sees."""
        files = self.start_from, self.image_folder, self.label_folder
        return *self.of_labels, self.network, self.size, *files

    def sees_same(self, other: "Settings") -> bool:
        if self.seen_names and other.seen_names:
            return self.seen_names == other.seen_names
        return self.makes_images or self.seen_channels == other.seen_channels

    def recipe_config(self) -> RecipeConfig:
        files = self.image_folder
        labels = (self.label_folder or files) if files else LABELS
        network = (self.network == "dinov2" and self.pretrained) or self.network
        if self.makes_images:
            labels = self.label_folder if files and self.label_folder else ""
            network = None if self.network in BUILT_IN_NETWORKS else network
        return RecipeConfig(
            kind=self.kind,
            sparse=self.sparse,
            images=str(files or IMAGES),
            labels=str(labels),
            ndim=self.ndim,
            channels=None if self.makes_images else [*self.seen_channels] or None,
            channel_names=None if self.makes_images else self.seen_names or None,
            size=self.size,
            network=network,
            start_from=str(self.start_from) if self.start_from else None,
        )

    def to_save(self) -> ProjectSettings:
        own = {name: getattr(self, name) for name in ProjectSettings.model_fields}
        return ProjectSettings.model_construct(**own)

    def take_saved(self, saved: ProjectSettings) -> None:
        weights = saved.weights_folder or self.weights_folder
        for name in ProjectSettings.model_fields:
            setattr(self, name, getattr(saved, name))
        self.weights_folder, self.are_channels_chosen = weights, False
        self.start_from = self.image_folder = self.label_folder = None

    def take_unchanged(self, saved: ProjectSettings, names: Sequence[str]) -> None:
        """Take these saved values, where the user has not chosen one since."""
        usual = ProjectSettings()
        for name in names:
            if getattr(self, name) == getattr(usual, name):
                setattr(self, name, getattr(saved, name))

    def seen_among(self, names: Sequence[str]) -> list[int | None]:
        """Return the channels that the network sees of an image whose channels have these names."""
        if self.seen_names and any(names):
            return find_channels(self.seen_names, names)
        return [*(self.seen_channels or range(len(names)))]

    def as_used(
        self, config: RecipeConfig, *, is_of_file: bool, files: Sequence[str] = ()
    ) -> RecipeConfig:
        """Return a model's config for images that are joined from these ``files``, or our own.

        A model file follows the ticks. A run stays on the files that it has learnt from.
        """
        if is_of_file and self.seen_channels:
            names = self.seen_names or None
            config = replace(config, channels=[*self.seen_channels], channel_names=names)
        own = self.channel_files or []
        then = self.model_files if self.model_files and not is_of_file else own
        now = list(files) or own
        numbers = [int(each) for each in config.channels or range(len(then))]
        if then == now or not set(then) & set(now) or max(numbers) >= len(then):
            return config
        parts = (then[number] for number in numbers)  # a missing one is refused by its name
        return replace(config, channels=[now.index(x) if x in now else x for x in parts])

    def see_channels(self, ticked: list[int], names: Sequence[str]) -> None:
        if not ticked:
            raise BadInput("The network needs a channel. Tick another one first.")
        own = [names[number] for number in ticked]
        self.seen_channels, self.seen_names = ticked, own if all(own) else []
        self.are_channels_chosen = True

    def join_files(self, text: str) -> None:
        """Take the parts of the names of channels' files, as typed. Ticks stay on their files."""
        parts = list(dict.fromkeys(filter(None, map(str.strip, re.split("[,;]", text)))))
        if len(parts) == 1 or re.search(r"[{}*/]", text):
            raise BadInput("Give the parts in which the names differ, with commas: w1, w2.")
        before, ticked = self.channel_files or [], self.seen_channels
        if not set(before) & set(parts):
            ticked, self.seen_names = [], []
        moves = moves_between(before, parts)
        if not self.seen_names and (lost := {*ticked} & {*range(len(before))} - moves.keys()):
            raise BadInput(
                f"The network sees {before[min(lost)]}. Keep that under Channel files, or first "
                "tick another channel."
            )
        self.model_files = self.model_files or before
        self.channel_files, self.seen_channels = parts, [moves.get(x, x) for x in ticked]

    def forget_images(self) -> None:
        """Drop what is only true of the last project's images."""
        usual = ProjectSettings()
        for name in _OF_IMAGES:
            setattr(self, name, getattr(usual, name))
        self.are_channels_chosen = False

    def take_config(self, config: RecipeConfig, *, keeps_strokes: bool) -> None:
        """Take over what a run's labels mean and its network, so that Train does the same."""
        self.kind, self.ndim = config.kind, 3 if config.ndim == 3 else 2
        self.sparse = self.sparse if keeps_strokes or self.makes_images else config.sparse
        channels = [int(each) for each in config.channels or ()]
        keeps_ticks = self.are_channels_chosen and len(channels) == len(self.seen_channels)
        if not (keeps_strokes and (keeps_ticks or not channels)):
            self.seen_channels, self.are_channels_chosen = channels, False
            self.seen_names = config.channel_names or []
        name, folder = name_of_network(config.network or ""), weights_folder_of(config.network)
        self.network = name if name != "unet" and name in list_networks() else None
        self.weights_folder = Path(folder) if folder else self.weights_folder


def moves_between(before: Sequence[str], now: Sequence[str]) -> dict[int, int]:
    """Return the new index of each channel whose file is still joined."""
    return {number: now.index(part) for number, part in enumerate(before) if part in now}
