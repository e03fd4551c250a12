"""Where results go, and where they must not, because they would spoil what is read."""

import os
from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from pathlib import Path, PurePosixPath

from livetrain._control import BadInput
from livetrain._datasets.folders import is_single, on_disk
from livetrain._io.names import folded
from livetrain._io.opening import image_name_of
from livetrain._io.outputs import blaming_the_output
from livetrain._io.stack import Stack
from livetrain.recipes import RecipeConfig

_RUN_ENTRIES = ("checkpoints", "frozen", "run.json", "findings.json", "history.jsonl", "lock")
LABELS = "labels"


class Inputs:
    """The files and folders that are read. A check takes no longer for many than for few."""

    def __init__(self, paths: Iterable[Path]) -> None:
        paths = list(paths)
        self._real = set(map(real, paths))
        self._files, self._folders = dict[Hashable, Path](), dict[Hashable, Path]()
        for path in map(on_disk, paths):
            (self._files if is_single(path) else self._folders)[_identity(path)] = path

    def check_folder(self, folder: Path, *, may_lie_beside: bool = False) -> None:
        """Refuse to write inside a Zarr, or to add files to a folder of images or labels.

        Results in a subfolder are not read. What is no image and no labels ``may_lie_beside``.
        """
        own, *outer = _identities(folder)
        inside = (self._files[each] for each in (own, *outer) if each in self._files)
        if path := next(inside, None if may_lie_beside else self._folders.get(own)):
            raise BadInput(
                f"Writing to {folder} would overwrite the data in {path}, or be taken for more of "
                "it. Choose another folder."
            )

    def check_file(self, file: Path) -> None:
        if real(file) in self._real:
            raise _overwriting(file)
        self.check_folder(file.parent)


class ResultPlaces:
    """Gives the paths of results, and refuses those that would spoil an input or each other.

    ``names`` are those of the image files, with any subfolders, which ``out`` mirrors.
    """

    def __init__(self, out: Path, names: Sequence[str], inputs: Sequence[Path]) -> None:
        self.out, self._inputs = out, Inputs(inputs)
        self._uses = Counter(_key(_stem(name)) for name in names)

    def make_folders(self, *, with_outlines: bool, with_labels: bool) -> None:
        self._inputs.check_folder(self.out, may_lie_beside=not with_outlines)
        if with_labels:
            self._inputs.check_folder(self.out / LABELS)
        with blaming_the_output(self.out):
            self.out.mkdir(parents=True, exist_ok=True)

    def check_name(self, name: str) -> None:
        """Refuse an image that can have no files of its own."""
        stem = _stem(name)
        if stem.is_absolute() or ".." in stem.parts:
            raise BadInput(f"The results of {name} would lie outside {self.out}. Rename it.")
        if (uses := self._uses[_key(stem)]) > 1:
            raise BadInput(
                f"{uses} images are named {stem}, and would share one result. Rename them."
            )

    def path_of(self, name: str, suffix: str, folder: str = "") -> Path:
        """Return where a result would be, with no check."""
        return self.out / folder / f"{_stem(name)}{suffix}"

    def outlines(self, name: str, ending: str) -> Path:
        """``ending`` is the file's suffix, maybe after the number of a series."""
        path = PurePosixPath(f"{_stem(name)}{ending}")
        if _stem(str(path)) != _stem(name) and _key(_stem(str(path))) in self._uses:
            raise BadInput(f"{name} and another image would share the result {path}. Rename one.")
        return self._ready(self.path_of(name, ending))

    def tiff(self, folder: str, name: str, image: Stack) -> Path:
        path = self.path_of(name, ".tif", folder)
        if real(path) == real(Path(image.name)):
            raise _overwriting(path)
        return self._ready(path)

    def _ready(self, path: Path) -> Path:
        self._inputs.check_file(path)
        with blaming_the_output(path):
            path.parent.mkdir(parents=True, exist_ok=True)
        return path


def check_outside_data(folder: Path, data: Iterable[Path]) -> None:
    Inputs(data).check_folder(folder)


def check_outside_run(out: Path, run: Path) -> None:
    """Refuse a place among a run's own files."""
    if {_identity(run / name) for name in _RUN_ENTRIES}.intersection(_identities(out)):
        raise BadInput(f"{out} is part of the run {run}. Choose another place.")


def data_of(config: RecipeConfig, run: Path | None) -> list[Path]:
    """Return where a run reads its images and labels when it is resumed."""
    paths = config.images, config.labels, config.strokes
    return [run / path for path in paths if path] if run else []


def real(path: Path) -> Path:
    """Follow all links. `Path.resolve` would raise for a loop of them."""
    return Path(os.path.realpath(path))


def _overwriting(file: Path) -> BadInput:
    return BadInput(f"The result would overwrite the input {file}. Choose another folder.")


def _identities(path: Path) -> list[Hashable]:
    """Return that of a path, and those of the folders that it lies in."""
    path = real(path)
    return list(map(_identity, (path, *path.parents)))


def _identity(path: Path) -> Hashable:
    """Return what is equal for two paths to one place, also across mounts and letter case."""
    path = real(path)
    try:
        found = path.stat()
    except OSError:
        return path
    return (found.st_dev, found.st_ino) if found.st_ino else path  # some drives have no numbers


def _stem(name: str) -> PurePosixPath:
    path = PurePosixPath(name)
    return path.parent / image_name_of(Path(name))


def _key(stem: PurePosixPath) -> str:
    return folded(str(stem))
