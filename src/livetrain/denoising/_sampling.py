"""Batches of patches, each with what the network should make of it."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from livetrain import Rank
from livetrain._control import report_progress
from livetrain._datasets.examples import Example
from livetrain._io.normalising import LIMIT
from livetrain._io.regions import box_at
from livetrain._networks import MAX_INPUT, ScaledImage, window
from livetrain.denoising._denoiser import ModelConfig
from livetrain.denoising._targets import matched, with_blind_spots

MEMORY_BUDGET = 1 << 30
"""Bytes of prepared examples. Of more than that, a window moves on with each epoch."""

_BRIGHTENED, _GAIN = 0.25, 3  # the share of the patches, and the most


class _BatchPlan(NamedTuple):
    """An epoch's steps, their patches, and a patch's shape: about a second on a CPU."""

    steps: int
    patches: int
    shape: tuple[int, ...]


PLANS = {2: _BatchPlan(96, 4, (48, 48)), 3: _BatchPlan(24, 2, (8, 32, 32))}


class Batch(NamedTuple):
    """Each is (patches, 1, [Z,] Y, X). ``weights`` are 0 where the loss does not count."""

    inputs: Tensor
    targets: Tensor
    weights: Tensor


class _Prepared(NamedTuple):
    """Normalised, with the channels first. ``counts`` marks the pixels that have data."""

    noisy: NDArray[np.float32]
    clean: NDArray[np.float32] | None
    counts: NDArray[np.bool_]


class PatchSampler:
    """An epoch of batches. Each patch is of one channel. ``steps`` counts all that it has given."""

    def __init__(
        self,
        examples: Sequence[Example],
        config: ModelConfig,
        seed: int,
        rank: Rank | None = None,
    ) -> None:
        self._config = config
        self.steps, self._plan = 0, PLANS[examples[0].ndim]
        self._rng = np.random.default_rng([seed, rank.index if rank else 0])
        self._share = slice(rank.index, None, rank.size) if rank else slice(None)
        self._prepared: dict[Example, _Prepared] = {}
        self.set_examples(examples)
        self._catch_up()

    def set_examples(self, examples: Sequence[Example]) -> None:
        """Cut the next epoch from these. Any thread."""
        self._examples = list(examples[self._share] or examples)

    def __len__(self) -> int:
        return self._plan.steps

    def __iter__(self) -> Iterator[Batch]:
        self._catch_up()
        for _ in range(len(self)):
            yield self.batch(self._plan.patches)
            self.steps += 1

    def state_dict(self) -> dict[str, Any]:
        return {"rng": self._rng.bit_generator.state, "steps": self.steps}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._rng.bit_generator.state, self.steps = state["rng"], state["steps"]

    def batch(self, count: int) -> Batch:
        parts = zip(*(self._patch() for _ in range(count)), strict=True)
        return Batch(*(torch.from_numpy(np.stack(x).astype(np.float32))[:, None] for x in parts))

    def _catch_up(self) -> None:
        examples = self._examples
        size = sum(9 * each.image.channels * math.prod(each.shape) for each in examples)
        wanted = window(examples, self.steps // len(self), MEMORY_BUDGET * len(examples) // size)
        known, self._prepared = self._prepared, {}
        for done, example in enumerate(wanted):
            report_progress("Preparing the images", done / len(wanted))
            self._prepared[example] = known.get(example) or _prepare(example, self._config)
        self._choices = list(self._prepared.values())
        sizes = np.array([each.noisy.size for each in self._choices])
        self._shares = sizes / sizes.sum()
        self._shape = np.minimum(self._plan.shape, np.max([x.shape for x in wanted], axis=0))

    def _patch(self) -> tuple[NDArray[Any], NDArray[Any], NDArray[Any]]:
        rng, shape = self._rng, self._shape
        source = self._choices[rng.choice(len(self._choices), p=self._shares)]
        sides = np.minimum(shape, source.counts.shape[1:])
        box = box_at(rng.integers(source.counts.shape[1:] - sides + 1), sides)
        channel, mirrored = (
            rng.integers(len(source.noisy)),
            np.flatnonzero(rng.integers(2, size=len(shape))),
        )
        rests = [(0, rest) for rest in shape - sides]

        def cut(pixels: NDArray[Any], mode: Any = "edge") -> NDArray[Any]:
            return np.flip(np.pad(pixels[box], rests, mode), tuple(mirrored))

        # Not turned: a scanner's noise differs between rows and columns.
        noisy, counts = cut(source.noisy[channel]), cut(source.counts[channel], "constant")
        gain = _GAIN ** rng.random() if rng.random() < _BRIGHTENED else 1
        noisy = _brighter(noisy, gain)
        if source.clean is not None:
            return noisy, _brighter(cut(source.clean[channel]), gain), counts / gain
        blinded, spots = with_blind_spots(noisy, rng)
        return blinded, noisy, (counts & spots) / gain


def _brighter(pixels: NDArray[Any], gain: float) -> NDArray[Any]:
    """Or a spot that is brighter than all those of training would lose its light."""
    return ((pixels + 1) * gain - 1).clip(-LIMIT, LIMIT)


def _prepare(example: Example, config: ModelConfig) -> _Prepared:
    def read(image: ScaledImage) -> tuple[NDArray[Any], NDArray[np.bool_]]:
        pixels, missing = image.read(example.box, MAX_INPUT)
        counts = np.ones(pixels.shape, bool) if missing is None else ~missing
        return pixels.reshape(-1, *example.shape), counts.reshape(-1, *example.shape)

    noisy, counts = read(config.scaled(example.image))
    if not example.target:
        return _Prepared(noisy.clip(-LIMIT, LIMIT), None, counts)
    clean, has_data = read(ScaledImage(example.target, None, by_channel=True))
    counts &= has_data
    # Clip it only in this scale: that of a clean image with few spots spans just its noise.
    clean = matched(clean, noisy, counts).clip(-LIMIT, LIMIT)
    return _Prepared(noisy.clip(-LIMIT, LIMIT), clean, counts)
