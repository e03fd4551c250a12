"""``project.json``: all of a project but its label images and its runs."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Self

from livetrain._control import BadInput, replacing
from livetrain._io.axes import parse_axes
from livetrain._io.classes import LabelClass
from livetrain._jobs import MeasureSettings
from livetrain._workbench.classes import parse_classes
from livetrain._workbench.settings import Settings

FORMAT = 2
_FILE = "project.json"
_SETTINGS = (
    *("kind", "ndim", "network", "size", "epochs", "axes", "label_files"),
    *("min_size", "max_size", "drop_edge", "outlines", "show_uncertainty"),
)


@dataclass(kw_only=True)
class Record:
    """What is remembered of a folder of images.

    Attributes
    ----------
    current : list
        The name and the series of the image that was last shown.
    run, model : str
        What predicts: a run's name under ``runs``, or a model file's path under ``models``.
    added : list of str
        Image files from other folders.
    exports : list of str
        Folders with results, which are not searched for images.
    mask_values : dict
        The class that each value of the label files stands for.
    sample : list of str
        An image's name and digest, by which the folder is known again after it has been moved.
    """

    folder: str
    settings: dict[str, Any] = field(default_factory=dict)
    classes: dict[str, list[LabelClass]] = field(default_factory=dict)
    current: list[Any] = field(default_factory=list)
    run: str = ""
    model: str = ""
    added: list[str] = field(default_factory=list)
    exports: list[str] = field(default_factory=list)
    mask_values: dict[str, int] = field(default_factory=dict)
    sample: list[str] = field(default_factory=list)

    @classmethod
    def read(cls, project: Path) -> Self:
        """Raise `BadInput` for a newer format, and any other error for a damaged file. Blocks."""
        data = json.loads((project / _FILE).read_bytes())
        if data.pop("format") > FORMAT:
            raise BadInput(f"A newer livetrain has saved the project {project}. Update livetrain.")
        record, empty = cls(**data | {"classes": parse_classes(data["classes"])}), cls(folder="")
        if any(type(value) is not type(getattr(empty, key)) for key, value in vars(record).items()):
            raise ValueError("an entry is of the wrong kind")
        record.apply(settings := Settings())
        parse_axes(settings.axes)
        MeasureSettings(min_size=settings.min_size, outlines=settings.outlines)
        return record

    @staticmethod
    def file_in(project: Path) -> Path:
        return project / _FILE

    def as_text(self) -> str:
        return json.dumps({"format": FORMAT, **asdict(self)}, indent=1)

    def take(self, settings: Settings) -> None:
        self.settings = {name: getattr(settings, name) for name in _SETTINGS}
        if settings.weights_folder:
            self.settings["weights_folder"] = str(settings.weights_folder)

    def apply(self, settings: Settings) -> None:
        """Set the project's settings, and undo those that are only for open layers."""
        names = *_SETTINGS, "sparse", "channels", "start_from", "image_folder", "label_folder"
        for name in names:
            default = getattr(Settings(), name)
            setattr(
                settings, name, self.settings.get(name, default) if name in _SETTINGS else default
            )
        if folder := self.settings.get("weights_folder"):
            settings.weights_folder = Path(folder)


def write_text(path: Path, text: str) -> None:
    with replacing(path) as partial:
        partial.write_text(text, "utf-8")
