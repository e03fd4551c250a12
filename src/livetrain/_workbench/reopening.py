"""What a run folder records of its layers, and building them again. Not for the GUI thread."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from livetrain._io.normalising import Normaliser
from livetrain._io.regions import Box, box_at, padded, start_of
from livetrain._io.stack import Stack
from livetrain._workbench.layers import (
    PROBE,
    ImageLayer,
    LabelsLayer,
    Marks,
    Pair,
    Source,
    is_small,
)
from livetrain._workbench.strokes import Pieces, as_painted

_GEOMETRY = ("scale", "translate", "rotate")


def described(pair: Pair) -> Pair:
    """Add what it takes, besides the pixels, to make these layers again."""
    source = pair.source
    assert pair.labels
    description = {
        "images": [layer.name for layer in source.layers],
        "labels": pair.labels.name,
        "shape": list(source.shape),
        "rgb": source.layer.rgb,
        "channels_first": source.channels_first,
        **{key: np.asarray(x).tolist() for key, x in source.geometry.items() if key in _GEOMETRY},
    }
    return replace(pair, description=description)


def from_pieces(description: Mapping[str, Any], pieces: Pieces, has_objects: bool) -> Pair:
    """Rebuild a pair from the pieces that have strokes."""
    shape = tuple(description["shape"])
    boxes = [box_at(start, padded(each.shape, len(shape), 1)) for start, each in pieces.items()]
    pixels = _assembled(shape, boxes, [each.read_image() for each in pieces.values()])
    painted = [as_painted(each, has_objects) for each in pieces.values()]
    (labels,) = _assembled(shape, boxes, [x[None] for x, _ in painted])
    strokes = LabelsLayer(description["labels"], labels, origin="saved")
    if any(loose.any() for _, loose in painted):
        strokes.loose = Marks.of(_assembled(shape, boxes, [x[None] for _, x in painted])[0])
    source = _source(pixels, description)
    if pieces:
        for layer in source.layers:
            layer.piece = next(iter(pieces.values())).image
        stroke = np.unravel_index(np.argmax(labels[boxes[0]] != 0), labels[boxes[0]].shape)
        sides = np.minimum(PROBE, np.subtract(labels[boxes[0]].shape, stroke))
        source.layer.probe = box_at(np.add(start_of(boxes[0]), stroke), sides)
    if sum(math.prod(each.shape) for each in pieces.values()) < math.prod(shape):
        known = next((each.image.normaliser for each in pieces.values()), Normaliser((0,), (1,)))
        for layer in source.layers:
            own = slice(None) if layer.channel is None else slice(layer.channel, layer.channel + 1)
            layer.known_range = Normaliser(known.low[own], known.high[own])
    return Pair(source, strokes, description)


def from_file(image: Stack, name: str = "") -> Pair:
    """Make layers that show an image from a file."""
    pixels: Any = _ChannelsFirst(image)
    if is_small(image.extent):
        pixels = image.read()
    else:
        import dask.array  # napari, which is to show the layers, has it

        chunks = -1, *padded((1024, 1024), len(image.extent), 1)
        meta = np.empty((0,) * len(chunks), pixels.dtype)
        pixels = dask.array.from_array(pixels, chunks, name=False, fancy=False, meta=meta)
    is_calibrated = "X" in image.spacing
    description = {
        "images": [name or Path(image.name).stem],
        "rgb": image.axes.endswith("C") and pixels.dtype == np.uint8,
        "scale": [
            abs(image.spacing.get(a, 1)) if is_calibrated and a in "ZYX" else 1 for a in image.order
        ],
    }
    source = Source(_source(pixels, description).layers, opened=image)
    return Pair(source, None, {"images": [x.name for x in source.layers], "channels_first": False})


def as_layers(pixels: NDArray[Any], name: str, like: Source) -> Sequence[ImageLayer]:
    """Make layers for a new image with its channels first, which lie on another's."""
    is_rgb = like.layer.rgb and like.layer.data.dtype == np.uint8 and len(pixels) == 3
    pixels = np.nan_to_num(pixels).round().clip(0, 255).astype(np.uint8) if is_rgb else pixels
    layers = _source(pixels, {"images": [name], "rgb": is_rgb}).layers
    for layer in layers:
        layer.geometry = like.geometry
    return layers


def _assembled(shape: tuple[int, ...], boxes: list[Box], parts: list[NDArray[Any]]) -> NDArray[Any]:
    channels, dtype = (len(parts[0]), np.result_type(*parts)) if parts else (1, np.uint8)
    data = np.zeros((channels, *shape), dtype)
    for box, part in zip(boxes, parts, strict=True):
        data[:, *box] = part.reshape(data[:, *box].shape)
    return data


def _source(pixels: Any, description: Mapping[str, Any]) -> Source:
    names, is_rgb = description["images"], description["rgb"] and len(pixels) == 3
    geometry = {key: np.array(description[key]) for key in _GEOMETRY if key in description}
    if is_rgb or len(pixels) == 1:
        data = np.moveaxis(pixels, 0, -1) if is_rgb else pixels[0]
        return Source([ImageLayer(names[0], data, geometry, rgb=is_rgb)])
    if len(names) != len(pixels):
        names = [names[0], *(f"{names[0]} [{n}]" for n in range(1, len(pixels)))]
    return Source([ImageLayer(x, pixels[n], geometry, channel=n) for n, x in enumerate(names)])


class _ChannelsFirst:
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
