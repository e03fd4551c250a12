"""The labelled pieces of layers: copied for training, and kept in the run folder."""

import copy
import re
import shutil
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from livetrain._control import BadInput
from livetrain._imaging.axes import AxisHints
from livetrain._imaging.datasets import open_pair
from livetrain._imaging.examples import Example, pieces, values_in
from livetrain._imaging.labels import LabelImage
from livetrain._imaging.pairing import pair
from livetrain._imaging.regions import Box, shape_of, start_of, whole
from livetrain._imaging.stack import Stack
from livetrain._imaging.writing import write_piece
from livetrain._workbench.layers import ImageData

Pieces = dict[tuple[int, ...], Example]
"""The pieces of one layer pair, by where they start."""
Captured = tuple[ImageData, LabelImage]

IMAGES, LABELS, AS_TRAINED = "images", "labels", "as-trained"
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
    parts: dict[tuple[int, ...], LabelImage]

    def equals(self, data: Any) -> bool:
        """Whether a layer has just these strokes."""
        for box, _, _ in pieces(data.shape, self.ndim):
            own, theirs = self.parts.get(start_of(box)), np.asarray(data[box])
            if not (
                np.array_equal(own.read().ravel(), theirs.ravel()) if own else not theirs.any()
            ):
                return False
        return True


class StrokeStore:
    """Copies of the pieces that have labels. Not for the GUI thread; one thread at a time.

    An image that is lazy or huge is read only there. Its tables are replaced and never changed,
    so a shallow copy is independent.
    ``has_unusable`` says that some strokes lie where the image has no pixels.
    """

    def __init__(self, ndim: int) -> None:
        self.pieces: dict[PieceKey, Example] = {}
        self._ndim = ndim
        self.has_unusable = False
        self._saved: dict[PieceKey, Example] = {}
        self._stamps: dict[str, tuple[int, int]] = {}
        self._images: dict[int, ImageData] = {}

    @classmethod
    def load(cls, run: Path, ndim: int) -> Self:
        strokes = cls(ndim)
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
        return [self.pieces[key] for key in sorted(self.pieces, key=lambda p: p.file_name)]

    def of_pair(self, number: int) -> Pieces:
        return {key.start: piece for key, piece in self.pieces.items() if key.pair == number}

    def labels_of(self, number: int) -> SavedLabels:
        return SavedLabels(self._ndim, {at: x.labels for at, x in self.of_pair(number).items()})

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
        for number, (image, labels) in enumerate(pairs):
            found.update(self._read(number, image, labels))
        self._images = self._images | {number: image for number, (image, _) in enumerate(pairs)}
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
                write_piece(run / LABELS / key.file_name, example.labels.stack, with_range=False)
                self._saved = self._saved | {key: example}
                self._stamps = self._stamps | {key.file_name: _stamp(run / LABELS / key.file_name)}
        # The last piece stays: with none, the run could not be opened again.
        for key in self._saved.keys() - self.pieces.keys() if self.pieces else ():
            for folder in (LABELS, IMAGES):
                (run / folder / key.file_name).unlink(missing_ok=True)
            self._saved = {k: piece for k, piece in self._saved.items() if k != key}

    def set_aside(self, run: Path) -> None:
        """Keep a copy of the saved pieces, before they change after the end of the run."""
        shutil.rmtree(run / AS_TRAINED, ignore_errors=True)
        for folder in (IMAGES, LABELS):
            for file in (run / folder).glob("*.tif"):  # not copytree, which needs chmod
                (run / AS_TRAINED / folder).mkdir(parents=True, exist_ok=True)
                shutil.copyfile(file, run / AS_TRAINED / folder / file.name)

    def _still_in(self, run: Path) -> set[PieceKey]:
        try:
            images, labels = ({x.name for x in (run / f).iterdir()} for f in (IMAGES, LABELS))
        except OSError:
            return set()
        names = images & labels
        return {key for key in self._saved if key.file_name in names}

    def _read(
        self, number: int, data: ImageData, layer: LabelImage
    ) -> Iterator[tuple[PieceKey, Example]]:
        if len(layer.shape) < self._ndim:
            raise BadInput("3D needs a stack of slices. Choose 2D under Settings > Stacks.")
        is_same_image = self._images.get(number, data) is data
        for box, _, _ in pieces(layer.shape, self._ndim):
            if not (labels := layer[box]).any():
                continue
            key = PieceKey(number, start_of(box))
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
        return self._example(image, found.labels[box])

    def _example(self, image: Stack, labels: np.ndarray) -> Example:
        labels = labels.copy()  # first, because the user may be painting on
        held = LabelImage(Stack.of(labels, self._ndim, image.name))
        return Example(image, held, whole(labels.shape), self._ndim, values_in(labels))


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
