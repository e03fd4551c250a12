"""Finding image files, and matching labels to them by name."""

import re
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from livetrain._control import BadInput
from livetrain._imaging.reading import SUFFIXES

_LABEL_SUFFIX = re.compile(r"[_\- .](masks?|labels?|seg|gt)$")


@dataclass(frozen=True)
class Pairs:
    """Images with their label files, and the images that have none."""

    matched: list[tuple[Path, Path]]
    unlabelled: list[Path]


def find_images(path: Path) -> list[Path]:
    """Return the file itself, or a folder's image files by name. Hidden files are left out."""
    if path.is_file():
        return [path]
    if not path.is_dir():
        raise BadInput(f"{path} does not exist. Give an image file, or a folder of them.")
    found = sorted(
        file
        for file in path.iterdir()
        if file.suffix.lower() in SUFFIXES and not file.name.startswith(".") and file.is_file()
    )
    if not found:
        raise BadInput(f"{path} holds no TIFF, PNG or JPEG file. Give the folder that does.")
    return found


def pair(images: Path, labels: Path) -> Pairs:
    """Match by name, whatever the extension, letter case or usual suffix, such as ``_mask``."""
    if images.is_file() and labels.is_file():
        return Pairs([(images, labels)], [])
    image_files, label_files = find_images(images), find_images(labels)
    if shared := {f.resolve() for f in image_files} & {f.resolve() for f in label_files}:
        marked = {f for f in label_files if _LABEL_SUFFIX.search(_key(f))}
        unmarked = shared - {f.resolve() for f in marked}
        image_files = [f for f in image_files if f.resolve() in unmarked]
        label_files = sorted(marked)

    by_key = _unique((_key(file), file) for file in image_files)
    keys = ((_key(file), file) for file in label_files)
    named = ((key if key in by_key else _LABEL_SUFFIX.sub("", key), file) for key, file in keys)
    label_of = _unique((key, file) for key, file in named if key in by_key)
    if not label_of:
        raise BadInput(
            f"No file in {labels} has the name of an image in {images}. Name the labels of "
            "cell1.tif cell1.png or cell1_mask.tif, for example."
        )
    matched = [(file, label_of[key]) for key, file in by_key.items() if key in label_of]
    return Pairs(matched, [file for key, file in by_key.items() if key not in label_of])


def _key(file: Path) -> str:
    return unicodedata.normalize("NFC", file.stem).casefold().removesuffix(".ome")


def _unique(named: Iterable[tuple[str, Path]]) -> dict[str, Path]:
    files: dict[str, Path] = {}
    for key, file in named:
        if files.setdefault(key, file) != file:
            raise BadInput(f"{files[key]} and {file} go by the same name. Rename or move one.")
    return files
