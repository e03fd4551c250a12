"""The layers in which livetrain shows results. GUI thread only."""

import math
import re
import weakref
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from napari.layers import Labels, Layer
from numpy.typing import NDArray
from qtpy.QtCore import Qt
from qtpy.QtWidgets import QApplication

from livetrain._imaging.regions import Box, start_of
from livetrain.plugin._layers import Source

_LARGEST_PLANE, _LARGEST = 2048**2, 2**28


class _Tag(NamedTuple):
    image: "weakref.ref[Layer]"
    role: str
    name: str


# Not in a layer's metadata, which napari hands on to a duplicate.
_tags: "weakref.WeakKeyDictionary[Layer, _Tag]" = weakref.WeakKeyDictionary()


def is_overlay(layer: Layer) -> bool:
    """Whether livetrain keeps this layer up to date. One that the user renames is theirs."""
    return layer in _tags and bool(
        re.fullmatch(rf"{re.escape(_tags[layer].name)}( \[\d+\])?", layer.name)
    )


def is_small(shape: Sequence[int]) -> bool:
    """Whether a layer of this shape is cheap to keep and to redraw."""
    return math.prod(shape[-2:]) <= _LARGEST_PLANE and math.prod(shape) <= _LARGEST


def add_above(viewer: Any, source: Source, layer: Layer) -> None:
    """Add a layer just above an image and its other overlays, and so under the strokes."""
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

    @property
    def layer(self) -> Layer | None:
        for layer in self._viewer.layers:
            if isinstance(layer, self._kind) and is_overlay(layer):
                tag = _tags[layer]
                if tag.role == self._role and tag.image() is self._source.layer:
                    return layer
        return None

    def show(self, box: Box, pixels: NDArray[Any], *, keep: bool) -> Layer:
        source, layer = self._source, self.layer
        geometry, data = source.geometry, pixels
        if layer is not None and layer.ndim != len(box):
            self.remove()
            layer = None
        if keep:
            fits = layer is not None and (layer.data.shape, layer.data.dtype) == (
                source.shape,
                pixels.dtype,
            )
            data = (
                layer.data if layer is not None and fits else np.zeros(source.shape, pixels.dtype)
            )
            data[box] = pixels
        else:
            shift = geometry["rotate"] @ (geometry["scale"] * start_of(box))
            geometry["translate"] = geometry["translate"] + shift
        tag = _Tag(weakref.ref(source.layer), self._role, f"{source.layer.name} {self.name}")
        if layer is None:
            layer = self._kind(data, name=tag.name, **geometry, **self._looks)
            _tags[layer] = tag
            add_above(self._viewer, source, layer)
            return layer
        if layer.data is data:
            # A new thumbnail would repaint the layer list.
            layer.refresh(extent=False, highlight=False, thumbnail=False)
        else:
            layer.data = data
        if not np.array_equal(layer.affine.affine_matrix, geometry["affine"]):
            layer.affine = geometry["affine"]
        for key in ("scale", "translate", "rotate", "shear"):
            if not np.allclose(getattr(layer, key), geometry[key], rtol=1e-12):
                setattr(layer, key, geometry[key])
        if _tags[layer] != tag:
            _tags[layer] = tag
            layer.name = tag.name
        return layer

    def blank(self) -> None:
        if (layer := self.layer) is not None:
            layer.data = np.zeros(layer.data.shape, layer.data.dtype)

    def remove(self) -> None:
        if (layer := self.layer) is not None:
            self._viewer.layers.remove(layer)
