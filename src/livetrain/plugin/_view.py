"""Which part of an image the user is looking at. GUI thread only."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from napari.layers import Shapes

from livetrain._control import BadInput
from livetrain._imaging.regions import Box, shape_of, whole
from livetrain.plugin._layers import Source, shape_of_layer


def slice_box(viewer: Any, source: Source) -> Box:
    """Return all of the slice on show; in the 3D view, of the volume."""
    layer = source.layer
    if layer.ndim == 2:
        return whole(source.shape)
    shape, shown = shape_of_layer(layer), _displayed(viewer, source)
    point = np.clip(np.round(layer.world_to_data(viewer.dims.point)), 0, np.subtract(shape, 1))
    spans = zip(whole(shape), point.astype(int).tolist(), strict=True)
    box = tuple(span if n in shown else slice(at, at + 1) for n, (span, at) in enumerate(spans))
    return box[source.channels_first :]


def visible_part(box: Box, source: Source) -> Box:
    """Return the part of a `slice_box` that is on the canvas."""
    layer, first = source.layer, int(source.channels_first)
    factors = layer.downsample_factors[layer.data_level] if layer.multiscale else 1
    low, high = (
        ((layer.corner_pixels + np.array([[0], [1]])) * factors).astype(int)[:, first:].tolist()
    )
    is_shown = [span.stop - span.start > 1 for span in box]
    seen = [slice(a, min(b, span.stop)) for a, b, span in zip(low, high, box, strict=True)]
    if any(
        shown and span.stop - span.start <= 1 for shown, span in zip(is_shown, seen, strict=True)
    ):
        return box  # it has not been drawn yet, or is out of sight
    return tuple(a if shown else b for a, b, shown in zip(seen, box, is_shown, strict=True))


def rectangle_box(viewer: Any, source: Source, shapes: Shapes | None) -> Box:
    """Return the part of the slice in the bounding box of a layer's last shape, if it has one."""
    box = slice_box(viewer, source)
    if shapes is None or not len(shapes.data):
        return box
    lead = tuple(viewer.dims.point[:-2])
    world = (shapes.data_to_world(corner) for corner in shapes.data[-1])
    corners = np.array([source.layer.world_to_data((*lead, *w[-2:]))[-2:] for w in world])
    size = source.shape[-2:]
    low, high = (np.clip(c.round(), 0, size).astype(int) for c in (corners.min(0), corners.max(0)))
    if (high <= low).any():
        raise BadInput("The region lies outside the image. Drag it back.")
    return *box[:-2], *map(slice, low.tolist(), high.tolist())


def middle_of(box: Box, most: Sequence[int]) -> Box:
    """Return the middle of a box, at most this long along its last axes."""
    limits = shape_of(box)[: max(0, len(box) - len(most))] + tuple(most[-len(box) :])
    cuts = (max(0, length - limit) for length, limit in zip(shape_of(box), limits, strict=True))
    pairs = zip(box, cuts, strict=True)
    return tuple(slice(span.start + cut // 2, span.stop - (cut + 1) // 2) for span, cut in pairs)


def _displayed(viewer: Any, source: Source) -> list[int]:
    dims = viewer.dims
    lacking = dims.ndim - source.layer.ndim
    return [axis - lacking for axis in dims.order if axis >= lacking][-dims.ndisplay :]
