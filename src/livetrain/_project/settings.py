"""What the user has chosen in the dock."""

from pathlib import Path
from typing import Annotated, Literal, NamedTuple

from pydantic import AfterValidator, BaseModel, NonNegativeFloat, NonNegativeInt

from livetrain._io.axes import parse_axes
from livetrain._jobs import IMAGES, LABELS
from livetrain.recipes import (
    BUILT_IN_NETWORKS,
    RecipeConfig,
    list_networks,
    list_recipes,
    name_of_network,
    weights_folder_of,
)


class ReadOptions(NamedTuple):
    """The settings that say what a project's images and labels mean."""

    kind: str
    finds_objects: bool
    ndim: int
    axes: str | None
    label_files: str


class ProjectSettings(BaseModel):
    """Those that are saved with a project."""

    kind: str = "semantic"
    sparse: bool = True  # of a Labels layer: strokes, and not full masks
    label_files: Literal["masks", "strokes", "unused"] = "masks"
    ndim: Literal[2, 3] = 2
    axes: Annotated[str | None, AfterValidator(parse_axes)] = None  # of files, if not as they say
    channels: Literal["layers", "axis"] | None = None
    network: str | None = None
    weights_folder: Path | None = None  # of DINOv2, if it is not to be downloaded
    size: str = "small"
    epochs: NonNegativeInt = 0  # until stopped

    min_size: NonNegativeFloat = 0.0
    max_size: NonNegativeFloat = 0.0  # 0 is no limit
    drop_edge: bool = False
    outlines: Literal["imagej", "geojson"] | None = "imagej"
    show_uncertainty: bool = False


class Settings(ProjectSettings):
    """Those of a run count from the next start. Those of results and previews count at once."""

    device: str | None = None
    learning_rate: float = 0.005  # follows that of the run
    is_rate_chosen: bool = False  # if not, a new run takes its recipe's own rate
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
        return ReadOptions(self.kind, self.finds_objects, self.ndim, self.axes, label_files)

    @property
    def of_network(self) -> tuple[object, ...]:
        """The settings that a run cannot change as it goes on."""
        files = self.start_from, self.image_folder, self.label_folder
        reading = self.sparse, self.ndim, self.channels, self.axes
        return self.kind, *reading, self.network, self.size, *files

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
        self.weights_folder = weights
        self.start_from = self.image_folder = self.label_folder = None

    def take_config(self, config: RecipeConfig, *, keeps_strokes: bool) -> None:
        """Take over what a run's labels mean and its network, so that Train does the same."""
        self.kind, self.ndim = config.kind, 3 if config.ndim == 3 else 2
        self.sparse = self.sparse if keeps_strokes or self.makes_images else config.sparse
        name, folder = name_of_network(config.network or ""), weights_folder_of(config.network)
        self.network = name if name != "unet" and name in list_networks() else None
        self.weights_folder = Path(folder) if folder else self.weights_folder
