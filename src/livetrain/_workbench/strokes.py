"""The labelled pieces of layers: copied for training, and kept in the run folder."""

import copy
import re
import shutil
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple, Self
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from livetrain._control import BadInput
from livetrain._datasets.datasets import open_pair
from livetrain._datasets.examples import Example, pieces, values_in
from livetrain._datasets.labels import LabelImage
from livetrain._datasets.pairing import pair
from livetrain._drawing.drawn import with_loose
from livetrain._drawing.object_labels import INSIDE, LOOSE_INSIDE
from livetrain._io.axes import AxisHints
from livetrain._io.regions import Box, shape_of, start_of, whole
from livetrain._io.stack import Stack
from livetrain._io.writing import write_piece
from livetrain._workbench.layers import Captured, ImageData
from livetrain.recipes import RecipeConfig, list_recipes

Pieces = dict[tuple[int, ...], Example]
"""The pieces of one layer pair, by where they start."""

IMAGES, LABELS, LOOSE, AS_TRAINED = "images", "labels", "loose", "as-trained"
_FIRST_TO_JOIN = 3  # the version of the first runs whose Inside strokes join objects
_NAME = re.compile(r"pair(\d+)_at_(\d+(?:_\d+)*)\.tif")


class PieceKey(NamedTuple):
    """Which layer pair a piece is from, and where in it the piece starts."""

    pair: int
    start: tuple[int, ...]

    @property
    def file_name(self) -> str:
        return f"pair{self.pair}_at_{'_'.join(map(str, self.start))}.tif"

    @staticmethod
    def fits(file: Path) -> bool:
        return _NAME.fullmatch(file.name) is not None

    @classmethod
    def of(cls, file: Path) -> Self:
        if not (match := _NAME.fullmatch(file.name)):
            raise BadInput(f"{file} was not saved by the dock. Move it out of the run folder.")
        return cls(int(match[1]), tuple(map(int, match[2].split("_"))))


class SavedLabels(NamedTuple):
    """What a run folder has of one Labels layer, by where each piece starts."""

    ndim: int
    parts: dict[tuple[int, ...], Example]
    has_objects: bool

    def equals(self, data: Any) -> bool:
        """Whether a layer has just these strokes."""
        for box, _, _ in pieces(data.shape, self.ndim):
            own, theirs = self.parts.get(start_of(box)), np.asarray(data[box])
            strokes = as_painted(own, self.has_objects)[0].ravel() if own else None
            if theirs.any() if strokes is None else not np.array_equal(strokes, theirs.ravel()):
                return False
        return True


class StrokeStore:
    """Copies of the pieces that have labels. Not for the GUI thread; one thread at a time.

    An image that is lazy or huge is read only there. Its tables are replaced and never changed,
    so a shallow copy is independent.
    ``has_unusable`` says that some strokes lie where the image has no pixels.

    If the run ``has_objects``, loose strokes have their own value in the pieces. A run of an
    earlier release does not know that value, so its folder has them apart.
    """

    def __init__(self, ndim: int, config: RecipeConfig | None = None) -> None:
        self.has_objects = bool(
            config and config.sparse and list_recipes()[config.kind].finds_objects
        )
        self._is_earlier = bool(config and self.has_objects and config.version < _FIRST_TO_JOIN)
        self._plain: WeakKeyDictionary[Example, Example] = WeakKeyDictionary()
        self.pieces: dict[PieceKey, Example] = {}
        self._ndim = ndim
        self.has_unusable = False
        self._saved: dict[PieceKey, Example] = {}
        self._stamps: dict[str, tuple[int, int]] = {}
        self._images: dict[int, ImageData] = {}

    @classmethod
    def load(cls, run: Path, ndim: int, config: RecipeConfig | None = None) -> Self:
        strokes = cls(ndim, config)
        strokes._stamps = _stamps_in(run)  # first, because another process may be writing
        for image, labels in pair(run / IMAGES, run / LABELS).matched:
            strokes.pieces[PieceKey.of(image)] = strokes._load_piece(image, labels)
        strokes._saved = dict(strokes.pieces)
        return strokes

    def read_changes(self, run: Path) -> None:
        """Catch up with what another process has saved. If a file cannot be read, take none."""
        stamps, found = _stamps_in(run), {}
        for name, stamp in stamps.items():
            key, files = PieceKey.of(Path(name)), (run / IMAGES / name, run / LABELS / name)
            is_known = stamp == self._stamps.get(name) and key in self._saved
            found[key] = self._saved[key] if is_known else self._load_piece(*files)
        self.pieces, self._saved, self._stamps = found, found, stamps

    def as_saved(self) -> Self:
        """Return a copy without the changes that the run folder has not taken."""
        saved = copy.copy(self)
        saved.pieces = self._saved
        return saved

    @property
    def examples(self) -> list[Example]:
        """The pieces in the order of their files, as the command line would read them."""
        keys = sorted(self.pieces, key=lambda key: key.file_name)
        return [self._as_the_run_takes(self.pieces[key]) for key in keys]

    def of_pair(self, number: int) -> Pieces:
        return {key.start: piece for key, piece in self.pieces.items() if key.pair == number}

    def labels_of(self, number: int) -> SavedLabels:
        return SavedLabels(self._ndim, self.of_pair(number), self.has_objects)

    def is_saved_in(self, run: Path) -> bool:
        """Whether the files that were written are still there."""
        return len(self._still_in(run)) == len(self._saved)

    def is_up_to_date_in(self, run: Path) -> bool:
        """Whether `save` would write nothing."""
        return self.pieces == self._saved and self.is_saved_in(run)

    def is_changed_in(self, run: Path) -> bool:
        """Whether someone else has saved strokes there."""
        return not _stamps_in(run).items() <= self._stamps.items()

    def read(self, pairs: Sequence[Captured]) -> None:
        """Copy the pieces that have changed in the layers."""
        self.has_unusable = False
        found = {key: piece for key, piece in self.pieces.items() if key.pair >= len(pairs)}
        for number, captured in enumerate(pairs):
            found.update(self._read(number, *captured))
        self._images = self._images | {number: each.image for number, each in enumerate(pairs)}
        self.pieces = found

    def read_pair(self, number: int, image: ImageData, labels: LabelImage) -> None:
        """Like `read`, for one pair whose image does not change. That is not held on to."""
        found = dict(self._read(number, image, labels))
        self.pieces = {k: x for k, x in self.pieces.items() if k.pair != number} | found

    def save(self, run: Path) -> None:
        """Bring the run folder's copies up to date."""
        for folder in (IMAGES, LABELS):
            (run / folder).mkdir(exist_ok=True)
        present = self._still_in(run)
        for key, example in self.pieces.items():
            saved = self._saved[key] if key in present else None
            if saved is None or saved.image is not example.image:
                write_piece(run / IMAGES / key.file_name, example.image, with_range=True)
            if saved is not example:
                self._save_labels(run, key.file_name, example)
                self._saved = self._saved | {key: example}
                self._stamps = self._stamps | {key.file_name: _stamp(run / LABELS / key.file_name)}
        # The last piece stays: with none, the run could not be opened again.
        for key in self._saved.keys() - self.pieces.keys() if self.pieces else ():
            for folder in (LABELS, IMAGES, LOOSE):
                (run / folder / key.file_name).unlink(missing_ok=True)
            self._saved = {k: piece for k, piece in self._saved.items() if k != key}

    def set_aside(self, run: Path) -> None:
        """Keep a copy of the saved pieces, before they change after the end of the run."""
        shutil.rmtree(run / AS_TRAINED, ignore_errors=True)
        for folder in (IMAGES, LABELS, LOOSE):
            for file in (run / folder).glob("*.tif"):  # not copytree, which needs chmod
                (run / AS_TRAINED / folder).mkdir(parents=True, exist_ok=True)
                shutil.copyfile(file, run / AS_TRAINED / folder / file.name)

    def _save_labels(self, run: Path, name: str, piece: Example) -> None:
        if self._is_earlier:  # first, as another process looks for changes in the labels alone
            (run / LOOSE).mkdir(exist_ok=True)
            loose = Stack.of(as_painted(piece, has_objects=True)[1], self._ndim, name)
            write_piece(run / LOOSE / name, loose, with_range=False)
        labels = self._as_the_run_takes(piece).labels
        write_piece(run / LABELS / name, labels.stack, with_range=False)

    def _as_the_run_takes(self, piece: Example) -> Example:
        if not (self._is_earlier and LOOSE_INSIDE in piece.values):
            return piece
        if piece not in self._plain:  # a run knows an example by its identity
            self._plain[piece] = self._example(piece.image, as_painted(piece, has_objects=True)[0])
        return self._plain[piece]

    def _still_in(self, run: Path) -> set[PieceKey]:
        try:
            images, labels = ({x.name for x in (run / f).iterdir()} for f in (IMAGES, LABELS))
        except OSError:
            return set()
        names = images & labels
        return {key for key in self._saved if key.file_name in names}

    def _read(
        self, number: int, data: ImageData, layer: LabelImage, loose: NDArray[Any] | None = None
    ) -> Iterator[tuple[PieceKey, Example]]:
        if len(layer.shape) < self._ndim:
            raise BadInput("3D needs a stack of slices. Choose 2D under Settings > Stacks.")
        is_same_image = self._images.get(number, data) is data
        for box, _, _ in pieces(layer.shape, self._ndim):
            if not (labels := layer[box]).any():
                continue
            key = PieceKey(number, start_of(box))
            if self.has_objects and loose is not None:
                labels = with_loose(labels, loose[box])
            labels = labels.reshape(labels.shape[-self._ndim :])
            known = self.pieces.get(key) if is_same_image else None
            known = known if known and known.shape == labels.shape else None
            if known and np.array_equal(known.read_labels(), labels):
                yield key, known
                continue
            image = known.image if known else copy_piece(key.file_name, data.stack, box, self._ndim)
            if data.known_range and not image.read().any():
                self.has_unusable = True
            else:
                yield key, self._example(image, labels)

    def _load_piece(self, image_file: Path, label_file: Path) -> Example:
        (found,) = open_pair(image_file, label_file, AxisHints())
        box = whole(found.image.extent)
        image = copy_piece(image_file.name, found.image, box, self._ndim)
        labels = found.labels[box]
        if self._is_earlier:
            file = label_file.parents[1] / LOOSE / label_file.name
            loose = labels
            if file.exists():
                loose = open_pair(image_file, file, AxisHints())[0].labels[box]
            labels = with_loose(labels, loose)
        return self._example(image, labels)

    def _example(self, image: Stack, labels: np.ndarray) -> Example:
        labels = labels.copy()  # first, because the user may be painting on
        held = LabelImage(Stack.of(labels, self._ndim, image.name))
        return Example(image, held, whole(labels.shape), self._ndim, values_in(labels))


def as_painted(piece: Example, has_objects: bool) -> tuple[NDArray[Any], NDArray[np.uint8]]:
    """Return a piece's labels as their layer has them, and those of them that are loose."""
    labels = piece.read_labels()
    if not has_objects:
        return labels, np.zeros(labels.shape, np.uint8)
    is_loose = labels == LOOSE_INSIDE
    return np.where(is_loose, INSIDE, labels), is_loose * np.uint8(INSIDE)


def copy_piece(name: str, image: Stack, box: Box, ndim: int) -> Stack:
    """Read a plane or a volume, with its image's calibration, channels' names and range."""
    pixels, space = np.array(image.read(box)).reshape(-1, *shape_of(box)[-ndim:]), "ZYX"[-ndim:]
    spacing = {axis: step for axis, step in image.spacing.items() if axis in space}
    piece = Stack(name, pixels, "C" + space, spacing, image.unit)
    return replace(piece, known_range=image.normaliser, channel_names=image.picked_names)


def _stamps_in(run: Path) -> dict[str, tuple[int, int]]:
    stamps = {}
    for file in (run / LABELS).glob("pair*.tif"):
        with suppress(OSError):  # it has just gone
            stamps[file.name] = _stamp(file)
    return stamps


def _stamp(file: Path) -> tuple[int, int]:
    stat = file.stat()
    return stat.st_mtime_ns, stat.st_size
