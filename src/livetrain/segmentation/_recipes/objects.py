"""Separate objects, from strokes, whole objects, labelled regions and full masks, in any mix."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from livetrain._control import BadInput, EpochResult
from livetrain._datasets.examples import Example
from livetrain._datasets.labels import LabelImage
from livetrain._drawing.object_labels import (
    BACKGROUND,
    BORDER,
    EMPTY,
    FIRST_OBJECT,
    INSIDE,
    LOOSE_INSIDE,
    not_strokes,
    unpacked,
)
from livetrain._io.stack import Stack
from livetrain._networks import place
from livetrain.recipes import Scores
from livetrain.segmentation._inference.cores import DEEP, seeded_by_cores
from livetrain.segmentation._inference.scoring import score_objects
from livetrain.segmentation._inference.tiles import MapTiles
from livetrain.segmentation._inference.watershed import label_objects
from livetrain.segmentation._networks.config import OBJECT_REVISION, ModelConfig
from livetrain.segmentation._networks.inputs import ExampleInput
from livetrain.segmentation._networks.pretrained import can_be_pretrained, pretrained
from livetrain.segmentation._networks.segmenter import Segmenter
from livetrain.segmentation._recipes import losses, scale, shapes
from livetrain.segmentation._recipes.base import SegmentationRecipe
from livetrain.segmentation._recipes.losses import truth_of
from livetrain.segmentation._training.augmenting import transform_directions
from livetrain.segmentation._training.calibration import calibrate
from livetrain.segmentation._training.contradictions import Contradictions
from livetrain.segmentation._training.objective import Patch, PreparedExample, TeacherLoss
from livetrain.segmentation._training.sampling import PatchSampler

_OBJECTS_SHARE, _FEW_OBJECTS = 0.7, 8  # of a batch at most; so many objects get half of that
_START_SHARE, _START_SHARE_WITH_MASKS = 0.25, 0.1
_SHRUNK_SHARE = 0.25
_UNSURE_DEPTH = 0.2
_CONTEXT = 24  # the network's pixels around a tile in which necks are looked for


class Objects(SegmentationRecipe):
    """The recipe that learns the foreground and the depth in each object, and grows the cores.

    Each kind of label says something about these two maps. A whole object has a depth from 0 at
    its outline to 1 in its middle. A Border stroke has 0, and an Inside stroke is deep. The way to
    an object's centre is learnt too, because the network then learns the depth better.
    """

    kind = "instance"
    output = "objects"

    def __init__(self, sparse: bool) -> None:
        super().__init__(sparse)
        self.labels = "classes" if sparse else "objects"
        # A loss on a few strokes rises long before the result gets worse.
        self.best = ("val/iou", "max") if sparse else None

    def check_labels(self, values: set[int]) -> None:
        if not self.sparse:
            return
        strokes, known = (set(x.tolist()) - {0} for x in unpacked(list(values)))
        if not strokes <= {BACKGROUND, INSIDE, BORDER, LOOSE_INSIDE} or min(values) < 0:
            raise not_strokes("these have", sorted(values - {0}))
        lacking = ["on the background (label 1)"] * (not known and BACKGROUND not in strokes)
        if not strokes & {INSIDE, LOOSE_INSIDE} and max(known, default=0) < FIRST_OBJECT:
            lacking.append("inside objects (label 2)")
        if lacking:
            raise BadInput(f"There are no strokes {' or '.join(lacking)}. Paint a few there too.")

    def measure(
        self, examples: Sequence[Example], config: ModelConfig, anisotropy: float | None
    ) -> dict[str, Any]:
        return scale.measure(examples, config, anisotropy) | {"object_revision": OBJECT_REVISION}

    def first_model(self, config: ModelConfig, examples: Sequence[Example], seed: int) -> Segmenter:
        if not can_be_pretrained(config):
            return super().first_model(config, examples, seed)
        config = scale.with_mix(config, self._with_objects(examples))
        share = _START_SHARE if self.sparse else _START_SHARE_WITH_MASKS
        return self._pretrained(
            replace(self.with_scale(config, examples), start_share=share, built_for=())
        )

    def with_scale(self, config: ModelConfig, examples: Sequence[Example]) -> ModelConfig:
        labelled = self._with_objects(examples)
        config = scale.with_mix(config, labelled) if config.mix and self.sparse else config
        return scale.with_scale(config, examples, labelled, self._pretrained)

    def carried_over(
        self, model: Segmenter, earlier: ModelConfig, examples: Sequence[Example]
    ) -> ModelConfig:
        config = replace(
            model.config,
            object_revision=OBJECT_REVISION,
            start_share=0.0,  # its learner starts as the earlier average, which has that share
            earlier_binning=earlier.binning,
            has_seen_masks=earlier.has_seen_masks or not earlier.sparse,
        )
        if config.mix and scale.is_lost(model, self._with_objects(examples), self._pretrained):
            config = replace(config, earlier_binning=0)
        return self.with_scale(config, examples)

    def _with_objects(self, examples: Sequence[Example]) -> list[Example]:
        groups = self.groups(examples)
        return list(dict.fromkeys([*groups.get(shapes.ON_OBJECTS, ()), *groups.get(INSIDE, ())]))

    def _pretrained(self, config: ModelConfig) -> Segmenter:
        model = self.build(config, [])
        model.learner, model.average = pretrained(config), pretrained(config)
        model.start_average()
        return model

    def shape_maps(self, config: ModelConfig) -> int:
        return 2 + config.ndim

    def on_epoch(self, model: Segmenter, data: PatchSampler) -> Callable[[EpochResult], None]:
        look_at_strokes = Contradictions(model, data, _as_strokes, (BACKGROUND, INSIDE, BORDER))

        def on_epoch(result: EpochResult) -> None:
            is_learning = data.age <= 4 * len(data)
            if result.epoch == 2 or not result.epoch % (4 if is_learning else 8):
                calibrate(self, model, data.examples)
            if self.sparse:
                look_at_strokes(result)

        return on_epoch

    def classes_in(self, examples: Sequence[Example]) -> list[int]:
        return []

    def groups(self, examples: Sequence[Example]) -> dict[int, Sequence[Example]]:
        groups: dict[int, list[Example]] = {}
        for example in examples:
            values = np.array(example.values)
            kinds = unpacked(values) if self.sparse else (0, np.where(values, FIRST_OBJECT, EMPTY))
            for key, is_there in shapes.by_group(*kinds).items():
                if np.any(is_there):
                    groups.setdefault(key, []).append(example)
        return dict(sorted(groups.items()))

    def turns(
        self,
        groups: Mapping[int, Sequence[PreparedExample]],
        patches: int,
        rng: np.random.Generator,
    ) -> Any:
        """Objects get more of the patches as they get more, and the kinds of strokes the rest."""
        others = rng.permutation([key for key in groups if key != shapes.ON_OBJECTS]).tolist()
        if shapes.ON_OBJECTS not in groups:
            return others
        share = 7 / 8 if others else 1
        if min(groups) <= BORDER:
            count = sum(map(shapes.objects_prepared, groups[shapes.ON_OBJECTS]))
            share = _OBJECTS_SHARE * count / (count + _FEW_OBJECTS)
        return [shapes.ON_OBJECTS] * int(share * patches + rng.random()) + others * patches

    def shrunk_share(self, config: ModelConfig) -> float:
        """Users label the objects that they see well, and small ones would be merged or missed."""
        return _SHRUNK_SHARE if self.sparse and config.ndim == 2 else 0

    def targets(
        self, seen: ExampleInput, example: Example, config: ModelConfig
    ) -> tuple[NDArray[Any], dict[int, NDArray[np.intp]]]:
        return shapes.targets(seen, config)

    def patch_targets(self, patch: Patch, example: Example, classes: list[int]) -> NDArray[Any]:
        targets = patch.targets.astype(np.float32)
        targets[:2] *= patch.is_inside
        targets[3:] = transform_directions(list(targets[3:]), patch.transform)
        return targets

    def foreground(self, targets: NDArray[Any], classes: list[int]) -> NDArray[np.floating]:
        truth = truth_of(torch.from_numpy(targets)).numpy()
        return np.where(truth > 0, truth > BACKGROUND, np.nan)

    def loss(self, maps: Tensor, targets: Tensor) -> Tensor:
        return losses.label_loss(maps, targets)

    def training_loss(
        self, model: Segmenter, maps: Tensor, targets: Tensor, images: Tensor
    ) -> tuple[Tensor, Tensor]:
        model.rate_confidence(maps[:, 0].sigmoid(), truth_of(targets) == INSIDE)
        if self.sparse:
            return losses.with_priors(maps, targets, images, is_pretrained=bool(model.config.mix))
        return (losses.shape_loss(maps, targets),) * 2

    def teacher_for(self, model: Segmenter) -> TeacherLoss | None:
        if not (self.sparse and model.config.mix):
            return None
        teacher = pretrained(replace(model.config, channels=1, mix=(1.0,)))
        place(teacher.eval().requires_grad_(False), model.device)
        return lambda *batch: losses.teacher_loss(teacher, model.config.mix, *batch)

    def labelled_pixels(self, maps: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        truth = truth_of(targets)
        return losses.classes_of(maps[:, 0] > 0, maps[:, 1])[truth > 0], truth[truth > 0]

    def as_classes(self, targets: Tensor) -> Tensor:
        return truth_of(targets[None])[0]

    def map_names(self, model: Segmenter) -> list[str]:
        return ["foreground", "depth", *(f"inward_{axis}" for axis in "zyx"[-model.config.ndim :])]

    def activate(self, maps: Tensor) -> Tensor:
        return torch.cat([maps[:, :1].sigmoid(), maps[:, 1:]], dim=1)

    def certainty(self, maps: Tensor) -> Tensor:
        """It may be unsure whether a pixel is foreground, or whether it separates two objects."""
        foreground = 2 * maps[0].sigmoid() - 1
        depth = ((maps[1] - DEEP).abs() / _UNSURE_DEPTH).clamp(max=1)
        return torch.where(foreground > 0, foreground.minimum(depth), -foreground)

    def label_tiles(self, tiles: MapTiles) -> Any:
        config = tiles.model.config
        smallest = float(tiles.model.smallest) or config.smallest
        smallest = max(smallest, config.smallest) if config.object_revision < 4 else smallest
        read = partial(seeded_by_cores, tiles.model, smallest)
        return label_objects(tiles, read, smallest, _CONTEXT)

    def score(self, model: Segmenter, labelled: Iterable[tuple[Stack, LabelImage]]) -> Scores:
        note = "Objects are scored against full masks, in which each value is one object."
        return score_objects(self, model, labelled)._replace(notes=[note] * self.sparse)


def _as_strokes(model: Segmenter, maps: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
    """A border is never painted exactly, so it only has to be foreground."""
    painted = targets[:, 0].long()
    return painted, torch.where(maps[:, 0] > 0, painted.clamp(INSIDE), BACKGROUND)
