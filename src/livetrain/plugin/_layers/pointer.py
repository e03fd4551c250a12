"""The layer that marks a place to check, and takes the lines of the tools for corrections."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from napari.layers import Points

from livetrain._control import BadInput
from livetrain._drawing.uncertainty import VIEW, Place
from livetrain._io.regions import padded
from livetrain._project import MARK, REGION, Workbench
from livetrain.plugin._layers.binding import LayerBinding
from livetrain.plugin._layers.overlays import add_unselected
from livetrain.plugin._layers.view import look_at

_RING, _DOT = VIEW / 3, 4  # in the image's pixels; in the screen's


class Pointer:
    """``has_zoomed`` says that the view is one that it has set."""

    def __init__(self, binding: LayerBinding, bench: Workbench) -> None:
        self.has_zoomed = False
        self._binding, self._viewer, self._bench = binding, binding.viewer, bench
        self._layer: Any = None
        self._image: Any = None
        self._focus: Place | None = None
        self._choices = 0

    def draw(self) -> None:
        images, brush = self._bench.project.images, self._bench.brush
        image = self._binding.layer_of(images.source.layer if images.source else None)
        if image is not self._image:
            self._remove()
        if image is None:
            return
        self._image, focus = image, images.focus if images.is_ready else self._focus
        if focus is not self._focus:
            self._focus, self.has_zoomed = focus, focus is not None
            self._mark(focus)
        selection = self._viewer.layers.selection
        if brush.tool and (brush.choices != self._choices or self._layer is None):
            selection.active = layer = self._ready_layer()
            layer.mode, layer.mouse_pan = "pan_zoom", False
        elif brush.tool and selection.active is not self._layer:
            brush.tool = None  # the user has gone to another layer
        if not brush.tool and self._layer is not None and not self._layer.mouse_pan:
            self._layer.mouse_pan = True
        self._choices = brush.choices

    def _remove(self) -> None:
        self._binding.remove(self._layer)
        self._layer = self._image = self._focus = None

    def _mark(self, place: Place | None) -> None:
        if place and len(place.point) <= self._image.ndim:
            point, self._image.visible = padded(place.point, self._image.ndim, 0), True
            look_at(self._viewer, self._image, point, VIEW * 1.25)
            self._set([self._image.data_to_world(point)], _RING * self._image.scale[-1])
        elif self._layer is not None:
            self._set([], 1)

    def _set(self, points: list[Any], size: float) -> None:
        layer = self._ready_layer()
        layer.data = np.reshape([point[-2:] for point in points], (-1, 2))
        layer.size, layer.selected_data = size, set()

    def _ready_layer(self) -> Points:
        if self._layer is None or self._layer not in self._viewer.layers:
            looks = {"face_color": "transparent", "border_color": "yellow", "border_width": 0.04}
            self._layer = Points(ndim=2, name="pointer", **looks)
            # napari asks on another thread, which fails if the points change meanwhile.
            self._layer.get_value = lambda *_, **__: None
            self._layer.mouse_drag_callbacks.append(self._drag)
            add_unselected(self._viewer, self._layer)
        return self._layer

    def _drag(self, layer: Points, event: Any) -> Iterator[None]:
        if not (tool := self._bench.brush.tool) or event.button != 1:
            return
        points = [event.position]
        yield
        while event.type == "mouse_move":
            points.append(event.position)
            self._set(points, _DOT / self._viewer.scene.camera.zoom)
            yield
        self._set([], 1)
        self._bench.do(self._use, tool, points)

    def _use(self, tool: str, points: list[Any]) -> None:
        dims, project = self._viewer.dims, self._bench.project
        if sorted(dims.displayed) != [dims.ndim - 2, dims.ndim - 1]:
            raise BadInput(f"{tool} works on a slice along Y and X. Go back to that view.")
        if not (source := project.images.source) or self._image is None:
            return
        line = [self._image.world_to_data(x)[-len(source.shape) :] for x in points]
        if tool in (MARK, REGION):
            project.explorer.use(tool, line)
        elif editor := project.images.editor_in_use:
            project.corrections.use(editor, tool, line, self._bench.brush.last_class)
