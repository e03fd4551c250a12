"""OME-Zarr, versions 0.1 to 0.5, and bare Zarr arrays. The finest level is read."""

import math
import os
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from livetrain._control import BadInput
from livetrain._io.axes import UNKNOWN
from livetrain._io.formats.arranging import unnamed_axes
from livetrain._io.formats.raw import RawImage, calibration
from livetrain._io.stack import check_decodable, describe

_MARKERS = (".zgroup", ".zarray", "zarr.json")
_COUNTED_CHUNKS = 100_000
_SMALLEST_CHUNK = 256  # values, where there are more chunks than that
_BY_TYPE = {"time": "T", "channel": "C"}
_NOT_IMAGES = ("OME", "tables")
_LACKS_CHUNKS = (
    "lacks some chunks, which are read as empty. That is right if they were blank, but not if it "
    "was copied only in part."
)


def is_zarr(path: Path) -> bool:
    return any(os.path.isfile(path / marker) for marker in _MARKERS)  # noqa: PTH113  It never raises.


def read(path: Path) -> list[RawImage]:
    """Return an image, or the images of a group: the series of a conversion, or a plate."""
    import zarr  # slow to import

    node = zarr.open(path, mode="r")
    if isinstance(node, zarr.Array):
        names = getattr(node.metadata, "dimension_names", None)
        return [_stored(path, node, names or node.attrs.get("_ARRAY_DIMENSIONS") or [])]
    said = node.attrs.get("ome", node.attrs)
    if multiscales := said.get("multiscales"):
        image = replace(_finest(path, node, multiscales[0]), names={"C": _names(said)})
        # Labels are mostly background, for which no chunks are written.
        is_labels = "image-label" in said or path.resolve().parent.name == "labels"
        return [replace(image, notes=()) if is_labels else image]
    children = sorted(filter(is_zarr, _children(path, said)), key=_in_order)
    found = [image for child in children for image in read(child)]
    if not found:
        raise ValueError("it holds no image")
    if path.name == "labels" and len(found) > 1:
        raise BadInput(f"{path} holds several label images. Give one, such as {children[0]}.")
    return found


def _names(said: Any) -> list[object]:
    return [channel.get("label") for channel in (said.get("omero") or {}).get("channels") or ()]


def _children(path: Path, said: Any) -> list[Path]:
    """Return a plate's wells, a well's fields, or else all that a group holds but tables."""
    listed = said.get("plate", {}).get("wells") or said.get("well", {}).get("images")
    if listed:
        return [path / entry["path"] for entry in listed if ".." not in entry["path"]]
    return [child for child in path.iterdir() if child.name not in _NOT_IMAGES]


def _in_order(path: Path) -> list[tuple[int, str]]:
    return [(len(part), part) for part in path.parts]  # 9 before 10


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
    axes = _letters(entries)
    notes: tuple[str, ...] = ()
    if array.nchunks <= _COUNTED_CHUNKS and array.nchunks_initialized < array.nchunks:
        notes = (_LACKS_CHUNKS,)
    if len(axes) != array.ndim or not {"Y", "X"} <= set(axes):
        return RawImage(array, unnamed_axes(array.shape), notes=notes)
    units = (entry.get("unit") for entry in entries)
    steps = dict(zip(axes, zip(scale or (), units, strict=False), strict=False))
    if steps.get("T") == (1, None):  # each axis must have a scale, also where none is known
        del steps["T"]
    return RawImage(array, axes, *calibration(steps), notes=notes, is_tagged=True)


def _letters(entries: list[dict[str, str]]) -> str:
    """Go by each axis's type and name. Space axes of other names are Z, Y and X in their order."""
    letters = list(map(_letter, entries))
    space = [index for index, entry in enumerate(entries) if entry.get("type") == "space"]
    named = {letters[index] for index in space}
    free = [letter for letter in "ZYX" if letter not in named]
    for index in reversed(space):
        if letters[index] not in "ZYX" and free:
            letters[index] = free.pop()
    return "".join(letters)


def _letter(axis: dict[str, str]) -> str:
    name = axis["name"].upper()
    return _BY_TYPE.get(axis.get("type", ""), name if name in list("TCZYX") else UNKNOWN)
