"""The layers in which livetrain shows results. GUI thread only."""

import math
import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np
from napari.layers import Labels, Layer
from numpy.typing import NDArray
from qtpy.QtCore import Qt
from qtpy.QtWidgets import QApplication

from livetrain._imaging.regions import Box, start_of
from livetrain.plugin._layers import Source

_TAG = "livetrain_overlay"
_LARGEST_PLANE, _LARGEST = 2048**2, 2**28


def is_overlay(layer: Layer) -> bool:
    """Whether livetrain made this layer."""
    return _TAG in layer.metadata


def is_small(shape: Sequence[int]) -> bool:
    """Whether a layer of this shape is cheap to keep and to redraw."""
    return math.prod(shape[-2:]) <= _LARGEST_PLANE and math.prod(shape) <= _LARGEST


def add_overlay(viewer: Any, source: Source, layer: Layer, role: str) -> None:
    """Add a layer just above an image and its other overlays, and so under the strokes."""
    layer.metadata[_TAG] = weakref.ref(source.layer), role
    layers = list(viewer.layers)
    selected = list(viewer.layers.selection)
    index = 1 + max((layers.index(each) for each in source.layers if each in layers), default=-1)
    while index < len(layers) and is_overlay(layers[index]):
        index += 1
    viewer.layers.insert(index, layer)
    viewer.layers.selection = selected


def is_user_dragging() -> bool:
    """Whether a new layer has to wait: it takes the selection for a moment, which ends a stroke."""
    return QApplication.mouseButtons() != Qt.MouseButton.NoButton


class Overlay:
    """One layer over an image. A later run finds the layer of an earlier one, and takes it over.

    The layer has the image's shape if it is to ``keep`` what was shown before. Otherwise it is
    only as large as the latest box, and moves.
    """

    def __init__(
        self, viewer: Any, source: Source, role: str, kind: type[Layer] = Labels, **looks: Any
    ) -> None:
        self.name = role
        self._viewer = viewer
        self._source = source
        self._role = role
        self._kind = kind
        self._looks = looks
        self._is_stale = True

    @property
    def layer(self) -> Layer | None:
        image = self._source.layer
        for layer in self._viewer.layers:
            owner, role = layer.metadata.get(_TAG, (None, None))
            if role == self._role and owner() is image and isinstance(layer, self._kind):
                return layer
        return None

    def show(self, box: Box, pixels: NDArray[Any], *, keep: bool) -> Layer:
        source, layer = self._source, self.layer
        geometry, data = source.geometry, pixels
        if layer is not None and layer.ndim != len(box):
            self.remove()
            layer = None
        if keep:
            old = None if layer is None or self._is_stale else layer.data
            fits = old is not None and (old.shape, old.dtype) == (source.shape, pixels.dtype)
            data = old if old is not None and fits else np.zeros(source.shape, pixels.dtype)
            data[box] = pixels
        else:
            shift = geometry["rotate"] @ (geometry["scale"] * start_of(box))
            geometry["translate"] = geometry["translate"] + shift
        self._is_stale = False
        name = f"{source.layer.name} {self.name}"
        if layer is None:
            layer = self._kind(data, name=name, **geometry, **self._looks)
            add_overlay(self._viewer, source, layer, self._role)
            return layer
        if layer.data is data:
            layer.refresh(
                extent=False, highlight=False, thumbnail=False
            )  # a new thumbnail repaints the layer list
        else:
            layer.data = data
        for key in ("scale", "translate"):
            if not np.array_equal(getattr(layer, key), geometry[key]):
                setattr(layer, key, geometry[key])
        if not layer.name.startswith(name):
            layer.name = name
        return layer

    def remove(self) -> None:
        if (layer := self.layer) is not None:
            self._viewer.layers.remove(layer)
