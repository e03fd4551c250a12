"""A combo box of a viewer's layers of one kind."""

from typing import Any

from napari.layers import Layer
from qtpy.QtCore import Signal
from qtpy.QtWidgets import QComboBox, QWidget

from livetrain.plugin._controls import narrow
from livetrain.plugin._overlays import is_overlay


class LayerPicker(QComboBox):
    """Offers the layers of one kind, previews aside, and picks the first until the user picks."""

    changed = Signal()

    def __init__(self, viewer: Any, kind: type[Layer], parent: QWidget | None = None) -> None:
        super().__init__(parent)
        self._viewer = viewer
        self._kind = kind
        self._layers: list[Layer] = []
        narrow(self)
        self.currentIndexChanged.connect(self.changed)
        events = viewer.layers.events
        for event in (events.inserted, events.removed, events.moved, events.renamed):
            event.connect(self._update)
        self._update()

    @property
    def layer(self) -> Layer | None:
        index = self.currentIndex()
        return self._layers[index] if 0 <= index < len(self._layers) else None

    def pick(self, layer: Layer) -> None:
        self.setCurrentIndex(self._layers.index(layer))

    def _update(self, event: object = None) -> None:
        picked = self.layer
        self._layers = [
            layer
            for layer in self._viewer.layers
            if isinstance(layer, self._kind) and not is_overlay(layer)
        ]
        self.blockSignals(True)
        self.clear()
        self.addItems([layer.name for layer in self._layers])
        if picked in self._layers:
            self.pick(picked)
        self.blockSignals(False)
        if self.layer is not picked:
            self.changed.emit()
