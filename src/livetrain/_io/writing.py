"""Writing TIFF files, whole or not at all."""

import json
import math
import os
import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import astuple
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import tifffile
from numpy.typing import NDArray
from pydantic import TypeAdapter

from livetrain._control import replacing
from livetrain._io.axes import COLOUR
from livetrain._io.classes import LabelClass, Prediction
from livetrain._io.formats.ome_xml import text_tag
from livetrain._io.formats.tiff import READ_WHOLE_BYTES
from livetrain._io.opening import is_outlines
from livetrain._io.outputs import has_checksum, is_unchanged, writing_output
from livetrain._io.regions import Box, cover, shape_of, whole
from livetrain._io.stack import Stack

_SIGNATURE = "livetrain predict"
_SOFTWARE_TAG = 305
_PREDICTION = TypeAdapter(Prediction)
_TILE = 512
_IMAGEJ_TYPES = np.uint8, np.uint16, np.float32
_OME_UNITS = ("nm", "µm", "mm", "cm", "in")
_TAG_UNITS = {"in": "INCH", "cm": "CENTIMETER"}


def is_a_result(path: Path) -> bool:
    """Whether a file says that it is a prediction. It may have been edited since."""
    return _software_of(path).startswith(_SIGNATURE)


def is_unedited_result(path: Path) -> bool:
    """Whether a file holds labels or outlines just as livetrain wrote them.

    A file is read only once, unless it changes, so a folder can be scanned again and again.
    """
    with suppress(OSError):
        now = path.stat()
        return _is_unedited_result(str(path), (now.st_size, now.st_mtime_ns, now.st_ctime_ns))
    return False


@lru_cache(maxsize=2**17)
def _is_unedited_result(name: str, version: object) -> bool:
    if is_outlines(path := Path(name)):
        return is_unchanged(path)
    if not (software := _software_of(path)).startswith(_SIGNATURE):
        return False
    is_whole = is_unchanged(Path(os.path.realpath(path)))
    if software != _SIGNATURE:
        return is_whole
    # A denoised image, or labels of an earlier release, which may have no checksum either.
    with suppress(Exception), tifffile.TiffFile(path) as file:
        return file.series[0].dtype.kind != "f" and (is_whole or not has_checksum(path))
    return False


def _software_of(path: Path) -> str:
    with suppress(OSError):
        if path.is_file():  # opening a pipe would never end
            return text_tag(path, _SOFTWARE_TAG).decode(errors="replace")
    return ""


def prediction_in(path: Path) -> Prediction | None:
    """Return what a file says of its labels, if `write_tiff` wrote it."""
    if not (software := _software_of(path)).startswith(_SIGNATURE):
        return None
    with suppress(ValueError, TypeError, KeyError):
        said = json.loads(software.removeprefix(_SIGNATURE))
        said["classes"] = [LabelClass(*each) for each in said["classes"]]
        return _PREDICTION.validate_python(said)
    return Prediction()


def write_piece(path: Path, stack: Stack, *, with_range: bool) -> None:
    """Write a small image; ``with_range`` keeps the range of the one that it is cut from."""
    steps = {axis: (step, stack.unit) for axis, step in stack.spacing.items()}
    own: dict[str, Any] = {"steps": steps}
    if with_range:
        own["range"] = stack.normaliser.low, stack.normaliser.high
    metadata = {"axes": "C" + stack.order, "livetrain": own}
    metadata |= {"Channel": {"Name": stack.picked_names}} if stack.picked_names else {}
    pixels = stack.read()
    if len(pixels) == 1:
        pixels, metadata["axes"] = pixels[0], stack.order
    with replacing(path) as partial:
        options: dict[str, Any] = {"compression": "zlib", "compressionargs": {"level": 1}}
        tifffile.imwrite(partial, pixels, photometric="minisblack", metadata=metadata, **options)


def write_tiff(
    path: Path,
    results: Iterable[tuple[Stack, Any]],
    *,
    series: int = 1,
    overwrite: bool = False,
    prediction: Prediction | None = None,
) -> None:
    """Write the result for each of a file's images, with the image's axes and calibration.

    A result has the image's ``extent``: labels, or a new image with its channels before that.
    The file is ImageJ's kind where that can hold it, and otherwise OME-TIFF, written by the tile.
    ``series`` is the number of images.
    What the ``prediction`` says follows the signature in the Software tag, which both kinds have.
    """
    software = _SIGNATURE
    if prediction:
        classes = prediction.classes if prediction.holds == "classes" else ()
        said = prediction._asdict() | {"classes": [*map(astuple, classes)]}
        software += f" {json.dumps(said)}"
    results = iter(results)
    image, pixels = next(results)
    nbytes = math.prod(pixels.shape) * pixels.dtype.itemsize
    is_ome = series != 1 or nbytes > READ_WHOLE_BYTES or pixels.dtype not in _IMAGEJ_TYPES
    axes = _axes_of(image, pixels)
    is_ome |= not re.fullmatch("T?Z?C?YX", axes)
    kind: dict[str, Any] = {"ome": True, "bigtiff": series > 1 or nbytes > 2**31} if is_ome else {}
    if pixels.dtype.itemsize == 8:  # neither kind has such numbers
        kind["ome"] = False
    with (
        writing_output(path, overwrite=overwrite) as partial,
        tifffile.TiffWriter(partial, imagej=not kind, **kind) as file,
    ):
        _write(file, image, pixels, software, is_ome=is_ome)
        for image, pixels in results:
            _write(file, image, pixels, software, is_ome=is_ome)


def _axes_of(image: Stack, pixels: Any) -> str:
    """Return the axes of a result's file. Those of a new image are its input's, if TIFF can."""
    order = "".join(axis for axis in image.order if axis in image.axes)
    if len(pixels.shape) == len(image.extent):
        return order
    if image.channels == 1 and image.axes.endswith("C"):  # one colour is no colour image
        return order
    # Channels that lie side by side in each pixel cannot have names.
    if re.search("YX$" if image.channel_names else "YXC?$", image.axes):
        return image.axes
    return order.replace("YX", "CYX") if "C" in image.axes else order


def _write(
    file: tifffile.TiffWriter, image: Stack, pixels: Any, software: str, *, is_ome: bool
) -> None:
    axes, spacing = _axes_of(image, pixels), image.spacing
    shape = tuple(image.channels if axis == "C" else image.size(axis) for axis in axes)
    options: dict[str, Any] = {"compression": "zlib", "software": software}
    if _has_resolution(image):
        options["resolution"] = 1 / spacing["X"], 1 / spacing["Y"]
        options["resolutionunit"] = _TAG_UNITS.get(image.unit or "", "NONE")
    read = _reader(image, pixels, axes)
    names = _names_of(image, pixels)
    if not is_ome:
        planes = math.prod(shape[:-2]) // max(1, len(names))
        labels = {"Labels": names * planes} if names else {}
        file.write(read(whole(shape)), metadata=_imagej_metadata(image, axes) | labels, **options)
        return
    has_samples = axes.endswith("C") and shape[-1] > 1
    options["photometric"] = "rgb" if has_samples and shape[-1] == 3 else "minisblack"
    options |= {"planarconfig": "contig"} if has_samples else {}
    tile = (_TILE, _TILE, shape[-1]) if axes.endswith("C") else (_TILE, _TILE)
    tiles = (read(box).reshape(shape_of(box)[-len(tile) :]) for box in cover(whole(shape), tile))
    metadata = _ome_metadata(image, re.sub("C$", COLOUR, axes))
    metadata |= {"Channel": {"Name": names}} if names else {}
    file.write(tiles, shape=shape, dtype=pixels.dtype, tile=tile[:2], metadata=metadata, **options)


def _names_of(image: Stack, pixels: Any) -> list[str]:
    """Return the names of a result's channels. Labels have none."""
    if len(pixels.shape) == len(image.extent) or not image.channel_names:
        return []
    return [image.channel_names[index] for index in image.picked or range(image.channels)]


def _reader(image: Stack, pixels: Any, axes: str) -> Callable[[Box], NDArray[Any]]:
    """Return what reads a box of a result, with these axes."""
    own = "C" * (len(pixels.shape) - len(image.extent)) + image.order

    def read(box: Box) -> NDArray[Any]:
        spans = dict(zip(axes, box, strict=True))
        crop = pixels[tuple(spans.get(axis, slice(0, 1)) for axis in own)]
        crop = np.moveaxis(crop, [own.index(axis) for axis in axes], range(len(axes)))
        return crop.reshape(shape_of(box))

    return read


def _imagej_metadata(image: Stack, axes: str) -> dict[str, Any]:
    """Beside a unit or a spacing, a step that is left out would be read as 1."""
    known: dict[str, Any] = {"axes": axes, "finterval": image.spacing.get("T")}
    if _has_resolution(image):
        known["unit"] = {"µm": "um", "in": "inch"}.get(image.unit or "", image.unit)
        known["spacing"] = image.spacing.get("Z", 0 if "Z" in axes else None)
    return {key: x for key, x in known.items() if x is not None and str(x).isascii()}


def _has_resolution(image: Stack) -> bool:
    return all(1e-9 < image.spacing.get(axis, 0) < 1e9 for axis in "YX")  # the tags hold fractions


def _ome_metadata(image: Stack, axes: str) -> dict[str, Any]:
    metadata: dict[str, Any] = {"axes": axes}
    length = image.unit if image.unit in _OME_UNITS else "pixel"
    for axis, step in image.spacing.items():
        key, unit = ("TimeIncrement", "s") if axis == "T" else (f"PhysicalSize{axis}", length)
        metadata |= {key: step, f"{key}Unit": unit}
    return metadata
