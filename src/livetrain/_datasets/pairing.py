"""Finding image files, and the label file of each. Almost no file is opened for that."""

import os
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

from natsort import natsorted

from livetrain._control import BadInput, Remedy, Setting
from livetrain._datasets.folders import Listing, is_single, left_out_note, list_files
from livetrain._datasets.matching import (
    Matcher,
    by_products,
    by_volume,
    is_for_a_slice,
    labels_among,
    named_after_others,
    same_name,
)
from livetrain._io.channel_files import members_of, parts_in
from livetrain._io.formats import hdf5
from livetrain._io.formats.ome_zarr import is_zarr
from livetrain._io.names import (
    Name,
    Words,
    folded,
    is_label_folder,
    place_of,
    without_roles,
)
from livetrain._io.opening import (
    FORMAT_NAMES,
    OUTLINE_SUFFIXES,
    SUFFIXES,
    dataset_in,
    file_of,
    is_outlines,
)
from livetrain._io.sequences import as_one_file, files_of, grouped, sequences_in, shared_stem

_LABEL_SUFFIXES = SUFFIXES + OUTLINE_SUFFIXES
# These name no sample, but are too common to mark a file as labels by themselves.
_TARGET_WORDS = {"y", "lab", "msk", "annot", "target", "tgt", "output", "class", "classes"}


@dataclass(frozen=True)
class Pairs:
    """Images with their label files, and the files of either kind that are left over.

    A path in ``matched`` may stand for a sequence of files; see `livetrain._io.sequences`.
    ``notes`` say what was left out or assumed, and ``doubt`` why the pairs may be wrong.
    """

    matched: list[tuple[Path, Path]]
    unlabelled: list[Path]
    unused: list[Path]
    notes: Sequence[str] = field(default=(), compare=False)
    doubt: BadInput | None = field(default=None, compare=False)

    def checked(self) -> Self:
        """Refuse pairs that may be wrong. Only a run that was started with them goes on."""
        if self.doubt:
            raise self.doubt
        return self


def find_images(path: Path) -> list[Path]:
    """Return the file itself, or the image files in a folder and its subfolders, by name."""
    return list(list_images(path).files)


def list_images(path: Path) -> Listing:
    """Return what `find_images` finds, and what it leaves out."""
    listing, dataset = _not_empty(list_files(path, SUFFIXES)), dataset_in(path)
    return replace(listing, files={file / dataset: at for file, at in listing.files.items()})


def pair(
    images: Path,
    labels: Path,
    *,
    stack: bool = False,
    exclude: Sequence[Path] = (),
    painted: Collection[Path] = (),
    has_targets: bool = False,
) -> Pairs:
    """Match label files to images by name.

    Parameters
    ----------
    stack : bool
        Whether numbered images with numbered labels are one pair of sequences.
    exclude : sequence of Path
        Subfolders to leave out silently.
    painted : collection of Path
        Images that have strokes, and so need no label file.
    has_targets : bool
        Whether ``labels`` are images too, whose names may start with any word, such as ``clean``.
    """
    if is_single(images) and is_single(labels) and not _has_own_labels(images, labels):
        return Pairs([(images, labels)], [], [])
    found = list_files(images, SUFFIXES, exclude=[labels, *exclude])
    candidates = list_files(labels, _LABEL_SUFFIXES, with_labels=True, exclude=[images, *exclude])
    sides = images, labels, _not_empty(found), _not_empty(candidates)
    if not (pairs := _in_one_file(*sides) or _by_name(*sides, has_targets)):
        raise _no_pairs(*sides)
    pairs = _stacked(pairs) if stack else pairs
    of_images, of_labels = dataset_in(images), dataset_in(labels)
    unlabelled = [each for each in pairs.unlabelled if each / of_images not in painted]
    pairs = _with_notes(replace(pairs, unlabelled=unlabelled), found, candidates)
    return replace(pairs, matched=[(a / of_images, b / of_labels) for a, b in pairs.matched])


def find_dataset(
    folder: Path, *, exclude: Iterable[Path] = ()
) -> tuple[list[Path], dict[Path, Path], BadInput | None]:
    """Return a folder's images in natural order, their label files, and why any are not paired.

    The labels may lie beside the images, in subfolders such as ``masks``, or in such a folder
    beside this one. Of several for one image, those in the fullest folder are taken. Each path is
    one file. The folders in ``exclude`` are not looked into. livetrain's own results are neither
    images nor labels, until someone edits them.
    """
    exclude = list(exclude)
    names = _names(_not_empty(_search(folder, exclude)))
    labels = labels_among(names)
    taken = {*labels, *by_products(names)}
    images = [name for name in names if name not in taken]
    if not images:
        raise BadInput(f"{folder} holds only labels. Open the folder that has the images too.")
    labels = [x for x in labels or _labels_beside(folder, exclude) if not is_for_a_slice(x.path)]
    sizes = Counter(name.folder for name in labels)
    labels.sort(key=lambda name: (-sizes[name.folder], is_outlines(name.path)))
    matcher = Matcher(images, labels, is_strict=False, is_mixed=_share_a_folder(images, labels))
    matcher.match_all(sequences=False)
    files = natsorted((name.path for name in images), key=lambda file: folded(str(file)))
    doubt = _doubt_on_numbers(images, labels) or _doubt_on_words(matcher)
    doubt = same_name(*matcher.twins[0]) if matcher.twins else doubt
    found = own_labels(files) | ({} if doubt else matcher.found)
    return files, {file: found[file] for file in files if file in found}, doubt


def would_pair(labels: Path, images: Path) -> bool:
    """Whether a new label file with this name would be taken for that of one of the images."""
    try:
        names = _names(list_files(images, SUFFIXES))
    except BadInput:
        return False
    flat = [Name.of(name.path) for name in names]
    matcher = Matcher(flat, [Name.of(labels)], is_strict=False)
    matcher.match_all(sequences=False)
    return labels.name.lower().endswith(_LABEL_SUFFIXES) and bool(matcher.found)


def _in_one_file(images: Path, labels: Path, found: Listing, candidates: Listing) -> Pairs | None:
    """Pair what holds its own labels: an OME-Zarr, or HDF5 of which two datasets are named."""
    if dataset_in(images) != dataset_in(labels):
        inside = {file: file for file in found.files if file in candidates.files}
    else:
        inside = own_labels(found.files) if images.resolve() == labels.resolve() else {}
    rest = [file for file in found.files if file not in inside]
    return Pairs(list(inside.items()), rest, []) if inside else None


def _by_name(
    images: Path, labels: Path, found: Listing, candidates: Listing, has_targets: bool
) -> Pairs | None:
    label_names = _names(candidates)
    image_names = _names(found, label_names)
    needs_label_word = False
    if found.root.resolve() == candidates.root.resolve():
        if labels == candidates.root:  # and not one file or a pattern
            needs_label_word = bool(marked := labels_among(label_names))
            label_names = marked or named_after_others(label_names)
        taken = {(name.folder, name.path.name) for name in label_names}
        image_names = [name for name in image_names if (name.folder, name.path.name) not in taken]
    label_names = label_names if is_single(labels) else by_volume(label_names)
    matcher = Matcher(image_names, label_names, is_mixed=needs_label_word)
    matcher.match_all()
    if not matcher.found:
        if (found.sets or parts_in(images)) and len(image_names) == 1 and is_single(labels):
            return Pairs([(image_names[0].path, file_of(labels))], [], [])
        return _as_one_stack(images, labels, image_names, label_names)
    # A pattern says which names belong together.
    needs_same_words = not has_targets and (images, labels) == (found.root, candidates.root)
    position = {name.path: index for index, name in enumerate(image_names)}
    return Pairs(
        sorted(matcher.found.items(), key=lambda x: (position.get(x[0], len(position)), x[0].name)),
        [name.path for name in image_names if name.path not in matcher.used],
        [n.path for n in label_names if n.path not in matcher.used and not is_single(images)],
        matcher.notes,
        _doubt_on_numbers(image_names, label_names)
        or (_doubt_on_words(matcher) if needs_same_words else None),
    )


def _doubt_on_numbers(images: Sequence[Name], labels: Sequence[Name]) -> BadInput | None:
    """Notice that one program may have counted from 0, and the other from 1."""

    def counters(names: Sequence[Name]) -> list[int]:
        """Return the last number in the names that is not the same in all."""
        numbers = ([int(word) for word in name.words[::-1] if word.isdecimal()] for name in names)
        return next((sorted(x) for x in zip(*numbers, strict=False) if len(set(x)) > 1), [])

    count, sides = len(images), sorted(map(counters, (images, labels)))
    if sides != [list(range(count)), list(range(1, count + 1))]:
        return None
    remedy = "If so, number both alike. If not, move away the label file that has no image."
    cause = (
        f"Of the {count} images in {images[0].path.parent} and their {count} label files, one kind "
        "is numbered from 0 and the other from 1, so each pair may be off by one."
    )
    return BadInput(cause, remedy)


def _doubt_on_words(matcher: Matcher) -> BadInput | None:
    """``dapi_1`` and ``nuclei_1`` belong together, but ``control_1`` and ``drug_1`` do not."""
    for image, label in matcher.by_shared_part:
        own, other = (without_roles(name.words) for name in (image, label))
        is_role = other[0] in _TARGET_WORDS
        if (
            not is_role
            and own[0] not in other
            and other[0] not in own
            and (own[0] + other[0]).isalpha()
        ):
            patterns = (
                x.path.parent / _start_of(x, w[0]) for x, w in ((image, own), (label, other))
            )
            return BadInput(
                f"{image.path} and {label.path} share only the end of their names, so they may be "
                "of different samples.",
                Remedy(
                    "If such files are pairs, {}",
                    Setting.PATTERNS,
                    " ".join(f'"{each}*"' for each in patterns),
                    otherwise="If they are a pair, give the labels the image's name.",
                ),
            )
    return None


def _start_of(name: Name, word: str) -> str:
    return name.path.name[: name.key.find(word) + len(word)]


def _no_pairs(images: Path, labels: Path, found: Listing, candidates: Listing) -> BadInput:
    problem = (
        f"No file in {labels} has the name of an image in {images}. Give the images first and the "
        "labels second, and name the labels of cell1.tif cell1.png or cell1_mask.tif, for example."
    )
    remedy: Remedy | str = ""
    if images == labels and (file := next(iter(found.files))).suffix.lower() in hdf5.SUFFIXES:
        named = " ".join(f'"{file.with_stem("*") / name}"' for name in ("raw", "label"))
        remedy = Remedy("If each file holds both, {}.", Setting.DATASET, named)
    elif images == labels:
        remedy = Remedy("Or {}.", Setting.PATTERNS, f'"{images}/X_*" "{labels}/Y_*"')
    return BadInput(problem, remedy, *candidates.notes([*found.files, *candidates.files]))


def _not_empty(listing: Listing) -> Listing:
    if not listing.files:
        problem = f"{listing.root} holds no {FORMAT_NAMES}. Give the folder that does."
        raise BadInput(problem, *listing.notes())
    return listing


def _names(listing: Listing, labels: Sequence[Name] = ()) -> list[Name]:
    """Name each file. A set goes by what its names share, or by the one part that has labels."""

    def name_of(file: Path, folder: Words) -> Name:
        if not (parts := listing.sets.get(file) or members_of(file)):
            return Name.of(file, folder)
        matcher = Matcher([Name.of(part, folder) for part in parts], others, is_strict=False)
        matcher.match_plain_names()
        if len(matcher.found) == 1:
            parts = list(matcher.found)
        elif file not in listing.sets:
            parts = [as_one_file(file, file.parent)]
        return Name.of(file, folder, shared_stem(parts))

    others = [name for name in labels if name.path not in listing.sets]
    return [name_of(file, folder) for file, folder in listing.files.items()]


def _search(folder: Path, exclude: Sequence[Path]) -> Listing:
    return list_files(folder, _LABEL_SUFFIXES, with_labels=True, is_search=True, exclude=exclude)


def _labels_beside(folder: Path, exclude: Sequence[Path]) -> list[Name]:
    """Return the files in ``masks`` for a folder ``images``, or in ``01_GT`` for ``01``."""
    folder = Path(os.path.abspath(folder))  # noqa: PTH100  It keeps links.
    skipped = set(map(os.path.realpath, (folder, *exclude)))
    try:
        return [
            name
            for each in sorted(folder.parent.iterdir())
            if is_label_folder(each.name) and place_of((each.name,)) == place_of((folder.name,))
            if os.path.realpath(each) not in skipped
            for name in _names(_search(each, exclude))
        ]
    except (OSError, BadInput):
        return []


def _share_a_folder(images: list[Name], labels: list[Name]) -> bool:
    places = {name.folder: name.path.parent for name in images}
    return bool(labels) and all(places.get(name.folder) == name.path.parent for name in labels)


def _has_own_labels(images: Path, labels: Path) -> bool:
    return images.resolve() == labels.resolve() and is_zarr(images / "labels")


def own_labels(files: Iterable[Path]) -> dict[Path, Path]:
    """Return the ``labels`` group of each OME-Zarr that has one."""
    zarrs = (file for file in files if not file.name.lower().endswith(_LABEL_SUFFIXES))
    return {file: file / "labels" for file in zarrs if is_zarr(file / "labels")}


def _stacked(pairs: Pairs) -> Pairs:
    """Join the pairs whose images and whose labels are each one sequence."""
    labels, matched = dict(pairs.matched), list[tuple[Path, Path]]()
    left_over, lone = {*pairs.unlabelled, *pairs.unused}, list[Path]()
    for path, files in grouped(labels).items():
        theirs = grouped(labels[file] for file in files)
        if len(theirs) == 1 and not is_outlines(labels[files[0]]):
            matched.append(both := (path, next(iter(theirs))))
            lone += (file for each in both for file in files_of(each) if file in left_over)
        else:
            matched += ((file, labels[file]) for file in files)
    if not lone:
        return replace(pairs, matched=matched)
    cause = f"{lone[0]} is part of a stack, but only the images or only the labels have its number."
    doubt = BadInput(cause, "Add the missing file, or move this one away.")
    return replace(pairs, matched=matched, doubt=pairs.doubt or doubt)


def _as_one_stack(images: Path, labels: Path, *sides: list[Name]) -> Pairs | None:
    """Pair a folder that is all one sequence with a file that is given, or is named after it."""
    for (own, other), (names, others) in [
        ((images, labels), sides),
        ((labels, images), sides[::-1]),
    ]:
        for name, files in sequences_in(names):
            key = Name.of(as_one_file(name.path, own)).key
            partners = [each.path for each in others if each.key == key or is_single(other)]
            if len(files) == len(names) and len(partners) == 1 and not is_outlines(name.path):
                rest = [each.path for each in others if each.path != partners[0]]
                if names is sides[0]:
                    return Pairs([(name.path, partners[0])], [], rest)
                return Pairs([(partners[0], name.path)], rest, [])
    return None


def _with_notes(pairs: Pairs, images: Listing, labels: Listing) -> Pairs:
    lost = [
        left_out_note(files, why, listing.root)
        for files, why, listing in (
            (pairs.unlabelled, "images have no labels", images),
            (pairs.unused, "label files match no image", labels),
        )
        if files
    ]
    known = [*images.files, *labels.files]
    notes = dict.fromkeys([*pairs.notes, *lost, *images.notes(known), *labels.notes(known)])
    return replace(pairs, notes=list(notes))
