"""From a file to its images. What cannot be read for certain is refused, or comes with a note."""

import re
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
from numpy.typing import NDArray

from livetrain._control import BadInput, Message, Remedy, Setting
from livetrain._io.axes import COLOUR, UNKNOWN, AxisHints, resolve
from livetrain._io.channels import real_names
from livetrain._io.colours import without_empty_colours, without_palette
from livetrain._io.formats import (
    czi,
    geojson,
    hdf5,
    lif,
    mrc,
    nd2,
    nifti,
    ome_zarr,
    picture,
    rois,
    tiff,
)
from livetrain._io.formats.arranging import calibrated, other_reading
from livetrain._io.formats.raw import RawImage
from livetrain._io.lazy import OnDemand, indexed
from livetrain._io.regions import Box
from livetrain._io.stack import Pixels, Stack, reading

_MODULES = (tiff, picture, czi, nd2, lif, hdf5, nifti, mrc)
_FORMATS = {suffix: module for module in _MODULES for suffix in module.SUFFIXES}
SUFFIXES = tuple(_FORMATS)
"""Some are double, such as ``.nii.gz``, so compare them with `suffix_of`."""
OUTLINE_SUFFIXES = rois.SUFFIXES + geojson.SUFFIXES
FORMAT_NAMES = "TIFF, PNG, JPEG, BMP, GIF, Zarr, CZI, ND2, LIF, LSM, HDF5, NIfTI or MRC"
CELLPOSE_ADVICE = (
    "Save the masks as images instead: in Cellpose, File > Save masks as PNG/tif, or its "
    "option save_tif."
)


def open_images(path: Path, hints: AxisHints | None = None) -> list[Stack]:
    """Return a file's image, or several where it has several series."""
    return [as_image(name, stored, hints or AxisHints()) for name, stored in contents(path).items()]


def contents(path: Path) -> dict[str, RawImage]:
    """Return what a file holds, by the name that messages give each image."""
    file = file_of(path)
    with reading(path):
        if file.exists() and not (file.is_file() or file.is_dir()):  # reading might never end
            raise ValueError("it is a pipe or a device")
        found = (ome_zarr if file.is_dir() else _format_of(file)).read(path)
    if len(found) == 1:
        return {str(path): found[0]}
    return {f"{path}, series {number}": each for number, each in enumerate(found, 1)}


def file_of(path: Path) -> Path:
    """Return what is on disk: of ``a.h5/raw`` that is ``a.h5``, and otherwise the path itself."""
    return hdf5.split_dataset(path)[0]


def dataset_in(path: Path) -> str:
    """Return the dataset that a path names in its HDF5 file, or else ""."""
    return hdf5.split_dataset(path)[1]


def suffix_of(path: Path) -> str:
    """Return the suffix of an image's file in lower case: ``.tif``, ``.nii.gz`` or ``.h5``."""
    file = file_of(path)
    suffix = file.suffix.lower()
    return Path(file.stem).suffix.lower() + suffix if suffix == ".gz" else suffix


def is_outlines(path: Path) -> bool:
    return path.name.lower().endswith(OUTLINE_SUFFIXES)


def has_suffix(name: str) -> bool:
    """A layer's name has none, whatever dots it has, as in ``drug_0.5uM``."""
    return suffix_of(Path(name)) in (*SUFFIXES, ".zarr")


def image_name_of(path: Path) -> str:
    """Return an image's name with no suffix: ``a`` for ``a.nii.gz`` and for ``a.h5/raw``."""
    name = file_of(path).name
    return name[: -len(suffix_of(path))] if has_suffix(name) else name


def _format_of(file: Path) -> ModuleType:
    """Go by a file's first bytes where its format has a signature, and otherwise by its name."""
    suffix = suffix_of(file)
    if suffix == ".npy":
        raise BadInput(
            f"{file} is not opened, because a .npy file such as Cellpose's _seg.npy can hold a "
            f"pickle, which runs code. {CELLPOSE_ADVICE} Save other arrays as TIFF."
        )
    with file.open("rb") as opened:
        start = opened.read(32)
    for module in _MODULES:
        if hasattr(module, "SIGNATURE") and re.match(module.SIGNATURE, start, re.DOTALL):
            return module
    if is_outlines(file):
        raise BadInput(f"{file} is taken for outlines. Give their image first, and them second.")
    if suffix not in _FORMATS:
        raise BadInput(f"{file} is not a {FORMAT_NAMES} file. Convert it to OME-TIFF, as Fiji can.")
    return _FORMATS[suffix]


def as_image(name: str, stored: RawImage, hints: AxisHints) -> Stack:
    if hints.given and hints.only_if_fit:
        with suppress(BadInput):
            return as_image(name, stored, replace(hints, only_if_fit=False))
        hints = replace(hints, given=None)
    if (other := other_reading(stored)) and _fits(other, hints) and not _fits(stored, hints):
        stored = other
    stored = without_palette(calibrated(stored))
    pixels, found = stored.pixels, stored.axes
    fits_whole = tuple(n for n in pixels.shape if n > 1) == hints.labels_shape
    if stored.is_ambiguous and (fits_whole or hints.likely):
        found = found.replace(COLOUR, UNKNOWN)
    axes, notes = resolve(name, found, pixels.shape, hints)
    if stored.is_ambiguous and COLOUR in axes:
        axes = axes.replace(COLOUR, "C")
        if not hints.given and not notes:
            remedy = Remedy("If they are slices or time, {}.", Setting.AXES)
            notes = [Message("is read as having channels first.", remedy)]
    names = stored.names.get(found[axes.index("C")] if "C" in axes else "C", ())
    pixels, axes = without_unknown(pixels, axes)
    if len(set(axes.replace(COLOUR, "C"))) < len(axes) or not {"Y", "X"} <= set(axes):
        raise BadInput(
            f"{name} has the axes {axes} {pixels.shape}, which livetrain cannot read. "
            "Save it with Y and X, and at most one axis each for T, Z and channels."
        )
    if COLOUR in axes:
        pixels, axes = without_empty_colours(
            name, pixels, axes.replace(COLOUR, "C"), has_alpha=stored.has_alpha
        )
    if stored.no_data is not None:
        pixels = _with_nan(pixels, axes, stored.no_data)
    channels = pixels.shape[axes.index("C")] if "C" in axes else 1
    return Stack(
        name,
        pixels,
        axes,
        {axis: step for axis, step in stored.spacing.items() if axis in axes},
        stored.unit,
        said=found,
        orientation=stored.orientation,
        times=stored.times,
        notes=(*stored.notes, *notes),
        known_range=stored.known_range,
        value_scale=stored.scale or stored.applied,
        channel_names=real_names(names) if len(names) == channels else (),
    )


def _fits(stored: RawImage, hints: AxisHints) -> bool:
    """Whether a reading agrees with the labels, or where there are none, with the training."""
    if hints.labels_shape is None:
        return stored.axes == (hints.given or hints.likely)
    sizes = zip(stored.axes, stored.pixels.shape, strict=True)
    return hints.labels_shape == tuple(n for axis, n in sizes if n > 1 and axis not in "C" + COLOUR)


def _with_nan(pixels: Pixels, axes: str, mark: float) -> Pixels:
    """Return the pixels as floats, with NaN where all channels have the mark."""
    channels = tuple(index for index, axis in enumerate(axes) if axis == "C")
    dtype = np.promote_types(pixels.dtype, np.float32)

    def read(box: Box) -> NDArray[Any]:
        crop = np.asarray(pixels[box])
        return np.where((crop == mark).all(channels, keepdims=True), np.nan, crop.astype(dtype))

    return OnDemand(pixels.shape, dtype, read)


def without_unknown(pixels: Pixels, axes: str) -> tuple[Pixels, str]:
    """Drop the unnamed axes, which have length 1."""
    if UNKNOWN not in axes:
        return pixels, axes
    index = tuple(0 if axis == UNKNOWN else slice(None) for axis in axes)
    return indexed(pixels, index), axes.replace(UNKNOWN, "")
