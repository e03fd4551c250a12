"""Opening a run folder that is dropped on napari."""

from collections.abc import Callable, Sequence
from pathlib import Path

import napari

_MANIFEST = "run.json"


def get_reader(path: str | Sequence[str]) -> Callable[[object], list[tuple[None]]] | None:
    """Accept a run folder, or its ``run.json``."""
    if not isinstance(path, str | Path):
        return get_reader(path[0]) if len(path) == 1 else None
    folder = Path(path).parent if Path(path).name == _MANIFEST else Path(path)
    if not ((folder / _MANIFEST).is_file() and (folder / "checkpoints").is_dir()):
        return None

    def read(_: object) -> list[tuple[None]]:
        window = napari.current_viewer().window
        dock, widget = window.add_plugin_dock_widget("livetrain", "Live training")
        dock.show()
        widget.open_run(folder)
        return [(None,)]  # the dock adds the layers, once it has read them

    return read
