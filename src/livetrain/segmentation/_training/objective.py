"""What training asks of a recipe: its targets, its choice of patches, and its loss."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from livetrain._datasets.examples import Example
from livetrain._networks import Context
from livetrain.segmentation._networks.config import ModelConfig
from livetrain.segmentation._networks.inputs import ExampleInput
from livetrain.segmentation._networks.segmenter import Segmenter

TeacherLoss = Callable[[Tensor, Tensor, Tensor], Tensor]
"""Takes a batch's images, maps and targets, and gives a loss for the pixels with no label."""


class PreparedExample(NamedTuple):
    """What patches are cut from. ``anchors`` has each group's pixels to cut around, flat."""

    image: NDArray[np.float32]
    targets: NDArray[Any]
    anchors: dict[int, NDArray[np.intp]]
    context: Context | None = None


class Patch(NamedTuple):
    """A piece of a `PreparedExample`. ``is_inside`` marks the pixels that lie in the image.

    A place in it lies at ``transform @ place + shift`` in the image.
    """

    image: NDArray[np.float32]
    targets: NDArray[Any]
    is_inside: NDArray[np.bool_]
    transform: NDArray[np.float32]
    shift: NDArray[np.float32]


class Objective(Protocol):
    def classes_in(self, examples: Sequence[Example]) -> list[int]:
        """Return the label values that need an output of their own, in order."""

    def groups(self, examples: Sequence[Example]) -> dict[int, Sequence[Example]]:
        """Sort examples into the groups that share a batch. One may be in several."""

    def turns(
        self,
        groups: Mapping[int, Sequence[PreparedExample]],
        patches: int,
        rng: np.random.Generator,
    ) -> Any:
        """Return the keys of the groups, in the order in which they give a batch its patches."""

    def shape_maps(self, config: ModelConfig) -> int:
        """Return the number of maps, if they are not one for each class."""
        return 0

    def with_scale(self, config: ModelConfig, examples: Sequence[Example]) -> ModelConfig:
        """Return the same object, unless the examples call for another scale. Blocks."""
        return config

    def targets(
        self, seen: ExampleInput, example: Example, config: ModelConfig
    ) -> tuple[NDArray[Any], dict[int, NDArray[np.intp]]]:
        """Return the ``targets`` and the ``anchors`` of a `PreparedExample`."""

    def patch_targets(self, patch: Patch, example: Example, classes: list[int]) -> NDArray[Any]:
        """Return a patch's targets as `loss` takes them."""

    def shrunk_share(self, config: ModelConfig) -> float:
        """Return the share of the patches that show the image much smaller."""
        return 0

    def vary_unscaled(
        self, images: NDArray[np.float32], rng: np.random.Generator
    ) -> NDArray[np.float32]:
        """Vary a batch's brightness for an earlier model, which has no intensity scale."""
        return images

    def foreground(self, targets: NDArray[Any], classes: list[int]) -> NDArray[np.floating] | None:
        """Return a batch's targets as 0, 1 or NaN for unknown; None if there is more to tell."""

    def loss(self, maps: Tensor, targets: Tensor) -> Tensor:
        """Return how far the network's maps are from the labels."""

    def training_loss(
        self, model: Segmenter, maps: Tensor, targets: Tensor, images: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return the loss to plot, and the one to minimise, which has the priors too."""
        return (self.loss(maps, targets),) * 2

    def teacher_for(self, model: Segmenter) -> TeacherLoss | None:
        return None

    def labelled_pixels(self, maps: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        """Return the predicted and the true class of each pixel that has a label."""

    def as_classes(self, targets: Tensor) -> Tensor | None:
        """Return a patch's targets as a picture of classes, with 0 where nothing is labelled."""
        return None
