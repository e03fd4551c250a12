"""Revision 1 of objects from strokes: three classes, and a fixed rule for necks."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from skimage import measure, morphology
from torch import Tensor

from livetrain import Task
from livetrain._datasets.examples import Example
from livetrain._drawing.object_labels import BACKGROUND, BORDER, INSIDE
from livetrain._migrations.classes import EarlierClasses
from livetrain._migrations.objects import with_new_head
from livetrain.recipes import TaskSettings
from livetrain.segmentation import Objects
from livetrain.segmentation._inference.necks import parts_between_necks
from livetrain.segmentation._inference.tiles import MapTiles
from livetrain.segmentation._inference.watershed import WatershedInput, label_objects
from livetrain.segmentation._networks.segmenter import Segmenter
from livetrain.segmentation._training.priors import priors, rarity

_SURE, _FAINT_BORDER, _NECK = 0.75, 0.5, 0.95


class EarlierObjects(EarlierClasses):
    """It learns from strokes only."""

    kind = "instance"
    output = "objects"

    def check_labels(self, values: set[int]) -> None:
        Objects(sparse=True).check_labels(values)

    def make_task(self, examples: Sequence[Example], settings: TaskSettings) -> Task:
        return super().make_task(_strokes_alone(examples), settings)

    def set_examples(self, task: Task, examples: Sequence[Example]) -> None:
        super().set_examples(task, _strokes_alone(examples))

    def to_fine_tune(self, model: Segmenter) -> Segmenter:
        def convert(rows: Tensor) -> Tensor:
            background, inside, border = rows[:3]
            foreground = (inside + border) / 2 - background
            return torch.stack([foreground, *[torch.zeros_like(inside)] * (1 + model.config.ndim)])

        return with_new_head(model, convert)

    def classes_in(self, examples: Sequence[Example]) -> list[int]:
        return [BACKGROUND, INSIDE, BORDER]

    def as_strokes(self, model: Segmenter, maps: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        painted, predicted = super().as_strokes(model, maps, targets)
        return painted, torch.where(predicted > BACKGROUND, painted.clamp(INSIDE), BACKGROUND)

    def training_loss(
        self, model: Segmenter, maps: Tensor, targets: Tensor, images: Tensor
    ) -> tuple[Tensor, Tensor]:
        background = maps.softmax(dim=1)[:, :1]
        probabilities = torch.cat([background, 1 - background], dim=1)
        loss = self.loss(maps.detach(), targets)
        adjusted = self.adjusted_loss(model, maps, rarity(probabilities)[:, [0, 1, 1]], targets)
        model.rate_confidence(probabilities[:, 1], targets == INSIDE - 1)
        return loss, adjusted + priors(loss, probabilities, targets.clamp(max=1), images)

    def map_names(self, model: Segmenter) -> list[str]:
        return ["background", "inside", "border"]

    def label_tiles(self, tiles: MapTiles) -> Any:
        return label_objects(
            tiles, partial(_watershed_input, tiles.model), tiles.model.config.smallest
        )


def _strokes_alone(examples: Sequence[Example]) -> list[Example]:
    found = []
    for example in examples:
        if mapping := {value: value & BORDER for value in example.values if value > BORDER}:
            values = sorted({value & BORDER for value in example.values})
            example = replace(
                example, labels=replace(example.labels, mapping=mapping), values=values
            )
        found += [example] * any(example.values)
    return found


def _watershed_input(model: Segmenter, maps: Tensor) -> WatershedInput:
    background, height, border = maps.softmax(0).cpu().numpy()
    inside = background < 0.5
    seeds = inside & (border < _FAINT_BORDER * height)
    if model.confidence is None:
        return WatershedInput(inside, height, seeds, seeds)
    clumps = measure.label(seeds, connectivity=1)
    for box, parts in parts_between_necks(clumps, model.config.voxel, _NECK):
        seeds[box] &= ~((parts > 0) & np.greater(morphology.dilation(parts), parts))
    needed = 0.5 + _SURE * (float(model.confidence) - 0.5)
    return WatershedInput(inside, height, seeds, seeds, 1 - background - needed)
