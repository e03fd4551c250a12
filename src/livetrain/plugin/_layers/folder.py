"""Showing a folder's current image in the viewer."""

from typing import Any

from napari.layers import Image, Labels

from livetrain._project import Editor, FolderImages, ImageLayer, LabelsLayer, Shown, Workbench
from livetrain.plugin._layers.binding import BRUSH_SIZE, LayerBinding, channel_looks
from livetrain.plugin._layers.overlays import overlays_of
from livetrain.plugin._layers.view import look_at


class FolderLayers:
    """One image after another goes into the same layers, as making and removing them is slow.

    The user's own layers are hidden for as long as the folder is open.
    """

    def __init__(self, binding: LayerBinding, bench: Workbench) -> None:
        self._binding, self._viewer, self._bench = binding, binding.viewer, bench
        self._folder: FolderImages | None = None
        self._shown: Shown | None = None
        self._images: list[Image] = []
        self._strokes: Any = None
        self._hidden: list[Any] = []
        self._form: object = None  # what a layer cannot change
        self._extent: object = None

    def draw(self, folder: FolderImages | None, *, has_zoomed: bool) -> None:
        if folder is not self._folder:
            self._clear()
            self._hide_others(folder is not None)
            self._folder = folder
        if not (folder and (shown := folder.shown) and (editor := folder.editor)):
            self._clear()
            return
        if not all(x in self._viewer.layers for x in (*self._images, self._strokes)):
            self._clear()  # the user has removed one
        if shown is not self._shown:
            self._show(shown, editor, has_zoomed)
        self._binding.redraw(editor.strokes)
        if self._strokes.editable == editor.is_locked and self._viewer.dims.ndisplay == 2:
            self._strokes.editable = not editor.is_locked

    def _hide_others(self, hide: bool) -> None:
        others = [layer for layer in self._viewer.layers if layer.visible] if hide else []
        for layer in others if hide else self._hidden:
            layer.visible = not hide
        self._hidden = [*self._hidden, *others] if hide else []

    def _show(self, shown: Shown, editor: Editor, has_zoomed: bool) -> None:
        models, strokes = shown.source.layers, editor.strokes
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
                self._binding.fill(layer, model)
        self._form, self._shown = form, shown
        self._set_contrast(shown)
        self._viewer.dims.axis_labels = shown.opened.stack.order
        # Images of one size keep the user's view, so that one place can be compared.
        if (extent := self._images[0].extent.world.tolist()) != self._extent or has_zoomed:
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

    def _set_contrast(self, shown: Shown) -> None:
        known = shown.opened.stack.normaliser
        for layer, model in zip(self._images, shown.source.layers, strict=True):
            own = slice(None) if model.channel is None else slice(model.channel, model.channel + 1)
            low, high = min(known.low[own]), max(known.high[own])
            span = high - low or 1
            limits = (0, 255) if model.rgb else (low, low + span)
            layer.contrast_limits_range = limits if model.rgb else (low - span / 2, low + 3 * span)
            layer.contrast_limits = limits

    def _clear(self) -> None:
        overlays = [x for image in self._images for x in overlays_of(self._viewer, image)]
        for layer in (*overlays, self._strokes, *self._images):
            self._binding.remove(layer)
        self._images, self._strokes = [], None
        self._shown = self._form = self._extent = None
