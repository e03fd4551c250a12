"""Which files are labels, and whose they are: by their names alone, never by their order."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from livetrain._control import BadInput
from livetrain._datasets.name_patterns import match_by_pattern
from livetrain._io.names import (
    LABEL_WORDS,
    Name,
    Words,
    are_other_samples,
    is_label_folder,
    without_roles,
    written_words,
)
from livetrain._io.opening import SUFFIXES, is_outlines
from livetrain._io.sequences import sequences_in

LABEL_SUFFIX = re.compile(r"[_\- .](cp_masks|masks?|labels?|seg|segmentation|gt|rois?|roiset)$")
_IMAGE_SUFFIX = re.compile(r"[_\- .](img|image|raw)$")

Keys = Callable[[Name], Iterable[Hashable]]
# What Cellpose and ilastik write beside an image.
_NO_LABELS = ("flows", "outlines", "output", "probabilities")
_BY_PRODUCTS = (*_NO_LABELS, "predictions", "identities")
_SLICE_STEM = re.compile(r"(man_seg_\d+)_(\d+)")


class Matcher:
    """Pairs files in steps, from the surest rule on. Each step takes the files that are left.

    Parameters
    ----------
    is_mixed : bool
        Whether both kinds lie in one folder, so that only its name shows a file to be labels.
    is_strict : bool
        Whether to raise if two files fit equally well. Otherwise the first is taken.

    Attributes
    ----------
    found : dict
        The label file of each image. Either may stand for a sequence of files.
    used : set of Path
        The files that are in a pair.
    twins : list of [Name, Name]
        Images that a label file fits equally well.
    by_shared_part : list of (Name, Name)
        One pair for each `NamePattern` that had to be learnt.
    """

    def __init__(
        self,
        images: Sequence[Name],
        labels: Sequence[Name],
        *,
        is_mixed: bool = False,
        is_strict: bool = True,
    ) -> None:
        self.found: dict[Path, Path] = {}
        self.used: set[Path] = set()
        self.notes: list[str] = []
        self.twins: list[list[Name]] = []
        self.by_shared_part: list[tuple[Name, Name]] = []
        self._images, self._labels = images, labels
        self._is_mixed, self._is_strict = is_mixed, is_strict
        self._members: dict[Path, list[Path]] = {}
        self._rivals: set[Path] = set()

    def match_plain_names(self) -> None:
        """Pair equal names in equal subfolders, with or without a usual suffix."""
        self._join(self._images, self._labels, _plain_keys, _plain_label_keys)

    def match_all(self, *, sequences: bool = True) -> None:
        self.match_plain_names()
        self._match_same_words(self._images, self._labels)
        if sequences:
            self._match_sequences(self._match_same_words)
        self._match_patterns(self._images, self._labels)
        self._match_across_folders()
        self._match_lone_files(self._images, self._labels)
        if sequences:
            self._match_sequences(self._match_patterns)
            self._match_sequences(self._match_lone_files)

    def _match_same_words(self, images: Sequence[Name], labels: Sequence[Name]) -> None:
        def plain(keys: Keys) -> Keys:
            return lambda name: keys(replace(name, folder=name.place))

        self._join(images, labels, plain(_plain_keys), plain(_plain_label_keys))
        self._join(images, labels, _word_keys, _word_keys)

    def _match_patterns(self, images: Sequence[Name], labels: Sequence[Name]) -> None:
        while found := match_by_pattern(
            self._left(images),
            self._left(labels),
            needs_label_word=self._is_mixed,
            is_for_leftovers=bool(self.found),
            is_strict=self._is_strict,
        ):
            self._add(found)
            self.by_shared_part.append(found[0])
            image, label = found[0]
            self.notes.append(
                f"{len(found)} images are paired by the part of their name that a label file "
                f"shares, such as {image.path.name} with {label.path.name}."
            )

    def _match_across_folders(self) -> None:
        """Pair names that occur only once, where just one side is sorted into subfolders."""
        if self._is_mixed or all(any(n.place for n in s) for s in (self._images, self._labels)):
            return
        sides = []
        for names in (self._images, self._labels):
            uses = Counter(name.key for name in names)
            single = (name for name in self._left(names) if uses[name.key] == 1)
            sides.append([replace(name, folder=(), place=()) for name in single])
        if any(name.place for name in (*self._images, *self._labels)):
            self._match_same_words(*sides)
            self._match_patterns(*sides)

    def _match_lone_files(self, images: Sequence[Name], labels: Sequence[Name]) -> None:
        """Pair a folder's only image with a file that is named just ``mask`` or ``RoiSet``."""
        uses = Counter(name.place for name in self._images)
        size = {name: len(self._members.get(name.path, [name])) for name in images}
        alone = [name for name in images if uses[name.place] == size[name]]
        bare = [name for name in labels if name.words and not without_roles(name.words)]
        self._join(alone, bare, lambda name: [name.place], lambda name: [name.place])

    def _match_sequences(self, step: Callable[[Sequence[Name], Sequence[Name]], None]) -> None:
        """Pair numbered files on one side, such as slices, with one file on the other."""
        for names in (self._images, self._labels):
            if not (self._left(self._images) and self._left(self._labels)):
                return
            whole = {n: files for n, files in sequences_in(names) if self.used.isdisjoint(files)}
            self._members |= {name.path: files for name, files in whole.items()}
            step(*(list(whole) if side is names else side for side in (self._images, self._labels)))

    def _join(
        self, images: Sequence[Name], labels: Sequence[Name], image_keys: Keys, label_keys: Keys
    ) -> None:
        """Pair the files that have a key in common. Each file's earlier keys count more."""
        if not (labels := self._left(labels)):
            return
        ranked = defaultdict[Hashable, dict[int, list[Name]]](dict)
        for image in self._left(images):
            for rank, key in enumerate(image_keys(image)):
                ranked[key].setdefault(rank, []).append(image)
        claims = defaultdict[Name, list[Name]](list)
        for label in labels:
            if owners := next((ranked[key] for key in label_keys(label) if key in ranked), None):
                if len(best := owners[min(owners)]) > 1:
                    self.twins.append(best[:2])
                claims[self._one_of(best)].append(label)
        self._add((image, self._one_of(rivals)) for image, rivals in claims.items())

    def _one_of(self, names: list[Name]) -> Name:
        first, *others = names
        if others and self._is_strict:
            raise same_name(first, others[0])
        self._rivals.update(name.path for name in names if name.path != first.path)
        return first

    def _add(self, pairs: Iterable[tuple[Name, Name]]) -> None:
        for image, label in pairs:
            files = [f for n in (image, label) for f in self._members.get(n.path, [n.path])]
            if are_other_samples(image, label):
                self._rivals.add(label.path)
            elif self.used.isdisjoint(files):
                self.found[image.path] = label.path
                self.used.update(files, (image.path, label.path))

    def _left(self, names: Sequence[Name]) -> list[Name]:
        taken = self.used | self._rivals
        return [name for name in names if name.path not in taken]


def same_name(first: Name, second: Name) -> BadInput:
    return BadInput(f"{first.path} and {second.path} have the same name. Rename or move one.")


def _plain_keys(image: Name) -> list[Hashable]:
    return [(image.folder, key) for key in (image.key, _IMAGE_SUFFIX.sub("", image.key))]


def _plain_label_keys(label: Name) -> list[Hashable]:
    bare = LABEL_SUFFIX.sub("", label.key).removesuffix(".ome")
    inner = Name.of(Path(bare)).key if bare.endswith(SUFFIXES) else bare  # a.tif.zip
    return [(label.folder, key) for key in (label.key, bare, inner)]


def _word_keys(name: Name) -> list[Hashable]:
    """Return the words as they are written, and then with no signs and no leading zeros.

    So ``day1/a.tif`` shares a key with ``day1_a_mask.tif``, and ``img_1`` with ``mask_001``.
    """
    forms = (name.place + without_roles(x) for x in (written_words(name.key), name.words))
    return [(form, words) for form, words in enumerate(forms) if words]


def labels_among(names: list[Name]) -> list[Name]:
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
        or not (words.isdisjoint(name.words) or "free" in name.words)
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


def is_for_a_slice(labels: Path) -> bool:
    """The Cell Tracking Challenge's ``man_seg_007_012.tif`` is for slice 12 of ``t007.tif``."""
    return bool(_SLICE_STEM.fullmatch(labels.stem))


def by_volume(labels: Sequence[Name]) -> list[Name]:
    """Name the slices of each volume as one sequence, so that only the volume's number counts."""
    found = dict[Path, Name]()
    for name in labels:
        if match := _SLICE_STEM.fullmatch(name.path.stem):
            name = Name.of(name.path.with_stem(f"{match[1]}_*"), name.folder, match[1])
        found[name.path] = name
    return list(found.values())
