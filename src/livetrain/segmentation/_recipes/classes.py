"""Classes of pixels, from strokes or from full masks."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from statistics import fmean
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from livetrain._control import BadInput
from livetrain._datasets.examples import Example
from livetrain._datasets.labels import LabelImage
from livetrain._io.regions import shape_of
from livetrain._io.stack import Stack
from livetrain._measuring.scores import class_ious, mean_by_key
from livetrain.recipes import Scores
from livetrain.segmentation._inference.scoring import count_overlaps
from livetrain.segmentation._inference.tiles import MapTiles, smallest_type
from livetrain.segmentation._networks.config import ModelConfig
from livetrain.segmentation._networks.inputs import ExampleInput
from livetrain.segmentation._networks.segmenter import Segmenter, check_class_count
from livetrain.segmentation._recipes.base import SegmentationRecipe
from livetrain.segmentation._training.contradictions import Contradictions
from livetrain.segmentation._training.objective import Patch
from livetrain.segmentation._training.priors import mean_by_patch, priors, rarity
from livetrain.segmentation._training.sampling import PatchSampler, spread

_UNLABELLED = -100  # the target that cross-entropy ignores


class Classes(SegmentationRecipe):
    """The recipe that learns one map for each label value, and predicts the highest."""

    kind = "semantic"
    best = "val/iou", "max"

    def check_labels(self, values: set[int]) -> None:
        classes = values - {0} if self.sparse else values
        if len(classes) == 1:
            remedy = "Paint the background too, with another label"
            if self.sparse:
                remedy += "; or, for full masks where 0 is background, do not take 0 as unlabelled"
            raise BadInput(
                f"There is only one class, label {min(classes)}, but two are needed. {remedy}."
            )
        check_class_count(len(classes))

    def classes_in(self, examples: Sequence[Example]) -> list[int]:
        return list(self.groups(examples))

    def groups(self, examples: Sequence[Example]) -> dict[int, Sequence[Example]]:
        groups: dict[int, list[Example]] = {}
        for example in examples:
            for value in example.values:
                if value or not self.sparse:
                    groups.setdefault(value, []).append(example)
        return dict(sorted(groups.items()))

    def on_epoch(self, model: Segmenter, data: PatchSampler) -> Contradictions | None:
        return Contradictions(model, data, self.as_strokes) if self.sparse else None

    def as_strokes(self, model: Segmenter, maps: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        """Return the painted and the predicted label value of each pixel."""
        painted = torch.where(
            targets >= 0, model.values[targets.clamp(0, len(model.values) - 1)], 0
        )
        return painted * (targets < len(model.values)), model.values[maps.max(dim=1).indices]

    def turns(self, groups: Mapping[int, Any], patches: int, rng: np.random.Generator) -> Any:
        return rng.permutation(list(groups))  # one class in a batch would upset BatchNorm

    def targets(
        self, seen: ExampleInput, example: Example, config: ModelConfig
    ) -> tuple[NDArray[Any], dict[int, NDArray[np.intp]]]:
        labels = seen.labels()
        indices = np.searchsorted(example.values, labels).astype(np.int16)
        if (ignored := seen.ignored()) is not None:
            indices[ignored] = len(example.values)
        masks = ((v, indices == example.values.index(v)) for v in self.groups([example]))
        anchors = {value: spread(mask) for value, mask in masks if mask.any()}
        return indices[np.newaxis], anchors

    def patch_targets(self, patch: Patch, example: Example, classes: list[int]) -> NDArray[Any]:
        index = {value: number for number, value in enumerate(classes)}
        outputs = np.array([*(index.get(v, _UNLABELLED) for v in example.values), _UNLABELLED])
        return np.where(patch.is_inside, outputs[patch.targets[0]], _UNLABELLED)

    def foreground(self, targets: NDArray[Any], classes: list[int]) -> NDArray[np.floating] | None:
        is_binary = len(classes) == 2 or self.output == "objects"
        return np.where(targets == _UNLABELLED, np.nan, targets > 0) if is_binary else None

    def loss(self, maps: Tensor, targets: Tensor) -> Tensor:
        losses = functional.cross_entropy(maps, targets, reduction="none")
        return mean_by_patch(losses, targets >= 0)[0]

    def training_loss(
        self, model: Segmenter, maps: Tensor, targets: Tensor, images: Tensor
    ) -> tuple[Tensor, Tensor]:
        if not self.sparse:
            return super().training_loss(model, maps, targets, images)
        probabilities = maps.softmax(dim=1)
        loss = self.loss(maps.detach(), targets)
        adjusted = self.adjusted_loss(model, maps, rarity(probabilities), targets)
        return loss, adjusted + priors(loss, probabilities, targets, images)

    def adjusted_loss(
        self, model: Segmenter, maps: Tensor, offsets: Tensor, targets: Tensor
    ) -> Tensor:
        return self.loss(maps + offsets, targets)

    def labelled_pixels(self, maps: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        known = targets != _UNLABELLED
        return maps.max(dim=1).indices[known], targets[known]

    def as_classes(self, targets: Tensor) -> Tensor:
        return (targets + 1).clamp(min=0)

    def map_names(self, model: Segmenter) -> list[str]:
        return [f"label_{value}" for value in model.classes]

    def activate(self, maps: Tensor) -> Tensor:
        return maps.softmax(dim=1)

    def certainty(self, maps: Tensor) -> Tensor:
        first, second = maps.softmax(dim=0).topk(2, dim=0).values
        return first - second

    def label_tiles(self, tiles: MapTiles) -> Any:
        values = np.array(tiles.model.classes, smallest_type(tiles.model.classes))
        labels = tiles.array(values.dtype)
        for target, inner, maps in tiles.maps():
            classes = maps[:, *inner].max(dim=0).indices  # `argmax` is many times slower
            labels[target] = values[classes.cpu().numpy()].reshape(shape_of(target))
        return tiles.without_no_data(labels)

    def score(self, model: Segmenter, labelled: Iterable[tuple[Stack, LabelImage]]) -> Scores:
        counts = [count_overlaps(self, model, *each) for each in labelled]
        if self.sparse:
            counts = [Counter({pair: n for pair, n in each.items() if pair[1]}) for each in counts]
        if not (values := sorted({value for each in counts for _, value in each})):
            raise BadInput("The labels are empty, so there is nothing to score.")
        ious = mean_by_key([class_ious(each) for each in counts])
        mean = fmean(ious.values())
        lines = [f"class {value:<6} IoU {iou:.3f}" for value, iou in ious.items()]
        lines.append(f"mean         IoU {mean:.3f} over {len(counts)} images")
        unlabelled = ", and takes 0 as unlabelled" if self.sparse else ""
        note = (
            f"The labels use {values[:12]}, but the model predicts {model.classes}{unlabelled}. "
            "The scores are right only if a value means the same in both."
        )
        notes = [] if values == sorted(model.classes) else [note]
        return Scores({"images": len(counts), "iou": ious, "mean_iou": mean}, lines, notes)
