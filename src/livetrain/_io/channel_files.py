"""Files whose names differ only in a channel's part, and so are one image.

A path with those parts in braces stands for all of them, as in ``plate/A01_{dapi,gfp}.tif``.
"""

import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from fnmatch import fnmatch
from pathlib import Path

from natsort import natsorted

from livetrain._control import BadInput
from livetrain._io.names import stem_of

BRACES = re.compile(r"\{([^{},*]+(?:,[^{},*]+)+)\}")
_NUMBERED = re.compile(r"(?i)(?<![a-z])((channel|ch)[ _-]?\d\d?|[cdw]\d)(?!\d)")
_STAIN = re.compile(r"(?i)dapi|hoechst|hoe|e?gfp|fitc|tritc|cy[357]|rfp|mcherry|brightfield")
_MOST_CHANNELS, _TRIED, _COMPLETE = 8, 8, 0.8


def parts_in(path: Path) -> list[str]:
    """Return the channels' parts, if a path stands for several files."""
    found = BRACES.search(path.name)
    return found[1].split(",") if found and not os.path.lexists(path) else []


def members_of(path: Path) -> list[Path]:
    return [path.with_name(x.join(BRACES.split(path.name, 1)[::2])) for x in parts_in(path)]


def without_parts(path: Path) -> Path:
    """Return ``A01.tif`` for ``A01_{dapi,gfp}.tif``."""
    stem = stem_of(path.name)
    before, _, after = BRACES.split(stem, 1)
    joined = before.rstrip("_- ") + after if after[:1] in "_- ." else before + after
    return path.with_name((joined.strip("_- .") or "image") + path.name.removeprefix(stem))


def with_channel_files(folder: Path, parts: Sequence[str]) -> Path:
    """Return the pattern for all images of a folder."""
    return folder / f"*{{{','.join(parts)}}}*" if parts else folder


def join_channels(
    files: Iterable[Path], parts: Sequence[str], around: Sequence[str] = ("*", "*")
) -> dict[Path, Path]:
    """Return the path of its image for each file with one of the parts, even if others lack.

    ``around`` has the patterns for what comes before the part, and after it. Of several places in
    a name, it takes the one that makes a whole image, and then the one that most names share.
    """
    files, joined = list(files), {}
    present, braces = set(files), "{" + ",".join(parts) + "}"
    patterns = [re.compile(re.escape(x) + r"(?!\d)" * x[-1].isdigit()) for x in parts]

    def fullest_places(file: Path) -> list[tuple[str, str]]:
        found = (x for each in patterns for x in each.finditer(stem_of(file.name)))
        places = {(file.name[: x.start()], file.name[x.end() :]) for x in found}
        counts = {
            place: sum(file.with_name(x.join(place)) in present for x in parts)
            for place in places
            if all(map(fnmatch, place, around))
        }
        return [place for place, count in counts.items() if count == max(counts.values())]

    places = {file: own for file in files if (own := fullest_places(file))}
    shared = Counter(x for own in places.values() for y in own for x in enumerate(map(len, y)))
    for file, own in places.items():
        votes = {place: max(shared[x] for x in enumerate(map(len, place))) for place in own}
        best, *others = (place for place in own if votes[place] == max(votes.values()))
        if others:
            raise BadInput(
                f"{file.name} has {' or '.join(parts)} in two places, and either may name its "
                "channel. Give more of the names around it, such as _w1 for 1."
            )
        joined[file] = file.with_name(braces.join(best))
    return joined


def likely_parts(files: Sequence[Path]) -> list[str]:
    """Return the parts by which most of these files would make whole images, if there are any."""
    present = set(files)
    for parts in (x for file in files[:_TRIED] for *_, x in sorted(_guesses(file, files))):
        if 1 < len(parts) <= _MOST_CHANNELS and not re.search(r"[{},*]", "".join(parts)):
            with suppress(BadInput):
                images = join_channels(files, parts).values()
                if sum(present.issuperset(members_of(x)) for x in images) >= _COMPLETE * len(files):
                    return parts
    return []


def _guesses(file: Path, files: Sequence[Path]) -> Iterator[tuple[bool, int, list[str]]]:
    """Yield the parts, after what sorts the likeliest first: a well or a day is seldom last."""
    stem, names = stem_of(file.name), [x.name for x in files if x.parent == file.parent]
    for found in (*_NUMBERED.finditer(stem), *_STAIN.finditer(stem)):
        word = re.escape(found[0].rstrip("0123456789")) + r"\d+"
        middle = word if found.re is _NUMBERED else r"[^\W_]{1,12}"
        before, after = (re.escape(x) for x in (stem[: found.start()], file.name[found.end() :]))
        matches = (re.fullmatch(f"{before}({middle}){after}", name) for name in names)
        parts = natsorted(match[1] for match in matches if match)
        yield not all(map(found.re.fullmatch, parts)), -found.start(), parts
