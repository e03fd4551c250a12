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


def upgrade_labels(project: Path, files: Mapping[str, Path], axes: str | None) -> None:
    """The old files go last, so an upgrade that is cut short is made again."""
    names, (number, kinds) = {_name_hash(name): name for name in files}, _format_and_kinds(project)
    labelled, taken = _label_files(project), set[tuple[str, int]]()

    @cache
    def described(name: str) -> list[tuple[str, str]]:
        return [(_old_digest(image), digest_of(image)) for image in _open(files[name], axes)]

    def find(digest: str, among: list[str]) -> dict[str, Any] | None:
        for name in among:
            for series, (old, new) in enumerate(described(name)):
                if old == digest and (name, series) not in taken:
                    taken.add((name, series))
                    return {"name": name, "series": series, "digest": new}
        return None

    own = {key: [names[x]] if (x := _parts(key)[1]) in names else [] for key in labelled}
    found = {key: find(_parts(key)[3], own[key]) for key in labelled}
    try:
        for key, roles in labelled.items():
            stem, _, series, digest = _parts(key)
            # With a digest that no image has, the user is asked if one of that name turns up.
            unknown = {"name": [*own[key], f"{stem}.tif"][0], "series": series, "digest": "unknown"}
            record = found[key] or find(digest, list(files)) or unknown
            if number == 1 and "strokes" in roles:  # they join nothing, and overrule no correction
                roles |= dict.fromkeys(
                    ["loose", *(f"settled-{x}" for x in kinds)], roles["strokes"]
                )
            _write(project / "labels" / key, record, roles)
        for folder in _old_folders(project):
            folder.rename(folder.with_name(f".{folder.name}"))
        for folder in _old_folders(project, hidden=True):
            shutil.rmtree(folder)
    except OSError as error:
        raise BadInput(
            f"The project {project} is from an earlier release, and could not be updated: "
            f"{error}. Make room there, or make it writable."
        ) from error


def _write(folder: Path, record: dict[str, Any], roles: dict[str, Path]) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for role, file in sorted(roles.items()):  # so that "checked" comes after "accepted"
        target = folder / f"{role.replace('accepted', 'kept').replace('checked', 'kept')}.tif"
        shutil.copyfile(file, target)
        with suppress(ValueError, LookupError):  # a damaged one is reported with its image
            record["shape"] = read_metadata(file)["shape"]
            if role.startswith("checked"):
                PackedLabels.read(file).write(target, {"checked": True})
    with replacing(folder / "image.json") as partial:
        partial.write_text(json.dumps({"id": folder.name, **record}), "utf-8")


def _format_and_kinds(project: Path) -> tuple[int, set[str]]:
    results = *project.glob("accepted-*"), *project.glob("checked-*")
    kinds = {folder.name.partition("-")[2] for folder in results}
    with suppress(Exception):
        data = json.loads((project / "project.json").read_bytes())
        # Its label files may be its results.
        return data["format"], kinds | ({data["settings"]["kind"]} & {"instance", "semantic"})
    return 2 if any(project.glob("settled-*")) or (project / "loose").exists() else 1, kinds


def _old_folders(project: Path, *, hidden: bool = False) -> Iterator[Path]:
    return (x for pattern in _FOLDERS for x in sorted(project.glob("." * hidden + pattern)))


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


def _old_digest(image: Stack) -> str:
    window = image.read(middle_of(whole(image.extent), padded((256, 256), len(image.extent), 1)))
    if image.value_scale:
        window = ((window - np.float64(image.value_scale[0])) / image.value_scale[1]).round() + 0
    text = repr(image.extent).encode() + np.ascontiguousarray(window, "<f8").tobytes()
    return hashlib.sha256(text).hexdigest()[:12]
