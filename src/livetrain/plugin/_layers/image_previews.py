"""Drawing a preview that is an image: a twin for each layer of its source."""

from typing import Any

import numpy as np
from napari.layers import Image

from livetrain._io.regions import whole
from livetrain._project import PreviewResult, Source
from livetrain.plugin._layers.overlays import Overlay


def show_image(twins: list[Overlay], source: Source, result: PreviewResult, name: str) -> None:
    """Where nothing has been predicted yet, the source shows through."""
    box, pixels, _, keep = result
    if source.layer.rgb:
        parts = [_as_rgba(pixels, source.layer.data.dtype)]
    elif source.channels_first:
        source, box, parts = Source(source.layers), whole([len(pixels)]) + box, [pixels]
    else:
        parts = list(pixels)
    for number, (twin, part) in enumerate(zip(twins, parts, strict=True)):
        # The first hides the noisy channels, and the others are added to it.
        looks = {"rgb": source.layer.rgb, "blending": "additive" if number else "translucent"}
        is_new = twin.layer is None
        layer = twin.show(source, box, part, name, keep, **looks)
        if is_new or twin.image.contrast_limits != layer.metadata.get("limits"):
            _take_looks(layer, twin.image)


def _take_looks(layer: Image, image: Image) -> None:
    """Look like the source, until the user changes the preview's own contrast."""
    layer.metadata["limits"] = list(image.contrast_limits)
    if layer.rgb:
        layer.contrast_limits = 0, 255
    else:
        layer.colormap, layer.gamma = image.colormap, image.gamma
        layer.contrast_limits_range = image.contrast_limits_range
        layer.contrast_limits = image.contrast_limits


def _as_rgba(pixels: Any, dtype: np.dtype[Any]) -> Any:
    white = np.iinfo(dtype).max if dtype.kind in "ui" else 1
    colours = np.nan_to_num(255 / white * np.broadcast_to(pixels[:3], (3, *pixels.shape[1:])))
    rgba = np.stack([*colours.round().clip(0, 255), np.full(pixels.shape[1:], 255)], axis=-1)
    return rgba.astype(np.uint8)
