"""What a run folder records of its layers, and bringing them back."""

import math
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import dask.array
import numpy as np
from napari.layers import Image, Labels
from numpy.typing import NDArray

from livetrain._imaging.examples import Example
from livetrain._imaging.regions import Box, box_at, padded, whole
from livetrain._imaging.stack import Stack
from livetrain.plugin._layers import Pair, Source, alike
from livetrain.plugin._overlays import is_overlay, is_small
from livetrain.plugin._strokes import Place

_PROBE = 64
_GEOMETRY = ("scale", "translate", "rotate")


def describe(pair: Pair) -> dict[str, Any]:
    """Return what it takes, besides the pixels, to make these layers again."""
    source = pair.source
    assert pair.labels is not None
    return {
        "images": [layer.name for layer in source.layers],
        "labels": pair.labels.name,
        "shape": list(source.shape),
        "rgb": bool(source.layer.rgb),
        "channels_first": source.channels_first,
        **{key: np.asarray(source.geometry[key]).tolist() for key in _GEOMETRY},
    }


@dataclass(frozen=True)
class SavedPair:
    """A layer pair of a run from the dock, with its labelled pieces."""

    description: Mapping[str, Any]
    pieces: Mapping[Place, Example]

    def add_to(self, viewer: Any) -> Pair:
        """Add the layers. Those that are already open, unchanged, are used as they are."""
        source = self._find(viewer) or self._rebuild(viewer)
        labels = self._assembled([example.read_labels()[None] for example in self.pieces.values()])
        for layer in viewer.layers if is_small(source.shape) else ():
            is_candidate = isinstance(layer, Labels) and not is_overlay(layer)
            if (
                is_candidate
                and isinstance(layer.data, np.ndarray)
                and np.array_equal(layer.data, labels[0])
            ):
                return Pair(source, layer)
        layer = Labels(labels[0], name=self.description["labels"], opacity=1.0, **source.geometry)
        viewer.add_layer(layer)
        return Pair(source, layer)

    def _boxes(self) -> list[Box]:
        ndim = len(self.description["shape"])
        return [box_at(p.start, padded(e.shape, ndim, 1)) for p, e in self.pieces.items()]

    def _assembled(self, parts: list[NDArray[Any]]) -> NDArray[Any]:
        channels, dtype = (len(parts[0]), np.result_type(*parts)) if parts else (1, np.uint8)
        data = np.zeros((channels, *self.description["shape"]), dtype)
        for box, part in zip(self._boxes(), parts, strict=True):
            data[:, *box] = part.reshape(data[:, *box].shape)
        return data

    def _find(self, viewer: Any) -> Source | None:
        images = [x for x in viewer.layers if isinstance(x, Image) and not is_overlay(x)]
        for image in images:
            with suppress(Exception):  # a layer that cannot be read is not the one
                names, layers = self.description["images"], [image]
                if len(names) > 1:
                    by_name = {layer.name: layer for layer in alike(image, images)}
                    layers = [by_name[name] for name in names]
                source = Source(layers, channels_first=self.description["channels_first"])
                if source.shape == tuple(self.description["shape"]) and self._is_in(source):
                    return source
        return None

    def _is_in(self, source: Source) -> bool:
        """Compare a small window around a stroke: this is the GUI thread."""
        if not self.pieces:
            return source.layer.name == self.description["images"][0]
        box, example = self._boxes()[0], next(iter(self.pieces.values()))
        labels = example.read_labels()
        stroke = np.unravel_index(np.argmax(labels != 0), labels.shape)
        inner = box_at(stroke, np.minimum(_PROBE, np.subtract(labels.shape, stroke)))
        inner = whole((1,) * (len(box) - len(inner))) + inner
        outer = tuple(
            slice(a.start + b.start, a.start + b.stop) for a, b in zip(box, inner, strict=True)
        )
        picture = source.now()
        raw = Stack("", picture.arrays[0], picture.axes).read(outer)[0]
        return np.array_equal(raw.ravel(), example.read_image()[0][inner[-labels.ndim :]].ravel())

    def _rebuild(self, viewer: Any) -> Source:
        """Of a stack or a huge image, the folder has only the pieces with strokes."""
        described = self.description
        pixels = self._assembled([example.read_image() for example in self.pieces.values()])
        geometry = {key: described[key] for key in _GEOMETRY}
        is_rgb = described["rgb"] and len(pixels) == 3
        source = _add_image(viewer, pixels, described["images"], is_rgb, geometry)
        first = next(iter(self.pieces.values()), None)
        if first and sum(math.prod(e.shape) for e in self.pieces.values()) < math.prod(
            source.shape
        ):
            source.normalise_as(first.image.normaliser)
        return source


@dataclass(frozen=True)
class FileImage:
    """The first image of a run on files, to preview on."""

    name: str
    pixels: Any
    is_rgb: bool
    scale: list[float]

    @classmethod
    def of(cls, image: Stack) -> "FileImage":
        """Not for the GUI thread: it reads a small image."""
        pixels: Any = _Canonical(image)
        if is_small(image.extent):
            pixels = image.read()
        else:
            chunks = -1, *padded((1024, 1024), len(image.extent), 1)
            meta = np.empty((0,) * len(chunks), pixels.dtype)
            pixels = dask.array.from_array(pixels, chunks, name=False, fancy=False, meta=meta)
        is_rgb = image.axes.endswith("C") and image.channels == 3 and pixels.dtype == np.uint8
        scale = [(image.anisotropy or 1) if axis == "Z" else 1 for axis in image.order]
        return cls(Path(image.name).stem, pixels, is_rgb, scale)

    def add_to(self, viewer: Any) -> Pair:
        geometry = {"scale": self.scale}
        return Pair(_add_image(viewer, self.pixels, [self.name], self.is_rgb, geometry), None)


def _add_image(
    viewer: Any, pixels: Any, names: list[str], is_rgb: bool, geometry: dict[str, Any]
) -> Source:
    before = len(viewer.layers)
    if is_rgb or len(pixels) == 1:
        data = np.moveaxis(pixels, 0, -1) if is_rgb else pixels[0]
        viewer.add_image(data, name=names[0], rgb=is_rgb, **geometry)
    else:
        name = names if len(names) == len(pixels) else names[0]
        viewer.add_image(pixels, channel_axis=0, name=name, **geometry)
    return Source(list(viewer.layers)[before:])  # what `add_image` returns to a plugin is a proxy


class _Canonical:
    """A stack as an array with its channels first, for dask."""

    def __init__(self, image: Stack) -> None:
        self._image = image
        self.shape, self.dtype = (image.channels, *image.extent), image.pixels.dtype
        self.ndim = len(self.shape)

    def __getitem__(self, index: tuple[int | slice, ...]) -> NDArray[Any]:
        spans = [range(n)[at] for at, n in zip(index, self.shape, strict=True)]
        box = [slice(s, s + 1) if isinstance(s, int) else slice(s.start, s.stop) for s in spans]
        rest = [0 if isinstance(s, int) else slice(None, None, s.step) for s in spans]
        return self._image.read(tuple(box[1:]))[box[0]][tuple(rest)]
