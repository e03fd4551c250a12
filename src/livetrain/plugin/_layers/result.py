"""The layer that shows what the user has kept of a result, or all of a checked one."""

from typing import Any

import numpy as np
from napari.layers import Labels

from livetrain._project import Editor, LabelsLayer
from livetrain.plugin._layers.binding import LayerBinding
from livetrain.plugin._layers.brush import ClassColours
from livetrain.plugin._layers.overlays import add_unselected

_OPACITY = 0.45


class ResultLayer:
    """It stays from one image to the next, as making and removing a layer is slow."""

    def __init__(self, binding: LayerBinding, colours: ClassColours) -> None:
        self.layer: Any = None
        self._binding, self._viewer, self._colours = binding, binding.viewer, colours
        self._model: LabelsLayer | None = None
        self._above: Any = None

    def draw(self, editor: Editor | None) -> None:
        layers, model = self._viewer.layers, editor.result if editor else None
        strokes = self._binding.layer_of(editor.strokes if editor else None)
        if self.layer is not None and (strokes is not self._above or self.layer not in layers):
            self._binding.remove(self.layer)
            self.layer = self._model = None
        if not editor or strokes is None:
            return
        if model and self.layer is None:
            self._above = strokes
            self.layer = Labels(model.data, name=model.name, **model.geometry)
            self._binding.rebind(self.layer, None)
            add_unselected(self._viewer, self.layer, layers.index(strokes))
        if model and model is not self._model:
            self._binding.fill(self.layer, model)
            is_checked = editor.drawn.is_checked
            self.layer.editable = is_checked and not editor.is_locked
            self.layer.contour, self.layer.opacity = (0, _OPACITY) if is_checked else (2, 1.0)
        elif not model and self._model:
            self._binding.rebind(self.layer, None)
            self.layer.data, self.layer.features = np.zeros((1,) * self.layer.ndim, np.uint8), {}
            self.layer.name, self.layer.editable = "nothing checked", False
        if model:
            self._binding.redraw(model)
            if not editor.drawn.as_objects:
                self._colours.give(self.layer)
        self._model = model
