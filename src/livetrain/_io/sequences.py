"""Numbered files that are one image together: its slices, its time points or its channels.

A path with a star in place of the number stands for all of them, as in ``images/a_z*.tif``.
"""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from string import digits

import numpy as np

from livetrain._control import BadInput
from livetrain._io.axes import UNKNOWN
from livetrain._io.channel_files import members_of, parts_in, without_parts
from livetrain._io.channels import name_key, real_names
from livetrain._io.colours import without_tint
from livetrain._io.formats.arranging import calibrated
from livetrain._io.formats.hdf5 import split_dataset
from livetrain._io.formats.raw import RawImage
from livetrain._io.lazy import stacked
from livetrain._io.names import Name, folded, stem_of
from livetrain._io.opening import contents, file_of
from livetrain._io.stack import MICRONS, describe

_AXIS_WORDS = {"Z": "z|slice|plane|section", "T": "t|time|frame", "C": "c|ch|channel|w"}
_MOST_CHANNELS = 16
_SAME_WIDTH = 1.05  # a program may have rounded it
_COUNTER = re.compile(rf"(?i)[_\- .]*((?<![^\W\d_])({'|'.join(_AXIS_WORDS.values())})[_\- ]?)?\*")


def sequences_in(names: Sequence[Name]) -> Iterator[tuple[Name, list[Path]]]:
    """Yield each set of files that differ in one number, under each name that it may go by."""
    groups = defaultdict[tuple[object, str], list[Name]](list)
    for name in names:
        text = name.path.name
        numbers = list(re.finditer(r"\d+", stem_of(text))) if "*" not in text else []
        for number in numbers:
            pattern = f"{text[: number.start()]}*{text[number.end() :]}"
            if number is numbers[-1] or _named_axis(pattern):
                groups[name.folder, pattern].append(name)
    for (_, pattern), members in groups.items():
        if len(members) > 1:
            path, files = members[0].path.with_name(pattern), [name.path for name in members]
            own = Name.of(path, stem=_COUNTER.sub("", stem_of(pattern)).strip("_- ."))
            yield replace(own, folder=members[0].folder, place=members[0].place), files
            if own.words and members[0].folder:  # or else by the name of its folder alone
                yield replace(members[0], path=path, key="", words=()), files


def is_sequence(path: Path) -> bool:
    file = file_of(path)
    return bool(parts_in(file)) or (file.name.count("*") == 1 and not os.path.lexists(file))


def grouped(files: Iterable[Path]) -> dict[Path, list[Path]]:
    """Return the sequences among files, and each other file alone, with the files of each.

    Where a name has several numbers, that of a named axis counts first.
    """
    files = list(files)
    if files and (dataset := split_dataset(files[0])[1]):  # which is the same in all
        groups = grouped(map(file_of, files)).items()
        return {path / dataset: [file / dataset for file in members] for path, members in groups}
    names = [Name.of(file, file.parent.parts) for file in files]
    found = {name.path: members for name, members in sequences_in(names)}
    owners = dict[Path, Path]()
    for path in sorted(found, key=lambda path: "ZTC?".index(named_axis(path) or "?")):
        if owners.keys().isdisjoint(found[path]):
            owners |= dict.fromkeys(found[path], path)
    paths = (owners.get(name.path, name.path) for name in names)
    return {path: found.get(path, [path]) for path in paths}


def as_one_file(path: Path, root: Path) -> Path:
    """Return ``a.tif`` for ``a_z*.tif`` and, in a subfolder of ``root``, for ``a/z*.tif``."""
    if not is_sequence(path):
        return path
    if parts_in(path):
        return without_parts(path)
    stem = stem_of((path := file_of(path)).name)
    folder, own = path.parent, _COUNTER.sub("", stem).strip("_- .")
    if not own:
        folder, own = folder if folder == root else folder.parent, folder.resolve().name
    return folder / (own + path.name.removeprefix(stem))


def shared_stem(files: Sequence[Path]) -> str:
    """Return ``a`` for ``a_z01_c1.tif``, ``a_z02_c2.tif`` and so on. One file keeps its stem."""
    stems = [stem_of(file.name) for file in files]
    start = os.path.commonprefix(stems)  # noqa: RUF071  These are no paths.
    return start if len(files) == 1 else _COUNTER.sub("", start.rstrip(digits) + "*")


def counts_channels(path: Path) -> bool:
    """Whether a sequence's names are those of channels: ``a_c1``, or nnU-Net's ``a_0000``."""
    if axis := named_axis(path):
        return axis == "C"
    files = files_of(path)
    return len(files) <= _MOST_CHANNELS and stem_of(files[0].name).endswith("_0000")


def named_axis(path: Path) -> str | None:
    """Return the axis that a sequence's name says it counts, as ``a_t*.tif`` does."""
    return "C" if parts_in(path) else _named_axis(file_of(path).name)


def files_of(path: Path) -> list[Path]:
    """Return a sequence's files by their number, or else just the file."""
    return [file for _, file in _numbered(path)] if is_sequence(path) else [path]


def joined(path: Path, axis: str) -> RawImage:
    """Open a sequence as one image, with its files along a new first axis."""
    files, parts = files_of(path), list[RawImage]()
    for file in files:
        if not os.path.lexists(file_of(file)):
            raise BadInput(
                f"{file} is missing, so its image lacks a channel. Add it, or move the others away."
            )
        part, *others = contents(file).values()
        part = without_tint(str(file), part) if axis == "C" and not part.is_ambiguous else part
        first = parts[0] if parts else part
        if others or (part.pixels.shape, part.axes) != (first.pixels.shape, first.axes):
            raise BadInput(
                f"The files {path} are taken for one image, but {files[0].name} is "
                f"{describe(first.pixels.shape)} and {file.name} is "
                f"{describe(part.pixels.shape)}. Give each its own labels, or move that one away."
            )
        if not np.array_equal(np.asarray(part.palette), np.asarray(first.palette)):
            raise BadInput(f"The palettes of the files {path} differ. Save them all as RGB.")
        parts.append(part)
    if len({part.scale for part in parts}) > 1:
        parts = list(map(calibrated, parts))
    first, measured = parts[0], _with_pixel_size(path, parts)
    if axis in first.axes and first.pixels.shape[first.axes.index(axis)] > 1:
        if parts_in(path):
            raise BadInput(
                f"{files[0]} has several channels of its own. Save each in its own file."
            )
        axis = "T"  # a sequence of volumes
    note = f"is {len(files)} files, which are read as one image along {axis}."
    numbers = [number for number, _ in _numbered(path)]
    if len(set(steps := np.diff(numbers).tolist())) > 1:
        note += f" Some may be missing, as after number {numbers[steps.index(max(steps))]}."
    return replace(
        first,
        pixels=stacked([part.pixels for part in parts]),
        axes=axis + first.axes.replace(axis, UNKNOWN),
        spacing=measured.spacing,
        unit=measured.unit,
        notes=(*first.notes, note),
        known_range=None,
        is_ambiguous=False,
        is_lossy=any(part.is_lossy for part in parts),
        names=_joined_names(path, parts, axis),
    )


def _with_pixel_size(path: Path, parts: Sequence[RawImage]) -> RawImage:
    """Return the first part that states one. No other may disagree."""
    stated = [x for x in parts if "X" in x.spacing and x.unit in MICRONS]
    widths = [x.spacing["X"] * MICRONS[x.unit or ""] for x in stated]
    if widths and max(widths) > _SAME_WIDTH * min(widths):
        raise BadInput(
            f"The files {path} are taken for one image, but some have pixels of {min(widths):.4g} "
            f"µm and others of {max(widths):.4g} µm. Correct that, or move the odd ones away."
        )
    return (stated or parts)[0]


def _joined_names(path: Path, parts: Sequence[RawImage], axis: str) -> dict[str, Sequence[object]]:
    """Return the channels' names that all files share, or along ``axis`` each file's only one."""
    each = [real_names(part.names.get("C", ())) for part in parts]
    if parts_in(path) and axis == "C" and not all(each):
        return {"C": parts_in(path)}
    named = {tuple(map(name_key, names)): names for names in each if names}
    if len(named) > 1 and max(map(len, named)) > 1:
        one, other, *_ = (", ".join(names) for names in named.values())
        raise BadInput(
            f"The files {path} are taken for one image, but some have the channels {one} and "
            f"others {other}. Save them with the same channels in the same order."
        )
    shared = {"C": next(iter(named.values()))} if len(named) == 1 else {}
    if max(map(len, each)) == 1 and (axis == "C" or not shared):
        return {axis: [names[0] if names else "" for names in each]}
    return {**shared}


def _numbered(sequence: Path) -> list[tuple[int, Path]]:
    if members := members_of(sequence):
        return list(enumerate(members))
    path, dataset = split_dataset(sequence)
    pattern = re.compile(r"(\d+)".join(map(re.escape, path.name.split("*"))))
    found = ((pattern.fullmatch(file.name), file / dataset) for file in path.parent.iterdir())
    return sorted((int(match[1]), file) for match, file in found if match)


def _named_axis(pattern: str) -> str | None:
    word = folded(found[2] or "") if (found := _COUNTER.search(pattern)) else ""
    return next((axis for axis, words in _AXIS_WORDS.items() if word in words.split("|")), None)
