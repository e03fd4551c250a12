"""Finding the project of a folder, and reading it. All of it blocks."""

import os
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from functools import cache
from pathlib import Path
from typing import NamedTuple

import livetrain as lt
from livetrain._control import BadInput, parse_json
from livetrain._migrations.projects import count_old_images, upgrade_labels
from livetrain._project.images.files import open_series, stamp_of
from livetrain._project.images.matching import (
    FILES_FILE,
    Listing,
    Matches,
    SeenFiles,
    list_folder,
    listing_for,
    match,
)
from livetrain._project.results.others import models_in, name_of_model, place_of_model
from livetrain._project.settings import ProjectSettings, Settings
from livetrain._project.storage import catalog
from livetrain._project.storage.labels import latest_time
from livetrain._project.storage.record import (
    COUNTS_FILE,
    FIRST_MODEL,
    FORMAT,
    PROJECT_FILE,
    ProjectRecord,
    as_json,
    safe_name,
)
from livetrain._project.storage.store import ProjectStore, copy_project
from livetrain.recipes import list_recipes

_FIRST_KIND = "instance"
_WITH_RECORDS = 3  # the first format in which labels say which image they are of
_OF_LAYERS = "This project was made on open layers. Open its images, and their strokes come back."
_MIN_SLICES = 4  # fewer are no volume


class Location(NamedTuple):
    """A project's own folder, which may not exist yet, and its folder of images if it has one.

    ``copy_of`` is a project that it is to start as a copy of. ``run`` takes the place of its own.
    ``listing`` has the folder's images, if they have been listed already. A new project starts
    with ``settings``.
    """

    path: Path
    folder: Path | None = None
    notes: tuple[str, ...] = ()
    copy_of: Path | None = None
    run: Path | None = None
    listing: Listing | None = None
    settings: ProjectSettings | None = None


class FoundProject(NamedTuple):
    """Its store holds the project's lock."""

    location: Location
    store: ProjectStore
    record: ProjectRecord
    matches: Matches | None = None
    counts: bytes = b""
    models: Sequence[str] = (FIRST_MODEL,)


def locate(chosen: Path, refused: Path | None = None) -> Location:
    """Return the project that the user means by a folder: its own, or that of its images.

    ``refused`` is the folder that they have just tried: it may be a project that lacked its images.
    """
    if _is_project(chosen):
        itself = _with_images(chosen)
        return itself if itself.folder else itself._replace(notes=(_OF_LAYERS,))
    if inside := [
        file.parent for file in chosen.glob(f"*/{PROJECT_FILE}") if _is_project(file.parent)
    ]:
        with suppress(BadInput):
            if (beside := _with_images(inside[0])).folder == chosen:
                return beside
    saved, lost = dict(catalog.saved_projects()), catalog.out_of_reach()
    new = catalog.place_for_folder(chosen, saved)
    saved = _without_left(saved)
    if own := _among_own(chosen, saved, refused):
        return own._replace(notes=own.notes + _notes_on(lost, chosen))
    if path := _moved_along(chosen, lost) or (new if new.exists() else None):
        return Location(path, chosen, _notes_on(lost, chosen))
    listing = list_folder(chosen)  # first, so that a wrong folder leaves no project
    notes = _notes_on(lost, chosen)
    # The project of a backup has the same images, but not the very same files.
    stamps = set(map(stamp_of, listing.files.values())) - {None}
    first = (x for x in saved if any(y.stamp in stamps for y in _seen_files(x).files.values()))
    for path, found, is_most in _shares({x: saved[x] for x in first} | saved, chosen, listing):
        old = Path(saved[path].folders[0])
        if is_most and any(_images_in(path, saved[path])):
            note = f"This is a copy of {old}, and starts with a copy of your work there."
            return Location(new, chosen, (note, *_notes_on(lost, old)), path)
        if is_most:
            note = f"These images were in {old}. Your work on them has come along."
            return Location(path, chosen, (note, *_notes_on(lost, old)))
        if found:
            notes += (f"A few of these images have labels in the project of {old}.",)
    return Location(new, chosen, notes, listing=listing)


def _among_own(
    folder: Path, saved: Mapping[Path, ProjectRecord], refused: Path | None
) -> Location | None:
    """Return a folder's latest project, unless one that was refused is looking for its images."""
    own = [path for path, record in saved.items() if record.folders[:1] == [str(folder)]]
    if not own:
        return None
    if refused and refused in saved and not any(_images_in(refused, saved[refused])):
        shares = _shares({refused: saved[refused]}, folder, list_folder(folder))
        if any(is_most for *_, is_most in shares):
            return Location(
                refused, folder, (f"Your earlier work on these images is in {own[0]}.",)
            )
    later = [path for path in own if str(own[0]) in saved[path].saved_from]
    notes = (f"This project was saved as {path}, whose later work is not shown." for path in later)
    return Location(own[0], folder, tuple(notes))


def locate_run(run: Path, own: Path) -> Location:
    """Return the project of a run, or a new one if that cannot be opened. ``own`` is open here."""
    lt.load_run(run, weights=False)  # refuses a wrong folder
    with suppress(BadInput):
        if path := catalog.project_of_run(run):
            if path != own:
                (store := ProjectStore(path)).claim(patience=0)
                store.close()
            return _with_images(path)._replace(run=run)
    return Location(catalog.place_for_layers(), run=run)


def place_in(chosen: Path, name: str, own: Path) -> Path:
    """Return where a project is saved if the user chooses this folder."""
    path = chosen / f"{safe_name(name)} project" if any(chosen.glob("[!.]*")) else chosen
    if path.is_relative_to(own) or any(path.glob("[!.]*")):
        raise BadInput(f"{path} is in use. Choose an empty folder.")
    try:
        path.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise BadInput(f"Cannot write to {path}: {error}. Choose another folder.") from error
    return path


def read_project(location: Location) -> FoundProject:
    store, notes = ProjectStore(path := location.path), list(location.notes)
    if location.copy_of:
        _copy(location.copy_of, path)
    if not (location.folder or path.exists()):
        return FoundProject(location, store, ProjectRecord())
    store.claim()
    try:
        record, matches = _read_record(path, notes), None
        record.format = FORMAT if record.format >= _WITH_RECORDS else record.format
        if folder := location.folder:
            record.settings = record.settings or location.settings
            for _, sibling in _other_models(path):
                record.added = list(dict.fromkeys([*record.added, *sibling.added]))
                record.exports = list(dict.fromkeys([*record.exports, *sibling.exports]))
            listing = location.listing or listing_for(folder, record)
            record.settings = record.settings or _settings_for(listing)
            record.folders = ways_to(folder, path)
            is_old, record.format = record.format < _WITH_RECORDS, FORMAT
            notes += upgrade_labels(path, listing.files, record.settings.axes, is_first=is_old)
            store.save_text(PROJECT_FILE, as_json(record))
        nameless = [x.folder for x in store.load().images if not (x.record or x.is_empty)]
        notes += [f"It is not known which image the labels in {x} belong to." for x in nameless]
        if folder and record.settings:
            (settings := Settings()).take_saved(record.settings)
            matches = match(listing, store.records, _seen_files(path), settings.read_options)
        catalog.remember(path, folder)
    except BaseException:
        store.close()
        raise
    models = list(dict.fromkeys([*models_in(path), name_of_model(path)]))
    location, counts = location._replace(notes=tuple(notes)), _read(path / COUNTS_FILE)
    return FoundProject(location, store, record, matches, counts, models)


def _without_left(saved: Mapping[Path, ProjectRecord]) -> dict[Path, ProjectRecord]:
    """Drop what Save as has left behind, unless its labels have changed since the copy was used."""
    left = set[Path]()
    for path, record in saved.items():
        used = latest_time([path / PROJECT_FILE])
        earlier = map(Path, record.saved_from)
        left.update(x for x in earlier if latest_time(_label_files(x)) <= used)
    return {path: record for path, record in saved.items() if path not in left}


def _label_files(path: Path) -> Iterator[Path]:
    for model in models_in(path):
        yield from place_of_model(path, model).glob("labels/*/[!.]*")


def _other_models(path: Path) -> Iterator[tuple[Path, ProjectRecord]]:
    for place in (place_of_model(path, x) for x in models_in(path) if x != name_of_model(path)):
        with suppress(Exception):  # opening it says what is wrong
            yield place, ProjectRecord.read(place)


def _is_project(folder: Path) -> bool:
    """Other programs have files of that name too."""
    return b'"format"' in (text := _read(folder / PROJECT_FILE)) and b'"mask_values"' in text


def _with_images(path: Path) -> Location:
    try:
        record = ProjectRecord.read(path)
    except (ValueError, LookupError, TypeError, OSError) as error:
        raise BadInput(f"{path / PROJECT_FILE} is damaged. Restore it from a backup.") from error
    if not record.folders:
        return Location(path)
    if folder := next(_images_in(path, record), None):
        return Location(path, folder)
    catalog.remember(path, None)
    raise BadInput(
        f"The images of this project are not in {path / record.folders[0]}. Now open the folder "
        "where they are, and the project comes with them."
    )


def _images_in(path: Path, record: ProjectRecord) -> Iterator[Path]:
    """Yield the folders that have some of a project's images; first, one that moves with it."""
    names = list(_seen_files(path).files) or [""]
    for each in sorted(record.folders, key=os.path.isabs):
        folder, joined = (path / each).resolve(), set[str]()
        with suppress(BadInput):  # no file has the name of an image whose channels are joined
            joined.update(
                listing_for(folder, record).files
                if record.settings and record.settings.channel_files
                else ()
            )
        if any(name in joined or (folder / name).exists() for name in names):
            yield folder


def ways_to(folder: Path, project: Path) -> list[str]:
    """Return `ProjectRecord.folders`."""
    if project.parent != catalog.projects_folder():
        with suppress(ValueError):  # they are on two drives
            return [str(folder), Path(os.path.relpath(folder, project)).as_posix()]
    return [str(folder)]


def _notes_on(lost: Mapping[Path, Path], folder: Path) -> tuple[str, ...]:
    return tuple(
        f"These images have a project in {path}, which cannot be reached now. Its later work is "
        "not shown. If you have moved it, open it where it is."
        for path, images in lost.items()
        if images == folder
    )


def _moved_along(folder: Path, lost: Mapping[Path, Path]) -> Path | None:
    """Return a project of this user that has been moved together with its images."""
    for path, images in lost.items():
        with suppress(BadInput, ValueError):  # the latter if they were on two drives
            beside = (folder / os.path.relpath(path, images)).resolve()
            if _is_project(beside) and _with_images(beside).folder == folder:
                return beside
    return None


def _shares(
    saved: Mapping[Path, ProjectRecord], folder: Path, listing: Listing
) -> Iterator[tuple[Path, int, bool]]:
    """Yield each project, its labelled images in a folder, and whether it is that folder's own.

    A project with other work than labels goes by all its files, and comes last.
    """
    unlabelled = []
    for path, record in (each for each in saved.items() if each[1].folders):
        parts = record.settings.channel_files if record.settings else None
        as_then = list_folder(folder, channel_files=parts) if parts else listing
        models = (path, record), *_other_models(path)
        found, labelled = max(_count_images(*each, as_then) for each in models)
        if labelled:
            yield path, found, 2 * found > min(labelled, len(as_then.files))
        elif record.run or record.model or record.regions or len(models_in(path)) > 1:
            unlabelled.append((path, as_then.files))
    stamp_now = cache(stamp_of)  # many projects may ask for the same files
    for path, files in unlabelled:
        then = {(name, x.stamp[:2]) for name, x in _seen_files(path).files.items() if x.stamp}
        now = {(name, stamp[:2]) for name, file in files.items() if (stamp := stamp_now(file))}
        yield path, 0, 2 * len(then & now) > min(len(then), len(now))


def _count_images(path: Path, record: ProjectRecord, listing: Listing) -> tuple[int, int]:
    """Return how many of a project's labelled images are among some files, and how many it has."""
    axes = record.settings.axes if record.settings else None
    if record.format < _WITH_RECORDS:
        return count_old_images(path, listing.files, axes)
    store = ProjectStore(path).load()
    seen, names = _seen_files(path).files, {each.name for each in store.records.values()}
    times = {stamp[:2] for name in names if name in seen and (stamp := seen[name].stamp)}
    alike = [
        x for x, file in listing.files.items() if x in names or (stamp_of(file) or ())[:2] in times
    ]
    settings = Settings(axes=axes)
    found = match(listing, store.records, SeenFiles(), settings.read_options, among=alike)
    sure = (slot for slot in found.links.keys() - found.doubts if found.seen.files[slot[0]].stamp)
    return sum(1 for _ in sure), len(store.records)


def _copy(old: Path, new: Path) -> None:
    try:
        copy_project(old, new, ProjectRecord.read(old).run)
    except OSError as error:
        shutil.rmtree(new, ignore_errors=True)
        raise BadInput(f"The project in {old} could not be copied: {error}. Make room.") from error


def _read_record(path: Path, notes: list[str]) -> ProjectRecord:
    record, file = ProjectRecord(), path / PROJECT_FILE
    try:
        record = ProjectRecord.read(path) if file.exists() else record
    except BadInput:
        raise
    except Exception:
        copy = shutil.copyfile(file, file.with_suffix(f".{datetime.now():%Y-%m-%d_%H%M%S}.damaged"))
        notes.append(
            f"The project's settings could not be read, and are kept in {copy}. Your strokes and "
            "corrections are not affected."
        )
        runs = (run.relative_to(path).as_posix() for run in path.glob("runs/*"))
        record = ProjectRecord(format=0, run=max(runs, default=""))
    if record.settings and (kind := record.settings.kind) not in list_recipes():
        notes.append(f"The project's task {kind!r} is not installed. Its labels are kept.")
        record.settings.kind = _FIRST_KIND
    return record


def _settings_for(listing: Listing) -> ProjectSettings:
    """Choose a new project's settings by its first image that can be read."""
    for file in list(listing.files.values())[:3]:
        with suppress(BadInput):
            (image, *_), *_ = open_series(file, None, Settings().read_options)
            return ProjectSettings(
                kind=_FIRST_KIND, ndim=3 if image.size("Z") >= _MIN_SLICES else 2
            )
    return ProjectSettings(kind=_FIRST_KIND)


def _seen_files(path: Path) -> SeenFiles:
    with suppress(ValueError):
        return parse_json(SeenFiles, _read(path / FILES_FILE))
    return SeenFiles()


def _read(file: Path) -> bytes:
    with suppress(OSError):
        return file.read_bytes()
    return b""
