"""Telling label files from images by their names, where both lie in one folder."""

from collections.abc import Iterator

from livetrain._datasets.matching import LABEL_SUFFIX
from livetrain._io.names import LABEL_WORDS, Name, Words, is_label_folder
from livetrain._io.opening import is_outlines

# What Cellpose and ilastik write beside an image.
_NO_LABELS = ("flows", "outlines", "output", "probabilities")
_BY_PRODUCTS = (*_NO_LABELS, "predictions", "identities")


def labels_among(names: list[Name], plain_names_only: bool = False) -> list[Name]:
    """Return the files that are labels by their name, their format or their folder."""
    folders = {name.folder: name.path.parts[-1 - len(name.folder) : -1] for name in names}
    inside = {key for key, parts in folders.items() if any(map(is_label_folder, parts))}
    loose = [name for name in names if name.folder not in inside and not is_outlines(name.path)]
    # A word that all have, as in label_free_1.tif, marks none.
    words = LABEL_WORDS.difference(
        set.intersection(*(set(n.words) for n in loose)) if loose else ()
    )
    return [
        name
        for name in names
        if name.folder in inside
        or is_outlines(name.path)
        or LABEL_SUFFIX.search(name.key)
        or not (plain_names_only or words.isdisjoint(name.words) or "free" in name.words)
    ]


def named_after_others(names: list[Name]) -> list[Name]:
    """Return the files that may be labels, as their name is another's and a word or two."""
    return [name for name in _extending(names) if not name.key.endswith(_NO_LABELS)]


def by_products(names: list[Name]) -> list[Name]:
    return [name for name in _extending(names) if name.key.endswith(_BY_PRODUCTS)]


def _extending(names: list[Name]) -> Iterator[Name]:
    stems = {(name.folder, name.words) for name in names}

    def extends(name: Name, more: Words) -> bool:
        is_text = not any(word.isdigit() for word in more)
        return is_text and (name.folder, name.words[: -len(more)]) in stems

    return (x for x in names if any(extends(x, x.words[-n:]) for n in (1, 2) if len(x.words) > n))
