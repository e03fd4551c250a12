"""Finding image files, and matching labels to them by name."""

import os
import re
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from livetrain._control import BadInput
from livetrain._imaging.formats import rois
from livetrain._imaging.formats.ome_zarr import is_zarr
from livetrain._imaging.opening import SUFFIXES
from livetrain._imaging.stack import reading

_LABEL_SUFFIX = re.compile(r"[_\- .](cp_masks|masks?|labels?|seg|segmentation|gt|rois?|roiset)$")
_IMAGE_SUFFIX = re.compile(r"[_\- .](img|image|raw)$")


@dataclass(frozen=True)
class Pairs:
    """Images with their label files, and the files of either kind that are left over."""

    matched: list[tuple[Path, Path]]
    unlabelled: list[Path]
    unused: list[Path]


def find_images(path: Path, suffixes: tuple[str, ...] = SUFFIXES) -> list[Path]:
    """Return the file itself, or a folder's image files by name. Hidden files are left out."""
    if is_single(path):
        return [path]
    if not os.path.isdir(path):  # noqa: PTH112
        raise BadInput(f"{path} does not exist. Give an image file, or a folder of them.")
    with reading(path):
        found = sorted(
            file
            for file in path.iterdir()
            if not file.name.startswith((".", "~$"))
            and (is_zarr(file) if os.path.isdir(file) else file.suffix.lower() in suffixes)  # noqa: PTH112
        )
    if not found:
        raise BadInput(f"{path} holds no TIFF, PNG, JPEG or Zarr. Give the folder that does.")
    return found


def pair(images: Path, labels: Path) -> Pairs:
    """Match by name, whatever the extension, letter case or usual suffix, such as ``_mask``."""
    if is_single(images) and is_single(labels) and not _has_own_labels(images, labels):
        return Pairs([(images, labels)], [], [])
    image_files, label_files = find_images(images), find_images(labels, SUFFIXES + rois.SUFFIXES)
    if images.resolve() == labels.resolve() and any(is_zarr(f / "labels") for f in image_files):
        inside = [(file, file / "labels") for file in image_files if is_zarr(file / "labels")]
        return Pairs(inside, [file for file in image_files if file not in dict(inside)], [])
    if shared := {f.resolve() for f in image_files} & {f.resolve() for f in label_files}:
        label_files = [f for f in label_files if _is_marked(f) or is_single(labels)]
        shared &= {f.resolve() for f in label_files}
        image_files = [f for f in image_files if f.resolve() not in shared]

    by_key = _unique((_key(file), file) for file in image_files)
    bare = _unique(
        (_IMAGE_SUFFIX.sub("", k), f) for k, f in by_key.items() if _IMAGE_SUFFIX.search(k)
    )
    aliases = {alias: _key(file) for alias, file in bare.items()} | {key: key for key in by_key}
    owners = ((_owner(file, aliases), file) for file in label_files)
    label_of = _unique((key, file) for key, file in owners if key is not None)
    if not label_of:
        raise BadInput(
            f"No file in {labels} has the name of an image in {images}. Name the labels of "
            "cell1.tif cell1.png or cell1_mask.tif, for example."
        )
    used = set(label_of.values())
    return Pairs(
        [(file, label_of[key]) for key, file in by_key.items() if key in label_of],
        [file for key, file in by_key.items() if key not in label_of],
        [] if is_single(images) else [file for file in label_files if file not in used],
    )


def would_pair(labels: Path, images: Path) -> bool:
    """Whether a new label file with this name would be taken for that of one of the images."""
    try:
        keys = [_key(file) for file in find_images(images)]
    except BadInput:
        return False
    aliases = {alias: key for key in keys for alias in (key, _IMAGE_SUFFIX.sub("", key))}
    return labels.suffix.lower() in SUFFIXES + rois.SUFFIXES and bool(_owner(labels, aliases))


def is_single(path: Path) -> bool:
    """Whether a path is one image file or Zarr, and not a folder of them."""
    return os.path.isfile(path) or is_zarr(path)  # noqa: PTH113  It never raises.


def _has_own_labels(images: Path, labels: Path) -> bool:
    return images.resolve() == labels.resolve() and is_zarr(images / "labels")


def _is_marked(file: Path) -> bool:
    return bool(_LABEL_SUFFIX.search(_key(file))) or file.suffix.lower() in rois.SUFFIXES


def _owner(file: Path, aliases: dict[str, str]) -> str | None:
    key = _key(file)
    bare = _LABEL_SUFFIX.sub("", key).removesuffix(".ome")
    names = (key, bare, _key(Path(bare)) if Path(bare).suffix in SUFFIXES else bare)  # a.tif.zip
    return next((aliases[name] for name in names if name in aliases), None)


def _key(file: Path) -> str:
    return unicodedata.normalize("NFC", file.stem).casefold().removesuffix(".ome")


def _unique(named: Iterable[tuple[str, Path]]) -> dict[str, Path]:
    files: dict[str, Path] = {}
    for key, file in named:
        if files.setdefault(key, file) != file:
            raise BadInput(f"{files[key]} and {file} have the same name. Rename or move one.")
    return files
