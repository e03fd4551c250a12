"""Looking through a project's folders. No image is opened. All of it blocks."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from livetrain._control import BadInput
from livetrain._datasets.folders import name_in
from livetrain._datasets.pairing import find_dataset
from livetrain._workbench.messages import text_of
from livetrain._workbench.project.store import ImageId, ProjectStore, Role


class Listed(NamedTuple):
    """Image files by name, their label files, and why label files are not used, if so."""

    files: dict[str, Path]
    label_files: dict[Path, Path]
    doubt: str


class Scan(NamedTuple):
    """As `Listed`, with the added images, and the work on them for one recipe."""

    files: Mapping[str, Path]
    label_files: Mapping[Path, Path]
    doubt: str
    kind: str
    work: Mapping[ImageId, list[tuple[Role, Path]]]


def scan(
    folder: Path, added: Sequence[str], exports: Sequence[str], store: ProjectStore, kind: str
) -> Scan:
    files, label_files, doubt = list_folder(folder, exports)
    return Scan(with_added(files, added), label_files, doubt, kind, store.files(kind))


def list_folder(folder: Path, exports: Sequence[str]) -> Listed:
    if not folder.is_dir():
        raise BadInput(
            f"There is no folder {folder}. If it has been moved, open it where it is now."
        )
    images, label_files, doubt = find_dataset(folder, exclude=[folder / each for each in exports])
    text = f"The label files are not used. {text_of(doubt)}" if doubt else ""
    return Listed({name_in(folder, file): file for file in images}, label_files, text)


def with_added(files: Mapping[str, Path], added: Sequence[str]) -> dict[str, Path]:
    """Add the files from other folders that are still there."""
    more = {name_of_added(file): file for file in map(Path, added) if file.exists()}
    return {**files, **{name: file for name, file in more.items() if name not in files}}


def name_of_added(file: Path) -> str:
    """The name has the file's folder, as another folder may have a file of the same name."""
    return f"{file.parent.name}/{file.name}".lstrip("/")
