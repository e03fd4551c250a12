"""The one way from a project's labels to a run. All of it blocks, and is for one thread."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from livetrain._control import BadInput, report_progress
from livetrain._datasets.examples import Example, check_target, pieces, unlabelled_examples
from livetrain._drawing.drawn import Drawn
from livetrain._io.regions import Box, shape_of, start_of
from livetrain._io.stack import Stack, as_volume
from livetrain._io.writing import write_piece
from livetrain._jobs import (
    IMAGES,
    PIECE_NAME,
    PieceFolder,
    PieceKey,
    as_example,
    as_trained,
    copy_piece,
    in_order,
)
from livetrain._project.images.image import OpenImage, ProjectImage, Reader
from livetrain._project.images.run_layers import IMAGES_FILE
from livetrain._project.messages import text_of
from livetrain._project.settings import ReadOptions
from livetrain._project.storage.record import ImageRecord, as_json, write_text
from livetrain.recipes import RecipeConfig

Readers = Mapping[ProjectImage, Reader | None]
"""Images with what opens each, or with None if the network is no longer to learn from it."""

TARGETS = "targets"
MAX_UNLABELLED = (
    2**25
)  # values that a recipe gets if it needs no labels; a small network needs no more
_MAX_FROM_LABEL_FILES = 2**26  # pixels; they are held in memory, and copied to the run folder
_NEEDS_A_STACK = "3D needs a stack of slices. Choose 2D under Settings > Stacks."


class _Piece(NamedTuple):
    """With what stays equal for as long as its pixels do, and its labels."""

    example: Example
    pixels: object
    labels: object


class Feed:
    """Holds a copy of each piece that has labels. A large image is read only there.

    An image that cannot be learnt from is left out, and ``problems`` then says why.
    ``records`` are those that the run has so far. With ``only_strokes`` it gets nothing that is
    kept, as the learners of earlier releases do not know that.
    """

    def __init__(
        self,
        options: ReadOptions,
        config: RecipeConfig,
        records: Sequence[ImageRecord],
        *,
        only_strokes: bool,
    ) -> None:
        self.problems: dict[ProjectImage, str] = {}
        self._config = replace(config, ndim=2)  # for its channels
        self._options, self._only_strokes = options, only_strokes
        self._records, self._numbers = list(records), dict[ProjectImage, int]()
        self._pieces: dict[PieceKey, _Piece] = {}
        self._folder: PieceFolder | None = None
        self._written = ""

    @property
    def examples(self) -> list[Example]:
        return in_order({key: piece.example for key, piece in self._pieces.items()})

    def image_of(self, number: int) -> ProjectImage | None:
        """Any thread."""
        return next((image for image, n in list(self._numbers.items()) if n == number), None)

    def first_choices(self, readers: Readers) -> list[list[Example]]:
        """Read all labels. Return them, and then each group of those that are of one kind."""
        for done, (image, reader) in enumerate(readers.items()):
            report_progress("Reading the labels", done / len(readers) * (len(readers) > 9))
            self._read(image, reader)
        groups = defaultdict[object, list[Example]](list)
        for example in (examples := self.examples):
            piece = example.image
            groups[piece.channels, frozenset(piece.channel_names), piece.microns.get("X")].append(
                example
            )
        largest_first = sorted(groups.values(), key=len, reverse=True)
        return [examples, *largest_first] if len(groups) > 1 else [examples] * bool(examples)

    def start_with(self, examples: Sequence[Example]) -> list[ProjectImage]:
        """Note what the run has taken. Return the other images, to `send` them again."""
        taken = set(examples)
        left = {key.image for key, piece in self._pieces.items() if piece.example not in taken}
        self._pieces = {key: piece for key, piece in self._pieces.items() if key.image not in left}
        return [image for image, number in self._numbers.items() if number in left]

    def send(self, readers: Readers, learn: Callable[[list[Example]], list[int]]) -> list[int]:
        """Pass on the labels that have changed, and return the values that are new to the run."""
        new = []
        for image, reader in readers.items():
            learnt, before = self._pieces, self.examples
            self._read(image, reader)
            try:
                if (
                    examples := self.examples
                ) and examples != before:  # with none, it keeps the last
                    new += learn(examples)
            except BadInput as error:
                self._pieces = learnt
                self._leave_out(image, f"{self.with_names(error)} Or choose Model > Start over.")
        return new

    def save(self, folder: Path) -> None:
        """Bring a run folder's copies up to date. The last ones stay, or it could not be opened."""
        self._folder = self._folder or PieceFolder(folder)
        try:
            if self._pieces:
                if (text := as_json(self._records)) != self._written:
                    write_text(folder / IMAGES_FILE, text)
                    self._written = text
                self._folder.write({key: piece.example for key, piece in self._pieces.items()})
        except OSError as error:
            raise BadInput(
                f"The labels could not be copied to {folder}: {error.strerror or error}. They are "
                "safe in the project."
            ) from error

    def with_names(self, error: BadInput) -> str:
        """Return a message with the names of images in place of those of their pieces."""
        return PIECE_NAME.sub(lambda found: self._records[int(found[1])].name, text_of(error))

    def _read(self, image: ProjectImage, reader: Reader | None) -> None:
        own, number = dict[PieceKey, _Piece](), self._numbers.get(image)
        self.problems = {x: text for x, text in self.problems.items() if x is not image}
        try:
            if reader and not (opened := reader(self._options)).is_in_doubt:
                number = self._number_of(image, opened.record)
                held = sum(
                    math.prod(x.example.shape) for k, x in self._pieces.items() if k.image != number
                )
                if image.store.is_empty and held > _MAX_FROM_LABEL_FILES:
                    raise BadInput(
                        f"The dock learns from label files of up to {_MAX_FROM_LABEL_FILES:,} "
                        'pixels in all. For more, use "livetrain train".'
                    )
                own = dict(self._pieces_of(image, number, opened))
        except BadInput as error:
            self._leave_out(image, self.with_names(error))
        self._pieces = {key: x for key, x in self._pieces.items() if key.image != number} | own

    def _number_of(self, image: ProjectImage, record: ImageRecord) -> int:
        if image not in self._numbers:
            taken = set(self._numbers.values())
            free = [(n, x) for n, x in enumerate(self._records) if n not in taken]
            same = (
                n
                for n, x in free
                if x.id == record.id or (x.name, x.series) == (record.name, record.series)
            )
            self._numbers[image] = next(same, len(self._records))
        number = self._numbers[image]
        self._records[number : number + 1] = [record]
        return number

    def _pieces_of(
        self, image: ProjectImage, number: int, opened: OpenImage
    ) -> Iterator[tuple[PieceKey, _Piece]]:
        config, drawn, ndim = self._config, opened.drawn, self._options.ndim
        stack = as_trained(_with_ndim(opened, ndim), config, has_learnt=bool(config.start_from))
        layers = [
            x for x in (drawn.strokes, drawn.kept, drawn.settled, drawn.loose, drawn.held) if x
        ]
        for box, _, _ in pieces(stack.extent, ndim):
            own = box[-len(drawn.strokes.shape) :]  # a lone plane may have got a Z
            tiles, checked = [x.tiles_in(own) for x in layers], drawn.checked_in(own)
            version = tiles, checked.tolist(), drawn.squares
            if not any(map(any, tiles)) and not checked.any() and not drawn.squares:
                continue
            key = PieceKey(number, start_of(box))
            known = self._pieces.get(key)
            known = known if known and known.pixels == opened.version else None
            if known and known.labels == version:
                yield key, known
                continue
            labels = _strokes_of(drawn, own) if self._only_strokes else drawn.training_labels(own)
            if not labels.any():
                continue
            if known and np.array_equal(known.example.read_labels().ravel(), labels.ravel()):
                yield key, known._replace(labels=version)  # as after work in a square
                continue
            piece = known.example.image if known else copy_piece(key.file_name, stack, box, ndim)
            if opened.record.layers and stack.known_range and not piece.read().any():
                self._leave_out(
                    image,
                    "Some strokes are outside the parts of it that the run has kept. Open the "
                    "whole image, and choose it under Image.",
                )
            else:
                yield key, _Piece(as_example(piece, labels), opened.version, version)

    def _leave_out(self, image: ProjectImage, cause: str) -> None:
        self.problems = self.problems | {image: cause}


def copied_images(
    readers: Sequence[Reader], target: Stack | None, options: ReadOptions, folder: Path
) -> list[Example]:
    """Copy images to a new run folder, for a recipe that needs no labels.

    Of large images, pieces are taken that are spread evenly. Those that fail are left out.
    """
    examples, problems, ndim = list[Example](), [], options.ndim
    for number, reader in enumerate(readers):
        report_progress("Reading the images", number / len(readers))
        try:
            image = _with_ndim(reader(options), ndim)
        except BadInput as problem:
            problems.append(problem)
            continue
        if target:
            check_target(image, target)
        for box in _some_pieces(image, ndim, MAX_UNLABELLED // len(readers)):
            name = PieceKey(number, start_of(box)).file_name
            piece = _saved(copy_piece(name, image, box, ndim), folder / IMAGES)
            clean = target and _saved(copy_piece(name, target, box, ndim), folder / TARGETS)
            examples += unlabelled_examples(piece, ndim, clean)
    if len(problems) == len(readers):
        raise problems[0]
    return examples


def evenly(count: int, most: int) -> list[int]:
    """Return up to ``most`` indices, spread over so many things."""
    wanted = max(1, min(count, most))
    return [int((number + 0.5) * count / wanted) for number in range(wanted)]


def _strokes_of(drawn: Drawn, box: Box) -> NDArray[Any]:
    return drawn.strokes[box] * (drawn.held[box] == 0) if drawn.held else drawn.strokes[box]


def _with_ndim(opened: OpenImage, ndim: int) -> Stack:
    if ndim == 3 and opened.record.layers and len(opened.stack.extent) < 3:
        raise BadInput(_NEEDS_A_STACK)
    return as_volume(opened.stack) if ndim == 3 else opened.stack


def _some_pieces(image: Stack, ndim: int, values: int) -> list[Box]:
    boxes = [piece.source for piece in pieces(image.extent, ndim)]
    each = image.channels * math.prod(shape_of(boxes[0]))
    return [boxes[index] for index in evenly(len(boxes), values // each)]


def _saved(piece: Stack, folder: Path) -> Stack:
    try:
        folder.mkdir(exist_ok=True)
        write_piece(folder / piece.name, piece, with_range=True)
    except OSError as error:
        raise BadInput(f"Cannot copy the images to {folder}: {error}. Make room there.") from error
    return piece
