"""From an image to labels."""

from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch.nn import functional

from livetrain._imaging import Normaliser, as_image, tiles, with_channels
from livetrain.segmentation._network import REACH, STRIDE, Segmenter

TILE = 512


def predict(model: Segmenter, image: ArrayLike) -> NDArray[np.integer[Any]]:
    """Return the label value of each pixel of a (Y, X) or (channels, Y, X) image.

    The model must be in eval mode. This is the ``predict`` of the recipe's tasks, so
    ``worker.preview(image)`` calls it on a snapshot.
    """
    image = with_channels(as_image(image), model.channels)
    values = model.values.cpu().numpy()
    dtype = np.result_type(np.min_scalar_type(values.min()), np.min_scalar_type(values.max()))
    labels = np.empty(image.shape[1:], dtype)
    normalise = Normaliser.fit(image)
    for tile in tiles(labels.shape, TILE, REACH):
        classes = _classify(model, normalise(image[:, *tile.source]))
        labels[tile.target] = values[classes[tile.inner]]
    return labels


@torch.no_grad()
def _classify(model: Segmenter, crop: NDArray[np.float32]) -> NDArray[np.int64]:
    height, width = crop.shape[1:]
    x = torch.from_numpy(crop)[None].to(model.values.device)
    x = functional.pad(x, (0, -width % STRIDE, 0, -height % STRIDE), mode="replicate")
    scores = model(x.contiguous(memory_format=torch.channels_last))
    return scores[0, :, :height, :width].permute(1, 2, 0).argmax(dim=-1).cpu().numpy()
