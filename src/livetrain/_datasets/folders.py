"""Listing the files in a folder and its subfolders, with a reason for each that is left out."""

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from fnmatch import fnmatch
from glob import escape
from itertools import islice
from pathlib import Path

from livetrain._control import BadInput
from livetrain._io.channel_files import BRACES, join_channels, parts_in
from livetrain._io.formats.geojson import starts_as_geojson
from livetrain._io.formats.ome_xml import file_sets
from livetrain._io.formats.ome_zarr import is_zarr
from livetrain._io.names import Name, Words, is_label_folder
from livetrain._io.opening import CELLPOSE_ADVICE, OUTLINE_SUFFIXES, file_of
from livetrain._io.stack import reading
from livetrain._io.writing import is_a_result, is_unedited_result

_SYSTEM_FILES = ("thumbs.db", "desktop.ini", "__macosx", "@eadir", "$recycle.bin", "__pycache__")
_PROBED_FILES, _PROBED_BYTES = 3, 4096
_SHOWN = 5
_PICKLES = "files are Cellpose's _seg.npy, which can run code when it is loaded,"
_RESULTS = "files are results of livetrain"
_REMEDIES = {_PICKLES: CELLPOSE_ADVICE}


@dataclass
class Listing:
    """The files that were found, each with the subfolders that it lies in.

    Attributes
    ----------
    left_out : dict
        The other files and folders, by what they are.
    sets : dict
        The parts of each OME-TIFF that lies in several files. Only the first is among ``files``.
    """

    root: Path
    files: dict[Path, Words] = field(default_factory=dict)
    left_out: dict[str, list[Path]] = field(default_factory=lambda: defaultdict(list))
    sets: dict[Path, list[Path]] = field(default_factory=dict)

    def notes(self, used: Iterable[Path] = ()) -> list[str]:
        """Say what is left out, but for the ``used`` files and the folders that have some."""
        known = {str(file) for file in used}
        for folder in {os.path.dirname(file) for file in known}:  # noqa: PTH120  It is faster.
            known.update(map(str, (Path(folder), *Path(folder).parents)))
        rest = {why: [p for p in ps if str(p) not in known] for why, ps in self.left_out.items()}
        notes = [left_out_note(paths, why, self.root) for why, paths in rest.items() if paths]
        return notes + [
            f"{first} is read as one image with {len(parts) - 1} more files, as its OME-XML says."
            + f" So are {len(self.sets) - 1} more sets." * (len(self.sets) > 1)
            for first, parts in islice(self.sets.items(), 1)
        ]


def list_files(
    root: Path,
    suffixes: tuple[str, ...],
    *,
    with_labels: bool = False,
    is_search: bool = False,
    exclude: Iterable[Path] = (),
) -> Listing:
    """List a file, or a folder's files in order. Hidden files are left out silently.

    Subfolders that hold a run or predictions are left out, and so are those that are named as
    labels unless ``with_labels`` is set, and the folders in ``exclude``. ``root`` may end in a
    pattern with stars, for some of a folder's files, or with the parts of `channel_files`. The
    name of a dataset after it is dropped.
    In a listing that ``is_search``, the user has not said which files are labels, so those that
    livetrain wrote are left out wherever they lie, unless they have been edited since.
    """
    if is_single(root):
        return Listing(file_of(root).parent, {file_of(root): ()})
    channels, around = parts_in(root), map(_glob_of, BRACES.split(root.name, 1)[::2])
    root, pattern = _folder_and_pattern(root)
    if not os.path.isdir(root):  # noqa: PTH112
        raise BadInput(f"{root} does not exist. Give an image file, or a folder of them.")
    listing, results = Listing(root), dict[Path, Words]()
    seen = set(map(os.path.realpath, (root, *exclude)))  # links may lead in a circle

    def visit(folder: Path, parts: Words) -> None:
        files, folders, others = _entries(folder, suffixes, pattern)
        for file in others:
            listing.left_out[_why_unread(file)].append(file)
        if sets := file_sets(files):
            listing.sets |= {each[0]: each for each in sets}
            later = {file for each in sets for file in each[1:]} - listing.sets.keys()
            files = [file for file in files if file not in later]
        own = _results_among(files)
        if is_search:
            unedited = set(filter(is_unedited_result, files))
            listing.left_out[_RESULTS] += sorted(unedited)
            files = [file for file in files if file not in unedited]
            own = set() if any(map(is_label_folder, (root.name, *parts))) else own - unedited
        results.update(dict.fromkeys(own, parts))
        listing.files.update((file, parts) for file in files if not (parts and file in own))
        for inner in folders:
            if (target := os.path.realpath(inner)) in seen:
                continue
            seen.add(target)
            if os.path.isfile(inner / "run.json") and _has_checkpoints(inner):  # noqa: PTH113
                listing.left_out["folders hold a run"].append(inner)
            elif not with_labels and is_label_folder(inner.name):
                listing.left_out["folders are named as labels"].append(inner)
            else:
                try:
                    visit(inner, (*parts, inner.name))
                except OSError:
                    listing.left_out["folders cannot be opened"].append(inner)

    with reading(root):
        visit(root, ())
    if channels:
        images = join_channels(listing.files, channels, list(around))
        listing.files = {image: listing.files[file] for file, image in images.items()}
    if pattern and not listing.files:
        raise BadInput(f"No image or labels in {root} are named like {pattern}. Check the pattern.")
    if listing.files.keys() <= results.keys():  # the predictions are what was asked for
        listing.files = results
    else:
        listing.left_out[_RESULTS] += (file for file, parts in results.items() if parts)
    listing.files = dict(sorted(listing.files.items(), key=lambda x: (*x[1], x[0].name)))
    return listing


def is_single(path: Path) -> bool:
    """Whether a path is one image file or Zarr, and not a folder of them."""
    return os.path.isfile(file_of(path)) or is_zarr(path)  # noqa: PTH113  It never raises.


def on_disk(path: Path) -> Path:
    """Return the file or the folder that an argument such as ``images/*.h5/raw`` refers to."""
    return _folder_and_pattern(path)[0]


def left_out_note(files: Sequence[Path], why: str, root: Path) -> str:
    names = [name_in(root, file) for file in files[:_SHOWN]] + ["…"] * (len(files) > _SHOWN)
    remedy = f". {_REMEDIES[why]}" if why in _REMEDIES else ""
    return f"{len(files)} {why} and are left out: {', '.join(names)}{remedy}"


def name_in(root: Path, file: Path) -> str:
    """Return a file's name, with the subfolders of ``root`` that it lies in."""
    root, file = on_disk(root), file_of(file)
    is_inside = file != root and file.is_relative_to(root)
    return file.relative_to(root).as_posix() if is_inside else file.name


def _folder_and_pattern(path: Path) -> tuple[Path, str | None]:
    file = file_of(path)
    if "*" not in BRACES.sub("*", file.name) or os.path.lexists(file):
        return file, None
    return file.parent, _glob_of(file.name)


def _glob_of(name: str) -> str:
    return "*".join(map(escape, BRACES.sub("*", name).split("*")))


def _entries(
    folder: Path, suffixes: tuple[str, ...], pattern: str | None
) -> tuple[list[Path], list[Path], list[Path]]:
    """Return a folder's files with these suffixes, its subfolders, and its other files."""
    files, folders, others = list[Path](), list[Path](), list[Path]()
    for name, is_folder in sorted(_visible(folder)):
        path = folder / name
        if is_folder and not is_zarr(path):
            folders.append(path)
        elif pattern is None or fnmatch(name, pattern):
            (files if is_folder or _has_suffix(path, suffixes) else others).append(path)
    return files, folders, others


def _has_suffix(file: Path, suffixes: tuple[str, ...]) -> bool:
    name = file.name.lower()
    is_other_json = name.endswith(".json") and not starts_as_geojson(_start_of(file))
    return name.endswith(suffixes) and not is_other_json


def _why_unread(file: Path) -> str:
    if file.name.lower().endswith("_seg.npy"):
        return _PICKLES
    if _has_suffix(file, OUTLINE_SUFFIXES):
        return "files are outlines or archives, not images,"
    return "files are in no format that livetrain reads"


def _visible(folder: Path) -> Iterator[tuple[str, bool]]:
    with os.scandir(folder) as entries:
        for entry in entries:
            if not entry.name.startswith((".", "~$")) and entry.name.lower() not in _SYSTEM_FILES:
                is_folder = os.path.isdir(entry) if entry.is_symlink() else entry.is_dir()  # noqa: PTH112
                yield entry.name, is_folder


def _has_checkpoints(folder: Path) -> bool:
    """Tell a run from a folder in which a microscope has left a ``run.json``."""
    with suppress(OSError):
        return (folder / "checkpoints").is_dir() or b"livetrain" in _start_of(folder / "run.json")
    return False


def _results_among(files: list[Path]) -> set[Path]:
    """Return the predictions. In a folder that has mostly those, the rest were edited since.

    But an image that has its own prediction beside it is none.
    """
    tiffs = [file for file in files if file.name.endswith(".tif")]
    if not any(map(is_a_result, tiffs[:: max(1, len(tiffs) // _PROBED_FILES)])):
        return set()
    signed = set(filter(is_a_result, tiffs))
    if len(tiffs) < len(files) or 2 * len(signed) < len(tiffs):
        return signed
    names = [Name.of(file).words for file in signed]
    starts = {words[:length] for words in names for length in range(1, len(words))}
    return signed | {file for file in tiffs if Name.of(file).words not in starts}


def _start_of(file: Path) -> bytes:
    with suppress(OSError):
        if file.is_file():  # opening a pipe would never end
            with file.open("rb") as stream:
                return stream.read(_PROBED_BYTES)
    return b""
