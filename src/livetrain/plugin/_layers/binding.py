"""Keeping the workbench's layers and the viewer's the same."""

from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary, WeakSet

import numpy as np
from napari import layers as napari

from livetrain._io.regions import Box
from livetrain._project import ImageLayer, LabelsLayer, Layer
from livetrain.plugin._layers.overlays import add_above, is_overlay, is_user_dragging

_TRANSFORMS = ("scale", "translate", "rotate", "shear", "affine")
_PAINTING = ("paint", "set_data", "labels_update")
BRUSH_SIZE = 5
_CHANNEL_COLOURS = ("magenta", "green", "cyan", "yellow", "red", "blue")


class LayerBinding:
    """Gives each Image and Labels layer of a viewer a model, and keeps that up to date.

    napari paints in place, and no one event covers painting, undo, redo and new data.
    """

    def __init__(self, viewer: Any) -> None:
        self.viewer = viewer
        self._models: WeakKeyDictionary[napari.Layer, Layer] = WeakKeyDictionary()
        self._reused: WeakSet[napari.Layer] = WeakSet()

    def models(self, before: list[Layer]) -> list[Layer]:
        """Return the models of the viewer's layers, and those of ``before`` not yet drawn."""
        layers = (x for x in self.viewer.layers if isinstance(x, napari.Image | napari.Labels))
        drawn = [self.model_of(x) for x in layers if not (is_overlay(x) or x in self._reused)]
        drawn = [model for model in drawn if not model.is_replaced]
        return drawn + [model for model in before if not model.revision]

    def model_of(self, layer: Any) -> Any:
        if layer not in self._models:
            is_image = isinstance(layer, napari.Image)
            model = ImageLayer("", None, rgb=bool(layer.rgb)) if is_image else LabelsLayer("", None)
            if isinstance(model, ImageLayer) and layer.source.path:
                model.file = Path(layer.source.path)
            self._bind(layer, model)
        self._models[layer].name = layer.name  # the list tells of a new name before the layer does
        return self._models[layer]

    def layer_of(self, model: Layer | None) -> Any:
        """Return the layer of a model, or None if it is not in the viewer."""
        return next((x for x in self.viewer.layers if model and self._models.get(x) is model), None)

    def rebind(self, layer: Any, model: Layer | None) -> None:
        """Make a layer show one model after another, or none. It is not among `models`."""
        self._reused.add(layer)
        self._models.pop(layer, None)
        if model:
            self._bind(layer, model)

    def fill(self, layer: Any, model: Layer) -> None:
        """Put other pixels into a layer, and tell no model of that."""
        self.rebind(layer, None)
        layer.data = model.data
        if not np.array_equal(layer.scale, scale := model.geometry["scale"]):
            layer.scale = scale
        if layer.name != model.name:
            layer.name = model.name
        if isinstance(layer, napari.Labels):
            layer._reset_history()  # noqa: SLF001  Or else its undo would paint on the wrong image
        self.rebind(layer, model)

    def remove(self, layer: Any) -> None:
        if layer is not None:
            self.rebind(layer, None)
            if layer in self.viewer.layers:
                self.viewer.layers.remove(layer)

    def draw(self, models: list[Layer]) -> None:
        """Show the layers that the workbench has added or changed."""
        for model in list(models):
            if not model.revision and not is_user_dragging():
                self._add(model)
            elif isinstance(model, LabelsLayer):
                self.redraw(model)
        for layer, model in list(self._models.items()):
            if model.is_replaced and layer in self.viewer.layers:
                self.viewer.layers.remove(layer)

    def redraw(self, model: LabelsLayer) -> None:
        if model.needs_redraw and (layer := self.layer_of(model)) is not None:
            model.needs_redraw = False
            layer.refresh() if layer.data is model.data else setattr(layer, "data", model.data)

    def _add(self, model: Any) -> None:
        options = {"name": model.name, **model.geometry}
        if isinstance(model, LabelsLayer):
            layer = napari.Labels(model.data, **options)
        else:
            layer = napari.Image(model.data, rgb=model.rgb, **options, **channel_looks(model))
        self._bind(layer, model)
        if isinstance(model, LabelsLayer) and model.origin == "prediction":
            add_above(self.viewer, self.layer_of(model.image), layer)
            return
        layer.opacity = 1.0
        self.viewer.add_layer(layer)
        if isinstance(model, LabelsLayer) and model.origin == "new":
            layer.mode, layer.brush_size = "paint", BRUSH_SIZE

    def _bind(self, layer: Any, model: Layer) -> None:
        self._models[layer] = model
        self._read(layer)
        for name in ("name", "data", "visible", *_TRANSFORMS):
            getattr(layer.events, name).connect(self._layer_changed)
        for name in _PAINTING if isinstance(model, LabelsLayer) else ():
            getattr(layer.events, name).connect(self._painted)

    def _read(self, layer: Any) -> None:
        model, data = self._models[layer], layer.data[0] if layer.multiscale else layer.data
        if isinstance(model, ImageLayer) and data is not model.data:
            model.known_range, model.piece, model.digest = None, None, ""
        model.name, model.data, model.visible = layer.name, data, layer.visible
        geometry = {name: getattr(layer, name) for name in (*_TRANSFORMS, "units")}
        model.geometry = geometry | {"affine": layer.affine.affine_matrix}
        model.revision += 1

    def _layer_changed(self, event: Any) -> None:
        if event.source in self._models:
            self._read(event.source)
            self._painted(event)

    def _painted(self, event: Any) -> None:
        if not isinstance(model := self._models.get(event.source), LabelsLayer):
            return
        if event.type == "paint":  # it comes before a lone write, and after those of a drag
            model.note_edit(box := _box_of(event.value, model.data.shape))
            model.edit_ended.emit()
            model.note_edit(box)
        elif event.type == "data":
            model.note_edit()
        else:
            model.refreshed.emit(model)


def _box_of(atoms: Any, shape: tuple[int, ...]) -> Box | None:
    """Return where napari has painted. Each atom has a box, or the indices of its pixels."""
    try:
        keys = [getattr(atom, "slice_key", None) or atom[0] for atom in atoms]
        ends = np.array([[_ends(*both) for both in zip(key, shape, strict=True)] for key in keys])
        return tuple(
            map(slice, ends.min(axis=(0, 2)).tolist(), (ends.max(axis=(0, 2)) + 1).tolist())
        )
    except Exception:  # it is not public, and all of the layer can be read instead
        return None


def _ends(index: Any, length: int) -> tuple[int, int]:
    span = np.arange(length)[index]
    return span.min(), span.max()


def channel_looks(model: ImageLayer) -> dict[str, str]:
    if model.channel is None:
        return {}
    return {"colormap": _CHANNEL_COLOURS[model.channel % 6], "blending": "additive"}
