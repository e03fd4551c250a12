"""What the name of a file or a folder says about its content."""

import re
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Self

Words = tuple[str, ...]

LABEL_WORDS = frozenset(
    {"mask", "masks", "label", "labels", "lbl", "seg", "segs", "segmentation", "segmentations"}
    | {"gt", "groundtruth", "truth", "annotation", "annotations", "manual", "rois", "roiset"}
    | {"scribble", "scribbles", "strokes"}
)
IMAGE_WORDS = frozenset({"img", "imgs", "image", "images", "raw"})
ROLE_WORDS = LABEL_WORDS | IMAGE_WORDS | {"ground", "man", "cp", "simple"}
"""The words that say what a file is for, and not which sample it shows."""

_WORD = re.compile(r"\d+|[^\W\d_]+")
_SIGNED_WORD = re.compile(rf"(?:{_WORD.pattern})(?:\+|-(?![^\W_]))?")
_SIGN, _FRACTION = re.compile(r"([^\W_]+)([+-])"), re.compile(r"(\d+)[.,](0*)(\d+)")
_CAPITAL = re.compile(r"(?<=[a-z])(?=[A-Z])")
_SPLITS = frozenset({"tr", "ts", "train", "training", "test", "val", "validation"})
_ALSO_OF_IMAGES = frozenset({"label", "seg", "manual"})  # label_free, seg_2, manual_focus


@dataclass(frozen=True, eq=False)
class Name:
    """A file's name, in the forms by which it is paired.

    Attributes
    ----------
    folder : tuple of str
        The subfolders that it lies in.
    place : tuple of str
        Their words less the `ROLE_WORDS`, so that ``01_GT/SEG`` is the same place as ``01``.
    key : str
        The stem, in lower case.
    words : tuple of str
        Its words and numbers, the latter with no leading zeros.
    """

    path: Path
    folder: Words
    place: Words
    key: str
    words: Words

    @classmethod
    def of(cls, path: Path, folder: Words = (), stem: str | None = None) -> Self:
        key = folded(stem_of(path.name) if stem is None else stem)
        return cls(path, tuple(map(folded, folder)), place_of(folder), key, words_in(key))


def stem_of(name: str) -> str:
    """Return a file's name without its extension, which may have two parts."""
    return re.sub(r"(?i)(?<=.)(\.ome)?\.[^.]+(\.gz)?$", "", name, count=1)


def folded(text: str) -> str:
    """Return text as the file systems see it that ignore case and the form of accents."""
    return unicodedata.normalize("NFC", text).casefold()


def words_in(text: str) -> Words:
    return tuple(w.lstrip("0") or "0" if w.isdigit() else w for w in _WORD.findall(text))


def written_words(text: str) -> Words:
    """Return the words with their signs and their leading zeros."""
    return tuple(_SIGNED_WORD.findall(text))


def are_other_samples(first: Name, second: Name) -> bool:
    """Whether two names differ as ``Dox+`` and ``Dox-`` do, or ``0.5`` and ``0.05``."""

    def marks_in(key: str) -> set[tuple[object, str]]:
        fractions = {((whole, rest), zeros) for whole, zeros, rest in _FRACTION.findall(key)}
        return {*fractions, *_SIGN.findall(key)}

    own, other = marks_in(first.key), marks_in(second.key)
    return not dict(own - other).keys().isdisjoint(dict(other - own))


def without_roles(words: Iterable[str]) -> Words:
    return tuple(word for word in words if word not in ROLE_WORDS)


@lru_cache(maxsize=4096)
def place_of(folder: Words) -> Words:
    return without_roles(word for part in folder for word in _folder_words(part))


def is_label_folder(name: str) -> bool:
    """Whether a folder is named like ``masks``, ``labelsTr``, ``01_GT`` or ``mask_nuclei``."""
    words = [word for word in _folder_words(name) if word not in _SPLITS]
    if not words or IMAGE_WORDS.intersection(words[-1:]) or words[0] in ("no", "without"):
        return False
    return words[-1] in LABEL_WORDS or words[0] in LABEL_WORDS - _ALSO_OF_IMAGES


def _folder_words(name: str) -> Words:
    return words_in(folded(_CAPITAL.sub(" ", name)))
