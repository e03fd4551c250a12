"""The labelled pieces of layers: copied for training, and kept in the run folder."""

import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple, Self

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
from livetrain.plugin._layers import Held, Picture

IMAGES, LABELS, AS_TRAINED = "images", "labels", "as-trained"


class Place(NamedTuple):
    """Which layer pair a piece is from, and where in it the piece starts."""

    pair: int
    start: tuple[int, ...]

    @property
    def file_name(self) -> str:
        return f"pair{self.pair}_at_{'_'.join(map(str, self.start))}.tif"

    @classmethod
    def of(cls, file: Path) -> Self:
        number, _, *start = file.stem.removeprefix("pair").split("_")
        return cls(int(number), tuple(map(int, start)))


class Strokes:
    """Copies of the pieces that have labels. Not for the GUI thread; one thread at a time.

    An image that is lazy or huge is read only there.
    """

    def __init__(self, ndim: int) -> None:
        self.pieces: dict[Place, Example] = {}
        self._ndim = ndim
        self._are_astray = False
        self._saved: dict[Place, Example] = {}
        self._pictures: dict[int, Picture] = {}

    @classmethod
    def load(cls, run: Path, ndim: int) -> Self:
        strokes = cls(ndim)
        for files in pair(run / IMAGES, run / LABELS).matched:
            (found,), place = open_pair(*files, AxisHints()), Place.of(files[0])
            box = whole(found.image.extent)
            image = strokes._copy(place, found.image, box)
            strokes.pieces[place] = strokes._example(image, found.labels[box])
        strokes._saved = dict(strokes.pieces)
        return strokes

    @property
    def examples(self) -> list[Example]:
        """The pieces in the order of their files, as the command line would read them."""
        return [self.pieces[place] for place in sorted(self.pieces, key=lambda p: p.file_name)]

    def read(self, layers: Sequence[Held]) -> bool:
        """Copy the pieces that have changed in the layers; return whether any has."""
        self._are_astray = False
        found = {p: e for number, held in enumerate(layers) for p, e in self._read(number, held)}
        self._pictures = {number: held.picture for number, held in enumerate(layers)}
        changed, self.pieces = found != self.pieces, found
        return changed

    def save(self, run: Path) -> None:
        """Bring the run folder's copies up to date."""
        for folder in (IMAGES, LABELS):
            (run / folder).mkdir(exist_ok=True)
        for place, example in self.pieces.items():
            saved = self._saved.get(place)
            if saved is None or saved.image is not example.image:
                write_piece(run / IMAGES / place.file_name, example.image, with_range=True)
            if saved is not example:
                write_piece(run / LABELS / place.file_name, example.labels.stack, with_range=False)
                self._saved[place] = example
        # The last piece stays: with none, the run could not be opened again.
        for place in self._saved.keys() - self.pieces.keys() if self.pieces else ():
            for folder in (LABELS, IMAGES):
                (run / folder / place.file_name).unlink(missing_ok=True)
            del self._saved[place]

    def set_aside(self, run: Path) -> None:
        """Keep a copy of the saved pieces, before edits that come after the end of the run."""
        shutil.rmtree(run / AS_TRAINED, ignore_errors=True)
        for folder in (IMAGES, LABELS):
            shutil.copytree(run / folder, run / AS_TRAINED / folder)

    def check_placed(self) -> None:
        if self._are_astray:
            raise BadInput(
                "Some strokes lie where the run has kept none of the image, and are not used. Open "
                "the image and pick it, then press Stop and Continue."
            )

    def _read(self, number: int, held: Held) -> Iterator[tuple[Place, Example]]:
        is_same_image = self._pictures.get(number, held.picture) is held.picture
        for box, _, _ in pieces(held.labels.shape, self._ndim):
            if not (labels := held.labels[box]).any():
                continue
            place, labels = (
                Place(number, start_of(box)),
                labels.reshape(labels.shape[-self._ndim :]),
            )
            known = self.pieces.get(place) if is_same_image else None
            if known and np.array_equal(known.read_labels(), labels):
                yield place, known
            else:
                image = known.image if known else self._copy(place, held.picture.stack, box)
                if held.picture.is_partial and not image.read().any():
                    self._are_astray = True
                else:
                    yield place, self._example(image, labels)

    def _copy(self, place: Place, image: Stack, box: Box) -> Stack:
        pixels = np.array(image.read(box)).reshape(-1, *shape_of(box)[-self._ndim :])
        axes = "C" + "ZYX"[-self._ndim :]
        spacing = {"Z": image.anisotropy or 1.0, "X": 1.0} if self._ndim == 3 else {}
        return Stack(place.file_name, pixels, axes, spacing, known_range=image.normaliser)

    def _example(self, image: Stack, labels: np.ndarray) -> Example:
        labels = labels.copy()  # first, because the user may be painting on
        held = LabelImage(Stack.of(labels, self._ndim, image.name))
        return Example(image, held, whole(labels.shape), self._ndim, values_in(labels))
