"""The layers in which livetrain shows results."""

import re
import weakref
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from napari.layers import Image, Labels, Layer
from napari.utils.transforms import Affine
from numpy.typing import NDArray
from qtpy.QtCore import Qt
from qtpy.QtWidgets import QApplication

from livetrain._io.regions import Box, start_of
from livetrain._project import Source


class _OverlayInfo(NamedTuple):
    image: "weakref.ref[Layer]"
    role: str
    name: str


# Not in a layer's metadata, which napari hands on to a duplicate.
_tags: "weakref.WeakKeyDictionary[Layer, _OverlayInfo]" = weakref.WeakKeyDictionary()


def is_overlay(layer: Layer) -> bool:
    """Whether livetrain keeps this layer up to date. One that the user renames is theirs."""
    return layer in _tags and bool(
        re.fullmatch(rf"{re.escape(_tags[layer].name)}( \[\d+\])?", layer.name)
    )


def overlays_of(viewer: Any, image: Layer) -> list[Layer]:
    return [x for x in viewer.layers if is_overlay(x) and _tags[x].image() is image]


def add_unselected(viewer: Any, layer: Any, index: int | None = None) -> Any:
    """Add a layer, by default on top, and leave the user's selection as it is."""
    selected = list(viewer.layers.selection)
    viewer.layers.insert(len(viewer.layers) if index is None else index, layer)
    viewer.layers.selection = selected
    return layer


def add_above(viewer: Any, image: Layer | None, layer: Layer) -> None:
    """Add a layer above an image, its channels and its other overlays, and so under the strokes."""
    layers = list(viewer.layers)
    index = layers.index(image) + 1 if image in layers else len(layers)
    while index < len(layers) and (is_overlay(layers[index]) or _is_channel(layers[index], image)):
        index += 1
    add_unselected(viewer, layer, index)


def sides_of(corners: Any) -> NDArray[Any]:
    """Return a polygon as vectors: napari's controls for shapes are too tall for a small screen."""
    return np.stack([corners, np.roll(corners, -1, axis=0) - corners], axis=1)


def _is_channel(layer: Layer, image: Any) -> bool:
    return isinstance(layer, Image) and layer.data.shape == image.data.shape


def set_geometry(layer: Layer, geometry: Mapping[str, Any]) -> None:
    if not np.array_equal(layer.affine.affine_matrix, geometry["affine"]):
        layer.affine = geometry["affine"]
    for key in ("scale", "translate", "rotate", "shear"):
        if not np.allclose(getattr(layer, key), geometry[key], rtol=1e-12):
            setattr(layer, key, geometry[key])


def _lock(layer: Layer) -> None:
    """What is painted on an overlay would show, but count nowhere."""

    def follow(event: Any) -> None:
        if (is_ours := is_overlay(event.source)) or event.type == "name":
            event.source.editable = not is_ours

    if isinstance(layer, Labels):
        layer.editable = False
        layer.events.name.connect(follow)
        layer.events.editable.connect(follow)  # new data unlocks it


def is_user_dragging() -> bool:
    """Whether a new layer has to wait: it takes the selection for a moment, which ends a stroke."""
    return QApplication.mouseButtons() != Qt.MouseButton.NoButton


@dataclass
class Overlay:
    """One layer over an image. A later run finds the layer of an earlier one, and takes it over.

    The layer has the image's shape if it is to ``keep`` what was shown before. Otherwise it is
    only as large as the latest box, and moves.
    """

    viewer: Any
    image: Layer
    role: str
    kind: type[Layer] = Labels

    @property
    def layer(self) -> Layer | None:
        for layer in self.viewer.layers:
            if isinstance(layer, self.kind) and is_overlay(layer):
                tag = _tags[layer]
                if tag.role == self.role and tag.image() is self.image:
                    return layer
        return None

    def show(
        self, source: Source, box: Box, pixels: NDArray[Any], name: str, keep: bool, **looks: Any
    ) -> Layer:
        geometry, data, layer = source.geometry, pixels, self.layer
        if layer is not None and layer.ndim != len(box):
            self.remove()
            layer = None
        if keep:
            data = np.empty(0) if layer is None else layer.data
            shape = source.shape + pixels.shape[len(box) :]  # with any colours
            if (data.shape, data.dtype) != (shape, pixels.dtype):
                data = np.zeros(shape, pixels.dtype)
                if pixels.dtype.kind == "f":
                    data.fill(np.nan)  # which napari draws as transparent
            data[box] = pixels
        else:
            parts = {key: geometry[key] for key in ("scale", "rotate", "shear")}
            shift = Affine(**parts, ndim=len(box)).linear_matrix @ start_of(box)
            geometry["translate"] = geometry["translate"] + shift
        tag = _OverlayInfo(weakref.ref(self.image), self.role, f"{self.image.name} {name}")
        if layer is None:
            layer = self.kind(data, name=tag.name, **geometry, **looks)
            _tags[layer] = tag
            _lock(layer)
            add_above(self.viewer, self.image, layer)
            return layer
        if layer.data is data:
            # A new thumbnail would repaint the layer list.
            layer.refresh(extent=False, highlight=False, thumbnail=False)
        else:
            layer.data = data
        set_geometry(layer, geometry)
        self._rename(layer, tag)
        return layer

    def blank(self) -> None:
        if (layer := self.layer) is not None:
            layer.data = np.zeros(layer.data.shape, layer.data.dtype)

    def empty(self) -> None:
        """Show nothing and take no room, because the image's layer may now have other pixels."""
        if (layer := self.layer) is not None:
            layer.data = np.zeros((1,) * layer.ndim, layer.data.dtype)
            layer.features = {}
            self._rename(layer, _tags[layer]._replace(name=f"{self.image.name} {self.role}"))

    def _rename(self, layer: Layer, tag: _OverlayInfo) -> None:
        if _tags[layer] != tag:
            _tags[layer] = tag
            layer.name = tag.name

    def remove(self) -> None:
        if (layer := self.layer) is not None:
            self.viewer.layers.remove(layer)
