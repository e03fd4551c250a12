"""What a project's network learns from. All of it blocks, and is for one thread."""

import math
import re
import shutil
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path

from livetrain._control import BadInput, State
from livetrain._datasets.examples import Example
from livetrain._datasets.labels import LabelImage
from livetrain._io.stack import Stack, as_volume
from livetrain._workbench.handle import StrokeTaker
from livetrain._workbench.layers import ImageData
from livetrain._workbench.project.images import ProjectImage
from livetrain._workbench.project.reading import Reader, Reading
from livetrain._workbench.strokes import IMAGES, LABELS, PieceKey, StrokeStore

_MAX_FROM_LABEL_FILES = 2**26  # pixels; they are held in memory, and copied to the run folder

Edits = Mapping[ProjectImage, int]
"""The images that have labels, each with a number that changes as those do."""


class ProjectFeed:
    """An image that cannot be learnt from is left out, and ``problems`` then says why."""

    def __init__(self, reader: Reader, reading: Reading) -> None:
        self.reading = reading
        self.seen: Edits = {}
        self.problems: dict[ProjectImage, str] = {}
        self._reader, self._store = reader, StrokeStore(reading.ndim)
        self._numbers: dict[ProjectImage, int] = {}
        self._is_cleared = False

    def first_choices(self, edits: Edits) -> list[list[Example]]:
        """Read all labels. Return them, and then each group of those that are of one kind."""
        for image in edits:
            self._read(image)
        groups = defaultdict[object, list[Example]](list)
        for example in (examples := self._store.examples):
            piece = example.image
            names, size = frozenset(piece.channel_names), piece.microns.get("X")
            groups[piece.channels, names, size].append(example)
        largest_first = sorted(groups.values(), key=len, reverse=True)
        return [examples, *largest_first] if len(groups) > 1 else [examples]

    def start_with(self, examples: list[Example], edits: Edits) -> None:
        """Note what the run has taken. The rest is offered to it in the next `send`."""
        taken, store = set(examples), self._store
        left = {key.pair for key, piece in store.pieces.items() if piece not in taken}
        store.pieces = {key: piece for key, piece in store.pieces.items() if key.pair not in left}
        self.seen = {x: n for x, n in edits.items() if self._numbers.get(x) not in left}

    def send(self, run: StrokeTaker, edits: Edits) -> None:
        """Give a run the labels that have changed, and keep copies in its folder as it trains."""
        store = self._store
        changed = [x for x in {**self.seen, **edits} if self.seen.get(x) != edits.get(x)]
        self.seen = edits
        for image in changed:
            learnt = store.pieces
            self._read(image) if image in edits else self._drop(image)
            try:
                if store.pieces != learnt and store.pieces:  # with none, it goes on with the last
                    run.set_examples(store.examples)
            except BadInput as error:
                store.pieces = learnt
                self._leave_out(image, f"{error} Or choose Model > Start over.")
        if run.folder and run.status.state is State.RUNNING:
            run.claim_folder()
            self._save(run.folder)

    def image_of(self, pair: int) -> ProjectImage | None:
        """Return the image whose pieces have this number. Any thread."""
        return next((image for image, n in list(self._numbers.items()) if n == pair), None)

    def with_names(self, error: object) -> str:
        """Return a message with the names of images in place of those of their pieces."""
        names = {number: image.title for image, number in self._numbers.items()}
        piece = r"pair\d+_at[_\d]+\.tif"
        return re.sub(piece, lambda found: names[PieceKey.of(Path(found[0])).pair], str(error))

    def _read(self, image: ProjectImage) -> None:
        number = self._numbers.setdefault(image, len(self._numbers))
        self.problems = {x: text for x, text in self.problems.items() if x is not image}
        try:
            opened = self._reader.open(image, self.reading)
            held = sum(
                math.prod(x.shape) for k, x in self._store.pieces.items() if k.pair != number
            )
            if opened.labels and not opened.roles and held > _MAX_FROM_LABEL_FILES:
                raise BadInput(
                    f"The dock learns from label files of up to {_MAX_FROM_LABEL_FILES:,} pixels "
                    'in all. For more, use "livetrain train".'
                )
            stack = as_volume(opened.stack) if self.reading.ndim == 3 else opened.stack
            if (strokes := self._reader.drawn_on(opened).training_labels()) is None:
                return self._drop(image)
            labels = LabelImage(Stack(image.title, strokes.reshape(stack.extent), stack.order))
            data = ImageData(image.title, (), stack.axes, {}, opened=stack)
            self._store.read_pair(number, data, labels)
        except BadInput as error:
            self._drop(image)
            self._leave_out(image, error)

    def _drop(self, image: ProjectImage) -> None:
        number = self._numbers.get(image)
        self._store.pieces = {k: x for k, x in self._store.pieces.items() if k.pair != number}

    def _leave_out(self, image: ProjectImage, cause: object) -> None:
        self.problems = self.problems | {image: self.with_names(cause)}

    def _save(self, folder: Path) -> None:
        try:
            for name in () if self._is_cleared else (IMAGES, LABELS):  # those of an earlier day
                shutil.rmtree(folder / name, ignore_errors=True)
            self._is_cleared = True
            if not self._store.is_up_to_date_in(folder):
                self._store.save(folder)
        except OSError as error:
            raise BadInput(f"The labels could not be copied to {folder}: {error}.") from error
