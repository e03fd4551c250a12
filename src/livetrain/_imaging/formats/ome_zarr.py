"""OME-Zarr, versions 0.1 to 0.5, and bare Zarr arrays. The finest level is read."""

import math
import os
from pathlib import Path
from typing import Any

import numpy as np

from livetrain._control import BadInput
from livetrain._imaging.axes import UNKNOWN
from livetrain._imaging.formats.raw import RawImage, calibration
from livetrain._imaging.stack import check_decodable, describe

_MARKERS = (".zgroup", ".zarray", "zarr.json")
_COUNTED_CHUNKS = 100_000
_SMALLEST_CHUNK = 256  # values, where there are more chunks than that
_BY_TYPE = {"time": "T", "channel": "C"}


def is_zarr(path: Path) -> bool:
    return any(os.path.isfile(path / marker) for marker in _MARKERS)  # noqa: PTH113  It never raises.


def read(path: Path) -> list[RawImage]:
    """Return an image, or the images of a group: the series of a conversion, or a plate."""
    import zarr  # slow to import

    node = zarr.open(path, mode="r")
    if isinstance(node, zarr.Array):
        names = getattr(node.metadata, "dimension_names", None)
        return [_stored(path, node, names or node.attrs.get("_ARRAY_DIMENSIONS") or [])]
    if multiscales := node.attrs.get("ome", node.attrs).get("multiscales"):
        return [_finest(path, node, multiscales[0])]
    children = sorted((c for c in path.iterdir() if is_zarr(c)), key=lambda c: (len(c.name), c))
    found = [image for child in children if child.name != "OME" for image in read(child)]
    if not found:
        raise ValueError("it holds no image")
    if path.name == "labels" and len(found) > 1:
        raise BadInput(f"{path} holds several label images. Give one, such as {children[0]}.")
    return found


def _finest(path: Path, group: Any, multiscale: dict[str, Any]) -> RawImage:
    finest = multiscale["datasets"][0]
    array = group[finest["path"]]
    scale = np.ones(array.ndim)
    for level in (finest, multiscale):
        for transform in level.get("coordinateTransformations", ()):
            scale = scale * transform.get("scale", 1)
    return _stored(path, array, multiscale.get("axes", "tczyx"), scale.tolist())


def _stored(path: Path, array: Any, described: Any, scale: list[float] | None = None) -> RawImage:
    check_decodable(path, array.chunks, array.dtype.itemsize)
    if array.nchunks > _COUNTED_CHUNKS and math.prod(array.chunks) < _SMALLEST_CHUNK:
        raise BadInput(
            f"{path} has {array.nchunks:,} chunks of {describe(array.chunks)}, and the limit is "
            f"{_COUNTED_CHUNKS:,} chunks of under {_SMALLEST_CHUNK} values. Use larger chunks."
        )
    entries = [axis if isinstance(axis, dict) else {"name": axis or ""} for axis in described]
    axes = "".join(map(_letter, entries))
    notes: tuple[str, ...] = ()
    if array.nchunks <= _COUNTED_CHUNKS and array.nchunks_initialized < array.nchunks:
        notes = ("lacks some chunks, which are read as empty. If it was copied, copy it again.",)
    if len(axes) != array.ndim or not {"Y", "X"} <= set(axes):
        return RawImage(array, UNKNOWN * (array.ndim - 2) + "YX", notes=notes)
    units = (entry.get("unit") for entry in entries)
    steps = dict(zip(axes, zip(scale or (), units, strict=False), strict=False))
    return RawImage(array, axes, *calibration(steps), notes=notes, is_tagged=True)


def _letter(axis: dict[str, str]) -> str:
    name = axis["name"].upper()
    return _BY_TYPE.get(axis.get("type", ""), name if name in list("TCZYX") else UNKNOWN)
