"""The JSON files of a project: ``project.json``, and an ``image.json`` for each labelled image."""

import json
import re
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import BaseModel, Field, NonNegativeInt

from livetrain._control import BadInput, replacing
from livetrain._io.classes import LabelClass
from livetrain._measuring.kinds import Kinds
from livetrain._migrations.projects import upgraded_record
from livetrain._project.classes import MAX_CLASSES
from livetrain._project.settings import ProjectSettings

FORMAT = 5
PROJECT_FILE, COUNTS_FILE = "project.json", "survey.json"
OTHER_MODELS, FIRST_MODEL = "other-models", "first"  # a folder; and the name of the project's own

Outline = list[tuple[int, int]]


class Region(BaseModel):
    """What the user has drawn, and the name and series that its image had then."""

    image: tuple[str, int] | None
    outlines: list[Outline]


class ProjectRecord(BaseModel):
    """All of a project but its labels and its runs.

    Attributes
    ----------
    folders : list of str
        Its folder of images, and maybe the way there from the project. Open layers have none.
    current : (str, int), optional
        The name and the series of the image that was last shown.
    run, model : str
        What predicts: a run folder or a model file.
    saved_from : list of str
        The folders that it was in before Save as. Each still has it as it was then.
    added : list of str
        Image files from other folders.
    exports : list of str
        Folders with results, which are not searched for images.
    mask_values : dict
        The class that each value of the label files stands for.
    regions : dict
        What is measured of an image, if not all; by its digest, or else by its name.

    A relative path starts at the project; those of ``exports`` start at the images.
    """

    format: int = FORMAT
    folders: list[str] = []
    settings: ProjectSettings | None = None
    classes: dict[str, list[LabelClass]] = {}
    current: tuple[str, int] | None = None
    run: str = ""
    model: str = ""
    saved_from: list[str] = []
    added: list[str] = []
    exports: list[str] = []
    mask_values: dict[int, Annotated[int, Field(ge=1, le=MAX_CLASSES)]] = {}
    kinds: Kinds = Kinds()
    regions: dict[str, Region] = {}

    @classmethod
    def read(cls, project: Path) -> Self:
        """Raise `BadInput` for a newer format, and any other error for a damaged file. Blocks."""
        data = json.loads((project / PROJECT_FILE).read_bytes())
        if data["format"] > FORMAT:
            raise BadInput(f"A newer livetrain has saved the project {project}. Update livetrain.")
        return cls.model_validate(upgraded_record(data))

    def follow_pixels(self, old: str, new: str) -> None:
        """Give an image's region and marks to its new digest."""
        self.regions = {new if key == old else key: x for key, x in self.regions.items()}
        marks = (replace(x, image=new) if x.image == old else x for x in self.kinds.marks)
        self.kinds = replace(self.kinds, marks=tuple(marks))


class LayersRecord(BaseModel):
    """What it takes, besides the pixels, to make an image's layers again.

    ``is_edited`` says that the user has painted on the labels, so they may be in no other file.
    """

    images: list[str] = Field(min_length=1)
    labels: str
    rgb: bool = False
    channels_first: bool = False
    geometry: dict[str, list[Any]] = {}
    is_edited: bool = False


class ImageRecord(BaseModel):
    """Which image some labels belong to.

    Attributes
    ----------
    id : str
        The name of their folder in the project.
    shape : tuple of int
        That of the labels.
    digest : str
        The image's `digest_of`.
    refused : list of str
        The digests of the images that the user has said they do not fit.
    origins : dict
        The ids of the labels that these began as a copy of, each with its time of change then.
    layers : LayersRecord, optional
        For an image that came from the viewer.
    """

    id: str = ""
    name: str
    series: NonNegativeInt = 0
    shape: tuple[NonNegativeInt, ...]
    digest: str = ""
    refused: list[str] = []
    origins: dict[str, int] = {}
    layers: LayersRecord | None = None


def as_json(record: object) -> str:
    """Python writes it, because pydantic refuses the lone surrogates that file names may have."""
    return json.dumps(record, default=lambda x: str(x) if isinstance(x, Path) else vars(x))


def safe_name(text: str) -> str:
    """Return the start of a name, with only what any file system takes."""
    return re.sub(r"[^\w-]+", "_", text)[:40]


def write_text(path: Path, text: str) -> None:
    with replacing(path) as partial:
        partial.write_text(text, "utf-8")
