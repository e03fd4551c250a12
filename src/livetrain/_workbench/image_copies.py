"""What a run learns from if its recipe needs no labels: copies of the images, in its folder."""

import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from livetrain._control import BadInput, report_progress
from livetrain._datasets.examples import Example, check_target, pieces, unlabelled_examples
from livetrain._io.regions import Box, shape_of, start_of
from livetrain._io.stack import Stack
from livetrain._io.writing import write_piece
from livetrain._workbench.strokes import IMAGES, PieceKey, copy_piece
from livetrain.recipes import RecipeConfig

MAX_VALUES = 2**25
"""Of larger images, pieces are taken that are spread evenly. A small network needs no more."""
_TARGETS = "targets"

WithTarget = tuple[Stack, Stack | None]


def copied_examples(
    images: Sequence[WithTarget], config: RecipeConfig, folder: Path
) -> tuple[list[Example], RecipeConfig]:
    """Copy images to a new run folder. Return the examples, and the settings that name them."""
    examples, ndim = list[Example](), config.ndim or 2
    has_targets = any(target for _, target in images)
    for number, (image, target) in enumerate(images):
        if len(image.extent) < ndim:
            raise BadInput("3D needs a stack of slices. Choose 2D under Settings > Stacks.")
        if target:
            check_target(image, target)
        for box in _some_pieces(image, ndim, MAX_VALUES // len(images)):
            report_progress("Reading the images", number / len(images))
            name = PieceKey(number, start_of(box)).file_name
            piece = _saved(copy_piece(name, image, box, ndim), folder / IMAGES)
            clean = target and _saved(copy_piece(name, target, box, ndim), folder / _TARGETS)
            examples += unlabelled_examples(piece, ndim, clean)
    return examples, replace(config, images=IMAGES, labels=_TARGETS if has_targets else "")


def evenly(count: int, most: int) -> list[int]:
    """Return up to ``most`` indices, spread over so many things."""
    wanted = max(1, min(count, most))
    return ((np.arange(wanted) + 0.5) * count / wanted).astype(int).tolist()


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
