"""Denoising an image of any size, tile by tile."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from livetrain._io.regions import Box, around, cover, shape_of, whole, within
from livetrain._io.scratch import scratch
from livetrain._io.stack import Stack
from livetrain._networks import ScaledImage
from livetrain.denoising._denoiser import Denoiser
from livetrain.recipes import PredictSettings

TILE = {2: (1024, 1024), 3: (32, 192, 192)}


@contextmanager
def denoised(model: Denoiser, image: Stack, settings: PredictSettings) -> Iterator[Any]:
    """Give the region as float32 in the image's scale, with its channels first."""
    region, size = settings.region or whole(image.extent), TILE[model.config.ndim]
    cores = list(cover(region, size))
    with scratch((image.channels, *shape_of(region)), np.float32, size) as result:
        for number, core in enumerate(cores, 1):
            result[:, *within(core, region)] = denoised_box(model, image, core)
            settings.progress(number / len(cores))
        yield result


@torch.no_grad()
def denoised_box(model: Denoiser, image: Stack, box: Box) -> NDArray[np.float32]:
    """Pixels that have no data become NaN."""
    grid, reach = model.geometry
    source, inner, _ = around(box, image.extent, reach, grid)
    scaled = ScaledImage(image, model.config.intensity, by_channel=True)
    (pixels, missing), space = scaled.read(source, np.inf), shape_of(source)[-model.config.ndim :]
    for channel in pixels:  # one at a time, so that memory does not grow with their number
        x = torch.from_numpy(channel).reshape(1, 1, *space).to(model.device)
        channel[...] = model(x).reshape(channel.shape).cpu().numpy()
    pixels = scaled.range.restored(pixels)
    if missing is not None:
        pixels[missing] = np.nan
    return pixels[:, *inner]
