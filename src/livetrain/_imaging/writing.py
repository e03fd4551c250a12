"""Writing TIFF files, whole or not at all."""

import math
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import tifffile
from numpy.typing import NDArray

from livetrain._control import replacing
from livetrain._imaging.formats.tiff import READ_WHOLE_BYTES, software_of
from livetrain._imaging.outputs import writing_output
from livetrain._imaging.regions import cover, whole
from livetrain._imaging.stack import Stack

SIGNATURE = "livetrain predict"

_TILE = 512
_OME_UNITS = ("nm", "µm", "mm", "cm", "in")
_TAG_UNITS = {"in": "INCH", "cm": "CENTIMETER"}


def is_a_result(path: Path) -> bool:
    """Whether a file says that it is a prediction. It may have been edited since."""
    return software_of(path) == SIGNATURE


def write_piece(path: Path, stack: Stack, *, with_range: bool) -> None:
    """Write a small image; ``with_range`` makes it normalise as the one that it is cut from."""
    own: dict[str, Any] = {"steps": {axis: (step, None) for axis, step in stack.spacing.items()}}
    if with_range:
        own["range"] = stack.normaliser.low, stack.normaliser.high
    metadata = {"axes": "C" + stack.order, "livetrain": own}
    pixels = stack.read()
    if len(pixels) == 1:
        pixels, metadata["axes"] = pixels[0], stack.order
    with replacing(path) as partial:
        options: dict[str, Any] = {"compression": "zlib", "compressionargs": {"level": 1}}
        tifffile.imwrite(partial, pixels, photometric="minisblack", metadata=metadata, **options)


def write_labels(
    path: Path,
    results: Iterable[tuple[Stack, Any]],
    *,
    series: int | None = 1,
    overwrite: bool = False,
) -> None:
    """Write the labels of a file's images, each with the image's calibration.

    The file is ImageJ's kind where that can hold it, and otherwise OME-TIFF, written by the tile.
    ``series`` is the number of images, or None for several whose number is not known yet.
    """
    results = iter(results)
    image, labels = next(results)
    nbytes = math.prod(labels.shape) * labels.dtype.itemsize
    is_ome = series != 1 or nbytes > READ_WHOLE_BYTES or labels.dtype not in (np.uint8, np.uint16)
    is_big = series is None or nbytes * series > 2**31
    kind: dict[str, Any] = {"ome": True, "bigtiff": is_big} if is_ome else {}
    if labels.dtype.itemsize == 8:  # neither kind has such numbers
        kind["ome"] = False
    with (
        writing_output(path, overwrite=overwrite) as partial,
        tifffile.TiffWriter(partial, imagej=not kind, **kind) as file,
    ):
        _write(file, image, labels, is_ome=is_ome)
        for image, labels in results:
            _write(file, image, labels, is_ome=is_ome)


def _write(file: tifffile.TiffWriter, image: Stack, labels: Any, *, is_ome: bool) -> None:
    axes = "".join(axis for axis in image.order if axis in image.axes)
    shape, spacing = tuple(map(image.size, axes)), image.spacing
    options: dict[str, Any] = {"compression": "zlib", "software": SIGNATURE}
    if all(1e-9 < spacing.get(axis, 0) < 1e9 for axis in "YX"):  # the tags hold fractions
        options["resolution"] = 1 / spacing["X"], 1 / spacing["Y"]
        options["resolutionunit"] = _TAG_UNITS.get(image.unit or "", "NONE")
    if is_ome:
        metadata: dict[str, Any] = {"axes": axes}
        for axis, step in spacing.items():
            key = "TimeIncrement" if axis == "T" else f"PhysicalSize{axis}"
            metadata |= {
                key: step,
                f"{key}Unit": "s"
                if axis == "T"
                else image.unit
                if image.unit in _OME_UNITS
                else "pixel",
            }
        options |= {"shape": shape, "dtype": labels.dtype, "tile": (_TILE, _TILE)}
        file.write(_tiles(labels), photometric="minisblack", metadata=metadata, **options)
        return
    unit = {"µm": "um", "in": "inch"}.get(image.unit or "", image.unit)  # the tag is ASCII
    known = {"axes": axes, "unit": unit, "spacing": spacing.get("Z"), "finterval": spacing.get("T")}
    metadata = {key: value for key, value in known.items() if value and str(value).isascii()}
    file.write(labels[whole(labels.shape)].reshape(shape), metadata=metadata, **options)


def _tiles(labels: Any) -> Iterator[NDArray[Any]]:
    for box in cover(whole(labels.shape), (_TILE, _TILE)):
        tile = labels[box]
        yield tile.reshape(tile.shape[-2:])
