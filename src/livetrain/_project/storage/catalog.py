"""The projects that this user has, and where a new one goes. All of it blocks."""

import hashlib
import json
import os
import secrets
from collections.abc import Collection, Iterator
from contextlib import suppress
from datetime import datetime
from itertools import count
from pathlib import Path

import platformdirs

from livetrain._control import parse_json
from livetrain._project.storage.record import (
    OTHER_MODELS,
    PROJECT_FILE,
    ProjectRecord,
    safe_name,
    write_text,
)

_ELSEWHERE = "elsewhere.json"
_OF_LAYERS = "layers"
_RECENT = 10


def data_folder() -> Path:
    return platformdirs.user_data_path("livetrain", appauthor=False)


def projects_folder() -> Path:
    return data_folder() / "projects"


def place_for_folder(images: Path, taken: Collection[Path]) -> Path:
    """It may exist, if a project there has lost its record."""
    text = os.path.normcase(images).encode("utf-8", "surrogatepass")
    name = f"{safe_name(images.name)}_{hashlib.sha256(text).hexdigest()[:10]}"
    places = (projects_folder() / (f"{name}_{n}" if n else name) for n in count())
    return next(place for place in places if place not in taken)


def place_for_layers() -> Path:
    """Does not block."""
    name = f"{_OF_LAYERS}_{datetime.now():%Y-%m-%d_%H%M%S}_{secrets.token_hex(2)}"
    return projects_folder() / name


def projects_of_layers() -> list[Path]:
    return [*projects_folder().glob(f"{_OF_LAYERS}_*"), *saved_elsewhere()]


def saved_elsewhere() -> dict[Path, str]:
    """Return the projects that are in folders of the user's choice, each with its images."""
    with suppress(OSError, ValueError):
        text = (projects_folder() / _ELSEWHERE).read_bytes()
        return parse_json(dict[Path, str], text)
    return {}


def out_of_reach() -> dict[Path, Path]:
    """Return those that have been moved or unplugged, if they are of a folder of images."""
    return {x: Path(images) for x, images in saved_elsewhere().items() if images and not x.exists()}


def remember(project: Path, images: Path | None) -> None:
    if project.parent != projects_folder() and project.parent.name != OTHER_MODELS:
        known = saved_elsewhere() | {project: str(images or "")}
        with suppress(OSError):  # it still opens by its own folder
            projects_folder().mkdir(parents=True, exist_ok=True)
            write_text(
                projects_folder() / _ELSEWHERE, json.dumps({str(k): x for k, x in known.items()})
            )


def saved_projects() -> Iterator[tuple[Path, ProjectRecord]]:
    """Yield each project's own folder and its record, the one that was last used first."""
    times = {}
    for path in [*projects_folder().glob("*"), *saved_elsewhere()]:
        with suppress(OSError):
            times[path] = (path / PROJECT_FILE).stat().st_mtime_ns
    for path in sorted(times, key=times.__getitem__, reverse=True):
        with suppress(Exception):  # opening it says what is wrong
            yield path, ProjectRecord.read(path)


def recent_folders() -> list[Path]:
    found = (Path(record.folders[0]) for _, record in saved_projects() if record.folders)
    return list(dict.fromkeys(found))[:_RECENT]


def project_of_run(run: Path) -> Path | None:
    """Return the project that has made a run or a copy of it, or that has last opened it."""
    if (run.parent.parent / PROJECT_FILE).is_file():
        return run.parent.parent
    identity = _identity_of(run)
    for path, record in saved_projects():
        if path / record.run == run or identity in map(_identity_of, path.glob("runs/*")):
            return path
    return None


def _identity_of(run: Path) -> object:
    with suppress(Exception):
        return json.loads((run / "run.json").read_bytes())["id"]
    return object()
