"""Separate objects, from strokes on the background, inside objects and on their borders."""

from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor

from livetrain._control import BadInput
from livetrain._imaging.examples import Example
from livetrain._imaging.labels import LabelImage
from livetrain._imaging.stack import Stack
from livetrain.recipes import Scores
from livetrain.segmentation._inference.scoring import score_objects
from livetrain.segmentation._inference.tiles import Tiles
from livetrain.segmentation._inference.watershed import WatershedInput, label_objects
from livetrain.segmentation._networks.segmenter import Segmenter
from livetrain.segmentation._recipes.classes import Classes
from livetrain.segmentation._training.priors import with_priors

_BACKGROUND, _INSIDE, _BORDER = _STROKES = (1, 2, 3)
_FAINT_BORDER = 0.5  # the odds from which a border splits two seeds: a thin one is never sure


class ObjectsFromStrokes(Classes):
    """The recipe that learns those three classes, and grows each inside to an object."""

    kind = "instance"
    output = "objects"

    def check_labels(self, values: set[int]) -> None:
        if not values <= {0, *_STROKES}:
            raise BadInput(
                "Strokes for objects need label 1 on the background and 2 inside objects, and "
                f"may have 3 on borders; these have {sorted(values - {0})[:8]}. If each label is "
                "a whole object, they are full masks, not sparse strokes."
            )
        places = {_BACKGROUND: "on the background", _INSIDE: "inside objects"}
        if lacking := [f"{places[n]} (label {n})" for n in places if n not in values]:
            raise BadInput(f"There are no strokes {' or '.join(lacking)}. Paint a few there too.")

    def classes_in(self, examples: Sequence[Example]) -> list[int]:
        return list(_STROKES)

    def measure(self, examples: Sequence[Example], anisotropy: float | None) -> dict[str, Any]:
        # Or else a few Border strokes make small objects vanish, which look like border all over.
        return super().measure(examples, anisotropy) | {"needs_seeds": False}

    def with_priors(self, loss: Tensor, maps: Tensor, targets: Tensor, images: Tensor) -> Tensor:
        # Borders between objects need no edge in the image, so here they count as inside.
        probabilities = maps.softmax(dim=1)
        probabilities = torch.cat([probabilities[:, :1], 1 - probabilities[:, :1]], dim=1)
        return with_priors(loss, probabilities, targets.clamp(max=1), images)

    def map_names(self, model: Segmenter) -> list[str]:
        return ["background", "inside", "border"]

    def label_tiles(self, tiles: Tiles) -> Any:
        return label_objects(tiles, _watershed_input)

    def score(self, model: Segmenter, labelled: Iterable[tuple[Stack, LabelImage]]) -> Scores:
        note = "Objects are scored against full masks, in which each value is one object."
        return score_objects(self, model, labelled)._replace(notes=[note])


def _watershed_input(maps: Tensor) -> WatershedInput:
    background, height, border = maps.softmax(0).cpu().numpy()
    inside = background < 0.5
    seeds = inside & (border < _FAINT_BORDER * height)
    return WatershedInput(inside, height, seeds, seeds)
