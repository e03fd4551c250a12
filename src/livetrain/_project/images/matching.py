"""Which file each image's labels belong to, whatever has been renamed or saved again. Blocks.

Labels follow their pixels. Where only a name fits, they are linked in doubt, and the user is asked.
"""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cache, lru_cache
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from pydantic import BaseModel

from livetrain._control import BadInput, report_progress
from livetrain._datasets.folders import name_in
from livetrain._datasets.pairing import find_dataset
from livetrain._io.channel_files import join_channels, likely_parts
from livetrain._io.fingerprint import digest_of
from livetrain._io.names import folded
from livetrain._io.sequences import as_one_file
from livetrain._project.images.files import open_series, stamp_of
from livetrain._project.messages import text_of
from livetrain._project.settings import ReadOptions
from livetrain._project.storage.labels import ImageStore
from livetrain._project.storage.record import PROJECT_FILE, ImageRecord, ProjectRecord

FILES_FILE = "files.json"
Slot = tuple[str, int]
"""The name of a file, and the number of one of its series."""

_Fits = Callable[[ImageRecord, int, tuple[int, ...], str], bool]


class Listing(NamedTuple):
    """Image files by name, their label files, and what is not used and why.

    ``example`` is an image whose channels seem to be in several files, until the user has said.
    """

    files: Mapping[str, Path]
    label_files: Mapping[Path, Path]
    doubt: str
    example: Path | None = None


class SeenFile(BaseModel):
    """A file as it was last seen, with the shape and the digest of each series if it was read.

    It ``is_late`` if it has come or changed since the project was made, and so may be another's.
    """

    stamp: tuple[int, int, int] | None
    of_labels: tuple[int, int, int] | None = None  # the stamp of its label file
    is_late: bool = False
    series: list[tuple[tuple[int, ...], str]] | None = None

    def is_saved_since(self, last: "SeenFile") -> bool:
        """A file that is out of reach for a moment has not changed."""
        pairs = (self.stamp, last.stamp), (self.of_labels, last.of_labels)
        return any(now and then and now != then for now, then in pairs)


class SeenFiles(BaseModel):
    axes: str | None = None
    files: dict[str, SeenFile] = {}


class Matches(NamedTuple):
    listing: Listing
    seen: SeenFiles
    links: dict[Slot, ImageStore]
    doubts: set[Slot]


def list_folder(
    folder: Path,
    exports: Sequence[str] = (),
    added: Sequence[str] = (),
    channel_files: Sequence[str] | None = None,
) -> Listing:
    if not folder.is_dir():
        raise BadInput(
            f"There is no folder {folder}. If it has been moved, open it where it is now."
        )
    projects = [file.parent for file in folder.glob(f"*/{PROJECT_FILE}")]
    exclude = [*(folder / each for each in exports), *projects]
    images, label_files, doubt = find_dataset(folder, exclude=exclude)
    problem = f"The label files are not used. {text_of(doubt)}" if doubt else ""
    try:
        joined = join_channels(images, channel_files) if channel_files else {}
    except BadInput as error:
        joined, problem = {}, f"The files are not joined. {text_of(error)}"
    label_files = {joined.get(file, file): labels for file, labels in label_files.items()}
    files, lone = {}, set(images)
    for image in map(joined.get, images, images):
        short = as_one_file(image, folder)
        files[name_in(folder, image if short in lone else short)] = image
    for file in filter(Path.exists, map(Path, added)):
        files.setdefault(name_of_added(file), file)
    parts = likely_parts(images) if channel_files is None else ()
    example = next(iter(join_channels(images, parts).values())) if parts else None
    return Listing(files, label_files, problem, example)


def listing_for(folder: Path, record: ProjectRecord) -> Listing:
    parts = record.settings.channel_files if record.settings else None
    return list_folder(folder, record.exports, record.added, parts)


def name_of_added(file: Path) -> str:
    """The name has the file's folder, as another folder may have a file of the same name."""
    return f"{file.parent.name}/{file.name}".lstrip("/")


def match(
    listing: Listing,
    records: Mapping[ImageStore, ImageRecord],
    before: SeenFiles,
    options: ReadOptions,
    *,
    among: Iterable[str] | None = None,
) -> Matches:
    """Link labels to files. Renamed ones are looked for ``among`` some, or else in late files."""
    known = before.files if before.axes == options.axes else {}
    seen, links = dict[str, SeenFile](), dict[Slot, ImageStore]()
    for name, file in listing.files.items():
        seen[name] = known.get(name) or SeenFile(stamp=None)
        if seen[name].stamp != (stamp := stamp_of(file)):
            seen[name] = SeenFile(stamp=stamp, is_late=bool(before.files))

    def series_of(name: str) -> list[tuple[tuple[int, ...], str]]:
        if seen[name].series is None:
            file, was = listing.files[name], seen[name]
            seen[name] = SeenFile(stamp=None)  # if it cannot be read, it is tried again next time
            with suppress(BadInput):
                stacks, *_ = open_series(file, listing.label_files.get(file), options)
                series = [(image.extent, digest_of(image)) for image in stacks]
                seen[name] = was.model_copy(update={"series": series})
        return seen[name].series or []

    def link(store: ImageStore, names: Iterable[str], fits: _Fits) -> Slot | None:
        for name in names:
            for number, (shape, digest) in enumerate(series_of(name)):
                if (name, number) not in links and fits(lost[store], number, shape, digest):
                    links[name, number] = store
                    del lost[store]
                    return name, number
        return None

    lost, late = dict(records), [x for x in seen if seen[x].is_late or not before.files]
    for number, (store, record) in enumerate(waiting := list(lost.items())):
        report_progress("Looking at the labelled images", number / len(waiting))
        link(store, {record.name} & seen.keys(), _is_unchanged)
    for store, record in list(lost.items()):
        if (
            record.name in seen
            and seen[record.name].stamp is None
            and (record.name, record.series) not in links
        ):
            links[record.name, record.series] = store  # nothing speaks against it
            del lost[store]
    for number, name in enumerate(others := list(late if among is None else among)):
        report_progress("Looking for renamed images", number / len(others))
        for store in list(lost):
            link(store, [name], _is_renamed)
    for name, file in listing.files.items():
        labels = listing.label_files.get(file)
        if (stamp := stamp_of(labels) if labels else None) != seen[name].of_labels:
            seen[name] = seen[name].model_copy(update={"of_labels": stamp})
    doubts, name_now = set[Slot](), name_finder(seen)
    for store, record in list(lost.items()):
        alike = {name_now(record.name)} & seen.keys()
        doubts |= {slot} if (slot := link(store, alike, _may_be_changed)) else set()
    return Matches(listing, SeenFiles(axes=options.axes, files=seen), links, doubts)


def name_finder(names: Collection[str]) -> Callable[[str], str]:
    """Return what gives an image's name now. If that is gone, it may have another format."""
    by_stem = cache(lambda: {_stem(each): each for each in names})
    return lambda name: name if name in names else by_stem().get(_stem(name), name)


def _is_unchanged(record: ImageRecord, series: int, shape: tuple[int, ...], digest: str) -> bool:
    return (record.series, record.shape, record.digest) == (series, shape, digest)


def _is_renamed(record: ImageRecord, series: int, shape: tuple[int, ...], digest: str) -> bool:
    return bool(digest) and (record.shape, record.digest) == (shape, digest)


def _may_be_changed(record: ImageRecord, series: int, shape: tuple[int, ...], digest: str) -> bool:
    return (record.series, record.shape) == (series, shape) and digest not in record.refused


@lru_cache(2**16)
def _stem(name: str) -> str:
    return folded(str(PurePosixPath(name).with_suffix("")))
