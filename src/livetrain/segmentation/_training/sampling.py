"""Batches of augmented patches, cut near the labels."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from livetrain import Rank
from livetrain._control import Location
from livetrain._datasets.examples import Example
from livetrain._io.normalising import LIMIT
from livetrain._io.regions import start_of
from livetrain._networks import IntensityScale, cell_centres
from livetrain.segmentation._networks.config import ModelConfig
from livetrain.segmentation._networks.inputs import compressed
from livetrain.segmentation._networks.segmenter import Segmenter
from livetrain.segmentation._training.augmenting import (
    cut,
    knock_down,
    random_transform,
    vary_exposure,
)
from livetrain.segmentation._training.examples import RECENT_STEPS, ExampleCache
from livetrain.segmentation._training.objective import Objective

_LATEST_STEPS = 128
_ANCHORS, _CELL = 4096, 32

_Cut = tuple[NDArray[np.float32], NDArray[Any], Tensor | None, tuple[Example, int]]


class _BatchPlan(NamedTuple):
    """An epoch's steps, their patches, and a patch's side."""

    steps: int
    patches: int
    side: int


# Tuned on training splits, for epochs of about a second on a CPU.
_FOR_PLANES = _BatchPlan(64, 8, 48)
_FOR_STROKES = _BatchPlan(64, 5, 64)  # which teach less, so context counts more
_FOR_VOLUMES = _BatchPlan(16, 8, 24)


def _plan_for(config: ModelConfig) -> _BatchPlan:
    if config.ndim == 3:
        return _FOR_VOLUMES
    return _FOR_STROKES if config.sparse and config.uses_muon else _FOR_PLANES


class Batch(NamedTuple):
    """``classes`` are those that the targets count in: the model's, and then any new ones.

    ``plain`` has the images at their own exposure, or the priors would smooth faint lines away.
    ``config`` is the model's, with the intensity scale and the binning that the examples call for.
    ``spots`` has each patch's example, and the labelled pixel that it was cut around.
    """

    images: Tensor
    plain: Tensor
    targets: Tensor
    classes: list[int]
    config: ModelConfig
    context: Tensor | None = None
    spots: Sequence[tuple[Example, int]] = ()


class PatchSampler:
    """An epoch of batches. Each patch holds a labelled pixel, and the classes take turns.

    With ``for_validation`` the patches are not augmented, and new classes count as unlabelled.

    Attributes
    ----------
    steps, age : int
        The steps since the start, and since new strokes came.
    """

    def __init__(
        self,
        objective: Objective,
        model: Segmenter,
        examples: Sequence[Example],
        seed: int,
        rank: Rank | None = None,
        *,
        for_validation: bool = False,
    ) -> None:
        self.steps = self.age = 0
        self._objective = objective
        self._model = model
        self._plan = _plan_for(model.config)
        self._rng = np.random.default_rng([seed, rank.index if rank else 0])
        self._is_training = not for_validation
        self._known: list[int] = []
        share = slice(rank.index, None, rank.size) if rank else slice(None)
        empty = ExampleCache(objective, model.config, model.backbone(), share, self._is_training)
        # What `set_examples` made last; the one that training has taken; and that for this epoch.
        self._given = self._source = self._cache = empty
        self.set_examples(examples)

    def set_examples(self, examples: Sequence[Example]) -> None:
        """Cut the next batch from these. Any one thread; blocks to prepare them."""
        given = self._given.revised(examples, self.steps // len(self), self.steps)
        for example in examples:
            if example not in given.prepared and example not in self._given.examples:
                example.read_image()  # a damaged file should not wait for its turn to be refused
        self._given = given

    def __len__(self) -> int:
        return self._plan.steps

    def __iter__(self) -> Iterator[Batch]:
        for _ in range(len(self)):
            yield self.batch(self._plan.patches, self._plan.side)
            self.steps += 1
            self.age += 1

    def state_dict(self) -> dict[str, Any]:
        return {"rng": self._rng.bit_generator.state, "steps": self.steps, "age": self.age}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._rng.bit_generator.state = state["rng"]
        self.steps, self.age = state["steps"], state["age"]

    def batch(self, count: int, side: int) -> Batch:
        if self._source is not self._given or not self.steps % len(self):
            self._catch_up()
        cache, rng, shape = self._cache, self._rng, self._shape(side)
        if len(self._known) != len(self._model.values):  # it has grown, or been rewound
            self._known = self._model.classes
        new = [value for value in cache.classes if value not in self._known and self._is_training]
        self._classes, wanted = self._known + new, []
        turns = self._objective.turns(cache.prepared_groups, count, rng)
        for key in np.resize(turns, count).tolist():
            example = self._any(cache.groups[key])
            wanted.append((example, cache.prepared[example].anchors.get(key)))
        for place, (example, pixels) in enumerate(self._pick_new_strokes(count // 2)):
            wanted[place] = example, pixels
        patches = [self._patch(example, pixels, shape) for example, pixels in wanted]
        return self._stacked(patches, is_varied=self._is_training)

    @property
    def examples(self) -> Sequence[Example]:
        return self._cache.examples

    def has(self, example: Example, pixel: int) -> bool:
        found = self._cache.prepared.get(example)
        return found is not None and pixel < found.image[0].size

    @property
    def anchors(self) -> list[tuple[Example, int, NDArray[np.intp]]]:
        """Each example in memory, with a group's key and the pixels that its patches lie around."""
        return [(e, *each) for e, x in self._cache.prepared.items() for each in x.anchors.items()]

    def around(self, spots: Sequence[tuple[Example, int]]) -> Batch:
        """Cut plain patches, each with an example's pixel as near its middle as can be."""
        shape = self._shape(self._plan.side)
        upright = np.eye(len(shape), dtype=np.float32)
        middle = [side // 2 for side in shape]
        return self._stacked([self._cut(*spot, middle, shape, upright) for spot in spots])

    def location_of(self, example: Example, pixel: int) -> Location:
        """Return where one of the network's pixels lies in an example's image."""
        seen, start = self._cache.seen(example), start_of(example.box)
        at = np.unravel_index(pixel, seen.shape)
        within = [int(centres[n]) for centres, n in zip(seen.centres, at, strict=True)]
        point = *start[: -example.ndim], *np.add(start[-example.ndim :], within).tolist()
        return Location(example.name, point)

    def _stacked(self, patches: Sequence[_Cut], *, is_varied: bool = False) -> Batch:
        planes, targets, contexts, spots = zip(*patches, strict=True)
        images, labels, config = np.stack(planes), np.stack(targets), self._cache.config
        if is_varied and not config.intensity:
            images = self._objective.vary_unscaled(images, self._rng)
        plain = torch.from_numpy(images.clip(-LIMIT, LIMIT) if config.intensity else images)
        if is_varied and config.intensity:
            images = self._varied(images, labels, config.intensity)
        x = compressed(torch.from_numpy(images), config)
        context = None if contexts[0] is None else torch.stack(contexts)
        return Batch(x, plain, torch.from_numpy(labels), self._classes, config, context, spots)

    def _varied(
        self, images: NDArray[np.float32], targets: NDArray[Any], scale: IntensityScale
    ) -> NDArray[np.float32]:
        if len(scale.low) > 1 and any(scale.is_dark):
            foreground = self._objective.foreground(targets, self._classes)
            if foreground is not None:
                images = knock_down(images, foreground, self._rng, scale)
        return vary_exposure(images, self._rng, scale)

    def _pick_new_strokes(self, most: int) -> list[tuple[Example, NDArray[np.intp]]]:
        """Pick new strokes: ``most`` patches of the very latest, or else one, so they stay."""
        cache = self._cache
        aged = [(self.steps - x.step, x) for x in cache.new_strokes if x.key in cache.in_memory]
        latest = [each for age, each in aged if 0 <= age < _LATEST_STEPS]
        recent = [each for age, each in aged if 0 <= age < RECENT_STEPS]
        chosen = [self._any(latest) for _ in range(most - 1) if latest]
        chosen += [self._any(recent)] if recent else []
        return [(cache.in_memory[each.key], each.pixels) for each in chosen]

    def _catch_up(self) -> None:
        given = self._given
        if self._source is not given:
            new, known = given.new_strokes, self._source.new_strokes
            if new and all(new[-1] is not old for old in known):
                self.age = 0
            self._source = self._cache = given
        self._cache = self._cache.at(self.steps // len(self))
        shapes = [prepared.image.shape[1:] for prepared in self._cache.prepared.values()]
        self._largest = np.max(shapes, axis=0)

    def _shape(self, side: int) -> list[int]:
        """Return a patch's shape: no larger than the images, and half as deep as it is wide."""
        grid = np.array(self._model.learner.grid)
        wanted = np.full(len(grid), max(side, 3 * grid[-1])) / self._cache.config.voxel
        wanted[:-2] /= 2
        largest = np.maximum(self._largest, [0, *[self._largest[-2:].max()] * 2][-len(grid) :])
        return (np.ceil(np.minimum(wanted, largest) / grid) * grid).astype(int).tolist()

    def _any(self, things: Any) -> Any:
        return things[self._rng.integers(len(things))]

    def _patch(self, example: Example, pixels: NDArray[np.intp] | None, shape: list[int]) -> _Cut:
        prepared, config = self._cache.prepared[example], self._cache.config
        pixel = self._any(range(prepared.image[0].size) if pixels is None else pixels)
        place, upright = self._rng.integers(shape).tolist(), np.eye(config.ndim, dtype=np.float32)
        shrunk = self._objective.shrunk_share(config)
        transform = (
            random_transform(self._rng, config.ndim, shrunk) if self._is_training else upright
        )
        return self._cut(example, pixel, place, shape, transform)

    def _cut(
        self, example: Example, pixel: int, place: list[int], shape: list[int], transform: Any
    ) -> _Cut:
        prepared, config = self._cache.prepared[example], self._cache.config
        patch = cut(prepared, pixel, place, shape, transform)
        image = np.broadcast_to(patch.image, (config.channels, *shape))  # grey among colour images
        targets = self._objective.patch_targets(patch, example, self._classes)
        if prepared.context is None:
            return image, targets, None, (example, pixel)
        cells = np.tensordot(transform, cell_centres(shape, self._model.learner.grid), 1)
        return (
            image,
            targets,
            prepared.context.at(cells + patch.shift[:, None, None]),
            (example, pixel),
        )


def spread(mask: NDArray[np.bool_]) -> NDArray[np.intp]:
    """Pick as many pixels in each cell of a grid, so that a small stroke counts too."""
    pixels = np.flatnonzero(mask)
    pixels = pixels[:: max(1, len(pixels) // (16 * _ANCHORS))]
    places = np.array(np.unravel_index(pixels, mask.shape)) // _CELL
    cells = np.asarray(np.ravel_multi_index(places, mask.shape))
    order = np.argsort(cells, kind="stable")
    _, starts, counts = np.unique(cells[order], return_index=True, return_counts=True)
    each = int(np.clip(_ANCHORS // len(starts), 1, 16))
    picks = starts[:, None] + counts[:, None] * (np.arange(each) + 0.5) / each
    return pixels[order[picks.astype(int).ravel()]]
