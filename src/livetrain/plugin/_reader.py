"""Opening what is dropped on napari: a folder of images, a model file or a run."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import napari

from livetrain._datasets.folders import is_single
from livetrain._jobs import MODEL_SUFFIX

_MANIFEST = "run.json"


def get_reader(path: str | Sequence[str]) -> Callable[[object], list[tuple[None]]] | None:
    if not isinstance(path, str | Path):
        return get_reader(path[0]) if len(path) == 1 else None
    if not (opening := opener_of(Path(path))):
        return None

    def read(_: object) -> list[tuple[None]]:
        window = napari.current_viewer().window
        dock, widget = window.add_plugin_dock_widget("livetrain", "Live training")
        dock.show()
        opening(widget)
        return [(None,)]  # the dock adds the layers, once it has read them

    return read


def opener_of(path: Path) -> Callable[[Any], None] | None:
    """Return what opens a path in a dock, unless it is a single image or of no known kind."""
    folder = path.parent if path.name == _MANIFEST else path
    if (folder / _MANIFEST).is_file() and (folder / "checkpoints").is_dir():
        return lambda dock: dock.open_run(folder)
    if path.suffix == MODEL_SUFFIX and path.is_file():
        return lambda dock: dock.load_model(path)
    if path.is_dir() and not is_single(path):
        return lambda dock: dock.open_project(path)
    return None
