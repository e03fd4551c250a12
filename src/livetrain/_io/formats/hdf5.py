"""HDF5. A dataset is named as ilastik names it, as part of the path: ``file.h5/volume/raw``."""

import json
import os
import re
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
from numpy.typing import NDArray

from livetrain._control import BadInput, Message, Remedy, Setting
from livetrain._io.axes import UNKNOWN
from livetrain._io.formats.arranging import unnamed_axes
from livetrain._io.formats.raw import RawImage, calibration
from livetrain._io.lazy import OnDemand
from livetrain._io.regions import Box
from livetrain._io.stack import check_decodable, describe

SUFFIXES = (".h5", ".hdf5", ".hdf", ".he5")
SIGNATURE = rb"\x89HDF\r\n"

_LISTED = 10
_LABEL_WORDS = re.compile("label|mask|seg", re.IGNORECASE)  # listed last, so never the example
_MOST_COLOURS = 4
_ON_ITS_OWN = "Save the dataset that you want in a file of its own."


def split_dataset(path: Path) -> tuple[Path, str]:
    """Return the file that a path lies in and the name inside it, or else the path and ""."""
    if any(suffix in str(path).lower() for suffix in SUFFIXES):  # which is quick, for listings
        for file in reversed(path.parents):
            if file.suffix.lower() in SUFFIXES and not os.path.isdir(file):  # noqa: PTH112
                return file, path.relative_to(file).as_posix()
    return path, ""


def read(path: Path) -> list[RawImage]:
    import h5py  # slow to import

    path, inner = split_dataset(path)
    with h5py.File(path, "r") as file:
        name, notes = _choose(path, file, inner)
        dataset = file[name]
        if dataset.chunks:
            check_decodable(path, dataset.chunks, dataset.dtype.itemsize)
        _check_filters(path, dataset)
        axes, steps = _described(dataset)
        pixels = OnDemand(
            dataset.shape, dataset.dtype.newbyteorder("="), partial(_crop, path, name)
        )
    found = axes or unnamed_axes(pixels.shape)
    return [RawImage(pixels, found, *calibration(steps), notes=notes, is_tagged=bool(axes))]


def _crop(path: Path, name: str, box: Box) -> NDArray[Any]:
    import h5py

    with h5py.File(path, "r") as file:  # h5py lets one thread in at a time
        crop = file[name][box]
    return crop.astype(crop.dtype.newbyteorder("="), copy=False)


def _choose(path: Path, file: Any, inner: str) -> tuple[str, tuple[str, ...]]:
    """Return the dataset that is named, or the only image in the group that is, and a note."""
    if inner and _is_image(file.get(inner)):
        return inner, ()
    images = dict[str, Any]()
    file.visititems(lambda name, node: images.update({name: node} if _is_image(node) else {}))
    if not images:
        raise BadInput(f"{path} holds no array of numbers with two or more axes. Leave it out.")
    inside = [name for name in images if PurePosixPath(name).is_relative_to(inner)]
    if len(inside) == 1:
        return inside[0], ()
    if len(tagged := [name for name in inside if "axistags" in images[name].attrs]) == 1:
        note = Message(
            f"holds several datasets, and {tagged[0]} is read, as the only one with axis tags.",
            Remedy("For another, {}.", Setting.DATASET, path / "NAME", _ON_ITS_OWN),
        )
        return tagged[0], (note,)
    names = sorted(inside or images, key=lambda name: bool(_LABEL_WORDS.search(name)))
    listed = ", ".join(f"{name} ({describe(images[name].shape)})" for name in names[:_LISTED])
    problem = "holds several images" if inside else f"has no image named {inner}, only these"
    raise BadInput(
        f"{path} {problem}: {listed}{', …' * (len(names) > _LISTED)}.",
        Remedy("{}.", Setting.DATASET, path / names[0], _ON_ITS_OWN),
        Remedy("For a whole folder, {}.", Setting.DATASET, f'"{path.with_stem("*") / names[0]}"'),
    )


def _is_image(node: Any) -> bool:
    return len(getattr(node, "shape", None) or ()) >= 2 and node.dtype.kind in "buif"


def _check_filters(path: Path, dataset: Any) -> None:
    import h5py

    settings = dataset.id.get_create_plist()
    for code, *_, name in map(settings.get_filter, range(settings.get_nfilters())):
        if not h5py.h5z.filter_avail(code):
            raise BadInput(
                f"{path} is compressed with {name.decode(errors='replace') or code}, which needs "
                "an HDF5 plugin. Save it again with gzip, or set HDF5_PLUGIN_PATH."
            )


def _described(dataset: Any) -> tuple[str | None, dict[str, tuple[Any, Any]]]:
    """Return the axes, if they are named, and the steps."""
    attrs, steps = dataset.attrs, dict[str, tuple[Any, Any]]()
    names = [dim.label for dim in dataset.dims]
    if "axistags" in attrs:  # from ilastik
        tags = json.loads(_text(attrs["axistags"]))["axes"]
        names = [tag["key"] for tag in tags]
        units = json.loads(_text(attrs.get("axis_units", "{}")))
        steps = {t["key"].upper(): (t.get("resolution"), units.get(t["key"])) for t in tags}
    elif isinstance(attrs.get("axes"), str | bytes):
        names = list(_text(attrs["axes"]))
    axes = "".join(name.upper() if name.upper() in tuple("TCZYX") else UNKNOWN for name in names)
    sizes = np.ravel(attrs.get("element_size_um", ())).tolist()[-3:]  # from Fiji and PlantSeg
    space = "ZYX"[3 - len(sizes) :]
    steps |= {axis: (size, "µm") for axis, size in zip(space, sizes, strict=True)}
    if len(axes) == dataset.ndim and {"Y", "X"} <= set(axes):
        return axes, steps
    is_volume = len(space) == dataset.ndim == 3 and dataset.shape[-1] > _MOST_COLOURS
    return "ZYX" if is_volume else None, steps


def _text(value: Any) -> str:
    return value.decode() if isinstance(value, bytes) else str(value)
