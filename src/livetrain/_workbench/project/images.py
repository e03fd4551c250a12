"""The list of a project's images, and what is known of each without opening it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from livetrain._drawing.uncertainty import Place
from livetrain._workbench.project.scanning import Scan
from livetrain._workbench.project.store import ImageId, Role, short_hash


@dataclass(eq=False)
class ProjectImage:
    """One series of an image file. Only the workbench's thread changes it.

    Attributes
    ----------
    name : str
        The file's path in the project's folder, or the name of a file from elsewhere.
    roles : set
        The label images that the project has of it.
    edits : int
        Counts how often those have changed.
    count : int, optional
        How many objects its result has.
    problem : str
        Why it cannot be read or predicted.
    unusual : str
        How it is far outside what the network has seen, in words that follow its name.
    """

    file: Path
    name: str
    series: int = 0
    series_count: int = 1
    label_file: Path | None = None
    roles: frozenset[Role] = frozenset()
    edits: int = 0
    is_predicted: bool = False
    count: int | None = None
    places: list[Place] = field(default_factory=list)
    visited: list[Place] = field(default_factory=list)
    problem: str = ""
    unusual: str = ""

    @property
    def id(self) -> ImageId:
        return ImageId(short_hash(self.name), self.series)

    @property
    def title(self) -> str:
        return f"{self.name}, series {self.series + 1}" if self.series_count > 1 else self.name

    @property
    def warning(self) -> str:
        return self.unusual and f"This image {self.unusual}. Check its result."

    def is_checked(self, label_files: str) -> bool:
        return "checked" in self.roles or bool(self.label_file and label_files == "masks")

    def has_labels(self, label_files: str) -> bool:
        return bool(self.roles or (self.label_file and label_files != "unused"))

    def state(self, label_files: str) -> str:
        """Say in a word how far the work on it is."""
        if self.problem:
            return "problem"
        if self.is_checked(label_files):
            return "checked" if "checked" in self.roles else "labelled"
        if self.unusual:
            return "unusual"
        return "painted" if self.has_labels(label_files) else "predicted" * self.is_predicted


class ImageList(Sequence[ProjectImage]):
    """A file with several series is one image until it has been opened, and then one for each.

    ``revision`` counts changes of which images there are. ``doubt`` says why label files are
    not used.
    """

    def __init__(self) -> None:
        self.revision, self.has_label_files, self.doubt = 0, False, ""
        self._by_name: dict[str, list[ProjectImage]] = {}
        self._all: list[ProjectImage] = []
        self._kind = ""

    def __len__(self) -> int:
        return len(self._all)

    def __iter__(self) -> Iterator[ProjectImage]:
        return iter(self._all)

    def __getitem__(self, index):  # type: ignore[no-untyped-def]
        return self._all[index]

    @property
    def files(self) -> dict[str, list[ProjectImage]]:
        return self._by_name

    def find(self, name: str, series: int = 0) -> ProjectImage | None:
        return next((x for x in self._by_name.get(name, ()) if x.series == series), None)

    def update(self, found: Scan) -> dict[tuple[Role, str], Path]:
        """Take a scan in. Return the work on images that are gone, by its role and digest."""
        known, work, is_other_kind = self._by_name, dict(found.work), found.kind != self._kind
        self._by_name, self._kind = {}, found.kind
        most_series = {each.name_hash: each.series + 1 for each in sorted(work)}
        for name, file in found.files.items():
            self._by_name[name] = series = known.get(name) or [ProjectImage(file, name)]
            if name not in known:
                self._set_series(name, most_series.get(short_hash(name), 1))
            for image in series:
                roles = (
                    frozenset(role for role, _ in work.pop(image.id, ())) if work else frozenset()
                )
                if is_other_kind or name not in known:  # or else the saver knows better
                    image.roles, image.edits = roles, image.edits + 1
                if image.label_file != (label_file := found.label_files.get(file)):
                    image.label_file, image.edits = label_file, image.edits + 1
        self.has_label_files, self.doubt = bool(found.label_files), found.doubt
        self._list()
        return {(role, x.stem.rpartition("_")[2]): x for own in work.values() for role, x in own}

    def note_series(self, image: ProjectImage, count: int) -> None:
        if image.series_count != count and image.name in self._by_name:
            self._set_series(image.name, count)
            self._list()

    def _set_series(self, name: str, count: int) -> None:
        series = self._by_name[name]
        first, more = series[0], range(len(series), count)
        series[count:] = []
        series += [ProjectImage(first.file, name, n, label_file=first.label_file) for n in more]
        for image in series:
            image.series_count = count

    def _list(self) -> None:
        if (
            images := [image for series in self._by_name.values() for image in series]
        ) != self._all:
            self._all, self.revision = images, self.revision + 1
