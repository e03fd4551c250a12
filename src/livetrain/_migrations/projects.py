"""Bringing a project of format 1 or 2 to format 3. All of it blocks.

They named each label file after its image: ``STEM_NAMEHASH_SERIES_DIGEST.tif``, with a digest of
the image's middle. So the images are needed to tell whose labels these are.
"""

import hashlib
import json
import shutil
import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from livetrain._control import BadInput, replacing
from livetrain._drawing.packed import PackedLabels, read_metadata
from livetrain._io.axes import AxisHints
from livetrain._io.fingerprint import digest_of
from livetrain._io.opening import open_images
from livetrain._io.regions import middle_of, padded, whole
from livetrain._io.stack import Stack

_FOLDERS = "strokes", "loose", "settled-*", "accepted-*", "checked-*"


def upgraded_record(data: dict[str, Any]) -> dict[str, Any]:
    """Return ``project.json`` in today's form. Its format stays, until the labels have followed."""
    if "folder" not in data:
        return data
    places = {key: f"{key}s/{data[key]}" * bool(data[key]) for key in ("run", "model")}
    empty = {key: data[key] or None for key in ("current", "settings")}
    return data | places | empty | {"folders": [data["folder"]]}


def count_old_images(project: Path, files: Mapping[str, Path], axes: str | None) -> tuple[int, int]:
    """Return how many of a project's labelled images are among some files, and how many it has."""
    names, found = {_name_hash(name): name for name in files}, 0
    for key in (labelled := _label_files(project)):
        _, name_hash, series, digest = _parts(key)
        images = _open(files[names[name_hash]], axes) if name_hash in names else []
        found += any(_old_digest(image) == digest for image in images[series : series + 1])
    return found, len(labelled)


def upgrade_labels(
    project: Path, files: Mapping[str, Path], axes: str | None, *, is_first: bool
) -> list[str]:
    """Move the labels of the images that are there, and return notes.

    The others stay where they are, for the next time. Renamed images are looked for only in the
    first upgrade. Labels that only a name or only a middle links to an image get a digest that no
    image has, so that the user is asked.
    """
    if not any(_old_folders(project)):
        return []

    @cache
    def digests(name: str) -> list[tuple[str, str, bool]]:
        images = _open(files[name], axes)
        return [(_old_digest(x), digest_of(x), bool(np.ptp(_middle(x)))) for x in images]

    def own(key: str) -> dict[str, Any] | None:
        _, name_hash, series, digest = _parts(key)
        found = digests(names[name_hash])[series : series + 1] if name_hash in names else []
        if found and found[0][0] == digest:
            return {"name": names[name_hash], "series": series, "digest": found[0][1]}
        return None

    def likely(key: str) -> dict[str, Any] | None:
        _, name_hash, series, digest = _parts(key)
        for name in (x for x in files if is_first and x not in taken):
            for number, (old, _, has_content) in enumerate(digests(name)):
                if old == digest and has_content:
                    return {"name": name, "series": number, "digest": "unknown"}
        is_there = (
            name_hash in names and names[name_hash] not in taken and digests(names[name_hash])
        )
        return (
            {"name": names[name_hash], "series": series, "digest": "unknown"} if is_there else None
        )

    try:
        if is_first:
            _to_format_2(project)
        names, labelled = {_name_hash(name): name for name in files}, _label_files(project)
        records = {key: own(key) for key in labelled}
        taken, left = {record["name"] for record in records.values() if record}, []
        for key, roles in labelled.items():
            if record := records[key] or likely(key):
                _move(roles, project / "labels" / key, record)
            else:
                left.append(_parts(key)[0])
        for folder in _old_folders(project):
            with suppress(OSError):  # it is not empty
                folder.rmdir()
    except OSError as error:
        raise BadInput(
            f"The project {project} is from an earlier release, and could not be updated: "
            f"{error}. Make room there, or make it writable."
        ) from error
    text = f"The labels of {', '.join(left[:3])} wait until you open this with their images there."
    return [text] if left else []


def _move(roles: dict[str, Path], folder: Path, record: dict[str, Any]) -> None:
    """The old files go last, so an upgrade that is cut short is made again."""
    folder.mkdir(parents=True, exist_ok=True)
    for role, file in sorted(roles.items()):  # so that "checked" comes after "accepted"
        target = folder / f"{role.replace('accepted', 'kept').replace('checked', 'kept')}.tif"
        shutil.copyfile(file, target)
        with suppress(ValueError, LookupError):  # a damaged one is reported later
            record["shape"] = read_metadata(file)["shape"]
            if role.startswith("checked"):
                PackedLabels.read(file).write(target, {"checked": True})
    with replacing(folder / "image.json") as partial:
        partial.write_text(json.dumps({"id": folder.name, **record}), "utf-8")
    for _, file in sorted(roles.items()):
        file.unlink()


def _to_format_2(project: Path) -> None:
    """In format 1, all strokes join nothing, and are older than all corrections."""
    results = *project.glob("accepted-*"), *project.glob("checked-*")
    kinds = {folder.name.partition("-")[2] for folder in results}
    number = 2 if any(project.glob("settled-*")) or (project / "loose").exists() else 1
    with suppress(Exception):  # if its record is damaged, its folders tell
        data = json.loads((project / "project.json").read_bytes())
        number = data["format"]
        kinds |= {data["settings"]["kind"]} & {"instance", "semantic"}  # for its label files
    for name in ("loose", *(f"settled-{kind}" for kind in kinds)) if number == 1 else ():
        for file in project.glob("strokes/*.tif"):
            (project / name).mkdir(exist_ok=True)
            shutil.copyfile(file, project / name / file.name)


def _old_folders(project: Path) -> Iterator[Path]:
    return (folder for pattern in _FOLDERS for folder in sorted(project.glob(pattern)))


def _label_files(project: Path) -> dict[str, dict[str, Path]]:
    """Return the files of each image, by the name of their folder."""
    found = defaultdict[str, dict[str, Path]](dict)
    for file in (x for folder in _old_folders(project) for x in folder.glob("*_*_*_*.tif")):
        with suppress(ValueError):
            _parts(file.stem)
            found[file.stem][file.parent.name] = file
    return found


def _parts(stem: str) -> tuple[str, str, int, str]:
    name, name_hash, series, digest = stem.rsplit("_", 3)
    return name, name_hash, int(series), digest


def _open(file: Path, axes: str | None) -> list[Stack]:
    for given in (axes, None):
        with suppress(BadInput):
            return open_images(file, AxisHints(given=given))
    return []


def _name_hash(name: str) -> str:
    text = unicodedata.normalize("NFC", name).encode("utf-8", "surrogatepass")
    return hashlib.sha256(text).hexdigest()[:10]


def _middle(image: Stack) -> Any:
    box = middle_of(whole(image.extent), padded((256, 256), len(image.extent), 1))
    return image.read(box).astype(np.float64)


def _old_digest(image: Stack) -> str:
    window = _middle(image)
    if image.value_scale:
        window = ((window - np.float64(image.value_scale[0])) / image.value_scale[1]).round() + 0
    text = repr(image.extent).encode() + np.ascontiguousarray(window, "<f8").tobytes()
    return hashlib.sha256(text).hexdigest()[:12]
