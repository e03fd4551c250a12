"""The names of a TIFF's channels, which each kind of TIFF keeps in a place of its own."""

import math
import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any
from xml.etree import ElementTree

import numpy as np
import tifffile

from livetrain._io.channels import real_names
from livetrain._io.formats.ome_xml import ome_pixels

# ImageJ labels a plane with its place, as in "c:1/3 - a", or with the file that it came from.
_NO_NAME = re.compile(
    r"(?i)\b[czt]:\d|^c\d+-|\.(tiff?|png|jpe?g|bmp|czi|nd2|lif|lsm|stk|oi[bfr])\b"
)


def names_of(
    file: tifffile.TiffFile, series: Any, index: int, shaped: dict[str, Any]
) -> dict[str, Sequence[object]]:
    """Return the names along each axis that has some. ``shaped`` is tifffile's own description."""
    with suppress(LookupError, TypeError, AttributeError, ElementTree.ParseError):
        if series.kind == "imagej":
            return _from_labels(file, series)
        return {"C": _channels(file, series, index, shaped)}
    return {}  # the pixels are no worse for metadata that has another form


def _channels(
    file: tifffile.TiffFile, series: Any, index: int, shaped: dict[str, Any]
) -> Sequence[object]:
    if series.kind == "ome":
        channels = ome_pixels(file, index).findall("{*}Channel")
        return real_names(c.get("Name") for c in channels) or [c.get("Fluor") for c in channels]
    if series.kind == "lsm":
        return _from_lsm(file.lsm_metadata or {})
    if series.kind in ("mmstack", "ndtiff"):
        return (file.micromanager_metadata or {})["Summary"]["ChNames"]
    if series.kind == "qpi":
        pages = [ElementTree.fromstring(page.aspage().description) for page in series]
        return [page.findtext("Biomarker") or page.findtext("Name") for page in pages]
    if file.is_metaseries:
        return [(file.metaseries_metadata or {})["PlaneInfo"]["_IllumSetting_"]]
    return shaped["Channel"]["Name"]


def _from_lsm(said: dict[str, Any]) -> Sequence[object]:
    tracks = said.get("ScanInformation", {}).get("Tracks", ())
    dyes = [
        channel.get("DyeName")
        for track in tracks
        for channel in track.get("DetectionChannels", ())
        if track.get("Acquire") and channel.get("Acquire")
    ]
    return real_names(said.get("ChannelColors", {}).get("ColorNames", ())) or dyes


def _from_labels(file: tifffile.TiffFile, series: Any) -> dict[str, Sequence[object]]:
    """Return the planes' labels along the one axis on which they differ, if they are names."""
    labels = (file.imagej_metadata or {})["Labels"]
    lines = [
        label.partition("\n")[0] for label in ([labels] if isinstance(labels, str) else labels)
    ]
    sizes = {a: n for a, n in zip(series.axes, series.shape, strict=True) if a not in "YXS"}
    if len(set(lines)) == 1:  # which is the title of the image that it came from, except in ours
        return {"C": lines[:1]} if series.keyframe.software.startswith("livetrain") else {}
    if not sizes or any(map(_NO_NAME.search, lines)):
        return {}
    axis = "C" if "C" in sizes else next(iter(sizes))
    count, planes = sizes[axis], math.prod(sizes.values())
    # Often only the first slice of each channel is labelled.
    grid = np.array([*lines, *[""] * planes][:planes]).reshape(*sizes.values())
    rows = np.moveaxis(grid, list(sizes).index(axis), 0).reshape(count, -1).tolist()
    found = [set(row) - {""} for row in rows]
    names = [min(each, default="") for each in found]
    # A number that all share, as in "A01_dapi" and "A01_gfp", is that of a file.
    numbered = [set(re.findall(r"[^\W_]*\d[^\W_]*", name)) for name in names]
    is_named = all(len(each) < 2 for each in found) and not set.intersection(*numbered)
    return {axis: names} if is_named else {}
