"""Which part of an image the user is looking at."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from napari.layers import Image, Shapes

from livetrain._control import BadInput
from livetrain._io.regions import Box, shape_of, whole
from livetrain._project import Source


def slice_box(viewer: Any, layer: Image, source: Source) -> Box:
    """Return all of the visible slice; in the 3D view, of the volume."""
    if layer.ndim == 2:
        return whole(source.shape)
    shape, shown = source.layer.shape, _displayed(viewer, layer)
    point = np.clip(np.round(layer.world_to_data(viewer.dims.point)), 0, np.subtract(shape, 1))
    spans = zip(whole(shape), point.astype(int).tolist(), strict=True)
    box = tuple(span if n in shown else slice(at, at + 1) for n, (span, at) in enumerate(spans))
    return box[source.channels_first :]


def visible_part(viewer: Any, layer: Image, box: Box) -> Box:
    """Return the part of a `slice_box` that is on the canvas, or all of it if none is.

    A layer's ``corner_pixels`` would not do: a multiscale one keeps them as the user zooms in.
    """
    dims, camera = viewer.dims, viewer.scene.camera
    if dims.ndisplay == 3 or dims.ndim < 2:
        return box
    half = np.array(viewer.canvas.size) / camera.zoom / 2
    world = np.tile(np.array(dims.point, float), (4, 1))
    world[:, dims.displayed] = camera.center[-2:] + half * [(-1, -1), (-1, 1), (1, -1), (1, 1)]
    corners = np.array([layer.world_to_data(corner)[-len(box) :] for corner in world])
    spans = zip(box, np.round(corners.min(0)), np.round(corners.max(0)) + 1, strict=True)
    seen = [
        slice(max(span.start, int(low)), min(span.stop, int(high))) for span, low, high in spans
    ]
    seen = [
        part if span.stop - span.start > 1 else span for part, span in zip(seen, box, strict=True)
    ]
    return tuple(seen) if min(shape_of(tuple(seen))) > 0 else box


def rectangle_box(viewer: Any, layer: Image, box: Box, shapes: Shapes | None) -> Box:
    """Return the part of a `slice_box` that is around the last of the shapes, if there is one."""
    if shapes is None or not len(shapes.data):
        return box
    lead = tuple(viewer.dims.point[:-2])
    world = (shapes.data_to_world(corner) for corner in shapes.data[-1])
    corners = np.array([layer.world_to_data((*lead, *w[-2:]))[-2:] for w in world])
    size = layer.data.shape[: layer.ndim][-2:]
    low, high = (np.clip(c.round(), 0, size).astype(int) for c in (corners.min(0), corners.max(0)))
    if (high <= low).any():
        raise BadInput("The region lies outside the image. Drag it back.")
    return *box[:-2], *map(slice, low.tolist(), high.tolist())


def look_at(
    viewer: Any, layer: Image, point: Sequence[int] | None = None, side: float | None = None
) -> None:
    """Show all of an image, or so many pixels around a point. Other layers do not count."""
    if viewer.dims.ndisplay == 3:
        viewer.reset_view()
        return
    shape = np.array(layer.data.shape[: layer.ndim])
    middle = layer.data_to_world((shape - 1) / 2 if point is None else point)
    # Other layers may have kept the sliders beyond this one's slices.
    nearest = np.clip(viewer.dims.point[-layer.ndim :], *layer.extent.world)
    lead = range(viewer.dims.ndim - layer.ndim, viewer.dims.ndim - 2)
    viewer.dims.set_point(list(lead), list((nearest if point is None else middle)[:-2]))
    shown, camera = _displayed(viewer, layer), viewer.scene.camera
    sides = (np.minimum(shape, side) if side else shape) * np.abs(layer.scale)
    camera.center = tuple(np.take(middle, shown))
    camera.zoom = 0.95 * float(np.min(np.divide(viewer.canvas.size, sides[shown])))


def _displayed(viewer: Any, layer: Image) -> list[int]:
    dims = viewer.dims
    lacking = dims.ndim - layer.ndim
    return [axis - lacking for axis in dims.order if axis >= lacking][-dims.ndisplay :]
