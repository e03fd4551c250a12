"""Predicting at the model's pixel size, and giving the result on the image's own grid."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import replace
from typing import Any

import numpy as np

from livetrain._io.regions import cover, shape_of, whole, within
from livetrain._io.scratch import scratch
from livetrain.recipes import PredictSettings
from livetrain.segmentation._networks.inputs import ModelInput

_TILE = 512, 512


@contextmanager
def on_own_grid(
    label: Callable[[PredictSettings], AbstractContextManager[Any]],
    seen: ModelInput,
    settings: PredictSettings,
) -> Iterator[Any]:
    """Give the labels of a region of the image. ``label`` gives those of the rescaled image."""
    back, region = seen.rescaling.reverse, settings.region or whole(seen.image.extent)
    rescaled, wanted = back.needed_for(region), settings.uncertainty
    with ExitStack() as arrays:
        unsure = None
        if wanted is not None:
            unsure = arrays.enter_context(scratch(shape_of(rescaled), np.uint8, _TILE))
        found = arrays.enter_context(label(replace(settings, region=rescaled, uncertainty=unsure)))
        labels = arrays.enter_context(scratch(shape_of(region), found.dtype, _TILE))
        for box in cover(region, _TILE):
            settings.progress(1)  # so that it can be cancelled
            source, target = within(back.needed_for(box), rescaled), within(box, region)
            missing = seen.scaled.read(box)[1]
            labels[target] = back.labels(found[source], box) * (missing is None or ~missing[0])
            if unsure is not None:
                values = back.intensities(unsure[source], box).clip(0, 255).astype(np.uint8)
                wanted[target[-wanted.ndim :]] = values.reshape(values.shape[-wanted.ndim :])
        yield labels
