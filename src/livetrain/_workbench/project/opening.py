"""Finding what has been done on a folder of images. All of it blocks."""

import shutil
from collections.abc import Callable, Mapping
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

from livetrain._control import BadInput
from livetrain._migrations.projects import upgrade_project
from livetrain._workbench.places import projects_folder
from livetrain._workbench.project.images import ImageList
from livetrain._workbench.project.reading import digest_of, open_series
from livetrain._workbench.project.record import Record
from livetrain._workbench.project.scanning import Scan, list_folder, with_added
from livetrain._workbench.project.store import ProjectStore, saved_projects
from livetrain._workbench.project.survey import SURVEY_FILE, read_survey

_FIRST_KIND = "instance"
_MIN_SLICES = 4  # fewer are no volume


class FoundProject(NamedTuple):
    """Its store holds the project's lock."""

    folder: Path
    store: ProjectStore
    record: Record
    scan: Scan
    restore_survey: Callable[[ImageList], None]
    notes: list[str]


def open_project(folder: Path, run: Path | None = None) -> FoundProject:
    """``run`` is one of the project's runs, to take in place of its latest."""
    path, notes, listed = ProjectStore.path_for(folder), [], None
    if not path.exists():
        listed = list_folder(folder, ())  # first, so that a wrong folder leaves no project
        if old := _adopt_moved(folder, listed[0], path):
            notes, listed = [f"This folder was {old}. Your work on it has come along."], None
    store = ProjectStore(path)
    try:
        upgrade_project(Record.file_in(path))
        record = _read_record(folder, path, notes)
        files, label_files, doubt = listed or list_folder(folder, record.exports)
        if not record.settings:
            _describe(record, files)
        if run:
            record.run, record.model = run.name, ""
        kind = record.settings.get("kind", _FIRST_KIND)
        scan = Scan(with_added(files, record.added), label_files, doubt, kind, store.files(kind))
    except BaseException:
        store.release()
        raise
    return FoundProject(folder, store, record, scan, read_survey(path / SURVEY_FILE), notes)


def project_of_run(run: Path) -> Path | None:
    """Return the folder of images that a run belongs to, if that is still there."""
    project = run.expanduser().resolve().parent.parent
    with suppress(Exception):  # the run then opens by itself
        if project.parent == projects_folder().resolve():
            folder = Path(Record.read(project).folder)
            return folder if folder.is_dir() else None
    return None


def _read_record(folder: Path, path: Path, notes: list[str]) -> Record:
    record, file = Record(folder=""), Record.file_in(path)
    try:
        record = Record.read(path) if file.exists() else record
    except BadInput:
        raise
    except Exception as error:
        copy = shutil.copyfile(file, file.with_suffix(f".{datetime.now():%Y-%m-%d_%H%M%S}.damaged"))
        notes.append(
            f"The project's settings could not be read ({error}), and are kept in {copy}. Your "
            "strokes and corrections are not affected."
        )
        record.run = max((run.name for run in path.glob("runs/*")), default="")
    record.folder = str(folder)
    return record


def _describe(record: Record, files: Mapping[str, Path]) -> None:
    """Choose a new project's settings by its first image that can be read."""
    record.settings = {"kind": _FIRST_KIND}
    for name, file in list(files.items())[:3]:
        with suppress(BadInput):
            image = open_series(file, None)[0]
            record.settings["ndim"] = 3 if image.size("Z") >= _MIN_SLICES else 2
            record.sample = [name, digest_of(image)]
            return


def _adopt_moved(folder: Path, files: Mapping[str, Path], path: Path) -> str | None:
    """Take over the project of a folder that is gone, if this one has its images."""
    for old, record in saved_projects():
        with suppress(BadInput, OSError, KeyError, ValueError):
            name, digest = record.sample
            file = files[name]
            if not Path(record.folder).exists() and digest_of(open_series(file, None)[0]) == digest:
                old.rename(path)
                return record.folder
    return None
