"""Training a model that has no intensity scale, and takes each image between its percentiles."""

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from livetrain.segmentation import Classes
from livetrain.segmentation._networks.config import ModelConfig
from livetrain.segmentation._networks.segmenter import Segmenter
from livetrain.segmentation._recipes.base import SegmentationRecipe

_BRIGHTNESS = {2: (0.15, 0.4, 0.15), 3: (0.0, 0.6, 0.3)}  # the most log gamma, log gain and offset


class EarlierRecipe(SegmentationRecipe):
    """What the earlier designs share. Each predicts and resumes as it did."""

    def for_model(self, config: ModelConfig) -> SegmentationRecipe:
        return self

    def vary_unscaled(
        self, images: NDArray[np.float32], rng: np.random.Generator
    ) -> NDArray[np.float32]:
        spreads = np.reshape(_BRIGHTNESS[images.ndim - 2], (3, *[1] * images.ndim))
        draws = rng.uniform(-1, 1, (3, len(images), *[1] * (images.ndim - 1)))
        gamma, gain, offset = (spreads * draws).astype(np.float32)
        light = (images + 1) / 2
        return 2 * np.exp(gain) * np.sign(light) * np.abs(light) ** np.exp(gamma) - 1 + offset


class EarlierClasses(EarlierRecipe, Classes):
    def adjusted_loss(
        self, model: Segmenter, maps: Tensor, offsets: Tensor, targets: Tensor
    ) -> Tensor:
        """Revision 1 does not allow for rare classes."""
        return self.loss(maps if model.config.revision == 1 else maps + offsets, targets)
