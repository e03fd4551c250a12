"""Where each image's outlines and labels go in a folder of results."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

from livetrain._control import BadInput
from livetrain._datasets.pairing import is_single
from livetrain._io.names import folded
from livetrain._io.opening import stem_of
from livetrain._io.outputs import blaming_the_output
from livetrain._io.stack import Stack
from livetrain._jobs.places import check_outside_data, real

_LABELS = "labels"


class ResultPlaces:
    """Gives the paths of results, and refuses those that would spoil an input or each other.

    ``names`` are those of the image files, with any subfolders, which ``out`` mirrors.
    """

    def __init__(self, out: Path, names: Sequence[str], inputs: Sequence[Path]) -> None:
        self.out, self._inputs = out, inputs
        self._uses = Counter(_key(_stem(name)) for name in names)

    def make_folders(self, *, with_outlines: bool, with_labels: bool) -> None:
        # A table is never taken for an image or for labels, so it may lie beside them.
        inputs = self._inputs if with_outlines else filter(is_single, self._inputs)
        check_outside_data(self.out, inputs)
        if with_labels:
            check_outside_data(self.out / _LABELS, self._inputs)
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

    def outlines(self, name: str, ending: str) -> Path:
        """``ending`` is the file's suffix, maybe after the number of a series."""
        path = PurePosixPath(f"{_stem(name)}{ending}")
        if _stem(str(path)) != _stem(name) and _key(_stem(str(path))) in self._uses:
            raise BadInput(f"{name} and another image would share the result {path}. Rename one.")
        return self._ready(self.out / path, self._inputs)

    def labels(self, name: str, image: Stack) -> Path:
        return self.tiff(_LABELS, name, image)

    def tiff(self, folder: str, name: str, image: Stack) -> Path:
        path = self.out / folder / f"{_stem(name)}.tif"
        return self._ready(path, [*self._inputs, Path(image.name)])

    def _ready(self, path: Path, inputs: Sequence[Path]) -> Path:
        if real(path) in map(real, inputs):
            raise BadInput(f"The result would overwrite the input {path}. Choose another folder.")
        check_outside_data(path.parent, self._inputs)
        with blaming_the_output(path):
            path.parent.mkdir(parents=True, exist_ok=True)
        return path


def _stem(name: str) -> PurePosixPath:
    path = PurePosixPath(name)
    return path.parent / stem_of(Path(name))


def _key(stem: PurePosixPath) -> str:
    return folded(str(stem))
