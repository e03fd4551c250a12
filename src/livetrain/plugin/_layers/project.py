"""Showing a project's current image in the viewer."""

from typing import Any

import numpy as np
from napari.layers import Image, Labels

from livetrain._workbench import ImageLayer, LabelsLayer, Project, ShownImage, Workbench
from livetrain.plugin._layers.binding import BRUSH_SIZE, LayerBinding, channel_looks
from livetrain.plugin._layers.brush import ClassColours
from livetrain.plugin._layers.overlays import overlays_of
from livetrain.plugin._layers.pointer import Pointer
from livetrain.plugin._layers.view import look_at

_OPACITY = 0.45


class ProjectLayers:
    """One image after another goes into the same layers, as making and removing them is slow.

    The user's own layers are hidden for as long as the project is open.
    """

    def __init__(self, binding: LayerBinding, bench: Workbench, colours: ClassColours) -> None:
        self._binding, self._viewer, self._bench = binding, binding.viewer, bench
        self._colours, self._pointer = colours, Pointer(binding, bench)
        self._project: Project | None = None
        self._shown: ShownImage | None = None
        self._images: list[Image] = []
        self._strokes: Any = None
        self._result: Any = None
        self._result_model: LabelsLayer | None = None
        self._hidden: list[Any] = []
        self._form: object = None  # what a layer cannot change
        self._extent: object = None

    def draw(self) -> None:
        project = self._bench.project
        if project is not self._project:
            self._clear()
            self._hide_others(project is not None)
            self._project = project
        if not project:
            return
        if not (shown := project.shown):
            self._clear()
            return
        layers = [x for x in (*self._images, self._strokes, self._result) if x is not None]
        if not all(layer in self._viewer.layers for layer in layers):  # the user has removed one
            self._clear()
        if shown is not self._shown:
            self._show(shown)
        if (strokes := shown.layers["strokes"]).needs_redraw:
            strokes.needs_redraw = False
            self._strokes.refresh()
        self._draw_result(shown)
        self._pointer.draw(project, self._images[0])

    def _hide_others(self, hide: bool) -> None:
        others = [layer for layer in self._viewer.layers if layer.visible] if hide else []
        for layer in others if hide else self._hidden:
            layer.visible = not hide
        self._hidden = [*self._hidden, *others] if hide else []

    def _show(self, shown: ShownImage) -> None:
        models, strokes = shown.pair.source.layers, shown.layers["strokes"]
        settings = self._bench.settings
        form = (
            [(len(x.shape), x.rgb) for x in models],
            settings.finds_objects,
            settings.makes_images,
        )
        if form != self._form:
            self._clear()
            self._add_layers(models, strokes)
        else:
            for layer, model in zip(
                [*self._images, self._strokes], [*models, strokes], strict=True
            ):
                self._fill(layer, model)
        self._form, self._shown = form, shown
        self._set_contrast(shown)
        self._viewer.dims.axis_labels = shown.opened.stack.order
        # Images of one size keep the user's view, so that one place can be compared.
        if (
            extent := self._images[0].extent.world.tolist()
        ) != self._extent or self._pointer.has_zoomed:
            look_at(self._viewer, self._images[0])
        self._extent = extent

    def _add_layers(self, models: list[ImageLayer], strokes: LabelsLayer) -> None:
        scale = models[0].geometry["scale"]
        for model in models:
            looks = {"rgb": model.rgb, "contrast_limits": (0, 1), **channel_looks(model)}
            self._images.append(Image(model.data, name=model.name, scale=scale, **looks))
        self._strokes = Labels(strokes.data, name=strokes.name, scale=scale, opacity=1.0)
        for layer, each in zip([*self._images, self._strokes], [*models, strokes], strict=True):
            self._binding.rebind(layer, each)
            self._viewer.add_layer(layer)
        self._strokes.brush_size = BRUSH_SIZE
        if self._bench.settings.makes_images:
            self._strokes.visible, self._viewer.layers.selection.active = False, self._images[0]
        elif self._bench.brush.value is not None:
            self._bench.brush.pick(self._bench.brush.value)

    def _fill(self, layer: Any, model: Any) -> None:
        """Put other pixels into a layer, and tell no model of that."""
        self._binding.rebind(layer, None)
        layer.data = model.data
        if not np.array_equal(layer.scale, scale := model.geometry["scale"]):
            layer.scale = scale
        if layer.name != model.name:
            layer.name = model.name
        if isinstance(layer, Labels):
            layer._reset_history()  # noqa: SLF001  Or else Undo would paint on the wrong image
        self._binding.rebind(layer, model)

    def _set_contrast(self, shown: ShownImage) -> None:
        known = shown.opened.stack.normaliser
        for layer, model in zip(self._images, shown.pair.source.layers, strict=True):
            own = slice(None) if model.channel is None else slice(model.channel, model.channel + 1)
            low, high = min(known.low[own]), max(known.high[own])
            span = high - low or 1
            limits = (0, 255) if model.rgb else (low, low + span)
            layer.contrast_limits_range = limits if model.rgb else (low - span / 2, low + 3 * span)
            layer.contrast_limits = limits

    def _draw_result(self, shown: ShownImage) -> None:
        model, layer = shown.result, self._result
        if model and layer is None:
            scale, selected = model.geometry["scale"], list(self._viewer.layers.selection)
            self._result = layer = Labels(model.data, name=model.name, scale=scale)
            self._binding.rebind(layer, None)
            self._viewer.layers.insert(self._viewer.layers.index(self._strokes), layer)
            self._viewer.layers.selection = selected
        if model and (model is not self._result_model or model.data is not layer.data):
            is_checked = model is shown.checked
            self._fill(layer, model)
            layer.contour, layer.opacity = (0, _OPACITY) if is_checked else (2, 1.0)
            layer.editable = model is shown.layers.get("checked")
        elif not model and self._result_model:
            self._binding.rebind(layer, None)
            layer.data, layer.features = np.zeros((1,) * layer.ndim, np.uint8), {}
            layer.name, layer.editable = "nothing checked", False
        if model and not self._bench.settings.finds_objects:
            self._colours.give(layer)
        self._result_model = model

    def _clear(self) -> None:
        overlays = [x for image in self._images for x in overlays_of(self._viewer, image)]
        self._pointer.remove()
        for layer in (*overlays, self._result, self._strokes, *self._images):
            if layer is not None:
                self._binding.rebind(layer, None)
            if layer is not None and layer in self._viewer.layers:
                self._viewer.layers.remove(layer)
        self._images, self._strokes, self._result, self._result_model = [], None, None, None
        self._shown = self._form = self._extent = None
