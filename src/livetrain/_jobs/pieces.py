"""The labelled pieces of images that a run from the dock keeps in its folder. All of it blocks."""

import logging
import re
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from livetrain._control import BadInput
from livetrain._datasets.datasets import open_pair
from livetrain._datasets.examples import Example, values_in
from livetrain._datasets.labels import LabelImage
from livetrain._io.axes import AxisHints
from livetrain._io.regions import Box, shape_of, whole
from livetrain._io.stack import Stack
from livetrain._io.writing import write_piece
from livetrain.recipes import RecipeConfig

IMAGES, LABELS = "images", "labels"
PIECE_NAME = re.compile(r"pair(\d+)_at_(\d+(?:_\d+)*)\.tif")
_POLL_SECONDS = 0.25
_REPORTED_FAILURE = 20  # earlier ones may only have met a change of which a part shows late

_logger = logging.getLogger("livetrain")


class PieceKey(NamedTuple):
    """The number of the image that a piece is from, and where in that it starts."""

    image: int
    start: tuple[int, ...]

    @property
    def file_name(self) -> str:
        return f"pair{self.image}_at_{'_'.join(map(str, self.start))}.tif"

    @classmethod
    def of(cls, file_name: str) -> Self:
        if not (match := PIECE_NAME.fullmatch(file_name)):
            raise BadInput(f"{file_name} was not saved by the dock.")
        return cls(int(match[1]), tuple(map(int, match[2].split("_"))))


Pieces = Mapping[PieceKey, Example]


class PieceFolder:
    """Writes pieces to a run folder, or reads them, and does so only for those that change."""

    def __init__(self, run: Path) -> None:
        self._images, self._labels = run / IMAGES, run / LABELS
        self._known: dict[PieceKey, tuple[Example, object]] = {}  # with the labels' stamp

    @staticmethod
    def suits(config: RecipeConfig) -> bool:
        """Whether a run learns from labels that are kept in its own folder."""
        return (config.images, config.labels) == (IMAGES, LABELS)

    def read(self, ndim: int) -> Pieces:
        """A piece that has not changed since the last call is the same object."""
        found = {}
        for name, stamp in self._stamps().items():
            key = PieceKey.of(name)
            if (known := self._known.get(key)) is None or known[1] != stamp:
                (pair,) = open_pair(self._images / name, self._labels / name, AxisHints())
                box = whole(pair.image.extent)
                known = as_example(copy_piece(name, pair.image, box, ndim), pair.labels[box]), stamp
            found[key] = known
        self._known = found
        return {key: example for key, (example, _) in found.items()}

    def write(self, pieces: Pieces) -> None:
        """Make the folder hold just these. A reader looks for labels, so those come last."""
        for folder in (self._images, self._labels):
            folder.mkdir(exist_ok=True)
        present = self._stamps().keys() & {file.name for file in self._images.iterdir()}
        for key, example in pieces.items():
            name = key.file_name
            saved = self._known[key][0] if key in self._known and name in present else None
            if saved is None or saved.image is not example.image:
                write_piece(self._images / name, example.image, with_range=True)
            if saved is not example:
                write_piece(self._labels / name, example.labels.stack, with_range=False)
                self._known[key] = example, None
        for name in present - {key.file_name for key in pieces}:
            if PIECE_NAME.fullmatch(name):
                (self._labels / name).unlink(missing_ok=True)
                (self._images / name).unlink(missing_ok=True)
        self._known = {key: self._known[key] for key in pieces}

    @contextmanager
    def following(self, ndim: int, learn: Callable[[Sequence[Example]], object]) -> Iterator[None]:
        """Inside the block, pass on the pieces each time that a dock elsewhere changes them."""

        def follow() -> None:
            learnt, failures = {key: example for key, (example, _) in self._known.items()}, 0
            while not has_ended.wait(_POLL_SECONDS):
                try:
                    if (pieces := self.read(ndim)) and pieces != learnt:
                        learn(in_order(pieces))
                        learnt = dict(pieces)
                    failures = 0
                except (BadInput, OSError) as error:
                    if (failures := failures + 1) == _REPORTED_FAILURE:
                        _logger.warning("Training goes on with the earlier strokes. %s", error)

        has_ended = threading.Event()
        thread = threading.Thread(target=follow, name="livetrain-strokes", daemon=True)
        thread.start()
        try:
            yield
        finally:
            has_ended.set()
            thread.join()

    def _stamps(self) -> dict[str, tuple[int, int]]:
        stamps = {}
        for file in self._labels.glob("[!.]*.tif"):
            with suppress(OSError):  # it has just gone
                stamps[file.name] = (stat := file.stat()).st_mtime_ns, stat.st_size
        return stamps


def in_order(pieces: Pieces) -> list[Example]:
    """Return the pieces in the order of their files, so that every program trains alike."""
    return [pieces[key] for key in sorted(pieces, key=lambda key: key.file_name)]


def copy_piece(name: str, image: Stack, box: Box, ndim: int) -> Stack:
    """Read a plane or a volume, with its image's calibration, channels' names and range."""
    pixels, space = np.array(image.read(box)).reshape(-1, *shape_of(box)[-ndim:]), "ZYX"[-ndim:]
    spacing = {axis: step for axis, step in image.spacing.items() if axis in space}
    piece = Stack(name, pixels, "C" + space, spacing, image.unit)
    return replace(piece, known_range=image.normaliser, channel_names=image.picked_names)


def as_example(piece: Stack, labels: NDArray[Any]) -> Example:
    labels, ndim = labels.reshape(piece.extent), len(piece.extent)
    held = LabelImage(Stack.of(labels, ndim, piece.name))
    return Example(piece, held, whole(labels.shape), ndim, values_in(labels))
