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


def visible_part(viewer: Any, source: Source, box: Box) -> Box:
    """Return the part of a `slice_box` that is on the canvas, or all of it if none is.

    A layer's ``corner_pixels`` would not do: a multiscale one keeps them as the user zooms in.
    """
    dims, camera = viewer.dims, viewer.scene.camera
    if dims.ndisplay == 3 or dims.ndim < 2:
        return box
    half = np.array(viewer.canvas.size) / camera.zoom / 2
    world = np.tile(np.array(dims.point, float), (4, 1))
    world[:, dims.displayed] = camera.center[-2:] + half * [(-1, -1), (-1, 1), (1, -1), (1, 1)]
    corners = np.array([source.layer.world_to_data(corner)[-len(box) :] for corner in world])
    spans = zip(box, np.round(corners.min(0)), np.round(corners.max(0)) + 1, strict=True)
    seen = [
        slice(max(span.start, int(low)), min(span.stop, int(high))) for span, low, high in spans
    ]
    seen = [
        part if span.stop - span.start > 1 else span for part, span in zip(seen, box, strict=True)
    ]
    return tuple(seen) if min(shape_of(tuple(seen))) > 0 else box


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
