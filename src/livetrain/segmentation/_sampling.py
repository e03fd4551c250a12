"""Batches of augmented patches, cut near the labels."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from livetrain import Rank
from livetrain._imaging.examples import Example
from livetrain.segmentation._augmenting import cut, random_turn, relit, turned_directions
from livetrain.segmentation._lessons import FRESH_STEPS, Lesson
from livetrain.segmentation._network import Segmenter

UNLABELLED = -100
"""The target of a pixel that has no label; cross-entropy ignores it."""

_LATEST_STEPS = 128


class _Plan(NamedTuple):
    """An epoch's steps, their patches, a patch's side, and how much `relit` may change it."""

    steps: int
    patches: int
    side: int
    light: tuple[float, float, float]


# Tuned on training splits, for epochs of about a second on a CPU.
_FOR_PLANES = _Plan(64, 8, 48, (0.15, 0.4, 0.15))
_FOR_VOLUMES = _Plan(16, 8, 24, (0.0, 0.6, 0.3))  # which are noisy, and grow dim with depth


class Batch(NamedTuple):
    """``classes`` are those that the targets count in: the model's, and then any new ones."""

    images: Tensor
    targets: Tensor
    classes: list[int]


class Patches:
    """An epoch of batches. Each patch holds a labelled pixel, and the classes take turns.

    Attributes
    ----------
    age : int
        The steps since the start, or since new strokes came.
    """

    def __init__(
        self,
        model: Segmenter,
        examples: Sequence[Example],
        seed: int,
        rank: Rank | None = None,
        *,
        augments: bool = True,
    ) -> None:
        self.age = 0
        self._model = model
        self._design = model.design
        self._plan = _FOR_VOLUMES if model.design.ndim == 3 else _FOR_PLANES
        self._rng = np.random.default_rng([seed, rank.index if rank else 0])
        self._augments = augments
        self._steps = 0
        self._known: list[int] = []
        share = slice(rank.index, None, rank.size) if rank else slice(None)
        # What `teach` made last; the one that training has taken up; and that, for this epoch.
        self._taught = self._source = self._lesson = Lesson(model.design, share=share)
        self.teach(examples)

    def teach(self, examples: Sequence[Example]) -> None:
        """Cut the next batch from these examples. Any one thread; blocks to prepare them."""
        taught = self._taught.revised(examples, self._steps // len(self), self._steps)
        for example in examples:
            if example not in taught.prepared and example not in self._taught.examples:
                example.read_image()  # a damaged file should not wait for its turn to be refused
        self._taught = taught

    def __len__(self) -> int:
        return self._plan.steps

    def __iter__(self) -> Iterator[Batch]:
        for _ in range(len(self)):
            yield self.batch(self._plan.patches, self._plan.side)
            self._steps += 1
            self.age += 1

    def state_dict(self) -> dict[str, Any]:
        return {"rng": self._rng.bit_generator.state, "steps": self._steps, "age": self.age}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._rng.bit_generator.state = state["rng"]
        self._steps, self.age = state["steps"], state["age"]

    def batch(self, count: int, side: int) -> Batch:
        if self._source is not self._taught or not self._steps % len(self):
            self._catch_up()
        lesson, rng, shape = self._lesson, self._rng, self._shape(side)
        if len(self._known) != len(self._model.values):  # it has grown, or been rewound
            self._known = self._model.classes
        values = list(lesson.by_value)
        self._classes = self._known + [value for value in values if value not in self._known]
        # In turn, because a batch of one class would throw BatchNorm's statistics off.
        turns = (
            [0] + [1] * (count - 1) if self._design.learns_masks else rng.permutation(len(values))
        )
        wanted = []
        for value in (values[turn] for turn in np.resize(turns, count)):
            example = self._any(lesson.by_value[value])
            wanted.append((example, lesson.prepared[example].anchors.get(value)))
        for place, (example, pixels) in enumerate(self._fresh(count // 2)):
            wanted[place] = example, pixels
        patches = [self._patch(example, pixels, shape) for example, pixels in wanted]
        images, targets = map(np.stack, zip(*patches, strict=True))
        images = relit(images, rng, self._plan.light) if self._augments else images
        classes = [] if self._design.learns_masks else self._classes
        return Batch(torch.from_numpy(images), torch.from_numpy(targets), classes)

    def _fresh(self, most: int) -> list[tuple[Example, NDArray[np.intp]]]:
        """Pick new strokes: ``most`` patches of the very latest, or else one, lest they fade."""
        lesson = self._lesson
        by_name = {example.name: example for example in lesson.prepared} if lesson.fresh else {}
        aged = [(self._steps - each.step, each) for each in lesson.fresh if each.name in by_name]
        latest = [each for age, each in aged if 0 <= age < _LATEST_STEPS]
        recent = [each for age, each in aged if 0 <= age < FRESH_STEPS]
        chosen = [self._any(latest) for _ in range(most - 1) if latest]
        chosen += [self._any(recent)] if recent else []
        return [(by_name[each.name], each.pixels) for each in chosen]

    def _catch_up(self) -> None:
        taught = self._taught
        if self._source is not taught:
            if taught.fresh and all(taught.fresh[-1] is not old for old in self._source.fresh):
                self.age = 0
            self._source = self._lesson = taught
        self._lesson = self._lesson.at(self._steps // len(self))
        shapes = [prepared.image.shape[1:] for prepared in self._lesson.prepared.values()]
        self._largest = np.max(shapes, axis=0)

    def _shape(self, side: int) -> list[int]:
        """Return a patch's shape: no larger than the images, and half as deep as it is wide."""
        grid = np.array(self._model.learner.grid)
        wanted = np.full(len(grid), max(side, 3 * grid[-1])) / self._design.voxel
        wanted[:-2] /= 2
        largest = np.maximum(self._largest, [0, *[self._largest[-2:].max()] * 2][-len(grid) :])
        return (np.ceil(np.minimum(wanted, largest) / grid) * grid).astype(int).tolist()

    def _any(self, things: Any) -> Any:
        return things[self._rng.integers(len(things))]

    def _patch(
        self, example: Example, pixels: NDArray[np.intp] | None, shape: list[int]
    ) -> tuple[NDArray[np.float32], NDArray[Any]]:
        prepared, design = self._lesson.prepared[example], self._design
        pixel = self._any(range(prepared.image[0].size) if pixels is None else pixels)
        place, upright = self._rng.integers(shape).tolist(), np.eye(design.ndim, dtype=np.float32)
        turn = random_turn(self._rng, design.ndim) if self._augments else upright
        image, targets, is_inside = cut(prepared, pixel, place, shape, turn)
        image = np.broadcast_to(image, (design.channels, *shape))  # grey among colour images
        if design.learns_masks:
            weight, depth, *inward = targets.astype(np.float32)
            return image, np.stack([weight * is_inside, depth, *turned_directions(inward, turn)])
        index = {value: number for number, value in enumerate(self._classes)}
        classes = np.array([index.get(value, UNLABELLED) for value in example.values])
        return image, np.where(is_inside, classes[targets[0]], UNLABELLED)
